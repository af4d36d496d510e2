//! Looks for conditions that separate a plan's passes from its failures, and confirms them on fresh probes.

use std::collections::{BTreeMap, BTreeSet};

use pretune_schema::Key;

use super::conditions::{Condition, Term, resized, separate, size};
use super::probe_keys::{KeyFilter, ProbeFamily};
use crate::error::Result;

/// After this many probes, bounds are tightened no further.
const ENOUGH_PROBES: usize = 64;
/// After this many probes, the failure counts as unexplained.
const MOST_PROBES: usize = 192;

/// The keys on which a plan may be probed.
pub struct ProbeRegion<'g> {
    pub families: &'g [ProbeFamily],
    /// Whether the plan's present guards admit a key.
    pub admits: KeyFilter<'g>,
    /// Whether a key is small enough to be probed.
    pub fits: KeyFilter<'g>,
}

/// Whether a plan was correct on each key. `None` stands for an inconclusive probe.
pub type Outcomes = BTreeMap<Key, Option<bool>>;

fn keys_with(outcomes: &Outcomes, outcome: bool) -> Vec<&Key> {
    outcomes.iter().filter(|(_, it)| **it == Some(outcome)).map(|(key, _)| key).collect()
}

/// Returns keys that meet a condition on a product through just one factor. They show whether the kernel
/// really needs a condition on each factor.
fn through_one_factor(
    condition: &Condition,
    family: &ProbeFamily,
    base: &Key,
    admits: KeyFilter<'_>,
) -> Vec<Key> {
    match condition {
        Condition::Multiple(Term(fields), unit) if fields.len() > 1 => {
            let bases = fields.iter().map(|it| resized(base, it, size(base, it).next_multiple_of(*unit)));
            bases.filter(admits).flat_map(|base| family.tails(&base, admits)).collect()
        }
        Condition::AtMost(Term(fields), _) | Condition::AtLeast(Term(fields), _) if fields.len() > 1 => {
            fields.iter().map(|field| family.elongated(base, field, admits)).collect()
        }
        _ => Vec::new(),
    }
}

