//! Implements the [`Backend`] of `pretune::measure` on a GPU: memory, checks and timing.

mod graph;
mod kernels;
mod nvml;
mod stopwatch;

#[cfg(feature = "libraries")]
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys;
use pretune::Type;
use pretune::driver::RawStream;
use pretune::measure::{
    Allocation, Allowance, Backend, Conditions, Distribution, Disturbance, Mismatches, Outliers, Residue,
    Span, Survey, TRACER, Testbed,
};

use self::graph::Graph;
#[cfg(feature = "libraries")]
pub(crate) use self::kernels::{HelperKernel, kind_of};
use self::kernels::{HelperKernels, describe, linear_geometry};
use self::nvml::Monitor;
use self::stopwatch::Stopwatch;
use crate::driver::Gpu;
use crate::driver::api::{Result, check, query};
use crate::driver::capture::{RelaxedCapture, outside_capture};
use crate::driver::stream::{self, Stream};

/// The number of words that `gather` in `bench.cu` writes: the exponents, the count and the two ends of the
/// range.
const SURVEY_WORDS: usize = Survey::EXPONENTS + 3;
/// The most stack that a call of `dirty_frames` in `bench.cu` takes, in bytes.
const FRAME_BYTES: usize = 1024;
/// The most stack frames that are filled. Deeper local memory is skipped, since each frame takes hundreds of
/// megabytes over all threads.
const MOST_FRAMES: usize = 16;
/// The number of warp schedulers in a multiprocessor.
const SCHEDULERS: u32 = 4;
/// The number of cycles that `hog_scheduler` runs for, which is about 30 µs.
const HOG_CYCLES: u64 = 60_000;

/// A GPU as a [`Backend`], with a stream of its own. Its context must stay current on the thread.
pub struct GpuBackend {
    stopwatch: Stopwatch,
    /// Each way to launch `hog_scheduler`.
    ///
    /// They are graphs because plain launches that take turns between two streams slow the whole context down for good. On an
    /// H200, every kernel of a graph then takes 0.2 to 0.3 µs longer, which would skew all later times.
    hogs: Vec<Graph>,
    kernels: HelperKernels,
    /// The buffer that the kernels add their results to.
    totals: Allocation<Self>,
    stream: Stream,
    /// The stream for kernels that run at the same time as the kernel under test.
    side_stream: Stream,
    monitor: Option<Monitor>,
    _relaxed: RelaxedCapture,
    /// This field must be dropped last, since it may be what keeps the other fields' context alive.
    gpu: Gpu,
}

struct DeviceMemory {
    address: u64,
    _context: Gpu,
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this address, and freeing waits for the work that uses it.
        outside_capture(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

fn allocate(gpu: &Gpu, bytes: usize) -> Result<Allocation<GpuBackend>> {
    gpu.require_current()?;
    let doing = format!("allocating {bytes} bytes");
    // SAFETY: the pointer is valid for the call.
    let address = query(0, &doing, |out| unsafe { sys::cuMemAlloc_v2(out, bytes.max(1)) })?;
    // SAFETY: the owner frees these bytes only when it is dropped.
    Ok(unsafe { Allocation::new(address, bytes, DeviceMemory { address, _context: gpu.clone() }) })
}

impl GpuBackend {
    /// Makes a backend that does not monitor the card's state.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let _relaxed = RelaxedCapture::new();
        let (kernels, stream, mut stopwatch) = (HelperKernels::new(gpu)?, Stream::new()?, Stopwatch::new()?);
        // SAFETY: with a length of zero, the kernel writes nothing.
        let idle = || unsafe { kernels.fill.launch_over(0, &[0; 9], stream.borrow()) };
        stopwatch.calibrate(&stream, &kernels.hold, &idle)?;
        let totals = allocate(gpu, 8 * SURVEY_WORDS)?;
        let hog = |turn: u32| {
            let geometry = linear_geometry(gpu.identity().multiprocessors, 512 << (turn / SCHEDULERS));
            let words = [u64::from(turn % SCHEDULERS), HOG_CYCLES];
            // SAFETY: the kernel touches no memory.
            Graph::capture(&stream, &mut || unsafe {
                kernels.hog_scheduler.launch(geometry, &words, stream.borrow())
            })
        };
        let hogs = (0..2 * SCHEDULERS).map(hog).collect::<Result<_>>()?;
        let (side_stream, gpu) = (Stream::new()?, gpu.clone());
        Ok(Self { stopwatch, hogs, kernels, totals, stream, side_stream, monitor: None, _relaxed, gpu })
    }

    /// Makes a backend that reads clocks, throttling and other processes from NVML, if that is installed.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn monitored(gpu: &Gpu) -> Result<Self> {
        Ok(Self { monitor: Monitor::new(&gpu.bus_id()?), ..Self::new(gpu)? })
    }

