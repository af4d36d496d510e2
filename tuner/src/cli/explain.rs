//! `pretune explain`.

use std::path::PathBuf;
use std::process::ExitCode;

use pretune::Pins;
use pretune::ladder::Explanation;
use pretune_schema::results::Catalogue;
use pretune_schema::{Key, Params, Results, shapes};

use crate::flags::{self, Which};
use crate::{Outcome, output};

#[derive(clap::Args)]
#[command(after_help = "Example: pretune explain transpose.tuned.ron --key rows=1000,cols=1000")]
pub struct Args {
    /// The results
    results: PathBuf,
    /// The shapes, under a header that names the key's fields
    #[arg(long, value_name = "FILE.csv", required_unless_present = "key", conflicts_with = "key")]
    shapes: Option<PathBuf>,
    /// One shape, such as rows=1000,cols=1000
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    key: Vec<String>,
    #[command(flatten)]
    device: Which,
    /// An operator's pins and denials
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Print a line of JSON for each row
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    key: &'a Key,
    id: Option<&'a str>,
    source: Option<&'a str>,
    plan: Option<&'a Params>,
    origin: &'static str,
    fitness: Option<f64>,
}

fn line<'a>(
    catalogue: &'a Catalogue<'_>,
    key: &'a Key,
    Explanation { answer, .. }: &Explanation,
) -> Line<'a> {
    let choice = answer.map(|offer| &catalogue.plans[offer.place]);
    Line {
        key,
        id: answer.map(|offer| &*catalogue.ids[offer.place]),
        source: choice.map(|choice| &*choice.source.recipe.name),
        plan: choice.map(|choice| choice.params),
        origin: answer.map_or("none", |offer| offer.origin.name()),
        fitness: answer.and_then(|offer| offer.fitness()),
    }
}

pub fn run(args: &Args) -> Outcome {
    let results = Results::load(&args.results)?;
    let section = args.device.among(&results, &args.results)?;
    let catalogue = Catalogue::new(&results.op, &results.devices);
    let keys = match &args.shapes {
        Some(file) => shapes::read(file, &section.signature())?,
        None => {
            vec![flags::key(&args.key, &section.signature(), section.entries.iter().map(|entry| &entry.key))?]
        }
    };
    let mut ladder = catalogue.ladder(&section.device);
    if let Some(file) = &args.pins
        && ladder.obey(&Pins::load(file)?)? == 0
    {
        output::say(format_args!("warning: no line of {} is for the op `{}`", file.display(), results.op));
    }

    let mut unserved = None;
    output::print(keys.iter().map(|key| {
        let explanation = catalogue.explain(&ladder, section, key);
        unserved = unserved.or(explanation.answer.is_none().then_some(key));
        if args.json {
            return serde_json::to_string(&line(&catalogue, key, &explanation)).unwrap_or_default();
        }
        format!(
            "{key}\n{}",
            String::from_iter(explanation.to_string().lines().map(|line| format!("  {line}\n")))
        )
    }))?;
    unserved.map_or(Ok(ExitCode::SUCCESS), |key| {
        Err(format!(
            "no plan is legal for {key}: no default may serve it; tune this shape, or lift what denies it"
        )
        .into())
    })
}
