//! A compiled CUDA kernel as plain data. Nothing here needs CUDA.

use crate::{Code, Device};

/// The architecture that an image was built for, as in [`Gpu::arch`](crate::Gpu::arch).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Machine code, which also runs on later minor versions of the same generation.
    Cubin(u32),
    /// PTX, which the driver compiles for this architecture or any later one.
    Ptx(u32),
}

impl Code for Target {
    fn runs_on(&self, device: &Device) -> bool {
        let Device::Cuda(gpu) = device else { return false };
        match *self {
            Self::Cubin(arch) => arch / 10 == gpu.arch / 10 && arch <= gpu.arch,
            Self::Ptx(arch) => arch <= gpu.arch,
        }
    }
}

/// A kernel within a cubin or PTX image.
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    /// The file that the compiler wrote.
    pub image: &'a [u8],
    /// What it was built for.
    pub target: Target,
    /// The kernel's mangled name.
    pub symbol: &'a str,
    /// For each of the kernel's parameters, the place of an argument of the op.
    pub parameters: &'a [usize],
    /// `__constant__` variables, each with the place of the buffer that is copied into it.
    pub constants: &'a [(&'a str, usize)],
}

impl Code for Kernel<'_> {
    fn runs_on(&self, device: &Device) -> bool {
        self.target.runs_on(device)
    }
}
