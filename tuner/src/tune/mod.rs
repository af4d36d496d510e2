//! The pipeline: enumerate, compile, verify, time, confirm, save.

mod agenda;
mod confirm;
mod record;
mod report;
mod resume;

use std::path::Path;
use std::time::Instant;

use pretune::measure::{Reason, Rejection};
use pretune_schema::Spec;
use pretune_schema::results::DeviceResults;
use pretune_schema::spec::{Language, Reference};

use self::agenda::{Agenda, Task};
pub use self::report::{Event, Summary};
use crate::builds::{Builds, Candidate};
use crate::error::Result;
use crate::problem::Program;
use crate::runner::Runner;
use crate::source::{self, Source};
use crate::store::{Journal, Outcome, Stage, Store, Trial};
use crate::worker::{Oracle, Setting};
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

        let built_in = |kernel| source::built_in(spec, kernel, hardware, options);
        let own_sources: Vec<_> = spec.sources.iter().map(built_in).collect::<Result<_>>()?;
        let sources: Vec<&dyn Source> =
            own_sources.iter().map(Box::as_ref).chain(self.extra_sources.iter().copied()).collect();
        let reference =
            if let Reference::Kernel(kernel) = &spec.reference { Some(built_in(kernel)?) } else { None };
        let agenda = Agenda::new(spec, &sources, reference.as_deref(), device, options)?;

        let store = Store::open(results, &spec.name)?;
        let saved = store.load(&device)?.on(&device).cloned();
        let journal = Journal::open(&store.journal_folder(), options.refresh)?;
        let builds = Builds::new(store.build_folder(), device, &spec.signature, options)?;
        Run { agenda: &agenda, observer: self.observer, saved, runner, builds, journal, store }.finish()
    }
}

/// A run under way.
struct Run<'a> {
    agenda: &'a Agenda<'a>,
    observer: &'a dyn Fn(Event<'_>),
    /// This device's results as they were at the start.
    saved: Option<DeviceResults>,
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
        let sound = self.sound_kernels();
        let open = self.survey(&sound)?;
        let mut unsaved = Unsaved { section: self.heading(&sound)?, problems: Vec::new() };
        let mut next_save = Instant::now();

        let worked = open.iter().try_for_each(|&place| {
            let task = self.agenda.task(place, self.saved.as_ref());
            self.lay_out(&task)?;
            self.screen(&task)?;
            match self.confirm(&task)? {
                Some(entry) => unsaved.section.entries.push(entry),
                None => unsaved.section.failures.extend(self.failure(&task)),
            }
            unsaved.problems.push(task.problem_id.into());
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

    /// Tells the runner about a key and its reference.
    fn lay_out(&mut self, task: &Task<'_>) -> Result {
        let Agenda { spec, options, reference, .. } = *self.agenda;
        (self.observer)(Event::Started { key: &task.problem.key });
        let oracle = match reference {
            Some(reference) => {
                let failed = |rejection| Error::Reference { key: task.problem.key.clone(), rejection };
                Oracle::Program(self.program(task, &Candidate::default_of(reference))?.map_err(failed)?)
            }
            None => Oracle::Files(self.agenda.reference_files().cloned().unwrap_or_default()),
        };
        self.runner.set(Setting::new(task.problem.clone(), oracle, spec.resolve(""), options));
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
                let outcome = match self.program(task, candidate)? {
                    Ok(program) => self.runner.screen(program, best_us)?,
                    Err(rejection) => Err(rejection),
                };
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

    fn program(&mut self, task: &Task<'_>, candidate: &Candidate<'_>) -> Result<Result<Program, Rejection>> {
        let bind = |built| task.problem.program(candidate.source.recipe(), &candidate.params, &built);
        Ok(self
            .builds
            .get(candidate)?
            .and_then(|built| bind(built).map_err(|why| Rejection::new(Reason::Launch, why))))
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
            problem: task.problem_id.into(),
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
