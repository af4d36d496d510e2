//! Puts tables of different generated types behind one trait, and matches products to their keys.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use pretune::cuda::Executable;
use pretune::driver::{Argument, RawStream};
use pretune::fallback::Selected;
use pretune::library::{Matmul, MatmulSizes, Note, Operation, Order, Policy};
use pretune::signature::{Arg, Tolerance};
use pretune::{Answer, Device, Error, Handle, Op, Origin, Table, Type};

use super::calls::{Product, in_other_order};
use super::repeat::BoundKernel;
use crate::Gpu;
use crate::libraries::call::Workspace;
use crate::libraries::matmul::call::MatmulCall;

/// The most calls whose need of workspace a table remembers.
const MAX_REMEMBERED: usize = 16_384;

/// A generated table of a `Matmul`.
#[allow(missing_docs)]
pub struct MatmulTable<O: Op> {
    pub table: &'static Table<O>,
    pub operation: Operation,
    pub policy: Policy<'static>,
    /// Makes the op's call from the sizes that its key names, and from the buffers' alignments.
    pub call: fn(&Device, &MatmulCall) -> Option<O::Call>,
}

/// A [`MatmulTable`] of any op.
pub trait AnyTable: Sync {
    /// Makes the table's handle on a GPU.
    ///
    /// # Errors
    /// As for [`Handle::new`].
    fn open(&'static self, gpu: Gpu) -> Result<Box<dyn OpenTable>, Error>;
}

/// A table's plan for a product.
#[derive(Clone, Copy)]
pub struct Plan {
    pub id: &'static str,
    /// Whether the plan is a single launch of a kernel, which is queued whole or not at all.
    pub is_one_kernel: bool,
    selected: Selected,
}

/// What a table would do with a product.
#[derive(Clone, Copy)]
pub struct Offer {
    pub origin: Origin,
    /// This is `None` if the table has nothing but the library's own choice.
    pub plan: Option<Plan>,
}

/// Why a table makes no offer.
#[derive(Clone, Copy, PartialEq)]
pub enum Misfit {
    /// The table is for another operation, or for matrices that are laid out in another way.
    OtherKind,
    /// The table was tuned for another precision than the call asks for.
    OtherPrecision,
}

/// A table on one GPU. The methods after `offer` are only for a product that got an offer.
pub trait OpenTable: Send + Sync {
    fn offer(&self, product: &Product) -> Result<Offer, Misfit>;

    /// Returns the op's name and the product's key.
    fn describe(&self, product: &Product) -> String;

    /// Counts and logs a miss, and fails in strict mode.
    fn note_miss(&self, product: &Product) -> Result<(), Error>;

    /// Returns the bytes of workspace that the offered plan needs.
    fn workspace_bytes(&self, product: &Product, plan: Plan) -> Result<usize, Error>;

    /// Queues the offered plan.
    ///
    /// # Safety
    /// The product's buffers must have the lengths that its sizes imply. They and the workspace must be memory
    /// of this GPU.
    unsafe fn run(
        &self,
        product: &Product,
        plan: Plan,
        workspace: Workspace,
        stream: RawStream<'_>,
    ) -> Result<(), Error>;

    /// Returns the offered plan with its arguments, if it is one kernel of a row-major op and needs no workspace.
    fn bind(&self, product: &Product, plan: Plan) -> Option<BoundKernel<'_>>;

    /// Returns the tolerance within which the plans were verified.
    fn tolerance(&self, product: &Product) -> Option<Tolerance>;

    fn save_misses(&self) -> Result<(), Error>;

    /// Says that the table was not tuned for this GPU and this version of the library, if that is so.
    fn untuned_device(&self) -> Option<String>;
}

struct Opened<O: Op<Code = Executable<'static>>> {
    source: &'static MatmulTable<O>,
    handle: Handle<O, Gpu>,
    workspace_bytes: RwLock<HashMap<O::Call, usize>>,
}

