//! Kernels in CUDA C++, compiled by NVRTC or nvcc.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use pretune::Device;
use pretune::cuda::{Target, Version};
use pretune::measure::{Reason, Rejection};
use pretune_cuda::nvcc::Nvcc;
use pretune_cuda::nvrtc::Nvrtc;
use pretune_schema::results::{Format, Provenance};
use pretune_schema::spec::{Compiler, KernelSpec};
use pretune_schema::{Map, Params, Recipe, Signature, Spec, Value, in_cpp};

use super::{
    Built, Source, abridge, cuda_includes, instantiate, is_identifier_part, provenance, read_kernel,
};
use crate::error::Result;
use crate::worker::{CompileJob, Process, Reply, Request};
use crate::{Error, Hardware, Options};

/// A CUDA kernel. Each parameter is a `#define`, and may also be a template argument of the entry.
pub struct CudaSource {
    kernel: KernelSpec,
    provenance: Provenance,
    text: String,
    options: Vec<String>,
    /// Parameters that are passed to a template parameter of their own name, which a macro would wreck.
    not_macros: Vec<String>,
    signature: Signature,
    /// The compiler's library or program.
    path: PathBuf,
    version: Version,
    compiler: String,
    /// Compilers run in other processes, so that one which hangs or crashes costs one candidate.
    idle_compilers: Mutex<Vec<Process>>,
    stop: Arc<AtomicBool>,
}

impl CudaSource {
    /// Reads a kernel and its headers, and finds a compiler that suits the driver.
    ///
    /// # Errors
    /// If a file or the compiler is missing.
    pub fn new(spec: &Spec, kernel: &KernelSpec, hardware: &Hardware, options: &Options) -> Result<Self> {
        let (path, text) = read_kernel(spec, kernel)?;
        let (folders, mut flags) = include_folders(spec, kernel)?;
        let folders = [vec![path.with_file_name(".")], folders].concat();
        flags.extend(folders.iter().map(|folder| format!("-I{}", folder.display())));
        let files = cuda_includes::closure(path, text.clone(), &folders)?;

        let is_argument =
            |name: &&str| kernel.entry.split(|c| !is_identifier_part(c)).skip(1).any(|word| word == *name);
        let is_declared = |name: &&str| files.iter().any(|(_, text)| declares_template_parameter(text, name));
        let newest = hardware.cuda.map_or(u32::MAX, |(major, _)| major);
        let found = match kernel.compiler {
            Compiler::Nvcc => Nvcc::find(newest).map(|nvcc| ("nvcc", nvcc.path().to_owned(), nvcc.version())),
            _ => Nvrtc::find(newest).map(|nvrtc| ("NVRTC", nvrtc.path().to_owned(), nvrtc.version())),
        };
        let (name, path, version) = found.map_err(|error| Error::Setup(error.message))?;
        Ok(Self {
            kernel: kernel.clone(),
            provenance: provenance(kernel, &files),
            text,
            options: flags,
            not_macros: (kernel.params.names().chain(kernel.recipe.specialise.names()))
                .filter(is_argument)
                .filter(is_declared)
                .map(Into::into)
                .collect(),
            signature: spec.signature.clone(),
            compiler: format!("{name} {}.{}", version.0, version.1),
            path,
            version,
            idle_compilers: Mutex::default(),
            stop: options.stop.clone(),
        })
    }

