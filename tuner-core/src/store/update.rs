//! Applies a run's new results to a saved section, keeping the saved parts that are still valid.

use std::collections::{BTreeMap, BTreeSet};

use pretune_schema::results::{
    Cells, DeviceResults, Entry, Failure, Prediction, Restriction, SavedKernel, SavedPlan, SavedReference,
    SavedSource,
};
use pretune_schema::{Key, Map, Params, Scope, Text};

/// How far a run has come when it saves.
#[derive(Clone, Copy)]
pub enum SavePoint<'a> {
    /// More keys will follow.
    Underway,
    /// All keys are done. If `only` is given, saved keys that are not in it are dropped.
    Finished { only: Option<&'a BTreeSet<Key>> },
}

/// Returns a device's section after an update. `update` has the op as it is now, but only the newly tuned keys.
pub fn apply(old: Option<DeviceResults>, mut update: DeviceResults, stage: SavePoint<'_>) -> DeviceResults {
    let only = if let SavePoint::Finished { only } = stage { only } else { None };
    let signature = update.signature();
    let is_wanted = |key: &Key| signature.fits(key) && only.is_none_or(|only| only.contains(key));
    if let Some(old) = old.as_ref().filter(|old| is_same_problem(old, &update)) {
        let redone = settled_keys(&update);
        let stays = |key: &Key| is_wanted(key) && !redone.contains(key);
        let change = OpChange { old, new: &update };
        let entries = old.entries.iter().filter(|it| stays(&it.key)).filter_map(|it| change.entry(it));
        let failures = old.failures.iter().filter(|it| stays(&it.key)).filter_map(|it| change.failure(it));
        let (entries, failures) = (Vec::from_iter(entries), Vec::from_iter(failures));
        update.entries.extend(entries);
        update.failures.extend(failures);
    }
    // A key whose plans are gone stays on record until it is tuned again.
    let known: BTreeSet<&Key> =
        old.iter().flat_map(DeviceResults::known_keys).filter(|key| is_wanted(key)).collect();
    update.outdated = known.difference(&settled_keys(&update)).map(|&key| key.clone()).collect();
    update.entries.sort_by(|a, b| a.key.cmp(&b.key));
    update.failures.sort_by(|a, b| a.key.cmp(&b.key));

    if let Some(old) = old {
        keep_verification(&old, &mut update);
        // Intervals rest on the entries within them, and on comparisons with the default.
        for range in old.ranges.iter().filter(|_| is_same_op(&old, &update)).collect::<Vec<_>>() {
            let mut bases = old.entries.iter().filter(|entry| range.keys.holds(&entry.key));
            if signature.fits(&range.keys.from) && bases.all(|entry| update.entry(&entry.key).is_some()) {
                update.add_range(range.clone());
            }
        }
        match old.prediction.clone() {
            Some(prediction) if !still_predicts(&prediction, &old, &update) => {
                update.set_prediction(Prediction::new(prediction.rule, prediction.cover))
            }
            prediction => update.prediction = prediction,
        }
        let kernels = BTreeMap::from_iter(old.kernels.iter().chain(update.kernels.iter()));
        update.kernels = kernels.into_iter().map(|(name, kernel)| (name.clone(), kernel.clone())).collect();
    }
    update
}

/// Whether every entry of `old` would still stand in a section for the op `new`.
pub fn keeps_all_plans(old: &DeviceResults, new: &DeviceResults) -> bool {
    let is_kept = |entry| OpChange { old, new }.entry(entry).is_some_and(|kept| kept.plans == entry.plans);
    is_same_problem(old, new) && old.entries.iter().all(is_kept)
}

/// Copies what verification learned from an old section into a new one, for the sources whose code is unchanged.
///
/// A plan that is banned or unsound gets another chance once its source's `require` changes.
pub fn keep_verification(old: &DeviceResults, new: &mut DeviceResults) {
    if !is_same_problem(old, new) {
        return;
    }
    let change = OpChange { old, new };
    let unedited = |name: &str| change.unedited(name);
    let is_as_it_was =
        |name: &str| unedited(name).is_some_and(|(old, new)| old.recipe.require == new.recipe.require);
    let holds = |it: &&Restriction| match it.is_ban() {
        true => is_as_it_was(&it.source),
        false => unedited(&it.source).is_some_and(|(_, new)| !it.is_implied_by(&new.recipe)),
    };
    let restrictions = Vec::from_iter(old.restrictions.iter().filter(holds).cloned());
    let unsound = Vec::from_iter(old.unsound.iter().filter(|it| is_as_it_was(&it.source)).cloned());
    let mut probed = old.probed.clone();
    if let Some(probed) = &mut probed {
        probed.unverified.retain(|build| unedited(&build.source).is_some());
        probed.stand_in.take_if(|build| !is_as_it_was(&build.source));
    }

    let learned_since = std::mem::take(&mut new.restrictions);
    restrictions.into_iter().chain(learned_since).for_each(|it| new.restrict(it));
    unsound.into_iter().for_each(|it| new.mark_unsound(it));
    new.probed = probed;
    if is_same_op(old, new) {
        new.outside_domain = new.outside_domain.with(&old.outside_domain);
    }
}

