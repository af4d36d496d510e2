//! Reads the input files of a merge, and refuses those that cannot go into one file.

use std::mem::discriminant;
use std::path::{Path, PathBuf};

use pretune::live::findings::{self, LiveFinding};
use pretune_schema::results::{self, DeviceResults, Shard};
use pretune_schema::{Diagnostic, Results};

use super::join::{clash, modes};
use crate::Error;
use crate::error::Result;

/// A results file to merge.
pub struct MergeInput {
    pub path: PathBuf,
    pub results: Results,
    /// The results in canonical form, by which inputs are sorted and compared.
    pub text: String,
}

impl MergeInput {
    pub fn load(path: &Path) -> Result<Self> {
        let results = Results::load(path)?;
        Ok(Self { path: path.into(), text: results.to_ron().unwrap_or_default(), results })
    }

    pub fn sections(&self) -> impl Iterator<Item = (&Self, &DeviceResults)> {
        self.results.devices.iter().map(move |section| (self, section))
    }

    /// Whether the file is a shard, or a merge of only some shards.
    pub fn is_partial(&self) -> bool {
        self.results.devices.iter().any(|it| it.shards.is_some())
    }

    /// Whether the file is a shard of a run that started from the results with the digest `base`.
    pub fn began_from(&self, base: &str) -> bool {
        self.results.devices.iter().all(|it| it.shards.as_ref().is_some_and(|shards| shards.base == base))
    }
}

/// Reads the results and findings to merge. A folder stands for the results in it, and a results file that does
/// not exist yet stands for its shards.
pub fn read(files: &[PathBuf]) -> Result<(Vec<MergeInput>, Vec<LiveFinding>)> {
    let (mut inputs, mut found) = (Vec::new(), Vec::new());
    let ends_in = |path: &Path, end: &str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(end));
    // A shell's `*` in a folder of shards also finds their kernels and logs.
    let is_a_log =
        |file: &Path| ends_in(file, "log") && file.parent().is_some_and(|it| ends_in(it, "shards"));
    for file in files.iter().filter(|file| !(ends_in(file, "kernels") || is_a_log(file))) {
        let folder = if file.exists() { file.clone() } else { Shard::folder(file) };
        for path in if folder.is_dir() { results_in(&folder)? } else { vec![file.clone()] } {
            if ends_in(&path, "ron") {
                inputs.push(MergeInput::load(&path)?);
                continue;
            }
            let note = "note: only a file whose name ends in `.ron` is read as results";
            let lines = findings::load(&path).map_err(|error| Error::Setup(format!("{error}\n  {note}")))?;
            found.extend(lines.into_iter().map(|(_, finding)| finding));
        }
    }
    // Sort by content, so that neither the order of the files nor a repeated file affects the merge.
    inputs.sort_by(|a, b| (&a.text, &a.path).cmp(&(&b.text, &b.path)));
    inputs.dedup_by(|a, b| a.text == b.text);
    Ok((inputs, found))
}

/// Lists the results files in a folder of shards. It fails if there are none.
pub fn results_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = super::files_ending_in(folder, results::SUFFIX)?;
    if paths.is_empty() {
        let message = "holds no results, so every shard is missing";
        return Err(Diagnostic::new(folder, message, "look at the shards' logs").into());
    }
    Ok(paths)
}

type Section<'a> = (&'a MergeInput, &'a DeviceResults);

/// Returns why two sections cannot go into one file, and how to fix that.
fn mismatch((input, ours): Section<'_>, (other, theirs): Section<'_>) -> Option<(String, &'static str)> {
    let (name, [our_op, their_op]) = (other.path.display(), [&input.results.op, &other.results.op]);
    let [our_modes, their_modes] = [ours, theirs].map(|it| Vec::from_iter(modes(&it.entries)).join("; "));
    if our_op != their_op {
        Some((format!("is for `{our_op}`, and {name} for `{their_op}`"), "merge each op by itself"))
    } else if discriminant(&ours.device) != discriminant(&theirs.device) {
        Some((format!("and {name} mix CPUs and GPUs"), "keep them in two files"))
    } else if let Some(what) = clash(ours, theirs) {
        let help =
            "tune the older of the two again, or delete it if it is a shard of a run that was given up";
        Some((format!("was tuned with {what} than {name}"), help))
    } else if our_modes != their_modes && !(our_modes.is_empty() || their_modes.is_empty()) {
        let modes = format!("{our_modes} against {their_modes}");
        let help = "tune one of the two again, with the other's `--cold`, `--sampling` and `--sustained`";
        Some((format!("was timed in another cache mode or method than {name}: {modes}"), help))
    } else {
        None
    }
}

/// Fails unless all inputs are tuned results of one op, with the same kernels, timed in the same way.
pub fn require_alike(inputs: &[&MergeInput]) -> Result {
    let sections = Vec::from_iter(inputs.iter().flat_map(|input| input.sections()));
    let first_timed = sections.iter().find(|(_, it)| !modes(&it.entries).is_empty());
    for &(input, section) in &sections {
        if section.is_imported() {
            let (message, help) =
                ("holds imported timings, which are not merged", "`pretune import` them into one file");
            return Err(Diagnostic::new(&input.path, message, help).into());
        }
        // A section that agrees with these three agrees with all others.
        let first_of_its_device = sections.iter().find(|(_, it)| it.device == section.device);
        let others = [sections.first(), first_of_its_device, first_timed].into_iter().flatten();
        let mut others = others.filter(|(other, _)| other.path != input.path);
        if let Some((message, help)) = others.find_map(|&other| mismatch((input, section), other)) {
            return Err(Diagnostic::new(&input.path, message, help).into());
        }
    }
    Ok(())
}
