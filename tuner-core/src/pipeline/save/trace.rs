//! The record of a key's search that the results keep for reports. Its times are the search's rough ones.

use std::collections::BTreeMap;

use pretune_schema::results::Trace;
use pretune_schema::{Map, Text, Value};

use super::four_digits;
use crate::pipeline::Task;

/// A new best time is recorded only if it is under this fraction of the last recorded one.
const NOTABLE: f64 = 0.99;

impl Task<'_> {
    pub fn trace(&self, winner: &Text) -> Trace {
        let mut trials = Vec::from_iter(self.tried.values().map(|(_, trial)| trial));
        trials.sort_by_key(|trial| trial.turn);
        let mut trace = Trace::default();
        for (count, time) in (1..).zip(trials).filter_map(|(count, trial)| Some((count, trial.time()?))) {
            if trace.progress.last().is_none_or(|&(_, best)| time < NOTABLE * best) {
                trace.progress.push((count, four_digits(time)));
            }
        }
        let of_the_winner = self.times().filter(|(it, _)| it.source.recipe().name == *winner);
        trace.sway = sway(of_the_winner.map(|(it, time)| (it.source.recipe().searched(&it.params), time)));
        trace
    }
}

/// Returns for each parameter how many times slower the best candidate with another value is, as a geometric
/// mean over the other values.
fn sway(times: impl Iterator<Item = (Map<Value>, f64)>) -> Map<f64> {
    let mut best = BTreeMap::<Text, BTreeMap<Value, f64>>::new();
    for (params, time) in times {
        for (name, value) in params.iter() {
            let held = best.entry(name.clone()).or_default().entry(value.clone()).or_insert(time);
            *held = held.min(time);
        }
    }
    let cost = |(name, by_value): (Text, BTreeMap<Value, f64>)| {
        let least = by_value.values().copied().reduce(f64::min).filter(|_| by_value.len() > 1)?;
        let mean =
            by_value.values().map(|time| (time / least).ln()).sum::<f64>() / (by_value.len() - 1) as f64;
        Some((name, (100.0 * mean.exp()).round() / 100.0))
    };
    best.into_iter().filter_map(cost).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_sways_by_what_its_other_values_cost_at_their_best() {
        let trial = |(tile, idle, time)| {
            (
                Map::from_iter(
                    [("TILE", tile), ("IDLE", idle), ("ONE", 0)].map(|(name, it)| (name, Value::Int(it))),
                ),
                time,
            )
        };
        let found = sway(
            [(1, 0, 10.0), (1, 1, 10.0), (2, 0, 20.0), (2, 1, 500.0), (4, 0, 80.0)].into_iter().map(trial),
        );
        assert_eq!(found.to_string(), "IDLE=1 TILE=4");
    }
}