    fn compile(&self, params: &Params, target: Target, folder: &Path) -> Result<Result<Built, Rejection>> {
        // As `-D` options these would reach NVRTC's built-in header, where a `T` or an `N` breaks it.
        let mut text = String::new();
        for (name, value) in self
            .signature
            .defined(params)
            .only(|name| self.not_macros.iter().all(|other| other != name))
            .iter()
        {
            _ = writeln!(text, "#define {name} {value}");
        }
        let constants = self.kernel.recipe.invocation.constants.names().map(|name| format!("&{name}"));
        let output = folder.join("kernel");
        let request = Request::Compile(CompileJob {
            compiler: self.kernel.compiler,
            path: self.path.clone(),
            name: self.kernel.file.to_string(),
            text: text + "#line 1\n" + &self.text,
            options: self.options.clone(),
            symbols: [instantiate(&self.kernel.entry, params, in_cpp)].into_iter().chain(constants).collect(),
            target,
            output: output.clone(),
        });

        let idle = || self.idle_compilers.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut compiler = spare.map_or_else(|| Process::spawn(&self.stop), Ok)?;
        let reply = match compiler.ask(&request, Options::COMPILE_TIMEOUT)? {
            Ok(reply) => reply,
            Err(death) => {
                return Ok(Err(Rejection::new(
                    Reason::Compile,
                    format!("{} {}", self.compiler, death.detail),
                )));
            }
        };
        idle().push(compiler);
        match reply {
            Reply::Compiled { symbol, constants } => Ok(Ok(Built {
                format: Format::Cuda(target),
                shipped: output.clone(),
                runnable: output,
                symbol,
                constants,
                oldest_driver: Some(target.oldest_driver(self.version)),
            })),
            Reply::Rejected { rejection, .. } => {
                Ok(Err(Rejection::new(Reason::Compile, explain(&rejection.detail))))
            }
            other => Err(other.unexpected()),
        }
    }
}

/// The folders that `include` and any `-I` options name, and the other options.
fn include_folders(spec: &Spec, kernel: &KernelSpec) -> Result<(Vec<PathBuf>, Vec<String>)> {
    let mut named: Vec<_> = kernel.include.iter().map(|folder| (folder, folder.as_str())).collect();
    let mut others = Vec::new();
    let mut options = kernel.options.iter();
    while let Some(option) = options.next() {
        if ["-arch", "--gpu-architecture", "-gencode"].iter().any(|flag| option.starts_with(flag)) {
            return Err(spec
                .error(
                    option,
                    "the architecture is that of the GPU being tuned",
                    "remove this option; `archs: [\"sm_90a\"]` asks for one",
                )
                .into());
        }
        match option.strip_prefix("-I").or_else(|| option.strip_prefix("--include-path=")) {
            Some("") => named.extend(options.next().map(|folder| (folder, folder.as_str()))),
            Some(folder) => named.push((option, folder.trim())),
            // Habit puts it there, but NVRTC always optimises and refuses the flag.
            None if option.as_str() == "-O3" => {}
            None => others.push(option.to_string()),
        }
    }
    let resolve = |(at, folder)| match spec.resolve(folder) {
        path if path.is_dir() => Ok(path),
        path => Err(spec
            .error(at, format!("there is no folder {}", path.display()), "paths are relative to the spec")
            .into()),
    };
    Ok((named.into_iter().map(resolve).collect::<Result<_>>()?, others))
}

fn declares_template_parameter(text: &str, name: &str) -> bool {
    let lists = text
        .split("template")
        .skip(1)
        .filter_map(|rest| rest.trim_start().strip_prefix('<')?.split('>').next());
    let declarations =
        lists.flat_map(|list| list.split(',')).filter_map(|declaration| declaration.split('=').next());
    declarations.into_iter().any(|declaration| declaration.split_whitespace().last() == Some(name))
}

fn explain(log: &str) -> String {
    let help = if log.contains("cannot open source file") || log.contains("could not open source file") {
        "\nhelp: list your own header folders in `include`; a host header such as <stdint.h> needs `compiler: Nvcc`"
    } else {
        ""
    };
    abridge(log) + help
}

impl Source for CudaSource {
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
        &self.compiler
    }

    fn build(&self, params: &Params, device: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        let arch = device.arch() as u32;
        let listed = self.kernel.archs.iter().find(|target| target.arch() == arch);
        self.compile(params, listed.copied().unwrap_or(Target::Cubin(arch)), folder)
    }

    fn build_portable(&self, params: &Params, device: &Device, folder: &Path) -> Result<Option<Built>> {
        if !self.kernel.archs.is_empty() {
            return Ok(None);
        }
        Ok(self.compile(params, Target::Ptx(device.arch() as u32), folder)?.ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_parameters_are_told_from_macros() {
        let text = "template <typename T, int BLOCK = WIDTH>\n__global__ void k(T* x) { int a[TILE]; }";
        let declared = ["T", "BLOCK", "WIDTH", "TILE"].map(|name| declares_template_parameter(text, name));
        assert_eq!(declared, [true, true, false, false]);
    }
}
