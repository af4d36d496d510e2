//! Runs the user's data program, and keeps the data sets that it wrote for reuse.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pretune_schema::DataSource;
use tempfile::TempDir;

use crate::error::{At, Result};
use crate::{Error, Options, child};

/// Data sets are kept for reuse, up to this total size.
const KEPT_BYTES: u64 = 4 << 30;
/// The most runs of the program at a time.
const MOST_AT_ONCE: usize = 8;
/// A program runs several times at once only if no run of it by itself took longer than this. A slower one may well need
/// most of the machine.
const QUICK: Duration = Duration::from_secs(3);

/// The words of a command, with a key's values filled in.
pub type Words = Vec<String>;

pub struct DataProgram {
    /// The spec's folder.
    home: PathBuf,
    /// The folder in which the program writes.
    work: PathBuf,
    stop: Arc<AtomicBool>,
    cores: usize,
    state: Mutex<Runs>,
}

#[derive(Default)]
struct Runs {
    /// The data sets that are kept, oldest first.
    written: VecDeque<WrittenSet>,
    /// The commands whose data will probably be wanted next, in order.
    expected: Vec<Words>,
    /// The longest time of a run by itself, or `None` before the first.
    slowest: Option<Duration>,
}

struct WrittenSet {
    command: Words,
    folder: Arc<TempDir>,
    bytes: u64,
}

impl Runs {
    fn folder(&self, command: &Words) -> Option<Arc<TempDir>> {
        self.written.iter().find(|set| set.command == *command).map(|set| set.folder.clone())
    }

    /// Takes the expected commands to run at once when `wanted` is needed. They are few enough for all their data to be kept.
    /// There are none if `wanted` would be the only one.
    fn take_batch(&mut self, wanted: &Words, cores: usize) -> Vec<Words> {
        let is_quick = self.slowest.is_some_and(|time| time <= QUICK);
        let Some(first) = self.expected.iter().position(|it| it == wanted).filter(|_| is_quick) else {
            return Vec::new();
        };
        let largest = self.written.iter().map(|set| set.bytes).fold(1, u64::max);
        let most = cores.min(MOST_AT_ONCE).min((KEPT_BYTES / 4 / largest) as usize);
        let (mut batch, mut rest) = (Vec::new(), std::mem::take(&mut self.expected).into_iter().skip(first));
        while batch.len() < most
            && let Some(command) = rest.next()
        {
            if self.folder(&command).is_none() && !batch.contains(&command) {
                batch.push(command);
            }
        }
        self.expected = rest.collect();
        if batch.len() > 1 { batch } else { Vec::new() }
    }
}

impl DataProgram {
    pub fn new(home: PathBuf, work: PathBuf, options: &Options) -> Self {
        Self { home, work, stop: options.stop.clone(), cores: options.compilers(), state: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Runs> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes which commands will probably be needed next. Nothing runs until one of them is.
    pub fn expect(&self, commands: Vec<Words>) {
        self.lock().expected = commands;
    }

    /// Returns the folder that a command wrote, and runs the command unless that folder is still kept.
    ///
    /// Starting an interpreter can take far longer than timing a key, so the next few expected commands run beside this one. The
    /// caller waits for them all, and so they disturb none of its times.
    pub fn folder(&self, command: Words) -> Result<Arc<TempDir>> {
        let mut runs = self.lock();
        if let Some(folder) = runs.folder(&command) {
            return Ok(folder);
        }
        while runs.written.iter().map(|set| set.bytes).sum::<u64>() > KEPT_BYTES {
            runs.written.pop_front();
        }
        let batch = runs.take_batch(&command, self.cores);
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(batch.into_iter().map(|it| scope.spawn(|| self.write(it))));
            // A run may have failed because of the others, so it is repeated by itself when its data is needed.
            runs.written.extend(threads.into_iter().filter_map(|thread| thread.join().ok()?.ok()));
        });
        if let Some(folder) = runs.folder(&command) {
            return Ok(folder);
        }
        let started = Instant::now();
        let set = self.write(command)?;
        let folder = set.folder.clone();
        runs.slowest = runs.slowest.max(Some(started.elapsed()));
        runs.written.push_back(set);
        Ok(folder)
    }

