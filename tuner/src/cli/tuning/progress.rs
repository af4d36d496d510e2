//! Shows a run's progress and remaining time: as a bar on a terminal, and otherwise as an occasional line.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use pretune_tuner::{Event, Options};

use super::time_left::Work;
use crate::output::{self, say};

/// Without a terminal, a run with more keys than this prints at most one line in each `INTERVAL`.
const FEW_KEYS: usize = 20;
const INTERVAL: Duration = Duration::from_secs(10);

/// What has happened so far, and what has been said of it.
#[derive(Default)]
struct Tally {
    work: Work,
    /// How many times a range's plans were timed on one of its sizes.
    samples: usize,
    /// Whether a key that the tuner chose was skipped.
    has_skipped: bool,
    began: Option<Instant>,
    last_line: Option<Instant>,
}

pub struct Progress {
    bar: ProgressBar,
    tally: Mutex<Tally>,
    verbose: bool,
    quiet: bool,
    started: Instant,
    time_per_key: Option<Duration>,
    time_limit: Option<Duration>,
}

impl Progress {
    pub fn new(verbose: bool, quiet: bool, options: &Options) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}");
        let bar = ProgressBar::new(1000).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let &Options { time_per_key, time_limit, .. } = options;
        let (tally, started) = (Mutex::default(), Instant::now());
        Self { bar, tally, verbose, quiet, started, time_per_key, time_limit }
    }

    fn left(&self, tally: &Tally) -> Option<Duration> {
        let by_work = tally.work.time_left(tally.began?.elapsed(), self.time_per_key);
        let by_run = self.time_limit.map(|limit| limit.saturating_sub(self.started.elapsed()));
        by_work.into_iter().chain(by_run).min()
    }

    pub fn observe(&self, event: Event<'_>) {
        if self.quiet {
            return;
        }
        let tally = &mut *self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        let show = |message: String| self.bar.suspend(|| say!("{message}"));
        match event {
            Event::Planned { keys: 0, .. } => {
                show("Nothing is left to tune; `--refresh` times everything again.".into())
            }
            Event::Planned { hardware, keys, trials } => {
                tally.work.keys_planned += keys;
                tally.work.trials_planned = tally.work.trials_planned.saturating_add(trials);
                tally.began.get_or_insert_with(Instant::now);
                let trials =
                    (trials < usize::MAX / 2).then(|| format!(", {}", output::count(trials, "trial")));
                let (keys, trials) = (output::count(keys, "key"), trials.unwrap_or_default());
                show(format!("Tuning on {}: {keys}{trials}.", hardware.name));
            }
            Event::Expected { keys } => tally.work.keys_expected = keys,
            Event::Layout { layout } => show(format!("Trying the layout {layout}.")),
            Event::Covering { plans, keys } => {
                self.bar.finish_and_clear();
                let (plans, keys) = (output::count(plans, "plan"), output::count(keys, "key"));
                show(format!("Fitting the predictor to {plans} and the default, on {keys}."));
            }
            Event::TimingMore { keys } => {
                show(format!("That is too few for a verdict, so they are timed on {keys} more."))
            }
            Event::Sampling { ranges } => {
                self.bar.finish_and_clear();
                show(format!("Finding where the winner changes in {}.", output::count(ranges, "range")));
            }
            Event::Picks { first, kernels } if self.verbose => show(format!(
                "  cuBLASLt picks {} in the range from {first}",
                output::count(kernels, "kernel")
            )),
            Event::Sampled { key } => {
                tally.samples += 1;
                if tally.last_line.unwrap_or(self.started).elapsed() >= INTERVAL {
                    tally.last_line = Some(Instant::now());
                    show(format!("Took {} so far, now at {key}.", output::count(tally.samples, "sample")));
                }
            }
            Event::Skipped { key, why } if self.verbose || !tally.has_skipped => {
                tally.has_skipped = true;
                let why = why.to_string();
                show(format!(
                    "note: {key} is skipped, like any other size that cannot be checked: {}",
                    why.lines().next().unwrap_or_default()
                ));
            }
            Event::Rechecking { keys } => {
                self.bar.finish_and_clear();
                show(format!("Checking the saved plans of {} again.", output::count(keys, "key")));
            }
            Event::Probing { plans } => {
                self.bar.finish_and_clear();
                let others =
                    if plans == 0 { String::new() } else { format!(" and {}", output::count(plans, "plan")) };
                show(format!("Probing the default{others} on other sizes."));
            }
            Event::Started { key } => self.bar.set_prefix(key.to_string()),
            Event::Screened { key, plan, outcome } => {
                tally.work.trials_done += usize::from(tally.began.is_some());
                if self.verbose {
                    let outcome =
                        outcome.as_ref().map_or_else(ToString::to_string, |&micros| output::time(micros));
                    let seconds = self.started.elapsed().as_secs_f64();
                    show(format!("  [{seconds:.2} s] {plan} on {key}: {outcome}"));
                }
            }
            Event::Confirmed { key, entry } => {
                tally.work.finish_a_key(tally.began.unwrap_or(self.started).elapsed());
                let (done, total) = (tally.work.keys_done, tally.work.keys_planned);
                let is_due =
                    total <= FEW_KEYS || tally.last_line.is_none_or(|last| last.elapsed() >= INTERVAL);
                if self.bar.is_hidden() && (is_due || self.verbose) {
                    tally.last_line = Some(Instant::now());
                    let result = entry.map_or("no plan".into(), |it| output::time(it.plans[0].time_us));
                    let left = self.left(tally).filter(|_| done < total + tally.work.keys_expected);
                    let left = left.map(|left| format!("; about {} left", HumanDuration(left)));
                    show(format!("[{done}/{total}] {key}: {result}{}", left.unwrap_or_default()));
                }
            }
            _ => {}
        }
        if let Some((left, began)) = self.left(tally).zip(tally.began) {
            let share = began.elapsed().div_duration_f64(began.elapsed().saturating_add(left));
            self.bar.set_position((1000.0 * share) as u64);
            self.bar.set_message(format!(
                "{} tried, about {} left",
                tally.work.trials_done,
                HumanDuration(left)
            ));
        }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
