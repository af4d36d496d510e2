//! Routes of known chains, and of random ones against a plain listing and a run on the CPU.

mod known;
mod listing;
mod random;
mod running;
