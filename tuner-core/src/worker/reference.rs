//! Gets a key's correct outputs from a kernel on the worker's device, from a kernel on the CPU, or from files.

use pretune::measure::{Backend, Bench, Contestant, DataKind, Inputs, Operand, Oracle, Rejection};

use super::device::{CpuDevice, WorkerDevice};
use super::{KeySetup, Reply};
use crate::data;
use crate::problem::{Problem, Program, buffers};

/// The bytes of each output in order.
type ReferenceOutputs = Vec<Vec<u8>>;

pub enum LoadedReference<'a, B> {
    OnThisDevice(Contestant<'a, B>),
    OnTheCpu(Box<dyn Fn(Inputs) -> Result<ReferenceOutputs, Rejection> + 'a>),
    InFiles(ReferenceOutputs),
}

impl<'a, B: Backend> LoadedReference<'a, B> {
    /// Loads a key's reference. `operands` must be those that the bench was made with.
    pub fn new(
        device: &'a impl WorkerDevice<Backend = B>,
        bench: &Bench<'_, B>,
        setup: &'a KeySetup,
        mut operands: Vec<Operand>,
    ) -> Result<Self, Reply> {
        let KeySetup { problem, reference, files, .. } = setup;
        match reference {
            None => {
                let read = buffers(&mut operands)
                    .filter_map(|it| Some(data::read(files.outputs.get(&it.name)?, it.of, it.len)));
                read.collect::<Result<_, _>>()
                    .map(Self::InFiles)
                    .map_err(|error| Reply::Failed(error.to_string()))
            }
            Some(program) if program.runs_on_host() && !B::IS_HOST => {
                Ok(Self::OnTheCpu(Box::new(move |inputs| {
                    run_on_cpu(problem, program, operands.clone(), inputs)
                })))
            }
            Some(program) => {
                let loaded = device.enter(bench, problem, program);
                loaded.map(Self::OnThisDevice).map_err(|error| Reply::ReferenceFailed(error.into()))
            }
        }
    }

    pub fn get(&self) -> Oracle<'_, B> {
        match self {
            Self::OnThisDevice(contestant) => Oracle::Run(contestant),
            Self::OnTheCpu(run) => Oracle::OtherDevice(run),
            Self::InFiles(outputs) => Oracle::Fixed(outputs),
        }
    }
}

/// Runs the reference on the CPU. Both devices generate the same inputs from a seed, so only the outputs are copied.
fn run_on_cpu(
    problem: &Problem,
    program: &Program,
    operands: Vec<Operand>,
    inputs: Inputs,
) -> Result<ReferenceOutputs, Rejection> {
    let cpu = CpuDevice::default();
    let mut bench = Bench::new(cpu.backend(), operands, usize::MAX)?;
    let contestant = cpu.enter(&bench, problem, program)?;
    if inputs.data == DataKind::Usual && !inputs.jitter {
        // `prepare` also checks that the reference gives the same outputs twice.
        bench.assume_baseline(DataKind::Usual);
        bench.prepare(&Oracle::Run(&contestant), inputs.seed)?;
    } else {
        bench.draw(&Oracle::Run(&contestant), inputs)?;
    }
    Ok(bench.expected_outputs()?)
}
