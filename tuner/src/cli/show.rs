//! `pretune show`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use pretune_schema::results::{DeviceResults, Entry};
use pretune_schema::{Key, Params, Results, Text};

use crate::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// The results
    results: PathBuf,
    /// Print a line of JSON for each device and key
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    op: &'a str,
    device: &'a str,
    key: &'a Key,
    source: &'a str,
    plan: &'a Params,
    time_us: f64,
    interval_us: (f64, f64),
    default_us: Option<f64>,
    tried: usize,
    rejected: &'a BTreeMap<String, usize>,
    repeatable: bool,
    cold: &'a [Text],
}

fn line<'a>(op: &'a str, section: &'a DeviceResults, entry: &'a Entry) -> Line<'a> {
    let winner = &entry.plans[0];
    Line {
        op,
        device: &section.name,
        key: &entry.key,
        source: &winner.source,
        plan: &winner.params,
        time_us: winner.time_us,
        interval_us: winner.interval_us,
        default_us: entry.default_us,
        tried: entry.tried,
        rejected: &entry.rejected,
        repeatable: winner.repeatable,
        cold: &entry.measured.cold,
    }
}

pub fn run(args: &Args) -> Outcome {
    let Results { op, devices, .. } = &Results::load(&args.results)?;
    for section in devices {
        if args.json {
            let lines = section.entries.iter().map(|entry| serde_json::to_string(&line(op, section, entry)));
            output::print(lines.collect::<Result<Vec<_>, _>>()?)?;
        } else {
            let title = format!("{op} on {} ({})", section.name, section.device);
            output::print([title, output::winners(&section.entries, section.sources.len() > 1)])?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
