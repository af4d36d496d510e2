//! One round of work on a predictor: the matrix of times, the cover, and the fit.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use pretune::measure::Rejection;
use pretune_predict::{Column, KeyRow};
use pretune_schema::results::{
    Build, Cell, DeviceResults, Entry, Prediction, RankingRule, Restriction, SavedSource,
};
use pretune_schema::{Key, Params, Scope, Signature};

use super::more_keys::{ENOUGH_KEYS, more_keys};
use super::trials::{cell, challenge, cover_task, time_plans};
use crate::Error;
use crate::builds::Platform;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::pipeline::enumerate::resume::recall;
use crate::pipeline::executor::Executor;
use crate::pipeline::save::stage_kernels;
use crate::pipeline::verify::untuned::{
    KnownFailure, Predicted, SizeFindings, failures_on_record, has_fixed_data, verify_sizes,
};
use crate::pipeline::workers::distribute;
use crate::pipeline::{Event, Run, Task};
use crate::prediction::Times;
use crate::runner::Runner;

/// The search does not time every plan on every key, so a shortlist of this many times the cover's size is
/// timed first.
const SHORTLIST_FACTOR: usize = 2;
/// A library op predicts a plan only if it reaches this fraction of the default's speed on every tuned key.
const LEAST_RELATIVE_SPEED: f64 = 0.95;

/// One round of work on a device's predictor. In `times`, the first rows are the entries of `section`, and each
/// column is a plan. Column 0 is the default.
pub struct PredictorUpdate<'r, 'a> {
    run: &'r Run<'r, 'a>,
    layout: Params,
    pub section: DeviceResults,
    signature: Signature,
    /// For each row of `times`, the values that guards see on that row's key.
    calls: Vec<Scope>,
    times: Times,
    /// The rows that may be timed: the spec's keys that were tuned as the op is now, and those tuned live.
    pub listed: BTreeSet<usize>,
    /// How a plan failed on a key, by its column and the key.
    failures: BTreeMap<(usize, Key), Rejection>,
    /// Where probes found the predicted plans slow, or could not be made.
    pub limits: Vec<Restriction>,
}

impl<'r, 'a> PredictorUpdate<'r, 'a> {
    pub fn new(run: &'r Run<'r, 'a>, section: DeviceResults) -> Result<Self> {
        let layout = section.chosen_layout();
        let mut listed = BTreeSet::new();
        for key in &run.keys(Some(&section)) {
            if let Ok(row) = section.entries.binary_search_by(|entry| entry.key.cmp(key)) {
                let context = run.workload.task(key, &layout, Some(&section))?.context;
                listed.extend(section.entries[row].covers.starts_with(&context).then_some(row));
            }
        }
        if !listed.is_empty() {
            let fits = |key| run.workload.task(key, &layout, None).is_ok();
            listed.extend(
                (0..).zip(&section.entries).filter(|(_, it)| it.live && fits(&it.key)).map(|(row, _)| row),
            );
        }
        let (failures, limits) = Default::default();
        let (signature, times) = (section.signature(), Times::new(&section));
        let calls = section.entries.iter().map(|entry| section.scope(&signature, &entry.key)).collect();
        Ok(Self { run, layout, section, signature, calls, times, listed, failures, limits })
    }

    /// Whether there is anything to choose for untuned keys, and a way to verify it.
    pub fn predicts(&self, unfitted: &Prediction) -> bool {
        unfitted.rule != RankingRule::Exact
            && self.section.entries.len() > 1
            && !has_fixed_data(&self.section)
    }

