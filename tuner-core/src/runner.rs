//! Runs candidates in a worker, replaces the worker when it dies, and finds which candidate was the cause.

use std::time::Duration;

use pretune::measure::race::LaneFailure;
use pretune::measure::{DataKind, Reason, Rejection};
use pretune_schema::library::LibraryOp;

use crate::error::Result;
use crate::problem::{Program, total_bytes};
use crate::worker::{FinalRoundReport, Hardware, KeySetup, Process, Reply, Request, Suggested};
use crate::{Error, Options};

/// The time-out for the worker's own work, such as making a context or allocating.
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(300);
/// A check copies and compares every buffer. Its time-out allows for that at this rate, in bytes a second.
const CHECK_RATE: f64 = 100e6;

/// The reference's time-out on hostile data is this duration, plus this many times what it takes on the usual data.
const HOSTILE_TIMEOUT: (Duration, u32) = (Duration::from_secs(2), 20);

impl Hardware {
    /// Identifies the GPU with this ordinal, or the CPU if `gpu` is `None`.
    ///
    /// This starts a worker, so `main` must have called [`serve_if_worker`](crate::serve_if_worker).
    ///
    /// # Errors
    /// If there is no driver, or no such GPU.
    pub fn detect(gpu: Option<usize>) -> Result<Self> {
        open(gpu, &Options::default()).map(|(_, hardware)| hardware)
    }

    /// Adds the version of an op's library to the device's identity, if the library is installed.
    pub(crate) fn note_library(&mut self, op: Option<&LibraryOp>) {
        self.device = self.device.under(op.and_then(|op| pretune_cuda::release(op.library()?).ok()));
    }
}

/// Starts a worker on a GPU, or on the CPU if `gpu` is `None`.
fn open(gpu: Option<usize>, options: &Options) -> Result<(Process, Hardware)> {
    let mut process = Process::spawn(&options.stop)?;
    match process.ask(&Request::Open { gpu }, HOUSEKEEPING_TIMEOUT)?.map_err(idle_worker_died)? {
        Reply::Opened(hardware) => Ok((process, hardware)),
        other => Err(other.unexpected()),
    }
}

fn count_gpus(options: &Options) -> Result<usize> {
    match Process::spawn(&options.stop)?
        .ask(&Request::CountGpus, HOUSEKEEPING_TIMEOUT)?
        .map_err(idle_worker_died)?
    {
        Reply::Gpus(count) => Ok(count),
        other => Err(other.unexpected()),
    }
}

fn idle_worker_died(death: Rejection) -> Error {
    Error::Setup(format!("a worker {} with no candidate running", death.detail))
}

/// Sends requests to the worker of one device, and starts a new worker whenever one is needed.
pub struct Runner<'a> {
    pub hardware: Hardware,
    gpu: Option<usize>,
    options: &'a Options,
    process: Option<Process>,
    /// The key that requests are about, and whether it has been sent to the current worker.
    setup: Option<(KeySetup, bool)>,
    /// The time that a check needs for copying and comparing buffers, which is added to a candidate's time-out.
    slack: Duration,
}

/// How one request ended.
enum RequestEnd {
    Answered(Reply),
    /// The candidate was rejected, and the worker can go on.
    Rejected(LaneFailure),
    /// The worker died or can no longer be trusted. The cause may be an earlier candidate or another process.
    Lost(Result<LaneFailure>),
}

impl RequestEnd {
    fn outcome(self) -> Result<Result<Reply, LaneFailure>> {
        match self {
            Self::Answered(reply) => Ok(Ok(reply)),
            Self::Rejected(failure) => Ok(Err(failure)),
            Self::Lost(blame) => blame.map(Err),
        }
    }
}

/// Converts the reply to a check into a pass or a rejection.
fn verdict(outcome: Result<Reply, LaneFailure>) -> Result<Result<(), Rejection>> {
    match outcome {
        Ok(Reply::Passed) => Ok(Ok(())),
        Ok(other) => Err(other.unexpected()),
        Err(failure) => Ok(Err(failure.rejection)),
    }
}

