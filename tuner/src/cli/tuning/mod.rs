//! The commands that run kernels, here or on a cluster.

mod dry_run;
pub mod experts;
mod folder;
pub mod list;
mod progress;
mod savings;
mod sbatch;
pub mod submit;
mod time_left;
pub mod tune;
pub mod verify;