/// Applies to `now` the changes that turned `before` into `after`, unless another tuner has changed the op
/// meanwhile. Keys that another tuner has changed are left as they are.
pub fn amend(now: &mut DeviceResults, before: &DeviceResults, after: &DeviceResults) {
    if !is_same_op(before, now) {
        return;
    }
    after.restrictions.iter().for_each(|restriction| now.restrict(restriction.clone()));
    now.unsound.retain(|it| after.unsound.contains(it) || !before.unsound.contains(it));
    after.unsound.iter().for_each(|unsound| now.mark_unsound(unsound.clone()));
    (now.outside_domain, now.probed) = (after.outside_domain.with(&now.outside_domain), after.probed.clone());

    now.ranges.retain(|it| after.ranges.contains(it) || !before.ranges.contains(it));
    after
        .ranges
        .iter()
        .filter(|it| !before.ranges.contains(it))
        .for_each(|range| now.set_range(range.clone()));

    let without_cells = |section: &DeviceResults, key: &Key| {
        section.entry(key).cloned().map(|mut entry| {
            entry.cover_us = Cells::default();
            entry
        })
    };
    let mut unchanged = settled_keys(after);
    unchanged.retain(|key| without_cells(now, key) == without_cells(before, key));
    if let Some(prediction) = after.prediction.as_ref().filter(|it| still_predicts(it, before, now)) {
        now.set_prediction(prediction.clone());
    }
    now.entries.retain(|entry| !unchanged.contains(&entry.key));
    now.entries.extend(after.entries.iter().filter(|entry| unchanged.contains(&entry.key)).cloned());
    now.entries.sort_by(|a, b| a.key.cmp(&b.key));
    now.failures.retain(|failure| !unchanged.contains(&failure.key));
    now.failures.extend(after.failures.iter().filter(|failure| unchanged.contains(&failure.key)).cloned());
    now.failures.sort_by(|a, b| a.key.cmp(&b.key));
    if now.prediction != after.prediction {
        now.entries.iter_mut().for_each(|entry| entry.cover_us = Cells::default());
    }
}

/// Leaves a section with exactly the kernels that its plans name. A `staged` kernel replaces a saved one of the
/// same name.
pub fn gather_kernels<'a>(section: &mut DeviceResults, staged: impl Fn(&str) -> Option<&'a SavedKernel>) {
    let defaults =
        section.all_sources().flat_map(|source| &source.defaults).flat_map(|default| &default.kernels);
    let used = BTreeSet::from_iter(
        defaults.chain(section.builds().flat_map(|build| &build.kernel)).flat_map(|names| names.iter()),
    );
    let saved = BTreeMap::from_iter(section.kernels.iter().map(|(name, kernel)| (name.as_str(), kernel)));
    let known = |name: &str| Some((Text::from(name), staged(name).or(saved.get(name).copied())?.clone()));
    section.kernels = used.into_iter().filter_map(known).collect();
}

/// Whether a predictor that was fitted for `old` is valid for `new`: the code and guards are the same, and its
/// kinds' words still exist.
fn still_predicts(prediction: &Prediction, old: &DeviceResults, new: &DeviceResults) -> bool {
    let (signature, mut kinds) =
        (new.signature(), prediction.regions.iter().flat_map(|region| region.kinds.iter()));
    is_same_op(old, new) && kinds.all(|(name, word)| signature.may_hold(name, word))
}

/// Whether two sections have the same problem, and the same sources with the same conditions and defaults.
pub fn is_same_op(a: &DeviceResults, b: &DeviceResults) -> bool {
    let code = |section: &'_ DeviceResults| {
        Vec::from_iter(section.sources.iter().map(|it| (it.recipe.clone(), it.built_from.hash.clone())))
    };
    is_same_problem(a, b) && code(a) == code(b)
}

/// Returns the keys that have an entry or are known to have failed.
fn settled_keys(section: &DeviceResults) -> BTreeSet<&Key> {
    let failed = section.failures.iter().map(|failure| &failure.key);
    section.entries.iter().map(|entry| &entry.key).chain(failed).collect()
}

