//! The messages between the tuner and a worker. Each is one line of JSON.

use std::path::PathBuf;
use std::time::Duration;

use pretune::Device;
use pretune::cuda::Target;
use pretune::library::{Generator, Notes, Suggestion};
use pretune::measure::race::RoundSamples;
use pretune::measure::{Disturbance, Rejection};
use pretune_schema::spec::Compiler;
use pretune_schema::{Key, Map, Params, library};
use serde::{Deserialize, Serialize};

use crate::data::Files;
use crate::problem::{Problem, Program};
use crate::{Error, Options};

/// The device that a run tunes for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hardware {
    /// The product name, as the driver or the operating system reports it.
    pub name: String,
    /// The identity under which the device's results are saved.
    pub device: Device,
    /// The major and minor number of the newest CUDA that the driver supports, or `None` for a CPU.
    pub cuda: Option<(u32, u32)>,
}

/// A message from the tuner to a worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Counts the GPUs. The answer is [`Reply::Gpus`].
    CountGpus,
    /// Opens a GPU, or the CPU if `gpu` is `None`. The answer is [`Reply::Opened`].
    Open { gpu: Option<usize> },
    /// Allocates the buffers of a key, and frees those of the previous key. The answer is [`Reply::Ready`].
    Set(Box<KeySetup>),
    /// Asks a library which kernel it would run. The answer is [`Reply::Suggested`], with at most one kernel.
    Pick(Program),
    /// Like `Pick`, but allows sums in reduced precision, as the libraries do by default.
    PickFreely(Program),
    /// Like `Pick`, for each of some keys that are no larger than the present one. The answer has a kernel for each key, whose
    /// settings are empty if the library has none.
    PickEach(Program, Vec<Key>),
    /// Asks a generator of a library for its kernels. The answer is [`Reply::Suggested`].
    Generate(Program, Generator),
    /// Checks a candidate and estimates its time. The answer is [`Reply::Screened`].
    Screen { program: Program, best_us: Option<f64> },
    /// Checks finalists on other data, and races them. The answer is [`Reply::Raced`].
    Race(Vec<Program>),
    /// Fills the inputs with the hostile data of this [number](pretune::measure::DataKind::number) or, given `None`,
    /// with the data that candidates are timed on. The answer is [`Reply::Drawn`] or [`Reply::Declined`].
    Draw(Option<usize>),
    /// Checks a plan on the data that `Draw` would give, with each buffer aligned no better than `alignments` says. The
    /// answer is [`Reply::Passed`].
    Check { program: Program, data: Option<usize>, alignments: Vec<usize> },
    /// Checks many launches of a plan, or as many as fit in some time. The answer is [`Reply::Passed`].
    Repeat(Program, Duration),
    /// Compiles or preprocesses a CUDA kernel, which needs no device. The answer is [`Reply::Compiled`].
    Compile(CompileJob),
}

/// All that a worker needs in order to check and time candidates on one key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeySetup {
    pub problem: Problem,
    pub files: Files,
    /// The reference kernel, or `None` if files hold the correct outputs.
    pub reference: Option<Program>,
    /// The checkers, by the names of their outputs.
    pub checkers: Map<Program>,
    /// For a batch-invariant op, the plan whose bits every other must give.
    pub anchor: Option<Program>,
    /// The number of the kind of data that replaces the usual kind, if that was already chosen for a similar problem.
    pub baseline: Option<usize>,
    pub seed: u64,
    pub cold_copies: usize,
    pub cold_bytes: usize,
}

impl KeySetup {
    pub fn new(
        problem: Problem,
        files: Files,
        reference: Option<Program>,
        checkers: Map<Program>,
        options: &Options,
    ) -> Self {
        let Options { seed, cold_limits, .. } = *options;
        Self {
            problem,
            files,
            reference,
            checkers,
            anchor: None,
            baseline: None,
            seed,
            cold_copies: cold_limits.copies,
            cold_bytes: cold_limits.bytes,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CompileJob {
    pub compiler: Compiler,
    /// The path of NVRTC's library, or of nvcc.
    pub path: PathBuf,
    pub name: String,
    pub text: String,
    pub options: Vec<String>,
    /// The names to look up: the kernel's, followed by those of its constants.
    pub symbols: Vec<String>,
    pub target: Target,
    /// The file for the code. Temporary files are written beside it.
    pub output: PathBuf,
    /// Whether to stop once the headers are known, with no code and no symbols.
    pub only_preprocess: bool,
}

/// A message from a worker to the tuner.
///
/// The first four variants only say what is running, so that the tuner knows what to blame if the worker dies. Another
/// reply always follows them.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Running {
        lane: usize,
    },
    RunningReference,
    /// The reference is running on hostile data, on which it might never finish.
    RunningReferenceOnHostileData {
        /// The time that it took on the usual data.
        usually: Duration,
    },
    Housekeeping,

    Gpus(usize),
    Opened(Hardware),
    Ready,
    Suggested(Vec<Suggested>),
    Screened {
        time_us: f64,
    },
    Raced(FinalRoundReport),
    /// The data was drawn, and this is the number of its kind.
    Drawn(usize),
    /// The reference gives no finite outputs for the requested data.
    Declined(Rejection),
    Passed,
    /// The correct outputs cannot tell a right candidate from a wrong one, for this reason.
    NoEvidence(String),
    Compiled {
        /// The mangled name of each of the job's symbols, or the log of a kernel that does not compile.
        symbols: Result<Vec<String>, String>,
        /// The headers that the compiler read, apart from the toolkit's and the system's.
        headers: Vec<PathBuf>,
    },
    Rejected {
        lane: usize,
        rejection: Rejection,
        /// Whether the worker's state can no longer be trusted.
        spoiled: bool,
    },
    ReferenceFailed(Rejection),
    /// The request failed for a reason that is no candidate's fault.
    Failed(String),
}

/// A library's [`Suggestion`] in a form that can be serialised.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Suggested {
    pub settings: Params,
    pub notes: Notes,
    pub workspace_bytes: usize,
}

impl From<Suggestion> for Suggested {
    fn from(Suggestion { settings, notes, workspace_bytes, .. }: Suggestion) -> Self {
        Self { settings: library::params(&settings), notes, workspace_bytes }
    }
}

/// The measurements of a final round.
#[derive(Debug, Serialize, Deserialize)]
pub struct FinalRoundReport {
    /// The times of each lane, in the order of the laps.
    pub samples: Vec<Vec<f64>>,
    /// For each lane, whether all of its checks gave the same bits.
    pub repeatable: Vec<bool>,
    pub flags: Vec<Disturbance>,
    pub core_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    pub power_limit_watts: Option<u32>,
}

impl FinalRoundReport {
    /// Returns the round's samples in the form that the rules of a race take.
    pub fn round_samples(&self) -> RoundSamples {
        RoundSamples { samples: self.samples.clone(), flags: self.flags.iter().copied().collect() }
    }
}

impl Reply {
    /// Returns the error for a reply that does not answer the request.
    pub fn unexpected(self) -> Error {
        match self {
            Self::Failed(message) => Error::Setup(message),
            other => Error::Setup(format!("a worker answered out of turn: {other:?}")),
        }
    }
}
