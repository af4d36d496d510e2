//! The rules of timing: how much to sample, which candidates reach the final round, and which of them wins.
//!
//! Times are in microseconds for one launch. A contestant's *lane* is its index on a [`Track`]. In the final
//! round, a *lap* takes one sample of every lane.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Disturbance, Load, Method, Rejection, Sampling, Timing};

/// A challenger must take less than this share of the incumbent's time.
const MARGIN: f64 = 0.99;
/// A challenger must take no more than this share of the time of a library's first pick. A smaller gain often
/// turns into a loss on other buffers, or on another card of the same model.
pub const CLEARLY_FASTER: f64 = 0.97;
/// In a process that has used several streams, each kernel takes about this many microseconds longer than it does here.
const LAUNCH_DELAY_US: f64 = 0.5;
/// A candidate this many times slower than the best so far is not sampled further.
const HOPELESS: f64 = 1.5;
/// After three samples, a candidate this many times slower than the best so far is not sampled further.
const OUTCLASSED: f64 = 1.1;
/// How many of the fastest reach the final round, besides the incumbents.
const LEADERS: usize = 6;
/// How often a disturbed measurement is taken again before it is kept and flagged.
const RETAKES: usize = 5;
/// How long a sample should last in screening and in the final round, so that the clock's error is a small
/// part of it.
const SCREENING_BATCH: Duration = Duration::from_micros(120);
const FINAL_BATCH: Duration = Duration::from_micros(500);
/// Under sustained load, this much untimed work precedes each sample.
const LEAD_IN: Duration = Duration::from_millis(20);
/// Under sustained load, this many lead-ins bring the device to a steady state before the first sample.
const SOAK_LEAD_INS: usize = 100;

/// Takes timing samples of a set of contestants.
pub trait Track {
    /// Returns the most launches that one sample can have.
    fn max_batch(&self) -> usize;

    /// Returns the total time of this many launches in a row.
    ///
    /// # Errors
    /// If the contestant fails.
    fn sample(&mut self, lane: usize, launches: usize) -> Result<Duration, Rejection>;

    /// Launches a contestant, untimed, until the device has been busy for `busy`.
    ///
    /// # Errors
    /// If the contestant fails.
    fn warm(&mut self, lane: usize, busy: Duration) -> Result<(), Rejection>;

    /// Queues untimed launches, so that the next sample follows them with no pause.
    ///
    /// # Errors
    /// If the contestant fails.
    fn lead_in(&mut self, lane: usize, launches: usize) -> Result<(), Rejection> {
        self.sample(lane, launches).map(drop)
    }

    /// Returns the conditions that disturb samples now.
    fn disturbances(&mut self) -> Vec<Disturbance>;

    /// Whether a final round may go on. It is asked after each lap.
    fn has_time_for_a_lap(&mut self) -> bool {
        true
    }
}

/// A contestant that failed during a final round.
#[derive(Clone, Debug, PartialEq)]
pub struct LaneFailure {
    pub lane: usize,
    pub rejection: Rejection,
}

/// The samples of one final round.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoundSamples {
    /// For each lane, its time in each lap. Times of the same lap were taken moments apart.
    pub samples: Vec<Vec<f64>>,
    /// The disturbances that remained once the retakes were used up.
    pub flags: BTreeSet<Disturbance>,
}

/// Takes a sample, and returns its time for one launch.
fn micros(track: &mut impl Track, lane: usize, launches: usize) -> Result<f64, Rejection> {
    // A clock may not tick during a launch, and a time of zero would make every ratio meaningless.
    let time = track.sample(lane, launches)?.max(Duration::from_nanos(1));
    Ok(time.as_secs_f64() * 1e6 / launches as f64)
}

/// Grows a batch until it lasts about `target`. Returns its number of launches and the time of one launch.
fn size_batch(track: &mut impl Track, lane: usize, target: Duration) -> Result<(usize, f64), Rejection> {
    let mut launches = 1;
    loop {
        let time = micros(track, lane, launches)?;
        let wanted = ((target.as_secs_f64() * 1e6 / time).ceil() as usize).clamp(1, track.max_batch());
        if wanted * 2 <= launches * 3 {
            return Ok((launches, time));
        }
        launches = wanted;
    }
}

