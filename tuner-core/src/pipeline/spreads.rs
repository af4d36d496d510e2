//! Keeps plans out of the final round if they lose to the default when an op's groups are divided in another way.
//!
//! The search ranks candidates on one uneven split. A table cannot tell splits apart, so its plan must suit them all.

use std::collections::{BTreeMap, BTreeSet};

use pretune::Device;

use super::Task;
use super::executor::{Executor, program};
use crate::candidate::Candidate;
use crate::error::Result;
use crate::problem::Problem;

/// The leaders are tried this many at a time, until this many have passed.
const BATCH: usize = 8;

/// What is known of a key's candidates on the other spreads, by their ids.
#[derive(Default)]
pub struct SpreadVerdicts(BTreeMap<String, bool>);

impl SpreadVerdicts {
    /// Whether a candidate may be a finalist.
    pub fn admits(&self, task: &Task<'_>, candidate: &Candidate<'_>) -> bool {
        !task.problem.signature.has_a_split()
            || task.working_default().is_none_or(|default| default.id == candidate.id)
            || self.0.get(&candidate.id) == Some(&true)
    }

    /// Tries the saved plans and then the leaders, until enough have passed for a final round. A candidate that is wrong on
    /// some spread is rejected.
    pub fn extend<'a>(&mut self, executor: &mut Executor<'_, 'a>, task: &mut Task<'a>) -> Result {
        while let Some(default) =
            task.working_default().filter(|_| task.problem.signature.has_a_split()).cloned()
        {
            let leaders = Vec::from_iter(task.leaders().into_iter().map(|(it, _)| it));
            let passed = leaders.iter().filter(|it| self.0.get(&it.id) == Some(&true)).count();
            let rivals = leaders.iter().copied().take_while(|it| passed < BATCH && it.id != default.id);
            let saved = task.incumbents.iter().filter(|saved| leaders.iter().any(|it| it.id == saved.id));
            let mut seen = BTreeSet::from([&default.id]);
            let open = saved.chain(rivals).filter(|it| !self.0.contains_key(&it.id) && seen.insert(&it.id));
            let mut batch = Vec::from_iter(open.take(BATCH).cloned());
            if batch.is_empty() {
                break;
            }
            self.0.extend(batch.iter().map(|it| (it.id.clone(), false)));
            for (variant, _) in Vec::from_iter(task.problem.with_other_spreads()) {
                batch = survivors(executor, task, &variant, &default, batch)?;
            }
            self.0.extend(batch.into_iter().map(|it| (it.id, true)));
        }
        Ok(())
    }
}

/// Returns the candidates that are right on a variant of the task's problem, and no slower there than the default.
fn survivors<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    variant: &Problem,
    default: &Candidate<'a>,
    candidates: Vec<Candidate<'a>>,
) -> Result<Vec<Candidate<'a>>> {
    if candidates.is_empty() {
        return Ok(candidates);
    }
    // These times are rough, and noisier on a CPU.
    let margin = if matches!(variant.device, Device::Cpu(_)) { 1.15 } else { 1.02 };
    let mut time = |candidate: &Candidate<'a>, default_us| -> Result<Option<f64>> {
        let Ok(artifact) = executor.wait_for_build(&executor.start_build(variant, candidate))? else {
            return Ok(None);
        };
        executor.set_up(variant)?;
        match executor.runner.screen(program(candidate, &artifact), default_us)? {
            Err(why) if why.is_fault() => {
                let (binary, spread) =
                    (task.tried[&candidate.id].1.binary.clone(), variant.spread.unwrap_or_default());
                executor
                    .record_fault(task, candidate, binary, why.under(format_args!("with {spread}")))
                    .map(|()| None)
            }
            outcome => Ok(outcome.ok()),
        }
    };
    let (default_us, mut survivors) = (time(default, None)?, Vec::new());
    for candidate in candidates {
        if time(&candidate, default_us)?.is_some_and(|time| default_us.is_none_or(|it| time <= margin * it)) {
            survivors.push(candidate);
        }
    }
    Ok(survivors)
}
