//! The work on one range: its plans, and what is known of their times.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pretune::Device;
use pretune::measure::{Rejection, race};
use pretune_predict::range::{Curve, Division};
use pretune_schema::results::{self, Build, Cell, Choice, DeviceResults, Entry, SavedRange};
use pretune_schema::spec::RangeSpec;
use pretune_schema::{Expr, Key, KeyRange, Recipe, Spec, plan_id};

use crate::digest::digest_of;
use crate::pipeline::Run;
use crate::pipeline::confirm::{CLEARLY_FASTER_IN_A_RANGE, host_cost};
use crate::pipeline::handicap::kernels;
use crate::pipeline::verify::untuned::KnownFailure;

/// The fraction by which two rough times of one plan may differ, on a GPU and on a CPU.
const GPU_NOISE: f64 = 0.01;
const CPU_NOISE: f64 = 0.025;
/// How many of each search's best plans compete for the intervals.
const PLANS_PER_SEARCH: usize = 3;

/// The columns that one survey wants timed at one size.
pub struct Request {
    /// The index of the survey.
    pub survey: usize,
    pub size: usize,
    pub columns: Vec<usize>,
}

pub struct Survey<'a> {
    pub keys: &'a KeyRange,
    /// The plans. The first is column 1 of the curve.
    pub builds: Vec<Arc<Build>>,
    pub curve: Curve,
    pub failures: Vec<KnownFailure>,
    /// How many kernels the default launches, from each of some sizes upwards.
    pub kernels_of_default: BTreeMap<usize, usize>,
    /// A digest of everything that the intervals depend on.
    pub covers: String,
}

/// Whether a saved plan may serve an interval.
fn may_serve(run: &Run<'_, '_>, section: &DeviceResults, build: &Build) -> bool {
    run.workload.source_for_other_keys(&build.source, &build.params).is_some() && !section.is_unsound(build)
}

/// What all surveys of a section need to know of its defaults.
pub struct Defaults {
    /// Those that verification keeps from some sizes or from all, with their learned guards. Other plans must serve those
    /// sizes, however slow they are.
    faulty: BTreeMap<String, Vec<Expr>>,
    /// The fewest kernels that any default of a table would launch.
    fewest_kernels: Option<usize>,
}

impl Defaults {
    pub fn new(spec: &Spec, section: &DeviceResults) -> Self {
        let served = results::defaults(&[section]);
        let id = |it: &Choice<'_>| plan_id(&it.source.recipe.name, it.params);
        let served_ids = BTreeSet::from_iter(served.iter().map(id));
        let all = section.sources.iter().flat_map(|source| section.default_choices(source));
        let faulty = all
            .map(|it| (id(&it), section.learned_guards(&it.source.recipe.name, it.params)))
            .filter(|(id, guards)| !guards.is_empty() || !served_ids.contains(id));
        let counts =
            served.iter().map(|it| kernels(&it.source.recipe, it.params, &spec.signature, section.device));
        Self { faulty: faulty.collect(), fewest_kernels: counts.min() }
    }
}

/// Whether a saved range may stay in the results. One that the spec lacks stays until it is pruned, as keys do, unless
/// it was only reserved.
pub fn may_stay(run: &Run<'_, '_>, section: &DeviceResults, range: &SavedRange) -> bool {
    let is_listed = run.workload.spec.ranges.iter().any(|it| it.keys == range.keys);
    let has_findings = range.is_finished() || !range.intervals.is_empty();
    (is_listed || (has_findings && !run.workload.options.prune))
        && range.plans.iter().all(|build| may_serve(run, section, build))
}

