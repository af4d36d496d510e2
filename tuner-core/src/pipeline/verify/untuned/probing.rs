//! Runs plans on keys that were not tuned: checks each there, on hostile data too, and times it against the default.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use pretune::Device;
use pretune::measure::{DataKind, Findings, REPEAT_TIME, Reason, Rejection};
use pretune_schema::results::{self, Choice, DeviceResults, SavedReference};
use pretune_schema::{Expr, FillSpec, Key, Params, Scope, Signature, Spread};

use super::conditions::volume;
use super::probe_keys::ProbeFamily;
use crate::Error;
use crate::error::Result;
use crate::pipeline::Run;
use crate::pipeline::verify::{Domain, Workbench, debug_builds};
use crate::pipeline::workers::on_each;
use crate::problem::{Problem, Program, total_bytes};
use crate::runner::Runner;

/// A probe may be this many times as large as the largest tuned key, in bytes and in the product of its sizes.
const GROWTH: usize = 2;
/// A probe within these limits is allowed however small the tuned keys are.
const SMALL_BYTES: usize = 128 << 20;
const SMALL_VOLUME: usize = 1 << 26;
/// A probe that exceeds this size or this time gets only the hostile data that depends most on size.
const THOROUGH_BYTES: usize = 16 << 20;
const THOROUGH_TIME: Duration = Duration::from_secs(1);
/// How many times rounder sizes are tried where the reference fails.
const RETRIES: usize = 6;

/// What a probe showed of a plan.
#[derive(Clone, Debug)]
pub enum ProbeOutcome {
    Passed,
    /// The plan is correct, but should not be predicted there: it loses to the default, or only just misses
    /// the tolerance.
    Worse(String),
    Failed(Rejection),
    /// The data or the reference outputs could not be made, or the default cannot take some data at this size.
    Unprobed(String),
    /// The device refused the plan, or the output proves nothing, or the op has no such call.
    Inconclusive,
}

/// A plan that serves untuned keys, and what is known of it.
pub struct ProbedPlan<'s> {
    pub choice: Choice<'s>,
    pub learned: Vec<Expr>,
    /// The optional buffers and scalars that its probes use, if it serves none of the tuned calls.
    pub given: Params,
    /// The keys that its probes start from, if those are not the tuned ones.
    pub families: Option<Vec<ProbeFamily>>,
    pub outcomes: BTreeMap<Key, ProbeOutcome>,
}

/// The plans to run on one untuned call.
pub struct Probe<'s> {
    pub key: Key,
    pub given: Params,
    pub plans: Vec<Choice<'s>>,
    /// Whether to use every kind of hostile data, as is needed when a learned guard will depend on the
    /// outcome.
    pub is_thorough: bool,
}

/// Chooses and runs the probes of a device's plans.
pub struct Prober<'s> {
    pub section: &'s DeviceResults,
    pub signature: Signature,
    pub domain: &'s Domain,
    families: Vec<ProbeFamily>,
    defaults: Vec<Choice<'s>>,
    /// The most bytes and the greatest volume of any tuned key.
    most_bytes: usize,
    most_volume: usize,
}

/// Whether an op's data exists only for its own keys.
pub fn has_fixed_data(section: &DeviceResults) -> bool {
    let has_a_program = matches!(section.data, Some(pretune_schema::DataSource::Program { .. }));
    let is_fixed =
        |fill: &FillSpec| matches!(fill, FillSpec::Npy(_)) || (*fill == FillSpec::Data && !has_a_program);
    section.signature().buffers().any(|buffer| is_fixed(&buffer.fill))
        || matches!(section.reference, SavedReference::Npy(_))
        || (section.reference == SavedReference::Data && !has_a_program)
}

