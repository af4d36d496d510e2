//! What a deployed binary links: tables of tuned plans, and the code that selects and runs them.
//!
//! `pretune tune` measures candidates and saves the winners. `pretune-codegen` turns those results
//! into a module of static data, which builds on this crate:
//!
//! - [`Table`] holds an op's [`Plan`]s and finds the entry for a [`Device`] and a key.
//! - `Handle` checks a call, selects the first legal plan and launches it through a `Driver`.
//!   The CPU's driver is `host::Host`; `pretune-cuda` has the one for NVIDIA GPUs.
//! - `LiveTuner` races the embedded plans on a key that the table lacks.
//!
//! | feature | adds |
//! |---|---|
//! | none | tables and selection, for `no_std` |
//! | `std` (default) | handles and drivers |
//! | `measure` | verifying and racing candidates |
//! | `live` (default) | the live tuner |

#![cfg_attr(not(feature = "std"), no_std)]

pub mod arith;
pub mod cuda;
mod device;
mod element;
mod geometry;
mod plan;
pub mod signature;
mod table;

#[cfg(feature = "std")]
mod arguments;
#[cfg(feature = "std")]
pub mod driver;
#[cfg(feature = "std")]
mod error;
#[cfg(feature = "std")]
pub mod gpu;
#[cfg(feature = "std")]
mod handle;
#[cfg(feature = "std")]
pub mod host;
#[cfg(feature = "live")]
mod live;
#[cfg(feature = "measure")]
pub mod measure;

pub use device::{Cpu, CpuArch, Device, Gpu};
pub use element::{Bf16, Element, F16, Type};
#[cfg(feature = "std")]
pub use error::{DriverError, DriverErrorKind, Error};
pub use geometry::Geometry;
#[cfg(feature = "std")]
pub use handle::Handle;
#[cfg(feature = "live")]
pub use live::LiveTuner;
#[doc(hidden)]
pub use phf;
pub use plan::{Code, Elsewhere, Formula, Guard, Launch, Op, Plan, Supplied, Supply, Unmet, workspace_bytes};
pub use table::{Entry, Origin, Reference, Table, fingerprint, ladder};
