//! Other programs that a run starts: compilers, and those that write data sets.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::error::{At, Result};
use crate::options::heed;

/// Runs a command to its end, and gives its status and all that it printed.
///
/// There is no status if it had to be killed after `limit`.
pub fn finish(
    command: &mut Command,
    limit: Duration,
    stop: &AtomicBool,
) -> Result<(Option<ExitStatus>, String)> {
    let (program, started) = (std::path::PathBuf::from(command.get_program()), Instant::now());
    let mut log: File = tempfile::tempfile().at(&std::env::temp_dir())?;
    command.stdin(Stdio::null()).stdout(log.try_clone().at(&program)?).stderr(log.try_clone().at(&program)?);
    // Ctrl-C must not reach it, or its death would look like its own fault.
    let mut child = command.process_group(0).spawn().at(&program)?;
    let status = loop {
        match child.try_wait().at(&program)? {
            None if heed(stop).is_ok() && started.elapsed() < limit => {
                std::thread::sleep(Duration::from_millis(3))
            }
            status => break status,
        }
    };
    kill_group(&mut child);
    heed(stop)?;
    let mut bytes = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut bytes)).at(&program)?;
    Ok((status, String::from_utf8_lossy(&bytes).into()))
}

/// Kills a child that leads a process group, with all that it started, and reaps it.
pub fn kill_group(child: &mut Child) -> Option<ExitStatus> {
    // Once it is reaped its id may be another's.
    if let Ok(None) = child.try_wait() {
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
    }
    child.wait().ok()
}
