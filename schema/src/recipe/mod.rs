//! Recipes, which say how a source's candidates are called and which calls they may serve.

pub(crate) mod chain;
mod convention;
pub(crate) mod formula;
pub(crate) mod hints;
mod invocation;
mod launch;
mod lower;
mod tensor_map;

use std::sync::Arc;

use pretune::library::Provider;
use pretune::signature::Tolerance;
use serde::{Deserialize, Serialize};

use self::chain::Routed;
pub use self::convention::{Convention, KernelParameter};
pub use self::invocation::{Invocation, Packed};
pub use self::launch::{Passing, PlanLaunch};
pub use self::lower::LoweredPlan;
pub use self::tensor_map::TensorMapSpec;
use crate::common::document::{Checked, is_default, mistake};
use crate::expr::{Bindings, ExprNode};
use crate::library::settings;
use crate::signature::check_names;
use crate::{ChainLayout, Expr, Map, Params, Scope, Signature, Text, ToleranceSpec, Value};

/// All that a table needs to know about a source in order to select and launch its plans. It is saved in the results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// The source's name within its op.
    pub name: Text,
    /// The library, if the source calls one. The parameters of its plans are then the library's settings, and its
    /// default has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<Provider>,
    /// The parameters that run without tuning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Params,
    /// Conditional defaults. Each takes precedence over `default` on the calls that meet its condition.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_if: Vec<(Expr, Params)>,
    /// The conditions that a candidate's parameters and the call must meet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub require: Vec<Expr>,
    /// Parameters that are not searched, but computed from the call and the other parameters.
    ///
    /// A plan stores their values with its other parameters, and serves only the calls that give the same values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub specialise: Map<Expr>,
    /// The conditions on a call that the compiler is told about where they hold, under the name of the parameter that
    /// says which of them a plan uses.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub hints: Map<Vec<Expr>>,
    /// The error that this source is allowed in floating-point outputs, where that is more than the op allows.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: ToleranceSpec,
    /// The arguments and the launch geometry of the source's kernel.
    #[serde(default, skip_serializing_if = "is_default")]
    pub invocation: Invocation,
    /// The steps, if the source is a chain. `invocation` then only lists the op's arguments that the steps take.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: Option<Box<ChainLayout>>,
}

/// A condition on the call, which is what remains of a recipe's condition once a plan's parameters are known.
#[derive(Clone, Debug, PartialEq)]
pub struct GuardExpr {
    /// The condition.
    pub node: ExprNode,
    /// Whether the guard only picks among the builds of a plan. See [`pretune::Guard::selects`].
    pub selects: bool,
}

impl GuardExpr {
    /// Makes a guard, or returns `None` if the condition always holds.
    pub(crate) fn new(node: ExprNode, selects: bool) -> Option<Self> {
        (!matches!(&node, ExprNode::Value(value) if value.is_true())).then_some(Self { node, selects })
    }

    /// Returns whether a call meets the condition.
    pub fn holds(&self, call: &impl Bindings) -> bool {
        self.node.eval(call).is_ok_and(|value| value.is_true())
    }
}

