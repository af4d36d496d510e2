//! The journal, which records each candidate's outcome as it arrives so that no measurement is taken twice.
//!
//! Each run appends JSON lines to a file of its own, so writers need no lock. A line that a kill or a full disk
//! cut short is always the last in its file, and is skipped on reading.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pretune::measure::{Reason, Rejection};
use pretune_schema::Params;
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};

/// The suffix of a journal's file name, which carries the version of its format.
const SUFFIX: &str = ".v1.jsonl";

/// The result of trying a candidate on a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    TimeUs(f64),
    Rejected(Rejection),
}

/// One candidate tried on one key. `key` is for people to read; the tuner looks trials up by the digests `problem`
/// and `candidate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub key: String,
    pub source: String,
    pub params: Params,
    pub outcome: Outcome,
    /// The time-out under which the candidate ran.
    pub timeout_s: f64,
    pub problem: String,
    pub candidate: String,
    /// A digest of the candidate's binary and launch, if it has them.
    pub binary: Option<String>,
    /// How many candidates were tried on the key before this one.
    #[serde(default)]
    pub turn: usize,
}

/// A line of the journal. Each `--refresh` opens a new epoch, and trusts only the times that were recorded in that
/// epoch.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Tried {
        #[serde(flatten)]
        trial: Trial,
        epoch: u64,
    },
    Saved {
        epoch: u64,
        problem: String,
    },
    Finished {
        epoch: u64,
    },
}

/// All trials of a results file so far, and the file to which this run appends.
#[derive(Default)]
pub struct Journal {
    folder: PathBuf,
    file: Option<(File, PathBuf)>,
    /// Each trial with its epoch, by problem and then by candidate.
    tried: BTreeMap<String, BTreeMap<String, (Trial, u64)>>,
    /// The problems that a refresh has saved, each with that refresh's epoch.
    saved: BTreeSet<(u64, String)>,
    epoch: u64,
    /// The newest epoch whose refresh ran to its end.
    finished: u64,
    refreshing: bool,
    is_read_only: bool,
}

impl Trial {
    /// Whether the candidate ran into a shorter time-out than the one that a run asks for.
    pub fn needs_longer_timeout(&self, timeout: Option<Duration>) -> bool {
        self.reason() == Some(Reason::Timeout) && timeout.is_some_and(|it| it.as_secs_f64() > self.timeout_s)
    }

    pub fn result(&self) -> Result<f64, &Rejection> {
        match &self.outcome {
            Outcome::TimeUs(time) => Ok(*time),
            Outcome::Rejected(rejection) => Err(rejection),
        }
    }

    pub fn time(&self) -> Option<f64> {
        self.result().ok()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.result().err().map(|rejection| rejection.reason)
    }

    /// Whether the trial still counts after a refresh. Code that was once seen to be wrong stays wrong, whatever
    /// it does on other data.
    fn is_conclusive(&self) -> bool {
        matches!(self.reason(), Some(Reason::WrongOutput | Reason::StrayWrite))
    }

    /// Orders the trials of one candidate. The highest counts, so the order in which files are read does not
    /// matter.
    ///
    /// Within an epoch a failure outranks a time, since the failure may come from the final round. A time-out is
    /// the exception: a run under a longer time-out outranks it.
    fn rank(&self, epoch: u64) -> impl PartialOrd + use<> {
        let failed = self.reason().is_some_and(|reason| reason != Reason::Timeout);
        (self.is_conclusive(), epoch, failed, self.timeout_s, self.reason().is_some())
    }
}