impl<'a> Survey<'a> {
    /// Starts a survey with the plans that the section's entries in the range have.
    pub fn new(
        run: &Run<'_, 'a>,
        section: &DeviceResults,
        RangeSpec { keys, counts, .. }: &'a RangeSpec,
        defaults: &Defaults,
    ) -> Self {
        let noise = if matches!(section.device, Device::Cpu(_)) { CPU_NOISE } else { GPU_NOISE };
        let (curve, (builds, failures, covers)) =
            (Curve::new(keys.first(), keys.last, counts, noise), Default::default());
        let kernels_of_default = BTreeMap::from_iter(defaults.fewest_kernels.map(|count| (0, count)));
        let mut survey = Self { keys, builds, curve, failures, kernels_of_default, covers };
        let entries = Vec::from_iter(section.entries.iter().filter(|entry| keys.holds(&entry.key)));
        for entry @ Entry { key, plans, .. } in &entries {
            let rivals = plans.iter().filter(|it| !entry.is_default(it) && may_serve(run, section, it));
            let kept = Vec::from_iter(rivals.take(PLANS_PER_SEARCH).map(|plan| survey.column(&plan.build)));
            let tests = BTreeMap::from_iter(
                kept.iter().map(|&it| (it, section.size_test(&survey.builds[it - 1], keys))),
            );
            survey.curve.note_search(keys.size_in(key), kept, |column, size| tests[&column](size));
        }
        // The sizes beside one with no plan may have some.
        for failure in section.failures.iter().filter(|failure| keys.holds(&failure.key)) {
            survey.curve.note_search(keys.size_in(&failure.key), Vec::new(), |_, _| false);
        }
        survey.curve.note_algorithms(survey.columns_with(section, Recipe::names_kernels));
        if section.library.as_ref().is_some_and(|library| library.host_bound) {
            let cheap = survey.columns_with(section, Recipe::is_one_kernel);
            survey.curve.set_cost(
                move |column, time| if cheap.contains(&column) { time } else { time + host_cost(time) },
            );
        } else if section.sources.iter().any(|it| it.recipe.names_kernels()) {
            survey.curve.set_margin(1.0 / CLEARLY_FASTER_IN_A_RANGE - 1.0);
        }
        let searches = Vec::from_iter(entries.iter().map(|entry| (&entry.key, &entry.covers)));
        let guards =
            Vec::from_iter(survey.builds.iter().map(|it| section.learned_guards(&it.source, &it.params)));
        survey.covers =
            digest_of(&(keys, Vec::from_iter(counts), searches, &survey.builds, guards, &defaults.faulty));
        survey
    }

    /// Returns the columns of the plans whose source's recipe passes a test.
    fn columns_with(&self, section: &DeviceResults, test: fn(&Recipe) -> bool) -> BTreeSet<usize> {
        let passes = |build: &Build| section.source(&build.source).is_some_and(|it| test(&it.recipe));
        (1..).zip(&self.builds).filter(|(_, build)| passes(build)).map(|(column, _)| column).collect()
    }

    /// Returns a plan's column, which is added if the plan is new.
    pub fn column(&mut self, build: &Arc<Build>) -> usize {
        self.known_column(build).unwrap_or_else(|| {
            self.builds.push(build.clone());
            self.builds.len()
        })
    }

    fn known_column(&self, build: &Arc<Build>) -> Option<usize> {
        Some(self.builds.iter().position(|it| it == build)? + 1)
    }

    /// Returns those sizes of the range's [sample](KeyRange::sample) that the op can run, in ascending order.
    pub fn runnable_sizes(&self, spec: &Spec) -> Vec<usize> {
        let mut sizes = self.keys.sample();
        sizes.retain(|&size| spec.runnable_size(self.keys, size..=size).is_some());
        sizes
    }

    pub fn next_searches(&self, spec: &Spec) -> Vec<Key> {
        let mut sizes = self.curve.next_searches(&|sizes| spec.runnable_size(self.keys, sizes));
        if sizes.is_empty()
            && let conditions @ [_, ..] = &spec.size_conditions(self.keys)[..]
        {
            sizes.extend(self.curve.search_for_untried(conditions, &self.runnable_sizes(spec)));
        }
        sizes.into_iter().map(|size| self.keys.at(size)).collect()
    }

    /// Makes the requests for the next samples. `index` is this survey's own.
    pub fn next_samples(&self, index: usize, spec: &Spec) -> Vec<Request> {
        let samples = self.curve.next_samples(&|sizes| spec.runnable_size(self.keys, sizes));
        samples.into_iter().map(|(size, columns)| Request { survey: index, size, columns }).collect()
    }

    /// Makes the request for a sample. `index` is this survey's own.
    pub fn request(&self, index: usize, size: usize) -> Request {
        Request { survey: index, size, columns: self.curve.columns_at_sample(size) }
    }