    /// Zeroes `totals`, launches a kernel once for each of `runs`, and returns the first `N` totals. A run is
    /// a number of items, and the kernel's parameters after the first, which is `totals`.
    fn total<const N: usize>(
        &self,
        kernel: &kernels::HelperKernel,
        runs: &[(usize, &[u64])],
    ) -> Result<[u64; N]> {
        let totals = self.totals.all().part(0, 8 * N);
        self.set(totals, 0)?;
        for &(items, words) in runs {
            // SAFETY: the words come from live regions, and `totals` has room for any kernel's sums.
            unsafe {
                kernel.launch_over(items, &[&[totals.address()], words].concat(), self.stream.borrow())
            }?;
        }
        let mut bytes = [[0; 8]; N];
        self.read(bytes.as_flattened_mut(), totals)?;
        Ok(bytes.map(u64::from_le_bytes))
    }
}

/// Returns the number of items and the parameters for a run of `compare` in `bench.cu`.
fn comparison(
    [got, expected]: [Span<'_, GpuBackend>; 2],
    of: Type,
    allowance: Allowance,
) -> (usize, Vec<u64>) {
    let (bytes, Allowance { tolerance, typical }) = (got.bytes().min(expected.bytes()), allowance);
    let bounds =
        [tolerance.absolute, tolerance.relative, typical, allowance.unsampled_bound()].map(f64::to_bits);
    (bytes / 16, [&[got.address(), expected.address()][..], &describe(bytes, of), &bounds].concat())
}

fn survey_from(totals: [u64; SURVEY_WORDS]) -> Survey {
    let [exponents @ .., count, greatest, greatest_negated] = totals;
    let value = |sorted: u64| f64::from_bits(if sorted >> 63 == 1 { sorted ^ 1 << 63 } else { !sorted });
    let range = (greatest != 0).then(|| (-value(greatest_negated), value(greatest)));
    Survey { count, range, exponents: Box::new(exponents) }
}

impl Backend for GpuBackend {
    const IS_HOST: bool = false;
    /// Building a graph costs the host about 8 µs a launch.
    const MAX_BATCH: usize = 256;

    fn stream(&self) -> RawStream<'_> {
        self.stream.borrow()
    }

    fn cache_bytes(&self) -> usize {
        self.gpu.identity().cache_kib as usize * 1024
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation<Self>> {
        allocate(&self.gpu, bytes)
    }

    fn write(&self, to: Span<'_, Self>, from: &[u8]) -> Result {
        let bytes = from.len().min(to.bytes());
        // SAFETY: both sides have this many bytes, and the copy is waited for.
        let code =
            unsafe { sys::cuMemcpyHtoDAsync_v2(to.address(), from.as_ptr().cast(), bytes, self.stream.0) };
        check(code, "uploading")?;
        self.stream.synchronize()
    }

    fn read(&self, to: &mut [u8], from: Span<'_, Self>) -> Result {
        let bytes = from.bytes().min(to.len());
        // SAFETY: both sides have this many bytes, and the copy is waited for.
        let code = unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from.address(), bytes, self.stream.0)
        };
        self.stream.synchronize().and(check(code, "downloading"))
    }

    fn copy(&self, to: Span<'_, Self>, from: Span<'_, Self>) -> Result {
        let bytes = from.bytes().min(to.bytes());
        // SAFETY: both sides have this many bytes.
        let code = unsafe { sys::cuMemcpyDtoDAsync_v2(to.address(), from.address(), bytes, self.stream.0) };
        check(code, "copying")
    }

    fn set(&self, region: Span<'_, Self>, byte: u8) -> Result {
        // SAFETY: the region has this many bytes.
        let code = unsafe { sys::cuMemsetD8Async(region.address(), byte, region.bytes(), self.stream.0) };
        check(code, "setting bytes")
    }

    fn fill(&self, region: Span<'_, Self>, of: Type, values: Distribution, seed: u64) -> Result {
        let [len, kind, size] = describe(region.bytes(), of);
        let [low, count, width, jitter] = match values {
            Distribution::Bits { low, count } => [low, count.max(1), 0, 0],
            Distribution::Floats { low, width, jitter } => {
                [low.to_bits(), 0, width.to_bits(), jitter.to_bits()]
            }
        };
        let words = [region.address(), len, kind, size, seed, low, count, width, jitter];
        // SAFETY: the region has `len` elements of this size.
        unsafe { self.kernels.fill.launch_over(len as usize, &words, self.stream.borrow()) }
    }

    fn write_outliers(&self, region: Span<'_, Self>, of: Type, outliers: Outliers) -> Result {
        let Outliers { row_len, first, last } = outliers;
        let rows = region.bytes() / of.size() / row_len;
        let words = [region.address(), rows as u64, row_len as u64, of.size() as u64, first, last];
        // SAFETY: the region has this many whole rows.
        unsafe { self.kernels.plant.launch_over(rows, &words, self.stream.borrow()) }
    }

    fn leave_residue(&self, byte: u8, residue: Residue) -> Result {
        let (word, stream) = (u64::from_ne_bytes([byte; 8]), self.stream.borrow());
        if residue == Residue::Everywhere {
            // The driver raises this limit for each kernel that needs more, and never lowers it.
            let limit = sys::CUlimit::CU_LIMIT_STACK_SIZE;
            // SAFETY: the pointer is valid for the call.
            let stack =
                query(0, "asking for the stack's size", |out| unsafe { sys::cuCtxGetLimit(out, limit) })?;
            let more_frames = (stack / FRAME_BYTES).clamp(1, MOST_FRAMES) - 1;
            // SAFETY: the kernel writes only its own stack, and stays within the limit.
            unsafe { self.kernels.dirty_local.launch_over(usize::MAX, &[word, more_frames as u64], stream) }?;
        }
        let mut geometry = linear_geometry(2 * self.gpu.identity().multiprocessors, 1024);
        geometry.shared_bytes = self.gpu.max_shared_bytes;
        let words = [word, u64::from(geometry.shared_bytes) / 8];
        // SAFETY: the kernel writes only the shared memory that it is launched with.
        unsafe { self.kernels.dirty_shared.launch(geometry, &words, stream) }
    }

    fn delay_some_threads(&self, turn: usize) -> Result {
        // `hog_scheduler` must start before the kernel under test, and must still be running when that kernel
        // starts.
        self.side_stream.synchronize().and_then(|()| self.stream.synchronize())?;
        // SAFETY: the graph's only kernel is in `self.kernels`, and touches no memory.
        check(unsafe { self.hogs[turn % self.hogs.len()].queue(&self.side_stream) }, "delaying threads")
    }

    fn survey(&self, region: Span<'_, Self>, of: Type) -> Result<Survey> {
        let [len, kind, size] = describe(region.bytes(), of);
        self.total(&self.kernels.survey, &[(len as usize, &[region.address(), len, kind, size])])
            .map(survey_from)
    }

    fn confine(
        &self,
        regions: [Span<'_, Self>; 3],
        trace: Option<Span<'_, Self>>,
        of: Type,
    ) -> Result<Survey> {
        let [after, before, marks] = regions;
        let compared = [after, before].into_iter().chain(trace).map(Span::bytes);
        let bytes = compared.fold(marks.bytes() * of.size(), usize::min);
        let tracer = u64::from_ne_bytes([TRACER; 8]) >> (64 - 8 * of.size());
        let traced = [trace.map_or(0, Span::address), tracer];
        let words = [&regions.map(Span::address)[..], &traced, &describe(bytes, of)].concat();
        self.total(&self.kernels.confine, &[(bytes / of.size(), &words)]).map(survey_from)
    }

    fn compare(
        &self,
        got: Span<'_, Self>,
        expected: Span<'_, Self>,
        of: Type,
        allowance: Allowance,
    ) -> Result<Option<Mismatches>> {
        let (items, words) = comparison([got, expected], of, allowance);
        let [count, not_first] = self.total(&self.kernels.compare, &[(items, &words)])?;
        Ok((count > 0).then_some(Mismatches { first: !not_first as usize, count: count as usize }))
    }

    fn are_equal(&self, pairs: &[([Span<'_, Self>; 2], Type)]) -> Result<bool> {
        let runs = Vec::from_iter(pairs.iter().map(|&(pair, of)| comparison(pair, of, Allowance::EXACT)));
        let runs = Vec::from_iter(runs.iter().map(|(items, words)| (*items, &words[..])));
        self.total(&self.kernels.compare, &runs).map(|[count, _]| count == 0)
    }

    fn first_change(&self, [got, initial, marks]: [Span<'_, Self>; 3], of: Type) -> Result<Option<usize>> {
        let len = marks.bytes().min(got.bytes().min(initial.bytes()) / of.size());
        let words = [got.address(), initial.address(), marks.address(), len as u64, of.size() as u64];
        let [not_first] = self.total(&self.kernels.first_change, &[(len, &words)])?;
        Ok((not_first != 0).then_some(!not_first as usize))
    }

    fn digest(&self, region: Span<'_, Self>) -> Result<u64> {
        let words = [region.address(), region.bytes() as u64];
        self.total(&self.kernels.digest, &[(region.bytes() / 8, &words)]).map(|[digest]| digest)
    }

    fn time(&self, queue: &mut dyn FnMut() -> Result) -> Result<Duration> {
        self.stopwatch.time(&self.stream, &self.kernels.hold, queue)
    }

    fn time_again(&self, queue: &mut dyn FnMut() -> Result) -> Result<Duration> {
        self.stopwatch.time_again(&self.stream, &self.kernels.hold).unwrap_or_else(|| self.time(queue))
    }

    fn disturbances(&self) -> Vec<Disturbance> {
        self.monitor.as_ref().map(Monitor::disturbances).unwrap_or_default()
    }

    fn conditions(&self) -> Conditions {
        self.monitor.as_ref().map(Monitor::read).unwrap_or_default()
    }
}

impl Testbed for Gpu {
    type Backend = GpuBackend;

    fn is_capturing(&self, stream: RawStream<'_>) -> bool {
        crate::driver::capture::may_be_capturing(stream)
    }

    fn wait_for(&self, stream: RawStream<'_>) -> Result {
        self.require_current()?;
        outside_capture(|| stream::synchronize(stream.as_ptr().cast()))
    }

    fn adopt_thread(&self) -> Result {
        self.make_current()
    }

    fn backend(&self) -> Result<GpuBackend> {
        GpuBackend::new(self)
    }

    #[cfg(feature = "libraries")]
    fn for_trials(gpu: &Arc<Self>) -> Arc<Self> {
        let mut copy = Self::clone(gpu);
        copy.handles = Arc::default();
        copy.into()
    }
}
