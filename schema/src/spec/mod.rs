//! The spec: what to tune.

mod keys;
mod syntax;
pub(crate) mod validate;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::document::{Document, Mistake};
use crate::{Diagnostic, Key, Map, Recipe, Signature, Text, Value};

const MAX_MIB: u64 = 16;

/// A spec that was read and found sound. Files that it names, other than shapes, are not yet read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Spec {
    /// The op's name.
    pub name: Text,
    /// Its key and arguments.
    pub signature: Signature,
    /// The keys to tune, in the order written, each once.
    pub keys: Vec<Key>,
    /// What competes. The first legal default is the op's default.
    pub sources: Vec<KernelSpec>,
    /// What is right.
    pub reference: Reference,
    /// Which buffers are timed out of cache.
    pub cold: Cold,
    document: Document,
}

/// The language of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Language {
    Cuda,
    Rust,
}

/// A kernel in a file, with its parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelSpec {
    /// Its language.
    pub language: Language,
    /// Its file, relative to the spec.
    pub file: Text,
    /// Its function, with any template arguments.
    pub entry: Text,
    /// Options for the compiler.
    pub options: Vec<Text>,
    /// Folders with its headers, relative to the spec.
    pub include: Vec<Text>,
    /// The values of each parameter.
    pub params: Map<Vec<Value>>,
    /// How it is called.
    pub recipe: Recipe,
}

/// Where the right outputs come from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reference {
    /// A kernel with no parameters.
    Kernel(Box<KernelSpec>),
    /// A `.npy` file for each written buffer. `{field}` in a path stands for that field of the key.
    Npy(Map<Text>),
}

/// Which buffers are timed out of cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cold {
    /// None of them.
    None,
    /// Those marked as `weights`.
    #[default]
    Weights,
    /// All of them.
    All,
    /// These.
    Named(Vec<Text>),
}

impl Spec {
    /// Reads a spec, and the shapes file if it names one.
    ///
    /// # Errors
    /// The first mistake.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        Self::read(path, true)
    }

    pub(crate) fn read(path: &Path, with_keys: bool) -> Result<Self, Diagnostic> {
        let document = Document::read(path, MAX_MIB)?;
        let syntax::Op { name, key, shapes, args, sources, reference, cold } = document.parse()?;
        let signature = Signature { key, args };
        let (sources, reference) =
            validate::op(&name, &signature, sources, reference).map_err(|m| document.locate(m))?;
        let keys =
            if with_keys { keys::expand(&shapes, &signature.key, &name, &document)? } else { Vec::new() };
        let spec = Self { name, signature, keys, sources, reference, cold, document };
        spec.cold_buffers()?;
        Ok(spec)
    }

    /// The spec's own file.
    pub fn path(&self) -> &Path {
        &self.document.path
    }

    /// A path of the spec, as seen from the working directory.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.document.path.with_file_name("").join(path)
    }

    /// An error at one of the spec's strings.
    pub fn error(&self, at: &Text, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        self.document.locate(Mistake { at: at.clone(), message: message.into(), help: help.into() })
    }

    /// Checks a recipe from elsewhere against this op, as the spec's own were.
    ///
    /// # Errors
    /// If it names an argument or a value that the op lacks.
    pub fn check_recipe(&self, recipe: &Recipe) -> Result<(), Diagnostic> {
        recipe.validate(&self.signature).map_err(|mistake| self.document.locate(mistake))
    }

    /// The names of the buffers that `cold` stands for, in the op's order.
    ///
    /// # Errors
    /// If it names something that is not a buffer.
    pub fn cold_buffers(&self) -> Result<Vec<Text>, Diagnostic> {
        let buffers = || self.signature.buffers();
        if let Cold::Named(names) = &self.cold
            && let Some(name) = names.iter().find(|name| buffers().all(|buffer| buffer.name != **name))
        {
            let help = crate::diagnostic::suggest(name, buffers().map(|buffer| buffer.name.as_str()));
            return Err(self.error(name, format!("the op has no buffer `{name}` to keep cold"), help));
        }
        let is_cold = |buffer: &&crate::Buffer| match &self.cold {
            Cold::None => false,
            Cold::Weights => buffer.weights,
            Cold::All => true,
            Cold::Named(names) => names.contains(&buffer.name),
        };
        Ok(buffers().filter(is_cold).map(|buffer| buffer.name.clone()).collect())
    }
}
