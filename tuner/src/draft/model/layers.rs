//! Works out one GPU's share of a model's linear layers.

use pretune::library::Scales;
use pretune_schema::Diagnostic;

use super::Serving;
use super::config::{MAX_SIZE, ModelConfig};
use super::types::*;

/// One GPU's share of a linear layer.
#[derive(Clone)]
pub struct Layer {
    pub name: String,
    pub outputs: u64,
    pub inputs: u64,
    /// The names that its module may have within a block of the model. It has none if no checkpoint quantises it, as holds for
    /// routers and the logits.
    pub modules: Vec<String>,
    /// The projections that a server fuses into this layer, if the checkpoint keeps them apart.
    pub parts: Vec<Layer>,
}

/// The experts of a layer, of which each token picks some.
pub struct Experts {
    pub count: u64,
    pub top_k: u64,
    /// The layers that each expert has.
    pub layers: Vec<Layer>,
}

/// A model of a known type, as it is served.
pub struct Model<'a> {
    pub config: &'a ModelConfig,
    pub of_type: &'static ModelType,
    serving: &'a Serving,
    width: u64,
    gpus: u64,
    /// Whether blocks of weights share a scale.
    has_blocks: bool,
}

/// Makes a layer whose module is one of `own`, within one of `parents`.
fn layer(name: &str, parents: &[&str], own: &[&str], outputs: u64, inputs: u64) -> Layer {
    let modules = parents.iter().flat_map(|parent| own.iter().map(move |own| format!("{parent}.{own}")));
    Layer { name: name.into(), outputs, inputs, modules: modules.collect(), parts: Vec::new() }
}

fn of_attention(name: &str, module: &str, outputs: u64, inputs: u64) -> Layer {
    layer(name, &["self_attn"], &[module], outputs, inputs)
}

fn unquantised(name: &str, outputs: u64, inputs: u64) -> Layer {
    Layer { name: name.into(), outputs, inputs, modules: Vec::new(), parts: Vec::new() }
}

impl<'a> Model<'a> {
    pub fn new(config: &'a ModelConfig, serving: &'a Serving, has_blocks: bool) -> Result<Self, Diagnostic> {
        let (of_type, gpus) = (config.model_type()?, serving.tensor_parallel.get() as u64);
        Ok(Self { config, of_type, serving, width: config.size(WIDTH)?, gpus, has_blocks })
    }

    fn is(&self, architectures: &[Architecture]) -> bool {
        architectures.contains(&self.of_type.architecture)
    }

    /// Whether checkpoints hold the projections of one input as one matrix.
    fn has_fused_weights(&self) -> bool {
        self.is(&[Architecture::Gpt2, Architecture::Phi3])
    }

    /// Returns projections of one input as they are served: as one layer with this name, or apart.
    fn fuse(&self, name: &str, parts: Vec<Layer>) -> Vec<Layer> {
        let outputs = parts.iter().map(|part| part.outputs).sum();
        let whole = Layer { name: name.into(), outputs, ..parts[0].clone() };
        match self.has_fused_weights() {
            true => vec![whole],
            false if self.serving.fused => vec![Layer { parts, ..whole }],
            false => parts,
        }
    }

    /// Returns a number that only some types of model read. The others ignore the field, even if their config has it.
    fn own_count(&self, field: &str) -> Result<Option<u64>, Diagnostic> {
        self.of_type.default(field).map_or(Ok(None), |_| self.config.count(field))
    }

    fn split(&self, field: &str) -> Result<u64, Diagnostic> {
        self.config.share(field, self.config.size(field)?, self.gpus)
    }

    /// Returns `share`, which is one GPU's part of a side of some weights, unless that cuts a block of scales in two.
    fn in_whole_blocks(&self, field: &str, share: u64) -> Result<u64, Diagnostic> {
        let (gpus, block) = (self.gpus, Scales::BLOCK.unsigned_abs());
        if !self.has_blocks || gpus == 1 || share.is_multiple_of(block) {
            return Ok(share);
        }
        let message = format!(
            "`{}` leaves each of {gpus} GPUs a layer {share} wide, which cuts the checkpoint's blocks of {block}",
            self.config.spelling(field)
        );
        Err(self.config.error(field, message, "give `--tensor-parallel` a smaller number"))
    }

