//! The source for a kernel in Rust, which runs on the CPU. Each candidate is a dynamic library that the worker loads.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pretune::measure::Rejection;
use pretune::signature::Access;
use pretune::{Cpu, Device};
use pretune_schema::results::{KernelFormat, Provenance};
use pretune_schema::spec::KernelSpec;
use pretune_schema::{
    ArgSpec, BufferSpec, Invocation, Map, Params, PlanLaunch, Recipe, Signature, Spec, Text, Value, digest,
    in_rust, rust_item, type_named,
};

use super::rust_includes::{InlinedKernel, dependencies};
use super::{Built, Source, abridge, instantiate, provenance, read_kernel, reject};
use crate::built::ENTRY;
use crate::error::{At, Result};
use crate::{Error, Options, child};

/// The phrases with which rustc reports a full disk, or a linker that is missing or cannot write.
const MACHINE_FAULTS: [&str; 5] =
    ["No space left", "quota exceeded", "File too large", "error: linking with", "error: linker"];

/// A source that compiles a Rust function. Each parameter is a constant or a type that is in scope in the function's
/// file.
pub struct RustSource {
    kernel: KernelSpec,
    provenance: Provenance,
    rustc: Rustc,
    file: RustFile,
}

/// The text of a Rust kernel, with all that is needed to generate a call of it.
pub(crate) struct RustFile {
    pub name: String,
    pub text: String,
    pub options: Vec<Text>,
    pub signature: Signature,
    pub invocation: Invocation,
}

/// The Rust compiler that builds candidates.
pub(crate) struct Rustc {
    program: OsString,
    pub version: String,
    stop: Arc<AtomicBool>,
}

impl RustSource {
    /// Reads a kernel and the files that it includes, and finds `rustc`.
    ///
    /// # Errors
    /// If a file or the compiler is missing.
    pub fn new(spec: &Spec, kernel: &KernelSpec, options: &Options) -> Result<Self> {
        Self::taking(&spec.signature, spec, kernel, options)
    }

    /// Returns the path of a candidate's function, with its generic arguments in a turbofish.
    fn function(&self, params: &Params) -> String {
        instantiate(&self.kernel.entry, params, spell).replacen('<', "::<", 1)
    }

    /// Like [`RustSource::new`], for a function whose arguments are not the op's, such as a launch of a chain.
    ///
    /// # Errors
    /// If a file or the compiler is missing.
    pub fn taking(
        signature: &Signature,
        spec: &Spec,
        kernel: &KernelSpec,
        options: &Options,
    ) -> Result<Self> {
        let (path, text) = read_kernel(spec, kernel)?;
        let name = path.display().to_string();
        let (inlined, rustc) = (InlinedKernel::new(path.clone(), text)?, Rustc::find(options)?);
        if inlined.may_read_files() {
            inlined.require_complete(&rustc.files_read(&path, &kernel.options)?)?;
        }
        let InlinedKernel { text, files } = inlined;
        let (signature, invocation) = (signature.clone(), kernel.recipe.invocation.clone());
        Ok(Self {
            kernel: kernel.clone(),
            provenance: provenance(kernel, &files),
            rustc,
            file: RustFile { name, text, options: kernel.options.clone(), signature, invocation },
        })
    }
}

impl Source for RustSource {
    fn recipe(&self) -> &Recipe {
        &self.kernel.recipe
    }

