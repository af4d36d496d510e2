//! Kernels in Rust, for the CPU. Each candidate is a library that the worker loads.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use pretune::Device;
use pretune::measure::{Reason, Rejection};
use pretune::signature::Access;
use pretune_schema::results::{Format, Provenance};
use pretune_schema::spec::KernelSpec;
use pretune_schema::{
    Arg, Buffer, Invocation, Map, Params, Recipe, Scalar, Scratch, Signature, Spec, Text, Value,
};

use super::{Built, Source, abridge, instantiate, provenance, read_kernel, rust_includes};
use crate::error::{At, Result};
use crate::options::heed;
use crate::{Error, Options};

/// What each library exports. It takes the bits and the length of each of the op's arguments.
pub(crate) const ENTRY: &str = "pretune_entry";

/// How rustc reports a full disk, or a linker that is missing or cannot write.
const MACHINE_FAULTS: [&str; 5] =
    ["No space left", "quota exceeded", "File too large", "error: linking with", "error: linker"];

/// A Rust function. Each parameter is a `const NAME: usize` in scope of its file.
pub struct RustSource {
    kernel: KernelSpec,
    provenance: Provenance,
    rustc: Rustc,
    file: RustFile,
}

/// A kernel's text, with all that it takes to call it.
pub(crate) struct RustFile {
    pub name: String,
    pub text: String,
    pub options: Vec<Text>,
    pub signature: Signature,
    pub invocation: Invocation,
}

pub(crate) struct Rustc {
    program: OsString,
    version: String,
    stop: Arc<AtomicBool>,
}

impl RustSource {
    /// Reads a kernel and the files that it includes, and finds `rustc`.
    ///
    /// # Errors
    /// If a file or the compiler is missing.
    pub fn new(spec: &Spec, kernel: &KernelSpec, options: &Options) -> Result<Self> {
        let (path, text) = read_kernel(spec, kernel)?;
        let name = path.display().to_string();
        let (text, files) = rust_includes::flatten(path, text)?;
        let (signature, invocation) = (spec.signature.clone(), kernel.recipe.invocation.clone());
        Ok(Self {
            kernel: kernel.clone(),
            provenance: provenance(kernel, &files),
            rustc: Rustc::find(options)?,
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

    fn build(&self, params: &Params, _: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        let function = instantiate(&self.kernel.entry, params).replacen('<', "::<", 1);
        self.rustc.build(&self.file, function, params, folder)
    }
}

impl RustFile {
    /// The crate of one candidate. The kernel starts on its first line, so errors keep their lines.
    fn wrap(&self, function: &str, params: &Params) -> String {
        let rust_type = |of: pretune::Type| format!("{:?}", of.on_host()).to_lowercase();
        let argument = |place: usize| {
            let (bits, len) =
                (format!("(*args.add({place}))[0]"), format!("(*args.add({place}))[1] as usize"));
            match &self.signature.args[place] {
                Arg::Buffer(Buffer { of, access: Access::Read, .. }) => {
                    format!("std::slice::from_raw_parts({bits} as *const {}, {len})", rust_type(*of))
                }
                Arg::Buffer(Buffer { of, .. }) | Arg::Scratch(Scratch { of, .. }) => {
                    format!("std::slice::from_raw_parts_mut({bits} as *mut {}, {len})", rust_type(*of))
                }
                Arg::Scalar(Scalar { of, .. }) if of.on_host().is_float() => {
                    format!("{}::from_bits({bits} as _)", rust_type(*of))
                }
                Arg::Scalar(Scalar { of, .. }) => format!("{bits} as {}", rust_type(*of)),
            }
        };
        let places = self.invocation.parameters(&self.signature);
        let bindings: String = places
            .iter()
            .map(|&place| format!("let arg{place} = unsafe {{ {} }};\n", argument(place)))
            .collect();
        let names: Vec<String> = places.iter().map(|place| format!("arg{place}")).collect();
        let constants: String =
            params.iter().map(|(name, value)| format!("const r#{name}: usize = {value};\n")).collect();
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

    pub fn build(
        &self,
        file: &RustFile,
        function: String,
        params: &Params,
        folder: &Path,
    ) -> Result<Result<Built, Rejection>> {
        let [shipped, wrapped, runnable, log] =
            ["kernel.rs", "lib.rs", "kernel.so", "log"].map(|name| folder.join(name));
        fs::write(&shipped, &file.text).at(&shipped)?;
        fs::write(&wrapped, file.wrap(&function, params)).at(&wrapped)?;

        let mut command = Command::new(&self.program);
        if !file.options.iter().any(|option| option.starts_with("--edition")) {
            command.arg("--edition=2021");
        }
        command
            .args(["--crate-type=cdylib", "--crate-name=kernel", "-Awarnings"])
            .args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-Cstrip=symbols"])
            .arg(format!("--remap-path-prefix={}={}", wrapped.display(), file.name.replace('=', "_")))
            .args(file.options.iter().map(Text::as_str))
            .args([&wrapped, Path::new("-o"), &runnable])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).at(&log)?)
            // Ctrl-C must not reach it, or its death would look like the candidate's fault.
            .process_group(0);
        let Some(status) = self.finish(command)? else {
            return Ok(Err(Rejection::new(
                Reason::Compile,
                format!("rustc ran for over {:?}", Options::COMPILE_TIMEOUT),
            )));
        };
        if status.success() {
            return Ok(Ok(Built {
                format: Format::Rust,
                shipped,
                runnable,
                symbol: function,
                constants: Vec::new(),
            }));
        }
        heed(&self.stop)?;
        let log = pretune_schema::read_source(&log).at(&log)?;
        // Those must not be held against a candidate.
        if log.trim().is_empty() || MACHINE_FAULTS.iter().any(|sign| log.contains(sign)) {
            return Err(Error::Setup(format!(
                "rustc could not do its work ({status}); check the disk and the linker\n{}",
                abridge(&log)
            )));
        }
        Ok(Err(Rejection::new(Reason::Compile, abridge(&log))))
    }

    /// Gives `None` if it had to be killed.
    fn finish(&self, mut command: Command) -> Result<Option<std::process::ExitStatus>> {
        let (program, started) = (Path::new(&self.program), Instant::now());
        let mut child = command.spawn().at(program)?;
        while heed(&self.stop).is_ok() && started.elapsed() < Options::COMPILE_TIMEOUT {
            if let Some(status) = child.try_wait().at(program)? {
                return Ok(Some(status));
            }
            std::thread::sleep(Duration::from_millis(3));
        }
        crate::worker::kill_group(&mut child);
        heed(&self.stop).map(|()| None)
    }
}
