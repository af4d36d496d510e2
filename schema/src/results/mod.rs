//! The results file, which holds what tuning found and all that is needed to generate a table.
//!
//! Compiled kernels are in a folder beside the file: `x.tuned.kernels` for `x.tuned.ron`. Other paths are relative
//! to the file.

mod catalogue;
mod choice;
mod entry;
mod file;
mod freshness;
mod layout;
mod plan;
mod prediction;
mod range;
mod shard;
mod source;
mod validate;
mod verification;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pretune::Device;
use serde::{Deserialize, Serialize};

pub use self::entry::{Entry, Measured};
pub use self::plan::{Build, SavedPlan};
pub use self::prediction::{Prediction, RankingRule};
pub use self::shard::Shard;
pub use self::source::{KernelFormat, Provenance};
// These are only for pretune's own crates.
#[doc(hidden)]
pub use self::{
    catalogue::Catalogue,
    choice::{Choice, defaults},
    entry::{Failure, Trace},
    plan::KernelNames,
    prediction::{Cell, Cells, Expected, SavedRegion},
    range::{SavedInterval, SavedRange},
    shard::Shards,
    source::{DefaultBuild, SavedKernel, SavedReference, SavedSource},
    verification::{CHECKS, Probed, Restriction, Unsound},
};
use crate::common::document::{Document, is_default};
#[doc(hidden)]
pub use crate::common::output::follow_link;
use crate::library::LibraryOp;
use crate::spec::Declared;
use crate::{ArgSpec, DataSource, Diagnostic, Key, Map, Params, Scope, Signature, Text, Value};

/// The version of the format that this crate writes, and the newest that it reads.
const VERSION: u32 = 1;
/// The suffix that the name of every results file has.
#[doc(hidden)]
pub const SUFFIX: &str = ".tuned.ron";
const MAX_MIB: u64 = 1024;

/// One op's results on any number of devices.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Results {
    /// The op's name.
    pub op: Text,
    /// One section for each device, sorted by the devices' identities.
    pub devices: Vec<DeviceResults>,
}

/// The section of the results for one device.
///
/// Each section has its own copy of the op as it was tuned, so tuning a changed op on one device leaves the other
/// devices' results valid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Device", deny_unknown_fields)]
#[non_exhaustive]
#[doc(hidden)]
pub struct DeviceResults {
    /// The device's product name, which plays no part in matching devices.
    pub name: Text,
    /// The identity by which the device is matched.
    #[serde(serialize_with = "layout::line")]
    pub device: Device,
    /// The driver's version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: Option<String>,
    /// The spec that was tuned, or the name of the file that was imported.
    pub spec: Text,
    /// What the spec's file said when it was tuned. Results of version 0.1 lack this.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub declared: Option<Declared>,
    /// The shards whose work this section holds. It is `None` once all shards are merged, or if the run had none.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub shards: Option<Shards>,
    /// The fields of the op's key.
    #[serde(serialize_with = "layout::line")]
    pub key: Vec<Text>,
    /// The possible words of each key field that is a kind.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub kinds: Map<Vec<Value>>,
    /// The layout, if the op has parameters that fix one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout: Option<SavedLayout>,
    /// What the op computes and which algorithms it may use, if it is a `Matmul` or a `Conv`.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub library: Option<LibraryOp>,
    /// The op's arguments.
    #[serde(serialize_with = "layout::lines")]
    pub args: Vec<ArgSpec>,
    /// The sources that competed.
    pub sources: Vec<SavedSource>,
    /// The reference that the candidates were checked against.
    pub reference: SavedReference,
    /// The kernel that judged each output, by the output's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkers: Map<SavedSource>,
    /// Where the data sets came from, relative to the spec.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub data: Option<DataSource>,
    /// The other architectures for which the default was built.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub archs: Vec<u32>,
    /// The tuned keys, sorted by key.
    pub entries: Vec<Entry>,
    /// The keys on which every candidate failed, in order.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub failures: Vec<Failure>,
    /// The keys whose entries a change to the op invalidated, and that have yet to be tuned again.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub outdated: Vec<Key>,
    /// The ranges of sizes, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ranges: Vec<SavedRange>,
    /// The predictor for the keys that were not tuned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prediction: Option<Prediction>,
    /// The guards that were learned from failures. Each stays until its source's code changes.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub restrictions: Vec<Restriction>,
    /// The kinds of test data that were skipped, each with how the reference or the default failed on it.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::keyed_lines")]
    pub outside_domain: Map<String>,
    /// The record of probing the plans on sizes that were not tuned, if that was done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probed: Option<Probed>,
    /// The plans that must not be predicted. Each stays here until its source's code or conditions change.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub unsound: Vec<Unsound>,
    /// The compiled kernels that sources, entries and the prediction name.
    #[serde(serialize_with = "layout::keyed_lines")]
    pub kernels: Map<SavedKernel>,
}

