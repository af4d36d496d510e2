//! Decides which sizes of a range to measure, and which plans then serve which sizes. It sees only times.
//!
//! A size is measured in one of two ways. A *search* tunes it like any key, and may find new plans. A *sample* only times
//! the plans that the searches found, which is far cheaper.
//!
//! 1. [`Curve::next_searches`] proposes sizes until searches stop finding plans that the others lack.
//!    [`Curve::search_for_untried`] adds sizes for the candidates that none of those admitted.
//! 2. [`Curve::next_samples`] then bisects each gap between measured sizes while a wrong choice there would cost much.
//!    It ends with sizes that leave the tails which those missed.
//! 3. [`Curve::intervals`] joins the sizes that can share their plans.

mod alignment;
mod flukes;
mod intervals;
mod remainders;
mod samples;
mod searches;
mod strides;
mod switches;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pretune_schema::results::Cell;

pub use self::intervals::Division;
use self::strides::Stride;
use self::switches::Switches;
use self::weights::Weights;

/// Returns the first of some sizes that the op can run.
pub type Runnable<'a> = &'a dyn Fn(&mut dyn Iterator<Item = usize>) -> Option<usize>;

/// What is known of the plans' times along a range. A plan is a column, and column 0 is the default.
#[derive(Clone)]
pub struct Curve {
    weights: Weights,
    /// Two times that differ by less than this fraction count as equal.
    noise: f64,
    /// A plan must beat the default by this fraction.
    margin: f64,
    /// The cells of each size that was measured.
    cells: BTreeMap<usize, BTreeMap<usize, Cell>>,
    /// The columns that each search kept, by its size.
    kept: BTreeMap<usize, Vec<usize>>,
    /// The columns whose guards admit only evenly spaced sizes.
    strides: BTreeMap<usize, Stride>,
    /// Where another of the spec's defaults takes over.
    defaults: Switches,
    /// Where a library that is the default picks another kernel.
    picks: Switches,
    /// Each column's [dips](Curve::find_dips).
    dips: BTreeMap<usize, Vec<usize>>,
    /// The [flukes](Curve::is_a_fluke) of each column that is a library's algorithm.
    flukes: BTreeMap<usize, BTreeSet<usize>>,
    /// The columns that may serve no size.
    withdrawn: BTreeSet<usize>,
    /// Turns a column's time into its cost, by which plans are ranked.
    cost: Arc<dyn Fn(usize, f64) -> f64 + Send + Sync>,
}

/// Returns each pair of neighbouring sizes that has others between them.
fn gaps<T>(sizes: &BTreeMap<usize, T>) -> impl Iterator<Item = (usize, usize)> {
    sizes.keys().copied().zip(sizes.keys().copied().skip(1)).filter(|(low, high)| high - low > 1)
}

/// Returns the `most` proposals with the highest priority above `least`.
fn most_urgent<T>(proposals: impl Iterator<Item = (f64, T)>, least: f64, most: usize) -> Vec<T> {
    let mut urgent = Vec::from_iter(proposals.filter(|(priority, _)| *priority > least));
    urgent.sort_by(|a, b| b.0.total_cmp(&a.0));
    urgent.into_iter().take(most).map(|(_, proposal)| proposal).collect()
}

impl Curve {
    /// Makes a curve with no measurements. `counts` says how often some of the sizes occur.
    pub fn new(first: usize, last: usize, counts: &BTreeMap<usize, f64>, noise: f64) -> Self {
        let (cells, kept, strides, defaults, picks, dips, flukes, withdrawn) = Default::default();
        Self {
            weights: Weights::new(first, last, counts),
            noise,
            margin: noise,
            cells,
            kept,
            strides,
            defaults,
            picks,
            dips,
            flukes,
            withdrawn,
            cost: Arc::new(|_, time| time),
        }
    }

    /// Ranks plans by a cost other than their time. Whether a plan beats the default still depends on the times alone.
    pub fn set_cost(&mut self, cost: impl Fn(usize, f64) -> f64 + Send + Sync + 'static) {
        self.cost = Arc::new(cost);
    }

    /// Requires plans to beat the default by this fraction, and not just by the noise.
    pub fn set_margin(&mut self, margin: f64) {
        self.margin = margin;
    }

    /// Notes that a size was searched, and which columns that search kept, the best first. `takes` says whether a column's
    /// guards admit a size.
    pub fn note_search(&mut self, size: usize, kept: Vec<usize>, takes: impl Fn(usize, usize) -> bool) {
        let stride = |&column: &usize| Some((column, Stride::around(size, |size| takes(column, size))?));
        self.strides.extend(kept.iter().filter_map(stride));
        self.kept.insert(size, kept);
    }

    /// Notes how a column did at a size.
    pub fn note(&mut self, size: usize, column: usize, cell: Cell) {
        let cell = if self.withdrawn.contains(&column) { Cell::Failed } else { cell };
        self.cells.entry(size).or_default().insert(column, cell);
        self.update_flukes(size, column);
        for plan in Vec::from_iter(self.plans_at(size).filter(|&plan| column == 0 || plan == column)) {
            self.dips.insert(plan, self.find_dips(plan));
        }
    }

    /// Whether a column was measured at a size, even if that gave no time.
    pub fn is_noted(&self, size: usize, column: usize) -> bool {
        self.cells.get(&size).is_some_and(|cells| cells.contains_key(&column))
            || self.withdrawn.contains(&column)
    }

    /// Forgets a column's times, so that it serves no size.
    pub fn withdraw(&mut self, column: usize) {
        self.withdrawn.insert(column);
        self.cells.values_mut().for_each(|cells| _ = cells.insert(column, Cell::Failed));
    }

    fn cell(&self, size: usize, column: usize) -> Cell {
        self.cells.get(&size).and_then(|cells| cells.get(&column)).copied().unwrap_or(Cell::Unknown)
    }

    /// Returns the least cost at a size among the columns that pass a test. It is infinite if none has a time.
    ///
    /// A plan that is not clearly faster than the default will not serve, so its lead does not count.
    fn least_cost(&self, size: usize, test: impl Fn(usize) -> bool) -> f64 {
        let (cells, default) = (self.cells.get(&size).into_iter().flatten(), self.default_time(size));
        let times = cells.filter_map(|(&column, cell)| Some((column, cell.time()?)));
        times
            .filter(|&(column, time)| {
                column == 0 || default.is_none_or(|it| self.beats(size, column, time, it))
            })
            .filter(|&(column, _)| test(column))
            .map(|(column, time)| (self.cost)(column, time))
            .fold(f64::INFINITY, f64::min)
    }

    /// Returns a column's share of the best speed at a size, if it has a time there.
    fn share(&self, size: usize, column: usize) -> Option<f64> {
        Some(self.least_cost(size, |_| true) / (self.cost)(column, self.cell(size, column).time()?))
    }
}
