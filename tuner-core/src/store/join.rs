//! Joins the sections that several results have for one device. Nothing here touches a file.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use pretune::measure::Method;
use pretune_schema::Key;
use pretune_schema::results::{Build, DeviceResults, Entry, Failure, SavedSource};

use super::update::{is_same_but_for_layout, is_same_code, is_same_problem};

/// The character that marks the `covers` of an entry whose shard tried only a part of the key's candidates.
pub const PART_MARK: char = '/';

/// Names the difference that keeps two sections from sharing a file, if there is one.
pub fn clash(a: &DeviceResults, b: &DeviceResults) -> Option<String> {
    let is_alike = |a: &SavedSource, b: &SavedSource| is_same_code(a, b) && a.recipe == b.recipe;
    // Another device may have chosen another layout, or have lacked a library.
    let is_same = if a.device == b.device { is_same_problem } else { is_same_but_for_layout };
    let other = a.sources.iter().chain(&b.sources).find(|it| {
        match (a.source(&it.recipe.name), b.source(&it.recipe.name)) {
            (Some(ours), Some(theirs)) => !is_alike(ours, theirs),
            _ => a.device == b.device || a.library.is_none(),
        }
    });
    let kernels = other.map(|it| format!("other kernels (`{}` differs)", it.recipe.name));
    kernels.or_else(|| (!is_same(a, b)).then(|| "other arguments, data, layout or reference".into()))
}

/// Describes each distinct way in which some entries were timed. Live entries are skipped, since a live tuner has
/// no choice of mode.
pub fn modes<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> BTreeSet<String> {
    let describe = |entry: &Entry| {
        let (Method { sampling, load }, cold) = (entry.measured.method, &entry.measured.cold);
        let cache =
            if cold.is_empty() { "all buffers hot".into() } else { format!("{} cold", cold.join(", ")) };
        format!("{cache} ({sampling:?}, {load:?})")
    };
    entries.into_iter().filter(|entry| !entry.live).map(describe).collect()
}

/// Joins several entries of one key by keeping the best. Plans are never mixed, since only times from one final
/// round compare.
///
/// Entries may come from different cards, so each winner's time is taken relative to its own round's default.
fn join_entries(entries: Vec<&Entry>, is_whole: bool) -> Option<Entry> {
    let have_defaults = entries.iter().all(|it| it.default_us.is_some());
    let cost =
        |it: &Entry| (it.live, it.plans[0].time_us / it.default_us.filter(|_| have_defaults).unwrap_or(1.0));
    let best = entries.iter().min_by(|a, b| cost(a).partial_cmp(&cost(b)).unwrap_or(Ordering::Equal))?;
    let mut joined = (*best).clone();
    let failed_defaults = BTreeSet::from_iter(entries.iter().flat_map(|it| &it.failed_defaults));
    joined.failed_defaults = failed_defaults.into_iter().cloned().collect();
    let parts = Vec::from_iter(entries.iter().filter(|it| it.covers.contains(PART_MARK)));
    if joined.covers.contains(PART_MARK) {
        (joined.tried, joined.shared) = (parts.iter().map(|it| it.tried.saturating_sub(it.shared)).sum(), 0);
        joined.exhausted = parts.iter().all(|it| it.exhausted);
        joined.seconds = parts.iter().filter_map(|it| it.seconds).reduce(f64::min);
        joined.rejected.clear();
        for (reason, count) in parts.iter().flat_map(|it| &it.rejected) {
            *joined.rejected.entry(reason.clone()).or_default() += count;
        }
    }
    if let Some(mark) = joined.covers.find(PART_MARK).filter(|_| is_whole) {
        joined.covers.truncate(mark);
    }
    Some(joined)
}

