//! A table bound to one device: it checks a call, selects a plan and launches it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::arguments::{aligned, complete, require_in_range, supply};
use crate::driver::{Argument, Driver, RawStream};
use crate::{Code, Device, DriverError, DriverErrorKind, Error, Op, Origin, Plan, Table, Unmet, ladder};

/// What is known of a key that the table lacks.
#[derive(Clone, Default)]
pub(crate) struct Found {
    /// Places in the table's plans, best first.
    pub plans: Vec<usize>,
    /// Whether the default was seen to be wrong on this key.
    pub default_failed: bool,
}

/// Answers the keys that the table lacks.
pub(crate) trait Fallback<O: Op, D: Driver>: Send + Sync {
    /// What it found earlier for a key.
    fn recall(&self, key: &[usize]) -> Found;

    /// Like `recall`, but free to tune now.
    fn find(&self, handle: &Handle<O, D>, request: &Request<'_, O>) -> Found;
}

/// A call that was checked against the table's arguments.
#[cfg_attr(not(feature = "live"), allow(dead_code))]
pub(crate) struct Request<'a, O: Op> {
    pub key: &'a [usize],
    pub call: &'a O::Call,
    pub args: &'a [Argument<'a>],
    pub workspace_bytes: usize,
    pub stream: RawStream<'a>,
}

/// A plan's code once it was first used. An error says that the device will never run it.
type Lazy<T> = OnceLock<Result<T, DriverError>>;

/// Why no plan has answered so far.
struct Refusal {
    error: Error,
    /// Whether the error is that of a plan which was built for such calls.
    is_apt: bool,
}

impl Refusal {
    /// That a build for `f64` is not for `f32` says nothing once the build for `f32` has refused.
    fn note<O: Op>(&mut self, op: &'static str, plan: &Plan<O>, unmet: Unmet) {
        if !(unmet.selects && self.is_apt) {
            let error = Error::NoLegalPlan { op, plan: plan.id, guard: unmet.text };
            *self = Self { error, is_apt: !unmet.selects };
        }
    }
}

/// A [`Table`] on one device. The generated `Table` type wraps it, and derefs to it.
///
/// It is `Send` and `Sync`. Once a plan is loaded, a hit takes no lock and allocates nothing.
pub struct Handle<O: Op, D: Driver> {
    pub(crate) table: &'static Table<O>,
    pub(crate) driver: D,
    pub(crate) fallback: Option<Box<dyn Fallback<O, D>>>,
    device: Device,
    place: Option<usize>,
    /// By the plan's place.
    loaded: Box<[Lazy<D::Loaded>]>,
    misses: AtomicU64,
}

impl<O: Op, D: Driver<Code = O::Code>> Handle<O, D> {
    /// Resolves the device. Nothing is loaded until it is used.
    pub fn new(table: &'static Table<O>, driver: D) -> Self {
        let device = driver.device();
        Self {
            table,
            driver,
            fallback: None,
            device,
            place: table.place_of(&device),
            loaded: table.plans.iter().map(|_| OnceLock::new()).collect(),
            misses: AtomicU64::new(0),
        }
    }

