//! Holds one problem's buffers on a device, and launches contestants on them.

mod code;
mod guarded;
pub(super) mod rotation;
mod written;

use std::cell::{Cell, OnceCell};

use self::code::ScratchBuffer;
pub use self::code::{Checker, Contestant, Oracle, Outputs};
use self::guarded::Guarded;
use self::rotation::Rotation;
use super::values::Profile;
use super::{Allocation, Backend, BufferOperand, DataKind, Inputs, Operand, Span, cold};
use crate::driver::{Argument, ArgumentKind};
use crate::signature::{Access, Tolerance};
use crate::{DriverError, DriverErrorKind, Supplied, Type};

/// A buffer on the device, with the copies against which it is checked.
pub(super) struct BenchBuffer<B> {
    pub buffer: BufferOperand,
    /// The memory that contestants are given.
    pub working: Guarded<B>,
    /// The buffer's contents before a run. An output that is written in full and never read has none.
    pub initial: Option<Allocation<B>>,
    /// The contents that an output should have after a run.
    pub expected: Option<Allocation<B>>,
    /// For an output with a written region, one byte for each element, which is not 0 if the element must not
    /// change.
    pub kept: Option<Allocation<B>>,
    /// A summary of the values in `expected`.
    pub profile: Profile,
    /// The summary of `expected` on the data that contestants are timed on.
    pub baseline: Profile,
}

/// For each of three error levels, how many expected outputs move past it when the inputs move by a rounding
/// error.
#[derive(Clone, Copy, Debug)]
pub struct Sensitivity(pub(super) [usize; 3]);

/// One problem, laid out on a device.
pub struct Bench<'b, B> {
    pub(super) backend: &'b B,
    /// The buffer operands, in order. An index into this list is called a slot.
    pub(super) slots: Vec<BenchBuffer<B>>,
    pub(super) rotation: OnceCell<Rotation<B>>,
    pub(super) cold_limits: cold::PoolLimits,
    /// A launch reads only one in this many bytes of the cold arguments.
    pub(super) sparsity: usize,
    /// The checkers, each with the slot of the output that it judges.
    pub(super) checkers: Vec<(usize, Checker<'b>)>,
    pub(super) operands: Vec<Operand>,
    memory_left: Cell<usize>,
    /// The inputs that were drawn last.
    pub(super) inputs: Inputs,
    /// Whether the last check found the `Read` buffers intact, so that the next check need not copy them
    /// again.
    pub(super) inputs_are_in_place: Cell<bool>,
    /// The tolerance of the contestant whose outputs are in the working buffers.
    pub(super) own_tolerance: Cell<Tolerance>,
    /// The kind of data that contestants are screened and timed on. [`Bench::prepare`] chooses it.
    pub(super) baseline: Option<DataKind>,
    /// Why the expected outputs for the baseline prove nothing, if no better data was found.
    pub(super) baseline_flaw: Option<String>,
    /// The result of [`Bench::sensitivity`] for the current inputs, once it has been computed.
    pub(super) sensitivity: Option<Sensitivity>,
    /// A checksum of the initial and expected copies.
    pub(super) checksum: u64,
}

