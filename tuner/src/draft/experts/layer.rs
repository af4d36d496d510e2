//! Reads the sizes of a model's layer of experts from its `config.json`.

use std::num::NonZeroUsize;
use std::path::Path;

use pretune::Type;
use pretune_schema::Diagnostic;

use crate::draft::model::config::ModelConfig;
use crate::draft::model::types::{EXPERT_INNER, EXPERTS, INNER, SHARED_EXPERTS, TOP_K, WIDTH};

/// The most experts, whose counts must fit a block's shared memory.
const MAX_EXPERTS: u64 = 4096;
const MAX_PICKS: u64 = 64;
const MAX_WIDTH: u64 = 1 << 16;

/// How a layer of experts is served.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    /// How many GPUs share each expert.
    pub tensor_parallel: NonZeroUsize,
    /// The type of the weights, if it differs from the config's. A quantised model needs it.
    pub of: Option<Type>,
    /// Whether the shared experts run with the routed ones, as experts that every token picks.
    pub fuses_shared: bool,
}

/// One GPU's share of a layer of experts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layer {
    /// The number of experts.
    pub experts: u64,
    /// The number of experts that each token picks.
    pub top_k: u64,
    /// The length of a token.
    pub hidden: u64,
    /// The length of an expert's activations.
    pub inner: u64,
    /// The type of the weights and the activations.
    pub of: Type,
}

impl Layer {
    /// Reads a Hugging Face `config.json`.
    ///
    /// # Errors
    /// If it describes no layer of experts in bf16 or f16, or the GPUs cannot share that evenly.
    pub fn read(path: &Path, split: Split) -> Result<Self, Diagnostic> {
        let config = ModelConfig::read(path)?;
        if config.count(EXPERTS)?.is_none() {
            let help = "pass the config.json of a model with a mixture of experts";
            return Err(Diagnostic::new(path, format!("has no `{EXPERTS}`, under any of its names"), help));
        }
        let size = |field: &str, most: u64| match config.size(field)? {
            size if size <= most => Ok(size),
            size => {
                let message =
                    format!("`{}` is {size}, and at most {most} can be tuned", config.spelling(field));
                Err(config.error(field, message, "check the config"))
            }
        };
        let (experts, top_k) = (size(EXPERTS, MAX_EXPERTS)?, size(TOP_K, MAX_PICKS)?);
        let shared = if split.fuses_shared { size(SHARED_EXPERTS, MAX_PICKS)? } else { 0 };
        let field = if config.count(EXPERT_INNER)?.is_some() { EXPERT_INNER } else { INNER };
        let inner = config.share(field, size(field, MAX_WIDTH)?, split.tensor_parallel.get() as u64)?;

        let help = "the server's kernel is tuned only in bf16 or f16; if your server converts the experts, name that type with \
                    `--dtype`; `pretune init` drafts FP8 experts for pretune's own kernels";
        let (of, _) = config.product_type(split.of, help)?;
        if of.size() != 2 {
            return Err(config.error("torch_dtype", "has weights of another type".into(), help));
        }
        Ok(Self {
            experts: experts + shared,
            top_k: top_k + shared,
            hidden: size(WIDTH, MAX_WIDTH)?,
            inner,
            of,
        })
    }
}
