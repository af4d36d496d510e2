//! A run of the tuner, from the first draft to resuming and merging.

mod drafting;
mod dry_run;
mod faults;
mod predicting;
mod ranges;
mod resuming;
mod searching;
mod sharding;
mod slurm;
mod splits;
mod starting;
mod timing;
