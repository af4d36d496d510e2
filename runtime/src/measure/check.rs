//! The right outputs of a bench, and the judging of a contestant against them.

use super::backend::download;
use super::bench::Slot;
use super::written::Census;
use super::{
    Allocation, Allowance, Backend, Bench, Buffer, Contents, Contestant, Distribution, Mismatches, Reason,
    Region, Rejection, mix, written,
};
use crate::signature::{Access, Written};
use crate::{DriverError, Type};

/// Where the right outputs come from.
pub enum Reference<'a, B> {
    /// A run of this contestant.
    Run(&'a Contestant<'a, B>),
    /// These bytes, for each written buffer in order.
    Outputs(&'a [Vec<u8>]),
}

/// What outputs hold when a run starts.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Usual,
    OtherPoison,
    /// As usual, but for the outputs whose region only the reference knows.
    Traced,
}

fn is_traceable<B>(slot: &Slot<B>) -> bool {
    slot.buffer.access == Access::Write && slot.buffer.written == Some(Written::AsReference)
}

impl<B: Backend> Bench<'_, B> {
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
                self.run_clean(reference, Start::Usual)?;
                self.outputs()
                    .try_for_each(|(slot, expected)| self.backend.copy(expected, slot.working.data()))?;
            }
            Reference::Outputs(outputs) => {
                self.outputs()
                    .zip(*outputs)
                    .try_for_each(|((_, expected), bytes)| self.backend.write(expected, bytes))?;
            }
        }

        let traced = match reference {
            Reference::Run(reference) if self.slots.iter().any(is_traceable) => {
                self.run_clean(reference, Start::Traced).map(|()| true)?
            }
            _ => false,
        };
        // A float output that is finite throughout has no NaN poison left in it.
        let (mut may_hold_poison, mut never_finite) = (self.poison != 0, None);
        for slot in &mut self.slots {
            let Some(expected) = &slot.expected else { continue };
            let Census { survey, written } =
                match written::confine(self.backend, slot, traced && is_traceable(slot))? {
                    Some(census) => census,
                    None => Census {
                        survey: self.backend.survey(expected.all(), slot.buffer.of)?,
                        written: slot.buffer.len as u64,
                    },
                };
            slot.allowance = Allowance { tolerance: slot.buffer.tolerance, typical: survey.typical() };
            may_hold_poison |= survey.non_finite() > 0 || !slot.buffer.of.is_float();
            never_finite = never_finite
                .or((written > 0 && survey.non_finite() == written).then(|| slot.buffer.name.clone()));
        }
        self.require_checkers_to_pass_the_reference()?;
        if let (Reference::Run(reference), true) = (reference, may_hold_poison) {
            self.run_clean(reference, Start::OtherPoison)?;
            self.compare_outputs(false).map_err(|rejection| {
                let advice =
                    "a `Write` buffer must be written in full and never read, or else have `written` or be `ReadWrite`; \
                    an output with several right values needs a checker";
                let detail = format!("two runs on the same inputs differ: {}; {advice}", rejection.detail);
                Rejection { detail, ..rejection }
            })?;
        }

        if let Some(name) = never_finite {
            let detail = format!(
                "all of `{name}` is NaN or infinite, which would let any candidate pass; give the inputs a `fill` that suits the op"
            );
            return Err(Rejection::new(Reason::WrongOutput, detail));
        }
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

    /// Runs a contestant once and judges all that it did. Gives a checksum of its outputs.
    ///
    /// # Errors
    /// If it fails, writes where it should not, or gives a wrong output.
    pub fn check(&self, contestant: &Contestant<'_, B>) -> Result<u64, Rejection> {
        self.run_clean(contestant, Start::Usual)?;
        self.compare_outputs(true)?;
        let digest = self.digest(self.outputs().map(|(slot, _)| slot.working.data()))?;
        Ok(digest)
    }

    /// The right outputs, as [`Reference::Outputs`] takes them for a bench on another device.
    ///
    /// # Errors
    /// The device's own.
    pub fn expected_outputs(&self) -> Result<Vec<Vec<u8>>, DriverError> {
        self.outputs().map(|(_, expected)| download(self.backend, expected)).collect()
    }

    /// Whether the copies that judge contestants are still what [`Bench::prepare`] left.
    ///
    /// A wild write that misses the red zones could hit them, and get innocent contestants blamed.
    pub fn is_intact(&self) -> bool {
        self.current_seal() == Ok(self.seal)
    }

    fn current_seal(&self) -> Result<u64, DriverError> {
        self.digest(
            self.slots
                .iter()
                .flat_map(|slot| [&slot.initial, &slot.expected, &slot.kept])
                .flatten()
                .map(Allocation::all),
        )
    }

    fn digest<'a>(&'a self, mut regions: impl Iterator<Item = Region<'a, B>>) -> Result<u64, DriverError> {
        regions.try_fold(0, |sum, region| Ok(mix(sum, self.backend.digest(region)?)))
    }

    fn outputs(&self) -> impl Iterator<Item = (&Slot<B>, Region<'_, B>)> {
        self.slots.iter().filter_map(|slot| Some((slot, slot.expected.as_ref()?.all())))
    }

    /// Runs a contestant on restored inputs and poisoned outputs, and looks for stray writes.
    fn run_clean(&self, contestant: &Contestant<'_, B>, start: Start) -> Result<(), Rejection> {
        let (backend, poison) = (self.backend, self.poison ^ usize::from(start == Start::OtherPoison));
        let pattern = |of: Type| if of.is_float() { [0xff, 0x7b][poison] } else { [0xa5, 0x5a][poison] };
        let buffers =
            self.slots.iter().map(|slot| (&slot.working, &slot.buffer.name, slot.buffer.of, &slot.initial));
        let scratch = contestant.scratch.iter().map(|it| (&it.memory, &it.name, it.of, &None));
        let guarded: Vec<_> = buffers.chain(scratch).collect();

        for &(memory, _, of, initial) in &guarded {
            memory.arm(backend)?;
            match initial {
                Some(initial) => backend.copy(memory.data(), initial.all())?,
                None => backend.set(memory.data(), pattern(of))?,
            }
        }
        for slot in self.slots.iter().filter(|slot| start == Start::Traced && is_traceable(slot)) {
            backend.set(slot.working.data(), written::TRACER)?;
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

    /// A reference may write past an output's `written` region, and a candidate may not.
    fn compare_outputs(&self, is_candidate: bool) -> Result<(), Rejection> {
        for (place, slot) in self.slots.iter().enumerate() {
            let (Some(expected), Buffer { name, of, written, .. }) = (&slot.expected, &slot.buffer) else {
                continue;
            };
            if !is_candidate && written.is_some() {
                continue;
            }
            if let Some((initial, kept)) = slot.initial.as_ref().zip(slot.kept.as_ref())
                && let Some(first) =
                    self.backend.first_change([slot.working.data(), initial.all(), kept.all()], *of)?
            {
                return Err(Rejection::new(
                    Reason::StrayWrite,
                    format!("wrote `{name}[{first}]`, outside its `written` region"),
                ));
            }
            if let Some(verdict) = self.consult_checker(place) {
                verdict?;
            } else if let Some(wrong) =
                self.backend.compare(slot.working.data(), expected.all(), *of, slot.allowance)?
            {
                return Err(Rejection::new(Reason::WrongOutput, self.describe(slot, expected.all(), wrong)?));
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
}
