//! Serves the requests about one key, by checking and timing the programs that the tuner sends.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pretune::DriverError;
use pretune::driver::Argument;
use pretune::library::Note;
use pretune::measure::race::{self, LaneFailure};
use pretune::measure::{
    Backend, Bench, Checker, Contents, Contestant, DataKind, Operand, Reason, Rejection, Sensitivity, cold,
};
use pretune_cuda::LoadedRoutine;
use pretune_schema::{Key, Signature};

use super::device::{WorkerDevice, load_on_host, unloadable};
use super::link::Link;
use super::reference::LoadedReference;
use super::{FinalRoundReport, KeySetup, Reply, Request, Suggested};
use crate::data;
use crate::digest::digest_of;
use crate::problem::{Problem, Program, buffers};

/// During many launches of one plan, the worker reports this often that it is still running.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// Candidates are screened on data from one seed, and finalists must pass on data from another as well.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    Screening,
    Final,
}

/// A program that is loaded and ready to run on the bench.
pub(super) type LoadedProgram<'a, R> = Rc<Contestant<'a, <R as WorkerDevice>::Backend>>;

pub(super) struct Session<'a, R: WorkerDevice> {
    link: &'a Link,
    device: &'a R,
    pub setup: &'a KeySetup,
    operands: Vec<Operand>,
    pub bench: Bench<'a, R::Backend>,
    /// The reference, which is loaded when it is first needed.
    reference: Option<Rc<LoadedReference<'a, R::Backend>>>,
    /// The programs that were loaded since the last screening or race began, by their digests.
    loaded: RefCell<HashMap<String, LoadedProgram<'a, R>>>,
    /// The most recent round. Later checks use its seed.
    round: Round,
    /// The data on the bench: a round's own, or a hostile kind that was drawn from that round's seed.
    drawn: Option<(Round, Option<DataKind>)>,
    /// How long the bench last took to prepare, or `None` if it has not yet been prepared.
    preparing: Option<Duration>,
}

