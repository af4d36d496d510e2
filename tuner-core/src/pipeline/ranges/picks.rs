//! Asks cuBLASLt where its first pick changes along a range. That takes about 0.2 ms a size, far less than a sample.
//!
//! cuDNN is not asked, since it must build a plan to answer.

use std::collections::BTreeMap;

use pretune::library::Library;
use pretune_schema::Params;
use pretune_schema::results::DeviceResults;

use super::survey::Survey;
use crate::Error;
use crate::error::Result;
use crate::pipeline::executor::Executor;
use crate::pipeline::handicap::kernels_of_library;
use crate::pipeline::workers::on_each;
use crate::pipeline::{Event, Run};
use crate::runner::Runner;
use crate::worker::Request;

/// Tells each survey the library's picks.
pub fn note_picks<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    section: &DeviceResults,
    surveys: &mut [Survey<'a>],
) -> Result {
    let spec = run.workload.spec;
    if spec.signature.library.as_ref().and_then(|it| it.library()) != Some(Library::CublasLt) {
        return Ok(());
    }
    let picks = on_each(run, runners, surveys, |executor, survey| match ask(executor, section, survey) {
        // The samples report a key that cannot be set up.
        Err(Error::Input(_) | Error::Setup(_) | Error::Reference { .. }) => Ok(Vec::new()),
        picks => picks,
    })?;
    for (survey, picks) in surveys.iter_mut().zip(picks) {
        let mut numbers = BTreeMap::new();
        let numbered = Vec::from_iter(picks.iter().map(|(size, settings)| {
            let next = numbers.len() as u64;
            (*size, *numbers.entry(settings).or_insert(next))
        }));
        survey.curve.note_picks(&numbered);
        survey.kernels_of_default.extend(picks.iter().map(|(size, it)| (*size, kernels_of_library(it))));
        if !picks.is_empty() {
            (run.observer)(Event::Picks { first: &survey.keys.from, kernels: numbers.len() });
        }
    }
    Ok(())
}

/// Returns ascending sizes of a range, each with the settings of the library's pick.
fn ask(
    executor: &mut Executor<'_, '_>,
    section: &DeviceResults,
    survey: &Survey<'_>,
) -> Result<Vec<(usize, Params)>> {
    let workload = executor.run.workload;
    let sizes = survey.runnable_sizes(workload.spec);
    let keys = Vec::from_iter(sizes.iter().map(|&size| survey.keys.at(size)));
    let Some(largest) = keys.last() else { return Ok(Vec::new()) };
    let (problem, ..) = workload.problem(largest, &section.chosen_layout(), None)?;
    let Some(library) = executor.first_pick(&problem) else { return Ok(Vec::new()) };
    let Ok(program) = executor.program(&problem, &library)? else { return Ok(Vec::new()) };
    executor.set_up(&problem)?;
    let picks = executor.runner.list(&Request::PickEach(program, keys))?.unwrap_or_default();
    Ok(sizes.into_iter().zip(picks).map(|(size, pick)| (size, pick.settings)).collect())
}
