//! The tuning of one key: check each plan against the reference, screen it, and race the leaders.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::finalists::HardChecks;
use super::limits::KeyLimits;
use super::request::TuningRequest;
use crate::driver::{Argument, RawStream};
use crate::launch::loaded::{self, Codes, LoadedPlans};
use crate::launch::sequence::Sequence;
use crate::library::Settings;
use crate::measure::race::{self, Track};
use crate::measure::{
    Backend, Bench, Contestant, Disturbance, Method, Oracle, Reason, Rejection, Testbed, Timing,
};
use crate::{DriverError, DriverErrorKind, Launch, Op, Table};

/// A final round of fewer laps says too little to put one plan ahead of another.
const FEWEST_LAPS: usize = 3;

/// A track that fails once the time for the key has run out.
struct Limited<'a, T> {
    track: T,
    limits: &'a KeyLimits<'a>,
    lap_began: Option<Instant>,
}

impl<T: Track> Track for Limited<'_, T> {
    fn max_batch(&self) -> usize {
        self.track.max_batch()
    }

    fn sample(&mut self, lane: usize, launches: usize) -> Result<Duration, Rejection> {
        self.limits.require_time().and_then(|()| self.track.sample(lane, launches))
    }

    fn warm(&mut self, lane: usize, busy: Duration) -> Result<(), Rejection> {
        self.limits.require_time().and_then(|()| self.track.warm(lane, busy.min(self.limits.time / 20)))
    }

    fn disturbances(&mut self) -> Vec<Disturbance> {
        self.track.disturbances()
    }

    fn has_time_for_a_lap(&mut self) -> bool {
        let lap = self.lap_began.replace(Instant::now()).map_or(Duration::ZERO, |began| began.elapsed());
        self.limits.time_left() > 2 * lap
    }
}

/// The result of tuning a key.
#[derive(Default)]
pub struct TrialResult {
    /// The ids of the finalists, best first, with their times in microseconds.
    pub ranking: Vec<(String, Timing)>,
    /// The ids of the plans that proved defective.
    pub wrong: Vec<String>,
    /// Why there is no ranking.
    pub failure: Option<String>,
    pub memory_bytes: usize,
}

/// Tunes the keys of an op on a device. The trait hides the driver's type from the rest of the live tuner.
pub trait TrialRunner<O: Op>: Send + Sync {
    fn is_capturing(&self, stream: RawStream<'_>) -> bool;

    /// Tunes one key. `after` is the stream of a blocked call, whose work must finish first. It is `None` on
    /// the tuner's own thread.
    fn tune(
        &self,
        request: &TuningRequest<O>,
        after: Option<RawStream<'_>>,
        limits: &KeyLimits<'_>,
    ) -> TrialResult;
}

pub struct DeviceTrials<O: Op, D: Testbed> {
    table: &'static Table<O>,
    /// The code of the plans and then of the references. It is loaded apart from the handle's code, since a
    /// trial overwrites a kernel's `__constant__` variables.
    loaded: LoadedPlans<D>,
    driver: Arc<D>,
}

impl<O: Op, D: Testbed<Code = O::Code>> TrialRunner<O> for DeviceTrials<O, D> {
    fn is_capturing(&self, stream: RawStream<'_>) -> bool {
        self.driver.is_capturing(stream)
    }

    fn tune(
        &self,
        request: &TuningRequest<O>,
        after: Option<RawStream<'_>>,
        limits: &KeyLimits<'_>,
    ) -> TrialResult {
        let mut result = TrialResult::default();
        result.failure = self.run_trial(request, after, limits, &mut result).err().map(|it| it.detail);
        result
    }
}

/// A plan of the table that takes part in a trial, perhaps with other settings for its library.
struct Entrant<D: Testbed> {
    id: String,
    index: usize,
    variant: Option<(Settings, LazyCodes<D>)>,
}

/// Code that is loaded on its first use.
type LazyCodes<D> = OnceCell<Result<Codes<D>, DriverError>>;

fn declined(why: &str) -> Rejection {
    Rejection::new(Reason::Launch, why)
}

impl<O: Op, D: Testbed<Code = O::Code>> DeviceTrials<O, D> {
    pub fn new(table: &'static Table<O>, driver: Arc<D>) -> Self {
        Self { table, loaded: LoadedPlans::new(table.plans.len() + table.references.len()), driver }
    }

