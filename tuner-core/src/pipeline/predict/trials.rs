//! Times saved plans on keys whose searches did not try them, or that have no search.

use pretune::measure::{Reason, Rejection};
use pretune_schema::Key;
use pretune_schema::results::{Build, Cell, DeviceResults, Entry};

use crate::Error;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::pipeline::enumerate::resume::recall;
use crate::pipeline::executor::Executor;
use crate::pipeline::recheck::{reconfirm, screen_all};
use crate::pipeline::verify::untuned::KnownFailure;
use crate::pipeline::{Event, Run, Task};

/// A plan that takes less than this fraction of the time of a key's winner gets a final round on that key.
const CLEARLY_FASTER: f64 = 0.95;

/// Turns a key's task into one for timing the cover. Its trials are journaled separately, so they use none of
/// the search's budget.
pub fn cover_task<'a>(run: &Run<'_, 'a>, mut task: Task<'a>) -> Task<'a> {
    task.problem_id += "-cover";
    recall(run, &mut task);
    task
}

/// Times plans that the search did not try on this key. Returns a new entry if one of them may beat the
/// winner.
pub fn challenge<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    candidates: &[Candidate<'a>],
    entry: &Entry,
) -> Result<Option<Entry>> {
    let winner_us = task.times().map(|(_, time)| time).fold(entry.plans[0].time_us, f64::min);
    screen_all(executor, task, candidates, winner_us)?;
    if task.times().all(|(_, time)| time >= CLEARLY_FASTER * winner_us) {
        return Ok(None);
    }
    reconfirm(executor, task, entry)
}

/// Returns what a trial shows of a plan on a key.
pub fn cell(outcome: Result<f64, &Rejection>) -> Cell {
    match outcome {
        Ok(time) => Cell::Time(time),
        // A table skips a plan that the device refuses, just as if a guard had failed.
        Err(Rejection { reason: Reason::Launch, .. }) => Cell::Illegal,
        Err(_) => Cell::Failed,
    }
}

/// A plan's cell on a key, and its fault if it showed one.
pub type Outcome = (Cell, Option<KnownFailure>);

/// Checks and roughly times a section's plans on any key, unless the journal has their outcomes. A plan of `None` stands for
/// the key's default.
///
/// All cells are unknown on a key for which the op has no data or no reference.
pub fn time_plans(
    executor: &mut Executor<'_, '_>,
    section: &DeviceResults,
    key: &Key,
    plans: &[Option<&Build>],
) -> Result<Vec<Outcome>> {
    match try_to_time(executor, section, key, plans) {
        Err(
            why @ (Error::Reference { .. } | Error::NoEvidence { .. } | Error::Input(_) | Error::Setup(_)),
        ) => {
            (executor.run.observer)(Event::Skipped { key, why: &why });
            Ok(plans.iter().map(|_| (Cell::Unknown, None)).collect())
        }
        outcomes => outcomes,
    }
}

fn try_to_time(
    executor: &mut Executor<'_, '_>,
    section: &DeviceResults,
    key: &Key,
    plans: &[Option<&Build>],
) -> Result<Vec<Outcome>> {
    let run = executor.run;
    let mut task = cover_task(run, run.workload.task(key, &section.chosen_layout(), Some(section))?);
    let is_admitted = |candidate: &Candidate<'_>| run.learned.admits(candidate, &task.call);
    let candidate = |plan: &Option<&Build>| match *plan {
        None => task.defaults.iter().find(|it| is_admitted(it)).cloned(),
        Some(build) => {
            section.choice(build)?.admit(&run.workload.spec.signature, &task.call).ok()?;
            Some(Candidate::new(run.workload.source(&build.source)?, build.params.clone()))
                .filter(is_admitted)
        }
    };
    let candidates = Vec::from_iter(plans.iter().map(candidate));
    screen_all(executor, &mut task, &Vec::from_iter(candidates.iter().flatten().cloned()), f64::INFINITY)?;

    let outcome = |candidate: Option<Candidate<'_>>| {
        let Some((candidate, trial)) = candidate.and_then(|it| task.tried.get(&it.id)) else {
            return (Cell::Illegal, None);
        };
        let failure = |rejection: &Rejection| KnownFailure {
            source: candidate.source.recipe().name.clone(),
            params: candidate.params.clone(),
            key: key.clone(),
            rejection: rejection.clone(),
        };
        let fault = trial.result().err().filter(|it| it.is_fault_at_run_time());
        (cell(trial.result()), fault.map(failure))
    };
    Ok(candidates.into_iter().map(outcome).collect())
}
