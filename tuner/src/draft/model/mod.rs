//! Drafts `Matmul` specs with the matrix products of a Hugging Face model, from its `config.json`.

pub(super) mod config;
mod excluded;
mod layers;
mod quantised;
pub(super) mod types;

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::Path;

use pretune::Type;
use pretune::library::Scales;
use pretune_schema::Diagnostic;

use self::config::{ModelConfig, TypeOrigin};
use self::excluded::Extent;
use self::layers::{Experts, Layer, Model};
use self::quantised::{Evidence, Fp8};
use self::types::{Architecture, BLOCKS, VOCABULARY};
use super::one_line;

/// The number of blocks of a model whose config does not say.
const USUAL_BLOCKS: u64 = 32;

/// How a model is served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Serving {
    /// The numbers of tokens in a step.
    pub tokens: Vec<NonZeroUsize>,
    /// The first and the last of a range of such numbers, in which the tuner is to choose.
    pub range: Option<[NonZeroUsize; 2]>,
    /// How many GPUs share each layer.
    pub tensor_parallel: NonZeroUsize,
    /// The vocabulary is padded to a multiple of this before it is split among the GPUs.
    pub vocabulary_multiple: NonZeroUsize,
    /// The type of the weights, if it differs from the config's. A model that is quantised to anything but FP8 needs it.
    pub of: Option<Type>,
    /// Whether projections of the same input are fused into one product, as in most servers.
    pub fused: bool,
}

impl Default for Serving {
    fn default() -> Self {
        let tokens = Vec::from_iter([1, 16, 256].into_iter().filter_map(NonZeroUsize::new));
        let (one, range) = (NonZeroUsize::MIN, Some([tokens[0], tokens[2]]));
        Self { tokens, range, tensor_parallel: one, vocabulary_multiple: one, of: None, fused: true }
    }
}

/// One of the specs for a model.
#[derive(Clone, Debug)]
pub struct ModelSpec {
    /// What follows the model's name in the names of this op and of its file. It is empty for the dense layers.
    pub suffix: &'static str,
    /// The spec's text.
    pub text: String,
}

/// Writes the fields `shapes` and `ranges`, with a line for each shape of weights. Each token is `repeats` rows.
fn shapes(layers: &[Layer], serving: &Serving, repeats: u64) -> String {
    let (mut lines, shape) = (String::new(), |layer: &Layer| (layer.outputs, layer.inputs));
    for (index, layer) in layers.iter().enumerate() {
        if layers[..index].iter().all(|earlier| shape(earlier) != shape(layer)) {
            let alike = layers.iter().filter(|other| shape(other) == shape(layer));
            let ((n, k), names) = (shape(layer), Vec::from_iter(alike.map(|it| it.name.as_str())));
            let rows = serving.tokens.iter().map(|tokens| repeats.saturating_mul(tokens.get() as u64));
            let keys = Vec::from_iter(rows.map(|m| format!("[{m}, {n}, {k}],")));
            _ = writeln!(lines, "        // {}\n        {}", names.join("; "), keys.join(" "));
        }
    }
    let range = serving.range.map(|range| {
        let rows = range.map(|tokens| repeats.saturating_mul(tokens.get() as u64));
        format!("    // Each shape stands for all of these, and the tuner chooses which to search.\n    ranges: {{\"m\": {rows:?}}},\n")
    });
    format!("    shapes: List([\n{lines}    ]),\n{}", range.unwrap_or_default())
}

/// Returns lines of comment on what the config does not state.
fn assumptions(model: &Model<'_>, serving: &Serving) -> Result<String, Diagnostic> {
    let mut lines = String::new();
    if model.of_type.architecture == Architecture::Gpt2 {
        lines += "\n// GPT-2 saves its layers as [k, n], so transpose them when they are loaded.";
    }
    let absent = model.of_type.defaults.iter().filter(|(field, _)| !model.config.is_given(field));
    let absent = Vec::from_iter(absent.map(|(field, size)| format!("{field} = {size}"))).join(", ");
    if !absent.is_empty() {
        _ = write!(lines, "\n// Absent from the config, and so as in transformers: {absent}.");
    }
    let is_cut = serving.tensor_parallel.get() > 1 || serving.vocabulary_multiple.get() > 1;
    if is_cut && model.has_logits() {
        let (size, padded) = (model.config.size(VOCABULARY)?, model.padded_vocabulary()?);
        let how = if padded == size { "is not padded".into() } else { format!("is padded to {padded}") };
        _ = write!(
            lines,
            "\n// The vocabulary of {size} {how} before it is split. `--pad-vocab 64` pads it as vLLM does."
        );
    }
    Ok(lines)
}

