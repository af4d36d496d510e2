//! Verifies and times candidates, for both the offline and the live tuner.
//!
//! A source of your own reports a failure as a [`Rejection`], and [`mix`] gives repeatable random numbers.
//! The rest of this module is for pretune's own crates.

// - `Bench` holds one problem's buffers on a `Backend`. `verify` checks outputs on it, and `track` takes samples.
// - `DataKind` lists the kinds of inputs that expose faults, and `check_on_hostile_data` tries each of them.
// - `race` decides how many samples to take and which candidate won. It sees only numbers.
// - `cold` decides how arguments are kept out of the cache.

mod backend;
mod bench;
#[doc(hidden)]
pub mod cold;
mod data;
mod host;
mod method;
mod operand;
mod preemption;
#[doc(hidden)]
pub mod race;
mod rejection;
mod timing;
mod track;
mod values;
mod verify;

pub use self::rejection::{Reason, Rejection};
pub use self::values::mix;
#[doc(hidden)]
pub use self::{
    backend::{Allocation, Backend, Conditions, Disturbance, Residue, Span, TRACER, Testbed},
    bench::{Bench, Checker, Contestant, Oracle, Sensitivity},
    data::{DataKind, Inputs},
    host::HostBackend,
    method::{Load, Method, Sampling},
    operand::{BufferOperand, Contents, Operand},
    timing::Timing,
    values::{Allowance, Distribution, Mismatches, Outliers, Survey},
    verify::{DataChecks, Findings, REPEAT_TIME, check_on_hostile_data},
};