/// Returns a first estimate of a contestant's time, good enough to pick the finalists. `best` is the best
/// time so far.
///
/// # Errors
/// If the contestant fails.
pub fn screen(
    track: &mut impl Track,
    lane: usize,
    best: Option<f64>,
    method: Method,
) -> Result<f64, Rejection> {
    track.warm(lane, Duration::from_millis(20))?;
    let mut time = estimate(track, lane, best, method.sampling)?;
    // Disturbances only add time, and one retake bounds the cost on a device that stays shared.
    if !track.disturbances().is_empty() {
        time = time.min(estimate(track, lane, best, method.sampling)?);
    }
    Ok(time)
}

fn estimate(
    track: &mut impl Track,
    lane: usize,
    best: Option<f64>,
    sampling: Sampling,
) -> Result<f64, Rejection> {
    match sampling {
        Sampling::Once => micros(track, lane, 1),
        Sampling::MedianOfThree => {
            let times = [micros(track, lane, 1)?, micros(track, lane, 1)?, micros(track, lane, 1)?];
            Ok(Timing::of(times).median)
        }
        Sampling::UntilStable => {
            let mut fastest = f64::INFINITY;
            for _ in 0..100 {
                let time = micros(track, lane, 1)?;
                let improved = time < 0.95 * fastest;
                fastest = fastest.min(time);
                if !improved {
                    break;
                }
            }
            Ok(fastest)
        }
        Sampling::Race => {
            // The fastest sample counts. Too low an estimate only wastes a lane in the final round, but too
            // high an estimate could lose the winner.
            let (launches, mut fastest) = size_batch(track, lane, SCREENING_BATCH)?;
            for lag in [HOPELESS, OUTCLASSED, OUTCLASSED, OUTCLASSED] {
                fastest = fastest.min(micros(track, lane, launches)?);
                if best.is_some_and(|best| fastest > lag * best) {
                    break;
                }
            }
            Ok(fastest)
        }
    }
}

/// Returns the indices in `times` that reach the final round: the incumbents, and then the fastest others.
pub fn finalists(times: &[f64], incumbents: &[usize]) -> Vec<usize> {
    let mut leaders = Vec::from_iter(0..times.len());
    leaders.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    leaders.truncate(LEADERS);
    // A plan that is far behind both the best and the default would cost much time and never be used.
    let slowest_incumbent = incumbents.iter().map(|&index| times[index]).fold(0.0, f64::max);
    let cutoff = leaders.first().map_or(0.0, |&best| 20.0 * times[best]).max(HOPELESS * slowest_incumbent);
    leaders.retain(|index| !incumbents.contains(index) && times[*index] <= cutoff);
    [incumbents, &leaders].concat()
}

/// Times all lanes on fresh samples, interleaved, until their medians are known well enough.
///
/// # Errors
/// The first contestant that fails.
pub fn final_round(
    track: &mut impl Track,
    lanes: usize,
    method: Method,
) -> Result<RoundSamples, LaneFailure> {
    let blame = |lane| move |rejection| LaneFailure { lane, rejection };
    let lead_in_us = if method.load == Load::Sustained { LEAD_IN.as_secs_f64() * 1e6 } else { 0.0 };
    let (mut batches, mut lead_ins) = (Vec::new(), Vec::new());
    for lane in 0..lanes {
        track.warm(lane, Duration::from_millis(50)).map_err(blame(lane))?;
        let (launches, time) = size_batch(track, lane, FINAL_BATCH).map_err(blame(lane))?;
        batches.push(launches);
        lead_ins.push((lead_in_us / time) as usize);
    }
    if method.load == Load::Sustained {
        for lane in (0..lanes).cycle().take(SOAK_LEAD_INS) {
            track.lead_in(lane, lead_ins[lane]).map_err(blame(lane))?;
        }
    }

    let mut heat = RoundSamples { samples: vec![Vec::new(); lanes], flags: BTreeSet::new() };
    let (mut retakes, mut spent_us) = (0, 0.0);
    for lap in 0.. {
        // Each lap starts one lane later, so that no lane always follows the pause between laps.
        for lane in (0..lanes).map(|turn| (turn + lap) % lanes) {
            if lead_ins[lane] > 0 {
                track.lead_in(lane, lead_ins[lane]).map_err(blame(lane))?;
            }
            let time = match method.sampling {
                Sampling::Race => micros(track, lane, batches[lane]),
                other => estimate(track, lane, None, other),
            };
            let time = time.map_err(blame(lane))?;
            heat.samples[lane].push(time);
            spent_us += time * (lead_ins[lane] + batches[lane]) as f64;
        }
        let mut disturbances = track.disturbances();
        // Running into the power limit is the very thing that a sustained round measures.
        disturbances.retain(|&kind| (kind, method.load) != (Disturbance::PowerCap, Load::Sustained));
        if !disturbances.is_empty() && retakes < RETAKES {
            retakes += 1;
            heat.samples.iter_mut().for_each(|samples| _ = samples.pop());
            continue;
        }
        heat.flags.extend(disturbances);
        if method.sampling != Sampling::Race || is_settled(&heat, spent_us) || !track.has_time_for_a_lap() {
            break;
        }
    }
    Ok(heat)
}

