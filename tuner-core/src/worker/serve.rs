//! The worker's main loop.

use std::sync::atomic::{AtomicBool, Ordering};

use super::compile::Compilers;
use super::device::{CpuDevice, GpuDevice, WorkerDevice};
use super::link::{Link, exit_now};
use super::{FLAG, Reply, Request, session};

static WAS_CALLED: AtomicBool = AtomicBool::new(false);

/// Returns whether the program has called [`serve_if_worker`].
pub(super) fn was_called() -> bool {
    WAS_CALLED.load(Ordering::Relaxed)
}

/// Acts as a worker and then exits, if the tuner started this process as one. Otherwise it returns at once.
///
/// The tuner runs candidates in copies of the current program, so call this first thing in `main`.
pub fn serve_if_worker() {
    WAS_CALLED.store(true, Ordering::Relaxed);
    if std::env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        if let Ok(link) = Link::new() {
            prepare_for_crashes();
            serve(&link);
        }
        exit_now();
    }
}

fn prepare_for_crashes() {
    // If a candidate exhausts memory, Linux should kill this process and no other.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // SAFETY: the pointer is to a temporary `rlimit` that lives until the call returns.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

fn serve(link: &Link) {
    let mut compilers = Compilers::default();
    loop {
        match link.next() {
            Request::Compile(job) => link.send(&compilers.compile(&job)),
            Request::CountGpus => link.send(
                &pretune_cuda::count_gpus().map_or_else(|error| Reply::Failed(error.message), Reply::Gpus),
            ),
            Request::Open { gpu: None } => return serve_device(link, &CpuDevice::default()),
            Request::Open { gpu: Some(ordinal) } => match GpuDevice::new(ordinal) {
                Ok(device) => return serve_device(link, &device),
                Err(error) => link.send(&Reply::Failed(error.message)),
            },
            _ => return,
        }
    }
}

fn serve_device(link: &Link, device: &impl WorkerDevice) {
    link.send(&device.hardware().map_or_else(|error| Reply::Failed(error.message), Reply::Opened));
    let mut request = link.next();
    while let Request::Set(setup) = request {
        request = session::run(link, device, &setup);
    }
}
