//! A part of a space, so that several machines can search one with no candidate in common.

use pretune_schema::results::Shard;
use pretune_schema::{Params, digest};

use super::{Members, Point, Space};

/// A space of up to this many candidates is dealt out evenly, and a larger one by lot.
const DEALT_EVENLY: usize = 4096;

pub(super) struct Partition {
    part: Shard,
    /// A number for each value of each axis, which depends on no other value.
    lots: Vec<Vec<u64>>,
    shared: Option<Point>,
}

impl Partition {
    fn lot(&self, point: &[u32]) -> u64 {
        let sum = self
            .lots
            .iter()
            .zip(point)
            .fold(0_u64, |sum, (lots, &index)| sum.wrapping_add(lots[index as usize]));
        fastrand::Rng::with_seed(sum).u64(..)
    }

    pub(super) fn holds(&self, point: &[u32]) -> bool {
        self.shared.as_deref() == Some(point)
            || self.lot(point) % self.part.count() as u64 == self.part.index() as u64
    }
}

impl Space {
    /// One of several parts that make up this space. Each has the `shared` candidate, and no other twice.
    #[must_use]
    pub fn part(self, part: Shard, shared: Option<&Params>) -> Self {
        let lot = |name: &str, value: String| u64::from_str_radix(&digest([name, &value]), 16).unwrap_or(0);
        let lots = self
            .axes
            .iter()
            .map(|axis| axis.values.iter().map(|it| lot(&axis.name, it.to_string())).collect());
        let partition =
            Partition { part, lots: lots.collect(), shared: shared.and_then(|params| self.point(params)) };
        let Some(mut all) = self.list(DEALT_EVENLY) else {
            return Self { partition: Some(partition), ..self };
        };
        all.retain(|point| partition.shared.as_ref() != Some(point));
        all.sort_by_cached_key(|point| (partition.lot(point), point.clone()));
        let dealt = all.into_iter().skip(part.index()).step_by(part.count());
        Self { members: Members::Listed(dealt.chain(partition.shared).collect()), ..self }
    }

    pub(super) fn is_in_partition(&self, point: &[u32]) -> bool {
        self.partition.as_ref().is_none_or(|partition| partition.holds(point))
    }
}

#[cfg(test)]
mod tests {
    use pretune_schema::{Map, Value};

    use super::*;

    #[test]
    fn parts_cover_a_space_once_and_are_about_even() {
        for (side, slack) in [(5, 1), (100, 200)] {
            let values = Vec::from_iter((0..side).map(Value::Int));
            let whole = || Space::new(&Map::from_iter([("X", values.clone()), ("Y", values.clone())]), []);
            let default = Params::from_iter([("X", Value::Int(1)), ("Y", Value::Int(2))]);
            let parts = [0, 1, 2].map(|index| whole().part(Shard::new(index, 3).unwrap(), Some(&default)));
            assert!(parts.iter().all(|part| part.contains(&default)));
            let lists = parts.each_ref().map(|part| part.list(10_000).unwrap());
            assert!(lists.iter().all(|list| list.len().abs_diff(lists[0].len()) <= slack));
            let mut all = lists.concat();
            assert_eq!(all.len() as i64, side * side + 2);
            all.sort();
            all.dedup();
            assert_eq!(all.len() as i64, side * side);
            assert!(
                parts[0]
                    .sample(50, &mut fastrand::Rng::with_seed(1))
                    .iter()
                    .all(|point| lists[0].contains(point))
            );
        }
    }
}
