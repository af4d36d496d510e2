//! `pretune init`, which drafts specs from a CUDA or Triton kernel, a model's config or logs of calls.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use pretune::Type;
use pretune_schema::Spec;
use pretune_tuner::draft::{self, InputKind, KernelOptions, ModelSpec, Recording, Serving};

use crate::CommandResult;
use crate::output::{self, say};
use crate::recording::drafting::{self, SelectionFlags, USUAL_FOLDER};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pretune init softmax.cu
  pretune init kernels.py --entry softmax
  pretune init Llama-3-8B/config.json --tokens 1-64,2048 --tensor-parallel 2 -o llama.ron
  pretune init calls.*.log -o products")]
pub struct InitArgs {
    /// A CUDA or Triton file, a model's config.json, or any number of cuBLASLt's logs and TunableOp's CSV files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The spec to write, which must be new, or for calls a folder [default: beside a kernel and named after it,
    /// model.ron, or products]
    #[arg(short, long, value_name = "SPEC.ron|FOLDER")]
    output: Option<PathBuf>,
    /// The kernel, if the file has several
    #[arg(long, value_name = "NAME", help_heading = "For a kernel")]
    entry: Option<String>,
    /// A folder of your own headers or Python modules, besides the kernel's; repeat it for each
    #[arg(short = 'I', long, value_name = "FOLDER", help_heading = "For a kernel")]
    include: Vec<PathBuf>,
    /// For CUDA, a macro to define or a parameter's default; repeat it for each
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]", help_heading = "For a kernel")]
    define: Vec<String>,
    /// The numbers of tokens in a step, separated by commas: the batch size, times the sequence length for an
    /// encoder or a prompt. One item may be a range [default: 1-256]
    #[arg(
        long,
        visible_alias = "batch",
        value_name = "LIST",
        value_delimiter = ',',
        value_parser = tokens,
        help_heading = "For a model"
    )]
    tokens: Option<Vec<[NonZeroUsize; 2]>>,
    /// How many GPUs share each layer [default: 1]
    #[arg(long, visible_alias = "tp", value_name = "N", help_heading = "For a model")]
    tensor_parallel: Option<NonZeroUsize>,
    /// Pad the vocabulary to a multiple of this before it is split; vLLM pads to 64 [default: 1]
    #[arg(long, value_name = "N", help_heading = "For a model")]
    pad_vocab: Option<NonZeroUsize>,
    /// The type of the weights: bf16, f16 or f32. A model that is quantised, but not to FP8, needs it [default: the config's, or else bf16]
    #[arg(long, value_name = "TYPE", value_parser = dtype, help_heading = "For a model")]
    dtype: Option<Type>,
    /// Use separate products for queries, keys and values, and for the gate and up projections
    #[arg(long, help_heading = "For a model")]
    unfused: bool,
    #[command(flatten)]
    selecting: SelectionFlags,
}

/// Parses an item of `--tokens` into its first and its last number.
fn tokens(text: &str) -> Result<[NonZeroUsize; 2], &'static str> {
    let (first, last) = text.split_once('-').or(text.split_once("..")).unwrap_or((text, text));
    let ends = first.trim().parse().ok().zip(last.trim().parse().ok()).filter(|(first, last)| first <= last);
    ends.map(Into::into).ok_or("write a number from 1 up, or a range such as 1-256")
}

pub fn dtype(word: &str) -> Result<Type, &'static str> {
    draft::weights_type(word).ok_or("write bf16, f16 or f32")
}

/// Returns the kind of the files. Only calls may come in several, of which some may be empty.
fn kind_of(files: &[PathBuf]) -> CommandResult<InputKind> {
    if let [file] = files {
        return Ok(draft::input_kind(file)?);
    }
    for file in files.iter().filter(|file| !file.metadata().is_ok_and(|it| it.is_file() && it.len() == 0)) {
        if draft::input_kind(file)? != InputKind::Calls {
            let help = "help: only logs can be read together; draft from a kernel or a config by itself";
            return Err(format!("{} has no calls of cuBLASLt or TunableOp\n  {help}", file.display()).into());
        }
    }
    Ok(InputKind::Calls)
}

fn require_fitting_flags(args: &InitArgs, kind: InputKind) -> Result<(), String> {
    let has_model_flags = args.tokens.is_some()
        || args.tensor_parallel.is_some()
        || args.pad_vocab.is_some()
        || args.dtype.is_some()
        || args.unfused;
    let has_kernel_flags = args.entry.is_some() || !args.include.is_empty();
    let given = [
        (&[InputKind::Model][..], has_model_flags),
        (&[InputKind::Kernel, InputKind::Triton], has_kernel_flags),
        (&[InputKind::Kernel], !args.define.is_empty()),
        (&[InputKind::Calls], args.selecting.is_given()),
    ];
    if given.iter().any(|&(meant_for, is_given)| is_given && !meant_for.contains(&kind)) {
        let help = "help: `--entry` and `-I` are for a kernel, `-D` is for CUDA, `--most` and `--attention` are for \
                    logs, and the other flags are for a model's config";
        return Err(format!("a flag does not apply to {}\n  {help}", args.files[0].display()));
    }
    Ok(())
}

