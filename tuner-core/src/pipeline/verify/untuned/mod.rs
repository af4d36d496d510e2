//! Decides which untuned keys each plan may serve, from probes and from its failures on tuned keys.
//!
//! | step | takes | gives |
//! |---|---|---|
//! | [`probing`] | the plans that serve untuned keys | how each does on the sizes from [`probe_keys`] |
//! | [`defaults`] | the builds that no tuned key ran | a call that verifies each, or none |
//! | [`intervals`] | a range | the probes of its plans |
//! | [`stand_in`] | defaults that all have guards | a plan to probe for the calls that they exclude |
//! | [`learn`] | a plan that failed somewhere | the [`conditions`] that explain it, or none |

mod conditions;
pub mod defaults;
pub mod intervals;
mod learn;
mod probe_keys;
pub mod probing;
mod stand_in;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use pretune::measure::{Reason, Rejection};
use pretune_schema::results::{Build, Choice, DeviceResults, Restriction, Unsound};
use pretune_schema::{Key, Params, Text, plan_id};

use self::conditions::{Condition, avoid, volume};
use self::defaults::{defaults_to_verify, is_kept, is_portable};
use self::learn::{Outcomes, ProbeRegion};
pub use self::probing::has_fixed_data;
use self::probing::{Probe, ProbeOutcome, ProbedPlan, Prober};
use crate::error::Result;
use crate::pipeline::executor::Executor;
use crate::pipeline::workers::on_each;
use crate::pipeline::{Event, Run};
use crate::runner::Runner;

/// Up to this many of a plan's failures are reproduced by probes before a condition is sought.
const REPRODUCED: usize = 8;

/// A plan's failure on a tuned key.
pub struct KnownFailure {
    pub source: Text,
    pub params: Params,
    pub key: Key,
    pub rejection: Rejection,
}

/// A plan that the predictor would like to use.
pub struct Predicted {
    pub build: Arc<Build>,
    /// The tuned keys on which it does not lose to the default.
    pub fast_on: Vec<Key>,
}

/// What the probes on a device found.
#[derive(Default)]
pub struct SizeFindings {
    /// The guards that keep plans from the calls on which they fail.
    pub restrictions: Vec<Restriction>,
    /// The guards that keep the predictor from keys on which a plan is slow or unverified.
    pub limits: Vec<Restriction>,
    /// The plans whose only failures are time-outs or may be rounding.
    pub unsound: Vec<Unsound>,
    /// The ids of the plans whose failures one of the restrictions accounts for.
    explained: BTreeSet<String>,
    /// The builds of defaults that no call could verify.
    pub unverified: Vec<Build>,
    /// The plan for the calls that no default takes, if one passed its probes.
    pub stand_in: Option<Build>,
}

impl SizeFindings {
    /// Records the restrictions and the unsound plans in a section. Returns whether any restriction is new.
    pub fn record(&self, section: &mut DeviceResults) -> bool {
        let known = section.restrictions.len();
        self.restrictions.iter().for_each(|restriction| section.restrict(restriction.clone()));
        let is_explained = |plan: &Unsound| self.explained.contains(&plan_id(&plan.source, &plan.params));
        section.unsound.retain(|plan| !is_explained(plan));
        self.unsound.iter().for_each(|plan| section.mark_unsound(plan.clone()));
        // A default with a new guard may need a stand-in.
        if section.restrictions[known..].iter().any(|it| section.is_a_default(&it.source, &it.params)) {
            section.probed.iter_mut().for_each(|probed| probed.covers.clear());
        }
        section.restrictions.len() > known
    }
}

/// Returns the failures that the results record without a journal: those of defaults, and those that live
/// tuners found.
pub fn failures_on_record(section: &DeviceResults) -> Vec<KnownFailure> {
    let (signature, mut failures) = (section.signature(), Vec::new());
    let mut note = |source: &Text, params: Params, key: &Key, why: &str| {
        let rejection = Rejection::new(Reason::WrongOutput, why);
        failures.push(KnownFailure { source: source.clone(), params, key: key.clone(), rejection });
    };
    let of_entries = section.entries.iter().map(|it| (&it.key, &it.failed_defaults));
    for (key, sources) in of_entries.chain(section.failures.iter().map(|it| (&it.key, &it.failed_defaults))) {
        for recipe in sources.iter().filter_map(|name| Some(&section.source(name)?.recipe)) {
            if let Some(params) = recipe.default_for(&section.scope(&signature, key)) {
                note(&recipe.name, params, key, "an earlier run rejected it");
            }
        }
    }
    for Unsound { source, params, key, .. } in &section.unsound {
        key.iter().for_each(|key| note(source, params.clone(), key, "a live tuner rejected it"));
    }
    failures
}

