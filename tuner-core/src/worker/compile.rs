//! Compiles CUDA kernels inside a worker, and reports which of the user's headers each one read.

use std::collections::HashMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::PathBuf;

use pretune::cuda::Target;
use pretune_cuda::nvcc::Nvcc;
use pretune_cuda::nvrtc::{Compiled, Nvrtc, Unit};
use pretune_schema::spec::Compiler;

use super::{CompileJob, Reply};
use crate::source::cubin::Cubin;
use crate::source::ptx;

/// Compilers use every core, so they yield to the worker that feeds the GPU. At the lowest priority, a busy machine would slow
/// them over sixtyfold, and good candidates would run out of time to compile.
const NICENESS: i32 = 5;

/// The compilers of one worker, which serves one source. Each is opened on its first job.
#[derive(Default)]
pub struct Compilers {
    nvrtc: Option<Nvrtc>,
    /// nvcc, and the folders of the headers that come with it and with the host compiler.
    nvcc: Option<(Nvcc, Vec<PathBuf>)>,
    /// The mangled name that each entry had in its last build, if NVRTC found other kernels beside it.
    mangled: HashMap<String, String>,
}

/// What a compiler made of a job.
struct Outcome {
    /// The code or the compiler's log, or `None` if the job was only to preprocess.
    compiled: Option<Result<Compiled, String>>,
    headers: Vec<PathBuf>,
}

impl Compilers {
    pub fn compile(&mut self, job: &CompileJob) -> Reply {
        // SAFETY: `setpriority` takes only integers, and touches no memory of this process.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
        self.run(job).unwrap_or_else(|error| Reply::Failed(error.to_string()))
    }

    fn run(&mut self, job: &CompileJob) -> Result<Reply, Box<dyn Error>> {
        let CompileJob { name, text, options, symbols, target, output, .. } = job;
        let unit = Unit { name, text, options, symbols, target: *target };
        let Outcome { compiled, headers } = if job.compiler == Compiler::Nvcc {
            self.run_nvcc(job, unit)?
        } else {
            self.run_nvrtc(job, unit)?
        };
        if let Some(Ok(Compiled { image, symbols, .. })) = &compiled {
            let text = str::from_utf8(image).ok().filter(|_| matches!(target, Target::Ptx(_)));
            let trimmed = text.zip(symbols.first()).and_then(|(text, kernel)| ptx::with_only(text, kernel));
            fs::write(output, trimmed.as_ref().map_or(&image[..], String::as_bytes))
                .map_err(|error| format!("{}: {error}", output.display()))?;
        }
        let symbols = compiled.map_or(Ok(Vec::new()), |compiled| Ok(compiled?.symbols));
        Ok(Reply::Compiled { symbols, headers })
    }

    fn run_nvcc(&mut self, job: &CompileJob, unit: Unit<'_>) -> Result<Outcome, Box<dyn Error>> {
        let folder = job.output.with_file_name("");
        let with_folders = |nvcc: Nvcc| {
            let system_folders = nvcc.system_folders(unit.options, &folder);
            (nvcc, system_folders)
        };
        let opened = self.nvcc.take().map_or_else(|| Nvcc::open(&job.path).map(with_folders), Ok);
        let (nvcc, system_folders) = self.nvcc.insert(opened.map_err(|error| error.message)?);
        let headers = nvcc.own_headers(&unit, &folder, system_folders)?;
        Ok(Outcome { compiled: (!job.only_preprocess).then(|| nvcc.compile(&unit, &folder)), headers })
    }

    fn run_nvrtc(&mut self, job: &CompileJob, unit: Unit<'_>) -> Result<Outcome, Box<dyn Error>> {
        let opened = self.nvrtc.take().map_or_else(|| Nvrtc::open(&job.path), Ok);
        let nvrtc = self.nvrtc.insert(opened.map_err(|error| error.message)?);
        let unit = Unit { options: &[unit.options, &[Nvrtc::PRINT_HEADERS.into()]].concat(), ..unit };
        let compiled = if job.only_preprocess {
            nvrtc.preprocess(&unit);
            None
        } else {
            Some(compile_one_kernel(nvrtc, &unit, &mut self.mangled))
        };
        let printed = take_stderr()?;
        // Every unit includes NVRTC's built-in header, so an empty list means that the list was lost.
        if printed.is_empty() && matches!(compiled, Some(Ok(_))) {
            let help = "help: check that the temporary folder has room, or use `compiler: Nvcc`";
            return Err(format!("NVRTC did not list the headers of {}\n  {help}", job.name).into());
        }
        Ok(Outcome { compiled, headers: nvrtc.own_headers(&printed) })
    }
}

/// Compiles a unit with NVRTC. A cubin has only the first of the unit's symbols as its kernel.
///
/// The assembler must be given that kernel's mangled name. So a file with several kernels is compiled twice, unless
/// `mangled` has the name from an earlier build.
fn compile_one_kernel(
    nvrtc: &Nvrtc,
    unit: &Unit<'_>,
    mangled: &mut HashMap<String, String>,
) -> Result<Compiled, String> {
    let Some(entry) = unit.symbols.first().filter(|_| !matches!(unit.target, Target::Ptx(_))) else {
        return nvrtc.compile(unit);
    };
    let only = |kernel: &String| {
        let options = [unit.options, &[format!("--ptxas-options=--entry={kernel}")]].concat();
        nvrtc
            .compile(&Unit { options: &options, ..*unit })
            .ok()
            .filter(|it| it.symbols.first() == Some(kernel))
    };
    if let Some(compiled) = mangled.get(entry).and_then(only) {
        return Ok(compiled);
    }
    let whole = nvrtc.compile(unit)?;
    if Cubin::read(&whole.image).is_none_or(|cubin| cubin.kernels.len() <= 1) {
        return Ok(whole);
    }
    mangled.insert(entry.clone(), whole.symbols[0].clone());
    Ok(only(&whole.symbols[0]).unwrap_or(whole))
}

/// Returns what this worker has written to its standard error, which is a temporary file, and empties that file.
fn take_stderr() -> io::Result<String> {
    let (mut file, mut bytes) = (File::from(io::stderr().as_fd().try_clone_to_owned()?), Vec::new());
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    file.set_len(0)?;
    file.rewind()?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
