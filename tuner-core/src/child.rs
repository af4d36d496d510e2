//! Runs child processes, such as compilers and data programs, and kills them when they must stop.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::error::{At, Result};
use crate::options::check_stop;

/// Runs a command until it ends, and returns its status and everything that it printed.
///
/// The status is `None` if the command was killed for running longer than `limit`.
pub fn finish(
    command: &mut Command,
    limit: Duration,
    stop: &AtomicBool,
) -> Result<(Option<ExitStatus>, String)> {
    let (program, started) = (std::path::PathBuf::from(command.get_program()), Instant::now());
    let mut log: File = tempfile::tempfile().at(&std::env::temp_dir())?;
    command.stdin(Stdio::null()).stdout(log.try_clone().at(&program)?).stderr(log.try_clone().at(&program)?);
    // The child gets its own process group so that Ctrl-C does not kill it, which would look like a failure of its
    // own.
    let mut child = command.process_group(0).spawn().at(&program)?;
    let status = loop {
        match child.try_wait().at(&program)? {
            None if check_stop(stop).is_ok() && started.elapsed() < limit => {
                std::thread::sleep(Duration::from_millis(3))
            }
            status => break status,
        }
    };
    kill_group(&mut child);
    check_stop(stop)?;
    let mut bytes = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut bytes)).at(&program)?;
    Ok((status, String::from_utf8_lossy(&bytes).into()))
}

/// Kills the process group that a child leads, and reaps the child.
pub fn kill_group(child: &mut Child) -> Option<ExitStatus> {
    // Once the child is reaped, its id may belong to another process.
    if let Ok(None) = child.try_wait() {
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
    }
    child.wait().ok()
}
