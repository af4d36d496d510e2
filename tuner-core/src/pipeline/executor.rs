//! Builds candidates, runs them on one worker, and records their outcomes in the journal.

use std::sync::Arc;

use pretune::library::Exclusion;
use pretune::measure::{DataKind, Reason, Rejection};
use pretune_schema::library::LibraryOp;
use pretune_schema::{Map, Recipe};

use super::{Run, Task};
use crate::Error;
use crate::builds::{Artifact, PendingBuild, Platform};
use crate::candidate::Candidate;
use crate::digest::digest_of;
use crate::error::Result;
use crate::problem::{KeyLaunches, Problem, Program};
use crate::runner::Runner;
use crate::source::{Built, Source};
use crate::store::{Outcome, Trial};
use crate::worker::{KeySetup, anchor};

/// One worker, with access to the run's compilers and journal.
pub struct Executor<'r, 'a> {
    pub run: &'r Run<'r, 'a>,
    pub runner: &'r mut Runner<'a>,
    /// A digest of the runner's current problem, and the builds of its reference and checkers, whose files
    /// must stay.
    current: (String, Vec<Arc<Artifact>>),
}

/// A candidate's pending build, or the reason why it is not worth compiling for its problem.
pub type StartedBuild = Result<PendingBuild, Rejection>;

pub fn program(candidate: &Candidate<'_>, artifact: &Artifact) -> Program {
    Program {
        codes: artifact.codes.clone(),
        recipe: candidate.source.recipe().clone(),
        params: candidate.params.clone(),
    }
}

fn launches(problem: &Problem, candidate: &Candidate<'_>, codes: &[Built]) -> Result<KeyLaunches, Rejection> {
    problem
        .launch(candidate.source.recipe(), &candidate.params, codes)
        .map_err(|why| Rejection::new(Reason::Launch, why))
}

/// Evaluates a candidate's launches, and rejects it if it needs more workspace than the op's policy allows.
fn permitted_launches(
    problem: &Problem,
    candidate: &Candidate<'_>,
    codes: &[Built],
) -> Result<KeyLaunches, Rejection> {
    let launches = launches(problem, candidate, codes)?;
    match (&problem.signature.library, launches.workspace_bytes()) {
        (&Some(LibraryOp { workspace_bytes: most, .. }), needed)
            if needed > most && !candidate.source.limits_its_workspace() =>
        {
            Err(Rejection::new(Reason::Policy, Exclusion::Workspace { needed, most }.to_string()))
        }
        _ => Ok(launches),
    }
}

impl<'r, 'a> Executor<'r, 'a> {
    pub fn new(run: &'r Run<'r, 'a>, runner: &'r mut Runner<'a>) -> Self {
        Self { run, runner, current: Default::default() }
    }

    /// Starts a candidate's build, unless its launch or the op's policy already rules it out.
    pub fn start_build(&self, problem: &Problem, candidate: &Candidate<'a>) -> StartedBuild {
        permitted_launches(problem, candidate, &[])?;
        let is_the_anchor = || self.first_pick(problem).is_some_and(|anchor| anchor.id == candidate.id);
        if problem.signature.is_batch_invariant() && anchor::data_sets(problem).is_none() && !is_the_anchor()
        {
            return Err(Rejection::new(
                Reason::Policy,
                "the output is too small to show that its bits are the default's",
            ));
        }
        Ok(self.run.builds.request(candidate, Platform::Native(problem.device)))
    }

    pub fn wait_for_build(&self, build: &StartedBuild) -> Result<Result<Arc<Artifact>, Rejection>> {
        match build {
            Ok(pending) => self.run.builds.wait(pending),
            Err(rejection) => Ok(Err(rejection.clone())),
        }
    }

    /// Builds a candidate and returns its program. The build's files are not kept, so this is only for
    /// library calls.
    pub fn program(
        &self,
        problem: &Problem,
        candidate: &Candidate<'a>,
    ) -> Result<Result<Program, Rejection>> {
        Ok(self
            .wait_for_build(&self.start_build(problem, candidate))?
            .map(|artifact| program(candidate, &artifact)))
    }

