//! What all pages share: a frame that can load nothing, and charts over one window of time.

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::zone_name;
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::{Value, json};

use crate::grid::Grid;

const STYLE: &str = concat!(
    include_str!("../../../../vendor/uplot/uPlot.min.css"),
    include_str!("../../assets/report.css")
);
const SCRIPT: &str = concat!(
    "/* uPlot\n",
    include_str!("../../../../vendor/uplot/LICENSE"),
    "*/\n",
    include_str!("../../../../vendor/uplot/uPlot.iife.min.js"),
    include_str!("../../assets/report.js")
);
/// Whatever a name in a log might hold, the page can load nothing and send nothing.
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(crate) fn page(title: &str, subject: &str, contents: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { main { header { h1 { (title) } p .subject { (subject) } } (contents) } }
        }
    };
    page.into_string()
}

/// `colour` names a variable of the style sheet. There is a value for each step.
pub(crate) fn line(label: &str, colour: &str, values: Value) -> Value {
    json!({ "label": label, "colour": colour, "values": values })
}

pub(crate) fn area(label: &str, colour: &str, values: Value) -> Value {
    json!({ "label": label, "colour": colour, "values": values, "filled": true })
}

/// It is drawn in the `figure` with this id, if there is one. Set `cumulative` on it for running
/// totals, and `grid` for a start and a step of its own.
pub(crate) fn chart(id: &str, height: u32, lines: impl IntoIterator<Item = Value>) -> Value {
    json!({ "id": id, "height": height, "lines": lines.into_iter().collect::<Value>() })
}

pub(crate) fn cumulative(mut chart: Value) -> Value {
    chart["cumulative"] = true.into();
    chart
}

/// Draws the charts, which cover `steps` steps from `start`. It comes after their figures and
/// [`zoom_controls`].
pub(crate) fn scripts(
    start: Time,
    step: Duration,
    steps: usize,
    zone: &TimeZone,
    charts: Vec<Value>,
) -> Markup {
    let data = json!({ "start": start.seconds(), "step": step.seconds(), "steps": steps, "zone": zone_name(zone), "charts": charts });
    html! {
        script #data type="application/json" { (PreEscaped(data.to_string().replace('<', "\\u003c"))) }
        script { (PreEscaped(SCRIPT)) }
    }
}

pub(crate) fn zoom_controls(title: &str) -> Markup {
    html! {
        div .heading {
            h2 { (title) }
            nav aria-label="Zoom" {
                button data-move="-1" aria-label="Earlier" { "←" }
                button data-days="1" { "Day" }
                button data-days="7" { "Week" }
                button data-days="30" { "Month" }
                button data-days="Infinity" { "All" }
                button data-move="1" aria-label="Later" { "→" }
            }
        }
        p .note { span #resolution aria-live="polite" {} span .hint { " Drag across a chart to zoom in, or tap a day. On a chart, the keys + and − zoom, D shows a day, 0 shows all, and the arrows move." } }
        noscript { p .warning { "The charts need JavaScript." } }
    }
}

pub(crate) fn notes(id: &str, title: &str, items: &[String]) -> Markup {
    html! { @if !items.is_empty() { section #(id) { h2 { (title) } ul { @for item in items { li { (item) } } } } } }
}

pub(crate) fn table(grid: &Grid) -> Markup {
    html! {
        div .scrolls { table {
            thead { tr { @for heading in &grid.header { th { (heading) } } } }
            tbody { @for row in &grid.rows {
                @let depth = (row[0].len() - row[0].trim_start().len()) / 2;
                tr .detail[depth > 0] { th style=[(depth > 1).then(|| format!("padding-left:{depth}em"))] { (row[0].trim()) } @for cell in &row[1..] { td { (cell) } } }
            } }
        } }
    }
}

/// To five figures, which is more than a chart can show and far shorter than a float in full.
pub(crate) fn rounded(value: f64) -> f64 {
    if value.abs() < 1e-6 {
        0.0
    } else {
        format!("{value:.4e}").parse().unwrap_or(value)
    }
}
