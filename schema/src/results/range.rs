//! What was found for a range of sizes: the intervals that it was divided into, and their plans.

use std::sync::Arc;

use pretune::choices::{Intervals, Owned, Rank};
use serde::{Deserialize, Serialize};

use super::{Build, Choice, DeviceResults, layout};
use crate::common::document::is_default;
use crate::{Key, KeyRange, Signature, digest};

/// One range of one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Range", deny_unknown_fields)]
pub struct SavedRange {
    /// The keys of the range.
    #[serde(serialize_with = "layout::line")]
    pub keys: KeyRange,
    /// The plans that the intervals refer to, by their index here.
    #[serde(serialize_with = "layout::lines")]
    pub plans: Vec<Arc<Build>>,
    /// The intervals on which some plan beats the default, in order. The default serves the other sizes.
    #[serde(serialize_with = "layout::lines")]
    pub intervals: Vec<SavedInterval>,
    /// Each size that was timed, with the gain of the plan that serves it.
    #[serde(serialize_with = "layout::line")]
    pub gains: Vec<(usize, f64)>,
    /// A digest of everything that the intervals depend on. It is empty until the range is finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub covers: String,
}

/// Consecutive sizes that share their plans.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedInterval {
    /// The first size.
    pub first: usize,
    /// The last size.
    pub last: usize,
    /// The plans in the order in which they are tried, each with its percentage of the best speed.
    pub plans: Vec<(usize, u8)>,
}

impl SavedInterval {
    /// Returns the indices of the plans that some ascending intervals offer a size, in order.
    pub fn plans_at(intervals: &[Self], size: usize) -> impl Iterator<Item = usize> {
        let interval = intervals.get(intervals.partition_point(|it| it.last < size));
        interval.filter(|it| it.first <= size).into_iter().flat_map(|it| &it.plans).map(|it| it.0)
    }
}

impl SavedRange {
    /// Makes a range that holds only those of `builds` which its intervals refer to.
    pub fn new(
        keys: KeyRange,
        builds: &[Arc<Build>],
        mut intervals: Vec<SavedInterval>,
        gains: Vec<(usize, f64)>,
        covers: String,
    ) -> Self {
        let mut plans = Vec::new();
        for (index, _) in intervals.iter_mut().flat_map(|interval| &mut interval.plans) {
            let build = &builds[*index];
            *index = plans.iter().position(|it| it == build).unwrap_or(plans.len());
            plans.extend((*index == plans.len()).then(|| build.clone()));
        }
        Self { keys, plans, intervals, gains, covers }
    }

    /// Returns the range without the plans that `is_dropped`. If it had any, it is no longer finished.
    #[must_use]
    pub fn without_plans(&self, is_dropped: impl Fn(&Build) -> bool) -> Self {
        if !self.plans.iter().any(|plan| is_dropped(plan)) {
            return self.clone();
        }
        let mut intervals = self.intervals.clone();
        intervals.iter_mut().for_each(|it| it.plans.retain(|plan| !is_dropped(&self.plans[plan.0])));
        intervals.retain(|it| !it.plans.is_empty());
        Self::new(self.keys.clone(), &self.plans, intervals, Vec::new(), String::new())
    }

    /// Returns intervals that hold every size of the range. Those that the default serves have no plans.
    pub fn all_intervals(&self) -> Vec<SavedInterval> {
        let (mut all, mut next) = (Vec::new(), self.keys.first());
        let of_the_default =
            |first, end| (first < end).then(|| SavedInterval { first, last: end - 1, plans: Vec::new() });
        for interval in &self.intervals {
            all.extend(of_the_default(next, interval.first));
            all.push(interval.clone());
            next = interval.last + 1;
        }
        all.extend(of_the_default(next, self.keys.last + 1));
        all
    }

    /// Whether the range has had all of its searches and samples.
    pub fn is_finished(&self) -> bool {
        !self.covers.is_empty()
    }

    /// Returns what this range has from one size to another.
    fn part(&self, first: usize, last: usize) -> Self {
        let inside = self.intervals.iter().filter(|it| it.first <= last && first <= it.last);
        let clipped = |it: &SavedInterval| SavedInterval {
            first: it.first.max(first),
            last: it.last.min(last),
            ..it.clone()
        };
        let gains = self.gains.iter().copied().filter(|it| (first..=last).contains(&it.0)).collect();
        // The part is as finished as the whole, but must not pass for it.
        let covers = if self.is_finished() { digest([&self.covers]) } else { String::new() };
        Self::new(self.keys.part(first, last), &self.plans, inside.map(clipped).collect(), gains, covers)
    }

    /// Returns the parts of this range that do not [clash](KeyRange::clashes_with) with another.
    fn without(self, other: &KeyRange) -> Vec<Self> {
        if !self.keys.clashes_with(other) {
            return vec![self];
        }
        let sides = [(self.keys.first(), other.first() - 1), (other.last + 1, self.keys.last)];
        let sides = sides.into_iter().filter(|(first, last)| first <= last && self.keys.field == other.field);
        sides.map(|(first, last)| self.part(first, last)).collect()
    }

