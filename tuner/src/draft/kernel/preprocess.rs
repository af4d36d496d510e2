//! Runs the system's C preprocessor on a CUDA file.
//!
//! It is `cc`, which Rust needs for linking, so drafting needs no CUDA toolkit. Only the user's own headers are
//! read. An empty file stands in for each other one, so that a draft is the same on every machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use pretune_schema::{Diagnostic, read_source};
use pretune_tuner_core::{At, Error, Result};
use tempfile::TempDir;

use super::tokens::{is_name, tokens};

/// The most time for all the runs on one file.
const MAX_SECONDS: u64 = 60;
const MAX_OUTPUT_MIB: u64 = 16;
const MAX_MEMORY_MIB: u64 = 1024;
/// The most `..` in the name of an absent header. The stand-ins lie this deep in the temporary folder.
const MAX_PARENTS: usize = 8;
const ABSENT: &str = "#pragma absent_header ";

/// What a CUDA compiler defines for `sm_90`, and the words that C++ has in conditions and C lacks. The file is
/// read as C, since `cc` need not come with a C++ compiler.
const BUILT_IN: [&str; 12] = [
    "__CUDACC__=1",
    "__CUDA_ARCH__=900",
    "__CUDACC_VER_MAJOR__=13",
    "__CUDACC_VER_MINOR__=0",
    "CUDA_VERSION=13000",
    "CUDART_VERSION=13000",
    "__cplusplus=201703L",
    "true=1",
    "false=0",
    "and=&&",
    "or=||",
    "not=!",
];

/// The body of each macro, by its name. The name of a function-like macro includes its parameters.
pub type Defines = BTreeMap<String, String>;

/// What the preprocessor made of a file.
#[derive(Default)]
pub struct Expansion {
    /// The code, with no directives. A `#pragma unroll N` is left as `unroll N`.
    pub code: String,
    /// The macros that the file and its headers defined.
    pub macros: Defines,
    /// The file, and the headers that were read.
    pub files: BTreeSet<PathBuf>,
    /// The headers that were included and not found.
    pub absent: BTreeSet<String>,
    /// The first error, such as an `#error`. The code after it is still expanded.
    pub error: Option<String>,
}

impl Expansion {
    fn parse(output: &str, error: Option<String>) -> Self {
        let (mut expansion, mut in_a_file) = (Self { error, ..Self::default() }, false);
        for line in output.lines() {
            if let Some(header) = line.strip_prefix(ABSENT) {
                expansion.absent.insert(header.into());
            } else if let Some(definition) = line.strip_prefix("#define ") {
                let (name, body) = definition.split_once(' ').unwrap_or((definition, ""));
                expansion.macros.extend(in_a_file.then(|| (name.into(), body.trim().into())));
            } else if let Some(marker) = line.strip_prefix("# ") {
                // A line marker names a file, or a source of definitions such as `<command-line>`.
                let name = marker.split('"').nth(1).filter(|name| !name.starts_with('<'));
                in_a_file = name.is_some();
                expansion.files.extend(name.map(PathBuf::from));
            } else if !line.starts_with('#') || line.starts_with("#pragma unroll") {
                expansion.code.extend([line.trim_start_matches("#pragma"), "\n"]);
            }
        }
        expansion
    }
}

/// One CUDA file, ready to be preprocessed under any definitions.
pub struct Preprocessor<'a> {
    /// The user's file, for messages.
    pub path: &'a Path,
    /// Whether to read the file as nvcc does, and not as NVRTC does.
    pub as_nvcc: bool,
    include: Vec<PathBuf>,
    /// The file's decoded text.
    copy: PathBuf,
    stand_ins: PathBuf,
    scratch: TempDir,
    started: Instant,
}

impl<'a> Preprocessor<'a> {
    /// Headers are looked for beside the file, and then in `include`.
    pub fn new(path: &'a Path, text: &str, include: &[PathBuf]) -> Result<Self> {
        let scratch = tempfile::tempdir().at(&std::env::temp_dir())?;
        let deep = scratch.path().join("in/".repeat(MAX_PARENTS));
        let (copy, stand_ins) = (deep.join("copy/pretune-draft.cu"), deep.join("absent"));
        write(&copy, text)?;
        fs::create_dir(&stand_ins).at(&stand_ins)?;
        let beside = path.with_file_name(".");
        let include = [&beside].into_iter().chain(include).map(|folder| folder.canonicalize().at(folder));
        let include = include.collect::<Result<_>>()?;
        Ok(Self { path, as_nvcc: false, include, copy, stand_ins, scratch, started: Instant::now() })
    }

