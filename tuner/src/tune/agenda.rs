//! What a run is to cover: the keys, and for each the candidates that the budget buys.

use std::collections::BTreeSet;

use std::path::PathBuf;

use pretune::Device;
use pretune_schema::results::{self, DeviceResults};
use pretune_schema::spec::Reference;
use pretune_schema::{Expr, Key, Map, Params, Spec, Text, digest};

use crate::builds::Candidate;
use crate::data::DataSets;
use crate::error::Result;
use crate::problem::{Problem, digest_of};
use crate::source::Source;
use crate::space::{MAX_LISTED, Space, is_guard};
use crate::{Error, Options};

pub struct Agenda<'a> {
    pub spec: &'a Spec,
    pub sources: &'a [&'a dyn Source],
    pub reference: Option<&'a dyn Source>,
    pub checkers: Map<&'a dyn Source>,
    pub options: &'a Options,
    pub data: DataSets,
    device: Device,
    cold: Vec<Text>,
    /// By their searched parameters, in an order that the seed decides.
    candidates: Vec<Candidate<'a>>,
}

/// The work on one key.
pub struct Task<'a> {
    pub problem: Problem,
    /// A digest of all that a candidate's outcome depends on, the candidate apart.
    pub problem_id: String,
    /// The files that its data comes from.
    pub data: Map<Text>,
    /// The candidates whose guards hold for this key.
    pub legal: Vec<Candidate<'a>>,
    /// The saved plans that are still candidates, best first.
    pub incumbents: Vec<Candidate<'a>>,
    /// Those to try: defaults, incumbents, and as many others as the budget allows.
    pub picks: Vec<Candidate<'a>>,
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
        checkers: Map<&'a dyn Source>,
        device: Device,
        work: PathBuf,
        options: &'a Options,
    ) -> Result<Self> {
        let (cold, candidates) = (spec.cold_buffers()?, enumerate(spec, sources, options)?);
        let data =
            DataSets::new(spec.resolve(""), spec.data.clone(), outputs_in_files(spec), work, &options.stop);
        let agenda = Self { spec, sources, reference, checkers, options, data, device, cold, candidates };
        for layout in spec.signature.layout.combinations() {
            for key in &spec.keys {
                let problem = agenda.outline(key, &layout);
                agenda.data.origins(&problem)?;
                // Otherwise the key's data has to be written first.
                if spec.signature.measured_buffers().next().is_none() {
                    agenda.require_operands(&problem)?;
                }
            }
        }
        Ok(agenda)
    }

    /// A problem, less the lengths of its files.
    fn outline(&self, key: &Key, layout: &Params) -> Problem {
        let (signature, cold) = (self.spec.signature.essence(), self.cold.clone());
        Problem {
            signature,
            key: key.clone(),
            given: layout.clone(),
            device: self.device,
            cold,
            method: self.options.method,
        }
    }

    fn require_operands(&self, problem: &Problem) -> Result {
        let unfit = problem.operands().err();
        unfit.map_or(Ok(()), |it| {
            Err(self.spec.error(&it.at, it.message, "change it, or leave this shape out").into())
        })
    }

    fn identify(&self, outline: &Problem, data: &Map<Text>) -> String {
        let judges = self.reference.iter().chain(self.checkers.values());
        let judges = Vec::from_iter(judges.map(|source| (source.recipe(), &source.provenance().hash)));
        digest_of(&(outline, judges, Vec::from_iter(self.checkers.names()), &self.spec.data, data))
    }

    fn context(&self, problem_id: &str) -> String {
        digest_of(&(
            problem_id,
            Vec::from_iter(self.sources.iter().map(|source| (source.recipe(), &source.provenance().hash))),
        ))
    }

    /// A problem with its id and the files of its data. Saved lengths spare running a data program.
    pub fn problem(
        &self,
        key: &Key,
        layout: &Params,
        saved: Option<&DeviceResults>,
    ) -> Result<(Problem, String, Map<Text>)> {
        let mut problem = self.outline(key, layout);
        let data = self.data.origins(&problem)?;
        let id = self.identify(&problem, &data);
        let entry = saved
            .and_then(|saved| saved.entry(key))
            .filter(|entry| entry.covers.starts_with(&self.context(&id)));
        let lens = entry.map_or_else(|| self.data.lens(&problem), |entry| Ok(entry.lens.clone()))?;
        problem.given = problem.given.with(&lens);
        self.require_operands(&problem).map(|()| (problem, id, data))
    }

    /// A digest of all that the choice of a layout rests on.
    pub fn layout_covers(&self) -> Result<String> {
        let mut parts = vec![digest_of(&(&self.spec.frequencies, self.options.budget))];
        parts.extend(self.sources.iter().map(|source| digest_of(source.params())));
        for layout in self.spec.signature.layout.combinations() {
            for outline in self.spec.keys.iter().map(|key| self.outline(key, &layout)) {
                parts.push(self.context(&self.identify(&outline, &self.data.origins(&outline)?)));
            }
        }
        Ok(digest(parts))
    }

    /// The work on the key at a place of the spec's list.
    pub fn task(&self, place: usize, layout: &Params, saved: Option<&DeviceResults>) -> Result<Task<'a>> {
        let (problem, problem_id, data) = self.problem(&self.spec.keys[place], layout, saved)?;
        let call = problem.scope();
        let defaults: Vec<_> =
            self.sources.iter().filter_map(|&source| Candidate::default_for(source, &call)).collect();
        let completed = self.candidates.iter().filter_map(|Candidate { source, params, .. }| {
            let params = source.recipe().complete(params, &call).ok()?;
            source.recipe().allows(&params, &call).then(|| Candidate::new(*source, params))
        });
        let others = completed.filter(|candidate| defaults.iter().all(|default| default.id != candidate.id));
        let legal: Vec<_> = defaults.iter().cloned().chain(others).collect();
        let saved_plans =
            saved.and_then(|saved| saved.entry(&problem.key)).into_iter().flat_map(|entry| &entry.plans);
        let incumbents: Vec<_> = saved_plans
            .filter_map(|plan| {
                legal
                    .iter()
                    .find(|it| it.params == plan.params && it.source.recipe().name == plan.source)
                    .cloned()
            })
            .collect();

        let budget = self.options.budget.map_or(usize::MAX, usize::from);
        let mut seen = BTreeSet::new();
        let mut picks: Vec<_> = [&defaults[..], &incumbents].concat();
        picks.retain(|candidate| seen.insert(candidate.id.clone()));
        let room = budget.saturating_sub(picks.len());
        picks.extend(legal.iter().filter(|candidate| !seen.contains(&candidate.id)).take(room).cloned());

        let context = self.context(&problem_id);
        let bought: BTreeSet<&str> =
            legal.iter().take(budget).map(|candidate| candidate.id.as_str()).collect();
        let covers = format!("{context}-{}", digest(bought));
        Ok(Task { problem, problem_id, data, legal, incumbents, picks, context, covers })
    }

    /// The conditions that depend on the call, which are what can leave a key with no candidate.
    pub fn guards(&self) -> impl Iterator<Item = &Expr> {
        self.sources.iter().flat_map(|source| {
            source.recipe().require.iter().filter(|condition| is_guard(condition, source.params()))
        })
    }
}

/// The reference, unless it is a kernel.
pub fn outputs_in_files(spec: &Spec) -> Option<results::Reference> {
    match &spec.reference {
        Reference::Npy(files) => Some(results::Reference::Npy(files.clone())),
        Reference::Data => Some(results::Reference::Data),
        _ => None,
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
        others.extend(all.into_iter().map(|params| Candidate::new(source, params)));
    }
    // By name, so that a new value or an edited kernel does not reshuffle what a budget buys.
    others.sort_by_cached_key(|candidate| digest([options.seed.to_string(), candidate.name()]));
    Ok(others)
}
