//! Slurm's multifactor priority, in place of age or the queue tree's turns.

use ebbtide_energy::{Duration, Time};

use crate::state::State;
use crate::state::record::Record;
use crate::state::ticket::Precedence;
use crate::{FairShare, Slot};

/// What each factor of a job's priority counts for. The factors go from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    /// The time that it has waited, up to `max_age`.
    pub age: u32,
    /// Its share of the cluster's cores.
    pub size: u32,
    /// Its queue's [`FairShare::factor`](crate::FairShare::factor).
    pub fair_share: u32,
    /// See [`JobPolicy::partition_priority`](crate::JobPolicy::partition_priority).
    pub partition: u32,
    /// See [`JobPolicy::class_priority`](crate::JobPolicy::class_priority).
    pub class: u32,
    /// The age that counts in full.
    pub max_age: Duration,
    /// Whether the size factor is the share that it does not need.
    pub favours_small: bool,
    /// Whether the fair share factor is a rank by Slurm's Fair Tree, and not the classic one.
    pub fair_tree: bool,
    /// How often priorities are worked out. Each waiting job must then be filed again.
    pub period: Duration,
}

impl Default for Weights {
    fn default() -> Weights {
        Weights {
            age: 0,
            size: 0,
            fair_share: 0,
            partition: 0,
            class: 0,
            max_age: Duration::DAY * 7,
            favours_small: false,
            fair_tree: false,
            period: Duration::MINUTE * 5,
        }
    }
}

/// A job's factors, each times its weight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// Age, size, fair share, partition and class.
    pub parts: [f64; 5],
    /// Their sum, less its nice value. The higher goes first.
    pub total: f64,
}

#[derive(Debug)]
pub(super) struct Multifactor {
    weights: Weights,
    /// Of the whole cluster, in thousandths.
    cores: u64,
    /// When priorities were last worked out.
    refreshed: Time,
    /// How the queues stood then.
    fair_shares: Vec<FairShare>,
}

impl Multifactor {
    pub(super) fn new(weights: Weights, state: &State) -> Multifactor {
        let classes = state.layout().classes.iter();
        let capacities = classes.map(|class| class.group.capacity.times(class.nodes.count()));
        Multifactor {
            weights,
            cores: capacities.map(|capacity| capacity[Slot::CPU]).sum(),
            refreshed: state.now(),
            fair_shares: state.fair_shares(weights.fair_tree),
        }
    }

    pub(super) fn score(&self, state: &State, record: &Record) -> Score {
        let weights = self.weights;
        let policy = state.policy_of(record);
        let waited = self.refreshed - record.submitted;
        let age = waited.as_seconds() / weights.max_age.as_seconds().max(1.0);
        let shapes = &state.pool(record.pool).shapes;
        let cores: f64 = (record.gang.groups.iter())
            .map(|group| shapes[group.shape].amounts[Slot::CPU] as f64 * f64::from(group.count))
            .sum();
        let share = cores / self.cores.max(1) as f64;
        let size = if weights.favours_small {
            1.0 - share
        } else {
            share
        };
        let fair_share = self.fair_shares.get(record.queue.index());
        let factors = [
            (weights.age, age),
            (weights.size, size),
            (weights.fair_share, fair_share.map_or(0.0, |own| own.factor)),
            (
                weights.partition,
                f64::from(policy.partition_priority) / 1e6,
            ),
            (weights.class, f64::from(policy.class_priority) / 1e6),
        ];
        let parts = factors.map(|(weight, factor)| f64::from(weight) * factor.clamp(0.0, 1.0));
        let weighted = parts.iter().sum::<f64>() - f64::from(policy.nice);
        Score {
            parts,
            total: policy.fixed_priority.map_or(weighted, f64::from),
        }
    }

    pub(super) fn next_refresh(&self) -> Time {
        self.refreshed + self.weights.period
    }

    pub(super) fn refresh(&mut self, state: &mut State) {
        self.refreshed = state.now();
        self.fair_shares = state.fair_shares(self.weights.fair_tree);
        let waiting = state.jobs().values().filter(|job| job.placed.is_empty());
        let precedences = waiting
            .map(|job| (job.id, Precedence::by_score(self.score(state, job).total)))
            .collect();
        state.set_precedences(precedences);
    }
}
