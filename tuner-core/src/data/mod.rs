//! Finds the files that hold a key's inputs and expected outputs. [`program`] runs the user's program that writes them.

mod npy;
mod program;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use pretune::Type;
use pretune_schema::results::SavedReference;
use pretune_schema::{
    BufferSpec, DataSource, Diagnostic, FillSpec, Map, Params, Scope, Text, Value, digest_file, fill_in,
};
use tempfile::TempDir;

use self::program::{DataProgram, Words};
use crate::error::{At, Result};
use crate::problem::Problem;
use crate::{Error, Options};

/// Finds the data of an op's keys.
pub struct DataSets {
    /// The spec's folder.
    home: PathBuf,
    data: Option<DataSource>,
    /// Where the expected outputs come from. It is `None` if a reference kernel computes them.
    outputs: Option<SavedReference>,
    digests: Mutex<HashMap<PathBuf, Text>>,
    program: DataProgram,
}

/// One problem's files, by the names of their buffers.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Files {
    pub inputs: Map<PathBuf>,
    pub outputs: Map<PathBuf>,
    /// Keeps a written data set on disk for as long as its paths are in use.
    #[serde(skip)]
    _folder: Option<Arc<TempDir>>,
}

impl DataSets {
    pub fn new(
        home: PathBuf,
        data: Option<DataSource>,
        outputs: Option<SavedReference>,
        work: PathBuf,
        options: &Options,
    ) -> Self {
        let program = DataProgram::new(home.clone(), work, options);
        Self { home, data, outputs, digests: Mutex::default(), program }
    }

    /// Notes which problems will probably need their files next, so that a data program can write several sets at once.
    pub fn expect(&self, problems: impl Iterator<Item = Problem>) {
        if let Some(DataSource::Program { command, .. }) = &self.data {
            self.program.expect(problems.map(|problem| words_for(command, &problem.scope())).collect());
        }
    }

    /// Returns the user's files that a problem's data depends on, with their digests. It runs no program.
    pub fn origins(&self, problem: &Problem) -> Result<Map<Text>> {
        let (scope, mut paths) = (problem.scope(), Vec::new());
        let folder = match &self.data {
            Some(DataSource::Folder(folder)) => Some(PathBuf::from(fill_in(folder, &scope))),
            Some(DataSource::Program { command, files }) => {
                let words = words_for(command, &scope);
                // A word of the command may name a file, by itself or as in `--flag=file`.
                let named =
                    words.iter().flat_map(|word| [Some(&**word), word.split_once('=').map(|it| it.1)]);
                let named = named.flatten().map(PathBuf::from);
                paths.extend(named.filter(|path| path.is_relative() && self.home.join(path).is_file()));
                paths.extend(files.iter().map(|file| PathBuf::from(fill_in(file, &scope))));
                None
            }
            _ => None,
        };
        let Files { inputs, outputs, .. } = self.locate(problem, folder.as_deref())?;
        let mut origins = Map::default();
        for path in paths.iter().chain(inputs.values()).chain(outputs.values()) {
            origins.set(path.to_string_lossy().as_ref(), self.digest(self.home.join(path))?);
        }
        Ok(origins)
    }

    fn digest(&self, path: PathBuf) -> Result<Text> {
        let mut digests = self.digests.lock().unwrap_or_else(PoisonError::into_inner);
        if !digests.contains_key(&path) {
            let unreadable = |error| {
                Diagnostic::new(&path, format!("cannot be read: {error}"), "paths are relative to the spec")
            };
            digests.insert(path.clone(), digest_file(&path).map_err(unreadable)?.into());
        }
        Ok(digests[&path].clone())
    }

    /// Returns a problem's files, running the data program if needed. The files exist until the returned value is
    /// dropped.
    pub fn files(&self, problem: &Problem) -> Result<Files> {
        let scope = problem.scope();
        let (folder, written) = match &self.data {
            Some(DataSource::Folder(folder)) => (Some(fill_in(folder, &scope).into()), None),
            Some(DataSource::Program { command, .. }) => {
                let written = self.program.folder(words_for(command, &scope))?;
                (Some(written.path().to_owned()), Some(written))
            }
            _ => (None, None),
        };
        let Files { inputs, outputs, .. } = self.locate(problem, folder.as_deref())?;
        let from_here = |files: Map<PathBuf>| {
            files.iter().map(|(name, path)| (name.clone(), self.home.join(path))).collect()
        };
        Ok(Files { inputs: from_here(inputs), outputs: from_here(outputs), _folder: written })
    }

