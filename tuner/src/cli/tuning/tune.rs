//! `pretune tune`, which tunes a spec's op, or a folder of specs, on this machine.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use pretune::measure::{Load, Method, Sampling};
use pretune_schema::Spec;
use pretune_schema::results::Shard;
use pretune_schema::spec::Cold;
use pretune_tuner::{Options, Summary, Tuner};

use super::folder::FolderRun;
use super::progress::Progress;
use crate::flags::PredictionFlags;
use crate::output::{self, say};
use crate::run_flags::{CacheFlags, RunFlags, SearchFlags, seconds};
use crate::{CommandResult, describe};

/// The most warnings, and the most failures, that are printed in full.
const SHOWN: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pretune tune transpose.ron -o transpose.tuned.ron --budget 200
  pretune tune transpose.ron --dry-run
  pretune tune transpose.ron --shard 0/4
  pretune tune products")]
pub struct TuneArgs {
    /// The spec, or a folder whose specs are all tuned
    spec: PathBuf,
    /// The results file, which is created or updated [default: the spec's name, ending in .tuned.ron]
    #[arg(short, long, value_name = "RESULTS")]
    output: Option<PathBuf>,
    /// Tune the shapes of this CSV file too, such as a log of misses, the most frequent first
    #[arg(long, value_name = "FILE.csv")]
    shapes: Option<PathBuf>,
    /// Tune only the N most frequent of those shapes
    #[arg(long, value_name = "N", requires = "shapes")]
    most: Option<usize>,
    /// For a folder, the number of steps that were recorded, to report the time that one should save
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU64>,
    #[command(flatten)]
    searching: SearchFlags,
    #[command(flatten)]
    predicting: PredictionFlags,
    /// The time after which a key's search tries no further candidate [default for a folder: 1 to 3]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_per_key: Option<Duration>,
    /// The time limit for the whole run, which the keys share
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Make the search on a GPU repeatable however long each build takes, at some cost in time
    #[arg(long)]
    in_order: bool,
    /// The GPUs' ordinals, separated by commas, or all; identical GPUs share the keys
    #[arg(long, value_name = "LIST", default_value = "0", value_parser = gpus)]
    gpu: Gpus,
    /// How many workers share the keys of an op for the CPU; they can disturb each other's times
    #[arg(long, value_name = "N", default_value = "1")]
    cpu_workers: NonZeroUsize,
    #[command(flatten)]
    caching: CacheFlags,
    /// Time everything again, starting from the saved winners
    #[arg(long)]
    refresh: bool,
    /// Drop this device's saved keys that the spec does not list, and replace plans that another spec saved
    #[arg(long)]
    prune: bool,
    /// The buffers to time out of cache: none, weights, all, or names with commas [default: as in the spec]
    #[arg(long, value_name = "MODE", value_parser = cold)]
    cold: Option<Cold>,
    /// How to sample times: pretune's race, or one of cuDNN's techniques
    #[arg(long, value_enum, default_value_t = SamplingFlag::Race)]
    sampling: SamplingFlag,
    /// Time the final round under steady load, instead of in short bursts
    #[arg(long)]
    sustained: bool,
    /// Tune only shard I of N, counted from 0, into a file of its own; `pretune merge` joins the shards
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Compile the defaults, count the candidates and estimate the time; no kernel runs
    #[arg(long)]
    dry_run: bool,
    /// Print only the winners, warnings and errors
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    /// How many compilers run at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print every candidate's outcome
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    running: RunFlags,
}

/// The ordinals of `--gpu`. An empty list stands for all GPUs.
#[derive(Clone)]
struct Gpus(Vec<usize>);

fn gpus(text: &str) -> Result<Gpus, &'static str> {
    let listed = text.split(',').filter(|_| text != "all").map(|ordinal| ordinal.trim().parse());
    listed.collect::<Result<_, _>>().map(Gpus).map_err(|_| "write `all`, or ordinals such as 0,1")
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SamplingFlag {
    Race,
    Once,
    MedianOfThree,
    UntilStable,
}

fn cold(text: &str) -> Result<Cold, std::convert::Infallible> {
    Ok(match text {
        "none" => Cold::None,
        "weights" => Cold::Weights,
        "all" => Cold::All,
        names => Cold::Named(names.split(',').map(|name| name.trim().into()).collect()),
    })
}

impl TuneArgs {
    pub fn spec(&self) -> Result<Spec, pretune_schema::Diagnostic> {
        self.load(&self.spec)
    }

    fn load(&self, path: &Path) -> Result<Spec, pretune_schema::Diagnostic> {
        let mut spec = Spec::load(path)?;
        spec.cold = self.cold.clone().unwrap_or(spec.cold);
        self.shapes.iter().try_for_each(|file| spec.add_shapes(file, self.most.unwrap_or(usize::MAX)))?;
        Ok(spec)
    }

    pub fn results(&self) -> PathBuf {
        self.output.clone().unwrap_or_else(|| self.spec.with_extension("tuned.ron"))
    }

    pub fn require_a_whole_run(&self) -> Result<(), &'static str> {
        let refusal = "`--shard` and `--dry-run` are not for `submit`\n  help: it sets each task's shard, and `--print` shows the jobs";
        if self.spec.is_dir() {
            return Err("`submit` takes one spec, and not a folder\n  help: submit each of its specs");
        }
        if self.shard.is_some() || self.dry_run { Err(refusal) } else { Ok(()) }
    }
}

