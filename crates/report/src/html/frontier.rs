//! The frontier as a picture: saving against added wait, with a line for each idle timeout.

use ebbtide_replay::{Frontier, FrontierPoint, Settings};
use maud::{Markup, html};

use super::page::table;
use crate::figures::{added_wait, percent};
use crate::replay::frontier;

/// The left, top, right and bottom of the plot, in a picture of 900 by 400.
const FRAME: [f64; 4] = [60.0, 16.0, 740.0, 356.0];
const COLOURS: [&str; 5] = ["planner", "learned", "price", "power-down", "always-on"];

pub(super) fn section(frontier: &Frontier, replayed: &Settings, base: &str) -> Markup {
    html! {
        section #frontier {
            h2 { "Saving against waiting" }
            div .findings { @for finding in frontier::findings(frontier, base) { p { (finding) } } }
            figure { figcaption { "Share of " (base) " that is saved, by mean added wait in hours" } (plot(frontier)) }
            @if let Some(settings) = frontier::settings(frontier, replayed) { p { "For the cluster file:" } pre { (settings) } }
            details { summary { "Every setting" } (table(&frontier::table(frontier))) }
        }
    }
}

fn plot(frontier: &Frontier) -> Markup {
    let [left, top, right, bottom] = FRAME;
    let hours = |point: &FrontierPoint| point.added_waits.mean_s / 3600.0;
    let across = Axis::over(frontier.points.iter().map(hours).chain([0.0]), left, right);
    let up = Axis::over(
        frontier
            .points
            .iter()
            .map(|point| point.saving_share)
            .chain(frontier.bound_share),
        bottom,
        top,
    );
    let place = |point: &FrontierPoint| (across.at(hours(point)), up.at(point.saving_share));
    let limit = Some(across.at(frontier.most_wait.as_hours())).filter(|&x| x <= right);
    html! {
        svg viewBox="0 0 900 400" role="img" aria-label="Saving against added wait" {
            @for tick in up.ticks() {
                line .rule x1=(left) x2=(right) y1=(up.at(tick)) y2=(up.at(tick)) {}
                text x=(left - 8.0) y=(up.at(tick) + 4.0) text-anchor="end" { (percent(tick)) }
            }
            @for tick in across.ticks() { text x=(across.at(tick)) y=(bottom + 22.0) text-anchor="middle" { ((tick * 1e6).round() / 1e6) } }
            @if let Some(share) = frontier.bound_share {
                line .limit x1=(left) x2=(right) y1=(up.at(share)) y2=(up.at(share)) {}
                text x=(left + 6.0) y=(up.at(share) + 16.0) { "The bound, for the longest delay with idle nodes off: " (percent(share)) }
            }
            @if let Some(x) = limit { line .limit x1=(x) x2=(x) y1=(top) y2=(bottom) {} text x=(x - 6.0) y=(bottom - 8.0) text-anchor="end" { "Your limit" } }
            @for (row, (line, colour)) in frontier.points.chunk_by(|one, next| one.idle_timeout == next.idle_timeout).zip(COLOURS).enumerate() {
                g style=(format!("color:var(--{colour})")) {
                    polyline points=(line.iter().map(place).map(|(x, y)| format!("{x},{y} ")).collect::<String>()) {}
                    @for point in line {
                        circle cx=(place(point).0) cy=(place(point).1) r="4" {
                            title { (percent(point.saving_share)) " for " (added_wait(point.added_waits.mean_s)) ", with " (frontier::describe(point)) }
                        }
                    }
                    circle cx=(right + 24.0) cy=(top + 30.0 + 20.0 * row as f64) r="4" {}
                    text x=(right + 34.0) y=(top + 34.0 + 20.0 * row as f64) { "Timeout " (line[0].idle_timeout) }
                }
            }
            @if let Some(best) = frontier.best.map(|best| &frontier.points[best]) {
                circle .best cx=(place(best).0) cy=(place(best).1) r="9" {}
                text x=(place(best).0) y=(place(best).1 - 15.0) text-anchor="middle" { "Best" }
            }
        }
    }
}

/// A scale from one round number to another.
struct Axis {
    first: f64,
    step: f64,
    steps: f64,
    from: f64,
    to: f64,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Axis {
        let (least, most) = values.fold(
            (f64::INFINITY, f64::NEG_INFINITY),
            |(least, most), value| (least.min(value), most.max(value)),
        );
        let rough = ((most - least) / 6.0).max(1e-3);
        let decade = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|factor| factor * decade >= rough)
            .unwrap_or(10.0)
            * decade;
        let first = (least / step).floor() * step;
        Axis {
            first,
            step,
            steps: ((most - first) / step).ceil().max(1.0),
            from,
            to,
        }
    }

    fn at(&self, value: f64) -> f64 {
        (self.from + (self.to - self.from) * (value - self.first) / (self.step * self.steps))
            .round()
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps as u32).map(|index| self.first + self.step * f64::from(index))
    }
}