impl<'s> Prober<'s> {
    pub fn new(section: &'s DeviceResults, domain: &'s Domain) -> Self {
        let (signature, mut by_kinds) = (section.signature(), BTreeMap::<_, Vec<_>>::new());
        let keys = || section.entries.iter().map(|entry| &entry.key);
        for key in keys() {
            let kinds = key.only(|name| signature.kinds.get(name).is_some());
            by_kinds.entry(kinds).or_default().push(key.clone());
        }
        let mut defaults = results::defaults(&[section]);
        defaults.retain(|default| default.runs_on(&section.device));
        let families = by_kinds.into_values().map(ProbeFamily::new).collect();
        let most_volume = keys().map(volume).max().unwrap_or(0);
        let mut prober = Self { section, signature, domain, families, defaults, most_bytes: 0, most_volume };
        prober.most_bytes = keys().filter_map(|key| prober.bytes(key)).max().unwrap_or(0);
        prober
    }

    /// Returns a plan with its learned guards and no outcomes yet.
    pub fn plan(&self, choice: Choice<'s>) -> ProbedPlan<'s> {
        let learned = self.section.learned_guards(&choice.source.recipe.name, choice.params);
        ProbedPlan { choice, learned, given: Params::default(), families: None, outcomes: BTreeMap::new() }
    }

    pub fn families<'p>(&'p self, plan: &'p ProbedPlan<'_>) -> &'p [ProbeFamily] {
        plan.families.as_ref().unwrap_or(&self.families)
    }

    /// Returns a key's problem. An untuned key borrows the lengths of its data files from the first entry.
    pub fn outline(&self, key: &Key, given: &Params) -> Problem {
        let entry = self.section.entry(key).or(self.section.entries.first());
        Problem {
            signature: self.signature.clone(),
            key: key.clone(),
            given: entry.map_or_else(|| given.clone(), |entry| entry.lens.with(given)),
            device: self.section.device,
            cold: Vec::new(),
            method: pretune::measure::Method::default(),
            spread: None,
        }
    }

    fn call(&self, key: &Key, given: &Params) -> Scope {
        match given.is_empty() {
            true => self.section.scope(&self.signature, key),
            false => self.outline(key, given).scope(),
        }
    }

    /// Returns the total size of a key's buffers, or `None` if the op has no such call.
    fn bytes(&self, key: &Key) -> Option<usize> {
        self.outline(key, &Params::default()).operands().ok().map(|mut operands| total_bytes(&mut operands))
    }

    /// Whether a key is small enough to be probed.
    pub fn fits(&self, key: &Key) -> bool {
        volume(key) <= self.most_volume.saturating_mul(GROWTH).max(SMALL_VOLUME)
            && self
                .bytes(key)
                .is_some_and(|bytes| bytes <= self.most_bytes.saturating_mul(GROWTH).max(SMALL_BYTES))
    }

    /// Whether a table would let a plan serve a call.
    pub fn admits(&self, plan: &ProbedPlan<'_>, key: &Key, given: &Params) -> bool {
        let call = self.call(key, given);
        plan.learned.iter().all(|guard| guard.holds(&call))
            && plan.choice.admit(&self.signature, &call).is_ok()
    }

    /// Returns the plan that serves a call without tuning.
    fn default_for(&self, key: &Key, given: &Params) -> Option<Choice<'s>> {
        self.defaults.iter().copied().find(|&default| self.admits(&self.plan(default), key, given))
    }

    /// Returns the keys that a plan has yet to be probed on, and the keys in the predictor's range that are
    /// too large to probe.
    fn keys_for(&self, plan: &ProbedPlan<'_>) -> (BTreeSet<Key>, Vec<Key>) {
        let (mut keys, mut too_large) = (BTreeSet::new(), Vec::new());
        let admits = |key: &Key| self.admits(plan, key, &plan.given);
        let has_a_reference =
            |key: &Key| !matches!(plan.outcomes.get(key), Some(ProbeOutcome::Unprobed(_))) && admits(key);
        for family in self.families(plan).iter().filter(|_| !has_fixed_data(self.section)) {
            let Some(base) = family.tuned.iter().find(|key| admits(key)) else { continue };
            keys.extend(family.tails(base, &has_a_reference));
            keys.extend(family.corners(base, &admits, &|key| self.fits(key)));
            too_large.push(family.farthest(base, &admits));
        }
        too_large.extend(keys.iter().cloned());
        too_large.retain(|key| !self.fits(key) && self.bytes(key).is_some());
        keys.retain(|key| {
            self.fits(key) && !plan.outcomes.contains_key(key) && self.section.entry(key).is_none()
        });
        (keys, too_large)
    }

    /// Probes plans on all keys that are chosen for them. `execute` must return the result of [`Prober::run`]
    /// for each probe.
    pub fn probe_all(
        &self,
        plans: &mut [&mut ProbedPlan<'s>],
        mut execute: impl FnMut(&[Probe<'s>]) -> Result<Vec<Vec<ProbeOutcome>>>,
    ) -> Result {
        let mut open = Vec::from_iter(0..plans.len());
        for _ in 0..=RETRIES {
            let mut by_call = BTreeMap::<_, Vec<usize>>::new();
            for index in std::mem::take(&mut open) {
                let (keys, too_large) = self.keys_for(plans[index]);
                keys.into_iter().for_each(|key| {
                    by_call.entry((key, plans[index].given.clone())).or_default().push(index)
                });
                let unprobed = |key| (key, ProbeOutcome::Unprobed("it is too large to be probed".into()));
                plans[index].outcomes.extend(too_large.into_iter().map(unprobed));
            }
            let probe = |((key, given), indices): (&(Key, Params), &Vec<usize>)| Probe {
                key: key.clone(),
                given: given.clone(),
                plans: indices.iter().map(|&index| plans[index].choice).collect(),
                is_thorough: false,
            };
            let outcomes = execute(&Vec::from_iter(by_call.iter().map(probe)))?;
            for (((key, _), indices), outcomes) in by_call.into_iter().zip(outcomes) {
                for (index, outcome) in indices.into_iter().zip(outcomes) {
                    if matches!(outcome, ProbeOutcome::Unprobed(_)) && !open.contains(&index) {
                        open.push(index);
                    }
                    plans[index].outcomes.insert(key.clone(), outcome);
                }
            }
        }
        Ok(())
    }

    /// Distributes probes among the workers, and returns the result of [`Prober::run`] for each.
    pub fn run_each<'a>(
        &self,
        run: &Run<'_, 'a>,
        runners: &mut [Runner<'a>],
        probes: &[Probe<'_>],
    ) -> Result<Vec<Vec<ProbeOutcome>>> {
        run.workload.expect(probes.iter().map(|probe| &probe.key), &self.section.chosen_layout());
        on_each(run, runners, probes, |executor, probe| {
            self.run(&mut executor.bench_for(self.section), probe)
        })
    }

    /// Runs a probe, and returns an outcome for each of its plans.
    pub fn run<'a>(&self, bench: &mut impl Workbench<'a>, probe: &Probe<'_>) -> Result<Vec<ProbeOutcome>> {
        let mut outcomes = self.run_on(bench, probe, None)?;
        for spread in Spread::OTHERS.into_iter().filter(|_| self.signature.has_a_split()) {
            for (outcome, other) in outcomes.iter_mut().zip(self.run_on(bench, probe, Some(spread))?) {
                match (&*outcome, other) {
                    (ProbeOutcome::Failed(_), _) => {}
                    (_, ProbeOutcome::Failed(why)) => {
                        *outcome = ProbeOutcome::Failed(why.under(format_args!("with {spread}")));
                    }
                    (ProbeOutcome::Passed, ProbeOutcome::Worse(why)) => {
                        *outcome = ProbeOutcome::Worse(format!("with {spread}, {why}"));
                    }
                    _ => {}
                }
            }
        }
        Ok(outcomes)
    }

    /// Runs a probe with the op's splits divided in one way.
    fn run_on<'a>(
        &self,
        bench: &mut impl Workbench<'a>,
        probe: &Probe<'_>,
        spread: Option<Spread>,
    ) -> Result<Vec<ProbeOutcome>> {
        let default = self.default_for(&probe.key, &probe.given);
        let is_the_default = |plan: &Choice<'_>| default.is_some_and(|it| is_same_build(it, *plan));
        let lanes = Vec::from_iter(
            default.into_iter().chain(probe.plans.iter().copied().filter(|it| !is_the_default(it))),
        );
        let times = bench.problem(&probe.key, &probe.given).and_then(|it| {
            self.measure(bench, &Problem { spread, ..it }, (&lanes, default.is_some()), probe.is_thorough)
        });
        let unprobed = |why: String| Ok(vec![ProbeOutcome::Unprobed(why); probe.plans.len()]);
        let times = match times {
            Err(Error::Reference { rejection, .. }) => {
                return unprobed(format!("the reference fails: {rejection}"));
            }
            Err(Error::Setup(why)) => return unprobed(why),
            Err(Error::Input(why)) => return unprobed(why.to_string()),
            times => times?,
        };
        let default_us = default.and(times[0].as_ref().ok().copied());
        // Times on a CPU are noisier than on a GPU.
        let margin = if matches!(self.section.device, Device::Cpu(_)) { 1.15 } else { 1.05 };
        let outcome = |plan: &Choice<'_>| {
            let lane = lanes.iter().position(|&lane| is_same_build(lane, *plan)).unwrap_or(0);
            match &times[lane] {
                Ok(time) => match default_us.filter(|default| *time > margin * default) {
                    Some(default) => ProbeOutcome::Worse(format!(
                        "it takes {:.2} times as long as the default",
                        time / default
                    )),
                    None => ProbeOutcome::Passed,
                },
                // On a key larger than any tuned one, a time-out may only mean that the plan is slow.
                Err(why)
                    if why.marginal
                        || (why.reason == Reason::Timeout && volume(&probe.key) > self.most_volume) =>
                {
                    ProbeOutcome::Worse(why.to_string())
                }
                Err(why) if why.is_fault() => ProbeOutcome::Failed(why.clone()),
                Err(why) if why.reason == Reason::OutOfMemory => ProbeOutcome::Unprobed(why.to_string()),
                Err(_) => ProbeOutcome::Inconclusive,
            }
        };
        Ok(probe.plans.iter().map(outcome).collect())
    }

    /// Whether a plan stays correct on a key over many launches.
    pub fn passes_repeatedly<'a>(
        &self,
        bench: &mut impl Workbench<'a>,
        plan: &ProbedPlan<'_>,
        key: &Key,
    ) -> Result<bool> {
        let problem = bench.problem(key, &plan.given)?;
        let Ok(program) = bench.saved_program(&problem, plan.choice)? else { return Ok(true) };
        bench.set_up(&problem, None)?;
        Ok(!bench.runner().repeat(&program, REPEAT_TIME)?.is_err_and(|why| why.is_fault() && !why.marginal))
    }

    /// Returns each plan's time or failure on a problem. With `has_default`, the first plan is the default.
    fn measure<'a>(
        &self,
        bench: &mut impl Workbench<'a>,
        problem: &Problem,
        (plans, has_default): (&[Choice<'_>], bool),
        is_thorough: bool,
    ) -> Result<Vec<Result<f64, Rejection>>> {
        let recall =
            |&plan: &Choice<'_>| bench.recall_probe(problem, plan).filter(|it| it.is_err() || !is_thorough);
        let recalled = Vec::from_iter(plans.iter().map(recall));
        if let Some(all) = recalled.iter().cloned().collect() {
            return Ok(all);
        }
        // Compilers would disturb a CPU's times, so all are built first.
        let programs: Vec<_> =
            plans.iter().map(|&plan| bench.saved_program(problem, plan)).collect::<Result<_>>()?;
        bench.set_up(problem, None)?;
        let mut times: Vec<Result<f64, Rejection>> = Vec::new();
        for (program, recalled) in programs.iter().zip(&recalled) {
            let default_us = times.first().filter(|_| has_default).and_then(|it| it.as_ref().ok().copied());
            times.push(match (program, recalled) {
                (_, Some(recalled)) => recalled.clone(),
                (Err(rejection), None) => Err(rejection.clone()),
                (Ok(program), None) => match bench.runner().screen(program.clone(), default_us) {
                    // Such an output cannot show that a plan is right, but it can show that one is wrong.
                    Err(Error::NoEvidence { why, .. }) => bench
                        .runner()
                        .check(program, None, &[])?
                        .and(Err(Rejection::new(Reason::Launch, why))),
                    screened => screened?,
                },
            });
        }

        let is_open =
            |&lane: &usize| times[lane].is_ok() && (recalled[lane].is_none() || (has_default && lane == 0));
        let lanes = Vec::from_iter((0..plans.len()).filter(is_open));
        let passed = Vec::from_iter(lanes.iter().flat_map(|&lane| &programs[lane]));
        // The default took this data on the tuned keys. It may excuse a failure only on a larger key, where a sum may
        // outgrow its type.
        let may_excuse = has_default && volume(&problem.key) > self.most_volume;
        let default = lanes.first().filter(|&&lane| may_excuse && lane == 0).copied();
        let found = self.check_hostile_data(bench.runner(), problem, (&passed, default), is_thorough)?;
        // No plan was held to that data, so a pass here would be false evidence for a guard or a prediction.
        if let Some(data) = found.excused.filter(|_| !found.faults.contains_key(&0)) {
            return Err(Error::Setup(format!("the default fails with {data}")));
        }
        found.faults.into_iter().for_each(|(index, why)| times[lanes[index]] = Err(why));
        for (&lane, program) in lanes.iter().zip(passed) {
            if times[lane].is_ok()
                && let Some(why) = debug_builds::find_fault(bench, problem, program)?
            {
                times[lane] = Err(why);
            }
        }

        for lane in (0..plans.len()).filter(|&lane| recalled[lane].is_none()) {
            bench.record_probe(problem, plans[lane], &times[lane])?;
        }
        Ok(times)
    }

    /// Checks programs on as many kinds of hostile data as the probe's size and time allow.
    fn check_hostile_data(
        &self,
        runner: &mut Runner<'_>,
        problem: &Problem,
        (programs, default): (&[&Program], Option<usize>),
        is_thorough: bool,
    ) -> Result<Findings> {
        let started = Instant::now();
        let is_large = self.bytes(&problem.key).is_none_or(|bytes| bytes > THOROUGH_BYTES);
        let wanted = |data: DataKind| {
            let has_time = !is_large && started.elapsed() < THOROUGH_TIME;
            let is_due = match data {
                DataKind::UpperHalf | DataKind::Outliers { rows: 0, far: false, .. } => true,
                // Padding with zeros spoils a maximum, and a longer sum overflows sooner.
                DataKind::FarNegative | DataKind::LowerHalf | DataKind::LargeIntegers => has_time,
                _ => data.has_near_outliers() && has_time,
            };
            !programs.is_empty() && !self.domain.excludes(data) && (is_due || is_thorough)
        };
        // Data that the default fails on at an untuned size says nothing of the op's domain, so it is not recorded.
        Domain::default().check(runner, problem, (programs, default), &wanted)
    }
}

pub fn is_same_build(a: Choice<'_>, b: Choice<'_>) -> bool {
    (&a.source.recipe.name, a.params, a.compiled) == (&b.source.recipe.name, b.params, b.compiled)
}
