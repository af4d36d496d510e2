//! The nanoseconds of each way to a plan, against `RwLock<HashMap>`, on one thread and on many.

use std::collections::HashMap;
use std::hash::Hash;
use std::hint::black_box;
use std::sync::{Barrier, RwLock};
use std::thread;
use std::time::Instant;

use pretune::cuda::Executable;
use pretune::driver::{Argument, Driver, RawStream};
use pretune::gpu::{DeviceSlice, DeviceSliceMut, GpuDriver};
use pretune::measure::{Timing, mix};
use pretune::{Answer, Device, DriverError, Error, Geometry, Op, Origin, Prepared};

mod imported {
    include!(concat!(env!("OUT_DIR"), "/imported.rs"));
}

mod transpose {
    include!(concat!(env!("OUT_DIR"), "/transpose.rs"));
}

/// Longer than a branch predictor remembers.
const CALLS: usize = 1 << 16;

/// `tables.py` shows the assembly of this.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn threads_of_a_constant_key() -> i64 {
    const KEY: transpose::Key = transpose::Key { rows: 256, cols: 256 };
    const { transpose::lookup(&transpose::DEVICES[0], KEY).unwrap().params.threads }
}

/// A GPU that takes every launch, and does nothing.
struct Idle;

impl Driver for Idle {
    type Code = Executable<'static>;
    type Loaded = ();

    fn device(&self) -> Device {
        transpose::DEVICES[0]
    }

    fn load(&self, _: &Executable<'static>) -> Result<(), DriverError> {
        Ok(())
    }

    unsafe fn launch(
        &self,
        (): &(),
        geometry: Geometry,
        args: &[Argument<'_>],
        _: RawStream<'_>,
    ) -> Result<(), DriverError> {
        black_box((geometry, args));
        Ok(())
    }

    unsafe fn zero(&self, _: &Argument<'_>, _: RawStream<'_>) -> Result<(), DriverError> {
        Ok(())
    }
}

impl GpuDriver for Idle {
    type Stream = ();

    fn raw_stream((): &()) -> RawStream<'_> {
        RawStream::DEFAULT
    }
}

fn shuffled<T: Copy>(items: &[T]) -> Vec<T> {
    (0..CALLS).map(|turn| items[mix(1, turn as u64) as usize % items.len()]).collect()
}

/// One pass over some inputs, which gives the nanoseconds of a call.
type Pass<'a> = Box<dyn Fn() -> f64 + Sync + 'a>;