    /// Makes a bench for the key and runs the reference on it, then lets the plans compete.
    fn run_trial(
        &self,
        request: &TuningRequest<O>,
        after: Option<RawStream<'_>>,
        limits: &KeyLimits<'_>,
        result: &mut TrialResult,
    ) -> Result<(), Rejection> {
        let (call, device) = (&request.call, self.driver.device());
        let Some(operands) = request.operands.clone() else {
            return Err(declined("the op was tuned on data from files, or with a checker"));
        };
        let suits = |reference: &crate::ReferenceBuild<O>| {
            reference.launch.runs_on(&device)
                && reference.guards.iter().all(|it| (it.holds)(call) == Some(true))
        };
        let reference = self.table.references.iter().position(suits);
        let reference = reference.ok_or(declined("the table has no reference for this call"))?;

        after.map_or_else(|| self.driver.adopt_thread(), |stream| self.driver.wait_for(stream))?;
        let backend = self.driver.backend()?;
        let mut bench = Bench::new(&backend, operands, limits.memory_bytes)?;
        let (index, launch) = (self.table.plans.len() + reference, &self.table.references[reference].launch);
        let reference =
            self.enter(&bench, &backend, self.loaded.get(index, &self.driver, launch)?, launch, call);
        let outcome = reference.and_then(|reference| {
            let reference = &Oracle::Run(&reference);
            limits.require_time()?;
            bench.prepare(reference, 0)?;
            bench.require_evidence()?;
            self.compete(&mut bench, &backend, reference, request, limits, result)
        });
        result.memory_bytes = limits.memory_bytes - bench.memory_left();
        outcome
    }

    /// Returns the request's plans. The other settings that a library's heuristic offers come right after the
    /// default.
    fn entrants(&self, bench: &Bench<'_, D::Backend>, request: &TuningRequest<O>) -> Vec<Entrant<D>> {
        let (mut entrants, mut seen) = (Vec::new(), HashSet::new());
        for &index in &request.entrants {
            let plan = &self.table.plans[index];
            entrants.push(Entrant { id: plan.id.into(), index, variant: None });
            if Some(index) == request.default
                && plan.launch.is_plain()
                && let Ok([code]) = self.loaded.get(index, &self.driver, &plan.launch)
            {
                for settings in self.driver.alternatives(code, &bench.outline()) {
                    let id = format!("{} {settings}", plan.id);
                    entrants.push(Entrant { id, index, variant: Some((settings, OnceCell::new())) });
                }
            }
        }
        entrants.retain(|entrant| seen.insert(entrant.id.clone()));
        entrants
    }

    /// Returns how many kernels an entrant is known to launch. A CPU launches none.
    fn kernels(&self, entrant: &Entrant<D>) -> usize {
        match &entrant.variant {
            _ if D::Backend::IS_HOST => 0,
            Some((settings, _)) => settings.kernels(),
            None => self.table.plans[entrant.index].launch.steps.len(),
        }
    }

    /// Loads an entrant and checks it against the reference. Returns it ready to run, with the checksum of
    /// its outputs.
    fn qualify<'a>(
        &'a self,
        bench: &Bench<'_, D::Backend>,
        backend: &'a D::Backend,
        entrant: &'a Entrant<D>,
        call: &'a O::Call,
    ) -> Result<(Contestant<'a, D::Backend>, u64), Rejection> {
        let launch = &self.table.plans[entrant.index].launch;
        let code = match &entrant.variant {
            Some((settings, code)) => code
                .get_or_init(|| loaded::variant(&*self.driver, launch, settings))
                .as_deref()
                .map_err(Clone::clone)?,
            None => self.loaded.get(entrant.index, &self.driver, launch)?,
        };
        let contestant = self.enter(bench, backend, code, launch, call)?;
        bench.check(&contestant)?;
        Ok((contestant, bench.output_digest()?))
    }

