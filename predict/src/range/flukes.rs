//! Finds the wins of a library's algorithm that may be luck.
//!
//! The speed of some algorithms, and of some of the library's own picks, depends on the size and on where the buffers lie.
//! A smaller size is never more work. So with a program's own buffers, an algorithm may be as slow as it was on a smaller
//! size, and the default as fast as it was on a larger one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::Curve;
use super::intervals::MAX_RISK;
use super::samples::TOLERATED_RISK;
use super::switches::WIDE_LEAD;

/// How many smaller sizes are compared, and by what fraction an algorithm's time on them may exceed the default's here.
/// An algorithm is often slow while its last tile is mostly empty. On other buffers that was seen to last 19 sizes longer.
const SMALLER: [(usize, f64); 2] = [(7, TOLERATED_RISK), (23, MAX_RISK)];
/// How many larger sizes are compared. That always includes a multiple of 16, on which a pick tends to be at its best.
const LARGER: usize = 15;

impl Curve {
    /// Notes which columns are algorithms of a library. Call this before noting their times.
    pub fn note_algorithms(&mut self, columns: impl IntoIterator<Item = usize>) {
        self.flukes.extend(columns.into_iter().map(|column| (column, BTreeSet::new())));
    }

    pub(super) fn has_algorithms(&self) -> bool {
        !self.flukes.is_empty()
    }

    /// Whether a column is an algorithm whose times refute its win in the search of a size: it gained nothing when it was
    /// timed there again, or it has two speeds there.
    pub fn refutes_win(&self, size: usize, column: usize) -> bool {
        let both = self.cell(size, column).time().zip(self.default_time(size));
        self.flukes.contains_key(&column)
            && both.is_some_and(|(time, default)| {
                time * (1.0 + self.noise) > default || self.has_two_speeds(size, column, default)
            })
    }

    /// Judges those wins again on which a column's new time at a size bears. The default's bears on every algorithm.
    pub(super) fn update_flukes(&mut self, size: usize, column: usize) {
        let ([_, (furthest, _)], mut all) = (SMALLER, std::mem::take(&mut self.flukes));
        let nearby = self.cells.range(size.saturating_sub(LARGER)..=size.saturating_add(furthest));
        for (&plan, flukes) in all.iter_mut().filter(|(plan, _)| column == 0 || **plan == column) {
            for (&near, _) in nearby.clone() {
                _ = if self.is_a_fluke(near, plan) { flukes.insert(near) } else { flukes.remove(&near) };
            }
        }
        self.flukes = all;
    }

    /// Whether a column beat the default at a size, but would lose to it with the times of nearby sizes.
    pub(super) fn is_a_fluke(&self, size: usize, column: usize) -> bool {
        let both = self.cell(size, column).time().zip(self.default_time(size));
        let Some((time, default)) = both.filter(|(time, default)| time < default) else { return false };
        let may_be_slower = SMALLER.iter().any(|&(reach, risk)| {
            let mut smaller = self.times(size.saturating_sub(reach)..=size, column);
            smaller.any(|(_, it)| it > (1.0 + risk) * default)
        });
        // A default that is far faster on a larger size runs other code there, such as for aligned rows.
        let mut defaults = self.times(size..=size.saturating_add(LARGER), 0);
        may_be_slower
            || self.has_two_speeds(size, column, default)
            || (default < WIDE_LEAD * time && defaults.any(|(_, it)| time > (1.0 + TOLERATED_RISK) * it))
    }

    /// Whether a column takes longer than `default` on a slightly larger size that is as round, and is quicker again above
    /// that. Neither a further tile nor alignment explains such times.
    fn has_two_speeds(&self, size: usize, column: usize, default: f64) -> bool {
        let mut larger = self.times(size..=size.saturating_add(LARGER), column);
        let is_as_round = |other: usize| other.trailing_zeros() >= size.trailing_zeros();
        larger.any(|(other, time)| is_as_round(other) && time > (1.0 + TOLERATED_RISK) * default)
            && larger.any(|(_, time)| self.clears_margin(time, default))
    }

    /// Returns those of some sizes at which a column has a time, with that time.
    fn times(&self, sizes: RangeInclusive<usize>, column: usize) -> impl Iterator<Item = (usize, f64)> {
        self.cells.range(sizes).filter_map(move |(&size, cells)| Some((size, cells.get(&column)?.time()?)))
    }
}