    /// Returns one GPU's share of the width of a feed-forward layer.
    fn inner(&self, field: &str) -> Result<u64, Diagnostic> {
        self.in_whole_blocks(field, self.split(field)?)
    }

    /// Returns the size of a head, and the number of key-value heads.
    fn head_size_and_key_heads(&self) -> Result<(u64, u64), Diagnostic> {
        let (config, heads) = (self.config, self.config.size(HEADS)?);
        let usual_size = (self.width / heads).max(1);
        if self.is(&[Architecture::Gpt2, Architecture::Bert]) {
            return Ok((usual_size, heads));
        }
        let key_heads = config.optional(KEY_HEADS)?.unwrap_or(heads);
        if !heads.is_multiple_of(key_heads) {
            let by_default = if config.is_given(KEY_HEADS) { "" } else { " by default" };
            let message =
                format!("`{KEY_HEADS}` is {key_heads}{by_default}, which does not divide {heads} heads");
            return Err(config.error(KEY_HEADS, message, "set it as the model's own config does"));
        }
        Ok((config.optional(HEAD_SIZE)?.unwrap_or(usual_size), key_heads))
    }

    fn attention(&self) -> Result<Vec<Layer>, Diagnostic> {
        let (head, key_heads) = self.head_size_and_key_heads()?;
        let queries = self.in_whole_blocks(HEADS, head * self.split(HEADS)?)?;
        // If there are fewer key-value heads than GPUs, each GPU gets a copy of one head.
        let keys = match self.gpus.is_multiple_of(key_heads) {
            true => head,
            false => head * self.config.share(KEY_HEADS, key_heads, self.gpus)?,
        };
        let (keys, width) = (self.in_whole_blocks(KEY_HEADS, keys)?, self.width);
        let parts = [("queries", "q_proj", queries), ("keys", "k_proj", keys), ("values", "v_proj", keys)];
        let parts = parts.map(|(name, module, outputs)| {
            of_attention(name, if self.has_fused_weights() { "qkv_proj" } else { module }, outputs, width)
        });
        let mut layers = self.fuse("queries, keys and values", parts.into());
        let output = if self.is(&[Architecture::Phi]) { "dense" } else { "o_proj" };
        layers.push(of_attention("attention's output", output, width, queries));
        Ok(layers)
    }

    /// Every GPU compresses a token in full, and then expands it for its own heads.
    fn latent_attention(&self) -> Result<Vec<Layer>, Diagnostic> {
        let (size, heads, width) = (|field| self.config.size(field), self.split(HEADS)?, self.width);
        let (rank, rotated, unrotated, value) =
            (size(KEY_RANK)?, size(ROTATED)?, size(UNROTATED)?, size(VALUE_SIZE)?);
        let query_rank = self.config.optional(QUERY_RANK)?;
        let keys = of_attention("compressed keys and values", "kv_a_proj_with_mqa", rank + rotated, width);
        let mut layers = match query_rank.map(|it| of_attention("compressed queries", "q_a_proj", it, width))
        {
            Some(queries) => self.fuse("compressed queries, keys and values", vec![queries, keys]),
            None => vec![keys],
        };
        let expansion = if query_rank.is_some() { "q_b_proj" } else { "q_proj" };
        let queries = self.in_whole_blocks(HEADS, heads * (rotated + unrotated))?;
        layers.extend([
            of_attention("queries", expansion, queries, query_rank.unwrap_or(width)),
            of_attention("keys and values", "kv_b_proj", heads * (unrotated + value), rank),
            of_attention("attention's output", "o_proj", width, heads * value),
        ]);
        Ok(layers)
    }

    /// Returns the products of a feed-forward layer. `owner` comes before their names, and its module is one of `parents`.
    fn feed_forward(&self, owner: &str, parents: &[&str], inner: u64) -> Vec<Layer> {
        let up = |name: &str, modules: &[&str]| {
            layer(&format!("{owner}{name}"), parents, modules, inner, self.width)
        };
        let down = |modules: &[&str]| layer(&format!("{owner}down"), parents, modules, self.width, inner);
        if self.is(&[Architecture::Gpt2, Architecture::Bert, Architecture::Phi]) {
            return vec![up("up", &["fc1"]), down(&["fc2"])];
        }
        // Mixtral's projections have numbers.
        let parts = match self.has_fused_weights() {
            true => vec![up("gate", &["gate_up_proj"]), up("up", &["gate_up_proj"])],
            false => vec![up("gate", &["gate_proj", "w1"]), up("up", &["up_proj", "w3"])],
        };
        [self.fuse(&format!("{owner}gate and up"), parts), vec![down(&["down_proj", "w2"])]].concat()
    }

