//! `pretune verify`, which checks and times saved plans again on this machine.

use std::path::PathBuf;

use pretune_tuner_core::{Finding, Verdict};

use crate::run_flags::RunFlags;
use crate::{CommandResult, output};

#[derive(clap::Args)]
#[command(after_help = "Example: pretune verify transpose.tuned.ron --threshold 10")]
pub struct VerifyArgs {
    /// The results file
    results: PathBuf,
    /// How much slower than its saved time a winner may be
    #[arg(long, value_name = "PERCENT", default_value_t = 20)]
    threshold: u32,
    /// The ordinal of the GPU
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpu: usize,
    #[command(flatten)]
    running: RunFlags,
}

pub fn run(args: &VerifyArgs) -> CommandResult {
    let mut options = args.running.options()?;
    options.gpus = vec![args.gpu];
    let findings = pretune_tuner_core::verify(&args.results, f64::from(args.threshold) / 100.0, &options)?;
    let row = |finding: &Finding| {
        let (now, verdict) = match &finding.verdict {
            Verdict::Holds(time) => (output::time(time.median), "ok".into()),
            Verdict::Slower(time) => {
                let percent = 100.0 * (time.median / finding.saved_us - 1.0);
                (output::time(time.median), format!("{percent:.0}% slower"))
            }
            Verdict::Rejected(rejection) => ("-".into(), rejection.to_string()),
        };
        let saved = if finding.saved_us.is_nan() { "-".into() } else { output::time(finding.saved_us) };
        [finding.key.to_string(), finding.plan.clone(), saved, now, verdict]
    };
    let header = ["key", "plan", "saved", "now", "verdict"];
    output::print([output::table(header, &[2, 3], findings.iter().map(row))])?;
    match findings.iter().filter(|finding| !matches!(finding.verdict, Verdict::Holds(_))).count() {
        0 => Ok(()),
        failed => {
            let remedy = format!("tuning with `--refresh --seed {}` replaces them", args.running.seed);
            Err(format!("{failed} of {} plans are wrong or slower; {remedy}", findings.len()).into())
        }
    }
}
