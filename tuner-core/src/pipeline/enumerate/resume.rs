//! Works out from the results and the journal what is left to do.

use std::collections::BTreeSet;

use pretune_schema::results::Entry;
use pretune_schema::{Key, Params, Text};

use crate::Options;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::options::check_stop;
use crate::pipeline::{Event, Run, Task};
use crate::store::PART_MARK;

/// Returns a key's task, with its trials from the journal.
pub fn task_for<'a>(run: &Run<'_, 'a>, key: &Key, layout: &Params) -> Result<Task<'a>> {
    let mut task = run.workload.task(key, layout, run.saved.as_ref())?;
    recall(run, &mut task);
    Ok(task)
}

/// Adds to a task the journal's trials of its problem. Faults from the hard checks are added last, so they
/// override a pass.
pub fn recall(run: &Run<'_, '_>, task: &mut Task<'_>) {
    let mut faults = Vec::new();
    for trial in run.journal().trials(&task.problem_id) {
        match task.find(&trial.source, &trial.params) {
            Some(it) if it.id == trial.candidate => task.absorb(it, trial.clone()),
            Some(it) if it.id_with_guards() == trial.candidate => faults.push((it, trial.clone())),
            _ => {}
        }
    }
    faults.into_iter().for_each(|(candidate, fault)| task.absorb(candidate, fault));
}

/// Returns those of some keys that have work left, and reports the amount of work to the observer.
pub fn open_keys(
    run: &Run<'_, '_>,
    keys: &[Key],
    layout: &Params,
    intact: &BTreeSet<Text>,
) -> Result<Vec<Key>> {
    let (options, mut open, mut trials) = (run.workload.options, Vec::new(), 0_usize);
    for (index, key) in keys.iter().enumerate() {
        check_stop(&options.stop)?;
        let task = task_for(run, key, layout)?;
        let entry = run.saved.as_ref().and_then(|saved| saved.entry(&task.problem.key));
        if !entry.is_some_and(|entry| is_done(run, &task, entry, intact)) {
            let left = trials_wanted(options, &task).saturating_sub(task.tried.len());
            trials = trials.saturating_add(left.max(required_candidates(options, &task).len()));
            open.push((entry.filter(|it| it.covers.starts_with(&task.context)).map(|it| it.tried), index));
        }
    }
    // With no key left, a range may still need searches and samples.
    if !open.is_empty() || run.unfinished_ranges().next().is_none() {
        (run.observer)(Event::Planned { hardware: &run.hardware, keys: open.len(), trials });
    }
    // Under a time limit, keys with no plan or the fewest trials go first, so that each run helps those that
    // need it most.
    open.sort_by_key(|&(tried, index)| (tried.filter(|_| options.time_limit.is_some()), index));
    Ok(open.into_iter().map(|(_, index)| keys[index].clone()).collect())
}

/// Returns how many candidates the key should have tried in the end, if time allows.
fn trials_wanted(options: &Options, task: &Task<'_>) -> usize {
    let budget = options.candidates();
    let counts = task.sources.iter().map(|&source| {
        task.space(source).count(budget.min(100_000)).filter(|_| source.generators().is_empty())
    });
    counts.sum::<Option<usize>>().map_or(budget, |count| count.min(budget))
}

/// Whether a saved entry leaves this run nothing to do on its key. `intact` names the kernels whose files are
/// unchanged.
fn is_done(run: &Run<'_, '_>, task: &Task<'_>, entry: &Entry, intact: &BTreeSet<Text>) -> bool {
    let options = run.workload.options;
    let had_its_time =
        options.time_per_key.zip(entry.seconds).is_some_and(|(asked, had)| had >= asked.as_secs_f64());
    let is_searched = if entry.covers == task.inputs_digest {
        entry.exhausted || entry.tried >= options.candidates() || had_its_time
    } else if task.inputs_digest.split(PART_MARK).next() == Some(&entry.covers) {
        entry.exhausted || entry.tried >= options.whole_budget() || had_its_time
    } else {
        // The parameters' values have changed, but they may add no candidate that the entry has not tried.
        entry.covers.starts_with(&task.context)
            && entry.tried == task.tried.len()
            && entry.tried >= trials_wanted(options, task)
    };
    let mut kernels = entry.plans.iter().flat_map(|plan| &plan.kernel).flat_map(|names| names.iter());
    is_searched
        && task.filter.is_none()
        && entry.plans.len() == task.incumbents.len()
        && !run.journal().awaits_refresh(&task.problem_id)
        && !task.tried.values().any(|(_, trial)| trial.needs_longer_timeout(options.timeout))
        && kernels.all(|kernel| intact.contains(kernel))
}

/// Returns the candidates to try regardless of the budget: defaults, saved plans, and those that need a
/// longer time-out.
pub fn required_candidates<'a>(options: &Options, task: &Task<'a>) -> Vec<Candidate<'a>> {
    let new = task.defaults.iter().chain(&task.incumbents).filter(|it| !task.tried.contains_key(&it.id));
    let slow = task.tried.values().filter(|(_, trial)| trial.needs_longer_timeout(options.timeout));
    let mut seen = BTreeSet::new();
    new.chain(slow.map(|(it, _)| it)).filter(|candidate| seen.insert(&candidate.id)).cloned().collect()
}