pub fn run(args: &InitArgs) -> CommandResult {
    let kind = kind_of(&args.files)?;
    require_fitting_flags(args, kind)?;
    match kind {
        InputKind::Calls => draft_folder(args),
        InputKind::Kernel | InputKind::Triton | InputKind::Model => draft_spec(args, &args.files[0], kind),
    }
}

fn draft_folder(args: &InitArgs) -> CommandResult {
    let (folder, mut recording) =
        (args.output.as_deref().unwrap_or(Path::new(USUAL_FOLDER)), Recording::default());
    drafting::require_folder(folder)?;
    for file in &args.files {
        if !recording.read_file(file)? {
            say!("warning: {} is cut short, and was read as far as it goes", file.display());
        }
    }
    if recording.calls == 0 {
        let place =
            if let [file] = &args.files[..] { file.display().to_string() } else { "the files".into() };
        let help = match () {
            () if recording.damaged > 0 => {
                "its lines are cut short or garbled; copy the log again, without wrapping"
            }
            () if recording.has_library_lines => {
                "calls are logged at the level Trace; set CUBLASLT_LOG_MASK=2"
            }
            () => {
                "run the program under `pretune record`, or with CUBLASLT_LOG_MASK=2 and CUBLASLT_LOG_FILE set"
            }
        };
        return Err(format!("there is no call of a matrix product in {place}\n  help: {help}").into());
    }
    drafting::draft(&recording, folder, &args.selecting, None)
}

fn draft_spec(args: &InitArgs, file: &Path, kind: InputKind) -> CommandResult {
    let is_a_model = kind == InputKind::Model;
    let usual = if is_a_model { "model.ron".into() } else { file.with_extension("ron") };
    let spec = args.output.clone().unwrap_or(usual);
    output::require_new(&spec)?;
    if spec.to_string_lossy().ends_with(pretune_schema::results::SUFFIX) {
        let help = "help: give `-o` a name such as op.ron";
        return Err(format!("{} is a name for results\n  {help}", spec.display()).into());
    }
    let drafts = if is_a_model {
        let mut serving = Serving::default();
        if let Some(items) = &args.tokens {
            let mut ranges = items.iter().copied().filter(|[first, last]| first < last);
            (serving.tokens, serving.range) =
                (items.iter().map(|[first, _]| *first).collect(), ranges.next());
            if ranges.next().is_some() {
                return Err(
                    "`--tokens` has several ranges\n  help: give one, and list any other numbers".into()
                );
            }
        }
        serving.tensor_parallel = args.tensor_parallel.unwrap_or(serving.tensor_parallel);
        serving.vocabulary_multiple = args.pad_vocab.unwrap_or(serving.vocabulary_multiple);
        (serving.of, serving.fused) = (args.dtype, !args.unfused);
        let stem = spec.file_stem().unwrap_or_default().to_string_lossy();
        let place = |ModelSpec { suffix, text }| match suffix {
            "" => (spec.clone(), text),
            _ => (spec.with_file_name(format!("{stem}{suffix}.ron")), text),
        };
        draft::from_model(file, &pretune_tuner_core::op_name(&stem), &serving)?
            .into_iter()
            .map(place)
            .collect()
    } else {
        let mut options = KernelOptions::default();
        (options.entry, options.include) = (args.entry.clone(), args.include.clone());
        options.defines = args.define.clone();
        let from = if kind == InputKind::Triton { draft::from_triton } else { draft::from_kernel };
        vec![(spec.clone(), from(file, &spec, &options)?)]
    };
    drafts.iter().try_for_each(|(spec, _)| output::require_new(spec))?;
    for (spec, text) in drafts {
        output::deliver(Some(&spec), text.as_bytes())?;
        let (loaded, spec) = (Spec::load(&spec), spec.display());
        match loaded {
            Ok(drafted) => {
                let look = if is_a_model { "Look it over" } else { "Look over each CHECK" };
                let keys = match drafted.ranges.len() {
                    0 => output::count(drafted.keys.len(), "key"),
                    ranges => output::count(ranges, "range"),
                };
                say!("Wrote {spec}, with {keys}. {look}, and then run `pretune tune {spec}`.");
            }
            Err(error) => say!("warning: wrote {spec}, which needs mending before it can be tuned\n{error}"),
        }
    }
    Ok(())
}