fn is_plan(choice: Choice<'_>, source: &str, params: &Params) -> bool {
    *choice.source.recipe.name == *source && choice.params == params
}

fn restriction(plan: Choice<'_>, conditions: Option<Vec<Condition>>, case: String) -> Restriction {
    let (source, params) = (plan.source.recipe.name.clone(), plan.params.clone());
    match conditions {
        Some(conditions) => {
            Restriction::new(source, params, conditions.iter().map(Condition::expr).collect(), case)
        }
        None => Restriction::ban(source, params, case),
    }
}

impl ProbedPlan<'_> {
    fn first_failure(&self) -> Option<(&Key, &Rejection)> {
        self.outcomes.iter().find_map(|(key, outcome)| match outcome {
            ProbeOutcome::Failed(why) => Some((key, why)),
            _ => None,
        })
    }

    fn was_right_somewhere(&self) -> bool {
        self.outcomes.values().any(|outcome| outcome.is_right() == Some(true))
    }
}

impl ProbeOutcome {
    /// Whether the plan was right, if that is known.
    fn is_right(&self) -> Option<bool> {
        match self {
            Self::Passed | Self::Worse(_) => Some(true),
            Self::Failed(_) => Some(false),
            Self::Unprobed(_) | Self::Inconclusive => None,
        }
    }
}

/// Probes the plans that serve untuned keys, and looks for a condition that explains each failure.
pub fn verify_sizes<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    section: &DeviceResults,
    mut predicted: Vec<Predicted>,
    failures: &[KnownFailure],
) -> Result<SizeFindings> {
    let (prober, mut findings) = (Prober::new(section, &run.learned.domain), SizeFindings::default());
    let is_probed = section.is_probed();
    if let Some(probed) = section.probed.as_ref().filter(|_| is_probed) {
        // The earlier probes still apply, so only the plans that are new to the cover need probing.
        let (plans, limits) =
            section.prediction.as_ref().map(|it| (&it.plans[..], &it.limits[..])).unwrap_or_default();
        (findings.unverified, findings.limits) = (probed.unverified.clone(), limits.to_vec());
        findings.stand_in = probed.stand_in.clone();
        predicted.retain(|Predicted { build, .. }| {
            !plans.contains(build) && !limits.iter().any(|it| it.is_for(&build.source, &build.params))
        });
    }
    let to_probe =
        predicted.iter().filter_map(|it| Some((prober.plan(section.choice(&it.build)?), &it.fast_on)));
    let (mut plans, fast_on): (Vec<_>, Vec<_>) = to_probe.unzip();
    (run.observer)(Event::Probing { plans: plans.len() });
    let defaults =
        if is_probed { Vec::new() } else { verify_defaults(run, runners, &prober, &mut findings)? };
    let stand_in = if is_probed { None } else { stand_in::choose(run, section) };
    let as_a_default = stand_in.and_then(|build| section.choice(build)).map(|choice| prober.plan(choice));
    for plan in defaults.into_iter().chain(as_a_default).chain(suspects(&prober, failures, !is_probed)) {
        let is_listed = |it: &ProbedPlan<'_>| {
            is_plan(it.choice, &plan.choice.source.recipe.name, plan.choice.params)
                && (it.choice.when.is_none() || it.choice.when == plan.choice.when)
        };
        match plans.iter_mut().find(|it| is_listed(it) && it.given == plan.given) {
            Some(listed) => listed.outcomes.extend(plan.outcomes),
            None => plans.push(plan),
        }
    }
    findings.unsound = note_failures(&prober, failures, &mut plans);

    prober.probe_all(&mut Vec::from_iter(&mut plans), |probes| prober.run_each(run, runners, probes))?;
    if let Some(build) = stand_in
        && let Some(plan) = plans.iter_mut().find(|it| is_plan(it.choice, &build.source, &build.params))
    {
        let has_passed = stand_in::passes(&prober, plan, |probes| prober.run_each(run, runners, probes))?;
        findings.stand_in = has_passed.then(|| Build::clone(build));
    }

    let failed = Vec::from_iter(plans.iter().filter_map(|plan| Some((plan, plan.first_failure()?))));
    findings.restrictions.extend(on_each(run, runners, &failed, |executor, &(plan, (key, why))| {
        let mut learned =
            restriction(plan.choice, explain(executor, &prober, plan)?, format!("on {key}: {why}"));
        learned.key = Some(key.clone());
        Ok(learned)
    })?);
    let explained = failed.iter().map(|(plan, _)| plan.choice);
    findings.explained.extend(explained.map(|it| plan_id(&it.source.recipe.name, it.params)));
    let limits = plans.iter().zip(&fast_on).filter_map(|(plan, fast_on)| limit(&prober, plan, fast_on));
    findings.limits.extend(limits);
    Ok(findings)
}

