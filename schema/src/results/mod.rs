//! The results: what tuning found, with all that a table needs.
//!
//! Compiled kernels lie in a folder beside the file; see [`kernel_folder`]. Other paths are
//! relative to the file.

mod freshness;
mod layout;
mod selection;
mod validate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pretune::Device;
use pretune::cuda::{Target, Version};
use pretune::measure::{Disturbance, Method};
use serde::{Deserialize, Deserializer, Serialize, de};

pub use selection::{Choice, choose, defaults};

use crate::document::Document;
use crate::mirror::{DeviceDef, MethodDef, TargetDef, disturbances};
use crate::signature::is_default;
use crate::{Arg, Data, Diagnostic, Expr, Key, Map, Params, Recipe, Scope, Signature, Text, Value};

/// The version of the format that this crate writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// How the name of a results file ends.
pub const SUFFIX: &str = ".tuned.ron";
const MAX_MIB: u64 = 1024;

/// One op's results on any number of devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Results {
    /// First in the file, so that a newer one is known before any of its fields can puzzle us.
    #[serde(deserialize_with = "readable_version")]
    version: u32,
    /// The op's name.
    pub op: Text,
    /// In the order of their identities.
    pub devices: Vec<DeviceResults>,
}

/// What was found on one device.
///
/// It repeats the op as it was then, so that tuning a changed op on one device spoils no other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Device", deny_unknown_fields)]
pub struct DeviceResults {
    /// The product's name, which plays no part in matching.
    pub name: Text,
    /// The identity.
    #[serde(serialize_with = "layout::device", deserialize_with = "DeviceDef::deserialize")]
    pub device: Device,
    /// The driver's version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: Option<String>,
    /// The spec that was tuned, or the name of the file that was imported.
    pub spec: Text,
    /// The fields of the op's key.
    #[serde(serialize_with = "layout::line")]
    pub key: Vec<Text>,
    /// The words of those that are kinds.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub kinds: Map<Vec<Value>>,
    /// The layout, if the op has parameters that fix one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout: Option<Layout>,
    /// The op's arguments.
    #[serde(serialize_with = "layout::lines")]
    pub args: Vec<Arg>,
    /// The sources that competed.
    pub sources: Vec<Source>,
    /// What they were checked against.
    pub reference: Reference,
    /// By an output's name, the kernel that judged it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkers: Map<Source>,
    /// Where the data sets came from, relative to the spec.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub data: Option<Data>,
    /// The other architectures for which the default was built.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub archs: Vec<u32>,
    /// In the order of their keys.
    pub entries: Vec<Entry>,
    /// The keys on which every candidate failed, in order.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub failures: Vec<Failure>,
    /// The keys whose entries a change made void, and that an unfinished run has yet to tune again.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub outdated: Vec<Key>,
    /// The compiled kernels that sources and entries name.
    #[serde(serialize_with = "layout::keyed_lines")]
    pub kernels: Map<Kernel>,
}

/// The layout that all of a device's plans share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// The value of each layout parameter.
    #[serde(serialize_with = "layout::line")]
    pub chosen: Params,
    /// Each layout that served every key, with its best times in microseconds, averaged by frequency.
    #[serde(serialize_with = "layout::lines")]
    pub costs: Vec<(Params, f64)>,
    /// A digest of all that the choice rests on. While it holds, the choice stands.
    pub covers: String,
}

/// A source as it was tuned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// How it is called.
    #[serde(serialize_with = "layout::fields")]
    pub recipe: Recipe,
    /// What it was compiled from.
    #[serde(serialize_with = "layout::fields")]
    pub built_from: Provenance,
    /// Its defaults, as they were specialised.
    #[serde(serialize_with = "layout::lines")]
    pub defaults: Vec<DefaultBuild>,
}

/// A default that was compiled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DefaultBuild {
    /// Its condition, if it is one of the recipe's `default_if`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<Expr>,
    /// Its parameters.
    pub params: Params,
    /// Its kernels: for this device, then for others.
    pub kernels: Vec<Text>,
}

/// All that decides what a source compiles to, the parameters and the compiler apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provenance {
    /// From [`Provenance::new`]. It does not depend on where the files lie.
    pub hash: Text,
    /// The function.
    pub entry: Text,
    /// The compiler's options.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<Text>,
    /// The parameters that only the entry's template arguments carry, since a macro would wreck the template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_macros: Vec<String>,
    /// The kernel's file and then its includes, each with the digest of its text.
    pub files: Map<Text>,
}

