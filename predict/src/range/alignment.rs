//! Finds measured sizes that are as odd or as round as those in a gap.
//!
//! A kernel may have a faster path for round sizes, so the ends of a gap say little of the sizes in it that are rounder or
//! odder. A size's *roundness* is its number of factors of 2.

use pretune_schema::results::Cell;

use super::Curve;

/// Faster paths are usual up to this roundness. A size that is rounder still is called very round.
const USUAL_ROUNDNESS: u32 = 4;

/// Returns the roundest size strictly between two others.
fn roundest(low: usize, high: usize) -> usize {
    let roundness = (low ^ (high - 1)).checked_ilog2().unwrap_or(0);
    (high - 1) >> roundness << roundness
}

impl Curve {
    /// Returns a measured size near a gap that has at least some roundness, and that a column's guards admit. A tile tends
    /// to end at a round size, so those above the gap come first.
    fn round_witness(&self, low: usize, high: usize, column: usize, roundness: u32) -> Option<usize> {
        let mut sizes = self.cells.range(high..).chain(self.cells.range(..=low).rev()).map(|it| *it.0);
        sizes.find(|&size| size.trailing_zeros() >= roundness && self.cell(size, column) != Cell::Illegal)
    }

    /// Returns measured sizes that stand for the odd sizes in a gap, and for its round ones, if a column's guards admit any.
    /// A tile tends to start at an odd size, so the two nearest below the gap come first.
    pub(super) fn witnesses_of_alignment(
        &self,
        low: usize,
        high: usize,
        column: usize,
    ) -> impl Iterator<Item = usize> {
        let is_legal = move |size: &usize| self.cell(*size, column) != Cell::Illegal;
        let below = || self.cells.range(..=low).rev().map(|it| *it.0).filter(is_legal);
        let above = self.cells.range(high..).map(|it| *it.0).filter(is_legal);
        let odd = below().take(2).chain(above).chain(below()).find(|size| size % 2 == 1);
        let roundness = roundest(low, high).trailing_zeros().min(USUAL_ROUNDNESS);
        odd.into_iter().chain(self.round_witness(low, high, column, roundness))
    }

    /// Returns the nearest measured size at or above a gap whose time is no less than a column's time in that gap.
    ///
    /// For a plan that takes only even sizes, no odd size can show its slow path. So this size must be as little round as
    /// those that the plan takes in the gap.
    pub(super) fn upper_witness(&self, low: usize, high: usize, column: usize) -> Option<usize> {
        let in_the_gap = self.strides.get(&column).and_then(|stride| stride.least_round(low + 1..high));
        let least = in_the_gap.map(usize::trailing_zeros).filter(|it| (1..USUAL_ROUNDNESS).contains(it));
        let mut sizes = self.cells.range(high..).map(|it| *it.0);
        sizes.find(|&size| {
            self.cell(size, column) != Cell::Illegal && least.is_none_or(|it| size.trailing_zeros() <= it)
        })
    }

    /// Whether a column beat the default on a size that is as round as a very round one in a gap. It is true if the gap has
    /// none, and `None` if no such size was measured.
    pub(super) fn wins_when_very_round(&self, low: usize, high: usize, column: usize) -> Option<bool> {
        let roundness = roundest(low, high).trailing_zeros();
        Some(
            roundness <= USUAL_ROUNDNESS
                || self.is_safe_at(self.round_witness(low, high, column, roundness)?, column),
        )
    }

    /// Returns a very round size in a gap, if it may be the only one there on which some plan loses to the default.
    pub(super) fn doubtful_round_size(&self, low: usize, high: usize) -> Option<usize> {
        let is_in_doubt = |column| {
            let wins = |size| self.cell(size, column) != Cell::Illegal && self.is_safe_at(size, column);
            wins(low) && wins(high) && self.wins_when_very_round(low, high, column) != Some(true)
        };
        self.plans_at(low).any(is_in_doubt).then(|| roundest(low, high))
    }
}
