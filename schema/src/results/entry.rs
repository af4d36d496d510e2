//! The record of one tuned key: its plans, and how they were found and timed.

use std::collections::BTreeMap;

use pretune::measure::{Disturbance, Method};
use serde::{Deserialize, Serialize};

use super::{Cells, SavedPlan, layout};
use crate::common::document::is_default;
use crate::{Key, Map, Text, Value};

/// What was found for one key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    #[serde(serialize_with = "layout::line")]
    pub key: Key,
    /// The digest of each file that the key's data came from, by the file's path relative to the spec.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub data: Map<Text>,
    /// The lengths of the data files that a scalar's sample names, as in `len(x)`.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub lens: Map<Value>,
    /// The winner and its runners-up. The default is among them, unless it is illegal or failed.
    #[serde(serialize_with = "layout::lines")]
    pub plans: Vec<SavedPlan>,
    /// The version of the checks that the plans passed. It is 0 for the first release and for a live tuner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: u32,
    /// The times on this key of the default and of the [prediction](super::Prediction)'s plans. It is empty until
    /// they are measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cover_us: Cells,
    /// The default's time, from the same round of timing as the plans' times.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_us: Option<f64>,
    /// The sources whose default proved defective on this key. A table uses such a default only under a learned
    /// guard.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub failed_defaults: Vec<Text>,
    /// The limit on candidates, if there was one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<usize>,
    /// The search's time limit in seconds, if that limit ended the search.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seconds: Option<f64>,
    /// How many candidates were tried, the rejected ones included.
    pub tried: usize,
    /// How many of the tried candidates another shard of this key also tries and counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: usize,
    /// Whether the search tried every candidate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exhausted: bool,
    /// Whether a live tuner found this entry, by racing the plans of a deployed table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub live: bool,
    /// How many candidates were rejected, by reason.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub rejected: BTreeMap<String, usize>,
    /// How the search went.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub search: Trace,
    /// How the times were taken.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub measured: Measured,
    /// A digest of the problem, the sources and their parameters' values. If it changes, the search may have more
    /// to try.
    #[serde(default, skip_serializing_if = "is_default")]
    pub covers: String,
}

/// The record of a key's search, for `pretune report`. Its times are the search's rough ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Trace {
    /// Each improvement, as the number of candidates tried by then and the new best time.
    pub progress: Vec<(usize, f64)>,
    /// For each parameter of the winner's source, how many times slower the best candidate with another value is.
    #[serde(skip_serializing_if = "is_default")]
    pub sway: Map<f64>,
}

/// A key with no plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    /// The key.
    pub key: Key,
    /// The sources whose default proved defective on this key.
    pub failed_defaults: Vec<Text>,
}

/// How an entry's times were taken. Times compare only if their methods and cold buffers are the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Measured {
    pub method: Method,
    /// The buffers that were kept out of the cache.
    pub cold: Vec<Text>,
    /// The number of timing samples for each plan.
    pub samples: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub core_mhz: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_mhz: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub power_limit_watts: Option<u32>,
    /// The disturbances that affected samples which could not be discarded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: Vec<Disturbance>,
}

impl Entry {
    /// Makes an entry from a key's plans, best first. All other fields are left empty.
    pub fn new(key: Key, plans: Vec<SavedPlan>) -> Self {
        Self { key, plans, ..Self::default() }
    }

    /// Whether one of the entry's plans is the default, which is known by its time.
    pub fn is_default(&self, plan: &SavedPlan) -> bool {
        self.default_us == Some(plan.time_us)
    }

    /// Returns how many times faster than the default the winner is.
    pub fn gain(&self) -> Option<f64> {
        Some(self.default_us? / self.plans.first()?.time_us)
    }
}
