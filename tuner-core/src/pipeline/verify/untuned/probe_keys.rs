//! Chooses the untuned keys on which a plan is probed.
//!
//! Tuned sizes are mostly round, and kernels fail on other sizes: they drop a tail, or an index overflows
//! once all sizes are large. So each size here is as far from round as the plan's guards admit.

use std::collections::BTreeSet;

use pretune_predict::reach;
use pretune_schema::{Key, Text};

use super::conditions::{resized, size, sizes, volume};

/// Keys that only vary the length of a tail have sizes of about this at most.
const SMALL: usize = 128;

/// The tuned keys of one combination of kinds, and the sizes around them that the predictor serves.
pub struct ProbeFamily {
    /// The tuned keys, in ascending order of volume.
    pub tuned: Vec<Key>,
    /// For each size, its name and its least and greatest tuned values.
    spans: Vec<(Text, usize, usize)>,
}

/// Says whether a key may be probed.
pub type KeyFilter<'f> = &'f dyn Fn(&Key) -> bool;

/// Returns the least odd multiple of `unit` that is at or above a target.
fn odd_multiple(unit: usize, target: usize) -> usize {
    (target.div_ceil(unit) | 1).saturating_mul(unit)
}

/// Returns sizes at or above a target, the least round first. `unit` is a size that is known to be admitted.
fn upwards(target: usize, unit: usize) -> impl Iterator<Item = usize> {
    let odd_multiples = (0..24).map(move |power| odd_multiple(1 << power, target));
    odd_multiples.chain(target..target.saturating_add(64)).chain(target.checked_next_multiple_of(unit))
}

/// Like [`upwards`], but at or below the target. The last sizes span the whole range, in case a guard is an
/// upper bound.
fn downwards(target: usize, unit: usize) -> impl Iterator<Item = usize> {
    let odd_multiples =
        (0..24).filter_map(move |power| Some(((target >> power).checked_sub(1)? | 1) << power));
    let units = target / unit.max(1);
    let multiples = (1..=units).rev().step_by(units.div_ceil(64).max(1)).map(move |count| count * unit);
    odd_multiples
        .take_while(move |&size| size > target / 2)
        .chain((target.saturating_sub(64)..=target).rev())
        .chain(multiples)
}

impl ProbeFamily {
    pub fn new(mut tuned: Vec<Key>) -> Self {
        tuned.sort_by_key(volume);
        let span = |(field, first): (&Text, usize)| {
            let all = tuned.iter().map(|key| size(key, field));
            (field.clone(), all.clone().fold(first, usize::min), all.fold(first, usize::max))
        };
        Self { spans: tuned.iter().take(1).flat_map(sizes).map(span).collect(), tuned }
    }

    /// Returns the range that the predictor serves for each size.
    fn ranges(&self) -> impl Iterator<Item = (&Text, (usize, usize))> {
        self.spans.iter().map(|(field, least, most)| (field, reach(*least, *most)))
    }

    /// Whether the predictor serves a key of these kinds.
    pub fn is_in_range(&self, key: &Key) -> bool {
        self.ranges().all(|(field, (least, most))| (least..=most).contains(&size(key, field)))
    }

    /// Returns `key` with `field` set to the first of `sizes` that is admitted and not above the predictor's
    /// range.
    fn first(
        &self,
        key: &Key,
        field: &str,
        sizes: impl Iterator<Item = usize>,
        admits: KeyFilter<'_>,
    ) -> Option<Key> {
        let most = self.ranges().find(|(name, _)| ***name == *field).map_or(0, |(_, (_, most))| most);
        sizes.filter(|size| (1..=most).contains(size)).map(|size| resized(key, field, size)).find(admits)
    }

    /// Returns the nearest admitted key whose field is at or above a target.
    pub fn at_least(&self, key: &Key, field: &str, target: usize, admits: KeyFilter<'_>) -> Option<Key> {
        self.first(key, field, upwards(target, size(key, field)), admits)
    }

    /// Returns the nearest admitted key whose field is at or below a target.
    pub fn at_most(&self, key: &Key, field: &str, target: usize, admits: KeyFilter<'_>) -> Option<Key> {
        self.first(key, field, downwards(target, size(key, field)), admits)
    }

    /// Moves all sizes of an admitted key to their targets. If that key is not admitted, moves each size in
    /// turn as near as it can.
    fn moved(&self, key: &Key, target: impl Fn(&str, usize) -> usize, admits: KeyFilter<'_>) -> Key {
        let targets = Vec::from_iter(
            sizes(key).filter(|(_, size)| *size > 0).map(|(field, size)| (field, target(field, size))),
        );
        let whole = targets.iter().fold(key.clone(), |key, (field, target)| resized(&key, field, *target));
        if admits(&whole) {
            return whole;
        }
        targets.into_iter().fold(key.clone(), |key, (field, target)| {
            let exact = Some(resized(&key, field, target)).filter(admits);
            let near = || match target <= 2 * size(&key, field) {
                true => self.at_least(&key, field, target, admits),
                false => self.at_most(&key, field, target, admits),
            };
            exact.or_else(near).unwrap_or(key)
        })
    }