/// The layout that all of a device's plans share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Layout", deny_unknown_fields)]
pub struct SavedLayout {
    /// The value of each layout parameter.
    #[serde(serialize_with = "layout::line")]
    pub chosen: Params,
    /// Each layout that served every key, with its best times in microseconds, averaged by frequency.
    #[serde(serialize_with = "layout::lines")]
    pub costs: Vec<(Params, f64)>,
    /// A digest of everything that the choice depends on. The layout is chosen again only if this changes.
    pub covers: String,
}

/// Returns the folder of a results file's kernels: `x.tuned.kernels` for `x.tuned.ron`.
#[doc(hidden)]
pub fn kernel_folder(results: &Path) -> PathBuf {
    follow_link(results).with_extension("kernels")
}

impl Results {
    /// Makes results with no device yet.
    #[doc(hidden)]
    pub fn new(op: Text) -> Self {
        Self { op, devices: Vec::new() }
    }

    /// Reads results and checks that they are consistent. It opens no other file.
    ///
    /// # Errors
    /// The first mistake in the file, with its line.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        Self::from_document(&Document::read_ron(path, MAX_MIB)?)
    }

    /// Parses and checks the text of a results file. `path` only names the file in errors.
    ///
    /// # Errors
    /// The first mistake in the text, with its line.
    pub fn parse(path: &Path, text: String) -> Result<Self, Diagnostic> {
        Self::from_document(&Document { path: path.into(), text })
    }

    fn from_document(document: &Document) -> Result<Self, Diagnostic> {
        let linked = document.parse::<file::StoredResults<'_>>()?.link();
        linked
            .and_then(|results| results.validate().map(|()| results))
            .map_err(|mistake| document.locate(mistake))
    }

    /// Returns the section of a device.
    pub fn on(&self, device: &Device) -> Option<&DeviceResults> {
        self.devices.iter().find(|section| section.device == *device)
    }
}

#[doc(hidden)]
impl DeviceResults {
    /// Makes a section with no source and no entry yet. It ignores the signature's layouts, since a run chooses
    /// among them later.
    pub fn new(
        name: Text,
        device: Device,
        spec: Text,
        signature: Signature,
        reference: SavedReference,
    ) -> Self {
        let Signature { key, kinds, args, library, layout: _ } = signature;
        Self {
            name,
            device,
            driver: None,
            spec,
            declared: None,
            shards: None,
            key,
            kinds,
            layout: None,
            library,
            args,
            sources: Vec::new(),
            reference,
            checkers: Map::default(),
            data: None,
            archs: Vec::new(),
            entries: Vec::new(),
            failures: Vec::new(),
            outdated: Vec::new(),
            ranges: Vec::new(),
            prediction: None,
            restrictions: Vec::new(),
            outside_domain: Map::default(),
            probed: None,
            unsound: Vec::new(),
            kernels: Map::default(),
        }
    }

