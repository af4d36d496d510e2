//! Turns saved plans into programs, so that the code that is verified is the code that a table embeds.

use std::path::Path;

use pretune_schema::results::{self, Choice, KernelFormat, SavedKernel};
use pretune_schema::{Diagnostic, PlanLaunch, Signature};

use crate::error::Result;
use crate::problem::Program;
use crate::source::Built;

/// Returns the program of a plan in the results at `path`. `build_rust` compiles a Rust kernel, which is
/// saved as source code.
pub fn program(
    path: &Path,
    signature: &Signature,
    choice: Choice<'_>,
    mut build_rust: impl FnMut(&PlanLaunch<'_>, &SavedKernel) -> Result<Built>,
) -> Result<Program> {
    let mut codes = Vec::new();
    for (launch, kernel) in choice.launches(signature) {
        if !launch.recipe.has_kernel() {
            codes.push(Built::library_call());
            continue;
        }
        let kernel = kernel.ok_or_else(|| Diagnostic::new(path, "has a plan with no kernel", ""))?;
        let SavedKernel { format, symbol, constants, oldest_driver, convention, .. } = kernel.clone();
        let shipped = results::kernel_folder(path).join(kernel.file.as_str());
        codes.push(match format {
            KernelFormat::Rust => build_rust(&launch, kernel)?,
            _ => Built {
                format,
                runnable: shipped.clone(),
                shipped,
                symbol,
                constants,
                oldest_driver,
                convention,
            },
        });
    }
    Ok(Program { codes, recipe: choice.source.recipe.clone(), params: choice.params.clone() })
}