fn pass<'a, T: Copy + Sync + 'a, R>(inputs: &[T], ask: impl Fn(T) -> R + Sync + 'a) -> Pass<'a> {
    let inputs = shuffled(inputs);
    Box::new(move || {
        let started = Instant::now();
        inputs.iter().for_each(|&input| _ = black_box(ask(input)));
        started.elapsed().as_secs_f64() * 1e9 / inputs.len() as f64
    })
}

/// The median of each row, with the rows in turns, and so many threads on each at once.
fn medians(threads: usize, rows: &[(&str, Pass<'_>)]) -> Vec<f64> {
    let barrier = Barrier::new(threads);
    let together = |(_, pass): &(&str, Pass<'_>)| {
        barrier.wait();
        pass()
    };
    let lap = |_| Vec::from_iter(rows.iter().map(together));
    let laps = thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(|| Vec::from_iter((0..41).map(lap)))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    (0..rows.len()).map(|row| Timing::of(laps.iter().map(|lap| lap[row])).median).collect()
}

/// The first device's tuned keys, and as many others that get a prediction.
fn keys<O: Op>(
    table: &pretune::Table<O>,
    device: &Device,
    key: fn(&[usize]) -> O::Key,
    is_predicted: impl Fn(&O::Key) -> bool,
) -> [Vec<O::Key>; 2] {
    let rows = || table.tuned_keys(device);
    let others = rows().map(|row| key(&[&[row[0] + 4], &row[1..]].concat()));
    [rows().map(key).collect(), others.filter(is_predicted).collect()]
}

fn report<'a, O: Op<Key: Eq + Hash>>(
    [tuned, others]: &[Vec<O::Key>; 2],
    plan: impl Fn(O::Key) -> Result<Answer<O>, Error> + Copy + Sync + 'a,
    layer: &'a Prepared<O>,
    more: impl IntoIterator<Item = (&'a str, Pass<'a>)>,
) {
    let bare = HashMap::<_, _>::from_iter(tuned.iter().map(|&key| (key, plan(key).unwrap().plan)));
    let map = RwLock::new(bare.clone());
    let mut rows = vec![
        ("RwLock<HashMap>", pass(tuned, move |key| map.read().unwrap().get(&key).copied())),
        // It writes nothing, so it shows how much the machine itself slows with all threads busy.
        ("the same with no lock", pass(tuned, move |key| bare.get(&key).copied())),
        ("a prepared range", pass(&Vec::from_iter(1..=1000), |size| layer[size].plan)),
        ("an exact hit", pass(tuned, move |key| plan(key).ok().map(|answer| answer.plan))),
        ("a prediction", pass(others, move |key| plan(key).ok().map(|answer| answer.plan))),
    ];
    rows.extend(more);
    let threads = thread::available_parallelism().map_or(1, usize::from).min(16);
    let (alone, together) = (medians(1, &rows), medians(threads, &rows));
    println!(
        "  {:<30}      ns   ratio   on {threads} threads",
        format!("{} keys, {} others", tuned.len(), others.len())
    );
    for ((name, _), (one, many)) in rows.iter().zip(alone.iter().zip(together)) {
        println!("  {name:<30}{one:>8.1}{:>8.2}{many:>16.1}", one / alone[0]);
    }
}

fn main() -> Result<(), Error> {
    println!("A constant key has {} threads a block.", black_box(threads_of_a_constant_key as fn() -> i64)());

    println!("imported");
    let table = &imported::Table::new(imported::DEVICES[0])?;
    let layer = table.prepare(1..=1000, |m| table.call(imported::Key { m, n: 4096, k: 4096 }))?;
    let is_predicted = |&key: &_| table.plan(key).is_ok_and(|answer| answer.origin() == Origin::Predicted);
    let asked = keys(
        &imported::TABLE,
        &imported::DEVICES[0],
        |row| imported::Key { m: row[0], n: row[1], k: row[2] },
        is_predicted,
    );
    report(&asked, |key| table.plan(key), &layer, []);

    println!("transpose");
    let table = &transpose::Table::new(Idle)?;
    let layer = table.prepare(1..=1000, |rows| table.call(transpose::Key { rows, cols: 4096 }))?;
    let is_predicted = |&key: &_| table.plan(key).is_ok_and(|answer| answer.origin() == Origin::Predicted);
    let asked = keys(
        &transpose::TABLE,
        &transpose::DEVICES[0],
        |row| transpose::Key { rows: row[0], cols: row[1] },
        is_predicted,
    );
    let run = |key: transpose::Key| {
        // SAFETY: the driver follows no pointer.
        let (out, input) = unsafe {
            (
                DeviceSliceMut::from_raw_parts(black_box(256), 1 << 40),
                DeviceSlice::from_raw_parts(black_box(512), 1 << 40),
            )
        };
        table.run_raw(RawStream::DEFAULT, key, out, input, DeviceSliceMut::empty()).ok()
    };
    let misaligned = |key| {
        let mut call = table.call(key).ok()?;
        call.alignment_input = 16;
        table.best(&call).ok().map(|answer| answer.plan)
    };
    let more = [
        ("a hit that tests its guards", pass(&asked[0], misaligned)),
        ("all of `run`, on a hit", pass(&asked[0], run)),
        ("all of `run`, on a miss", pass(&asked[1], run)),
    ];
    report(&asked, |key| table.plan(key), &layer, more);
    Ok(())
}
