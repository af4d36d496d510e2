//! Checks that a batch-invariant op's candidates give the same bits as its default, which is called the anchor.
//!
//! The default sums a row in the same order whatever the batch. A candidate that sums in another order differs in only
//! a few elements after rounding, so many elements must be compared.

use pretune::measure::{Operand, Reason, Rejection};

use super::Reply;
use super::device::WorkerDevice;
use super::session::{LoadedProgram, Session};
use crate::problem::Problem;

/// The number of output elements that a finalist is compared on, over all sets of data.
const ELEMENTS: usize = 1 << 19;
const MAX_DATA_SETS: usize = 256;

/// Returns the number of data sets on which a finalist is compared, or `None` if the output is so small that too many
/// would be needed.
pub fn data_sets(problem: &Problem) -> Option<usize> {
    let Some(Operand::Buffer(out)) = problem.operands().ok()?.into_iter().next() else { return None };
    Some(ELEMENTS.div_ceil(out.len.max(1))).filter(|&count| count <= MAX_DATA_SETS)
}

impl<'a, R: WorkerDevice> Session<'a, R> {
    /// Compares contestants with the anchor on the current data, if the op has an anchor.
    pub(super) fn compare_with_anchor(&self, contestants: &[LoadedProgram<'a, R>]) -> Result<(), Reply> {
        let Some(anchor) = &self.setup.anchor else { return Ok(()) };
        let anchor = self.enter(0, anchor)?;
        let bits_of = |contestant: &LoadedProgram<'a, R>| {
            self.bench.check_leniently(contestant, &[]).and_then(|_| Ok(self.bench.output_digest()?))
        };
        let bits = self.as_lane(0, || bits_of(&anchor))?;
        let differs =
            || Rejection::new(Reason::Policy, "its bits are not the default's, as batch-invariance asks");
        contestants.iter().enumerate().try_for_each(|(lane, contestant)| {
            self.as_lane(lane, || if bits_of(contestant)? == bits { Ok(()) } else { Err(differs()) })
        })
    }

    /// Compares contestants with the anchor on [`data_sets`] sets of data, which overwrite the round's own.
    pub(super) fn compare_with_anchor_on_many_inputs(
        &mut self,
        contestants: &[LoadedProgram<'a, R>],
    ) -> Result<(), Reply> {
        let count = self.setup.anchor.as_ref().and_then(|_| data_sets(&self.setup.problem));
        (0..count.unwrap_or(0) as u64).try_for_each(|number| {
            self.prepare(!(self.setup.seed << 8 | number))?;
            self.compare_with_anchor(contestants)
        })
    }
}
