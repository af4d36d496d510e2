//! The data that selection reads: which plans serve which keys on which devices.
//!
//! Here a plan is only an index in a list, and a key is a slice of numbers. A table holds the choices as
//! [`Static`] data and a tool holds them as `Owned` data, so both select with the same code.

mod field;
mod intervals;
mod nearest;
mod region;
mod rows;
mod storage;

pub use self::field::{Field, ShownKey};
pub use self::intervals::{Interval, Intervals};
pub use self::nearest::Nearest;
pub use self::region::{Model, Node, Region};
pub use self::rows::{Index, Rank, Rows, fingerprint};
#[cfg(feature = "std")]
pub use self::storage::Owned;
pub use self::storage::{Static, Storage};
use crate::Device;

/// All that tuning decided for an op.
pub struct Choices<S: Storage = Static> {
    /// The op's name.
    pub op: S::Text,
    /// The fields of the op's key.
    pub key: S::List<Field<S>>,
    /// The devices that were tuned.
    pub devices: S::List<Device>,
    /// One row for each tuned key, sorted. A row has a device's index, the key, and the ranks of the winner
    /// and its runners-up.
    pub entries: Rows<S>,
    /// The index that finds an entry in constant time. Without it, a binary search is used.
    pub index: Option<Index>,
    /// For each device's index, the intervals of its ranges. The list is empty if the op has no ranges.
    pub intervals: S::List<Intervals<S>>,
    /// For each device's index, the regions of the predictor that answers keys that were not tuned.
    pub regions: S::List<S::List<Region<S>>>,
    /// The indices of the plans that run without tuning, in order of preference.
    pub defaults: S::List<usize>,
    /// The indices of the plans that were verified for the calls which no default takes.
    pub stand_ins: S::List<usize>,
    /// The indices of the plans that failed on some key that their guards admit. Such a plan serves only the
    /// keys on which it was verified.
    pub confined: S::List<usize>,
}

impl<S: Storage> Choices<S> {
    /// Returns the ranks of a tuned key, in the form that [`Rank::all`] takes.
    pub fn entry(&self, device: usize, key: &[usize]) -> Option<&[usize]> {
        let row = match &self.index {
            Some(index) => index.row(device, key)?,
            None => rows::search(&self.entries.words, self.entries.width, device, key)?,
        };
        self.ranks_in(row, device, key)
    }

    /// Returns the ranks in a row of the entries, if that row is for this device and key.
    #[inline(always)]
    pub(crate) fn ranks_in(&self, row: usize, device: usize, key: &[usize]) -> Option<&[usize]> {
        let (&its_device, rest) = self.entries.get(row)?.split_first()?;
        let (its_key, ranks) = rest.split_at_checked(key.len())?;
        (its_device == device && its_key.iter().zip(key).all(|(a, b)| a == b)).then_some(ranks)
    }

    /// Returns the region of a device's predictor that contains a key.
    #[inline]
    pub fn region(&self, device: usize, key: &[usize]) -> Option<&Region<S>> {
        self.regions.get(device)?.iter().find(|region| region.holds(key))
    }

    /// Formats a key for a person, as in `rows=8 dtype=f32`.
    pub fn show<'a>(&'a self, key: &'a [usize]) -> ShownKey<'a, S> {
        ShownKey { fields: &self.key, key }
    }

    /// Parses a key that [`Choices::show`] wrote.
    #[cfg(feature = "std")]
    pub fn read(&self, text: &str) -> Option<Vec<usize>> {
        let tokens = Vec::from_iter(text.split_whitespace());
        let value = |(field, token): (&Field<S>, &&str)| field.value(field.strip(token, |a, b| a == b)?);
        (tokens.len() == self.key.len()).then(|| self.key.iter().zip(&tokens).map(value).collect())?
    }
}

impl Choices {
    /// Returns the index of a device among the tuned devices.
    pub const fn index_of(&self, device: &Device) -> Option<usize> {
        let mut index = 0;
        while index < self.devices.len() {
            if self.devices[index].is(device) {
                return Some(index);
            }
            index += 1;
        }
        None
    }

    /// Returns the index of the winner for a device and a key. It uses a binary search, which a `const` can
    /// run.
    pub const fn winner(&self, device: &Device, key: &[usize]) -> Option<usize> {
        let Rows { width, words } = self.entries;
        let Some(device) = self.index_of(device) else { return None };
        let Some(row) = rows::search(words, width, device, key) else { return None };
        Some(Rank::of(words[row * width + 1 + key.len()]).index)
    }
}
