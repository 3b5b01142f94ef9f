//! What the whole cluster has drawn and saved.

use ebbtide_energy::{Energy, Money, Time, Watts};

/// What the cluster has drawn and saved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// When the meter first ran.
    pub since: Option<Time>,
    /// In all.
    pub energy: Energy,
    /// Of the time that had a price.
    pub cost: Money,
    /// By nodes that were off.
    pub saved_by_sleep: Money,
    /// By the planner's holds and pauses.
    pub saved_by_shifting: Money,
    /// The draw over the last day.
    pub samples: Vec<(Time, Watts)>,
}