    /// Notes how a column did at a size. A plan's time includes its [handicap](race::handicap_us).
    pub fn note(&mut self, spec: &Spec, section: &DeviceResults, size: usize, column: usize, cell: Cell) {
        let with_handicap = || {
            let Build { source, params, .. } = &*self.builds[column.checked_sub(1)?];
            let of_the_plan =
                kernels(&section.source(source)?.recipe, params, &spec.signature, section.device);
            let (_, &of_the_default) = self.kernels_of_default.range(..=size).next_back()?;
            Some(Cell::Time(cell.time()? + race::handicap_us(of_the_plan, of_the_default)))
        };
        self.curve.note(size, column, with_handicap().unwrap_or(cell));
    }

    /// Notes that a plan went wrong at a size. It then serves no size until a learned guard explains that.
    pub fn note_fault(&mut self, size: usize, column: usize, rejection: Rejection) {
        let Build { source, params, .. } = Build::clone(&self.builds[column - 1]);
        self.failures.push(KnownFailure { source, params, key: self.keys.at(size), rejection });
        self.curve.withdraw(column);
    }

    /// Puts the default first in each of the range's entries whose win the samples [refute](Curve::refutes_win).
    /// A final round has only one set of buffers, which may have favoured the winner.
    pub fn demote_lucky_winners(&self, entries: &mut [Entry]) {
        for entry in entries.iter_mut().filter(|it| self.keys.holds(&it.key)) {
            let winner = entry.plans.first().and_then(|plan| self.known_column(&plan.build));
            if winner.is_some_and(|column| self.curve.refutes_win(self.keys.size_in(&entry.key), column))
                && let Some(rank) = entry.plans.iter().position(|plan| entry.is_default(plan))
            {
                entry.plans[..=rank].rotate_right(1);
            }
        }
    }

    /// Returns the range as the measurements so far divide it.
    pub fn saved(&self, is_finished: bool) -> SavedRange {
        let Division { mut intervals, gains } = self.curve.intervals();
        intervals.iter_mut().flat_map(|interval| &mut interval.plans).for_each(|(column, _)| *column -= 1);
        let gains =
            gains.into_iter().map(|(size, gain)| (size, (gain * 100.0).round().max(1.0) / 100.0)).collect();
        let covers = if is_finished { self.covers.clone() } else { String::new() };
        SavedRange::new(self.keys.clone(), &self.builds, intervals, gains, covers)
    }
}

#[cfg(test)]
mod tests {
    use pretune_schema::results::SavedPlan;
    use pretune_schema::{Params, Value};

    use super::*;

    #[test]
    fn a_searched_size_gets_the_default_if_its_algorithm_does_not_win_again_or_has_two_speeds() {
        let keys = KeyRange { from: Key::from_iter([("m", Value::Int(1))]), field: "m".into(), last: 256 };
        let build =
            |source: &str| Arc::new(Build { source: source.into(), params: Params::default(), kernel: None });
        let winners = |algorithms: &[usize]| {
            let mut survey = Survey {
                keys: &keys,
                builds: vec![build("rival")],
                curve: Curve::new(1, 256, &BTreeMap::new(), GPU_NOISE),
                failures: Vec::new(),
                kernels_of_default: BTreeMap::new(),
                covers: String::new(),
            };
            survey.curve.note_algorithms(algorithms.iter().copied());
            // The algorithm starts another tile after 101, and has two speeds after 193.
            let again = [(50, 10.5), (53, 9.0), (101, 9.0), (150, 10.0), (193, 9.0)];
            for (size, time) in again.into_iter().chain([(105, 12.0), (109, 12.0), (197, 10.5), (200, 9.0)]) {
                survey.curve.note(size, 0, Cell::Time(10.0));
                survey.curve.note(size, 1, Cell::Time(time));
            }
            let plans = [("rival", 9.0), ("default", 10.0)].map(|(source, time_us)| SavedPlan {
                build: build(source),
                time_us,
                interval_us: (time_us, time_us),
                repeatable: true,
            });
            let mut entries = again.map(|(size, _)| Entry::new(keys.at(size), plans.to_vec()));
            entries.iter_mut().for_each(|entry| entry.default_us = Some(10.0));
            survey.demote_lucky_winners(&mut entries);
            entries.map(|entry| entry.plans[0].source.to_string())
        };
        assert_eq!(winners(&[1]), ["default", "rival", "rival", "default", "default"]);
        // A kernel's rough time does not overrule its final round.
        assert_eq!(winners(&[]), ["rival"; 5]);
    }
}