    fn write(&self, command: Words) -> Result<WrittenSet> {
        let folder =
            fs::create_dir_all(&self.work).and_then(|()| tempfile::tempdir_in(&self.work)).at(&self.work)?;
        self.run(&command, folder.path())?;
        let sizes = fs::read_dir(&folder).at(folder.path())?.flatten().flat_map(|entry| entry.metadata());
        Ok(WrittenSet { command, bytes: sizes.map(|metadata| metadata.len()).sum(), folder: folder.into() })
    }

    fn run(&self, words: &[String], folder: &Path) -> Result {
        let home = std::path::absolute(self.home.join(".")).at(&self.home)?;
        let mut command =
            Command::new(if words[0].contains('/') { home.join(&words[0]) } else { words[0].clone().into() });
        command
            .args(words[1..].iter().map(|word| word.replace(DataSource::FOLDER, &folder.to_string_lossy())))
            .current_dir(home);
        let failed = |how: String| Error::Setup(format!("the data program `{}` {how}", words.join(" ")));
        match child::finish(&mut command, Duration::MAX, &self.stop) {
            Ok((Some(status), _)) if status.success() => Ok(()),
            Ok((status, log)) => {
                let lines = Vec::from_iter(log.lines());
                let last_lines = lines[lines.len().saturating_sub(12)..].join("\n");
                Err(failed(format!("ended with {}\n{last_lines}", status.unwrap_or_default())))
            }
            Err(Error::Io { source, .. }) => Err(failed(format!(
                "cannot be started: {source}\n  help: each word of `command` is a string of its own"
            ))),
            Err(other) => Err(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run logs its number. It fails if that is 0.
    fn command(number: usize) -> Words {
        ["sh", "-c", "echo $0 >> log; [ $0 != 0 ] && echo $0 > $1/x", &number.to_string(), DataSource::FOLDER]
            .map(String::from)
            .into()
    }

    /// Returns the numbers that have run once each of `wanted` was asked for, when the program's first run took `slowest`.
    fn runs(slowest: Duration, expected: &[usize], wanted: &[usize]) -> String {
        let home = tempfile::tempdir().unwrap();
        let options = Options { jobs: 3.try_into().ok(), ..Options::default() };
        let program = DataProgram::new(home.path().into(), home.path().join("work"), &options);
        program.lock().slowest = Some(slowest);
        program.expect(expected.iter().copied().map(command).collect());
        for &number in wanted {
            let text = program.folder(command(number)).map(|it| fs::read(it.path().join("x")).unwrap());
            assert_eq!(text.ok(), (number != 0).then(|| format!("{number}\n").into()));
        }
        let log = fs::read_to_string(home.path().join("log")).unwrap();
        let mut lines = Vec::from_iter(log.lines());
        lines.sort_unstable();
        lines.concat()
    }

    #[test]
    fn a_quick_program_also_writes_the_next_expected_sets_and_each_only_once() {
        assert_eq!(runs(Duration::ZERO, &[1, 2, 2, 3, 4, 5, 6], &[2]), "234");
        assert_eq!(runs(Duration::ZERO, &[1, 2, 2, 3, 4, 5, 6], &[2, 3, 4, 5]), "23456");
        assert_eq!(runs(Duration::ZERO, &[1, 2], &[7]), "7");
        assert_eq!(runs(2 * QUICK, &[1, 2, 3], &[1]), "1");
    }

    #[test]
    fn a_run_that_fails_beside_others_is_repeated_alone_when_it_is_needed() {
        assert_eq!(runs(Duration::ZERO, &[1, 0, 2], &[1, 2]), "012");
        assert_eq!(runs(Duration::ZERO, &[1, 0, 2], &[1, 0]), "0012");
        assert_eq!(runs(Duration::ZERO, &[0], &[0]), "0");
    }
}
