//! Tests the GPU launchers with a driver that only records its launches, so they need neither cudarc nor a
//! GPU (case 23 of `docs/testing.md`).

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::Path;

use pretune::Explanation;
use pretune::cuda::{Executable, Target};
use pretune::driver::{Argument, Driver, RawStream};
use pretune::gpu::{DeviceSlice, DeviceSliceMut, GpuDriver};
use pretune::{Device, DriverError, DriverErrorKind, Error, Geometry, Gpu, Origin};
use pretune_generated::{conv2d, rms_norm, transpose};
use pretune_schema::Results;
use pretune_schema::results::Catalogue;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Launched {
    target: Target,
    geometry: Geometry,
    args: [u64; 4],
    stream: usize,
}

thread_local! {
    static LAST: Cell<Option<Launched>> = const { Cell::new(None) };
    static LOADS: Cell<usize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

// SAFETY: every call is forwarded to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct Recorder {
    device: Device,
    max_shared_bytes: u32,
}

impl Driver for Recorder {
    type Code = Executable<'static>;
    type Loaded = Target;

    fn device(&self) -> Device {
        self.device
    }

    fn load(&self, code: &Executable<'static>) -> Result<Target, DriverError> {
        let Executable::Kernel(kernel) = code else { unreachable!("these ops call no library") };
        LOADS.set(LOADS.get() + 1);
        Ok(kernel.target)
    }

    fn admit(&self, _: &Target, geometry: Geometry) -> Result<(), DriverError> {
        let refusal = || DriverError::new(DriverErrorKind::Unsupported, "too much shared memory");
        (geometry.shared_bytes <= self.max_shared_bytes).then_some(()).ok_or_else(refusal)
    }

    unsafe fn launch(
        &self,
        &target: &Target,
        geometry: Geometry,
        args: &[Argument<'_>],
        stream: RawStream<'_>,
    ) -> Result<(), DriverError> {
        self.admit(&target, geometry)?;
        let args = std::array::from_fn(|index| *args[index].bits());
        LAST.set(Some(Launched { target, geometry, args, stream: stream.as_ptr().addr() }));
        Ok(())
    }

    unsafe fn zero(&self, _: &Argument<'_>, _: RawStream<'_>) -> Result<(), DriverError> {
        unreachable!("these ops have no scratch")
    }
}

impl GpuDriver for Recorder {
    type Stream = ();

    fn raw_stream((): &()) -> RawStream<'_> {
        RawStream::DEFAULT
    }
}

fn recorder_on(device: Device) -> Recorder {
    Recorder { device, max_shared_bytes: u32::MAX }
}

fn gpu(arch: u32) -> Device {
    Device::Cuda(Gpu { arch, multiprocessors: 58, cache_kib: 4096, memory_class_gib: 32, library: None })
}

const TUNED: transpose::Key = transpose::Key { rows: 4096, cols: 4096 };

fn run(
    table: &transpose::Table<Recorder>,
    key: impl pretune::Job<transpose::Op>,
    input: u64,
    len: usize,
) -> Result<Origin, Error> {
    // SAFETY: the recorder never dereferences a pointer.
    let (stream, out, input) = unsafe {
        (
            RawStream::new(std::ptr::without_provenance_mut(77)),
            DeviceSliceMut::from_raw_parts(0x1000, len),
            DeviceSlice::from_raw_parts(input, len),
        )
    };
    table.run_raw(stream, key, out, input, DeviceSliceMut::empty())
}

#[test]
fn a_hit_passes_the_callers_pointers_and_stream_and_allocates_nothing() {
    let table = transpose::Table::new(recorder_on(transpose::DEVICES[0])).unwrap();
    assert_eq!(LOADS.get(), 0);
    run(&table, TUNED, 0x2000, usize::MAX / 8).unwrap();
    let before = ALLOCATIONS.get();
    assert_eq!(run(&table, TUNED, 0x2000, usize::MAX / 8), Ok(Origin::Exact));
    assert_eq!((ALLOCATIONS.get() - before, LOADS.get(), table.misses()), (0, 1, 0));

    let plan = table.plan(TUNED).unwrap().plan;
    let geometry = plan.geometry(&transpose::Call::new(&table.device(), TUNED).unwrap()).unwrap();
    assert_eq!(
        LAST.get(),
        Some(Launched {
            target: Target::Cubin(90),
            geometry,
            args: [0x1000, 0x2000, 4096, 4096],
            stream: 77
        })
    );
}

#[test]
fn a_plan_that_is_not_legal_for_the_call_yields_to_the_next() {
    let table = transpose::Table::new(recorder_on(transpose::DEVICES[0])).unwrap();
    assert!(table.plan(TUNED).unwrap().plan.params.vec > 1);
    run(&table, TUNED, 0x2004, 1 << 24).unwrap();
    let unaligned = LAST.get().unwrap();
    run(&table, TUNED, 0x2000, 1 << 24).unwrap();
    assert_ne!(LAST.get().unwrap().geometry, unaligned.geometry);
}

#[test]
fn case_3_a_related_gpus_plan_that_needs_too_much_shared_memory_is_skipped() {
    let Device::Cuda(tuned) = transpose::DEVICES[0] else { panic!() };
    let (device, default_bytes) = (Device::Cuda(Gpu { multiprocessors: 114, ..tuned }), 4 * 32 * 32);
    let roomy = transpose::Table::new(recorder_on(device)).unwrap();
    assert_eq!(run(&roomy, TUNED, 0x2000, 1 << 24), Ok(Origin::Predicted));
    assert!(LAST.take().unwrap().geometry.shared_bytes > default_bytes);

    let cramped =
        transpose::Table::new(Recorder { max_shared_bytes: default_bytes, ..recorder_on(device) }).unwrap();
    assert!(run(&cramped, TUNED, 0x2000, 1 << 24).unwrap().is_miss());
    assert!(LAST.take().unwrap().geometry.shared_bytes <= default_bytes);
    let call = |rows| cramped.call(transpose::Key { rows, ..TUNED });
    for layer in [cramped.prepare(4000..=4096, call).unwrap(), cramped.freeze(4000..=4096, call).unwrap()] {
        assert!(layer[4096].plan.geometry(&call(4096).unwrap()).unwrap().shared_bytes <= default_bytes);
    }
}

