//! `pretune doctor`, which reports the GPUs, compilers and libraries that it finds.

use std::ffi::OsStr;
use std::process::Command;

use pretune::library::{Library, Provider};
use pretune_cuda::nvcc::Nvcc;
use pretune_cuda::nvrtc::{Nvrtc, Unit};
use pretune_tuner::Hardware;

use crate::{CommandResult, output};

/// Writes one line of the report. `outcome` describes what was found, or else why it is missing and how to get it.
fn finding(what: &str, needed_for: &str, outcome: Result<String, impl ToString>) -> String {
    match outcome.map_err(|why| why.to_string().replace("\n  ", "\n         ")) {
        Ok(description) => found(what, &description),
        Err(why) => format!("missing  {what}, needed for {needed_for}: {why}"),
    }
}

fn found(what: &str, description: &str) -> String {
    format!("found    {what}: {description}")
}

/// Returns each GPU, or why it cannot be tuned. With no GPU at all, the only item says so.
fn gpus() -> Vec<Result<Hardware, String>> {
    let help = "help: install NVIDIA's driver; `nvidia-smi` must list a GPU. A container needs `--gpus all`, and a Slurm job `--gpus=1`";
    let with_help = |why: String| if why.contains("help: ") { why } else { format!("{why}\n  {help}") };
    let detect = |gpu| Hardware::detect(Some(gpu)).map_err(|why| with_help(why.to_string()));
    match pretune_cuda::count_gpus() {
        Ok(count) => (0..count.max(1)).map(detect).collect(),
        Err(why) => vec![Err(with_help(why.to_string()))],
    }
}

/// Checks that NVRTC finds the toolkit's headers. It works without them until a kernel includes one.
fn headers(nvrtc: &Nvrtc) -> Result<String, &'static str> {
    let unit = Unit {
        name: "probe.cu",
        text: "#include <cuda_fp16.h>\n",
        options: &[],
        symbols: &[],
        target: pretune::cuda::Target::Ptx(80),
    };
    let help = "NVRTC cannot compile <cuda_fp16.h>\n  help: install the CUDA toolkit, or run `pip install nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl`";
    nvrtc.compile(&unit).map(|_| "beside NVRTC".into()).or(Err(help))
}

/// Returns the first line of a program's version, or `None` if the program cannot be run.
fn version_of(program: impl AsRef<OsStr>) -> Option<String> {
    let ran = Command::new(program).arg("--version").output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8_lossy(&ran.stdout).lines().next().unwrap_or_default().into())
}

fn findings() -> Vec<String> {
    let label = |it: &Hardware| format!("{} ({})", it.name, it.device);
    let (mut all, gpus) = (vec![finding("CPU", "", Hardware::detect(None).map(|it| label(&it)))], gpus());
    let driver = gpus.iter().flatten().find_map(|gpu| gpu.cuda);
    all.extend(driver.map(|(major, minor)| found("driver", &format!("for CUDA {major}.{minor}"))));
    for (number, gpu) in gpus.iter().enumerate() {
        let what = if gpus.len() == 1 && gpu.is_err() { "GPU".into() } else { format!("GPU {number}") };
        all.push(finding(&what, "tuning anything but `Rust` sources", gpu.as_ref().map(label)));
    }
    let newest = driver.map_or(u32::MAX, |(major, _)| major);
    let compiler = |(major, minor), path: &std::path::Path| format!("{major}.{minor} at {}", path.display());
    let nvrtc = Nvrtc::find(newest);
    let outcome = nvrtc.as_ref().map(|it| compiler(it.version(), it.path()));
    all.push(finding("NVRTC", "`Cuda` sources and the bundled kernels", outcome));
    all.extend(nvrtc.iter().map(|nvrtc| finding("headers", "kernels that include CUDA's", headers(nvrtc))));
    let nvcc = Nvcc::find(newest).map(|it| compiler(it.version(), it.path()));
    all.push(finding("nvcc", "`compiler: Nvcc`", nvcc));
    let triton = pretune_tuner_core::find_triton()
        .map(|(version, python)| format!("{version} in {}", python.display()));
    all.push(finding("Triton", "`Triton` sources", triton));
    let release = |library| pretune_cuda::release(library).map(|it| it.version.to_string());
    all.push(finding("cuBLASLt", "`Matmul`", release(Library::CublasLt)));
    if release(Library::CublasLt).is_ok() {
        let cublas = pretune_cuda::require(Provider::Cublas).map(|()| "beside cuBLASLt".into());
        all.push(finding("cuBLAS", "the source `Cublas`", cublas));
    }
    all.push(finding("cuDNN", "`Conv`", release(Library::Cudnn)));
    let rustc = version_of(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    let why = "it cannot be run\n  help: install Rust with rustup, or set RUSTC";
    all.push(finding("rustc", "`Rust` sources", rustc.ok_or(why)));
    let why = "it cannot be run\n  help: install gcc or clang, so that `cc` is on the PATH";
    all.push(finding("cc", "`pretune init` on a CUDA file", version_of("cc").ok_or(why)));
    all
}

pub fn run() -> CommandResult {
    output::print(findings())?;
    Ok(())
}