/// Serves requests about one key, and returns the first request that is about something else.
pub fn run(link: &Link, device: &impl WorkerDevice, setup: &KeySetup) -> Request {
    let mut session = match Session::new(link, device, setup) {
        Ok(session) => session,
        Err(message) => {
            link.send(&Reply::Failed(message));
            return link.next();
        }
    };
    link.send(&Reply::Ready);
    let signature = &setup.problem.signature;
    let pick = |routine: &LoadedRoutine, args: &[Argument<'_>]| Ok(routine.pick(args)?.map(Into::into));
    loop {
        let (Ok(reply) | Err(reply)) = match link.next() {
            Request::Pick(program) => session.ask(&program, signature, pick),
            Request::PickFreely(program) => session.ask(&program, &allowing_narrow_sums(signature), pick),
            Request::Generate(program, generator) => session.ask(&program, signature, |it, args| {
                Ok(it.generate(generator, args)?.into_iter().map(Into::into))
            }),
            Request::PickEach(program, keys) => session.ask(&program, signature, |it, _| {
                Ok(Vec::from_iter(keys.into_iter().map(|key| session.pick_for(it, key).unwrap_or_default())))
            }),
            Request::Screen { program, best_us } => session.screen(&program, best_us),
            Request::Race(programs) => session.race(&programs),
            Request::Draw(data) => session.draw(data.map(DataKind::numbered)),
            Request::Check { program, data, alignments } => {
                session.check(&program, data.map(DataKind::numbered), &alignments)
            }
            Request::Repeat(program, time) => session.repeat(&program, time),
            other => return other,
        };
        link.send(&reply);
    }
}

impl<'a, R: WorkerDevice> Session<'a, R> {
    fn new(link: &'a Link, device: &'a R, setup: &'a KeySetup) -> Result<Self, String> {
        let mut operands = setup.problem.operands().map_err(|invalid| invalid.message)?;
        for buffer in buffers(&mut operands) {
            if let Some(path) = setup.files.inputs.get(&buffer.name) {
                let bytes = data::read(path, buffer.of, buffer.len).map_err(|error| error.to_string())?;
                buffer.contents = Contents::Given(Arc::new(bytes));
            }
        }
        let mut bench = Bench::new(device.backend(), operands.clone(), usize::MAX)
            .map_err(|error| format!("the buffers for {} do not fit: {error}", setup.problem.key))?;
        bench.limit_cold_copies(cold::PoolLimits { copies: setup.cold_copies, bytes: setup.cold_bytes });
        bench.expect_sparse_reads(setup.problem.groups_for_each_in_use());
        load_checkers(device, &mut bench, setup)?;
        setup.baseline.inspect(|&data| bench.assume_baseline(DataKind::numbered(data)));
        let (reference, loaded, drawn, preparing) = Default::default();
        Ok(Self {
            link,
            device,
            setup,
            operands,
            bench,
            reference,
            loaded,
            round: Round::Screening,
            drawn,
            preparing,
        })
    }

    /// Tells the tuner that the reference is about to run, and returns the reference.
    fn start_reference(&mut self) -> Result<Rc<LoadedReference<'a, R::Backend>>, Reply> {
        self.link.send(&Reply::RunningReference);
        let reference = match self.reference.take() {
            Some(reference) => reference,
            None => {
                Rc::new(LoadedReference::new(self.device, &self.bench, self.setup, self.operands.clone())?)
            }
        };
        Ok(self.reference.insert(reference).clone())
    }

    /// Fills the inputs from a seed, and computes the correct outputs.
    pub(super) fn prepare(&mut self, seed: u64) -> Result<(), Reply> {
        let (started, reference) = (Instant::now(), self.start_reference()?);
        self.drawn = None;
        self.bench.prepare(&reference.get(), seed).map_err(Reply::ReferenceFailed)?;
        self.preparing = Some(started.elapsed());
        Ok(())
    }

    /// Fills the bench with a round's own data or with a hostile kind, unless it already holds that.
    fn switch_to(&mut self, round: Round, hostile: Option<DataKind>) -> Result<(), Reply> {
        self.round = round;
        if self.drawn == Some((round, hostile)) {
            return Ok(());
        }
        if hostile.is_none() || self.preparing.is_none() {
            self.prepare(self.setup.seed << 1 | round as u64)?;
        }
        if let Some(data) = hostile {
            let (reference, usually) = (self.start_reference()?, self.preparing.unwrap_or_default());
            self.drawn = None;
            self.link.send(&Reply::RunningReferenceOnHostileData { usually });
            self.bench.draw_hostile(&reference.get(), data).map_err(|why| match why.reason {
                Reason::WrongOutput => Reply::Declined(why),
                _ => Reply::ReferenceFailed(why),
            })?;
        }
        self.drawn = Some((round, hostile));
        Ok(())
    }

    fn require_evidence(&self) -> Result<(), Reply> {
        self.bench.require_evidence().map_err(|why| Reply::NoEvidence(why.detail))
    }

    fn sensitivity(&mut self) -> Result<Sensitivity, Reply> {
        let reference = self.start_reference()?;
        self.bench.sensitivity(&reference.get()).map_err(Reply::ReferenceFailed)
    }

    /// Runs a check under the spec's own tolerance. A wrong output is marked as marginal if rounding may be the cause.
    fn check_strictly<T>(
        &mut self,
        lane: usize,
        check: impl FnOnce(&Bench<'a, R::Backend>) -> Result<T, Rejection>,
    ) -> Result<T, Reply> {
        self.link.send(&Reply::Running { lane });
        let mut rejection = match check(&self.bench) {
            Ok(passed) => return Ok(passed),
            Err(rejection) => rejection,
        };
        if rejection.reason == Reason::WrongOutput {
            rejection.marginal = match self.bench.judge_leniently() {
                Ok(None) => true,
                Ok(Some(deviation)) => deviation.judge(self.sensitivity()?).is_ok(),
                Err(_) => false,
            };
            self.link.send(&Reply::Running { lane });
        }
        Err(self.reject(LaneFailure { lane, rejection }))
    }

    /// Makes the reply for a failed lane, which says whether the worker must be replaced.
    fn reject(&self, LaneFailure { lane, rejection }: LaneFailure) -> Reply {
        self.link.send(&Reply::Housekeeping);
        let spoiled =
            matches!(rejection.reason, Reason::Crash | Reason::OutOfMemory) || !self.bench.is_intact();
        Reply::Rejected { lane, rejection, spoiled }
    }

    /// Runs work on behalf of a lane, so that the lane's time-out applies and the lane is blamed for any failure.
    pub(super) fn as_lane<T>(
        &self,
        lane: usize,
        work: impl FnOnce() -> Result<T, Rejection>,
    ) -> Result<T, Reply> {
        self.link.send(&Reply::Running { lane });
        work().map_err(|rejection| self.reject(LaneFailure { lane, rejection }))
    }

    /// Loads a program onto the bench, unless it is already loaded.
    pub(super) fn enter(&self, lane: usize, program: &Program) -> Result<LoadedProgram<'a, R>, Reply> {
        let digest = digest_of(program);
        if let Some(loaded) = self.loaded.borrow().get(&digest) {
            return Ok(loaded.clone());
        }
        let contestant =
            self.as_lane(lane, || Ok(self.device.enter(&self.bench, &self.setup.problem, program)?))?;
        Ok(self.loaded.borrow_mut().entry(digest).or_insert(Rc::new(contestant)).clone())
    }

    /// Asks a library for kernels that suit this key.
    fn ask<K: IntoIterator<Item = Suggested>>(
        &self,
        program: &Program,
        signature: &Signature,
        question: impl FnOnce(&LoadedRoutine, &[Argument<'_>]) -> Result<K, DriverError>,
    ) -> Result<Reply, Reply> {
        let launch = program.recipe.launches(signature, &program.params).pop();
        let routine =
            launch.ok_or_else(|| unloadable("it launches nothing")).and_then(|it| self.device.routine(&it));
        let kernels = routine.and_then(|routine| question(&routine, &self.bench.outline()));
        let kernels =
            kernels.map_err(|error| Reply::Rejected { lane: 0, rejection: error.into(), spoiled: false })?;
        Ok(Reply::Suggested(kernels.into_iter().collect()))
    }

    /// Asks a library for its pick on another key. The present key's buffers stand in, since only their addresses are read.
    fn pick_for(&self, routine: &LoadedRoutine, key: Key) -> Option<Suggested> {
        let operands = Problem { key, ..self.setup.problem.clone() }.operands().ok()?;
        let args = self.bench.outline().into_iter().zip(&operands).map(|(present, operand)| match *operand {
            Operand::Scalar { of, bits } => Argument::from_bits(of, bits),
            _ => present,
        });
        Some(routine.pick(&Vec::from_iter(args)).ok()??.into())
    }

    fn screen(&mut self, program: &Program, best_us: Option<f64>) -> Result<Reply, Reply> {
        self.loaded.take();
        self.switch_to(Round::Screening, None)?;
        self.require_evidence()?;
        let contestant = self.enter(0, program)?;
        self.check_strictly(0, |bench| bench.check(&contestant))?;
        self.compare_with_anchor(std::slice::from_ref(&contestant))?;

        self.link.send(&Reply::Housekeeping);
        let (lanes, announce) = ([&*contestant], |lane| self.link.send(&Reply::Running { lane }));
        let method = self.setup.problem.method;
        let time_us = race::screen(&mut self.bench.track(&lanes).observed_by(&announce), 0, best_us, method);
        let time_us = time_us.map_err(|rejection| self.reject(LaneFailure { lane: 0, rejection }))?;
        Ok(Reply::Screened { time_us })
    }

    /// Checks each contestant, and returns the checksums of their outputs.
    fn check_all(&mut self, contestants: &[LoadedProgram<'a, R>]) -> Result<Vec<u64>, Reply> {
        let check = |(lane, contestant): (usize, &LoadedProgram<'a, R>)| {
            self.check_strictly(lane, |bench| {
                bench.check(contestant).and_then(|()| Ok(bench.output_digest()?))
            })
        };
        contestants.iter().enumerate().map(check).collect()
    }

    fn race(&mut self, programs: &[Program]) -> Result<Reply, Reply> {
        self.loaded.take();
        self.switch_to(Round::Final, None)?;
        let enter = |(lane, program)| self.enter(lane, program);
        let contestants: Vec<_> = programs.iter().enumerate().map(enter).collect::<Result<_, _>>()?;
        let (first, second) = (self.check_all(&contestants)?, self.check_all(&contestants)?);

        self.link.send(&Reply::Housekeeping);
        let lanes = Vec::from_iter(contestants.iter().map(Rc::as_ref));
        let (method, announce) = (self.setup.problem.method, |lane| self.link.send(&Reply::Running { lane }));
        let round =
            race::final_round(&mut self.bench.track(&lanes).observed_by(&announce), lanes.len(), method);
        let round = round.map_err(|failure| self.reject(failure))?;
        let conditions = self.device.backend().conditions();

        // A check after the race also catches a candidate that is correct only on its first few launches.
        let third = self.check_all(&contestants)?;
        self.compare_with_anchor_on_many_inputs(&contestants)?;
        Ok(Reply::Raced(FinalRoundReport {
            samples: round.samples,
            repeatable: (0..lanes.len())
                .map(|lane| first[lane] == second[lane] && second[lane] == third[lane])
                .collect(),
            flags: round.flags.into_iter().collect(),
            core_mhz: conditions.core_mhz,
            memory_mhz: conditions.memory_mhz,
            power_limit_watts: conditions.power_limit_watts,
        }))
    }

    fn draw(&mut self, hostile: Option<DataKind>) -> Result<Reply, Reply> {
        self.switch_to(self.round, hostile)?;
        if hostile.is_none() && self.setup.baseline.is_some() && !self.bench.has_finite_outputs() {
            return Err(Reply::Declined(Rejection::new(Reason::WrongOutput, "its output is not finite")));
        }
        Ok(Reply::Drawn(hostile.unwrap_or(self.bench.baseline_data()).number()))
    }

    fn check(
        &mut self,
        program: &Program,
        hostile: Option<DataKind>,
        alignments: &[usize],
    ) -> Result<Reply, Reply> {
        self.switch_to(self.round, hostile)?;
        let contestant = self.enter(0, program)?;
        if let Some(deviation) = self.as_lane(0, || self.bench.check_leniently(&contestant, alignments))? {
            let sensitivity = self.sensitivity()?;
            self.as_lane(0, || deviation.judge(sensitivity))?;
        }
        if hostile.is_none() && alignments.is_empty() {
            self.compare_with_anchor(&[contestant])?;
        }
        Ok(Reply::Passed)
    }

    fn repeat(&mut self, program: &Program, time: Duration) -> Result<Reply, Reply> {
        self.switch_to(self.round, None)?;
        self.require_evidence()?;
        let (contestant, link, mut last_beat) = (self.enter(0, program)?, self.link, Instant::now());
        let beat = || {
            if last_beat.elapsed() >= HEARTBEAT {
                link.send(&Reply::Running { lane: 0 });
                last_beat = Instant::now();
            }
        };
        self.check_strictly(0, |bench| bench.repeat(&contestant, time, beat)).map(|_| Reply::Passed)
    }
}

fn allowing_narrow_sums(signature: &Signature) -> Signature {
    let mut signature = signature.clone();
    if let Some(op) = &mut signature.library {
        op.blocked = op.blocked.iter().filter(|&note| note != Note::ReducedPrecision).collect();
    }
    signature
}

fn load_checkers<'a, R: WorkerDevice>(
    device: &'a R,
    bench: &mut Bench<'a, R::Backend>,
    setup: &KeySetup,
) -> Result<(), String> {
    for (output, program) in setup.checkers.iter() {
        let problem = setup.problem.for_checker(output);
        let launcher = match &program.codes[..] {
            [code] if program.runs_on_host() => load_on_host(code),
            _ => device.load(program, &problem, &[]).map(|loaded| loaded.launcher),
        };
        let launcher = launcher.map_err(|error| format!("the checker of `{output}` cannot run: {error}"))?;
        bench.set_checker(output, Checker::new(program.runs_on_host(), launcher));
    }
    Ok(())
}
