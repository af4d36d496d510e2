//! The source for a kernel in CUDA C++, which NVRTC or nvcc compiles.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use pretune::Device;
use pretune::cuda::{CudaVersion, Target};
use pretune::measure::Rejection;
use pretune_cuda::nvcc::Nvcc;
use pretune_cuda::nvrtc::Nvrtc;
use pretune_schema::results::Provenance;
use pretune_schema::spec::{Compiler, KernelSpec};
use pretune_schema::{Diagnostic, Map, Params, Recipe, Signature, Spec, Value, in_cpp, plan_id};

use super::cuda_variants::Variants;
use super::{
    Built, Source, abridge, cuda_includes, instantiate, is_identifier_part, provenance, read_kernel, reject,
};
use crate::digest::digest_of;
use crate::error::{At, Result};
use crate::worker::{CompileJob, Pool, Process, Reply, Request};
use crate::{Error, Hardware, Options};

/// The architectures for which portable code is tried, oldest first. CUDA 13 builds none older.
pub(crate) const PORTABLE_ARCHS: [u32; 2] = [75, 80];

/// A source that compiles a CUDA kernel. Each parameter is a `#define`, and may also be a template argument of the
/// entry.
pub struct CudaSource {
    kernel: KernelSpec,
    provenance: Provenance,
    /// The path and the text of the kernel's own file.
    file: PathBuf,
    text: String,
    /// The real paths of the files that the provenance covers. A build must read no other file of the user's.
    tracked: BTreeSet<PathBuf>,
    options: Vec<String>,
    signature: Signature,
    /// Whether every `#include` names its file outright. If not, the kernel has no fingerprint.
    is_closed: bool,
    /// The parameters that the launch or the chain uses but the files do not. They are not defined, so that one build
    /// serves all of their values.
    unused: Vec<String>,
    /// The path of NVRTC's library, or of nvcc.
    path: PathBuf,
    version: CudaVersion,
    compiler: String,
    /// Compilers run in other processes, so that a hang or a crash costs only one candidate.
    compilers: Pool,
    stop: Arc<AtomicBool>,
}

impl CudaSource {
    /// Reads a kernel, finds a compiler that suits the driver, and asks it which headers the kernel includes.
    ///
    /// This starts a worker, so `main` must have called [`serve_if_worker`](crate::serve_if_worker).
    ///
    /// # Errors
    /// If a file or the compiler is missing.
    pub fn new(spec: &Spec, kernel: &KernelSpec, hardware: &Hardware, options: &Options) -> Result<Self> {
        Self::taking(&spec.signature, spec, kernel, hardware, options)
    }

    /// Like [`CudaSource::new`], for a kernel whose arguments are not the op's, such as a launch of a chain.
    ///
    /// # Errors
    /// If a file or the compiler is missing.
    pub fn taking(
        signature: &Signature,
        spec: &Spec,
        kernel: &KernelSpec,
        hardware: &Hardware,
        options: &Options,
    ) -> Result<Self> {
        let (file, text) = read_kernel(spec, kernel)?;
        let (folders, mut flags) = include_folders(spec, kernel)?;
        let folders = [vec![file.with_file_name(".")], folders].concat();
        flags.extend(folders.iter().map(|folder| format!("-I{}", folder.display())));
        let mut files = match kernel.built_in {
            Some(_) => vec![(file.clone(), text.clone())],
            None => cuda_includes::closure(file.clone(), text.clone(), &folders)?,
        };

        let newest = hardware.cuda.map_or(u32::MAX, |(major, _)| major);
        let found = match kernel.compiler {
            Compiler::Nvcc => Nvcc::find(newest).map(|nvcc| ("nvcc", nvcc.path().to_owned(), nvcc.version())),
            _ => Nvrtc::find(newest).map(|nvrtc| ("NVRTC", nvrtc.path().to_owned(), nvrtc.version())),
        };
        let (name, path, version) = found.map_err(|error| Error::Setup(error.message))?;
        let mut source = Self {
            kernel: kernel.clone(),
            provenance: Provenance {
                launch_only: kernel.written().map(|it| it.launch_only.clone()).unwrap_or_default(),
                ..Provenance::default()
            },
            file,
            text,
            tracked: BTreeSet::new(),
            is_closed: cuda_includes::is_closed(&files, &flags),
            options: flags,
            signature: signature.clone(),
            unused: Vec::new(),
            compiler: format!("{name} {}.{}", version.0, version.1),
            path,
            version,
            compilers: Pool::default(),
            stop: options.stop.clone(),
        };
        if kernel.built_in.is_none() {
            source.add_hidden_headers(&mut files, &folders, spec, &hardware.device, options)?;
            source.tracked = cuda_includes::real_paths(&files)?;
        }
        if source.is_closed {
            source.unused = unused_params(kernel, signature, &files);
        }
        let (not_macros, launch_only) = (not_macros(kernel, &files), source.provenance.launch_only);
        source.provenance = Provenance { not_macros, launch_only, ..provenance(kernel, &files) };
        Ok(source)
    }

