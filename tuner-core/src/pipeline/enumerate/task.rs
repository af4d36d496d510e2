//! The work on one key, and what is known of it so far.

use std::collections::{BTreeMap, HashMap};

use pretune::measure::Rejection;

use pretune_schema::results::Shard;
use pretune_schema::{Map, Params, Scope, Text};
use pretune_search::{Pick, Space};

use super::listing::Listing;
use crate::candidate::Candidate;
use crate::pipeline::Filter;
use crate::problem::Problem;
use crate::source::Source;
use crate::store::{Outcome, Trial};

/// How a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchEnd {
    /// No candidate is left.
    Exhausted,
    BudgetSpent,
    OutOfTime,
}

pub struct Task<'a> {
    pub problem: Problem,
    /// A digest of everything that a candidate's outcome depends on, except the candidate.
    pub problem_id: String,
    /// The files that the problem's data comes from.
    pub data: Map<Text>,
    /// A digest of the problem and the sources.
    pub context: String,
    /// The context followed by a digest of the parameters' values. An entry saves this as `covers`.
    pub inputs_digest: String,
    pub sources: &'a [&'a dyn Source],
    pub call: Scope,
    pub filter: Option<Filter<'a>>,
    /// Which part of the candidates is this shard's, if it shares the key.
    pub part: Option<Shard>,
    /// What each library offers, by its source's name. This is empty until the libraries are asked.
    pub listings: BTreeMap<Text, Listing>,
    /// The defaults that are legal on this key, in the order of their sources.
    pub defaults: Vec<Candidate<'a>>,
    /// The saved plans that are still candidates, best first.
    pub incumbents: Vec<Candidate<'a>>,
    /// Every candidate that has an outcome from this run or an earlier one, by its id.
    pub tried: BTreeMap<String, (Candidate<'a>, Trial)>,
    /// For the digest of a binary and its launch, the id of a candidate that has both.
    by_binary: HashMap<String, String>,
}