/// Runs the hard checks on each build of a default that no tuned key has checked. Returns the builds to
/// probe.
fn verify_defaults<'a, 's>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    prober: &Prober<'s>,
    findings: &mut SizeFindings,
) -> Result<Vec<ProbedPlan<'s>>> {
    let (section, mut to_probe) = (prober.section, Vec::new());
    let is_banned = |it: &Choice<'_>| section.is_banned(&it.source.recipe.name, it.params);
    let builds = Vec::from_iter(defaults_to_verify(section).into_iter().filter(|it| !is_banned(it)));
    let check = |executor: &mut Executor<'_, 'a>, &build: &Choice<'s>| {
        let mut plan = prober.plan(build);
        let checked = match prober.find_call(&mut plan) {
            Some(key) if is_kept(section, build) => Some((key, Ok(Vec::new()))),
            Some(key) => {
                prober.check_build(&mut executor.bench_for(section), &plan, &key)?.map(|it| (key, it))
            }
            None => None,
        };
        Ok((plan, checked))
    };
    for (mut plan, checked) in on_each(run, runners, &builds, check)? {
        let (Choice { source, params, compiled, .. }, is_portable) = (plan.choice, is_portable(plan.choice));
        let unverified = Build {
            source: source.recipe.name.clone(),
            params: params.clone(),
            kernel: compiled.filter(|_| is_portable).cloned(),
        };
        match checked {
            Some((_, Ok(needs))) => findings.restrictions.extend(needs),
            Some((key, Err(why))) if why.is_fault() && !is_portable => {
                if !why.is_in_doubt() {
                    plan.outcomes.insert(key, ProbeOutcome::Failed(why));
                }
            }
            _ => {
                findings.unverified.push(unverified);
                continue;
            }
        }
        to_probe.extend((!is_portable).then_some(plan));
    }
    Ok(to_probe)
}

/// Returns the saved plans with a failure that no guard explains yet. Plans that are never predicted are
/// skipped.
fn suspects<'s>(prober: &Prober<'s>, failures: &[KnownFailure], with_unsound: bool) -> Vec<ProbedPlan<'s>> {
    let (section, mut seen) = (prober.section, BTreeSet::new());
    let is_open = |it: &&KnownFailure| {
        let call = LazyCell::new(|| section.scope(&prober.signature, &it.key));
        !it.rejection.is_in_doubt()
            && section.restrictions_on(&it.source, &it.params).all(|restriction| restriction.admits(&call))
    };
    let failed = BTreeSet::from_iter(failures.iter().filter(is_open).map(|it| (&it.source, &it.params)));
    let is_suspect =
        |it: &&Build| (with_unsound && section.is_unsound(it)) || failed.contains(&(&it.source, &it.params));
    let builds = section.builds().map(|it| &**it).filter(is_suspect).filter(|it| seen.insert(it.id()));
    let choices =
        builds.filter_map(|build| section.choice(build)).filter(|it| it.source.recipe.may_be_predicted());
    choices.map(|choice| prober.plan(choice)).collect()
}

