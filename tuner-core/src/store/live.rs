//! Turns the findings of live tuners into entries of the results.

use std::collections::BTreeMap;
use std::sync::Arc;

use pretune::Device;
use pretune::live::findings::{LiveFinding, escape_id};
use pretune_schema::results::{Build, Catalogue, DeviceResults, Entry, SavedPlan, Unsound};
use pretune_schema::{Key, Results, Scope, Signature, Text, Value, library};

use super::merged::Merged;

/// Returns the key of a finding, if it is a valid key of this op.
fn key_of(catalogue: &Catalogue<'_>, finding: &LiveFinding) -> Option<Key> {
    let value = |(name, field): (&Text, usize)| {
        let words = catalogue.signature.kinds.get(name);
        let value = words.map_or(field.try_into().ok().map(Value::Int), |it| it.get(field).cloned())?;
        Some((name.clone(), value))
    };
    catalogue.signature.key.iter().zip(catalogue.choices.read(&finding.key)?).map(value).collect()
}

/// Makes an empty section for a device that only live tuners have run on. It copies the first device's op, since
/// their tables used that layout.
fn section_for(device: Device, first: &DeviceResults) -> DeviceResults {
    let mut section = first.clone();
    (section.name, section.device, section.driver) = (device.to_string().into(), device, None);
    (section.entries, section.failures, section.outdated, section.prediction, section.unsound) =
        Default::default();
    (section.ranges, section.outside_domain, section.probed) = Default::default();
    section
}

/// Finds the table's compiled plan with this id that can serve the call, and adds its kernels to the section.
fn compiled(
    catalogue: &Catalogue<'_>,
    section: &mut DeviceResults,
    signature: &Signature,
    id: &str,
    call: &Scope,
) -> Option<Build> {
    let mut builds = catalogue.plans.iter().zip(&catalogue.ids).filter(|(_, known)| escape_id(known) == id);
    let (choice, _) = builds.find(|(choice, _)| {
        choice.compiled.is_some()
            && choice.runs_on(&section.device)
            && choice.source.recipe.admits(signature, choice.params, call)
    })?;
    for (name, kernel) in choice.compiled?.iter().zip(choice.kernels()) {
        section.kernels.set(name, kernel.clone());
    }
    let source = choice.source.recipe.name.clone();
    Some(Build { source, params: choice.params.clone(), kernel: choice.compiled.cloned() })
}

/// Parses an id as a library call that can serve the call. The table need not have had that plan.
fn library_call(section: &DeviceResults, signature: &Signature, id: &str, call: &Scope) -> Option<Build> {
    let (name, settings) = id.split_once(' ').unwrap_or((id, ""));
    let (recipe, params) = (&section.source(name)?.recipe, library::params(&settings.parse().ok()?));
    let serves = !recipe.has_kernel() && recipe.takes(&params) && recipe.admits(signature, &params, call);
    serves.then(|| Build { source: recipe.name.clone(), params, kernel: None })
}

/// Turns a finding into an entry. Plans that the results no longer have are left out.
fn entry(
    catalogue: &Catalogue<'_>,
    section: &mut DeviceResults,
    key: Key,
    finding: &LiveFinding,
) -> Option<Entry> {
    let signature = section.signature();
    let call = signature.fits(&key).then(|| section.scope(&signature, &key))?;
    let mut plans = Vec::new();
    for (id, time) in &finding.plans {
        let found = compiled(catalogue, section, &signature, id, &call)
            .or_else(|| library_call(section, &signature, id, &call));
        // If the winner is unknown, drop the whole finding, or a plan that lost would become the winner.
        let Some(build) = found else { if plans.is_empty() { return None } else { continue } };
        plans.push(SavedPlan {
            build: Arc::new(build),
            time_us: time.median,
            interval_us: (time.low, time.high),
            repeatable: false,
        });
    }
    let default = section.default_for(&call);
    let default = plans.iter().find(|plan| {
        default.as_ref().is_some_and(|(name, params)| (*name, params) == (&plan.source, &plan.params))
    });
    let default_us = default.map(|plan| plan.time_us);
    let cold = catalogue.entries.iter().map(|entry| &entry.measured.cold).max_by_key(|cold| cold.len());
    let mut entry = Entry::new(key, plans);
    (entry.default_us, entry.live) = (default_us, true);
    entry.tried = finding.plans.len() + finding.wrong.len();
    entry.measured.cold = cold.cloned().unwrap_or_default();
    Some(entry)
}

/// Adds an entry for each key of the findings that the results lack, and records the plans that were found wrong.
pub fn absorb(results: &mut Results, mut findings: Vec<LiveFinding>, merged: &mut Merged) {
    let before = results.clone();
    let catalogue = Catalogue::new(&before.op, &before.devices);
    let (code_digest, mut additions, mut unsound) = (catalogue.code_digest(), BTreeMap::new(), Vec::new());
    let debug_digest = catalogue.debug_code_digest();
    // Sort so that the fastest finding for a key is used, in whatever order the files come.
    findings
        .sort_by_cached_key(|it| (it.plans.first().map(|(_, time)| time.median.to_bits()), it.to_string()));
    for finding in &findings {
        if finding.op != *before.op {
            merged.foreign += 1;
            continue;
        }
        let is_debug = finding.code_digest == debug_digest;
        let Some(key) =
            key_of(&catalogue, finding).filter(|_| is_debug || finding.code_digest == code_digest)
        else {
            merged.stale += 1;
            continue;
        };
        let plans = catalogue.plans.iter().zip(&catalogue.ids);
        for (plan, id) in plans.filter(|(_, id)| finding.wrong.contains(&escape_id(id))) {
            merged.wrong.insert(id.clone(), key.to_string());
            let source = plan.source.recipe.name.clone();
            let case = format!("on {key}: the live tuner found it wrong");
            let record = Unsound { source, params: plan.params.clone(), case, key: Some(key.clone()) };
            unsound.push((plan.section.device, record));
        }
        if is_debug {
            merged.unoptimised += 1;
            continue;
        }
        let (section, entries) = additions.entry(finding.device).or_insert_with(|| {
            let known = before.on(&finding.device).cloned();
            (known.unwrap_or_else(|| section_for(finding.device, catalogue.sections[0])), BTreeMap::new())
        });
        if section.entry(&key).is_some() {
            merged.known += 1;
        } else if !(finding.plans.is_empty() || entries.contains_key(&key)) {
            match entry(&catalogue, section, key.clone(), finding) {
                Some(entry) => _ = entries.insert(key, entry),
                None => merged.stale += 1,
            }
        }
    }
    for (mut section, entries) in additions.into_values().filter(|(_, entries)| !entries.is_empty()) {
        merged.added += entries.len();
        section.failures.retain(|it| !entries.contains_key(&it.key) || !it.failed_defaults.is_empty());
        section.entries.extend(entries.into_values());
        section.entries.sort_by(|a, b| a.key.cmp(&b.key));
        results.devices.retain(|other| other.device != section.device);
        results.devices.push(section);
    }
    for (device, unsound) in unsound {
        for section in results.devices.iter_mut().filter(|it| it.device == device) {
            section.mark_unsound(unsound.clone());
        }
    }
}
