//! Reads and writes a results file and the folders beside it.
//!
//! | beside `op.tuned.ron` | holds | checked in |
//! |---|---|---|
//! | `op.tuned.kernels/` | the kept plans' kernels | yes |
//! | `op.tuned.shards/` | each shard's own results, with all of this beside them | no |
//! | `.pretune/op.tuned.ron/` | the journal, locks and the builds in use | no |
//! | `.pretune/cache/` | compiled candidates of all ops in the folder | no |

mod history;
mod imported;
mod inputs;
mod join;
mod journal;
mod live;
mod lock;
mod merge;
mod merged;
mod runs;
mod shards;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pretune::Device;
use pretune_schema::results::{self, DeviceResults, Results, SavedKernel, Shards};
use pretune_schema::{Diagnostic, Text, digest};

pub use self::imported::{op_name, save_imported};
pub use self::join::PART_MARK;
pub use self::journal::{Journal, Outcome, Trial};
use self::lock::{SaveLock, lock_file};
pub use self::merge::{merge, shards_of};
pub use self::merged::Merged;
pub use self::update::{SavePoint, is_same_op, keep_verification};
use crate::Error;
use crate::error::{At, Result};
use crate::source::Built;

/// How many of a key's best plans are saved. The default is saved too, wherever it ranks.
pub const KEPT: usize = 4;

const JOURNAL: &str = "journal";

/// Kernels that are ready to be saved, by name, each with the content of its file.
type StagedKernels = BTreeMap<Text, (SavedKernel, Vec<u8>)>;

/// An open results file, which several tuners may write at the same time.
pub struct Store {
    /// The shard record that each saved section gets, if these are a shard's results.
    shard: Option<Shards>,
    path: PathBuf,
    op: Text,
    /// The spec that is being tuned into the file, if any. Results that came from it take on its op's name.
    spec: Option<PathBuf>,
    /// The folder for the locks and the builds in use.
    work: PathBuf,
    journal: PathBuf,
    /// Every tuner holds a shared lock on this file, so the last one to finish knows that it may clean up.
    presence: Option<File>,
    staged: Mutex<StagedKernels>,
}

fn write_atomically(path: &Path, content: &[u8]) -> Result {
    pretune_schema::write_file(path, content).at(path)
}

/// Sorts the results' sections by device, and returns the text of their file.
fn serialise(results: &mut Results) -> Result<String> {
    results.devices.sort_by_key(|section| section.device);
    results.to_ron().map_err(|error| Error::Setup(error.to_string()))
}

/// Lists the files of a folder whose names have a suffix, in sorted order.
fn files_ending_in(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.at(folder)?;
    paths.retain(|path| path.to_string_lossy().ends_with(suffix));
    paths.sort();
    Ok(paths)
}

/// Returns `path` relative to the folder of `file`, so that the two can move together.
pub fn relative_to(file: &Path, path: &Path) -> Result<String> {
    let real_folder = |path: &Path| path.with_file_name(".").canonicalize().at(path);
    let real = real_folder(path)?.join(path.file_name().unwrap_or_default());
    Ok(pathdiff::diff_paths(&real, real_folder(file)?).unwrap_or(real).to_string_lossy().into())
}

/// Returns the folder for the journal and the builds of a results file.
fn work_folder(path: &Path, op: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(path.with_file_name(".pretune")).at(path)?.join(name_of(path, op)?))
}

/// Returns the name of a results file. It fails unless the name has the required suffix.
fn name_of<'a>(path: &'a Path, op: &str) -> Result<&'a str> {
    let name = path.file_name().and_then(|name| name.to_str()).filter(|name| name.ends_with(results::SUFFIX));
    let message = format!("the name of a results file ends in `{}`", results::SUFFIX);
    let help = format!("call it, say, `{op}{}`", results::SUFFIX);
    Ok(name.ok_or_else(|| Diagnostic::new(path, message, help))?)
}

impl Store {
    pub fn open(path: &Path, op: &Text) -> Result<Self> {
        let store = Self::at(path, op)?;
        let work = &store.work;
        fs::create_dir_all(&store.journal)
            .and_then(|()| fs::write(work.with_file_name(".gitignore"), "*\n"))
            .at(work)?;
        Ok(Self { presence: lock_file(&work.join("presence.lock"), File::lock_shared)?, ..store })
    }

