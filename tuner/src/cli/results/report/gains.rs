//! The report's chart of each key's gain over the default, with its interval.

use maud::{Markup, html};
use pretune_schema::results::{DeviceResults, Entry};

use super::{card, sample};
use crate::describe::plan;
use crate::output::time;

/// Returns the lowest and the highest gain that the intervals of the winner's and the default's times allow.
fn interval(entry: &Entry) -> Option<(f64, f64)> {
    let (default_us, winner) = (entry.default_us?, &entry.plans[0]);
    // If the default is the winner, both times are the same measurement, so the gain is exactly 1.
    if entry.is_default(winner) {
        return Some((1.0, 1.0));
    }
    let default = entry.plans.iter().find(|it| entry.is_default(it));
    let default = default.map_or((default_us, default_us), |it| it.interval_us);
    Some((default.0 / winner.interval_us.1, default.1 / winner.interval_us.0))
}

pub fn gains(section: &DeviceResults) -> Markup {
    let mut entries = Vec::from_iter(&section.entries);
    entries.sort_by(|a, b| b.gain().unwrap_or(0.0).total_cmp(&a.gain().unwrap_or(0.0)));
    let (entries, remark) = sample(&entries);
    let (least, most) = entries
        .iter()
        .filter_map(|it| interval(it))
        .fold((1.0, 1.05), |(least, most), (low, high)| (low.min(least), high.max(most)));
    let percent = |gain: f64| 100.0 * (gain / least).ln() / (most / least).ln();
    let span = |from: f64, to: f64| {
        format!("left:{:.1}%;width:{:.1}%", percent(from.min(to)), (percent(to) - percent(from)).abs())
    };
    let body = html! {
        (remark)
        div.scroll { table.gains {
            tr { th { "key" } th.number { "time" } th.number { "default" } th.number { "gain" } th.number { "interval" } th {} th { "plan" } }
            @for entry in entries {
                @let winner = plan(&entry.plans[0], section.sources.len() > 1);
                tr {
                    td { (entry.key) @for flag in &entry.measured.flags { " " span.flag { (format!("{flag:?}")) } } }
                    td.number { (time(entry.plans[0].time_us)) }
                    @if let (Some(default_us), Some(gain), Some((low, high))) = (entry.default_us, entry.gain(), interval(entry)) {
                        td.number { (time(default_us)) }
                        td.number { b { (format!("{gain:.2}×")) } }
                        td.number.aside { (format!("{low:.2}–{high:.2}")) }
                        td.chart { div.track { div.bar.gain style=(span(1.0, gain)) {} div.whisker style=(span(low, high)) {} } }
                    } @else {
                        td.aside colspan="4" { "The default cannot run this key." }
                    }
                    td.plan title=(winner) { (winner) }
                }
            }
        } }
    };
    let about =
        "Bars have a logarithmic scale. A whisker spans what the intervals of the two median times allow.";
    card("Gain over the default", about, body)
}