    /// Whether some layers of a model with experts have a plain feed-forward layer in their place.
    fn has_dense_layers(&self) -> Result<bool, Diagnostic> {
        Ok(self.own_count(DENSE_LAYERS)?.is_some_and(|count| count > 0)
            || self.config.count("decoder_sparse_step")?.is_some_and(|step| step > 1)
            || self.config.fields()["mlp_only_layers"].as_array().is_some_and(|it| !it.is_empty()))
    }

    pub fn experts(&self) -> Result<Option<Experts>, Diagnostic> {
        let Some(count) = self.own_count(EXPERTS)?.filter(|count| *count > 0) else { return Ok(None) };
        let inner =
            self.inner(if self.of_type.default(EXPERT_INNER).is_some() { EXPERT_INNER } else { INNER })?;
        Ok(Some(Experts {
            count,
            top_k: self.config.size(TOP_K)?,
            layers: self.feed_forward("", &["mlp.experts.0", "block_sparse_moe.experts.0"], inner),
        }))
    }

    /// Returns the layers through which every token goes on its way to the experts, or beside them.
    fn beside_experts(&self, experts: &Experts) -> Result<Vec<Layer>, Diagnostic> {
        let mut layers = vec![unquantised("router", experts.count, self.width)];
        if let Some(count) = self.own_count(SHARED_EXPERTS)?.filter(|count| *count > 0) {
            let inner = self.in_whole_blocks(EXPERT_INNER, count * self.split(EXPERT_INNER)?)?;
            layers.extend(self.feed_forward("shared ", &["mlp.shared_experts"], inner));
        }
        if self.own_count(SHARED_INNER)?.is_some_and(|size| size > 0) {
            layers.extend(self.feed_forward("shared ", &["mlp.shared_expert"], self.inner(SHARED_INNER)?));
            layers.push(unquantised("the shared expert's weight", 1, self.width));
        }
        Ok(layers)
    }

    pub fn has_logits(&self) -> bool {
        !self.is(&[Architecture::Bert])
            || self.config.fields()["architectures"].to_string().contains("MaskedLM")
    }

    /// Returns the vocabulary's size once it is padded to the multiple that is asked for, and then to one of the
    /// number of GPUs.
    pub fn padded_vocabulary(&self) -> Result<u64, Diagnostic> {
        let multiples = [self.serving.vocabulary_multiple, self.serving.tensor_parallel];
        let padded = multiples.iter().try_fold(self.config.size(VOCABULARY)?, |size, multiple| {
            size.checked_next_multiple_of(multiple.get() as u64).filter(|size| *size <= 2 * MAX_SIZE)
        });
        let (message, help) =
            ("the padded vocabulary is too large", "give `--pad-vocab` a number such as 64");
        padded.ok_or_else(|| self.config.error(VOCABULARY, message.into(), help))
    }

    /// Returns the layers that every token goes through, in order.
    pub fn dense_layers(&self) -> Result<Vec<Layer>, Diagnostic> {
        let mut layers =
            if self.is(&[Architecture::DeepSeek]) { self.latent_attention()? } else { self.attention()? };
        let experts = self.experts()?;
        if experts.is_none() || self.has_dense_layers()? {
            let inner = match self.config.optional(INNER)? {
                None if self.is(&[Architecture::Gpt2]) => {
                    self.config.share(INNER, 4 * self.width, self.gpus)?
                }
                _ => self.inner(INNER)?,
            };
            layers.extend(self.feed_forward("", &["mlp"], inner));
        }
        if let Some(experts) = &experts {
            layers.extend(self.beside_experts(experts)?);
        }
        if self.has_logits() {
            layers.extend(
                self.is(&[Architecture::Bert])
                    .then(|| unquantised("the head's transform", self.width, self.width)),
            );
            layers.push(unquantised("logits", self.padded_vocabulary()? / self.gpus, self.width));
        }
        Ok(layers)
    }
}
