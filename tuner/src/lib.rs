//! pretune's offline tuner, as a library. The `pretune` command is a thin layer over it.
//!
//! Candidates run in a worker process, which is this same program started again. So a program
//! that tunes must call [`serve_if_worker`] first thing in `main`:
//!
//! ```no_run
//! use std::path::Path;
//!
//! fn main() -> Result<(), pretune_tuner::Error> {
//!     pretune_tuner::serve_if_worker();
//!     let spec = pretune_schema::Spec::load(Path::new("transpose.ron"))?;
//!     for summary in pretune_tuner::Tuner::new(&spec).run(Path::new("transpose.tuned.ron"))? {
//!         println!("{} keys are tuned on {}", summary.entries.len(), summary.hardware.name);
//!     }
//!     Ok(())
//! }
//! ```

#[doc(hidden)]
pub mod draft;
#[doc(hidden)]
pub mod exchange;

pub use pretune_search::Strategy;
#[doc(inline)]
pub use pretune_tuner_core::{
    Error, Event, Hardware, Offer, Options, PredictionOptions, Source, Summary, Tuner, serve_if_worker,
    source,
};
