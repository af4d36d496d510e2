//! Tells which modules a quantised checkpoint leaves in 16 bits: those that it excludes, and those that it does not target.

use std::collections::BTreeSet;

use regex_lite::{Regex, escape};
use serde_json::Value;

/// The fields that have the list in transformers, compressed-tensors, AutoFP8 and ModelOpt.
const FIELDS: [&str; 4] = ["modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules"];
/// What comes before a block's number in a module's name, in a language model and in a multimodal one.
const PREFIXES: [&str; 3] = ["model.layers", "model.language_model.layers", "language_model.model.layers"];
/// Only this many of a model's blocks are looked for, and this many patterns.
const MAX_BLOCKS: u64 = 256;
const MAX_PATTERNS: usize = 1024;

/// In how many of a model's blocks a module is left in 16 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Nowhere,
    InSome,
    Everywhere,
}

/// A list of modules, as a config writes it.
#[derive(Default)]
struct ModuleList {
    /// Entries that name a module, or a part of its path.
    names: BTreeSet<String>,
    /// Entries with `*`, and compressed-tensors' regular expressions.
    patterns: Vec<Regex>,
    /// Entries that are not understood, such as regular expressions that look ahead.
    unread: Vec<String>,
}

impl ModuleList {
    fn new<'a>(lists: impl Iterator<Item = &'a Value>) -> Self {
        let mut it = Self::default();
        for entry in lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str) {
            let pattern = match entry.strip_prefix("re:") {
                Some(pattern) => format!("^(?:{pattern})"),
                None if entry.contains('*') => format!("^{}$", escape(entry).replace(r"\*", ".*")),
                None => {
                    it.names.insert(entry.into());
                    continue;
                }
            };
            match (it.patterns.len() < MAX_PATTERNS).then(|| Regex::new(&pattern)) {
                Some(Ok(pattern)) => it.patterns.push(pattern),
                _ => it.unread.push(entry.into()),
            }
        }
        it
    }

    fn has(&self, name: &str) -> bool {
        let parts = Vec::from_iter(name.split('.'));
        let mut runs = (1..=parts.len()).flat_map(|len| parts.windows(len));
        runs.any(|run| self.names.contains(&run.join(".")))
            || self.patterns.iter().any(|it| it.is_match(name))
    }

    /// Whether a list of targets may stand for every linear layer. An entry such as `Linear` names a class of modules.
    fn may_have_all(&self) -> bool {
        self.names.iter().any(|name| name.starts_with(char::is_uppercase))
            || !self.unread.is_empty()
            || (self.names.is_empty() && self.patterns.is_empty())
    }
}

#[derive(Default)]
pub struct Excluded {
    listed: ModuleList,
    /// The modules that compressed-tensors' `config_groups` apply to.
    targets: ModuleList,
}

impl Excluded {
    /// Reads the description of a quantisation.
    pub fn new(quantisation: &Value) -> Self {
        let groups = quantisation["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
        Self {
            listed: ModuleList::new(FIELDS.iter().map(|field| &quantisation[field])),
            targets: ModuleList::new(groups.map(|group| &group["targets"])),
        }
    }

    /// Returns the first entry that could not be followed.
    pub fn unread(&self) -> Option<&str> {
        self.listed.unread.iter().chain(&self.targets.unread).next().map(String::as_str)
    }

    /// Returns where a layer is excluded. `modules` are the names that it may have within one of the model's `blocks`.
    pub fn extent(&self, modules: &[String], blocks: u64) -> Extent {
        let targets_all = self.targets.may_have_all();
        let has_block = |block: &u64| {
            let names =
                || modules.iter().flat_map(|module| PREFIXES.map(|it| format!("{it}.{block}.{module}")));
            names().any(|name| self.listed.has(&name))
                || !(targets_all || names().any(|name| self.targets.has(&name)))
        };
        let blocks = 0..blocks.min(MAX_BLOCKS);
        match blocks.clone().filter(has_block).count() {
            0 => Extent::Nowhere,
            count if count < blocks.count() => Extent::InSome,
            _ => Extent::Everywhere,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Extent::*;
    use super::*;

    #[test]
    fn names_globs_and_regular_expressions_exclude_only_the_modules_that_they_mean() {
        for (entry, module, expected) in [
            ("self_attn", "self_attn.q_proj", Everywhere),
            ("model.layers.1.self_attn.q_proj", "self_attn.q_proj", InSome),
            ("model.layers.1", "mlp.down_proj", InSome),
            ("model.layers.11", "mlp.down_proj", Nowhere),
            ("model.layers.0.mlp.gate", "mlp.gate_proj", Nowhere),
            ("model.layers.0.self_attn.q_norm", "self_attn.q_proj", Nowhere),
            ("vision_tower.encoder.layers.0.self_attn.q_proj", "self_attn.q_proj", Nowhere),
            ("model.language_model.layers.0.mlp*", "mlp.down_proj", InSome),
            ("re:.*self_attn.*", "self_attn.o_proj", Everywhere),
            ("re:.*mlp.gate$", "mlp.gate_proj", Nowhere),
            ("re:self_attn", "self_attn.o_proj", Nowhere),
            ("re:(", "self_attn.o_proj", Nowhere),
        ] {
            let excluded = Excluded::new(&serde_json::json!({"ignore": [entry, 7]}));
            assert_eq!(excluded.extent(&[module.into()], 3), expected, "{entry}");
        }
    }
}
