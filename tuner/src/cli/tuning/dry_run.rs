//! `pretune tune --dry-run`, which compiles the defaults, counts candidates and estimates the time. It runs no kernel.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use indicatif::HumanDuration;
use pretune::Device;
use pretune_schema::spec::RangeSpec;
use pretune_schema::{Key, Spec};
use pretune_tuner::{Error, Hardware, Options, Tuner};
use pretune_tuner_core::{AN_H100, DefaultBuilds, Estimate, count_candidates, sample};

use crate::CommandResult;
use crate::output::{self, say};

/// The most keys, and the most files, that are listed.
const SHOWN: usize = 20;
/// The most keys that are looked at. The figures for a longer list are estimated from a sample of this size.
const SAMPLED_KEYS: usize = 2000;

/// Prints a table of keys, each with its number of candidates and how many of those will be tried.
fn print_keys(keys: &[(Key, Option<usize>, usize)]) -> CommandResult {
    let row = |(key, size, trials): &(Key, Option<usize>, usize)| {
        [key.to_string(), size.map_or("over a million".into(), |size| size.to_string()), trials.to_string()]
    };
    output::print([output::table(
        ["key", "candidates", "to try"],
        &[1, 2],
        keys.iter().take(SHOWN).map(row),
    )])?;
    if let Some((key, ..)) = keys.iter().find(|(_, size, _)| *size == Some(0)) {
        say!(
            "warning: no candidate takes {key}, so it would get no plan; add a source, or loosen a `require`"
        );
    }
    Ok(())
}

/// Counts the candidates on a machine that cannot tune the op, such as a login node, and so cannot estimate the time.
fn count_only(spec: &Spec, key_count: usize, device: &Device, options: &Options) -> CommandResult {
    let count = |key: &Key| {
        let size = count_candidates(spec, key, device);
        (key.clone(), size, size.unwrap_or(usize::MAX).min(options.candidates()))
    };
    print_keys(&Vec::from_iter(spec.keys.iter().take(SHOWN).map(count)))?;
    say!("The run has {}.", output::count(key_count, "key"));
    if !spec.ranges.is_empty() {
        let keys = output::count(spec.ranges.iter().map(RangeSpec::expected_keys).sum(), "key");
        say!("note: with the sizes that the tuner adds, its ranges take about as long as {keys}");
    }
    if spec.signature.library.is_some() {
        say!("note: a library counts as one candidate, since it lists its own only on a GPU");
    }
    Ok(())
}

/// Lists the files whose edits make results stale.
fn print_files<'a>(files: impl Iterator<Item = &'a str>) {
    // Two kernels may name one file by paths that differ only in a `.`.
    let tidy = |file| PathBuf::from_iter(Path::new(file).components().filter(|it| *it != Component::CurDir));
    let mut seen = BTreeSet::new();
    let files = Vec::from_iter(files.map(tidy).filter(|file| seen.insert(file.clone())));
    let shown = files.iter().take(SHOWN).map(|file| file.display().to_string());
    let more = (files.len() > SHOWN).then(|| format!("and {} more", files.len() - SHOWN));
    if !files.is_empty() {
        say!("Edits to these files are tracked: {}.", Vec::from_iter(shown.chain(more)).join(", "));
    }
}

/// Prints what is left to do on one device. `time` is how long that would take.
fn print_estimate(estimate: &Estimate, time: Duration, is_sampled: bool) -> CommandResult {
    let Estimate { device, open_keys, keys, trials, builds, .. } = estimate;
    if *open_keys == 0 {
        let among = if is_sampled { " among the sampled keys" } else { "" };
        return Ok(output::print([format!("On {device}, nothing is left to tune{among}.")])?);
    }
    let total = format!(
        "On {device}: {}{}, {} and about {}, in about {}.",
        if is_sampled { "about " } else { "" },
        output::count(*open_keys, "key"),
        output::count(*trials, "trial"),
        output::count(builds.values().sum(), "build"),
        HumanDuration(time)
    );
    print_keys(keys)?;
    Ok(output::print([total])?)
}

/// Returns a spec with a sample of the keys that the run would tune, and the number of all those keys.
fn sampled(spec: &Spec, options: &Options) -> CommandResult<(Spec, usize)> {
    let mut spec =
        options.shard.map_or_else(|| Ok(spec.clone()), |shard| spec.shard(shard).map(|(own, _)| own))?;
    let key_count = spec.keys.len();
    // Samples of lists of one length have the same indices, so each key keeps its frequency.
    (spec.keys, spec.frequencies) =
        (sample(&spec.keys, SAMPLED_KEYS), sample(&spec.frequencies, SAMPLED_KEYS));
    Ok((spec, key_count))
}

/// Estimates the run on all `key_count` keys of the run from those that `sample` has.
fn estimate_from(
    sample: &Spec,
    key_count: usize,
    options: &Options,
    results: &Path,
) -> Result<Vec<Estimate>, Error> {
    // The sample is of the shard's own keys, so it must not be split again.
    let of_the_shard = options.shard.map(|shard| shard.path(results)).filter(|path| path.exists());
    let (mut options, factor) = (options.clone(), key_count as f64 / sample.keys.len() as f64);
    (options.shard, options.time_limit) = (None, options.time_limit.map(|limit| limit.div_f64(factor)));
    let mut estimates =
        Tuner::new(sample).options(options).estimate(of_the_shard.as_deref().unwrap_or(results))?;
    estimates.iter_mut().for_each(|estimate| estimate.scale(factor));
    Ok(estimates)
}

pub fn run(spec: &Spec, options: Options, results: &Path) -> CommandResult {
    let (sample, key_count) = sampled(spec, &options)?;
    let is_sampled = sample.keys.len() < key_count;
    let hardware =
        match Hardware::detect(spec.needs_a_gpu().then(|| options.gpus.first().copied().unwrap_or(0))) {
            Err(error) if !spec.needs_a_gpu() => return Err(error.into()),
            detected => detected,
        };

    let builds = DefaultBuilds::compile(&sample, hardware.as_ref().ok(), &options)?;
    if builds.count > 0 {
        say!("Compiled {} with no error.", output::count(builds.count, "kernel"));
    }
    print_files(builds.files.names());
    builds.missing.iter().for_each(|why| say!("note: not everything could be checked: {why}"));
    if is_sampled {
        say!("note: the figures are estimates from a sample of {SAMPLED_KEYS} of the {key_count} keys");
    }

    let hardware = match hardware {
        Ok(hardware) => hardware,
        Err(why) => {
            count_only(&sample, key_count, &AN_H100, &options)?;
            say!("note: the counts are for an H100, and the time can be estimated only on a GPU: {why}");
            return Ok(());
        }
    };
    let estimates = if is_sampled {
        estimate_from(&sample, key_count, &options, results)
    } else {
        Tuner::new(spec).options(options.clone()).estimate(results)
    };
    let estimates = match estimates {
        Err(Error::Setup(why)) if builds.missing.iter().any(|missing| why.contains(missing)) => {
            return count_only(&sample, key_count, &hardware.device, &options);
        }
        estimates => estimates?,
    };
    for estimate in &estimates {
        let time = estimate.time(&builds.times).min(options.time_limit.unwrap_or(Duration::MAX));
        print_estimate(estimate, time, is_sampled)?;
    }
    say!(
        "note: a key that was never timed is taken to be bound by memory, so a kernel that computes much will take longer"
    );
    Ok(())
}
