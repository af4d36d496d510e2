//! A table under another version of its library, or under none, with a driver that only keeps a record.

use std::sync::{Arc, Mutex};

use linear::linear::{DEVICES, Key, Table, lookup};
use pretune::cuda::Executable;
use pretune::driver::{Argument, Driver, RawStream};
use pretune::gpu::{DeviceSlice, DeviceSliceMut, GpuDriver};
use pretune::library::{Library, Release, Version};
use pretune::{Device, DriverError, DriverErrorKind, Geometry, Origin};

struct Installed {
    version: Option<Version>,
    /// Whether the library knows the kernels that were saved by their settings.
    keeps_its_kernels: bool,
    launched: Arc<Mutex<String>>,
}

fn unsupported(why: &str) -> DriverError {
    DriverError::new(DriverErrorKind::Unsupported, why)
}

impl Driver for Installed {
    type Code = Executable<'static>;
    type Loaded = Executable<'static>;

    fn device(&self) -> Device {
        DEVICES[0].under(None)
    }

    fn release(&self, library: Library) -> Result<Release, DriverError> {
        self.version.map(|version| Release { library, version }).ok_or(unsupported("cuBLASLt was not found"))
    }

    fn load(&self, code: &Executable<'static>) -> Result<Executable<'static>, DriverError> {
        if matches!(code, Executable::Routine(_)) {
            self.release(Library::CublasLt)?;
        }
        Ok(*code)
    }

    unsafe fn launch(
        &self,
        code: &Executable<'static>,
        _: Geometry,
        _: &[Argument<'_>],
        _: RawStream<'_>,
    ) -> Result<(), DriverError> {
        *self.launched.lock().unwrap() = match code {
            Executable::Routine(routine) if !routine.settings.is_empty() && !self.keeps_its_kernels => {
                return Err(unsupported("it is not in this version"));
            }
            Executable::Routine(routine) => routine
                .settings
                .iter()
                .fold("cublaslt".into(), |id, (name, value)| format!("{id} {name}={value}")),
            _ => "a kernel".into(),
        };
        Ok(())
    }

    unsafe fn zero(&self, _: &Argument<'_>, _: RawStream<'_>) -> Result<(), DriverError> {
        unreachable!("this op zeroes nothing")
    }
}

impl GpuDriver for Installed {
    type Stream = ();

    fn raw_stream((): &()) -> RawStream<'_> {
        RawStream::DEFAULT
    }
}

/// A bundled kernel wins the first, and a kernel of the library's that is not its first pick wins the second.
const KEYS: [Key; 2] = [Key { m: 1, n: 3072, k: 768 }, Key { m: 256, n: 3072, k: 768 }];

/// What runs each of the keys.
fn run(version: Option<Version>, keeps_its_kernels: bool) -> [Result<(Origin, String), String>; 2] {
    let launched = Arc::default();
    let table =
        Table::new(Installed { version, keeps_its_kernels, launched: Arc::clone(&launched) }).unwrap();
    assert_eq!(table.missing_library().is_some(), version.is_none());
    // SAFETY: the driver follows no pointer.
    let (input, out, workspace) = unsafe {
        (
            || DeviceSlice::from_raw_parts(256, 1 << 30),
            || DeviceSliceMut::from_raw_parts(1 << 40, 1 << 30),
            || DeviceSliceMut::from_raw_parts(1 << 41, 1 << 30),
        )
    };
    KEYS.map(|key| {
        let origin = table.run_raw(RawStream::DEFAULT, key, out(), input(), input(), input(), workspace());
        origin.map(|origin| (origin, launched.lock().unwrap().clone())).map_err(|error| error.to_string())
    })
}

fn tuned_version() -> Version {
    DEVICES[0].library().unwrap().version
}

#[test]
fn case_4_a_plan_is_its_settings_and_one_that_no_longer_holds_falls_back_alone() {
    let (kernel, saved) = (Ok((Origin::Exact, "a kernel".into())), lookup(&DEVICES[0], KEYS[1]).unwrap().id);
    assert!(saved.contains("algo="));
    assert_eq!(run(Some(tuned_version()), true), [kernel.clone(), Ok((Origin::Exact, saved.into()))]);
    let [first, second] = run(Some(tuned_version()), false);
    assert_eq!((first, second.unwrap().1), (kernel, "cublaslt".into()));
}

#[test]
fn case_4_under_another_version_no_answer_passes_for_exact() {
    let Version(major, minor, _) = tuned_version();
    let [_, next_minor] = run(Some(Version(major, minor + 1, 0)), true).map(Result::unwrap);
    assert!(
        next_minor.0.is_miss() && next_minor.1 == lookup(&DEVICES[0], KEYS[1]).unwrap().id,
        "{next_minor:?}"
    );
    let [_, next_major] = run(Some(Version(major + 1, 0, 0)), true);
    assert_eq!(next_major, Ok((Origin::Default, "cublaslt".into())));
}

#[test]
fn a_missing_library_costs_only_its_own_plans() {
    let [first, second] = run(None, true);
    assert_eq!(first.unwrap().1, "a kernel");
    assert!(second.as_ref().is_err_and(|error| error.contains("cuBLASLt was not found")), "{second:?}");
}
