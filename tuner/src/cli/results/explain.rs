//! `pretune explain`, which says which plan a table gives a key, and why.

use std::path::PathBuf;

use pretune::{Explanation, Pins};
use pretune_schema::results::{Catalogue, Choice, DeviceResults};
use pretune_schema::{Key, Params, Results, Value, shapes};

use crate::flags::{self, DeviceFlags};
use crate::{CommandResult, output};

#[derive(clap::Args)]
#[command(after_help = "Example: pretune explain transpose.tuned.ron --key rows=1000,cols=1000")]
pub struct ExplainArgs {
    /// The results file
    results: PathBuf,
    /// A CSV file of shapes, whose header names the key's fields
    #[arg(long, value_name = "FILE.csv", required_unless_present = "key", conflicts_with = "key")]
    shapes: Option<PathBuf>,
    /// One shape, such as rows=1000,cols=1000
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    key: Vec<String>,
    #[command(flatten)]
    device: DeviceFlags,
    /// A file of pins and denials to apply, as a deployed program would
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Print a line of JSON for each row
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct ExplainLine<'a> {
    key: &'a Key,
    id: Option<&'a str>,
    source: Option<&'a str>,
    plan: Option<Params>,
    origin: &'static str,
    fitness: Option<f64>,
    /// For a chain, each kernel with the buffer that it writes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    route: Vec<(String, String)>,
}

/// Draws a chain's route from top to bottom, with the workspace that it needs. Other plans give no lines.
fn drawing(choice: Choice<'_>, section: &DeviceResults, key: &Key) -> Vec<String> {
    let (recipe, signature) = (&choice.source.recipe, section.signature());
    let Some((start, hops)) = recipe.route(choice.params) else { return Vec::new() };
    let bytes = choice.workspace_bytes(&signature, &section.scope(&signature, key));
    let mut lines = vec![format!("route, with {bytes} bytes of workspace:"), format!("  {start}")];
    for (kernel, buffer) in hops {
        lines.extend([format!("    | {kernel}"), format!("  {buffer}")]);
    }
    lines
}

/// Whether no output of a key has elements.
fn is_empty(section: &DeviceResults, key: &Key) -> bool {
    let signature = section.signature();
    let call = section.scope(&signature, key);
    signature.buffers().filter(|it| it.access.is_output()).all(|it| it.len.eval(&call) == Ok(Value::Int(0)))
}

fn line<'a>(catalogue: &'a Catalogue<'_>, key: &'a Key, explanation: &Explanation) -> ExplainLine<'a> {
    let answer = explanation.answer;
    let choice = answer.map(|offer| &catalogue.plans[offer.index]);
    let route = choice.and_then(|it| it.source.recipe.route(it.params));
    ExplainLine {
        key,
        id: answer.map(|offer| &*catalogue.ids[offer.index]),
        source: choice.map(|choice| &*choice.source.recipe.name),
        plan: choice.map(|choice| choice.source.recipe.without_hint_lists(choice.params)),
        origin: answer.map_or("none", |offer| offer.origin.name()),
        fitness: answer.and_then(|offer| offer.fitness()),
        route: route.map(|(_, hops)| hops).unwrap_or_default(),
    }
}

pub fn run(args: &ExplainArgs) -> CommandResult {
    let results = Results::load(&args.results)?;
    let section = args.device.only(&results, &args.results)?;
    let catalogue = Catalogue::new(&results.op, &results.devices);
    let keys = match &args.shapes {
        Some(file) => shapes::read(file, &section.signature())?,
        None => vec![flags::key(&args.key, &section.signature(), section.entries.iter().map(|it| &it.key))?],
    };
    let mut order = catalogue.fallback_order(&section.device);
    if let Some(file) = &args.pins
        && order.obey(&Pins::load(file)?)? == 0
    {
        output::say!("warning: no line of {} is for the op `{}`", file.display(), results.op);
    }

    let mut unserved = None;
    output::print(keys.iter().map(|key| {
        let explanation = catalogue.explain(&order, section, key);
        let is_idle = explanation.answer.is_none() && is_empty(section, key);
        unserved = unserved.or((explanation.answer.is_none() && !is_idle).then_some(key));
        if args.json {
            return serde_json::to_string(&line(&catalogue, key, &explanation)).unwrap_or_default();
        }
        let route =
            explanation.answer.iter().flat_map(|offer| drawing(catalogue.plans[offer.index], section, key));
        let idle = is_idle.then(|| "Its outputs are empty, so `run` launches nothing and succeeds.".into());
        let lines =
            Vec::from_iter(explanation.to_string().lines().map(String::from).chain(route).chain(idle));
        format!("{key}\n{}", String::from_iter(lines.iter().map(|line| format!("  {line}\n"))))
    }))?;
    let Some(key) = unserved else { return Ok(()) };
    let help = "tune this shape with a source that takes it, or lift what denies it";
    Err(format!("no plan is legal for {key}: no default may serve it; {help}").into())
}
