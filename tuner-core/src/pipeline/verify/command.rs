//! Checks and times saved plans again on this machine, as `pretune verify` does. It changes no results.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use pretune::Device;
use pretune::measure::race::{self, LaneFailure};
use pretune::measure::{DataKind, Reason, Rejection, Timing};
use pretune_schema::results::{self, Choice, DeviceResults, Entry, Results, SavedReference, SavedSource};
use pretune_schema::{Diagnostic, Key, Params, PlanLaunch, plan_id};

use super::debug_builds::{DebugBuilds, DebugCompiler};
use super::untuned::defaults::{defaults_to_verify, is_kept, is_portable};
use super::untuned::intervals::interval_probes;
use super::untuned::probing::{ProbeOutcome, ProbedPlan, Prober, is_same_build};
use super::{Domain, Subject, Workbench, check_key, saved};
use crate::data::DataSets;
use crate::digest::digest_of;
use crate::error::{At, Result};
use crate::problem::{Problem, Program};
use crate::runner::Runner;
use crate::source::Built;
use crate::source::rust::{RustFile, Rustc};
use crate::worker::KeySetup;
use crate::{Error, Options};

/// A slowdown counts only if this many fresh workers all see it.
const AGREEING_WORKERS: usize = 3;

/// The outcome of verifying a saved plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The key that the plan ran on.
    pub key: Key,
    /// The plan's source and parameters.
    pub plan: String,
    /// The saved time in microseconds, or NaN for a key that was not tuned.
    pub saved_us: f64,
    /// Whether the plan still holds.
    pub verdict: Verdict,
}

/// Whether a saved plan still holds. Times are in microseconds.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// The plan is correct, and not slower than the threshold allows.
    Holds(Timing),
    /// The plan is correct, but it is a winner and has slowed down past the threshold.
    Slower(Timing),
    /// The plan failed a check.
    Rejected(Rejection),
}

/// Runs the tuner's hard checks on this machine's saved plans, and times them with their saved method. Then
/// probes the default and the predicted plans on other keys, and adds a finding for each that fails there.
///
/// It runs the saved kernels, so it needs neither the spec nor NVRTC. A winner is
/// [`Verdict::Slower`] if its whole interval lies over `1 + threshold` times its saved time.
///
/// # Errors
/// If the results are invalid or have nothing for this machine, or the reference fails.
pub fn verify(path: &Path, threshold: f64, options: &Options) -> Result<Vec<Finding>> {
    let results = Results::load(path)?;
    if results.devices.iter().any(DeviceResults::is_imported) {
        return Err(Diagnostic::new(path, "holds imported timings, and no kernels to run", "").into());
    }
    let on_gpu = results.devices.iter().any(|section| matches!(section.device, Device::Cuda(_)));
    let mut runner = Runner::new(on_gpu.then(|| options.gpus.first().copied().unwrap_or(0)), options)?;
    runner.hardware.note_library(results.devices.iter().find_map(|section| section.library.as_ref()));
    let Some(section) = results.on(&runner.hardware.device).filter(|section| !section.entries.is_empty())
    else {
        let message = format!("has no results for {} ({})", runner.hardware.name, runner.hardware.device);
        return Err(Diagnostic::new(path, message, "run `pretune tune` on this machine").into());
    };
    let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
    let (home, outputs) = (section.spec_path(path).with_file_name(""), Some(section.reference.clone()));
    let data = DataSets::new(home, section.data.clone(), outputs, folder.path().into(), options);
    section.kernels.values().try_for_each(|kernel| section.read_kernel(path, kernel).map(drop))?;
    let (domain, folder, (built, debug_builds, set_up)) =
        (&Domain::default(), folder.path(), Default::default());
    let mut verifier = Verifier {
        path,
        section,
        data,
        domain,
        threshold,
        options,
        runner,
        folder,
        built,
        debug_builds,
        set_up,
    };
    let findings = section.entries.iter().map(|entry| verifier.entry(entry));
    let tuned = findings.collect::<Result<Vec<_>>>()?.concat();
    Ok([tuned, verifier.untuned_keys()?].concat())
}

struct Verifier<'a> {
    path: &'a Path,
    section: &'a DeviceResults,
    data: DataSets,
    domain: &'a Domain,
    threshold: f64,
    options: &'a Options,
    runner: Runner<'a>,
    folder: &'a Path,
    /// The compiled Rust kernels, by file name and plan name.
    built: HashMap<(String, String), Built>,
    debug_builds: DebugBuilds,
    /// A digest of the problem that the runner has.
    set_up: String,
}