impl<'b, B: Backend> Bench<'b, B> {
    /// Allocates the buffers. All that the bench ever allocates stays within `memory_bytes`.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn new(backend: &'b B, operands: Vec<Operand>, memory_bytes: usize) -> Result<Self, DriverError> {
        let mut bench = Self {
            backend,
            slots: Vec::new(),
            rotation: OnceCell::new(),
            cold_limits: cold::PoolLimits::default(),
            sparsity: 1,
            checkers: Vec::new(),
            operands: Vec::new(),
            memory_left: Cell::new(memory_bytes),
            inputs: Inputs { data: DataKind::Usual, seed: 0, jitter: false },
            inputs_are_in_place: Cell::new(false),
            own_tolerance: Cell::new(Tolerance::EXACT),
            baseline: None,
            baseline_flaw: None,
            sensitivity: None,
            checksum: 0,
        };
        for operand in &operands {
            let Operand::Buffer(buffer) = operand else { continue };
            let bytes = buffer.len.saturating_mul(buffer.of.size());
            let copy_if = |needed: bool| needed.then(|| bench.allocate(bytes)).transpose();
            let initial = copy_if(buffer.access != Access::Write || buffer.written.is_some())?;
            let expected = copy_if(buffer.access.is_output())?;
            let kept = buffer.written.map(|_| bench.allocate(buffer.len)).transpose()?;
            if let Some((kept, region)) = kept.as_ref().zip(buffer.written) {
                written::mark_outside(backend, kept.all(), region)?;
            }
            let pattern = (buffer.access != Access::Read).then_some(0x41 + bench.slots.len() as u8 % 16);
            let working = bench.guard(bytes, pattern)?;
            let (buffer, profile, baseline) = (buffer.clone(), Profile::default(), Profile::default());
            bench.slots.push(BenchBuffer { buffer, working, initial, expected, kept, profile, baseline });
        }
        bench.operands = operands;
        Ok(bench)
    }

    /// Bounds the copies of cold arguments. Call this before the first sample.
    pub fn limit_cold_copies(&mut self, limits: cold::PoolLimits) {
        self.cold_limits = limits;
    }

    /// Says that a launch reads only one in so many bytes of the cold arguments, as when few experts have rows. Such an
    /// argument does not evict itself just by being large. Call this before the first sample.
    pub fn expect_sparse_reads(&mut self, sparsity: usize) {
        self.sparsity = sparsity.max(1);
    }

    pub(crate) fn memory_left(&self) -> usize {
        self.memory_left.get()
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Allocation<B>, DriverError> {
        let Some(left) = self.memory_left.get().checked_sub(bytes) else {
            let message = format!("{bytes} more bytes exceed the memory limit");
            return Err(DriverError::new(DriverErrorKind::OutOfMemory, message));
        };
        let allocation = self.backend.allocate(bytes)?;
        self.memory_left.set(left);
        Ok(allocation)
    }

    /// Allocates a buffer between two red zones.
    fn guard(&self, bytes: usize, pattern: Option<u8>) -> Result<Guarded<B>, DriverError> {
        Ok(Guarded::new(self.allocate(Guarded::<B>::footprint(bytes))?, bytes, pattern))
    }

    /// Makes a contestant from a function that launches it and the arguments that it supplies, each with its
    /// index.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn enter<'a>(
        &self,
        supplied: &[(usize, Supplied)],
        launch: impl Fn(&[Argument<'_>]) -> Result<(), DriverError> + 'a,
    ) -> Result<Contestant<'a, B>, DriverError> {
        let (scalars, scratch, tolerance) = (Vec::new(), Vec::new(), Tolerance::EXACT);
        let mut contestant = Contestant { launch: Box::new(launch), scalars, scratch, tolerance };
        for &(index, supplied) in supplied {
            let name = match self.operands.get(index) {
                Some(Operand::Supplied { name }) => name.clone(),
                Some(_) => continue,
                None => format!("temporary {}", index - self.operands.len() + 1),
            };
            let (of, len, zeroed) = match supplied {
                Supplied::Scalar { of, bits } => {
                    contestant.scalars.push((index, of, bits));
                    continue;
                }
                Supplied::Scratch { of, len, zeroed } => (of, len, zeroed),
                Supplied::Rest { most } => (Type::U8, most, false),
            };
            let memory = self.guard(len.saturating_mul(of.size()), Some(0xc3))?;
            contestant.scratch.push(ScratchBuffer { index, zeroed, name, of, memory });
        }
        Ok(contestant)
    }

    /// Returns the op's own arguments, for asking a library about a launch.
    pub fn outline(&self) -> Vec<Argument<'_>> {
        self.common_arguments(|it| lend(self.slots[it].buffer.of, self.slots[it].working.data(), true))
    }

    /// Returns the op's own arguments. `locate` gives the buffer for each slot.
    pub(super) fn common_arguments<'a>(
        &'a self,
        locate: impl FnMut(usize) -> Argument<'a>,
    ) -> Vec<Argument<'a>> {
        let mut slots = (0..self.slots.len()).map(locate);
        let argument = |operand: &'a Operand| match *operand {
            Operand::Counts(ref counts) => Argument::slice(counts),
            Operand::Scalar { of, bits } => Argument::from_bits(of, bits),
            Operand::Buffer(_) => slots.next().unwrap_or(Argument::ABSENT),
            Operand::Absent => Argument::ABSENT,
            Operand::Supplied { .. } => Argument::SUPPLIED,
        };
        self.operands.iter().map(argument).collect()
    }

    /// Returns all arguments of one launch of a contestant. `locate` gives the region for each slot.
    pub(super) fn arguments<'a>(
        &'a self,
        contestant: &'a Contestant<'_, B>,
        locate: impl Fn(usize) -> Span<'a, B>,
    ) -> Vec<Argument<'a>> {
        let mut args = self.common_arguments(|slot| {
            let BufferOperand { of, access, .. } = self.slots[slot].buffer;
            lend(of, locate(slot), access != Access::Read)
        });
        let indices =
            contestant.scalars.iter().map(|it| it.0).chain(contestant.scratch.iter().map(|it| it.index));
        args.resize_with(indices.fold(args.len(), |len, index| len.max(index + 1)), || Argument::SUPPLIED);
        contestant.scalars.iter().for_each(|&(index, of, bits)| args[index] = Argument::from_bits(of, bits));
        contestant.scratch.iter().for_each(|it| args[it.index] = lend(it.of, it.memory.data(), true));
        args
    }

    /// Launches a contestant once, as a handle would. Scratch is zeroed first where the op asks for that.
    pub(super) fn launch(
        &self,
        contestant: &Contestant<'_, B>,
        args: &[Argument<'_>],
    ) -> Result<(), DriverError> {
        for scratch in contestant.scratch.iter().filter(|scratch| scratch.zeroed) {
            self.backend.set(scratch.memory.data(), 0)?;
        }
        (contestant.launch)(args)
    }
}

/// Makes a region of the device's memory a buffer argument of a launch.
pub(super) fn lend<B: Backend>(of: Type, region: Span<'_, B>, writable: bool) -> Argument<'_> {
    let kind = if B::IS_HOST { ArgumentKind::Host { writable } } else { ArgumentKind::Device { writable } };
    Argument::new(kind, of, region.address(), region.bytes() / of.size())
}
