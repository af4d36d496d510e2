//! What verification learned beyond single keys: where a plan must not run, and what was probed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Build, Cell, Choice, DeviceResults, Entry, Failure, layout};
use crate::common::document::is_default;
use crate::expr::{ExprNode, Unary};
use crate::{Expr, GuardExpr, Key, Params, Recipe, Scope, Text, Value, digest, plan_id};

/// The version of the checks that the tuner applies to a key's plans. Entries of the first release have 0.
#[doc(hidden)]
pub const CHECKS: u32 = 1;

/// Conditions that the tuner learned for a plan. A table tests them like the spec's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Restriction {
    /// The name of the plan's source.
    pub source: Text,
    /// The plan's parameters.
    pub params: Params,
    /// The conditions that a call must meet. This is `False` if no condition explains the failure.
    pub require: Vec<Expr>,
    /// A call that does not meet them, and what happened on it.
    pub case: String,
    /// That call's key, if a probe or a sample found the failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<Key>,
}

/// A plan with a failure that is not explained, or that may be only rounding. It serves only the keys on which it
/// passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Unsound {
    pub source: Text,
    pub params: Params,
    /// A key that the plan's guards admit, and how the plan failed on it.
    pub case: String,
    /// The failing key, if a live tuner found the failure. The next run of the tuner looks for a condition that
    /// explains it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<Key>,
}

/// The record that a device's plans were probed on sizes that were not tuned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Probed {
    /// A digest of the sources and the entries at the time of probing. If it changes, there may be more to probe.
    pub covers: String,
    /// The builds of defaults that could not be verified on any call, which a table leaves out. One with no kernel
    /// stands for all builds of that default.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::lines")]
    pub unverified: Vec<Build>,
    /// A saved plan that was probed like a default. It serves the calls that the defaults' guards exclude.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "layout::line")]
    pub stand_in: Option<Build>,
}

impl Unsound {
    fn is_for(&self, source: &str, params: &Params) -> bool {
        *self.source == *source && self.params == *params
    }
}

#[doc(hidden)]
impl Restriction {
    /// Restricts a plan to the calls that meet some conditions.
    pub fn new(source: Text, params: Params, require: Vec<Expr>, case: String) -> Self {
        Self { source, params, require, case, key: None }
    }

    /// Bans a plan from every call.
    pub fn ban(source: Text, params: Params, case: String) -> Self {
        Self::new(source, params, vec![Value::Bool(false).into()], case)
    }

    /// Whether the restriction admits no call at all.
    pub fn is_ban(&self) -> bool {
        self.require.iter().any(|it| *it.root() == ExprNode::Value(Value::Bool(false)))
    }

    /// Keeps a plan from exactly these keys, on which it failed. Returns `None` if there are no keys.
    pub fn excluding<'a>(
        source: Text,
        params: Params,
        keys: impl IntoIterator<Item = &'a Key>,
    ) -> Option<Self> {
        let other_than = |key: &Key| {
            let fields = key.iter().map(|(name, value)| ExprNode::Name(name.to_string()).equals(value));
            let all = fields.reduce(|a, b| ExprNode::And(a.into(), b.into()))?;
            Some(Expr::from(ExprNode::Unary(Unary::Not, all.into())))
        };
        let mut keys = keys.into_iter().peekable();
        let case = format!("on {}: it failed in the imported timings", keys.peek()?);
        Some(Self::new(source, params, keys.filter_map(other_than).collect(), case))
    }

    /// Whether the restriction applies to this plan.
    pub fn is_for(&self, source: &str, params: &Params) -> bool {
        *self.source == *source && self.params == *params
    }

    /// Whether a call meets all the conditions.
    pub fn admits(&self, call: &Scope) -> bool {
        self.require.iter().all(|condition| condition.holds(call))
    }

    /// Returns the conditions as guards.
    pub fn guards(&self) -> impl Iterator<Item = GuardExpr> {
        self.require.iter().filter_map(|condition| GuardExpr::new(condition.root().specialise(&()), false))
    }

    /// Whether a source's own `require` already has all of these conditions.
    pub fn is_implied_by(&self, recipe: &Recipe) -> bool {
        let mut own = Vec::from_iter(recipe.guards(&self.params).map(|guard| guard.node));
        while let Some(index) = own.iter().position(|node| matches!(node, ExprNode::And(..))) {
            if let ExprNode::And(a, b) = own.swap_remove(index) {
                own.extend([*a, *b]);
            }
        }
        self.guards().all(|guard| own.contains(&guard.node))
    }

    /// Returns the conditions as text, joined by `and`.
    pub fn condition(&self) -> String {
        Vec::from_iter(self.require.iter().map(Expr::to_string)).join(" and ")
    }

    /// Returns a condition with the same effect, for the user to paste into the source's `require`.
    fn for_the_spec(&self, recipe: &Recipe) -> String {
        // The parameters of a chain's steps are not in scope of its own conditions.
        let searched = recipe.searched(&self.params).only(|_| recipe.chain.is_none());
        let is = |(name, value): (&Text, &Value)| ExprNode::Name(name.to_string()).equals(value).to_string();
        match Vec::from_iter(searched.iter().map(is)).join(" and ") {
            this_plan if this_plan.is_empty() => self.condition(),
            this_plan => format!("not ({this_plan}) or {}", self.condition()),
        }
    }
}

