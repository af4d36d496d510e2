//! Takes timing samples on a bench, while keeping each argument in or out of the cache as the op asks.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::bench::rotation::{Copies, Rotation};
use super::cold::{Pool, PoolLimits};
use super::preemption::{Attempt, retake_if_preempted};
use super::race::Track;
use super::{Allocation, Backend, Bench, Contestant, Disturbance, Rejection, Span};
use crate::DriverError;
use crate::driver::Argument;

/// After this long without work, a device may have lowered its clocks.
const IDLE: Duration = Duration::from_millis(100);

/// Records that this thread's device has worked since `began`, and returns how long it has been busy without
/// a pause. The record outlives a bench, so that one problem warms the device up for the next.
fn note_work(began: Instant) -> Duration {
    thread_local! {
        /// When the present stretch of work began, and when it was last seen going on.
        static BUSY: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
    }
    let since = BUSY.get().filter(|&(_, last)| began - last < IDLE).map_or(began, |(since, _)| since);
    BUSY.set(Some((since, Instant::now())));
    since.elapsed()
}

/// A [`Track`] that times contestants on a bench.
pub struct BenchTrack<'a, 'b, B> {
    bench: &'a Bench<'b, B>,
    lanes: &'a [&'a Contestant<'a, B>],
    observer: Option<&'a dyn Fn(usize)>,
    /// The lane and the number of launches of the last sample.
    last_sample: Option<(usize, usize)>,
}

impl<'b, B: Backend> Bench<'b, B> {
    /// Makes a track for contestants that have passed [`Bench::check`].
    pub fn track<'a>(&'a self, lanes: &'a [&'a Contestant<'a, B>]) -> BenchTrack<'a, 'b, B> {
        BenchTrack { bench: self, lanes, observer: None, last_sample: None }
    }

    /// Allocates and fills the copies that timed launches cycle through.
    fn new_rotation(&self) -> Result<Rotation<B>, DriverError> {
        let (backend, cache) = (self.backend, self.backend.cache_bytes());
        let total = |counts: fn(&super::BufferOperand) -> bool| -> usize {
            let counted = self.slots.iter().filter(|slot| counts(&slot.buffer));
            counted.map(|slot| slot.working.data().bytes()).sum()
        };
        let limits =
            PoolLimits { bytes: self.cold_limits.bytes.min(self.memory_left() / 4), ..self.cold_limits };
        let [hot_bytes, to_evict] =
            [total(|buffer| !buffer.cold), cache].map(|it| it.saturating_mul(self.sparsity));
        let mut pool = Pool::new(total(|buffer| buffer.cold), hot_bytes, to_evict, limits);
        let mut max_batch = B::MAX_BATCH;
        if pool.flush {
            pool.copies = pool.copies.min(256);
            max_batch = max_batch.min(pool.copies);
        }
        // The copies of hot buffers must fit in a quarter of the cache, or they would not stay in it.
        let in_place_bytes = total(|buffer| !buffer.cold && buffer.access.overwrites_input());
        let in_place_copies = (cache / 4 / in_place_bytes.max(1)).clamp(1, 256);

        let mut copies = Vec::new();
        for slot in &self.slots {
            let count = match slot.buffer.access {
                _ if slot.buffer.cold => pool.copies,
                access if access.overwrites_input() => in_place_copies,
                _ => 1,
            };
            if slot.buffer.access.overwrites_input() {
                max_batch = max_batch.min(count);
            }
            let bytes = slot.working.data().bytes();
            if count == 1 && !(slot.buffer.cold && pool.flush) {
                copies.push(None);
                continue;
            }
            let made = Copies { memory: self.allocate(count * Copies::<B>::stride(bytes))?, count, bytes };
            let source = slot.initial.as_ref().map_or(slot.working.data(), Allocation::all);
            (0..count).try_for_each(|copy| backend.copy(made.get(copy), source))?;
            copies.push(Some(made));
        }
        let flush_buffer = pool.flush.then(|| self.allocate(2 * cache)).transpose()?;
        // Pages that were never written may all map to one physical page, and reading that would not flush
        // the cache.
        flush_buffer.iter().try_for_each(|flush_buffer| backend.set(flush_buffer.all(), 1))?;
        Ok(Rotation { copies, flush_buffer, max_batch, launches: Cell::new(0) })
    }

    fn rotation(&self) -> Result<&Rotation<B>, DriverError> {
        if let Some(rotation) = self.rotation.get() {
            return Ok(rotation);
        }
        let rotation = self.new_rotation()?;
        Ok(self.rotation.get_or_init(|| rotation))
    }
}

