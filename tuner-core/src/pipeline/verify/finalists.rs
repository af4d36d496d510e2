//! Runs the hard checks on a key's finalists during a tuning run.

use std::collections::BTreeSet;
use std::time::Duration;

use pretune::measure::race::LaneFailure;

use super::check_key;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::pipeline::Task;
use crate::pipeline::executor::Executor;
use crate::problem::Program;

/// The time for a runner-up's repeated launches, if it passed the full repetition on another key.
const SHORT_REPEAT_TIME: Duration = Duration::from_millis(15);

/// The candidates of a final round, by lane.
pub struct Finalists<'f, 'a> {
    pub candidates: &'f [Candidate<'a>],
    pub programs: &'f [Program],
    pub default: Option<usize>,
}

/// Checks the lanes that may win and those that are only runners-up, and returns the faulty ones.
///
/// `verified` has the ids of the candidates that have passed all checks on this key.
pub fn check_finalists<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &Task<'a>,
    &Finalists { candidates, programs, default }: &Finalists<'_, 'a>,
    (leaders, runners_up): (&[usize], &[usize]),
    verified: &mut BTreeSet<String>,
) -> Result<Vec<LaneFailure>> {
    let (learned, mut lanes) = (&executor.run.learned, [leaders, runners_up].concat());
    let is_new = |lane: &usize| !verified.contains(&candidates[*lane].id);
    if !lanes.iter().any(is_new) {
        return Ok(Vec::new());
    }
    // The default always takes part, since it shows which data the op can take.
    lanes.retain(|lane| is_new(lane) || Some(*lane) == default);
    let default = lanes.iter().position(|&lane| Some(lane) == default);
    let mut subjects = Vec::from_iter(lanes.iter().map(|&lane| learned.subject(programs[lane].clone())));
    let may_be_short = |lane: &usize| runners_up.contains(lane) && learned.was_repeated(&candidates[*lane]);
    let is_short = Vec::from_iter(lanes.iter().map(may_be_short));
    for index in (0..lanes.len()).filter(|&index| is_short[index]) {
        subjects[index].repeat_time = SHORT_REPEAT_TIME;
    }
    let mut bench = executor.bench(task.layout());
    let found = check_key(&mut bench, &learned.domain, &task.problem, &mut subjects, default)?;
    learned.note_guards(&found, &subjects, &task.problem.key);

    for (index, &lane) in lanes.iter().enumerate() {
        if !found.faults.contains_key(&index) && !is_short[index] {
            verified.insert(candidates[lane].id.clone());
            learned.note_repeated(&candidates[lane]);
        }
    }
    let failure = |(index, rejection): (usize, _)| LaneFailure { lane: lanes[index], rejection };
    Ok(found.faults.into_iter().map(failure).collect())
}