impl<'a> Workbench<'a> for Verifier<'a> {
    fn problem(&self, key: &Key, given: &Params) -> Result<Problem> {
        let (section, entry) = (self.section, self.section.entry(key));
        let measured = entry.or(section.entries.first()).map(|it| it.measured.clone()).unwrap_or_default();
        let mut problem = Problem {
            spread: None,
            signature: section.signature(),
            key: key.clone(),
            given: given.clone(),
            device: section.device,
            cold: measured.cold,
            method: measured.method,
        };
        let lens = entry.map_or_else(|| self.data.lens(&problem), |entry| Ok(entry.lens.clone()))?;
        problem.given = problem.given.with(&lens);
        Ok(problem)
    }

    fn set_up(&mut self, problem: &Problem, baseline: Option<DataKind>) -> Result {
        let (section, digest) = (self.section, digest_of(&(problem, baseline.map(DataKind::number))));
        if digest == self.set_up {
            return Ok(());
        }
        let reference = match &section.reference {
            SavedReference::Kernel(source) => Some(self.reference_program(problem, source)?),
            _ => None,
        };
        let checker = |(output, source): (&pretune_schema::Text, _)| {
            Ok((output.clone(), self.reference_program(&problem.for_checker(output), source)?))
        };
        let (checkers, files) =
            (section.checkers.iter().map(checker).collect::<Result<_>>()?, self.data.files(problem)?);
        let setting = KeySetup::new(problem.clone(), files, reference, checkers, self.options);
        self.runner.set(KeySetup { baseline: baseline.map(DataKind::number), ..setting });
        self.set_up = digest;
        Ok(())
    }

    fn runner(&mut self) -> &mut Runner<'a> {
        &mut self.runner
    }

    fn saved_program(&mut self, problem: &Problem, plan: Choice<'_>) -> Result<Result<Program, Rejection>> {
        self.program(problem, plan).map(Ok)
    }

    fn default_program(
        &mut self,
        problem: &Problem,
        source: &str,
    ) -> Result<Option<Result<Program, Rejection>>> {
        let default = self.section.source(source).and_then(|source| self.default_of(problem, source));
        default.map(|default| self.saved_program(problem, default)).transpose()
    }

    fn debug_program(&mut self, problem: &Problem, program: &Program) -> Result<Option<Program>> {
        let Some(source) = self.section.source(&program.recipe.name) else { return Ok(None) };
        let compiler = DebugCompiler {
            builds: &self.debug_builds,
            options: self.options,
            folder: self.folder,
            cache: None,
        };
        compiler.program(problem, program, &source.built_from.options)
    }
}

impl<'a> Verifier<'a> {
    /// Gives an entry's plans the hard checks. Returns their programs, and their faults by rank.
    fn check(
        &mut self,
        entry: &Entry,
        problem: &Problem,
    ) -> Result<(Vec<Subject>, BTreeMap<usize, Rejection>)> {
        let section = self.section;
        let (mut subjects, call) = (Vec::new(), problem.scope());
        for choice in entry.plans.iter().filter_map(|plan| section.choice(plan)) {
            let learned = section.learned_guards(&choice.source.recipe.name, choice.params);
            subjects.push(Subject::new(self.program(problem, choice)?, learned));
        }
        let default = section.default_for(&call).and_then(|(source, params)| {
            entry.plans.iter().position(|it| (&it.source, &it.params) == (source, &params))
        });
        let faults = match check_key(self, self.domain, problem, &mut subjects, default) {
            Ok(found) => {
                let unguarded = found.missing_guards.into_iter().map(|it| (it.plan, it.failure));
                found.faults.into_iter().chain(unguarded).collect()
            }
            Err(Error::NoEvidence { why, .. }) => {
                (0..subjects.len()).map(|rank| (rank, Rejection::new(Reason::WrongOutput, &why))).collect()
            }
            Err(error) => return Err(error),
        };
        Ok((subjects, faults))
    }

    /// Checks an entry's plans, times those that pass, and returns a finding for each plan.
    fn entry(&mut self, entry: &Entry) -> Result<Vec<Finding>> {
        let problem = self.problem(&entry.key, &Params::default())?;
        let (subjects, faults) = self.check(entry, &problem)?;
        self.set_up(&problem, None)?;

        let finding = |rank: usize, verdict| {
            let plan = &entry.plans[rank];
            let name = plan_id(&plan.source, &plan.params);
            Finding { key: entry.key.clone(), plan: name, saved_us: plan.time_us, verdict }
        };
        let mut ranks = Vec::from_iter((0..subjects.len()).filter(|rank| !faults.contains_key(rank)));
        let mut programs = Vec::from_iter(ranks.iter().map(|&rank| subjects[rank].program.clone()));
        let rejected = faults.into_iter().map(|(rank, why)| finding(rank, Verdict::Rejected(why)));
        let (mut findings, mut slow_rounds) = (Vec::from_iter(rejected), 0);
        while !ranks.is_empty() {
            let samples = match self.runner.race(&programs)? {
                Ok(round) => [round.round_samples()],
                Err(LaneFailure { lane, rejection }) => {
                    programs.remove(lane);
                    findings.push(finding(ranks.remove(lane), Verdict::Rejected(rejection)));
                    continue;
                }
            };
            let is_slow = |lane: usize| {
                ranks[lane] == 0
                    && race::timing(&samples, lane).low > entry.plans[0].time_us * (1.0 + self.threshold)
            };
            slow_rounds += 1;
            if is_slow(0) && slow_rounds < AGREEING_WORKERS {
                self.runner.restart();
                continue;
            }
            for (lane, &rank) in ranks.iter().enumerate() {
                let verdict = if is_slow(lane) { Verdict::Slower } else { Verdict::Holds };
                findings.push(finding(rank, verdict(race::timing(&samples, lane))));
            }
            break;
        }
        Ok(findings)
    }