    /// Whether the range is one of this op, and its parts are in order and within it.
    pub(super) fn is_sound(&self, signature: &Signature) -> bool {
        let are_in_order = |sizes: Vec<(usize, usize)>| {
            sizes
                .iter()
                .all(|&(first, last)| self.keys.first() <= first && first <= last && last <= self.keys.last)
                && sizes.windows(2).all(|pair| pair[0].1 < pair[1].0)
        };
        self.keys.is_of(signature)
            && are_in_order(self.intervals.iter().map(|it| (it.first, it.last)).collect())
            && are_in_order(self.gains.iter().map(|it| (it.0, it.0)).collect())
            && self.gains.iter().all(|it| it.1.is_normal() && it.1 > 0.0)
            && self.intervals.iter().flat_map(|it| &it.plans).all(|it| it.0 < self.plans.len())
    }
}

#[doc(hidden)]
impl DeviceResults {
    /// Adds a range, in place of what others have for its keys.
    pub fn set_range(&mut self, range: SavedRange) {
        self.ranges =
            std::mem::take(&mut self.ranges).into_iter().flat_map(|it| it.without(&range.keys)).collect();
        self.add_range(range);
    }

    /// Adds what a range has for the keys that no other holds.
    pub fn add_range(&mut self, range: SavedRange) {
        let mut parts = vec![range];
        for other in &self.ranges {
            parts = parts.into_iter().flat_map(|part| part.without(&other.keys)).collect();
        }
        self.ranges.extend(parts);
        self.ranges.sort_by(|a, b| a.keys.cmp(&b.keys));
    }

    /// Returns a test of whether a plan's guards admit a size of a range.
    pub fn size_test<'a>(&'a self, build: &Build, keys: &'a KeyRange) -> impl Fn(usize) -> bool + use<'a> {
        let guards = Vec::from_iter(self.choice(build).iter().flat_map(Choice::all_guards));
        let signature = self.signature();
        move |size| {
            guards.is_empty() || {
                let call = self.scope(&signature, &keys.at(size));
                guards.iter().all(|guard| guard.holds(&call))
            }
        }
    }

    /// Returns a range's gain over the default in geometric mean. A size that was not timed counts like the nearest timed one
    /// that gets the same plan, and one that no default takes does not count.
    pub fn mean_gain(&self, range: &SavedRange) -> Option<f64> {
        let takes = Vec::from_iter(range.plans.iter().map(|build| self.size_test(build, &range.keys)));
        let plan_for = |size| SavedInterval::plans_at(&range.intervals, size).find(|&plan| takes[plan](size));
        let timed = Vec::from_iter(range.gains.iter().map(|&(size, gain)| (size, plan_for(size), gain)));
        let log_gain = |&size: &usize| {
            let plan = plan_for(size);
            let alike = timed.iter().filter(|it| it.1 == plan);
            alike.min_by_key(|it| it.0.abs_diff(size)).map_or(0.0, |it| it.2.ln())
        };
        let (signature, mut sizes) = (self.signature(), range.keys.sample());
        sizes.retain(|&size| self.default_for(&self.scope(&signature, &range.keys.at(size))).is_some());
        (!timed.is_empty() && !sizes.is_empty())
            .then(|| (sizes.iter().map(log_gain).sum::<f64>() / sizes.len() as f64).exp())
    }

    /// Whether a key has an entry, or lies in a range whose tuning was finished.
    pub fn has_tuned(&self, key: &Key) -> bool {
        self.entry(key).is_some() || self.ranges.iter().any(|it| it.keys.holds(key) && it.is_finished())
    }
}

/// Makes the runtime's intervals for the sections of one device. Of ranges that clash, the first is used.
///
/// `fields` encodes a key, and `index_of` returns the index of a section's plan.
pub(super) fn intervals<'a>(
    sections: &[&'a DeviceResults],
    fields: impl Fn(&Key) -> Vec<usize>,
    mut index_of: impl FnMut(&'a DeviceResults, &'a Build) -> Option<usize>,
) -> Intervals<Owned> {
    let (mut used, mut rows, mut field) = (Vec::<&KeyRange>::new(), Vec::new(), 0);
    for (section, range) in sections.iter().flat_map(|&it| it.ranges.iter().map(move |range| (it, range))) {
        if used.iter().any(|earlier| earlier.clashes_with(&range.keys)) {
            continue;
        }
        used.push(&range.keys);
        field = section.key.iter().position(|name| *name == range.keys.field).unwrap_or(0);
        let indices = Vec::from_iter(range.plans.iter().map(|build| index_of(section, build)));
        let rank =
            |(plan, percent): (usize, u8)| Some(Rank::new(indices[plan]?, f64::from(percent) / 100.0).word());
        for SavedInterval { first, last, plans } in range.all_intervals() {
            let head = fields(&range.keys.at(last)).into_iter().chain([first]);
            rows.push(Vec::from_iter(head.chain(plans.into_iter().filter_map(rank))));
        }
    }
    let length = sections.first().map_or(0, |section| section.key.len());
    rows.sort_by_cached_key(|row| [&row[..field], &row[field + 1..length], &row[field..=field]].concat());
    Intervals { field, rows: rows.into_iter().collect() }
}
