//! Asks a library's generators for their candidates on a key, and makes a space of them for the search.

use std::collections::{BTreeMap, BTreeSet};

use pretune::library::{Generator, Note};
use pretune::measure::{Reason, Rejection};
use pretune_schema::{Params, Text, Value};
use pretune_search::Space;

use crate::candidate::Candidate;
use crate::error::Result;
use crate::pipeline::executor::Executor;
use crate::pipeline::{Event, Task};
use crate::problem::Program;
use crate::worker::{Request, Suggested};

/// The search's value for a setting that a kernel does not have.
const UNSET: &str = "-";

/// What a library offers for one key.
#[derive(Default)]
pub struct Listing {
    /// The kernels, by their candidates' parameters. Empty parameters are the default, which is the library's
    /// first pick.
    pub kernels: BTreeMap<Params, Suggested>,
    /// The candidates that the library ranks, in its order.
    pub ranked: Vec<Params>,
    /// The unranked candidates, from the library's full search space or from earlier runs.
    pub others: Vec<Params>,
    /// The names of all settings.
    names: BTreeSet<Text>,
}

impl Listing {
    fn join(&mut self, generator: Generator, suggested: Vec<Suggested>) {
        let first = self.kernels.get(&Params::default()).map(|it| it.settings.clone());
        for kernel in suggested.into_iter().filter(|it| Some(&it.settings) != first.as_ref()) {
            if !self.kernels.contains_key(&kernel.settings) {
                let list = if generator == Generator::Search { &mut self.others } else { &mut self.ranked };
                list.push(kernel.settings.clone());
                self.kernels.insert(kernel.settings.clone(), kernel);
            }
        }
    }

    /// Drops the candidates that `keeps` refuses, and adds those that are `known` from earlier runs.
    fn finish(&mut self, keeps: impl Fn(&Params) -> bool, known: impl Iterator<Item = Params>) {
        self.ranked.retain(&keeps);
        self.others.retain(&keeps);
        self.others.extend(BTreeSet::from_iter(known.filter(|it| !self.kernels.contains_key(it))));
        self.names = self.ranked.iter().chain(&self.others).flat_map(Params::names).map(Text::from).collect();
    }

    /// Returns a candidate as a point of the search's space. Every setting becomes a word, since its numbers
    /// only identify tiles and engines and have no order.
    pub fn point(&self, params: &Params) -> Params {
        let word = |name: &Text| params.get(name).map_or(UNSET.into(), Value::to_string);
        self.names.iter().map(|name| (name.clone(), Value::Word(word(name)))).collect()
    }

    /// The inverse of [`Listing::point`].
    pub fn params(point: &Params) -> Params {
        point
            .iter()
            .filter_map(|(name, word)| Some((name.clone(), Value::Int(word.to_string().parse().ok()?))))
            .collect()
    }

    pub fn space(&self, has_default: bool) -> Space {
        let default = has_default.then(Params::default);
        let members = default.iter().chain(&self.ranked).chain(&self.others);
        Space::of(Vec::from_iter(members.map(|params| self.point(params))).iter())
    }
}

/// Adds the libraries' candidates to a task, and removes every candidate that the caller's filter blocks.
pub fn list_library_kernels<'a>(executor: &mut Executor<'_, 'a>, task: &mut Task<'a>) -> Result {
    for default in task.defaults.clone().iter().filter(|it| it.source.recipe().names_kernels()) {
        let listing = ask_generators(executor, task, default)?;
        task.listings.insert(default.source.recipe().name.clone(), listing);
    }
    task.apply_filter();
    for &source in task.sources {
        let name = &source.recipe().name;
        let Some(listing) = task.listings.get(name) else { continue };
        let blocked = listing.kernels.keys().filter(|params| task.is_blocked(source, params));
        let blocked = BTreeSet::from_iter(blocked.cloned());
        let known = task.incumbents.iter().chain(task.tried.values().map(|(it, _)| it));
        let known =
            known.filter(|it| it.source.recipe().name == *name && !it.is_default).map(|it| it.params.clone());
        if let Some(listing) = task.listings.get_mut(name) {
            listing.finish(|params| !blocked.contains(params), known);
        }
    }
    Ok(())
}