impl<'a> Runner<'a> {
    /// Starts a runner for each device that the options name. There is always at least one.
    pub fn all(on_gpu: bool, options: &'a Options) -> Result<Vec<Self>> {
        let gpus = match &options.gpus[..] {
            _ if !on_gpu => vec![None; options.cpu_workers.get()],
            [] => (0..count_gpus(options)?.max(1)).map(Some).collect(),
            listed => listed.iter().copied().map(Some).collect(),
        };
        // Making a context is slow, so the workers start in parallel.
        std::thread::scope(|scope| {
            let threads =
                Vec::from_iter(gpus.into_iter().map(|gpu| scope.spawn(move || Self::new(gpu, options))));
            threads.into_iter().map(|thread| thread.join().unwrap_or(Err(Error::Interrupted))).collect()
        })
    }

    pub fn new(gpu: Option<usize>, options: &'a Options) -> Result<Self> {
        let (process, hardware) = open(gpu, options)?;
        Ok(Self { hardware, gpu, options, process: Some(process), setup: None, slack: Duration::ZERO })
    }

    /// Sets the key for the requests that follow. Nothing runs yet.
    pub fn set(&mut self, setup: KeySetup) {
        let bytes = setup.problem.operands().map_or(0, |mut operands| total_bytes(&mut operands));
        self.slack = Duration::from_secs_f64(0.1 + bytes as f64 / CHECK_RATE);
        self.setup = Some((setup, false));
    }

    /// Makes the next request run in a new process, which has different addresses and no state from earlier candidates.
    pub fn restart(&mut self) {
        self.process = None;
    }

    /// Checks a candidate and estimates its time.
    pub fn screen(&mut self, program: Program, best_us: Option<f64>) -> Result<Result<f64, Rejection>> {
        match self.attempt_with_retry(&Request::Screen { program, best_us })? {
            Ok(Reply::Screened { time_us }) => Ok(Ok(time_us)),
            Ok(other) => Err(other.unexpected()),
            Err(failure) => Ok(Err(failure.rejection)),
        }
    }

    /// Sends a request that a library answers with a list of kernels.
    pub fn list(&mut self, request: &Request) -> Result<Result<Vec<Suggested>, Rejection>> {
        match self.attempt_with_retry(request)? {
            Ok(Reply::Suggested(kernels)) => Ok(Ok(kernels)),
            Ok(other) => Err(other.unexpected()),
            Err(failure) => Ok(Err(failure.rejection)),
        }
    }

    /// Checks finalists again and races them.
    pub fn race(&mut self, programs: &[Program]) -> Result<Result<FinalRoundReport, LaneFailure>> {
        match self.attempt_with_retry(&Request::Race(programs.to_vec()))? {
            Ok(Reply::Raced(round)) => Ok(Ok(round)),
            Ok(other) => Err(other.unexpected()),
            Err(failure) => Ok(Err(failure)),
        }
    }

    /// Returns whether the reference is a kernel, which unlike files can give the correct outputs for any data.
    pub fn has_reference_kernel(&self) -> bool {
        self.setup.as_ref().is_some_and(|(setup, _)| setup.reference.is_some())
    }

    /// Fills the inputs with a kind of hostile data or, given `None`, with the data that candidates are timed on.
    /// Returns the kind that was drawn.
    ///
    /// The inner error says how the reference failed on that data.
    pub fn draw(&mut self, hostile: Option<DataKind>) -> Result<Result<DataKind, Rejection>> {
        match self.attempt(&Request::Draw(hostile.map(DataKind::number)))?.outcome() {
            Ok(Ok(Reply::Drawn(data))) => Ok(Ok(DataKind::numbered(data))),
            Ok(Ok(Reply::Declined(rejection)) | Err(LaneFailure { rejection, .. }))
            | Err(Error::Reference { rejection, .. }) => Ok(Err(rejection)),
            Ok(Ok(other)) => Err(other.unexpected()),
            Err(error) => Err(error),
        }
    }

    /// Checks a plan once, on the data that [`Self::draw`] would give. `alignments` is empty, or has each buffer's
    /// alignment in bytes.
    ///
    /// A crash on misaligned buffers is not tried again in a fresh worker, since the caller confirms it.
    pub fn check(
        &mut self,
        program: &Program,
        hostile: Option<DataKind>,
        alignments: &[usize],
    ) -> Result<Result<(), Rejection>> {
        let request = Request::Check {
            program: program.clone(),
            data: hostile.map(DataKind::number),
            alignments: alignments.into(),
        };
        let outcome = if alignments.is_empty() {
            self.attempt_with_retry(&request)
        } else {
            self.attempt(&request)?.outcome()
        };
        match outcome {
            Ok(Ok(Reply::Declined(rejection))) | Err(Error::Reference { rejection, .. })
                if hostile.is_some() =>
            {
                Ok(Err(Rejection::new(Reason::Launch, rejection.blaming("the reference").detail)))
            }
            outcome => verdict(outcome?),
        }
    }

