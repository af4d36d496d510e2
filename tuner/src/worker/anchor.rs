//! Holds a batch-invariant op's candidates to the very bits of its default.
//!
//! The default sums a row in one order whatever the batch. A candidate that sums in another differs
//! in few elements once they are rounded, so it is compared on many.

use pretune::measure::{Operand, Reason, Rejection};

use super::Reply;
use super::device::WorkerDevice;
use super::session::{Entered, Session};
use crate::problem::Problem;

const ELEMENTS: usize = 1 << 19;
const MAX_DATA_SETS: usize = 256;

/// On how many sets of data a finalist is compared. None if the output is too small to tell.
pub fn data_sets(problem: &Problem) -> Option<usize> {
    let Some(Operand::Buffer(out)) = problem.operands().ok()?.into_iter().next() else { return None };
    Some(ELEMENTS.div_ceil(out.len.max(1))).filter(|&count| count <= MAX_DATA_SETS)
}

impl<'a, R: WorkerDevice> Session<'a, R> {
    /// Compares contestants with the default on the data at hand, if the op asks for that.
    pub(super) fn hold_to_anchor(&self, contestants: &[Entered<'a, R>]) -> Result<(), Reply> {
        let Some(anchor) = &self.setting.anchor else { return Ok(()) };
        let anchor = self.enter(0, anchor)?;
        let bits_of = |contestant: &Entered<'a, R>| {
            self.bench.check_leniently(contestant, &[]).and_then(|_| Ok(self.bench.output_digest()?))
        };
        let bits = self.as_lane(0, || bits_of(&anchor))?;
        let differs =
            || Rejection::new(Reason::Policy, "its bits are not the default's, as batch-invariance asks");
        contestants.iter().enumerate().try_for_each(|(lane, contestant)| {
            self.as_lane(lane, || if bits_of(contestant)? == bits { Ok(()) } else { Err(differs()) })
        })
    }

    /// The same on enough sets of data. It leaves none of the usual ones in place.
    pub(super) fn hold_to_anchor_at_length(&mut self, contestants: &[Entered<'a, R>]) -> Result<(), Reply> {
        let count = self.setting.anchor.as_ref().and_then(|_| data_sets(&self.setting.problem));
        (0..count.unwrap_or(0) as u64).try_for_each(|number| {
            self.prepare(!(self.setting.seed << 8 | number))?;
            self.hold_to_anchor(contestants)
        })
    }
}
