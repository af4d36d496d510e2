//! A cache of compiled candidates on disk, keyed by a digest of what they were compiled from.
//!
//! An entry is one file, which is written atomically and is copied out for use. So any number of tuners can share a
//! cache with no lock, and evicting an entry never removes a file that another tuner is using.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use pretune_schema::digest;
use serde::{Deserialize, Serialize};

use crate::built::Built;
use crate::error::{At, Result};

const EXTENSION: &str = "build1";

pub struct BuildCache {
    folder: PathBuf,
    limit: u64,
    /// The size of all entries, as far as this process knows.
    bytes: Mutex<u64>,
}

/// The first line of an entry. The runnable file follows it, and then the shipped file if that is a different one.
#[derive(Serialize, Deserialize)]
struct Header {
    built: Built,
    runnable_bytes: usize,
    /// The digest of everything after this line.
    digest: String,
}

impl BuildCache {
    pub fn open(folder: PathBuf, limit: u64) -> Result<Self> {
        fs::create_dir_all(&folder).at(&folder)?;
        let cache = Self { folder, limit, bytes: Mutex::new(0) };
        Ok(Self { bytes: Mutex::new(cache.trim_to(limit)), ..cache })
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(key).with_extension(EXTENSION)
    }

    /// Copies an entry's files into a folder. A damaged entry counts as missing.
    pub fn get(&self, key: &str, into: &Path) -> Option<Built> {
        let content = fs::read(self.path(key)).ok()?;
        let (line, body) = content.split_at(1 + content.iter().position(|&byte| byte == b'\n')?);
        let Header { mut built, runnable_bytes, .. } =
            serde_json::from_slice(line).ok().filter(|it: &Header| it.digest == digest([body]))?;
        let ((runnable, shipped), is_one_file) =
            (body.split_at_checked(runnable_bytes)?, built.shipped == built.runnable);
        (built.runnable, built.shipped) =
            (into.join("runnable"), into.join(if is_one_file { "runnable" } else { "shipped" }));
        fs::write(&built.shipped, shipped).and_then(|()| fs::write(&built.runnable, runnable)).ok()?;
        // Eviction goes by the time of modification, so updating it here evicts the least recently used first.
        _ = File::open(self.path(key)).and_then(|file| file.set_modified(SystemTime::now()));
        Some(built)
    }

    /// Stores a build, and evicts old entries if the cache has outgrown its limit.
    pub fn put(&self, key: &str, built: &Built) -> Result {
        let mut body = fs::read(&built.runnable).at(&built.runnable)?;
        let runnable_bytes = body.len();
        if built.shipped != built.runnable {
            body.extend(fs::read(&built.shipped).at(&built.shipped)?);
        }
        let header =
            serde_json::to_string(&Header { built: built.clone(), runnable_bytes, digest: digest([&body]) });
        let content = [header.unwrap_or_default().as_bytes(), b"\n", &body].concat();
        let mut file = tempfile::Builder::new()
            .prefix("part")
            .suffix(&format!(".{EXTENSION}"))
            .make_in(&self.folder, |path| File::create_new(path))
            .at(&self.folder)?;
        file.write_all(&content).and_then(|()| Ok(file.persist(self.path(key))?)).at(&self.folder)?;

        let mut bytes = self.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        *bytes += content.len() as u64;
        if *bytes > self.limit {
            // Trim to below the limit, so that the folder need not be listed again for the very next entry.
            *bytes = self.trim_to(self.limit - self.limit / 8);
        }
        Ok(())
    }

    /// Removes the least recently used entries until at most `limit` bytes are left, and returns the size of the rest.
    fn trim_to(&self, limit: u64) -> u64 {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let ours = paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        let mut entries = Vec::from_iter(
            ours.filter_map(|path| path.metadata().and_then(|it| Ok((it.modified()?, it.len(), path))).ok()),
        );
        entries.sort();
        let mut bytes = entries.iter().map(|(_, size, _)| size).sum();
        for (modified, size, path) in entries {
            let is_being_written =
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("part"))
                    && modified.elapsed().is_ok_and(|age| age.as_secs() < 60);
            if bytes > limit && !is_being_written && fs::remove_file(path).is_ok() {
                bytes -= size;
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use pretune_schema::results::KernelFormat;

    use super::*;

    #[test]
    fn the_entry_used_longest_ago_goes_first_and_a_damaged_one_is_a_miss() {
        let (home, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let cache = BuildCache::open(home.path().into(), 38_000).unwrap();
        let [runnable, shipped] = ["a", "b"].map(|name| work.path().join(name));
        fs::write(home.path().join("notes.txt"), [0; 50_000]).unwrap();
        fs::write(&runnable, [7; 10_000]).and_then(|()| fs::write(&shipped, "text")).unwrap();
        let built = Built { format: KernelFormat::Rust, shipped, runnable, ..Built::library_call() };
        for (second, key) in ["one", "two", "three"].into_iter().enumerate() {
            cache.put(key, &built).unwrap();
            File::open(cache.path(key))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(second as u64))
                .unwrap();
        }
        let copy = cache.get("one", work.path()).unwrap();
        assert_eq!(
            [copy.runnable, copy.shipped].map(|path| fs::read(path).unwrap()),
            [vec![7; 10_000], b"text".into()]
        );

        cache.put("four", &built).unwrap();
        let held = || ["one", "two", "three", "four"].map(|key| cache.get(key, work.path()).is_some());
        assert_eq!((held(), home.path().join("notes.txt").exists()), ([true, false, true, true], true));
        File::options().write(true).open(cache.path("four")).unwrap().set_len(5000).unwrap();
        assert_eq!(held(), [true, false, true, false]);
    }
}