    fn params(&self) -> &Map<Vec<Value>> {
        &self.kernel.params
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    fn compiler(&self) -> &str {
        &self.rustc.version
    }

    fn fingerprint(&self, params: &Params) -> Option<String> {
        // Code that uses `env!` depends on more than its files, so it gets no fingerprint.
        let code =
            Some(self.file.wrap(&self.function(params), params)).filter(|code| !code.contains("env!"))?;
        Some(digest([&code, &self.file.name, self.provenance.hash.as_str()]))
    }

    fn build(&self, params: &Params, _: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        self.rustc.build(&self.file, self.function(params), params, folder)
    }
}

/// Translates the name of a type into Rust, as from `float` to `f32`. Any other word is unchanged.
fn spell(word: &str) -> &str {
    type_named(word).map_or(word, |of| in_rust(of))
}

impl RustFile {
    /// Makes the file for one launch of a plan. `options` are those of the plan's source.
    pub fn of_launch(name: String, text: String, launch: &PlanLaunch<'_>, options: &[Text]) -> Self {
        Self {
            name,
            text,
            options: launch.part.map_or(options, |(_, part)| &part.options).to_vec(),
            signature: launch.signature.clone().into_owned(),
            invocation: launch.recipe.invocation.clone(),
        }
    }

    /// Generates the crate of one candidate. The kernel starts on the first line, so that errors have the right line
    /// numbers.
    pub fn wrap(&self, function: &str, params: &Params) -> String {
        let argument = |index: usize| {
            let arg = &self.signature.args[index];
            let of = arg.of().and_then(|of| of.resolve(params).ok()).map_or("()", in_rust);
            let (bits, len) =
                (format!("(*args.add({index}))[0]"), format!("(*args.add({index}))[1] as usize"));
            let value = match arg {
                ArgSpec::Scalar(_) if of.starts_with('f') => format!("{of}::from_bits({bits} as _)"),
                ArgSpec::Scalar(_) => format!("{bits} as {of}"),
                ArgSpec::Buffer(BufferSpec { access: Access::Read, .. }) => {
                    format!("std::slice::from_raw_parts({bits} as *const {of}, {len})")
                }
                _ => format!("std::slice::from_raw_parts_mut({bits} as *mut {of}, {len})"),
            };
            match arg {
                ArgSpec::Buffer(BufferSpec { optional: true, .. }) => {
                    format!("if {bits} == 0 {{ None }} else {{ Some({value}) }}")
                }
                _ => value,
            }
        };
        let indices = self.invocation.leaves(&self.signature);
        let bindings: String = indices
            .iter()
            .map(|&index| format!("let arg{index} = unsafe {{ {} }};\n", argument(index)))
            .collect();
        let names: Vec<String> = indices.iter().map(|index| format!("arg{index}")).collect();
        let constants: String = self
            .signature
            .defined(params)
            .iter()
            .map(|(name, value)| rust_item(name, value) + "\n")
            .collect();
        // The entry is a safe function, so that an `unsafe fn` kernel fails here as it would in a table.
        format!(
            "mod kernel {{ {}\n{constants}}}\n#[unsafe(no_mangle)]\npub extern \"C\" fn {ENTRY}(args: *const [u64; 2]) {{\n\
             {bindings}kernel::{function}({}); // as the spec's `entry` and `args` have it\n}}\n",
            self.text,
            names.join(", ")
        )
    }
}

impl Rustc {
    pub fn find(options: &Options) -> Result<Self> {
        let program = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
        match Command::new(&program).arg("--version").process_group(0).output() {
            Ok(output) if output.status.success() => {
                let version = String::from_utf8_lossy(&output.stdout)
                    .split_whitespace()
                    .take(2)
                    .collect::<Vec<_>>()
                    .join(" ");
                Ok(Self { program, version, stop: options.stop.clone() })
            }
            _ => Err(Error::Setup(format!(
                "`{}` cannot be run; install Rust, or set RUSTC",
                program.display()
            ))),
        }
    }

    /// Starts a command for a kernel with these options, which may name another edition.
    fn command(&self, options: &[Text]) -> Command {
        let mut command = Command::new(&self.program);
        let has_edition = options.iter().any(|option| option.starts_with("--edition"));
        command.args((!has_edition).then_some("--edition=2021")).args(options.iter().map(Text::as_str));
        command.args(["--crate-type=cdylib", "--crate-name=kernel", "-Awarnings"]);
        command
    }

