//! One problem's buffers on a device, and the checking of a contestant's outputs.

use std::cell::{Cell, OnceCell};

use super::guarded::Guarded;
use super::track::Rotation;
use super::{
    Allocation, Allowance, Backend, Buffer, Contents, Distribution, Mismatches, Operand, Reason, Region,
    Rejection, cold, mix,
};
use crate::driver::{Argument, Kind};
use crate::signature::Access;
use crate::{DriverError, DriverErrorKind, Type};

/// Where the right outputs come from.
pub enum Reference<'a, B> {
    /// A run of this contestant.
    Run(&'a Contestant<'a, B>),
    /// These bytes, for each written buffer in order.
    Outputs(&'a [Vec<u8>]),
}

type Launcher<'a> = Box<dyn Fn(&[Argument<'_>]) -> Result<(), DriverError> + 'a>;

/// A candidate that is ready to run on a [`Bench`].
pub struct Contestant<'a, B> {
    launch: Launcher<'a>,
    scratch: Vec<Guarded<B>>,
}

/// A buffer on the device, with the copies that judge it.
pub(super) struct Slot<B> {
    pub buffer: Buffer,
    /// What contestants are given.
    pub working: Guarded<B>,
    /// What it holds before a run, unless it is only written.
    pub initial: Option<Allocation<B>>,
    /// What it should hold afterwards, unless it is only read.
    expected: Option<Allocation<B>>,
    allowance: Allowance,
}

