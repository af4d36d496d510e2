//! pretune on NVIDIA GPUs. A deployed binary needs only the driver, which is loaded at run time,
//! and cuBLASLt or cuDNN if its plans call those.
//!
//! [`Gpu`] is the driver that a generated table takes:
//!
//! ```no_run
//! # fn main() -> Result<(), pretune::DriverError> {
//! let context = pretune_cuda::open_context(0)?;
//! let gpu = pretune_cuda::Gpu::new(&context)?;
//! # Ok(()) }
//! ```

#[cfg(feature = "measure")]
mod backend;
mod buffers;
mod constants;
mod executable;
mod gpu;
mod kernel;
mod launch;
mod library;
#[cfg(any(feature = "libraries", feature = "nvrtc"))]
mod locate;
mod module;
#[cfg(feature = "nvrtc")]
pub mod nvcc;
#[cfg(feature = "nvrtc")]
pub mod nvrtc;
mod parameters;
#[cfg(feature = "libraries")]
mod routine;
mod stream;

#[cfg(feature = "measure")]
pub use backend::GpuBackend;
pub use buffers::Holds;
/// The version of `cudarc` whose contexts, streams and buffers [`Gpu`] works with.
pub use cudarc;
pub use executable::Loaded;
pub use gpu::{Gpu, count_gpus, open_context};
pub use kernel::LoadedKernel;
#[cfg(feature = "libraries")]
pub use routine::{LoadedRoutine, release, require};