    /// The device that this handle launches on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// How many calls neither the table nor the live tuner had a plan for.
    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }

    /// Makes every call run the default, as if nothing had been tuned. It is for comparisons.
    pub fn ignore_tuning(&mut self) {
        (self.place, self.fallback) = (None, None);
    }

    fn exact(&self, key: &[usize]) -> impl Iterator<Item = usize> + use<O, D> {
        let entry = self.place.and_then(|place| self.table.entry(place, key));
        entry.map_or(&[][..], |entry| entry.plans).iter().copied()
    }

    pub(crate) fn defaults(&self) -> impl Iterator<Item = usize> {
        let runs_here = |&place: &usize| self.table.plans[place].launch.code.runs_on(&self.device);
        self.table.defaults.iter().copied().filter(runs_here)
    }

    fn after_a_miss(&self, found: Found) -> impl Iterator<Item = (usize, Origin)> {
        ladder([], found.plans, self.defaults().filter(move |_| !found.default_failed))
    }

    /// The plan that a call with ample workspace would get now. It loads and tunes nothing.
    ///
    /// # Errors
    /// If no plan is legal for the call.
    pub fn select(&self, key: &[usize], call: &O::Call) -> Result<(&'static Plan<O>, Origin), Error> {
        require_in_range(self.table, call)?;
        // Asking the live tuner takes a lock, so that waits until the exact plans are used up.
        let recall = || self.fallback.as_ref().map(|live| live.recall(key)).unwrap_or_default();
        let later_rungs = std::iter::once_with(recall).flat_map(|found| self.after_a_miss(found));
        let mut refusal = self.no_default();
        for (place, origin) in ladder(self.exact(key), [], []).chain(later_rungs) {
            let plan = &self.table.plans[place];
            match plan.admit(call, usize::MAX) {
                Ok(_) => return Ok((plan, origin)),
                Err(unmet) => refusal.note(self.table.name, plan, unmet),
            }
        }
        Err(refusal.error)
    }

    /// Runs a call with the first legal plan.
    ///
    /// `args` has a place for each of the table's arguments. Generated launchers fill it.
    ///
    /// # Errors
    /// If a buffer is too short, no plan is legal, or the driver fails.
    pub fn run(
        &self,
        key: &[usize],
        call: &O::Call,
        args: &mut [Argument<'_>],
        workspace: Argument<'_>,
        stream: RawStream<'_>,
    ) -> Result<Origin, Error> {
        let writes_anything = complete(self.table, call, args)?;
        let workspace = aligned(workspace);
        let mut refusal = self.no_default();
        for place in self.exact(key) {
            if self.attempt(place, call, args, &workspace, stream, &mut refusal)? {
                return Ok(Origin::Exact);
            }
        }
        if !writes_anything {
            // An empty problem has an empty grid, which no plan may launch.
            return Ok(Origin::Default);
        }
        let mut found = Found::default();
        if let Some(live) = &self.fallback {
            let workspace_bytes = workspace.bytes();
            found = live.find(self, &Request { key, call, args, workspace_bytes, stream });
        }
        for (place, origin) in self.after_a_miss(found) {
            if self.attempt(place, call, args, &workspace, stream, &mut refusal)? {
                self.misses.fetch_add(u64::from(origin != Origin::Live), Ordering::Relaxed);
                return Ok(origin);
            }
        }
        Err(refusal.error)
    }

    /// Launches a plan and says so, or leaves the reason why it may not run in `refusal`.
    fn attempt(
        &self,
        place: usize,
        call: &O::Call,
        args: &mut [Argument<'_>],
        workspace: &Argument<'_>,
        stream: RawStream<'_>,
        refusal: &mut Refusal,
    ) -> Result<bool, Error> {
        let plan = &self.table.plans[place];
        let geometry = match plan.admit(call, workspace.bytes()) {
            Ok(geometry) => geometry,
            Err(unmet) => {
                refusal.note(self.table.name, plan, unmet);
                return Ok(false);
            }
        };
        let launched = self.load(place).and_then(|code| {
            supply(&self.driver, &plan.launch, call, args, workspace, stream)?;
            // SAFETY: the lengths and guards hold, and under those the plan was verified.
            unsafe { self.driver.launch(code, geometry, args, stream) }
        });
        // Scratch borrows the workspace, which `args` may outlive.
        for supply in plan.launch.supplies {
            args[supply.place] = Argument::SUPPLIED;
        }
        match launched {
            Ok(()) => Ok(true),
            Err(error) if error.kind == DriverErrorKind::Unsupported => {
                *refusal = Refusal { error: error.into(), is_apt: true };
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn load(&self, place: usize) -> Result<&D::Loaded, DriverError> {
        let slot = &self.loaded[place];
        let outcome = match slot.get() {
            Some(outcome) => outcome,
            None => match self.driver.load(self.table.plans[place].launch.code) {
                // Such a failure may pass, so it is not remembered.
                Err(error) if error.kind != DriverErrorKind::Unsupported => return Err(error),
                outcome => slot.get_or_init(|| outcome),
            },
        };
        outcome.as_ref().map_err(Clone::clone)
    }

    fn no_default(&self) -> Refusal {
        Refusal { error: Error::NoDefault { op: self.table.name, device: self.device }, is_apt: false }
    }
}
