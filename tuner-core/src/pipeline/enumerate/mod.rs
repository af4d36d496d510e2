//! The enumerate phase: which candidates each key has, and which of them earlier runs have not tried.

pub mod estimate;
pub mod listing;
pub mod offer;
pub mod resume;
pub mod task;