impl ProbeRegion<'_> {
    /// Looks for conditions that hold wherever the plan passed and nowhere that it failed, and tests them
    /// with `probe`.
    pub fn learn(
        &self,
        outcomes: &mut Outcomes,
        mut probe: impl FnMut(&Key) -> Result<Option<bool>>,
    ) -> Result<Option<Vec<Condition>>> {
        let is_tuned = |key: &Key| self.families.iter().any(|family| family.tuned.contains(key));
        for probes in 0..MOST_PROBES {
            let (passes, failures) = (keys_with(outcomes, true), keys_with(outcomes, false));
            let Some(conditions) = separate(&passes, is_tuned, &failures) else { break };
            let is_new = |key: &Key| !outcomes.contains_key(key) && (self.fits)(key);
            let edges =
                conditions.iter().filter_map(|it| self.just_outside(it, &conditions, &passes, &failures));
            let edge = edges.filter(|_| probes < ENOUGH_PROBES).find(is_new);
            let Some(key) = edge.or_else(|| self.inside(&conditions, &passes).into_iter().find(is_new))
            else {
                return Ok(Some(conditions));
            };
            outcomes.insert(key.clone(), probe(&key)?);
        }
        Ok(None)
    }

    fn family_of(&self, key: &Key) -> Option<&ProbeFamily> {
        let has_same_kinds =
            |tuned: &Key| tuned.iter().zip(key.values()).all(|((_, a), b)| a == b || a.number().is_some());
        self.families.iter().find(|family| family.tuned.first().is_some_and(has_same_kinds))
    }

    /// Returns the usual keys to probe among those that meet `conditions`. The plan must pass on all of them.
    fn inside(&self, conditions: &[Condition], passes: &[&Key]) -> BTreeSet<Key> {
        let admits = |key: &Key| conditions.iter().all(|it| it.holds(key)) && (self.admits)(key);
        let mut keys = BTreeSet::new();
        for family in self.families {
            let is_here = |key: &&Key| self.family_of(key).is_some_and(|it| std::ptr::eq(it, family));
            let mut bases = family.tuned.iter().chain(passes.iter().copied().filter(is_here));
            if let Some(base) = bases.find(|key| admits(key)) {
                keys.extend(family.tails(base, &admits));
                keys.extend(family.corners(base, &admits, self.fits));
                keys.extend(conditions.iter().flat_map(|it| through_one_factor(it, family, base, &admits)));
            }
        }
        keys
    }

    /// Returns a key that breaks only the condition `one`. If the plan passes there, that condition is wrong
    /// or too strict.
    fn just_outside(
        &self,
        one: &Condition,
        all: &[Condition],
        passes: &[&Key],
        failures: &[&Key],
    ) -> Option<Key> {
        let meets_the_others = |key: &Key| all.iter().all(|it| it == one || it.holds(key));
        let admits = |key: &Key| meets_the_others(key) && !one.holds(key) && (self.admits)(key);
        let nearest_failure = |term: &Term, bound: usize| {
            let explained = failures.iter().filter(|key| meets_the_others(key) && !one.holds(key));
            explained.min_by_key(|key| term.of(key).abs_diff(bound)).copied()
        };
        match one {
            Condition::AtMost(term, bound) | Condition::AtLeast(term, bound) => {
                let failure = nearest_failure(term, *bound)?;
                let (field, value) = (term.0.iter().max_by_key(|it| size(failure, it))?, term.of(failure));
                let (low, high) = (value.min(*bound), value.max(*bound));
                let halfway = (low.midpoint(high) as u128 * size(failure, field) as u128
                    / value.max(1) as u128) as usize;
                let is_between = |key: &Key| (low + 1..high).contains(&term.of(key)) && admits(key);
                let family = self.family_of(failure).filter(|_| high - low > low / 256)?;
                let exact = Some(resized(failure, field, halfway)).filter(is_between);
                exact.or_else(|| family.at_least(failure, field, halfway, &is_between))
            }
            Condition::Multiple(Term(fields), unit) => {
                let (pass, field) = (passes.iter().find(|key| one.holds(key))?, fields.last()?);
                let part = (1..*unit).rev().find(|part| unit.is_multiple_of(*part))?;
                Some(resized(pass, field, size(pass, field) + part)).filter(admits)
            }
            Condition::PowerOfTwo(_) | Condition::Equal(..) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::conditions::tests::{key, text};
    use super::*;

    /// What is learned of a plan that is right where `is_right` says, starting from the usual probes.
    fn learned(is_right: impl Fn(usize, usize) -> bool) -> Option<String> {
        let families = [ProbeFamily::new([[96, 96], [192, 192], [384, 384]].map(key).into())];
        let (base, any) = (&families[0].tuned[0], &|_: &Key| true);
        let outcome = |key: &Key| Some(is_right(size(key, "m"), size(key, "n")));
        let probes = families[0].tails(base, any).into_iter().chain(families[0].corners(base, any, any));
        let mut outcomes =
            probes.chain(families[0].tuned.clone()).map(|key| (key.clone(), outcome(&key))).collect();
        text(
            ProbeRegion { families: &families, admits: any, fits: any }
                .learn(&mut outcomes, |key| Ok(outcome(key)))
                .unwrap(),
        )
    }

    #[test]
    fn the_condition_that_a_kernel_assumes_is_found() {
        assert_eq!(learned(|_, n| n % 32 == 0).unwrap(), "n % 32 == 0");
        assert_eq!(learned(|_, n| n % 24 == 0 || n < 24).unwrap(), "n % 24 == 0");
        assert_eq!(learned(|m, n| m % 4 == 0 && n % 16 == 0).unwrap(), "m % 4 == 0 and n % 16 == 0");
        assert_eq!(learned(|m, n| m * n % 64 == 0).unwrap(), "m * n % 64 == 0");
        assert_eq!(learned(|m, _| m <= 200).unwrap(), "m <= 200");
        assert_eq!(learned(|m, n| m <= 400 && n <= 500).unwrap(), "n <= 500 and m <= 400");
        assert_eq!(learned(|_, n| n >= 64).unwrap(), "n >= 64");
        assert_eq!(learned(|m, n| m == n).unwrap(), "m == n");
        let bound: usize =
            learned(|m, n| m * n < 1 << 18).unwrap().strip_prefix("m * n <= ").unwrap().parse().unwrap();
        assert!((260_000..1 << 18).contains(&bound), "{bound}");
    }

    #[test]
    fn what_is_learned_of_two_assumptions_admits_no_key_that_breaks_either() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..6 {
            let mut assumption = || (random.bool(), 2 << random.usize(..5), random.usize(100..900));
            let (of_m, of_n) = (assumption(), assumption());
            let meets = |(is_a_bound, unit, most): (bool, usize, usize), size: usize| {
                if is_a_bound { size <= most } else { size.is_multiple_of(unit) }
            };
            let is_right = |m, n| meets(of_m, m) && meets(of_n, n);
            let guard: pretune_schema::Expr = learned(is_right).unwrap().parse().unwrap();
            for _ in 0..2000 {
                let [m, n] =
                    [(); 2].map(|()| random.usize(48..=1536) >> random.usize(..6) << random.usize(..6));
                let is_in_range = [m, n].iter().all(|size| (48..=1536).contains(size));
                assert!(
                    !is_in_range || is_right(m, n) || !guard.holds(&key([m, n])),
                    "{guard}: {of_m:?} {of_n:?}"
                );
            }
        }
    }

    #[test]
    fn failures_that_follow_no_simple_rule_stay_unexplained() {
        assert_eq!(learned(|_, n| n != 97), None);
        assert_eq!(learned(|_, n| n % 7 != 2), None);
        assert_eq!(learned(|_, _| false), None);
    }
}
