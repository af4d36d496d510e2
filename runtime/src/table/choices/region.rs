//! Predictions: which plans to try on a key that was not tuned.

use super::{Field, Nearest, Rank, Rows, Static, Storage};

/// The keys that a predictor covers for one combination of kinds: those whose sizes are near the tuned ones.
pub struct Region<S: Storage = Static> {
    /// The least and the greatest value of each field.
    pub bounds: S::List<(usize, usize)>,
    /// The percentage of the best speed that the default reaches in this region, or 0 if the times do not
    /// show it. The percentages of the model's ranks are then not reported either.
    pub default_percent: u8,
    /// The model that ranks the plans.
    pub model: Model<S>,
}

/// A model that ranks the plans for a key. A ranking ends with the default, so nothing slower is offered.
#[non_exhaustive]
pub enum Model<S: Storage = Static> {
    /// No model, because the user chose none. The device's entries are then not offered to its relatives
    /// either.
    ExactOnly,
    /// No model, because the predictor did not beat the default on keys that it had not seen.
    Unproven,
    /// No model, because the predictor's gain on such keys may have been chance.
    Inconclusive,
    /// No model, because no plan that may serve untuned keys is faster than the default, or the user allowed none.
    NoPlans,
    /// A decision tree, root first.
    Tree(S::List<Node<S::List<usize>>>),
    /// Rows that each hold a key and its ranking. The nearest key's ranking is used.
    Nearest(Nearest, Rows<S>),
}

/// A node of a tree. A key that passes a test goes on to the next node, and any other to `otherwise`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Node<L> {
    /// Tests whether at most `at_most` tiles cover the key. `of` has a tile's extent along each field, or 0
    /// to leave that field out.
    Tiles { of: L, at_most: u64, otherwise: usize },
    /// Tests whether a field is a multiple of `of`, which is a power of two.
    Multiple { field: usize, of: usize, otherwise: usize },
    /// A ranking, in the form that [`Rank::all`] takes.
    Leaf(L),
}

impl<L: core::ops::Deref<Target = [usize]>> Node<L> {
    /// Returns how many tiles of these extents cover a key.
    #[inline]
    pub fn count_tiles(of: &[usize], key: &[usize]) -> u64 {
        let along = |(&size, &tile): (&usize, &usize)| if tile == 0 { 1 } else { size.div_ceil(tile) as u64 };
        key.iter().zip(of).map(along).fold(1, u64::saturating_mul)
    }

    /// Returns whether a key passes this node's test, or `None` for a leaf.
    #[inline]
    pub fn passes(&self, key: &[usize]) -> Option<bool> {
        match self {
            Self::Tiles { of, at_most, .. } => Some(Self::count_tiles(of, key) <= *at_most),
            Self::Multiple { field, of, .. } => Some(key.get(*field)? & of.wrapping_sub(1) == 0),
            Self::Leaf(_) => None,
        }
    }

    /// Returns the ranks of the leaf that a key reaches. Every step leads to a later node, so the walk always
    /// ends.
    #[inline]
    pub fn walk<'a>(nodes: &'a [Self], key: &[usize]) -> Option<&'a [usize]> {
        let mut index = 0;
        loop {
            index = match nodes.get(index)? {
                Self::Leaf(ranks) => return Some(ranks),
                test if test.passes(key)? => index + 1,
                Self::Tiles { otherwise, .. } | Self::Multiple { otherwise, .. } => {
                    (index + 1).max(*otherwise)
                }
            };
        }
    }
}

impl<S: Storage> Region<S> {
    /// Whether a key lies in this region.
    #[inline]
    pub(super) fn holds(&self, key: &[usize]) -> bool {
        self.bounds.iter().zip(key).all(|(&(least, most), value)| (least..=most).contains(value))
    }

    /// Returns the ranking for a key, in the form that [`Rank::all`] takes.
    #[inline]
    pub fn ranks(&self, fields: &[Field<S>], key: &[usize]) -> &[usize] {
        let ranks = match &self.model {
            Model::ExactOnly | Model::Unproven | Model::Inconclusive | Model::NoPlans => None,
            Model::Tree(nodes) => Node::walk(nodes, key),
            Model::Nearest(rule, rows) => {
                let points = rows.iter().filter_map(|row| row.split_at_checked(key.len()));
                rule.among(points, key, |field| fields[field].is_size())
            }
        };
        ranks.unwrap_or(&[])
    }

    /// Calls `visit` with the index of each plan that this region may offer. An index may come several times.
    pub fn for_each_index(&self, mut visit: impl FnMut(usize)) {
        let mut visit_all = |words: &[usize]| Rank::all(words).for_each(|rank| visit(rank.index));
        match &self.model {
            Model::ExactOnly | Model::Unproven | Model::Inconclusive | Model::NoPlans => {}
            Model::Tree(nodes) => nodes.iter().for_each(|node| {
                if let Node::Leaf(ranks) = node {
                    visit_all(ranks);
                }
            }),
            Model::Nearest(_, rows) => {
                rows.iter().flat_map(|row| row.get(self.bounds.len()..)).for_each(visit_all)
            }
        }
    }
}
