//! Sets a run up: its sources, compilers, workers and files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use pretune_schema::Spec;
use pretune_schema::spec::Language;

use super::agenda::Agenda;
use super::crew::{first_cause, join};
use super::hints::Hints;
use super::roster::Roster;
use super::run::{COVER_PARTS, Run};
use super::verify::Learned;
use super::{OnDrop, Tuner};
use crate::Options;
use crate::builds::{Builds, Cache};
use crate::error::Result;
use crate::runner::Runner;
use crate::source;
use crate::store::{Journal, Store};

pub struct Shop<'a> {
    tuner: &'a Tuner<'a>,
    spec: &'a Spec,
    options: &'a Options,
    runners: Vec<Runner<'a>>,
    roster: Roster<'a>,
    store: Store,
    journal: Mutex<Journal>,
    /// When the time for searching is over.
    end: Option<Instant>,
}

impl<'a> Shop<'a> {
    pub fn open(tuner: &'a Tuner<'a>, spec: &'a Spec, results: &Path, options: &'a Options) -> Result<Self> {
        let end =
            options.time_limit.and_then(|limit| Instant::now().checked_add(limit - limit / COVER_PARTS));
        // A wrong path is worth knowing of even on a machine that cannot tune this op.
        let whole = spec.sources.iter().filter(|source| source.launches.is_empty());
        let mut kernels = whole.chain(spec.sources.iter().flat_map(|source| &source.launches));
        kernels.try_for_each(|kernel| source::read_kernel(spec, kernel).map(drop))?;
        let mut runners =
            Runner::all(spec.sources.iter().any(|source| source.language == Language::Cuda), options)?;
        runners.iter_mut().for_each(|runner| runner.hardware.note_library(spec.signature.library.as_ref()));
        let roster = Roster::new(spec, &tuner.extra_sources, &runners[0].hardware, options)?;
        let store = match options.shard {
            Some(shard) => Store::open_shard(results, shard, &spec.name, tuner.digest_of_work())?,
            None => Store::open(results, &spec.name)?,
        };
        store.seed(results, &runners.iter().map(|it| it.hardware.device).collect(), &spec.keys)?;
        let journal = Mutex::new(Journal::open(&store.journal_folder(), options.refresh)?);
        Ok(Self { tuner, spec, options, runners, roster, store, journal, end })
    }

    /// Does some work on each kind of device, all at once, while the compilers serve.
    pub fn on_each_device<T: Send>(
        &mut self,
        work: impl for<'r> Fn(&Run<'_, 'r>, &mut [Runner<'r>]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut crews = BTreeMap::<_, Vec<_>>::new();
        self.runners
            .drain(..)
            .for_each(|runner| crews.entry(runner.hardware.device).or_default().push(runner));
        let Self { tuner, spec, options, end, ref roster, ref store, ref journal, .. } = *self;
        let kernels = &roster.kernels();
        let cache = Cache::open(
            options.cache_folder.clone().unwrap_or_else(|| store.cache_folder()),
            options.cache_bytes,
        )?;
        let builds = &Builds::new(cache, store.build_folder(), &options.stop)?;
        let run = |mut runners: Vec<_>| {
            let Runner { hardware, .. } = &runners[0];
            let (device, hardware) = (hardware.device, hardware.clone());
            let agenda = &Agenda::new(spec, kernels, tuner.filter, device, store.build_folder(), options)?;
            let known = store.load(&device)?;
            let (saved, hints) = (known.on(&device).cloned(), Mutex::new(Hints::new(&known, &device)));
            let (observer, absences, learned) = (tuner.observer, &roster.absences, Learned::default());
            work(
                &Run {
                    agenda,
                    observer,
                    hardware,
                    saved,
                    builds,
                    store,
                    journal,
                    hints,
                    learned,
                    absences,
                    end,
                },
                &mut runners,
            )
        };
        thread::scope(|scope| {
            let _close = OnDrop(|| builds.close());
            (0..options.compilers()).for_each(|_| _ = scope.spawn(|| builds.serve()));
            let start = |runners| scope.spawn(|| run(runners).inspect_err(|_| builds.close()));
            first_cause(Vec::from_iter(crews.into_values().map(start)).into_iter().map(join))
        })
    }

    pub fn close(self, is_finished: bool) -> Result {
        if is_finished {
            self.journal.into_inner().unwrap_or_else(PoisonError::into_inner).finish()?;
        }
        self.store.tidy()
    }
}
