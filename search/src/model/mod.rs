//! A Gaussian process over a space, which says where a faster candidate is likeliest to be.

mod cost;
mod features;
mod fit;
mod forecast;
mod kernel;
mod posterior;

use std::sync::Arc;
use std::time::Duration;

use nalgebra::DVector;

use self::cost::CostModel;
use self::features::{Feature, count_odd_sizes, features};
use self::fit::Hyperparameters;
pub use self::forecast::Forecast;
use self::kernel::Covariance;
use self::posterior::Posterior;
use crate::space::{Point, Space};

/// The model sees at most this many outcomes, which bounds its cost however long a search goes on.
const MAX_OUTCOMES: usize = 256;
/// Fitting costs far more than forecasting, so it waits until the outcomes have grown by this factor.
const REFIT_GROWTH: f64 = 1.1;
/// Sizes tend to do best at powers of two. When there are this many outcomes, each other size divides a
/// point's expected improvement by `e`. The penalty fades as the outcomes grow.
const ROUND_SIZE_BIAS: f64 = 60.0;

/// The outcome of a point that was tried.
pub struct Observation<'a> {
    pub point: &'a Point,
    /// The speed as a fraction of the best speed in any space. It is 0 for a failure.
    pub speed: f64,
}

/// The model of a space, which is kept from batch to batch.
pub struct Surrogate {
    features: Arc<[Feature]>,
    hyperparameters: Hyperparameters,
    /// The number of outcomes at the last fit.
    fitted_on: usize,
    /// How long points took to compile. If there are any, the forecast is of the expected improvement for each second.
    pub compile_times: Vec<(Point, Duration)>,
}

impl Surrogate {
    pub fn new(space: &Space) -> Self {
        let features = features(&space.axes);
        let hyperparameters = Hyperparameters::prior(&features);
        Self { hyperparameters, features: features.into(), fitted_on: 0, compile_times: Vec::new() }
    }

    /// Returns the point of `pool` that is least like any of `tried`, among those with the fewest sizes that are no power of
    /// two. This needs no outcomes.
    pub fn most_informative<'p>(
        &self,
        space: &Space,
        tried: Vec<Point>,
        pool: impl Iterator<Item = &'p Point>,
    ) -> Option<&'p Point> {
        let mut kernel = Covariance::new(self.features.clone(), self.hyperparameters.weights(), tried);
        let rated = pool.map(|point| {
            (count_odd_sizes(&space.axes, point), kernel.column(point).fold(0.0, f64::max), point)
        });
        rated.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(.., point)| point)
    }

    /// Returns a forecast for the most promising points of `pool`. `ranked` has the outcomes from fastest to
    /// slowest.
    pub fn forecast(
        &mut self,
        space: &Space,
        ranked: &[Observation],
        pending: &[Point],
        pool: &[&Point],
        is_compiled: impl Fn(&Point) -> bool,
    ) -> Option<Forecast> {
        let kept = thinned(ranked);
        let median = kept.get(kept.len() / 2)?.speed;
        let points = Vec::from_iter(kept.iter().map(|outcome| outcome.point.clone()));
        let scores = DVector::from_iterator(kept.len(), kept.iter().map(|it| score(it.speed, median)));
        if ranked.len() as f64 >= self.fitted_on as f64 * REFIT_GROWTH {
            self.hyperparameters.improve(&self.features, &points, &scores);
            self.fitted_on = ranked.len();
        }
        let kernel = Covariance::new(self.features.clone(), self.hyperparameters.weights(), points.clone());
        let posterior = Posterior::new(kernel, self.hyperparameters.noise(), &points, &scores)?;
        let bias = ROUND_SIZE_BIAS / ranked.len() as f64;
        let mut costs = CostModel::new(&self.features, &self.compile_times);
        let prior = |point: &Point| {
            let cost =
                costs.as_mut().filter(|_| !is_compiled(point)).map_or(1.0, |it| it.relative_cost(point));
            (-bias * count_odd_sizes(&space.axes, point) as f64).exp() / cost
        };
        Some(Forecast::new(posterior, pending, pool, prior))
    }
}

/// Returns the score that the model predicts in place of a speed: 0 for a failure and 1 for the best.
///
/// Effects on speed multiply, so above the median the score is logarithmic. Below the median it flattens out,
/// because it matters little how slow a slow candidate is.
fn score(speed: f64, median: f64) -> f64 {
    // The median is 0 where most candidates fail.
    let knee = median.max(0.01);
    (speed / knee).ln_1p() / knee.recip().ln_1p()
}

/// Returns at most [`MAX_OUTCOMES`] outcomes. If there are more, half are the fastest, and half are spread
/// evenly over the rest.
fn thinned<'a>(ranked: &'a [Observation<'a>]) -> Vec<&'a Observation<'a>> {
    const HALF: usize = MAX_OUTCOMES / 2;
    if ranked.len() <= MAX_OUTCOMES {
        return ranked.iter().collect();
    }
    let (better, rest) = ranked.split_at(HALF);
    better.iter().chain((0..HALF).map(|turn| &rest[turn * rest.len() / HALF])).collect()
}
