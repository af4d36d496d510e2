//! Merges shards, other devices' results and live tuners' findings into one file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pretune::Device;
use pretune_schema::results::{DeviceResults, Entry, Shard};
use pretune_schema::{Diagnostic, Results};

use super::history::MergeHistory;
use super::inputs::{MergeInput, read, require_alike, results_in};
use super::merged::Merged;
use super::{SavePoint, Store, live, runs, shards, update};
use crate::Error;
use crate::error::Result;

/// Merges results and live tuners' findings into the file `output`, which may be new. The order of `files` does
/// not matter.
///
/// Shards that started from `output` replace what it had for their keys, and its own shards that were merged
/// before are skipped. Otherwise `output` counts as one more input, and each key keeps the entry with the greatest
/// gain over the default.
///
/// # Errors
/// If a file cannot be read, the files differ in op, kernels or cache mode, or shards are missing and
/// `allow_missing` is false. Nothing is changed in those cases.
pub fn merge(output: &Path, files: &[PathBuf], allow_missing: bool) -> Result<Merged> {
    let (mut inputs, findings) = read(files)?;
    let has_shards = inputs.iter().any(MergeInput::is_partial);
    let base = shards::digest_of_base(output)?;
    let history = MergeHistory::of(output)?;
    let repeats = inputs.extract_if(.., |it| !it.began_from(&base) && history.has(it)).count();

    let existing = (inputs.is_empty() || !base.is_empty()).then(|| MergeInput::load(output)).transpose()?;
    let supersedes = supersede(&inputs, existing.as_ref(), &base);
    let mut peers = Vec::from_iter(inputs.iter().chain(existing.iter().filter(|_| !supersedes)));
    peers.sort_by_key(|it| &it.text);
    require_alike(&peers)?;
    let no_device = || Diagnostic::new(output, "would have no results for any device", "run `pretune tune`");
    let (first, section) = peers.iter().find_map(|it| it.sections().next()).ok_or_else(no_device)?;

    let store = Store::open(output, &first.results.op)?;
    let (joined, shortfalls) = join_each_device(&store, &peers)?;
    let is_whole = shortfalls.is_empty();
    let mut merged = Merged { repeats, ..Merged::default() };
    if has_shards && !is_whole {
        if !allow_missing {
            let help = "run those again, which resumes them, or pass `--partial`";
            return Err(Error::Setup(format!("{}\n  help: {help}", shortfalls.join("\n"))));
        }
        // The keys of the missing shards keep their old entries, so those must agree with the new ones.
        require_alike(&Vec::from_iter(existing.iter().chain(&inputs)))?;
        merged.shortfalls = shortfalls;
    }

    store.rewrite(&section.device, |results| {
        joined.into_iter().for_each(|section| put(results, section, supersedes, &mut merged));
        live::absorb(results, findings, &mut merged);
    })?;
    inputs.iter().try_for_each(|input| store.copy_journal_of(&input.path))?;
    if is_whole {
        history.add(&inputs)?;
    }
    Ok(merged)
}

/// Whether the inputs replace what the output has for their keys, because they all started from it.
///
/// If the output is itself only part of a run, only a complete run replaces it.
fn supersede(inputs: &[MergeInput], output: Option<&MergeInput>, base: &str) -> bool {
    let all_began_from_it = !inputs.is_empty() && inputs.iter().all(|it| it.began_from(base));
    let sections = inputs.iter().flat_map(|it| &it.results.devices);
    all_began_from_it && (!output.is_some_and(MergeInput::is_partial) || runs::are_whole(sections))
}

/// Returns one joined section for each device, and a message for each run that lacks shards.
fn join_each_device(store: &Store, peers: &[&MergeInput]) -> Result<(Vec<DeviceResults>, Vec<String>)> {
    let mut by_device = BTreeMap::<Device, Vec<_>>::new();
    for (input, section) in peers.iter().flat_map(|it| it.sections()) {
        by_device.entry(section.device).or_default().push((&*input.path, store.adopt(section, &input.path)?));
    }
    let (joined, shortfalls): (_, Vec<_>) = by_device.into_values().filter_map(runs::join_runs).unzip();
    Ok((joined, shortfalls.concat()))
}

/// Puts a device's joined section into the results, and counts the keys that it adds or replaces.
fn put(results: &mut Results, mut section: DeviceResults, supersedes: bool, merged: &mut Merged) {
    let old = super::take_section(results, &section.device);
    let held = |entry: &Entry| old.as_ref().and_then(|old| old.entry(&entry.key));
    merged.added += section.entries.iter().filter(|it| held(it).is_none()).count();
    merged.replaced +=
        section.entries.iter().filter(|it| held(it).is_some_and(|old| old.plans != it.plans)).count();
    if supersedes {
        for entry in &mut section.entries {
            let unchanged = held(entry).filter(|old| old.covers == entry.covers);
            entry.cover_us = unchanged.map(|old| old.cover_us.clone()).unwrap_or_default();
        }
        section = update::apply(old, section, SavePoint::Finished { only: None });
    }
    results.devices.push(section);
}

/// Lists the files that the shards of a results file have written.
///
/// # Errors
/// If there are none.
pub fn shards_of(results: &Path) -> Result<Vec<PathBuf>> {
    let folder = Shard::folder(results);
    if !folder.is_dir() {
        let help = "name the files to merge, or run `pretune tune --shard I/N`";
        return Err(Diagnostic::new(results, "has no shards", help).into());
    }
    results_in(&folder)
}