impl<'a> Task<'a> {
    pub fn new(
        problem: Problem,
        problem_id: String,
        data: Map<Text>,
        context: String,
        values: &str,
        sources: &'a [&'a dyn Source],
    ) -> Self {
        let (call, inputs_digest) = (problem.scope(), format!("{context}-{values}"));
        let defaults = sources.iter().flat_map(|&source| Candidate::defaults_for(source, &call)).collect();
        let (filter, part, listings, incumbents, tried, by_binary) = Default::default();
        Self {
            problem,
            problem_id,
            data,
            context,
            inputs_digest,
            sources,
            call,
            filter,
            part,
            listings,
            defaults,
            incumbents,
            tried,
            by_binary,
        }
    }

    /// Returns the value of each layout parameter.
    pub fn layout(&self) -> Params {
        self.problem.given.only(|name| self.problem.signature.layout.get(name).is_some())
    }

    /// Returns the candidate with this source and these parameters, if the spec has it and it is legal on
    /// this key.
    ///
    /// Specialised parameters are computed again, so `params` may come from another key.
    pub fn find(&self, name: &str, params: &Params) -> Option<Candidate<'a>> {
        let &source = self.sources.iter().find(|source| source.recipe().name.as_str() == name)?;
        let (recipe, searched) = (source.recipe(), source.recipe().searched(params));
        let params = recipe.complete(&searched, &self.call).ok()?;
        if let Some(default) =
            self.defaults.iter().find(|it| it.source.recipe().name == recipe.name && it.params == params)
        {
            return Some(default.clone());
        }
        let is_legal = recipe.takes(&params)
            && (recipe.names_kernels() || recipe.is_among(source.params(), &params))
            && recipe.allows(&params, &self.call);
        (is_legal && !self.is_blocked(source, &params)).then(|| Candidate::new(source, params))
    }

    /// Returns the candidate that the search means by a pick.
    pub fn candidate(&self, pick: &Pick) -> Option<Candidate<'a>> {
        let name = &self.sources[pick.space].recipe().name;
        if self.listings.contains_key(name) {
            self.find(name, &Listing::params(&pick.params))
        } else {
            self.find(name, &pick.params)
        }
    }

    /// The inverse of [`Task::candidate`].
    pub fn pick(&self, Candidate { source, params, .. }: &Candidate<'_>) -> Pick {
        let space =
            self.sources.iter().position(|it| it.recipe().name == source.recipe().name).unwrap_or(usize::MAX);
        let listing = self.listings.get(&source.recipe().name);
        Pick {
            space,
            params: listing.map_or_else(|| source.recipe().searched(params), |it| it.point(params)),
        }
    }

    /// Returns a source's space on this key. Its first conditions are those of the source's `require`, in
    /// order.
    pub fn space(&self, source: &dyn Source) -> Space {
        let whole = self.whole_space(source);
        let Some(part) = self.part else { return whole };
        let default = self.defaults.iter().find(|it| it.source.recipe().name == source.recipe().name);
        whole.part(part, default.map(|it| self.pick(it).params).as_ref())
    }

    /// Counts the tried candidates that belong to other shards' parts, as saved plans may.
    pub fn outside_this_part(&self) -> usize {
        let of_a_source = |(index, &source): (usize, &&dyn Source)| {
            let (space, picks) = (self.space(source), self.tried.values().map(|(it, _)| self.pick(it)));
            picks.filter(|pick| pick.space == index && !space.contains(&pick.params)).count()
        };
        self.part.map_or(0, |_| self.sources.iter().enumerate().map(of_a_source).sum())
    }

    /// Counts the tried candidates that another shard counts as its own. Every shard tries the defaults, and
    /// the first counts them.
    pub fn shared(&self) -> usize {
        let defaults = self.defaults.iter().filter(|it| self.tried.contains_key(&it.id));
        self.outside_this_part()
            + if self.part.is_some_and(|part| part.index() > 0) { defaults.count() } else { 0 }
    }

    fn whole_space(&self, source: &dyn Source) -> Space {
        let recipe = source.recipe();
        if let Some(listing) = self.listings.get(&recipe.name) {
            return listing.space(self.defaults.iter().any(|it| it.source.recipe().name == recipe.name));
        }
        let (values, conditions) = recipe.space(source.params(), &self.call);
        Space::new(&values, conditions)
    }

    pub fn absorb(&mut self, candidate: Candidate<'a>, trial: Trial) {
        if let Some(binary) = &trial.binary {
            self.by_binary.insert(binary.clone(), candidate.id.clone());
        }
        self.tried.insert(candidate.id.clone(), (candidate, trial));
    }

    /// Returns the trial of a candidate whose binary and launch have this digest.
    pub fn trial_of_binary(&self, binary: &str) -> Option<&Trial> {
        self.tried.get(self.by_binary.get(binary)?).map(|(_, trial)| trial)
    }

    /// Returns the first default that passed.
    pub fn working_default(&self) -> Option<&Candidate<'a>> {
        self.defaults
            .iter()
            .find(|it| self.tried.get(&it.id).is_some_and(|(_, trial)| trial.time().is_some()))
    }

    /// Returns the candidates that passed, with their rough times.
    pub fn times(&self) -> impl Iterator<Item = (&Candidate<'a>, f64)> {
        self.tried.values().filter_map(|(candidate, trial)| Some((candidate, trial.time()?)))
    }

    /// Returns the candidates that passed, with their rough times, fastest first.
    pub fn leaders(&self) -> Vec<(&Candidate<'a>, f64)> {
        let mut leaders = Vec::from_iter(self.times());
        leaders.sort_by(|a, b| a.1.total_cmp(&b.1).then_with(|| a.0.params.cmp(&b.0.params)));
        leaders
    }

    pub fn rejections(&self) -> impl Iterator<Item = (&Candidate<'a>, &Rejection)> {
        self.tried.values().filter_map(|(candidate, trial)| match &trial.outcome {
            Outcome::Rejected(rejection) => Some((candidate, rejection)),
            Outcome::TimeUs(_) => None,
        })
    }
}
