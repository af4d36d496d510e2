//! The types of model whose layers are known, with the sizes that transformers gives to fields that a config leaves out.

pub const WIDTH: &str = "hidden_size";
pub const HEADS: &str = "num_attention_heads";
pub const KEY_HEADS: &str = "num_key_value_heads";
pub const HEAD_SIZE: &str = "head_dim";
pub const INNER: &str = "intermediate_size";
pub const VOCABULARY: &str = "vocab_size";
pub const BLOCKS: &str = "num_hidden_layers";

pub const EXPERTS: &str = "num_experts";
pub const TOP_K: &str = "num_experts_per_tok";
pub const EXPERT_INNER: &str = "moe_intermediate_size";
pub const SHARED_EXPERTS: &str = "n_shared_experts";
pub const SHARED_INNER: &str = "shared_expert_intermediate_size";
pub const DENSE_LAYERS: &str = "first_k_dense_replace";

// These are the sizes of DeepSeek's latent attention.
pub const QUERY_RANK: &str = "q_lora_rank";
pub const KEY_RANK: &str = "kv_lora_rank";
pub const ROTATED: &str = "qk_rope_head_dim";
pub const UNROTATED: &str = "qk_nope_head_dim";
pub const VALUE_SIZE: &str = "v_head_dim";

/// Returns the other names that configs have for a field.
pub fn aliases(field: &str) -> &'static [&'static str] {
    match field {
        WIDTH => &["n_embd"],
        HEADS => &["n_head"],
        INNER => &["n_inner"],
        EXPERTS => &["n_routed_experts", "num_local_experts", "moe_num_experts"],
        TOP_K => &["moe_k", "moe_topk"],
        _ => &[],
    }
}

/// Models of one architecture have the same layers, in other sizes.
#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    Gpt2,
    Bert,
    /// It is like Llama, but its feed-forward layer has no gate.
    Phi,
    Llama,
    /// It is like Llama, but its checkpoints have fused projections.
    Phi3,
    /// It is like Llama, but has latent attention.
    DeepSeek,
}

pub struct ModelType {
    /// The config's `model_type`, without a final `_text`.
    pub name: &'static str,
    pub architecture: Architecture,
    /// A field that is not listed follows from the others. A model has experts only if their number is listed.
    pub defaults: &'static [(&'static str, u64)],
}

