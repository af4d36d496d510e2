//! A spec's `ranges`, under which each listed shape stands for many keys.

use std::collections::{BTreeMap, BTreeSet};

use pretune::measure::mix;

use super::{Reference, Spec};
use crate::common::document::{Checked, mistake};
use crate::{DataSource, Expr, FillSpec, Key, KeyRange, Map, Signature, Text, Value};

/// The most shapes that may stand for a range.
const MAX_RANGES: usize = 1024;
/// A size that the op can run is sought this far from the one that is wanted.
const MAX_DETOUR: usize = 4096;
/// The conditions of `default_if` are evaluated on this many first sizes of a range, and on a sample of the rest.
const EXAMINED_SIZES: usize = 16_384;
/// Fewer listed calls than this say nothing of which sizes are typical.
const FEW_CALLS: f64 = 16.0;
/// The number of calls that a `frequency` over a whole range counts for.
const MANY_CALLS: f64 = 1e6;
/// A condition is examined for the sizes that it admits only if its parameters have at most this many combinations.
const MAX_COMBINATIONS: usize = 256;
/// About how many keys' worth of work a long range takes.
const KEYS_IN_A_RANGE: usize = 20;

/// A range that is to be tuned.
#[derive(Clone, Debug)]
pub struct RangeSpec {
    /// Its keys.
    pub keys: KeyRange,
    /// How often some of its sizes occur.
    pub counts: BTreeMap<usize, f64>,
    /// The weight of the whole range when a data layout is chosen.
    frequency: f64,
}

/// The field that a spec's `ranges` names, with its first and its last value.
pub(super) struct Bounds {
    pub field: Text,
    pub first: usize,
    last: usize,
}

impl Bounds {
    pub fn read(ranges: &Map<Vec<Value>>, signature: &Signature, chosen: &[Text]) -> Checked<Option<Self>> {
        let Some((field, values)) = ranges.iter().next() else { return Ok(None) };
        signature.require_key_field(field)?;
        if let Some((second, _)) = ranges.iter().nth(1) {
            let help = format!("list the values of `{second}` in `shapes`");
            return mistake(second, "only one field can have a range", help);
        }
        if signature.kinds.get(field).is_some() || chosen.contains(field) {
            let message = format!("`{field}` is a kind or a chosen field, so it cannot have a range");
            return mistake(field, message, "list its values in `shapes`");
        }
        match values[..] {
            // Nothing runs at a size of 0.
            [Value::Int(first @ 0..), Value::Int(last @ 1..)]
                if first <= last && last <= KeyRange::MAX_SIZE as i64 =>
            {
                Ok(Some(Self { field: field.clone(), first: first.max(1) as usize, last: last as usize }))
            }
            _ => {
                let help = format!(
                    "write the first and the last size, as in [1, 256], up to {}",
                    KeyRange::MAX_SIZE
                );
                mistake(field, format!("this is no range of `{field}`"), help)
            }
        }
    }
}

impl RangeSpec {
    /// Returns about how many keys' worth of work the range takes.
    pub fn expected_keys(&self) -> usize {
        self.keys.count().min(KEYS_IN_A_RANGE)
    }

    /// Applies a `frequency` to the counts. If no size was listed twice, it applies to the sizes that are not listed too.
    ///
    /// The total stays, since that says how much was recorded.
    fn apply_frequency(&mut self, frequency: &Expr) {
        let factor = |size| Some(frequency.eval(&self.keys.at(size)).ok()?.number()?.to_f64().max(0.0));
        let sum = |counts: &BTreeMap<usize, f64>| counts.values().sum::<f64>();
        if !frequency.root().names().contains(&self.keys.field.as_str()) {
            return;
        }
        let calls = sum(&self.counts);
        let (counts, total) = match self.counts.values().all(|count| *count == 1.0) {
            true => (self.keys.spread().into_iter().map(|size| (size, 1.0)).collect(), MANY_CALLS),
            false => (self.counts.clone(), calls),
        };
        let weights = BTreeMap::from_iter(
            counts.iter().filter_map(|(&size, count)| Some((size, count * factor(size)?))),
        );
        self.frequency = calls * sum(&weights) / sum(&counts);
        let scale = total / sum(&weights);
        if scale.is_normal() {
            self.counts = weights.into_iter().map(|(size, weight)| (size, weight * scale)).collect();
        }
    }

