//! `pretune merge`.

use std::path::PathBuf;
use std::process::ExitCode;

use pretune_tuner::{Merged, merge_findings};

use crate::Outcome;
use crate::output::say;

#[derive(clap::Args)]
#[command(after_help = "Example: pretune merge rank0.live rank1.live -o transpose.tuned.ron")]
pub struct Args {
    /// Files that live tuners wrote
    #[arg(required = true, value_name = "FINDINGS")]
    files: Vec<PathBuf>,
    /// The results that their table was made from, which are updated
    #[arg(short, long, value_name = "RESULTS")]
    output: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    let Merged { added, known, foreign, stale, wrong, .. } = merge_findings(&args.output, &args.files)?;
    say(format_args!("Added {added} keys to {}.", args.output.display()));
    for (count, remark) in [
        (known, "note: findings for keys that the results have already"),
        (foreign, "note: findings for other ops"),
        (stale, "warning: findings from other kernels, or of plans that the results no longer hold"),
    ] {
        (count > 0).then(|| say(format_args!("{remark}, passed over: {count}")));
    }
    for (plan, key) in wrong {
        say(format_args!(
            "warning: {plan} was wrong on {key}; mend the kernel, or keep it from such keys with `require`"
        ));
    }
    Ok(if added + known == 0 && stale + foreign > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
