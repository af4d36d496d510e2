//! Sets a run up: its sources, compilers, workers and files.

pub mod saved_keys;
mod sources;
pub mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use pretune_schema::{Results, Spec};

use self::saved_keys::with_keys_to_redo;
use self::sources::OpenSources;
use self::workload::Workload;
use crate::builds::{BuildCache, Builds};
use crate::error::Result;
use crate::pipeline::search::hints::Hints;
use crate::pipeline::state::{PREDICTOR_TIME_DIVISOR, Run};
use crate::pipeline::verify::Learned;
use crate::pipeline::workers::{first_cause, join};
use crate::pipeline::{OnDrop, Tuner};
use crate::runner::Runner;
use crate::store::{Journal, Store};
use crate::{Options, source};

/// The workers, sources and files that a run has open.
pub struct Setup<'a> {
    tuner: &'a Tuner<'a>,
    /// The spec, with any saved keys that have to be tuned again.
    spec: Spec,
    /// The results as they were when the run began.
    known: Results,
    options: &'a Options,
    runners: Vec<Runner<'a>>,
    opened: OpenSources<'a>,
    store: Store,
    journal: Mutex<Journal>,
    /// The time at which searching must stop.
    end: Option<Instant>,
}

impl<'a> Setup<'a> {
    pub fn open(tuner: &'a Tuner<'a>, spec: &'a Spec, results: &Path, options: &'a Options) -> Result<Self> {
        let end = options
            .time_limit
            .and_then(|limit| Instant::now().checked_add(limit - limit / PREDICTOR_TIME_DIVISOR));
        // Kernel files are read first, so that a wrong path is reported even on a machine that cannot tune
        // this op.
        let whole = spec.sources.iter().filter(|source| source.launches.is_empty());
        let kernels = whole.chain(spec.sources.iter().flat_map(|source| &source.launches));
        kernels
            .filter(|kernel| kernel.has_one_file())
            .try_for_each(|kernel| source::read_kernel(spec, kernel).map(drop))?;
        let mut runners = Runner::all(spec.needs_a_gpu(), options)?;
        runners.iter_mut().for_each(|runner| runner.hardware.note_library(spec.signature.library.as_ref()));
        let opened = OpenSources::new(spec, &tuner.extra_sources, &runners[0].hardware, options)?;
        let store = match (tuner.scratch, options.shard) {
            (Some(scratch), _) => Store::open_to_read(results, &spec.name, scratch)?,
            (None, Some(shard)) => Store::open_shard(results, shard, &spec.name, tuner.digest_of_work())?,
            (None, None) => Store::open(results, &spec.name)?,
        };
        let (store, devices) =
            (store.for_spec(spec.path()), BTreeSet::from_iter(runners.iter().map(|it| it.hardware.device)));
        store.seed(results, &devices, spec)?;
        let known = store.load(&runners[0].hardware.device)?;
        let spec = if options.prune || options.shard.is_some() {
            spec.clone()
        } else {
            with_keys_to_redo(spec, &known, store.path(), |it| devices.contains(&it.device))?
        };
        let journal = Journal::open(&store.journal_folder(), options.refresh)?;
        let journal = Mutex::new(if tuner.scratch.is_some() { journal.read_only() } else { journal });
        Ok(Self { tuner, spec, known, options, runners, opened, store, journal, end })
    }

    /// Runs `work` on all kinds of device in parallel, while the compiler threads run.
    pub fn on_each_device<T: Send>(
        &mut self,
        work: impl for<'r> Fn(&Run<'_, 'r>, &mut [Runner<'r>]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut by_device = BTreeMap::<_, Vec<_>>::new();
        for runner in self.runners.drain(..) {
            by_device.entry(runner.hardware.device).or_default().push(runner);
        }
        let Self { tuner, ref spec, ref known, options, end, ref opened, ref store, ref journal, .. } = *self;
        let kernels = &opened.kernels();
        let cache_folder = options.cache_folder.clone().unwrap_or_else(|| store.cache_folder());
        let cache = BuildCache::open(cache_folder, options.cache_bytes)?;
        let builds = &Builds::new(cache, store.build_folder(), &options.stop)?;
        let run = |mut runners: Vec<_>| {
            let Runner { hardware, .. } = &runners[0];
            let (device, hardware) = (hardware.device, hardware.clone());
            let workload =
                &Workload::new(spec, kernels, tuner.filter, device, store.build_folder(), options)?;
            let run = Run {
                workload,
                observer: tuner.observer,
                hardware,
                saved: known.on(&device).cloned(),
                builds,
                store,
                journal,
                hints: Mutex::new(Hints::new(known, &device)),
                learned: Learned::default(),
                skipped_sources: &opened.skipped_sources,
                end,
            };
            work(&run, &mut runners)
        };
        thread::scope(|scope| {
            let _close = OnDrop(|| builds.close());
            (0..options.compilers()).for_each(|_| _ = scope.spawn(|| builds.serve()));
            let start = |runners| scope.spawn(|| run(runners).inspect_err(|_| builds.close()));
            first_cause(Vec::from_iter(by_device.into_values().map(start)).into_iter().map(join))
        })
    }

    pub fn close(self, is_finished: bool) -> Result {
        if is_finished {
            self.journal.into_inner().unwrap_or_else(PoisonError::into_inner).finish()?;
        }
        self.store.tidy()
    }
}
