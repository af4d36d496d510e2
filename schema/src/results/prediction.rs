//! The predictor for keys that were not tuned, and how well it did in cross-validation.

use std::fmt;
use std::sync::Arc;

use pretune::choices::{Nearest, Node, Rank};
use serde::{Deserialize, Serialize};

use super::{Build, DeviceResults, Restriction, layout};
use crate::common::document::is_default;
use crate::{Key, Text};

/// How the plans for a key that was not tuned are ranked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
#[serde(rename = "Rule")]
pub enum RankingRule {
    /// By a decision tree that was fitted to the times.
    #[default]
    Tree,
    /// Nothing is predicted, so keys that were not tuned get the default.
    Exact,
    Euclidean,
    Manhattan,
    LogRatio,
    JensenShannon,
    Ranges,
    Grid,
}

impl RankingRule {
    /// Each rule with its name on the command line.
    #[doc(hidden)]
    pub const NAMES: [(&str, Self); 8] = [
        ("tree", Self::Tree),
        ("exact", Self::Exact),
        ("euclidean", Self::Euclidean),
        ("manhattan", Self::Manhattan),
        ("log-ratio", Self::LogRatio),
        ("jensen-shannon", Self::JensenShannon),
        ("ranges", Self::Ranges),
        ("grid", Self::Grid),
    ];

    /// Returns the rule's name on the command line.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, rule)| *rule == self).map_or("", |(name, _)| name)
    }

    /// Returns the runtime's form of the rule, if the rule takes the ranking of the nearest tuned key.
    #[doc(hidden)]
    pub fn nearest(self) -> Option<Nearest> {
        Some(match self {
            Self::Tree | Self::Exact => return None,
            Self::Euclidean => Nearest::Euclidean,
            Self::Manhattan => Nearest::Manhattan,
            Self::LogRatio => Nearest::LogRatio,
            Self::JensenShannon => Nearest::JensenShannon,
            Self::Ranges => Nearest::Ranges,
            Self::Grid => Nearest::Grid,
        })
    }
}

/// A device's predictor. It refers to a plan by its column: 0 is the default, and 1 is the first of `plans`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Prediction {
    /// How plans are ranked.
    pub rule: RankingRule,
    /// The limit on the number of plans, the default included.
    pub cover: usize,
    /// The plans that predictions choose among, besides the default.
    #[serde(serialize_with = "layout::lines")]
    pub plans: Vec<Arc<Build>>,
    /// Conditions that keep those plans from keys like a probe on which they were slower than the default, or from
    /// keys that could not be probed.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub limits: Vec<Restriction>,
    /// One region for each combination of kinds that was tuned.
    pub regions: Vec<SavedRegion>,
}

#[doc(hidden)]
impl Prediction {
    /// The default limit on the number of plans.
    pub const USUAL_COVER: usize = 16;
    /// The highest limit that a user may set.
    pub const MAX_COVER: usize = 256;

    /// Makes a predictor with these settings. It predicts nothing until it is fitted.
    pub fn new(rule: RankingRule, cover: usize) -> Self {
        let (plans, limits, regions) = Default::default();
        Self { rule, cover: cover.clamp(1, Self::MAX_COVER), plans, limits, regions }
    }
}

impl Default for Prediction {
    fn default() -> Self {
        Self::new(RankingRule::default(), Self::USUAL_COVER)
    }
}

#[doc(hidden)]
impl DeviceResults {
    /// Replaces the prediction, and clears the times that the entries hold for the old prediction's plans.
    pub fn set_prediction(&mut self, prediction: Prediction) {
        self.entries.iter_mut().for_each(|entry| entry.cover_us = Cells::default());
        self.prediction = Some(prediction);
    }
}

/// The predictor for one combination of kinds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Region", deny_unknown_fields)]
pub struct SavedRegion {
    /// The word of each kind.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub kinds: Key,
    /// For each size in the key, the smallest and the largest value that gets a prediction.
    #[serde(serialize_with = "layout::line")]
    pub reach: Vec<(usize, usize)>,
    /// The number of keys that the predictor was fitted to.
    pub keys: usize,
    /// How many of those have no entry. The cover was timed on them because the tuned keys were too few for a verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_timed: usize,
    /// What cross-validation found.
    #[serde(serialize_with = "layout::line")]
    pub expected: Expected,
    /// The nodes of the decision tree under [`RankingRule::Tree`]. They refer to a field by its index in the key.
    #[serde(default, skip_serializing_if = "is_default", with = "nodes")]
    pub tree: Vec<Node<Vec<usize>>>,
}

impl SavedRegion {
    /// Whether a key has this region's kinds.
    pub fn holds(&self, key: &Key) -> bool {
        self.kinds.iter().all(|(name, word)| key.get(name) == Some(word))
    }
}

