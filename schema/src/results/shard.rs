//! One of several parts of a run, each of which a machine can tune by itself.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{SUFFIX, follow_link};
use crate::{Diagnostic, Spec};

/// One of several parts of a run. It is written `2/8`, and counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard {
    index: usize,
    count: usize,
}

/// The parts of a run that some results hold: one, or after a partial merge several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Shards {
    /// A digest of the keys and values that the run shares out.
    pub work: String,
    /// A digest of the results that it started from, which is empty if there were none.
    pub base: String,
    /// The number of its parts.
    #[serde(deserialize_with = "count")]
    pub count: usize,
    /// The parts that have come to all their keys.
    pub finished: BTreeSet<usize>,
    /// Those that have only begun.
    pub unfinished: BTreeSet<usize>,
}

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let first = Shard::new(0, usize::deserialize(deserializer)?);
    first.map(Shard::count).ok_or_else(|| de::Error::custom("no run has this many shards\nrestore the file"))
}

impl Spec {
    /// The same op with the keys of one shard. They are shared out in sorted order, so the spec's own plays no part.
    ///
    /// # Errors
    /// As for [`Spec::require_no_choice_of_layout`].
    pub fn shard(&self, shard: Shard) -> Result<Self, Diagnostic> {
        self.require_no_choice_of_layout()?;
        let mut sorted = Vec::from_iter(self.keys.iter().cloned().zip(self.frequencies.iter().copied()));
        sorted.sort_by(|a, b| a.0.cmp(&b.0));
        let own = sorted.into_iter().enumerate().filter(|&(index, _)| shard.has(index, self.keys.len()));
        let mut spec = self.clone();
        (spec.keys, spec.frequencies) = own.map(|(_, key)| key).unzip();
        Ok(spec)
    }
}

impl Shard {
    /// The most parts of a run.
    pub const MAX_COUNT: usize = 10_000;

    /// The part at an index, if there is such a one.
    pub fn new(index: usize, count: usize) -> Option<Self> {
        (index < count && count <= Self::MAX_COUNT).then_some(Self { index, count })
    }

    /// Its index among the parts.
    pub fn index(self) -> usize {
        self.index
    }

    /// The number of parts.
    pub fn count(self) -> usize {
        self.count
    }

    /// Where the shards of some results lie: `x.tuned.shards` for `x.tuned.ron`.
    pub fn folder(results: &Path) -> PathBuf {
        follow_link(results).with_extension("shards")
    }

    /// Its own results.
    pub fn path(self, results: &Path) -> PathBuf {
        Self::folder(results).join(format!("{}-of-{}{SUFFIX}", self.index, self.count))
    }

    /// Whether it has the key at an index among so many. With fewer keys than shards, several share each.
    pub fn has(self, index: usize, keys: usize) -> bool {
        if keys >= self.count { index % self.count == self.index } else { self.index % keys == index }
    }

    /// Which part of its key's candidates it has, if it shares that key with others.
    pub fn part_of_a_key(self, keys: usize) -> Option<Self> {
        let sharers = (self.count - self.index.checked_rem(keys)?).div_ceil(keys);
        (sharers > 1).then_some(Self { index: self.index / keys, count: sharers })
    }
}

impl Shards {
    /// One that has just begun.
    pub fn new(Shard { index, count }: Shard, work: String, base: String) -> Self {
        Self { work, base, count, finished: BTreeSet::new(), unfinished: [index].into() }
    }

    /// Adds other parts of the same run.
    pub fn add(&mut self, others: &Self) {
        self.finished.extend(&others.finished);
        self.unfinished = &(&self.unfinished | &others.unfinished) - &self.finished;
    }

    /// Whether every part of the run is among them, and has finished.
    pub fn are_all(&self) -> bool {
        (0..self.count).all(|index| self.finished.contains(&index))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        numbers.and_then(|(index, count)| Self::new(index, count)).ok_or_else(|| {
            format!(
                "write I/N, with I from 0 to N - 1 and N up to {}: four shards are 0/4 to 3/4",
                Self::MAX_COUNT
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_goes_whole_to_one_shard_or_in_all_its_parts_to_several() {
        for (count, keys) in (1..20).flat_map(|count| (1..20).map(move |keys| (count, keys))) {
            let shards = Vec::from_iter((0..count).map(|index| Shard { index, count }));
            assert!(shards.iter().all(|shard| (0..keys).any(|position| shard.has(position, keys))));
            for position in 0..keys {
                let parts = Vec::from_iter(
                    shards.iter().filter(|it| it.has(position, keys)).map(|it| it.part_of_a_key(keys)),
                );
                let whole = Vec::from_iter(
                    (0..parts.len()).map(|index| Shard::new(index, parts.len()).filter(|it| it.count > 1)),
                );
                assert!(!parts.is_empty() && parts == whole, "{keys} keys on {count} shards: {parts:?}");
            }
        }
    }
}
