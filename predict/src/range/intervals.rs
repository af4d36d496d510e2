//! Divides a range into intervals. A plan serves a size only if it beat the default on both sides of it.

use std::collections::BTreeSet;

use pretune::choices::Rank;
use pretune_schema::results::{Cell, SavedInterval};

use super::{Curve, gaps};

/// The most [risk](Curve::risk) with which a plan may serve the sizes in a gap.
pub(super) const MAX_RISK: f64 = 0.15;
/// A plan stays in the table only if the whole range would be this much slower without it.
const LEAST_WORTH: f64 = 0.0005;

/// A range as it was divided.
pub struct Division {
    /// The intervals that some plan serves, in order. Their plans are columns.
    pub intervals: Vec<SavedInterval>,
    /// The gain over the default at each size that has a time.
    pub gains: Vec<(usize, f64)>,
}

impl Curve {
    /// Returns the default's time. It is infinite where the default cannot run, and unknown if it was not measured.
    pub(super) fn default_time(&self, size: usize) -> Option<f64> {
        match self.cell(size, 0) {
            Cell::Unknown => None,
            cell => Some(cell.time().unwrap_or(f64::INFINITY)),
        }
    }

    /// Whether a time is below the default's by the margin.
    pub(super) fn clears_margin(&self, time: f64, default: f64) -> bool {
        time * (1.0 + self.margin) <= default
    }

    /// Whether a column's time at a size clears the margin, and is no [fluke](Curve::is_a_fluke).
    pub(super) fn beats(&self, size: usize, column: usize, time: f64, default: f64) -> bool {
        self.clears_margin(time, default) && self.flukes.get(&column).is_none_or(|it| !it.contains(&size))
    }

    /// Whether a column does no harm at a measured size: it clearly beats the default, or its guards exclude the size.
    pub(super) fn is_safe_at(&self, size: usize, column: usize) -> bool {
        match self.cell(size, column) {
            Cell::Time(time) => self.default_time(size).is_some_and(|it| self.beats(size, column, time, it)),
            cell => cell == Cell::Illegal,
        }
    }

    /// Returns the nearest measured sizes at or below `low`, and at or above `high`, that a column's guards admit.
    pub(super) fn witnesses(&self, low: usize, high: usize, column: usize) -> Option<[usize; 2]> {
        let is_legal = |size: &usize| self.cell(*size, column) != Cell::Illegal;
        let below = self.cells.range(..=low).rev().map(|it| *it.0).find(is_legal)?;
        Some([below, self.upper_witness(low, high, column)?])
    }

    /// Returns by how much a column could lose to the default inside a gap, if a larger size that is as round never takes
    /// less time.
    ///
    /// The worst case is that the column's time steps up at once, and the default's only at the far end.
    pub(super) fn risk(&self, low: usize, high: usize, column: usize) -> f64 {
        let worst = || {
            let ([_, above], time) =
                (self.witnesses(low, high, column)?, |size| self.cell(size, column).time());
            let (before, after) = (self.default_time(low)?, self.default_time(high)?);
            let growth =
                if before.is_finite() && after.is_finite() { (after / before).max(1.0) } else { 1.0 };
            // An odd size at the far end shows more of the gap's odd sizes than one before it does.
            let others =
                self.witnesses_of_alignment(low, high, column).filter(|size| above % 2 == 0 || size % 2 == 0);
            let others = others.filter_map(|size| Some(growth * time(size)? / self.default_time(size)?));
            Some(others.fold(time(above)? / before, f64::max))
        };
        worst().map_or(f64::INFINITY, |worst| (worst - 1.0).max(0.0))
    }

    /// Whether a column may serve the sizes strictly between two neighbouring measured ones.
    pub(super) fn is_safe_between(&self, low: usize, high: usize, column: usize) -> bool {
        let beats_default = |ends: [usize; 2]| {
            ends.into_iter()
                .chain(self.witnesses_of_alignment(low, high, column))
                .all(|it| self.is_safe_at(it, column))
        };
        high - low == 1
            || (self.witnesses(low, high, column).is_some_and(beats_default)
                && self.unmeasured_default(low, high, column).is_none()
                && self.likely_dip(low, high, column).is_none()
                && self.risk(low, high, column) <= MAX_RISK
                && self.wins_when_very_round(low, high, column) != Some(false))
    }

    /// Returns the column that a table would run at a measured size.
    fn first_legal(&self, size: usize, ranking: &[usize]) -> usize {
        ranking.iter().copied().find(|&column| self.cell(size, column) != Cell::Illegal).unwrap_or(0)
    }

    /// Returns a column's mean share of the best speed, over those of some sizes at which it has a time.
    fn mean_share(&self, sizes: &[usize], column: usize) -> Option<f64> {
        let shares = Vec::from_iter(sizes.iter().filter_map(|&size| self.share(size, column)));
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
    }

    /// Ranks those of some columns that a table would run at any of some measured sizes, the fastest first.
    fn ranked(&self, sizes: &[usize], columns: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut rated =
            Vec::from_iter(columns.filter_map(|column| Some((self.mean_share(sizes, column)?, column))));
        rated.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut ranking = Vec::from_iter(rated.into_iter().map(|it| it.1));
        let used = BTreeSet::from_iter(sizes.iter().map(|&size| self.first_legal(size, &ranking)));
        ranking.retain(|column| used.contains(column));
        ranking
    }

    pub(super) fn plans_at(&self, size: usize) -> impl Iterator<Item = usize> {
        self.cells
            .get(&size)
            .into_iter()
            .flat_map(|cells| cells.keys().copied())
            .filter(|column| *column != 0)
    }

