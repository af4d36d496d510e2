//! Keys that differ only in one size.

use std::fmt;

use pretune::measure::mix;
use serde::{Deserialize, Serialize};

use crate::{Key, Signature, Text, Value};

/// The number of evenly spaced sizes that stand for a long range.
const SPREAD: usize = 512;

/// The keys that one shape stands for: it has every value from a first to a last along one field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRange {
    /// The first key.
    pub from: Key,
    /// The field that varies.
    pub field: Text,
    /// That field's last value.
    pub last: usize,
}

impl KeyRange {
    /// The largest size that a range may have.
    pub const MAX_SIZE: usize = u32::MAX as usize;

    /// Returns a key's value of the field that varies.
    pub fn size_in(&self, key: &Key) -> usize {
        if let Some(&Value::Int(size)) = key.get(&self.field) { size as usize } else { 0 }
    }

    /// Returns the first size.
    pub fn first(&self) -> usize {
        self.size_in(&self.from)
    }

    /// Returns the key with this size.
    pub fn at(&self, size: usize) -> Key {
        let mut key = self.from.clone();
        key.set(self.field.clone(), Value::Int(size as i64));
        key
    }

    /// Returns the part of this range from one size to another.
    pub fn part(&self, first: usize, last: usize) -> Self {
        Self { from: self.at(first), field: self.field.clone(), last }
    }

    /// Returns every size of a short range. For a long one it returns evenly spaced sizes, and those on both sides of
    /// each power of two.
    pub fn spread(&self) -> Vec<usize> {
        let (first, last) = (self.first(), self.last);
        let even = (first..=last).step_by(self.count().div_ceil(SPREAD) | 1);
        let edges = (0..u32::BITS).flat_map(|power| [1 << power, (1 << power) + 1]).chain([last]);
        let mut sizes = Vec::from_iter(even.chain(edges).filter(|size| (first..=last).contains(size)));
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    /// Returns the number of sizes.
    pub fn count(&self) -> usize {
        self.last - self.first() + 1
    }

    /// Returns every size of a short range. For a long one it returns one at random from each of many equal parts, so that
    /// no remainder is favoured. They are the same each time.
    pub fn sample(&self) -> Vec<usize> {
        let step = self.count().div_ceil(SPREAD);
        let of_a_part =
            |start: usize| start + mix(0, start as u64) as usize % step.min(self.last - start + 1);
        (self.first()..=self.last).step_by(step).map(of_a_part).collect()
    }

    /// Whether a key has this range's other fields.
    fn is_in_line_with(&self, key: &Key) -> bool {
        self.from.iter().zip(key.values()).all(|((name, ours), theirs)| ours == theirs || *name == self.field)
    }

    /// Whether a key is one of the range.
    pub fn holds(&self, key: &Key) -> bool {
        self.is_in_line_with(key) && (self.first()..=self.last).contains(&self.size_in(key))
    }

    /// Returns the key of this range that differs from `key` at most in the fields that a table chooses, if it has one.
    pub fn rival_of(&self, key: &Key, chosen: &[Text]) -> Option<Key> {
        let own_choice = self.from.only(|field| chosen.iter().any(|it| **it == *field));
        Some(key.with(&own_choice)).filter(|rival| self.holds(rival))
    }

    /// Whether two ranges share a key or run along different fields. One device cannot have both.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.field != other.field
            || (self.is_in_line_with(&other.from) && self.first() <= other.last && other.first() <= self.last)
    }

    /// Whether these are keys of an op.
    pub(crate) fn is_of(&self, signature: &Signature) -> bool {
        signature.fits(&self.from) && (1..=self.last).contains(&self.first()) && self.last <= Self::MAX_SIZE
    }
}

/// Writes the range like a key, as in `m=1..256 n=4096`.
impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |(name, value): (&Text, &Value)| match *name == self.field {
            true => format!("{name}={value}..{}", self.last),
            false => format!("{name}={value}"),
        };
        f.pad(&Vec::from_iter(self.from.iter().map(field)).join(" "))
    }
}
