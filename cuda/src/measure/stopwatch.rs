//! Times work on the GPU with none of the host's overhead in it.
//!
//! A blocking kernel (`hold` in `bench.cu`) stalls the stream while the host queues an event, the work and
//! another event. The work is a graph, since launches that are queued one by one leave gaps of about 1 µs,
//! and a graph does not.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cudarc::driver::sys;
use libloading::Symbol;
use pretune::{DriverError, DriverErrorKind, Geometry};

use super::graph::{DriverHandle, Graph};
use super::kernels::HelperKernel;
use crate::driver::api::{self, Result, check, query};
use crate::driver::stream::Stream;

const DOING: &str = "timing";
/// The blocking kernel times out after this long, so that nothing can deadlock behind it.
const BLOCKER_TIMEOUT: Duration = Duration::from_millis(250);
const ATTEMPTS: usize = 3;

/// The signature of `cuEventElapsedTime`. cudarc binds a newer version, which drivers before CUDA 12.8 lack.
type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;

pub struct Stopwatch {
    start: DriverHandle<sys::CUevent_st>,
    stop: DriverHandle<sys::CUevent_st>,
    /// Two words of mapped host memory. The host writes the first to release the blocking kernel, which
    /// writes the second if it times out.
    flags: DriverHandle<std::ffi::c_void>,
    /// The latest ticket. Each replay writes a new number to the flags, so they never need clearing.
    tickets: Cell<u64>,
    /// The graph of the last sample. Building one takes the host longer than the GPU takes to run it.
    last_graph: Cell<Option<Graph>>,
    /// The fixed cost of a sample, which is subtracted from each time.
    overhead: Duration,
    elapsed_time: Symbol<'static, ElapsedTime>,
}

impl Stopwatch {
    pub fn new() -> Result<Self> {
        // SAFETY: the pointer is valid for the call.
        let event = || DriverHandle::new(|out| unsafe { sys::cuEventCreate(out, 0) }, sys::cuEventDestroy_v2);
        // SAFETY: the pointer is valid for the call.
        let flags = DriverHandle::new(
            |out| unsafe { sys::cuMemHostAlloc(out, 16, sys::CU_MEMHOSTALLOC_DEVICEMAP) },
            sys::cuMemFreeHost,
        )?;
        // SAFETY: these are the 16 bytes just allocated.
        unsafe { flags.0.write_bytes(0, 16) };
        // SAFETY: this is the function's signature in `cuda.h`.
        let elapsed_time = unsafe { api::driver()?.get("cuEventElapsedTime") }
            .map_err(|error| DriverError::new(DriverErrorKind::Unavailable, error.to_string()))?;
        Ok(Self {
            start: event()?,
            stop: event()?,
            flags,
            tickets: Cell::new(0),
            last_graph: Cell::new(None),
            overhead: Duration::ZERO,
            elapsed_time,
        })
    }

    /// Measures the fixed cost of a sample, about 2 µs, by comparing one launch of an idle kernel with nine.
    ///
    /// Long batches would hide that cost, but in-place and flushed buffers allow only short batches.
    pub fn calibrate(
        &mut self,
        stream: &Stream,
        blocker: &HelperKernel,
        idle: &dyn Fn() -> Result,
    ) -> Result {
        idle()?;
        let least = |launches| {
            let mut queue = || (0..launches).try_for_each(|_| idle());
            (0..5).try_fold(Duration::MAX, |least, _| {
                self.time(stream, blocker, &mut queue).map(|time| time.min(least))
            })
        };
        let (one, nine) = (least(1)?, least(9)?);
        self.overhead = one.saturating_sub(nine.saturating_sub(one) / 8);
        Ok(())
    }

    /// Captures the work that `queue` puts on the stream, and times it.
    pub fn time(
        &self,
        stream: &Stream,
        blocker: &HelperKernel,
        queue: &mut dyn FnMut() -> Result,
    ) -> Result<Duration> {
        self.last_graph.set(None);
        self.time_graph(stream, blocker, Graph::capture(stream, queue)?)
    }

    /// Times the last sample's graph again, or returns `None` if there is no such graph. The code and the
    /// buffers that the graph uses must still be alive.
    pub fn time_again(&self, stream: &Stream, blocker: &HelperKernel) -> Option<Result<Duration>> {
        self.last_graph.take().map(|graph| self.time_graph(stream, blocker, graph))
    }

    fn time_graph(&self, stream: &Stream, blocker: &HelperKernel, graph: Graph) -> Result<Duration> {
        for _ in 0..ATTEMPTS {
            if let Some(time) = self.replay(stream, blocker, &graph)? {
                self.last_graph.set(Some(graph));
                return Ok(time.saturating_sub(self.overhead).max(time / 8));
            }
        }
        let message = "the host cannot queue work ahead of the GPU; unset CUDA_LAUNCH_BLOCKING, and detach any profiler";
        Err(DriverError::new(DriverErrorKind::Other, message))
    }

    /// Times one launch of a graph. Returns `None` if the blocking kernel timed out, since the time may then
    /// include the host's delay.
    fn replay(&self, stream: &Stream, blocker: &HelperKernel, graph: &Graph) -> Result<Option<Duration>> {
        // SAFETY: the memory is ours, aligned, and only ever used atomically.
        let [release, timed_out] = unsafe { &*self.flags.0.cast::<[AtomicU64; 2]>() };
        let ticket = self.tickets.get() + 1;
        self.tickets.set(ticket);

        let words = [self.flags.0.addr() as u64, ticket, BLOCKER_TIMEOUT.as_nanos() as u64];
        // SAFETY: all handles are live. Under unified addressing, the flags have the same address on the GPU.
        let queued = unsafe {
            blocker.launch(Geometry::SERIAL, &words, stream.borrow())?;
            [
                sys::cuEventRecord(self.start.0, stream.0),
                graph.queue(stream),
                sys::cuEventRecord(self.stop.0, stream.0),
            ]
        };
        release.store(ticket, Ordering::SeqCst);
        stream.synchronize()?;
        queued.into_iter().try_for_each(|code| check(code, DOING))?;

        // SAFETY: both events were recorded, and the pointer is valid for the call.
        let millis = query(0.0, DOING, |out| unsafe { (self.elapsed_time)(out, self.start.0, self.stop.0) })?;
        let time = Duration::try_from_secs_f64(f64::from(millis) / 1e3).unwrap_or_default();
        Ok((timed_out.load(Ordering::SeqCst) != ticket).then_some(time))
    }
}
