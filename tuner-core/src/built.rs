//! The output of a source's build, which a worker loads.

use std::path::PathBuf;

use pretune::cuda::{CudaVersion, Target};
use pretune_schema::Convention;
use pretune_schema::results::KernelFormat;
use serde::{Deserialize, Serialize};

use crate::digest::digest_of;

/// The function that a Rust kernel's dynamic library exports. It takes the bits and the length of each of the op's
/// arguments.
pub const ENTRY: &str = "pretune_entry";

/// One compiled launch of a candidate, as [`Source::build`](crate::Source::build) returns it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Built {
    /// The kind of code in `shipped`.
    pub format: KernelFormat,
    /// The file that is saved beside the results and embedded in the table.
    pub shipped: PathBuf,
    /// The file that the worker loads. For CUDA it is the same as `shipped`. For Rust it is a dynamic library that
    /// [`RustSource`](crate::source::RustSource) built.
    pub runnable: PathBuf,
    /// The name of the kernel's function in `shipped`. For CUDA this is the mangled name.
    pub symbol: String,
    /// The name in `shipped` of each `__constant__` variable that the recipe's `constants` lists, in that order.
    pub constants: Vec<String>,
    /// The oldest version of CUDA whose driver can load the code. It is `None` for Rust.
    pub oldest_driver: Option<CudaVersion>,
    /// How the kernel is called, if its compiler decides that. Otherwise it is called just as the recipe says.
    #[serde(default)]
    pub convention: Option<Convention>,
}

impl Built {
    /// Returns the build of a launch that calls a library, which has no files.
    pub(crate) fn library_call() -> Self {
        let (shipped, runnable, symbol, constants, oldest_driver, convention) = Default::default();
        Self {
            format: KernelFormat::LibraryCall,
            shipped,
            runnable,
            symbol,
            constants,
            oldest_driver,
            convention,
        }
    }

    /// Returns the build of a kernel in a cubin or a PTX file, which has no constants and loads on any driver.
    pub fn for_gpu(target: Target, file: PathBuf, symbol: String) -> Self {
        Self {
            format: KernelFormat::Cuda(target),
            shipped: file.clone(),
            runnable: file,
            symbol,
            ..Self::library_call()
        }
    }

    /// Returns all that tells apart two builds with the same file, for a digest.
    pub(crate) fn linkage(&self) -> impl Iterator<Item = String> {
        [self.symbol.clone(), self.constants.join(" ")]
            .into_iter()
            .chain(self.convention.as_ref().map(digest_of))
    }

    /// Returns whether `shipped` and `runnable` name real files.
    pub(crate) fn has_files(&self) -> bool {
        self.format != KernelFormat::LibraryCall
    }
}