    /// Preprocesses the file as if `defines` came before it.
    pub fn expand(&self, defines: &Defines) -> Result<Expansion> {
        let run = |mode: &[&str]| {
            let mut cc = cc(mode);
            cc.args(["-undef", "-nostdinc", if self.as_nvcc { "-D__NVCC__" } else { "-D__CUDACC_RTC__" }]);
            cc.args(BUILT_IN.map(|definition| format!("-D{definition}")));
            cc.args(defines.iter().map(|(name, body)| format!("-D{name}={body}")));
            for folder in &self.include {
                cc.arg("-I").arg(folder);
            }
            self.finish(cc.arg("-idirafter").arg(&self.stand_ins).arg(&self.copy))
        };
        let (mut output, mut error) = run(&["-E", "-dD"])?;
        if error.is_some() {
            // This prints a rule for `make`, in which only the absent headers have relative paths.
            let rule = run(&["-M", "-MG"])?.0.replace("\\ ", "_");
            for header in rule.split_whitespace().skip(1).filter(|it| stays_inside(Path::new(it))) {
                write(&self.stand_ins.join(header), &format!("{ABSENT}{header}\n"))?;
            }
            (output, error) = run(&["-E", "-dD"])?;
        }
        Ok(Expansion::parse(&output, error))
    }

    /// Returns the macros and the declared names of those headers of the C library that nvcc includes unasked.
    pub fn host_names(&self) -> Result<BTreeSet<String>> {
        let headers = ["float.h", "limits.h", "math.h", "stdint.h", "stdio.h", "stdlib.h", "time.h"];
        let mut cc = cc(&["-E", "-dD"]);
        cc.args(headers.into_iter().flat_map(|header| ["-include", header])).arg("/dev/null");
        let (output, error) = self.finish(&mut cc)?;
        if let Some(error) = error {
            let help = "install them, as with `apt install libc6-dev`";
            return Err(Error::Setup(format!(
                "cc cannot read the C library's headers: {error}\n  help: {help}"
            )));
        }
        let Expansion { code, macros, .. } = Expansion::parse(&output, None);
        Ok(tokens(&code)
            .into_iter()
            .filter(|it| is_name(it))
            .map(Into::into)
            .chain(macros.into_keys())
            .collect())
    }

    /// Runs the preprocessor, and returns its output and its first error.
    fn finish(&self, cc: &mut Command) -> Result<(String, Option<String>)> {
        let gave_up = |why: &str| {
            let help = format!(
                "preprocessing may take {MAX_SECONDS} s, {MAX_MEMORY_MIB} MiB of memory and {MAX_OUTPUT_MIB} MiB of \
                 output; move the kernel to a file of its own"
            );
            Diagnostic::new(self.path, format!("cannot be preprocessed: {why}"), help)
        };
        if self.started.elapsed() > Duration::from_secs(MAX_SECONDS) {
            return Err(gave_up("it takes too long").into());
        }
        let [output, log] = ["output", "log"].map(|name| self.scratch.path().join(name));
        cc.stdout(File::create(&output).at(&output)?).stderr(File::create(&log).at(&log)?);
        let status = cc.status().map_err(|error| {
            let help = "install gcc or clang, whose preprocessor reads the kernel";
            Error::Setup(format!("cc cannot be run: {error}\n  help: {help}"))
        })?;
        let log = read_source(&log).at(&log)?;
        let error = log.lines().find(|line| line.contains(": error: ") || line.contains(": fatal error: "));
        // An error in the file has a place. One that starts with the program's name says that it was killed.
        let error = error.filter(|line| !line.starts_with("cc: "));
        if !status.success() && error.is_none() {
            return Err(gave_up(log.trim().lines().next().unwrap_or("cc was killed")).into());
        }
        let error =
            error.map(|line| line.replace(&*self.copy.to_string_lossy(), &self.path.to_string_lossy()));
        Ok((read_source(&output).at(&output)?, error))
    }
}

/// Prepares a run of the preprocessor, with limits, since a few lines of macros can expand without end.
fn cc(mode: &[&str]) -> Command {
    let mut cc = Command::new("cc");
    cc.args(mode).args(["-w", "-x", "c"]).stdin(Stdio::null());
    // A cluster's modules put the CUDA headers on these paths, and those define `__global__` away.
    cc.env("LC_ALL", "C").env_remove("CPATH").env_remove("C_INCLUDE_PATH");
    let limit = || {
        for (resource, most) in [
            (libc::RLIMIT_CPU, MAX_SECONDS),
            (libc::RLIMIT_AS, MAX_MEMORY_MIB << 20),
            (libc::RLIMIT_FSIZE, MAX_OUTPUT_MIB << 20),
            (libc::RLIMIT_CORE, 0),
        ] {
            // SAFETY: the pointer is to a live value. The call fails only if the limit is lower already.
            unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
        }
        io::Result::Ok(())
    };
    // SAFETY: the closure only makes system calls, which is allowed between `fork` and `exec`.
    unsafe { cc.pre_exec(limit) };
    cc
}

/// Whether a stand-in for this header would lie within the temporary folder.
fn stays_inside(header: &Path) -> bool {
    header.is_relative()
        && header.file_name().is_some_and(|name| name != "\\")
        && header.components().filter(|it| *it == Component::ParentDir).count() <= MAX_PARENTS
}

fn write(path: &Path, text: &str) -> Result {
    fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, text)).at(path)
}
