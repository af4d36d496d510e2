//! The save phase: describes the op for the results, and builds the defaults that a table needs beside the winners.

pub mod defaults;
pub mod section;
mod trace;

use pretune_schema::results::KernelNames;

use crate::builds::Artifact;
use crate::error::Result;
use crate::source::Source;
use crate::store::Store;

/// Stages a build's files to be saved with the results, and returns their names. A library call has none.
pub fn stage_kernels(store: &Store, artifact: &Artifact, source: &dyn Source) -> Result<Option<KernelNames>> {
    let built = artifact.codes.iter().filter(|built| built.has_files());
    let names = built.map(|built| store.stage(built, source.compiler())).collect::<Result<_>>()?;
    Ok(source.recipe().has_kernel().then_some(names))
}

/// Rounds a time to four significant digits. More would be noise, and would only clutter a diff.
pub fn four_digits(time: f64) -> f64 {
    format!("{time:.3e}").parse().unwrap_or(time)
}