    /// Returns the sizes below which a sixth, a half and five sixths of the recorded calls lie. There are none if only a
    /// few were recorded.
    fn typical_sizes(&self) -> impl Iterator<Item = usize> {
        let total: f64 = self.counts.values().sum();
        let quantile = move |share: f64| {
            let mut below = 0.0;
            self.counts.iter().find_map(|(&size, count)| {
                below += count;
                (below >= share * total).then_some(size)
            })
        };
        [1.0 / 6.0, 0.5, 5.0 / 6.0].into_iter().filter(move |_| total >= FEW_CALLS).filter_map(quantile)
    }

    /// Returns one of `count` parts of the range, which span equal ratios. There is none if the range is too short.
    pub(crate) fn part(&self, index: usize, count: usize) -> Option<Self> {
        let (first, end) = (self.keys.first() as f64, self.keys.last as f64 + 1.0);
        let start = |index: usize| (first * (end / first).powf(index as f64 / count as f64)).round() as usize;
        let sizes = start(index)..start(index + 1);
        let counts = self.counts.range(sizes.clone()).map(|(&size, &count)| (size, count)).collect();
        (!sizes.is_empty()).then(|| Self {
            keys: self.keys.part(sizes.start, sizes.end - 1),
            counts,
            ..*self
        })
    }
}

#[doc(hidden)]
impl Spec {
    /// Turns each listed shape into a range. The keys within the ranges give way to the ranges' ends. `counts` says how often
    /// each key was listed.
    pub(super) fn expand_ranges(
        &mut self,
        Bounds { field, first, last }: Bounds,
        counts: Vec<f64>,
        frequency: Option<&Expr>,
    ) -> Checked {
        if self.has_fixed_data() {
            let help = "remove `ranges`, or let a data program write the data of any key";
            return mistake(&field, "the data files exist only for the listed keys", help);
        }
        let (mut indices, listed) =
            (BTreeMap::new(), Vec::from_iter(self.keys.drain(..).zip(self.frequencies.drain(..))));
        for ((key, frequency), count) in listed.into_iter().zip(counts) {
            let keys = KeyRange { from: key.clone(), field: field.clone(), last }.part(first, last);
            let index = *indices.entry(keys.from.clone()).or_insert(self.ranges.len());
            if index == MAX_RANGES {
                return mistake(
                    &field,
                    format!("over {MAX_RANGES} shapes would each stand for a range"),
                    "list fewer",
                );
            } else if index == self.ranges.len() {
                self.ranges.push(RangeSpec { keys, counts: BTreeMap::new(), frequency: 0.0 });
            }
            let range = &mut self.ranges[index];
            if range.keys.holds(&key) {
                range.counts.insert(range.keys.size_in(&key), count);
                range.frequency += frequency;
            } else {
                self.keys.push(key);
                self.frequencies.push(frequency);
            }
        }
        for mut range in std::mem::take(&mut self.ranges) {
            frequency.into_iter().for_each(|frequency| range.apply_frequency(frequency));
            let keys = range.keys.clone();
            if !self.add_range(range) {
                let message = format!("no source's default can run any size of {keys}");
                return mistake(&field, message, "change the range, the shape or the defaults' conditions");
            }
        }
        Ok(())
    }

    /// Adds a range, with its ends as keys. Returns whether the op can run any of its sizes.
    ///
    /// A layout is chosen on these keys alone, so for that choice the range's typical sizes take its weight.
    pub(crate) fn add_range(&mut self, range: RangeSpec) -> bool {
        let Some(ends) = self.runnable_ends(&range.keys) else { return false };
        let has_a_choice = self.signature.layout.count_combinations() > 1;
        let typical = range.typical_sizes().filter(|_| has_a_choice);
        let typical =
            Vec::from_iter(typical.filter_map(|size| self.runnable_size(&range.keys, size..=ends[1])));
        let (mut weights, weighed) = (
            BTreeMap::from(ends.map(|size| (size, 0.0))),
            if typical.is_empty() { &ends[..] } else { &typical },
        );
        weighed
            .iter()
            .for_each(|&size| *weights.entry(size).or_default() += range.frequency / weighed.len() as f64);
        self.keys.extend(weights.keys().map(|&size| range.keys.at(size)));
        self.frequencies.extend(weights.values());
        self.ranges.push(range);
        true
    }

