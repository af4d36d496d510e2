//! Checks and roughly times a range's plans at one of its sizes.

use std::time::Instant;

use pretune_schema::results::DeviceResults;

use super::survey::{Request, Survey};
use crate::error::Result;
use crate::pipeline::executor::Executor;
use crate::pipeline::predict::time_plans;
use crate::pipeline::workers::distribute;
use crate::pipeline::{Event, Run};
use crate::runner::Runner;

/// Takes the measurements that the surveys lack of some requests. Returns whether all were begun before `end`.
pub fn measure<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    section: &DeviceResults,
    surveys: &mut [Survey<'a>],
    mut requests: Vec<Request>,
    end: Option<Instant>,
) -> Result<bool> {
    for Request { survey, size, columns } in &mut requests {
        columns.retain(|&column| !surveys[*survey].curve.is_noted(*size, column));
    }
    requests.retain(|request| !request.columns.is_empty());
    let keys = Vec::from_iter(requests.iter().map(|it| surveys[it.survey].keys.at(it.size)));
    run.workload.expect(&keys, &section.chosen_layout());
    let work = |executor: &mut Executor<'_, 'a>, &index: &usize, _| {
        let (Request { survey, columns, .. }, key) = (&requests[index], &keys[index]);
        let plan = |column: &usize| Some(&*surveys[*survey].builds[column.checked_sub(1)?]);
        let outcomes = time_plans(executor, section, key, &Vec::from_iter(columns.iter().map(plan)))?;
        (run.observer)(Event::Sampled { key });
        Ok((index, outcomes))
    };
    let indices = Vec::from_iter(0..requests.len());
    let done = distribute(run, runners, (&indices, 0, end), work, |done| Ok(Vec::from_iter(done)))?;
    let is_finished = done.len() == requests.len();
    for (index, outcomes) in done {
        let (Request { size, columns, .. }, survey) =
            (&requests[index], &mut surveys[requests[index].survey]);
        for (&column, (cell, failure)) in columns.iter().zip(outcomes) {
            survey.note(run.workload.spec, section, *size, column, cell);
            match failure {
                Some(failure) if column > 0 => survey.note_fault(*size, column, failure.rejection),
                of_the_default => survey.failures.extend(of_the_default),
            }
        }
    }
    Ok(is_finished)
}
