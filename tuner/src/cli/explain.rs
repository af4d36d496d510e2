//! `pretune explain`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use pretune_schema::results::{self, DeviceResults};
use pretune_schema::{Diagnostic, Key, Params, Results, plan_id, shapes};

use crate::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// The results
    results: PathBuf,
    /// The shapes, under a header that names the key's fields
    #[arg(long, value_name = "FILE.csv")]
    shapes: PathBuf,
    #[command(flatten)]
    device: Which,
    /// Print a line of JSON for each row
    #[arg(long)]
    json: bool,
}

/// The flag of every command that answers for one device.
#[derive(clap::Args)]
pub struct Which {
    /// Part of the name or identity of a device, where the results have several
    #[arg(long)]
    device: Option<String>,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    key: &'a Key,
    source: Option<&'a str>,
    plan: Option<&'a Params>,
    origin: &'static str,
}

impl Which {
    pub fn among<'a>(&self, results: &'a Results, path: &Path) -> Result<&'a DeviceResults, Diagnostic> {
        let label = |section: &DeviceResults| format!("{} ({})", section.name, section.device);
        let wanted = self.device.as_deref().unwrap_or("").to_lowercase();
        let matching = |test: &dyn Fn(&DeviceResults) -> bool| {
            results.devices.iter().filter(|section| test(section)).collect::<Vec<_>>()
        };
        let named = matching(&|section| section.name.to_lowercase() == wanted);
        match (&named[..], &matching(&|section| label(section).to_lowercase().contains(&wanted))[..]) {
            ([only], _) | (_, [only]) => Ok(only),
            (_, others) => {
                let known: Vec<String> = results.devices.iter().map(label).collect();
                let message = format!("has {} devices that could be meant", others.len());
                Err(Diagnostic::new(
                    path,
                    message,
                    format!("pass `--device` with part of one of: {}", known.join("; ")),
                ))
            }
        }
    }
}

pub fn run(args: &Args) -> Outcome {
    let results = Results::load(&args.results)?;
    let section = args.device.among(&results, &args.results)?;
    let keys = shapes::read(&args.shapes, &section.signature())?;
    let defaults = results::defaults(&Vec::from_iter(&results.devices));
    let answer = |key| match results::choose(section, &defaults, key) {
        Some((choice, origin)) => Line {
            key,
            source: Some(&choice.source.recipe.name),
            plan: Some(choice.params),
            origin: origin.name(),
        },
        None => Line { key, source: None, plan: None, origin: "none" },
    };
    let lines: Vec<Line<'_>> = keys.iter().map(answer).collect();

    if args.json {
        output::print(lines.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?)?;
    } else {
        let row = |line: &Line<'_>| {
            let plan = line
                .source
                .zip(line.plan)
                .map_or("no plan is legal".into(), |(source, params)| plan_id(source, params));
            [line.key.to_string(), plan, line.origin.into()]
        };
        output::print([output::table(["key", "plan", "origin"], &[], lines.iter().map(row))])?;
    }
    match lines.iter().find(|line| line.plan.is_none()) {
        Some(line) => {
            Err(format!("no plan is legal for {}: no default may serve it; tune this shape", line.key).into())
        }
        None => Ok(ExitCode::SUCCESS),
    }
}
