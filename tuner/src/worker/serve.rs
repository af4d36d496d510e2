//! The worker's main loop.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};

use pretune::measure::{Reason, Rejection};
use pretune_cuda::nvrtc::{Nvrtc, Unit};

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

/// Ends the process at once. `exit` would run handlers that wait for a hung kernel.
fn leave() -> ! {
    // SAFETY: this has no preconditions.
    unsafe { libc::_exit(0) }
}

fn prepare_to_die() {
    // If a candidate exhausts memory, Linux should kill this process and no other.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

/// The socket to the tuner.
pub struct Link {
    socket: UnixStream,
    requests: Receiver<Request>,
}

impl Link {
    fn new() -> std::io::Result<Self> {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let (sender, requests) = mpsc::channel();
        let lines = BufReader::new(socket.try_clone()?).lines();
        // This thread sees the socket close however the tuner ends, even while a candidate hangs.
        std::thread::spawn(move || {
            lines
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
                .for_each(|request| _ = sender.send(request));
            leave()
        });
        Ok(Self { socket, requests })
    }

    pub fn next(&self) -> Request {
        self.requests.recv().unwrap_or_else(|_| leave())
    }

    pub fn send(&self, reply: &Reply) {
        let sent =
            serde_json::to_string(reply).map(|line| (&self.socket).write_all((line + "\n").as_bytes()));
        if !matches!(sent, Ok(Ok(()))) {
            leave();
        }
    }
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