    /// Opens results and their journal for a run that saves nothing. Its builds go to the folder `scratch`, so that
    /// nothing is written beside the results.
    pub fn open_to_read(path: &Path, op: &Text, scratch: &Path) -> Result<Self> {
        Ok(Self { work: scratch.join("work"), ..Self::at(path, op)? })
    }

    fn at(path: &Path, op: &Text) -> Result<Self> {
        let path = results::follow_link(path);
        let work = work_folder(&path, op)?;
        let (journal, op, staged) = (work.join(JOURNAL), op.clone(), Mutex::default());
        Ok(Self { shard: None, spec: None, path, op, work, journal, presence: None, staged })
    }

    /// Says which spec is being tuned into the file.
    pub fn for_spec(self, spec: &Path) -> Self {
        Self { spec: spec.canonicalize().ok(), ..self }
    }

    /// Whether a section of the results at `path` was tuned from the spec that is being tuned now.
    fn is_of_this_spec(&self, section: &DeviceResults, path: &Path) -> bool {
        section.spec_path(path).canonicalize().is_ok_and(|spec| Some(spec) == self.spec)
    }

    /// Fails if another spec that still exists made the `saved` section, and tuning `op` would throw its plans away.
    pub fn require_no_takeover(&self, saved: &DeviceResults, op: &DeviceResults) -> Result {
        let theirs = saved.spec_path(&self.path);
        if self.is_of_this_spec(saved, &self.path) || !theirs.exists() || update::keeps_all_plans(saved, op) {
            return Ok(());
        }
        let message =
            format!("was tuned from {}, whose plans do not hold for this spec's op", theirs.display());
        Err(Diagnostic::new(
            &self.path,
            message,
            "give `-o` another file, or pass `--prune` to replace those plans",
        )
        .into())
    }

    fn staged(&self) -> MutexGuard<'_, StagedKernels> {
        self.staged.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn build_folder(&self) -> PathBuf {
        self.work.join("builds")
    }

    pub fn cache_folder(&self) -> PathBuf {
        self.work.with_file_name("cache")
    }

    pub fn journal_folder(&self) -> PathBuf {
        self.journal.clone()
    }

    /// Returns a path as the results store it: relative to their folder, so that a checkout can move.
    pub fn relative(&self, path: &Path) -> Result<Text> {
        relative_to(&self.path, path).map(Into::into)
    }

    /// Reads the current results, which are empty if there is no file. A damaged file is an error, so it is never
    /// overwritten.
    pub fn load(&self, device: &Device) -> Result<Results> {
        let mut results = self.load_any()?;
        self.claim(&mut results, &self.path, device).map(|()| results)
    }

    /// Reads the current results, whatever op and devices they are for.
    fn load_any(&self) -> Result<Results> {
        let exists = self.path.try_exists().at(&self.path)?;
        Ok(if exists { Results::load(&self.path)? } else { Results::new(self.op.clone()) })
    }

    /// Fails unless the results that were read from `path` can take tuned results of this op on this device. If they
    /// came from this spec, they take on its op's name.
    fn claim(&self, results: &mut Results, path: &Path, device: &Device) -> Result {
        if results.devices.iter().all(|section| self.is_of_this_spec(section, path)) {
            results.op = self.op.clone();
        }
        let clash = if results.op != self.op {
            format!("holds the results of `{}`, not of `{}`", results.op, self.op)
        } else if results.devices.iter().any(DeviceResults::is_imported) {
            "holds imported timings".into()
        } else if results.devices.iter().any(|other| discriminant(&other.device) != discriminant(device)) {
            "cannot hold results for both CPUs and GPUs".into()
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(path, clash, "give `-o` another file").into())
    }

    /// Holds a build in memory until a save needs it. Returns the name by which plans refer to it.
    pub fn stage(&self, built: &Built, compiler: &str) -> Result<Text> {
        let Built { format, shipped, symbol, constants, oldest_driver, convention, .. } = built.clone();
        let content = fs::read(&shipped).at(&shipped)?;
        let file: Text = format.file_name(&content).into();
        let name: Text = digest([file.to_string()].into_iter().chain(built.linkage()))[..12].into();
        let kernel = SavedKernel {
            file,
            format,
            symbol,
            constants,
            compiler: compiler.into(),
            oldest_driver,
            convention,
        };
        self.staged().insert(name.clone(), (kernel, content));
        Ok(name)
    }

