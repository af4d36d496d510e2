//! Moves a device's section between results files, such as from a run's results to a shard's and back.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use pretune::Device;
use pretune_schema::results::{self, DeviceResults, Shard, Shards};
use pretune_schema::{Key, Results, Spec, Text, digest, read_source};

use super::{Journal, Store};
use crate::error::{At, Result};

/// Returns a digest of a results file, or an empty string if there is no such file.
pub fn digest_of_base(results: &Path) -> Result<String> {
    if results.try_exists().at(results)? {
        read_source(results).map(|text| digest([text])).at(results)
    } else {
        Ok(String::new())
    }
}

/// Resolves each `..` in a path against the name before it, without asking the file system.
fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if !(part == Component::ParentDir && normal.pop()) {
            normal.push(part);
        }
    }
    normal
}

/// Returns a function that rewrites a section's paths, which are relative to `from`, to be relative to `to`.
///
/// A section from another checkout, or one copied without its spec, is taken to belong to the spec at the same
/// relative path here.
fn relocation(
    section: &DeviceResults,
    from: PathBuf,
    to: PathBuf,
    is_a_seed: bool,
) -> impl Fn(&Text) -> Text + use<> {
    // A shard's file is one folder below the results that it belongs to.
    let prefixes = if section.shards.is_some() { &["../", ""][..] } else { &[""] };
    let finds_the_spec =
        |prefix: &&str| section.spec.strip_prefix(prefix).is_some_and(|it| to.join(it).exists());
    let prefix = match prefixes.iter().copied().find(finds_the_spec) {
        Some(prefix) if !is_a_seed => Some(prefix),
        _ if !from.join(&*section.spec).exists() => Some(prefixes[0]),
        _ => None,
    };
    move |path| match prefix {
        Some(prefix) => path.strip_prefix(prefix).unwrap_or(path).into(),
        None => pathdiff::diff_paths(normalised(&from.join(&**path)), &to)
            .map_or_else(|| path.clone(), |moved| moved.to_string_lossy().into_owned().into()),
    }
}

impl Store {
    /// Opens a shard's own results. They are locked like any others, since a cluster may start a shard again while it still runs.
    pub fn open_shard(base: &Path, shard: Shard, op: &Text, work: String) -> Result<Self> {
        let folder = Shard::folder(base);
        super::name_of(base, op)?;
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(".gitignore"), "*\n")).at(&folder)?;
        let store = Self::open(&shard.path(base), op)?;
        Ok(Self { shard: Some(Shards::new(shard, work, digest_of_base(base)?)), ..store })
    }

    /// Starts a shard with what the results at `base` have for its keys, unless it already started from those same
    /// results.
    pub fn seed(&self, base: &Path, devices: &BTreeSet<Device>, spec: &Spec) -> Result {
        let (Some(state), Some(device)) = (&self.shard, devices.first()) else { return Ok(()) };
        let is_ours =
            |section: &DeviceResults| section.shards.as_ref().is_some_and(|it| it.base == state.base);
        let mut whole =
            if state.base.is_empty() { Results::new(self.op.clone()) } else { Results::load(base)? };
        self.claim(&mut whole, base, device)?;
        let (keys, mut seeds) = (BTreeSet::from_iter(&spec.keys), Vec::new());
        let is_own = |key: &Key| keys.contains(key) || spec.is_in_a_range(key);
        for section in whole.devices.iter().filter(|it| devices.contains(&it.device)) {
            let mut seed = self.adopt(section, base)?;
            (seed.shards, seed.prediction) = (self.shard.clone(), None);
            seed.entries.retain(|it| is_own(&it.key));
            seed.failures.retain(|it| is_own(&it.key));
            seed.outdated.retain(is_own);
            seed.ranges.retain(|saved| spec.ranges.iter().any(|it| it.keys == saved.keys));
            seed.entries.iter_mut().for_each(|entry| entry.cover_us = Default::default());
            seeds.push(seed);
        }
        let begin = |results: &mut Results| {
            // A requeued Slurm task may now be on another kind of GPU.
            results.devices.retain(|it| is_ours(it) && devices.contains(&it.device));
            seeds.retain(|seed| results.on(&seed.device).is_none());
            results.devices.extend(seeds);
            results.devices.iter_mut().for_each(|section| section.shards.clone_from(&self.shard));
        };
        self.rewrite(device, begin).map(drop)
    }

    /// Copies a section of another file, rewriting its paths for this file and staging its kernels.
    pub(super) fn adopt(&self, section: &DeviceResults, from: &Path) -> Result<DeviceResults> {
        let mut staged = self.staged();
        for (name, kernel) in section.kernels.iter() {
            if !staged.contains_key(name) {
                staged.insert(name.clone(), (kernel.clone(), section.read_kernel(from, kernel)?));
            }
        }
        let home = |path: &Path| results::follow_link(path).with_file_name(".").canonicalize().at(path);
        let (theirs, ours) = (home(from)?, home(&self.path)?);
        let moved = relocation(section, theirs, ours, self.shard.is_some());
        let mut section = section.clone();
        section.spec = moved(&section.spec);
        for source in section.all_sources_mut() {
            source.built_from.files =
                source.built_from.files.iter().map(|(path, hash)| (moved(path), hash.clone())).collect();
        }
        Ok(section)
    }

    /// Copies the journal of other results, so that a later run here repeats none of their trials.
    pub(super) fn copy_journal_of(&self, results: &Path) -> Result {
        let theirs = super::work_folder(&results::follow_link(results), &self.op)?.join(super::JOURNAL);
        if theirs.is_dir() && theirs != self.journal_folder() {
            Journal::copy(&theirs, &self.journal_folder())
        } else {
            Ok(())
        }
    }
}
