//! `pretune check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use pretune_schema::{Diagnostic, Results};

use crate::Outcome;
use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    /// The results
    #[arg(required = true)]
    results: Vec<PathBuf>,
}

fn problems(path: &Path) -> Vec<Diagnostic> {
    let results = match Results::load(path) {
        Ok(results) => results,
        Err(invalid) => return vec![invalid],
    };
    let mut problems = results.staleness(path);
    for section in &results.devices {
        let help = || format!("mend the kernel; then {}", section.remedy(path));
        let failed =
            section.failures.first().map(|failure| format!("every candidate failed on {}", failure.key));
        problems.extend(failed.map(|message| Diagnostic::new(path, message, help())));
        problems
            .extend(section.kernels.values().filter_map(|kernel| section.read_kernel(path, kernel).err()));
    }
    problems.dedup();
    problems
}

pub fn run(args: &Args) -> Outcome {
    let mut status = ExitCode::SUCCESS;
    for path in &args.results {
        let problems = problems(path);
        if problems.is_empty() {
            say(format_args!("{} is valid and up to date", path.display()));
        }
        for problem in problems {
            say(format_args!("error: {problem}"));
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