/// Returns a line of comment on the layers that have a bias, if any do.
fn bias_note(model: &Model<'_>) -> String {
    let fields = model.config.fields();
    let which = match model.of_type.architecture {
        Architecture::Gpt2 | Architecture::Bert | Architecture::Phi => "The model's layers",
        _ if model.of_type.name.starts_with("qwen2") => "Queries, keys and values",
        _ if fields["attention_bias"] == true || fields["mlp_bias"] == true => "Some layers",
        _ => return String::new(),
    };
    format!("    // {which} have a bias. With `bias: true` each product adds one.\n")
}

/// Returns the fields that give a product's types. `of` is the model's own type, and `origin` says how that is known.
fn type_fields(of: Type, origin: &TypeOrigin, fp8: Option<Fp8>) -> String {
    let why = match origin {
        TypeOrigin::Asked => "",
        TypeOrigin::AskedForQuantised => {
            " // CHECK: the checkpoint is quantised, and these products are not."
        }
        TypeOrigin::Config => " // As the config has it.",
        TypeOrigin::Assumed => " // The config names no type for these products.",
    };
    match fp8 {
        None => format!("    of: {of:?},{why}\n"),
        Some(Fp8 { scales, has_activations: true }) => {
            format!("    of: F8E4m3,\n    out: {of:?},{why}\n    scales: {scales:?},\n")
        }
        Some(Fp8 { scales, .. }) => {
            format!("    of: {of:?},{why}\n    b_of: F8E4m3,\n    scales: {scales:?},\n")
        }
    }
}

/// Some layers of a model, by their precision. One that is in 16 bits in only some of the model's blocks is in both lists.
#[derive(Default)]
struct ByPrecision {
    /// The layers in FP8, or all of them if there are none such.
    main: Vec<Layer>,
    /// How those are quantised.
    fp8: Option<Fp8>,
    unquantised: Vec<Layer>,
}

impl ByPrecision {
    fn new(layers: Vec<Layer>, fp8: Option<Fp8>, in_16_bits: impl Fn(&Layer) -> Extent) -> Self {
        // Projections of different precisions cannot be fused.
        let unfused =
            |layer: Layer| match layer.parts.iter().all(|part| in_16_bits(part) == in_16_bits(&layer)) {
                true => vec![layer],
                false => layer.parts,
            };
        let mut it = Self { fp8, ..Self::default() };
        for layer in layers.into_iter().flat_map(unfused) {
            let extent = in_16_bits(&layer);
            it.unquantised.extend((extent != Extent::Nowhere).then(|| layer.clone()));
            it.main.extend((extent != Extent::Everywhere).then_some(layer));
        }
        if it.main.is_empty() { Self { main: it.unquantised, ..Self::default() } } else { it }
    }
}