impl<O: Op<Code = Executable<'static>>> AnyTable for MatmulTable<O> {
    fn open(&'static self, gpu: Gpu) -> Result<Box<dyn OpenTable>, Error> {
        let handle = Handle::new(self.table, gpu)?;
        Ok(Box::new(Opened { source: self, handle, workspace_bytes: RwLock::default() }))
    }
}

impl<O: Op<Code = Executable<'static>>> Opened<O> {
    /// Restates a product in the op's order of storage.
    fn in_own_order(&self, Product { matmul, call, .. }: &Product) -> (Matmul, MatmulCall) {
        match self.source.operation {
            Operation::Matmul(own) if own.order != matmul.order => in_other_order(*matmul, *call),
            _ => (*matmul, *call),
        }
    }

    /// Returns the op's call that has the product's sizes as its key.
    fn call(&self, product: &Product) -> Result<O::Call, Error> {
        let call = (self.source.call)(&self.handle.device(), &self.in_own_order(product).1);
        call.ok_or_else(|| Error::Mismatch { op: self.source.table.name() })
    }

    /// Whether a product is the op's operation. Block scales lie alike in both layouts if `k` needs no padding.
    fn is_own(&self, matmul: Matmul, k: i64) -> bool {
        let Operation::Matmul(own) = self.source.operation else { return false };
        let lie_alike = own.scales.has_blocks()
            && matmul.scales.has_blocks()
            && own.scales.pitch(k) == matmul.scales.pitch(k);
        own == Matmul { scales: if lie_alike { own.scales } else { matmul.scales }, ..matmul }
    }

    /// Returns that call if the op computes just this product for it.
    fn matching_call(&self, product: &Product) -> Option<O::Call> {
        let (matmul, _) = self.in_own_order(product);
        self.is_own(matmul, product.call.sizes.k).then_some(())?;
        let call = self.call(product).ok()?;
        // The sizes that are not in the key follow from it. They are the op's first scalars.
        let scalars = self.source.table.args().iter().filter_map(|arg| match arg {
            Arg::Derived { value, .. } => Some(value(&call).and_then(|it| it.int())),
            _ => None,
        });
        let sizes = MatmulSizes::from_values(scalars.map_while(|size| size))?;
        let sizes = if matmul.order == Order::RowMajor { sizes } else { sizes.in_other_order() };
        (sizes.simplified() == product.call.sizes).then_some(call)
    }

    /// Returns the op's arguments, with the product's buffers first and placeholders for the rest.
    ///
    /// # Safety
    /// The buffers must have the lengths that the product's sizes imply. The op's sizes address the same elements,
    /// and the handle trims each length to those.
    unsafe fn args(&self, product: &Product) -> Vec<Argument<'static>> {
        let (matmul, call) = self.in_own_order(product);
        let types = [matmul.out, matmul.a, matmul.b, matmul.bias_type(), Type::F32, Type::F32];
        let present = types.into_iter().zip(call.addresses()).filter(|&(_, address)| address != 0);
        // SAFETY: the caller guarantees the buffers. Only the first is written.
        let buffer =
            |(index, (of, address))| unsafe { Argument::on_device(of, address, usize::MAX, index == 0) };
        let mut args = Vec::with_capacity(self.source.table.args().len());
        args.extend(present.enumerate().map(buffer));
        args.resize_with(self.source.table.args().len(), || Argument::SUPPLIED);
        args
    }

    /// Whether the plans lose no precision that the caller wants kept. A caller who asks for TF32 gets only a
    /// table that raced against TF32 kernels, since any other is likely to be slower than the library.
    fn has_precision_of(&self, Product { matmul, accepted, .. }: &Product) -> bool {
        let allows = |note| !self.source.policy.blocked.contains(note);
        let may_narrow_sums = matmul.out != Type::F32 && allows(Note::ReducedPrecision);
        let inputs_fit = matmul.a != Type::F32
            || (allows(Note::Tf32) == accepted.contains(Note::Tf32) && !allows(Note::DownConverted));
        inputs_fit && (!may_narrow_sums || accepted.contains(Note::ReducedPrecision))
    }

    /// Whether a plan only has the library run its first pick, as the caller's own call would.
    fn is_first_pick(&self, answer: &Answer<O>) -> bool {
        let Policy { batch_invariant, errata, .. } = self.source.policy;
        let launch = &answer.plan.launch;
        let names_no_kernel =
            matches!(launch.steps[0].code, Executable::Routine(it) if it.settings.is_empty());
        launch.is_plain() && names_no_kernel && !batch_invariant && errata.is_empty()
    }
}

