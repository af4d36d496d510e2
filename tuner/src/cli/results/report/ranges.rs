//! The report's cards on ranges, each with the gain along the range and the sizes at which the plan changes.

use maud::{Markup, html};
use pretune_schema::results::{DeviceResults, SavedInterval, SavedRange};

use super::{FRAME, card};
use crate::describe::{self, interval_plans, plan};

/// The most ranges that are drawn for one device.
const MOST_RANGES: usize = 32;
/// The number of colours for plans. The next one is the default's.
const COLOURS: usize = 8;

fn chart(range: &SavedRange, with_source: bool) -> Markup {
    let ([left, right, top, bottom], first, last) = (FRAME, range.keys.first(), range.keys.last);
    // A size takes up the width from itself to the next.
    let x = |size: f64| {
        left + (right - left) * (size / first as f64).ln() / ((last as f64 + 1.0) / first as f64).ln()
    };
    let highest = (10.0 * range.gains.iter().map(|it| it.1).fold(1.1, f64::max)).ceil() / 10.0;
    let y = |gain: f64| bottom - (bottom - top) * (gain - 1.0).max(0.0) / (highest - 1.0);
    let points =
        range.gains.iter().map(|&(size, gain)| format!("{:.1} {:.1}", x(size as f64 + 0.5), y(gain)));
    let colour =
        |it: &SavedInterval| format!("c{}", it.plans.first().map_or(COLOURS, |plan| plan.0 % COLOURS));
    let step = ((last / first).max(1).ilog2() as usize).div_ceil(8).max(1);
    let powers = (0..u32::BITS).step_by(step).map(|power| 1_usize << power);
    let is_clear = |size: &usize| (left + 30.0..right - 40.0).contains(&x(*size as f64 + 0.5));
    let ticks = [first, last].into_iter().chain(powers.filter(is_clear));
    html! {
        svg viewBox="0 0 520 244" role="img" aria-label={ "The gain over " (range.keys) } {
            @for interval in range.all_intervals() {
                @let (from, to) = (x(interval.first as f64), x(interval.last as f64 + 1.0));
                rect class={ "interval " (colour(&interval)) } x=(format!("{from:.1}")) width=(format!("{:.1}", to - from)) y=(top) height=(bottom - top) {
                    title { (interval.first) " to " (interval.last) ": " (interval_plans(range, &interval, with_source)) }
                }
            }
            @for gain in [1.0, f64::midpoint(1.0, highest), highest] {
                line.grid x1=(left) x2=(right) y1=(y(gain)) y2=(y(gain)) {}
                text x=(left - 6.0) y=(y(gain) + 4.0) text-anchor="end" { (format!("{gain:.2}×")) }
            }
            @for size in ticks { text x=(format!("{:.1}", x(size as f64 + 0.5))) y=(bottom + 18.0) text-anchor="middle" { (size) } }
            @if !range.gains.is_empty() { path.mean d={ "M" (Vec::from_iter(points).join("L")) } {} }
        }
        table.legend { @for (index, build) in range.plans.iter().enumerate() {
            @let own = range.intervals.iter().filter(|it| it.plans.iter().any(|plan| plan.0 == index));
            tr {
                td { span class={ "chip c" (index % COLOURS) } { "\u{a0}" } }
                td.plan { (plan(build, with_source)) " " span.aside { (Vec::from_iter(own.map(|it| if it.first == it.last { it.first.to_string() } else { format!("{}–{}", it.first, it.last) })).join(", ")) } }
            }
        } }
    }
}

pub fn ranges(section: &DeviceResults) -> Markup {
    html! {
        @for range in section.ranges.iter().take(MOST_RANGES) {
            @let about = describe::range(range, section.mean_gain(range)) + " Each band is an interval, and grey is the default.";
            (card("Gain over a range", &about, chart(range, section.sources.len() > 1)))
        }
        @if section.ranges.len() > MOST_RANGES { p.aside { "`pretune show` lists all " (section.ranges.len()) " ranges." } }
    }
}