impl Journal {
    /// Reads all journals in a folder. A refresh resumes the previous refresh if that was cut short.
    pub fn open(folder: &Path, refresh: bool) -> Result<Self> {
        let mut journal = Self { folder: folder.into(), refreshing: refresh, ..Self::default() };
        for path in files(folder)? {
            let bytes = fs::read(&path).at(&path)?;
            let lines = bytes.split(|&byte| byte == b'\n');
            for record in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
                let outranked = matches!(&record, Record::Tried { trial, epoch }
                    if journal.find(&trial.problem, &trial.candidate).is_some_and(|held| held.0.rank(held.1) >= trial.rank(*epoch)));
                if !outranked {
                    journal.absorb(record);
                }
            }
        }
        journal.epoch += u64::from(refresh && journal.finished == journal.epoch);
        Ok(journal)
    }

    /// Makes new records last only as long as this value, so that the folder need not exist and never changes.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    fn find(&self, problem: &str, candidate: &str) -> Option<&(Trial, u64)> {
        self.tried.get(problem)?.get(candidate)
    }

    fn absorb(&mut self, record: Record) {
        let (Record::Tried { epoch, .. } | Record::Saved { epoch, .. } | Record::Finished { epoch }) = record;
        self.epoch = self.epoch.max(epoch);
        match record {
            Record::Tried { trial, .. } => {
                let of_problem = self.tried.entry(trial.problem.clone()).or_default();
                of_problem.insert(trial.candidate.clone(), (trial, epoch));
            }
            Record::Saved { problem, .. } => _ = self.saved.insert((epoch, problem)),
            Record::Finished { .. } => self.finished = self.finished.max(epoch),
        }
    }

    fn append(&mut self, record: Record) -> Result {
        if !self.is_read_only {
            let (file, path) = match self.file.take() {
                Some(open) => self.file.insert(open),
                None => self.file.insert(create(&self.folder)?),
            };
            file.write_all(line(&record).as_bytes()).at(path)?;
        }
        self.absorb(record);
        Ok(())
    }

    /// Iterates over the trials of a problem that this run may rely on.
    pub fn trials(&self, problem: &str) -> impl Iterator<Item = &Trial> + use<'_> {
        let all = self.tried.get(problem).into_iter().flat_map(BTreeMap::values);
        all.filter(|(trial, epoch)| !self.refreshing || *epoch == self.epoch || trial.is_conclusive())
            .map(|(trial, _)| trial)
    }

    /// Whether this run is a refresh that has not saved this problem yet.
    pub fn awaits_refresh(&self, problem: &str) -> bool {
        self.refreshing && !self.saved.contains(&(self.epoch, problem.into()))
    }

    pub fn record(&mut self, trial: Trial) -> Result {
        self.append(Record::Tried { trial, epoch: self.epoch })
    }

    pub fn record_saved(&mut self, problem: String) -> Result {
        if self.refreshing { self.append(Record::Saved { epoch: self.epoch, problem }) } else { Ok(()) }
    }

    /// Ends the run. Any complete run closes the epoch, so that the next refresh starts a new one.
    pub fn finish(mut self) -> Result {
        if self.finished < self.epoch { self.append(Record::Finished { epoch: self.epoch }) } else { Ok(()) }
    }

    /// Copies the journals of one folder to another. Each copy is named after its content, so copying twice adds
    /// nothing.
    pub fn copy(from: &Path, to: &Path) -> Result {
        fs::create_dir_all(to).at(to)?;
        files(from)?.iter().try_for_each(|path| {
            let content = fs::read(path).at(path)?;
            let name = format!("merged-{}{SUFFIX}", pretune_schema::digest([&content]));
            super::write_atomically(&to.join(name), &content)
        })
    }

    /// Replaces a folder's journals by one file with only the records that count. No other process may be writing
    /// to them.
    pub fn condense(folder: &Path) -> Result {
        let old = files(folder)?;
        if old.len() < 2 {
            return Ok(());
        }
        let journal = Self::open(folder, false)?;
        let finished = Record::Finished { epoch: journal.finished };
        let trials = journal.tried.into_values().flat_map(BTreeMap::into_values);
        let trials = trials.map(|(trial, epoch)| Record::Tried { trial, epoch });
        let text: String = trials.chain([finished]).map(|record| line(&record)).collect();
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
    if folder.try_exists().at(folder)? { super::files_ending_in(folder, SUFFIX) } else { Ok(Vec::new()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(journal: &mut Journal, candidate: &str, outcome: Outcome) {
        let (key, source, problem, candidate) = ("n=1".into(), "k".into(), "p".into(), candidate.into());
        journal
            .record(Trial {
                key,
                source,
                params: Params::default(),
                binary: None,
                turn: 0,
                outcome,
                timeout_s: 1.0,
                problem,
                candidate,
            })
            .unwrap();
    }

    fn time(journal: &Journal, candidate: &str) -> Option<f64> {
        journal.trials("p").find(|trial| trial.candidate == candidate)?.time()
    }

    #[test]
    fn a_released_journal_opens_whole() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tuner/tests/released/0.1");
        let journal = Journal::open(&folder, false).unwrap();
        let trials = Vec::from_iter(journal.tried.keys().flat_map(|problem| journal.trials(problem)));
        let reasons = Vec::from_iter(trials.iter().filter_map(|trial| trial.reason()));
        assert_eq!((trials.len(), reasons), (9, vec![Reason::WrongOutput; 2]));
    }

    #[test]
    fn a_read_only_journal_recalls_new_records_but_writes_none() {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path(), &folder.path().join("missing")] {
            let mut journal = Journal::open(path, false).unwrap().read_only();
            record(&mut journal, "a", Outcome::TimeUs(1.0));
            assert_eq!(time(&journal, "a"), Some(1.0));
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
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
        for (reason, outlasts_a_refresh) in [(Reason::WrongOutput, true), (Reason::Timeout, false)] {
            let folder = tempfile::tempdir().unwrap();
            let open = |refresh| Journal::open(folder.path(), refresh).unwrap();
            for outcome in [Outcome::TimeUs(1.0), Outcome::Rejected(Rejection::new(reason, "on other data"))]
            {
                record(&mut open(false), "a", outcome);
            }
            Journal::condense(folder.path()).unwrap();
            assert_eq!(files(folder.path()).unwrap().len(), 1);
            assert!(open(false).trials("p").any(|trial| trial.candidate == "a" && trial.reason().is_some()));
            assert_eq!(open(true).trials("p").any(|trial| trial.candidate == "a"), outlasts_a_refresh);
        }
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