    /// Returns the candidate that leaves the choice to the library. All candidates of a batch-invariant op must match its output
    /// bit for bit.
    pub fn first_pick(&self, problem: &Problem) -> Option<Candidate<'a>> {
        let &library = self.run.workload.sources.iter().find(|it| it.recipe().names_kernels())?;
        Candidate::default_for(library, &problem.scope())
    }

    fn anchor(&self, problem: &Problem) -> Result<Option<Program>> {
        if !problem.signature.is_batch_invariant() {
            return Ok(None);
        }
        let built = self.first_pick(problem).map(|it| self.program(problem, &it)).transpose()?;
        let anchor = built.and_then(Result::ok);
        anchor.map(Some).ok_or_else(|| {
            Error::Setup(format!("batch-invariance rests on cuBLASLt, which cannot run {} here", problem.key))
        })
    }

    /// Starts the builds of a problem's reference and checkers. The builds are kept until the result is
    /// dropped.
    pub fn start_reference_builds(&self, problem: &Problem) -> Vec<PendingBuild> {
        let (workload, call) = (self.run.workload, problem.scope());
        let sources = workload.reference.iter().chain(workload.checkers.values());
        let references = sources.filter_map(|&source| Candidate::default_for(source, &call));
        references.map(|it| self.run.builds.request(&it, Platform::Native(problem.device))).collect()
    }

    /// Gives the runner a problem with its data, reference and checkers.
    pub fn set_up(&mut self, problem: &Problem) -> Result {
        self.set_up_with(problem, None)
    }

    /// Like [`Executor::set_up`]. With a `baseline`, the worker uses that kind of data instead of choosing
    /// one.
    pub fn set_up_with(&mut self, problem: &Problem, baseline: Option<DataKind>) -> Result {
        let baseline = baseline.map(DataKind::number);
        let (workload, digest, mut artifacts) =
            (self.run.workload, digest_of(&(problem, baseline)), Vec::new());
        if digest == self.current.0 {
            return Ok(());
        }
        let files = workload.data.files(problem)?;
        let mut build_default =
            |source: &'a dyn Source, problem: &Problem| -> Result<Result<Program, Rejection>> {
                let Some(default) = Candidate::default_for(source, &problem.scope()) else {
                    return Ok(Err(Rejection::new(Reason::Launch, "it is not for this call or this GPU")));
                };
                // The policy does not bind a reference or a checker.
                let build = launches(problem, &default, &[])
                    .map(|_| self.run.builds.request(&default, Platform::Native(problem.device)));
                let artifact = self.wait_for_build(&build)?;
                Ok(artifact.inspect(|it| artifacts.push(it.clone())).map(|it| program(&default, &it)))
            };
        let failed = |rejection| Error::Reference { key: problem.key.clone(), rejection };
        let reference =
            workload.reference.map(|source| build_default(source, problem)?.map_err(failed)).transpose()?;
        let checkers = workload.checkers.iter().map(|(output, &source)| {
            let failed = |rejection| Error::Setup(format!("the checker of `{output}` failed: {rejection}"));
            Ok((output.clone(), build_default(source, &problem.for_checker(output))?.map_err(failed)?))
        });
        let checkers: Map<_> = checkers.collect::<Result<_>>()?;
        let anchor = self.anchor(problem)?;
        self.runner.set(KeySetup {
            anchor,
            baseline,
            ..KeySetup::new(problem.clone(), files, reference, checkers, workload.options)
        });
        self.current = (digest, artifacts);
        Ok(())
    }

    /// Checks a candidate and estimates its time. If another candidate had the same binary and launch, its
    /// outcome is reused.
    pub fn screen(
        &mut self,
        task: &mut Task<'a>,
        candidate: &Candidate<'a>,
        build: &StartedBuild,
        best_us: Option<f64>,
    ) -> Result<Result<f64, Rejection>> {
        let sized = |artifact: Arc<Artifact>| {
            Ok((permitted_launches(&task.problem, candidate, &artifact.codes)?, artifact))
        };
        let (launches, artifact) = match self.wait_for_build(build)?.and_then(sized) {
            Ok(built) => built,
            Err(rejection) => {
                return self.record(task, candidate, None, Err(rejection.clone())).map(|()| Err(rejection));
            }
        };
        let Recipe { invocation, tolerance, .. } = candidate.source.recipe();
        let binary =
            digest_of(&(&artifact.binary, format!("{launches:?}"), &invocation.constants, tolerance));
        let earlier = task.trial_of_binary(&binary);
        let outcome = match earlier.filter(|it| !it.needs_longer_timeout(self.run.workload.options.timeout)) {
            Some(trial) => trial.result().map_err(Clone::clone),
            None => {
                self.set_up(&task.problem)?;
                self.runner.screen(program(candidate, &artifact), best_us)?
            }
        };
        self.record(task, candidate, Some(binary), outcome.clone()).map(|()| outcome)
    }

    /// Records how a candidate's screening went.
    pub fn record(
        &self,
        task: &mut Task<'a>,
        candidate: &Candidate<'a>,
        binary: Option<String>,
        outcome: Result<f64, Rejection>,
    ) -> Result {
        self.record_as(task, (candidate, candidate.id.clone()), binary, outcome)
    }

    /// Records why a finalist is rejected.
    pub fn record_fault(
        &self,
        task: &mut Task<'a>,
        finalist: &Candidate<'a>,
        binary: Option<String>,
        rejection: Rejection,
    ) -> Result {
        // A time-out is recorded under the plain id, so that a later trial with a longer time-out replaces
        // it.
        let id =
            if rejection.reason == Reason::Timeout { finalist.id.clone() } else { finalist.id_with_guards() };
        self.record_as(task, (finalist, id), binary, Err(rejection))
    }

    fn record_as(
        &self,
        task: &mut Task<'a>,
        (candidate, id): (&Candidate<'a>, String),
        binary: Option<String>,
        outcome: Result<f64, Rejection>,
    ) -> Result {
        let trial = Trial {
            key: task.problem.key.to_string(),
            source: candidate.source.recipe().name.to_string(),
            params: candidate.params.clone(),
            outcome: outcome.map_or_else(Outcome::Rejected, Outcome::TimeUs),
            timeout_s: self.run.workload.options.run_timeout().as_secs_f64(),
            problem: task.problem_id.clone(),
            candidate: id,
            binary,
            turn: task.tried.get(&candidate.id).map_or(task.tried.len(), |(_, earlier)| earlier.turn),
        };
        self.run.journal().record(trial.clone())?;
        task.absorb(candidate.clone(), trial);
        Ok(())
    }
}