/// Adds the builds of a default that only `other` has, as when it was specialised for other keys.
fn add_defaults(source: &mut SavedSource, other: &SavedSource) {
    for default in &other.defaults {
        if source.defaults.iter().all(|it| (&it.when, &it.params) != (&default.when, &default.params)) {
            source.defaults.push(default.clone());
        }
    }
    let recipe = &source.recipe;
    source.defaults.sort_by_cached_key(|it| {
        (recipe.defaults().position(|(when, _)| when == it.when.as_ref()), it.params.clone())
    });
}

/// Joins sections of one device that do not [`clash`]. Ties go to the earlier section. `is_whole` says that no
/// shard is missing.
pub fn join(sections: &[&DeviceResults], is_whole: bool) -> Option<DeviceResults> {
    let lead = *sections.iter().min_by_key(|it| (it.prediction.is_none(), Reverse(it.entries.len())))?;
    let (mut joined, mut by_key) = (lead.clone(), BTreeMap::<&Key, Vec<_>>::new());
    joined.shards = None;
    for section in sections {
        section.entries.iter().for_each(|entry| by_key.entry(&entry.key).or_default().push(entry));
        section.unsound.iter().for_each(|plan| joined.mark_unsound(plan.clone()));
        section.restrictions.iter().for_each(|restriction| joined.restrict(restriction.clone()));
        section.ranges.iter().for_each(|range| joined.add_range(range.clone()));
        joined.outside_domain = section.outside_domain.with(&joined.outside_domain);
        joined.kernels = section.kernels.with(&joined.kernels);
        joined.archs.retain(|arch| section.archs.contains(arch));
        for (name, words) in section.kinds.iter() {
            let mut all = joined.kinds.get(name).cloned().unwrap_or_default();
            all.extend(Vec::from_iter(words.iter().filter(|word| !all.contains(word)).cloned()));
            joined.kinds.set(name.clone(), all);
        }
        for source in joined.all_sources_mut() {
            let twin =
                section.all_sources().find(|it| it.recipe == source.recipe && is_same_code(it, source));
            twin.into_iter().for_each(|twin| add_defaults(source, twin));
        }
    }
    let is_banned = |plan: &Build| joined.is_banned(&plan.source, &plan.params);
    joined.ranges = joined.ranges.iter().map(|range| range.without_plans(is_banned)).collect();
    joined.entries = by_key.into_values().filter_map(|entries| join_entries(entries, is_whole)).collect();
    // The joined section has the lead section's predictor, and only the lead's entries have times for its plans.
    for entry in &mut joined.entries {
        entry.cover_us = lead.entry(&entry.key).map(|it| it.cover_us.clone()).unwrap_or_default();
    }
    let failures = sections.iter().flat_map(|it| &it.failures).filter(|it| joined.entry(&it.key).is_none());
    let failures = BTreeMap::<&Key, &Failure>::from_iter(failures.map(|it| (&it.key, it)));
    let outdated = sections.iter().flat_map(|it| &it.outdated).filter(|key| joined.entry(key).is_none());
    joined.outdated = BTreeSet::from_iter(outdated).into_iter().cloned().collect();
    joined.failures = failures.into_values().cloned().collect();
    Some(joined)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use pretune::Device;
    use pretune_schema::results::SavedLayout;
    use pretune_schema::{Params, Results, Value};

    use super::*;

    #[test]
    fn only_another_device_may_have_another_layout() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tuner/tests/released/0.1/op.tuned.ron");
        let ours = Results::load(&path).unwrap().devices.remove(0);
        let (mut theirs, chosen) = (ours.clone(), Params::from_iter([("PAGE", Value::Int(16))]));
        theirs.layout = Some(SavedLayout { chosen, costs: Vec::new(), covers: String::new() });
        assert!(clash(&ours, &theirs).unwrap().contains("layout"));

        theirs.device = Device::named("another");
        assert_eq!(clash(&ours, &theirs), None);
        theirs.args.pop();
        assert!(clash(&ours, &theirs).unwrap().contains("arguments"));
    }
}
