//! A tuning run's worker as a [`Workbench`]. It compiles whatever a check needs, and journals each probe.

use std::sync::Arc;

use pretune::measure::{DataKind, Reason, Rejection};
use pretune_schema::results::{Choice, DeviceResults, KernelFormat};
use pretune_schema::{Key, Params};

use super::debug_builds::DebugCompiler;
use super::{Workbench, saved};
use crate::Error;
use crate::builds::Artifact;
use crate::candidate::Candidate;
use crate::digest::digest_of;
use crate::error::Result;
use crate::pipeline::executor::{Executor, program};
use crate::problem::{Problem, Program};
use crate::runner::Runner;
use crate::store::{Outcome, Trial};

pub struct ExecutorBench<'s, 'r, 'a> {
    executor: &'s mut Executor<'r, 'a>,
    layout: Params,
    /// The builds of the programs that were returned. Dropping a build would delete its files.
    builds: Vec<Arc<Artifact>>,
}

impl<'r, 'a> Executor<'r, 'a> {
    /// Returns this worker as a workbench for checks under a layout.
    pub fn bench(&mut self, layout: Params) -> ExecutorBench<'_, 'r, 'a> {
        ExecutorBench { executor: self, layout, builds: Vec::new() }
    }

    /// Returns this worker as a workbench for checks of a device's saved plans.
    pub fn bench_for(&mut self, section: &DeviceResults) -> ExecutorBench<'_, 'r, 'a> {
        self.bench(section.chosen_layout())
    }
}

impl<'a> ExecutorBench<'_, '_, 'a> {
    fn build(&mut self, problem: &Problem, candidate: &Candidate<'a>) -> Result<Result<Program, Rejection>> {
        let artifact = self.executor.wait_for_build(&self.executor.start_build(problem, candidate))?;
        Ok(artifact.inspect(|it| self.builds.push(it.clone())).map(|it| program(candidate, &it)))
    }

    /// Returns a probe's problem id and candidate id in the journal. They differ from the search's, whose
    /// checks are weaker.
    fn journal_names(&self, problem: &Problem, plan: Choice<'_>) -> Option<(String, String)> {
        let id = self.executor.run.workload.id_of(problem).ok()?;
        let code = (&plan.source.recipe, &plan.source.built_from.hash, plan.params, plan.compiled);
        Some((id + "-probe", digest_of(&code)))
    }
}

impl<'a> Workbench<'a> for ExecutorBench<'_, '_, 'a> {
    fn problem(&self, key: &Key, given: &Params) -> Result<Problem> {
        let run = self.executor.run;
        Ok(run.workload.problem(key, &self.layout.with(given), run.saved.as_ref())?.0)
    }

    fn set_up(&mut self, problem: &Problem, baseline: Option<DataKind>) -> Result {
        self.executor.set_up_with(problem, baseline)
    }

    fn runner(&mut self) -> &mut Runner<'a> {
        self.executor.runner
    }

    fn saved_program(&mut self, problem: &Problem, plan: Choice<'_>) -> Result<Result<Program, Rejection>> {
        let run = self.executor.run;
        if let Err(why) = problem.launch(&plan.source.recipe, plan.params, &[]) {
            return Ok(Err(Rejection::new(Reason::Launch, why)));
        }
        // A Rust kernel is saved as its source, and a plan that has just won has no file beside the results yet.
        let is_loadable = |kernel: &pretune_schema::results::SavedKernel| {
            kernel.format != KernelFormat::Rust && plan.section.read_kernel(run.store.path(), kernel).is_ok()
        };
        let count = plan.compiled.map_or(0, |names| names.iter().count());
        if plan.kernels().filter(|kernel| is_loadable(kernel)).count() == count {
            let no_rust = |_: &pretune_schema::PlanLaunch<'_>, _: &_| {
                Err(Error::Setup("a Rust kernel cannot be loaded".into()))
            };
            return saved::program(run.store.path(), &problem.signature, plan, no_rust).map(Ok);
        }
        match run.workload.source(&plan.source.recipe.name) {
            Some(source) => self.build(problem, &Candidate::new(source, plan.params.clone())),
            None => Ok(Err(Rejection::new(Reason::Launch, "its source is not in the spec"))),
        }
    }

    fn default_program(
        &mut self,
        problem: &Problem,
        source: &str,
    ) -> Result<Option<Result<Program, Rejection>>> {
        let source = self.executor.run.workload.source(source);
        let default = source.and_then(|it| Candidate::default_for(it, &problem.scope()));
        default.map(|default| self.build(problem, &default)).transpose()
    }

    fn debug_program(&mut self, problem: &Problem, program: &Program) -> Result<Option<Program>> {
        let run = self.executor.run;
        let Some(source) = run.workload.source(&program.recipe.name) else { return Ok(None) };
        let compiler = DebugCompiler {
            builds: &run.learned.debug_builds,
            options: run.workload.options,
            folder: &run.builds.folder,
            cache: Some(&run.builds.cache),
        };
        compiler.program(problem, program, &source.provenance().options)
    }

    fn recall_probe(&self, problem: &Problem, plan: Choice<'_>) -> Option<Result<f64, Rejection>> {
        let ((problem, candidate), run) = (self.journal_names(problem, plan)?, self.executor.run);
        let trial = run.journal().trials(&problem).find(|trial| trial.candidate == candidate).cloned()?;
        (!trial.needs_longer_timeout(run.workload.options.timeout))
            .then(|| trial.result().map_err(Clone::clone))
    }

    fn record_probe(&self, problem: &Problem, plan: Choice<'_>, outcome: &Result<f64, Rejection>) -> Result {
        let Some((id, candidate)) = self.journal_names(problem, plan) else { return Ok(()) };
        self.executor.run.journal().record(Trial {
            key: problem.key.to_string(),
            source: plan.source.recipe.name.to_string(),
            params: plan.params.clone(),
            outcome: outcome.clone().map_or_else(Outcome::Rejected, Outcome::TimeUs),
            timeout_s: self.executor.run.workload.options.run_timeout().as_secs_f64(),
            problem: id,
            candidate,
            binary: None,
            turn: 0,
        })
    }
}
