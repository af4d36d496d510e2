//! The pipeline: enumerate, compile, verify, time, confirm, save.

mod agenda;
mod confirm;
mod defaults;
mod layout;
mod record;
mod report;
mod resume;

use std::path::Path;
use std::time::Instant;

use pretune::measure::{Reason, Rejection};
use pretune_schema::results::DeviceResults;
use pretune_schema::spec::{Language, Reference};
use pretune_schema::{Map, Params, Spec};

use self::agenda::{Agenda, Task};
pub use self::report::{Event, Summary};
use crate::builds::{Builds, Candidate};
use crate::error::Result;
use crate::problem::{Problem, Program, digest_of};
use crate::runner::Runner;
use crate::source::{self, Source};
use crate::store::{Journal, Outcome, Stage, Store, Trial};
use crate::worker::Setting;
use crate::{Error, Options};

/// Tunes an op on this machine.
pub struct Tuner<'a> {
    spec: &'a Spec,
    options: Options,
    extra_sources: Vec<&'a dyn Source>,
    observer: &'a dyn Fn(Event<'_>),
}

impl<'a> Tuner<'a> {
    /// A tuner for a spec, with the default options.
    pub fn new(spec: &'a Spec) -> Self {
        Self { spec, options: Options::default(), extra_sources: Vec::new(), observer: &|_| {} }
    }

    /// Sets the options.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Lets a source of your own compete with those of the spec.
    #[must_use]
    pub fn source(mut self, source: &'a dyn Source) -> Self {
        self.extra_sources.push(source);
        self
    }

    /// Reports progress as it happens.
    #[must_use]
    pub fn observer(self, observer: &'a dyn Fn(Event<'_>)) -> Self {
        Self { observer, ..self }
    }

    /// Does whatever the results at this path still lack, and saves it there key by key.
    ///
    /// # Errors
    /// If an input is wrong, the machine lacks something, the reference fails or the run is stopped.
    /// A key on which every candidate fails is no error; see [`Summary::failures`].
    pub fn run(&self, results: &Path) -> Result<Summary> {
        let (spec, options) = (self.spec, &self.options);
        // A wrong path is worth knowing of even on a machine that cannot tune this op.
        spec.sources.iter().try_for_each(|kernel| source::read_kernel(spec, kernel).map(drop))?;
        let runner =
            Runner::new(spec.sources.iter().any(|source| source.language == Language::Cuda), options)?;
        let (hardware, device) = (&runner.hardware, runner.hardware.device);

        let built_in = |kernel| source::built_in(spec, kernel, &spec.signature, hardware, options);
        let own_sources: Vec<_> = spec.sources.iter().map(built_in).collect::<Result<_>>()?;
        let sources: Vec<&dyn Source> =
            own_sources.iter().map(Box::as_ref).chain(self.extra_sources.iter().copied()).collect();
        let reference =
            if let Reference::Kernel(kernel) = &spec.reference { Some(built_in(kernel)?) } else { None };
        let checker = |(output, kernel): (&pretune_schema::Text, _)| {
            Ok((
                output.clone(),
                source::built_in(spec, kernel, &spec.signature.for_checker(output), hardware, options)?,
            ))
        };
        let own_checkers: Map<_> = spec.checkers.iter().map(checker).collect::<Result<_>>()?;
        let checkers =
            own_checkers.iter().map(|(output, source)| (output.clone(), source.as_ref())).collect();

        let store = Store::open(results, &spec.name)?;
        let agenda = Agenda::new(
            spec,
            &sources,
            reference.as_deref(),
            checkers,
            device,
            store.build_folder(),
            options,
        )?;
        let saved = store.load(&device)?.on(&device).cloned();
        let journal = Journal::open(&store.journal_folder(), options.refresh)?;
        let builds = Builds::new(store.build_folder(), device, &spec.signature, options)?;
        let (layout, laid_out) = Default::default();
        Run {
            agenda: &agenda,
            observer: self.observer,
            saved,
            layout,
            laid_out,
            runner,
            builds,
            journal,
            store,
        }
        .finish()
    }
}

/// A run under way.
struct Run<'a> {
    agenda: &'a Agenda<'a>,
    observer: &'a dyn Fn(Event<'_>),
    /// This device's results as they were at the start.
    saved: Option<DeviceResults>,
    /// The chosen layout.
    layout: Params,
    /// A digest of the problem that the runner has.
    laid_out: String,
    runner: Runner<'a>,
    builds: Builds<'a>,
    journal: Journal,
    store: Store,
}

/// The keys that were confirmed since the last save.
struct Unsaved {
    section: DeviceResults,
    problems: Vec<String>,
}

