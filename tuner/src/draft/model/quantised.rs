//! Tells whether a model's checkpoint is quantised, and to which kind of FP8 if so. Its config still names a type such as
//! bf16, but that is the type of the activations and of the layers that were left as they are.

use std::path::Path;

use pretune::library::Scales;
use serde_json::Value;

use super::excluded::Excluded;
use crate::draft::read_input;

/// The fields in which transformers, older compressed-tensors and MLX describe a quantisation.
const FIELDS: [&str; 3] = ["quantization_config", "compression_config", "quantization"];
/// The files in which NVIDIA's ModelOpt, AutoGPTQ and AutoAWQ describe one.
const FILES: [&str; 3] = ["hf_quant_config.json", "quantize_config.json", "quant_config.json"];

/// What shows that a checkpoint is quantised.
pub struct Evidence {
    /// The config's field, or the file beside it.
    pub source: &'static str,
    /// The field's value, or what the file says of the quantisation.
    description: Value,
}

impl Evidence {
    /// Returns the method's name, such as `awq`, if it is given.
    pub fn method(&self) -> Option<&str> {
        let it = &self.description;
        it["quant_algo"].as_str().or(it["quant_method"].as_str()).or(it.as_str())
    }

    /// Returns how the layers are multiplied, if they are in a kind of FP8 that `Matmul` has.
    pub fn fp8(&self) -> Option<Fp8> {
        fp8(&self.method()?.to_lowercase(), &self.description)
    }

    pub fn excluded(&self) -> Excluded {
        Excluded::new(&self.description)
    }
}

/// Products whose weights are E4M3.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fp8 {
    pub scales: Scales,
    /// Whether the activations are quantised too.
    pub has_activations: bool,
}

fn in_blocks(size: &Value) -> Option<Scales> {
    (*size == serde_json::json!([128, 128])).then_some(Scales::Blocks)
}

/// Reads one of the `config_groups` of compressed-tensors.
fn compressed_group(group: &Value) -> Option<Fp8> {
    let (weights, inputs) = (&group["weights"], &group["input_activations"]);
    let is_fp8 = |it: &Value| it["type"] == "float" && it["num_bits"] == 8;
    let has_activations = !inputs.is_null();
    let scales = match (weights["strategy"].as_str()?, inputs["strategy"].as_str()) {
        ("tensor", None | Some("tensor")) => Scales::Tensor,
        // Servers repeat a single scale if the other operand has one for each row.
        ("tensor" | "channel", None | Some("tensor" | "token")) => Scales::Rows,
        ("block", None) => in_blocks(&weights["block_structure"])?,
        ("block", Some("group")) if inputs["group_size"] == 128 => in_blocks(&weights["block_structure"])?,
        _ => return None,
    };
    (is_fp8(weights) && (!has_activations || is_fp8(inputs))).then_some(Fp8 { scales, has_activations })
}

/// Reads the description of a quantisation, in the forms of transformers, compressed-tensors and ModelOpt.
fn fp8(method: &str, it: &Value) -> Option<Fp8> {
    let both = |scales| Some(Fp8 { scales, has_activations: true });
    match method {
        "fp8" if it["fmt"].as_str().is_some_and(|format| format != "e4m3") => None,
        // Servers scale dynamic activations token by token, and repeat the weights' scale to match.
        "fp8" if it["weight_block_size"].is_null() && it["activation_scheme"] == "dynamic" => {
            both(Scales::Rows)
        }
        "fp8" if it["weight_block_size"].is_null() => both(Scales::Tensor),
        "fp8" => both(in_blocks(&it["weight_block_size"])?),
        "fbgemm_fp8" | "fp8_per_channel_per_token" => both(Scales::Rows),
        "compressed-tensors" => {
            let mut groups = it["config_groups"].as_object()?.values().map(compressed_group);
            let first = groups.next()?;
            first.filter(|_| groups.all(|other| other == first))
        }
        _ => None,
    }
}

fn in_config(config: &Value) -> Option<Evidence> {
    let is_set = |value: &Value| value.as_object().map_or(value.is_string(), |it| !it.is_empty());
    // compressed-tensors may quantise nothing but attention's cache.
    let has_no_layers =
        |value: &Value| value["kv_cache_scheme"].is_object() && !is_set(&value["config_groups"]);
    let own = FIELDS.into_iter().find(|field| is_set(&config[field]) && !has_no_layers(&config[field]));
    let own = own.map(|source| Evidence { source, description: config[source].clone() });
    own.or_else(|| config.as_object()?.values().find_map(in_config))
}

/// Looks in a config, in those nested in it, and beside its file.
pub fn evidence(path: &Path, config: &Value) -> Option<Evidence> {
    let beside = || {
        let source = FILES.into_iter().find(|file| path.with_file_name(file).symlink_metadata().is_ok())?;
        let text = read_input(&path.with_file_name(source)).unwrap_or_default();
        let mut whole: Value = serde_json::from_str(&text).unwrap_or_default();
        let description = whole.get_mut("quantization").map(Value::take).unwrap_or_default();
        // ModelOpt too may quantise nothing but attention's cache.
        let has_no_layers =
            description["kv_cache_quant_algo"].is_string() && description["quant_algo"].is_null();
        (!has_no_layers).then_some(Evidence { source, description })
    };
    in_config(config).or_else(beside)
}
