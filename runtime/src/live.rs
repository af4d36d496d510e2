//! Tunes a missed key in the deployed program, among the plans that the table embeds.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use crate::driver::{Argument, Driver};
use crate::handle::{Fallback, Found, Request};
use crate::measure::{self, Backend, Bench, Contestant, Laboratory, Method, Operand, Reference, race};
use crate::signature::{Arg, StandIn};
use crate::{Code, Handle, Launch, Op};

/// The bounds of the live tuner.
///
/// The first call with a missed key blocks while the embedded plans are checked against the
/// reference and raced, on buffers of the tuner's own. The caller's data is never touched. Where
/// that fails or a bound is reached, the default serves the key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveTuner {
    /// After this long on one key, no further plan enters the race.
    pub time_per_key: Duration,
    /// The most memory that tuning a key may allocate.
    pub memory_bytes: usize,
    /// The most keys that are tuned and remembered.
    pub keys: usize,
}

impl Default for LiveTuner {
    fn default() -> Self {
        Self { time_per_key: Duration::from_secs(1), memory_bytes: 2 << 30, keys: 1024 }
    }
}

/// The ranking of a key, once the first thread that asked for it has finished.
type Finding = Arc<OnceLock<Found>>;

struct Findings {
    bounds: LiveTuner,
    by_key: RwLock<HashMap<Box<[usize]>, Finding>>,
}

impl<O: Op, D: Laboratory<Code = O::Code>> Handle<O, D> {
    /// Makes this handle tune the keys that it misses.
    pub fn enable_live_tuner(&mut self, bounds: LiveTuner) {
        self.fallback = Some(Box::new(Findings { bounds, by_key: RwLock::default() }));
    }
}

impl Findings {
    fn finished(&self, key: &[usize]) -> Option<Found> {
        self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(key)?.get().cloned()
    }

    fn claim(&self, key: &[usize]) -> Option<Finding> {
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        let has_room = by_key.len() < self.bounds.keys || by_key.contains_key(key);
        has_room.then(|| by_key.entry(key.into()).or_default().clone())
    }
}

impl<O: Op, D: Laboratory<Code = O::Code>> Fallback<O, D> for Findings {
    fn recall(&self, key: &[usize]) -> Found {
        self.finished(key).unwrap_or_default()
    }

    fn find(&self, handle: &Handle<O, D>, request: &Request<'_, O>) -> Found {
        if let Some(known) = self.finished(request.key) {
            return known;
        }
        if handle.driver.is_capturing(request.stream) {
            return Found::default();
        }
        let Some(finding) = self.claim(request.key) else { return Found::default() };
        finding.get_or_init(|| tune(handle, request, &self.bounds).unwrap_or_default()).clone()
    }
}

/// The embedded plans that pass on this key, best first.
fn tune<O: Op, D: Laboratory<Code = O::Code>>(
    handle: &Handle<O, D>,
    request: &Request<'_, O>,
    bounds: &LiveTuner,
) -> Option<Found> {
    let deadline = Instant::now().checked_add(bounds.time_per_key);
    let (table, driver, call) = (handle.table, &handle.driver, request.call);
    let suits = |reference: &&crate::Reference<O>| {
        reference.launch.code.runs_on(&handle.device())
            && reference.guards.iter().all(|guard| (guard.holds)(call) == Some(true))
    };
    let reference = &table.references.iter().find(suits)?.launch;
    let reference_code = driver.load(reference.code).ok()?;
    let method = Method::default();

    let backend = driver.backend(request.stream).ok()?;
    let mut bench = Bench::new(&backend, operands(table.args, request)?, bounds.memory_bytes).ok()?;
    let reference = enter(&bench, &backend, driver, &reference_code, reference, call)?;
    bench.prepare(&Reference::Run(&reference), 0).ok()?;

    let legal = |&place: &usize| table.plans[place].admit(call, request.workspace_bytes).is_ok();
    let default = handle.defaults().find(legal);
    let others = (0..table.plans.len())
        .filter(|place| Some(*place) != default && table.plans[*place].launch.code.runs_on(&handle.device()))
        .filter(legal)
        .take_while(|_| deadline.is_none_or(|deadline| Instant::now() < deadline));
    let mut field: Vec<(usize, Contestant<'_, D::Backend>, f64)> = Vec::new();
    let mut default_failed = false;
    for place in default.into_iter().chain(others) {
        // A plan may be embedded as machine code, as PTX and as a default.
        if field.iter().any(|entrant| table.plans[entrant.0].id == table.plans[place].id) {
            continue;
        }
        let Ok(code) = handle.load(place) else { continue };
        let Some(contestant) = enter(&bench, &backend, driver, code, &table.plans[place].launch, call) else {
            continue;
        };
        if let Err(rejection) = bench.check(&contestant) {
            default_failed |= Some(place) == default && rejection.reason.is_defect();
        } else {
            let best = field.iter().map(|entrant| entrant.2).reduce(f64::min);
            let time = race::screen(&mut bench.track(&[&contestant]), 0, best, method).ok()?;
            field.push((place, contestant, time));
        }
    }

    let incumbent = field.iter().position(|entrant| Some(entrant.0) == default);
    let times: Vec<f64> = field.iter().map(|entrant| entrant.2).collect();
    let finalists = race::finalists(&times, incumbent.as_slice());
    let contestants: Vec<_> = finalists.iter().map(|&entrant| &field[entrant].1).collect();
    let heat = race::final_round(&mut bench.track(&contestants), finalists.len(), method).ok()?;
    let default_lane = incumbent.map(|_| 0);
    let ranking = race::rank(&[heat], default_lane.as_slice(), default_lane);
    Some(Found { plans: ranking.into_iter().map(|lane| field[finalists[lane]].0).collect(), default_failed })
}

fn operands<O: Op>(args: &[Arg<O::Call>], request: &Request<'_, O>) -> Option<Vec<Operand>> {
    let operand = |(arg, given): (&Arg<O::Call>, &Argument<'_>)| {
        Some(match *arg {
            _ if !given.is_present() => Operand::Absent,
            Arg::Buffer(ref buffer) => {
                let StandIn { fill, tolerance, written, cold } = buffer.stand_in?(request.call)?;
                Operand::Buffer(measure::Buffer {
                    name: buffer.name.into(),
                    of: (buffer.of)(request.call)?,
                    len: given.elements(),
                    access: buffer.access,
                    contents: measure::Contents::Generated(fill),
                    tolerance,
                    written,
                    cold,
                })
            }
            Arg::Passed { of, .. } | Arg::Derived { of, .. } => {
                Operand::Scalar { of: of(request.call)?, bits: *given.bits() }
            }
            Arg::Supplied { name } => Operand::Supplied { name: name.into() },
        })
    };
    args.iter().zip(request.args).map(operand).collect()
}

fn enter<'a, O: Op, D: Driver, B: Backend>(
    bench: &Bench<'_, B>,
    backend: &'a B,
    driver: &'a D,
    code: &'a D::Loaded,
    launch: &Launch<O>,
    call: &O::Call,
) -> Option<Contestant<'a, B>> {
    let geometry = (launch.geometry)(call)?;
    let supplied = launch.supplies.iter().map(|supply| Some((supply.place, (supply.value)(call)?)));
    let supplied: Vec<_> = supplied.collect::<Option<_>>()?;
    // SAFETY: the bench's buffers have the lengths of this call, for which the guards hold.
    let run = move |args: &[Argument<'_>]| unsafe { driver.launch(code, geometry, args, backend.stream()) };
    bench.enter(&supplied, run).ok()
}
