//! The worker's main loop.

use std::sync::atomic::{AtomicBool, Ordering};

use pretune::measure::{Reason, Rejection};
use pretune_cuda::nvrtc::{Nvrtc, Unit};

use super::link::{Link, leave};
use super::rig::{CpuRig, GpuRig, Rig};
use super::{CompileJob, FLAG, Reply, Request, session};

static ASKED: AtomicBool = AtomicBool::new(false);

pub(super) fn was_asked() -> bool {
    ASKED.load(Ordering::Relaxed)
}

/// If the tuner started this process as a worker, serves it and exits. Otherwise returns at once.
pub fn serve_if_worker() {
    ASKED.store(true, Ordering::Relaxed);
    if std::env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        if let Ok(link) = Link::new() {
            prepare_to_die();
            serve(&link);
        }
        leave();
    }
}

fn prepare_to_die() {
    // If a candidate exhausts memory, Linux should kill this process and no other.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

fn serve(link: &Link) {
    let mut nvrtc = None;
    loop {
        match link.next() {
            Request::Compile(job) => link.send(&compile(&mut nvrtc, &job)),
            Request::Open { gpu: None } => return serve_device(link, &CpuRig::default()),
            Request::Open { gpu: Some(ordinal) } => match GpuRig::new(ordinal) {
                Ok(rig) => return serve_device(link, &rig),
                Err(error) => link.send(&Reply::Failed(error.message)),
            },
            _ => return,
        }
    }
}

fn serve_device(link: &Link, rig: &impl Rig) {
    link.send(&rig.hardware().map_or_else(|error| Reply::Failed(error.message), Reply::Opened));
    let mut request = link.next();
    while let Request::Set(setting) = request {
        request = session::run(link, rig, &setting);
    }
}

fn compile(nvrtc: &mut Option<Nvrtc>, job: &CompileJob) -> Reply {
    let nvrtc = match nvrtc.take().map_or_else(|| Nvrtc::open(&job.nvrtc), Ok) {
        Ok(opened) => nvrtc.insert(opened),
        Err(error) => return Reply::Failed(error.message),
    };
    let CompileJob { name, text, options, symbols, target, output, .. } = job;
    match nvrtc.compile(&Unit { name, text, options, symbols, target: *target }) {
        Err(log) => {
            Reply::Rejected { lane: 0, rejection: Rejection::new(Reason::Compile, log), spoiled: false }
        }
        Ok(compiled) => {
            let mut symbols = compiled.symbols.into_iter();
            match std::fs::write(output, compiled.image) {
                Ok(()) => Reply::Compiled {
                    symbol: symbols.next().unwrap_or_default(),
                    constants: symbols.collect(),
                },
                Err(error) => Reply::Failed(format!("{}: {error}", output.display())),
            }
        }
    }
}
