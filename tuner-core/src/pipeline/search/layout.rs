//! Chooses the one layout that all keys share.

use pretune_schema::Params;
use pretune_schema::results::SavedLayout;

use super::one_key::search_key;
use crate::Error;
use crate::error::Result;
use crate::pipeline::enumerate::resume::task_for;
use crate::pipeline::executor::Executor;
use crate::pipeline::save::four_digits;
use crate::pipeline::workers::distribute;
use crate::pipeline::{Event, Run};
use crate::runner::Runner;

/// A new layout must cost less than this fraction of the current one, since a change means repacking data.
const MARGIN: f64 = 0.98;

/// Searches every key under every layout, and chooses the layout with the least mean time, weighted by
/// frequency.
pub fn choose_layout<'a>(run: &Run<'_, 'a>, runners: &mut [Runner<'a>]) -> Result<Option<SavedLayout>> {
    let (spec, refresh) = (run.workload.spec, run.workload.options.refresh);
    if spec.signature.layout.is_empty() {
        return Ok(None);
    }
    let (layouts, digest) = (spec.signature.layout.combinations(), run.workload.layout_digest()?);
    let saved = run.saved.as_ref().and_then(|saved| saved.layout.clone());
    if saved.as_ref().is_some_and(|saved| saved.covers == digest && !refresh) {
        return Ok(saved);
    }
    if let [only] = &layouts[..] {
        return Ok(Some(SavedLayout { chosen: only.clone(), costs: Vec::new(), covers: digest }));
    }
    let (mut costs, mut causes) = (Vec::new(), String::new());
    for (turn, layout) in layouts.iter().enumerate() {
        (run.observer)(Event::Layout { layout });
        match cost_of(run, layout, runners, layouts.len() - turn)? {
            Ok(cost) => costs.push((layout.clone(), four_digits(cost))),
            Err(cause) => causes += &format!("\n{layout}: {cause}"),
        }
    }
    let current = saved.map_or_else(|| spec.signature.default_layout(), |saved| saved.chosen);
    let chosen = cheapest(&costs, &current)
        .ok_or_else(|| Error::Setup(format!("no layout serves every key{causes}")))?;
    Ok(Some(SavedLayout { chosen: chosen.clone(), costs, covers: digest }))
}

/// Returns the weighted mean of the keys' best times, or why a key has no plan. Time is reserved for `passes`
/// further passes over all keys.
fn cost_of<'a>(
    run: &Run<'_, 'a>,
    layout: &Params,
    runners: &mut [Runner<'a>],
    passes: usize,
) -> Result<Result<f64, String>> {
    let frequencies = &run.workload.spec.frequencies;
    let best = |executor: &mut Executor<'_, 'a>, &index: &usize, deadline| {
        let mut task = task_for(run, &run.workload.spec.keys[index], layout)?;
        search_key(executor, &mut task, deadline)?;
        let best = task.times().map(|(_, time)| frequencies[index] * time).reduce(f64::min);
        Ok(best.ok_or_else(|| format!("{} has no plan: {}", task.problem.key, task.why_no_plan())))
    };
    let indices = Vec::from_iter(0..frequencies.len());
    let costs = distribute(run, runners, (&indices, passes * indices.len(), run.end), best, |costs| {
        Ok(Vec::from_iter(costs))
    })?;
    if costs.len() < indices.len() {
        return Err(Error::Setup(
            "the time ran out before a layout was chosen; the same command goes on from here".into(),
        ));
    }
    let total: Result<f64, _> = costs.into_iter().sum();
    Ok(total.map(|total| total / frequencies.iter().sum::<f64>().max(f64::MIN_POSITIVE)))
}

fn cheapest<'a>(costs: &'a [(Params, f64)], current: &Params) -> Option<&'a Params> {
    let weighted = |(layout, cost): &(Params, f64)| {
        (if layout == current { cost * MARGIN } else { *cost }, layout != current)
    };
    let order = |a: &&_, b: &&_| weighted(a).partial_cmp(&weighted(b)).unwrap_or(std::cmp::Ordering::Equal);
    costs.iter().min_by(order).map(|(layout, _)| layout)
}

#[cfg(test)]
mod tests {
    use pretune_schema::Value;

    use super::*;

    #[test]
    fn the_standing_layout_yields_only_to_one_that_is_clearly_cheaper() {
        let page = |size| Params::from_iter([("PAGE", Value::Int(size))]);
        let costs = [(page(16), 10.0), (page(32), 9.9), (page(64), 11.0)];
        assert_eq!(
            [16, 64, 128].map(|current| cheapest(&costs, &page(current)).cloned()),
            [16, 32, 32].map(|size| Some(page(size)))
        );
    }
}
