//! The events and the summary that a run reports to its caller.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use pretune::measure::{Method, Reason, Rejection};
use pretune_schema::results::{
    Build, DeviceResults, Entry, Measured, Prediction, SavedLayout, SavedRange, Unsound,
};
use pretune_schema::{Key, Params, Recipe, plan_id};

use super::enumerate::resume::{required_candidates, task_for};
use super::verify::untuned::has_fixed_data;
use super::{Run, Task};
use crate::Hardware;
use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::source::Source;

/// A step of a run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event<'a> {
    /// The work that is left on a kind of device: the number of keys, and an upper bound on the trials.
    Planned { hardware: &'a Hardware, keys: usize, trials: usize },
    /// Besides the keys that are planned next, the ranges will take about as long as this many.
    Expected { keys: usize },
    /// Every key is about to be searched under this layout.
    Layout { layout: &'a Params },
    /// Work on a key begins.
    Started { key: &'a Key },
    /// A candidate was checked and, if it passed, roughly timed in microseconds.
    Screened { key: &'a Key, plan: &'a str, outcome: &'a Result<f64, Rejection> },
    /// A key's final round is over. There is no entry if every candidate failed.
    Confirmed { key: &'a Key, entry: Option<&'a Entry> },
    /// The saved plans of this many keys are getting the checks that they have not had.
    Rechecking { keys: usize },
    /// The defaults and this many plans for the predictor are being checked on sizes that were not tuned.
    Probing { plans: usize },
    /// The search is over, and this many plans besides the default are being timed for the predictor.
    Covering { plans: usize, keys: usize },
    /// The tuned keys are too few to judge the predictor, so its plans are being timed on this many more.
    TimingMore { keys: usize },
    /// The plans of this many ranges are being timed between the sizes that were searched.
    Sampling { ranges: usize },
    /// cuBLASLt picks this many different kernels along the range that starts at this key.
    Picks { first: &'a Key, kernels: usize },
    /// The plans of a range were roughly timed on one of its keys.
    Sampled { key: &'a Key },
    /// No plan could be checked on a key that the tuner chose, since it has no data or no expected outputs.
    Skipped { key: &'a Key, why: &'a Error },
}

/// How a run ended on one kind of device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The device.
    pub hardware: Hardware,
    /// How many keys the time limit left for the next run.
    pub postponed: usize,
    /// Whether the time limit left work on the spec's ranges for the next run.
    pub has_unfinished_ranges: bool,
    /// The entries of the spec's keys, in its order, whether this run or an earlier one made them. Those in ranges come last.
    pub entries: Vec<Entry>,
    /// The spec's ranges, as they were divided, each with its mean gain.
    #[doc(hidden)]
    pub ranges: Vec<(SavedRange, Option<f64>)>,
    /// The predictor for untuned keys. There is none if the run stopped early or has only one key.
    pub prediction: Option<Prediction>,
    /// The layout, if the op has parameters that fix one.
    pub layout: Option<SavedLayout>,
    /// How many saved keys of this device the spec no longer lists.
    pub unlisted: usize,
    /// The keys with no plan, each with the cause.
    pub failures: Vec<(Key, String)>,
    /// For each reason of rejection, the first case: a key, a candidate and what happened.
    pub examples: BTreeMap<Reason, String>,
    /// Warnings about sources that were skipped, plans that fail where the spec admits them, keys whose
    /// default is illegal or was rejected, and keys whose timing mode changed.
    pub warnings: Vec<String>,
    /// What the checks left out: data that the op cannot take, builds that no call reached, and sizes with no data.
    pub notes: Vec<String>,
    /// The folder with every candidate's outcome.
    pub journal: PathBuf,
    /// Whether the run made keys outdated that it was not tuning, as choosing another layout does.
    pub(super) has_outdated_other_keys: bool,
}

impl Summary {
    /// Adds the warnings and the example rejections of a key that has a plan.
    fn remark_on_key(&mut self, task: &Task<'_>, saved: Option<&DeviceResults>) {
        let key = &task.problem.key;
        let before = saved.and_then(|saved| saved.entry(key)).map(|entry| &entry.measured);
        if let Some(Measured { method, cold, .. }) =
            before.filter(|it| (it.method, &it.cold) != (task.problem.method, &task.problem.cold))
        {
            let Method { sampling, load } = method;
            self.warnings.push(format!(
                "{key} was timed in another mode before: {sampling:?}, {load:?}, cold {cold:?}"
            ));
        }
        if task.defaults.is_empty() {
            self.warnings
                .push(format!("no default is legal for {key}, so untuned keys like it get an error"));
        }
        for (candidate, rejection) in task.rejections() {
            let case = format!("{} on {key}: {rejection}", candidate.name());
            // While the first source's default serves the key, a later source's default is an ordinary
            // candidate.
            let serves = |first: &Candidate<'_>| {
                // A default that picks its kernel on each call may refuse this key and still serve others.
                let picks_its_kernel = !first.source.recipe().has_kernel();
                task.times().any(|(it, _)| it.id == first.id)
                    || (picks_its_kernel && !rejection.reason.is_defect())
            };
            let is_spare =
                task.defaults.first().is_some_and(|first| first.id != candidate.id && serves(first));
            // The bundled kernels are there for the calls that the library has no kernel for.
            let is_left_to_a_kernel = rejection.reason == Reason::Launch
                && candidate.source.recipe().names_kernels()
                && task.working_default().is_some();
            if candidate.is_default && !is_spare && !is_left_to_a_kernel {
                let effect = if rejection.reason.is_defect() {
                    ", so the table uses it on a key that misses only under a learned guard"
                } else {
                    ""
                };
                self.warnings.push(format!("the default was rejected{effect}\n{case}"));
            } else {
                self.examples.entry(rejection.reason).or_insert(case);
            }
        }
    }

    /// Adds the findings of verification that concern more than one key.
    fn remark_on_verification(&mut self, section: &DeviceResults) {
        let restrictions = section.describe_restrictions().into_iter();
        let unsound = section.unsound.iter().map(|Unsound { source, params, case, .. }| {
            format!(
                "{} serves no untuned key, since it fails where `require` admits it\n{case}",
                plan_id(source, params)
            )
        });
        self.warnings.splice(0..0, restrictions.chain(unsound));

        if let Some(case) = section.outside_domain.values().next() {
            let kinds = Vec::from_iter(section.outside_domain.names()).join("; ");
            self.notes.push(format!(
                "no plan is held to data that the op cannot take: {kinds}\n  for example {case}"
            ));
        }
        let unverified =
            BTreeSet::from_iter(section.probed.iter().flat_map(|it| &it.unverified).map(Build::id));
        if !unverified.is_empty() {
            let builds = Vec::from_iter(unverified).join("; ");
            self.notes.push(format!(
                "a table leaves out the builds of defaults that could not be verified here: {builds}"
            ));
        }
        if has_fixed_data(section) && section.entries.len() > 1 {
            self.notes.push(
                "the data files exist only for the listed keys, so no plan is probed on other keys or predicted for them\n  \
                help: a data program can write the data of any key".into(),
            );
        }
    }
}

/// How far a run came.
#[derive(Default)]
pub struct Ending {
    /// The keys that were not begun.
    pub postponed: Vec<Key>,
    pub has_predicted: bool,
    pub has_unfinished_ranges: bool,
}

/// Summarises a run under the `chosen` layout.
pub fn summarise(run: &Run<'_, '_>, chosen: &Params, ending: &Ending) -> Result<Summary> {
    let (saved, postponed) = (run.load()?, BTreeSet::from_iter(&ending.postponed));
    let (section, keys) = (saved.as_ref(), run.keys(saved.as_ref()));
    let listed = BTreeSet::from_iter(&keys);
    let is_listed = |saved: &&SavedRange| run.workload.spec.ranges.iter().any(|it| it.keys == saved.keys);
    let with_its_gain = |range: &SavedRange| (range.clone(), section.and_then(|it| it.mean_gain(range)));
    let kept = section.filter(|_| !run.workload.options.prune).into_iter().flat_map(|it| &it.entries);
    let mut summary = Summary {
        hardware: run.hardware.clone(),
        postponed: postponed.len(),
        has_unfinished_ranges: ending.has_unfinished_ranges,
        entries: Vec::new(),
        ranges: section.iter().flat_map(|it| &it.ranges).filter(is_listed).map(with_its_gain).collect(),
        prediction: section.filter(|_| ending.has_predicted).and_then(|it| it.prediction.clone()),
        layout: section.and_then(|it| it.layout.clone()),
        unlisted: kept.filter(|entry| !listed.contains(&entry.key)).count(),
        failures: Vec::new(),
        examples: BTreeMap::new(),
        warnings: run.skipped_sources.to_vec(),
        notes: Vec::new(),
        journal: run.store.journal_folder(),
        has_outdated_other_keys: section.iter().flat_map(|it| &it.outdated).any(|key| !listed.contains(key)),
    };
    for key in &keys {
        let task = task_for(run, key, chosen)?;
        let entry = section.and_then(|it| it.entry(key)).filter(|it| it.covers.starts_with(&task.context));
        let all_failed = !task.tried.is_empty()
            && task.times().next().is_none()
            && required_candidates(run.workload.options, &task).is_empty();
        match entry {
            Some(entry) if !all_failed => {
                summary.entries.push(entry.clone());
                summary.remark_on_key(&task, run.saved.as_ref());
            }
            _ if postponed.contains(key) => {}
            _ => {
                let cause = run.learned.why_unverifiable(key).unwrap_or_else(|| task.why_no_plan());
                summary.failures.push((key.clone(), cause));
            }
        }
    }
    section.into_iter().for_each(|section| summary.remark_on_verification(section));
    Ok(summary)
}

impl Task<'_> {
    /// Explains why a source has no candidate on this key. Returns `None` if it may have some.
    fn why_no_candidate(&self, source: &dyn Source) -> Option<String> {
        let recipe @ Recipe { name, chain, .. } = source.recipe();
        if let Some(refusal) = chain.as_ref().and_then(|chain| chain.refusal(recipe, &self.call)) {
            return Some(format!("`{name}` has no route: {refusal}"));
        }
        let last = self.space(source).emptied_by()?;
        let Some(condition) = recipe.require.get(last) else {
            let unmet = chain.as_ref().and_then(|chain| chain.unmet(&self.call));
            let example = unmet.map(|(step, it)| format!(": `{step}` requires `{it}`")).unwrap_or_default();
            return Some(format!("no leading route of `{name}` meets the conditions of its steps{example}"));
        };
        let others = if last == 0 { "" } else { " along with the conditions before it" };
        Some(format!("no candidate of `{name}` meets `{condition}`{others}"))
    }

    /// Explains to the user why this key has no plan.
    pub fn why_no_plan(&self) -> String {
        let emptied = self.sources.iter().map(|&source| self.why_no_candidate(source));
        if let Some(causes) = emptied.collect::<Option<Vec<_>>>() {
            return causes.join(", and ");
        }
        if self.tried.is_empty() {
            return "no candidate that meets the conditions was found".into();
        }
        if let Some((candidate, _)) = self.leaders().first() {
            return format!(
                "every candidate that passed there, such as {}, goes wrong on other keys",
                candidate.name()
            );
        }
        let mut by_reason = BTreeMap::new();
        for (candidate, rejection) in self.rejections() {
            by_reason.entry(rejection.reason).or_insert((0, candidate.name(), rejection)).0 += 1;
        }
        let cases = by_reason
            .values()
            .map(|(count, name, rejection)| format!("\n  {count} like {name}: {rejection}"));
        let hint = "\n  help: if the machine was at fault, `--refresh` tries them again";
        let may_pass = by_reason.keys().any(|reason| !reason.is_defect());
        format!("every candidate failed{}{}", String::from_iter(cases), if may_pass { hint } else { "" })
    }
}
