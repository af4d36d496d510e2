//! The worker, which is this program started again, so that a candidate's crash or hang does not stop the tuner.

pub mod anchor;
mod compile;
mod device;
mod link;
mod process;
mod protocol;
mod reference;
mod serve;
mod session;

pub use process::{Pool, Process};
pub use protocol::{CompileJob, FinalRoundReport, Hardware, KeySetup, Reply, Request, Suggested};
pub use serve::serve_if_worker;

/// The argument that marks a process as a worker. Its standard input is then a socket to the tuner.
const FLAG: &str = "--pretune-worker";