/// Shares of the best speed, on keys that were held out of the fit. A share is 0 if the times do not show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    /// The predictor's share, in geometric mean.
    pub share: f64,
    /// The predictor's share at the 5th percentile.
    pub low_share: f64,
    /// The default's share, in geometric mean.
    pub default_share: f64,
    /// Whether the predictor is clearly faster than the default. If not, the predictor is not used.
    pub beats_default: bool,
    /// The number of held-out keys on which the predicted plan has no time. The predictor's shares leave those out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untimed: usize,
}

impl Expected {
    /// The least gain over the default, in geometric mean, for which the predictor is used.
    pub const LEAST_GAIN: f64 = 1.01;

    /// Whether the predictor gained enough in the mean. That may still have been chance.
    pub fn seems_to_gain(&self) -> bool {
        self.default_share > 0.0 && self.share > Self::LEAST_GAIN * self.default_share
    }
}

/// What is known of a plan on a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// The plan's time in microseconds.
    Time(f64),
    /// The plan's guards exclude the key.
    Illegal,
    /// The plan was tried and failed.
    Failed,
    /// The plan was not tried.
    Unknown,
}

#[doc(hidden)]
impl Cell {
    /// The most plans in a tuned key's ranking.
    const RANKS: usize = 8;

    /// Returns the time, if the cell has one.
    pub fn time(self) -> Option<f64> {
        if let Self::Time(time) = self { Some(time) } else { None }
    }

    /// Ranks a key's columns, fastest first, up to and including the default's. Each is encoded as a [`Rank`].
    pub fn ranking(cells: &[Self]) -> Vec<usize> {
        let mut timed =
            Vec::from_iter(cells.iter().enumerate().filter_map(|(column, it)| Some((column, it.time()?))));
        timed.sort_by(|a, b| a.1.total_cmp(&b.1));
        let end =
            timed.iter().position(|&(column, _)| column == 0).map_or(timed.len(), |default| default + 1);
        let rank = |&(column, time): &(usize, f64)| Rank::new(column, timed[0].1 / time).word();
        timed[..end].iter().take(Self::RANKS).map(rank).collect()
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => format!("{time:.3e}").parse().unwrap_or(*time).fmt(f),
            Self::Illegal => f.write_str("-"),
            Self::Failed => f.write_str("x"),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// A key's cells by column, as one string: a time, `-` for illegal, `x` for failed, `?` for unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cells(pub(super) Text);

impl Cells {
    /// Parses the cells. Returns `None` if any is malformed.
    pub fn read(&self) -> Option<Vec<Cell>> {
        let cell = |word: &str| match word {
            "-" => Some(Cell::Illegal),
            "x" => Some(Cell::Failed),
            "?" => Some(Cell::Unknown),
            _ => word.parse().ok().filter(|&time| super::validate::is_time(time)).map(Cell::Time),
        };
        self.0.split_ascii_whitespace().map(cell).collect()
    }

    /// Whether there are no cells.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Cell> for Cells {
    fn from_iter<I: IntoIterator<Item = Cell>>(cells: I) -> Self {
        Self(Vec::from_iter(cells.into_iter().map(|cell| cell.to_string())).join(" ").into())
    }
}

/// Stores a tree with one node on each line, and each rank as a column and a percentage.
mod nodes {
    use pretune::choices::{self, Rank};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    enum Node {
        Tiles { of: Vec<usize>, at_most: u64, otherwise: usize },
        Multiple { field: usize, of: usize, otherwise: usize },
        Leaf(Vec<(u16, u8)>),
    }

    pub fn serialize<S: Serializer>(
        nodes: &[choices::Node<Vec<usize>>],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let stored = |node: &choices::Node<Vec<usize>>| match node.clone() {
            choices::Node::Tiles { of, at_most, otherwise } => Node::Tiles { of, at_most, otherwise },
            choices::Node::Multiple { field, of, otherwise } => Node::Multiple { field, of, otherwise },
            choices::Node::Leaf(ranks) => {
                Node::Leaf(Rank::all(&ranks).map(|it| (it.index as u16, it.percent)).collect())
            }
        };
        super::layout::lines(&Vec::from_iter(nodes.iter().map(stored)), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<choices::Node<Vec<usize>>>, D::Error> {
        let rank = |(column, percent): (u16, u8)| Rank::new(column.into(), f64::from(percent) / 100.0).word();
        let node = |node| match node {
            Node::Tiles { of, at_most, otherwise } => choices::Node::Tiles { of, at_most, otherwise },
            Node::Multiple { field, of, otherwise } => choices::Node::Multiple { field, of, otherwise },
            Node::Leaf(ranks) => choices::Node::Leaf(ranks.into_iter().map(rank).collect()),
        };
        Ok(Vec::deserialize(deserializer)?.into_iter().map(node).collect())
    }
}
