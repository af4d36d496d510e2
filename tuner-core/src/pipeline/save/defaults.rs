//! Builds what runs without tuning: each default, for every specialisation and architecture.

use std::collections::BTreeSet;

use pretune::Device;
use pretune_schema::results::{self, DefaultBuild, KernelNames};
use pretune_schema::{Expr, Key, Map, Params, Recipe, Scope, Text, Value};

use super::stage_kernels;
use crate::Error;
use crate::builds::Platform;
use crate::candidate::Candidate;
use crate::default_builds::{is_ruled_out, with_arch};
use crate::error::Result;
use crate::pipeline::Run;
use crate::pipeline::setup::workload::Workload;
use crate::source::{PORTABLE_ARCHS, Source};

/// How widely a kernel must run.
#[derive(Clone, Copy, PartialEq)]
pub enum Portability {
    /// Only on this device. This is for checkers, which no table holds.
    Here,
    /// On each architecture that it compiles for. This is for the reference: a GPU without it only loses live
    /// tuning.
    WherePossible,
    /// On every listed architecture. This is for a source's default.
    Fleet,
}

/// Returns the platforms to build a default for: each of `devices` that it can serve, and then portable code.
fn platforms(
    recipe: &Recipe,
    default: &DefaultBuild,
    devices: &[Device],
    portability: Portability,
) -> Vec<Platform> {
    let own = devices[0];
    let is_possible = |device: &Device| !is_ruled_out(recipe, default.when.as_ref(), &default.params, device);
    let native = devices.iter().copied().filter(is_possible).map(Platform::Native);
    let older = PORTABLE_ARCHS.into_iter().filter(|&arch| i64::from(arch) < own.arch());
    let portable = older.map(|arch| with_arch(own, arch)).chain([own]).filter(is_possible);
    // PTX is large, and the build without hints serves every call.
    let is_portable = portability != Portability::Here && recipe.hint_guards(&default.params).is_empty();
    native.chain(is_portable.then(|| Platform::Portable(portable.collect()))).collect()
}

/// Returns `params` with each specialised condition both true and false, since an untuned key may have
/// either.
fn either_way(recipe: &Recipe, params: &Params) -> Vec<Params> {
    const MAX_CONDITIONS: usize = 6;
    let is_open = |name: &&str| {
        let expr = recipe.specialise.get(name).map(|expr| expr.root().specialise(params));
        matches!(params.get(name), Some(Value::Bool(_))) && expr.is_some_and(|expr| !expr.names().is_empty())
    };
    let open = recipe.specialise.names().filter(is_open).take(MAX_CONDITIONS);
    let cases = Map::from_iter(open.map(|name| (name, vec![Value::Bool(true), Value::Bool(false)])));
    cases.combinations().iter().map(|case| params.with(case)).collect()
}

/// Returns a default with all of its hints, and with those that are left on calls less regular than `key`: with each
/// size odd, with all sizes odd, and with any sizes and alignments.
fn with_fewer_hints(recipe: &Recipe, params: Params, key: &Key, call: impl Fn(&Key) -> Scope) -> Vec<Params> {
    if recipe.hint_guards(&params).is_empty() {
        return vec![params];
    }
    let odd = |(field, value): (&Text, &Value)| match *value {
        Value::Int(size) => Some((field.clone(), Value::Int(size.max(2) | 1))),
        _ => None,
    };
    let all_odd = Key::from_iter(key.iter().filter_map(odd));
    let changes = all_odd.names().map(|field| all_odd.only(|name| name == field)).chain([all_odd.clone()]);
    let calls = changes.map(|change| call(&key.with(&change)));
    let mut all =
        Vec::from_iter(calls.map(|call| recipe.keeping_hints(&params, |hint| hint.holds(&(&params, &call)))));
    all.extend([recipe.keeping_hints(&params, |hint| hint.holds(&params)), params]);
    all
}

/// Builds a source's defaults, and reuses the saved kernels that are still `intact`.
pub fn build_defaults<'a>(
    run: &Run<'_, 'a>,
    source: &'a dyn Source,
    portability: Portability,
    layout: &Params,
    intact: &BTreeSet<Text>,
) -> Result<Vec<DefaultBuild>> {
    let (own, listed) = (run.hardware.device, &run.workload.spec.archs);
    let mut devices = vec![own];
    if portability != Portability::Here && matches!(own, Device::Cuda(_)) {
        devices.extend(listed.iter().map(|&arch| with_arch(own, arch)).filter(|device| *device != own));
    }
    let mut defaults = specialised_defaults(run, source.recipe(), layout, &devices)?;
    if !source.needs_compiler() {
        return Ok(defaults);
    }
    for default in &mut defaults {
        default.kernels = saved_kernels(run, source, default, intact).unwrap_or_default();
    }

    let mut jobs = Vec::new();
    for (index, default) in defaults.iter().enumerate().filter(|(_, default)| default.kernels.is_empty()) {
        let candidate = Candidate::new(source, default.params.clone());
        for platform in platforms(source.recipe(), default, &devices, portability) {
            jobs.push((index, run.builds.request(&candidate, platform.clone()), platform, candidate.name()));
        }
    }
    let mut is_broken_here = vec![false; defaults.len()];
    for (index, pending, platform, name) in jobs {
        match (run.builds.wait(&pending)?, platform) {
            (Ok(artifact), _) => defaults[index].kernels.extend(stage_kernels(run.store, &artifact, source)?),
            (Err(_), Platform::Native(device)) if device == own => is_broken_here[index] = true,
            (Err(rejection), Platform::Native(device))
                if portability == Portability::Fleet && !is_broken_here[index] =>
            {
                let (arch, detail) = (device.arch(), rejection.detail);
                let message = format!("the default {name} does not compile for sm_{arch}\n{detail}");
                let help =
                    "keep the source from that architecture with its own `archs`, or give it a `default_if`";
                return Err(run.workload.spec.error(&source.recipe().name, message, help).into());
            }
            _ => {}
        }
    }
    defaults.retain(|default| !default.kernels.is_empty());
    Ok(defaults)
}

