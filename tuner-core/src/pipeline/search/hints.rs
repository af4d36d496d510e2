//! What other keys and other devices suggest for a key's search.

use std::collections::BTreeSet;

use pretune::Device;
use pretune_schema::{Key, Params, Results, Text, Value};
use pretune_search::Search;

use crate::candidate::Candidate;
use crate::pipeline::enumerate::task::Task;

/// How many of the best plans are taken from each of the nearest keys.
const FROM_THIS_DEVICE: [usize; 3] = [6, 3, 2];
const FROM_OTHERS: [usize; 2] = [4, 2];

/// A key compiles new candidates freely only if it is over this [`distance`] from every key that did so. The
/// threshold grows by one for each consecutive key that gained nothing by compiling.
const COMPILE_DISTANCE: f64 = 1.5;

/// A source's name, and parameters.
type PlanName = (Text, Params);

#[derive(Default)]
pub struct Hints {
    /// Each key with its best plans in order, on this device and on others.
    this_device: Vec<(Key, Vec<PlanName>)>,
    other_devices: Vec<(Key, Vec<PlanName>)>,
    /// Every candidate that was compiled for any key of this run.
    compiled: BTreeSet<PlanName>,
    /// The keys that were free to compile new candidates.
    compiling_keys: Vec<Key>,
    /// How many of the most recent of those keys, in a row, gained nothing by compiling.
    keys_without_gain: u32,
}

/// Returns the sum of the log2 ratios of two keys' sizes. A different kind counts like a size that is 16
/// times off.
fn distance(a: &Key, b: &Key) -> f64 {
    let apart = |(name, ours): (&Text, &Value)| match (ours, b.get(name)) {
        (Value::Int(ours), Some(Value::Int(theirs))) => {
            ((*ours as f64 + 1.0) / (*theirs as f64 + 1.0)).log2().abs()
        }
        (ours, theirs) => 4.0 * f64::from(Some(ours) != theirs),
    };
    a.iter().map(apart).sum()
}

impl Hints {
    pub fn new(results: &Results, device: &Device) -> Self {
        let mut hints = Self::default();
        for section in &results.devices {
            let known =
                if section.device == *device { &mut hints.this_device } else { &mut hints.other_devices };
            for entry in &section.entries {
                let plans = entry.plans.iter().map(|plan| (plan.source.clone(), plan.params.clone()));
                known.push((entry.key.clone(), plans.collect()));
            }
        }
        hints
    }

    fn may_compile(&self, key: &Key) -> bool {
        self.compiling_keys
            .iter()
            .all(|other| distance(key, other) > COMPILE_DISTANCE + f64::from(self.keys_without_gain))
    }

    /// Records a key whose search is over.
    pub fn learn(&mut self, task: &Task<'_>) {
        let (key, leaders) = (&task.problem.key, task.leaders());
        let named = |it: &Candidate<'_>| (it.source.recipe().name.clone(), it.params.clone());
        let needs_compiling = |it: &Candidate<'_>| it.source.needs_compiler();
        if self.may_compile(key) {
            let leaders = Vec::from_iter(leaders.iter().filter(|(it, _)| needs_compiling(it)));
            let known = leaders.iter().find(|(it, _)| self.compiled.contains(&named(it)));
            let gained_nothing = known.is_some_and(|(_, time)| leaders[0].1 > Search::WORTH_COMPILING * time);
            self.keys_without_gain = if gained_nothing { self.keys_without_gain + 1 } else { 0 };
            self.compiling_keys.push(key.clone());
        }
        self.this_device.retain(|(other, _)| other != key);
        self.this_device
            .push((key.clone(), leaders.iter().take(FROM_THIS_DEVICE[0]).map(|(it, _)| named(it)).collect()));
        self.compiled
            .extend(task.tried.values().filter(|(it, _)| needs_compiling(it)).map(|(it, _)| named(it)));
    }

    /// Suggests the nearest keys' best plans to a search, and tells it which candidates are already compiled.
    pub fn advise(&self, task: &Task<'_>, search: &mut Search) {
        for (known, counts) in
            [(&self.other_devices, &FROM_OTHERS[..]), (&self.this_device, &FROM_THIS_DEVICE)]
        {
            let mut nearest =
                Vec::from_iter(known.iter().map(|(key, plans)| (distance(&task.problem.key, key), plans)));
            nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
            let plans = nearest.iter().zip(counts).flat_map(|((_, plans), &count)| plans.iter().take(count));
            plans
                .filter_map(|(source, params)| task.find(source, params))
                .for_each(|it| search.suggest(&task.pick(&it)));
        }
        for (source, params) in &self.compiled {
            // Code that was specialised for another key would have to be compiled again.
            task.find(source, params)
                .filter(|it| it.params == *params)
                .inspect(|it| search.note_compiled(&task.pick(it)));
        }
        if !self.may_compile(&task.problem.key) {
            search.try_compiled_first();
        }
    }
}