    /// Adds to `files` the headers that no `#include` names outright, by asking the compiler what it reads.
    ///
    /// This comes before any build, since the files' digests are a part of every candidate's identity. They go last,
    /// so the hash of a kernel that has no such header is that of the files that `#include` lines name.
    fn add_hidden_headers(
        &mut self,
        files: &mut Vec<(PathBuf, String)>,
        folders: &[PathBuf],
        spec: &Spec,
        device: &Device,
        options: &Options,
    ) -> Result {
        let (variants, own) =
            (Variants::new(spec, &self.kernel, device), self.kernel.target_for(device.arch() as u32));
        let mut asked = BTreeSet::new();
        // A new header may include others, and may make more parameters matter.
        loop {
            self.provenance.not_macros = not_macros(&self.kernel, files);
            let mut builds = vec![(variants.default().clone(), own)];
            if !self.is_closed {
                let names = cuda_includes::deciding_names(files, &self.options);
                builds.extend(variants.varying(&names).into_iter().map(|params| (params, own)));
                // Other architectures get only the defaults.
                let portable =
                    PORTABLE_ARCHS.map(Target::Ptx).into_iter().filter(|_| self.kernel.archs.is_empty());
                let others = spec
                    .archs
                    .iter()
                    .map(|&arch| self.kernel.target_for(arch))
                    .chain(self.kernel.archs.clone());
                for target in others.chain(portable).chain([Target::Ptx(own.arch())]) {
                    let defaults = self.kernel.recipe.defaults().map(|(_, it)| variants.default().with(it));
                    builds.extend(defaults.map(|params| (params, target)));
                }
            }
            builds.retain(|(params, target)| asked.insert((self.defines(params), format!("{target:?}"))));
            let headers = self.headers_read(&builds, options.compilers())?;
            let known = files.len();
            cuda_includes::extend(
                files,
                [cuda_includes::named_by_macros(files, folders), headers].concat(),
                folders,
            )?;
            if files.len() == known {
                return Ok(());
            }
            self.is_closed = false;
        }
    }

