//! Captures launches as a CUDA graph.

use std::ptr::null_mut;

use cudarc::driver::sys;

use crate::driver::api::{Result, check, query};
use crate::driver::stream::Stream;

const DOING: &str = "timing";

/// A handle of the CUDA driver, with the function that destroys it.
pub struct DriverHandle<T>(pub *mut T, unsafe fn(*mut T) -> sys::CUresult);

impl<T> DriverHandle<T> {
    pub fn new(
        make: impl FnOnce(*mut *mut T) -> sys::CUresult,
        destroy: unsafe fn(*mut T) -> sys::CUresult,
    ) -> Result<Self> {
        query(null_mut(), DOING, make).map(|raw| Self(raw, destroy))
    }
}

impl<T> Drop for DriverHandle<T> {
    fn drop(&mut self) {
        // SAFETY: this value owns the handle, and `new` paired it with this destructor.
        unsafe { self.1(self.0) };
    }
}

/// A graph that is ready to be launched.
pub struct Graph(DriverHandle<sys::CUgraphExec_st>);

impl Graph {
    /// Captures what `queue` puts on the stream, and uploads that graph to the device.
    pub fn capture(stream: &Stream, queue: &mut dyn FnMut() -> Result) -> Result<Self> {
        let relaxed = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: all handles are live, and the capture is ended whatever `queue` does.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(stream.0, relaxed), DOING)?;
            let queued = queue();
            let graph = DriverHandle::new(|out| sys::cuStreamEndCapture(stream.0, out), sys::cuGraphDestroy);
            let graph = queued.and(graph)?;
            let ready = DriverHandle::new(
                |out| sys::cuGraphInstantiateWithFlags(out, graph.0, 0),
                sys::cuGraphExecDestroy,
            )?;
            check(sys::cuGraphUpload(ready.0, stream.0), DOING).map(|()| Self(ready))
        }
    }

    /// Queues the graph on a stream.
    ///
    /// # Safety
    /// The code and the buffers that the graph uses must still be alive.
    pub unsafe fn queue(&self, stream: &Stream) -> sys::CUresult {
        // SAFETY: both handles are live, and the caller guarantees the rest.
        unsafe { sys::cuGraphLaunch(self.0.0, stream.0) }
    }
}
