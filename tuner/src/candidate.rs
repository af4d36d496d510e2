//! One way to run a key.

use pretune_schema::{Params, Scope, plan_id};

use crate::digest::digest_of;
use crate::source::Source;

#[derive(Clone)]
pub struct Candidate<'a> {
    pub source: &'a dyn Source,
    /// The specialised ones included.
    pub params: Params,
    /// A digest of its code, launch and parameters. Its place in any list plays no part.
    pub id: String,
    /// Whether it is what its source runs on the key without tuning.
    pub is_default: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(source: &'a dyn Source, params: Params) -> Self {
        let recipe = source.recipe();
        let id = digest_of(&(&recipe.name, &source.provenance().hash, &recipe.invocation, &params));
        Self { source, params, id, is_default: false }
    }

    pub fn default_for(source: &'a dyn Source, call: &Scope) -> Option<Self> {
        Some(Self { is_default: true, ..Self::new(source, source.recipe().default_for(call)?) })
    }

    /// Its name for a person.
    pub fn name(&self) -> String {
        plan_id(&self.source.recipe().name, &self.params)
    }
}
