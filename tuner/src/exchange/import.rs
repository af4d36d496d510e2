//! Makes a device's results from timings that were taken with another tool.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use pretune::Device;
use pretune::measure::Timing;
use pretune_schema::results::{
    Build, Cell, Cells, DefaultBuild, DeviceResults, Entry, Failure, Prediction, Provenance, Restriction,
    SavedPlan, SavedReference, SavedSource,
};
use pretune_schema::{Diagnostic, Key, Params, Recipe, Signature, Text, Value};
use pretune_tuner_core::{KEPT, PredictionOptions, Result, Times, save_imported};

use super::saved::{self, ImportedTimes, Outcomes};
use super::{TimingRow, Timings};

/// The name of the one source that imported results have.
const SOURCE: &str = "imported";

/// Groups rows by key and candidate. Repeated rows give their median, and count as a failure if any of them
/// failed.
fn matrix(rows: &[TimingRow]) -> ImportedTimes<'_> {
    let mut repeats = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for row in rows {
        repeats.entry(&row.key).or_default().entry(&row.params).or_default().push(row.time);
    }
    let timing =
        |(params, times): (_, Vec<_>)| (params, Result::<Vec<f64>, _>::from_iter(times).map(Timing::of));
    repeats.into_iter().map(|(key, plans)| (key, plans.into_iter().map(timing).collect())).collect()
}

/// Returns the candidate that runs on the most keys. Ties go to the fastest, in geometric mean of its share of
/// each key's best speed.
fn best_single<'a>(matrix: &ImportedTimes<'a>) -> Option<&'a Params> {
    let mut scores = BTreeMap::<&Params, (usize, f64)>::new();
    for plans in matrix.values() {
        let best = plans.values().flatten().map(|time| time.median).fold(f64::INFINITY, f64::min);
        for (params, time) in plans.iter().filter_map(|(&params, time)| Some((params, time.ok()?))) {
            let (keys, sum) = scores.entry(params).or_default();
            (*keys, *sum) = (*keys + 1, *sum + (best / time.median).ln());
        }
    }
    let best = scores.into_iter().rev().max_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.map(|(params, _)| params)
}

fn build(params: &Params) -> Arc<Build> {
    Arc::new(Build { source: SOURCE.into(), params: params.clone(), kernel: None })
}

/// Makes a key's entry, unless every candidate failed. `builds` lets entries share the builds of their plans.
fn entry<'a>(
    key: &Key,
    outcomes: &Outcomes<'a>,
    default: &Params,
    builds: &mut BTreeMap<&'a Params, Arc<Build>>,
) -> Option<Entry> {
    let mut ranking =
        Vec::from_iter(outcomes.iter().filter_map(|(&params, time)| Some((params, time.ok()?))));
    if ranking.is_empty() {
        return None;
    }
    ranking.sort_by(|a, b| a.1.median.total_cmp(&b.1.median));
    let plan = |&(params, time): &(&'a Params, Timing)| SavedPlan {
        build: builds.entry(params).or_insert_with(|| build(params)).clone(),
        time_us: rounded(time.median),
        interval_us: (rounded(time.low), rounded(time.high)),
        repeatable: false,
    };
    let kept = ranking.iter().enumerate().filter(|(rank, (params, _))| *rank < KEPT || *params == default);
    let mut entry = Entry::new(key.clone(), kept.map(|(_, ranked)| ranked).map(plan).collect());
    entry.default_us = outcomes.get(default).and_then(|time| time.ok()).map(|time| rounded(time.median));
    entry.tried = outcomes.len();
    for reason in outcomes.values().filter_map(|time| time.err()) {
        *entry.rejected.entry(reason.into()).or_default() += 1;
    }
    Some(entry)
}

/// Fits a section's predictor to all of its timings. Imported plans have no guards.
fn predict(section: &mut DeviceResults, matrix: &ImportedTimes<'_>, blank: Prediction) {
    if section.entries.len() < 2 {
        section.entries.iter_mut().for_each(|entry| entry.cover_us = Cells::default());
        return section.prediction = Some(blank).filter(|blank| *blank != Prediction::default());
    }
    let (mut times, default) = (Times::new(section), &section.sources[0].recipe.default);
    for (row, entry) in section.entries.iter().enumerate() {
        for (&params, time) in matrix.get(&entry.key).into_iter().flatten() {
            let column = if params == default { 0 } else { times.column(SOURCE, params) };
            times.fill(row, column, time.map_or(Cell::Failed, |time| Cell::Time(time.median)));
        }
    }
    times.columns.iter_mut().for_each(|column| column.is_eligible = true);
    let build = |column: usize| Ok::<_, Infallible>(build(&times.columns[column].params));
    let Ok(mut prediction) =
        times.fit(blank, &mut section.entries, &|_, columns| vec![true; columns.len()], build);
    times.drop_unfounded_shares(&mut prediction);
    section.prediction = Some(prediction);
}

/// Returns restrictions that keep each plan that a table would hold from the keys on which it failed. A plan that was
/// restricted in `earlier` stays so, since a later import may bring it back.
fn failures_of_embedded_plans(
    section: &DeviceResults,
    matrix: &ImportedTimes<'_>,
    earlier: Option<&DeviceResults>,
) -> Vec<Restriction> {
    let default = section.sources.iter().map(|source| &source.recipe.default);
    let restricted = earlier.iter().flat_map(|it| &it.restrictions).map(|restriction| &restriction.params);
    let embedded =
        BTreeSet::from_iter(default.chain(section.builds().map(|build| &build.params)).chain(restricted));
    let mut failed = BTreeMap::<&Params, Vec<&Key>>::new();
    for (&key, outcomes) in matrix {
        let failures = outcomes.iter().filter(|(params, time)| time.is_err() && embedded.contains(*params));
        failures.for_each(|(&params, _)| failed.entry(params).or_default().push(key));
    }
    let excluding =
        |(params, keys): (&Params, _)| Restriction::excluding(SOURCE.into(), params.clone(), keys);
    failed.into_iter().filter_map(excluding).collect()
}