/// Whether two sources compile and launch in the same way. Their conditions and parameters' values may differ.
pub fn is_same_code(a: &SavedSource, b: &SavedSource) -> bool {
    a.built_from.hash == b.built_from.hash
        && a.recipe.invocation == b.recipe.invocation
        && a.recipe.specialise == b.recipe.specialise
        && a.recipe.hints == b.recipe.hints
        && a.recipe.tolerance == b.recipe.tolerance
        && a.recipe.chain == b.recipe.chain
        && a.recipe.default.names().eq(b.recipe.default.names())
}

/// Whether two sections have the same arguments, data, layout, reference and checkers.
pub fn is_same_problem(old: &DeviceResults, new: &DeviceResults) -> bool {
    old.chosen_layout() == new.chosen_layout() && is_same_but_for_layout(old, new)
}

/// Whether two sections have the same arguments, data, reference and checkers.
pub fn is_same_but_for_layout(old: &DeviceResults, new: &DeviceResults) -> bool {
    let essence = |section: &DeviceResults| {
        let mut signature = section.signature();
        signature.layout = Map::default();
        signature.without_value_lists()
    };
    essence(old) == essence(new)
        && old.data == new.data
        && old.checkers.names().eq(new.checkers.names())
        && old.checkers.values().zip(new.checkers.values()).all(|(old, new)| is_same_code(old, new))
        && match (&old.reference, &new.reference) {
            (SavedReference::Kernel(old), SavedReference::Kernel(new)) => is_same_code(old, new),
            (old, new) => old == new,
        }
}

/// The op as it was saved, and as it is now.
struct OpChange<'a> {
    old: &'a DeviceResults,
    new: &'a DeviceResults,
}

impl OpChange<'_> {
    /// Returns the old and the new version of a source, if its code is the same.
    fn unedited(&self, name: &str) -> Option<(&SavedSource, &SavedSource)> {
        self.old.source(name).zip(self.new.source(name)).filter(|(old, new)| is_same_code(old, new))
    }

    /// Whether a plan is still the code that was tuned, and still legal for its key.
    fn holds(&self, key: &Key, source: &str, params: &Params) -> bool {
        self.unedited(source)
            .is_some_and(|(_, new)| new.recipe.admits(&self.new.signature(), params, &self.call(key)))
    }

    fn call(&self, key: &Key) -> Scope {
        self.old.scope(&self.old.signature(), key)
    }

    /// Whether a source still has the same default for a key, and that default is still legal there.
    fn default_holds(&self, key: &Key, source: &str) -> bool {
        self.unedited(source).is_some_and(|(old, new)| {
            let [then, now] = [old, new].map(|source| source.recipe.default_for(&self.call(key)));
            then == now && now.is_some_and(|params| self.holds(key, source, &params))
        })
    }

    fn failed_defaults(&self, key: &Key, sources: &[Text]) -> Vec<Text> {
        sources.iter().filter(|source| self.default_holds(key, source)).cloned().collect()
    }

    /// Returns an entry without the plans that are no longer valid, or `None` if its winner is among those or
    /// was timed in a cache mode that the spec has left.
    fn entry(&self, entry: &Entry) -> Option<Entry> {
        if self.new.declared.as_ref().is_some_and(|now| self.old.is_in_an_old_cache_mode(entry, now)) {
            return None;
        }
        if self.old.sources == self.new.sources {
            return Some(entry.clone());
        }
        let holds = |plan: &SavedPlan| self.holds(&entry.key, &plan.source, &plan.params);
        entry.plans.first().filter(|winner| holds(winner))?;
        let is_default = |plan: &SavedPlan| {
            self.old.source(&plan.source).is_some_and(|old| {
                old.recipe.default_for(&self.call(&entry.key)).as_ref() == Some(&plan.params)
            })
        };
        let mut defaults = entry.plans.iter().filter(|plan| is_default(plan));
        let default_holds = defaults.all(|plan| self.default_holds(&entry.key, &plan.source));
        let mut kept = entry.clone();
        kept.plans.retain(holds);
        kept.default_us = entry.default_us.filter(|_| default_holds);
        kept.failed_defaults = self.failed_defaults(&entry.key, &entry.failed_defaults);
        Some(kept)
    }

    fn failure(&self, Failure { key, failed_defaults }: &Failure) -> Option<Failure> {
        let failed_defaults = self.failed_defaults(key, failed_defaults);
        (!failed_defaults.is_empty()).then(|| Failure { key: key.clone(), failed_defaults })
    }
}