impl<O: Op<Code = Executable<'static>>> OpenTable for Opened<O> {
    fn offer(&self, product: &Product) -> Result<Offer, Misfit> {
        let call = self.matching_call(product).ok_or(Misfit::OtherKind)?;
        self.has_precision_of(product).then_some(()).ok_or(Misfit::OtherPrecision)?;
        Ok(self.handle.best(&call).map_or(Offer { origin: Origin::Default, plan: None }, |answer| Offer {
            origin: answer.origin(),
            plan: (!self.is_first_pick(&answer))
                .then(|| Plan { id: answer.plan.id, is_one_kernel: matches!(answer.plan.launch.steps, [only] if matches!(only.code, Executable::Kernel(_))), selected: answer.selected() }),
        }))
    }

    fn describe(&self, product: &Product) -> String {
        let table = self.source.table;
        format!(
            "{} {}",
            table.name(),
            self.call(product).map_or(String::new(), |call| table.show(O::key(&call)))
        )
    }

    fn note_miss(&self, product: &Product) -> Result<(), Error> {
        self.handle.count_miss(&self.call(product)?)
    }

    fn workspace_bytes(&self, product: &Product, plan: Plan) -> Result<usize, Error> {
        if self.source.table.plans()[plan.selected.index].launch.supplies.is_empty() {
            return Ok(0);
        }
        let call = self.call(product)?;
        if let Some(&bytes) = self.workspace_bytes.read().unwrap_or_else(PoisonError::into_inner).get(&call) {
            return Ok(bytes);
        }
        let bytes = self.handle.load_selected(plan.selected, &call)?;
        let mut known = self.workspace_bytes.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        known.insert(call, bytes);
        Ok(bytes)
    }

    unsafe fn run(
        &self,
        product: &Product,
        plan: Plan,
        workspace: Workspace,
        stream: RawStream<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller guarantees the buffers and the workspace.
        unsafe {
            let workspace = Argument::on_device(Type::U8, workspace.address, workspace.bytes, true);
            self.handle.run_selected(
                plan.selected,
                &self.call(product)?,
                &mut self.args(product),
                workspace,
                stream,
            )
        }
    }

    fn bind(&self, product: &Product, plan: Plan) -> Option<BoundKernel<'_>> {
        (plan.is_one_kernel && self.is_own(product.matmul, product.call.sizes.k)).then_some(())?;
        // SAFETY: the arguments are only used by `BoundKernel::launch`, whose caller guarantees the buffers.
        let mut args = unsafe { self.args(product) };
        let (code, geometry) =
            self.handle.bind_selected(plan.selected, &self.call(product).ok()?, &mut args)?;
        Some(BoundKernel { gpu: self.handle.driver(), code, geometry, args })
    }

    fn tolerance(&self, product: &Product) -> Option<Tolerance> {
        let Some(Arg::Buffer(out)) = self.source.table.args().first() else { return None };
        Some(out.stand_in?(&self.call(product).ok()?)?.tolerance)
    }

    fn save_misses(&self) -> Result<(), Error> {
        self.handle.save_misses()
    }

    fn untuned_device(&self) -> Option<String> {
        let (table, device) = (self.source.table, self.handle.device());
        let tuned = Vec::from_iter(table.devices().iter().map(ToString::to_string)).join("; ");
        (!table.devices().contains(&device))
            .then(|| format!("the program ran on {device}, but was tuned on {tuned}"))
    }
}
