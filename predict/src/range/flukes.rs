//! Finds the wins of a library's algorithm that may be luck.
//!
//! Some algorithms run at one of two speeds, and which one depends on the size and on where the buffers lie. An algorithm
//! has no more work on a slightly smaller size, so a slow time there may recur on this size with a program's own buffers.

use std::collections::BTreeSet;

use super::Curve;
use super::samples::TOLERATED_RISK;

/// Sizes that differ by less than this are compared. The sides of cuBLASLt's tiles are multiples of it.
const NEAR: usize = 8;

impl Curve {
    /// Notes which columns are algorithms of a library. Call this before noting their times.
    pub fn note_algorithms(&mut self, columns: impl IntoIterator<Item = usize>) {
        self.flukes.extend(columns.into_iter().map(|column| (column, BTreeSet::new())));
    }

    /// Returns the sizes at which a column would lose to the default if it took as long as on a slightly smaller size.
    pub(super) fn find_flukes(&self, column: usize) -> BTreeSet<usize> {
        let is_a_fluke = |&size: &usize| {
            let smaller = self.cells.range(size.saturating_sub(NEAR - 1)..size);
            let slowest = smaller.filter_map(|(_, cells)| cells.get(&column)?.time()).fold(0.0, f64::max);
            self.default_time(size).is_some_and(|default| slowest > (1.0 + TOLERATED_RISK) * default)
        };
        self.cells.keys().copied().filter(is_a_fluke).collect()
    }
}
