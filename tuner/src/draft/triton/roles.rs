//! Guesses what each parameter of a Triton kernel is for, from its name and its use.

use pretune::Type;
use pretune_schema::spec::triton::TritonParam;
use pretune_schema::{Value, type_named};
use pretune_tuner_core::Description;

use crate::draft::kernel::guess::has_any;

/// Parts of the names of scalars that are no sizes.
const FLOATS: [&str; 10] =
    ["EPS", "SCALE", "ALPHA", "BETA", "TEMPERATURE", "OFFSET", "MULTIPLIER", "FACTOR", "SMOOTH", "CAP"];
/// Parts of the names of buffers that hold positions.
const INDICES: [&str; 8] = ["IDX", "INDEX", "INDICES", "_IDS", "SEQLEN", "OFFSETS", "LABEL", "TABLE"];

/// The part that a parameter of the kernel plays in the draft.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Buffer,
    /// A field of the key.
    Size,
    Stride,
    /// A scalar that the caller passes.
    Number,
    /// A constexpr whose values are tried.
    Tuned,
    /// A constexpr that must cover a whole row.
    Width,
    /// A constexpr that the spec gives one value.
    Fixed,
    /// A heuristic or a default gives the value.
    Known,
}

pub fn is_a_block_size(name: &str) -> bool {
    has_any(name, &["BLOCK", "TILE", "CHUNK"]) || matches!(name.as_bytes(), [b'B', b'A'..=b'Z'])
}

pub fn role(param: &TritonParam, Description { kernel, usage, .. }: &Description) -> Role {
    let (name, default) = (param.name.as_str(), param.default.as_ref().and_then(|it| it.eval(&()).ok()));
    let is_float = param
        .of
        .as_deref()
        .and_then(type_named)
        .map_or(matches!(default, Some(Value::Float(_))), Type::is_float);
    let is_a_switch = ["USE_", "HAS_", "IS_", "EVEN", "STORE_", "RETURN_", "ENABLE"]
        .iter()
        .any(|it| name.to_uppercase().starts_with(it))
        || usage.switches.iter().any(|it| it == name);
    match kernel.heuristics.get(name) {
        Some(Ok(_)) => Role::Known,
        Some(Err(_)) => Role::Fixed,
        None if kernel.configs.iter().any(|config| config.get(name).is_some()) => Role::Tuned,
        None if param.is_constexpr => match () {
            () if param.has_default => Role::Known,
            () if kernel.options.contains(&param.name) => Role::Tuned,
            () if is_a_switch || usage.words.get(name).is_some() => Role::Fixed,
            () if has_any(name, &["TYPE", "MODE", "ACT"]) || has_any(name, &FLOATS) => Role::Fixed,
            () if is_a_block_size(name) && usage.steps.iter().any(|it| it == name) => Role::Tuned,
            () if is_a_block_size(name) => Role::Width,
            () => Role::Size,
        },
        None if usage.reads.iter().chain(&usage.writes).any(|it| it == name) => Role::Buffer,
        None if has_any(name, &["PTR"]) => Role::Buffer,
        None if has_any(name, &["STRIDE"]) => Role::Stride,
        None if is_float || has_any(name, &FLOATS) => Role::Number,
        None => Role::Size,
    }
}

pub fn holds_indices(name: &str) -> bool {
    has_any(name, &INDICES)
}

/// Returns the sizes along which a buffer lies, if the kernel names them in its strides, as `a_ptr` has `stride_am` and
/// `stride_ak`. Each comes with the name of its stride.
pub fn axes<'a>(
    buffer: &str,
    strides: impl Iterator<Item = &'a str>,
    key: &[&'a str],
) -> Vec<(&'a str, &'a str)> {
    let prefix = format!("stride_{}", buffer.to_lowercase().trim_end_matches("_ptr"));
    let axis = |stride: &'a str| {
        let letter = stride.to_lowercase().strip_prefix(&prefix)?.trim_start_matches('_').to_owned();
        Some((stride, *key.iter().find(|size| size.eq_ignore_ascii_case(&letter))?))
    };
    strides.filter_map(axis).collect()
}