    /// Returns the best ranking for all sizes from one measured size to another, and the greatest share of the best speed
    /// that it loses at a measured size.
    pub(super) fn best_ranking(&self, first: usize, last: usize) -> (Vec<usize>, f64) {
        let sizes = Vec::from_iter(self.cells.range(first..=last).map(|it| *it.0));
        let is_safe = |&column: &usize| {
            sizes.iter().all(|&size| self.is_safe_at(size, column))
                && sizes.windows(2).all(|pair| self.is_safe_between(pair[0], pair[1], column))
        };
        let ranking = self.ranked(&sizes, self.plans_at(first).filter(is_safe));
        let loss = |&size: &usize| match self.share(size, self.first_legal(size, &ranking)) {
            Some(share) => 1.0 - share,
            None => f64::from(self.least_cost(size, |_| true).is_finite()),
        };
        let loss = sizes.iter().map(loss).fold(0.0, f64::max);
        (ranking, loss)
    }

    /// Returns the ranking for the sizes between two intervals. It is that of one of them, if that one is safe there and
    /// about as good as any.
    fn ranking_between(&self, low: usize, high: usize, neighbours: [&[usize]; 2]) -> Vec<usize> {
        let is_safe = |column: &usize| self.is_safe_between(low, high, *column);
        let speed = |ranking: &[usize]| -> f64 {
            [low, high].iter().filter_map(|&size| self.share(size, self.first_legal(size, ranking))).sum()
        };
        let own = self.ranked(&[low, high], self.plans_at(low).filter(is_safe));
        let is_good =
            |ranking: &&[usize]| ranking.iter().all(is_safe) && speed(ranking) >= speed(&own) - self.noise;
        neighbours.into_iter().find(is_good).map_or(own.clone(), Into::into)
    }

    /// Divides the range into few intervals with few plans. In each, one ranking is about as fast as the best plans.
    pub fn intervals(&self) -> Division {
        let (mut curve, mut division) = (self.clone(), self.divide());
        let columns = |division: &Division| {
            BTreeSet::from_iter(division.intervals.iter().flat_map(|it| &it.plans).map(|it| it.0))
        };
        let used = columns(&division);
        self.kept
            .values()
            .flatten()
            .filter(|column| !used.contains(column))
            .for_each(|&column| curve.withdraw(column));
        for column in used {
            let mut without = curve.clone();
            without.withdraw(column);
            let smaller = without.divide();
            if self.mean_log_cost(&smaller) - self.mean_log_cost(&division) < LEAST_WORTH {
                (curve, division) = (without, smaller);
            }
        }
        division
    }

    /// Returns the weighted mean of the logarithm of the cost under a division. A gap has the mean of its ends' costs under
    /// the plans of its middle.
    fn mean_log_cost(&self, Division { intervals, .. }: &Division) -> f64 {
        /// This stands for the cost where a table would have no plan.
        const NO_PLAN: f64 = 1e12;
        let log_cost = |size: usize, as_for: usize| {
            let column = self.first_legal(size, &Vec::from_iter(SavedInterval::plans_at(intervals, as_for)));
            self.cell(size, column).time().map_or(NO_PLAN, |time| (self.cost)(column, time)).ln()
        };
        let at_sizes =
            self.cells.keys().map(|&size| self.weights.between(size - 1, size + 1) * log_cost(size, size));
        let in_gaps = gaps(&self.cells).map(|(low, high)| {
            self.weights.between(low, high) * f64::midpoint(log_cost(low, low + 1), log_cost(high, low + 1))
        });
        at_sizes.chain(in_gaps).sum()
    }

    fn divide(&self) -> Division {
        // Each run of measured sizes grows for as long as one ranking suits them all.
        let mut runs = Vec::<(usize, usize, Vec<usize>)>::new();
        for &size in self.cells.keys() {
            match runs.last_mut().map(|run| (self.best_ranking(run.0, size), run)) {
                Some(((ranking, loss), run)) if loss <= self.noise => (run.1, run.2) = (size, ranking),
                _ => runs.push((size, size, self.best_ranking(size, size).0)),
            }
        }
        let mut parts = Vec::<(usize, usize, Vec<usize>)>::new();
        for (index, (first, last, ranking)) in runs.iter().enumerate() {
            let gap = runs.get(index + 1).filter(|next| next.0 - last > 1).map(|(next, _, theirs)| {
                (last + 1, next - 1, self.ranking_between(*last, *next, [ranking, theirs]))
            });
            for part in [(*first, *last, ranking.clone())].into_iter().chain(gap) {
                match parts.last_mut() {
                    Some(earlier) if earlier.2 == part.2 => earlier.1 = part.1,
                    _ => parts.push(part),
                }
            }
        }

        let (mut intervals, mut gains) = (Vec::new(), Vec::new());
        for (first, last, ranking) in parts {
            let inside = Vec::from_iter(self.cells.range(first..=last).map(|it| *it.0));
            gains.extend(inside.iter().filter_map(|&size| {
                Some((
                    size,
                    self.cell(size, 0).time()? / self.cell(size, self.first_legal(size, &ranking)).time()?,
                ))
            }));
            let rank = |&column: &usize| {
                let around = || self.mean_share(&self.witnesses(first, last, column)?, column);
                (
                    column,
                    Rank::new(column, self.mean_share(&inside, column).or_else(around).unwrap_or(0.0))
                        .percent,
                )
            };
            let plans = Vec::from_iter(ranking.iter().map(rank));
            intervals.extend((!plans.is_empty()).then_some(SavedInterval { first, last, plans }));
        }
        Division { intervals, gains }
    }
}
