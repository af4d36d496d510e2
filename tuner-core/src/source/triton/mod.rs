//! The source for a Triton kernel, which Python compiles to a cubin that needs no Python to run.

mod convention;
mod python;
mod version;

use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use pretune::Device;
use pretune::cuda::Target;
use pretune::measure::Rejection;
use pretune_schema::results::Provenance;
use pretune_schema::spec::triton::TritonBuild;
use pretune_schema::spec::{KernelSpec, Language, SourceKind};
use pretune_schema::{Map, Params, Recipe, Signature, Spec, Text, Value, digest_source};

use self::convention::Metadata;
pub use self::python::{Description, KernelLocation, Python, Request, find_triton};
use super::{Built, Source, ptx, read_kernel, reject};
use crate::digest::digest_of;
use crate::error::{At, Result};
use crate::{Hardware, Options};

/// The oldest architecture that Triton supports.
const OLDEST_ARCH: u32 = 80;

/// A kernel that Python has loaded.
pub struct LoadedKernel {
    python: Arc<Python>,
    location: KernelLocation,
    description: Description,
    /// The recipe before the kernel was bound.
    declared: Recipe,
}

impl LoadedKernel {
    fn new(spec: &Spec, kernel: &KernelSpec, hardware: &Hardware, options: &Options) -> Result<Self> {
        let written = kernel.written().cloned().unwrap_or_default();
        let resolve = |path: &Text| absolute(spec.resolve(path)).at(spec.path());
        let file = match &written.package {
            Some(_) => PathBuf::from(kernel.file.as_str()),
            None => read_kernel(spec, kernel).and_then(|_| resolve(&kernel.file))?,
        };
        if let Some(folder) = kernel.include.iter().find(|folder| !spec.resolve(folder).is_dir()) {
            let message = format!("there is no folder {}", spec.resolve(folder).display());
            return Err(spec.error(folder, message, "paths are relative to the spec").into());
        }
        let location = KernelLocation {
            file,
            package: written.package.map(|it| it.to_string()),
            include: kernel.include.iter().map(resolve).collect::<Result<_>>()?,
            entry: Some(kernel.entry.to_string()),
        };
        let program =
            written.python.map(|it| if it.contains('/') { resolve(&it) } else { Ok(it.as_str().into()) });
        let python = Python::open(program.transpose()?, &options.stop)?;
        match python.ask(&Request::Describe { kernel: &location, arch: hardware.device.arch() as u32 })? {
            Ok(description) => Ok(Self { python, location, description, declared: kernel.recipe.clone() }),
            Err(Rejection { detail, .. }) => {
                let help = match () {
                    () if detail.contains("needs PyTorch") => {
                        "write that value without PyTorch, or put the kernel in a file of its own"
                    }
                    () if detail.contains("is not installed") => {
                        "`pip install --no-deps` is enough, or name another `python`"
                    }
                    () if detail.contains("ModuleNotFoundError") => {
                        "install that module, or list its folder in `include`"
                    }
                    () => "check `file` and `entry`, and that Python can read the file",
                };
                Err(spec
                    .error(&kernel.entry, format!("`{}` cannot be loaded: {detail}", kernel.entry), help)
                    .into())
            }
        }
    }
}

/// An entry of a spec whose Triton kernels are loaded and bound to their arguments.
pub struct BoundSource {
    pub source: KernelSpec,
    /// An item for each launch of a chain, or one for any other source. It is `None` unless that is written in Triton.
    pub kernels: Vec<Option<LoadedKernel>>,
}

impl BoundSource {
    /// Binds an entry of a spec. One that has no Triton kernel stays as it is, and needs no Python.
    pub fn new(
        spec: &Spec,
        source: &KernelSpec,
        signature: &Signature,
        hardware: &Hardware,
        options: &Options,
    ) -> Result<Self> {
        let launches =
            if source.launches.is_empty() { std::slice::from_ref(source) } else { &source.launches };
        let load = |launch: &KernelSpec| {
            let is_triton = matches!(launch.kind, SourceKind::Kernel(Language::Triton));
            is_triton.then(|| LoadedKernel::new(spec, launch, hardware, options)).transpose()
        };
        let kernels: Vec<_> = launches.iter().map(load).collect::<Result<_>>()?;
        if kernels.iter().all(Option::is_none) {
            return Ok(Self { source: source.clone(), kernels });
        }
        let signatures = kernels.iter().map(|it| Some(it.as_ref()?.description.kernel.clone()));
        Ok(Self { source: spec.bind_triton(source, signature, signatures)?, kernels })
    }
}