impl Run<'_> {
    fn finish(mut self) -> Result<Summary> {
        self.require_a_source_for_each_architecture()?;
        let layout = self.choose_layout()?;
        self.layout = layout.as_ref().map(|layout| layout.chosen.clone()).unwrap_or_default();
        let sound = self.sound_kernels();
        let open = self.survey(&sound)?;
        let mut unsaved = Unsaved { section: self.heading(layout, &sound)?, problems: Vec::new() };
        let mut next_save = Instant::now();

        let worked = open.iter().try_for_each(|&place| {
            let task = self.agenda.task(place, &self.layout, self.saved.as_ref())?;
            (self.observer)(Event::Started { key: &task.problem.key });
            self.lay_out(&task.problem)?;
            self.screen(&task)?;
            match self.confirm(&task)? {
                Some(entry) => unsaved.section.entries.push(entry),
                None => unsaved.section.failures.extend(self.failure(&task)),
            }
            unsaved.problems.push(task.problem_id.clone());
            if Instant::now() >= next_save {
                // Saving rewrites the whole file, so with many keys it is held to a tenth of the time.
                let started = Instant::now();
                self.save(&mut unsaved)?;
                next_save = Instant::now() + 9 * started.elapsed();
            }
            Ok(())
        });
        let saved = self.save(&mut unsaved);
        worked.and(saved)?;

        let summary = self.summarise()?;
        if self.saved.is_some() && summary.failures.is_empty() {
            // Even with nothing measured, the op may have moved, or lost a shape or a kernel's file.
            let keys = self.agenda.options.prune.then(|| self.agenda.spec.keys.iter().cloned().collect());
            self.store.save(unsaved.section, Stage::Finished { only: keys.as_ref() })?;
        }
        self.journal.finish()?;
        self.store.tidy()?;
        Ok(summary)
    }

    /// Tells the runner about a problem, its data and what judges it.
    fn lay_out(&mut self, problem: &Problem) -> Result {
        let agenda = self.agenda;
        if std::mem::replace(&mut self.laid_out, digest_of(problem)) == self.laid_out {
            return Ok(());
        }
        let mut judge = |source: &dyn Source, problem: &Problem| {
            let program = match Candidate::default_for(source, &problem.scope()) {
                Some(default) => self.program(problem, &default)?,
                None => Err(Rejection::new(Reason::Launch, "it is not for this call or this GPU")),
            };
            Ok::<_, Error>(program)
        };
        let failed = |rejection| Error::Reference { key: problem.key.clone(), rejection };
        let reference = agenda.reference.map(|source| judge(source, problem)?.map_err(failed)).transpose()?;
        let checkers = agenda.checkers.iter().map(|(output, &source)| {
            let failed = |rejection| Error::Setup(format!("the checker of `{output}` failed: {rejection}"));
            Ok((output.clone(), judge(source, &problem.for_checker(output))?.map_err(failed)?))
        });
        let checkers = checkers.collect::<Result<_>>()?;
        self.runner.set(Setting::new(
            problem.clone(),
            agenda.data.files(problem)?,
            reference,
            checkers,
            agenda.options,
        ));
        Ok(())
    }

    /// Compiles, checks and roughly times each candidate that is new to this key.
    ///
    /// Compiling and timing take turns, so that busy compilers never disturb a sample.
    fn screen(&mut self, task: &Task<'_>) -> Result {
        let mut best_us = self.times(task).map(|(_, time)| time).reduce(f64::min);
        for batch in self.untried(task).chunks(self.builds.batch_size()) {
            let started = Instant::now();
            let count = self.builds.ensure(batch)?;
            (self.observer)(Event::Compiled { count, took: started.elapsed() });
            for candidate in batch {
                let started = Instant::now();
                let outcome = self.trial(&task.problem, candidate, best_us)?;
                best_us = best_us.into_iter().chain(outcome.as_ref().ok().copied()).reduce(f64::min);
                self.note(task, candidate, outcome.clone())?;
                (self.observer)(Event::Screened {
                    plan: &candidate.name(),
                    outcome: &outcome,
                    took: started.elapsed(),
                });
            }
        }
        Ok(())
    }

    fn trial(
        &mut self,
        problem: &Problem,
        candidate: &Candidate<'_>,
        best_us: Option<f64>,
    ) -> Result<Result<f64, Rejection>> {
        match self.program(problem, candidate)? {
            Ok(program) => self.runner.screen(program, best_us),
            Err(rejection) => Ok(Err(rejection)),
        }
    }

    fn program(
        &mut self,
        problem: &Problem,
        candidate: &Candidate<'_>,
    ) -> Result<Result<Program, Rejection>> {
        let (invocation, params) = (candidate.source.recipe().invocation.clone(), candidate.params.clone());
        if let Err(why) = problem.launch(&invocation, &params) {
            return Ok(Err(Rejection::new(Reason::Launch, why)));
        }
        Ok(self.builds.get(candidate)?.map(|built| Program { built, invocation, params }))
    }

    fn note(
        &mut self,
        task: &Task<'_>,
        candidate: &Candidate<'_>,
        outcome: Result<f64, Rejection>,
    ) -> Result {
        self.journal.record(Trial {
            key: task.problem.key.to_string(),
            plan: candidate.name(),
            outcome: outcome.map_or_else(Outcome::Rejected, Outcome::TimeUs),
            timeout_s: self.agenda.options.run_timeout().as_secs_f64(),
            problem: task.problem_id.clone(),
            candidate: candidate.id.clone(),
        })
    }

    fn save(&mut self, Unsaved { section, problems }: &mut Unsaved) -> Result {
        if !(section.entries.is_empty() && section.failures.is_empty()) {
            self.store.save(section.clone(), Stage::Underway)?;
            (section.entries, section.failures) = Default::default();
        }
        problems.drain(..).try_for_each(|problem| self.journal.record_saved(problem))
    }
}
