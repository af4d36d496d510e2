//! `pretune show`, which prints the winners in a results file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use pretune::cuda::Target;
use pretune_schema::results::{Catalogue, DeviceResults, Entry, KernelFormat, SavedKernel};
use pretune_schema::{Key, Params, Results, Text};

use crate::{CommandResult, describe, flags, output};

#[derive(clap::Args)]
#[command(after_help = "Example: pretune show transpose.tuned.ron --json")]
pub struct ShowArgs {
    /// The results file
    results: PathBuf,
    /// Print a line of JSON for each device and key
    #[arg(long)]
    json: bool,
    /// Print the id of each plan that a table would hold, as pins name them
    #[arg(long, conflicts_with = "json")]
    plans: bool,
}

#[derive(serde::Serialize)]
struct ShowLine<'a> {
    op: &'a str,
    device: &'a str,
    key: &'a Key,
    source: &'a str,
    plan: Params,
    time_us: f64,
    interval_us: (f64, f64),
    default_us: Option<f64>,
    tried: usize,
    rejected: &'a BTreeMap<String, usize>,
    repeatable: bool,
    cold: &'a [Text],
    /// For an op with `choose`, whether a table chooses this key over those that differ only in the chosen fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    chosen: Option<bool>,
}

fn line<'a>(
    op: &'a str,
    section: &'a DeviceResults,
    entry: &'a Entry,
    chosen: &BTreeSet<&Key>,
) -> ShowLine<'a> {
    let winner = &entry.plans[0];
    ShowLine {
        op,
        device: &section.name,
        key: &entry.key,
        source: &winner.source,
        plan: section
            .source(&winner.source)
            .map(|it| it.recipe.without_hint_lists(&winner.params))
            .unwrap_or_default(),
        time_us: winner.time_us,
        interval_us: winner.interval_us,
        default_us: entry.default_us,
        tried: entry.tried,
        rejected: &entry.rejected,
        repeatable: winner.repeatable,
        cold: &entry.measured.cold,
        chosen: (!chosen.is_empty()).then(|| chosen.contains(&entry.key)),
    }
}

/// Describes what a deployment must provide: the layout, the workspace, and a GPU and driver that can run the
/// default.
fn needs(section: &DeviceResults) -> impl Iterator<Item = String> {
    let workspace = Some(section.largest_workspace()).filter(|&bytes| bytes > 0);
    let defaults = pretune_schema::results::defaults(&[section]);
    let build = |kernel: &SavedKernel| {
        let (KernelFormat::Cuda(target), Some((major, minor))) = (kernel.format, kernel.oldest_driver) else {
            return None;
        };
        let form = match target {
            Target::Ptx(_) => " and later, as PTX",
            Target::Specific(_) => "a",
            Target::Family(_) => "f",
            _ => "",
        };
        Some(format!("sm_{}{form} (CUDA {major}.{minor})", target.arch()))
    };
    let builds = BTreeSet::from_iter(defaults.iter().flat_map(|choice| choice.kernels()).filter_map(build));
    let builds = Vec::from_iter(builds).join("; ");
    let lines = [
        section.layout.as_ref().map(describe::layout),
        workspace.map(|bytes| format!("The largest workspace is {bytes} bytes.")),
        (!builds.is_empty()).then(|| format!("The default is built for, with the oldest driver: {builds}.")),
    ];
    lines.into_iter().flatten()
}

pub fn run(args: &ShowArgs) -> CommandResult {
    let Results { op, devices, .. } = &Results::load(&args.results)?;
    if args.plans {
        output::print(BTreeSet::from_iter(Catalogue::new(op, devices).ids))?;
        return Ok(());
    }
    for section in devices {
        let chosen = BTreeSet::from_iter(section.fastest_choices().into_iter().map(|entry| &entry.key));
        if args.json {
            let lines =
                section.entries.iter().map(|entry| serde_json::to_string(&line(op, section, entry, &chosen)));
            output::print(lines.collect::<Result<Vec<_>, _>>()?)?;
        } else {
            let title = format!("{op} on {}", flags::label(section));
            let with_source = section.sources.len() > 1;
            let table = describe::winners(&section.entries, with_source);
            let ranges = section.ranges.iter().flat_map(|it| {
                [describe::range(it, section.mean_gain(it)), describe::intervals(it, with_source)]
            });
            let untuned = section.prediction.iter().flat_map(describe::prediction);
            let chosen = chosen.iter().map(|key| format!("A table chooses {key}."));
            let lines = [title, table]
                .into_iter()
                .chain(ranges)
                .chain(chosen)
                .chain(untuned)
                .chain(describe::withheld(section));
            output::print(lines.chain(needs(section)))?;
        }
    }
    Ok(())
}
