//! An op's static table, and the order in which its plans are offered to a call.

use crate::signature::Arg;
use crate::{Device, Guard, Launch, Op, Plan};

/// The rung of the selection ladder that gave a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// The table's entry for this device and key.
    Exact,
    /// The live tuner.
    Live,
    /// An estimate from other keys or devices.
    Predicted,
    /// What would run without tuning.
    Default,
}

impl Origin {
    /// The name in reports and JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Live => "live",
            Self::Predicted => "predicted",
            Self::Default => "default",
        }
    }
}

/// Plans in the order in which a call tries them: the first legal one answers.
pub fn ladder<P>(
    exact: impl IntoIterator<Item = P>,
    live: impl IntoIterator<Item = P>,
    defaults: impl IntoIterator<Item = P>,
) -> impl Iterator<Item = (P, Origin)> {
    let exact = exact.into_iter().map(|plan| (plan, Origin::Exact));
    let live = live.into_iter().map(|plan| (plan, Origin::Live));
    exact.chain(live).chain(defaults.into_iter().map(|plan| (plan, Origin::Default)))
}

/// What tuning found for one key on one device.
#[derive(Debug)]
pub struct Entry {
    /// A place in [`Table::devices`].
    pub device: usize,
    /// The key's fields in order.
    pub key: &'static [usize],
    /// Places in [`Table::plans`]: the winner, then its runners-up.
    pub plans: &'static [usize],
}

/// A build of the reference, and the calls that it was built for.
pub struct Reference<O: Op> {
    /// What a call must meet.
    pub guards: &'static [Guard<O::Call>],
    /// How it runs.
    pub launch: Launch<O>,
}

/// All that is known of an op. Generated code holds one as a `static`.
pub struct Table<O: Op> {
    /// The op's name.
    pub name: &'static str,
    /// Its arguments.
    pub args: &'static [Arg<O::Call>],
    /// The devices that were tuned.
    pub devices: &'static [Device],
    /// Every kept plan.
    pub plans: &'static [Plan<O>],
    /// Places in `plans` of what runs without tuning, in order of preference.
    pub defaults: &'static [usize],
    /// Builds of the reference, for the live tuner.
    pub references: &'static [Reference<O>],
    /// Sorted by device, then key.
    pub entries: &'static [Entry],
    /// From an entry's [`fingerprint`] to its place.
    pub index: &'static phf::Map<u64, u32>,
    /// The salt under which no two entries share a fingerprint.
    pub salt: u64,
}

/// A 64-bit digest of a device's place and a key. It only finds an entry; the key is then compared.
#[inline]
pub fn fingerprint(salt: u64, device: usize, key: impl IntoIterator<Item = u64>) -> u64 {
    core::iter::once(device as u64).chain(key).fold(salt, |hash, word| {
        let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ (mixed >> 29)
    })
}

impl<O: Op> Table<O> {
    /// The place of a device among the tuned ones.
    pub const fn place_of(&self, device: &Device) -> Option<usize> {
        let mut place = 0;
        while place < self.devices.len() {
            if self.devices[place].is(device) {
                return Some(place);
            }
            place += 1;
        }
        None
    }

    /// The entry for a device's place and a key, in constant time.
    #[inline]
    pub fn entry(&self, device: usize, key: &[usize]) -> Option<&'static Entry> {
        let print = fingerprint(self.salt, device, key.iter().map(|&field| field as u64));
        let entry = self.entries.get(*self.index.get(&print)? as usize)?;
        (entry.device == device && entry.key == key).then_some(entry)
    }

    /// The winner for a device and a key, by a binary search that a `const` can run.
    pub const fn winner(&self, device: &Device, key: &[usize]) -> Option<&'static Plan<O>> {
        let Some(device) = self.place_of(device) else { return None };
        let (mut low, mut high) = (0, self.entries.len());
        while low < high {
            let middle = low + (high - low) / 2;
            let entry = &self.entries[middle];
            match first_difference(entry, device, key) {
                None => return Some(&self.plans[entry.plans[0]]),
                Some((theirs, ours)) if theirs < ours => low = middle + 1,
                Some(_) => high = middle,
            }
        }
        None
    }
}

const fn first_difference(entry: &Entry, device: usize, key: &[usize]) -> Option<(usize, usize)> {
    if entry.device != device {
        return Some((entry.device, device));
    }
    if entry.key.len() != key.len() {
        return Some((entry.key.len(), key.len()));
    }
    let mut field = 0;
    while field < key.len() {
        if entry.key[field] != key[field] {
            return Some((entry.key[field], key[field]));
        }
        field += 1;
    }
    None
}
