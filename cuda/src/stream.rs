//! A stream of our own.

use cudarc::driver::sys;
use pretune::driver::RawStream;

#[cfg(any(feature = "libraries", feature = "measure"))]
use crate::library::Result;
use crate::library::query;

/// It does not wait for the default stream, nor that for it.
#[cfg(any(feature = "libraries", feature = "measure"))]
pub struct Stream(pub sys::CUstream);

/// Whether a stream is being captured. The question itself fails on the default stream while another is.
pub fn is_capturing(stream: RawStream<'_>) -> bool {
    let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is live, and the pointer is valid for the call.
    query(idle, "", |out| unsafe { sys::cuStreamIsCapturing(stream.as_ptr().cast(), out) }) != Ok(idle)
}

#[cfg(feature = "measure")]
pub fn synchronize(stream: sys::CUstream) -> Result {
    // SAFETY: the callers' streams are live.
    crate::library::check(unsafe { sys::cuStreamSynchronize(stream) }, "running a kernel")
}

#[cfg(any(feature = "libraries", feature = "measure"))]
impl Stream {
    pub fn new() -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is valid for the call.
        query(std::ptr::null_mut(), "making a stream", |out| unsafe { sys::cuStreamCreate(out, flags) })
            .map(Self)
    }

    pub fn borrow(&self) -> RawStream<'_> {
        // SAFETY: the borrow keeps the stream alive.
        unsafe { RawStream::new(self.0.cast()) }
    }

    #[cfg(feature = "measure")]
    pub fn synchronize(&self) -> Result {
        synchronize(self.0)
    }
}

#[cfg(any(feature = "libraries", feature = "measure"))]
impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and the driver lets its work finish.
        unsafe { sys::cuStreamDestroy_v2(self.0) };
    }
}