#[test]
fn a_miss_and_a_prepared_call_allocate_nothing() {
    let table = transpose::Table::new(recorder_on(transpose::DEVICES[0])).unwrap();
    let layer = table.prepare(0..=300, |rows| table.call(transpose::Key { rows, cols: 2000 })).unwrap();
    let before = (ALLOCATIONS.get(), LOADS.get());
    for rows in 1..=300 {
        assert_eq!(run(&table, layer[rows], 0x2000, 1 << 24), Ok(layer[rows].origin()));
        let prepared = LAST.take();
        assert_eq!(run(&table, layer[rows].key, 0x2000, 1 << 24), Ok(layer[rows].origin()));
        assert_eq!(LAST.take(), prepared);
    }
    assert_eq!(((ALLOCATIONS.get(), LOADS.get()), table.misses()), (before, 600));
    assert_eq!((run(&table, layer[0], 0, 0), LAST.get(), layer.get(301)), (Ok(Origin::Default), None, None));
}

#[test]
fn other_gpus_get_the_default_as_a_cubin_or_ptx_or_else_an_error() {
    for (arch, target) in [(90, Target::Cubin(90)), (89, Target::Ptx(75)), (120, Target::Ptx(75))] {
        let table = transpose::Table::new(recorder_on(gpu(arch))).unwrap();
        assert_eq!(run(&table, TUNED, 0x2000, 1 << 24), Ok(Origin::Default));
        assert_eq!((LAST.get().unwrap().target, table.misses()), (target, 1));
    }
    assert!(matches!(
        run(&transpose::Table::new(recorder_on(gpu(61))).unwrap(), TUNED, 0, 1 << 24),
        Err(Error::NoDefault { .. })
    ));
}

#[test]
fn bad_calls_are_errors_and_an_empty_one_launches_nothing() {
    let table = transpose::Table::new(recorder_on(transpose::DEVICES[0])).unwrap();
    let error = |rows, cols, len| run(&table, transpose::Key { rows, cols }, 0, len).unwrap_err().to_string();
    assert_eq!(error(4, 4, 15), "transpose: `out` has 15 elements, but this key needs 16");
    assert_eq!(error(1 << 31, 1, 1 << 31), "transpose: for this call, `rows` is out of range for I32");
    assert!(
        error(1 << 40, 1 << 40, 0).contains("out of range")
            && error(usize::MAX, 1, 0).contains("out of range")
    );
    assert!(error(1 << 25, 1 << 25, 1 << 50).contains("no plan is legal"));
    assert_eq!(run(&table, transpose::Key { rows: 0, cols: 9 }, 0, 0), Ok(Origin::Default));
    assert_eq!(table.workspace_bytes(transpose::Key { rows: 0, cols: 9 }), Ok(0));
    assert_eq!(LAST.get(), None);
}

/// Checks that every tuned key is an exact hit (case 21), and that `explain` answers as the compiled table
/// does.
fn agrees_with_its_results(
    file: &str,
    ask: impl Fn(Device, usize, usize) -> (&'static str, Explanation, Option<&'static str>),
) {
    let results = Results::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let catalogue = Catalogue::new(&results.op, &results.devices);
    for section in &results.devices {
        let (order, mut origins) = (catalogue.fallback_order(&section.device), BTreeSet::new());
        assert!(section.entries.len() >= 8);
        for (entry, step) in
            section.entries.iter().flat_map(|entry| [0, 1, 8, 1000, 200_000].map(|step| (entry, step)))
        {
            let sizes: Vec<usize> =
                entry.key.values().map(|size| size.to_string().parse::<usize>().unwrap() + step).collect();
            let key = entry
                .key
                .names()
                .zip(&sizes)
                .map(|(name, &size)| (name, pretune_schema::Value::Int(size as i64)))
                .collect();
            let explanation = catalogue.explain(&order, section, &key);
            let Some(offer) = explanation.answer else { continue };
            let id = catalogue.ids[offer.index].as_str();
            assert_eq!(offer.origin == Origin::Exact, step == 0);
            assert_eq!(ask(section.device, sizes[0], sizes[1]), (id, explanation, (step == 0).then_some(id)));
            origins.insert(offer.origin);
        }
        assert_eq!(Vec::from_iter(origins), [Origin::Exact, Origin::Predicted, Origin::Default]);
    }
}

#[test]
fn every_tuned_key_is_an_exact_hit() {
    macro_rules! check {
        ($op:ident { $a:ident, $b:ident } $(, $scalar:expr)?) => {
            agrees_with_its_results(concat!(stringify!($op), ".tuned.ron"), |device, $a, $b| {
                let key = $op::Key { $a, $b };
                let table = $op::Table::new(recorder_on(device)).unwrap();
                let call = table.call(key $(, $scalar)?).unwrap();
                (table.best(&call).unwrap().plan.id, table.explain(&call), $op::lookup(&device, key).map(|plan| plan.id))
            })
        };
    }
    check!(transpose { rows, cols });
    check!(rms_norm { rows, cols }, 1e-6);
    check!(conv2d { height, width });
}

const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<transpose::Table<Recorder>>();
};
