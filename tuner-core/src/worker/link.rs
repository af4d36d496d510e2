//! The worker's end of the socket.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};

use super::{Reply, Request};

/// Ends the process at once. `exit` would run handlers that wait for a hung kernel.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` takes only an integer, and never returns.
    unsafe { libc::_exit(0) }
}

/// A worker's connection to the tuner.
pub struct Link {
    socket: UnixStream,
    requests: Receiver<Request>,
}

impl Link {
    pub fn new() -> std::io::Result<Self> {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let (sender, requests) = mpsc::channel();
        let lines = BufReader::new(socket.try_clone()?).lines();
        // This thread ends the process when the socket closes, however the tuner ended and even while a candidate
        // hangs.
        std::thread::spawn(move || {
            lines
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
                .for_each(|request| _ = sender.send(request));
            exit_now()
        });
        Ok(Self { socket, requests })
    }

    pub fn next(&self) -> Request {
        self.requests.recv().unwrap_or_else(|_| exit_now())
    }

    pub fn send(&self, reply: &Reply) {
        let sent =
            serde_json::to_string(reply).map(|line| (&self.socket).write_all((line + "\n").as_bytes()));
        if !matches!(sent, Ok(Ok(()))) {
            exit_now();
        }
    }
}