    /// Checks many launches of a plan, so that a race shows, or as many as fit in some time.
    pub fn repeat(&mut self, program: &Program, time: Duration) -> Result<Result<(), Rejection>> {
        verdict(self.attempt_with_retry(&Request::Repeat(program.clone(), time))?)
    }

    /// Sends a request, and repeats it if the worker is lost. So a candidate is blamed only if it also brings down a
    /// fresh worker.
    fn attempt_with_retry(&mut self, request: &Request) -> Result<Result<Reply, LaneFailure>> {
        let mut ending = self.attempt(request)?;
        // A hang is not retried, since it is clear which candidate hung and a second time-out would double the cost.
        if matches!(&ending, RequestEnd::Lost(blame) if !is_hang(blame)) {
            ending = self.attempt(request)?;
        }
        ending.outcome()
    }

    /// Sends a request once, after starting a worker and sending it the key if that is needed.
    fn attempt(&mut self, request: &Request) -> Result<RequestEnd> {
        let Some((setup, known)) = &mut self.setup else {
            return Err(Error::Setup("no key is set".into()));
        };
        let mut process = match self.process.take() {
            Some(process) => process,
            None => {
                *known = false;
                open(self.gpu, self.options)?.0
            }
        };
        if !std::mem::replace(known, true) {
            match process.ask(&Request::Set(Box::new(setup.clone())), HOUSEKEEPING_TIMEOUT)? {
                Ok(Reply::Ready) => {}
                Ok(other) => return Err(other.unexpected()),
                Err(death) => return Ok(RequestEnd::Lost(Err(idle_worker_died(death)))),
            }
        }

        let timeout = self.options.run_timeout();
        let reference_failed = |mut rejection: Rejection| {
            if !setup.checkers.is_empty() && rejection.reason == Reason::Crash {
                rejection.detail += "\n  help: the checkers first run on the reference's output, so one of them may be the cause";
            }
            Error::Reference { key: setup.problem.key.clone(), rejection }
        };
        // The lane that is blamed if the worker dies, or `None` while the reference runs. Until anything runs, it is
        // the first.
        let mut culprit = Some(0);
        let mut reply = process.ask(request, HOUSEKEEPING_TIMEOUT)?;
        let ending = loop {
            let time_limit;
            (culprit, time_limit) = match reply {
                Ok(Reply::Running { lane }) => (Some(lane), timeout.saturating_add(self.slack)),
                Ok(Reply::RunningReference) => (None, timeout.saturating_add(self.slack).saturating_mul(10)),
                Ok(Reply::RunningReferenceOnHostileData { usually }) => {
                    (None, HOSTILE_TIMEOUT.0 + usually * HOSTILE_TIMEOUT.1 + self.slack)
                }
                Ok(Reply::Housekeeping) => (culprit, HOUSEKEEPING_TIMEOUT),
                Ok(Reply::Rejected { lane, rejection, spoiled: false }) => {
                    break RequestEnd::Rejected(LaneFailure { lane, rejection });
                }
                Ok(Reply::Rejected { lane, rejection, .. }) => {
                    return Ok(RequestEnd::Lost(Ok(LaneFailure { lane, rejection })));
                }
                Ok(Reply::ReferenceFailed(rejection)) => {
                    return Ok(RequestEnd::Lost(Err(reference_failed(rejection))));
                }
                Ok(Reply::NoEvidence(why)) => {
                    self.process = Some(process);
                    return Err(Error::NoEvidence { key: setup.problem.key.clone(), why });
                }
                Ok(answer) => break RequestEnd::Answered(answer),
                Err(rejection) => {
                    return Ok(RequestEnd::Lost(match culprit {
                        Some(lane) => Ok(LaneFailure { lane, rejection }),
                        None => Err(reference_failed(rejection)),
                    }));
                }
            };
            reply = process.receive(time_limit)?;
        };
        self.process = Some(process);
        Ok(ending)
    }
}

fn is_hang(blame: &Result<LaneFailure>) -> bool {
    matches!(blame, Ok(LaneFailure { rejection, .. }) | Err(Error::Reference { rejection, .. }) if rejection.reason == Reason::Timeout)
}