/// One problem, laid out on a device.
pub struct Bench<'b, B> {
    pub(super) backend: &'b B,
    pub(super) slots: Vec<Slot<B>>,
    pub(super) rotation: OnceCell<Rotation<B>>,
    pub(super) cold_limits: cold::Limits,
    operands: Vec<Operand>,
    memory_left: Cell<usize>,
    /// Which of two patterns fills outputs before a check. No value is right under both.
    poison: usize,
    /// A checksum of the initial and expected copies.
    seal: u64,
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
            cold_limits: cold::Limits::default(),
            operands: Vec::new(),
            memory_left: Cell::new(memory_bytes),
            poison: 0,
            seal: 0,
        };
        for operand in &operands {
            let Operand::Buffer(buffer) = operand else { continue };
            let bytes = buffer.len.saturating_mul(buffer.of.size());
            let copy_unless = |access| (buffer.access != access).then(|| bench.allocate(bytes)).transpose();
            let (initial, expected) = (copy_unless(Access::Write)?, copy_unless(Access::Read)?);
            // Reading past an input yields NaN, which then shows in the output.
            let pattern =
                if buffer.access == Access::Read { 0xff } else { 0x41 + bench.slots.len() as u8 % 16 };
            let working = bench.guard(bytes, pattern)?;
            bench.slots.push(Slot {
                buffer: buffer.clone(),
                working,
                initial,
                expected,
                allowance: Allowance::EXACT,
            });
        }
        bench.operands = operands;
        Ok(bench)
    }

    /// Bounds the copies of cold arguments. It takes effect before the first sample.
    pub fn limit_cold_copies(&mut self, limits: cold::Limits) {
        self.cold_limits = limits;
    }

    pub(super) fn memory_left(&self) -> usize {
        self.memory_left.get()
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Allocation<B>, DriverError> {
        let left = self.memory_left.get().checked_sub(bytes).ok_or_else(|| {
            DriverError::new(
                DriverErrorKind::OutOfMemory,
                format!("{bytes} more bytes exceed the memory limit"),
            )
        })?;
        let allocation = self.backend.allocate(bytes)?;
        self.memory_left.set(left);
        Ok(allocation)
    }

    fn guard(&self, bytes: usize, pattern: u8) -> Result<Guarded<B>, DriverError> {
        Ok(Guarded::new(self.allocate(Guarded::<B>::footprint(bytes))?, bytes, pattern))
    }

    /// Makes a contestant from a launch and the size of each of its scratch arguments.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn enter<'a>(
        &self,
        scratch_bytes: &[usize],
        launch: impl Fn(&[Argument<'_>]) -> Result<(), DriverError> + 'a,
    ) -> Result<Contestant<'a, B>, DriverError> {
        let scratch = scratch_bytes.iter().map(|&bytes| self.guard(bytes, 0xc3)).collect::<Result<_, _>>()?;
        Ok(Contestant { launch: Box::new(launch), scratch })
    }

    /// Draws the inputs from a seed, and gets the right outputs for them.
    ///
    /// # Errors
    /// If the reference fails, or gives nothing to compare with.
    pub fn prepare(&mut self, reference: &Reference<'_, B>, seed: u64) -> Result<(), Rejection> {
        self.poison = (seed % 2) as usize;
        for (place, slot) in self.slots.iter().enumerate() {
            self.draw(slot, mix(seed, place as u64))?;
        }
        match reference {
            Reference::Run(reference) => {
                self.run_clean(reference, self.poison)?;
                self.outputs()
                    .try_for_each(|(slot, expected)| self.backend.copy(expected, slot.working.data()))?;
            }
            Reference::Outputs(outputs) => {
                self.outputs()
                    .zip(*outputs)
                    .try_for_each(|((_, expected), bytes)| self.backend.write(expected, bytes))?;
            }
        }

        // A float output that is finite throughout has no NaN poison left in it.
        let mut may_hold_poison = self.poison != 0;
        for slot in &mut self.slots {
            let Some(expected) = &slot.expected else { continue };
            let survey = self.backend.survey(expected.all(), slot.buffer.of)?;
            slot.allowance = Allowance { tolerance: slot.buffer.tolerance, typical: survey.typical() };
            may_hold_poison |= survey.non_finite() > 0 || !slot.buffer.of.is_float();
        }
        if let (Reference::Run(reference), true) = (reference, may_hold_poison) {
            self.run_clean(reference, 1 - self.poison)?;
            self.compare_outputs().map_err(|rejection| {
                let advice =
                    "a `Write` buffer must be written in full and never read, or else be `ReadWrite`";
                let detail = format!("two runs on the same inputs differ: {}; {advice}", rejection.detail);
                Rejection { detail, ..rejection }
            })?;
        }
        self.require_a_finite_output()?;
        self.seal = self.current_seal()?;
        Ok(())
    }

    fn draw(&self, slot: &Slot<B>, seed: u64) -> Result<(), Rejection> {
        let (Some(initial), Buffer { name, of, .. }) = (&slot.initial, &slot.buffer) else { return Ok(()) };
        match &slot.buffer.contents {
            Contents::Given(bytes) => self.backend.write(initial.all(), bytes)?,
            Contents::Generated(fill) => {
                let unfit =
                    || Rejection::new(Reason::Launch, format!("`{name}` cannot be filled with {fill:?}"));
                self.backend.fill(
                    initial.all(),
                    *of,
                    Distribution::new(*fill, *of).ok_or_else(unfit)?,
                    seed,
                )?;
            }
        }
        Ok(())
    }

    fn require_a_finite_output(&self) -> Result<(), Rejection> {
        for (slot, expected) in
            self.outputs().filter(|(slot, _)| slot.buffer.len > 0 && slot.allowance.typical == 0.0)
        {
            if self.backend.survey(expected, slot.buffer.of)?.non_finite() == slot.buffer.len as u64 {
                let detail = format!(
                    "all of `{}` is NaN or infinite, which would let any candidate pass; \
                     give the inputs a `fill` that suits the op",
                    slot.buffer.name
                );
                return Err(Rejection::new(Reason::WrongOutput, detail));
            }
        }
        Ok(())
    }

    /// Runs a contestant once and judges all that it did. Gives a checksum of its outputs.
    ///
    /// # Errors
    /// If it fails, writes where it should not, or gives a wrong output.
    pub fn check(&self, contestant: &Contestant<'_, B>) -> Result<u64, Rejection> {
        self.run_clean(contestant, self.poison)?;
        self.compare_outputs()?;
        let digest = self.digest(self.outputs().map(|(slot, _)| slot.working.data()))?;
        Ok(digest)
    }

    /// The right outputs, as [`Reference::Outputs`] takes them for a bench on another device.
    ///
    /// # Errors
    /// The device's own.
    pub fn expected_outputs(&self) -> Result<Vec<Vec<u8>>, DriverError> {
        let download = |(_, expected): (_, Region<'_, B>)| {
            let mut bytes = vec![0; expected.bytes()];
            self.backend.read(&mut bytes, expected).map(|()| bytes)
        };
        self.outputs().map(download).collect()
    }

    /// Whether the copies that judge contestants are still what [`Bench::prepare`] left.
    ///
    /// A wild write that misses the red zones could hit them, and get innocent contestants blamed.
    pub fn is_intact(&self) -> bool {
        self.current_seal() == Ok(self.seal)
    }

    fn current_seal(&self) -> Result<u64, DriverError> {
        self.digest(
            self.slots.iter().flat_map(|slot| [&slot.initial, &slot.expected]).flatten().map(Allocation::all),
        )
    }

    fn digest<'a>(&'a self, mut regions: impl Iterator<Item = Region<'a, B>>) -> Result<u64, DriverError> {
        regions.try_fold(0, |sum, region| Ok(mix(sum, self.backend.digest(region)?)))
    }

    fn outputs(&self) -> impl Iterator<Item = (&Slot<B>, Region<'_, B>)> {
        self.slots.iter().filter_map(|slot| Some((slot, slot.expected.as_ref()?.all())))
    }

    /// Runs a contestant on restored inputs and poisoned outputs, and looks for stray writes.
    fn run_clean(&self, contestant: &Contestant<'_, B>, poison: usize) -> Result<(), Rejection> {
        let backend = self.backend;
        let pattern = |of: Type| if of.is_float() { [0xff, 0x7b][poison] } else { [0xa5, 0x5a][poison] };
        let buffers =
            self.slots.iter().map(|slot| (&slot.working, &slot.buffer.name, slot.buffer.of, &slot.initial));
        let scratch = self.operands.iter().filter_map(|operand| match operand {
            Operand::Scratch { name, of, .. } => Some((name, *of)),
            _ => None,
        });
        let scratch = scratch.zip(&contestant.scratch).map(|((name, of), memory)| (memory, name, of, &None));
        let guarded: Vec<_> = buffers.chain(scratch).collect();

        for &(memory, _, of, initial) in &guarded {
            memory.arm(backend)?;
            match initial {
                Some(initial) => backend.copy(memory.data(), initial.all())?,
                None => backend.set(memory.data(), pattern(of))?,
            }
        }
        self.launch(contestant, &self.arguments(contestant, |place| self.slots[place].working.data()))?;
        guarded.iter().try_for_each(|&(memory, name, of, _)| memory.inspect(backend, name, of))?;
        self.slots.iter().try_for_each(|slot| self.require_unchanged(slot))
    }

    fn require_unchanged(&self, slot: &Slot<B>) -> Result<(), Rejection> {
        let (Some(initial), Access::Read) = (&slot.initial, slot.buffer.access) else { return Ok(()) };
        // As integers, so that another NaN or the other zero counts as a write.
        let bits = [Type::U8, Type::U16, Type::U32, Type::U64][slot.buffer.of.size().ilog2() as usize];
        match self.backend.compare(slot.working.data(), initial.all(), bits, Allowance::EXACT)? {
            None => Ok(()),
            Some(Mismatches { first, .. }) => {
                let detail = format!("wrote `{}[{first}]`, but that buffer is `Read`", slot.buffer.name);
                Err(Rejection::new(Reason::StrayWrite, detail))
            }
        }
    }

    fn compare_outputs(&self) -> Result<(), Rejection> {
        for (slot, expected) in self.outputs() {
            if let Some(wrong) =
                self.backend.compare(slot.working.data(), expected, slot.buffer.of, slot.allowance)?
            {
                return Err(Rejection::new(Reason::WrongOutput, self.describe(slot, expected, wrong)?));
            }
        }
        Ok(())
    }

    fn describe(
        &self,
        slot: &Slot<B>,
        expected: Region<'_, B>,
        wrong: Mismatches,
    ) -> Result<String, DriverError> {
        let (Buffer { name, of, len, .. }, Mismatches { first, count }) = (&slot.buffer, wrong);
        let element = |region: Region<'_, B>| {
            let mut bytes = [0; 8];
            self.backend.read(&mut bytes, region.part(first * of.size(), of.size()))?;
            let bits = u64::from_le_bytes(bytes);
            let text = match of {
                Type::F64 => format!("{:?}", of.to_f64(bits)),
                _ if of.is_float() => format!("{:?}", of.to_f64(bits) as f32),
                _ => of.to_integer(bits).to_string(),
            };
            Ok::<_, DriverError>((of.to_f64(bits), text))
        };
        let ((got, got_text), (expected, expected_text)) =
            (element(slot.working.data())?, element(expected)?);
        let distance = match (got - expected).abs() {
            error if error.is_nan() && got.is_nan() => "perhaps never written".into(),
            error => format!("off by {error:.3e}"),
        };
        Ok(format!(
            "`{name}[{first}]` is {got_text} and should be {expected_text}: {distance}, \
             with a tolerance of {:.3e}; {count} of {len} elements differ",
            slot.allowance.around(expected)
        ))
    }

    /// The arguments of one launch, with each buffer in the region that `locate` gives its slot.
    pub(super) fn arguments<'a>(
        &'a self,
        contestant: &'a Contestant<'_, B>,
        locate: impl Fn(usize) -> Region<'a, B>,
    ) -> Vec<Argument<'a>> {
        let kind = if B::IS_HOST { Kind::Host { writable: true } } else { Kind::Device { writable: true } };
        let buffer = |of: Type, region: Region<'a, B>| {
            Argument::new(kind, of, region.address(), region.bytes() / of.size())
        };
        let (mut slots, mut scratch) = ((0..self.slots.len()).map(locate), contestant.scratch.iter());
        let argument = |operand: &Operand| match *operand {
            Operand::Scalar { of, bits } => Some(Argument::from_bits(of, bits)),
            Operand::Buffer(Buffer { of, .. }) => Some(buffer(of, slots.next()?)),
            Operand::Scratch { of, .. } => Some(buffer(of, scratch.next()?.data())),
        };
        self.operands.iter().map(argument).map(|argument| argument.unwrap_or(Argument::SUPPLIED)).collect()
    }

    /// One whole launch, as a handle would make it: scratch is zeroed where the op asks for it.
    pub(super) fn launch(
        &self,
        contestant: &Contestant<'_, B>,
        args: &[Argument<'_>],
    ) -> Result<(), DriverError> {
        if !contestant.scratch.is_empty() {
            let zeroed = self.operands.iter().filter_map(|operand| match operand {
                Operand::Scratch { zeroed, .. } => Some(*zeroed),
                _ => None,
            });
            for (_, memory) in zeroed.zip(&contestant.scratch).filter(|(zeroed, _)| *zeroed) {
                self.backend.set(memory.data(), 0)?;
            }
        }
        (contestant.launch)(args)
    }
}
