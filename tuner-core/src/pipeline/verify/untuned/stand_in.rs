//! Chooses and probes the stand-in: a saved plan that serves the calls which no default may, however slow it is.

use std::collections::BTreeSet;
use std::sync::Arc;

use pretune_schema::results::{self, Build, Choice, DeviceResults};
use pretune_schema::{Key, Params, plan_id};

use super::probing::{Probe, ProbeOutcome, ProbedPlan, Prober, has_fixed_data};
use crate::error::Result;
use crate::pipeline::Run;

/// Returns the text of a plan's guards, the learned ones included.
fn guards(plan: Choice<'_>) -> BTreeSet<String> {
    plan.all_guards().map(|guard| guard.node.to_string()).collect()
}

/// Returns the plan with the fewest guards among those that take calls which no default takes. It has yet to be probed.
pub fn choose<'s>(run: &Run<'_, '_>, section: &'s DeviceResults) -> Option<&'s Arc<Build>> {
    let defaults = results::defaults(&[section]).into_iter().filter(|it| it.runs_on(&section.device));
    let of_the_defaults = BTreeSet::from_iter(defaults.map(guards));
    if has_fixed_data(section) || of_the_defaults.iter().any(BTreeSet::is_empty) {
        return None;
    }
    let mut seen = BTreeSet::new();
    let kept = section.entries.iter().flat_map(|entry| &entry.plans).map(|plan| &plan.build);
    let useful = kept.filter(|it| seen.insert(plan_id(&it.source, &it.params))).filter_map(|build| {
        let Build { source, params, .. } = &**build;
        let is_sound = run.workload.source_for_other_keys(source, params)?.recipe().may_be_predicted()
            && !section.is_unsound(build)
            && !section.is_banned(source, params)
            && !section.is_a_default(source, params);
        let own = guards(section.choice(build)?);
        let takes_more = !of_the_defaults.iter().any(|theirs| theirs.is_subset(&own))
            && (of_the_defaults.is_empty() || of_the_defaults.iter().any(|theirs| theirs.is_superset(&own)));
        (is_sound && takes_more).then_some((own.len(), build))
    });
    useful.min_by_key(|(guards, _)| *guards).map(|(_, build)| build)
}

/// Returns the keys on which a default was seen to fail. The stand-in may share its code, and so its fault.
fn failing_keys(section: &DeviceResults) -> BTreeSet<&Key> {
    let of_defaults = section.restrictions.iter().filter(|it| section.is_a_default(&it.source, &it.params));
    let signature = section.signature();
    of_defaults.filter_map(|it| it.key.as_ref()).filter(|key| signature.fits(key)).collect()
}

/// Adds probes on the [`failing_keys`] to a plan's usual ones, and returns whether it may stand in. `execute` is as for
/// [`Prober::probe_all`].
pub fn passes<'s>(
    prober: &Prober<'s>,
    plan: &mut ProbedPlan<'s>,
    execute: impl FnOnce(&[Probe<'s>]) -> Result<Vec<Vec<ProbeOutcome>>>,
) -> Result<bool> {
    let keys = failing_keys(prober.section).into_iter().filter(|key| prober.admits(plan, key, &plan.given));
    let probe = |key: &Key| Probe {
        key: key.clone(),
        given: Params::default(),
        plans: vec![plan.choice],
        is_thorough: true,
    };
    let probes = Vec::from_iter(keys.map(probe));
    let outcomes = execute(&probes)?.concat();
    let is_right_there = outcomes.iter().all(|outcome| outcome.is_right() == Some(true));
    plan.outcomes.extend(probes.into_iter().map(|probe| probe.key).zip(outcomes));
    Ok(is_right_there && plan.first_failure().is_none() && plan.was_right_somewhere())
}
