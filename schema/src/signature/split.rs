//! Counts that divide a total into groups, as a mixture of experts divides its rows, and their values while tuning.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Expr, Text};

/// The number of rows in each group of a grouped matrix product. The caller passes a slice, and a kernel takes the
/// array by value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Split {
    /// The argument's name.
    pub name: Text,
    /// The number of groups.
    pub parts: usize,
    /// The sum of the groups' rows.
    pub total: Expr,
}

impl Split {
    /// The largest number of groups that leaves a kernel room for its other parameters.
    pub(crate) const MAX_PARTS: usize = 896;
}

/// How a total is divided among groups while tuning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spread {
    /// At random, with the likeliest group five times as likely as the least. Plans are ranked on this one.
    #[default]
    Uneven,
    /// As evenly as can be.
    Even,
    /// At random, with each group's share falling as one over its rank.
    Skewed,
    /// All in the last group.
    One,
}

impl Spread {
    /// The spreads on which a plan must not lose to the default either.
    pub const OTHERS: [Self; 3] = [Self::One, Self::Skewed, Self::Even];

    /// Returns `parts` counts that add up to `total`, or none if `parts` is 0.
    pub fn counts(self, parts: usize, total: u32) -> Vec<u32> {
        const DRAWS: u32 = 4096;
        let Some(last) = parts.checked_sub(1) else { return Vec::new() };
        let ratio = match self {
            Self::Uneven => 5.0,
            Self::Skewed => parts as f64 + 1.0,
            Self::Even => {
                let before = |part: usize| (u64::from(total) * part as u64 / parts as u64) as u32;
                return (0..parts).map(|part| before(part + 1) - before(part)).collect();
            }
            Self::One => return (0..parts).map(|part| if part == last { total } else { 0 }).collect(),
        };
        let (mut counts, step) = (vec![0; parts], total.div_ceil(DRAWS).max(1));
        for first in (0..total).step_by(step as usize) {
            let uniform = (pretune::measure::mix(0, first.into()) >> 11) as f64 / (1_u64 << 53) as f64;
            let part = (ratio.powf(uniform) - 1.0) / (ratio - 1.0) * parts as f64;
            counts[(part as usize).min(last)] += step.min(total - first);
        }
        counts
    }
}

/// Writes a phrase that can follow "with" in a message.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uneven => "uneven groups",
            Self::Even => "even groups",
            Self::Skewed => "a few large groups",
            Self::One => "everything in one group",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spread_adds_up_and_the_largest_group_grows_from_even_to_one() {
        let all = [Spread::Even, Spread::Uneven, Spread::Skewed, Spread::One];
        for (parts, total) in [(1, 7), (3, 0), (128, 8), (8, 1001), (896, u32::MAX)] {
            for counts in all.map(|spread| spread.counts(parts, total)) {
                assert_eq!((counts.len(), counts.iter().sum::<u32>()), (parts, total));
            }
        }
        let largest = all.map(|spread| spread.counts(16, 4000).into_iter().max().unwrap());
        assert!(
            largest.is_sorted_by(|a, b| a + 100 < *b) && [largest[0], largest[3]] == [250, 4000],
            "{largest:?}"
        );
    }
}
