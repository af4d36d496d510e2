//! The tuning pipeline, with the sources, workers and files that it uses.
//!
//! Programs depend on `pretune-tuner`, which exports the part of this crate that is stable.

#[cfg(not(unix))]
compile_error!("the tuner runs on Linux; the tables that it makes build on any system");

mod builds;
mod built;
mod candidate;
mod child;
mod data;
mod default_builds;
mod digest;
mod error;
mod options;
mod pipeline;
mod prediction;
mod problem;
mod runner;
mod sample;
pub mod source;
mod store;
mod worker;

pub use default_builds::{AN_H100, DefaultBuilds};
pub use error::{At, Error, Result};
pub use options::Options;
pub use pipeline::{Estimate, Event, Finding, Offer, Summary, Tuner, Verdict, count_candidates, verify};
pub use prediction::{PredictionOptions, Times};
pub use sample::sample;
pub use source::Source;
pub use source::triton::{Description, KernelLocation, Python, Request, find_triton};
pub use store::{KEPT, Merged, merge, op_name, relative_to, save_imported, shards_of};
pub use worker::{Hardware, serve_if_worker};
