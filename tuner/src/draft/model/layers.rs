//! Works out one GPU's share of a model's linear layers.

use pretune_schema::Diagnostic;

use super::Serving;
use super::config::{MAX_SIZE, ModelConfig};
use super::types::*;

/// One GPU's share of a linear layer.
pub struct Layer {
    pub name: String,
    pub outputs: u64,
    pub inputs: u64,
    /// Whether a quantised checkpoint has this layer quantised. Routers and the logits are left as they are.
    pub is_quantised: bool,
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
}

fn layer(name: &str, outputs: u64, inputs: u64) -> Layer {
    Layer { name: name.into(), outputs, inputs, is_quantised: true }
}

fn unquantised(name: &str, outputs: u64, inputs: u64) -> Layer {
    Layer { is_quantised: false, ..layer(name, outputs, inputs) }
}

impl<'a> Model<'a> {
    pub fn new(config: &'a ModelConfig, serving: &'a Serving) -> Result<Self, Diagnostic> {
        let (of_type, gpus) = (config.model_type()?, serving.tensor_parallel.get() as u64);
        Ok(Self { config, of_type, serving, width: config.size(WIDTH)?, gpus })
    }

    fn is(&self, architectures: &[Architecture]) -> bool {
        architectures.contains(&self.of_type.architecture)
    }

    fn is_fused(&self) -> bool {
        self.serving.fused || self.is(&[Architecture::Gpt2, Architecture::Phi3])
    }

    /// Returns a number that only some types of model read. The others ignore the field, even if their config has it.
    fn own_count(&self, field: &str) -> Result<Option<u64>, Diagnostic> {
        self.of_type.default(field).map_or(Ok(None), |_| self.config.count(field))
    }

    fn split(&self, field: &str) -> Result<u64, Diagnostic> {
        self.config.share(field, self.config.size(field)?, self.gpus)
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
        let queries = head * self.split(HEADS)?;
        // If there are fewer key-value heads than GPUs, each GPU gets a copy of one head.
        let keys = match self.gpus.is_multiple_of(key_heads) {
            true => head,
            false => head * self.config.share(KEY_HEADS, key_heads, self.gpus)?,
        };
        let mut layers = match self.is_fused() {
            true => vec![layer("queries, keys and values", queries + 2 * keys, self.width)],
            false => vec![layer("queries", queries, self.width), layer("keys; values", keys, self.width)],
        };
        layers.push(layer("attention's output", self.width, queries));
        Ok(layers)
    }

    /// Every GPU compresses a token in full, and then expands it for its own heads.
    fn latent_attention(&self) -> Result<Vec<Layer>, Diagnostic> {
        let (size, heads, width) = (|field| self.config.size(field), self.split(HEADS)?, self.width);
        let (rank, rotated, unrotated, value) =
            (size(KEY_RANK)?, size(ROTATED)?, size(UNROTATED)?, size(VALUE_SIZE)?);
        let query_rank = self.config.optional(QUERY_RANK)?;
        let mut layers = match query_rank {
            Some(query_rank) if self.is_fused() => {
                vec![layer("compressed queries, keys and values", query_rank + rank + rotated, width)]
            }
            _ => {
                let queries = query_rank.map(|it| layer("compressed queries", it, width));
                queries
                    .into_iter()
                    .chain([layer("compressed keys and values", rank + rotated, width)])
                    .collect()
            }
        };
        layers.extend([
            layer("queries", heads * (rotated + unrotated), query_rank.unwrap_or(width)),
            layer("keys and values", heads * (unrotated + value), rank),
            layer("attention's output", width, heads * value),
        ]);
        Ok(layers)
    }

    /// Returns the two products of a feed-forward layer. `owner` comes before their names.
    fn feed_forward(&self, owner: &str, inner: u64) -> [Layer; 2] {
        let (name, outputs) = match self.is_fused() {
            _ if self.is(&[Architecture::Gpt2, Architecture::Bert, Architecture::Phi]) => ("up", inner),
            true => ("gate and up", 2 * inner),
            false => ("gate; up", inner),
        };
        [
            layer(&format!("{owner}{name}"), outputs, self.width),
            layer(&format!("{owner}down"), self.width, inner),
        ]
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
            self.split(if self.of_type.default(EXPERT_INNER).is_some() { EXPERT_INNER } else { INNER })?;
        Ok(Some(Experts {
            count,
            top_k: self.config.size(TOP_K)?,
            layers: self.feed_forward("", inner).into(),
        }))
    }

    /// Returns the layers through which every token goes on its way to the experts, or beside them.
    fn beside_experts(&self, experts: &Experts) -> Result<Vec<Layer>, Diagnostic> {
        let mut layers = vec![unquantised("router", experts.count, self.width)];
        if let Some(count) = self.own_count(SHARED_EXPERTS)?.filter(|count| *count > 0) {
            layers.extend(self.feed_forward("shared ", count * self.split(EXPERT_INNER)?));
        }
        if self.own_count(SHARED_INNER)?.is_some_and(|size| size > 0) {
            layers.extend(self.feed_forward("shared ", self.split(SHARED_INNER)?));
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
                _ => self.split(INNER)?,
            };
            layers.extend(self.feed_forward("", inner));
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
