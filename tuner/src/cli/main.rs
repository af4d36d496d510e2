//! The `pretune` command. Data goes to standard output, progress and messages to standard error.

mod check;
mod device;
mod explain;
mod export;
mod flags;
mod generate;
mod header;
mod import;
mod list;
mod merge;
mod output;
mod progress;
mod replay;
mod show;
mod signals;
mod tune;
mod verify;

use std::process::ExitCode;

use clap::Parser;

type Outcome = Result<ExitCode, Box<dyn std::error::Error>>;

/// Tunes kernels ahead of time, and compiles the winners into a Rust binary.
#[derive(Parser)]
#[command(
    name = "pretune",
    version,
    after_help = "Exit status: 0 on success, 1 on failure, 2 on wrong usage, 130 or 143 if interrupted."
)]
enum Command {
    /// Tunes the op of a spec on this machine; run again, it resumes
    Tune(tune::Args),
    /// Lists one key's candidates on this machine, or times and sorts them; nothing is saved
    List(list::Args),
    /// Prints the winners in a results file
    Show(show::Args),
    /// Writes the table of results as Rust
    Gen(generate::Args),
    /// Writes a key's winner as #defines, for C, C++ or Fortran
    Header(header::Args),
    /// Fails if results are invalid, a kernel changed since tuning, or some shapes are not covered
    Check(check::Args),
    /// Says which plan a table gives a shape, and why
    Explain(explain::Args),
    /// Takes what live tuners found into results
    Merge(merge::Args),
    /// Checks and times saved plans again on this machine
    Verify(verify::Args),
    /// Makes results from timings taken elsewhere, or a spec from a T1 problem
    Import(import::Args),
    /// Writes the kept plans as CSV or T4
    Export(export::Args),
    /// Runs the search on a recorded space
    Replay(replay::Args),
    /// Prints the identity of a GPU, and fails if there is none
    Device(device::Args),
}

fn main() -> ExitCode {
    pretune_tuner::serve_if_worker();
    let outcome = match Command::parse() {
        Command::Tune(args) => tune::run(args),
        Command::List(args) => list::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Gen(args) => generate::run(&args),
        Command::Header(args) => header::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Merge(args) => merge::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Import(args) => import::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Device(args) => device::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        output::say(format_args!("error: {error}"));
        signals::exit_code().unwrap_or(ExitCode::FAILURE)
    })
}
