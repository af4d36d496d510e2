//! Chooses the sizes that get a search of their own.

use std::collections::BTreeSet;

use super::{Curve, Runnable, gaps, most_urgent};

/// A search is worth its time if it should make the whole range this much faster.
const LEAST_GAIN: f64 = 0.006;
/// The gain that a search is assumed to bring to its gap when nothing points to one.
const UNSEEN_GAIN: f64 = 0.03;
/// The same among a library's algorithms. Many of those win on only a few sizes, so a gap's ends show less of them.
const UNSEEN_GAIN_OF_A_LIBRARY: f64 = 0.045;
/// The most that a search is expected to gain, however much its neighbours did.
const MOST_GAIN: f64 = 0.2;
/// If no plan suits both ends of a gap, a new one is expected to win back this share of the loss.
const COMPROMISE: f64 = 0.25;
/// A range gets at most one search for this many sizes, within the bounds below.
const SIZES_PER_SEARCH: usize = 14;
const FEWEST_ALLOWED: usize = 5;
const MOST_ALLOWED: usize = 24;
/// This many more are allowed for candidates that no other search could try.
const MOST_FOR_UNTRIED: usize = 4;
/// A plan is timed at the searched sizes within this factor of its own, and at the two nearest on each side.
const REACH: usize = 64;

impl Curve {
    /// Returns each searched size with the columns that it should have times for.
    pub fn columns_at_searches(&self) -> Vec<(usize, Vec<usize>)> {
        let of_a_size = |(index, &size): (usize, &usize)| {
            let is_near = |&(other_index, (&other, _)): &(usize, (&usize, _))| {
                index.abs_diff(other_index) <= 2 || size.max(other) / size.min(other) <= REACH
            };
            let near = self.kept.iter().enumerate().filter(is_near).flat_map(|(_, (_, kept))| kept);
            (
                size,
                Vec::from_iter(BTreeSet::from_iter(
                    near.copied().chain(self.best_of_each_stride()).chain([0]),
                )),
            )
        };
        self.kept.keys().enumerate().map(of_a_size).collect()
    }

    /// Returns how much faster a size's own search made it than the plans of all other searches would have.
    fn novelty(&self, size: usize) -> f64 {
        let is_known =
            |column| column == 0 || self.kept.iter().any(|(at, kept)| *at != size && kept.contains(&column));
        (self.least_cost(size, is_known) / self.least_cost(size, |_| true) - 1.0).max(0.0)
    }

    /// Returns how much of the best speed is lost at one of two sizes, by the plan that suits both best.
    fn disagreement(&self, low: usize, high: usize) -> f64 {
        let columns = self.cells.get(&low).into_iter().flat_map(|cells| cells.keys());
        let shares =
            columns.filter_map(|&column| Some(self.share(low, column)?.min(self.share(high, column)?)));
        1.0 - shares.fold(0.0, f64::max)
    }

    /// Returns the sizes to search next, the most promising first. There are none once more would gain little.
    ///
    /// The searched sizes must have the times that [`Curve::columns_at_searches`] asks for.
    pub fn next_searches(&self, runnable: Runnable<'_>) -> Vec<usize> {
        let unseen = if self.has_algorithms() { UNSEEN_GAIN_OF_A_LIBRARY } else { UNSEEN_GAIN };
        let proposal = |(low, high): (usize, usize)| {
            let seen =
                self.novelty(low).max(self.novelty(high)).max(COMPROMISE * self.disagreement(low, high));
            let gain = unseen + (seen - self.noise).clamp(0.0, MOST_GAIN);
            // The best plans of a round size may not take any other, so odd sizes get their turn.
            let is_odd_turn = low.is_multiple_of(2) && high.is_multiple_of(2);
            let usual = || (self.weights.round_size(low, high) + usize::from(is_odd_turn)).min(high - 1);
            let wanted = self.weights.heavy_size(low, high).unwrap_or_else(usual);
            let size = runnable(&mut (wanted..high)).or_else(|| runnable(&mut (low + 1..wanted).rev()))?;
            Some((gain * self.weights.between(low, high), size))
        };
        // Each search changes what is expected of the others, so only half of the room is used at a time.
        let room = self.allowed_searches().saturating_sub(self.kept.len()).div_ceil(2);
        most_urgent(gaps(&self.kept).filter_map(proposal), LEAST_GAIN, room)
    }

    /// Returns the one of some ascending `sizes` that is best to search for candidates that no searched size has admitted.
    /// Each of the `conditions` says whether some candidates take a size.
    ///
    /// Times cannot point to such a size, since those candidates have none.
    pub fn search_for_untried(
        &self,
        conditions: &[impl Fn(usize) -> bool],
        sizes: &[usize],
    ) -> Option<usize> {
        if self.kept.len() >= self.allowed_searches() + MOST_FOR_UNTRIED {
            return None;
        }
        // Each size stands for itself and for those since the one before.
        let weight = |index: usize| {
            let before = index.checked_sub(1).map_or(sizes[0] - 1, |index| sizes[index]);
            self.weights.between(before, sizes[index] + 1)
        };
        let mut worth = vec![0.0; sizes.len()];
        for admits in conditions.iter().filter(|admits| !self.kept.keys().any(|&size| admits(size))) {
            let admitted = Vec::from_iter((0..sizes.len()).filter(|&index| admits(sizes[index])));
            let gain = MOST_GAIN * admitted.iter().map(|&index| weight(index)).sum::<f64>();
            admitted.into_iter().filter(|_| gain > LEAST_GAIN).for_each(|index| worth[index] += gain);
        }
        let most = worth.iter().copied().fold(LEAST_GAIN, f64::max);
        let best = Vec::from_iter(sizes.iter().zip(worth).filter(|it| it.1 >= most).map(|it| *it.0));
        best.get(best.len() / 2).copied()
    }

    fn allowed_searches(&self) -> usize {
        (self.weights.len() / SIZES_PER_SEARCH).clamp(FEWEST_ALLOWED, MOST_ALLOWED)
    }
}
