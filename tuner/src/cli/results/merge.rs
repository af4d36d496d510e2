//! `pretune merge`, which joins results from shards, other devices and live tuners.

use std::path::PathBuf;
use std::process::ExitCode;

use pretune_schema::Results;
use pretune_tuner_core::Merged;

use crate::CommandResult;
use crate::output::{count, say};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pretune merge -o transpose.tuned.ron
  pretune merge h100.tuned.ron h200.tuned.ron rank0.live -o transpose.tuned.ron")]
pub struct MergeArgs {
    /// Results, folders of shards, and files that live tuners wrote [default: the shards of RESULTS]
    files: Vec<PathBuf>,
    /// The results file, which is created or updated
    #[arg(short, long, value_name = "RESULTS")]
    output: PathBuf,
    /// Only warn if shards are missing or unfinished
    #[arg(long)]
    partial: bool,
}

pub fn run(args: &MergeArgs) -> CommandResult<ExitCode> {
    let files =
        if args.files.is_empty() { pretune_tuner_core::shards_of(&args.output)? } else { args.files.clone() };
    let Merged { added, replaced, repeats, known, foreign, stale, unoptimised, wrong, shortfalls, .. } =
        pretune_tuner_core::merge(&args.output, &files, args.partial)?;
    let others = if replaced > 0 { format!(", and gave new plans to {replaced}") } else { String::new() };
    say!("Added {} to {}{others}.", count(added, "key"), args.output.display());
    shortfalls.iter().for_each(|lack| say!("warning: {lack}"));
    for (count, remark) in [
        (repeats, "note: shards that were merged before"),
        (known, "note: findings for keys that the results have already"),
        (foreign, "note: findings for other ops"),
        (stale, "warning: findings from other kernels, or of plans that the results no longer hold"),
        (unoptimised, "warning: times from a debug build (run the program with `--release`)"),
    ] {
        (count > 0).then(|| say!("{remark}, passed over: {count}"));
    }
    for (plan, key) in wrong {
        say!("warning: {plan} was wrong on {key}; mend the kernel, or keep it from such keys with `require`");
    }
    let results = Results::load(&args.output)?;
    for section in results.devices.iter().filter(|it| it.prediction.is_none() && it.entries.len() > 1) {
        let remedy = section.retune_advice(&args.output);
        say!("note: untuned keys get the default until a predictor is fitted; {remedy}");
    }
    let was_all_unusable = added + replaced + known == 0 && stale + foreign + unoptimised > 0;
    Ok(if was_all_unusable { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
