//! Makes a device's results from timings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pretune::Device;
use pretune::measure::Timing;
use pretune_schema::results::{
    DefaultBuild, DeviceResults, Entry, Failure, Measured, Plan, Provenance, Reference, Source,
};
use pretune_schema::{Diagnostic, Key, Map, Params, Recipe, Text, Value};

use super::{Row, Timings};
use crate::error::Result;
use crate::store::{self, KEPT};
const SOURCE: &str = "imported";

/// By key and candidate: its time, or why it has none.
type Matrix<'a> = BTreeMap<&'a Key, BTreeMap<&'a Params, Result<Timing, &'static str>>>;

/// Repeats are summed up by their median, and one failure among them makes a failure.
fn matrix(rows: &[Row]) -> Matrix<'_> {
    let mut repeats = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    rows.iter()
        .for_each(|row| repeats.entry(&row.key).or_default().entry(&row.params).or_default().push(row.time));
    let summed = |times: Vec<_>| times.into_iter().collect::<Result<Vec<f64>, _>>().map(Timing::of);
    repeats
        .into_iter()
        .map(|(key, plans)| (key, plans.into_iter().map(|(params, times)| (params, summed(times))).collect()))
        .collect()
}

/// The candidate that runs on the most keys, and of those the fastest in geometric mean against each key's best.
fn best_single<'a>(matrix: &Matrix<'a>) -> Option<&'a Params> {
    let mut scores = BTreeMap::<&Params, (usize, f64)>::new();
    for plans in matrix.values() {
        let best = plans.values().flatten().map(|time| time.median).fold(f64::INFINITY, f64::min);
        for (params, time) in plans.iter().filter_map(|(&params, time)| Some((params, time.ok()?))) {
            let (keys, sum) = scores.entry(params).or_default();
            (*keys, *sum) = (*keys + 1, *sum + (best / time.median).ln());
        }
    }
    scores
        .into_iter()
        .rev()
        .max_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
        .map(|(params, _)| params)
}

fn entry(
    key: &Key,
    outcomes: &BTreeMap<&Params, Result<Timing, &'static str>>,
    default: &Params,
) -> Option<Entry> {
    let mut ranking =
        Vec::from_iter(outcomes.iter().filter_map(|(&params, time)| Some((params, time.ok()?))));
    ranking.sort_by(|a, b| a.1.median.total_cmp(&b.1.median));
    let plan = |&(params, time): &(&Params, Timing)| Plan {
        source: SOURCE.into(),
        params: params.clone(),
        time_us: tidy(time.median),
        interval_us: (tidy(time.low), tidy(time.high)),
        repeatable: false,
        kernel: None,
    };
    let mut rejected = BTreeMap::new();
    outcomes
        .values()
        .filter_map(|time| time.err())
        .for_each(|reason| *rejected.entry(reason.into()).or_default() += 1);
    let kept = ranking.iter().enumerate().filter(|(rank, (params, _))| *rank < KEPT || *params == default);
    (!ranking.is_empty()).then(|| Entry {
        key: key.clone(),
        data: Map::default(),
        lens: Map::default(),
        plans: kept.map(|(_, ranked)| plan(ranked)).collect(),
        default_us: outcomes.get(default).and_then(|time| time.ok()).map(|time| tidy(time.median)),
        failed_defaults: Vec::new(),
        budget: None,
        seconds: None,
        tried: outcomes.len(),
        exhausted: false,
        rejected,
        measured: Measured::default(),
        covers: String::new(),
    })
}

/// Drops the noise that a change of unit leaves in the last digits.
fn tidy(time: f64) -> f64 {
    format!("{time:.9e}").parse().unwrap_or(time)
}

