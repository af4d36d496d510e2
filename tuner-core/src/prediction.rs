//! Collects tuned or imported times into a matrix, and fits a device's predictor to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use pretune_predict::{Column, Fit, KeyRow, Matrix};
use pretune_schema::results::{Build, Cell, DeviceResults, Entry, Expected, Prediction, RankingRule};
use pretune_schema::{Key, Params, Text};

/// The settings for fitting a predictor. A setting that is `None` keeps the value that the results have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PredictionOptions {
    /// How plans are ranked. New results use a decision tree.
    pub rule: Option<RankingRule>,
    /// The most plans that predictions choose among, the default included. New results use 16.
    pub cover: Option<usize>,
}

impl PredictionOptions {
    /// Returns a prediction that is not fitted yet, with these settings or else those of `saved`.
    #[doc(hidden)]
    pub fn unfitted(self, saved: Option<&Prediction>) -> Prediction {
        let cover = self.cover.or(saved.map(|it| it.cover)).unwrap_or(Prediction::USUAL_COVER);
        Prediction::new(self.rule.or(saved.map(|it| it.rule)).unwrap_or_default(), cover)
    }
}

/// A matrix of times, with a row for each of a section's entries and then for any keys that were only timed. It has a column
/// for each candidate, and column 0 is each key's default.
pub struct Times {
    /// The candidates.
    pub columns: Vec<Column>,
    /// The keys, each with its times.
    pub rows: Vec<KeyRow>,
    /// The column of each candidate, by source and then by parameters.
    indices: BTreeMap<Text, BTreeMap<Params, usize>>,
}

fn new_column(source: Text, params: Params) -> Column {
    Column { source, params, is_eligible: false, is_incumbent: false, is_guarded: false }
}

impl Times {
    /// Makes an empty row for each entry. No plan is eligible for the cover yet.
    pub fn new(section: &DeviceResults) -> Self {
        let default = section.sources.first().map(|source| &source.recipe);
        let (source, params) = default.map(|it| (it.name.clone(), it.default.clone())).unwrap_or_default();
        let row = |entry: &Entry| KeyRow { key: entry.key.clone(), cells: BTreeMap::new() };
        let rows = section.entries.iter().map(row).collect();
        Self { columns: vec![new_column(source, params)], rows, indices: BTreeMap::new() }
    }

    /// Returns a candidate's column, and adds one if the candidate is new.
    pub fn column(&mut self, source: &str, params: &Params) -> usize {
        if let Some(&column) = self.indices.get(source).and_then(|of_the_source| of_the_source.get(params)) {
            return column;
        }
        self.indices.entry(source.into()).or_default().insert(params.clone(), self.columns.len());
        self.columns.push(new_column(source.into(), params.clone()));
        self.columns.len() - 1
    }

    /// Fills a cell, unless it is known already.
    pub fn fill(&mut self, row: usize, column: usize, cell: Cell) {
        if cell != Cell::Unknown {
            self.rows[row].cells.entry(column).or_insert(cell);
        }
    }

    /// Fits a prediction with the settings of `blank`, and stores the cover's times in each entry.
    ///
    /// `admits` says which of some columns may be predicted for a key, and `build` returns the build of a column.
    pub fn fit<E>(
        &self,
        blank: Prediction,
        entries: &mut [Entry],
        admits: &(dyn Fn(&Key, &[usize]) -> Vec<bool> + Sync),
        build: impl FnMut(usize) -> Result<Arc<Build>, E>,
    ) -> Result<Prediction, E> {
        // A plan may have a time on a key for which it must not be predicted. A table skips it there, so the fit
        // must too.
        let eligible = Vec::from_iter((0..self.columns.len()).filter(|&it| self.columns[it].is_eligible));
        let mut rows = self.rows.clone();
        for row in &mut rows {
            let barred =
                eligible.iter().zip(admits(&row.key, &eligible)).filter(|(_, is_admitted)| !is_admitted);
            row.cells.extend(barred.map(|(&column, _)| (column, Cell::Illegal)));
        }
        let matrix = Matrix { columns: &self.columns, rows: &rows, admits };
        let Fit { cover, regions, .. } = pretune_predict::fit(&matrix, blank.rule, blank.cover);
        for (entry, row) in entries.iter_mut().zip(&self.rows) {
            entry.cover_us =
                row.cells_of(&cover).into_iter().filter(|_| blank.rule != RankingRule::Exact).collect();
        }
        let mut prediction = blank;
        prediction.plans = cover[1..].iter().copied().map(build).collect::<Result<_, _>>()?;
        prediction.regions = regions;
        for region in &mut prediction.regions {
            let is_inside = |row: &&KeyRow| region.holds(&row.key);
            region.only_timed = self.rows.iter().skip(entries.len()).filter(is_inside).count();
        }
        Ok(prediction)
    }

    /// Keeps a fitted prediction from claiming more than a matrix with gaps can show.
    ///
    /// Another tool may have kept only the times that looked good, so the gaps are no fair sample. The predictor's
    /// shares are dropped if its plan has no time on more than one held-out key in 20.
    ///
    /// Cross-validation scores only the keys on which the default was tried, and in a table of winners those are the
    /// keys that it won. So where the default serves, its share is dropped unless it met a rival on every key.
    pub fn drop_unfounded_shares(&self, prediction: &mut Prediction) {
        for region in &mut prediction.regions {
            let is_inside = |row: &&KeyRow| region.holds(&row.key);
            let scored = self.rows.iter().filter(is_inside).filter(|row| row.cell(0) != Cell::Unknown);
            let is_founded = scored.clone().filter(|row| row.cells.len() > 1).count() == region.keys;
            let (scored, expected) = (scored.count(), &mut region.expected);
            let is_sparse = 20 * expected.untimed > scored;
            if (expected.beats_default && is_sparse) || (!expected.beats_default && !is_founded) {
                *expected = Expected { beats_default: expected.beats_default, ..Expected::default() };
                continue;
            }
            region.keys = scored;
            if is_sparse {
                (expected.share, expected.low_share) = (0.0, 0.0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use pretune_schema::Value;

    use super::*;

    #[test]
    fn a_plan_is_not_held_to_its_times_on_keys_that_it_is_barred_from() {
        let size = |key: &Key| if let Some(Value::Int(n)) = key.get("n") { *n } else { 0 };
        let mut times = Times { columns: Vec::new(), rows: Vec::new(), indices: BTreeMap::new() };
        for (column, source) in ["default", "large", "small"].into_iter().enumerate() {
            times.column(source, &Params::default());
            times.columns[column].is_eligible = column > 0;
        }
        for n in (1..=9).map(|power| 1 << power) {
            let cells = [10.0, 8.0, if n <= 4 { 1.0 } else { 90.0 }].map(Cell::Time);
            let key = Key::from_iter([("n", Value::Int(n))]);
            times.rows.push(KeyRow { key, cells: cells.into_iter().enumerate().collect() });
        }
        let admits =
            |key: &Key, columns: &[usize]| columns.iter().map(|&it| it != 2 || size(key) <= 4).collect();
        let build = |column: usize| {
            let Column { source, params, .. } = times.columns[column].clone();
            Ok::<_, ()>(Arc::new(Build { source, params, kernel: None }))
        };
        let prediction = times.fit(Prediction::default(), &mut [], &admits, build).unwrap();
        assert!(prediction.regions[0].expected.share > 0.99, "{:?}", prediction.regions[0].expected);
    }
}
