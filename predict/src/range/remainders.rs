//! Finds plans that are wrong or slow only at some remainders of the size.
//!
//! A kernel handles the tail that its vectors leave with other code, which depends on the size's remainder. The usual
//! samples are round or beside a round size, so they meet only a few remainders.

use std::collections::{BTreeMap, BTreeSet};

use pretune_schema::results::SavedInterval;

use super::samples::{MOST_SIZES, TOLERATED_RISK};
use super::{Curve, Runnable};

/// Remainders are taken modulo this, which is the number of elements in the widest usual vector.
const PERIOD: usize = 16;
/// A range may have this many more sizes measured for its remainders.
const MOST_FOR_REMAINDERS: usize = 64;

/// Returns a number that is the same for sizes with the same tail. A size with no whole period has a number of its own.
fn tail(size: usize) -> usize {
    size.min(PERIOD + size % PERIOD)
}

impl Curve {
    fn wins_at(&self, size: usize, column: usize) -> bool {
        self.cell(size, column).time().is_some() && self.is_safe_at(size, column)
    }

    /// Returns the sizes at which a column clearly loses to the default, for less than a period between two that it wins.
    pub(super) fn find_dips(&self, column: usize) -> Vec<usize> {
        let loss = |size| Some(self.cell(size, column).time()? / self.cell(size, 0).time()? - 1.0);
        let timed = Vec::from_iter(self.cells.keys().copied().filter(|&size| loss(size).is_some()));
        let runs = Vec::from_iter(timed.split(|&size| self.wins_at(size, column)));
        let between_wins = runs.iter().skip(1).rev().skip(1);
        let short = between_wins.filter(|run| run.last().is_some_and(|last| last - run[0] < PERIOD - 1));
        let is_lost = |size: &usize| loss(*size) > Some(self.noise + TOLERATED_RISK);
        short.flat_map(|run| run.iter().copied()).filter(is_lost).collect()
    }

    /// Returns a size in a gap with the remainder of one of a column's [dips](Curve::find_dips), unless the column has won
    /// at that remainder between the two.
    pub(super) fn likely_dip(&self, low: usize, high: usize, column: usize) -> Option<usize> {
        self.dips.get(&column)?.iter().find_map(|&dip| {
            let is_alike = |size: &usize| size % PERIOD == dip % PERIOD;
            let mut inside = low + 1..high;
            let size = if dip <= low { inside.find(is_alike) } else { inside.rfind(is_alike) }?;
            let between = self.cells.range(dip.min(size)..dip.max(size)).map(|it| *it.0);
            (!between.filter(is_alike).any(|it| self.wins_at(it, column))).then_some(size)
        })
    }

    /// Returns a [likely dip](Curve::likely_dip) in a gap at whose ends a column is the fastest.
    pub(super) fn dip_to_sample(&self, low: usize, high: usize, column: usize) -> Option<usize> {
        let leads = |size| self.wins_at(size, column) && self.share(size, column) > Some(1.0 - self.noise);
        self.likely_dip(low, high, column).filter(|_| leads(low) && leads(high))
    }

    /// Returns sizes to sample, each with its columns, so that every plan has won at each remainder that it serves.
    pub(super) fn samples_for_remainders(&self, runnable: Runnable<'_>) -> BTreeMap<usize, Vec<usize>> {
        let (intervals, mut samples) = (self.intervals().intervals, BTreeMap::<_, Vec<_>>::new());
        let room = (MOST_SIZES + MOST_FOR_REMAINDERS).saturating_sub(self.cells.len());
        for column in BTreeSet::from_iter(intervals.iter().flat_map(|it| &it.plans).map(|it| it.0)) {
            for size in self.sizes_with_new_tails(column, &intervals, runnable) {
                if samples.len() < room || samples.contains_key(&size) {
                    samples.entry(size).or_insert_with(|| self.columns_at_sample(size)).push(column);
                }
            }
        }
        for columns in samples.values_mut() {
            columns.sort_unstable();
            columns.dedup();
        }
        samples
    }

    /// Returns one size for each tail that a column serves and has no evidence for.
    fn sizes_with_new_tails(
        &self,
        column: usize,
        intervals: &[SavedInterval],
        runnable: Runnable<'_>,
    ) -> Vec<usize> {
        let serves = |size| SavedInterval::plans_at(intervals, size).any(|it| it == column);
        // A measured size that the column serves and did not win is one that its guards exclude.
        let evidence = self.cells.keys().copied().filter(|&size| self.wins_at(size, column) || serves(size));
        let mut known = BTreeSet::from_iter(evidence.map(tail));
        let own = intervals.iter().filter(|it| it.plans.iter().any(|plan| plan.0 == column));
        own.flat_map(|it| (it.first..=it.last).take(4 * PERIOD))
            .filter(|&size| self.strides.get(&column).is_none_or(|stride| stride.holds(size)))
            .filter(|&size| runnable(&mut (size..=size)).is_some() && known.insert(tail(size)))
            .collect()
    }
}
