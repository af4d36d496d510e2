//! Checks the parts of a spec against each other.

use std::collections::BTreeSet;

use super::{KernelSpec, Language, Reference, syntax};
use crate::diagnostic::suggest;
use crate::document::{Checked, mistake};
use crate::expr::Node;
use crate::{Arg, Invocation, Map, Params, Recipe, Signature, Text, Value};

const MAX_PARAMS: usize = 64;

/// The op's name becomes that of a file.
pub(crate) fn op_name(name: &Text) -> Checked {
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | ' ');
    if name.starts_with(['.', ' ']) || !(1..=100).contains(&name.len()) || !name.chars().all(allowed) {
        return mistake(
            name,
            format!("{name:?} cannot name an op, since it names a file"),
            "use up to 100 letters, digits, `_` and `-`",
        );
    }
    Ok(())
}

pub fn op(
    name: &Text,
    signature: &Signature,
    sources: Vec<syntax::Source>,
    reference: syntax::Reference,
) -> Checked<(Vec<KernelSpec>, Reference)> {
    op_name(name)?;
    signature.validate(name)?;
    let source = |source| match source {
        syntax::Source::Cuda(syntax) => kernel(Language::Cuda, syntax, signature),
        syntax::Source::Rust(syntax) => kernel(Language::Rust, syntax, signature),
    };
    let sources: Vec<KernelSpec> = sources.into_iter().map(source).collect::<Checked<_>>()?;
    let Some(first) = sources.first() else {
        return mistake(name, "the op has no source", "add `Cuda(…)` or `Rust(…)` to `sources`");
    };
    let mut names = BTreeSet::new();
    for KernelSpec { language, file, recipe, .. } in &sources {
        if *language != first.language {
            return mistake(file, "one op cannot have both CUDA and Rust sources", "write a spec for each");
        }
        if !names.insert(&recipe.name) {
            return mistake(
                &recipe.name,
                format!("two sources are called `{}`", recipe.name),
                "give one of them `name: \"…\"`",
            );
        }
    }
    let reference = match reference {
        syntax::Reference::Cuda(syntax) if first.language != Language::Cuda => {
            return mistake(
                &syntax.file,
                "sources for the CPU cannot have a CUDA reference",
                "use `Rust(…)` or `Npy(…)`",
            );
        }
        syntax::Reference::Cuda(syntax) => reference_kernel(Language::Cuda, syntax, signature)?,
        syntax::Reference::Rust(syntax) => reference_kernel(Language::Rust, syntax, signature)?,
        syntax::Reference::Npy(files) => reference_files(files, signature, name)?,
    };
    Ok((sources, reference))
}

fn kernel(language: Language, syntax: syntax::Kernel, signature: &Signature) -> Checked<KernelSpec> {
    let syntax::Kernel {
        file,
        entry,
        name,
        params,
        require,
        default,
        block,
        grid,
        shared,
        args,
        constants,
        options,
        include,
    } = syntax;
    let function = entry.split('<').next().unwrap_or("").trim();
    if !function.split("::").all(is_identifier)
        || entry.contains(|c: char| c.is_control() || matches!(c, ';' | '{' | '}'))
    {
        return mistake(
            &entry,
            format!("`{entry}` is not the name of a function"),
            "write it as the file does, without its parameter list",
        );
    }
    let name = name.unwrap_or_else(|| entry.reworded(function));
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return mistake(
            &name,
            "a source's name cannot be empty or hold a space",
            "use letters, digits and `_`",
        );
    }
    match language {
        Language::Cuda if block.is_empty() || grid.is_empty() => {
            return mistake(
                &entry,
                format!("`{entry}` needs a `block` and a `grid`"),
                "add, say, `block: [\"256\"], grid: [\"ceil_div(n, 256)\"]`",
            );
        }
        Language::Rust
            if !(block.is_empty()
                && grid.is_empty()
                && shared.is_none()
                && constants.is_empty()
                && include.is_empty()) =>
        {
            return mistake(
                &entry,
                "`block`, `grid`, `shared`, `constants` and `include` are for CUDA",
                "remove them from `Rust(…)`",
            );
        }
        _ => {}
    }
    if let Some(option) =
        options.iter().find(|it| language == Language::Rust && !it.starts_with("--edition="))
    {
        let message =
            "a table is compiled with your crate's options, so it would not be the code that was tuned";
        return mistake(option, message, "remove it; only `--edition=2024` is allowed here");
    }
    if params.iter().len() > MAX_PARAMS {
        return mistake(
            &entry,
            format!("`{entry}` has over {MAX_PARAMS} parameters"),
            "fix some of them in the file",
        );
    }
    params.iter().try_for_each(|(name, values)| parameter(language, name, values))?;

    let default = default_of(&params, &default, &entry)?;
    let recipe =
        Recipe { name, default, require, invocation: Invocation { args, constants, block, grid, shared } };
    recipe.validate(signature)?;
    for condition in &recipe.require {
        let rest: Node = condition.root().specialise(&recipe.default);
        if rest.names().is_empty() && !condition.holds(&recipe.default) {
            return mistake(
                condition.text(),
                format!("the default ({}) does not meet `{condition}`", recipe.default),
                "choose a default that does",
            );
        }
    }
    Ok(KernelSpec { language, file, entry, options, include, params, recipe })
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn parameter(language: Language, name: &Text, values: &[Value]) -> Checked {
    let reserved =
        language == Language::Rust && ["_", "self", "Self", "super", "crate"].contains(&name.as_str());
    if reserved || !is_identifier(name) {
        return mistake(
            name,
            format!("`{name}` cannot name a constant of the kernel"),
            "use ASCII letters, digits and `_`, with no digit first",
        );
    }
    if values.is_empty() {
        return mistake(name, format!("`{name}` has no values"), "list at least one");
    }
    let mut seen = BTreeSet::new();
    for value in values {
        let help = match (language, value) {
            _ if !seen.insert(value) => "list each value once",
            (Language::Rust, Value::Int(0..)) => continue,
            (Language::Rust, _) => "a Rust source's parameters are `usize`; use whole numbers from 0 up",
            (_, Value::Word(word)) if word.contains(|c: char| c.is_control() || c == '\\') => {
                "keep a word on one line, with no backslash"
            }
            _ => continue,
        };
        return mistake(name, format!("`{name}` cannot have the value {value} here"), help);
    }
    Ok(())
}