#[rustfmt::skip]
pub const MODEL_TYPES: &[ModelType] = {
    use Architecture::{Bert, DeepSeek, Gpt2, Llama, Phi, Phi3};
    const fn known(name: &'static str, architecture: Architecture, defaults: &'static [(&'static str, u64)]) -> ModelType {
        ModelType { name, architecture, defaults }
    }
    const QWEN2_VL: &[(&str, u64)] = &[(WIDTH, 8192), (HEADS, 64), (INNER, 29_568), (VOCABULARY, 152_064), (KEY_HEADS, 8)];
    const QWEN3: &[(&str, u64)] = &[(WIDTH, 4096), (HEADS, 32), (INNER, 22_016), (VOCABULARY, 151_936), (KEY_HEADS, 32), (HEAD_SIZE, 128)];
    &[
        known("gpt2", Gpt2, &[(WIDTH, 768), (HEADS, 12), (VOCABULARY, 50_257)]),
        known("bert", Bert, &[(WIDTH, 768), (HEADS, 12), (INNER, 3072), (VOCABULARY, 30_522)]),
        known("roberta", Bert, &[(WIDTH, 768), (HEADS, 12), (INNER, 3072), (VOCABULARY, 50_265)]),
        known("xlm-roberta", Bert, &[(WIDTH, 768), (HEADS, 12), (INNER, 3072), (VOCABULARY, 30_522)]),
        known("llama", Llama, &[(WIDTH, 4096), (HEADS, 32), (INNER, 11_008), (VOCABULARY, 32_000)]),
        known("mistral", Llama, &[(WIDTH, 4096), (HEADS, 32), (INNER, 14_336), (VOCABULARY, 32_000), (KEY_HEADS, 8)]),
        known("ministral3", Llama, &[(WIDTH, 4096), (HEADS, 32), (INNER, 14_336), (VOCABULARY, 131_072), (KEY_HEADS, 8), (HEAD_SIZE, 128)]),
        known("mixtral", Llama, &[
            (WIDTH, 4096), (HEADS, 32), (INNER, 14_336), (VOCABULARY, 32_000), (KEY_HEADS, 8), (EXPERTS, 8), (TOP_K, 2),
        ]),
        known("qwen2", Llama, &[(WIDTH, 4096), (HEADS, 32), (INNER, 22_016), (VOCABULARY, 151_936), (KEY_HEADS, 32)]),
        known("qwen2_vl", Llama, QWEN2_VL),
        known("qwen2_5_vl", Llama, QWEN2_VL),
        known("qwen2_moe", Llama, &[
            (WIDTH, 2048), (HEADS, 16), (INNER, 5632), (VOCABULARY, 151_936), (KEY_HEADS, 16),
            (EXPERTS, 60), (TOP_K, 4), (EXPERT_INNER, 1408), (SHARED_INNER, 5632),
        ]),
        known("qwen3", Llama, QWEN3),
        known("qwen3_vl", Llama, QWEN3),
        known("qwen3_moe", Llama, &[
            (WIDTH, 2048), (HEADS, 32), (INNER, 6144), (VOCABULARY, 151_936), (KEY_HEADS, 4),
            (EXPERTS, 128), (TOP_K, 8), (EXPERT_INNER, 768),
        ]),
        known("qwen3_vl_moe", Llama, &[
            (WIDTH, 2048), (HEADS, 16), (INNER, 5632), (VOCABULARY, 151_936), (KEY_HEADS, 16),
            (EXPERTS, 60), (TOP_K, 4), (EXPERT_INNER, 1408),
        ]),
        known("gemma", Llama, &[(WIDTH, 3072), (HEADS, 16), (INNER, 24_576), (VOCABULARY, 256_000), (KEY_HEADS, 16), (HEAD_SIZE, 256)]),
        known("gemma2", Llama, &[(WIDTH, 2304), (HEADS, 8), (INNER, 9216), (VOCABULARY, 256_000), (KEY_HEADS, 4), (HEAD_SIZE, 256)]),
        known("gemma3", Llama, &[(WIDTH, 2304), (HEADS, 8), (INNER, 9216), (VOCABULARY, 262_208), (KEY_HEADS, 4), (HEAD_SIZE, 256)]),
        known("phi", Phi, &[(WIDTH, 2048), (HEADS, 32), (INNER, 8192), (VOCABULARY, 51_200)]),
        known("phi3", Phi3, &[(WIDTH, 3072), (HEADS, 32), (INNER, 8192), (VOCABULARY, 32_064)]),
        known("phimoe", Llama, &[
            (WIDTH, 4096), (HEADS, 32), (INNER, 6400), (VOCABULARY, 32_064), (KEY_HEADS, 8), (EXPERTS, 16), (TOP_K, 2),
        ]),
        known("deepseek_v2", DeepSeek, &[
            (WIDTH, 4096), (HEADS, 32), (INNER, 11_008), (VOCABULARY, 102_400),
            (QUERY_RANK, 1536), (KEY_RANK, 512), (ROTATED, 64), (UNROTATED, 128), (VALUE_SIZE, 128),
            (EXPERTS, 64), (EXPERT_INNER, 1407), (SHARED_EXPERTS, 2), (DENSE_LAYERS, 0),
        ]),
        known("deepseek_v3", DeepSeek, &[
            (WIDTH, 7168), (HEADS, 128), (INNER, 18_432), (VOCABULARY, 129_280),
            (QUERY_RANK, 1536), (KEY_RANK, 512), (ROTATED, 64), (UNROTATED, 128), (VALUE_SIZE, 128),
            (EXPERTS, 256), (TOP_K, 8), (EXPERT_INNER, 2048), (SHARED_EXPERTS, 1), (DENSE_LAYERS, 3),
        ]),
    ]
};

/// Returns the type of a multimodal model's language model, for a nested config that does not name its own.
pub fn language_model_of(outer: &str) -> &str {
    match outer {
        "llava" | "llava_next" | "idefics3" | "smolvlm" => "llama",
        "llava_onevision" | "internvl" => "qwen2",
        "mistral3" => "mistral",
        "paligemma" => "gemma",
        own => own,
    }
}

impl ModelType {
    pub fn named(name: &str) -> Option<&'static Self> {
        MODEL_TYPES.iter().find(|it| it.name.eq_ignore_ascii_case(name.trim().trim_end_matches("_text")))
    }

    pub fn default(&self, field: &str) -> Option<u64> {
        self.defaults.iter().find(|(name, _)| *name == field).map(|(_, size)| *size)
    }
}
