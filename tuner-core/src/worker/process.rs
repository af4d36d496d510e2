//! Starts a worker process, talks to it, and explains how it died.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pretune::measure::{Reason, Rejection};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FLAG;
use crate::Error;
use crate::child::kill_group;
use crate::error::{At, Result};
use crate::options::check_stop;

/// How often a wait looks at the clock and at the stop flag.
const TICK: Duration = Duration::from_millis(25);
/// The number of bytes that are kept from the end of a dead worker's standard error.
const STDERR_TAIL_BYTES: u64 = 1000;

/// A running worker. It is killed when this is dropped, and exits by itself if the tuner dies.
pub struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
    stderr: File,
    /// How much had been written to `stderr` when the last request was made.
    stderr_before: u64,
    stop: Arc<AtomicBool>,
}

impl Process {
    /// Starts this program again, as a worker.
    pub fn spawn(stop: &Arc<AtomicBool>) -> Result<Self> {
        // Without this check, a program that does not call `serve_if_worker` would start copies of itself without end.
        if !super::serve::was_called() {
            return Err(Error::Setup("call `pretune_tuner::serve_if_worker()` first thing in `main`".into()));
        }
        // On Linux this is the running image, even if a rebuild has replaced its file.
        let program: PathBuf = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe().at(Path::new("."))?
        };
        let mut command = Command::new(program);
        command.arg0("pretune").arg(FLAG).env("RUST_BACKTRACE", "0");
        Self::start(command, stop)
    }

    /// Starts any program that answers lines of JSON on its standard input, which is a socket.
    pub fn start(mut command: Command, stop: &Arc<AtomicBool>) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let mut start = || {
            let ((ours, theirs), stderr) = (UnixStream::pair()?, tempfile::tempfile()?);
            ours.set_read_timeout(Some(TICK))?;
            let child = command
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .stderr(stderr.try_clone()?)
                // Ctrl-C is for the tuner, which then saves and ends the worker.
                .process_group(0)
                .spawn()?;
            Ok(Self { child, socket: BufReader::new(ours), stderr, stderr_before: 0, stop: stop.clone() })
        };
        start().at(&program)
    }

    /// Sends a request and waits for the first reply.
    pub fn ask<R: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        time_limit: Duration,
    ) -> Result<Result<R, Rejection>> {
        let line = serde_json::to_string(request).map_err(|error| Error::Setup(error.to_string()))? + "\n";
        self.stderr_before = self.stderr.metadata().map_or(0, |metadata| metadata.len());
        // If the write fails the worker is dead, which `receive` then finds and explains.
        _ = self.socket.get_mut().write_all(line.as_bytes());
        self.receive(time_limit)
    }

    /// Waits for a reply. A rejection says how the worker died, or that it was killed because it timed out.
    pub fn receive<R: DeserializeOwned>(&mut self, time_limit: Duration) -> Result<Result<R, Rejection>> {
        let (started, mut line) = (Instant::now(), Vec::new());
        loop {
            check_stop(&self.stop)?;
            match self.socket.read_until(b'\n', &mut line) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                _ => break,
            }
            if started.elapsed() > time_limit {
                kill_group(&mut self.child);
                return Ok(Err(Rejection::new(
                    Reason::Timeout,
                    format!("was killed after {:.1?}", started.elapsed()),
                )));
            }
        }
        if let Ok(reply) = serde_json::from_slice(&line) {
            return Ok(Ok(reply));
        }
        let status = kill_group(&mut self.child);
        check_stop(&self.stop).map(|()| Err(self.explain_exit(status)))
    }

    /// Makes a rejection from a dead worker's exit status and from what it printed during the last request.
    fn explain_exit(&self, status: Option<ExitStatus>) -> Rejection {
        let end = self.stderr.metadata().map_or(0, |metadata| metadata.len());
        let start = end.saturating_sub(STDERR_TAIL_BYTES).max(self.stderr_before).min(end);
        let mut bytes = vec![0; (end - start) as usize];
        _ = self.stderr.read_exact_at(&mut bytes, start);
        let text = String::from_utf8_lossy(&bytes);
        let words: Vec<&str> = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("note: run with"))
            .collect();

        // A SIGKILL that the tuner did not send nearly always comes from Linux's out-of-memory killer.
        let is_out_of_memory = text.contains("memory allocation of")
            || status.and_then(|status| status.signal()) == Some(libc::SIGKILL);
        let how = status.map_or("vanished".into(), |status| format!("ended with {status}"));
        let detail = if words.is_empty() { how } else { format!("{how}: {}", words.join(" ")) };
        Rejection::new(if is_out_of_memory { Reason::OutOfMemory } else { Reason::Crash }, detail)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill_group(&mut self.child);
    }
}

/// Processes of one kind that each take one request at a time. There are as many as were ever busy at once.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Process>>);

impl Pool {
    /// Gives a request to a process that is free, or else to one that `start` makes. A process that dies is dropped.
    pub fn ask<R: DeserializeOwned>(
        &self,
        start: impl FnOnce() -> Result<Process>,
        request: &impl Serialize,
        time_limit: Duration,
    ) -> Result<Result<R, Rejection>> {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut process = spare.map_or_else(start, Ok)?;
        Ok(process.ask(request, time_limit)?.inspect(|_| idle().push(process)))
    }
}
