//! `pretune list`, which lists or times one key's candidates without saving anything.

use std::path::PathBuf;

use pretune_schema::Spec;
use pretune_tuner::{Offer, Tuner};

use crate::run_flags::{CacheFlags, RunFlags, SearchFlags};
use crate::{CommandResult, flags, output};

#[derive(clap::Args)]
#[command(after_help = "Example: pretune list matmul.ron --key m=16,n=4096,k=4096 --budget 20 --time")]
pub struct ListArgs {
    /// The spec
    spec: PathBuf,
    /// The key, as field=value with commas; a field may be left out if all of the spec's keys agree on it
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    key: Vec<String>,
    /// Run the search, and list the correct candidates with their times, fastest first
    #[arg(long)]
    time: bool,
    /// The GPU's ordinal
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpu: usize,
    #[command(flatten)]
    searching: SearchFlags,
    #[command(flatten)]
    caching: CacheFlags,
    #[command(flatten)]
    running: RunFlags,
}

fn describe(offer: &Offer) -> String {
    let mut remarks = Vec::from_iter(offer.is_default.then(|| "default".into()));
    remarks.extend(offer.notes.iter().map(|note| format!("{note:?}")));
    if offer.workspace_bytes > 0 {
        remarks.push(format!("{} bytes of workspace", offer.workspace_bytes));
    }
    if remarks.is_empty() { offer.to_string() } else { format!("{offer}  ({})", remarks.join(", ")) }
}

pub fn run(args: &ListArgs) -> CommandResult {
    let spec = Spec::load(&args.spec)?;
    let key = flags::key(&args.key, &spec.signature, spec.keys.iter())?;
    let mut options = args.running.options()?;
    args.searching.apply_to(&mut options);
    args.caching.apply_to(&mut options);
    options.gpus = vec![args.gpu];
    let tuner = Tuner::new(&spec).options(options);
    let lines: Vec<_> = if args.time {
        tuner.time(&key)?.iter().map(|(offer, time)| format!("{time:10.2} us  {}", describe(offer))).collect()
    } else {
        tuner.list(&key)?.iter().map(describe).collect()
    };
    if lines.is_empty() {
        let help = "help: `pretune tune --verbose` gives each one's fate";
        return Err(format!("no candidate can run {key}\n  {help}").into());
    }
    output::print(lines)?;
    Ok(())
}