    /// Returns the candidate with this source and these parameters, if the spec still has it and it may serve
    /// untuned keys.
    fn candidate(&self, source: &str, params: &Params) -> Option<Candidate<'a>> {
        let source = self.run.workload.source_for_other_keys(source, params)?;
        source.recipe().may_be_predicted().then(|| Candidate::new(source, params.clone()))
    }

    fn of_column(&self, column: usize) -> Option<Candidate<'a>> {
        self.candidate(&self.times.columns[column].source, &self.times.columns[column].params)
    }

    /// Whether the files of a build are beside the results.
    fn is_saved(&self, build: &Build) -> bool {
        let is_there = |name| {
            let kernel = self.section.kernels.get(name);
            kernel.is_some_and(|it| self.section.read_kernel(self.run.store.path(), it).is_ok())
        };
        build.kernel.as_ref().is_some_and(|names| names.iter().all(is_there))
    }

    /// Whether the saved predictor has the settings of `unfitted`, and is complete for the present entries.
    pub fn is_current(&self, unfitted: &Prediction) -> bool {
        let DeviceResults { entries, prediction, .. } = &self.section;
        let Some(saved) = prediction else {
            return !self.predicts(unfitted) && *unfitted == Prediction::default();
        };
        let is_timed = |&row: &usize| {
            entries[row].cover_us.read().is_some_and(|it| !it.is_empty() && !it.contains(&Cell::Unknown))
        };
        let holds = |build: &Arc<Build>| {
            self.candidate(&build.source, &build.params).is_some()
                && !self.section.is_unsound(build)
                && self.is_saved(build)
        };
        (saved.rule, saved.cover) == (unfitted.rule, unfitted.cover)
            && if !self.predicts(unfitted) {
                saved.regions.is_empty()
            } else {
                saved.regions.iter().map(|it| it.keys.saturating_sub(it.only_timed)).sum::<usize>()
                    == entries.len()
                    && self.listed.iter().all(is_timed)
                    && saved.plans.iter().all(holds)
            }
    }

    /// Whether a column's guards, restrictions and limits all hold on a call. Column 0 is the default.
    fn admits(&self, call: &Scope, column: usize) -> bool {
        let meets = |restrictions: &[Restriction], source: &str, params: &Params| {
            restrictions.iter().filter(|it| it.is_for(source, params)).all(|it| it.admits(call))
        };
        let DeviceResults { sources, restrictions, .. } = &self.section;
        if column == 0 {
            return sources.iter().any(|SavedSource { recipe, .. }| {
                recipe.default_for(call).is_some_and(|params| meets(restrictions, &recipe.name, &params))
            });
        }
        let Column { source, params, .. } = &self.times.columns[column];
        let signature = &self.run.workload.spec.signature;
        self.section.source(source).is_some_and(|it| it.recipe.admits(signature, params, call))
            && meets(restrictions, source, params)
            && meets(&self.limits, source, params)
    }

    fn note(&mut self, row: usize, candidate: &Candidate<'_>, outcome: Result<f64, &Rejection>) {
        let column = self.times.column(&candidate.source.recipe().name, &candidate.params);
        let key = &self.times.rows[row].key;
        if let Some(rejection) = outcome.err().filter(|it| it.is_fault_at_run_time()) {
            self.failures.entry((column, key.clone())).or_insert_with(|| rejection.clone());
        }
        let is_restricted = self.is_restricted(column) && !self.admits(&self.calls[row], column);
        self.times.fill(row, column, if is_restricted { Cell::Illegal } else { cell(outcome) });
    }

    /// Whether a column has learned guards.
    fn is_restricted(&self, column: usize) -> bool {
        let Column { source, params, .. } = &self.times.columns[column];
        self.section.restrictions_on(source, params).next().is_some()
    }

    /// Whether a column has failed in a way that no guard can be learned from.
    fn is_unsound(&self, column: usize) -> bool {
        let Column { source, params, .. } = &self.times.columns[column];
        let mut failures = self.failures.range((column, Key::default())..(column + 1, Key::default()));
        self.section.unsound.iter().any(|it| (&it.source, &it.params) == (source, params))
            || failures.any(|(_, why)| why.is_in_doubt())
    }

    /// Returns a row's task, with the search's trials from the journal.
    fn task(&self, row: usize) -> Result<Task<'a>> {
        let mut task =
            self.run.workload.task(&self.section.entries[row].key, &self.layout, Some(&self.section))?;
        recall(self.run, &mut task);
        Ok(task)
    }

    /// Fills `times` with what is known. The journal comes first, since its times were all measured the same
    /// way, and then the results.
    pub fn recall(&mut self) -> Result {
        // The default may have been timed before it got a learned guard.
        for row in 0..self.calls.len() {
            if !self.admits(&self.calls[row], 0) {
                self.times.fill(row, 0, Cell::Illegal);
            }
        }
        for row in self.listed.clone() {
            let searched = self.task(row)?;
            let default = searched.defaults.iter().find_map(|it| searched.tried.get(&it.id)?.1.time());
            self.times.fill(row, 0, default.map_or(Cell::Unknown, Cell::Time));
            for (candidate, trial) in cover_task(self.run, searched).tried.values() {
                self.note(row, candidate, trial.result());
            }
        }
        let saved = self.section.prediction.clone().unwrap_or_default();
        let incumbents =
            Vec::from_iter(saved.plans.iter().map(|it| self.times.column(&it.source, &it.params)));
        let mut kept = BTreeSet::from_iter(incumbents.iter().copied());
        for (row, entry) in self.section.entries.iter().enumerate() {
            let cells = entry.cover_us.read().unwrap_or_default();
            for (&column, cell) in [0].iter().chain(&incumbents).zip(cells) {
                self.times.fill(row, column, cell);
            }
            self.times.fill(row, 0, entry.default_us.map_or(Cell::Illegal, Cell::Time));
            for plan in &entry.plans {
                let column = self.times.column(&plan.source, &plan.params);
                self.times.fill(row, column, Cell::Time(plan.time_us));
                kept.insert(column);
            }
        }
        // Only a plan that has been through a final round is eligible, and only if it serves more than one key.
        for column in kept {
            let serves = self.calls.iter().filter(|call| self.admits(call, column)).take(2).count() == 2;
            let is_eligible = serves && !self.is_unsound(column) && self.of_column(column).is_some();
            let is_guarded = |Candidate { source, params, .. }: Candidate<'_>| {
                source.recipe().guards(&params).any(|guard| !guard.selects)
                    || !source.recipe().hint_guards(&params).is_empty()
            };
            self.times.columns[column].is_guarded =
                self.is_restricted(column) || self.of_column(column).is_some_and(is_guarded);
            self.times.columns[column].is_eligible = is_eligible;
            self.times.columns[column].is_incumbent = incumbents.contains(&column);
        }
        Ok(())
    }

    /// Times the most promising columns on every key, and returns the cover without the default's column.
    pub fn choose(
        &mut self,
        runners: &mut [Runner<'a>],
        most: usize,
        end: Option<Instant>,
    ) -> Result<Vec<usize>> {
        let shortlist =
            pretune_predict::cover(&self.times.columns, &self.times.rows, SHORTLIST_FACTOR * most)
                .split_off(1);
        (self.run.observer)(Event::Covering { plans: shortlist.len(), keys: self.listed.len() });
        self.time(runners, &shortlist, end)?;
        for column in 0..self.times.columns.len() {
            self.times.columns[column].is_eligible =
                shortlist.contains(&column) && !self.is_unsound(column) && !self.is_too_risky(column);
        }
        Ok(pretune_predict::cover(&self.times.columns, &self.times.rows, most).split_off(1))
    }

    /// Fills the shortlist's cells on every listed key.
    fn time(&mut self, runners: &mut [Runner<'a>], shortlist: &[usize], end: Option<Instant>) -> Result {
        let mut open = Vec::new();
        for row in 0..self.times.rows.len() {
            for &column in shortlist {
                let is_legal = self.admits(&self.calls[row], column);
                self.times.fill(row, column, if is_legal { Cell::Unknown } else { Cell::Illegal });
            }
            let unknown =
                shortlist.iter().filter(|&&column| self.times.rows[row].cell(column) == Cell::Unknown);
            let candidates = Vec::from_iter(unknown.filter_map(|&column| self.of_column(column)));
            open.extend((self.listed.contains(&row) && !candidates.is_empty()).then_some((row, candidates)));
        }
        let run = self.run;
        let work = |executor: &mut Executor<'_, 'a>, (row, candidates): &(usize, Vec<_>), _| {
            let mut task = cover_task(run, self.task(*row)?);
            let new_entry = challenge(executor, &mut task, candidates, &self.section.entries[*row])?;
            Ok((*row, task, new_entry))
        };
        for (row, task, new_entry) in
            distribute(run, runners, (&open, 0, end), work, |it| Ok(Vec::from_iter(it)))?
        {
            task.tried.values().for_each(|(candidate, trial)| self.note(row, candidate, trial.result()));
            new_entry.into_iter().for_each(|entry| self.section.entries[row] = entry);
        }
        Ok(())
    }

    /// Whether a column of a library op clearly loses to the default on a tuned key. Such an op replaces the
    /// library's own heuristic, so it must not predict a plan that is known to be slower.
    fn is_too_risky(&self, column: usize) -> bool {
        let loses = |row: &KeyRow| {
            let times = row.cell(column).time().zip(row.cell(0).time());
            times.is_some_and(|(time, default)| LEAST_RELATIVE_SPEED * time > default)
        };
        self.section.library.is_some() && self.times.rows.iter().any(loses)
    }

    /// Returns each column's build: the saved one that had the hard checks, or a new one if its files are
    /// gone.
    pub fn builds(&self, columns: &[usize]) -> Result<BTreeMap<usize, Arc<Build>>> {
        let build = |column: usize| -> Result<Arc<Build>> {
            let candidate = self.of_column(column).ok_or(Error::Interrupted)?;
            let source = candidate.source.recipe().name.clone();
            let mut saved =
                self.section.builds().filter(|it| (&it.source, &it.params) == (&source, &candidate.params));
            if let Some(saved) = saved.find(|it| self.is_saved(it)) {
                return Ok(saved.clone());
            }
            let pending = self.run.builds.request(&candidate, Platform::Native(self.section.device));
            let built = self.run.builds.wait(&pending)?;
            let artifact =
                built.map_err(|why| Error::Setup(format!("{} no longer builds: {why}", candidate.name())))?;
            let kernel = stage_kernels(self.run.store, &artifact, candidate.source)?;
            Ok(Arc::new(Build { source, params: candidate.params, kernel }))
        };
        columns.iter().map(|&column| Ok((column, build(column)?))).collect()
    }

    /// Adds rows for keys that have no entry, if cross-validation on the entries alone would be too thin for a verdict.
    ///
    /// The other rules look at the entries alone, so this is only for a tree.
    pub fn time_more_keys(
        &mut self,
        runners: &mut [Runner<'a>],
        unfitted: &Prediction,
        cover: &BTreeMap<usize, Arc<Build>>,
        end: Option<Instant>,
    ) -> Result {
        let most_rows = ENOUGH_KEYS.saturating_mul(self.signature.kinds.count_combinations());
        if cover.is_empty() || unfitted.rule != RankingRule::Tree || self.times.rows.len() >= most_rows {
            return Ok(());
        }
        let (regions, call) = (self.fitted(unfitted.clone(), cover).1.regions, |key: &Key| {
            self.section.scope(&self.signature, key)
        });
        let keys = more_keys(&self.section, &regions, |key| {
            self.signature.is_in_range(&call(key)) && self.admits(&call(key), 0)
        });
        if !keys.is_empty() {
            (self.run.observer)(Event::TimingMore { keys: keys.len() });
        }
        let plans = Vec::from_iter([None].into_iter().chain(cover.values().map(|build| Some(&**build))));
        let work = |executor: &mut Executor<'_, 'a>, key: &Key, _| {
            Ok((key.clone(), time_plans(executor, &self.section, key, &plans)?))
        };
        for (key, outcomes) in
            distribute(self.run, runners, (&keys, 0, end), work, |it| Ok(BTreeMap::from_iter(it)))?
        {
            let (cells, failures): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
            for KnownFailure { source, params, key, rejection } in failures.into_iter().flatten() {
                self.failures.insert((self.times.column(&source, &params), key), rejection);
            }
            if cells[0].time().is_some() {
                self.times.rows.push(KeyRow {
                    key,
                    cells: [0].iter().chain(cover.keys()).copied().zip(cells).collect(),
                });
            }
        }
        Ok(())
    }

    /// Probes the cover, the defaults and the plans that have failed somewhere.
    pub fn verify(
        &self,
        runners: &mut [Runner<'a>],
        cover: &BTreeMap<usize, Arc<Build>>,
    ) -> Result<SizeFindings> {
        let predicted = |(&column, build): (&usize, &'_ Arc<Build>)| {
            let is_fast = |row: &&KeyRow| {
                row.cell(column).time().is_some_and(|time| row.cell(0).time().is_none_or(|it| time <= it))
            };
            let fast_on = self.times.rows.iter().filter(is_fast).map(|row| row.key.clone()).collect();
            Predicted { build: build.clone(), fast_on }
        };
        let mut failures = BTreeMap::new();
        let seen = self.failures.iter().map(|((column, key), rejection)| {
            let Column { source, params, .. } = self.times.columns[*column].clone();
            KnownFailure { source, params, key: key.clone(), rejection: rejection.clone() }
        });
        for failure in seen.chain(failures_on_record(&self.section)) {
            failures
                .entry((failure.source.clone(), failure.params.clone(), failure.key.clone()))
                .or_insert(failure);
        }
        let predicted = cover.iter().map(predicted).collect();
        let failures = Vec::from_iter(failures.into_values());
        verify_sizes(self.run, runners, &self.section, predicted, &failures)
    }

    /// Fits the section's predictor over the cover, without the plans that the probes banned from every key.
    pub fn fit(&mut self, unfitted: Prediction, cover: &BTreeMap<usize, Arc<Build>>) {
        if !self.predicts(&unfitted) {
            if self.section.prediction.is_some() || unfitted != Prediction::default() {
                self.section.set_prediction(unfitted);
            }
            return;
        }
        let (entries, mut prediction) = self.fitted(unfitted, cover);
        prediction.limits = std::mem::take(&mut self.limits);
        (self.section.entries, self.section.prediction) = (entries, Some(prediction));
    }

    /// Returns a predictor over the cover, and the entries with their times for its plans.
    fn fitted(
        &mut self,
        unfitted: Prediction,
        cover: &BTreeMap<usize, Arc<Build>>,
    ) -> (Vec<Entry>, Prediction) {
        for index in 0..self.times.columns.len() {
            let is_trusted =
                cover.contains_key(&index) && !self.is_unsound(index) && !self.is_too_risky(index);
            let column = &mut self.times.columns[index];
            let limits =
                Vec::from_iter(self.limits.iter().filter(|it| it.is_for(&column.source, &column.params)));
            column.is_eligible = is_trusted && !limits.iter().any(|it| it.is_ban());
            column.is_guarded |= !limits.is_empty();
        }
        let (mut entries, build) =
            (self.section.entries.clone(), |column| Ok::<_, Infallible>(cover[&column].clone()));
        let admits = |key: &Key, columns: &[usize]| {
            let call = self.section.scope(&self.signature, key);
            columns.iter().map(|&column| self.admits(&call, column)).collect()
        };
        let Ok(prediction) = self.times.fit(unfitted, &mut entries, &admits, build);
        (entries, prediction)
    }
}
