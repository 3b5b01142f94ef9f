//! What to replay, and how.

use std::sync::Arc;

use ebbtide_core::{Backfill, Objective, Patience, PlacementAdvisor, PowerAdvisor};
use ebbtide_energy::Duration;
use ebbtide_formats::{CarbonSeries, Placement, Policy};
use ebbtide_site::Stages;
use jiff::civil;

/// The choices of a replay. Every policy runs with every placement.
#[derive(Clone, Debug)]
pub struct Settings {
    /// If empty, all that the inputs allow.
    pub policies: Vec<Policy>,
    /// If empty, the default.
    pub placements: Vec<Placement>,
    /// Who may pass a blocked job.
    pub backfill: Backfill,
    /// The date to which the log's first job is moved.
    pub start: Option<civil::Date>,
    /// The longest that the planner may hold a job.
    pub max_delay: Duration,
    /// How much waiting it trades for a saving.
    pub patience: Patience,
    /// Set if it may pause all jobs, to what a pause adds to the run of one whose class and
    /// partition do not say.
    pub pause_cost: Option<Duration>,
    /// The limit of a job that has none, in a partition without a maximum.
    pub default_limit: Option<Duration>,
    /// When the next day's prices come out, by the cluster's clocks.
    pub publication: civil::Time,
    /// Whether to fill gaps in the prices, and times beyond them, by repeating them.
    pub repeat_prices: bool,
    /// What the cluster really used over the log's period, with every node on.
    pub metered_kwh: Option<f64>,
    /// Carbon intensity, which a [`Scenario`](crate::Scenario) takes over.
    pub carbon: Option<CarbonSeries>,
    /// Whether that was known in advance, even if its heading does not say so.
    pub carbon_is_forecast: bool,
    /// What the planner minimises.
    pub objective: Objective,
    /// Whether to work out the [`Bound`](crate::Bound).
    pub bound: bool,
    /// If set, the [`Frontier`](crate::Frontier) is worked out too, for this much mean added wait.
    pub frontier: Option<Duration>,
    /// How long after its deadline a job still meets it.
    pub deadline_tolerance: Duration,
    /// What [`Policy::Learned`] stands for, with its name.
    pub learned_policy: Option<(String, Arc<dyn PowerAdvisor>)>,
    /// What [`Placement::Learned`] stands for, with its name.
    pub learned_placement: Option<(String, Arc<dyn PlacementAdvisor>)>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            policies: Vec::new(),
            placements: Vec::new(),
            backfill: Backfill::default(),
            start: None,
            max_delay: Duration::DAY,
            patience: Patience::default(),
            pause_cost: None,
            default_limit: None,
            publication: ebbtide_sim::market::USUAL_PUBLICATION,
            repeat_prices: false,
            metered_kwh: None,
            carbon: None,
            carbon_is_forecast: false,
            objective: Objective::Money,
            bound: false,
            frontier: None,
            deadline_tolerance: Duration::ZERO,
            learned_policy: None,
            learned_placement: None,
        }
    }
}

impl Settings {
    /// The choices of one run.
    pub(crate) fn stages(&self, policy: Policy, placement: Placement) -> Stages {
        Stages {
            policy,
            learned_policy: self.learned_policy.clone().map(|(_, advisor)| advisor),
            max_delay: self.max_delay,
            patience: self.patience,
            objective: self.objective,
            default_limit: self.default_limit,
            placement,
            learned_placement: self.learned_placement.clone().map(|(_, advisor)| advisor),
            backfill: self.backfill,
            ..Stages::default()
        }
    }

    /// What the user called the policy and the placement.
    pub fn names(&self, policy: Policy, placement: Placement) -> [String; 2] {
        let policy = match (policy, &self.learned_policy) {
            (Policy::Learned, Some((name, _))) => name.clone(),
            _ => policy.to_string(),
        };
        let placement = match (placement, &self.learned_placement) {
            (Placement::Learned, Some((name, _))) => name.clone(),
            _ => placement.to_string(),
        };
        [policy, placement]
    }
}
