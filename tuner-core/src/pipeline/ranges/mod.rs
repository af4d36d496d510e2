//! The phases for a spec's ranges. [`search_more_sizes`] finds the plans, and [`divide`] finds which sizes each serves.
//!
//! `pretune_predict::range` makes every choice of a size or a plan. The code here takes the measurements that it asks for.

mod picks;
mod survey;
mod timing;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use pretune_schema::results::{Cell, DeviceResults, SavedLayout, SavedRange};
use pretune_schema::spec::RangeSpec;
use pretune_schema::{Diagnostic, Key, Spec};

use self::survey::{Defaults, Request, Survey};
use self::timing::measure;
use super::recheck::enforce;
use super::search::search_keys;
use super::verify::untuned::intervals::interval_probes;
use super::verify::untuned::probing::{ProbeOutcome, Prober};
use super::verify::untuned::{Predicted, verify_sizes};
use super::{Event, Run};
use crate::Error;
use crate::error::Result;
use crate::runner::Runner;
use crate::store::is_same_op;

/// Tells the observer how much work the ranges have besides `keys` keys in them. Returns about how many searches that
/// includes. The rest is sampling.
pub fn announce_work(run: &Run<'_, '_>, keys: usize) -> usize {
    let all: usize = run.workload.spec.ranges.iter().map(RangeSpec::expected_keys).sum();
    if run.unfinished_ranges().next().is_some() {
        (run.observer)(Event::Expected { keys: all.saturating_sub(keys) });
    }
    (all * 3 / 4).saturating_sub(keys)
}

/// Fails if the saved ranges run along another field than the spec's, and so would be lost.
pub fn require_the_same_field(run: &Run<'_, '_>, saved: &DeviceResults) -> Result {
    match saved.ranges.first().zip(run.workload.spec.ranges.first()) {
        Some((old, new)) if old.keys.field != new.keys.field => {
            let message = format!(
                "has ranges of `{}`, and cannot have those of `{}` too",
                old.keys.field, new.keys.field
            );
            let help = "give `-o` another file, or pass `--prune` to replace them";
            Err(Diagnostic::new(run.store.path(), message, help).into())
        }
        _ => Ok(()),
    }
}

/// Saves the sizes of the spec's ranges that have no interval yet as the default's. The predictor then never serves them,
/// even if the run stops before they are sampled. Nothing is saved before the `op` has a first key.
pub fn reserve(run: &Run<'_, '_>, op: &DeviceResults) -> Result {
    let ranges = &run.workload.spec.ranges;
    let Some(first) = ranges.first() else { return Ok(()) };
    let Some(before) = run.load()?.filter(|saved| is_same_op(saved, op)) else { return Ok(()) };
    let mut section = before.clone();
    section.ranges.retain(|it| it.keys.field == first.keys.field);
    for RangeSpec { keys, .. } in ranges {
        section.add_range(SavedRange::new(keys.clone(), &[], Vec::new(), Vec::new(), String::new()));
    }
    if section == before { Ok(()) } else { run.save_changes(&before, section).map(drop) }
}

/// Starts a survey of each range whose saved intervals are not those of the section as it is now.
fn open_surveys<'a>(run: &Run<'_, 'a>, section: &DeviceResults) -> Vec<Survey<'a>> {
    let spec = run.workload.spec;
    let defaults = LazyCell::new(|| Defaults::new(spec, section));
    let surveys = spec.ranges.iter().map(|range| Survey::new(run, section, range, &defaults));
    let is_saved = |it: &Survey<'_>| section.ranges.iter().any(|saved| saved.covers == it.covers);
    let mut open = Vec::from_iter(surveys.filter(|survey| run.workload.options.refresh || !is_saved(survey)));
    open.iter_mut().for_each(|survey| survey.curve.note_defaults(&spec.default_cases(survey.keys)));
    open
}