#[doc(hidden)]
impl DeviceResults {
    /// Describes the restrictions for the user. Plans with the same guard share one message, which has a line to
    /// paste into the spec.
    pub fn describe_restrictions(&self) -> Vec<String> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for restriction in &self.restrictions {
            alike.entry((&restriction.source, restriction.condition())).or_default().push(restriction);
        }
        let describe = |((source, condition), all): ((&Text, String), Vec<&Restriction>)| {
            let (plan, case) = (plan_id(source, &all[0].params), &all[0].case);
            let others = match all.len() - 1 {
                0 => String::new(),
                more => format!(". The same holds for {more} more of the source's plans"),
            };
            if all[0].is_ban() {
                let cause = "no simple condition explains where it goes wrong";
                return Some(format!("{plan} serves no key, since {cause}{others}\n{case}"));
            }
            let recipe = &self.source(source)?.recipe;
            let lines = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| it.for_the_spec(recipe))));
            Some(format!(
                "{plan} goes wrong unless {condition}, which is now one of its guards{others}\n{case}\n  \
                help: mend the kernel, or say so in the source `{source}`:\n    require: {lines:?},"
            ))
        };
        alike.into_iter().filter_map(describe).collect()
    }

    /// Iterates over the restrictions on a plan.
    pub fn restrictions_on<'a>(
        &'a self,
        source: &'a str,
        params: &'a Params,
    ) -> impl Iterator<Item = &'a Restriction> {
        self.restrictions.iter().filter(move |it| it.is_for(source, params))
    }

    /// Returns the guards that the restrictions on a plan add to those of the spec.
    pub fn learned_guards(&self, source: &str, params: &Params) -> Vec<Expr> {
        self.restrictions_on(source, params).flat_map(|it| it.require.iter().cloned()).collect()
    }

    /// Whether a plan is among the builds of its source's defaults.
    pub fn is_a_default(&self, source: &str, params: &Params) -> bool {
        self.source(source).is_some_and(|it| it.defaults.iter().any(|default| default.params == *params))
    }

    /// Returns the [stand-in](Probed::stand_in), for as long as the results keep that plan and know of no fault in it.
    pub fn stand_in(&self) -> Option<&Build> {
        let build = self.probed.as_ref()?.stand_in.as_ref()?;
        (self.builds().any(|it| **it == *build) && !self.is_unsound(build)).then_some(build)
    }

    /// Whether a restriction bans a plan from every key.
    pub fn is_banned(&self, source: &str, params: &Params) -> bool {
        self.restrictions_on(source, params).any(Restriction::is_ban)
    }

    /// Records a restriction, unless an equal one is already recorded.
    pub fn restrict(&mut self, restriction: Restriction) {
        let is_the_same = |it: &Restriction| {
            it.is_for(&restriction.source, &restriction.params) && it.require == restriction.require
        };
        if !self.restrictions.iter().any(is_the_same) {
            self.restrictions.push(restriction);
        }
    }

    /// Removes each plan from the entries whose keys its restrictions exclude. Returns the entries that lost their
    /// winner, as they were before.
    ///
    /// A key that is left with no plan becomes a failure.
    pub fn enforce_restrictions(&mut self) -> Vec<Entry> {
        let (signature, mut without_a_winner) = (self.signature(), Vec::new());
        for entry in self.entries.iter_mut().filter(|_| !self.restrictions.is_empty()) {
            let call = signature.scope(&entry.key, &entry.lens, &self.device);
            let is_excluded = |plan: &Build| {
                self.restrictions.iter().any(|it| it.is_for(&plan.source, &plan.params) && !it.admits(&call))
            };
            without_a_winner
                .extend(entry.plans.first().filter(|winner| is_excluded(winner)).map(|_| entry.clone()));
            let is_the_default = |plan: &Build| {
                let source = self.sources.iter().find(|source| source.recipe.name == plan.source);
                source.and_then(|source| source.recipe.default_for(&call)).as_ref() == Some(&plan.params)
            };
            let excluded = Vec::from_iter(entry.plans.extract_if(.., |plan| is_excluded(plan)));
            if excluded.iter().any(|plan| is_the_default(plan)) {
                entry.default_us = None;
            }
        }
        let emptied = self.entries.extract_if(.., |entry| entry.plans.is_empty());
        self.failures.extend(emptied.map(|it| Failure { key: it.key, failed_defaults: it.failed_defaults }));
        self.failures.sort_by(|a, b| a.key.cmp(&b.key));
        without_a_winner
    }

    /// Whether a build's plan is recorded as unsound.
    pub fn is_unsound(&self, build: &Build) -> bool {
        self.unsound.iter().any(|it| it.is_for(&build.source, &build.params))
    }

    /// Records a plan as unsound, unless it is already recorded.
    pub fn mark_unsound(&mut self, plan: Unsound) {
        if !self.unsound.iter().any(|it| it.is_for(&plan.source, &plan.params)) {
            self.unsound.push(plan);
        }
    }

    /// Iterates over the sources whose default failed on a key that no restriction excludes.
    pub(super) fn unexplained_failed_defaults(&self) -> impl Iterator<Item = &Text> {
        let of_entries = self.entries.iter().map(|it| (&it.key, &it.failed_defaults));
        let all = of_entries.chain(self.failures.iter().map(|it| (&it.key, &it.failed_defaults)));
        let is_explained = |key: &Key, name: &Text| {
            let call = self.scope(&self.signature(), key);
            let defaults =
                self.source(name).map(|source| source.recipe.defaults_for(&call)).unwrap_or_default();
            defaults.iter().any(|params| self.restrictions_on(name, params).any(|it| !it.admits(&call)))
        };
        all.flat_map(move |(key, names)| names.iter().filter(move |name| !is_explained(key, name)))
    }

    /// Derives restrictions that keep an imported default and the predicted plans from the keys on which they
    /// failed.
    ///
    /// Version 0.1 stored no restrictions, so its files depend on this. `pretune import` now also stores them,
    /// since it sees the failures of every kept plan, while the entries record only those of the cover.
    pub(super) fn imported_failures(&self) -> Vec<Restriction> {
        let Some(source) = self.sources.first().filter(|_| self.is_imported()) else { return Vec::new() };
        let predicted =
            self.prediction.iter().flat_map(|prediction| &prediction.plans).map(|build| &build.params);
        let cells =
            Vec::from_iter(self.entries.iter().map(|entry| entry.cover_us.read().unwrap_or_default()));
        let restriction = |(column, params): (usize, &Params)| {
            // If the entry has no cells, assume that the default failed if it has no time and some candidate
            // failed.
            let failed = |(entry, cells): &(&Entry, &Vec<Cell>)| match cells.get(column) {
                Some(&cell) => cell == Cell::Failed,
                None => column == 0 && entry.default_us.is_none() && !entry.rejected.is_empty(),
            };
            let keys = self.entries.iter().zip(&cells).filter(failed).map(|(entry, _)| &entry.key);
            let keys = keys.chain(self.failures.iter().map(|failure| &failure.key));
            Restriction::excluding(source.recipe.name.clone(), params.clone(), keys)
        };
        [&source.recipe.default].into_iter().chain(predicted).enumerate().filter_map(restriction).collect()
    }

    /// Whether probing could not verify a build of a default, or every key failed.
    pub(super) fn is_unverified(&self, default: &Choice<'_>) -> bool {
        (self.entries.is_empty() && !self.failures.is_empty())
            || self.probed.iter().flat_map(|probed| &probed.unverified).any(|build| {
                (&build.source, &build.params) == (&default.source.recipe.name, default.params)
                    && build.kernel.as_ref().is_none_or(|kernel| Some(kernel) == default.compiled)
            })
    }

    fn digest_for_probing(&self) -> String {
        let sources =
            self.sources.iter().map(|it| ron::to_string(&(&it.recipe, &it.built_from.hash, &it.defaults)));
        let entry = |it: &Entry| {
            let plans = BTreeSet::from_iter(it.plans.iter().map(|plan| plan.id()));
            format!("{} {plans:?} {:?}", it.key, it.rejected)
        };
        let failures = self.failures.iter().map(|it| it.key.to_string());
        let unsound = self.unsound.iter().map(|it| plan_id(&it.source, &it.params));
        digest(sources.flatten().chain(self.entries.iter().map(entry)).chain(failures).chain(unsound))
    }

    /// Records that the plans were probed in their current state.
    pub fn set_probed(&mut self, unverified: Vec<Build>, stand_in: Option<Build>) {
        self.probed = Some(Probed { covers: self.digest_for_probing(), unverified, stand_in });
    }

    /// Whether the plans were probed, and have not changed since.
    pub fn is_probed(&self) -> bool {
        self.probed.as_ref().is_some_and(|probed| probed.covers == self.digest_for_probing())
    }

    /// Iterates over the entries whose plans had weaker checks than the tuner now applies. Those come from the
    /// first release or from a live tuner.
    pub fn weakly_checked(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.checks < CHECKS && !self.is_imported())
    }
}
