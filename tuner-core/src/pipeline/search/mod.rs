//! The search phase: tries each key's candidates, has the best confirmed, and saves the keys as they finish.
//!
//! [`layout`] comes first, since all keys share one layout. [`one_key`] is the search itself, and [`hints`]
//! gives it candidates to start from.

pub mod hints;
pub mod layout;
mod one_key;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use pretune_schema::results::{DeviceResults, Entry, Failure, SavedLayout};
use pretune_schema::{Key, Params};

use self::one_key::search_key;
use crate::error::Result;
use crate::pipeline::confirm::confirm_key;
use crate::pipeline::enumerate::resume::{open_keys, task_for};
use crate::pipeline::executor::Executor;
use crate::pipeline::save::section::{intact_kernels, with_defaults};
use crate::pipeline::workers::distribute;
use crate::pipeline::{Event, Offer, Run};
use crate::runner::Runner;
use crate::store::SavePoint;

/// How many keys were finished, and how many of them have no plan.
#[derive(Default)]
struct KeyCounts {
    finished: usize,
    failed: usize,
}

/// The outcome of tuning one key.
struct KeyOutcome {
    problem_id: String,
    entry: Option<Entry>,
    failure: Option<Failure>,
}

/// How a search of some keys ended.
pub struct Searched {
    /// The op as it was saved, with no entries.
    section: DeviceResults,
    /// The keys that there was no time for.
    pub postponed: Vec<Key>,
    has_failures: bool,
}

/// Finds and saves the plans of those of some keys that have work left. `later` is the number of further keys that the run
/// needs time for.
pub fn search_keys<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    choice: Option<SavedLayout>,
    keys: &[Key],
    later: usize,
) -> Result<Searched> {
    let layout = &choice.as_ref().map(|choice| choice.chosen.clone()).unwrap_or_default();
    let intact = intact_kernels(run);
    let (mut open, mut counts) = (open_keys(run, keys, layout, &intact)?, KeyCounts::default());
    let section = distribute(
        run,
        runners,
        (&open, later, run.end_of_searches()),
        |executor, key, deadline| tune_key(executor, key, layout, deadline),
        |keys| save_finished_keys(run, with_defaults(run, choice, &intact)?, keys, &mut counts),
    )?;
    Ok(Searched { section, postponed: open.split_off(counts.finished), has_failures: counts.failed > 0 })
}

impl Searched {
    /// Saves the op once all of `keys` are done. That prunes the other keys if the run is to, and marks a shard as finished.
    ///
    /// Even with nothing measured, the op may have moved, or lost a shape or a kernel's file.
    pub fn finish(self, run: &Run<'_, '_>, keys: Vec<Key>) -> Result {
        let is_a_shard = run.workload.options.shard.is_some();
        if (is_a_shard || (run.saved.is_some() && !self.has_failures)) && self.postponed.is_empty() {
            let only = (run.workload.options.prune || is_a_shard).then(|| keys.into_iter().collect());
            run.store.save(self.section, SavePoint::Finished { only: only.as_ref() })?;
        }
        Ok(())
    }
}

fn tune_key(
    executor: &mut Executor<'_, '_>,
    key: &Key,
    layout: &Params,
    deadline: Option<Instant>,
) -> Result<KeyOutcome> {
    let run = executor.run;
    let (started, mut task) = (Instant::now(), task_for(run, key, layout)?);
    (run.observer)(Event::Started { key: &task.problem.key });
    let allowed = deadline.map(|deadline| deadline.saturating_duration_since(started));
    let confirmed = search_key(executor, &mut task, deadline)
        .and_then(|ending| confirm_key(executor, &mut task, ending, allowed));
    let (entry, is_failure) = match run.unless_unverifiable(confirmed)? {
        Some(Some(entry)) => (Some(entry), false),
        Some(None) => (None, task.has_only_faulty_plans()),
        None => (None, true),
    };
    (run.observer)(Event::Confirmed { key: &task.problem.key, entry: entry.as_ref() });
    Ok(KeyOutcome { failure: is_failure.then(|| task.failure()), entry, problem_id: task.problem_id })
}

/// Saves keys as they arrive, and returns the section with no entries. Each save rewrites the whole file, so
/// saving is limited to a tenth of the time.
fn save_finished_keys(
    run: &Run<'_, '_>,
    mut section: DeviceResults,
    keys: Receiver<KeyOutcome>,
    counts: &mut KeyCounts,
) -> Result<DeviceResults> {
    let (mut problems, mut next_save) = (Vec::new(), Instant::now());
    loop {
        let wait = if problems.is_empty() {
            Duration::MAX
        } else {
            next_save.saturating_duration_since(Instant::now())
        };
        let received = keys.recv_timeout(wait).map(|KeyOutcome { problem_id, entry, failure }| {
            counts.finished += 1;
            counts.failed += usize::from(entry.is_none());
            problems.push(problem_id);
            section.entries.extend(entry);
            section.failures.extend(failure);
        });
        let (is_over, started) = (received == Err(RecvTimeoutError::Disconnected), Instant::now());
        if is_over || started >= next_save {
            if !(section.entries.is_empty() && section.failures.is_empty()) {
                run.learned.write(&mut section);
                run.store.save(section.clone(), SavePoint::Underway)?;
                (section.entries, section.failures) = Default::default();
            }
            problems.drain(..).try_for_each(|problem| run.journal().record_saved(problem))?;
            next_save = Instant::now() + 9 * started.elapsed();
        }
        if is_over {
            return Ok(section);
        }
    }
}

/// Searches the first key, and returns the candidates that passed with their times, fastest first.
pub fn time_offers<'a>(run: &Run<'_, 'a>, runners: &mut [Runner<'a>]) -> Result<Vec<(Offer, f64)>> {
    let search = |executor: &mut Executor<'_, 'a>, key: &Key, deadline| {
        let mut task = task_for(run, key, &run.workload.spec.signature.default_layout())?;
        search_key(executor, &mut task, deadline)?;
        Ok(Vec::from_iter(
            task.leaders().into_iter().map(|(it, time)| (task.offer(it.source, &it.params), time)),
        ))
    };
    distribute(run, runners, (&run.workload.spec.keys[..1], 0, run.end), search, |keys| {
        Ok(keys.into_iter().flatten().collect())
    })
}
