//! The settings of a run.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pretune::measure::{Method, cold};
use pretune_schema::results::Shard;
use pretune_search::{Search, Strategy};

use crate::PredictionOptions;
use crate::error::{Error, Result};

/// How to tune. What to tune is in the spec.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How candidates are chosen.
    pub strategy: Strategy,
    /// The most candidates to try for each key, the default included.
    ///
    /// If neither this nor a time limit is set, the budget is 500, unless the search is exhaustive.
    pub budget: Option<NonZeroUsize>,
    /// The time after which a key's search tries no further candidate.
    pub time_per_key: Option<Duration>,
    /// The time limit for the whole run. The keys share it, and those that have not started by then are left for
    /// the next run.
    ///
    /// A tenth of it is kept for timing the predictor's plans.
    pub time_limit: Option<Duration>,
    /// Whether the search receives outcomes in the order in which it proposed the candidates, as it always does on
    /// a CPU.
    ///
    /// This makes the search repeatable however long each build takes, but compilers may sit idle behind a slow
    /// build.
    pub in_order: bool,
    /// The seed for the test data and for the search's random choices.
    pub seed: u64,
    /// The limit on one run of a candidate; 10 s if not set. The reference gets ten times as long.
    ///
    /// Candidates that timed out under a shorter limit than this one are tried again.
    pub timeout: Option<Duration>,
    /// Whether to measure everything again. The saved plans compete as incumbents.
    pub refresh: bool,
    /// Whether to drop this device's saved keys that the spec does not list.
    pub prune: bool,
    /// How keys that were not tuned get a plan.
    pub predicting: PredictionOptions,
    /// How candidates are timed.
    pub method: Method,
    /// The limits on the copies that keep cold buffers out of the cache.
    pub cold_limits: cold::PoolLimits,
    /// The ordinals of the GPUs, each of which gets a worker. An empty list stands for all.
    pub gpus: Vec<usize>,
    /// How many workers share the keys of an op for the CPU.
    pub cpu_workers: NonZeroUsize,
    /// Where compiled candidates are kept, if not beside the results.
    pub cache_folder: Option<PathBuf>,
    /// The size limit of that cache, in bytes.
    pub cache_bytes: u64,
    /// The shard to tune, if not the whole run. It is saved to [its own file](Shard::path), for
    /// [`merge`](crate::merge).
    pub shard: Option<Shard>,
    /// Which part of its key's candidates the shard tries, if it shares that key with other shards.
    pub(crate) part: Option<Shard>,
    /// How many compilers run at once. If not set, one for each CPU that this process or its Slurm job was given.
    pub jobs: Option<NonZeroUsize>,
    /// Set this, from any thread or a signal handler, to end the run early.
    pub stop: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strategy: Strategy::default(),
            budget: None,
            time_per_key: None,
            time_limit: None,
            in_order: false,
            seed: 0,
            timeout: None,
            refresh: false,
            prune: false,
            predicting: PredictionOptions::default(),
            method: Method::default(),
            cold_limits: cold::PoolLimits::default(),
            gpus: vec![0],
            cpu_workers: NonZeroUsize::MIN,
            cache_folder: None,
            cache_bytes: 2 << 30,
            shard: None,
            part: None,
            jobs: None,
            stop: Arc::default(),
        }
    }
}

impl Options {
    /// The budget if none is given. A space of up to this size is therefore tried in full.
    const USUAL_BUDGET: usize = 500;

    /// Returns the most candidates that this run tries for a key. Shards that share a key split its budget, but
    /// each of them tries the default.
    #[doc(hidden)]
    pub fn candidates(&self) -> usize {
        self.part.map_or(self.whole_budget(), |part| (self.whole_budget() - 1).div_ceil(part.count()) + 1)
    }

    /// Returns a key's budget, before any split among shards.
    pub(crate) fn whole_budget(&self) -> usize {
        let has_other_limit = self.strategy == Strategy::Exhaustive || self.is_timed();
        self.budget.map_or(if has_other_limit { usize::MAX } else { Self::USUAL_BUDGET }, usize::from)
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.time_per_key.or(self.time_limit).is_some()
    }

    /// Returns how many compilers may run at once.
    pub(crate) fn compilers(&self) -> usize {
        // Not every cluster confines a job to its CPUs.
        let granted =
            ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"].map(|name| std::env::var(name).ok()?.parse().ok());
        let limits = granted.into_iter().chain([std::thread::available_parallelism().ok()]);
        self.jobs.or(limits.flatten().min()).map_or(1, usize::from)
    }

    /// Returns how many candidates may be proposed but not yet timed. A search that `learns` from outcomes does
    /// better with few, while the compilers need many to stay busy.
    pub(crate) fn lookahead(&self, learns: bool, on_cpu: bool) -> usize {
        match self.compilers() {
            compilers if !learns => 8 * compilers,
            compilers if on_cpu => compilers.next_multiple_of(Search::BATCH),
            compilers if self.in_order => 2 * compilers + Search::BATCH,
            compilers => compilers + Search::BATCH,
        }
    }

    /// The limit on compiling one candidate.
    pub(crate) const COMPILE_TIMEOUT: Duration = Duration::from_secs(300);

    pub(crate) fn run_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(10))
    }
}

/// Fails with [`Error::Interrupted`] if the run was asked to stop.
pub(crate) fn check_stop(stop: &AtomicBool) -> Result {
    if stop.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}