    /// Preprocesses builds on up to `threads` threads, and returns the user's headers that any of them reads, sorted.
    fn headers_read(&self, builds: &[(Params, Target)], threads: usize) -> Result<Vec<PathBuf>> {
        let preprocess = |builds: &[(Params, Target)]| {
            let mut headers = Vec::new();
            for (params, target) in builds {
                let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
                let job = CompileJob { only_preprocess: true, ..self.job(params, *target, folder.path()) };
                headers.extend(self.run(job)?.headers);
            }
            Ok(headers)
        };
        let lists: Result<Vec<_>> = thread::scope(|scope| {
            let shares = builds.chunks(builds.len().div_ceil(threads).max(1));
            let running = Vec::from_iter(shares.map(|share| scope.spawn(move || preprocess(share))));
            running
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let mut headers = lists?.concat();
        // The order decides the hash, so it must not depend on the working directory.
        headers.sort_by_cached_key(|header| header.canonicalize().ok());
        Ok(headers)
    }

    /// Fails if a build read a header of the user's that the provenance lacks, since an edit to it would go unnoticed.
    fn require_tracked(&self, headers: &[PathBuf], params: &Params, target: Target) -> Result {
        let is_tracked =
            |header: &&PathBuf| header.canonicalize().is_ok_and(|real| self.tracked.contains(&real));
        let Some(header) =
            headers.iter().find(|header| self.kernel.built_in.is_none() && !is_tracked(header))
        else {
            return Ok(());
        };
        let (plan, arch) = (plan_id(&self.kernel.recipe.name, params), target.arch());
        let message =
            format!("{plan} on sm_{arch} reads {}, whose edits would go unnoticed", header.display());
        let beside = pathdiff::diff_paths(
            header.canonicalize().at(header)?,
            self.file.with_file_name(".").canonicalize().at(&self.file)?,
        );
        let help = format!(
            "add `#include \"{}\"` to this file between `#if 0` and `#endif`, and pretune will track it",
            beside.as_ref().unwrap_or(header).display()
        );
        Err(Diagnostic::new(&self.file, message, help).into())
    }

    /// Returns a `#define` line for each parameter. As `-D` options they would also apply to NVRTC's built-in header,
    /// which a macro named `T` or `N` breaks.
    fn defines(&self, params: &Params) -> String {
        let is_macro = |name: &str| {
            let Provenance { not_macros, launch_only, .. } = &self.provenance;
            not_macros.iter().chain(&self.unused).all(|other| other != name)
                && launch_only.iter().all(|other| **other != *name)
        };
        self.signature
            .defined(params)
            .only(is_macro)
            .iter()
            .map(|(name, value)| format!("#define {name} {value}\n"))
            .collect()
    }

    fn job(&self, params: &Params, target: Target, folder: &Path) -> CompileJob {
        let constants = self.kernel.recipe.invocation.constants.names().map(|name| format!("&{name}"));
        CompileJob {
            compiler: self.kernel.compiler,
            path: self.path.clone(),
            // NVRTC looks for a header beside the file of this name first, so it must be the real path.
            name: match self.kernel.built_in {
                Some(_) => self.kernel.file.to_string(),
                None => self.file.to_string_lossy().into(),
            },
            text: self.defines(params) + "#line 1\n" + &self.text,
            options: self.options.clone(),
            symbols: [instantiate(&self.kernel.entry, params, in_cpp)].into_iter().chain(constants).collect(),
            target,
            output: folder.join("kernel"),
            only_preprocess: false,
        }
    }

    /// Gives a job to a worker that is free, or to a new one.
    fn run(&self, job: CompileJob) -> Result<Answer> {
        let start = || Process::spawn(&self.stop);
        let reply = match self.compilers.ask(start, &Request::Compile(job), Options::COMPILE_TIMEOUT)? {
            Ok(reply) => reply,
            Err(death) => {
                let symbols = Err(format!("{} {}", self.compiler, death.detail));
                return Ok(Answer { symbols, headers: Vec::new() });
            }
        };
        match reply {
            Reply::Compiled { symbols, headers } => {
                Ok(Answer { symbols: symbols.map_err(|log| explain(&log)), headers })
            }
            other => Err(other.unexpected()),
        }
    }

    fn compile(&self, params: &Params, target: Target, folder: &Path) -> Result<Result<Built, Rejection>> {
        let job = self.job(params, target, folder);
        let output = job.output.clone();
        let Answer { symbols, headers } = self.run(job)?;
        // A rejection is remembered just as a build is, so it must not rest on an untracked header either.
        self.require_tracked(&headers, params, target)?;
        let mut symbols = match symbols {
            Ok(symbols) => symbols.into_iter(),
            Err(why) => return reject(why),
        };
        let built = Built::for_gpu(target, output, symbols.next().unwrap_or_default());
        Ok(Ok(Built {
            constants: symbols.collect(),
            oldest_driver: Some(target.oldest_driver(self.version)),
            ..built
        }))
    }
}

/// What came of a compiler's job.
struct Answer {
    /// The mangled names of the kernel and its constants, or why it does not compile.
    symbols: Result<Vec<String>, String>,
    /// The user's headers that the compiler read.
    headers: Vec<PathBuf>,
}

/// Returns the folders that `include` and any `-I` options name, and then the remaining options.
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
            // Users often pass this flag, but NVRTC always optimises and refuses it.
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

/// Returns the names in a kernel's launch sizes, and its chain's parameters, that none of its files or options can use.
fn unused_params(kernel: &KernelSpec, signature: &Signature, files: &[(PathBuf, String)]) -> Vec<String> {
    let invocation = &kernel.recipe.invocation;
    let sizes =
        invocation.sizes().chain(invocation.supplies(signature).flat_map(|(_, arg)| arg.expressions()));
    let texts =
        || files.iter().map(|(_, text)| text.as_str()).chain(kernel.options.iter().map(|it| it.as_str()));
    // Token pasting with `##` can form a name that appears in no file.
    let is_unused = |name: &&str| texts().all(|text| !text.contains(*name) && !text.contains("##"));
    let shared = kernel.shared.iter().map(|name| name.as_str());
    sizes.flat_map(|expr| expr.root().names()).chain(shared).filter(is_unused).map(Into::into).collect()
}

/// Returns the parameters that the entry passes to template parameters of the same names.
fn not_macros(kernel: &KernelSpec, files: &[(PathBuf, String)]) -> Vec<String> {
    let is_argument =
        |name: &&str| kernel.entry.split(|c| !is_identifier_part(c)).skip(1).any(|word| word == *name);
    let is_declared = |name: &&str| files.iter().any(|(_, text)| declares_template_parameter(text, name));
    let own = kernel.params.names().chain(kernel.recipe.specialise.names());
    own.filter(is_argument).filter(is_declared).map(Into::into).collect()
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

/// Shortens a compiler's log, and adds help if a header was not found.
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

    fn fingerprint(&self, params: &Params) -> Option<String> {
        let constants = Vec::from_iter(self.kernel.recipe.invocation.constants.names());
        let entry = instantiate(&self.kernel.entry, params, in_cpp);
        self.is_closed.then(|| {
            digest_of(&(
                &self.provenance.hash,
                &self.kernel.file,
                // Earlier versions cached builds with all of a file's kernels, and without checking their headers.
                "one kernel, and headers are tracked",
                &self.path,
                self.defines(params),
                entry,
                constants,
            ))
        })
    }

    fn build(&self, params: &Params, device: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        self.compile(params, self.kernel.target_for(device.arch() as u32), folder)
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