/// Drafts the specs for the model whose config is at `path`: one for its dense layers, one for any experts, and for a
/// checkpoint in FP8 one more for those of each that are not quantised. `name` becomes the first op's name.
///
/// # Errors
/// If the file is not the config of a known model, if its layers cannot be split evenly among the GPUs, or if the
/// model is quantised to anything but FP8 and `serving` names no type.
pub fn from_model(path: &Path, name: &str, serving: &Serving) -> Result<Vec<ModelSpec>, Diagnostic> {
    let config = ModelConfig::read(path)?;
    let evidence = config.quantisation().filter(|_| serving.of.is_none());
    let fp8 = evidence.as_ref().and_then(Evidence::fp8);
    let model = Model::new(&config, serving, fp8.is_some_and(|it| it.scales.has_blocks()))?;
    let help = "only FP8 with a scale for each tensor, row or block of 128 × 128 is drafted; if your server converts the \
                weights to bf16, f16 or f32, name that type with `--dtype`, and otherwise draft the server's own kernel with \
                `pretune init KERNEL`";
    let (of, origin) = match fp8 {
        // Servers run the rest of a checkpoint in FP8 in 16 bits, even if its config names f32 or FP8.
        Some(_) => config
            .named_type(help)
            .ok()
            .filter(|(of, _)| of.size() == 2)
            .unwrap_or((Type::Bf16, TypeOrigin::Assumed)),
        None => config.product_type(serving.of, help)?,
    };
    let (excluded, blocks) = (
        evidence.map(|it| it.excluded()).unwrap_or_default(),
        config.optional(BLOCKS)?.unwrap_or(USUAL_BLOCKS),
    );
    let in_16_bits = |layer: &Layer| match fp8 {
        None => Extent::Nowhere,
        Some(_) if layer.modules.is_empty() => Extent::Everywhere,
        Some(_) => excluded.extent(&layer.modules, blocks),
    };
    let gpus = serving.tensor_parallel;
    let subject = format!(
        "a {} model{}, drafted from {}",
        model.of_type.name,
        if gpus.get() > 1 { format!(", on one of {gpus} GPUs") } else { String::new() },
        one_line(&path.file_name().unwrap_or_default().to_string_lossy()),
    );
    let spec = |suffix, comment: String, fp8, fields: &str, layers: &[Layer], repeats| {
        let shapes = shapes(layers, serving, repeats);
        let (name, types) = (format!("{name}{suffix}"), type_fields(of, &origin, fp8));
        ModelSpec {
            suffix,
            text: format!("{comment}\nMatmul(\n    name: {name:?},\n{types}{fields}{shapes})\n"),
        }
    };

    let dense = ByPrecision::new(model.dense_layers()?, fp8, in_16_bits);
    let mut comment = format!(
        "// The linear layers of {subject}.\n\
         // Each is out[m, n] = a[m, k] · b[n, k]ᵀ, where m counts the tokens of a step.{}",
        assumptions(&model, serving)?
    );
    if let Some(entry) = excluded.unread().filter(|_| fp8.is_some()) {
        _ = write!(
            comment,
            "\n// CHECK: `{}` is not understood, so some layers that are drafted in FP8 may not be.",
            one_line(entry)
        );
    }
    if dense.fp8.is_some_and(|it| it.scales == Scales::Tensor)
        && dense.main.iter().any(|it| !it.parts.is_empty())
    {
        comment += "\n// Each projection of a fused layer has a scale of its own. Quantise them again to the largest, or write\n\
                    // `scales: Rows` and repeat each scale for its rows of weights.";
    }
    let mut specs = vec![spec("", comment, dense.fp8, &bias_note(&model), &dense.main, 1)];
    if let Some(Experts { count, top_k, layers }) = model.experts()? {
        let rows = format!(
            "// Each token picks {top_k} of them, so m is {top_k} times the tokens of a step. The rows are sorted by expert."
        );
        let (mut experts, mut comment) =
            (ByPrecision::new(layers, fp8, in_16_bits), format!("// The experts of {subject}.\n{rows}"));
        if let Some(it) = experts.fp8.as_mut().filter(|it| it.scales == Scales::Tensor) {
            it.scales = Scales::Rows;
            comment += "\n// Each projection of each expert has one scale. Repeat it for that projection's rows of weights, and repeat\n\
                        // any scale of the activations for each of their rows.";
        }
        // The bundled kernels for groups need tensor cores, which take no f32.
        let counts = if of == Type::F32 { "" } else { "    counts: Device,\n" };
        let fields = format!("    groups: {count},\n{counts}");
        specs.push(spec("_experts", comment, experts.fp8, &fields, &experts.main, top_k));
        if !experts.unquantised.is_empty() {
            let comment = format!("// The experts that are not quantised in {subject}.\n{rows}");
            specs.push(spec("_experts_unquantised", comment, None, &fields, &experts.unquantised, top_k));
        }
    }
    if !dense.unquantised.is_empty() {
        let comment = format!("// The layers that are not quantised in {subject}.");
        specs.push(spec("_unquantised", comment, None, "", &dense.unquantised, 1));
    }
    Ok(specs)
}
