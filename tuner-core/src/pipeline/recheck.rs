//! Runs the checks that saved plans have not had, and chooses a new winner for a key that loses its own.
//! Nothing is searched.

use std::collections::BTreeSet;

use pretune_schema::results::{CHECKS, DeviceResults, Entry, Failure};

use super::confirm::confirm_key;
use super::enumerate::listing::list_library_kernels;
use super::enumerate::resume::recall;
use super::enumerate::task::SearchEnd;
use super::executor::Executor;
use super::verify::{Subject, Workbench, check_key};
use super::workers::on_each;
use super::{Event, Run, Task};
use crate::Error;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::runner::Runner;

/// The results are saved only about this many times during a recheck, since each save rewrites the whole
/// file.
const SAVES: usize = 8;

/// Rechecks each entry that was saved with weaker checks than this release has, and returns the saved
/// section.
pub fn recheck_saved<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    section: DeviceResults,
) -> Result<DeviceResults> {
    let weak = Vec::from_iter(section.weakly_checked().cloned());
    if !weak.is_empty() {
        (run.observer)(Event::Rechecking { keys: weak.len() });
    }
    revise(run, runners, section, &weak, recheck)
}

/// Saves a section's restrictions, and chooses a new winner for each key whose winner they exclude.
pub fn enforce<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    before: &DeviceResults,
    mut section: DeviceResults,
) -> Result<DeviceResults> {
    run.learned.read(&section);
    let without_a_winner = section.enforce_restrictions();
    let section = run.save_changes(before, section)?;
    revise(run, runners, section, &without_a_winner, |executor, task, _, entry| {
        reconfirm(executor, task, entry)
    })
}

/// Replaces each of `entries` by the result of `work`. If that is `None`, the key becomes a failure.
fn revise<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    mut section: DeviceResults,
    entries: &[Entry],
    work: impl Fn(&mut Executor<'_, 'a>, &mut Task<'a>, &DeviceResults, &Entry) -> Result<Option<Entry>> + Sync,
) -> Result<DeviceResults> {
    let (listed, layout) = (BTreeSet::from_iter(run.keys(Some(&section))), section.chosen_layout());
    for entries in entries.chunks((entries.len() / SAVES).max(4 * runners.len())) {
        let attempt = |executor: &mut Executor<'_, 'a>, entry: &Entry| -> Result<Result<Entry, Failure>> {
            let mut task = run.workload.task(&entry.key, &layout, Some(&section))?;
            recall(run, &mut task);
            let revised = run.unless_unverifiable(work(executor, &mut task, &section, entry))?;
            Ok(revised.flatten().ok_or_else(|| task.failure()))
        };
        let outcomes = on_each(run, runners, entries, |executor, entry| match attempt(executor, entry) {
            // The data of a key that has left the spec may be gone.
            Err(Error::Input(_) | Error::Setup(_) | Error::Reference { .. })
                if !listed.contains(&entry.key) =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some),
        })?;
        let mut revised = section.clone();
        outcomes.into_iter().flatten().for_each(|outcome| revised.set_outcome(outcome));
        section = run.save_changes(&section, revised)?;
    }
    Ok(section)
}

/// Checks an entry's plans as they were saved. If all pass, the entry keeps its times.
fn recheck<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    section: &DeviceResults,
    entry: &Entry,
) -> Result<Option<Entry>> {
    let (run, mut bench, mut subjects) = (executor.run, executor.bench_for(section), Vec::new());
    let choices = Vec::from_iter(entry.plans.iter().filter_map(|plan| section.choice(plan)));
    for &choice in &choices {
        let program = bench.saved_program(&task.problem, choice)?;
        subjects.extend(program.map(|program| run.learned.subject(program)));
    }
    let is_default = |it: &Subject| task.defaults.first().is_some_and(|default| default.is(&it.program));
    let default = subjects.iter().position(is_default);
    let found = check_key(&mut bench, &run.learned.domain, &task.problem, &mut subjects, default)?;
    run.learned.note_guards(&found, &subjects, &entry.key);

    let mut entry = entry.clone();
    if found.faults.is_empty() && subjects.len() == entry.plans.len() {
        entry.checks = CHECKS;
        return Ok(Some(entry));
    }
    for (index, rejection) in found.faults {
        *entry.rejected.entry(rejection.reason.name().into()).or_default() += 1;
        let program = &subjects[index].program;
        if let Some(candidate) = task.find(&program.recipe.name, &program.params) {
            executor.record_fault(task, &candidate, None, rejection)?;
        }
    }
    reconfirm(executor, task, &entry)
}

/// Repeats a key's final round, among its saved plans, the defaults and whatever else the task has tried.
pub fn reconfirm<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    entry: &Entry,
) -> Result<Option<Entry>> {
    if task.filter.is_some() {
        list_library_kernels(executor, task)?;
    }
    let standing = [&task.defaults[..], &task.incumbents].concat();
    screen_all(executor, task, &standing, entry.plans[0].time_us)?;
    Ok(confirm_key(executor, task, SearchEnd::BudgetSpent, None)?.map(|confirmed| {
        let mut entry = entry.clone();
        (entry.plans, entry.checks) = (confirmed.plans, confirmed.checks);
        (entry.default_us, entry.measured) = (confirmed.default_us, confirmed.measured);
        let newly_failed =
            confirmed.failed_defaults.into_iter().filter(|it| !entry.failed_defaults.contains(it));
        entry.failed_defaults.extend(Vec::from_iter(newly_failed));
        entry
    }))
}

/// Checks and roughly times each of `candidates` that the task has not tried.
pub fn screen_all<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    candidates: &[Candidate<'a>],
    best_us: f64,
) -> Result {
    let new = candidates
        .iter()
        .filter(|it| !task.tried.contains_key(&it.id) && !task.is_blocked(it.source, &it.params));
    let builds =
        Vec::from_iter(new.map(|candidate| (candidate, executor.start_build(&task.problem, candidate))));
    // All builds finish first, since a running compiler would disturb a CPU's times.
    builds.iter().try_for_each(|(_, build)| executor.wait_for_build(build).map(drop))?;
    builds
        .iter()
        .try_for_each(|(candidate, build)| executor.screen(task, candidate, build, Some(best_us)).map(drop))
}
