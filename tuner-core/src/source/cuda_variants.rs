//! Chooses the variants of a CUDA kernel that the compiler is asked about, so that together they reach every header.

use std::collections::BTreeSet;

use pretune::Device;
use pretune_schema::spec::KernelSpec;
use pretune_schema::{Key, Map, Params, Spec, Value};

use crate::sample::sample;

/// All combinations of the deciding parameters are tried up to this number. Past it, each is varied by itself.
const MOST_COMBINATIONS: usize = 256;
/// The number of keys from which the values of specialised parameters are taken.
const SAMPLED_KEYS: usize = 2000;

/// The values that a kernel's macros can have.
pub struct Variants {
    /// The values of the default, on the first key.
    default: Params,
    values: Map<Vec<Value>>,
}

impl Variants {
    pub fn new(spec: &Spec, kernel: &KernelSpec, device: &Device) -> Self {
        let (signature, recipe) = (&spec.signature, &kernel.recipe);
        // A launch of a chain also sees some of the chain's parameters.
        let chains =
            spec.sources.iter().filter(|source| source.launches.iter().any(|it| it.recipe == *recipe));
        let (mut values, mut searched) = (signature.layout.clone(), signature.default_layout());
        for chain in chains {
            let is_shared = |name: &str| kernel.shared.iter().any(|shared| shared.as_str() == name);
            values = values.with(&chain.params.only(is_shared));
            searched = searched.with(&chain.recipe.default.only(is_shared));
        }
        let (mut values, searched) = (values.with(&kernel.params), searched.with(&recipe.default));

        // A default is also built for the kinds that no key has, and for both answers to a specialised condition.
        let keys = sample(&spec.keys, if recipe.specialise.is_empty() { 1 } else { SAMPLED_KEYS });
        let other_kinds = keys.first().map_or(Vec::new(), |key| one_at_a_time(key, &signature.kinds));
        let specialise =
            |key: &Key| recipe.complete(&searched, &signature.scope(key, &Map::default(), device)).ok();
        let defaults = Vec::from_iter(keys.iter().chain(&other_kinds).filter_map(specialise));
        for name in recipe.specialise.names() {
            let mut seen = BTreeSet::from_iter(defaults.iter().filter_map(|it| it.get(name).cloned()));
            if matches!(seen.first(), Some(Value::Bool(_))) {
                seen.extend([true, false].map(Value::Bool));
            }
            values.set(name, Vec::from_iter(seen));
        }
        Self { default: defaults.into_iter().next().unwrap_or(searched), values }
    }

    pub fn default(&self) -> &Params {
        &self.default
    }

    /// Returns the variants that differ from the default only in the parameters of these `names`.
    pub fn varying(&self, names: &BTreeSet<String>) -> Vec<Params> {
        let values = self.values.only(|name| names.contains(name));
        if values.count_combinations() > MOST_COMBINATIONS {
            return one_at_a_time(&self.default, &values);
        }
        values.combinations().iter().map(|it| self.default.with(it)).collect()
    }
}

/// Returns a copy of `base` for each of the `values`, with only that value changed.
fn one_at_a_time(base: &Params, values: &Map<Vec<Value>>) -> Vec<Params> {
    let changes =
        values.iter().flat_map(|(name, values)| values.iter().map(|value| (name.clone(), value.clone())));
    changes.map(|change| base.with(&Map::from_iter([change]))).collect()
}
