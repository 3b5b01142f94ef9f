//! Presents results: to a person in a terminal or a browser, and to a program as JSON or CSV.
//!
//! The terminal and the HTML page take their sentences and tables from the same place, so they
//! cannot disagree.

mod cycle;
mod distribution;
mod event_record;
mod explanation;
mod figures;
mod findings;
mod grid;
mod html;
mod inspect;
mod invoice;
mod learning;
mod packing;
mod replay;
mod statement;
mod steering;

use ebbtide_replay::{Basis, Period, Replay, Saving};

pub use cycle::CycleReport;
pub use event_record::{EventRecord, source_text};
pub use explanation::Explanation;
pub use figures::money;
pub use findings::{Finding, Findings, Verdict};
pub use inspect::Inspection;
pub use invoice::BillReport;
pub use learning::{EvaluationReport, SweepReport};
pub use packing::PackingReport;
pub use replay::hindsight::HindsightReport;
pub use statement::{Charge, Statement};
pub use steering::{HeldJob, Steered, SteeringStatus};

/// With this share of the energy measured, assumed watts do little to the amounts.
const MEASURED_SHARE: f64 = 0.8;

/// Where the inputs of a replay came from, which changes how far its figures can be trusted.
#[derive(Clone, Debug)]
pub enum Provenance {
    /// The user's own log and cluster file.
    Described,
    /// The user's log, on a cluster that was inferred.
    Inferred(Basis),
    /// The built-in example.
    Synthetic,
}

impl Provenance {
    /// `basis` is set for a cluster that was inferred.
    pub fn of(basis: Option<Basis>) -> Provenance {
        basis.map_or(Provenance::Described, Provenance::Inferred)
    }
}

/// A replay, ready to be presented.
pub struct Report<'a> {
    replay: &'a Replay,
    provenance: Provenance,
    savings: Vec<Saving<'a>>,
    names_users: bool,
}

impl<'a> Report<'a> {
    /// Compares the runs of `replay`.
    pub fn new(replay: &'a Replay, provenance: Provenance) -> Report<'a> {
        let mut report = Report {
            replay,
            provenance,
            savings: Vec::new(),
            names_users: true,
        };
        if report.knows_the_machine() {
            report.savings = replay.savings();
        }
        report
    }

    /// The same, with a number in place of each user's name if `is_anonymous`.
    pub fn anonymous(self, is_anonymous: bool) -> Report<'a> {
        Report {
            names_users: !is_anonymous,
            ..self
        }
    }

    /// A saving on a machine of a made-up size would be made up too.
    fn knows_the_machine(&self) -> bool {
        !matches!(&self.provenance, Provenance::Inferred(basis) if basis.is_a_guess)
    }

    fn has_results(&self) -> bool {
        self.knows_the_machine() && !self.replay.scenario.workload.jobs().is_empty()
    }

    fn period(&self) -> &'a Period {
        &self.replay.scenario.period
    }

    fn has_costs(&self) -> bool {
        self.replay.scenario.has_costs()
    }

    fn has_only_rent(&self) -> bool {
        self.has_costs() && self.replay.scenario.pricing.is_none()
    }

    /// Whether amounts of money and energy rest on default watts.
    fn is_illustrative(&self) -> bool {
        let scenario = &self.replay.scenario;
        let is_measured = scenario.as_logged.as_ref().is_some_and(|logged| {
            let at_nodes = logged.sums.energy.total() / scenario.site.rates.pue;
            logged
                .measured
                .is_some_and(|measured| measured >= at_nodes * MEASURED_SHARE)
        });
        scenario.site.assumed_watts
            && scenario.calibration.is_none()
            && !is_measured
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