impl Timings {
    /// The results for a device of this name. `file` is where the timings came from.
    ///
    /// # Errors
    /// If no row has a time, or the rows do not have the same parameters.
    pub fn to_section(&self, device: &str, file: &Path) -> Result<DeviceResults, Diagnostic> {
        let matrix = matrix(&self.rows);
        let default = best_single(&matrix).ok_or_else(|| {
            Diagnostic::new(file, "has no row with a time", "check the file and, for CSV, `--time`")
        })?;
        if let Some(row) = self.rows.iter().find(|row| !row.params.names().eq(default.names())) {
            return Err(Diagnostic::new(
                file,
                format!("`{}` has other parameters than `{default}`", row.params),
                "import each kernel by itself",
            ));
        }
        let key = Vec::from_iter(self.rows[0].key.iter().map(|(name, _)| name.clone()));
        let words = |field: &Text| {
            let words = matrix
                .keys()
                .filter_map(|key| key.get(field))
                .filter(|value| matches!(value, Value::Word(_)));
            Some((field.clone(), Vec::from_iter(BTreeSet::from_iter(words.cloned()))))
                .filter(|(_, words)| !words.is_empty())
        };
        let mut recipe = Recipe::default();
        (recipe.name, recipe.default) = (SOURCE.into(), default.clone());
        let defaults = vec![DefaultBuild { when: None, params: default.clone(), kernels: Vec::new() }];
        let failed = matrix.iter().filter(|(_, outcomes)| outcomes.values().all(Result::is_err));
        Ok(DeviceResults {
            name: device.into(),
            device: Device::named(device),
            driver: None,
            spec: file.file_name().unwrap_or_default().to_string_lossy().as_ref().into(),
            kinds: key.iter().filter_map(words).collect(),
            key,
            layout: None,
            args: Vec::new(),
            sources: vec![Source { recipe, built_from: Provenance::default(), defaults }],
            reference: Reference::Imported,
            checkers: Map::default(),
            data: None,
            archs: Vec::new(),
            entries: matrix.iter().filter_map(|(key, outcomes)| entry(key, outcomes, default)).collect(),
            failures: failed
                .map(|(&key, _)| Failure { key: key.clone(), failed_defaults: Vec::new() })
                .collect(),
            outdated: Vec::new(),
            kernels: Map::default(),
        })
    }

    /// The default is chosen anew, by these rows and by the plans that were kept of the other keys.
    fn joined_to(&self, earlier: &DeviceResults, file: &Path) -> Result<DeviceResults, Diagnostic> {
        let ours = BTreeSet::from_iter(self.rows.iter().map(|row| &row.key));
        let others = earlier.entries.iter().filter(|entry| !ours.contains(&entry.key));
        let (others, mut rows) = (BTreeMap::from_iter(others.map(|it| (&it.key, it))), self.rows.clone());
        for (&key, entry) in &others {
            let row =
                |plan: &Plan| Row { key: key.clone(), params: plan.params.clone(), time: Ok(plan.time_us) };
            rows.extend(entry.plans.iter().map(row));
        }
        let all = Self { op: None, device: None, rows, is_unfinished: false };
        let mut section = all.to_section(&earlier.name, file)?;
        for entry in &mut section.entries {
            if let Some(&kept) = others.get(&entry.key) {
                *entry = Entry { default_us: entry.default_us, ..kept.clone() };
            }
        }
        section.failures.extend(earlier.failures.iter().filter(|it| !ours.contains(&it.key)).cloned());
        section.failures.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(section)
    }

    /// Saves them as a device's results. Other keys that were imported for that device stay.
    ///
    /// With no `op`, the name is that of the results already there, of the timings, or of the file.
    ///
    /// # Errors
    /// As for [`Timings::to_section`], and if the results cannot be read, or were tuned here.
    pub fn save(&self, file: &Path, results: &Path, op: Option<&str>, device: &str) -> Result<DeviceResults> {
        let section = self.to_section(device, file)?;
        store::save_imported(results, op, self.op.as_deref(), section, |earlier| {
            self.joined_to(earlier, file)
        })
    }
}