/// A source that compiles a Triton kernel.
pub struct TritonSource {
    kernel: KernelSpec,
    loaded: LoadedKernel,
    provenance: Provenance,
    compiler: String,
}

impl TritonSource {
    /// Makes the source for a kernel of a [`BoundSource`].
    pub fn new(kernel: &KernelSpec, loaded: LoadedKernel) -> Result<Self> {
        let (mut own, mut installed) = (Map::default(), Map::default());
        for (index, file) in loaded.description.files.iter().enumerate() {
            let is_installed = if index == 0 { loaded.location.package.is_some() } else { file.is_installed };
            let digest = digest_source(&file.path).at(&file.path)?;
            if is_installed { &mut installed } else { &mut own }
                .set(&*file.path.to_string_lossy(), digest.into());
        }
        let provenance = Provenance::of_digests(kernel.entry.clone(), kernel.settings(), own, installed);
        Ok(Self { kernel: kernel.clone(), provenance, compiler: loaded.python.version.to_string(), loaded })
    }

    fn arguments(&self, params: &Params) -> Result<TritonBuild, String> {
        self.kernel.triton.as_ref().ok_or("the kernel is not bound")?.build(params)
    }

    fn compile(&self, params: &Params, target: Target, folder: &Path) -> Result<Result<Built, Rejection>> {
        let LoadedKernel { python, location, description, .. } = &self.loaded;
        let build = &match self.arguments(params) {
            Ok(build) => build,
            Err(why) => return reject(why),
        };
        let (output, format) = (
            absolute(folder.join("kernel")).at(folder)?,
            if matches!(target, Target::Ptx(_)) { "ptx" } else { "cubin" },
        );
        let request =
            Request::Build { kernel: location, arch: target.arch(), build, format, output: &output };
        let metadata: Metadata = match python.ask(&request)? {
            Ok(metadata) => metadata,
            Err(rejection) => return Ok(Err(rejection)),
        };
        if let Some(file) = metadata.files.iter().find(|file| !description.files.contains(file)) {
            return reject(format!(
                "it needs {}, which changed during this run or is not tracked",
                file.path.display()
            ));
        }
        let maps = &self.kernel.recipe.invocation.tensor_maps;
        let pads_with_nan = |map: &Text| maps.get(map).is_some_and(|map| map.nan_padding);
        match metadata.convention(&python.version, &build.arguments, pads_with_nan) {
            Ok(convention) => Ok(Ok(Built {
                oldest_driver: ptx::cuda_version(&metadata.declaration).map(|it| target.oldest_driver(it)),
                convention: Some(convention),
                ..Built::for_gpu(target, output, metadata.symbol)
            })),
            Err(why) => reject(why),
        }
    }
}

impl Source for TritonSource {
    fn recipe(&self) -> &Recipe {
        &self.kernel.recipe
    }

    fn declared_recipe(&self) -> Option<&Recipe> {
        Some(&self.loaded.declared)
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
        let paddings =
            Vec::from_iter(self.kernel.recipe.invocation.tensor_maps.values().map(|it| it.nan_padding));
        Some(digest_of(&(
            &self.provenance.hash,
            &self.loaded.description.code,
            self.arguments(params).ok()?,
            paddings,
        )))
    }

    fn build(&self, params: &Params, device: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        let arch = device.arch() as u32;
        self.compile(params, Target::of_foreign_cubin(arch), folder)
    }

    fn build_portable(&self, params: &Params, device: &Device, folder: &Path) -> Result<Option<Built>> {
        let arch = device.arch() as u32;
        if !self.kernel.archs.is_empty()
            || arch < OLDEST_ARCH
            || Target::of_foreign_cubin(arch) != Target::Cubin(arch)
        {
            return Ok(None);
        }
        Ok(self.compile(params, Target::Ptx(arch), folder)?.ok())
    }
}
