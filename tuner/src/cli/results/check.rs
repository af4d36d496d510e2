//! `pretune check`, which fails if results are invalid, stale or lack some shapes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use pretune_schema::results::{Catalogue, DeviceResults, Failure};
use pretune_schema::{Diagnostic, Key, Results, shapes};

use crate::CommandResult;
use crate::flags::DeviceFlags;
use crate::output::{count, say};

#[derive(clap::Args)]
#[command(
    after_help = "Example: pretune check matmul.tuned.ron --shapes served.csv --device H100 --library 13.1.0"
)]
pub struct CheckArgs {
    /// The results files
    #[arg(required = true)]
    results: Vec<PathBuf>,
    /// Shapes that must all have been tuned, on every selected device
    #[arg(long, value_name = "FILE.csv")]
    shapes: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceFlags,
}

/// The most missing shapes that a message lists.
const SHOWN: usize = 5;

/// Returns an error for each selected device that lacks some of the shapes.
fn gaps(args: &CheckArgs, results: &Results, path: &Path) -> Result<Vec<Diagnostic>, Diagnostic> {
    let mut gaps = Vec::new();
    for section in args.device.all(results, path)? {
        let Some(file) = &args.shapes else { continue };
        let mut lacking = BTreeSet::from_iter(shapes::read(file, &section.signature())?);
        let catalogue = Catalogue::new(&results.op, [section]);
        let order = catalogue.fallback_order(&section.device);
        // A size of a range may still have no legal plan.
        let is_served = |key: &Key| {
            section.entry(key).is_some() || catalogue.explain(&order, section, key).answer.is_some()
        };
        lacking.retain(|key| !section.has_tuned(key) || !is_served(key));
        if !lacking.is_empty() {
            let shown = String::from_iter(lacking.iter().take(SHOWN).map(|key| format!("\n  {key}")));
            let (name, device, file) = (&section.name, section.device, file.display());
            let count = lacking.len();
            let message =
                format!("lacks {count} of the shapes in {file} on {name} ({device}), such as{shown}");
            let help = format!("{}, with `--shapes` and that file", section.retune_advice(path));
            gaps.push(Diagnostic::new(path, message, help));
        }
    }
    Ok(gaps)
}

/// Returns a warning for each device whose plans have not had all the checks that the tuner now applies, and for each with
/// an unfinished range.
fn weaknesses(results: &Results, path: &Path) -> Vec<Diagnostic> {
    let weakness = |section: &DeviceResults| {
        let lack = match section.weakly_checked().count() {
            0 if section.is_probed() || section.is_imported() || section.entries.is_empty() => return None,
            0 => "its plans have not been probed on other sizes since they last changed".into(),
            weak => format!("the plans of {} had weaker checks than the tuner has now", count(weak, "key")),
        };
        let help = format!(
            "{}, which checks the saved plans without searching their keys again",
            section.retune_advice(path)
        );
        Some(Diagnostic::new(path, format!("on {}, {lack}", section.name), help))
    };
    let unfinished = |section: &DeviceResults| {
        let range = section.ranges.iter().find(|range| !range.is_finished())?;
        let message = format!(
            "on {}, {} is not finished, so the default may serve sizes that could gain",
            section.name, range.keys
        );
        Some(Diagnostic::new(path, message, section.retune_advice(path)))
    };
    results.devices.iter().flat_map(|section| [weakness(section), unfinished(section)]).flatten().collect()
}

fn problems(args: &CheckArgs, results: &Results, path: &Path) -> Vec<Diagnostic> {
    let mut problems = results.staleness(path);
    for section in &results.devices {
        if let Some(Failure { key, .. }) = section.failures.first() {
            let message = format!("every candidate failed on {key}, or could not be verified there");
            let help = format!("mend the kernel; then {}", section.retune_advice(path));
            problems.push(Diagnostic::new(path, message, help));
        }
        problems.extend(section.kernels.values().filter_map(|it| section.read_kernel(path, it).err()));
    }
    if args.shapes.is_some() || args.device.is_given() {
        problems.extend(gaps(args, results, path).unwrap_or_else(|refusal| vec![refusal]));
    }
    problems.dedup();
    problems
}

pub fn run(args: &CheckArgs) -> CommandResult<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for path in &args.results {
        let problems = match Results::load(path) {
            Ok(results) => {
                weaknesses(&results, path).iter().for_each(|weakness| say!("warning: {weakness}"));
                problems(args, &results, path)
            }
            Err(invalid) => vec![invalid],
        };
        if problems.is_empty() {
            let covers = if args.shapes.is_some() { ", and covers the shapes" } else { "" };
            say!("{} is valid and up to date{covers}", path.display());
        }
        for problem in problems {
            say!("error: {problem}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
