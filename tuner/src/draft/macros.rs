//! Finds the names in a CUDA file that a tuner could define.

use std::collections::{BTreeMap, BTreeSet};

use super::tokens::{is_name, number};

/// What a file says of a name in capitals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Macro {
    /// It is used and never defined.
    Open,
    /// It is only tested, by `#if` or the like.
    Tested,
    /// It has this value unless it is defined first.
    Guarded(i64),
    /// It has this value in any case.
    Fixed(i64),
}

/// Such as `INT32_MAX`.
fn is_a_limit(name: &str) -> bool {
    let of = name.strip_suffix("_MAX").or(name.strip_suffix("_MIN")).unwrap_or("");
    let of = of.trim_start_matches('U').trim_end_matches(|c: char| c.is_ascii_digit());
    ["INT", "LONG", "LLONG", "SHRT", "CHAR", "SIZE"].contains(&of)
}

/// The names that may be parameters: in capitals or named as Kernel Tuner's are, and neither declared nor CUDA's own.
pub fn macros<'a>(tokens: &[&'a str]) -> BTreeMap<&'a str, Macro> {
    const FOREIGN: [&str; 8] = ["_", "CUDA", "FLT_", "DBL_", "M_PI", "M_LN", "M_LOG", "M_SQRT"];
    const CONSTANTS: [&str; 7] = ["NULL", "NAN", "INFINITY", "M_E", "M_1_PI", "M_2_PI", "M_2_SQRTPI"];
    const TYPES: [&str; 12] = [
        "int", "unsigned", "long", "float", "double", "bool", "auto", "size_t", "typename", "class",
        "struct", "using",
    ];
    let may_be_one = |name: &str| {
        let is_loud = is_name(name) && !name.contains(|c: char| c.is_ascii_lowercase());
        (is_loud || name.starts_with("block_size_") || name.starts_with("tile_size"))
            && !(FOREIGN.iter().any(|it| name.starts_with(it))
                || CONSTANTS.contains(&name)
                || is_a_limit(name))
    };
    let (mut found, mut declared, mut in_a_test, mut in_an_enum) =
        (BTreeMap::new(), BTreeSet::new(), false, false);
    for (index, &token) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..index], &tokens[index + 1..]);
        in_a_test = (in_a_test && token != "\n")
            || (before.last() == Some(&"#") && (token.starts_with("if") || token == "elif"));
        in_an_enum = (in_an_enum && token != ";") || token == "enum";
        match before {
            _ if !may_be_one(token) => {}
            [.., "#", "define"] => {
                let value =
                    after.iter().take(5).position(|it| *it == "\n").map_or(after, |end| &after[..end]);
                let is_guarded = found.get(token) == Some(&Macro::Tested);
                match number(value) {
                    Some(value) => {
                        _ = found.insert(
                            token,
                            if is_guarded { Macro::Guarded(value) } else { Macro::Fixed(value) },
                        )
                    }
                    None => _ = declared.insert(token),
                }
            }
            _ if in_a_test => _ = found.entry(token).or_insert(Macro::Tested),
            // A declaration, a member, a call, an array, or a type that something is declared with.
            [.., last]
                if in_an_enum
                    || TYPES.contains(last)
                    || *last == "."
                    || after.first().is_some_and(|next| ["(", "["].contains(next) || is_name(next))
                    || matches!(after, ["=", next, ..] if *next != "=") =>
            {
                _ = declared.insert(token)
            }
            _ => {
                _ = found
                    .entry(token)
                    .and_modify(|it| *it = if *it == Macro::Tested { Macro::Open } else { *it })
                    .or_insert(Macro::Open)
            }
        }
    }
    found.retain(|name, it| !declared.contains(name) || matches!(it, Macro::Guarded(_) | Macro::Fixed(_)));
    found
}
