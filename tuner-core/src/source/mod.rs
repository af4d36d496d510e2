//! Sources, which supply the candidates that the tuner chooses among.
//!
//! A [`Source`] only says which candidates there are, and compiles them. The tuner searches, verifies, times and saves
//! them, in the same way for a source of your own as for the built-in ones. Pass yours to
//! [`Tuner::source`](crate::Tuner::source). It can leave the compiling to a [`CudaSource`] or a [`RustSource`], as
//! `examples/own-source` does.

mod binary;
mod chain;
pub(crate) mod cubin;
mod cuda;
pub(crate) mod cuda_includes;
mod cuda_variants;
mod library;
pub(crate) mod ptx;
pub(crate) mod rust;
mod rust_includes;
pub(crate) mod triton;

use std::path::{Path, PathBuf};

use pretune::Device;
use pretune::library::Generator;
use pretune::measure::{Reason, Rejection};
use pretune_schema::results::Provenance;
use pretune_schema::spec::{KernelSpec, Language, SourceKind};
use pretune_schema::{Map, Params, Recipe, Signature, Spec, Value, fill_in};

use self::binary::BinarySource;
pub use self::chain::ChainSource;
pub use self::cuda::CudaSource;
pub(crate) use self::cuda::PORTABLE_ARCHS;
use self::library::LibrarySource;
pub use self::rust::RustSource;
use self::triton::{BoundSource, TritonSource};
pub use crate::built::Built;
use crate::error::Result;
use crate::{Error, Hardware, Options};

/// A supplier of candidates for an op.
///
/// There is one candidate for each combination of [`params`](Source::params) that meets the conditions of the
/// [`recipe`](Source::recipe). The tuner calls [`build`](Source::build) for those that it decides to try, and runs the
/// compiled code in a worker process.
///
/// The methods are called from many threads. Those that describe the source must give the same answers throughout a
/// run.
pub trait Source: Sync {
    /// Returns the source's name, its default and its conditions, and how its code is called.
    ///
    /// The name must differ from those of the op's other sources. An easy way to make a recipe is to clone that of a
    /// [`KernelSpec`] and rename it.
    fn recipe(&self) -> &Recipe;

    /// Returns the recipe as a spec gives it, if [`recipe`](Source::recipe) was completed from what only the source's
    /// compiler knows. `pretune check` compares that with the spec, and so needs no compiler.
    #[doc(hidden)]
    fn declared_recipe(&self) -> Option<&Recipe> {
        None
    }

    /// Returns the values that the search may try for each parameter.
    fn params(&self) -> &Map<Vec<Value>>;

    /// Returns the generators that a library is asked for candidates on each key, in order.
    ///
    /// Only a source that calls cuBLASLt or cuDNN has any. By default there are none.
    fn generators(&self) -> &[Generator] {
        &[]
    }

    /// Splits a candidate's parameters into those of each of its launches, in the order in which they run.
    ///
    /// [`build`](Source::build) and [`fingerprint`](Source::fingerprint) are called once for each launch, with the
    /// parameters that this returns. So launches compile in parallel, and candidates can share them. By default there
    /// is one launch with all of the parameters. Only a chain has several.
    fn launches(&self, params: &Params) -> Vec<Params> {
        vec![params.clone()]
    }

    /// Returns whether [`build`](Source::build) does real work, which is the default.
    ///
    /// Return `false` only if a build is instant and writes no files, as for a call of a library. The tuner then builds
    /// each candidate when it needs it, with no queue, cache or folder of its own, and the search does not favour
    /// candidates that are already built.
    fn needs_compiler(&self) -> bool {
        true
    }

    /// Returns whether the source itself keeps its candidates within a limit on their workspace.
    ///
    /// By default it does not, and in a `Matmul` or a `Conv` the tuner rejects any candidate that needs more than the
    /// op's policy allows.
    fn limits_its_workspace(&self) -> bool {
        false
    }

    /// Returns the files that the source's code is made from, and a hash of all that decides the code.
    ///
    /// The paths must be absolute or relative to the working directory. The hash is a part of every candidate's
    /// identity, so when it changes, the source's saved plans become stale and its candidates are tried again.
    fn provenance(&self) -> &Provenance;

    /// Returns the name and version of the compiler, such as `NVRTC 12.8`.
    ///
    /// This is a part of the key of the build cache, so another compiler builds every candidate again.
    fn compiler(&self) -> &str;

    /// Returns a digest of all that one launch's compiled code depends on, except for the
    /// [`compiler`](Source::compiler) and the device.
    ///
    /// Launches with the same fingerprint are compiled once and cached across runs, so a fingerprint that leaves an
    /// input out makes the tuner use outdated code. The default is `None`, which is always safe: each launch is then
    /// compiled anew in every run.
    fn fingerprint(&self, _params: &Params) -> Option<String> {
        None
    }

    /// Compiles one launch of a candidate for `device`.
    ///
    /// `params` includes the recipe's specialised parameters. Write the output into `folder`, which is empty, and which
    /// the tuner removes once it no longer needs the build. Many threads call this at once, in the tuner's own process,
    /// so run a compiler that may crash or hang as a child process.
    ///
    /// # Errors
    /// Return `Ok(Err(rejection))` if this candidate does not compile. The tuner records the rejection and goes on.
    /// Return `Err(error)` if no candidate could be built, as when the disk is full. That ends the run.
    fn build(
        &self,
        params: &Params,
        device: &Device,
        folder: &Path,
    ) -> Result<Result<Built, Rejection>, Error>;

