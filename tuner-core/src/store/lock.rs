//! Keeps the writers of a results file apart, even on a file system that has no locks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{At, Result};

/// A marker that is this old was left by a process that died, since saving the largest results takes far less time.
const ABANDONED_AFTER: Duration = Duration::from_secs(300);

/// Locks a file, or returns `None` if the file system has no locks. Lock files are never renamed or removed, so
/// every process locks the same inode.
pub fn lock_file(path: &Path, lock: fn(&File) -> io::Result<()>) -> Result<Option<File>> {
    let file = File::options().create(true).truncate(false).read(true).write(true).open(path).at(path)?;
    let is_unsupported = |error: &io::Error| {
        error.kind() == io::ErrorKind::Unsupported || error.raw_os_error() == Some(libc::ENOLCK)
    };
    match lock(&file) {
        Err(error) if is_unsupported(&error) => Ok(None),
        locked => locked.map(|()| Some(file)).at(path),
    }
}

/// The right to read, change and write a results file. Dropping it lets the next writer in.
pub enum SaveLock {
    Locked {
        _file: File,
    },
    /// The file system has no locks, so the holder is whoever created this folder.
    Marked(PathBuf),
}

impl SaveLock {
    /// Waits for the lock of the results that have this work folder.
    pub fn take(work: &Path) -> Result<Self> {
        match lock_file(&work.join("save.lock"), File::lock)? {
            Some(file) => Ok(Self::Locked { _file: file }),
            None => Self::mark(work.join("saving")),
        }
    }

    /// Waits until it can create the marker. That is atomic on network file systems too.
    fn mark(marker: PathBuf) -> Result<Self> {
        loop {
            match fs::create_dir(&marker) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return created.at(&marker).map(|()| Self::Marked(marker)),
            }
            let age =
                fs::metadata(&marker).and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED_AFTER) {
                _ = fs::remove_dir(&marker);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for SaveLock {
    fn drop(&mut self) {
        if let Self::Marked(marker) = self {
            _ = fs::remove_dir(marker);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn with_no_locks_writers_still_take_turns_and_a_dead_ones_marker_expires() {
        let folder = tempfile::tempdir().unwrap();
        let (marker, count) = (folder.path().join("saving"), folder.path().join("count"));
        fs::write(&count, "").unwrap();
        let add_one = || {
            let _lock = SaveLock::mark(marker.clone()).unwrap();
            let before = fs::read_to_string(&count).unwrap();
            std::thread::sleep(Duration::from_millis(2));
            fs::write(&count, before + "1").unwrap();
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(add_one)));

        fs::create_dir(&marker).unwrap();
        File::open(&marker).unwrap().set_modified(SystemTime::now() - 2 * ABANDONED_AFTER).unwrap();
        add_one();
        assert_eq!(fs::read_to_string(&count).unwrap().len(), 9);
    }
}
