//! Decides for each call whether a table answers it or the real library does.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys;
use pretune::driver::RawStream;
use pretune::library::Matmul;
use pretune::{DriverErrorKind, Error};

use super::calls::{InterceptedCall, Product, Reason};
use super::memo::{Precedent, SmallMap};
use super::outcome::{Failure, Match, Outcome};
use super::report::{Report, tell};
use super::settings::{SETTINGS, is_enabled, set_enabled};
use super::table::{AnyTable, Misfit, OpenTable, Plan};
use super::workspace::Workspaces;
use super::{check, repeat};
use crate::Gpu;
use crate::driver::api::query;
use crate::driver::capture::{current_context_id, may_be_capturing};
use crate::libraries::call::Workspace;
use crate::libraries::search::loader;

/// A program's tables, and all that is known of its calls.
pub struct Interceptor {
    tables: &'static [&'static dyn AnyTable],
    /// The state of each CUDA context, by its id. It is `None` if the tables could not be opened there.
    contexts: SmallMap<u64, Option<Context>>,
    report: Mutex<Report>,
    /// The process that made the first call. A child of `fork` inherits its counts, and must not report them.
    process: OnceLock<u32>,
}

struct Context {
    gpu: Gpu,
    tables: Vec<Box<dyn OpenTable>>,
    workspaces: Workspaces,
    /// Whether each checked plan agreed with the library, by the name of its op and its key.
    verdicts: Mutex<HashMap<(String, &'static str), bool>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Interceptor {
    /// Nothing is loaded until the first call.
    pub const fn new(tables: &'static [&'static dyn AnyTable]) -> Self {
        Self {
            tables,
            contexts: SmallMap::new(),
            report: Mutex::new(Report::new()),
            process: OnceLock::new(),
        }
    }

    /// Answers a call or has `real` make it, and returns its status. `real` is called at most once.
    #[inline]
    pub(super) fn serve(&'static self, call: &impl InterceptedCall, real: impl Fn() -> u32) -> u32 {
        let (forwarded, own) = (OnceCell::new(), OnceCell::new());
        let forward = || *forwarded.get_or_init(&real);
        let attempt = AssertUnwindSafe(|| {
            let outcome = if is_enabled() {
                self.decide(call, &forward).unwrap_or_else(Outcome::PassedOn)
            } else {
                Outcome::PassedOn("interception is turned off")
            };
            if let Some(status) = outcome.status() {
                own.get_or_init(|| status);
            }
            if SETTINGS.reports {
                self.count(&outcome);
            }
        });
        if catch_unwind(attempt).is_err() {
            set_enabled(false);
            tell("interception is turned off after an internal error");
        }
        forwarded.get().or(own.get()).copied().unwrap_or_else(forward)
    }

    #[inline]
    fn decide(
        &'static self,
        call: &impl InterceptedCall,
        forward: &dyn Fn() -> u32,
    ) -> Result<Outcome<'static>, Reason> {
        const LIKE_AN_EARLIER: Reason = "an earlier call of these sizes had no plan";
        let summary = call.summary()?;
        let is_like_an_earlier = summary.precedent() == Some(Precedent::PassedOn);
        if is_like_an_earlier && !SETTINGS.counts_every_call {
            return Err(LIKE_AN_EARLIER);
        }
        let product = call.product()?;
        let id = current_context_id().ok_or("no context is current, or the driver is older than CUDA 12")?;
        let repeated = repeat::recall(summary, id, &product, |kernel| {
            let (stream, _) = call.confirm(&product)?;
            require_own(kernel.gpu, stream)?;
            // SAFETY: the kernel was recalled for this product, and the program guarantees its call's buffers.
            unsafe { kernel.launch(&product, stream) }
                .map(|()| Outcome::Repeated)
                .map_err(|_| "the launch failed")
        });
        if let Some(outcome) = repeated {
            return outcome;
        }

        let context =
            self.contexts.get(id, || self.open()).as_ref().ok_or("the tables could not be opened")?;
        let found = context.best_match(&product)?;
        let has_plan = found.as_ref().is_some_and(|found| found.offer.plan.is_some());
        if is_like_an_earlier && has_plan {
            return Err(LIKE_AN_EARLIER);
        }
        if summary.precedent().is_none() {
            let is_worth_reading = has_plan || context.has_a_plan_for_the_other_beta(&product);
            summary.set_precedent(if is_worth_reading { Precedent::Answered } else { Precedent::PassedOn });
        }
        let Some(found) = found else { return Ok(Outcome::NoTable(product)) };

