//! Decides which macros of a CUDA file are tuning parameters, by preprocessing it under their values.

use std::collections::{BTreeMap, BTreeSet};

use pretune_schema::{Diagnostic, read_source};
use pretune_tuner_core::Result;

use super::guess::{Param, is_a_block_size};
use super::items::{items, used_by};
use super::macros::{Mentions, is_reserved, looks_like_a_macro, mentions, not_numbers};
use super::preprocess::{Defines, Expansion, Preprocessor};
use super::signature::{DeclaredParameter, choose, kernels};
use super::tokens::{is_name, number, tokens};

const MAX_CANDIDATES: usize = 256;
/// Macros past this many are defined as options, and not tuned.
const MAX_PARAMS: usize = 32;
/// The most settings of the `#if`s, besides the default, under which a macro is looked for.
const MAX_BRANCHES: usize = 16;
/// A kernel for Kernel Tuner has all its defaults under an `#ifndef` of this.
const KERNEL_TUNER: &str = "kernel_tuner";

/// What a spec has to define for a kernel.
#[derive(Default)]
pub struct Macros {
    pub params: Vec<Param>,
    /// The macros that are the same for every candidate.
    pub options: Defines,
    /// The numbers that the file defines whatever it is given.
    pub fixed: Vec<String>,
    /// The macros that change the kernel's arguments, which one spec cannot follow.
    pub in_the_signature: BTreeSet<String>,
}

impl Macros {
    /// Returns the definitions of the default candidate.
    pub fn defaults(&self) -> Defines {
        let params = self.params.iter().map(|it| (it.name.clone(), it.default.to_string()));
        self.options.clone().into_iter().chain(params).collect()
    }
}

/// The kernel under one set of definitions.
struct Variant {
    arguments: Vec<DeclaredParameter>,
    /// The kernel's code, and all that it uses.
    code: String,
}

struct Finder<'a> {
    preprocessor: &'a Preprocessor<'a>,
    entry: Option<&'a str>,
    mentions: BTreeMap<&'a str, Mentions>,
    host_names: BTreeSet<String>,
    found: Macros,
}

fn value_of(body: &str) -> Option<i64> {
    number(&tokens(body))
}

fn with(defines: &Defines, name: &str, value: i64) -> Defines {
    let mut defines = defines.clone();
    defines.insert(name.into(), value.to_string());
    defines
}

/// Finds the parameters of the kernel `entry`. `plain` is the file under the user's definitions, `given`, alone.
pub fn find(
    preprocessor: &Preprocessor<'_>,
    entry: Option<&str>,
    given: &Defines,
    plain: &Expansion,
) -> Result<Macros> {
    // A `#line` may name a file that does not exist, or a device.
    let texts = plain.files.iter().filter(|it| it.is_file()).filter_map(|it| read_source(it).ok());
    let written = Vec::from_iter(texts).join("\n");
    let (mentions, host_names) = (mentions(&tokens(&written)), preprocessor.host_names()?);
    let mut finder = Finder { preprocessor, entry, mentions, host_names, found: Macros::default() };
    finder.add_defined(given, plain)?;
    finder.add_conditions(plain);
    let undefined = finder.add_undefined()?;
    finder.keep_those_that_matter(&undefined)?;

    let mut found = finder.found;
    found.params.sort_by(|a, b| a.name.cmp(&b.name));
    let surplus = found.params.split_off(found.params.len().min(MAX_PARAMS));
    found.options.extend(surplus.into_iter().map(|it| (it.name, it.default.to_string())));
    Ok(found)
}

