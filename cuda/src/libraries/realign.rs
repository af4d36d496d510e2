//! Copies a small operand, such as a bias, into the workspace if a library cannot take it as it lies.

use cudarc::driver::sys;
use pretune::driver::RawStream;

use super::call::Workspace;
use crate::driver::api::{Result, check, unsupported};

/// The bytes of a small operand, which are some runs at equal distances. The default stands for no operand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    pub runs: usize,
    pub run_bytes: usize,
    /// The distance between runs in the caller's memory.
    pub pitch: usize,
    /// The distance that the library assumes.
    pub needed_pitch: usize,
}

impl Extent {
    pub fn contiguous(bytes: usize) -> Self {
        Self { runs: 1, run_bytes: bytes, pitch: bytes, needed_pitch: bytes }
    }

    /// Returns the workspace that a copy takes.
    pub fn room(self) -> usize {
        (self.runs * self.needed_pitch).next_multiple_of(256)
    }

    fn needs_a_copy(self, address: u64) -> bool {
        self.room() > 0 && (!address.is_multiple_of(16) || self.pitch != self.needed_pitch)
    }
}

/// Queues a copy of each operand that is not aligned to 16 bytes or not spaced as the library needs, and changes its address
/// to the copy's. Returns the rest of the workspace.
///
/// # Safety
/// Each address must have its extent behind it.
pub unsafe fn realign<'a>(
    operands: impl IntoIterator<Item = (&'a mut u64, Extent)>,
    workspace: Workspace,
    stream: RawStream<'_>,
) -> Result<Workspace> {
    relocate(operands, workspace, |to, from, extent| {
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: std::ptr::null(),
            srcDevice: from,
            srcArray: std::ptr::null_mut(),
            srcPitch: extent.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: std::ptr::null_mut(),
            dstDevice: to,
            dstArray: std::ptr::null_mut(),
            dstPitch: extent.needed_pitch,
            WidthInBytes: extent.run_bytes,
            Height: extent.runs,
        };
        // SAFETY: the caller guarantees the source's extent, and the workspace has room for the copy.
        let copied = unsafe { sys::cuMemcpy2DAsync_v2(&raw const copy, stream.as_ptr().cast()) };
        check(copied, "copying a bias or scales")
    })
}

/// Changes the addresses and returns the rest of the workspace as [`realign`] would, but copies nothing.
pub fn as_if_realigned<'a>(
    operands: impl IntoIterator<Item = (&'a mut u64, Extent)>,
    workspace: Workspace,
) -> Result<Workspace> {
    relocate(operands, workspace, |_, _, _| Ok(()))
}

fn relocate<'a>(
    operands: impl IntoIterator<Item = (&'a mut u64, Extent)>,
    mut workspace: Workspace,
    copy: impl Fn(u64, u64, Extent) -> Result,
) -> Result<Workspace> {
    for (address, extent) in operands.into_iter().filter(|(address, extent)| extent.needs_a_copy(**address)) {
        let message =
            "the library cannot take a bias or scales where they lie, and needs workspace for a copy";
        let left = workspace.bytes.checked_sub(extent.room()).ok_or_else(|| unsupported(message))?;
        copy(workspace.address, *address, extent)?;
        (*address, workspace) =
            (workspace.address, Workspace { address: workspace.address + extent.room() as u64, bytes: left });
    }
    Ok(workspace)
}