    /// Probes the plans that a table uses for untuned keys, and returns the first failure of each.
    fn untuned_keys(&mut self) -> Result<Vec<Finding>> {
        let section = self.section;
        let (prober, served) = (Prober::new(section, self.domain), results::defaults(&[section]));
        let predicted =
            section.prediction.iter().flat_map(|it| &it.plans).filter(|it| !section.is_unsound(it));
        let predicted = predicted.map(|build| &**build).chain(section.stand_in());
        let mut plans =
            Vec::from_iter(predicted.filter_map(|build| Some(prober.plan(section.choice(build)?))));
        for build in defaults_to_verify(section) {
            let mut plan = prober.plan(build);
            let is_served = served.iter().any(|&it| is_same_build(it, build));
            let Some(key) = prober.find_call(&mut plan).filter(|_| is_served) else { continue };
            if !is_kept(section, build)
                && let Some(Err(why)) = prober.check_build(self, &plan, &key)?
            {
                plan.outcomes.extend(why.is_fault().then_some((key, ProbeOutcome::Failed(why))));
            }
            plans.push(plan);
        }
        let mut native = Vec::from_iter(plans.iter_mut().filter(|plan| !is_portable(plan.choice)));
        prober
            .probe_all(&mut native, |probes| probes.iter().map(|probe| prober.run(self, probe)).collect())?;
        for (_, probe) in section.ranges.iter().flat_map(|range| interval_probes(&prober, range)) {
            let mut plan = prober.plan(probe.plans[0]);
            plan.outcomes
                .extend(prober.run(self, &probe)?.into_iter().map(|outcome| (probe.key.clone(), outcome)));
            plans.push(plan);
        }
        let finding = |ProbedPlan { choice, outcomes, .. }: ProbedPlan<'_>| {
            outcomes.into_iter().find_map(|(key, outcome)| {
                let ProbeOutcome::Failed(why) = outcome else { return None };
                let plan = plan_id(&choice.source.recipe.name, choice.params);
                Some(Finding { key, plan, saved_us: f64::NAN, verdict: Verdict::Rejected(why) })
            })
        };
        Ok(plans.into_iter().filter_map(finding).collect())
    }

    fn default_of(&self, problem: &Problem, source: &'a SavedSource) -> Option<Choice<'a>> {
        let (section, call) = (self.section, problem.scope());
        let serves =
            |it: &Choice<'_>| it.runs_on(&section.device) && it.admit(&problem.signature, &call).is_ok();
        section.default_choices(source).find(serves)
    }

    /// Returns the program of a reference or a checker for a problem.
    fn reference_program(&mut self, problem: &Problem, source: &'a SavedSource) -> Result<Program> {
        let missing = || {
            let message = format!("has no `{}` for {}", source.recipe.name, problem.key);
            Diagnostic::new(self.path, message, self.section.retune_advice(self.path))
        };
        self.program(problem, self.default_of(problem, source).ok_or_else(missing)?)
    }

    fn program(&mut self, problem: &Problem, choice: Choice<'_>) -> Result<Program> {
        saved::program(self.path, &problem.signature, choice, |launch, kernel| {
            let plan =
                format!("{} {}", choice.source.recipe.name, plan_id(&launch.recipe.name, &launch.params));
            let name = (kernel.file.to_string(), plan);
            if !self.built.contains_key(&name) {
                self.built.insert(name.clone(), self.build_rust(choice.source, launch, kernel)?);
            }
            Ok(self.built[&name].clone())
        })
    }

    fn build_rust(
        &self,
        source: &SavedSource,
        launch: &PlanLaunch<'_>,
        kernel: &results::SavedKernel,
    ) -> Result<Built> {
        let PlanLaunch { recipe, params, .. } = launch;
        let content = self.section.read_kernel(self.path, kernel)?;
        let shipped = results::kernel_folder(self.path).join(kernel.file.as_str());
        let text = String::from_utf8_lossy(&content).into();
        let file =
            RustFile::of_launch(shipped.display().to_string(), text, launch, &source.built_from.options);
        let folder = tempfile::tempdir_in(self.folder).at(self.folder)?.keep();
        let built = Rustc::find(self.options)?.build(&file, kernel.symbol.clone(), params, &folder)?;
        built.map_err(|rejection| Error::Setup(format!("{}: {rejection}", plan_id(&recipe.name, params))))
    }
}