/// Lists the defaults for the known keys, under every kind and every presence of an optional buffer that they
/// are specialised on.
fn specialised_defaults(
    run: &Run<'_, '_>,
    recipe: &Recipe,
    layout: &Params,
    devices: &[Device],
) -> Result<Vec<DefaultBuild>> {
    let (spec, names) =
        (run.workload.spec, Vec::from_iter(recipe.specialise.values().flat_map(|expr| expr.root().names())));
    let mut open = spec.signature.kinds.only(|kind| names.contains(&kind));
    for buffer in spec.signature.buffers().filter(|buffer| names.contains(&buffer.presence().as_str())) {
        open.set(buffer.presence(), vec![Value::Bool(true), Value::Bool(false)]);
    }
    if open.count_combinations() > 1024 {
        return Err(Error::Setup(format!(
            "`{}` is specialised on over 1024 combinations of kinds; list fewer words",
            recipe.name
        )));
    }
    let saved_ranges = run.saved.iter().filter(|_| !run.workload.options.prune).flat_map(|it| &it.ranges);
    let ranges = spec.ranges.iter().map(|it| &it.keys).chain(saved_ranges.map(|it| &it.keys));
    let varied = ranges.filter(|it| {
        spec.signature.fits(&it.from) && (recipe.chain.is_some() || names.contains(&it.field.as_str()))
    });
    let in_ranges = Vec::from_iter(
        BTreeSet::from_iter(varied)
            .into_iter()
            .flat_map(|it| it.spread().into_iter().map(|size| it.at(size))),
    );
    let saved_keys = run.saved.iter().flat_map(results::DeviceResults::known_keys);
    let keys = spec.keys.iter().chain(saved_keys.filter(|key| spec.signature.fits(key))).chain(&in_ranges);
    let depends_on_the_key = !names.is_empty() || recipe.chain.is_some() || !recipe.hints.is_empty();
    let is_named = |name: &str| {
        names.contains(&name) || recipe.hints.values().flatten().any(|it| it.root().names().contains(&name))
    };
    let needs_lens = spec.signature.passed_scalars().any(|scalar| is_named(&scalar.name));

    let mut found = BTreeSet::new();
    for key in keys.take(if depends_on_the_key { usize::MAX } else { 1 }) {
        let given = if needs_lens {
            run.workload.problem(key, layout, run.saved.as_ref())?.0.given
        } else {
            layout.clone()
        };
        for (case, device) in
            open.combinations().iter().flat_map(|case| devices.iter().map(move |device| (case, device)))
        {
            let call_for = |key: &Key| spec.signature.scope(key, &given.with(case), device);
            let call = call_for(key);
            // Which route is the default depends on the call.
            let routed =
                recipe.chain.iter().flat_map(|_| recipe.defaults_for(&call)).map(|params| (0, params));
            let complete = |(index, (_, searched))| Some((index, recipe.complete(searched, &call).ok()?));
            for (index, params) in routed.chain(recipe.defaults().enumerate().filter_map(complete)) {
                let builds = either_way(recipe, &params).into_iter();
                let builds = builds.flat_map(|params| with_fewer_hints(recipe, params, key, call_for));
                found.extend(builds.map(|params| (index, params)));
            }
        }
    }
    let conditions: Vec<Option<&Expr>> = recipe.defaults().map(|(when, _)| when).collect();
    Ok(found
        .into_iter()
        .map(|(index, params)| DefaultBuild { when: conditions[index].cloned(), params, kernels: Vec::new() })
        .collect())
}

/// Returns the saved kernels of a default, if its source and their files are unchanged.
fn saved_kernels(
    run: &Run<'_, '_>,
    source: &dyn Source,
    wanted: &DefaultBuild,
    intact: &BTreeSet<Text>,
) -> Option<Vec<KernelNames>> {
    let Workload { spec, options, .. } = run.workload;
    let saved = run.saved.as_ref().filter(|saved| saved.archs == spec.archs && !options.refresh)?;
    let is_same = |saved: &&results::SavedSource| {
        saved.recipe == *source.recipe() && saved.built_from.hash == source.provenance().hash
    };
    let defaults = &saved.all_sources().find(is_same)?.defaults;
    let kernels = &defaults.iter().find(|it| it.when == wanted.when && it.params == wanted.params)?.kernels;
    kernels.iter().flat_map(KernelNames::iter).all(|name| intact.contains(name)).then(|| kernels.clone())
}

/// Fails if the spec lists an architecture on which no source has a default.
pub fn require_a_source_for_each_architecture(workload: &Workload<'_>, own: Device) -> Result {
    let spec = workload.spec;
    for &arch in spec.archs.iter().filter(|_| matches!(own, Device::Cuda(_))) {
        let serves = |source: &&dyn Source| {
            let (recipe, device) = (source.recipe(), with_arch(own, arch));
            recipe.defaults().any(|(when, params)| !is_ruled_out(recipe, when, params, &device))
        };
        if !workload.sources.iter().any(serves) {
            let help = "add a source that runs there, or take it out of the op's `archs`";
            let message = format!("no source has a default for sm_{arch}");
            return Err(spec.error(&spec.name, message, help).into());
        }
    }
    Ok(())
}