    /// Compiles one launch of a default into a form that `device` and all later devices can run, such as PTX.
    ///
    /// A table falls back to this build on devices that were not tuned. Returns `None` if there is no such form, which
    /// is the default, or if the launch does not compile for `device`.
    ///
    /// # Errors
    /// An error ends the run, as for [`build`](Source::build).
    fn build_portable(
        &self,
        _params: &Params,
        _device: &Device,
        _folder: &Path,
    ) -> Result<Option<Built>, Error> {
        Ok(None)
    }
}

/// Makes the source for an entry of a spec. `signature` has the arguments that the source may take.
pub(crate) fn open(
    spec: &Spec,
    kernel: &KernelSpec,
    signature: &Signature,
    hardware: &Hardware,
    options: &Options,
) -> Result<Box<dyn Source>> {
    let BoundSource { source, kernels } = BoundSource::new(spec, kernel, signature, hardware, options)?;
    let mut kernels = kernels.into_iter();
    let mut open = |launch: &KernelSpec, signature: &Signature| {
        open_launch(spec, (launch, kernels.next().flatten()), signature, hardware, options)
    };
    if !matches!(source.kind, SourceKind::Chain) {
        return open(&source, signature);
    }
    let chain = ChainSource::new(&source, |(launch, part)| open(launch, &part.signature(signature)))?;
    Ok(Box::new(chain.declared_as(&kernel.recipe)))
}

/// Makes the source for a kernel or a call of a library. A Triton kernel comes from a [`BoundSource`].
pub(crate) fn open_launch(
    spec: &Spec,
    (kernel, triton): (&KernelSpec, Option<triton::LoadedKernel>),
    signature: &Signature,
    hardware: &Hardware,
    options: &Options,
) -> Result<Box<dyn Source>> {
    Ok(match (&kernel.kind, triton) {
        (SourceKind::Kernel(Language::Cuda), _) => {
            Box::new(CudaSource::taking(signature, spec, kernel, hardware, options)?)
        }
        (SourceKind::Kernel(Language::Triton), Some(loaded)) => Box::new(TritonSource::new(kernel, loaded)?),
        (SourceKind::Kernel(Language::Binary), _) => Box::new(BinarySource::new(spec, kernel, options)?),
        (SourceKind::Kernel(Language::Rust), _) => {
            Box::new(RustSource::taking(signature, spec, kernel, options)?)
        }
        (SourceKind::Library(provider, generators), _) => {
            Box::new(LibrarySource::new(kernel, *provider, generators)?)
        }
        (SourceKind::Kernel(Language::Triton) | SourceKind::Chain, _) => {
            unreachable!("`open` loads Triton kernels, and takes chains apart")
        }
    })
}

/// Returns the path and the text of a kernel's main file.
pub(crate) fn read_kernel(spec: &Spec, kernel: &KernelSpec) -> Result<(PathBuf, String)> {
    let path = spec.resolve(&kernel.file);
    match kernel.built_in.map_or_else(|| pretune_schema::read_source(&path), |text| Ok(text.into())) {
        Ok(text) => Ok((path, text)),
        Err(error) => Err(spec
            .error(
                &kernel.file,
                format!("{} cannot be read: {error}", path.display()),
                "paths are relative to the spec",
            )
            .into()),
    }
}

/// Makes the provenance of a kernel from the paths and texts of its files.
fn provenance(kernel: &KernelSpec, files: &[(PathBuf, String)]) -> Provenance {
    let files = files.iter().map(|(path, text)| (path.to_string_lossy().into_owned(), text));
    let provenance = Provenance::new(kernel.entry.clone(), kernel.settings(), files);
    // A bundled kernel's text is a part of the hash, but there is no file on disk to check later.
    if kernel.built_in.is_some() { Provenance { files: Map::default(), ..provenance } } else { provenance }
}

/// Returns the outcome of a build whose candidate does not compile.
fn reject(detail: String) -> Result<Result<Built, Rejection>> {
    Ok(Err(Rejection::new(Reason::Compile, detail)))
}

fn is_identifier_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Substitutes the values of parameters into an entry such as `norm<T, BLOCK>` or `norm_{dtype}`.
///
/// `spell` translates the value of a template argument into the kernel's language, as from `bf16` to `__nv_bfloat16`.
pub fn instantiate(entry: &str, params: &Params, spell: fn(&str) -> &str) -> String {
    let entry = fill_in(entry, params);
    let (function, arguments) = entry.split_at(entry.find('<').unwrap_or(entry.len()));
    let mut instance = function.trim().to_owned();
    for piece in arguments.split_inclusive(|c| !is_identifier_part(c)) {
        let word = piece.trim_end_matches(|c| !is_identifier_part(c));
        instance +=
            &params.get(word).map_or_else(|| word.to_owned(), |value| spell(&value.to_string()).into());
        instance += &piece[word.len()..];
    }
    instance
}

/// Shortens a compiler's log to a few lines from its first error, which is where the cause usually is.
fn abridge(log: &str) -> String {
    let lines = log.lines().skip_while(|line| log.contains("error") && !line.contains("error"));
    lines.take(12).map(|line| line.chars().take(300).collect::<String>()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_template_arguments_are_replaced() {
        let params = Map::from_iter([("N", Value::Int(4)), ("T", Value::Word("unsigned int".into()))]);
        let instance = |entry, params| instantiate(entry, params, pretune_schema::in_cpp);
        assert_eq!(instance("N<T, N2, Vec<T,N>>", &params), "N<unsigned int, N2, Vec<unsigned int,4>>");
        let params = Params::from_iter([("dtype", Value::Word("bf16".into()))]);
        assert_eq!(instance("norm_{dtype}<dtype>", &params), "norm_bf16<__nv_bfloat16>");
    }
}