    /// Returns the least and the greatest size of a range that the op can run. If a condition bounds the size far inside
    /// the range, that bound is found by bisection.
    fn runnable_ends(&self, range: &KeyRange) -> Option<[usize; 2]> {
        let (first, last) = (range.first(), range.last);
        let upwards = |from: usize| self.runnable_size(range, from..=last);
        let downwards = |from: usize| self.runnable_size(range, (first..=from).rev());
        let end = |known: usize, mut beyond: usize, outwards: &dyn Fn(usize) -> Option<usize>| {
            let mut known = known;
            while known.abs_diff(beyond) > 1 {
                let middle = known.midpoint(beyond);
                match outwards(middle).filter(|size| size.abs_diff(known) < beyond.abs_diff(known)) {
                    Some(size) => known = size,
                    None => beyond = middle,
                }
            }
            known
        };
        let (least, most) = (upwards(first), downwards(last));
        let known = least.or(most).or_else(|| {
            range.spread().into_iter().find(|&size| self.runnable_size(range, size..=size).is_some())
        })?;
        Some([
            least.unwrap_or_else(|| end(known, first, &downwards)),
            most.unwrap_or_else(|| end(known, last, &upwards)),
        ])
    }

    /// Returns the first of `sizes` at which the key alone does not rule out every source's default.
    pub fn runnable_size(&self, range: &KeyRange, sizes: impl Iterator<Item = usize>) -> Option<usize> {
        sizes.take(MAX_DETOUR).find(|&size| {
            let key = range.at(size);
            self.sources.iter().any(|source| {
                source.recipe.defaults().any(|(when, default)| {
                    let mut conditions = source.recipe.require.iter().chain(when);
                    conditions.all(|it| it.eval(&(default, &key)).map_or(true, |value| value.is_true()))
                })
            })
        })
    }

    /// Returns tests of whether some candidates take a size. There is one for each condition of a source that names the
    /// range's field, under each combination of the parameters that it names.
    pub fn size_conditions<'a>(&'a self, range: &'a KeyRange) -> Vec<impl Fn(usize) -> bool + 'a> {
        let mut tests = Vec::new();
        for source in &self.sources {
            for condition in &source.recipe.require {
                let names = condition.root().names();
                let values = source.params.only(|param| names.contains(&param));
                if names.contains(&range.field.as_str()) && values.count_combinations() <= MAX_COMBINATIONS {
                    tests.extend(values.combinations().into_iter().map(|params| {
                        move |size| {
                            condition.eval(&(&params, &range.at(size))).map_or(true, |it| it.is_true())
                        }
                    }));
                }
            }
        }
        tests
    }

    /// Returns ascending sizes of a range, each with a number that is the same where the same conditions of `default_if`
    /// hold. There are none if no such condition names the range's field.
    pub fn default_cases(&self, range: &KeyRange) -> Vec<(usize, u64)> {
        let conditions = self.sources.iter().flat_map(|it| it.recipe.defaults()).filter_map(|(when, _)| when);
        let conditions =
            Vec::from_iter(conditions.filter(|it| it.root().names().contains(&range.field.as_str())));
        if conditions.is_empty() {
            return Vec::new();
        }
        let case = |size: usize| {
            let key = range.at(size);
            (size, conditions.iter().fold(0, |case, it| mix(case, it.holds(&key).into())))
        };
        let sizes = (range.first()..=range.last).take(EXAMINED_SIZES).chain(range.sample());
        BTreeSet::from_iter(sizes).into_iter().map(case).collect()
    }

    /// Whether a key lies in one of the ranges.
    pub fn is_in_a_range(&self, key: &Key) -> bool {
        self.ranges.iter().any(|range| range.keys.holds(key))
    }

    /// Returns about how many keys' worth of work the spec has.
    pub fn expected_keys(&self) -> usize {
        let listed = self.keys.iter().filter(|key| !self.is_in_a_range(key)).count();
        listed + self.ranges.iter().map(RangeSpec::expected_keys).sum::<usize>()
    }

    fn has_fixed_data(&self) -> bool {
        let has_a_program = matches!(self.data, Some(DataSource::Program { .. }));
        let is_fixed =
            |fill: &FillSpec| matches!(fill, FillSpec::Npy(_)) || (*fill == FillSpec::Data && !has_a_program);
        self.signature.buffers().any(|buffer| is_fixed(&buffer.fill))
            || matches!(self.reference, Reference::Npy(_))
            || (matches!(self.reference, Reference::Data) && !has_a_program)
    }
}
