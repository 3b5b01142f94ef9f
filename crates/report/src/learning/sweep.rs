//! The policies of a sweep, and those among them that no other beats on both cost and waiting.

use ebbtide_sim::{Standing, SweepPoint};
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::figures::{counted, money, wait};
use crate::grid::{Columns, Grid};
use crate::html::page::{page, table};
use crate::replay::terminal::{draw, joined};

/// A sweep, ready to be presented. Its points were evaluated on the same episodes, and there is at
/// least one.
pub struct SweepReport<'a> {
    /// By waiting, and then by cost.
    points: Vec<&'a SweepPoint>,
}

impl<'a> SweepReport<'a> {
    /// Sorts the points.
    pub fn new(points: &'a [SweepPoint]) -> SweepReport<'a> {
        let mut points: Vec<_> = points.iter().collect();
        points.sort_by(|one, other| {
            let [one, other] = [one, other].map(|point| &point.standings[0]);
            one.mean_wait_s
                .total_cmp(&other.mean_wait_s)
                .then(one.cost.total_cmp(&other.cost))
        });
        SweepReport { points }
    }

    fn is_on_frontier(&self, point: &SweepPoint) -> bool {
        let own = &point.standings[0];
        let beats = |other: &Standing| {
            other.cost <= own.cost && other.mean_wait_s <= own.mean_wait_s && other != own
        };
        !self.points.iter().any(|other| beats(&other.standings[0]))
    }

    fn baselines(&self) -> &[Standing] {
        &self.points[0].standings[1..]
    }

    fn sample(&self) -> &'static str {
        match self.points[0].in_sample {
            true => "IN SAMPLE: the agents were trained on the episodes that they are judged by.",
            false => "The agents never saw the episodes that they are judged by.",
        }
    }

    fn grids(&self) -> [Grid; 2] {
        let mut points = Columns::new("Frontier", &self.points, |point| {
            if self.is_on_frontier(point) {
                "yes"
            } else {
                ""
            }
            .into()
        });
        for (position, (name, _)) in self.points[0].weights.iter().enumerate() {
            points.row(name, |point| point.weights[position].1.to_string());
        }
        points.row("Cost", |point| money(point.standings[0].cost, ""));
        points.row("Wait, mean", |point| wait(point.standings[0].mean_wait_s));
        let mut baselines = Columns::new("Baseline", self.baselines(), |baseline| {
            baseline.policy.clone()
        });
        baselines.row("Cost", |baseline| money(baseline.cost, ""));
        baselines.row("Wait, mean", |baseline| wait(baseline.mean_wait_s));
        [points.grid.transposed(), baselines.grid.transposed()]
    }

    /// The points, and the baselines.
    pub fn text(&self) -> String {
        joined(
            self.grids()
                .map(draw)
                .into_iter()
                .chain([self.sample().into()])
                .collect(),
        )
    }

    /// The keys are listed in `docs/guides/learning.md`.
    pub fn json(&self) -> String {
        let point = |point: &&SweepPoint| {
            json!({
                "directory": point.directory.to_string_lossy(),
                "weights": point.weights.iter().copied().collect::<Value>(),
                "cost": point.standings[0].cost,
                "mean_wait_s": point.standings[0].mean_wait_s,
                "on_frontier": self.is_on_frontier(point),
            })
        };
        format!(
            "{:#}\n",
            json!({ "points": self.points.iter().map(point).collect::<Value>(), "baselines": self.baselines(), "in_sample": self.points[0].in_sample })
        )
    }

    /// The whole page.
    pub fn html(&self) -> String {
        let subject = format!(
            "{} of the reward's weights. Costs are means of an episode, with undone work charged. {}",
            counted(self.points.len() as u64, "setting"),
            self.sample()
        );
        page(
            "Cost against waiting",
            &subject,
            html! { section #frontier { (self.plot()) } @for grid in self.grids() { (table(&grid)) } },
        )
    }

    fn plot(&self) -> Markup {
        let agents = self.points.iter().map(|point| &point.standings[0]);
        // A baseline far dearer than every agent would squeeze them all into one line.
        let dearest = agents
            .clone()
            .map(|agent| agent.cost)
            .fold(f64::MIN, f64::max);
        let baselines = self
            .baselines()
            .iter()
            .filter(|baseline| baseline.cost <= dearest + 0.5 * dearest.abs());
        let axis = |of: fn(&Standing) -> f64| {
            let (low, high) = agents
                .clone()
                .chain(baselines.clone())
                .map(of)
                .fold((f64::MAX, f64::MIN), |(low, high), value| {
                    (low.min(value), high.max(value))
                });
            (low, if high > low { high - low } else { 1.0 })
        };
        let waits = axis(|own| own.mean_wait_s);
        let costs = axis(|own| own.cost);
        let x = |share: f64| (110.0 + 760.0 * share).round();
        let y = |share: f64| (400.0 - 380.0 * share).round();
        let place = |own: &Standing| {
            (
                x((own.mean_wait_s - waits.0) / waits.1),
                y((own.cost - costs.0) / costs.1),
            )
        };
        let frontier = self
            .points
            .iter()
            .filter(|point| self.is_on_frontier(point))
            .map(|point| place(&point.standings[0]));
        html! {
            svg .frontier viewBox="0 0 1060 470" role="img" aria-label="Cost against mean wait" {
                @for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
                    path .rule d=(format!("M90 {0}H1060M{1} 10V415", y(share), x(share))) {}
                    text x="82" y=(y(share) + 4.0) text-anchor="end" { (money(costs.0 + share * costs.1, "")) }
                    text x=(x(share)) y="434" text-anchor="middle" { (wait(waits.0 + share * waits.1)) }
                }
                text x=(x(0.5)) y="460" text-anchor="middle" { "Mean wait. The line joins the agents that no other beats on both." }
                polyline points=(frontier.map(|(x, y)| format!("{x},{y} ")).collect::<String>()) {}
                @for baseline in baselines.clone() {
                    @let (x, y) = place(baseline);
                    rect x=(x - 4.0) y=(y - 4.0) width="8" height="8" {}
                    text x=(x + 9.0) y=(y - 4.0) { (baseline.policy) }
                }
                @for point in &self.points {
                    @let (x, y) = place(&point.standings[0]);
                    circle .best[self.is_on_frontier(point)] cx=(x) cy=(y) r="5" {
                        title { @for (name, weight) in &point.weights { (name) " " (weight) "\n" } }
                    }
                }
            }
        }
    }
}
