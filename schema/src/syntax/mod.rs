//! A spec as it is written, before its parts are checked against each other.

pub mod chain;
pub mod policy;

use pretune::library::{Generator, Provider};
use ron::value::RawValue;
use serde::{Deserialize, Deserializer, Serialize, de};

use self::chain::Chain;
use crate::common::language::{kernel_or, languages};
use crate::library::LibraryOp;
use crate::spec::triton::TritonKernel;
use crate::{ArgSpec, DataSource, Expr, Map, ScalarSpec, TensorMapSpec, Text, ToleranceSpec, Value};

/// An `Op(…)` as a spec writes it, or a library op after it has been expanded.
#[derive(Deserialize)]
#[serde(rename = "Op", deny_unknown_fields)]
pub struct OpSyntax<'a> {
    pub name: Text,
    pub key: Vec<Text>,
    #[serde(borrow)]
    pub shapes: Shapes<'a>,
    #[serde(default)]
    pub ranges: Map<Vec<Value>>,
    pub args: Vec<ArgSpec>,
    pub sources: Vec<SourceSyntax>,
    pub reference: ReferenceSyntax,
    #[serde(default)]
    pub cold: Cold,
    #[serde(default)]
    pub kinds: Map<Vec<Value>>,
    #[serde(default, deserialize_with = "lists")]
    pub layout: Map<Vec<Value>>,
    #[serde(default)]
    pub choose: Vec<Text>,
    pub frequency: Option<Expr>,
    pub data: Option<DataSource>,
    #[serde(default)]
    pub checkers: Map<CheckerSyntax>,
    #[serde(default)]
    pub archs: Vec<Text>,
    #[serde(skip)]
    pub library: Option<LibraryOp>,
    /// For a library op, the conditions under which a key is well formed, such as that `lda` spans a row.
    #[serde(skip)]
    pub well_formed: Vec<Expr>,
}

#[derive(Deserialize)]
pub enum Shapes<'a> {
    /// The rows are parsed later, since only a raw value tells where in the file a row is.
    #[serde(borrow)]
    List(Vec<&'a RawValue>),
    Grid(#[serde(deserialize_with = "lists")] Map<Vec<Value>>),
    File(Text),
}

languages!(kernel_or! {
    /// An entry of an op's `sources`.
    #[derive(Deserialize)]
    #[serde(rename = "Source")]
    pub enum SourceSyntax {
        Chain(Chain),
    }
});

languages!(kernel_or! {
    /// A kernel that judges an output.
    #[derive(Deserialize)]
    pub enum CheckerSyntax {}
});

languages!(kernel_or! {
    /// An op's `reference`.
    #[derive(Deserialize)]
    #[serde(rename = "Reference")]
    pub enum ReferenceSyntax {
        Npy(Map<Text>),
        Data,
    }
});

/// The compiler of a CUDA kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compiler {
    /// NVRTC, which is quicker and needs no host compiler.
    #[default]
    #[serde(alias = "nvrtc", alias = "NVRTC")]
    Nvrtc,
    /// nvcc, which can include the host's headers.
    #[serde(alias = "nvcc", alias = "NVCC")]
    Nvcc,
}

/// Which buffers are timed out of cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cold {
    /// No buffer.
    None,
    /// The buffers that are marked as `weights`.
    #[default]
    Weights,
    /// Every buffer.
    All,
    /// The buffers with these names.
    Named(Vec<Text>),
}

/// A kernel as a spec writes it. `docs/spec.md` describes each field.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Kernel {
    /// The text of a kernel that is bundled with pretune, which is used in place of `file`.
    #[serde(skip)]
    pub(crate) built_in: Option<&'static str>,
    /// For a source that calls a library, the library and the generators that list its candidates.
    #[serde(skip)]
    pub(crate) library: Option<(Provider, Vec<Generator>)>,
    /// For a launch of a chain, the parameters that come from the chain.
    #[serde(skip)]
    pub(crate) shared_params: Vec<Text>,
    /// Whether this is a reference or a checker.
    #[serde(skip)]
    pub(crate) is_untuned: bool,
    /// For a Triton kernel, its signature, once Python has read that.
    #[serde(skip)]
    pub(crate) triton: Option<TritonKernel>,
    pub file: Text,
    pub entry: Text,
    pub name: Option<Text>,
    #[serde(default, deserialize_with = "lists")]
    pub params: Map<Vec<Value>>,
    #[serde(default)]
    pub require: Vec<Expr>,
    #[serde(default)]
    pub default: Map<Value>,
    #[serde(default)]
    pub block: Vec<Expr>,
    #[serde(default)]
    pub grid: Vec<Expr>,
    pub shared: Option<Expr>,
    pub args: Option<Vec<Text>>,
    #[serde(default)]
    pub constants: Map<Text>,
    #[serde(default)]
    pub options: Vec<Text>,
    #[serde(default)]
    pub include: Vec<Text>,
    #[serde(default)]
    pub default_if: Map<Map<Value>>,
    #[serde(default, alias = "specialize")]
    pub specialise: Map<Expr>,
    #[serde(default)]
    pub cluster: Vec<Expr>,
    #[serde(default)]
    pub cooperative: bool,
    pub compiler: Option<Compiler>,
    #[serde(default)]
    pub archs: Vec<Text>,
    /// Scalar arguments that only this kernel takes. Only a launch of a chain may have them.
    #[serde(default)]
    pub scalars: Vec<ScalarSpec>,
    #[serde(default)]
    pub tensor_maps: Map<TensorMapSpec>,
    #[serde(default)]
    pub launch_only: Vec<Text>,
    #[serde(default)]
    pub(crate) tolerance: ToleranceSpec,
    #[serde(default)]
    pub pass: Map<Expr>,
    #[serde(default, alias = "do_not_specialize")]
    pub do_not_specialise: Vec<Text>,
    pub package: Option<Text>,
    pub python: Option<Text>,
    #[serde(default)]
    pub command: Vec<Text>,
    #[serde(default)]
    pub files: Vec<Text>,
}

impl Kernel {
    /// Makes a kernel with no parameters. `file` is relative to the spec.
    pub fn new(file: &str, entry: &str) -> Self {
        Self { file: file.into(), entry: entry.into(), ..Self::default() }
    }
}

/// Values in square brackets, or a string that gives them as Python would.
struct Values(Vec<Value>);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<Value>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a list in square brackets, or a string such as \"range(1, 9)\"")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<Value>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<Value>, E> {
                crate::expr::values(text)
                    .map_err(|error| E::custom(format!("{}\n{}", error.message, error.help)))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// Deserialises a map whose values are each written in either form of [`Values`].
pub fn lists<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<Vec<Value>>, D::Error> {
    let lists = Map::<Values>::deserialize(deserializer)?;
    Ok(lists.iter().map(|(name, values)| (name.clone(), values.0.clone())).collect())
}