impl<'a, B: Backend> BenchTrack<'a, '_, B> {
    /// Calls `observer` with the lane before each sample, so that a crash or a hang can be traced to its
    /// contestant.
    #[must_use]
    pub fn observed_by(self, observer: &'a dyn Fn(usize)) -> Self {
        Self { observer: Some(observer), ..self }
    }

    fn region(&self, rotation: &'a Rotation<B>, slot: usize, launch: usize) -> Span<'a, B> {
        let working = self.bench.slots[slot].working.data();
        rotation.copies[slot].as_ref().map_or(working, |copies| copies.get(launch))
    }

    /// Returns the sequence numbers of the next launches, and the lists of arguments that those launches
    /// cycle through.
    fn next_batch(
        &self,
        rotation: &'a Rotation<B>,
        lane: usize,
        launches: usize,
    ) -> (Range<usize>, Vec<Vec<Argument<'a>>>) {
        // With no cold buffer, every batch starts from the first copy, so that short batches reuse the same
        // few.
        let any_cold = self.bench.slots.iter().any(|slot| slot.buffer.cold);
        let first = if any_cold { rotation.launches.replace(rotation.launches.get() + launches) } else { 0 };
        let distinct = if rotation.copies.iter().any(Option::is_some) { launches } else { 1 };
        let arguments =
            |launch| self.bench.arguments(self.lanes[lane], |slot| self.region(rotation, slot, launch));
        (first..first + launches, (first..first + distinct).map(arguments).collect())
    }

    /// If the rotation needs flushing, evicts everything from the cache, and then brings the code and the hot
    /// buffers back.
    fn flush(
        &self,
        rotation: &'a Rotation<B>,
        lane: usize,
        launches: Range<usize>,
    ) -> Result<(), DriverError> {
        let (Some(buffer), backend) = (&rotation.flush_buffer, self.bench.backend) else {
            return Ok(());
        };
        backend.digest(buffer.all())?;
        self.warm_code(lane)?;
        for (index, _) in self.bench.slots.iter().enumerate().filter(|(_, slot)| !slot.buffer.cold) {
            for launch in launches.clone().take(rotation.count(index)) {
                backend.digest(self.region(rotation, index, launch))?;
            }
        }
        Ok(())
    }

    /// Times a batch of launches once.
    fn attempt_sample(&mut self, lane: usize, launches: usize) -> Result<Attempt, Rejection> {
        let (bench, contestant, began) = (self.bench, self.lanes[lane], Instant::now());
        let rotation = bench.rotation()?;
        self.observer.inspect(|observer| observer(lane));
        let (batch, arguments) = self.next_batch(rotation, lane, launches);
        self.flush(rotation, lane, batch.clone())?;
        let mut queue =
            || arguments.iter().cycle().take(launches).try_for_each(|args| bench.launch(contestant, args));
        // A sample with cold buffers never repeats the last one, since it uses other copies.
        let is_the_same = self.last_sample.replace((lane, launches)) == Some((lane, launches))
            && bench.slots.iter().all(|slot| !slot.buffer.cold);
        let preempted = bench.backend.time_preempted();
        let time =
            if is_the_same { bench.backend.time_again(&mut queue) } else { bench.backend.time(&mut queue) }?;
        let waited = bench.backend.time_preempted().saturating_sub(preempted);
        self.restore(rotation, batch)?;
        note_work(began);
        Ok(Attempt { time, waited })
    }

    /// Takes a sample and discards it, to bring the code into the cache. It uses the working buffers, so that
    /// the cold copies stay cold.
    fn warm_code(&self, lane: usize) -> Result<(), DriverError> {
        let (bench, contestant) = (self.bench, self.lanes[lane]);
        let in_place = bench.slots.iter().filter(|slot| slot.buffer.access.overwrites_input());
        let copies = in_place.filter_map(|slot| Some((slot.working.data(), slot.initial.as_ref()?.all())));
        let restore = || copies.clone().try_for_each(|(to, from)| bench.backend.copy(to, from));
        let args = bench.arguments(contestant, |slot| bench.slots[slot].working.data());
        restore()?;
        bench.backend.time(&mut || bench.launch(contestant, &args))?;
        restore()
    }

    /// Restores the in-place buffers that these launches used.
    ///
    /// Restoring a buffer after its use, and not before the next, leaves time for a cold copy to be evicted
    /// again.
    fn restore(&self, rotation: &'a Rotation<B>, launches: Range<usize>) -> Result<(), DriverError> {
        for (index, slot) in self.bench.slots.iter().enumerate() {
            if let Some(initial) = slot.initial.as_ref().filter(|_| slot.buffer.access.overwrites_input()) {
                for launch in launches.clone().take(rotation.count(index)) {
                    self.bench.backend.copy(self.region(rotation, index, launch), initial.all())?;
                }
            }
        }
        Ok(())
    }
}

impl<B: Backend> Track for BenchTrack<'_, '_, B> {
    fn max_batch(&self) -> usize {
        self.bench.rotation().map_or(1, |rotation| rotation.max_batch)
    }

    fn sample(&mut self, lane: usize, launches: usize) -> Result<Duration, Rejection> {
        retake_if_preempted(|| self.attempt_sample(lane, launches))
    }

    fn warm(&mut self, lane: usize, busy: Duration) -> Result<(), Rejection> {
        let rotation = self.bench.rotation()?;
        // A check leaves its result in the working copy of an in-place buffer.
        self.restore(rotation, 0..1)?;
        let mut launches = 1;
        while note_work(Instant::now()) < busy {
            if self.sample(lane, launches)? < Duration::from_millis(1) {
                launches = (launches * 4).min(rotation.max_batch);
            }
        }
        Ok(())
    }

    fn lead_in(&mut self, lane: usize, mut launches: usize) -> Result<(), Rejection> {
        let rotation = self.bench.rotation()?;
        self.observer.inspect(|observer| observer(lane));
        while launches > 0 {
            let (batch, arguments) = self.next_batch(rotation, lane, launches.min(rotation.max_batch));
            launches -= batch.len();
            let mut queue = arguments.iter().cycle().take(batch.len());
            queue.try_for_each(|args| self.bench.launch(self.lanes[lane], args))?;
            self.restore(rotation, batch)?;
        }
        Ok(())
    }

    fn disturbances(&mut self) -> Vec<Disturbance> {
        self.bench.backend.disturbances()
    }
}
