//! All that has come of a scenario.

use ebbtide_core::PowerPolicy;
use ebbtide_energy::{Duration, Money};
use ebbtide_formats::{Placement, Policy};

use crate::scenario::Scenario;
use crate::{Bound, Run, Waits};

/// A scenario, and what each policy made of it.
#[derive(Clone, Debug)]
pub struct Replay {
    /// What was replayed. Its watts are the calibrated ones.
    pub scenario: Scenario,
    /// By placement, and within that by policy, in the order of the settings.
    pub runs: Vec<Run>,
    /// By what the watts were multiplied to match the metered energy.
    pub calibration: Option<f64>,
    /// Present if the settings ask for it.
    pub bound: Option<Bound>,
    /// The same.
    pub frontier: Option<Frontier>,
}

impl Replay {
    /// The run of this policy with this placement, if there was one.
    pub fn run(&self, policy: Policy, placement: Placement) -> Option<&Run> {
        self.runs
            .iter()
            .find(|run| (run.policy, run.placement) == (policy, placement))
    }
}

/// A range of settings, each against `always-on` with the first placement.
#[derive(Clone, Debug)]
pub struct Frontier {
    /// By timeout, and within that by delay. A setting that runs past the prices is left out.
    pub points: Vec<FrontierPoint>,
    /// The mean added wait that the user will bear.
    pub most_wait: Duration,
    /// The point that saves most within it, if any does save.
    pub best: Option<usize>,
    /// The share of the bill that the bound saves.
    pub bound_share: Option<f64>,
    /// That point's saving with the log moved by some weeks, where the prices cover it.
    pub moved: Vec<(i64, f64)>,
}

/// One setting.
#[derive(Clone, Copy, Debug)]
pub struct FrontierPoint {
    /// The maximum delay. Zero is `power-down`.
    pub delay: Duration,
    /// How long a node is idle before it is switched off.
    pub idle_timeout: PowerPolicy,
    /// The bill.
    pub cost: Money,
    /// The share of the bill that it saves.
    pub saving_share: f64,
    /// How much later jobs start. One is late if that is over the replay's maximum delay.
    pub added_waits: Waits,
    /// How many times a node was switched on.
    pub boots: u64,
}
