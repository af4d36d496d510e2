//! Builds Rust plans as a program may build them, which is not as they were timed.
//!
//! A table holds a Rust kernel as source code, so the program's profile, edition and target features apply to it. A
//! plan's *debug build* differs from the timed one in all of these at once, and must give the right outputs too.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use pretune::measure::Rejection;
use pretune::{Cpu, Device};
use pretune_schema::results::KernelFormat;
use pretune_schema::{Params, Text, digest};
use tempfile::TempDir;

use super::Workbench;
use crate::Options;
use crate::builds::BuildCache;
use crate::error::{At, Result};
use crate::problem::{Problem, Program};
use crate::source::Built;
use crate::source::rust::{RustFile, Rustc};

/// The debug builds made so far, by a digest of their code. All workers share them.
#[derive(Default)]
pub struct DebugBuilds(Mutex<HashMap<String, (Option<Built>, TempDir)>>);

/// Where and how debug builds are compiled.
pub struct DebugCompiler<'a> {
    pub builds: &'a DebugBuilds,
    pub options: &'a Options,
    pub folder: &'a Path,
    /// The cache that keeps builds from one run to the next.
    pub cache: Option<&'a BuildCache>,
}

impl DebugCompiler<'_> {
    /// Returns a program's debug build. `options` are the compiler options of its source.
    ///
    /// There is none for a program that is not Rust. Nor is there one if it does not compile, and then no program can
    /// run it either.
    pub fn program(&self, problem: &Problem, program: &Program, options: &[Text]) -> Result<Option<Program>> {
        let Device::Cpu(cpu) = problem.device else { return Ok(None) };
        let mut codes = Vec::new();
        for (timed, launch) in
            program.codes.iter().zip(program.recipe.launches(&problem.signature, &program.params))
        {
            if timed.format != KernelFormat::Rust {
                return Ok(None);
            }
            let text = std::fs::read_to_string(&timed.shipped).at(&timed.shipped)?;
            let file = RustFile::of_launch(launch.recipe.name.to_string(), text, &launch, options);
            let Some(code) = self.build(&file, &timed.symbol, &launch.params, cpu)? else { return Ok(None) };
            codes.push(code);
        }
        Ok(Some(Program { codes, ..program.clone() }))
    }

    fn build(&self, file: &RustFile, function: &str, params: &Params, cpu: Cpu) -> Result<Option<Built>> {
        let code = file.wrap(function, params);
        let id = digest([&code, &format!("debug {} {:?} {cpu:?}", file.name, file.options)]);
        // The lock is held while compiling, so that two workers never build the same code.
        let mut builds = self.builds.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some((known, _)) = builds.get(&id) {
            return Ok(known.clone());
        }
        let (rustc, folder) =
            (Rustc::find(self.options)?, tempfile::tempdir_in(self.folder).at(self.folder)?);
        // Code that uses `env!` depends on more than its text.
        let (cache, key) = (self.cache.filter(|_| !code.contains("env!")), digest([&id, &rustc.version]));
        let mut built = cache.and_then(|cache| cache.get(&key, folder.path()));
        if built.is_none() {
            built = rustc.build_for_debugging(file, function, params, cpu, folder.path())?;
            cache.zip(built.as_ref()).map_or(Ok(()), |(cache, built)| cache.put(&key, built))?;
        }
        builds.insert(id, (built.clone(), folder));
        Ok(built)
    }
}

/// Returns the fault that a failure of a debug build shows. A time-out shows none, since such a build may be slow.
pub fn as_fault(failure: Rejection) -> Option<Rejection> {
    failure.reason.is_defect().then(|| {
        let mut fault = failure.under("in a debug build");
        fault.detail += "\n  help: your program may compile the kernel with overflow checks, debug assertions, this \
            CPU's features or another edition; where overflow is intended, write `wrapping_add` and the like";
        fault
    })
}

/// Checks a program's debug build on the usual data. The bench must already have the problem.
pub fn find_fault<'a>(
    bench: &mut impl Workbench<'a>,
    problem: &Problem,
    program: &Program,
) -> Result<Option<Rejection>> {
    let Some(program) = bench.debug_program(problem, program)? else { return Ok(None) };
    Ok(bench.runner().check(&program, None, &[])?.err().and_then(as_fault))
}
