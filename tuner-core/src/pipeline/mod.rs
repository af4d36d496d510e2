//! The tuner as its caller sees it. [`setup`] opens what a run needs, and [`run`] goes through the other phases.

mod confirm;
mod enumerate;
mod executor;
mod handicap;
mod predict;
mod ranges;
mod recheck;
mod report;
mod run;
mod save;
mod search;
mod setup;
mod spreads;
mod state;
mod verify;
mod workers;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use pretune_schema::results::Shard;
use pretune_schema::{Key, Results, Spec};

use self::enumerate::estimate::estimate_run;
pub use self::enumerate::estimate::{Estimate, count_candidates};

pub use self::enumerate::offer::Offer;
use self::enumerate::offer::{Filter, list_offers};
use self::enumerate::task::Task;
pub use self::report::{Event, Summary};
use self::setup::Setup;
use self::setup::saved_keys::with_keys_to_redo;
use self::state::Run;
pub use self::verify::{Finding, Verdict, verify};
use crate::Options;
use crate::digest::digest_of;
use crate::error::{At, Result};
use crate::source::Source;

type Observer<'a> = &'a (dyn Fn(Event<'_>) + Sync);

/// Tunes an op on this machine.
pub struct Tuner<'a> {
    spec: &'a Spec,
    options: Options,
    extra_sources: Vec<&'a dyn Source>,
    filter: Option<Filter<'a>>,
    observer: Observer<'a>,
    /// A folder for all that the run writes, if it must write nothing beside the results.
    scratch: Option<&'a Path>,
}

impl<'a> Tuner<'a> {
    /// Creates a tuner for a spec, with the default options.
    pub fn new(spec: &'a Spec) -> Self {
        let (options, extra_sources, filter, scratch) = Default::default();
        Self { spec, options, extra_sources, filter, observer: &|_| {}, scratch }
    }

    /// Sets the options.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Lets a source of your own compete with those of the spec.
    #[must_use]
    pub fn source(mut self, source: &'a dyn Source) -> Self {
        self.extra_sources.push(source);
        self
    }

    /// Restricts each key to the candidates that a closure accepts. This applies to defaults and saved plans
    /// too.
    ///
    /// A closure cannot be saved with the results. So every run with a filter searches each key again, and
    /// only the spec's policy and errata restrict the keys that are not tuned.
    #[must_use]
    pub fn filter(self, filter: &'a (dyn Fn(&Key, &Offer) -> bool + Sync)) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Reports progress as it happens, from any thread.
    #[must_use]
    pub fn observer(self, observer: Observer<'a>) -> Self {
        Self { observer, ..self }
    }

    /// Does the work that the results at this path still lack, and saves them key by key.
    ///
    /// Returns a summary for each kind of device that took part.
    ///
    /// # Errors
    /// If an input is wrong, the machine lacks something, the reference fails or the run is stopped.
    /// A key on which every candidate fails is no error; see [`Summary::failures`].
    pub fn run(&self, results: &Path) -> Result<Vec<Summary>> {
        let tune = |mut setup: Setup<'_>| {
            let summaries = setup.on_each_device(run::tune)?;
            setup.close(is_finished(&summaries)).map(|()| summaries)
        };
        let summaries = self.with_setup(self.spec, results, tune)?;
        let has_more = is_finished(&summaries) && summaries.iter().any(|it| it.has_outdated_other_keys);
        if !has_more || self.options.time_limit.is_some() {
            return Ok(summaries);
        }
        self.with_options(Options { refresh: false, ..self.options.clone() })
            .with_setup(self.spec, results, tune)
    }

    /// Estimates what [`Tuner::run`] would do. This runs no kernel, and writes nothing beside the results.
    ///
    /// # Errors
    /// If an input is wrong, or the machine lacks something.
    #[doc(hidden)]
    pub fn estimate(&self, results: &Path) -> Result<Vec<Estimate>> {
        let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
        // A shard continues from its own results if it has any, and otherwise from the whole run's.
        let of_the_shard = self.options.shard.map(|shard| shard.path(results));
        let begun = of_the_shard.into_iter().chain([results.into()]).find(|path| path.exists());
        let (of_this_shard, part) = self.shard_of(self.spec, results)?;
        let options = Options { shard: None, part, cache_folder: None, ..self.options.clone() };
        Tuner { scratch: Some(folder.path()), ..self.with_options(options) }.with_setup(
            of_this_shard.as_ref().unwrap_or(self.spec),
            &begun.unwrap_or(folder.path().join("new.tuned.ron")),
            |mut setup| setup.on_each_device(estimate_run),
        )
    }

    /// Lists a key's candidates on the first device, likeliest first and up to the budget. Nothing is timed.
    ///
    /// # Errors
    /// If the key is not one of the op, or the machine lacks something.
    pub fn list(&self, key: &Key) -> Result<Vec<Offer>> {
        self.on_one_key(key, |mut setup| setup.on_each_device(list_offers))
    }

    /// Searches one key on the first device, and returns the correct candidates, fastest first. Nothing is
    /// saved.
    ///
    /// The times are rough, and in microseconds. Only [`Tuner::run`] measures precisely, in a final round.
    ///
    /// # Errors
    /// As for [`Tuner::run`].
    pub fn time(&self, key: &Key) -> Result<Vec<(Offer, f64)>> {
        self.on_one_key(key, |mut setup| setup.on_each_device(search::time_offers))
    }

    /// Does some work on a single key and the first device, with temporary results.
    fn on_one_key<T>(
        &self,
        key: &Key,
        work: impl FnOnce(Setup<'_>) -> Result<Vec<Vec<T>>>,
    ) -> Result<Vec<T>> {
        let (spec, folder) = (self.spec.only(key)?, tempfile::tempdir().at(&std::env::temp_dir())?);
        let gpus = vec![self.options.gpus.first().copied().unwrap_or(0)];
        let alone = self.with_options(Options { gpus, shard: None, ..self.options.clone() });
        let by_device = alone.with_setup(&spec, &folder.path().join("key.tuned.ron"), work)?;
        Ok(by_device.into_iter().flatten().collect())
    }

    /// Returns a copy of this tuner with other options.
    fn with_options(&self, options: Options) -> Self {
        Self { options, extra_sources: self.extra_sources.clone(), ..*self }
    }

    /// Returns a spec with only this shard's keys, and the shard's part of the candidates if it shares a key.
    fn shard_of(&self, spec: &Spec, results: &Path) -> Result<(Option<Spec>, Option<Shard>)> {
        let Some(shard) = self.options.shard else { return Ok((None, self.options.part)) };
        // Every shard must split the same keys, whatever its device.
        let saved = (results.exists() && !self.options.prune).then(|| Results::load(results)).transpose()?;
        let whole = saved
            .map_or_else(|| Ok(spec.clone()), |saved| with_keys_to_redo(spec, &saved, results, |_| true))?;
        let (own, part) = whole.shard(shard)?;
        Ok((Some(own), part))
    }

    /// Returns a digest of the keys and the parameters' values. Shards can be merged only if they agree on
    /// it.
    fn digest_of_work(&self) -> String {
        let values = self.spec.sources.iter().map(|it| &it.params);
        let values = values.chain(self.extra_sources.iter().map(|it| it.params()));
        // The keys include the ends of each range, but do not say whether there are ranges.
        let digest = digest_of(&(BTreeSet::from_iter(&self.spec.keys), Vec::from_iter(values)));
        if self.spec.ranges.is_empty() { digest } else { digest_of(&digest) }
    }

    fn with_setup<T>(
        &self,
        spec: &Spec,
        results: &Path,
        work: impl FnOnce(Setup<'_>) -> Result<T>,
    ) -> Result<T> {
        let (of_this_shard, part) = self.shard_of(spec, results)?;
        // The run also stops itself, on an error or at its end. That must not set the caller's flag, so the
        // run has its own flag, and a thread copies the caller's into it.
        let options = Options { stop: Arc::default(), part, ..self.options.clone() };
        thread::scope(|scope| {
            let relay = scope.spawn(|| {
                while !options.stop.fetch_or(self.options.stop.load(Ordering::Relaxed), Ordering::Relaxed) {
                    thread::park_timeout(Duration::from_millis(5));
                }
            });
            let _halt = OnDrop(|| {
                options.stop.store(true, Ordering::Relaxed);
                relay.thread().unpark();
            });
            work(Setup::open(self, of_this_shard.as_ref().unwrap_or(spec), results, &options)?)
        })
    }
}

/// Whether every device got to all of its keys.
fn is_finished(summaries: &[Summary]) -> bool {
    summaries.iter().all(|summary| summary.postponed == 0 && !summary.has_unfinished_ranges)
}

/// Calls a closure when dropped. It releases other threads even after a panic, since their scope waits for
/// them.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
