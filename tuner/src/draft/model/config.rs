//! Reads the sizes and the type of a language model from a Hugging Face `config.json`.

use std::path::{Path, PathBuf};

use pretune::Type;
use pretune_schema::{Diagnostic, type_named};
use serde_json::Value;

use super::quantised::{self, Evidence};
use super::types::{MODEL_TYPES, ModelType, aliases, language_model_of};
use crate::draft::read_input;

/// The largest size that a config may have. No real model comes near it, and the product of two sizes fits 64 bits.
pub const MAX_SIZE: u64 = 1 << 24;

/// The fields under which a multimodal model may keep the config of its language model.
const NESTED: [&str; 3] = ["text_config", "llm_config", "language_config"];

pub struct ModelConfig {
    path: PathBuf,
    text: String,
    whole: Value,
}

/// Where the type of a model's products comes from.
pub enum TypeOrigin {
    Asked,
    AskedForQuantised,
    Config,
    Assumed,
}

/// Parses the type of a model's weights, by pretune's name for it or PyTorch's.
pub fn weights_type(word: &str) -> Option<Type> {
    let named = type_named(word)
        .or_else(|| type_named(&word.to_lowercase().replace("float", "f").replace("fp", "f")));
    named.filter(|of| [Type::Bf16, Type::F16, Type::F32].contains(of))
}

impl ModelConfig {
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let text = read_input(path)?;
        let whole = serde_json::from_str(&text).map_err(|error| {
            Diagnostic::new(path, format!("is not JSON: {error}"), "pass the model's config.json")
        })?;
        Ok(Self { path: path.into(), text, whole })
    }

    fn nested(&self) -> Option<&Value> {
        NESTED.iter().map(|name| &self.whole[name]).find(|it| it.is_object())
    }

    /// Returns the fields of the language model.
    pub fn fields(&self) -> &Value {
        self.nested().unwrap_or(&self.whole)
    }

    /// Makes an error that points at a field.
    pub fn error(&self, field: &str, message: String, help: impl Into<String>) -> Diagnostic {
        // A vision model's config may come first, and have fields of the same names.
        let find = |name: &str, from: usize| Some(from + self.text[from..].find(&format!("\"{name}\""))?);
        let start = NESTED.iter().find_map(|name| find(name, 0)).unwrap_or(0);
        let at = find(self.spelling(field), start).or_else(|| find(field, 0));
        Diagnostic::new(&self.path, message, help).at(&self.text, at.unwrap_or(usize::MAX))
    }

    pub fn model_type(&self) -> Result<&'static ModelType, Diagnostic> {
        let outer = || self.whole["model_type"].as_str().map(language_model_of);
        let given = self.fields()["model_type"].as_str().or_else(outer).unwrap_or("");
        ModelType::named(given).ok_or_else(|| {
            let message = if given.is_empty() {
                "has no `model_type`, so it seems to be JSON other than a model's config".into()
            } else {
                format!("the layers of `{given}` are not known")
            };
            let known = Vec::from_iter(MODEL_TYPES.iter().map(|it| it.name)).join(", ");
            let help = format!(
                "`pretune record -- PROGRAM` drafts specs for any model; the known types are {known}"
            );
            self.error("model_type", message, help)
        })
    }

    /// Returns the name under which this config has a field, or else the usual one.
    pub fn spelling<'a>(&self, field: &'a str) -> &'a str {
        let mut names = [field].into_iter().chain(aliases(field).iter().copied());
        names.find(|name| !self.fields()[name].is_null()).unwrap_or(field)
    }

    pub fn is_given(&self, field: &str) -> bool {
        self.fields().get(self.spelling(field)).is_some()
    }

    /// Returns a number, or its default if it is absent. A `null` is not absent: it means that the model has no such part,
    /// or that the size follows from the others.
    pub fn count(&self, field: &str) -> Result<Option<u64>, Diagnostic> {
        match self.fields().get(self.spelling(field)) {
            None => Ok(self.model_type().ok().and_then(|model| model.default(field))),
            Some(Value::Null) => Ok(None),
            Some(value) => {
                value.as_u64().filter(|it| *it <= MAX_SIZE).map(Some).ok_or_else(|| self.not_a_size(field))
            }
        }
    }

    /// Returns a [count](Self::count) that is not zero.
    pub fn optional(&self, field: &str) -> Result<Option<u64>, Diagnostic> {
        match self.count(field)? {
            Some(0) => Err(self.not_a_size(field)),
            other => Ok(other),
        }
    }

    pub fn size(&self, field: &str) -> Result<u64, Diagnostic> {
        self.optional(field)?.ok_or_else(|| self.not_a_size(field))
    }

    fn not_a_size(&self, field: &str) -> Diagnostic {
        let fault = if self.is_given(field) { "is not a size" } else { "is missing" };
        let help = format!("write a whole number from 1 to {MAX_SIZE}");
        self.error(field, format!("`{}` {fault}", self.spelling(field)), help)
    }

    /// Returns one GPU's share of a size that tensor parallelism splits. `field` is where that size comes from.
    pub fn share(&self, field: &str, whole: u64, gpus: u64) -> Result<u64, Diagnostic> {
        if whole.is_multiple_of(gpus) {
            return Ok(whole / gpus);
        }
        let message = format!("`{}` is {whole}, which {gpus} GPUs cannot share evenly", self.spelling(field));
        Err(self.error(field, message, "give `--tensor-parallel` a divisor of it"))
    }

    /// Returns what shows that the checkpoint is quantised, if it is.
    pub fn quantisation(&self) -> Option<Evidence> {
        quantised::evidence(&self.path, &self.whole)
    }

    /// Returns the type of the products. It is never guessed for a model whose weights are of another kind, and `help`
    /// says what to do about such a model.
    pub fn product_type(&self, asked: Option<Type>, help: &str) -> Result<(Type, TypeOrigin), Diagnostic> {
        match (asked, self.quantisation()) {
            (Some(of), Some(_)) => Ok((of, TypeOrigin::AskedForQuantised)),
            (Some(of), None) => Ok((of, TypeOrigin::Asked)),
            (None, Some(evidence)) => {
                let method = evidence.method().map(|it| format!(" with {it}")).unwrap_or_default();
                let message = format!("the checkpoint is quantised{method}, as `{}` shows", evidence.source);
                Err(self.error(evidence.source, message, help))
            }
            (None, None) => self.named_type(help),
        }
    }

    /// Returns the type that the config names.
    pub fn named_type(&self, help: &str) -> Result<(Type, TypeOrigin), Diagnostic> {
        let mut fields = [self.fields(), &self.whole]
            .into_iter()
            .flat_map(|it| ["dtype", "torch_dtype"].map(|key| (key, it)));
        let Some((key, word)) = fields.find_map(|(key, config)| Some((key, config[key].as_str()?))) else {
            return Ok((Type::Bf16, TypeOrigin::Assumed));
        };
        let of = weights_type(word.trim_start_matches("torch."));
        of.map(|of| (of, TypeOrigin::Config)).ok_or_else(|| {
            self.error(key, format!("`{key}` is `{word}`, which is not bf16, f16 or f32"), help)
        })
    }
}
