//! The `pretune` command, driven as a user would. Case numbers are those of `docs/testing.md`.

mod commands;
mod deployed;
mod faults;
mod gpu;
mod project;
mod resuming;
mod timing;
mod verification;