    /// Returns small keys that leave various partial tiles. `base` is the smallest tuned key that is
    /// admitted.
    pub fn tails(&self, base: &Key, admits: KeyFilter<'_>) -> BTreeSet<Key> {
        let mut keys = BTreeSet::new();
        for (field, _, most) in &self.spans {
            for size in [size(base, field), *most] {
                keys.extend(self.at_least(base, field, size + 1, admits));
                keys.extend(self.at_most(base, field, size.saturating_mul(2).saturating_sub(1), admits));
            }
        }
        // A kernel may take its vectorised path only on multiples of these, and drop a tail only there.
        keys.extend([4, 16].map(|unit| self.moved(base, |_, size| odd_multiple(unit, size + 1), admits)));
        // A tail may have a case for each length, so each is tried on sizes that are quick to check.
        let with_tail = |tail| self.moved(base, |_, size| size.min(SMALL).next_multiple_of(8) + tail, admits);
        keys.extend((1..8).map(with_tail));
        let least = |field: &str| {
            self.ranges().find(|(name, _)| ***name == *field).map_or(1, |(_, (least, _))| least)
        };
        keys.insert(self.moved(base, |field, _| least(field) | 1, admits));
        // The default also serves sizes below the predictor's range.
        keys.insert(self.moved(base, |_, _| 3, admits));
        keys
    }

    /// Returns the key with every size as large as the predictor serves.
    fn far_corner(&self, base: &Key) -> Key {
        self.ranges().fold(base.clone(), |key, (field, (_, most))| resized(&key, field, most))
    }

    /// Returns the admitted key that is nearest to [`Self::far_corner`].
    pub fn farthest(&self, base: &Key, admits: KeyFilter<'_>) -> Key {
        let corner = self.far_corner(base);
        self.moved(base, |field, _| size(&corner, field), admits)
    }

    /// Returns an admitted key with one size as large as possible, and the others small.
    pub fn elongated(&self, base: &Key, field: &str, admits: KeyFilter<'_>) -> Key {
        let longest = size(&self.far_corner(base), field);
        let target = |name: &str, _| if name == field { longest } else { 3 };
        // A size may be free to move only once another has.
        self.moved(&self.moved(base, target, admits), target, admits)
    }

    /// Returns a key for each size with that size at its largest, and one with all sizes large. Each is
    /// shrunk until it `fits` in time and memory.
    pub fn corners(&self, base: &Key, admits: KeyFilter<'_>, fits: KeyFilter<'_>) -> BTreeSet<Key> {
        let corner = |spared: Option<&Text>| {
            let mut key = self.far_corner(base);
            // Only the corner with all sizes large needs all the room, so the others take a quarter of it if they can.
            let is_small_enough = |key: &Key| match spared {
                Some(field) => fits(&resized(key, field, size(key, field).saturating_mul(4))),
                None => fits(key),
            };
            while !is_small_enough(&key) {
                let excess =
                    |(field, now): &(&Text, usize)| (Some(*field) != spared, now / size(base, field).max(1));
                let largest = sizes(&key)
                    .filter(|&(field, now)| now / 2 >= size(base, field).max(1))
                    .max_by_key(excess);
                let Some((field, now)) = largest.filter(|(field, _)| Some(*field) != spared || !fits(&key))
                else {
                    break;
                };
                key = resized(&key, &field.clone(), now / 2);
            }
            Some(self.moved(base, |field, _| size(&key, field), admits)).filter(fits)
        };
        self.spans.iter().map(|(field, ..)| Some(field)).chain([None]).filter_map(corner).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::conditions::tests::key;
    use super::*;

    fn family() -> ProbeFamily {
        ProbeFamily::new(vec![key([512, 3000]), key([64, 1000])])
    }

    #[test]
    fn tails_are_as_awkward_as_the_guards_allow() {
        let tails = |unit: usize| {
            let keys = family().tails(&key([64, 1000]), &|key| size(key, "n").is_multiple_of(unit));
            Vec::from_iter(keys.iter().filter(|key| size(key, "m") == 64).map(|key| size(key, "n")))
        };
        assert_eq!(tails(1), [1001, 1999, 3001, 5999]);
        assert_eq!(tails(8), [1016, 1992, 3016, 5992]);
        assert_eq!(tails(1000), [1000, 2000, 4000, 5000]);
    }

    #[test]
    fn tails_have_every_remainder_and_width_of_vector_whatever_was_tuned() {
        for tuned in 1..300 {
            let base = key([tuned, 3 * tuned + 1]);
            let tails = ProbeFamily::new(vec![base.clone()]).tails(&base, &|_| true);
            for field in ["m", "n"] {
                let sizes = || tails.iter().map(|key| size(key, field)).filter(|&size| size > 8);
                let remainders = BTreeSet::from_iter(sizes().map(|size| size % 8));
                assert_eq!(remainders, BTreeSet::from_iter(0..8), "{base}");
                assert!(sizes().any(|size| size % 32 == 16), "{base}");
            }
        }
    }

    #[test]
    fn corners_have_all_sizes_large_as_far_as_they_fit_and_are_admitted() {
        let corners = |admits: KeyFilter<'_>, most| {
            family().corners(&key([64, 1000]), admits, &|key| volume(key) <= most)
        };
        assert_eq!(corners(&|_| true, usize::MAX), [key([2048, 12000])].into());
        assert_eq!(corners(&|_| true, 3_100_000), [[2048, 1500], [64, 12000], [512, 6000]].map(key).into());
        assert_eq!(family().farthest(&key([64, 1000]), &|key| size(key, "m") <= 64), key([64, 12000]));
        assert_eq!(corners(&|key| size(key, "n") <= 5000, usize::MAX), [key([2048, 5000])].into());
    }
}
