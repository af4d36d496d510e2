//! Drafts the op for a layer of experts as vLLM or SGLang runs it, with that server's own Triton kernel.
//!
//! The op is a chain: the rows are sorted by expert, and then go through the gate and up product, the activation and the
//! down product. A server uses one configuration for both products, so they share their parameters.

mod layer;
mod server;

use pretune_schema::in_cpp;
use pretune_schema::spec::triton::{TritonKernel, TritonParam};
use pretune_tuner_core::{AN_H100, Description, Error, KernelLocation, Python, Request, Result};

pub use self::layer::{Layer, Split};
pub use self::server::{Server, settings_json};
use super::string_list;

/// The name and the text of the CUDA file that the spec needs beside it.
pub const KERNELS: (&str, &str) = ("experts.cu", include_str!("experts.cu"));
/// The batch sizes that both servers' own files have.
pub const USUAL_TOKENS: [usize; 18] =
    [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096];

const ENTRY: &str = "fused_moe_kernel";

/// A server's kernel, as it is installed.
pub struct Installed {
    server: Server,
    file: &'static str,
    kernel: TritonKernel,
    /// The version of Triton that is installed beside the server.
    pub triton_version: String,
}

/// One of the layer's two products.
#[derive(Clone, Copy)]
struct Product {
    weights: &'static str,
    outputs: u64,
    inputs: u64,
    /// The number of rows that share each row of the input.
    repeats: u64,
    is_weighted: bool,
}

impl Installed {
    /// Loads a server's kernel.
    ///
    /// # Errors
    /// If the server or Triton is not installed, or the kernel is in none of its known places.
    pub fn find(server: Server) -> Result<Self> {
        let (python, mut why) = (Python::open(None, &Default::default())?, String::new());
        for &file in server.kernel_files() {
            let (package, entry) = (Some(server.package().into()), Some(ENTRY.into()));
            let kernel = &KernelLocation { file: file.into(), package, entry, ..KernelLocation::default() };
            match python.ask(&Request::Describe { kernel, arch: AN_H100.arch() as u32 })? {
                Ok(Description { kernel, .. }) => {
                    return Ok(Self { server, file, kernel, triton_version: python.version.number().into() });
                }
                // A missing file says the least, since only one of them should exist.
                Err(rejection) if why.is_empty() || why.starts_with("there is no file") => {
                    why = rejection.detail
                }
                Err(_) => {}
            }
        }
        let help = format!(
            "run `pip install --no-deps {}`, or set PRETUNE_PYTHON to the server's interpreter",
            server.package()
        );
        Err(Error::Setup(format!("`{ENTRY}` cannot be loaded: {why}\n  help: {help}")))
    }

    /// Returns a name for the op. It has all that the tuned settings depend on, except for the GPU.
    pub fn op_name(&self, Layer { experts, top_k, hidden, inner, of }: &Layer) -> String {
        let (server, triton) =
            (self.server.package(), self.triton_version.replace(|c: char| !c.is_alphanumeric(), "_"));
        format!("{server}_{top_k}_of_{experts}_experts_{hidden}x{inner}_{of:?}_triton_{triton}")
            .to_lowercase()
    }

    /// Returns the condition under which the server does not sort the rows.
    fn is_unsorted(&self, layer: &Layer) -> String {
        let may_be = self.kernel.params.iter().any(|param| *param.name == *"naive_block_assignment");
        if may_be { format!("4 * tokens * {} <= {}", layer.top_k, layer.experts) } else { "False".into() }
    }

