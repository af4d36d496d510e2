//! Every candidate's outcome, written as it arrives, so that no measurement is taken twice.
//!
//! Each run appends JSON lines to a file of its own, so writers need no lock, and a line that a
//! kill or a full disk cut short is the last of its file and is passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pretune::measure::Rejection;
use pretune_schema::with;
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};

/// The end of a journal's name, which carries the version of its format.
const SUFFIX: &str = ".v1.jsonl";

/// What became of a candidate on a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    TimeUs(f64),
    Rejected {
        #[serde(flatten, with = "with::RejectionDef")]
        rejection: Rejection,
        /// The time-out under which it ran.
        timeout: Duration,
    },
}

/// Each `--refresh` opens a new epoch, and trusts only what was recorded in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// `key` and `plan` are for people.
    Tried {
        key: String,
        plan: String,
        outcome: Outcome,
        epoch: u64,
        problem: String,
        candidate: String,
    },
    Saved {
        epoch: u64,
        problem: String,
    },
    Finished {
        epoch: u64,
    },
}

pub struct Journal {
    folder: PathBuf,
    file: Option<(File, PathBuf)>,
    /// By problem, then by candidate. Each is a [`Record::Tried`].
    tried: BTreeMap<String, BTreeMap<String, Record>>,
    saved: BTreeSet<(u64, String)>,
    epoch: u64,
    /// The newest epoch whose refresh ran to its end.
    finished: u64,
    refreshing: bool,
}

impl Record {
    /// Of two records of a candidate the one with the greater rank counts, whatever their files.
    fn rank(&self) -> (u64, u8, Duration) {
        use pretune::measure::Reason::Timeout;
        match self {
            // A time-out yields to a retry under a longer one; a time yields to a failure in the final.
            Self::Tried { epoch, outcome: Outcome::Rejected { rejection, timeout }, .. } => {
                (*epoch, if rejection.reason == Timeout { 0 } else { 2 }, *timeout)
            }
            Self::Tried { epoch, .. } | Self::Saved { epoch, .. } | Self::Finished { epoch } => {
                (*epoch, 1, Duration::ZERO)
            }
        }
    }
}

impl Journal {
    /// Reads all journals in a folder. A refresh goes on with one that was cut short.
    pub fn open(folder: &Path, refresh: bool) -> Result<Self> {
        let (tried, saved) = Default::default();
        let mut journal = Self {
            folder: folder.into(),
            file: None,
            tried,
            saved,
            epoch: 0,
            finished: 0,
            refreshing: refresh,
        };
        for path in files(folder)? {
            let bytes = fs::read(&path).at(&path)?;
            for record in bytes
                .split(|&byte| byte == b'\n')
                .filter_map(|line| serde_json::from_slice::<Record>(line).ok())
            {
                let held = if let Record::Tried { problem, candidate, .. } = &record {
                    journal.find(problem, candidate)
                } else {
                    None
                };
                if held.is_none_or(|held| held.rank() < record.rank()) {
                    journal.absorb(record);
                }
            }
        }
        journal.epoch += u64::from(refresh && journal.finished == journal.epoch);
        Ok(journal)
    }

    fn find(&self, problem: &str, candidate: &str) -> Option<&Record> {
        self.tried.get(problem)?.get(candidate)
    }

    fn absorb(&mut self, record: Record) {
        self.epoch = self.epoch.max(record.rank().0);
        match &record {
            Record::Tried { problem, candidate, .. } => {
                _ = self.tried.entry(problem.clone()).or_default().insert(candidate.clone(), record)
            }
            Record::Saved { epoch, problem } => _ = self.saved.insert((*epoch, problem.clone())),
            Record::Finished { epoch } => self.finished = self.finished.max(*epoch),
        }
    }

    fn append(&mut self, record: Record) -> Result {
        let (file, path) = match self.file.take() {
            Some(open) => self.file.insert(open),
            None => self.file.insert(create(&self.folder)?),
        };
        file.write_all(line(&record).as_bytes()).at(path)?;
        self.absorb(record);
        Ok(())
    }

    /// What became of a candidate, as far as this run may rely on it.
    pub fn outcome(&self, problem: &str, candidate: &str) -> Option<&Outcome> {
        match self.find(problem, candidate)? {
            Record::Tried { epoch, outcome, .. } if !self.refreshing || *epoch == self.epoch => Some(outcome),
            _ => None,
        }
    }

