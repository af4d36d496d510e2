//! Compiles candidates on every core before they are needed, and compiles each only once.

mod cache;

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use pretune::Device;
use pretune::measure::{Reason, Rejection};
use pretune_schema::{Params, digest};
use tempfile::TempDir;

pub use self::cache::BuildCache;
use crate::Error;
use crate::candidate::Candidate;
use crate::error::{At, Result};
use crate::options::check_stop;
use crate::source::{Built, Source};

/// The devices that a candidate is built for.
#[derive(Clone, Debug)]
pub enum Platform {
    /// Exactly this device.
    Native(Device),
    /// The first of these devices for which the candidate compiles, and all later devices.
    Portable(Vec<Device>),
}

/// A compiled candidate. Its files exist until it is dropped.
pub struct Artifact {
    /// The code of each launch.
    pub codes: Vec<Built>,
    /// A digest of what a worker loads.
    pub binary: String,
    /// How long compiling took, or `None` if any of the code came from the cache or needs no compiler.
    pub compile_time: Option<Duration>,
    _folders: Vec<Arc<TempDir>>,
}

type BuildOutcome = Result<Arc<Artifact>, Rejection>;

/// A shared handle to the outcome of one launch's build. The build is skipped if all handles are dropped before it
/// starts.
type Claim = Arc<OnceLock<BuildOutcome>>;

/// A candidate that has been queued for building, with a claim for each of its launches.
#[derive(Clone)]
pub struct PendingBuild(Vec<Claim>);

impl PendingBuild {
    /// Returns the candidate's build or its first rejection, or `None` while any launch is still being built.
    pub fn outcome(&self) -> Option<BuildOutcome> {
        let outcomes: Vec<_> = self.0.iter().map(|claim| claim.get().cloned()).collect::<Option<_>>()?;
        let join = |parts: Vec<Arc<Artifact>>| Artifact {
            codes: parts.iter().flat_map(|it| it.codes.clone()).collect(),
            binary: String::from_iter(parts.iter().map(|it| it.binary.as_str())),
            compile_time: parts.iter().map(|it| it.compile_time).sum(),
            _folders: parts.iter().flat_map(|it| it._folders.clone()).collect(),
        };
        Some(outcomes.into_iter().collect::<Result<_, _>>().map(join).map(Arc::new))
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(|claim| claim.get().is_some())
    }
}

struct BuildJob<'a> {
    key: String,
    source: &'a dyn Source,
    params: Params,
    platform: Platform,
    claim: Weak<OnceLock<BuildOutcome>>,
}

#[derive(Default)]
struct BuildQueue<'a> {
    queue: VecDeque<BuildJob<'a>>,
    /// The builds that have been requested, by their keys, so that a second request shares the first one's claim.
    claims: HashMap<String, Weak<OnceLock<BuildOutcome>>>,
    /// The builds that failed in this run. They are not cached on disk, since the cause may be a missing header or a
    /// lack of memory.
    failures: HashMap<String, Rejection>,
    /// An error that ends the run, which is kept until a waiting thread takes it.
    error: Option<Error>,
    is_closed: bool,
}

/// The queue of builds, which the threads that tune and the threads that compile share.
pub struct Builds<'a> {
    pub cache: BuildCache,
    /// The folder that holds the artifacts.
    pub folder: PathBuf,
    /// A random number in the key of each build that has no fingerprint, so that no other run finds it in the cache.
    salt: u64,
    stop: &'a AtomicBool,
    state: Mutex<BuildQueue<'a>>,
    /// Signalled when a job is queued, or when the queue is closed.
    queued: Condvar,
    /// Signalled when a build ends.
    finished: Condvar,
}

impl<'a> Builds<'a> {
    pub fn new(cache: BuildCache, folder: PathBuf, stop: &'a AtomicBool) -> Result<Self> {
        fs::create_dir_all(&folder).at(&folder)?;
        let (state, queued, finished) = Default::default();
        Ok(Self { cache, folder, salt: fastrand::u64(..), stop, state, queued, finished })
    }

    fn lock(&self) -> MutexGuard<'_, BuildQueue<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a candidate's build and returns at once. A source that needs no compiler is built on this thread.
    pub fn request(&self, candidate: &Candidate<'a>, platform: Platform) -> PendingBuild {
        let Candidate { source, params, id, .. } = candidate;
        if source.needs_compiler() {
            let launches = source.launches(params).into_iter();
            return PendingBuild(
                launches.map(|params| self.claim(*source, params, platform.clone())).collect(),
            );
        }
        let artifact = |built| {
            Arc::new(Artifact {
                codes: vec![built],
                binary: id.clone(),
                compile_time: None,
                _folders: Vec::new(),
            })
        };
        let failed = |error: Error| Err(Rejection::new(Reason::Compile, error.to_string()));
        let built = compile(*source, params, &platform, &self.folder).unwrap_or_else(failed);
        PendingBuild(vec![Arc::new(built.map(artifact).into())])
    }