#[doc(hidden)]
impl Recipe {
    /// Returns the recipe's conditions, specialised parameters and launch sizes.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let conditions = self.require.iter().chain(self.default_if.iter().map(|(condition, _)| condition));
        let hints = self.hints.values().flatten();
        conditions.chain(self.specialise.values()).chain(hints).chain(self.invocation.sizes())
    }

    /// Returns the names of a plan's parameters, unless the source is a chain.
    pub(crate) fn param_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.default.names().chain(self.specialise.names()).chain(self.hints.names())
    }

    /// Returns the source's own tolerance, which is exact if it has none.
    pub fn own_tolerance(&self) -> Tolerance {
        self.tolerance.over(Tolerance::EXACT)
    }

    /// Returns the chain as it runs under a plan's route, or `None` if there is no such chain or route.
    fn routed(&self, params: &Params) -> Option<Arc<Routed>> {
        self.chain.as_ref()?.routed(self, params)
    }

    /// Returns those of a plan's parameters that are searched. The parameters of a step that the route skips get their
    /// defaults.
    pub fn searched(&self, params: &Params) -> Params {
        match &self.chain {
            Some(_) => self
                .default
                .with(&params.only(|name| name == ChainLayout::ROUTE || self.default.get(name).is_some()))
                .sorted(),
            None => params.only(|name| self.specialise.get(name).is_none() && self.hints.get(name).is_none()),
        }
    }

    /// Returns whether `values` lists the value of each searched parameter of a plan. Any route counts as listed.
    pub fn is_among(&self, values: &Map<Vec<Value>>, params: &Params) -> bool {
        let is_listed = |(name, value): (&Text, _)| match values.get(name) {
            Some(values) => values.contains(value),
            None => self.chain.is_some() && **name == *ChainLayout::ROUTE,
        };
        self.searched(params).iter().all(is_listed)
    }

    /// Returns whether a saved plan is still one of the source's, whose parameters now have these `values`.
    pub fn still_has(&self, values: &Map<Vec<Value>>, params: &Params) -> bool {
        let is_a_default = || self.defaults().any(|(_, default)| *default == self.searched(params));
        self.takes(params) && (self.names_kernels() || self.is_among(values, params) || is_a_default())
    }

    /// Replaces each specialised parameter in an expression by its definition.
    pub(crate) fn in_searched_terms(&self, node: &ExprNode) -> ExprNode {
        node.replace(&|name| self.specialise.get(name).map(|expr| expr.root().clone()))
    }

    /// Returns the search space for a call: the values of each parameter, and the conditions on them. The conditions of
    /// `require` come first.
    pub fn space(&self, values: &Map<Vec<Value>>, call: &Scope) -> (Map<Vec<Value>>, Vec<ExprNode>) {
        let (values, of_routes) = match &self.chain {
            Some(chain) => chain.space(self, values, call),
            None => (values.clone(), Vec::new()),
        };
        let own =
            self.require.iter().map(|condition| self.in_searched_terms(condition.root()).specialise(call));
        (values, own.chain(of_routes).collect())
    }

    /// Returns all of a plan's parameters for a call, given the searched ones.
    ///
    /// # Errors
    /// If a specialised parameter cannot be evaluated, or the route is not one of this chain.
    pub fn complete(&self, searched: &Params, call: &impl Bindings) -> Result<Params, String> {
        if self.chain.is_none() {
            return self.specialised(searched, call);
        }
        let flat = &self.routed(searched).ok_or("the route is not one of this chain")?.recipe;
        flat.specialised(&searched.only(|name| flat.default.get(name).is_some()), call)
    }

    /// Adds the parameters of this recipe's own `specialise` and `hints` to the searched ones. Those of a chain's steps
    /// are not added.
    pub(crate) fn specialised(&self, searched: &Params, call: &impl Bindings) -> Result<Params, String> {
        let mut params = searched.clone();
        for (name, expr) in self.specialise.iter() {
            let value =
                expr.eval(&(searched, call)).map_err(|error| format!("`{expr}` has no value: {error}"))?;
            params.set(name.clone(), value);
        }
        self.add_hints(&mut params, call);
        Ok(params.sorted())
    }

    /// Returns whether the source's plans run code that is saved with the results. A call of a library has none.
    pub fn has_kernel(&self) -> bool {
        self.provider.is_none()
    }

    /// Returns whether a plan is a single launch of a kernel, and so neither a chain nor a call of a library.
    pub fn is_one_kernel(&self) -> bool {
        self.provider.is_none() && self.chain.is_none()
    }

    /// Returns whether a plan that won on one key may be predicted for other keys.
    ///
    /// A library's kernel suits one shape, and for another shape the library's own heuristic usually does better.
    pub fn may_be_predicted(&self) -> bool {
        self.provider.is_none()
    }

    /// Returns whether the source calls a library that identifies its kernels by settings.
    pub fn names_kernels(&self) -> bool {
        matches!(self.provider, Some(Provider::CublasLt | Provider::Cudnn))
    }

    /// Returns whether `params` has exactly the parameters that a plan of this source needs.
    pub fn takes(&self, params: &Params) -> bool {
        if self.names_kernels() {
            return settings(params).is_some();
        }
        if self.chain.is_some() {
            return self.routed(params).is_some_and(|routed| routed.recipe.takes(params));
        }
        let mut names = Vec::from_iter(self.param_names());
        names.sort_unstable();
        params.names().eq(names)
    }

    /// Returns the defaults in order of precedence, each with its condition if it has one.
    pub fn defaults(&self) -> impl Iterator<Item = (Option<&Expr>, &Params)> {
        self.default_if
            .iter()
            .map(|(condition, params)| (Some(condition), params))
            .chain([(None, &self.default)])
    }

    /// Returns the parameters of the first default that is legal for a call.
    pub fn default_for(&self, call: &Scope) -> Option<Params> {
        self.defaults_for(call).into_iter().next()
    }

    /// Returns the default for a call. For a chain, this is followed by any route that other calls fall back to.
    pub fn defaults_for(&self, call: &Scope) -> Vec<Params> {
        if let Some(chain) = &self.chain {
            return chain.defaults(self, call);
        }
        let due = self.defaults().filter(|(condition, _)| condition.is_none_or(|it| it.holds(call)));
        let complete = due.filter_map(|(_, searched)| self.complete(searched, call).ok());
        complete.filter(|params| self.allows(params, call)).take(1).collect()
    }

    /// Returns whether a plan meets `require` on a call. The parameters must have been completed for that call.
    pub fn allows(&self, params: &Params, call: &Scope) -> bool {
        match &self.chain {
            Some(_) => self.routed(params).is_some_and(|routed| routed.recipe.allows(params, call)),
            None => self.require.iter().all(|condition| condition.holds(&(params, call))),
        }
    }

    /// Returns the guards which test that a call gives each specialised parameter the plan's value.
    fn specialisations(&self, params: &Params) -> impl Iterator<Item = GuardExpr> {
        let searched = self.searched(params);
        let guard = move |(name, expr): (&Text, &Expr)| {
            GuardExpr::new(expr.root().clone().equals(params.get(name)?).specialise(&searched), true)
        };
        self.specialise.iter().filter_map(guard)
    }

    /// Returns the conditions that a call must meet for a plan with these parameters.
    pub fn guards(&self, params: &Params) -> impl Iterator<Item = GuardExpr> + use<> {
        let routed = self.routed(params);
        let flat = routed.as_ref().map_or(self, |routed| &routed.recipe);
        let required =
            flat.require.iter().filter_map(|it| GuardExpr::new(it.root().specialise(params), false));
        let mut guards = Vec::new();
        // The steps of a chain often have the same condition, which is then kept only once.
        for guard in flat.specialisations(params).chain(required) {
            guards.extend((routed.is_none() || !guards.contains(&guard)).then_some(guard));
        }
        for hint in flat.hint_guards(params) {
            guards.extend(guards.iter().all(|guard| guard.node != hint.node).then_some(hint));
        }
        guards.into_iter()
    }

    /// Returns whether a plan may serve a call, by the same tests as [`pretune::Plan::admit`].
    pub fn admits(&self, signature: &Signature, params: &Params, call: &Scope) -> bool {
        let routed = self.routed(params);
        let flat = routed.as_ref().map_or(self, |routed| &routed.recipe);
        flat.specialisations(params).chain(flat.hint_guards(params)).all(|guard| guard.holds(call))
            && self.allows(params, call)
            && self.check_limits(signature, params, call).is_ok()
    }

    /// Returns the kinds and layout parameters on which the code must be specialised, even if its file does not name
    /// them.
    ///
    /// Code is compiled for the types of its arguments, and is verified under one layout.
    pub(crate) fn required_specialisations(&self, signature: &Signature) -> Vec<Text> {
        let taken = [self.invocation.leaves(signature), self.invocation.constant_indices(signature)].concat();
        let types = taken.into_iter().filter_map(|index| signature.args[index].of()?.expr());
        let names: Vec<&str> =
            types.flat_map(|expr| expr.root().names()).chain(signature.layout.names()).collect();
        signature.enumerated(&names).iter().map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn validate(&self, signature: &Signature) -> Checked {
        if self.provider.is_some() && signature.library.is_none() {
            return mistake(
                &self.name,
                format!("`{}` calls a library, but the op is no `Matmul` or `Conv`", self.name),
                "remove it",
            );
        }
        self.invocation.validate(signature)?;
        self.chain.iter().try_for_each(|chain| chain.validate(&self.name, signature))?;
        let mut names = signature.names();
        self.validate_names(signature, &names)?;
        let alignments = Vec::from_iter(signature.buffers().map(crate::BufferSpec::alignment));
        for (condition, params) in &self.default_if {
            check_names(condition, &signature.guard_names())?;
            signature.require_numbers(condition, condition.root(), &())?;
            if !params.names().eq(self.default.names()) {
                return mistake(
                    condition.text(),
                    "this default has other parameters than the source",
                    "give it the same",
                );
            }
        }
        names.extend(self.default.names().map(String::from));
        self.specialise.values().try_for_each(|expr| check_names(expr, &names))?;
        names.extend(self.specialise.names().map(String::from));

        let params = self.sample_params(signature);
        for (name, expr) in self.specialise.iter() {
            let value = params.get(name).cloned().unwrap_or(Value::Int(0));
            signature.require_numbers(expr, &expr.root().clone().equals(&value), &self.default)?;
        }
        let own = Vec::from_iter(self.default.names().chain(self.specialise.names()).map(String::from));
        let supplies = || self.invocation.supplies(signature).map(|(_, arg)| arg);
        supplies()
            .filter_map(|arg| arg.of())
            .try_for_each(|of| signature.validate_type(of, &own, &params))?;
        let sizes: Vec<&Expr> =
            self.invocation.sizes().chain(supplies().flat_map(|arg| arg.expressions())).collect();
        sizes.iter().try_for_each(|size| check_names(size, &names))?;
        names.extend(alignments);
        let conditions = || self.require.iter().chain(self.hints.values().flatten());
        conditions().try_for_each(|condition| check_names(condition, &names))?;
        conditions().chain(sizes).try_for_each(|expr| signature.require_numbers(expr, expr.root(), &params))
    }

    /// Checks that no two parameters or values of the call share a name, and that `specialise` lacks nothing.
    fn validate_names(&self, signature: &Signature, of_the_call: &[String]) -> Checked {
        // A value of the call may be specialised on under its own name.
        let renaming =
            self.specialise.iter().filter(|(name, expr)| **expr != Expr::name(name)).map(|(name, _)| name);
        let mut own = self.default.iter().map(|(name, _)| name).chain(renaming);
        if let Some(name) = own.find(|name| of_the_call.iter().any(|taken| taken == name.as_str())) {
            return mistake(
                name,
                format!("`{name}` is both a parameter and a value of the call"),
                "rename the parameter",
            );
        }
        if let Some((name, _)) = self.specialise.iter().find(|(name, _)| self.default.get(name).is_some()) {
            return mistake(
                name,
                format!("`{name}` is both searched and specialised"),
                "remove it from `params`",
            );
        }
        match self
            .required_specialisations(signature)
            .into_iter()
            .find(|name| self.specialise.get(name).is_none())
        {
            Some(name) => mistake(
                &self.name,
                format!("`{}` must be specialised on `{name}`", self.name),
                "add that to `specialise`",
            ),
            None => Ok(()),
        }
    }

    /// Returns the default's parameters for [a made-up call](Signature::sample_call). This shows which specialised
    /// parameters are words and which are numbers.
    pub(crate) fn sample_params(&self, signature: &Signature) -> Params {
        let call = signature.sample_call();
        let mut params = self.default.clone();
        for (name, expr) in self.specialise.iter() {
            params.set(name.clone(), expr.eval(&(&self.default, &call)).unwrap_or(Value::Int(1)));
        }
        params
    }
}