        let (stream, workspace) = call.confirm(&product)?;
        if found.offer.origin.is_miss()
            && let Err(error) = found.table.note_miss(&product)
        {
            tell(&error);
            return Ok(Outcome::Refused(found));
        }
        let Some(plan) = found.offer.plan else { return Ok(Outcome::NothingBetter(found)) };
        require_own(&context.gpu, stream)?;
        if SETTINGS.checks && self.check_once(context, &found, plan, stream, forward)? {
            return Ok(Outcome::Answered(found));
        }
        if !SETTINGS.counts_every_call
            && let Some(kernel) = found.table.bind(&product, plan)
        {
            repeat::remember(summary, id, &product, kernel);
        }
        Ok(match context.launch(&found, plan, workspace, stream) {
            Ok(()) => Outcome::Answered(found),
            Err(failure) => Outcome::Failed(found, failure),
        })
    }

    #[cold]
    fn open(&self) -> Option<Context> {
        self.process.get_or_init(std::process::id);
        let open = || -> Result<_, Error> {
            // SAFETY: the result is used only while the context with this id is current, and is never dropped.
            let gpu = unsafe { Gpu::from_current_context() }?;
            let tables = self.tables.iter().map(|table| table.open(gpu.clone())).collect::<Result<_, _>>()?;
            Ok(Context { gpu, tables, workspaces: Workspaces::default(), verdicts: Mutex::default() })
        };
        open()
            .inspect_err(|error| {
                tell(format_args!("every call goes to cuBLAS, because of this error: {error}"))
            })
            .ok()
    }

    /// Checks a plan on a key that it has not been checked on, and returns whether it did so. The check makes the
    /// real call. This fails for a plan that must not run.
    #[cold]
    fn check_once(
        &self,
        context: &Context,
        Match { product, table, .. }: &Match<'_>,
        plan: Plan,
        stream: RawStream<'_>,
        forward: &dyn Fn() -> u32,
    ) -> Result<bool, Reason> {
        const DIFFERS: Reason = "the plan's output differed from the library's";
        let subject = (table.describe(product), plan.id);
        if let Some(&agrees) = lock(&context.verdicts).get(&subject) {
            return if agrees { Ok(false) } else { Err(DIFFERS) };
        }
        if may_be_capturing(stream) {
            return Err("a new shape cannot be checked in a capture");
        }
        // SAFETY: the program guarantees its call's buffers, and the stream is not in a capture.
        let difference =
            unsafe { check::difference(*table, product, plan, &context.workspaces, stream, forward) }
                .inspect_err(|error| tell(format_args!("{} could not be checked: {error}", subject.0)))
                .map_err(|_| "the plan could not be checked")?;
        context.workspaces.trim(stream);
        match &difference {
            None => lock(&self.report).agreed += 1,
            Some(difference) => {
                lock(&self.report).differed += 1;
                tell(format_args!("{} is no longer used for {}: {difference}", plan.id, subject.0));
            }
        }
        lock(&context.verdicts).insert(subject, difference.is_none());
        difference.map_or(Ok(true), |_| Err(DIFFERS))
    }

    #[cold]
    fn count(&self, outcome: &Outcome<'_>) {
        self.process.get_or_init(std::process::id);
        let (fate, description) = outcome.for_report();
        lock(&self.report).count(fate, description);
    }

    /// Saves the logs of misses and prints the report. This runs when the process exits.
    pub(super) fn finish(&self) {
        if self.process.get().is_some_and(|&process| process != std::process::id()) {
            return;
        }
        let tables = self.contexts.values().flatten().flat_map(|context| &context.tables);
        if SETTINGS.counts_every_call {
            tables.filter_map(|table| table.save_misses().err()).for_each(tell);
        }
        if !SETTINGS.reports {
            return;
        }
        let contexts = self.contexts.values().flatten();
        BTreeSet::from_iter(contexts.flat_map(|it| &it.tables).filter_map(|it| it.untuned_device()))
            .iter()
            .for_each(tell);
        let report = lock(&self.report);
        if !report.is_empty() {
            tell(&*report);
        } else if loader::loaded("libcuda.so.1").is_some() {
            // `LD_PRELOAD` also reaches every shell and helper that a program starts, and those stay silent.
            tell(
                "no call of cuBLAS was caught. The program made none, links cuBLAS statically, or looks its \
                 functions up with `dlsym`, as cudarc does without its feature `dynamic-linking`",
            );
        }
    }
}

impl Context {
    /// Returns the match whose offer comes earliest in the order of selection, if any table fits the product.
    fn best_match(&self, product: &Product) -> Result<Option<Match<'_>>, Reason> {
        let mut best = Ok(None::<Match<'_>>);
        for table in &self.tables {
            match (table.offer(product), &best) {
                (Ok(offer), Ok(Some(earlier))) if earlier.offer.origin <= offer.origin => {}
                (Ok(offer), _) => best = Ok(Some(Match { product: *product, table: &**table, offer })),
                (Err(Misfit::OtherPrecision), Ok(None)) => {
                    best = Err("its table was tuned for another precision")
                }
                (Err(_), _) => {}
            }
        }
        best
    }

    /// A summary leaves `beta` out, since only the library can say where that lies. So calls with both values share one.
    fn has_a_plan_for_the_other_beta(&self, product: &Product) -> bool {
        let matmul = Matmul { accumulate: !product.matmul.accumulate, ..product.matmul };
        matches!(self.best_match(&Product { matmul, ..*product }), Ok(Some(found)) if found.offer.plan.is_some())
    }

    fn launch(
        &self,
        found: &Match<'_>,
        plan: Plan,
        callers: Workspace,
        stream: RawStream<'_>,
    ) -> Result<(), Failure> {
        let Match { product, table, .. } = found;
        let lend = || Ok(self.workspaces.lend(table.workspace_bytes(product, plan)?, callers, stream)?);
        let workspace = lend().map_err(Failure::before_any_work)?;
        // SAFETY: the program guarantees its call's buffers, and the workspace is lent for this stream.
        let outcome = unsafe { table.run(product, plan, workspace.memory, stream) };
        outcome.map_err(|error| {
            let is_refusal = !matches!(&error, Error::Driver(it) if it.kind != DriverErrorKind::Unsupported);
            Failure { error, may_have_begun: !(is_refusal || plan.is_one_kernel) }
        })
    }
}

/// Fails for a stream of another context, such as a green context with a part of the GPU.
fn require_own(gpu: &Gpu, stream: RawStream<'_>) -> Result<(), Reason> {
    // SAFETY: the stream is live, and the pointer is valid for the call.
    let owner = query(null_mut(), "", |out| unsafe { sys::cuStreamGetCtx(stream.as_ptr().cast(), out) });
    owner.is_ok_and(|owner| gpu.is_context(owner)).then_some(()).ok_or("its stream is of another context")
}
