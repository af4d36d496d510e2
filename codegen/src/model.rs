//! One op's results, joined across files and checked against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pretune::Device;
use pretune_schema::results::{DeviceResults, Entry, Format, follow_link, kernel_folder};
use pretune_schema::{Diagnostic, Key, Results, Signature, Value};

use crate::call::CallType;

pub struct Input {
    pub path: PathBuf,
    pub results: Results,
}

/// Where a table gets a kernel's file from.
pub enum Embedded {
    /// `include_bytes!` of this path, relative to the table.
    Path(String),
    /// This Rust.
    Text(String),
}

pub struct Model<'a> {
    pub op: &'a str,
    /// The first results file, for errors.
    pub path: &'a Path,
    pub on_gpu: bool,
    /// Whether its plans are only parameters, with no code.
    pub is_imported: bool,
    pub signature: Signature,
    pub call: CallType,
    pub sections: Vec<&'a DeviceResults>,
    pub devices: Vec<Device>,
    /// By the place of the device, and the key.
    pub entries: BTreeMap<(usize, Vec<u64>), (&'a DeviceResults, &'a Entry)>,
    /// By the name of a kernel's file.
    pub kernels: BTreeMap<&'a str, Embedded>,
    /// Files to write beside the table.
    pub copies: Vec<(String, Vec<u8>)>,
}

impl<'a> Model<'a> {
    /// `folder` is where the table goes, and exists.
    pub fn new(inputs: &[&'a Input], folder: &Path, may_link: bool) -> Result<Self, Diagnostic> {
        let mut located: Vec<(&Path, &DeviceResults)> = Vec::new();
        inputs.iter().for_each(|input| {
            located.extend(input.results.devices.iter().map(|section| (&*input.path, section)))
        });
        located.sort_by_key(|(_, section)| section.device);
        let Some(&(path, first)) = located.first() else {
            return Err(Diagnostic::new(
                &inputs[0].path,
                "has no results for any device",
                "run `pretune tune`",
            ));
        };
        let sections: Vec<_> = located.iter().map(|&(_, section)| section).collect();
        let mut devices: Vec<Device> = sections.iter().map(|section| section.device).collect();
        devices.dedup();
        let (on_gpu, signature) = (matches!(first.device, Device::Cuda(_)), joined_signature(&sections));
        let (op, call) = (inputs[0].results.op.as_str(), CallType::new(&signature, &sections));
        let (entries, kernels, copies) = Default::default();
        let mut model = Self {
            op,
            path,
            on_gpu,
            is_imported: first.is_imported(),
            signature,
            call,
            sections,
            devices,
            entries,
            kernels,
            copies,
        };

        for (path, section) in located {
            if std::mem::discriminant(&section.device) != std::mem::discriminant(&first.device) {
                return Err(Diagnostic::new(
                    path,
                    format!("`{op}` mixes results for CPUs, for GPUs or from imports"),
                    "give the two ops different names",
                ));
            }
            if section.signature().essence() != model.signature.essence() {
                let message =
                    format!("`{op}` had other arguments on {} than on {}", section.name, first.name);
                return Err(Diagnostic::new(path, message, "tune the present spec on both"));
            }
            let twin = model.sections.iter().find(|other| other.device == section.device);
            if twin.is_some_and(|twin| twin.chosen_layout() != section.chosen_layout()) {
                let message = format!("{} has another layout in another of the files", section.name);
                return Err(Diagnostic::new(path, message, "tune all shapes into one file"));
            }
            model.add_entries(path, section)?;
            model.add_kernels(path, section, may_link.then(|| link(path, folder)).flatten())?;
        }
        if model.entries.is_empty() {
            return Err(Diagnostic::new(path, "has no plan for any key", first.remedy(path)));
        }
        Ok(model)
    }

    /// A key as `Key::fields` gives it.
    fn fields_of(&self, key: &Key) -> Vec<u64> {
        let field = |(name, value): (&pretune_schema::Text, &Value)| match value {
            Value::Int(size) => size.cast_unsigned(),
            word => {
                self.signature.kinds.get(name).map_or(0, |words| words.partition_point(|it| it < word) as u64)
            }
        };
        key.iter().map(field).collect()
    }

    fn add_entries(&mut self, path: &Path, section: &'a DeviceResults) -> Result<(), Diagnostic> {
        let device = self.devices.partition_point(|device| *device < section.device);
        for entry in &section.entries {
            let earlier = self.entries.insert((device, self.fields_of(&entry.key)), (section, entry));
            if earlier.is_some_and(|(_, earlier)| earlier != entry) {
                let message = format!("{} on {} is also in another of the files", entry.key, section.name);
                return Err(Diagnostic::new(path, message, "pass only one of the two"));
            }
        }
        Ok(())
    }

    fn add_kernels(
        &mut self,
        path: &Path,
        section: &'a DeviceResults,
        link: Option<String>,
    ) -> Result<(), Diagnostic> {
        for kernel in section.kernels.values() {
            let content = section.read_kernel(path, kernel)?;
            let embedded = match (kernel.format, &link) {
                (Format::Rust, _) => Embedded::Text(String::from_utf8_lossy(&content).replace("\r\n", "\n")),
                (_, Some(link)) => Embedded::Path(format!("{link}/{}", kernel.file)),
                (_, None) => {
                    let copy = format!("{}.kernels/{}", self.op, kernel.file);
                    self.copies.push((copy.clone(), content));
                    Embedded::Path(copy)
                }
            };
            self.kernels.insert(&kernel.file, embedded);
        }
        Ok(())
    }
}

/// The first section's signature, with the words that any section has, in sorted order.
fn joined_signature(sections: &[&DeviceResults]) -> Signature {
    let mut signature = sections[0].signature();
    let words =
        |field| BTreeSet::from_iter(sections.iter().filter_map(|it| it.kinds.get(field)).flatten().cloned());
    signature.kinds = sections[0].kinds.names().map(|field| (field, Vec::from_iter(words(field)))).collect();
    signature
}

/// The way to the results' kernels from a folder in or below their own.
fn link(results: &Path, from: &Path) -> Option<String> {
    let (home, from) =
        (follow_link(results).with_file_name(".").canonicalize().ok()?, from.canonicalize().ok()?);
    let depth = from.strip_prefix(home).ok()?.components().count();
    Some("../".repeat(depth) + kernel_folder(results).file_name()?.to_str()?)
}
