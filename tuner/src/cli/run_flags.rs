//! Flags of the commands that search, or run kernels.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use pretune::measure::cold::PoolLimits;
use pretune_tuner::{Options, Strategy};

use crate::signals;

/// The flags of every command that searches.
#[derive(clap::Args)]
pub struct SearchFlags {
    /// The most candidates to try for a key [default: 500, unless the search is exhaustive or timed]
    #[arg(long, value_name = "N")]
    pub budget: Option<NonZeroUsize>,
    /// How candidates are chosen
    #[arg(long, value_enum, default_value_t = StrategyFlag::Guided)]
    search: StrategyFlag,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StrategyFlag {
    Guided,
    Exhaustive,
    Random,
}

impl SearchFlags {
    pub fn apply_to(&self, options: &mut Options) {
        options.budget = self.budget;
        options.strategy = match self.search {
            StrategyFlag::Guided => Strategy::Guided,
            StrategyFlag::Exhaustive => Strategy::Exhaustive,
            StrategyFlag::Random => Strategy::Random,
        };
    }
}

/// The flags of every command that compiles candidates.
#[derive(clap::Args)]
pub struct CacheFlags {
    /// Where compiled candidates are kept [default: .pretune/cache beside the results, if there are any]
    #[arg(long, value_name = "FOLDER", env = "PRETUNE_CACHE")]
    cache: Option<PathBuf>,
    /// The size limit of that cache
    #[arg(long, value_name = "MIB", default_value_t = 2048)]
    cache_size: u32,
}

impl CacheFlags {
    pub fn apply_to(&self, options: &mut Options) {
        (options.cache_folder, options.cache_bytes) = (self.cache.clone(), u64::from(self.cache_size) << 20);
    }
}

/// The flags of every command that runs kernels.
#[derive(clap::Args)]
pub struct RunFlags {
    /// The seed for the test data and the search's random choices
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub seed: u64,
    /// The time limit for one run of a candidate [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The most memory for copies of cold buffers; if more is needed, the cache is flushed instead
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    cold_memory: u32,
    /// The most copies of a cold buffer; if more are needed, the cache is flushed instead
    #[arg(long, value_name = "N", default_value_t = 4096)]
    cold_copies: usize,
}

impl RunFlags {
    /// Returns the options for these flags, and makes Ctrl-C and SIGTERM stop the run.
    pub fn options(&self) -> std::io::Result<Options> {
        let mut options = Options::default();
        (options.seed, options.timeout) = (self.seed, self.timeout);
        options.cold_limits =
            PoolLimits { copies: self.cold_copies, bytes: (self.cold_memory as usize) << 20 };
        signals::forward_to(&options.stop)?;
        Ok(options)
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a number of seconds above 0, such as 0.5")
}
