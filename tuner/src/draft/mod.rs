//! Drafts specs from CUDA and Triton kernels, models' configs and programs' calls, for a person to review.

#![doc(hidden)]

mod calls;
pub mod experts;
mod input;
mod kernel;
mod model;
mod triton;

use std::io;
use std::path::{Path, PathBuf};

use pretune_schema::{Diagnostic, read_source};
use pretune_tuner_core::{Result, relative_to};

pub use self::calls::{
    KeyUsage, Limits, LineSplitter, Omission, Recording, Selection, WrittenSpec, usage_of, write_folder,
};
pub use self::input::{InputKind, input_kind};
pub use self::kernel::{KernelOptions, from_kernel};
pub use self::model::config::weights_type;
pub use self::model::{ModelSpec, Serving, from_model};
pub use self::triton::from_triton;

const MAX_INPUT_BYTES: u64 = 16 << 20;

fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::new(path, format!("cannot be read: {error}"), "check the path")
}

fn read_input(path: &Path) -> Result<String, Diagnostic> {
    if path.metadata().is_ok_and(|it| it.len() > MAX_INPUT_BYTES) {
        let message = format!("is larger than {} MiB", MAX_INPUT_BYTES >> 20);
        return Err(Diagnostic::new(path, message, "pass a CUDA file, or a model's config.json"));
    }
    read_source(path).map_err(|error| unreadable(path, &error))
}

/// Writes items as a RON list of strings.
pub(crate) fn string_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    format!("{:?}", Vec::from_iter(items.into_iter().map(|it| it.to_string())))
}

/// Writes a source's field `include`, if there are any folders. The spec will be saved at `spec`.
fn include_field(spec: &Path, folders: &[PathBuf]) -> Result<String> {
    let folders =
        folders.iter().map(|folder| relative_to(spec, &folder.join("_"))).collect::<Result<Vec<_>>>()?;
    let list = string_list(folders.iter().map(|it| it.strip_suffix("/_").unwrap_or(".")));
    Ok(if folders.is_empty() { String::new() } else { format!(" include: {list},") })
}

/// Writes a small and a large shape for a key with this many fields.
fn sample_shapes(fields: usize) -> String {
    let sides: [u64; 2] =
        [[1 << 16, 1 << 24], [256, 2048], [64, 256], [8, 32], [2, 4]][fields.clamp(1, 5) - 1];
    format!("{:?}", sides.map(|side| vec![side; fields]))
}

/// Replaces control characters, so that a text cannot break out of a line comment.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