/// Records a rejection if the usual policy blocks the library's own first pick, since that can cost much
/// speed.
fn note_blocked_pick<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    default: &Candidate<'a>,
    program: Program,
) -> Result {
    const NOTE: Note = Note::ReducedPrecision;
    if !task.problem.signature.library.as_ref().is_some_and(|it| it.blocked.contains(NOTE)) {
        return Ok(());
    }
    let pick = executor.runner.list(&Request::PickFreely(program))?.unwrap_or_default().pop();
    let Some(pick) = pick.filter(|it| it.notes.contains(NOTE)) else { return Ok(()) };
    let why = "it is the library's own first pick, but may keep partial sums in a narrow type\n  \
        help: `policy: (allow: [ReducedPrecision])` lets it run";
    let candidate = Candidate::new(default.source, pick.settings);
    executor.record(task, &candidate, None, Err(Rejection::new(Reason::Policy, why)))
}

/// Asks each generator in turn, until there are more candidates than the budget. A generator that fails adds
/// none.
fn ask_generators<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    default: &Candidate<'a>,
) -> Result<Listing> {
    let (mut listing, workload) = (Listing::default(), executor.run.workload);
    let Ok(program) = executor.program(&task.problem, default)? else { return Ok(listing) };
    executor.set_up(&task.problem)?;
    let first = executor.runner.list(&Request::Pick(program.clone()))?.unwrap_or_default();
    note_blocked_pick(executor, task, default, program.clone())?;
    listing.kernels.extend(first.into_iter().map(|kernel| (Params::default(), kernel)));
    for &generator in default.source.generators() {
        if workload.filter.is_none() && listing.kernels.len() > workload.options.candidates() {
            break;
        }
        match executor.runner.list(&Request::Generate(program.clone(), generator))? {
            Ok(suggested) => listing.join(generator, suggested),
            Err(rejection) => {
                let plan = &format!("{}'s generator {generator:?}", default.name());
                let key = &task.problem.key;
                (executor.run.observer)(Event::Screened { key, plan, outcome: &Err(rejection) });
            }
        }
    }
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(settings: &str) -> Suggested {
        Suggested {
            settings: pretune_schema::library::params(&settings.parse().unwrap()),
            ..Suggested::default()
        }
    }

    fn listing() -> Listing {
        let mut listing = Listing::default();
        listing.kernels.insert(Params::default(), kernel("engine=1"));
        listing.join(Generator::Heuristic, ["engine=1", "engine=7 k2=1", "engine=3"].map(kernel).into());
        listing.join(Generator::Fallback, ["engine=3", "engine=0"].map(kernel).into());
        listing.join(Generator::Search, ["engine=7 k2=1", "engine=7 k2=10"].map(kernel).into());
        listing
    }

    #[test]
    fn generators_are_joined_in_order_with_no_repeat_and_less_the_default() {
        let Listing { ranked, others, .. } = listing();
        assert_eq!(ranked, ["engine=7 k2=1", "engine=3", "engine=0"].map(|it| kernel(it).settings));
        assert_eq!(others, [kernel("engine=7 k2=10").settings]);
    }

    #[test]
    fn the_space_has_what_is_kept_and_what_is_known_whichever_settings_they_have() {
        let (mut listing, [blocked, saved]) =
            (listing(), ["engine=3", "engine=9 k5=-1"].map(|it| kernel(it).settings));
        listing.finish(|params| *params != blocked, [saved.clone()].into_iter());
        let space = listing.space(true);
        assert_eq!(space.count(100), Some(5));
        assert!(!space.contains(&listing.point(&blocked)));
        for params in [saved, Params::default(), kernel("engine=0").settings] {
            assert!(space.contains(&listing.point(&params)));
            assert_eq!(Listing::params(&listing.point(&params)), params);
        }
    }
}
