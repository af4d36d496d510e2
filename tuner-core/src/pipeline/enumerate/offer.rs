//! Candidates as the caller sees them: in its filter, and in the lists of one key.

use std::collections::BTreeSet;
use std::fmt;

use pretune::library::Notes;
use pretune_schema::{Key, Params, Text, plan_id};
use pretune_search::{Search, Strategy};

use super::listing::list_library_kernels;
use super::resume::task_for;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::pipeline::executor::Executor;

use crate::pipeline::{Run, Task};
use crate::runner::Runner;
use crate::source::Source;

/// Says whether a candidate may compete on a key.
pub type Filter<'a> = &'a (dyn Fn(&Key, &Offer) -> bool + Sync);

/// A candidate for a key.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Offer {
    /// The name of its source.
    pub source: Text,
    /// Its parameters, or a library's settings. A library's default has those of its first pick.
    pub params: Params,
    /// Whether its source runs it without tuning.
    pub is_default: bool,
    /// The library's notes on it. Plain cuBLAS and a grouped product's default have none.
    pub notes: Notes,
    /// The workspace that it takes.
    pub workspace_bytes: usize,
}

/// Writes the candidate's name, as `pretune show` does.
impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&plan_id(&self.source, &self.params))
    }
}

impl<'a> Task<'a> {
    pub fn offer(&self, source: &dyn Source, params: &Params) -> Offer {
        let recipe = source.recipe();
        let is_default = recipe.default_for(&self.call).as_ref() == Some(params);
        let (params, notes, workspace_bytes) =
            match self.listings.get(&recipe.name).and_then(|it| it.kernels.get(params)) {
                Some(kernel) => (kernel.settings.clone(), kernel.notes, kernel.workspace_bytes),
                None => {
                    let launch = self.problem.launch(recipe, params, &[]);
                    (params.clone(), Notes::default(), launch.map_or(0, |it| it.workspace_bytes()))
                }
            };
        Offer { source: recipe.name.clone(), params, is_default, notes, workspace_bytes }
    }

    /// Whether the caller's filter blocks a candidate. A library's candidates pass until the library has
    /// listed them.
    pub fn is_blocked(&self, source: &dyn Source, params: &Params) -> bool {
        let (Some(filter), recipe) = (self.filter, source.recipe()) else { return false };
        match self.listings.get(&recipe.name) {
            None if recipe.names_kernels() => false,
            Some(listing) if !params.is_empty() && !listing.kernels.contains_key(params) => true,
            _ => !filter(&self.problem.key, &self.offer(source, params)),
        }
    }

    /// Forgets the defaults, saved plans and trials that the filter blocks.
    pub fn apply_filter(&mut self) {
        let known = self.defaults.iter().chain(&self.incumbents).chain(self.tried.values().map(|(it, _)| it));
        let blocked = BTreeSet::from_iter(
            known.filter(|it| self.is_blocked(it.source, &it.params)).map(|it| it.id.clone()),
        );
        self.defaults.retain(|it| !blocked.contains(&it.id));
        self.incumbents.retain(|it| !blocked.contains(&it.id));
        self.tried.retain(|id, _| !blocked.contains(id));
    }
}

/// Lists the first key's candidates, up to the budget. Each source's default leads its others, and a
/// library's unranked candidates come last.
pub fn list_offers<'a>(run: &Run<'_, 'a>, runners: &mut [Runner<'a>]) -> Result<Vec<Offer>> {
    let (mut task, most) = (
        task_for(run, &run.workload.spec.keys[0], &run.workload.spec.signature.default_layout())?,
        run.workload.options.candidates(),
    );
    list_library_kernels(&mut Executor::new(run, &mut runners[0]), &mut task)?;
    let (mut candidates, mut others) = (Vec::new(), Vec::new());
    for &source in task.sources {
        let name = &source.recipe().name;
        let found = |list: &[Params]| {
            Vec::from_iter(list.iter().filter_map(|params| task.find(name, params)).take(most))
        };
        candidates.extend(task.defaults.iter().filter(|it| it.source.recipe().name == *name).cloned());
        match task.listings.get(name) {
            Some(listing) => {
                candidates.extend(found(&listing.ranked));
                others.extend(found(&listing.others));
            }
            None => candidates.extend(in_order(&task, source, most).filter(|it| !it.is_default)),
        }
    }
    Ok(candidates.iter().chain(&others).take(most).map(|it| task.offer(it.source, &it.params)).collect())
}

/// Lists a source's candidates in the order of their values, or at random if there are too many to enumerate.
pub fn in_order<'a>(
    task: &Task<'a>,
    source: &'a dyn Source,
    most: usize,
) -> impl Iterator<Item = Candidate<'a>> {
    let start = |strategy| Search::new(vec![task.space(source)], strategy, 0, most).ok();
    let mut search = start(Strategy::Exhaustive).or_else(|| start(Strategy::Random));
    let batches =
        std::iter::from_fn(move || Some(search.as_mut()?.propose()).filter(|batch| !batch.is_empty()));
    batches
        .flatten()
        .take(Search::MAX_EXHAUSTIVE)
        .filter_map(|pick| task.find(&source.recipe().name, &pick.params))
}
