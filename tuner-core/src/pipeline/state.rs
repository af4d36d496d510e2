//! The state that all phases share on one kind of device.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pretune_schema::Key;
use pretune_schema::results::DeviceResults;
use pretune_schema::spec::RangeSpec;

use super::Observer;
use super::search::hints::Hints;
use super::setup::workload::Workload;
use super::verify::Learned;
use crate::builds::Builds;
use crate::error::Result;
use crate::store::{Journal, Store};
use crate::{Error, Hardware};

/// The time limit is divided by this to give the time that is reserved for the predictor.
pub const PREDICTOR_TIME_DIVISOR: u32 = 10;

/// It is divided by this to give the time that is reserved for sampling any ranges.
const SAMPLING_TIME_DIVISOR: u32 = 4;

/// What all phases on one kind of device share.
pub struct Run<'r, 'a> {
    pub workload: &'r Workload<'a>,
    pub observer: Observer<'a>,
    pub hardware: Hardware,
    /// This device's results as they were at the start.
    pub saved: Option<DeviceResults>,
    pub builds: &'r Builds<'a>,
    pub store: &'r Store,
    pub journal: &'r Mutex<Journal>,
    pub hints: Mutex<Hints>,
    pub learned: Learned,
    /// The reason for each source that cannot run on this machine.
    pub skipped_sources: &'r [String],
    /// The time at which searching must stop.
    pub end: Option<Instant>,
}

impl<'a> Run<'_, 'a> {
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hints(&self) -> MutexGuard<'_, Hints> {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn sampling_time(&self) -> Duration {
        let limit = self.workload.options.time_limit.filter(|_| !self.workload.spec.ranges.is_empty());
        limit.unwrap_or_default() / SAMPLING_TIME_DIVISOR
    }

    /// Returns when the searches of keys must stop, so that any ranges can still be sampled.
    pub fn end_of_searches(&self) -> Option<Instant> {
        self.end.and_then(|end| end.checked_sub(self.sampling_time()))
    }

    /// Returns when sampling that starts now must stop. It gets its share even if the checks before it overran.
    pub fn end_of_sampling(&self) -> Option<Instant> {
        self.end.map(|end| end.max(Instant::now() + self.sampling_time()))
    }

    /// Returns the keys of this run: those of the spec, and those in its ranges that a section has.
    pub fn keys(&self, section: Option<&DeviceResults>) -> Vec<Key> {
        let spec = self.workload.spec;
        let mut keys = Vec::from_iter(spec.keys.iter().filter(|key| !spec.is_in_a_range(key)).cloned());
        for range in &spec.ranges {
            let known = spec.keys.iter().chain(section.into_iter().flat_map(DeviceResults::known_keys));
            keys.extend(
                BTreeSet::from_iter(known.filter(|key| range.keys.holds(key) && spec.signature.fits(key)))
                    .into_iter()
                    .cloned(),
            );
        }
        keys
    }

    /// Returns the spec's ranges that the results had not finished at the start.
    pub fn unfinished_ranges(&self) -> impl Iterator<Item = &RangeSpec> {
        let saved = || self.saved.iter().flat_map(|section| &section.ranges);
        let ranges = self.workload.spec.ranges.iter();
        ranges.filter(move |range| saved().all(|it| it.keys != range.keys || !it.is_finished()))
    }

    /// Reads this device's results as they are now.
    pub fn load(&self) -> Result<Option<DeviceResults>> {
        let device = self.hardware.device;
        Ok(self.store.load(&device)?.devices.into_iter().find(|it| it.device == device))
    }

    /// Saves the changes from `before` to `after`, and all that the run has learned. Returns the saved
    /// section.
    pub fn save_changes(&self, before: &DeviceResults, mut after: DeviceResults) -> Result<DeviceResults> {
        self.learned.write(&mut after);
        self.store.amend(before, after)
    }

    /// Turns the error of a key whose outputs cannot verify any plan into `None`, and records the cause. That
    /// key gets no plans, and the run continues.
    pub fn unless_unverifiable<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        let Err(Error::NoEvidence { key, why }) = outcome else { return outcome.map(Some) };
        self.learned.note_unverifiable(key, why);
        Ok(None)
    }
}