    /// Returns the op's key and arguments, with the chosen layout as the only one.
    pub fn signature(&self) -> Signature {
        let layout =
            self.chosen_layout().iter().map(|(name, value)| (name.clone(), vec![value.clone()])).collect();
        Signature {
            key: self.key.clone(),
            kinds: self.kinds.clone(),
            layout,
            args: self.args.clone(),
            library: self.library.clone(),
        }
    }

    /// Whether the section holds timings that were imported from another tool.
    pub fn is_imported(&self) -> bool {
        self.reference == SavedReference::Imported
    }

    /// Returns the chosen value of each layout parameter.
    pub fn chosen_layout(&self) -> Params {
        self.layout.as_ref().map(|layout| layout.chosen.clone()).unwrap_or_default()
    }

    /// Returns the fields of the key that the op's `choose` lists.
    pub fn chosen_fields(&self) -> &[Text] {
        self.declared.as_ref().map_or(&[], |declared| &declared.choose)
    }

    /// Returns the fastest of each group of entries whose keys differ only in the chosen fields.
    pub fn fastest_choices(&self) -> Vec<&Entry> {
        let mut fastest = BTreeMap::<Key, &Entry>::new();
        for entry in self.entries.iter().filter(|_| !self.chosen_fields().is_empty()) {
            let is_chosen = |field: &str| self.chosen_fields().iter().any(|chosen| **chosen == *field);
            // A size of a range may have been searched under only some of the values, which then met no rival.
            let mut rivals =
                self.ranges.iter().filter_map(|it| it.keys.rival_of(&entry.key, self.chosen_fields()));
            if rivals.any(|key| self.known_keys().all(|known| *known != key)) {
                continue;
            }
            let others = entry.key.only(|field| !is_chosen(field));
            let best = fastest.entry(others).or_insert(entry);
            if entry.plans[0].time_us < best.plans[0].time_us {
                *best = entry;
            }
        }
        fastest.into_values().collect()
    }

    /// Returns the values that expressions see for a key. A key that was not tuned takes the lengths of its data
    /// files from the first entry.
    ///
    /// `signature` must be this section's own. It is a parameter so that callers can build it once.
    pub fn scope(&self, signature: &Signature, key: &Key) -> Scope {
        let lens = self.entry(key).or(self.entries.first()).map(|entry| &entry.lens);
        signature.scope(key, lens.unwrap_or(&Map::default()), &self.device)
    }

    /// Whether the op has a scratch buffer, a chain, or a kernel whose compiler asks for scratch.
    pub fn may_need_workspace(&self) -> bool {
        self.args.iter().any(|arg| matches!(arg, ArgSpec::Scratch(_)))
            || self.sources.iter().any(|it| it.recipe.chain.is_some())
            || self.kernels.values().flat_map(|it| &it.convention).any(|it| it.scratch_bytes > 0)
    }

