//! A figure of values over time. It carries its data, and `charts.js` draws that with uPlot.

use std::ops::Range;

use maud::{Markup, html};
use serde_json::json;

pub(crate) struct Chart<'a> {
    pub(crate) id: &'a str,
    /// What is measured, with its unit.
    pub(crate) title: &'a str,
    pub(crate) during: Range<i64>,
    pub(crate) now: i64,
    pub(crate) zone: &'a str,
}

pub(crate) struct Line {
    pub(crate) label: &'static str,
    /// The name of one in the style sheet.
    pub(crate) colour: &'static str,
}

impl Chart<'_> {
    /// Each step has a value for each line, which holds until its end or the next step. Later lines
    /// are drawn over earlier ones.
    pub(crate) fn draw<const N: usize>(
        &self,
        lines: [Line; N],
        steps: impl IntoIterator<Item = (Range<i64>, [f64; N])>,
    ) -> Markup {
        let mut points = Vec::new();
        let mut steps = steps.into_iter().peekable();
        while let Some((during, values)) = steps.next() {
            points.push((during.start, Some(values)));
            if steps.peek().is_none_or(|(next, _)| next.start > during.end) {
                points.extend([(during.end - 1, Some(values)), (during.end, None)]);
            }
        }
        let line = |(position, line): (usize, &Line)| {
            let values = points
                .iter()
                .map(|(_, values)| values.map(|own| own[position]));
            json!({ "label": line.label, "colour": line.colour, "values": values.collect::<Vec<_>>() })
        };
        let data = json!({
            "range": [self.during.start, self.during.end],
            "now": self.now,
            "zone": self.zone,
            "times": points.iter().map(|(time, _)| time).collect::<Vec<_>>(),
            "lines": lines.iter().enumerate().map(line).collect::<Vec<_>>(),
        });
        html! { figure id=(self.id) data-chart=(data) { figcaption { (self.title) } } }
    }
}

/// From three hours ago to a day ahead. Each price is for the quarter hour from its time on.
pub(crate) fn prices(
    all: impl Iterator<Item = (i64, f64)>,
    currency: &str,
    now: i64,
    zone: &str,
) -> Markup {
    const HOUR: i64 = 3_600_000;
    let hour = now - now.rem_euclid(HOUR);
    let chart = Chart {
        id: "prices",
        title: &format!("{currency}/MWh, as far as published"),
        during: hour - 3 * HOUR..hour + 24 * HOUR,
        now,
        zone,
    };
    let shown = all.filter(|&(time, _)| time >= chart.during.start);
    let steps: Vec<_> = shown
        .map(|(time, price)| (time..time + HOUR / 4, [price]))
        .collect();
    html! {
        @if steps.is_empty() { p.note { "There are no prices for this time, so no job is put off." } }
        @else { (chart.draw([Line { label: "price", colour: "price" }], steps)) }
    }
}
