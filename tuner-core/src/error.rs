//! The errors that end a run. A candidate's own failure is not one of them: it is recorded as a rejection.

use std::io;
use std::path::{Path, PathBuf};

use pretune::measure::Rejection;
use pretune_schema::{Diagnostic, Key};

/// Why tuning or verifying stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A mistake in one of the user's files.
    #[error(transparent)]
    Input(#[from] Diagnostic),
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// The machine lacks something, or the request cannot be met.
    #[error("{0}")]
    Setup(String),
    /// The reference failed, so there are no expected outputs to verify against.
    #[error("the reference failed on {key}: {rejection}")]
    Reference { key: Key, rejection: Rejection },
    /// The expected outputs of a key are constant or mostly not finite, so matching them would prove nothing.
    #[error("{key} cannot be verified: {why}")]
    NoEvidence { key: Key, why: String },
    /// [`Options::stop`](crate::Options::stop) was set. All finished work is saved.
    #[error("interrupted; the same command resumes")]
    Interrupted,
}

/// The result of a step of the tuner.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Adds the path of a file to an I/O error.
pub trait At<T> {
    /// Names the file that the operation was on.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.into(), source })
    }
}