    /// Returns a claim on the build of one launch, and queues the build unless it is already known.
    fn claim(&self, source: &'a dyn Source, params: Params, platform: Platform) -> Claim {
        let code = code_id(source, &params, self.salt);
        let target = match &platform {
            // Cards of one architecture run the same code.
            Platform::Native(Device::Cuda(gpu)) => gpu.arch.to_string(),
            other => format!("{other:?}"),
        };
        let (key, mut state) = (digest([code.as_str(), source.compiler(), &target]), self.lock());
        if let Some(rejection) = state.failures.get(&key) {
            return Arc::new(Err(rejection.clone()).into());
        }
        if let Some(open) = state.claims.get(&key).and_then(Weak::upgrade) {
            return open;
        }
        let claim = Claim::default();
        state.claims.insert(key.clone(), Arc::downgrade(&claim));
        state.queue.push_back(BuildJob { key, source, params, platform, claim: Arc::downgrade(&claim) });
        self.queued.notify_one();
        claim
    }

    /// Waits until `ready` returns a value or the deadline passes. `ready` is called again whenever a build ends.
    pub fn wait_for<T>(&self, deadline: Option<Instant>, ready: impl Fn() -> Option<T>) -> Result<Option<T>> {
        const TICK: Duration = Duration::from_millis(20);
        let mut state = self.lock();
        loop {
            state.error.take().map_or_else(|| check_stop(self.stop), Err)?;
            let found = ready();
            if found.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(found);
            }
            state = self.finished.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn wait(&self, pending: &PendingBuild) -> Result<BuildOutcome> {
        self.wait_for(None, || pending.outcome())?.ok_or(Error::Interrupted)
    }

    /// Runs queued builds until [`Builds::close`] is called. Each compiling thread calls this.
    pub fn serve(&self) {
        loop {
            let idle = |state: &mut BuildQueue<'_>| state.queue.is_empty() && !state.is_closed;
            let mut state = self.queued.wait_while(self.lock(), idle).unwrap_or_else(PoisonError::into_inner);
            let Some(job) = state.queue.pop_front().filter(|_| !state.is_closed) else { return };
            let Some(claim) = job.claim.upgrade() else { continue };
            drop(state);

            let outcome = self.build(&job);
            let mut state = self.lock();
            match outcome {
                Ok(outcome) => {
                    if let Err(rejection) = &outcome {
                        state.failures.insert(job.key, rejection.clone());
                    }
                    _ = claim.set(outcome);
                }
                Err(error) => state.error = state.error.take().or(Some(error)),
            }
            self.finished.notify_all();
        }
    }

    /// Closes the queue and sets the stop flag, which kills any compilers that are still running.
    pub fn close(&self) {
        self.stop.store(true, Ordering::Relaxed);
        self.lock().is_closed = true;
        self.queued.notify_all();
    }

    fn build(&self, job: &BuildJob<'_>) -> Result<BuildOutcome> {
        let folder = tempfile::tempdir_in(&self.folder).at(&self.folder)?;
        let cached = self.cache.get(&job.key, folder.path());
        let started = cached.is_none().then(Instant::now);
        let built = match cached {
            Some(built) => built,
            None => match compile(job.source, &job.params, &job.platform, folder.path())? {
                Ok(built) if built.has_files() => self.cache.put(&job.key, &built).map(|()| built)?,
                Ok(built) => built,
                Err(rejection) => return Ok(Err(rejection)),
            },
        };
        let content = if built.has_files() {
            fs::read(&built.runnable).at(&built.runnable)?
        } else {
            job.key.clone().into()
        };
        let binary = digest([content].into_iter().chain(built.linkage().map(String::into_bytes)));
        let compile_time = started.map(|started| started.elapsed());
        Ok(Ok(Arc::new(Artifact { codes: vec![built], binary, compile_time, _folders: vec![folder.into()] })))
    }
}

/// Returns an id for the code of one launch. This is the source's fingerprint, or else the candidate's id with `salt`.
pub fn code_id(source: &dyn Source, params: &Params, salt: u64) -> String {
    source
        .fingerprint(params)
        .unwrap_or_else(|| format!("{salt} {}", Candidate::new(source, params.clone()).id))
}

fn compile(
    source: &dyn Source,
    params: &Params,
    platform: &Platform,
    folder: &Path,
) -> Result<Result<Built, Rejection>> {
    match platform {
        Platform::Native(device) => source.build(params, device, folder),
        Platform::Portable(devices) => {
            let built =
                devices.iter().find_map(|device| source.build_portable(params, device, folder).transpose());
            Ok(built.transpose()?.ok_or_else(|| Rejection::new(Reason::Compile, "it has no portable form")))
        }
    }
}