    /// Returns the largest workspace in bytes that a kept plan or a default needs on a tuned key or at the ends
    /// of an interval, whichever optional buffers are passed.
    pub fn largest_workspace(&self) -> usize {
        let (signature, mut most) = (&self.signature(), 0);
        let optional =
            signature.buffers().filter(|buffer| buffer.optional).take(Signature::MAX_OPTIONAL_BUFFERS_TRIED);
        let presences =
            Map::from_iter(optional.map(|it| (it.presence(), vec![Value::Bool(true), Value::Bool(false)])))
                .combinations();
        let of_entries =
            self.entries.iter().map(|it| (it.key.clone(), Vec::from_iter(it.plans.iter().map(|it| &**it))));
        let of_intervals = self.ranges.iter().flat_map(|range| {
            range.all_intervals().into_iter().flat_map(|SavedInterval { first, last, plans }| {
                let builds = Vec::from_iter(plans.iter().map(|it| &*range.plans[it.0]));
                [first, last].map(|size| (range.keys.at(size), builds.clone()))
            })
        });
        for (key, builds) in of_entries.chain(of_intervals).take_while(|_| self.may_need_workspace()) {
            let lens =
                self.entry(&key).or(self.entries.first()).map(|it| it.lens.clone()).unwrap_or_default();
            for presence in &presences {
                let call = signature.scope(&key, &lens.with(presence), &self.device);
                let mut plans = Vec::from_iter(builds.iter().filter_map(|build| self.choice(build)));
                let due = Vec::from_iter(self.sources.iter().map(|it| (it, it.recipe.defaults_for(&call))));
                for (source, defaults) in &due {
                    // A build with fewer hints serves the same key if its buffers are aligned less well.
                    let bare = |params| source.recipe.without_hint_lists(params);
                    let is_due = |it: &Choice<'_>| {
                        defaults.iter().any(|due| bare(due) == source.recipe.without_hint_lists(it.params))
                    };
                    plans.extend(self.default_choices(source).filter(is_due));
                }
                most = plans.iter().map(|plan| plan.workspace_bytes(signature, &call)).fold(most, usize::max);
            }
        }
        most
    }

    /// Returns the source of this name.
    pub fn source(&self, name: &str) -> Option<&SavedSource> {
        self.sources.iter().find(|source| source.recipe.name.as_str() == name)
    }

    /// Returns the source and the parameters of the first default that takes a call. Learned guards are not considered.
    pub fn default_for(&self, call: &Scope) -> Option<(&Text, Params)> {
        self.sources.iter().find_map(|it| Some((&it.recipe.name, it.recipe.default_for(call)?)))
    }

    /// Iterates over the sources, and then the reference if it is a kernel.
    pub fn sources_and_reference(&self) -> impl Iterator<Item = &SavedSource> {
        let reference = match &self.reference {
            SavedReference::Kernel(source) => Some(&**source),
            _ => None,
        };
        self.sources.iter().chain(reference)
    }

    /// Iterates over the sources, the reference if it is a kernel, and the checkers.
    pub fn all_sources(&self) -> impl Iterator<Item = &SavedSource> {
        self.sources_and_reference().chain(self.checkers.values())
    }

    /// Iterates mutably over the sources, the reference if it is a kernel, and the checkers.
    pub fn all_sources_mut(&mut self) -> impl Iterator<Item = &mut SavedSource> {
        let reference =
            if let SavedReference::Kernel(source) = &mut self.reference { Some(&mut **source) } else { None };
        self.sources.iter_mut().chain(reference).chain(self.checkers.values_mut())
    }

    /// Iterates over the builds of the entries, the ranges and the prediction. A build may come several times.
    pub fn builds(&self) -> impl Iterator<Item = &std::sync::Arc<Build>> {
        let kept = self.entries.iter().flat_map(|entry| &entry.plans).map(|plan| &plan.build);
        let kept = kept.chain(self.ranges.iter().flat_map(|range| &range.plans));
        kept.chain(self.prediction.iter().flat_map(|prediction| &prediction.plans))
    }

    /// Lists every key that was ever tuned here and not pruned: those with an entry, those that failed, and the outdated ones.
    pub fn known_keys(&self) -> impl Iterator<Item = &Key> {
        let failed = self.failures.iter().map(|failure| &failure.key);
        self.entries.iter().map(|entry| &entry.key).chain(failed).chain(&self.outdated)
    }

    /// Records a key's entry or its failure, replacing whatever the key had before.
    pub fn set_outcome(&mut self, outcome: Result<Entry, Failure>) {
        let key = outcome.as_ref().map_or_else(|failure| &failure.key, |entry| &entry.key);
        self.entries.retain(|entry| entry.key != *key);
        self.failures.retain(|failure| failure.key != *key);
        match outcome {
            Ok(entry) => self.entries.insert(self.entries.partition_point(|it| it.key < entry.key), entry),
            Err(failure) => {
                self.failures.insert(self.failures.partition_point(|it| it.key < failure.key), failure)
            }
        }
    }

    /// Returns the entry of a key.
    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.key.cmp(key)).ok().map(|index| &self.entries[index])
    }
}
