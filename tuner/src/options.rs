//! The settings of a run.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pretune::measure::{Method, cold};

use crate::error::{Error, Result};

/// How to tune. What to tune is in the spec.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The most candidates a key, the default among them. With none, all are tried.
    pub budget: Option<NonZeroUsize>,
    /// Decides the test data, and which candidates a budget buys.
    pub seed: u64,
    /// The limit on one run of a candidate; 10 s if not set. The reference gets ten times as long.
    ///
    /// Candidates that ran into a shorter limit than the one set here are tried again.
    pub timeout: Option<Duration>,
    /// Whether to measure everything again. The saved plans compete as incumbents.
    pub refresh: bool,
    /// Whether to drop this device's saved keys that the spec does not list.
    pub prune: bool,
    /// How to time.
    pub method: Method,
    /// The bounds on copies of cold buffers.
    pub cold_limits: cold::Limits,
    /// The ordinal of the GPU.
    pub gpu: usize,
    /// How many compilers run at once; one for each CPU if not set.
    pub jobs: Option<NonZeroUsize>,
    /// Set this, from any thread or a signal handler, to end the run early.
    pub stop: Arc<AtomicBool>,
}

impl Options {
    /// The limit on compiling one candidate.
    pub(crate) const COMPILE_TIMEOUT: Duration = Duration::from_secs(300);

    pub(crate) fn run_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(10))
    }
}

pub(crate) fn heed(stop: &AtomicBool) -> Result {
    if stop.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}