/// Where the right outputs came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reference {
    /// A kernel, whose default is all there is of it.
    Kernel(Box<Source>),
    /// A `.npy` file for each written buffer, relative to the spec.
    Npy(Map<Text>),
    /// The keys' data sets.
    Data,
    /// Nothing that is known: the timings were imported, and the plans have no kernels.
    Imported,
}

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    /// Its file within the [`kernel_folder`], named after the digest of its content.
    pub file: Text,
    /// What that holds.
    pub format: Format,
    /// The function's name within it.
    pub symbol: String,
    /// The names within it of the recipe's `constants`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constants: Vec<String>,
    /// The compiler and its version.
    pub compiler: String,
    /// The oldest CUDA whose driver loads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oldest_driver: Option<Version>,
}

/// What a kernel's file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// The very image that was timed, or PTX.
    Cuda(#[serde(with = "TargetDef")] Target),
    /// The Rust file with its includes inlined, which the table embeds.
    Rust,
}

/// What was found for one key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The key.
    #[serde(serialize_with = "layout::line")]
    pub key: Key,
    /// The digest of each file that its data came from, by its path relative to the spec.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub data: Map<Text>,
    /// The lengths of files that samples name.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub lens: Map<Value>,
    /// The winner and its runners-up. The default is among them, unless it is illegal or failed.
    #[serde(serialize_with = "layout::lines")]
    pub plans: Vec<Plan>,
    /// The default's time in the same round.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_us: Option<f64>,
    /// The sources whose default proved defective on this key. A table does not use those.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub failed_defaults: Vec<Text>,
    /// The limit on candidates, if there was one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<usize>,
    /// The time that the search had, if that is what ended it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seconds: Option<f64>,
    /// How many candidates were tried, the rejected ones included.
    pub tried: usize,
    /// Whether that is all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exhausted: bool,
    /// How many were rejected, by reason.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub rejected: BTreeMap<String, usize>,
    /// How the times were taken.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub measured: Measured,
    /// A digest of the problem, the sources and their values. Under another, the search may have more to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub covers: String,
}

/// A key with no plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    /// The key.
    pub key: Key,
    /// As in [`Entry::failed_defaults`].
    pub failed_defaults: Vec<Text>,
}

/// A candidate that was verified, timed and kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Its source's name.
    pub source: Text,
    /// Its parameters.
    pub params: Params,
    /// The median time of one launch.
    pub time_us: f64,
    /// The interval of that median.
    pub interval_us: (f64, f64),
    /// Whether it gave the same bits on every check of the same inputs.
    pub repeatable: bool,
    /// Its name among the device's kernels. An imported plan has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kernel: Option<Text>,
}

/// How an entry's times were taken. Times under another method or other cold buffers differ in kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Measured {
    #[serde(with = "MethodDef")]
    pub method: Method,
    /// The buffers that were kept out of the cache.
    pub cold: Vec<Text>,
    /// The samples of each plan.
    pub samples: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub core_mhz: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_mhz: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub power_limit_watts: Option<u32>,
    /// What disturbed samples that had to be kept.
    #[serde(default, skip_serializing_if = "is_default", with = "disturbances")]
    pub flags: Vec<Disturbance>,
}

fn readable_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        0 => Err(de::Error::custom("there is no format version 0\nrestore the file")),
        newer => Err(de::Error::custom(format!(
            "a newer pretune wrote this file, in format version {newer}; this one reads up to {VERSION}\nupgrade pretune"
        ))),
    }
}

/// The folder of a results file's kernels: `x.tuned.kernels` for `x.tuned.ron`.
pub fn kernel_folder(results: &Path) -> PathBuf {
    follow_link(results).with_extension("kernels")
}

/// The file that a results path stands for. What lies beside results lies beside that, not a link to it.
pub fn follow_link(results: &Path) -> PathBuf {
    results.is_symlink().then(|| results.canonicalize().ok()).flatten().unwrap_or_else(|| results.into())
}

impl Results {
    /// Results with no device yet.
    pub fn new(op: Text) -> Self {
        Self { version: VERSION, op, devices: Vec::new() }
    }

    /// Reads results and checks that they are consistent. It opens no other file.
    ///
    /// # Errors
    /// The first mistake.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let document = Document::read(path, MAX_MIB)?;
        Self::within(&document)
    }

    /// The same for a text that is about to become the file at `path`.
    ///
    /// # Errors
    /// The first mistake.
    pub fn parse(path: &Path, text: String) -> Result<Self, Diagnostic> {
        Self::within(&Document { path: path.into(), text })
    }

    fn within(document: &Document) -> Result<Self, Diagnostic> {
        let results: Self = document.parse()?;
        results.validate().map_err(|mistake| document.locate(mistake))?;
        Ok(results)
    }

    /// The section of a device.
    pub fn on(&self, device: &Device) -> Option<&DeviceResults> {
        self.devices.iter().find(|section| section.device == *device)
    }
}