/// Lists the times that the searched sizes need.
fn requests_at_searches(surveys: &[Survey<'_>]) -> Vec<Request> {
    let of_a_survey = |(survey, it): (usize, &Survey<'_>)| {
        it.curve.columns_at_searches().into_iter().map(move |(size, columns)| Request {
            survey,
            size,
            columns,
        })
    };
    surveys.iter().enumerate().flat_map(of_a_survey).collect()
}

/// Returns a key, and those of other ranges that differ from it only in the fields that a table chooses.
fn with_rivals(spec: &Spec, key: Key) -> Vec<Key> {
    spec.ranges.iter().filter_map(|it| it.keys.rival_of(&key, &spec.declared().choose)).collect()
}

/// Searches further sizes of the ranges, until more would gain little. Returns whether there was time for that.
pub fn search_more_sizes<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    layout: &Option<SavedLayout>,
) -> Result<bool> {
    let (spec, end, mut tried) = (run.workload.spec, run.end_of_searches(), BTreeSet::new());
    while !spec.ranges.is_empty()
        && let Some(section) = run.load()?
    {
        let mut surveys = open_surveys(run, &section);
        let requests = requests_at_searches(&surveys);
        if !measure(run, runners, &section, &mut surveys, requests, end)? {
            return Ok(false);
        }
        // Under a time limit, every range's most promising size comes before the second of any.
        let mut keys = Vec::from_iter(surveys.iter().flat_map(|it| (0..).zip(it.next_searches(spec))));
        keys.sort_by_key(|(turn, _)| *turn);
        let keys = keys.into_iter().flat_map(|(_, key)| with_rivals(spec, key));
        let keys = keys.filter(|key| section.entry(key).is_none() && tried.insert(key.clone()));
        // The user did not list these sizes, so a data program may have no data for them.
        let has_data = |key: &Key| {
            let problem = run.workload.problem(key, &section.chosen_layout(), None);
            !matches!(
                problem.and_then(|(problem, ..)| run.workload.data.files(&problem)),
                Err(Error::Setup(_))
            )
        };
        let mut keys = Vec::from_iter(keys);
        run.workload.expect(&keys, &section.chosen_layout());
        keys.retain(has_data);
        if keys.is_empty() {
            break;
        }
        let later = announce_work(run, tried.len() + 2 * spec.ranges.len());
        if !search_keys(run, runners, layout.clone(), &keys, later)?.postponed.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// What [`divide`] came to.
pub struct Divided {
    /// Whether there was time for all that the ranges needed.
    pub is_finished: bool,
    /// Whether a plan turned out to fail somewhere. Its new guards may change the winners, the predictor and the intervals.
    pub has_learned: bool,
}

/// Samples the ranges, verifies the plans that are to serve them, and saves their intervals. `is_searched` says that
/// [`search_more_sizes`] had the time that it needed.
pub fn divide<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    before: &DeviceResults,
    is_searched: bool,
) -> Result<Divided> {
    let mut section = before.clone();
    let mut surveys = open_surveys(run, before);
    let end = run.end_of_sampling();
    if !surveys.is_empty() {
        (run.observer)(Event::Sampling { ranges: surveys.len() });
        picks::note_picks(run, runners, before, &mut surveys)?;
    }
    let (mut requests, mut is_finished) = (requests_at_searches(&surveys), is_searched);
    let mut probed = BTreeSet::new();
    loop {
        is_finished &= sample(run, runners, before, &mut surveys, std::mem::take(&mut requests), end)?;
        if probe(run, runners, before, &mut surveys, &mut probed, end)? {
            break;
        }
    }

    let (mut plans, mut failures) = (BTreeSet::new(), Vec::new());
    for survey in surveys {
        survey.demote_lucky_winners(&mut section.entries);
        let range = survey.saved(is_finished);
        plans.extend(range.plans.iter().cloned());
        failures.extend(survey.failures);
        if is_finished {
            section.set_range(range);
        } else {
            // Intervals that were finished earlier are better than a part of new ones.
            section.ranges.retain(|it| it.is_finished() || !it.keys.clashes_with(&range.keys));
            section.add_range(range);
        }
    }
    section.ranges.retain(|range| survey::may_stay(run, before, range));
    // A kernel also gets the probes of a predicted plan, whose odd sizes find more faults than those of its intervals.
    let is_predicted =
        |build: &_| before.is_probed() && before.prediction.iter().any(|it| it.plans.contains(build));
    plans.retain(|it| {
        !is_predicted(it) && before.source(&it.source).is_some_and(|it| it.recipe.may_be_predicted())
    });
    if !plans.is_empty() || !failures.is_empty() {
        let plans = plans.into_iter().map(|build| Predicted { build, fast_on: Vec::new() }).collect();
        verify_sizes(run, runners, before, plans, &failures)?.record(&mut section);
    }
    let has_learned = (&section.restrictions, &section.unsound) != (&before.restrictions, &before.unsound);
    if section != *before {
        enforce(run, runners, before, section)?;
    }
    Ok(Divided { is_finished, has_learned })
}

/// Takes the measurements of `requests`, and then samples until no range needs more. Returns whether there was time.
fn sample<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    section: &DeviceResults,
    surveys: &mut [Survey<'a>],
    mut requests: Vec<Request>,
    end: Option<Instant>,
) -> Result<bool> {
    let mut open = BTreeSet::from_iter(0..surveys.len());
    while measure(run, runners, section, surveys, requests, end)? {
        requests = open.iter().flat_map(|&it| surveys[it].next_samples(it, run.workload.spec)).collect();
        // A survey that asks for nothing gets no new times, so asking it again would only repeat its division.
        open = requests.iter().map(|request| request.survey).collect();
        if requests.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives the plans of the present intervals the hard checks on a few of their sizes, except those in `probed`. Returns
/// whether all passed, so that the intervals stand.
fn probe<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    section: &DeviceResults,
    surveys: &mut [Survey<'a>],
    probed: &mut BTreeSet<(usize, usize, usize)>,
    end: Option<Instant>,
) -> Result<bool> {
    let prober = Prober::new(section, &run.learned.domain);
    let ranges = Vec::from_iter(surveys.iter().map(|survey| survey.saved(false)));
    let (mut probes, mut subjects) = (Vec::new(), Vec::new());
    for (index, range) in ranges.iter().enumerate() {
        for (build, probe) in interval_probes(&prober, range) {
            let subject = (index, range.keys.size_in(&probe.key), surveys[index].column(build));
            if probed.insert(subject) {
                probes.push(probe);
                subjects.push(subject);
            }
        }
    }
    let outcomes = prober.run_each(run, runners, &probes)?;

    let (mut stands, mut slow) = (true, BTreeMap::<_, Vec<_>>::new());
    for ((index, size, column), outcome) in subjects.into_iter().zip(outcomes.concat()) {
        stands &= matches!(outcome, ProbeOutcome::Passed);
        match outcome {
            ProbeOutcome::Passed => {}
            ProbeOutcome::Failed(why) => surveys[index].note_fault(size, column, why),
            ProbeOutcome::Worse(_) => slow.entry((index, size)).or_default().push(column),
            ProbeOutcome::Unprobed(_) | ProbeOutcome::Inconclusive => surveys[index].curve.withdraw(column),
        }
    }
    // A size on which a plan lost becomes a sample, which that plan may not serve.
    let requests = slow.keys().map(|&(index, size)| surveys[index].request(index, size)).collect();
    measure(run, runners, section, surveys, requests, end)?;
    for ((index, size), columns) in slow {
        columns.into_iter().for_each(|column| surveys[index].curve.note(size, column, Cell::Failed));
    }
    Ok(stands)
}
