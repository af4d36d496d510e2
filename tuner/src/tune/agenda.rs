//! What a run is to cover: the keys, and for each the candidates that the budget buys.

use std::collections::BTreeSet;

use pretune::Device;
use pretune_schema::results::DeviceResults;
use pretune_schema::spec::Reference;
use pretune_schema::{Expr, Key, Map, Spec, Text, digest};

use crate::builds::Candidate;
use crate::error::Result;
use crate::problem::{Problem, digest_of};
use crate::source::Source;
use crate::space::{MAX_LISTED, Space, is_guard};
use crate::{Error, Options};

pub struct Agenda<'a> {
    pub spec: &'a Spec,
    pub sources: &'a [&'a dyn Source],
    pub reference: Option<&'a dyn Source>,
    pub options: &'a Options,
    device: Device,
    cold: Vec<Text>,
    /// The defaults in the order of their sources, then the others in an order that the seed decides.
    candidates: Vec<Candidate<'a>>,
    /// By key: a digest of all that a candidate's outcome depends on, the candidate apart.
    problem_ids: Vec<String>,
}

/// The work on one key.
pub struct Task<'a> {
    pub problem: Problem,
    pub problem_id: &'a str,
    /// The candidates whose guards hold for this key.
    pub legal: Vec<&'a Candidate<'a>>,
    /// The saved plans that are still candidates, best first.
    pub incumbents: Vec<&'a Candidate<'a>>,
    /// Those to try: defaults, incumbents, and as many others as the budget allows.
    pub picks: Vec<&'a Candidate<'a>>,
    /// A digest of the problem and the sources.
    pub context: String,
    /// The context, and a digest of the candidates that the budget buys.
    pub covers: String,
}

impl<'a> Agenda<'a> {
    /// Works out every key, so that a mistake in the last is found before the first is tuned.
    pub fn new(
        spec: &'a Spec,
        sources: &'a [&'a dyn Source],
        reference: Option<&'a dyn Source>,
        device: Device,
        options: &'a Options,
    ) -> Result<Self> {
        let (cold, candidates) = (spec.cold_buffers()?, enumerate(spec, sources, options)?);
        let mut agenda =
            Self { spec, sources, reference, options, device, cold, candidates, problem_ids: Vec::new() };
        let reference_id = reference.map(|reference| Candidate::default_of(reference).id);
        for key in &spec.keys {
            let problem = agenda.problem(key);
            problem.operands().map_err(|unfit| {
                spec.error(&unfit.at, unfit.message, "change it, or leave this shape out")
            })?;
            let data = problem.data_digest(&spec.resolve(""), agenda.reference_files())?;
            agenda.problem_ids.push(digest_of(&(problem, &reference_id, data)));
        }
        Ok(agenda)
    }

    fn problem(&self, key: &Key) -> Problem {
        let (signature, cold) = (self.spec.signature.clone(), self.cold.clone());
        Problem { signature, key: key.clone(), device: self.device, cold, method: self.options.method }
    }

    pub fn reference_files(&self) -> Option<&Map<Text>> {
        if let Reference::Npy(files) = &self.spec.reference { Some(files) } else { None }
    }

    /// The work on the key at a place of the spec's list.
    pub fn task(&self, place: usize, saved: Option<&DeviceResults>) -> Task<'_> {
        let problem = self.problem(&self.spec.keys[place]);
        let call = problem.scope();
        let is_legal = |candidate: &&Candidate<'_>| {
            candidate
                .source
                .recipe()
                .require
                .iter()
                .all(|condition| condition.holds(&(&candidate.params, &call)))
        };
        let legal: Vec<&Candidate<'_>> = self.candidates.iter().filter(is_legal).collect();

        let saved_plans =
            saved.and_then(|saved| saved.entry(&problem.key)).into_iter().flat_map(|entry| &entry.plans);
        let incumbents: Vec<_> = saved_plans
            .filter_map(|plan| {
                legal
                    .iter()
                    .find(|it| it.params == plan.params && it.source.recipe().name == plan.source)
                    .copied()
            })
            .collect();

        let defaults = &legal[..legal.iter().take_while(|candidate| candidate.is_default()).count()];
        let budget = self.options.budget.map_or(usize::MAX, usize::from);
        let mut seen = BTreeSet::new();
        let mut picks: Vec<_> = [defaults, &incumbents].concat();
        picks.retain(|candidate| seen.insert(&candidate.id));
        let room = budget.saturating_sub(picks.len());
        picks.extend(legal.iter().filter(|candidate| !seen.contains(&candidate.id)).take(room));

        let problem_id = &self.problem_ids[place];
        let sources: Vec<_> =
            self.sources.iter().map(|source| (source.recipe(), &source.provenance().hash)).collect();
        let context = digest_of(&(problem_id, sources));
        let bought: BTreeSet<&str> =
            legal.iter().take(budget).map(|candidate| candidate.id.as_str()).collect();
        let covers = format!("{context}-{}", digest(bought));
        Task { problem, problem_id, legal, incumbents, picks, context, covers }
    }

    /// The conditions that depend on the call, which are what can leave a key with no candidate.
    pub fn guards(&self) -> impl Iterator<Item = &Expr> {
        self.sources.iter().flat_map(|source| {
            source.recipe().require.iter().filter(|condition| is_guard(condition, source.params()))
        })
    }
}

fn enumerate<'a>(spec: &Spec, sources: &[&'a dyn Source], options: &Options) -> Result<Vec<Candidate<'a>>> {
    let mut names = BTreeSet::new();
    let mut others = Vec::new();
    for &source in sources {
        let recipe = source.recipe();
        if !names.insert(&recipe.name) {
            return Err(Error::Setup(format!("two sources are called `{}`", recipe.name)));
        }
        spec.check_recipe(recipe)?;
        let space = Space::new(source.params(), recipe);
        let all = match (space.list(), options.budget) {
            (Some(all), _) => all,
            // With room to spare, since guards will rule some of them out.
            (None, Some(budget)) => {
                space.sample(budget.get().saturating_mul(20).clamp(10_000, MAX_LISTED), options.seed)
            }
            (None, None) => {
                let message = format!("`{}` has too many candidates to try them all", recipe.name);
                return Err(spec
                    .error(&recipe.name, message, "pass `--budget N`, or list fewer values")
                    .into());
            }
        };
        others.extend(
            all.into_iter()
                .filter(|params| *params != recipe.default)
                .map(|params| Candidate::new(source, params)),
        );
    }
    // By name, so that a new value or an edited kernel does not reshuffle what a budget buys.
    others.sort_by_cached_key(|candidate| digest([options.seed.to_string(), candidate.name()]));
    Ok(sources.iter().map(|&source| Candidate::default_of(source)).chain(others).collect())
}
