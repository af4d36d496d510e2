//! The CPU and the GPU as a worker sees them. Each is a measuring backend, and a way to load a program.

use pretune::__private::make;
use pretune::cuda::Target;
use pretune::driver::{Argument, with_passed};
use pretune::measure::{Backend, Bench, Contestant, HostBackend};
use pretune::signature::MAX_ARGS;
use pretune::{Cpu, Device, DriverError, DriverErrorKind, Geometry, Supplied};
use pretune_cuda::{Gpu, GpuBackend, Loaded, LoadedKernel, LoadedRoutine};
use pretune_schema::results::KernelFormat;
use pretune_schema::{Packed, PlanLaunch, Signature, library};

use super::Hardware;
use crate::built::{Built, ENTRY};
use crate::problem::{Problem, Program};

type Result<T> = std::result::Result<T, DriverError>;

/// A function that runs or queues a loaded program on some arguments.
pub type ProgramLauncher<'a> = Box<dyn Fn(&[Argument<'_>]) -> Result<()> + 'a>;

/// All launches of a program, loaded for one key.
pub struct LoadedLaunches<'a> {
    pub launcher: ProgramLauncher<'a>,
    /// The scalars and the scratch that the program supplies, with no more workspace than its libraries use.
    supplied: Vec<(usize, Supplied)>,
}

pub trait WorkerDevice {
    type Backend: Backend;

