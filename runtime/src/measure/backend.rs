//! The traits through which measuring uses a device.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::values::bits;
use super::{Allowance, Distribution, Mismatches, Outliers, Survey};
use crate::driver::{Driver, RawStream};
use crate::{DriverError, Type};

type Result<T = ()> = std::result::Result<T, DriverError>;

/// The byte that fills an output before a second run of the reference, to show which elements that leaves
/// unwritten.
pub const TRACER: u8 = 0x6d;
/// The mark of an element outside the written box. It holds for any data.
pub(super) const OUTSIDE: u8 = 1;
/// The mark of an element that the reference did not write on the current data.
const UNTOUCHED: u8 = 2;

/// A device's memory and stopwatch. Operations take effect in the order of the calls.
///
/// # Errors
/// Every method passes on the device's failures, those of earlier launches included.
#[allow(clippy::missing_errors_doc)]
pub trait Backend: Sized {
    /// Whether the device's memory is the CPU's.
    const IS_HOST: bool;
    /// The most launches in one sample.
    const MAX_BATCH: usize;

    /// Returns the stream on which candidates must launch.
    fn stream(&self) -> RawStream<'_>;
    /// Returns the size of the last-level cache.
    fn cache_bytes(&self) -> usize;

    /// Allocates memory that is aligned to 256 bytes.
    fn allocate(&self, bytes: usize) -> Result<Allocation<Self>>;
    /// Copies from the host, as many bytes as both sides have.
    fn write(&self, to: Span<'_, Self>, from: &[u8]) -> Result;
    /// Copies to the host, as many bytes as both sides have.
    fn read(&self, to: &mut [u8], from: Span<'_, Self>) -> Result;
    /// Copies within the device, as many bytes as both sides have.
    fn copy(&self, to: Span<'_, Self>, from: Span<'_, Self>) -> Result;
    /// Sets every byte of a region.
    fn set(&self, region: Span<'_, Self>, byte: u8) -> Result;

    /// Sets element `i` to [`Distribution::draw`] of `seed` and `i`.
    fn fill(&self, region: Span<'_, Self>, of: Type, values: Distribution, seed: u64) -> Result;
    /// Writes outliers into the first and the last element of each row.
    fn write_outliers(&self, region: Span<'_, Self>, of: Type, outliers: Outliers) -> Result;
    /// Fills with `byte` the memory that the next kernel inherits from earlier kernels, so that reading it
    /// before writing it gives a wrong output.
    fn leave_residue(&self, byte: u8, residue: Residue) -> Result;
    /// Delays some threads of the next kernel, so that a missing barrier shows. Each `turn` picks other
    /// threads.
    fn delay_some_threads(&self, _turn: usize) -> Result {
        Ok(())
    }
    /// Summarises the values of a region's elements.
    fn survey(&self, region: Span<'_, Self>, of: Type) -> Result<Survey>;
    /// Finds the elements that fail [`Allowance::admits`].
    fn compare(
        &self,
        got: Span<'_, Self>,
        expected: Span<'_, Self>,
        of: Type,
        allowance: Allowance,
    ) -> Result<Option<Mismatches>>;
    /// Whether both regions of each pair hold the same elements. A device may answer for all pairs at once.
    fn are_equal(&self, pairs: &[([Span<'_, Self>; 2], Type)]) -> Result<bool> {
        pairs.iter().try_fold(true, |so_far, &([got, expected], of)| {
            Ok(so_far && self.compare(got, expected, of, Allowance::EXACT)?.is_none())
        })
    }

    /// Returns the index of the first marked element that a run has changed. `regions` are the output, its
    /// initial contents, and a byte for each element that is not zero if the element is marked.
    fn first_change(&self, regions: [Span<'_, Self>; 3], of: Type) -> Result<Option<usize>> {
        let [got, initial, marks] = regions.map(|region| download(self, region));
        let (got, initial) = (got?, initial?);
        let pairs = got.chunks_exact(of.size()).zip(initial.chunks_exact(of.size()));
        Ok(pairs.zip(marks?).position(|((got, initial), mark)| mark != 0 && got != initial))
    }

    /// Confines the reference's output to its written region, updates the marks, and surveys the elements
    /// that the reference changed. `regions` are that output, its initial contents, and a mark for each
    /// element.
    ///
    /// An element that is marked 1, as outside the region, gets its initial value back. An element that is
    /// unchanged, and still holds [`TRACER`] in `trace`, is marked 2. Any other mark becomes 0.
    fn confine(
        &self,
        regions: [Span<'_, Self>; 3],
        trace: Option<Span<'_, Self>>,
        of: Type,
    ) -> Result<Survey> {
        let [after, before, marks] = regions.map(|region| download(self, region));
        let (mut after, before, mut marks) = (after?, before?, marks?);
        let trace = trace.map(|trace| download(self, trace)).transpose()?.unwrap_or_default();
        let (mut survey, mut trace) = (Survey::default(), trace.chunks_exact(of.size()));
        let elements = after.chunks_exact_mut(of.size()).zip(before.chunks_exact(of.size()));
        for ((after, before), mark) in elements.zip(&mut marks) {
            let is_untouched = trace.next().is_some_and(|element| element.iter().all(|&byte| byte == TRACER));
            if *mark == OUTSIDE {
                after.copy_from_slice(before);
            } else if after == before {
                *mark = if is_untouched { UNTOUCHED } else { 0 };
            } else {
                *mark = 0;
                survey.add(of.to_f64(bits(after)));
            }
        }
        self.write(regions[0], &after)?;
        self.write(regions[2], &marks).map(|()| survey)
    }

    /// Returns a checksum of a region. This reads every byte, and so brings the region into the cache.
    fn digest(&self, region: Span<'_, Self>) -> Result<u64>;

    /// Returns the time that the device spends on the work that `queue` gives it.
    fn time(&self, queue: &mut dyn FnMut() -> Result) -> Result<Duration>;

    /// Times exactly the work that was timed last. The device may replay what it kept, without calling
    /// `queue`.
    fn time_again(&self, queue: &mut dyn FnMut() -> Result) -> Result<Duration> {
        self.time(queue)
    }

    /// Returns a running total of the time that [`Backend::time`] would count, but that the system gave to other
    /// threads. It stays zero for a device with a clock of its own.
    fn time_preempted(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns the disturbances in the [conditions](Backend::conditions). A device may read them faster on
    /// their own.
    fn disturbances(&self) -> Vec<Disturbance> {
        self.conditions().disturbances
    }

    /// Returns the state of the device, as far as it can be read.
    fn conditions(&self) -> Conditions {
        Conditions::default()
    }
}

/// Which of the memory that kernels inherit is to be filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residue {
    /// Shared memory, which takes microseconds.
    OnChip,
    /// The threads' local memory as well, which can be hundreds of megabytes.
    Everywhere,
}

/// A driver whose device can be measured on while the program uses it.
pub trait Testbed: Driver {
    /// The device's memory and stopwatch.
    type Backend: Backend;

    /// Whether the stream is being captured into a graph, which tuning would break.
    fn is_capturing(&self, stream: RawStream<'_>) -> bool;

    /// Returns once the work on a stream is done.
    ///
    /// # Errors
    /// If the driver fails.
    fn wait_for(&self, stream: RawStream<'_>) -> Result;

    /// Readies a thread that the live tuner has started for work on this device.
    ///
    /// # Errors
    /// If the driver fails.
    fn adopt_thread(&self) -> Result;

    /// Makes a backend with its own stream, which waits for no other stream and breaks no capture.
    ///
    /// # Errors
    /// If the driver fails.
    fn backend(&self) -> Result<Self::Backend>;

    /// Returns a driver for live tuning, which shares no library handle with the program's launches.
    fn for_trials(driver: &Arc<Self>) -> Arc<Self> {
        driver.clone()
    }
}

/// A condition of the device that makes a sample unreliable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Disturbance {
    /// The clocks were lowered to keep within the power limit.
    PowerCap,
    /// The clocks were lowered by heat or by the power supply.
    Throttled,
    /// Another process has a context on the device.
    OtherProcess,
}

/// The state of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Conditions {
    pub core_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    pub power_limit_watts: Option<u32>,
    pub disturbances: Vec<Disturbance>,
}

/// Memory of backend `B`, freed on drop.
pub struct Allocation<B> {
    address: u64,
    bytes: usize,
    _owner: Box<dyn Any>,
    backend: PhantomData<fn(&B)>,
}

impl<B> Allocation<B> {
    /// Wraps memory that is freed when `owner` is dropped.
    ///
    /// # Safety
    /// `address` must point to `bytes` bytes of `B`'s memory for as long as `owner` lives.
    pub unsafe fn new(address: u64, bytes: usize, owner: impl Any) -> Self {
        Self { address, bytes, _owner: Box::new(owner), backend: PhantomData }
    }

    /// Returns the whole allocation as a span.
    pub fn all(&self) -> Span<'_, B> {
        Span { address: self.address, bytes: self.bytes, owner: PhantomData }
    }
}

/// A part of an [`Allocation`].
pub struct Span<'a, B> {
    address: u64,
    bytes: usize,
    owner: PhantomData<&'a Allocation<B>>,
}

impl<B> Span<'_, B> {
    /// Returns the address at which the span starts.
    pub fn address(self) -> u64 {
        self.address
    }

    /// Returns the span's size in bytes.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// Returns up to `bytes` bytes of the span, from `offset` on.
    #[must_use]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        let offset = offset.min(self.bytes);
        Self { address: self.address + offset as u64, bytes: bytes.min(self.bytes - offset), ..self }
    }
}

impl<B> Clone for Span<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Span<'_, B> {}

/// Copies a region's bytes to the host.
pub(super) fn download<B: Backend>(backend: &B, region: Span<'_, B>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.bytes()];
    backend.read(&mut bytes, region).map(|()| bytes)
}
