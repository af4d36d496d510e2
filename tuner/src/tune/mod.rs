//! Sets a run up: its sources, compilers, workers and files. [`run`] has the pipeline itself.

mod agenda;
mod aside;
mod confirm;
mod cover;
mod crew;
mod defaults;
mod explore;
mod hints;
mod layout;
mod probe;
mod record;
mod report;
mod resume;
mod run;
mod station;
mod task;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use pretune_schema::spec::{Language, Reference};
use pretune_schema::{Map, Spec, Text};

use self::agenda::{Agenda, Kernels};
use self::crew::{first_cause, join};
use self::hints::Hints;
pub use self::report::{Event, Summary};
use self::run::Run;
use self::task::Task;
use crate::Options;
use crate::builds::{Builds, Cache};
use crate::error::Result;
use crate::runner::Runner;
use crate::source::{self, Source};
use crate::store::{Journal, Store};

type Observer<'a> = &'a (dyn Fn(Event<'_>) + Sync);

/// Tunes an op on this machine.
pub struct Tuner<'a> {
    spec: &'a Spec,
    options: Options,
    extra_sources: Vec<&'a dyn Source>,
    observer: Observer<'a>,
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

    /// Reports progress as it happens, from any thread.
    #[must_use]
    pub fn observer(self, observer: Observer<'a>) -> Self {
        Self { observer, ..self }
    }

    /// Does whatever the results at this path still lack, and saves it there key by key.
    ///
    /// There is a summary for each kind of device that took part.
    ///
    /// # Errors
    /// If an input is wrong, the machine lacks something, the reference fails or the run is stopped.
    /// A key on which every candidate fails is no error; see [`Summary::failures`].
    pub fn run(&self, results: &Path) -> Result<Vec<Summary>> {
        // The run halts itself too, on an error or at its end, which must not look like the caller's wish.
        let options = Options { stop: Arc::default(), ..self.options.clone() };
        thread::scope(|scope| {
            let relay = scope.spawn(|| {
                while !options.stop.fetch_or(self.options.stop.load(Ordering::Relaxed), Ordering::Relaxed) {
                    thread::park_timeout(Duration::from_millis(5));
                }
            });
            let _halt = OnDrop(|| {
                options.stop.store(true, Ordering::Relaxed);
                relay.thread().unpark();
            });
            self.set_up(results, &options)
        })
    }

    fn set_up(&self, results: &Path, options: &Options) -> Result<Vec<Summary>> {
        let spec = self.spec;
        let end =
            options.time_limit.and_then(|limit| Instant::now().checked_add(limit - limit / run::COVER_PARTS));
        // A wrong path is worth knowing of even on a machine that cannot tune this op.
        spec.sources.iter().try_for_each(|kernel| source::read_kernel(spec, kernel).map(drop))?;
        let runners =
            Runner::all(spec.sources.iter().any(|source| source.language == Language::Cuda), options)?;

        let built_in =
            |kernel, signature: &_| source::built_in(spec, kernel, signature, &runners[0].hardware, options);
        let own: Vec<_> =
            spec.sources.iter().map(|kernel| built_in(kernel, &spec.signature)).collect::<Result<_>>()?;
        let reference = if let Reference::Kernel(kernel) = &spec.reference {
            Some(built_in(kernel, &spec.signature)?)
        } else {
            None
        };
        let checker = |(output, kernel): (&Text, _)| {
            Ok((output.clone(), built_in(kernel, &spec.signature.for_checker(output))?))
        };
        let checkers: Map<_> = spec.checkers.iter().map(checker).collect::<Result<_>>()?;
        let kernels = Kernels {
            sources: &Vec::from_iter(own.iter().map(Box::as_ref).chain(self.extra_sources.iter().copied())),
            reference: reference.as_deref(),
            checkers: checkers.iter().map(|(output, source)| (output.clone(), source.as_ref())).collect(),
        };

        let store = Store::open(results, &spec.name)?;
        let journal = Mutex::new(Journal::open(&store.journal_folder(), options.refresh)?);
        let cache = Cache::open(
            options.cache_folder.clone().unwrap_or_else(|| store.cache_folder()),
            options.cache_bytes,
        )?;
        let builds = Builds::new(cache, store.build_folder(), &options.stop)?;
        let mut crews = BTreeMap::<_, Vec<_>>::new();
        runners.into_iter().for_each(|runner| crews.entry(runner.hardware.device).or_default().push(runner));

        let run = |mut runners: Vec<_>| {
            let Runner { hardware, .. } = &runners[0];
            let agenda = &Agenda::new(spec, kernels.clone(), hardware.device, store.build_folder(), options)?;
            let known = store.load(&hardware.device)?;
            let (saved, hints) =
                (known.on(&hardware.device).cloned(), Mutex::new(Hints::new(&known, &hardware.device)));
            let (observer, hardware) = (self.observer, hardware.clone());
            Run {
                agenda,
                observer,
                hardware,
                saved,
                builds: &builds,
                store: &store,
                journal: &journal,
                hints,
                end,
            }
            .finish(&mut runners)
        };
        let summaries = thread::scope(|scope| {
            let _close = OnDrop(|| builds.close());
            (0..options.compilers()).for_each(|_| _ = scope.spawn(|| builds.serve()));
            let start = |runners| scope.spawn(|| run(runners).inspect_err(|_| builds.close()));
            first_cause(Vec::from_iter(crews.into_values().map(start)).into_iter().map(join))
        })?;
        if summaries.iter().all(|summary| summary.postponed == 0) {
            journal.into_inner().unwrap_or_else(PoisonError::into_inner).finish()?;
        }
        store.tidy().map(|()| summaries)
    }
}

/// Lets other threads go even if this one panics, since a scope waits for them.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
