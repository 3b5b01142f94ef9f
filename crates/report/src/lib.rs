//! Presents results: to a person in a terminal or a browser, and to a program as JSON or CSV.
//!
//! The terminal and the HTML page take their sentences and tables from the same place, so they
//! cannot disagree.

mod cycle;
mod distribution;
mod explanation;
mod figures;
mod grid;
mod html;
mod inspect;
mod learning;
mod packing;
mod replay;
mod statement;

use ebbtide_replay::{Replay, Saving};

pub use cycle::CycleReport;
pub use explanation::Explanation;
pub use figures::money;
pub use inspect::Inspection;
pub use learning::{EvaluationReport, SweepReport};
pub use packing::PackingReport;
pub use replay::hindsight::HindsightReport;
pub use statement::{Charge, Statement};

/// Where the inputs of a replay came from, which changes how far its figures can be trusted.
#[derive(Clone, Debug)]
pub enum Provenance {
    /// The user's own log and cluster file.
    Described,
    /// The user's log, on a cluster that was inferred as this sentence says.
    Inferred(String),
    /// The built-in example.
    Synthetic,
}

impl Provenance {
    /// `basis` is set for a cluster that was inferred.
    pub fn of(basis: Option<String>) -> Provenance {
        basis.map_or(Provenance::Described, Provenance::Inferred)
    }
}

/// A replay, ready to be presented.
pub struct Report<'a> {
    replay: &'a Replay,
    provenance: Provenance,
    savings: Vec<Saving<'a>>,
}

impl<'a> Report<'a> {
    /// Compares the runs of `replay`.
    pub fn new(replay: &'a Replay, provenance: Provenance) -> Report<'a> {
        Report {
            replay,
            provenance,
            savings: replay.savings(),
        }
    }

    /// Whether anything has a price. If not, energy takes the place of money.
    fn has_costs(&self) -> bool {
        let scenario = &self.replay.scenario;
        scenario.pricing.is_some()
            || scenario
                .site
                .cluster
                .groups
                .iter()
                .any(|group| group.price_per_hour > 0.0)
    }

    fn has_only_rent(&self) -> bool {
        self.has_costs() && self.replay.scenario.pricing.is_none()
    }

    /// Whether amounts of money and energy rest on default watts.
    fn is_illustrative(&self) -> bool {
        self.replay.scenario.site.assumed_watts
            && self.replay.calibration.is_none()
            && !self.has_only_rent()
    }

    /// Empty if there is only rent, whose currency nobody has named.
    fn currency(&self) -> &str {
        self.replay
            .scenario
            .pricing
            .as_ref()
            .map_or("", |tariff| tariff.currency())
    }
}
