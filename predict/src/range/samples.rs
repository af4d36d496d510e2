//! Chooses the sizes at which the known plans are timed, to find where the winner changes.

use std::collections::{BTreeMap, BTreeSet};

use pretune_schema::results::Cell;

use super::{Curve, Runnable, gaps, most_urgent};

/// A gap is bisected if that may make the whole range this much faster.
pub(super) const LEAST_GAIN: f64 = 0.0005;
/// The loss that a gap is assumed to hide when its ends show none, as where a library switches kernels.
const UNSEEN_LOSS: f64 = 0.02;
/// A gap in which a plan could lose more than this to the default is bisected however little it weighs.
pub(super) const TOLERATED_RISK: f64 = 0.02;
/// Gaps are bisected until this many sizes of a range are measured.
pub(super) const MOST_SIZES: usize = 192;
/// A sample times the plans that reach this share of the best speed at a neighbouring search, up to this many.
const RIVAL_SHARE: f64 = 0.75;
const MOST_RIVALS: usize = 10;
/// It also times this many winners from each side that the neighbouring searches could not try.
const EXCLUDED_WINNERS: usize = 3;
/// A gap wider than this should have odd sizes at both ends, so that their times compare.
const WIDE: usize = 8;

impl Curve {
    /// Returns the columns to time at a size that is not searched.
    pub fn columns_at_sample(&self, size: usize) -> Vec<usize> {
        let neighbours = Vec::from_iter(
            self.kept.range(..size).next_back().into_iter().chain(self.kept.range(size..).next()),
        );
        let best_share = |&column: &usize| {
            (neighbours.iter().filter_map(|(at, _)| self.share(**at, column)).fold(0.0, f64::max), column)
        };
        let all = BTreeSet::from_iter(self.kept.values().flatten());
        let rivals = most_urgent(all.into_iter().map(best_share), RIVAL_SHARE, MOST_RIVALS);
        // A plan that only round sizes admit has no time at an odd neighbour, so the winners beyond count too.
        let beyond = self.kept.range(..size).rev().take(2).chain(self.kept.range(size..).take(2));
        let winners = beyond.filter_map(|(_, kept)| kept.first().copied());
        // A winner may suit only its own size, and its runners-up those around it.
        let runners_up = neighbours.iter().flat_map(|(at, kept)| {
            kept.iter().copied().filter(|&column| self.share(**at, column) > self.share(**at, 0))
        });
        // Both neighbours may be of a kind that some plans do not take, as with a kernel that is specialised on alignment.
        let is_excluded =
            |column: &usize| neighbours.iter().all(|(at, _)| self.cell(**at, *column) == Cell::Illegal);
        let excluded_winner = |(_, kept): (_, &Vec<usize>)| kept.first().copied().filter(is_excluded);
        let below = self.kept.range(..size).rev().filter_map(excluded_winner).take(EXCLUDED_WINNERS);
        let winners = winners
            .chain(below)
            .chain(self.kept.range(size..).filter_map(excluded_winner).take(EXCLUDED_WINNERS));
        let with_strides = self.best_of_each_stride();
        BTreeSet::from_iter(
            rivals.into_iter().chain(winners).chain(runners_up).chain(with_strides).chain([0]),
        )
        .into_iter()
        .collect()
    }

    /// Returns the sizes to sample next, each with its columns. There are none once more would change little.
    pub fn next_samples(&self, runnable: Runnable<'_>) -> BTreeMap<usize, Vec<usize>> {
        match &self.bisections(runnable)[..] {
            [] => self.samples_for_remainders(runnable),
            sizes => sizes.iter().map(|&size| (size, self.columns_at_sample(size))).collect(),
        }
    }

    /// Returns sizes in the gaps where a wrong choice would cost most.
    fn bisections(&self, runnable: Runnable<'_>) -> Vec<usize> {
        let proposal = |(low, high): (usize, usize)| {
            let (ranking, loss) = self.best_ranking(low, high);
            let loss = (loss - self.noise).max(0.0);
            let risk = ranking.iter().map(|&column| self.risk(low, high, column)).fold(0.0, f64::max);
            let (is_wide, is_odd) = (high - low > WIDE, |size: &usize| size % 2 == 1);
            let inner = [
                runnable(&mut (low + 1..high)).filter(|_| !is_odd(&low)),
                runnable(&mut (low + 1..high).rev()).filter(|_| !is_odd(&high)),
            ];
            let odd_ends = Vec::from_iter(inner.into_iter().flatten().filter(|size| is_wide && is_odd(size)));
            let doubtful = self
                .switch_to_sample(low, high)
                .or_else(|| self.doubtful_round_size(low, high))
                .or_else(|| self.plans_at(low).find_map(|column| self.dip_to_sample(low, high, column)))
                .and_then(|size| runnable(&mut (size..=size)));
            let lacks_evidence = !ranking.is_empty() && (doubtful.is_some() || !odd_ends.is_empty());
            let urgency = if lacks_evidence || risk > TOLERATED_RISK { LEAST_GAIN } else { 0.0 };
            let priority = urgency + (UNSEEN_LOSS + loss + risk) * self.weights.between(low, high);
            let edge = self.weights.round_size(low, high);
            let sizes = match self.weights.heavy_size(low, high).or(doubtful) {
                Some(wanted) => Vec::from_iter(runnable(&mut (wanted..high))),
                None if !odd_ends.is_empty() => odd_ends,
                None => runnable(&mut (low + 1..=edge).rev())
                    .into_iter()
                    .chain(runnable(&mut (edge + 1..high)))
                    .collect(),
            };
            (!sizes.is_empty()).then_some((priority, sizes))
        };
        // Only half of the room is used at a time, so that the last of it goes where it is needed most.
        let room = (MOST_SIZES.saturating_sub(self.cells.len()) / 2).div_ceil(2);
        let for_strides =
            gaps(&self.cells).filter_map(|(low, high)| self.sample_for_a_stride(low, high, runnable));
        let sizes = most_urgent(gaps(&self.cells).filter_map(proposal).chain(for_strides), LEAST_GAIN, room);
        BTreeSet::from_iter(sizes.concat()).into_iter().collect()
    }
}
