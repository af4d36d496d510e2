//! Drafts a spec from a Triton kernel. Whatever the kernel does not say is guessed, and marked with `CHECK`.

mod drafter;
mod roles;

use std::path::{Path, absolute};

use pretune_schema::Diagnostic;
use pretune_schema::spec::triton::TritonKernel;
use pretune_tuner_core::{AN_H100, At, Description, KernelLocation, Python, Request, Result, relative_to};

use self::drafter::TritonDrafter;
use super::{KernelOptions, include_field, one_line, sample_shapes, string_list};

/// Writes the fields that say where a kernel is. One in an installed package is named by that package, so that the spec
/// also works on other machines.
fn location(path: &Path, spec: &Path, entry: &str, options: &KernelOptions) -> Result<String> {
    let real = path.canonicalize().at(path)?;
    let mut parts = real.iter().map(|part| part.to_string_lossy());
    let installed =
        parts.find(|part| ["site-packages", "dist-packages"].contains(&&**part)).and_then(|_| parts.next());
    let file = match (installed, Vec::from_iter(parts).join("/")) {
        (Some(package), file) if !file.is_empty() => format!("package: {package:?}, file: {file:?}"),
        _ => format!("file: {:?}", relative_to(spec, path)?.as_str()),
    };
    Ok(format!("{file}, entry: {entry:?},{}", include_field(spec, &options.include)?))
}

/// Drafts the text of a spec for a kernel in the Python file at `path`. The spec will be saved at `spec`.
///
/// # Errors
/// If there is no Triton, the file cannot be loaded, or the options do not single out one of its kernels.
pub fn from_triton(path: &Path, spec: &Path, options: &KernelOptions) -> Result<String> {
    let kernel = &KernelLocation {
        file: absolute(path).at(path)?,
        package: None,
        include: options.include.iter().map(|folder| absolute(folder).at(folder)).collect::<Result<_>>()?,
        entry: options.entry.clone(),
    };
    let request = Request::Describe { kernel, arch: AN_H100.arch() as u32 };
    let description: Description =
        Python::open(None, &Default::default())?.ask(&request)?.map_err(|rejection| {
            let help = "`--entry` names the kernel, and `-I` adds a folder that the file imports from";
            Diagnostic::new(path, rejection.detail, help)
        })?;
    let (drafter, entry) =
        (TritonDrafter::new(&description), options.entry.as_ref().unwrap_or(&description.entry));

    let TritonKernel { skipped, prunes, .. } = &description.kernel;
    let skipped =
        skipped.iter().map(|why| format!("\n// CHECK: this decorator was left out: {}", one_line(why)));
    let pruning = prunes.then(|| {
        "\n// CHECK: the kernel prunes its configurations in Python. Say in `require` which it drops.".into()
    });
    let require = drafter.only_the_configs();
    Ok(format!(
        include_str!("spec.ron.in"),
        file = one_line(&path.file_name().unwrap_or_default().to_string_lossy()),
        doubts = String::from_iter(skipped.chain(pruning)),
        name = entry.trim_matches('_'),
        key = string_list(&drafter.key),
        shapes = sample_shapes(drafter.key.len()),
        args = String::from_iter(drafter.arguments().iter().map(|line| format!("        {line}\n"))),
        own = location(path, spec, entry, options)?,
        origin = match description.kernel.configs.len() {
            0 => "CHECK: the values to try, for constexprs and for Triton's options.".into(),
            count => format!("The values that the kernel's own {count} configurations have."),
        },
        params = drafter.params(|values, _| format!("[{}]", values.join(", "))),
        default = drafter.params(|_, default| default.into()),
        only = drafter.params(|_, default| format!("[{default}]")),
        conditions = match require {
            Some(_) =>
                "This admits only those configurations. Without it, every combination of the values is a candidate.",
            None => "Conditions on the parameters and the key, such as \"n % 4 == 0\".",
        },
        require = string_list(require),
        launch = drafter.launch(),
    ))
}