/// Rounds away the noise that a change of unit leaves in the last digits.
fn rounded(time: f64) -> f64 {
    format!("{time:.9e}").parse().unwrap_or(time)
}

impl Timings {
    /// Returns the names of the key's fields.
    fn key_fields(&self) -> Vec<Text> {
        self.rows.iter().take(1).flat_map(|row| row.key.iter()).map(|(name, _)| name.clone()).collect()
    }

    /// Fails unless some row has a time, and all rows and any earlier import have the same parameters.
    fn require_one_kernel(&self, file: &Path, earlier: Option<&DeviceResults>) -> Result<(), Diagnostic> {
        let Some(timed) = self.rows.iter().find(|row| row.time.is_ok()).map(|row| &row.params) else {
            return Err(Diagnostic::new(file, "has no row with a time", "check the file, and `--time`"));
        };
        let differs = |params: &&Params| !params.names().eq(timed.names());
        if let Some(params) = self.rows.iter().map(|row| &row.params).find(differs) {
            let message = format!("`{params}` has other parameters than `{timed}`");
            return Err(Diagnostic::new(file, message, "import each kernel by itself"));
        }
        match earlier.iter().flat_map(|it| &it.sources).map(|source| &source.recipe.default).find(differs) {
            Some(saved) => {
                let message = format!("`{timed}` has other parameters than the saved `{saved}`");
                Err(Diagnostic::new(file, message, "give `-o` another file"))
            }
            None => Ok(()),
        }
    }

    /// Makes the section for a device of this name from these timings and those of an earlier import, and fits a
    /// predictor with the settings of `blank`.
    ///
    /// A row replaces only what was saved for its own plan on its own key. The saved default stays, unless a row shows
    /// that it fails.
    fn to_section(
        &self,
        device: &str,
        file: &Path,
        earlier: Option<&DeviceResults>,
        blank: Prediction,
    ) -> Result<DeviceResults, Diagnostic> {
        self.require_one_kernel(file, earlier)?;
        let (new, mut matrix) = (matrix(&self.rows), earlier.map(saved::times).unwrap_or_default());
        let has_failed = |params: &Params| new.values().any(|it| it.get(params).is_some_and(Result::is_err));
        let kept = earlier
            .and_then(|it| it.sources.first())
            .map(|it| &it.recipe.default)
            .filter(|it| !has_failed(it));
        let new_keys = BTreeSet::from_iter(new.keys().copied());
        for (key, mut outcomes) in new {
            matrix.entry(key).or_default().append(&mut outcomes);
        }
        let default = kept.or_else(|| best_single(&matrix)).ok_or_else(|| {
            Diagnostic::new(file, "has no candidate that never failed", "check the file, and `--key`")
        })?;
        let key = self.key_fields();
        let words = |field: &Text| {
            let values = matrix.keys().filter_map(|key| key.get(field));
            let words = BTreeSet::from_iter(values.filter(|it| matches!(it, Value::Word(_))).cloned());
            (!words.is_empty()).then(|| (field.clone(), Vec::from_iter(words)))
        };
        let mut recipe = Recipe::default();
        (recipe.name, recipe.default) = (SOURCE.into(), default.clone());
        let defaults = vec![DefaultBuild { when: None, params: default.clone(), kernels: Vec::new() }];
        let mut signature = Signature::default();
        (signature.kinds, signature.key) = (key.iter().filter_map(words).collect(), key);
        let spec = file.file_name().unwrap_or_default().to_string_lossy().as_ref().into();
        let (name, device) = (device.into(), Device::named(device));
        let mut section = DeviceResults::new(name, device, spec, signature, SavedReference::Imported);
        section.sources.push(SavedSource {
            recipe,
            declared: None,
            built_from: Provenance::default(),
            defaults,
        });
        let mut builds = BTreeMap::new();
        for (&key, outcomes) in &matrix {
            let Some(mut entry) = entry(key, outcomes, default, &mut builds) else {
                section.failures.push(Failure { key: key.clone(), failed_defaults: Vec::new() });
                continue;
            };
            match earlier.and_then(|it| it.entry(key)) {
                Some(saved) if kept.is_some() && !new_keys.contains(key) => entry = saved.clone(),
                // Most of the candidates that were tried are not saved, so only the saved counts know of them.
                Some(saved) if saved.tried > entry.tried => {
                    (entry.tried, entry.rejected) = (saved.tried, saved.rejected.clone());
                }
                _ => {}
            }
            section.entries.push(entry);
        }
        predict(&mut section, &matrix, blank);
        section.restrictions = failures_of_embedded_plans(&section, &matrix, earlier);
        Ok(section)
    }

    /// Saves the timings, which were read from `file`, as a device's section of `results`. They join any that were
    /// imported for that device before.
    ///
    /// Without `op`, the op's name comes from the existing results, or else the timings, or else the results' file
    /// name.
    ///
    /// # Errors
    /// If no row has a time, the rows do not have the same parameters, or the results cannot be read or were tuned here.
    pub fn save(
        &self,
        file: &Path,
        results: &Path,
        op: Option<&str>,
        device: &str,
        predicting: PredictionOptions,
    ) -> Result<DeviceResults> {
        let key = self.key_fields();
        save_imported(results, op, self.op.as_deref(), (Device::named(device), &key), |earlier| {
            let blank = predicting.unfitted(earlier.and_then(|it| it.prediction.as_ref()));
            self.to_section(device, file, earlier, blank)
        })
    }
}
