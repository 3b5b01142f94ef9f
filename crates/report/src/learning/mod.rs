//! An agent beside its baselines, and a sweep of agents.

mod hourly;
mod placement;
mod sweep;

use ebbtide_sim::Evaluation;
use maud::{Markup, html};
use serde_json::Value;

use crate::grid::Grid;
use crate::html::page::{notes, page, table};
use crate::replay::terminal::{draw, joined, list, paragraph};

pub use sweep::SweepReport;

/// What either environment has to say.
trait Findings {
    fn subject(&self) -> String;

    /// The result, and then whether it is in sample.
    fn sentences(&self) -> Vec<String>;

    /// Each with its title.
    fn tables(&self) -> Vec<(String, Grid)>;

    fn assumptions(&self) -> Vec<String>;

    fn charts(&self) -> Markup;

    fn json(&self) -> Value;
}

/// An evaluation, ready to be presented.
pub struct EvaluationReport<'a> {
    name: String,
    findings: &'a dyn Findings,
}

impl<'a> EvaluationReport<'a> {
    /// `name` is what the agent is called.
    pub fn new(name: &str, evaluation: &'a Evaluation) -> EvaluationReport<'a> {
        let findings: &dyn Findings = match evaluation {
            Evaluation::Hourly(hourly) => hourly,
            Evaluation::Placement(placement) => placement,
        };
        EvaluationReport {
            name: name.into(),
            findings,
        }
    }

    /// The findings, the tables and the assumptions.
    pub fn text(&self) -> String {
        let mut blocks = vec![paragraph(&format!(
            "{}: {}",
            self.name,
            self.findings.subject()
        ))];
        blocks.push(
            self.findings
                .sentences()
                .iter()
                .map(|sentence| paragraph(sentence))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        blocks.extend(
            self.findings
                .tables()
                .into_iter()
                .map(|(title, grid)| format!("{title}\n{}", draw(grid))),
        );
        blocks.push(list("Assumptions", &self.findings.assumptions()));
        joined(blocks)
    }

    /// The keys are listed in `docs/guides/learning.md`.
    pub fn json(&self) -> String {
        let mut document = self.findings.json();
        document["assumptions"] = self.findings.assumptions().into();
        format!("{document:#}\n")
    }

    /// The whole page.
    pub fn html(&self) -> String {
        let contents = html! {
            section #summary { div .findings { @for sentence in self.findings.sentences() { p { (sentence) } } } }
            section #timeline { (self.findings.charts()) }
            section #figures { @for (title, grid) in self.findings.tables() { h3 { (title) } (table(&grid)) } }
            (notes("assumptions", "Assumptions", &self.findings.assumptions()))
        };
        page(
            &format!("{}: the agent beside its baselines", self.name),
            &self.findings.subject(),
            contents,
        )
    }
}

/// Against the size of the baseline, so that a lower bill is a saving even when prices are
/// negative.
fn share_saved(baseline: f64, own: f64) -> Option<f64> {
    (baseline != 0.0).then(|| (baseline - own) / baseline.abs())
}

/// Like `2.1% less`.
fn less_or_more(share_saved: f64) -> String {
    format!(
        "{} {}",
        crate::figures::percent(share_saved.abs()),
        if share_saved < 0.0 { "more" } else { "less" }
    )
}
