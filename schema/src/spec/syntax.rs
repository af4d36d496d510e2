//! A spec as it is written, before its parts are checked against each other.

use ron::value::RawValue;
use serde::Deserialize;

use super::Cold;
use crate::{Arg, Expr, Map, Text, Value};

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
}

#[derive(Deserialize)]
pub enum Shapes<'a> {
    /// Rows stay raw, since only that tells where each stands.
    #[serde(borrow)]
    List(Vec<&'a RawValue>),
    Grid(Map<Vec<u64>>),
    File(Text),
}

#[derive(Deserialize)]
pub enum Source {
    Cuda(Kernel),
    Rust(Kernel),
}

#[derive(Deserialize)]
pub enum Reference {
    Cuda(Kernel),
    Rust(Kernel),
    Npy(Map<Text>),
}

#[derive(Deserialize)]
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
}