    /// Returns what the server passes for a parameter in a layer with no bias and no scales, unless that is a tuned value
    /// or the parameter's default. A wrong guess for a parameter that is new cannot pass the check against the reference.
    fn value(&self, param: &TritonParam, layer: &Layer, product: &Product) -> Option<String> {
        let (Product { outputs, inputs, .. }, rows) = (*product, format!("tokens * {}", layer.top_k));
        Some(match param.name.as_str() {
            "BLOCK_SIZE_M" | "BLOCK_SIZE_N" | "BLOCK_SIZE_K" | "GROUP_SIZE_M" => return None,
            "a_ptr" => "from".into(),
            "b_ptr" => product.weights.into(),
            "c_ptr" => "to".into(),
            "topk_weights_ptr" => "pick_weights".into(),
            "sorted_token_ids_ptr" => "sorted".into(),
            "expert_ids_ptr" => "expert_of_block".into(),
            "num_tokens_post_padded_ptr" => "padded_rows".into(),
            "N" | "stride_cm" => outputs.to_string(),
            "K" | "stride_am" | "stride_bn" => inputs.to_string(),
            "stride_be" => (outputs * inputs).to_string(),
            "stride_ak" | "stride_bk" | "stride_cn" | "SPLIT_K" => "1".into(),
            "EM" => self.padded_rows(layer),
            "num_valid_tokens" => rows,
            "top_k" => product.repeats.to_string(),
            "ROUTER_TOPK" => layer.top_k.to_string(),
            "MUL_ROUTED_WEIGHT" => if product.is_weighted { "True" } else { "False" }.into(),
            "compute_type" => format!("'{:?}'", layer.of).to_lowercase(),
            "even_Ks" => format!("{inputs} % BLOCK_SIZE_K == 0"),
            "naive_block_assignment" => self.is_unsorted(layer),
            _ if param.has_default => return None,
            name if name.ends_with("_ptr") || name.ends_with("_desc") => "None".into(),
            name if name.starts_with("stride_") || name.starts_with("group_") => "0".into(),
            _ => "False".into(),
        })
    }

    fn padded_rows(&self, layer: &Layer) -> String {
        let rows = format!("tokens * {}", layer.top_k);
        match (self.server.padded_rows(&rows, layer.experts), self.is_unsorted(layer)) {
            (sorted, never) if never == "False" => sorted,
            (sorted, is_unsorted) => format!("({rows} * BLOCK_SIZE_M if {is_unsorted} else {sorted})"),
        }
    }

    /// Writes the launch of one product.
    fn launch(&self, layer: &Layer, product: &Product) -> String {
        let pair = |param: &TritonParam| {
            Some(format!("{:?}: {:?}", param.name.as_str(), self.value(param, layer, product)?))
        };
        let pairs = Vec::from_iter(self.kernel.params.iter().filter_map(pair));
        let (package, file, padded_rows) = (self.server.package(), self.file, self.padded_rows(layer));
        let lines = [
            format!("package: {package:?}, file: {file:?}, entry: {ENTRY:?}, args: [],"),
            format!(
                "grid: [\"ceil_div({padded_rows}, BLOCK_SIZE_M) * ceil_div({}, BLOCK_SIZE_N)\"],",
                product.outputs
            ),
            "// These only bound indices, and without their hints all batch sizes share their builds.".into(),
            "do_not_specialise: [\"EM\", \"num_valid_tokens\"],".into(),
            "pass: {".into(),
        ];
        let pairs = pairs.chunks(4).map(|chunk| format!("    {},", chunk.join(", ")));
        let lines = lines.into_iter().chain(pairs).chain(["},".into()]);
        format!("Triton(\n{}{:16})", String::from_iter(lines.map(|line| format!("{:20}{line}\n", ""))), "")
    }

    /// Writes the spec for a layer, at these batch sizes.
    pub fn spec(&self, layer: &Layer, tokens: &[usize]) -> String {
        let Layer { experts, top_k, hidden, inner, of } = *layer;
        let gate_up = Product {
            weights: "gate_up",
            outputs: 2 * inner,
            inputs: hidden,
            repeats: top_k,
            is_weighted: false,
        };
        let down = Product { weights: "down", outputs: hidden, inputs: inner, repeats: 1, is_weighted: true };
        let sizes = [("EXPERTS", experts), ("TOP_K", top_k), ("HIDDEN", hidden), ("INNER", inner)];
        let element = format!("-DELEMENT={}", in_cpp(&format!("{of:?}")));
        let options =
            string_list(sizes.map(|(name, size)| format!("-D{name}={size}")).into_iter().chain([element]));
        format!(
            include_str!("spec.ron.in"),
            name = self.op_name(layer),
            tokens = tokens,
            of = of,
            experts = experts,
            hidden = hidden,
            inner = inner,
            rows = format_args!("tokens * {top_k}"),
            blocks = format_args!("ceil_div({}, BLOCK_SIZE_M)", self.padded_rows(layer)),
            is_unsorted = self.is_unsorted(layer),
            own = format_args!("file: {:?}, options: {options}", KERNELS.0),
            gate_up = self.launch(layer, &gate_up),
            down = self.launch(layer, &down),
        )
    }
}
