//! A spec as it is written, before its parts are checked against each other.

use ron::value::RawValue;
use serde::Deserialize;

use super::{Cold, Compiler, Language};
use crate::{Arg, Data, Expr, Map, Text, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Op<'a> {
    pub name: Text,
    pub key: Vec<Text>,
    #[serde(borrow)]
    pub shapes: Shapes<'a>,
    pub args: Vec<Arg>,
    pub sources: Vec<Source>,
    pub reference: Reference,
    #[serde(default)]
    pub cold: Cold,
    #[serde(default)]
    pub kinds: Map<Vec<Value>>,
    #[serde(default)]
    pub layout: Map<Vec<Value>>,
    pub frequency: Option<Expr>,
    pub data: Option<Data>,
    #[serde(default)]
    pub checkers: Map<Source>,
    #[serde(default)]
    pub archs: Vec<Text>,
}

#[derive(Deserialize)]
pub enum Shapes<'a> {
    /// Rows stay raw, since only that tells where each stands.
    #[serde(borrow)]
    List(Vec<&'a RawValue>),
    Grid(Map<Vec<Value>>),
    File(Text),
}

#[derive(Clone, Deserialize)]
pub enum Source {
    Cuda(Kernel),
    Rust(Kernel),
}

impl Source {
    pub fn into_parts(self) -> (Language, Kernel) {
        match self {
            Self::Cuda(kernel) => (Language::Cuda, kernel),
            Self::Rust(kernel) => (Language::Rust, kernel),
        }
    }
}

#[derive(Deserialize)]
pub enum Reference {
    Cuda(Kernel),
    Rust(Kernel),
    Npy(Map<Text>),
    Data,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    pub file: Text,
    pub entry: Text,
    pub name: Option<Text>,
    #[serde(default)]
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
}
