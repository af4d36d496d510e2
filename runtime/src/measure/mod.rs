//! Verifying and racing candidates. The offline and the live tuner both stand on this.
//!
//! - [`Bench`] holds one problem's buffers on a [`Backend`], checks outputs and takes samples.
//! - [`race`] decides how many samples to take and who won. It sees only numbers.
//! - [`cold`] decides how arguments are kept out of the cache.

mod backend;
mod bench;
mod check;
mod checker;
pub mod cold;
mod guarded;
mod host;
mod method;
mod operand;
pub mod race;
mod rejection;
mod timing;
mod track;
mod values;
mod written;

pub use backend::{Allocation, Backend, Conditions, Disturbance, Laboratory, Region};
pub use bench::{Bench, Contestant};
pub use check::Reference;
pub use checker::Checker;
pub use host::HostBackend;
pub use method::{Load, Method, Sampling};
pub use operand::{Buffer, Contents, Operand};
pub use rejection::{Reason, Rejection};
pub use timing::Timing;
pub use track::BenchTrack;
pub use values::{Allowance, Distribution, Mismatches, Survey, mix};
