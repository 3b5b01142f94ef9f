//! What an hour costs and is rewarded with, and what an episode adds up to.

use std::ops::AddAssign;

use ebbtide_energy::{Load, Price, Watts};
use serde::Serialize;

use super::HourlySetup;
use super::episode::Remains;
use super::terms::{HourlyTally, HourlyTerms};

/// What a policy did over one or more episodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct HourlyOutcome {
    /// All that it paid, with the run-out of its last jobs and `undone_cost`.
    pub cost: f64,
    /// What it was charged for work that was rejected, dropped or never started.
    pub undone_cost: f64,
    /// The jobs that arrived, rejected ones included.
    pub submitted: u64,
    /// Those that found the queue full.
    pub rejected: u64,
    /// Those that waited too long.
    pub dropped: u64,
    /// Those that still waited at the end.
    pub unstarted: u64,
    /// Those that started.
    pub launched: u64,
    /// Those that finished, within the episode or in its run-out.
    pub completed: u64,
    /// Those of them that needed the run-out.
    pub ran_out: u64,
    /// The work of the completed ones.
    pub finished_core_hours: f64,
    /// The hours that the launched ones waited.
    pub wait_sum: u64,
    /// The most that waited at once.
    pub max_queue: u32,
    #[serde(skip)]
    idle_cost: f64,
}

impl HourlyOutcome {
    /// Absent if it finished nothing.
    pub fn cost_per_core_hour(&self) -> Option<f64> {
        (self.finished_core_hours > 0.0).then(|| self.cost / self.finished_core_hours)
    }

    /// In hours, of the launched jobs.
    pub fn mean_wait(&self) -> f64 {
        self.wait_sum as f64 / self.launched.max(1) as f64
    }

    /// The same schedule, with only the nodes in use charged.
    pub(super) fn with_idle_nodes_off(self) -> HourlyOutcome {
        HourlyOutcome {
            cost: self.cost - self.idle_cost,
            idle_cost: 0.0,
            ..self
        }
    }
}

impl AddAssign for HourlyOutcome {
    fn add_assign(&mut self, other: HourlyOutcome) {
        self.cost += other.cost;
        self.undone_cost += other.undone_cost;
        self.idle_cost += other.idle_cost;
        self.submitted += other.submitted;
        self.rejected += other.rejected;
        self.dropped += other.dropped;
        self.unstarted += other.unstarted;
        self.launched += other.launched;
        self.completed += other.completed;
        self.ran_out += other.ran_out;
        self.finished_core_hours += other.finished_core_hours;
        self.wait_sum += other.wait_sum;
        self.max_queue = self.max_queue.max(other.max_queue);
    }
}

/// The rates of one episode.
pub(super) struct Rewards<'a> {
    pub(super) setup: &'a HourlySetup,
    /// The highest price that any of its work could have met, and at least 0. Undone work is
    /// charged at this, on nodes of its own, so it never costs less than doing it would have.
    pub(super) ceiling: f64,
}

impl Rewards<'_> {
    /// Prices the tally.
    pub(super) fn enter(
        &self,
        hour: usize,
        tally: &mut HourlyTally,
    ) -> (HourlyOutcome, HourlyTerms) {
        let power = &self.setup.nodes().power;
        let nodes = f64::from(self.setup.nodes().count);
        let hour = self.setup.hour(hour);
        let idle_nodes = f64::from(tally.on - tally.used);
        let needed =
            self.watts(tally.used, tally.busy_cores) + power.off * (nodes - f64::from(tally.used));
        let watts = needed + power.of_waking() * idle_nodes;
        tally.cost = cost_of_an_hour(watts, hour.price);
        tally.idle_off_cost = cost_of_an_hour(needed, hour.price);
        let undone_cost = self.charge(tally.undone_node_hours);
        let outcome = HourlyOutcome {
            cost: tally.cost + undone_cost,
            undone_cost,
            idle_cost: tally.cost - tally.idle_off_cost,
            submitted: u64::from(tally.accepted + tally.rejected),
            rejected: tally.rejected.into(),
            dropped: tally.dropped.into(),
            launched: tally.launched.into(),
            completed: tally.completed.into(),
            finished_core_hours: tally.finished_core_hours,
            wait_sum: tally.wait_sum,
            max_queue: tally.queue,
            ..HourlyOutcome::default()
        };
        let ages =
            tally.waited_node_hours as f64 / (nodes * f64::from(self.setup.settings().max_age));
        let terms = HourlyTerms {
            efficiency: (self.full_nodes(tally.busy_cores) - f64::from(tally.used)) / nodes,
            price: (hour.outlook.usual - hour.price) / hour.outlook.level * watts.0
                / (nodes * self.busy_watts().0),
            idle: -idle_nodes / nodes,
            age: if f64::from(tally.on) < nodes {
                -ages.min(1.0)
            } else {
                0.0
            },
            drop: -tally.undone_node_hours / nodes * (self.ceiling / hour.outlook.level).max(1.0),
        };
        (outcome, terms)
    }

    /// From `hour` on, running jobs run out at the true prices, and waiting ones are charged.
    pub(super) fn settle(&self, hour: usize, remains: &Remains) -> (HourlyOutcome, HourlyTerms) {
        let outlook = &self.setup.hour(hour - 1).outlook;
        let group = self.setup.nodes();
        let mut cost = 0.0;
        let mut full_node_hours = 0.0;
        for (later, &(used, cores)) in (hour..).zip(&remains.run_out) {
            cost += cost_of_an_hour(self.watts(used, cores), self.setup.hour(later).price);
            full_node_hours += self.full_nodes(cores);
        }
        let undone_cost = self.charge(remains.unstarted_node_hours);
        let outcome = HourlyOutcome {
            cost: cost + undone_cost,
            undone_cost,
            unstarted: remains.unstarted,
            completed: remains.running,
            ran_out: remains.running,
            finished_core_hours: remains.running_core_hours,
            ..HourlyOutcome::default()
        };
        let nodes = f64::from(group.count);
        let terms = HourlyTerms {
            price: (outlook.usual * full_node_hours
                - cost / cost_of_an_hour(self.busy_watts(), 1.0))
                / outlook.level
                / nodes,
            drop: -remains.unstarted_node_hours / nodes * (self.ceiling / outlook.level).max(1.0),
            ..HourlyTerms::default()
        };
        (outcome, terms)
    }

    fn charge(&self, node_hours: f64) -> f64 {
        node_hours * cost_of_an_hour(self.setup.nodes().power.busy, self.ceiling)
    }

    /// Rewards are in units of it, so it is never zero.
    fn busy_watts(&self) -> Watts {
        self.setup.nodes().power.busy.max(Watts(1e-9))
    }

    fn full_nodes(&self, cores: u64) -> f64 {
        cores as f64 / f64::from(self.setup.lens().cores_per_node)
    }

    fn watts(&self, used: u32, cores: u64) -> Watts {
        let load = Load {
            nodes: f64::from(used),
            full_nodes: self.full_nodes(cores),
            gpus: 0.0,
        };
        self.setup.nodes().power.total(load)
    }
}

/// Outcomes and rewards are plain numbers, since learners and Python take them.
fn cost_of_an_hour(watts: Watts, price: f64) -> f64 {
    (watts.for_hours(1.0) * Price(price)).0
}