/// A parameter with one value needs no default.
fn default_of(params: &Map<Vec<Value>>, given: &Map<Value>, entry: &Text) -> Checked<Params> {
    for (name, value) in given.iter() {
        match params.get(name) {
            None => {
                return mistake(
                    name,
                    format!("there is no parameter `{name}`"),
                    suggest(name, params.names()),
                );
            }
            Some(values) if !values.contains(value) => {
                return mistake(
                    name,
                    format!("the default of `{name}`, {value}, is not among its values"),
                    "add it to `params`, or choose a listed value",
                );
            }
            Some(_) => {}
        }
    }
    let anchor = given.iter().next().map_or(entry, |(name, _)| name);
    let choose = |(name, values): (&Text, &Vec<Value>)| match (given.get(name), values.as_slice()) {
        (Some(value), _) | (None, [value]) => Ok((name.clone(), value.clone())),
        _ => mistake(
            anchor,
            format!("`default` lacks the parameter `{name}`"),
            format!("add `\"{name}\": {}` to `default: {{…}}`", values[0]),
        ),
    };
    params.iter().map(choose).collect::<Checked<Params>>().map(Map::sorted)
}

fn reference_kernel(
    language: Language,
    mut syntax: syntax::Kernel,
    signature: &Signature,
) -> Checked<Reference> {
    if syntax.params.values().any(|values| values.len() != 1) || !syntax.require.is_empty() {
        return mistake(
            &syntax.entry,
            "a reference is not tuned",
            "remove `require`, and give each parameter one value",
        );
    }
    // Scratch is a means of the tuned kernels, so a reference takes it only by asking.
    if syntax.args.is_none() && signature.args.iter().any(|arg| matches!(arg, Arg::Scratch(_))) {
        let is_taken = |arg: &&Arg| {
            !matches!(arg, Arg::Scratch(_)) && !syntax.constants.values().any(|name| name == arg.name())
        };
        syntax.args = Some(signature.args.iter().filter(is_taken).map(|arg| arg.name().clone()).collect());
    }
    Ok(Reference::Kernel(Box::new(kernel(language, syntax, signature)?)))
}

fn reference_files(files: Map<Text>, signature: &Signature, op: &Text) -> Checked<Reference> {
    let outputs = || signature.outputs().map(|buffer| buffer.name.as_str());
    if let Some((name, _)) = files.iter().find(|(name, _)| outputs().all(|output| output != name.as_str())) {
        return mistake(name, format!("the op writes no buffer `{name}`"), suggest(name, outputs()));
    }
    if let Some(name) = outputs().find(|name| files.get(name).is_none()) {
        let anchor = files.iter().next().map_or(op, |(name, _)| name);
        return mistake(
            anchor,
            format!("the reference has no file for `{name}`"),
            format!("add `\"{name}\": \"{name}.npy\"`"),
        );
    }
    let is_drawn = |buffer: &&crate::Buffer| {
        buffer.access != pretune::signature::Access::Write
            && matches!(buffer.fill, crate::Fill::Random | crate::Fill::Range(..))
    };
    match signature.buffers().find(is_drawn) {
        Some(buffer) => mistake(
            &buffer.name,
            format!("`{}` is random, so no file can hold the right outputs", buffer.name),
            "give it `fill: Npy(\"….npy\")` or `fill: Constant(…)`",
        ),
        None => Ok(Reference::Npy(files)),
    }
}
