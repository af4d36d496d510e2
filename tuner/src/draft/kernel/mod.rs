//! Drafts a spec from a CUDA kernel. Whatever the kernel's text does not say is guessed, and marked with `CHECK`.

mod drafter;
pub(super) mod guess;
mod headers;
mod items;
mod macros;
mod params;
mod preprocess;
mod signature;
#[cfg(test)]
mod tests;
pub(super) mod tokens;

use std::path::{Path, PathBuf};

use pretune_schema::Diagnostic;
use pretune_tuner_core::{Result, relative_to};

use self::drafter::KernelDrafter;
use self::headers::{Provider, provider};
use self::items::items;
use self::params::Macros;
use self::preprocess::{Defines, Expansion, Preprocessor};
use self::signature::{choose, kernels};
use self::tokens::tokens;
use super::{include_field, one_line, read_input, sample_shapes, string_list};

/// Which kernel of a file to draft, and how the file is compiled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KernelOptions {
    /// The kernel, if the file has several.
    pub entry: Option<String>,
    /// Folders of headers, besides the file's own.
    pub include: Vec<PathBuf>,
    /// Macros, each as `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
}

fn absent_from(expansion: &Expansion, wanted: Provider) -> Vec<&str> {
    expansion.absent.iter().map(String::as_str).filter(|header| provider(header) == wanted).collect()
}

/// Whether the file has code for the host, which NVRTC refuses.
fn needs_nvcc(expansion: &Expansion) -> bool {
    !absent_from(expansion, Provider::Host).is_empty()
        || tokens(&expansion.code).windows(3).any(|it| it == ["<", "<", "<"] || it == ["int", "main", "("])
}

/// Writes the fields of a `Cuda` source that say how its file is compiled.
fn compilation(spec: &Path, options: &KernelOptions, macros: &Macros, as_nvcc: bool) -> Result<String> {
    let mut fields = String::from(if as_nvcc { " compiler: Nvcc," } else { "" });
    fields += &include_field(spec, &options.include)?;
    // The compiler sets its own macros, such as `__CUDA_ARCH__`.
    let defines = macros.options.iter().filter(|(name, _)| !name.starts_with("__CUDA"));
    let defines = Vec::from_iter(defines.map(|(name, body)| format!("-D{name}={body}")));
    if !defines.is_empty() {
        fields += &format!(" options: {},", string_list(defines));
    }
    Ok(fields)
}

/// Returns what could make the draft as a whole wrong.
fn doubts(expansion: &Expansion, macros: &Macros, is_overloaded: bool) -> Vec<String> {
    let mut doubts = Vec::new();
    let unknown = absent_from(expansion, Provider::Unknown).join(", ");
    if !unknown.is_empty() {
        doubts.push(format!(
            "pass `-I` for the headers that were not found, whose names may pass for parameters: {unknown}."
        ));
    }
    doubts.extend(macros.in_the_signature.iter().map(|name| {
        format!(
            "{name} changes the kernel's arguments. For the others, draft another spec with `-D {name}=…`."
        )
    }));
    if is_overloaded {
        doubts
            .push("the kernel is overloaded, and `entry` cannot choose. This is the last; rename it.".into());
    }
    doubts
}

/// Drafts the text of a spec for a kernel in the file at `path`. The spec will be saved at `spec`.
///
/// # Errors
/// If the file cannot be read or preprocessed, or the options do not single out one of its kernels.
pub fn from_kernel(path: &Path, spec: &Path, options: &KernelOptions) -> Result<String> {
    let (text, entry) = (read_input(path)?, options.entry.as_deref());
    let file = relative_to(spec, path)?;
    let given = options.defines.iter().map(|it| it.split_once('=').unwrap_or((it, "1")));
    let given = Defines::from_iter(given.map(|(name, body)| (name.into(), body.into())));

    let mut preprocessor = Preprocessor::new(path, &text, &options.include)?;
    let mut plain = preprocessor.expand(&given)?;
    if needs_nvcc(&plain) {
        preprocessor.as_nvcc = true;
        plain = preprocessor.expand(&given)?;
    }
    if let [header, ..] = absent_from(&plain, Provider::Hip)[..] {
        let message = format!("seems to be HIP, since it includes <{header}>");
        return Err(
            Diagnostic::new(path, message, "pretune tunes CUDA; pass the kernel's CUDA version").into()
        );
    }
    let macros = params::find(&preprocessor, entry, &given, &plain)?;

    let expansion = preprocessor.expand(&macros.defaults())?;
    let tokens = tokens(&expansion.code);
    let kernels = kernels(&items(&tokens));
    let kernel = choose(path, &kernels, entry)?;
    let drafter = KernelDrafter::new(kernel, &macros.params);

    let is_overloaded = kernels.iter().filter(|it| it.name == kernel.name).count() > 1;
    let doubts = doubts(&expansion, &macros, is_overloaded);
    let fixed = match macros.fixed.join(", ") {
        names if names.is_empty() => names,
        names => format!("\n            // To tune {names} too, put `#ifndef` around its `#define`."),
    };
    let compilation = compilation(spec, options, &macros, preprocessor.as_nvcc)?;
    let args =
        String::from_iter(kernel.parameters.iter().map(|it| format!("        {}\n", drafter.argument(it))));
    Ok(format!(
        include_str!("spec.ron.in"),
        file = one_line(&file),
        doubts = String::from_iter(doubts.iter().map(|it| format!("\n// CHECK: {}", one_line(it)))),
        name = kernel.name.rsplit(':').next().unwrap_or_default(),
        key = string_list(&drafter.key),
        shapes = sample_shapes(drafter.key.len()),
        params = drafter.params(|it| format!("{:?}", it.values)),
        default = drafter.params(|it| it.default.to_string()),
        only = drafter.params(|it| format!("[{}]", it.default)),
        geometry = drafter.geometry(),
        args = args,
        own = format_args!("file: {file:?}, entry: {:?},{compilation}", drafter.entry()),
        fixed = fixed,
    ))
}
