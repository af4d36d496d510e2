//! Finds the sizes in a gap on which the default runs other code than at the gap's ends, so that their times say little.

use std::collections::BTreeMap;

use super::Curve;

/// A plan that beats a library's picks by this factor at both ends of a gap is taken to beat any pick inside it.
pub(super) const WIDE_LEAD: f64 = 1.3;

/// Each size at which other code takes over, with a number for that code.
#[derive(Clone, Default)]
pub(super) struct Switches(BTreeMap<usize, u64>);

impl Switches {
    fn new(codes: &[(usize, u64)]) -> Self {
        Self(codes.chunk_by(|a, b| a.1 == b.1).map(|run| run[0]).collect())
    }

    /// Returns the switch nearest to the middle of a gap, among those to code that neither end runs.
    fn inside(&self, low: usize, high: usize) -> Option<usize> {
        let at_the_ends = [low, high].map(|size| self.0.range(..=size).next_back().map(|it| it.1));
        let unmeasured = self.0.range(low + 1..high).filter(|it| !at_the_ends.contains(&Some(it.1)));
        unmeasured.map(|it| *it.0).min_by_key(|size| size.abs_diff(low.midpoint(high)))
    }
}

impl Curve {
    /// Notes that the default depends on the size. Each of some ascending sizes comes with a number for its default.
    pub fn note_defaults(&mut self, defaults: &[(usize, u64)]) {
        self.defaults = Switches::new(defaults);
    }

    /// Notes which kernel a library picks as the default. Each of some ascending sizes comes with a number for its kernel.
    pub fn note_picks(&mut self, picks: &[(usize, u64)]) {
        self.picks = Switches::new(picks);
    }

    /// Returns a size in a gap on which the default may differ enough from that of the ends to beat a column.
    pub(super) fn unmeasured_default(&self, low: usize, high: usize, column: usize) -> Option<usize> {
        let gain = |size| Some(self.cell(size, 0).time()? / self.cell(size, column).time()?);
        let leads_widely = |ends: [usize; 2]| ends.map(gain).iter().all(|it| *it >= Some(WIDE_LEAD));
        let pick = || self.picks.inside(low, high);
        self.defaults
            .inside(low, high)
            .or_else(|| pick().filter(|_| !self.witnesses(low, high, column).is_some_and(leads_widely)))
    }

    /// Returns a size in a gap whose default should be measured. There is none if some plan is safe whatever runs there.
    pub(super) fn switch_to_sample(&self, low: usize, high: usize) -> Option<usize> {
        self.plans_at(low).map(|column| self.unmeasured_default(low, high, column)).min().flatten()
    }
}
