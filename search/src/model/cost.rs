//! Predicts how long a point takes to compile, so that a search with a time limit can weigh its promise against that.
//!
//! Within one space, compile times can differ fiftyfold, as when a parameter unrolls a loop.

use std::sync::Arc;
use std::time::Duration;

use nalgebra::DVector;

use super::MAX_OUTCOMES;
use super::features::Feature;
use super::fit::Hyperparameters;
use super::kernel::Covariance;
use super::posterior::Posterior;
use crate::space::Point;

/// This is added to each compile time. Many compilers share one device, which below this time sets the pace instead.
const DEVICE_SHARE: Duration = Duration::from_millis(500);
/// A factor on the features' prior weights, since compile times vary more smoothly than speeds.
const SMOOTHNESS: f64 = 0.3;
const NOISE: f64 = 0.02;

/// A Gaussian process over the logarithm of a point's cost.
pub struct CostModel {
    posterior: Posterior,
    mean: f64,
}

impl CostModel {
    /// Fits the latest of some compile times. Returns `None` if there are none.
    pub fn new(features: &Arc<[Feature]>, times: &[(Point, Duration)]) -> Option<Self> {
        let latest = times.iter().rev().take(MAX_OUTCOMES);
        let (points, logs): (Vec<_>, Vec<_>) =
            latest.map(|(point, time)| (point.clone(), (*time + DEVICE_SHARE).as_secs_f64().ln())).unzip();
        let logs = Some(DVector::from_vec(logs)).filter(|logs| !logs.is_empty())?;
        let weights = Hyperparameters::prior(features).weights().iter().map(|it| SMOOTHNESS * it).collect();
        let kernel = Covariance::new(features.clone(), weights, points.clone());
        Some(Self { posterior: Posterior::new(kernel, NOISE, &points, &logs)?, mean: logs.mean() })
    }

    /// Returns a point's cost as a multiple of the typical one. So costs do not shift effort from one space to another.
    pub fn relative_cost(&mut self, point: &Point) -> f64 {
        (self.posterior.rough_estimate(point).0 - self.mean).exp()
    }
}
