//! What a deployed binary links: tables of tuned plans, and the code that selects and runs them.
//!
//! `pretune tune` measures candidates and saves the winners. `pretune-codegen` turns those results
//! into a module of static data, which builds on this crate:
//!
//! - [`Table`] holds an op's [`Plan`]s, and the [`choices`] of which serve which key on which [`Device`].
//! - `Handle` checks a call, climbs the `ladder` to the first legal plan and launches it through a
//!   `Driver`. The CPU's driver is `host::Host`; `pretune-cuda` has the one for NVIDIA GPUs.
//! - `cache` remembers answers, and `live` races the embedded plans on a key that the table lacks.
//!
//! | feature | adds |
//! |---|---|
//! | none | tables and their lookups, for `no_std` |
//! | `std` (default) | handles, drivers, pins, the log of misses and the plan cache |
//! | `measure` | verifying and racing candidates |
//! | `live` (default) | the live tuner |
//! | `serde` | `Serialize` and `Deserialize` for the types that results hold |
//! | `tracing` | events for misses, the plan cache and the live tuner |

#![cfg_attr(not(feature = "std"), no_std)]

/// A `tracing` event at a level, if that feature is on.
#[cfg(feature = "std")]
macro_rules! event {
    ($level:ident, $($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        tracing::event!(tracing::Level::$level, $($fields)*);
    };
}

pub mod arith;
pub mod choices;
pub mod cuda;
mod device;
mod element;
mod geometry;
pub mod library;
mod origin;
mod plan;
pub mod signature;
mod step;
mod table;

#[cfg(feature = "std")]
mod answer;
#[cfg(feature = "std")]
mod argument;
#[cfg(feature = "std")]
pub mod cache;
#[cfg(feature = "std")]
mod counter;
#[cfg(feature = "std")]
pub mod driver;
#[cfg(feature = "std")]
mod error;
#[cfg(feature = "std")]
pub mod gpu;
#[cfg(feature = "std")]
mod handle;
#[cfg(feature = "std")]
mod hash;
#[cfg(feature = "std")]
pub mod host;
#[cfg(feature = "std")]
pub mod ladder;
#[cfg(feature = "std")]
mod lines;
#[cfg(feature = "live")]
pub mod live;
#[cfg(feature = "std")]
mod loaded;
#[cfg(feature = "measure")]
pub mod measure;
#[cfg(feature = "std")]
mod misses;
#[cfg(feature = "std")]
mod registry;
#[cfg(feature = "std")]
mod sequence;
#[cfg(feature = "serde")]
mod serde;

#[doc(hidden)]
pub use phf;

pub use self::device::{Cpu, CpuArch, Device, Gpu};
pub use self::element::{Bf16, Element, F8E4m3, F8E5m2, F16, Type};
pub use self::geometry::Geometry;
#[cfg(feature = "live")]
pub use self::live::LiveTuner;
pub use self::origin::Origin;
pub use self::plan::{
    Code, Elsewhere, Formula, Guard, Launch, Op, Plan, Supplied, Supply, Unmet, workspace_bytes,
};
pub use self::step::{Passed, Step};
pub use self::table::{Reference, Table};
#[cfg(feature = "std")]
pub use self::{
    answer::{Answer, Job, Prepared, Top},
    error::{DriverError, DriverErrorKind, Error},
    handle::Handle,
    ladder::Pins,
    lines::FileError,
};
