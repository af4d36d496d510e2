//! The CPU's memory and stopwatch.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use super::preemption::time_in_run_queue;
use super::values::bits;
use super::{
    Allocation, Allowance, Backend, Distribution, Mismatches, Outliers, Residue, Span, Survey, Testbed, mix,
};
use crate::driver::RawStream;
use crate::host::Host;
use crate::{DriverError, DriverErrorKind, Type};

type Result<T = ()> = std::result::Result<T, DriverError>;

/// The CPU as a [`Backend`].
#[derive(Clone, Copy, Debug)]
pub struct HostBackend {
    cache_bytes: usize,
}

impl Default for HostBackend {
    /// Takes the size of the cache from Linux, and elsewhere assumes 32 MiB.
    fn default() -> Self {
        let size = |level| {
            let path = format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size");
            std::fs::read_to_string(path).ok()?.trim().strip_suffix('K')?.parse::<usize>().ok()
        };
        Self { cache_bytes: (0..8).filter_map(size).max().unwrap_or(32 << 10) << 10 }
    }
}

struct AlignedBlock(NonNull<u8>, Layout);

impl Drop for AlignedBlock {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this pointer for this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

fn pointer(region: Span<'_, HostBackend>) -> *mut u8 {
    ptr::with_exposed_provenance_mut(region.address() as usize)
}

/// Calls `read` with a region's bytes. Nothing may write them during that call.
fn with_bytes<T>(region: Span<'_, HostBackend>, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: the region is live and initialised, and a region cannot leave its thread.
    read(unsafe { std::slice::from_raw_parts(pointer(region), region.bytes()) })
}

fn elements(bytes: &[u8], of: Type) -> impl Iterator<Item = u64> {
    bytes.chunks_exact(of.size()).map(bits)
}

impl Backend for HostBackend {
    const IS_HOST: bool = true;
    const MAX_BATCH: usize = 4096;

    fn stream(&self) -> RawStream<'_> {
        RawStream::DEFAULT
    }

    fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation<Self>> {
        let exhausted =
            || DriverError::new(DriverErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes"));
        let layout = Layout::from_size_align(bytes.max(1), 256).map_err(|_| exhausted())?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(exhausted)?;
        // SAFETY: the block frees these bytes only when it is dropped.
        Ok(unsafe {
            Allocation::new(start.as_ptr().expose_provenance() as u64, bytes, AlignedBlock(start, layout))
        })
    }

    fn write(&self, to: Span<'_, Self>, from: &[u8]) -> Result {
        // SAFETY: both sides have this many bytes.
        unsafe { ptr::copy(from.as_ptr(), pointer(to), from.len().min(to.bytes())) };
        Ok(())
    }

    fn read(&self, to: &mut [u8], from: Span<'_, Self>) -> Result {
        with_bytes(from.part(0, to.len()), |bytes| to[..bytes.len()].copy_from_slice(bytes));
        Ok(())
    }

    fn copy(&self, to: Span<'_, Self>, from: Span<'_, Self>) -> Result {
        // SAFETY: both sides have this many bytes.
        unsafe { ptr::copy(pointer(from), pointer(to), from.bytes().min(to.bytes())) };
        Ok(())
    }

    fn set(&self, region: Span<'_, Self>, byte: u8) -> Result {
        // SAFETY: the region has this many bytes.
        unsafe { pointer(region).write_bytes(byte, region.bytes()) };
        Ok(())
    }

    fn fill(&self, region: Span<'_, Self>, of: Type, values: Distribution, seed: u64) -> Result {
        (0..region.bytes() / of.size()).try_for_each(|index| {
            let bits = values.draw(of, seed, index as u64);
            self.write(region.part(index * of.size(), of.size()), &bits.to_le_bytes())
        })
    }

    fn write_outliers(&self, region: Span<'_, Self>, of: Type, outliers: Outliers) -> Result {
        let Outliers { row_len, first, last } = outliers;
        let store = |index: usize, bits: u64| {
            self.write(region.part(index * of.size(), of.size()), &bits.to_le_bytes())
        };
        (0..region.bytes() / of.size() / row_len).try_for_each(|row| {
            let (first, last) = if row % 2 == 0 { (first, last) } else { (last, first) };
            store(row * row_len, first).and_then(|()| store((row + 1) * row_len - 1, last))
        })
    }

    /// Fills the stack below the caller's frame, where the next kernel will keep its local variables.
    #[inline(never)]
    fn leave_residue(&self, byte: u8, _: Residue) -> Result {
        std::hint::black_box(&mut [byte; 32 << 10]);
        Ok(())
    }

    fn survey(&self, region: Span<'_, Self>, of: Type) -> Result<Survey> {
        let mut survey = Survey::default();
        with_bytes(region, |bytes| elements(bytes, of).for_each(|bits| survey.add(of.to_f64(bits))));
        Ok(survey)
    }

    fn compare(
        &self,
        got: Span<'_, Self>,
        expected: Span<'_, Self>,
        of: Type,
        allowance: Allowance,
    ) -> Result<Option<Mismatches>> {
        let judge = |got: &[u8], expected: &[u8]| {
            if got == expected {
                return None;
            }
            let pairs = elements(got, of).zip(elements(expected, of)).enumerate();
            let mut wrong = pairs.filter(|&(_, (got, expected))| !allowance.admits(of, got, expected));
            Some(Mismatches { first: wrong.next()?.0, count: 1 + wrong.count() })
        };
        Ok(with_bytes(got, |got| with_bytes(expected, |expected| judge(got, expected))))
    }

    fn digest(&self, region: Span<'_, Self>) -> Result<u64> {
        Ok(with_bytes(region, |bytes| {
            let (words, tail) = bytes.as_chunks::<8>();
            let words = words.iter().copied().map(u64::from_le_bytes);
            let mixed =
                words.chain(tail.iter().copied().map(u64::from)).zip(0..).map(|(word, at)| mix(word, at));
            // Flushing the cache relies on these reads, even where the sum is thrown away.
            std::hint::black_box(mixed.fold(0, u64::wrapping_add))
        }))
    }

    fn time(&self, queue: &mut dyn FnMut() -> Result) -> Result<Duration> {
        let start = Instant::now();
        queue()?;
        Ok(start.elapsed())
    }

    fn time_preempted(&self) -> Duration {
        time_in_run_queue().unwrap_or_default()
    }
}

impl Testbed for Host {
    type Backend = HostBackend;

    fn is_capturing(&self, _: RawStream<'_>) -> bool {
        false
    }

    fn wait_for(&self, _: RawStream<'_>) -> Result {
        Ok(())
    }

    fn adopt_thread(&self) -> Result {
        Ok(())
    }

    fn backend(&self) -> Result<HostBackend> {
        Ok(HostBackend::default())
    }
}