fn options(args: &TuneArgs) -> std::io::Result<Options> {
    let mut options = args.running.options()?;
    options.predicting = args.predicting.settings();
    args.searching.apply_to(&mut options);
    (options.time_per_key, options.time_limit, options.in_order) =
        (args.time_per_key, args.time_limit, args.in_order);
    (options.jobs, options.gpus, options.cpu_workers) = (args.jobs, args.gpu.0.clone(), args.cpu_workers);
    args.caching.apply_to(&mut options);
    (options.refresh, options.prune, options.shard) = (args.refresh, args.prune, args.shard);
    options.method = Method {
        sampling: match args.sampling {
            SamplingFlag::Race => Sampling::Race,
            SamplingFlag::Once => Sampling::Once,
            SamplingFlag::MedianOfThree => Sampling::MedianOfThree,
            SamplingFlag::UntilStable => Sampling::UntilStable,
        },
        load: if args.sustained { Load::Sustained } else { Load::Burst },
    };
    Ok(options)
}

pub fn run(args: &TuneArgs) -> CommandResult<ExitCode> {
    if args.spec.is_dir() {
        return run_folder(args).map(|()| ExitCode::SUCCESS);
    }
    let spec = args.spec()?;
    if args.steps.is_some() {
        return Err(
            "`--steps` is for a folder of specs\n  help: pass the folder, or leave the flag out".into()
        );
    }
    let summaries = tune(args, &spec, options(args)?, &args.results())?;
    let has_failures = summaries.iter().any(|summary| !summary.failures.is_empty());
    Ok(if has_failures { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn run_folder(args: &TuneArgs) -> CommandResult {
    if args.output.is_some() || args.shapes.is_some() || args.shard.is_some() {
        let help =
            "help: each spec of a folder is tuned whole, into the results beside it; pass one spec instead";
        return Err(format!("`-o`, `--shapes` and `--shard` are not for a folder\n  {help}").into());
    }
    FolderRun {
        folder: &args.spec,
        options: options(args)?,
        steps: args.steps,
        quiet: args.quiet,
        load: &|path| args.load(path),
        tune: &|spec, options, results| tune(args, spec, options, results),
    }
    .run()
}

/// Tunes one spec and prints its winners. A dry run gives no summary.
fn tune(args: &TuneArgs, spec: &Spec, options: Options, results: &Path) -> CommandResult<Vec<Summary>> {
    if args.dry_run {
        return super::dry_run::run(spec, options, results).map(|()| Vec::new());
    }
    let progress = Progress::new(args.verbose, args.quiet, &options);
    let budget = options.candidates();
    let summaries = Tuner::new(spec).options(options).observer(&|event| progress.observe(event)).run(results);
    progress.clear();
    let summaries = summaries?;
    for summary in &summaries {
        if summaries.len() > 1 {
            output::print([&summary.hardware.name])?;
        }
        if !summary.entries.is_empty() {
            output::print([describe::winners(&summary.entries, spec.sources.len() > 1)])?;
        }
        if !args.quiet {
            print_notes(summary, args.searching.budget.is_none().then_some(budget));
        }
        print_warnings(summary);
    }
    if args.shard.is_some() && args.prune {
        say!("note: a shard drops no keys; `--prune` takes effect in a run after the merge");
    }
    if let Some(shard) = args.shard.filter(|_| !args.quiet) {
        let (own, whole) = (shard.path(results), results.display());
        say!("Shard {shard} is in {}. Once all are done, run `pretune merge -o {whole}`.", own.display());
    }
    Ok(summaries)
}

/// `implied_budget` is the budget that applied, if the user gave none.
fn print_notes(summary: &Summary, implied_budget: Option<usize>) {
    let gains = summary.entries.iter().filter_map(|entry| entry.gain());
    if let Some(mean) = output::geometric_mean(gains).filter(|_| summary.entries.len() > 1) {
        say!("The gain over the default is {mean:.2}x in geometric mean.");
    }
    summary.ranges.iter().for_each(|(range, gain)| say!("{}", describe::range(range, *gain)));
    summary.layout.iter().for_each(|layout| say!("{}", describe::layout(layout)));
    summary.prediction.iter().flat_map(describe::prediction).for_each(|line| say!("{line}"));
    if let Some(budget) = implied_budget
        && summary.entries.iter().any(|it| !it.exhausted && it.tried == budget)
    {
        say!("note: the search stopped at {budget} candidates a key; `--budget` sets another number");
    }
    if summary.postponed > 0 {
        let keys = output::count(summary.postponed, "key");
        say!("note: the time ran out with {keys} to go; the same command goes on from here");
    }
    if summary.has_unfinished_ranges {
        say!("note: the time ran out before the ranges were done; the same command goes on from here");
    }
    if summary.unlisted > 0 {
        say!(
            "note: the results also keep keys that the spec does not list ({}); `--prune` drops them",
            summary.unlisted
        );
    }
    summary.notes.iter().for_each(|note| say!("note: {note}"));
    summary.examples.values().for_each(|example| say!("note: {example}"));
    if !summary.examples.is_empty() {
        say!("note: every candidate's outcome is in {}", summary.journal.display());
    }
}

fn print_warnings(summary: &Summary) {
    let failures: Vec<String> =
        summary.failures.iter().map(|(key, cause)| format!("{key} has no plan: {cause}")).collect();
    for (level, remarks) in [("warning", &summary.warnings), ("error", &failures)] {
        remarks.iter().take(SHOWN).for_each(|remark| say!("{level}: {remark}"));
        if remarks.len() > SHOWN {
            say!("{level}: and {} more like these", remarks.len() - SHOWN);
        }
    }
}
