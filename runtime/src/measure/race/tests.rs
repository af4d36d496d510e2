//! Tests of the rules of timing, on a simulated device.

use super::*;
use crate::measure::{Reason, mix};

/// A device whose lanes have known times, with a fixed cost a sample, seeded noise and drift.
#[derive(Default)]
struct Simulated {
    true_us: Vec<f64>,
    noise: f64,
    drift: f64,
    seed: u64,
    samples: u64,
    disturbed_for: usize,
    broken_lane: Option<usize>,
    worked_us: f64,
    slows_after_us: Option<f64>,
}

impl Track for Simulated {
    fn max_batch(&self) -> usize {
        256
    }

    fn sample(&mut self, lane: usize, launches: usize) -> Result<Duration, Rejection> {
        if self.broken_lane == Some(lane) {
            return Err(Rejection::new(Reason::Crash, "planted"));
        }
        self.samples += 1;
        let random = (mix(self.seed << 32, self.samples) >> 11) as f64 / (1_u64 << 53) as f64;
        let spoiled = if self.disturbed_for > 0 { 10.0 } else { 1.0 };
        self.worked_us += self.true_us[lane] * launches as f64;
        let heat = if self.slows_after_us.is_some_and(|limit| self.worked_us > limit) { 1.5 } else { 1.0 };
        let scale = heat * spoiled * (1.0 + self.noise * random) * (1.0 + self.drift * self.samples as f64);
        Ok(Duration::from_secs_f64((2.0 + self.true_us[lane] * launches as f64) * scale / 1e6))
    }

    fn warm(&mut self, _: usize, _: Duration) -> Result<(), Rejection> {
        Ok(())
    }

    fn disturbances(&mut self) -> Vec<Disturbance> {
        let disturbed = self.disturbed_for > 0;
        self.disturbed_for = self.disturbed_for.saturating_sub(1);
        disturbed.then_some(Disturbance::OtherProcess).into_iter().collect()
    }
}

fn simulated(true_us: &[f64]) -> Simulated {
    Simulated { true_us: true_us.to_vec(), ..Simulated::default() }
}

fn heat(mut track: Simulated) -> RoundSamples {
    let lanes = track.true_us.len();
    final_round(&mut track, lanes, Method::default()).unwrap()
}

#[test]
fn batches_hide_the_cost_of_a_sample() {
    let time = timing(&[heat(simulated(&[2.0]))], 0).median;
    assert!((2.0..2.02).contains(&time), "{time}");
}

#[test]
fn a_hopeless_candidate_takes_fewer_samples() {
    let samples = |best| {
        let mut track = simulated(&[500.0]);
        screen(&mut track, 0, best, Method::default()).unwrap();
        track.samples
    };
    assert_eq!((samples(Some(100.0)), samples(Some(490.0))), (2, 5));
}

#[test]
fn cudnns_techniques_take_their_number_of_samples() {
    let samples = |sampling, drift| {
        let mut track = Simulated { drift, ..simulated(&[10.0]) };
        screen(&mut track, 0, None, Method { sampling, ..Method::default() }).unwrap();
        track.samples
    };
    assert_eq!(samples(Sampling::Once, 0.0), 1);
    assert_eq!(samples(Sampling::MedianOfThree, 0.0), 3);
    assert_eq!(samples(Sampling::UntilStable, 0.0), 2);
    assert_eq!(samples(Sampling::UntilStable, -0.01), 2);
}

#[test]
fn three_percent_wins_through_noise_and_drift() {
    for seed in 0..100 {
        let track = Simulated { noise: 0.03, drift: 0.001, seed, ..simulated(&[10.3, 10.0]) };
        assert_eq!(rank(&[heat(track)], &[0], Some(0)), [1, 0], "seed {seed}");
    }
}

#[test]
fn an_incumbent_keeps_a_tie_and_a_lead_of_under_one_percent() {
    for seed in 0..100 {
        let track = Simulated { noise: 0.2, seed, ..simulated(&[10.0, 10.0, 9.95]) };
        assert_eq!(rank(&[heat(track)], &[0, 1, 2], None), [0, 1, 2], "seed {seed}");
    }
}

#[test]
fn a_challenger_must_win_every_heat() {
    let heats = [heat(simulated(&[10.0, 9.0])), heat(simulated(&[10.0, 10.0]))];
    assert_eq!(rank(&heats[..1], &[0], None), [1, 0]);
    assert_eq!(rank(&heats, &[0], None), [0, 1]);
}

#[test]
fn no_plan_stays_ahead_of_a_default_that_beats_it() {
    let ranking = rank(&[heat(simulated(&[10.11, 10.05, 10.0]))], &[0, 1, 2], Some(2));
    assert_eq!(ranking, [1, 2, 0]);
}

#[test]
fn equal_times_lose_no_candidate() {
    assert_eq!(finalists(&[3.0; 4], &[2]), [2, 0, 1, 3]);
    assert_eq!(rank(&[heat(simulated(&[3.0; 4]))], &[], None), [0, 1, 2, 3]);
}

#[test]
fn a_candidate_far_behind_the_best_and_the_default_is_no_finalist() {
    assert_eq!(finalists(&[50.0, 1.0, 40.0, 5000.0], &[0]), [0, 1, 2]);
}

#[test]
fn a_sustained_round_sees_a_device_that_slows_down_under_load() {
    let time = |load| {
        let mut track = Simulated { slows_after_us: Some(1e6), ..simulated(&[100.0]) };
        timing(&[final_round(&mut track, 1, Method { load, ..Method::default() }).unwrap()], 0).median.round()
    };
    assert_eq!((time(Load::Burst), time(Load::Sustained)), (100.0, 151.0));
}

#[test]
fn disturbed_laps_are_retaken_and_then_flagged() {
    let brief = heat(Simulated { disturbed_for: RETAKES, ..simulated(&[600.0]) });
    assert!(brief.flags.is_empty() && brief.samples[0].iter().all(|&time| time < 610.0));
    let lasting = heat(Simulated { disturbed_for: usize::MAX, ..simulated(&[600.0]) });
    assert_eq!(Vec::from_iter(lasting.flags), [Disturbance::OtherProcess]);
}

#[test]
fn a_failure_names_its_lane() {
    let mut track = Simulated { broken_lane: Some(1), ..simulated(&[1.0, 1.0, 1.0]) };
    assert_eq!(final_round(&mut track, 3, Method::default()).unwrap_err().lane, 1);
}

#[test]
fn a_round_takes_more_laps_the_noisier_its_samples_are() {
    let laps = |noise| heat(Simulated { noise, ..simulated(&[10.0, 10.0]) }).samples[0].len();
    assert_eq!([0.001, 0.015, 0.2].map(laps), [16, 32, 100]);
}