/// Whether more laps are not worth their time.
fn is_settled(heat: &RoundSamples, spent_us: f64) -> bool {
    let is_within =
        |width| heat.samples.iter().all(|times| Timing::of(times.iter().copied()).spread() < width);
    match heat.samples.first().map_or(usize::MAX, Vec::len) {
        0..8 => false,
        8..16 => spent_us > 2e6,
        16..32 => spent_us > 0.5e6 || is_within(0.005),
        // Halving an interval takes four times the laps, and one as wide as the margin still tells a winner.
        32..100 => spent_us > 0.5e6 || is_within(1.0 - MARGIN),
        _ => true,
    }
}

/// Returns the microseconds that a plan's time counts for extra if it launches more kernels than the default. A plan that
/// wins even so is the faster one whether or not the program's launches are delayed.
pub fn handicap_us(kernels: usize, kernels_of_default: usize) -> f64 {
    LAUNCH_DELAY_US * kernels.saturating_sub(kernels_of_default) as f64
}

impl RoundSamples {
    /// Returns these samples with each lane's [handicap](handicap_us) added.
    #[must_use]
    pub fn with_handicaps(&self, handicaps_us: &[f64]) -> Self {
        let mut handicapped = self.clone();
        for (times, handicap) in handicapped.samples.iter_mut().zip(handicaps_us) {
            times.iter_mut().for_each(|time| *time += handicap);
        }
        handicapped
    }

    /// Whether one lane is over 1% faster than another, beyond the noise.
    ///
    /// Times are compared lap by lap, which cancels whatever drifts.
    fn beats(&self, challenger: usize, incumbent: usize) -> bool {
        let laps = self.samples[challenger].iter().zip(&self.samples[incumbent]);
        Timing::of(laps.map(|(ours, theirs)| ours / theirs)).high < MARGIN
    }
}

/// Returns a lane's time over all the rounds in `heats`.
pub fn timing(heats: &[RoundSamples], lane: usize) -> Timing {
    Timing::of(heats.iter().flat_map(|heat| &heat.samples[lane]).copied())
}

/// Returns every lane, best first.
///
/// The `standing` lanes keep their order, and stay ahead of the others, unless they are beaten in every
/// round. So near ties do not flip from run to run. No lane stays ahead of `default` if its median is over 1%
/// above the default's.
pub fn rank(heats: &[RoundSamples], standing: &[usize], default: Option<usize>) -> Vec<usize> {
    let lanes = heats.first().map_or(0, |heat| heat.samples.len());
    let median = |lane| timing(heats, lane).median;
    let beats = |challenger, incumbent| heats.iter().all(|heat| heat.beats(challenger, incumbent));

    let mut newcomers: Vec<usize> = (0..lanes).filter(|lane| !standing.contains(lane)).collect();
    newcomers.sort_by(|&a, &b| median(a).total_cmp(&median(b)));
    let mut ranking = Vec::with_capacity(lanes);
    for lane in standing.iter().copied().chain(newcomers) {
        let passed = ranking.iter().rev().take_while(|&&ahead| beats(lane, ahead)).count();
        ranking.insert(ranking.len() - passed, lane);
    }
    if let Some((default, index)) = default.zip(ranking.iter().position(|&lane| Some(lane) == default)) {
        let (faster, slower): (Vec<_>, Vec<_>) =
            ranking[..index].iter().partition(|&&lane| MARGIN * median(lane) <= median(default));
        ranking.splice(..=index, [faster, vec![default], slower].concat());
    }
    ranking
}

/// Puts the lane `guess`, which is a library's first pick, ahead of every lane that takes more than `share` of its time.
///
/// A `saved` winner stays for as long as it wins at all, so that a refresh does not flip it.
pub fn favour(ranking: &mut [usize], heats: &[RoundSamples], guess: usize, share: f64, saved: Option<usize>) {
    let median = |lane| timing(heats, lane).median;
    let saved = saved.filter(|&lane| ranking.first() == Some(&lane) && lane != guess);
    let is_clear = |lane| Some(lane) == saved || median(lane) <= share * median(guess);
    ranking.sort_by_key(|&lane| (!is_clear(lane)).then_some(lane != guess));
}

#[cfg(test)]
mod tests;
