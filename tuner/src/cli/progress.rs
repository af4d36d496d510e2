//! Shows how far a run is and how long it has left: a bar on a terminal, and a line a key elsewhere.

use std::cell::RefCell;
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use pretune_tuner::Event;

use crate::output::{self, say};

/// One kind of work. Kinds differ in cost by orders of magnitude, so each has its own rate.
#[derive(Default)]
struct Stage {
    total: usize,
    done: usize,
    spent: Duration,
}

impl Stage {
    fn advance(&mut self, count: usize, took: Duration) {
        self.done += count;
        self.spent += took;
    }

    fn left(&self) -> Duration {
        self.spent.mul_f64(self.total.saturating_sub(self.done) as f64 / self.done.max(1) as f64)
    }
}

#[derive(Default)]
struct Stages {
    builds: Stage,
    trials: Stage,
    keys: Stage,
}

pub struct Progress {
    bar: ProgressBar,
    stages: RefCell<Stages>,
    verbose: bool,
}

impl Progress {
    pub fn new(verbose: bool) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg}");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar, stages: RefCell::default(), verbose }
    }

    pub fn observe(&self, event: Event<'_>) {
        let stages = &mut *self.stages.borrow_mut();
        match event {
            Event::Planned { keys: 0, .. } => {
                say("Nothing is left to tune; `--refresh` times everything again.")
            }
            Event::Planned { hardware, keys, builds, trials } => {
                *stages = Stages::default();
                self.bar.reset();
                (stages.keys.total, stages.builds.total, stages.trials.total) = (keys, builds, trials);
                say(format_args!(
                    "Tuning on {}: {keys} keys, {builds} candidates, {trials} trials.",
                    hardware.name
                ));
                self.bar.set_length(trials as u64);
            }
            Event::Layout { layout } => self.bar.suspend(|| say(format_args!("Trying the layout {layout}."))),
            Event::Started { key } => self.bar.set_prefix(key.to_string()),
            Event::Compiled { count, took } => stages.builds.advance(count, took),
            Event::Screened { plan, outcome, took } => {
                stages.trials.advance(1, took);
                self.bar.inc(1);
                if self.verbose {
                    let outcome =
                        outcome.as_ref().map_or_else(ToString::to_string, |&micros| output::time(micros));
                    self.bar.suspend(|| say(format_args!("  {plan}: {outcome}")));
                }
            }
            Event::Confirmed { took, .. } => stages.keys.advance(1, took),
            _ => {}
        }
        let left = HumanDuration(stages.builds.left() + stages.trials.left() + stages.keys.left());
        if stages.trials.done > 0 {
            self.bar.set_message(format!("about {left} left"));
        }
        if let Event::Confirmed { key, entry, .. } = event
            && self.bar.is_hidden()
        {
            let Stage { done, total, .. } = stages.keys;
            let result = entry.map_or("no plan".into(), |entry| output::time(entry.plans[0].time_us));
            let rest = if done < total { format!("; about {left} left") } else { String::new() };
            say(format_args!("[{done}/{total}] {key}: {result}{rest}"));
        }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
