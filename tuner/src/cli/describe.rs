//! Describes the parts of results in words, for the commands that print them.

use pretune_schema::plan_id;
use pretune_schema::results::{
    Build, DeviceResults, Entry, Expected, Prediction, RankingRule, Restriction, SavedInterval, SavedLayout,
    SavedRange, SavedRegion,
};

use crate::output::{count, table, time};

/// Writes a plan's parameters. The source's name comes first if `with_source` is set or there are no parameters.
pub fn plan(plan: &Build, with_source: bool) -> String {
    if with_source || plan.params.is_empty() {
        plan_id(&plan.source, &plan.params)
    } else {
        plan.params.to_string()
    }
}

/// Describes the chosen layout, and the cost of each layout that was tried.
pub fn layout(layout: &SavedLayout) -> String {
    let costs =
        Vec::from_iter(layout.costs.iter().map(|(layout, cost)| format!("{} with {layout}", time(*cost))));
    let reason =
        if costs.is_empty() { String::new() } else { format!(" The mean call takes {}.", costs.join(", ")) };
    format!("The layout is {}.{reason}", layout.chosen)
}

/// Describes how a range was divided, and its mean gain.
pub fn range(range: &SavedRange, gain: Option<f64>) -> String {
    let (keys, intervals) = (&range.keys, count(range.all_intervals().len(), "interval"));
    let state = if range.is_finished() { "" } else { " so far" };
    let Some(gain) = gain else { return format!("{keys} has {intervals}{state}.") };
    let sizes = count(range.gains.len(), "size");
    format!("{keys} has {intervals}, from times at {sizes}{state}. The gain is {gain:.2}x in geometric mean.")
}

/// Names the plans of an interval, in the order in which they are tried.
pub fn interval_plans(range: &SavedRange, interval: &SavedInterval, with_source: bool) -> String {
    let names = Vec::from_iter(interval.plans.iter().map(|it| plan(&range.plans[it.0], with_source)));
    if names.is_empty() { "the default".into() } else { names.join(", or else ") }
}

/// Makes a table of a range's intervals.
pub fn intervals(range: &SavedRange, with_source: bool) -> String {
    let row = |it: SavedInterval| {
        [it.first.to_string(), it.last.to_string(), interval_plans(range, &it, with_source)]
    };
    table(["from", "to", "plan"], &[0, 1], range.all_intervals().into_iter().map(row))
}

/// Describes the speed that untuned keys can expect, with a line for each combination of kinds.
pub fn prediction(Prediction { rule, plans, regions, .. }: &Prediction) -> Vec<String> {
    let describe = |SavedRegion { kinds, keys, expected, .. }: &SavedRegion| {
        let Expected { share, low_share, default_share, beats_default, untimed } = *expected;
        let subject =
            if kinds.is_empty() { "Untuned keys".into() } else { format!("Untuned keys with {kinds}") };
        let (rule, plans, keys) = (rule.name(), 1 + plans.len(), count(keys.saturating_sub(untimed), "key"));
        let gaps =
            if untimed > 0 { format!(" Its plan has no time on {untimed} more.") } else { String::new() };
        let predicted = format!("{subject} get one of {plans} plans by the rule `{rule}`.");
        let default = format!("{subject} get the default, at {default_share:.3} of the best speed.");
        match (beats_default, share > 0.0) {
            (false, true) if expected.seems_to_gain() => format!(
                "{default} On {keys} held out in turn, the rule `{rule}` reached {share:.3}, but too unevenly to rule out chance.{gaps}"
            ),
            (true, true) => format!(
                "{predicted} On {keys} held out in turn, it reached {share:.3} of the best speed \
                 ({low_share:.3} at the 5th percentile), and the default {default_share:.3}.{gaps}"
            ),
            (true, false) => {
                format!("{predicted} It beat the default, but too few times show how near the best it is.")
            }
            (false, true) => format!(
                "{default} On {keys} held out in turn, the rule `{rule}` reached {share:.3}, which is no clear gain.{gaps}"
            ),
            (false, false) if default_share > 0.0 => {
                format!("{default} Too few times show a gain for the rule `{rule}`.")
            }
            (false, false) => {
                format!("{subject} get the default. The times do not show how near the best it is on them.")
            }
        }
    };
    let exact =
        (*rule == RankingRule::Exact).then(|| "Untuned keys get the default, by the rule `exact`.".into());
    regions.iter().map(describe).chain(exact).collect()
}

/// Describes each plan that verification keeps from calls that the spec admits, with the failing case.
pub fn withheld(section: &DeviceResults) -> Vec<String> {
    let line = |it: &Restriction, verb: &str| {
        let calls = if it.is_ban() { "for no key".into() } else { format!("only if {}", it.condition()) };
        format!("{} is {verb} {calls}; {}", plan_id(&it.source, &it.params), it.case)
    };
    let guards = section.restrictions.iter().filter(|_| !section.is_imported()).map(|it| line(it, "used"));
    let unsound = section.unsound.iter();
    let unsound = unsound.map(|it| format!("{} is unsound {}", plan_id(&it.source, &it.params), it.case));
    let limits =
        section.prediction.iter().flat_map(|prediction| &prediction.limits).map(|it| line(it, "predicted"));
    guards.chain(unsound).chain(limits).collect()
}

/// Makes a table of the winners of some entries.
pub fn winners(entries: &[Entry], with_source: bool) -> String {
    let row = |entry: &Entry| {
        let rejected =
            entry.rejected.iter().map(|(reason, count)| format!("{count} {}", reason.replace('_', " ")));
        let flags = entry.measured.flags.iter().map(|flag| format!("(timed with {flag:?})"));
        let live = entry.live.then(|| "(tuned live)".into());
        [
            entry.key.to_string(),
            plan(&entry.plans[0], with_source),
            time(entry.plans[0].time_us),
            entry.default_us.map_or("-".into(), time),
            entry.gain().map_or("-".into(), |gain| format!("{gain:.2}x")),
            entry.tried.to_string(),
            Vec::from_iter(rejected.chain(flags).chain(live)).join(", "),
        ]
    };
    let header = ["key", "plan", "time", "default", "gain", "tried", "rejected"];
    table(header, &[2, 3, 4, 5], entries.iter().map(row))
}
