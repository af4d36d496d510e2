//! Gives saved plans the hard checks that they have not had, and finds a key another winner. Nothing is searched.

use std::collections::BTreeSet;

use pretune_schema::results::{CHECKS, DeviceResults, Entry, Failure};

use super::{Subject, Workbench, check_key};
use crate::Error;
use crate::error::Result;
use crate::pipeline::explore::Ending;
use crate::pipeline::station::Station;
use crate::pipeline::{Event, Run, Task};
use crate::runner::Runner;

/// The results are saved about this many times on the way, since each save rewrites the whole file.
const SAVES: usize = 8;

impl<'a> Run<'_, 'a> {
    /// Brings every entry up to today's checks, and gives the section as it is saved then.
    pub(in crate::pipeline) fn recheck_saved(
        &self,
        runners: &mut [Runner<'a>],
        section: DeviceResults,
    ) -> Result<DeviceResults> {
        let weak = Vec::from_iter(section.weakly_checked().cloned());
        if !weak.is_empty() {
            (self.observer)(Event::Rechecking { keys: weak.len() });
        }
        self.revise(runners, section, &weak, |station, task, section, entry| {
            station.recheck(task, section, entry)
        })
    }

    /// Saves a section's restrictions, and finds another winner for each key whose own they exclude.
    pub(in crate::pipeline) fn enforce(
        &self,
        runners: &mut [Runner<'a>],
        before: &DeviceResults,
        mut section: DeviceResults,
    ) -> Result<DeviceResults> {
        self.learned.read(&section);
        let without_a_winner = section.enforce_restrictions();
        let section = self.save_changes(before, section)?;
        self.revise(runners, section, &without_a_winner, |station, task, _, entry| {
            station.reconfirm(task, entry)
        })
    }

    /// Replaces each of some entries by what `work` makes of it. A key that gets none becomes a failure.
    fn revise(
        &self,
        runners: &mut [Runner<'a>],
        mut section: DeviceResults,
        entries: &[Entry],
        work: impl Fn(&mut Station<'_, 'a>, &mut Task<'a>, &DeviceResults, &Entry) -> Result<Option<Entry>> + Sync,
    ) -> Result<DeviceResults> {
        let (listed, layout) = (BTreeSet::from_iter(&self.agenda.spec.keys), section.chosen_layout());
        for entries in entries.chunks((entries.len() / SAVES).max(4 * runners.len())) {
            let attempt = |station: &mut Station<'_, 'a>, entry: &Entry| -> Result<Result<Entry, Failure>> {
                let mut task = self.agenda.task(&entry.key, &layout, Some(&section))?;
                self.recall(&mut task);
                let revised = self.unless_refused(work(station, &mut task, &section, entry))?;
                Ok(revised.flatten().ok_or_else(|| task.failure()))
            };
            let outcomes =
                self.on_each(runners, entries, |station, entry| match attempt(station, entry) {
                    // The data of a key that has left the spec may be gone.
                    Err(Error::Input(_) | Error::Setup(_) | Error::Reference { .. })
                        if !listed.contains(&entry.key) =>
                    {
                        Ok(None)
                    }
                    outcome => outcome.map(Some),
                })?;
            let mut revised = section.clone();
            outcomes.into_iter().flatten().for_each(|outcome| revised.settle(outcome));
            section = self.save_changes(&section, revised)?;
        }
        Ok(section)
    }
}

impl<'a> Station<'_, 'a> {
    /// Checks an entry's plans as they were saved. If all pass, it keeps its times.
    fn recheck(
        &mut self,
        task: &mut Task<'a>,
        section: &DeviceResults,
        entry: &Entry,
    ) -> Result<Option<Entry>> {
        let (run, mut bench, mut subjects) = (self.run, self.on(section), Vec::new());
        let choices = Vec::from_iter(entry.plans.iter().filter_map(|plan| section.choice(plan)));
        for &choice in &choices {
            let program = bench.saved_program(&task.problem, choice)?;
            subjects.extend(program.map(|program| run.learned.subject(program)));
        }
        let is_default = |it: &Subject| task.defaults.first().is_some_and(|default| default.is(&it.program));
        let default = subjects.iter().position(is_default);
        let found = check_key(&mut bench, &run.learned.domain, &task.problem, &mut subjects, default)?;
        run.learned.note_alignments(&found, &subjects, &entry.key);

        let mut entry = entry.clone();
        if found.faults.is_empty() && subjects.len() == entry.plans.len() {
            entry.checks = CHECKS;
            return Ok(Some(entry));
        }
        for (index, rejection) in found.faults {
            *entry.rejected.entry(rejection.reason.name().into()).or_default() += 1;
            let program = &subjects[index].program;
            if let Some(candidate) = task.find(&program.recipe.name, &program.params) {
                self.note_fault(task, &candidate, None, rejection)?;
            }
        }
        self.reconfirm(task, &entry)
    }

    /// Holds a key's final round again, among its saved plans, the defaults and whatever else the task has tried.
    pub(in crate::pipeline) fn reconfirm(
        &mut self,
        task: &mut Task<'a>,
        entry: &Entry,
    ) -> Result<Option<Entry>> {
        if task.filter.is_some() {
            self.list(task)?;
        }
        let standing = [&task.defaults[..], &task.incumbents].concat();
        self.screen_all(task, &standing, entry.plans[0].time_us)?;
        Ok(self.confirm(task, Ending::BudgetSpent, None)?.map(|confirmed| {
            let mut entry = entry.clone();
            (entry.plans, entry.checks) = (confirmed.plans, confirmed.checks);
            (entry.default_us, entry.measured) = (confirmed.default_us, confirmed.measured);
            let newly_failed =
                confirmed.failed_defaults.into_iter().filter(|it| !entry.failed_defaults.contains(it));
            entry.failed_defaults.extend(Vec::from_iter(newly_failed));
            entry
        }))
    }
}