impl Finder<'_> {
    fn is_the_users(&self, name: &str) -> bool {
        !(is_reserved(name) || (self.host_names.contains(name) && looks_like_a_macro(name)))
    }

    fn add(&mut self, name: &str, given: Option<i64>) {
        let unmentioned = Mentions::default();
        let mentions = self.mentions.get(name).unwrap_or(&unmentioned);
        let mut param = Param::new(name, given, mentions.is_a_switch());
        // A chain of `#elif`s lists the values that the kernel knows. A lone `#if` also has an `#else`.
        let is_a_lone_case = mentions.cases.len() == 1 && !mentions.is_in_code && given.is_none();
        if (mentions.cases.len() > 1 || is_a_lone_case) && !mentions.is_a_switch() {
            let cases = mentions.cases.iter().copied().chain(given).chain(is_a_lone_case.then_some(0));
            param.values = Vec::from_iter(BTreeSet::from_iter(cases));
            param.default = given.unwrap_or(param.values[0]);
        }
        self.found.params.push(param);
    }

    /// Adds the user's definitions, and the file's own defaults. Those are the definitions that disappear once the
    /// names that guard them are defined.
    fn add_defined(&mut self, given: &Defines, plain: &Expansion) -> Result {
        let mut given = given.clone();
        if self.mentions.get(KERNEL_TUNER).is_some_and(|it| it.is_tested) {
            given.entry(KERNEL_TUNER.into()).or_insert("1".into());
        }
        let is_a_guard = |(name, body): &(&String, &String)| {
            // The guard of a header may have a value too, but nothing uses that.
            let is_used = |it: &Mentions| it.is_in_code || it.is_evaluated || is_a_block_size(name);
            self.mentions.get(name.as_str()).is_some_and(|it| it.is_tested && is_used(it))
                && self.is_the_users(name)
                && value_of(body).is_some()
        };
        let guards = plain.macros.iter().filter(is_a_guard).chain(&given);
        let guarded =
            self.preprocessor.expand(&guards.map(|(name, body)| (name.clone(), body.clone())).collect())?;
        let defaults = plain.macros.iter().filter(|(name, _)| !guarded.macros.contains_key(*name));
        for (name, body) in BTreeMap::from_iter(defaults.chain(&given)) {
            match value_of(body)
                .filter(|_| self.is_the_users(name) && name != KERNEL_TUNER && !name.contains('('))
            {
                Some(value) => self.add(name, Some(value)),
                None => _ = self.found.options.insert(name.clone(), body.clone()),
            }
        }
        let is_fixed = |(name, body): &(&String, &String)| {
            self.mentions.get(name.as_str()).is_some_and(|it| !it.is_tested) && value_of(body).is_some()
        };
        self.found.fixed = guarded.macros.iter().filter(is_fixed).map(|(name, _)| name.clone()).collect();
        Ok(())
    }

    /// Adds the names whose values an `#if` uses, and which nothing defines.
    fn add_conditions(&mut self, plain: &Expansion) {
        let (taken, declared) = (self.found.defaults(), not_numbers(&tokens(&plain.code)));
        let names =
            self.mentions.iter().filter(|(_, it)| it.is_evaluated && !it.is_defined).map(|(name, _)| *name);
        let is_free =
            |name: &&str| self.is_the_users(name) && !taken.contains_key(*name) && !declared.contains(name);
        for name in Vec::from_iter(names.filter(is_free)) {
            self.add(name, None);
        }
    }

    /// Returns the default definitions, and then others that each take another branch of some `#if`.
    fn branches(&self) -> Vec<Defines> {
        let defaults = self.found.defaults();
        let is_evaluated =
            |it: &&Param| self.mentions.get(it.name.as_str()).is_some_and(|it| it.is_evaluated);
        let others = self.found.params.iter().filter(is_evaluated).flat_map(|param| {
            let values = param.values.iter().filter(|value| **value != param.default);
            values.map(|&value| with(&defaults, &param.name, value))
        });
        [defaults.clone()].into_iter().chain(others.take(MAX_BRANCHES)).collect()
    }

    /// Adds and returns the names that the GPU's code uses as numbers, and which nothing defines or declares. Those
    /// of other kernels count too, since the whole file has to compile.
    fn add_undefined(&mut self) -> Result<BTreeSet<String>> {
        let mut undefined = BTreeSet::new();
        for defines in self.branches() {
            let expansion = self.preprocessor.expand(&defines)?;
            let tokens = tokens(&expansion.code);
            let (items, declared) = (items(&tokens), not_numbers(&tokens));
            let kernels = kernels(&items);
            let types = kernels.iter().flat_map(|it| &it.parameters).map(|it| it.of.as_str());
            let types = BTreeSet::from_iter(types);
            let is_undefined = |name: &&str| {
                is_name(name)
                    && (looks_like_a_macro(name) || self.mentions.get(name).is_some_and(|it| it.is_tested))
                    && self.is_the_users(name)
                    && !(declared.contains(name) || types.contains(name))
                    && !(defines.contains_key(*name) || expansion.macros.contains_key(*name))
            };
            let device = used_by(&items, (0..items.len()).filter(|&index| items[index].is_for_the_device()));
            let device = device.into_iter().filter(|it| !it.contains('"'));
            undefined.extend(device.filter(is_undefined).map(String::from));
        }
        undefined.iter().for_each(|name| self.add(name, None));
        Ok(undefined)
    }

    /// Returns the kernel under some definitions, unless the preprocessor refuses them.
    fn variant(&self, defines: &Defines) -> Result<Option<Variant>> {
        let expansion = self.preprocessor.expand(defines)?;
        Ok(self.variant_in(&expansion).ok())
    }

    fn variant_in(&self, expansion: &Expansion) -> Result<Variant, Diagnostic> {
        let path = self.preprocessor.path;
        if let Some(error) = &expansion.error {
            let help =
                "define a macro that it needs with `-D NAME=VALUE`, or name a folder of headers with `-I`";
            return Err(Diagnostic::new(path, format!("cannot be preprocessed: {error}"), help));
        }
        let tokens = tokens(&expansion.code);
        let items = items(&tokens);
        let kernels = kernels(&items);
        let kernel = choose(path, &kernels, self.entry)?;
        Ok(Variant { arguments: kernel.parameters.clone(), code: used_by(&items, [kernel.item]).join(" ") })
    }

    /// Drops the values that the file refuses or that change the arguments, and stops tuning each macro that makes
    /// no difference to the kernel.
    fn keep_those_that_matter(&mut self, undefined: &BTreeSet<String>) -> Result {
        if self.found.params.len() > MAX_CANDIDATES {
            let message = format!("has more than {MAX_CANDIDATES} macros that could be parameters");
            return Err(Diagnostic::new(
                self.preprocessor.path,
                message,
                "move the kernel to a file of its own",
            )
            .into());
        }
        let (defaults, branches) = (self.found.defaults(), self.branches());
        let whole = self.preprocessor.expand(&defaults)?;
        let usual = self.variant_in(&whole)?;
        let in_branches = branches[1..].iter().map(|defines| Ok((defines, self.variant(defines)?)));
        let in_branches = in_branches.collect::<Result<Vec<_>>>()?;

        for mut param in std::mem::take(&mut self.found.params) {
            let (name, mut kept) = (&param.name, Vec::new());
            // The name is still in the code if a `#pragma unroll` has it, since only CUDA's compilers expand that.
            let mut matters = is_a_block_size(name) || usual.code.split(' ').any(|token| token == name);
            for &value in &param.values {
                if value == param.default {
                    kept.push(value);
                    continue;
                }
                let Some(variant) = self.variant(&with(&defaults, name, value))? else { continue };
                if !same_types(&variant.arguments, &usual.arguments) {
                    self.found.in_the_signature.insert(name.clone());
                    continue;
                }
                kept.push(value);
                matters |= variant.code != usual.code;
            }
            // It may be used only where another parameter is not at its default.
            if let Some(&other) = kept.iter().find(|value| **value != param.default) {
                for (defines, there) in &in_branches {
                    if let Some(there) =
                        there.as_ref().filter(|_| !matters && defines[name] == defaults[name])
                    {
                        matters = self
                            .variant(&with(defines, name, other))?
                            .is_some_and(|it| it.code != there.code);
                    }
                }
            }
            let is_pinned = undefined.contains(name) || self.found.in_the_signature.contains(name);
            if matters || is_pinned || self.is_needed(name, &defaults, &whole)? {
                param.values = if matters { kept } else { vec![param.default] };
                self.found.params.push(param);
            }
        }
        self.note_switches_of_arguments(&defaults, &usual)
    }

    /// Whether leaving a macro undefined would change the code, or let the file define the others.
    fn is_needed(&self, name: &str, defaults: &Defines, whole: &Expansion) -> Result<bool> {
        let mut others = defaults.clone();
        others.remove(name);
        let without = self.preprocessor.expand(&others)?;
        Ok(without.error.is_some()
            || tokens(&without.code) != tokens(&whole.code)
            || others.keys().any(|it| without.macros.contains_key(it)))
    }

    /// Notes each macro that is left undefined, but would change the arguments through an `#ifdef`.
    fn note_switches_of_arguments(&mut self, defaults: &Defines, usual: &Variant) -> Result {
        let tested =
            self.mentions.iter().filter(|(_, it)| it.is_tested && !it.is_defined).map(|(name, _)| *name);
        let unset = tested.filter(|name| self.is_the_users(name) && !defaults.contains_key(*name));
        for name in Vec::from_iter(unset.take(MAX_BRANCHES)) {
            if self
                .variant(&with(defaults, name, 1))?
                .is_some_and(|it| !same_types(&it.arguments, &usual.arguments))
            {
                self.found.in_the_signature.insert(name.into());
            }
        }
        Ok(())
    }
}

fn same_types(these: &[DeclaredParameter], those: &[DeclaredParameter]) -> bool {
    these.iter().map(|it| (&it.of, it.pointer_depth)).eq(those.iter().map(|it| (&it.of, it.pointer_depth)))
}
