//! `pretune experts`, which tunes a server's kernel for a model's experts, and writes the file that the server loads.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use pretune::Type;
use pretune_schema::{Results, write_file};
use pretune_tuner::draft::experts::{self, Installed, Layer, Server, Split};

use super::tune::{self, TuneArgs};
use crate::CommandResult;
use crate::output::say;
use crate::setup::init::dtype;

/// The flags of `tune` that apply unless others are given. A server takes the nearest batch size, so nothing is predicted.
const USUAL_FLAGS: [&str; 4] = ["--budget", "160", "--predict", "exact"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pretune experts Qwen3-30B-A3B/config.json --server sglang -o tuned
  pretune experts config.json --server vllm --tensor-parallel 2 -- --budget 400")]
pub struct ExpertsArgs {
    /// The model's config.json
    config: PathBuf,
    /// The server, whose package must be installed
    #[arg(long, value_enum, ignore_case = true)]
    server: ServerFlag,
    /// The folder for the server's file. The spec and the results go into `pretune` within it
    #[arg(short, long, value_name = "FOLDER", default_value = "experts")]
    output: PathBuf,
    /// The numbers of tokens in a step, separated by commas [default: the servers' own 18, from 1 to 4096]
    #[arg(long, visible_alias = "batch", value_name = "LIST", value_delimiter = ',')]
    tokens: Option<Vec<NonZeroUsize>>,
    /// How many GPUs share each expert
    #[arg(long, visible_alias = "tp", value_name = "N", default_value = "1")]
    tensor_parallel: NonZeroUsize,
    /// The type of the weights: bf16 or f16 [default: the config's, or else bf16]
    #[arg(long, value_name = "TYPE", value_parser = dtype)]
    dtype: Option<Type>,
    /// Count the shared experts among the routed ones, as SGLang does for DeepSeek-V3
    #[arg(long)]
    fuse_shared: bool,
    /// Flags of `pretune tune` [default: --budget 160 --predict exact]
    #[arg(last = true, value_name = "TUNE FLAGS")]
    flags: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ServerFlag {
    Sglang,
    Vllm,
}

#[derive(Parser)]
#[command(name = "pretune tune", no_binary_name = true, args_override_self = true)]
struct TuneCommand {
    #[command(flatten)]
    args: TuneArgs,
}

fn write(path: &Path, text: &str) -> CommandResult {
    let written =
        fs::create_dir_all(path.with_file_name("")).and_then(|()| write_file(path, text.as_bytes()));
    Ok(written.map_err(|error| format!("{}: {error}", path.display()))?)
}

pub fn run(args: &ExpertsArgs) -> CommandResult<ExitCode> {
    let split =
        Split { tensor_parallel: args.tensor_parallel, of: args.dtype, fuses_shared: args.fuse_shared };
    let server = if matches!(args.server, ServerFlag::Sglang) { Server::Sglang } else { Server::Vllm };
    let (layer, installed) = (Layer::read(&args.config, split)?, Installed::find(server)?);
    let tokens = args
        .tokens
        .as_ref()
        .map_or(experts::USUAL_TOKENS.into(), |list| Vec::from_iter(list.iter().map(|it| it.get())));

    let own = args.output.join("pretune");
    let spec = own.join(installed.op_name(&layer) + ".ron");
    let flags = USUAL_FLAGS.into_iter().chain(args.flags.iter().map(String::as_str)).chain(["--"]);
    let tuning = TuneCommand::parse_from(flags.map(Path::new).chain([&*spec])).args;
    write(&own.join(experts::KERNELS.0), experts::KERNELS.1)?;
    write(&spec, &installed.spec(&layer, &tokens))?;
    let status = tune::run(&tuning)?;
    if status != ExitCode::SUCCESS || tuning.require_a_whole_run().is_err() {
        return Ok(status);
    }

    let (path, results) = (tuning.results(), Results::load(&tuning.results())?);
    for section in results.devices.iter().filter(|section| section.staleness(&path, &results.op).is_empty()) {
        let (name, text) = (
            server.file(&layer, &section.name, &installed.triton_version),
            experts::settings_json(&section.entries),
        );
        // A copy of what was last written tells such a file from one of the user's.
        let (file, copy) = (args.output.join(&name), own.join("written").join(&name));
        if fs::read(&file).is_ok_and(|old| old != text.as_bytes() && fs::read(&copy).ok() != Some(old)) {
            let help = "help: move it away and run this command again, which tunes nothing twice";
            return Err(
                format!("{} has settings that pretune did not write\n  {help}", file.display()).into()
            );
        }
        write(&file, &text).and_then(|()| write(&copy, &text))?;
        say!(
            "Wrote {}. Start the server with {}={}.",
            file.display(),
            server.variable(),
            args.output.display()
        );
    }
    Ok(ExitCode::SUCCESS)
}
