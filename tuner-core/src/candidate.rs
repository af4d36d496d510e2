//! Candidates, each of which is a source with one setting of its parameters.

use pretune_schema::{Params, Scope, plan_id};

use crate::digest::digest_of;
use crate::problem::Program;
use crate::source::Source;

#[derive(Clone)]
pub struct Candidate<'a> {
    pub source: &'a dyn Source,
    /// The parameters, including the specialised ones.
    pub params: Params,
    /// A digest of the candidate's code, launch and parameters. It does not depend on the order of any list of values.
    pub id: String,
    /// Whether this is what the source runs on the key without tuning.
    pub is_default: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(source: &'a dyn Source, params: Params) -> Self {
        let recipe = source.recipe();
        let mut id =
            digest_of(&(&recipe.name, &source.provenance().hash, &recipe.invocation, &recipe.chain, &params));
        if recipe.tolerance != Default::default() {
            id = digest_of(&(id, &recipe.tolerance));
        }
        Self { source, params, id, is_default: false }
    }

    pub fn default_for(source: &'a dyn Source, call: &Scope) -> Option<Self> {
        Self::defaults_for(source, call).next()
    }

    pub fn defaults_for(source: &'a dyn Source, call: &Scope) -> impl Iterator<Item = Self> + use<'a> {
        let defaults = source.recipe().defaults_for(call).into_iter();
        defaults.map(move |params| Self { is_default: true, ..Self::new(source, params) })
    }

    /// Returns the id under which the journal records a finalist's fault. The guards decide which other calls are
    /// checked, so the fault is forgotten when they change.
    pub fn id_with_guards(&self) -> String {
        let guards = self.source.recipe().guards(&self.params);
        digest_of(&(&self.id, Vec::from_iter(guards.map(|guard| guard.node.to_string()))))
    }

    /// Returns whether a program is a build of this candidate.
    pub fn is(&self, program: &Program) -> bool {
        self.source.recipe().name == program.recipe.name && self.params == program.params
    }

    /// Returns the name by which messages refer to the candidate.
    pub fn name(&self) -> String {
        plan_id(&self.source.recipe().name, &self.params)
    }
}
