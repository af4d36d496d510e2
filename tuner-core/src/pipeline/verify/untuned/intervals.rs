//! Chooses the sizes on which the plans of a range's intervals are probed.

use std::collections::BTreeSet;
use std::sync::Arc;

use pretune_schema::Params;
use pretune_schema::results::{Build, SavedRange};

use super::probing::{Probe, Prober};

/// A size that a plan's guards admit is sought this far from the one that is wanted.
const MAX_DETOUR: usize = 256;

/// Returns probes of each plan of a range, on sizes that it serves and that have no entry: the smallest, the largest, and
/// one inside its longest interval.
pub fn interval_probes<'s>(prober: &Prober<'s>, range: &'s SavedRange) -> Vec<(&'s Arc<Build>, Probe<'s>)> {
    let mut probes = Vec::new();
    for (index, build) in range.plans.iter().enumerate() {
        let Some(plan) = prober.section.choice(build).map(|choice| prober.plan(choice)) else { continue };
        let own = range.intervals.iter().filter(|interval| interval.plans.iter().any(|it| it.0 == index));
        let sizes = || own.clone().flat_map(|interval| interval.first..=interval.last);
        let first_of = |sizes: &mut dyn Iterator<Item = usize>| {
            let mut keys = sizes.take(MAX_DETOUR).map(|size| range.keys.at(size));
            keys.find(|key| {
                prober.section.entry(key).is_none() && prober.admits(&plan, key, &Params::default())
            })
        };
        // Samples are round or odd, so this size is even but no multiple of 4.
        let longest = own.clone().max_by_key(|interval| interval.last - interval.first);
        let inside = longest
            .and_then(|it| first_of(&mut (((it.first.midpoint(it.last) | 3) - 1).max(it.first)..=it.last)));
        let keys = BTreeSet::from_iter(
            [first_of(&mut sizes()), inside, first_of(&mut sizes().rev())].into_iter().flatten(),
        );
        let probe =
            |key| Probe { key, given: Params::default(), plans: vec![plan.choice], is_thorough: false };
        probes.extend(keys.into_iter().map(|key| (build, probe(key))));
    }
    probes
}
