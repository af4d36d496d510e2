//! The pipeline on one kind of device: the phases, in the order in which they run.

use super::report::Ending;
use super::{Run, Summary, predict, ranges, recheck, report, save, search};
use crate::error::Result;
use crate::runner::Runner;
use crate::store::{is_same_op, keep_verification};

/// A guard that is learned in a range may change the predictor and the intervals. They are made up to this many times.
const MOST_ROUNDS: usize = 4;

/// Does whatever work this device's results still lack.
pub fn tune<'a>(run: &Run<'_, 'a>, runners: &mut [Runner<'a>]) -> Result<Summary> {
    save::defaults::require_a_source_for_each_architecture(run.workload, run.hardware.device)?;
    if let Some(saved) = run.saved.as_ref().filter(|_| !run.workload.options.prune) {
        run.store.require_no_takeover(saved, &save::section::without_builds(run, saved.layout.clone())?)?;
        ranges::require_the_same_field(run, saved)?;
    }
    let layout = search::layout::choose_layout(run, runners)?;

    // What earlier runs found by verification still applies, unless the op has changed.
    let mut op = save::section::without_builds(run, layout.clone())?;
    if let Some(saved) = &run.saved {
        keep_verification(saved, &mut op);
    }
    run.learned.read(&op);

    // Each key is enumerated, searched, confirmed, verified and saved by itself, so a run can stop at any time.
    let keys = run.keys(run.saved.as_ref());
    let keys_in_ranges = keys.iter().filter(|key| run.workload.spec.is_in_a_range(key)).count();
    let later = ranges::announce_work(run, keys_in_ranges);
    let searched = search::search_keys(run, runners, layout.clone(), &keys, later)?;
    let mut ending = Ending { postponed: searched.postponed.clone(), ..Ending::default() };

    // A shard counts as finished once it is saved so, which must wait for its ranges.
    let is_a_shard = run.workload.options.shard.is_some();
    let mut unfinished = Some(searched);
    if let Some(searched) = unfinished.take_if(|_| !is_a_shard || run.workload.spec.ranges.is_empty()) {
        searched.finish(run, keys)?;
    }
    if !is_a_shard {
        ranges::reserve(run, &op)?;
    }
    if ending.postponed.is_empty() {
        let has_searched_ranges = ranges::search_more_sizes(run, runners, &layout)?;
        // The remaining phases need all keys. A shard has only some of them, so it fits no predictor.
        for _ in 0..MOST_ROUNDS {
            let Some(saved) = run.load()?.filter(|saved| is_same_op(saved, &op)) else { break };
            let mut section = recheck::recheck_saved(run, runners, saved)?;
            if !is_a_shard {
                section = predict::update(run, runners, section)?;
                ending.has_predicted = true;
            }
            let divided = ranges::divide(run, runners, &section, has_searched_ranges)?;
            ending.has_unfinished_ranges = !divided.is_finished;
            if !divided.has_learned {
                break;
            }
        }
    }
    if let Some(searched) = unfinished.filter(|_| !ending.has_unfinished_ranges) {
        searched.finish(run, run.keys(run.load()?.as_ref()))?;
    }
    report::summarise(run, &op.chosen_layout(), &ending)
}
