//! Decides which saved entries still hold beside new ones.

use std::collections::BTreeMap;

use pretune_schema::results::{DeviceResults, Entry, Kernel, Plan, Reference, Source};
use pretune_schema::{Map, Text};

/// A device's section after an update, which has the op as it is now and only the new entries.
pub fn merge<'a>(
    old: Option<DeviceResults>,
    mut update: DeviceResults,
    staged: impl Fn(&str) -> Option<&'a Kernel>,
) -> DeviceResults {
    let mut entries = BTreeMap::new();
    if let Some(old) = old.as_ref().filter(|old| is_same_problem(old, &update)) {
        entries.extend(
            old.entries
                .iter()
                .filter_map(|entry| surviving(entry, old, &update))
                .map(|entry| (entry.key.clone(), entry)),
        );
    }
    entries.extend(update.entries.drain(..).map(|entry| (entry.key.clone(), entry)));
    update.entries = entries.into_values().collect();

    let planned = update.entries.iter().flat_map(|entry| &entry.plans).map(|plan| &plan.kernel);
    let used = update.sources_and_reference().flat_map(|source| &source.default_kernels).chain(planned);
    let known = |name: &Text| {
        let saved = || update.kernels.get(name).or_else(|| old.as_ref()?.kernels.get(name));
        Some((name.clone(), staged(name).or_else(saved)?.clone()))
    };
    let kernels: BTreeMap<Text, Kernel> = used.filter_map(known).collect();
    DeviceResults { kernels: Map::from_iter(kernels), ..update }
}

fn is_same_code(a: &Source, b: &Source) -> bool {
    a.built_from.hash == b.built_from.hash
        && a.recipe.invocation == b.recipe.invocation
        && a.recipe.default.names().eq(b.recipe.default.names())
}

fn is_same_problem(old: &DeviceResults, new: &DeviceResults) -> bool {
    old.signature() == new.signature()
        && match (&old.reference, &new.reference) {
            (Reference::Kernel(old), Reference::Kernel(new)) => is_same_code(old, new),
            (old, new) => old == new,
        }
}

/// An entry less the plans that no longer hold, provided that its winner still does.
fn surviving(entry: &Entry, old: &DeviceResults, new: &DeviceResults) -> Option<Entry> {
    let signature = new.signature();
    let call = signature.scope(&entry.key, &new.device);
    let holds = |plan: &&Plan| {
        let both = old.source(&plan.source).zip(new.source(&plan.source));
        both.is_some_and(|(old, new)| {
            is_same_code(old, new) && new.recipe.admits(&signature, &plan.params, &call)
        })
    };
    entry.plans.first().filter(holds)?;
    // What was found of a default says nothing of another.
    let default_is_same = |name: &Text| {
        let both = old.source(name).zip(new.source(name));
        both.is_some_and(|(old, new)| is_same_code(old, new) && old.recipe.default == new.recipe.default)
    };
    Some(Entry {
        plans: entry.plans.iter().filter(holds).cloned().collect(),
        default_us: entry
            .default_us
            .filter(|_| new.sources.first().is_some_and(|first| default_is_same(&first.recipe.name))),
        failed_defaults: entry.failed_defaults.iter().filter(|name| default_is_same(name)).cloned().collect(),
        ..entry.clone()
    })
}