    /// Asks which files a kernel reads. rustc lists them even though it then fails for lack of the parameters.
    fn files_read(&self, kernel: &Path, options: &[Text]) -> Result<Vec<PathBuf>> {
        let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
        let mut command = self.command(options);
        command
            .args(["--emit=dep-info", "--out-dir"])
            .arg(folder.path())
            .arg(std::path::absolute(kernel).at(kernel)?);
        child::finish(&mut command, Options::COMPILE_TIMEOUT, &self.stop)?;
        // There is no list if the kernel does not parse, and then no candidate compiles either.
        Ok(dependencies(&fs::read_to_string(folder.path().join("kernel.d")).unwrap_or_default()))
    }

    /// Builds a kernel as it is timed.
    pub fn build(
        &self,
        file: &RustFile,
        function: String,
        params: &Params,
        folder: &Path,
    ) -> Result<Result<Built, Rejection>> {
        self.build_with(self.command(&file.options), file, function, params, folder)
    }

    /// Builds a kernel with overflow checks, debug assertions and a CPU's features, and in the other edition if it
    /// compiles there. Returns `None` if it compiles in neither.
    pub fn build_for_debugging(
        &self,
        file: &RustFile,
        function: &str,
        params: &Params,
        cpu: Cpu,
        folder: &Path,
    ) -> Result<Option<Built>> {
        let is_2024 = file.options.iter().any(|option| **option == *"--edition=2024");
        let other_edition = [Text::from(if is_2024 { "--edition=2021" } else { "--edition=2024" })];
        let features = Cpu::FEATURES.iter().enumerate().filter(|(bit, _)| cpu.features >> bit & 1 == 1);
        for options in [&other_edition[..], &file.options] {
            let mut command = self.command(options);
            command.args(["-Cdebug-assertions=on", "-Coverflow-checks=on"]);
            command.args(features.clone().map(|(_, name)| format!("-Ctarget-feature=+{name}")));
            if let Ok(built) = self.build_with(command, file, function.into(), params, folder)? {
                return Ok(Some(built));
            }
        }
        Ok(None)
    }

    fn build_with(
        &self,
        mut command: Command,
        file: &RustFile,
        function: String,
        params: &Params,
        folder: &Path,
    ) -> Result<Result<Built, Rejection>> {
        let [shipped, wrapped, runnable] = ["kernel.rs", "lib.rs", "kernel.so"].map(|name| folder.join(name));
        fs::write(&shipped, &file.text).at(&shipped)?;
        fs::write(&wrapped, file.wrap(&function, params)).at(&wrapped)?;

        // The linker that comes with Rust replaces each `%` in its output's path, so it does not write to the user's folder.
        let temporary = tempfile::tempdir().at(&std::env::temp_dir())?;
        let linked = temporary.path().join("kernel.so");
        command
            .args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-Cstrip=symbols"])
            .arg(format!("--remap-path-prefix={}={}", wrapped.display(), file.name.replace('=', "_")))
            .args([&wrapped, Path::new("-o"), &linked]);
        let (Some(status), log) = child::finish(&mut command, Options::COMPILE_TIMEOUT, &self.stop)? else {
            return reject(format!("rustc ran for over {:?}", Options::COMPILE_TIMEOUT));
        };
        if status.success() {
            fs::copy(&linked, &runnable).at(&runnable)?;
            return Ok(Ok(Built {
                format: KernelFormat::Rust,
                shipped,
                runnable,
                symbol: function,
                constants: Vec::new(),
                oldest_driver: None,
                convention: None,
            }));
        }

        // A fault of the machine ends the run, so that it is not recorded as the candidate's.
        if log.trim().is_empty() || MACHINE_FAULTS.iter().any(|sign| log.contains(sign)) {
            return Err(Error::Setup(format!(
                "rustc could not do its work ({status}); check the disk and the linker\n{}",
                abridge(&log)
            )));
        }
        reject(abridge(&log))
    }
}
