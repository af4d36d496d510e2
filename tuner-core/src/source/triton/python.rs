//! The Python processes in which Triton compiles.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{env, fs};

use pretune::measure::Rejection;
use pretune_schema::Map;
use pretune_schema::spec::triton::{TritonBuild, TritonKernel};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::version::TritonVersion;
use crate::error::{At, Result};
use crate::worker::{Pool, Process};
use crate::{Error, Options};

/// The environment variable that names the interpreter for a source that names none.
const VARIABLE: &str = "PRETUNE_PYTHON";

const SCRIPTS: [(&str, &str); 8] = [
    ("__main__.py", include_str!("python/__main__.py")),
    ("pretune_build.py", include_str!("python/pretune_build.py")),
    ("pretune_heuristics.py", include_str!("python/pretune_heuristics.py")),
    ("pretune_kernel.py", include_str!("python/pretune_kernel.py")),
    ("pretune_machine.py", include_str!("python/pretune_machine.py")),
    ("pretune_modules.py", include_str!("python/pretune_modules.py")),
    ("pretune_statements.py", include_str!("python/pretune_statements.py")),
    ("pretune_usage.py", include_str!("python/pretune_usage.py")),
];

/// Where a kernel is.
#[derive(Clone, Debug, Default, Serialize)]
pub struct KernelLocation {
    /// The kernel's file: an absolute path, or one within `package`.
    pub file: PathBuf,
    /// The installed package that has the file.
    pub package: Option<String>,
    /// Further folders to import from, as absolute paths.
    pub include: Vec<PathBuf>,
    /// The kernel's name. It may be left out if the file has only one kernel.
    pub entry: Option<String>,
}

/// A job for the interpreter.
#[derive(Serialize)]
#[serde(tag = "job")]
#[allow(missing_docs)]
pub enum Request<'a> {
    /// Asks for Triton's version.
    Version,
    /// Asks for a [`Description`].
    Describe { kernel: &'a KernelLocation, arch: u32 },
    /// Writes a `cubin` or `ptx` to `output`. The answer is a `convention::Metadata`.
    Build { kernel: &'a KernelLocation, arch: u32, build: &'a TritonBuild, format: &'a str, output: &'a Path },
}

/// A kernel as Python loaded it.
#[derive(Debug, Deserialize)]
pub struct Description {
    /// The name of the function.
    pub entry: String,
    /// Its parameters and its decorators.
    pub kernel: TritonKernel,
    /// What its body does with the parameters.
    pub usage: Usage,
    /// Triton's own hash of the kernel, of its helpers and of the environment variables that affect its code.
    pub code: String,
    /// The kernel's file, and then the others that it needs.
    pub files: Vec<PythonFile>,
}

/// How a kernel seems to use its parameters.
#[derive(Debug, Deserialize)]
pub struct Usage {
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub descriptors: Vec<String>,
    /// The parameters that are tested for being true.
    pub switches: Vec<String>,
    /// The parameters that are compared with `None`.
    pub optional: Vec<String>,
    /// The parameters that occur in a product or in the range of a loop.
    pub steps: Vec<String>,
    /// The parameters that are compared with a string, each with the first such string.
    pub words: Map<String>,
    /// The number of axes of its grid.
    pub axes: usize,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct PythonFile {
    pub path: PathBuf,
    /// A digest of what Python read.
    digest: String,
    /// Whether the file was found through the interpreter's search path, and not beside the kernel or in `include`.
    pub is_installed: bool,
}

/// An interpreter that has a supported Triton.
pub struct Python {
    program: PathBuf,
    /// The version of its Triton.
    pub version: TritonVersion,
    scripts: TempDir,
    pool: Pool,
    stop: Arc<AtomicBool>,
}

impl Python {
    /// Opens the interpreter `program`, or else the one that the environment names, or else `python3`.
    ///
    /// The sources of a run share an interpreter's processes, since each takes a second to start.
    pub fn open(program: Option<PathBuf>, stop: &Arc<AtomicBool>) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Python>>> = Mutex::new(Vec::new());
        let from_environment = || env::var_os(VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from);
        let program = program.or_else(from_environment).unwrap_or("python3".into());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|it| it.strong_count() > 0);
        let is_same = |it: &Arc<Self>| it.program == program && Arc::ptr_eq(&it.stop, stop);
        if let Some(python) = open.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(python);
        }
        let python = Arc::new(Self::start(program, stop)?);
        open.push(Arc::downgrade(&python));
        Ok(python)
    }

    fn start(program: PathBuf, stop: &Arc<AtomicBool>) -> Result<Self> {
        let scripts = tempfile::tempdir().at(&env::temp_dir())?;
        for (name, text) in SCRIPTS {
            fs::write(scripts.path().join(name), text).at(scripts.path())?;
        }
        let mut python = Self {
            program,
            version: TritonVersion::default(),
            scripts,
            pool: Pool::default(),
            stop: stop.clone(),
        };
        let version = match python.ask::<String>(&Request::Version) {
            Ok(Ok(version)) => version.parse(),
            Ok(Err(rejection)) => Err(format!("has no Triton: {}", rejection.detail)),
            Err(Error::Io { source, .. }) => Err(format!("cannot be started: {source}")),
            Err(other) => return Err(other),
        };
        python.version = version.map_err(|why| {
            let (program, wanted) = (python.program.display(), TritonVersion::requirement());
            Error::Setup(format!(
                "`{program}` {why}\n  help: run `pip install '{wanted}'`; {VARIABLE} or a source's `python` may name \
                 another interpreter"
            ))
        })?;
        Ok(python)
    }

    /// Sends a request to a free process. A rejection has one line on why it failed, crashed or hung.
    pub fn ask<R: DeserializeOwned>(&self, request: &Request<'_>) -> Result<Result<R, Rejection>> {
        let start = || {
            let mut command = Command::new(&self.program);
            command.arg(self.scripts.path());
            Process::start(command, &self.stop)
        };
        let reply = self.pool.ask::<Result<R, String>>(start, request, Options::COMPILE_TIMEOUT)?;
        let reply = reply.unwrap_or_else(|death| {
            Err(format!("Python {}", death.detail.chars().take(400).collect::<String>()))
        });
        Ok(reply.map_err(|why| Rejection::new(pretune::measure::Reason::Compile, why)))
    }
}

/// Returns the version of Triton that a source would use, and its interpreter.
///
/// # Errors
/// If there is no Triton, or one that is not supported.
pub fn find_triton() -> Result<(String, PathBuf)> {
    Python::open(None, &Arc::default()).map(|python| (python.version.number().into(), python.program.clone()))
}
