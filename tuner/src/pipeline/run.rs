//! The run on one kind of device: enumerate, compile, search, confirm, verify, save, predict.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pretune_schema::Params;
use pretune_schema::results::{DeviceResults, Entry, Failure, Layout};

use super::agenda::Agenda;
use super::hints::Hints;
use super::station::Station;
use super::verify::Learned;
use super::{Event, Observer, Summary};
use crate::builds::Builds;
use crate::error::Result;
use crate::runner::Runner;
use crate::store::{Journal, Stage, Store, carry_findings, is_same_op};
use crate::{Error, Hardware};

/// One part in this many of a run's time is kept for the predictor.
pub const COVER_PARTS: u32 = 10;

pub struct Run<'r, 'a> {
    pub agenda: &'r Agenda<'a>,
    pub observer: Observer<'a>,
    pub hardware: Hardware,
    /// This device's results as they were at the start.
    pub saved: Option<DeviceResults>,
    pub builds: &'r Builds<'a>,
    pub store: &'r Store,
    pub journal: &'r Mutex<Journal>,
    pub hints: Mutex<Hints>,
    pub learned: Learned,
    /// For each source that is left out, why.
    pub absences: &'r [String],
    /// When the time for searching is over.
    pub end: Option<Instant>,
}

/// How many keys a search got to, and how many of those have no plan.
#[derive(Default)]
struct Tally {
    settled: usize,
    failed: usize,
}

/// What became of a key.
struct Settled {
    problem_id: String,
    entry: Option<Entry>,
    failure: Option<Failure>,
}

impl<'a> Run<'_, 'a> {
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hints(&self) -> MutexGuard<'_, Hints> {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(&self, runners: &mut [Runner<'a>]) -> Result<Summary> {
        self.require_a_source_for_each_architecture()?;
        let choice = self.choose_layout(runners)?;
        let mut op = self.outline(choice.clone())?;
        self.saved.iter().for_each(|saved| carry_findings(saved, &mut op));
        self.learned.read(&op);

        let postponed = self.search(runners, choice)?;
        let saved = self.load()?.filter(|saved| postponed.is_empty() && is_same_op(saved, &op));
        let mut section = saved.map(|saved| self.recheck_saved(runners, saved)).transpose()?;
        // A predictor rests on all keys, so it waits until the shards are merged.
        let predicts = section.is_some() && self.agenda.options.shard.is_none();
        if let Some(section) = section.take_if(|_| predicts) {
            let end = self
                .agenda
                .options
                .time_limit
                .and_then(|limit| Instant::now().checked_add(limit / COVER_PARTS));
            self.predict(runners, section, end)?;
        }
        self.summarise(&op.chosen_layout(), &postponed, predicts)
    }

    /// This device's results as they are now.
    pub fn load(&self) -> Result<Option<DeviceResults>> {
        Ok(self
            .store
            .load(&self.hardware.device)?
            .devices
            .into_iter()
            .find(|it| it.device == self.hardware.device))
    }

    /// Saves what was done to a section as it was `before`, with all that was learned. Gives the section as it then is.
    pub fn save_changes(&self, before: &DeviceResults, mut after: DeviceResults) -> Result<DeviceResults> {
        self.learned.write(&mut after);
        self.store.amend(before, after)
    }

    /// Takes note of a key whose outputs prove nothing. That costs the key its plans, and the run goes on.
    pub fn unless_refused<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        let Err(Error::NoEvidence { key, why }) = outcome else { return outcome.map(Some) };
        self.learned.refuse(key, why);
        Ok(None)
    }

    /// Finds and saves the plans of each key that has work left. Gives the indices of those that there was no time for.
    fn search(&self, runners: &mut [Runner<'a>], choice: Option<Layout>) -> Result<Vec<usize>> {
        let layout = &choice.as_ref().map(|choice| choice.chosen.clone()).unwrap_or_default();
        let sound = self.sound_kernels();
        let (mut open, mut tally) = (self.survey(layout, &sound)?, Tally::default());
        let section = self.share(
            runners,
            (&open, 0, self.end),
            |station, &place, deadline| self.settle(station, place, layout, deadline),
            |keys| self.save_as_they_come(self.heading(choice, &sound)?, keys, &mut tally),
        )?;
        let (postponed, is_a_shard) = (open.split_off(tally.settled), self.agenda.options.shard.is_some());
        if (is_a_shard || (self.saved.is_some() && tally.failed == 0)) && postponed.is_empty() {
            // Even with nothing measured, the op may have moved, or lost a shape or a kernel's file.
            let keys = (self.agenda.options.prune || is_a_shard)
                .then(|| self.agenda.spec.keys.iter().cloned().collect());
            self.store.save(section, Stage::Finished { only: keys.as_ref() })?;
        }
        Ok(postponed)
    }

    fn settle(
        &self,
        station: &mut Station<'_, 'a>,
        place: usize,
        layout: &Params,
        deadline: Option<Instant>,
    ) -> Result<Settled> {
        let (started, mut task) = (Instant::now(), self.task(place, layout)?);
        (self.observer)(Event::Started { key: &task.problem.key });
        let allowed = deadline.map(|deadline| deadline.saturating_duration_since(started));
        let confirmed = station
            .explore(&mut task, deadline)
            .and_then(|ending| station.confirm(&mut task, ending, allowed));
        let (entry, is_failure) = match self.unless_refused(confirmed)? {
            Some(Some(entry)) => (Some(entry), false),
            Some(None) => (None, task.has_only_faulty_plans()),
            None => (None, true),
        };
        (self.observer)(Event::Confirmed { key: &task.problem.key, entry: entry.as_ref() });
        Ok(Settled { failure: is_failure.then(|| task.failure()), entry, problem_id: task.problem_id })
    }

    /// Gives the section back with no entries. Saving rewrites the whole file, so it is held to a tenth of the time.
    fn save_as_they_come(
        &self,
        mut section: DeviceResults,
        keys: Receiver<Settled>,
        tally: &mut Tally,
    ) -> Result<DeviceResults> {
        let (mut problems, mut next_save) = (Vec::new(), Instant::now());
        loop {
            let wait = if problems.is_empty() {
                Duration::MAX
            } else {
                next_save.saturating_duration_since(Instant::now())
            };
            let received = keys.recv_timeout(wait).map(|Settled { problem_id, entry, failure }| {
                tally.settled += 1;
                tally.failed += usize::from(entry.is_none());
                problems.push(problem_id);
                section.entries.extend(entry);
                section.failures.extend(failure);
            });
            let (is_over, started) = (received == Err(RecvTimeoutError::Disconnected), Instant::now());
            if is_over || started >= next_save {
                if !(section.entries.is_empty() && section.failures.is_empty()) {
                    self.learned.write(&mut section);
                    self.store.save(section.clone(), Stage::Underway)?;
                    (section.entries, section.failures) = Default::default();
                }
                problems.drain(..).try_for_each(|problem| self.journal().record_saved(problem))?;
                next_save = Instant::now() + 9 * started.elapsed();
            }
            if is_over {
                return Ok(section);
            }
        }
    }
}