    /// Whether a refresh still has to come to this problem.
    pub fn awaits_refresh(&self, problem: &str) -> bool {
        self.refreshing && !self.saved.contains(&(self.epoch, problem.into()))
    }

    pub fn record(
        &mut self,
        (problem, key): (&str, String),
        (candidate, plan): (&str, String),
        outcome: Outcome,
    ) -> Result {
        self.append(Record::Tried {
            key,
            plan,
            outcome,
            epoch: self.epoch,
            problem: problem.into(),
            candidate: candidate.into(),
        })
    }

    pub fn record_saved(&mut self, problem: String) -> Result {
        if self.refreshing { self.append(Record::Saved { epoch: self.epoch, problem }) } else { Ok(()) }
    }

    /// Ends the run. Any whole run closes the epoch, so that the next refresh starts anew.
    pub fn finish(mut self) -> Result {
        if self.finished < self.epoch { self.append(Record::Finished { epoch: self.epoch }) } else { Ok(()) }
    }

    /// Replaces several files by one, with only the records that count. No one else may be writing.
    pub fn condense(folder: &Path) -> Result {
        let old = files(folder)?;
        if old.len() < 2 {
            return Ok(());
        }
        let journal = Self::open(folder, false)?;
        let finished = Record::Finished { epoch: journal.finished };
        let text: String =
            journal.tried.values().flat_map(BTreeMap::values).chain([&finished]).map(line).collect();
        let (mut file, path) = create(folder)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).at(&path)?;
        old.iter().try_for_each(|path| fs::remove_file(path).at(path))
    }
}

fn line(record: &Record) -> String {
    serde_json::to_string(record).unwrap_or_default() + "\n"
}

fn create(folder: &Path) -> Result<(File, PathBuf)> {
    let file =
        tempfile::Builder::new().prefix("run-").suffix(SUFFIX).make_in(folder, |path| File::create_new(path));
    file.and_then(|file| file.keep().map_err(Into::into)).at(folder)
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::create_dir_all(folder)
        .and_then(|()| fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.at(folder)?;
    paths.retain(|path| path.to_string_lossy().ends_with(SUFFIX));
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use pretune::measure::Reason;

    use super::*;

    fn record(journal: &mut Journal, candidate: &str, outcome: Outcome) {
        journal.record(("p", "n=1".into()), (candidate, "k".into()), outcome).unwrap();
    }

    fn time(journal: &Journal, candidate: &str) -> Option<f64> {
        if let Outcome::TimeUs(time) = journal.outcome("p", candidate)? { Some(*time) } else { None }
    }

    #[test]
    fn a_torn_line_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path(), false).unwrap();
        record(&mut journal, "a", Outcome::TimeUs(1.0));
        record(&mut journal, "b", Outcome::TimeUs(2.0));
        let (file, _) = journal.file.unwrap();
        file.set_len(file.metadata().unwrap().len() - 5).unwrap();
        let journal = Journal::open(folder.path(), false).unwrap();
        assert_eq!((time(&journal, "a"), time(&journal, "b")), (Some(1.0), None));
    }

    #[test]
    fn a_failure_in_the_final_outlasts_the_time_from_screening() {
        let folder = tempfile::tempdir().unwrap();
        let rejection = Rejection::new(Reason::WrongOutput, "on the second seed");
        for outcome in [Outcome::TimeUs(1.0), Outcome::Rejected { rejection, timeout: Duration::ZERO }] {
            record(&mut Journal::open(folder.path(), false).unwrap(), "a", outcome);
        }
        Journal::condense(folder.path()).unwrap();
        assert_eq!(files(folder.path()).unwrap().len(), 1);
        assert!(matches!(
            Journal::open(folder.path(), false).unwrap().outcome("p", "a"),
            Some(Outcome::Rejected { .. })
        ));
    }

    #[test]
    fn a_refresh_resumes_until_it_finishes_and_then_starts_anew() {
        let folder = tempfile::tempdir().unwrap();
        let open = |refresh| Journal::open(folder.path(), refresh).unwrap();
        record(&mut open(false), "a", Outcome::TimeUs(1.0));
        assert_eq!(time(&open(true), "a"), None);
        record(&mut open(true), "a", Outcome::TimeUs(2.0));
        assert_eq!(time(&open(true), "a"), Some(2.0));
        open(true).finish().unwrap();
        assert_eq!((time(&open(true), "a"), time(&open(false), "a")), (None, Some(2.0)));
    }
}
