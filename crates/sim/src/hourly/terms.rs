//! What is counted in an hour, and the terms of its reward.

use serde::{Deserialize, Serialize};

/// The five terms of the reward, or their weights. The terms are in shares of the whole cluster for
/// one hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HourlyTerms {
    /// Less the cores that are unused on nodes with a job. From -1 to 0.
    pub efficiency: f64,
    /// The power drawn, times how much cheaper than usual the hour is.
    pub price: f64,
    /// Less the nodes that are on without a job. From -1 to 0.
    pub idle: f64,
    /// Less the nodes that jobs wait for, times their age as a share of the greatest. From -1 to 0,
    /// and 0 while every node is on.
    pub age: f64,
    /// Less the work that is rejected, dropped or never started, at the price that it is charged.
    pub drop: f64,
}

impl HourlyTerms {
    /// In the order of [`HourlyTerms::values`].
    pub const NAMES: [&str; 5] = ["efficiency", "price", "idle", "age", "drop"];

    /// All five.
    pub fn values(&self) -> [f64; 5] {
        [self.efficiency, self.price, self.idle, self.age, self.drop]
    }

    pub(super) fn weighted(&self, weights: &HourlyTerms) -> f64 {
        self.values()
            .into_iter()
            .zip(weights.values())
            .map(|(term, weight)| term * weight)
            .sum()
    }
}

/// One hour on one cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct HourlyTally {
    /// The jobs that joined the queue.
    pub accepted: u32,
    /// Those that found it full.
    pub rejected: u32,
    /// Those that started.
    pub launched: u32,
    /// Those that had waited too long.
    pub dropped: u32,
    /// Those that had finished when the hour began.
    pub completed: u32,
    /// The hours that the launched ones had waited.
    pub wait_sum: u64,
    /// The nodes with a job.
    pub used: u32,
    /// Those that were on.
    pub on: u32,
    /// The jobs that still wait, the backlog included.
    pub queue: u32,
    /// At the true price.
    pub cost: f64,
    /// The same if idle nodes had been off.
    pub idle_off_cost: f64,
    #[serde(skip)]
    pub(super) busy_cores: u64,
    #[serde(skip)]
    pub(super) finished_core_hours: f64,
    #[serde(skip)]
    pub(super) undone_node_hours: f64,
    #[serde(skip)]
    pub(super) waited_node_hours: u64,
}