    /// Checks and screens plans during the first third of the time. The rest is for the finalists' thorough
    /// checks and the final round.
    fn compete(
        &self,
        bench: &mut Bench<'_, D::Backend>,
        backend: &D::Backend,
        reference: &Oracle<'_, D::Backend>,
        request: &TuningRequest<O>,
        limits: &KeyLimits<'_>,
        result: &mut TrialResult,
    ) -> Result<(), Rejection> {
        let entrants = self.entrants(bench, request);
        let is_default = |it: &Entrant<D>| it.variant.is_none() && Some(it.index) == request.default;
        let default = entrants.iter().find(|it| self.table.batch_invariant && is_default(it));
        let default = default.map(|it| self.qualify(bench, backend, it, &request.call)).transpose()?;
        let default_digest = default.map(|(_, bits)| bits);
        let (method, mut passed, mut times) = (Method::default(), Vec::new(), Vec::new());
        for (turn, entrant) in entrants.iter().enumerate() {
            limits.require_time()?;
            if turn > 1 && limits.time_left() < limits.time / 3 * 2 {
                break;
            }
            match self.qualify(bench, backend, entrant, &request.call) {
                Ok((_, bits)) if self.table.batch_invariant && default_digest != Some(bits) => {}
                Ok((contestant, _)) => {
                    let (lanes, best) = ([&contestant], times.iter().copied().reduce(f64::min));
                    let mut track = Limited { track: bench.track(&lanes), limits, lap_began: None };
                    times.push(race::screen(&mut track, 0, best, method)?);
                    passed.push((entrant, contestant));
                }
                Err(rejection) => {
                    result.wrong.extend(rejection.reason.is_defect().then(|| entrant.id.clone()))
                }
            }
        }

        // A near tie leaves the key with the plan that it has now.
        let is_standing = |it: &Entrant<D>| is_default(it) || it.id == entrants[0].id;
        let standing = Vec::from_iter(0..passed.iter().filter(|(entrant, _)| is_standing(entrant)).count());
        let default = passed.iter().map(|(entrant, _)| *entrant).find(|it| is_default(it));
        let handicap = |it: &Entrant<D>| {
            default.map_or(0.0, |default| race::handicap_us(self.kernels(it), self.kernels(default)))
        };
        let times = Vec::from_iter(passed.iter().zip(times).map(|((it, _), time)| time + handicap(it)));
        let finalists = Vec::from_iter(race::finalists(&times, &standing).into_iter().map(|it| &passed[it]));

        let admits_the_call =
            |it: &Entrant<D>| self.table.plans[it.index].admit(&request.call, usize::MAX).is_ok();
        let plans = finalists.iter().map(|(it, contestant)| (contestant, admits_the_call(it))).collect();
        let default = finalists.iter().position(|(entrant, _)| is_default(entrant));
        let faults = HardChecks { bench, reference, plans, limits }.run(request, default)?;
        result.wrong.extend(faults.iter().map(|&lane| finalists[lane].0.id.clone()));
        let finalists =
            Vec::from_iter((0..).zip(finalists).filter(|(lane, _)| !faults.contains(lane)).map(|it| it.1));
        let standing =
            Vec::from_iter(0..finalists.iter().filter(|(entrant, _)| is_standing(entrant)).count());
        let lanes = Vec::from_iter(finalists.iter().map(|(_, contestant)| contestant));
        let mut track = Limited { track: bench.track(&lanes), limits, lap_began: None };
        let heats = [race::final_round(&mut track, lanes.len(), method).map_err(|it| it.rejection)?];
        if heats[0].samples.first().ok_or(declined("no plan passed its check"))?.len() < FEWEST_LAPS {
            return Err(declined("the time for this key was too short"));
        }
        let default = finalists.iter().position(|(entrant, _)| is_default(entrant));
        let judged = [heats[0].with_handicaps(&Vec::from_iter(finalists.iter().map(|(it, _)| handicap(it))))];
        let mut ranking = race::rank(&judged, &standing, default);
        if let Some(guess) = default.filter(|_| self.table.library.is_some()) {
            race::favour(&mut ranking, &judged, guess, race::CLEARLY_FASTER, None);
        }
        let ranking = ranking.into_iter();
        result.ranking =
            ranking.map(|lane| (finalists[lane].0.id.clone(), race::timing(&heats, lane))).collect();
        Ok(())
    }

    /// Makes a contestant that runs a plan's loaded code on the bench.
    fn enter<'a, B: Backend>(
        &'a self,
        bench: &Bench<'_, B>,
        backend: &'a B,
        codes: &'a [D::Loaded],
        launch: &'a Launch<O>,
        call: &'a O::Call,
    ) -> Result<Contestant<'a, B>, Rejection> {
        let steps = Sequence { driver: &*self.driver, launch, codes, call };
        let used = steps.ready(&bench.outline())?;
        let supplied =
            launch.supplies.iter().map(|supply| Some((supply.index, (supply.value)(call)?.trimmed(used))));
        let supplied =
            supplied.collect::<Option<Vec<_>>>().ok_or(declined("a launch size is out of range"))?;
        let run = move |args: &[Argument<'_>]| {
            // SAFETY: the bench's buffers have the lengths of this call, for which the guards hold.
            let launch = || unsafe { steps.queue(args, backend.stream(), &mut false) };
            // A Rust plan that panics can have damaged only the bench's buffers, which each check restores.
            let panicked = |_| Err(DriverError::new(DriverErrorKind::Fault, "the plan panicked"));
            catch_unwind(AssertUnwindSafe(launch)).unwrap_or_else(panicked)
        };
        Ok(bench.enter(&supplied, run)?.tolerating(launch.tolerance))
    }
}
