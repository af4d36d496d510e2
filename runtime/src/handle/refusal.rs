//! Keeps the most telling reason why no plan has answered so far.

use super::Handle;
use crate::driver::Driver;
use crate::{DriverError, DriverErrorKind, Error, Op, Plan, Unmet};

#[derive(Default)]
pub enum Refusal {
    #[default]
    NothingOffered,
    Guard(&'static str, Unmet),
    Device(DriverError),
}

impl Refusal {
    /// That a build for `f64` is not for `f32` says nothing once the build for `f32` has refused.
    #[inline]
    pub fn note<O: Op>(&mut self, plan: &Plan<O>, unmet: Unmet) {
        if !unmet.selects
            || matches!(self, Self::NothingOffered | Self::Guard(_, Unmet { selects: true, .. }))
        {
            *self = Self::Guard(plan.id, unmet);
        }
    }

    /// Whether the device took a plan. Any failure but its refusal is an error.
    #[inline]
    pub fn hear(&mut self, outcome: Result<(), DriverError>) -> Result<bool, Error> {
        match outcome {
            Ok(()) => return Ok(true),
            Err(error) if error.kind == DriverErrorKind::Unsupported => *self = Self::Device(error),
            Err(error) => return Err(error.into()),
        }
        Ok(false)
    }
}

impl<O: Op, D: Driver<Code = O::Code>> Handle<O, D> {
    #[cold]
    pub(super) fn refuse(&self, key: &[usize], refusal: Refusal) -> Error {
        let op = self.table.name();
        match (refusal, self.ladder.denial_of_the_default(key)) {
            (_, Some(line)) => Error::Denied { op, line },
            (Refusal::NothingOffered, _) => Error::NoDefault { op, device: self.device },
            (Refusal::Guard(plan, unmet), _) => Error::NoLegalPlan { op, plan, guard: unmet.text },
            (Refusal::Device(error), _) => error.into(),
        }
    }
}
