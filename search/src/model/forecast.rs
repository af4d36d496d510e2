//! Ranks untried points by expected improvement, and updates the ranking as a batch is filled.

use std::f64::consts::TAU;

use nalgebra::{DMatrix, DVector};

use super::kernel::Covariance;
use super::posterior::Posterior;
use crate::space::Point;

/// An exact variance takes time quadratic in the number of outcomes, so only this many points of a pool get
/// one.
const SHORTLIST: usize = 256;
/// The typical ratio of a point's true variance to the upper bound of its rough estimate.
const TYPICAL_VARIANCE: f64 = 0.5;
/// Only this many of the most recent pending points are taken into account, to bound the cost.
const MAX_PENDING: usize = 128;
/// A factor on every standard deviation. Times have cliffs and spikes, which make a smooth model
/// overconfident.
const EXPLORATION: f64 = 2.2;

/// The most promising points of a pool, each with the mean and the variance of its score.
pub struct Forecast {
    /// The pending points, and then the shortlist.
    entries: Vec<ShortlistEntry>,
    /// The covariance function, anchored at the points of `entries`.
    kernel: Covariance,
    /// A column for each entry, from [`Posterior::explained`].
    explained: DMatrix<f64>,
    /// A further row of `explained` for each entry that has been taken.
    assumed: Vec<DVector<f64>>,
    scale: f64,
    noise: f64,
}

struct ShortlistEntry {
    point: Point,
    mean: f64,
    /// The variance of the score, as a fraction of the posterior's scale.
    variance: f64,
    /// A factor on the expected improvement, for a prior belief about the point and for its cost.
    prior: f64,
    is_taken: bool,
}

/// The point that a forecast would take next.
pub struct Proposal {
    index: usize,
    /// The point's weighted expected improvement, which is comparable between spaces.
    pub acquisition: f64,
}

impl Forecast {
    pub(super) fn new(
        mut posterior: Posterior,
        pending: &[Point],
        pool: &[&Point],
        mut prior: impl FnMut(&Point) -> f64,
    ) -> Self {
        let Posterior { scale, noise, .. } = posterior;
        let mut estimate = |point: &Point| {
            let (mean, max_variance) = posterior.rough_estimate(point);
            let variance = TYPICAL_VARIANCE * max_variance;
            ShortlistEntry { point: point.clone(), mean, variance, prior: prior(point), is_taken: false }
        };
        let pending = &pending[pending.len().saturating_sub(MAX_PENDING)..];
        let mut entries = Vec::from_iter(pending.iter().map(&mut estimate));
        let pool = pool.iter().map(|point| estimate(point));
        let mut ranked = Vec::from_iter(pool.map(|entry| (entry.acquisition(scale), entry)));
        ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        entries.extend(ranked.into_iter().take(SHORTLIST).map(|(_, entry)| entry));

        let points = Vec::from_iter(entries.iter().map(|entry| entry.point.clone()));
        let explained = posterior.explained(&points);
        for (entry, column) in entries.iter_mut().zip(explained.column_iter()) {
            entry.variance = 1.0 - column.norm_squared();
        }
        let kernel = posterior.kernel.anchored_at(points);
        let mut forecast = Self { entries, kernel, explained, assumed: Vec::new(), scale, noise };
        (0..pending.len()).for_each(|index| forecast.take(index));
        forecast
    }

    /// Returns the most promising point that passes `test` and has not been taken.
    pub fn propose(&self, test: impl Fn(&Point) -> bool) -> Option<Proposal> {
        let open = self.entries.iter().enumerate().filter(|(_, it)| !it.is_taken && test(&it.point));
        open.map(|(index, entry)| Proposal { index, acquisition: entry.acquisition(self.scale) })
            .max_by(|a, b| a.acquisition.total_cmp(&b.acquisition))
    }

    /// Returns the point of a proposal that this forecast made, and counts it as pending.
    pub fn accept(&mut self, proposal: &Proposal) -> Point {
        self.take(proposal.index);
        self.entries[proposal.index].point.clone()
    }

    /// Assumes that an entry scores exactly its mean. That lowers the variance near it, so the next proposal
    /// goes elsewhere.
    fn take(&mut self, index: usize) {
        let taken = &mut self.entries[index];
        taken.is_taken = true;
        let mut row = self.kernel.column(&taken.point) - self.explained.tr_mul(&self.explained.column(index));
        for earlier in &self.assumed {
            row.axpy(-earlier[index], earlier, 1.0);
        }
        row /= (taken.variance.max(0.0) + self.noise).sqrt();
        for (entry, shared) in self.entries.iter_mut().zip(&row) {
            entry.variance -= shared * shared;
        }
        self.assumed.push(row);
    }
}

impl ShortlistEntry {
    fn acquisition(&self, scale: f64) -> f64 {
        let deviation = (scale * self.variance).max(1e-12).sqrt();
        self.prior * expected_improvement(self.mean, EXPLORATION * deviation)
    }
}

/// Returns the mean of `max(0, x - 1)` for a normal `x`: by how much a score is expected to beat the best,
/// which is 1.
fn expected_improvement(mean: f64, deviation: f64) -> f64 {
    let z = (mean - 1.0) / deviation;
    // A rational approximation of the term with Mills' ratio, which stays accurate far into the tail.
    let tail = (-0.5 * z * z).exp() / TAU.sqrt() / (1.0 + 1.25 * z.abs() + z * z);
    deviation * (z.max(0.0) + tail)
}