impl DeviceResults {
    /// The op's key and arguments.
    pub fn signature(&self) -> Signature {
        let layout =
            self.chosen_layout().iter().map(|(name, value)| (name.clone(), vec![value.clone()])).collect();
        Signature { key: self.key.clone(), kinds: self.kinds.clone(), layout, args: self.args.clone() }
    }

    /// Whether its timings were taken elsewhere.
    pub fn is_imported(&self) -> bool {
        self.reference == Reference::Imported
    }

    /// The value of each layout parameter.
    pub fn chosen_layout(&self) -> Params {
        self.layout.as_ref().map(|layout| layout.chosen.clone()).unwrap_or_default()
    }

    /// The call that stands for a key. One that was not tuned borrows the lengths of the first's data.
    ///
    /// `signature` is this section's own.
    pub fn scope(&self, signature: &Signature, key: &Key) -> Scope {
        let lens = self.entry(key).or(self.entries.first()).map(|entry| &entry.lens);
        signature.scope(key, lens.unwrap_or(&Map::default()), &self.device)
    }

    /// The most workspace that any kept plan needs for its key, whichever optional buffers are passed.
    pub fn largest_workspace(&self) -> usize {
        let (signature, mut most) = (&self.signature(), 0);
        let optional = signature.buffers().filter(|buffer| buffer.optional).take(Signature::MAX_FLIPPED);
        let presences =
            Map::from_iter(optional.map(|it| (it.presence(), vec![Value::Bool(true), Value::Bool(false)])))
                .combinations();
        for entry in
            self.entries.iter().filter(|_| signature.args.iter().any(|arg| matches!(arg, Arg::Scratch(_))))
        {
            for call in presences
                .iter()
                .map(|presence| signature.scope(&entry.key, &entry.lens.with(presence), &self.device))
            {
                let kept = entry
                    .plans
                    .iter()
                    .filter_map(|plan| Some((self.source(&plan.source)?, plan.params.clone())));
                let defaults = self
                    .sources
                    .iter()
                    .filter_map(|source| Some((source, source.recipe.default_for(&call)?)));
                for (source, params) in kept.chain(defaults) {
                    let supplied =
                        source.recipe.invocation.supplied(signature, &(&params, &call)).unwrap_or_default();
                    most = most.max(
                        pretune::workspace_bytes(supplied.into_iter().map(|(_, it)| Some(it))).unwrap_or(0),
                    );
                }
            }
        }
        most
    }

    /// The source of this name.
    pub fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.recipe.name.as_str() == name)
    }

    /// The sources, and then the reference if it is a kernel.
    pub fn sources_and_reference(&self) -> impl Iterator<Item = &Source> {
        let reference = match &self.reference {
            Reference::Kernel(source) => Some(&**source),
            _ => None,
        };
        self.sources.iter().chain(reference)
    }

    /// Those, and then the checkers.
    pub fn all_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources_and_reference().chain(self.checkers.values())
    }

    /// The entry of a key.
    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.key.cmp(key)).ok().map(|place| &self.entries[place])
    }
}

impl Entry {
    /// How many times faster than the default the winner is.
    pub fn gain(&self) -> Option<f64> {
        Some(self.default_us? / self.plans.first()?.time_us)
    }
}

impl Provenance {
    /// Hashes a kernel from the path and the text of each of its files.
    pub fn new(
        entry: Text,
        options: Vec<Text>,
        files: impl IntoIterator<Item = (String, impl AsRef<str>)>,
    ) -> Self {
        let files: Map<Text> =
            files.into_iter().map(|(path, text)| (path, crate::digest([text.as_ref()]).into())).collect();
        let parts = [&entry].into_iter().chain(&options).chain(files.values());
        Self {
            hash: crate::digest(parts.map(Text::as_str)).into(),
            entry,
            options,
            not_macros: Vec::new(),
            files,
        }
    }
}

impl Format {
    /// The extension of a kernel's file.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Cuda(Target::Ptx(_)) => "ptx",
            Self::Cuda(_) => "cubin",
            Self::Rust => "rs",
        }
    }

    /// The name of the file for this content. Text has the same name under any line ends.
    pub fn file_name(self, content: &[u8]) -> String {
        let digest = match self {
            Self::Cuda(Target::Cubin(_) | Target::Specific(_)) => crate::digest([content]),
            _ => crate::digest([String::from_utf8_lossy(content).replace("\r\n", "\n")]),
        };
        format!("{digest}.{}", self.extension())
    }
}

impl pretune::Code for Format {
    fn runs_on(&self, device: &Device) -> bool {
        match self {
            Self::Cuda(target) => target.runs_on(device),
            Self::Rust => matches!(device, Device::Cpu(_)),
        }
    }
}