    /// Merges a device's sources and new entries into the current file, keeping what other tuners have written to
    /// it.
    pub fn save(&self, mut section: DeviceResults, stage: SavePoint<'_>) -> Result {
        section.shards.clone_from(&self.shard);
        if let (Some(shards), SavePoint::Finished { .. }) = (&mut section.shards, stage) {
            shards.finished.append(&mut shards.unfinished);
        }
        let rewritten = self.rewrite(&section.device.clone(), |results| {
            let old = take_section(results, &section.device);
            results.devices.push(update::apply(old, section, stage));
        });
        rewritten.map(drop)
    }

    /// Saves the changes that turned the section `before` into `after`. Returns the section as it was saved.
    pub fn amend(&self, before: &DeviceResults, after: DeviceResults) -> Result<DeviceResults> {
        let mut results = self.rewrite(&before.device, |results| {
            let now = results.devices.iter_mut().find(|section| section.device == before.device);
            now.into_iter().for_each(|now| update::amend(now, before, &after));
        })?;
        Ok(take_section(&mut results, &before.device).unwrap_or(after))
    }

    /// Changes the results that were tuned for this op, as [`Store::commit`] does.
    fn rewrite(&self, device: &Device, change: impl FnOnce(&mut Results)) -> Result<Results> {
        self.commit(|results| self.claim(results, &self.path, device).map(|()| change(results)))
    }

    /// Reads, changes and writes the file under a lock. Every writer goes through here. If `change` fails, nothing is
    /// written.
    ///
    /// Kernels are written before the results name them, and removed only after the results stop naming them. So
    /// the file is valid and its kernels exist, whenever the process dies.
    fn commit(&self, change: impl FnOnce(&mut Results) -> Result) -> Result<Results> {
        let _lock = SaveLock::take(&self.work)?;
        let mut results = self.load_any()?;
        change(&mut results)?;

        let folder = results::kernel_folder(&self.path);
        let has_kernels = !results.devices.iter().any(DeviceResults::is_imported);
        if has_kernels {
            self.write_kernels(&mut results, &folder)?;
        }
        let text = serialise(&mut results)?;
        if !fs::read_to_string(&self.path).is_ok_and(|now| now.replace("\r\n", "\n") == text) {
            write_atomically(&self.path, text.as_bytes())?;
        }
        if has_kernels {
            remove_orphans(&folder, &results)?;
        }
        Ok(results)
    }

    /// Leaves each section with only the plans that its restrictions admit, and writes the kernels that those name.
    fn write_kernels(&self, results: &mut Results, folder: &Path) -> Result {
        let staged = self.staged();
        fs::create_dir_all(folder).at(folder)?;
        for section in &mut results.devices {
            section.enforce_restrictions();
            update::gather_kernels(section, |name| staged.get(name).map(|(kernel, _)| kernel));
            for (kernel, content) in section.kernels.names().filter_map(|name| staged.get(name)) {
                if section.read_kernel(&self.path, kernel).is_err() {
                    write_atomically(&folder.join(kernel.file.as_str()), content)?;
                }
            }
        }
        Ok(())
    }

    /// Deletes the builds and condenses the journal after a complete run, unless another tuner is still running.
    pub fn tidy(&self) -> Result {
        self.presence.iter().try_for_each(File::unlock).at(&self.work)?;
        if self.presence.as_ref().is_some_and(|it| it.try_lock().is_ok()) {
            _ = fs::remove_dir_all(self.build_folder());
            Journal::condense(&self.journal_folder())?;
        }
        Ok(())
    }
}

fn take_section(results: &mut Results, device: &Device) -> Option<DeviceResults> {
    results.devices.extract_if(.., |section| section.device == *device).next()
}

/// Deletes the kernel files that the results no longer name.
fn remove_orphans(folder: &Path, results: &Results) -> Result {
    let kernels = results.devices.iter().flat_map(|section| section.kernels.values());
    let used: BTreeSet<&str> = kernels.map(|kernel| kernel.file.as_str()).collect();
    for entry in fs::read_dir(folder).at(folder)? {
        let path = entry.at(folder)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // A file that is not named after a digest is not ours. A leading dot marks the remains of an interrupted
        // write.
        let stem = name.trim_start_matches('.').split('.').next().unwrap_or("");
        if stem.len() == 16 && stem.bytes().all(|byte| byte.is_ascii_hexdigit()) && !used.contains(&*name) {
            fs::remove_file(&path).at(&path)?;
        }
    }
    Ok(())
}