    /// Returns the number of elements in each file that a scalar's sample names, as in `len(x)`.
    pub fn lens(&self, problem: &Problem) -> Result<Params> {
        let len = |buffer: &BufferSpec| {
            let len =
                match (self.files(problem)?.inputs.get(&buffer.name), buffer.of.resolve(&problem.scope())) {
                    (Some(path), Ok(of)) => count(path, of)?,
                    _ => 0,
                };
            Ok((buffer.file_len(), Value::Int(len.cast_signed())))
        };
        problem.signature.measured_buffers().map(len).collect()
    }

    /// Returns a problem's paths, relative to the spec. Without a `folder`, the files of the data set are left
    /// out.
    fn locate(&self, problem: &Problem, folder: Option<&Path>) -> Result<Files> {
        let (scope, mut files) = (problem.scope(), Files::default());
        let in_the_set = |stem: String| folder.map(|folder| self.find(problem, folder, &stem)).transpose();
        for buffer @ BufferSpec { name, fill, .. } in problem.present_buffers() {
            let input = match fill {
                FillSpec::Npy(pattern) => Some(fill_in(pattern, &scope).into()),
                FillSpec::Data => in_the_set(name.to_string())?,
                _ => None,
            };
            let output = match &self.outputs {
                _ if !buffer.access.is_output() => None,
                Some(SavedReference::Npy(patterns)) => {
                    patterns.get(name).map(|pattern| fill_in(pattern, &scope).into())
                }
                Some(SavedReference::Data) => in_the_set(format!("{name}.expected"))?,
                _ => None,
            };
            input.into_iter().for_each(|path| files.inputs.set(name.clone(), path));
            output.into_iter().for_each(|path| files.outputs.set(name.clone(), path));
        }
        Ok(files)
    }

    /// Finds a buffer's file in a data set. A `.npy` file is preferred to a `.bin` file.
    fn find(&self, problem: &Problem, folder: &Path, stem: &str) -> Result<PathBuf> {
        let paths = ["npy", "bin"].map(|extension| folder.join(format!("{stem}.{extension}")));
        paths.into_iter().find(|path| self.home.join(path).is_file()).ok_or_else(|| {
            let (key, folder) = (&problem.key, self.home.join(folder));
            match self.data {
                Some(DataSource::Folder(_)) => {
                    let message = format!("has no `{stem}.npy` for {key}");
                    Diagnostic::new(&folder, message, "paths are relative to the spec").into()
                }
                _ => Error::Setup(format!(
                    "for {key}, the data program wrote neither `{stem}.npy` nor `{stem}.bin` into {}",
                    DataSource::FOLDER
                )),
            }
        })
    }
}

fn words_for(command: &[Text], scope: &Scope) -> Words {
    command.iter().map(|word| fill_in(word, scope)).collect()
}

/// Whether a file holds only the elements, with no header.
fn is_raw(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "bin")
}

/// Returns the number of elements in a file.
fn count(path: &Path, of: Type) -> Result<u64> {
    if is_raw(path) { Ok(path.metadata().at(path)?.len() / of.size() as u64) } else { Ok(npy::count(path)?) }
}

/// Reads a file of `len` elements, and returns them as the bytes of type `of`.
pub fn read(path: &Path, of: Type, len: usize) -> Result<Vec<u8>> {
    if !is_raw(path) {
        return Ok(npy::read(path, of, len)?);
    }
    match path.metadata().at(path)?.len() {
        bytes if bytes == (len as u64).saturating_mul(of.size() as u64) => fs::read(path).at(path),
        bytes => {
            let message = format!("has {bytes} bytes, but the buffer has {len} elements of {of:?}");
            Err(Diagnostic::new(path, message, "write the elements alone, low byte first").into())
        }
    }
}
