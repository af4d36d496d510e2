//! The save phase: describes the op for the results, and builds the defaults that a table needs beside the winners.

pub mod defaults;
pub mod section;