/// Adds to each plan's outcomes the failures that no learned guard explains yet. Returns as unsound the saved
/// plans for whose failures no guard is sought.
fn note_failures(
    prober: &Prober<'_>,
    failures: &[KnownFailure],
    plans: &mut [ProbedPlan<'_>],
) -> Vec<Unsound> {
    let (section, mut unsound) = (prober.section, Vec::<Unsound>::new());
    let saved = BTreeSet::from_iter(section.builds().map(|it| (&it.source, &it.params)));
    for KnownFailure { source, params, key, rejection } in failures {
        let Some(of_the_source) = section.source(source) else { continue };
        if rejection.is_in_doubt() || !of_the_source.recipe.may_be_predicted() {
            // A default is not marked unsound, since its entry records whether the failure counts against it.
            let is_default = section.is_a_default(source, params);
            let (source, params, case) = (source.clone(), params.clone(), format!("on {key}: {rejection}"));
            let is_of_interest = saved.contains(&(&source, &params)) && !is_default;
            unsound.extend(is_of_interest.then_some(Unsound { source, params, case, key: None }));
            continue;
        }
        for plan in plans.iter_mut().filter(|plan| is_plan(plan.choice, source, params)) {
            if prober.admits(plan, key, &Params::default()) {
                plan.outcomes.insert(key.clone(), ProbeOutcome::Failed(rejection.clone()));
            }
        }
    }
    unsound
}

/// Looks for conditions under which a plan that has failed is correct. Returns `None` if none can be
/// confirmed.
fn explain(
    executor: &mut Executor<'_, '_>,
    prober: &Prober<'_>,
    plan: &ProbedPlan<'_>,
) -> Result<Option<Vec<Condition>>> {
    // With no probes, nothing could confirm a condition.
    if has_fixed_data(prober.section) {
        return Ok(None);
    }
    let keeps = |entry: &&pretune_schema::results::Entry| {
        entry.plans.iter().any(|it| is_plan(plan.choice, &it.source, &it.params))
    };
    let tuned = prober.section.entries.iter().filter(keeps).map(|entry| (entry.key.clone(), Some(true)));
    let mut outcomes: Outcomes =
        tuned.chain(plan.outcomes.iter().map(|(key, outcome)| (key.clone(), outcome.is_right()))).collect();
    // The plan must have passed on a key that its probes start from. Passes on probes alone may be chance,
    // and some condition fits any few keys.
    let mut bases = prober.families(plan).iter().flat_map(|family| &family.tuned);
    if !bases.any(|key| outcomes.get(key).map_or(plan.families.is_some(), |it| *it == Some(true))) {
        return Ok(None);
    }
    let (admits, fits) = (&|key: &Key| prober.admits(plan, key, &plan.given), &|key: &Key| prober.fits(key));
    let mut bench = executor.bench_for(prober.section);
    let mut probe = |key: &Key| {
        let (key, given) = (key.clone(), plan.given.clone());
        let probe = Probe { key, given, plans: vec![plan.choice], is_thorough: true };
        Ok(prober.run(&mut bench, &probe)?.first().and_then(ProbeOutcome::is_right))
    };
    // If a probe cannot reproduce a fault on the key that showed it, as with a data race, the fault may occur
    // anywhere.
    for (key, _) in
        plan.outcomes.iter().filter(|(key, it)| it.is_right() == Some(false) && fits(key)).take(REPRODUCED)
    {
        if probe(key)? == Some(true) {
            return Ok(None);
        }
    }
    let region = ProbeRegion { families: prober.families(plan), admits, fits };
    let Some(conditions) = region.learn(&mut outcomes, probe)? else { return Ok(None) };

    // A data race that often fails outside the conditions may still fail now and then inside them.
    outcomes.retain(|key, it| *it == Some(true) && conditions.iter().all(|it| it.holds(key)));
    let mut inside = Vec::from_iter(outcomes.keys().filter(|key| prober.section.entry(key).is_none()));
    inside.sort_by_key(|key| volume(key));
    for key in [inside.get(inside.len() / 2), inside.last()].into_iter().flatten() {
        if !prober.passes_repeatedly(&mut bench, plan, key)? {
            return Ok(None);
        }
    }
    Ok(Some(conditions))
}

/// Returns a limit that keeps the predictor from choosing a plan for keys like those on which it was slow or
/// could not be probed.
fn limit(prober: &Prober<'_>, plan: &ProbedPlan<'_>, fast_on: &[Key]) -> Option<Restriction> {
    if !plan.was_right_somewhere() {
        return Some(restriction(plan.choice, None, "it could not be probed on any untuned key".into()));
    }
    let is_in_range = |key: &Key| prober.families(plan).iter().any(|family| family.is_in_range(key));
    let passed = plan.outcomes.iter().filter(|(_, outcome)| matches!(outcome, ProbeOutcome::Passed));
    let good = Vec::from_iter(passed.map(|(key, _)| key).chain(fast_on));
    let bad = Vec::from_iter(plan.outcomes.iter().filter_map(|(key, outcome)| match outcome {
        ProbeOutcome::Worse(why) | ProbeOutcome::Unprobed(why) if is_in_range(key) => Some((key, why)),
        _ => None,
    }));
    let case =
        bad.first().map(|(key, why)| format!("on {key}: {}", why.lines().next().unwrap_or_default()))?;
    Some(restriction(plan.choice, avoid(&good, &Vec::from_iter(bad.iter().map(|(key, _)| *key))), case))
}
