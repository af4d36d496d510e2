//! What runs on a GPU, as plain data. Nothing here needs CUDA.

use crate::library::Routine;
use crate::{Code, Device, Type};

/// What a plan for a GPU runs.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Executable<'a> {
    /// A kernel that the table embeds.
    Kernel(Kernel<'a>),
    /// A call of a library.
    Routine(Routine<'a>),
}

impl Code for Executable<'_> {
    fn runs_on(&self, device: &Device) -> bool {
        match self {
            Self::Kernel(kernel) => kernel.runs_on(device),
            Self::Routine(_) => matches!(device, Device::Cuda(_)),
        }
    }
}

/// The architecture that an image was built for, as in [`Gpu::arch`](crate::Gpu::arch).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Target {
    /// Machine code, which also runs on later minor versions of the same generation.
    Cubin(u32),
    /// Machine code that runs on this exact architecture only, as for `sm_90a`.
    Specific(u32),
    /// PTX, which the driver compiles for this architecture or any later one.
    Ptx(u32),
    /// Machine code with the instructions of a family, as for `sm_100f`. It also runs on the family's later
    /// members.
    Family(u32),
}

impl Target {
    /// Returns the target of a cubin that another compiler built for this architecture. From `sm_90` on, it may use
    /// instructions that no other has.
    #[doc(hidden)]
    pub const fn of_foreign_cubin(arch: u32) -> Self {
        if arch >= 90 { Self::Specific(arch) } else { Self::Cubin(arch) }
    }

    /// Returns the architecture that the image was built for.
    pub const fn arch(self) -> u32 {
        let (Self::Cubin(arch) | Self::Specific(arch) | Self::Ptx(arch) | Self::Family(arch)) = self;
        arch
    }

    /// Whether the image runs on a GPU of the architecture `gpu`.
    #[doc(hidden)]
    pub const fn supports(self, gpu: u32) -> bool {
        match self {
            Self::Cubin(arch) => arch / 10 == gpu / 10 && arch <= gpu,
            Self::Specific(arch) => arch == gpu,
            Self::Ptx(arch) => arch <= gpu,
            // A family is a major version, except that 10.1 is one of its own, which CUDA 13 renamed to 11.0.
            Self::Family(arch) => Self::Cubin(arch).supports(gpu) && (arch == 101) == (gpu == 101),
        }
    }

    /// Returns the oldest driver that can load what a compiler of the given version builds for this target.
    ///
    /// Machine code loads on any driver of the same major version, but PTX needs a driver as new as the
    /// compiler.
    #[doc(hidden)]
    pub const fn oldest_driver(self, compiler: CudaVersion) -> CudaVersion {
        if matches!(self, Self::Ptx(_)) { compiler } else { (compiler.0, 0) }
    }
}

impl Code for Target {
    fn runs_on(&self, device: &Device) -> bool {
        matches!(device, Device::Cuda(gpu) if self.supports(gpu.arch))
    }
}

/// The most bytes that a kernel's parameters take together, on any GPU and driver.
#[doc(hidden)]
pub const MAX_PARAMETER_BYTES: usize = 4096;

/// A version of CUDA, as its major and minor number. A driver's version is the newest CUDA that it supports.
pub type CudaVersion = (u32, u32);

/// A parameter of a kernel: one of the op's arguments, a struct of several, a tensor map, or zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter<'a> {
    /// The size of the parameter in bytes.
    pub bytes: usize,
    /// For each of the op's arguments in the parameter, the argument's index and its offset in bytes.
    pub fields: &'a [(usize, usize)],
    /// The tensor map that is encoded into the parameter at each launch, if it is one.
    pub tensor_map: Option<TensorMap>,
}

/// A `CUtensorMap` for tiled copies, in terms of the arguments of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMap {
    /// The index of the buffer among the arguments.
    pub buffer: usize,
    /// The type of the elements.
    pub of: Type,
    /// The span of the swizzle in shared memory: 32, 64 or 128 bytes, or 0 for none.
    pub swizzle_bytes: u32,
    /// Whether elements outside the tensor are read as NaN, and not as zero.
    pub nan_padding: bool,
    rank: usize,
    axes: [TensorAxis; Self::MAX_RANK],
}

/// One axis of a [`TensorMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorAxis {
    /// The index of the scalar argument that holds the tensor's size along this axis.
    pub size: usize,
    /// The index of the scalar argument that holds the stride, in elements.
    pub stride: usize,
    /// The number of elements that one copy takes along this axis.
    pub tile: u32,
}

impl TensorMap {
    /// The most axes that a tensor map has.
    pub const MAX_RANK: usize = 5;
    /// The size of an encoded map.
    pub const BYTES: usize = 128;

    /// Makes a map from the [`size`, `stride` and `tile`](TensorAxis) of up to five axes, with the contiguous one last.
    #[doc(hidden)]
    pub const fn new(
        buffer: usize,
        of: Type,
        given: &[(usize, usize, u32)],
        swizzle_bytes: u32,
        nan_padding: bool,
    ) -> Self {
        let (mut axes, mut rank) = ([TensorAxis { size: 0, stride: 0, tile: 0 }; Self::MAX_RANK], 0);
        while rank < given.len() && rank < Self::MAX_RANK {
            let (size, stride, tile) = given[rank];
            axes[rank] = TensorAxis { size, stride, tile };
            rank += 1;
        }
        Self { buffer, of, swizzle_bytes, nan_padding, rank, axes }
    }

    /// Returns the axes, with the contiguous one last.
    pub fn axes(&self) -> &[TensorAxis] {
        &self.axes[..self.rank]
    }
}

#[doc(hidden)]
impl<'a> Parameter<'a> {
    /// Makes a parameter of `bytes` bytes that holds the given arguments.
    pub const fn new(bytes: usize, fields: &'a [(usize, usize)]) -> Self {
        Self { bytes, fields, tensor_map: None }
    }

    /// Makes a parameter that holds a tensor map.
    pub const fn of_tensor_map(map: TensorMap) -> Self {
        Self { bytes: TensorMap::BYTES, fields: &[], tensor_map: Some(map) }
    }
}

/// A kernel within a cubin or PTX image.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Kernel<'a> {
    /// The file that the compiler wrote.
    pub image: &'a [u8],
    /// The architecture that the image was built for.
    pub target: Target,
    /// The oldest driver that can load the image.
    pub oldest_driver: CudaVersion,
    /// The kernel's mangled name.
    pub symbol: &'a str,
    /// The kernel's parameters, in order.
    pub parameters: &'a [Parameter<'a>],
    /// `__constant__` variables, each with the index of the buffer that is copied into it.
    pub constants: &'a [(&'a str, usize)],
}

impl Code for Kernel<'_> {
    fn runs_on(&self, device: &Device) -> bool {
        self.target.runs_on(device)
    }
}