    fn backend(&self) -> &Self::Backend;
    fn hardware(&self) -> Result<Hardware>;
    /// Loads one launch, given its kernel's parameters. Also returns the bytes of workspace that a library would use
    /// for the arguments in `outline`.
    fn load_step(
        &self,
        code: &Built,
        launch: (&PlanLaunch<'_>, &[Packed]),
        geometry: Geometry,
        outline: &[Argument<'_>],
    ) -> Result<(ProgramLauncher<'_>, usize)>;

    /// Opens the library that a launch calls.
    fn routine(&self, _: &PlanLaunch<'_>) -> Result<LoadedRoutine> {
        Err(unloadable("only a GPU has libraries"))
    }

    /// Loads all of a program's launches. `outline` has the op's own arguments.
    fn load(
        &self,
        program: &Program,
        problem: &Problem,
        outline: &[Argument<'_>],
    ) -> Result<LoadedLaunches<'_>> {
        let plan = program.lower(&problem.signature).map_err(unloadable)?;
        let sized = problem.evaluate(&plan, &program.params).map_err(unloadable)?;
        let (mut steps, mut most) = (Vec::new(), 0);
        for (index, (code, (geometry, passed))) in program.codes.iter().zip(sized.steps).enumerate() {
            let (launch, parameters) = &plan.launches[index];
            let load = |args: &[Argument<'_>]| self.load_step(code, (launch, parameters), geometry, args);
            let (launcher, used) = with_passed(outline, passed.iter().copied().map(Some), load)?;
            steps.push((launcher, passed));
            most = most.max(used);
        }
        let run = move |args: &[Argument<'_>]| {
            steps.iter().try_for_each(|(launcher, passed)| {
                with_passed(args, passed.iter().copied().map(Some), launcher)
            })
        };
        let supplied = sized.supplied.into_iter().map(|(index, it)| (index, it.trimmed(most))).collect();
        Ok(LoadedLaunches { launcher: Box::new(run), supplied })
    }

    /// Loads a program, and gives it its own scalars and scratch on a bench.
    fn enter(
        &self,
        bench: &Bench<'_, Self::Backend>,
        problem: &Problem,
        program: &Program,
    ) -> Result<Contestant<'_, Self::Backend>> {
        let LoadedLaunches { launcher, supplied } = self.load(program, problem, &bench.outline())?;
        Ok(bench.enter(&supplied, launcher)?.tolerating(program.recipe.own_tolerance()))
    }
}

pub fn unloadable(cause: impl std::fmt::Display) -> DriverError {
    DriverError::new(DriverErrorKind::Other, format!("it cannot be loaded: {cause}"))
}

#[derive(Default)]
pub struct CpuDevice(HostBackend);

impl WorkerDevice for CpuDevice {
    type Backend = HostBackend;

    fn backend(&self) -> &HostBackend {
        &self.0
    }

    fn hardware(&self) -> Result<Hardware> {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let name = model.map_or(format!("{} CPU", std::env::consts::ARCH), |(_, name)| name.trim().into());
        Ok(Hardware { name, device: Device::Cpu(Cpu::current()), cuda: None })
    }

    fn load_step(
        &self,
        code: &Built,
        _: (&PlanLaunch<'_>, &[Packed]),
        _: Geometry,
        _: &[Argument<'_>],
    ) -> Result<(ProgramLauncher<'_>, usize)> {
        Ok((load_on_host(code)?, 0))
    }
}

/// Loads the dynamic library of a Rust kernel.
pub fn load_on_host(built: &Built) -> Result<ProgramLauncher<'static>> {
    if built.format != KernelFormat::Rust {
        return Err(unloadable("it is not for a CPU"));
    }
    // SAFETY: running the user's code is this process's purpose, and the symbol is the one
    // that the Rust source writes, with this signature.
    let (library, entry) = unsafe {
        let library = libloading::Library::new(&built.runnable).map_err(unloadable)?;
        let entry = *library.get::<unsafe extern "C" fn(*const [u64; 2])>(ENTRY).map_err(unloadable)?;
        (library, entry)
    };
    Ok(Box::new(move |args: &[Argument<'_>]| {
        let _kept_open = &library;
        let mut words = [const { std::mem::MaybeUninit::uninit() }; MAX_ARGS + Signature::CHECKER_ARGS.len()];
        for (word, arg) in words.iter_mut().zip(args) {
            word.write([*arg.bits(), arg.elements() as u64]);
        }
        // SAFETY: the entry was written for these arguments, and reads only their words.
        unsafe { entry(words.as_ptr().cast()) };
        Ok(())
    }))
}

pub struct GpuDevice {
    backend: GpuBackend,
    gpu: Gpu,
}

impl GpuDevice {
    pub fn new(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::new(&pretune_cuda::open_context(ordinal)?)?;
        Ok(Self { backend: GpuBackend::monitored(&gpu)?, gpu })
    }

    fn kernel(
        &self,
        built: &Built,
        target: Target,
        PlanLaunch { signature, invocation, .. }: &PlanLaunch<'_>,
        parameters: &[Packed],
    ) -> Result<LoadedKernel> {
        let image = std::fs::read(&built.runnable).map_err(unloadable)?;
        let parameters = Vec::from_iter(parameters.iter().map(Packed::borrowed));
        let constants = Vec::from_iter(
            built.constants.iter().map(String::as_str).zip(invocation.constant_indices(signature)),
        );
        let oldest_driver = built.oldest_driver.unwrap_or_default();
        let kernel = make::kernel(&image, target, oldest_driver, &built.symbol, &parameters, &constants);
        LoadedKernel::new(&self.gpu, &kernel)
    }
}

impl WorkerDevice for GpuDevice {
    type Backend = GpuBackend;

    fn backend(&self) -> &GpuBackend {
        &self.backend
    }

    fn hardware(&self) -> Result<Hardware> {
        Ok(Hardware {
            name: self.gpu.name()?,
            device: Device::Cuda(self.gpu.identity()),
            cuda: Some(self.gpu.cuda_version()?),
        })
    }

    fn load_step(
        &self,
        code: &Built,
        (launch, parameters): (&PlanLaunch<'_>, &[Packed]),
        geometry: Geometry,
        outline: &[Argument<'_>],
    ) -> Result<(ProgramLauncher<'_>, usize)> {
        let loaded = match code.format {
            KernelFormat::Cuda(target) => Loaded::Kernel(self.kernel(code, target, launch, parameters)?),
            KernelFormat::LibraryCall => Loaded::Routine(self.routine(launch)?),
            _ => return Err(unloadable("it is not for a GPU")),
        };
        let used = loaded.ready(outline)?;
        // SAFETY: nothing proves that the kernel stays within its buffers. This process exists to find that out, and is
        // replaced if the kernel damages it.
        let launch =
            move |args: &[Argument<'_>]| unsafe { loaded.launch(geometry, args, self.backend.stream()) };
        Ok((Box::new(launch), used))
    }

    fn routine(&self, launch: &PlanLaunch<'_>) -> Result<LoadedRoutine> {
        match (launch.recipe.provider, &launch.signature.library, library::settings(&launch.params)) {
            (Some(provider), Some(op), Some(settings)) => {
                op.with_routine(provider, &settings, |routine| LoadedRoutine::new(&self.gpu, &routine))
            }
            _ => Err(unloadable("it is no call of a library")),
        }
    }
}
