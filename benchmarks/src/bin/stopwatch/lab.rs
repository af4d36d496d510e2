//! The probe kernels, and three ways to time them on the same buffers.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use pretune::__private::make;
use pretune::cuda::{Parameter, Target};
use pretune::driver::{Argument, RawStream};
use pretune::gpu::GpuDriver;
use pretune::measure::race::{self, Track};
use pretune::measure::{
    Backend, Bench, BufferOperand, Contents, Disturbance, Method, Operand, Oracle, Reason, Rejection, cold,
};
use pretune::signature::{Access, Fill, Tolerance};
use pretune::{DriverError, Geometry, Type};
use pretune_benchmarks::{Replay, Result, between_events};
use pretune_cuda::cudarc::driver::CudaStream;
use pretune_cuda::nvrtc::{Nvrtc, Unit};
use pretune_cuda::{Gpu, GpuBackend, LoadedKernel};

const THREADS: u32 = 1024;

/// A kernel of `probes.cu` and its `n`.
#[derive(Clone, Copy, Debug)]
pub enum Probe {
    Compute(i32),
    Stream(i32),
}

pub struct Lab {
    stream: Arc<CudaStream>,
    backend: GpuBackend,
    kernels: [LoadedKernel; 2],
    geometry: Geometry,
}

impl Lab {
    pub fn new(gpu: &Gpu, stream: Arc<CudaStream>) -> Result<Self> {
        let target = Target::Cubin(gpu.identity().arch);
        let unit =
            Unit { name: "probes.cu", text: include_str!("probes.cu"), options: &[], symbols: &[], target };
        let image = &Nvrtc::find(gpu.cuda_version()?.0)?.compile(&unit)?.image;
        let parameters =
            &[Parameter::new(8, &[(0, 0)]), Parameter::new(8, &[(1, 0)]), Parameter::new(4, &[(2, 0)])];
        let load =
            |symbol| LoadedKernel::new(gpu, &make::kernel(image, target, (0, 0), symbol, parameters, &[]));
        let mut geometry = Geometry::SERIAL;
        (geometry.grid[0], geometry.block[0]) = (gpu.identity().multiprocessors, THREADS);
        Ok(Self {
            stream,
            backend: GpuBackend::monitored(gpu)?,
            kernels: [load("compute")?, load("stream")?],
            geometry,
        })
    }

    fn launch(
        &self,
        probe: Probe,
        [out, input]: [u64; 2],
        stream: RawStream<'_>,
    ) -> std::result::Result<(), DriverError> {
        let (kernel, n) = match probe {
            Probe::Compute(n) => (&self.kernels[0], n),
            Probe::Stream(n) => (&self.kernels[1], n),
        };
        // SAFETY: the buffers of a `ProbeBuffers` are sized for the grid and for its largest probe.
        unsafe {
            kernel.launch(
                self.geometry,
                &[Argument::scalar(out), Argument::scalar(input), Argument::scalar(n)],
                stream,
            )
        }
    }

    /// Allocates buffers for probes up to `largest`. With `cold`, pretune keeps the input out of the cache
    /// while it times.
    pub fn buffers(&self, largest: Probe, cold: Option<cold::PoolLimits>) -> Result<ProbeBuffers<'_>> {
        let vectors = if let Probe::Stream(n) = largest { n as u32 } else { THREADS };
        let buffer = |name: &str, len: u32, access, cold| {
            let (contents, tolerance) = (Contents::Generated(Fill::Random), Tolerance::EXACT);
            Operand::Buffer(BufferOperand {
                name: name.into(),
                of: Type::F32,
                len: len as usize,
                access,
                contents,
                tolerance,
                row_lens: Vec::new(),
                written: None,
                may_be_constant: true,
                cold,
            })
        };
        let out = buffer("out", self.geometry.grid[0] * THREADS, Access::Write, false);
        let mut bench = Bench::new(
            &self.backend,
            vec![out, buffer("input", 4 * vectors, Access::Read, cold.is_some())],
            usize::MAX,
        )?;
        bench.limit_cold_copies(cold.unwrap_or_default());

        let buffers = Cell::new([0; 2]);
        let reference = bench.enter(&[], |args| {
            buffers.set(addresses(args));
            self.launch(largest, buffers.get(), self.backend.stream())
        })?;
        bench.prepare(&Oracle::Run(&reference), 0)?;
        Ok(ProbeBuffers { lab: self, bench, buffers: buffers.get() })
    }
}

fn addresses(args: &[Argument<'_>]) -> [u64; 2] {
    [*args[0].bits(), *args[1].bits()]
}

/// One set of buffers on which probes are timed. Each way of timing returns the median microseconds of each
/// probe.
pub struct ProbeBuffers<'a> {
    lab: &'a Lab,
    bench: Bench<'a, GpuBackend>,
    buffers: [u64; 2],
}

impl ProbeBuffers<'_> {
    fn launch_plainly(&self, probe: Probe) -> Result {
        Ok(self.lab.launch(probe, self.buffers, Gpu::raw_stream(&self.lab.stream))?)
    }

    /// Times probes by replaying CUDA graphs, which is the reference.
    pub fn replay<const N: usize>(&self, probes: [Probe; N]) -> Result<[f64; N]> {
        let capture = |&probe| Replay::capture(&self.lab.stream, || self.launch_plainly(probe));
        let replays = probes.iter().map(capture).collect::<Result<Vec<_>>>()?;
        pretune_benchmarks::replay(&self.lab.stream, std::array::from_fn(|index| &replays[index]))
    }

    /// Times probes by pretune's final round.
    pub fn race<const N: usize>(&self, probes: [Probe; N], method: Method) -> Result<[f64; N]> {
        let enter = |&probe| {
            self.bench
                .enter(&[], move |args| self.lab.launch(probe, addresses(args), self.lab.backend.stream()))
        };
        let contestants = probes.iter().map(enter).collect::<std::result::Result<Vec<_>, _>>()?;
        medians(&mut self.bench.track(&Vec::from_iter(&contestants)), method)
    }

    /// Times probes with a pair of events around each launch, without blocking the stream while the launch is
    /// queued.
    pub fn race_with_bare_events<const N: usize>(
        &self,
        probes: [Probe; N],
        method: Method,
    ) -> Result<[f64; N]> {
        medians(&mut BareEvents(self, &probes), method)
    }
}

fn medians<const N: usize>(track: &mut impl Track, method: Method) -> Result<[f64; N]> {
    let heats = [race::final_round(track, N, method).map_err(|casualty| casualty.rejection)?];
    Ok(std::array::from_fn(|lane| race::timing(&heats, lane).median))
}

struct BareEvents<'a>(&'a ProbeBuffers<'a>, &'a [Probe]);

impl Track for BareEvents<'_> {
    fn max_batch(&self) -> usize {
        1
    }

    fn sample(&mut self, lane: usize, _: usize) -> std::result::Result<Duration, Rejection> {
        let micros = between_events(&self.0.lab.stream, || self.0.launch_plainly(self.1[lane]));
        let micros = micros.map_err(|error| Rejection::new(Reason::Launch, error.to_string()))?;
        Ok(Duration::from_secs_f64(micros / 1e6))
    }

    fn warm(&mut self, lane: usize, _: Duration) -> std::result::Result<(), Rejection> {
        self.sample(lane, 1).map(drop)
    }

    fn disturbances(&mut self) -> Vec<Disturbance> {
        Vec::new()
    }
}
