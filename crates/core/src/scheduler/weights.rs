//! The order stage by a weighted priority, in place of age or the queue tree's turns.

use ebbtide_energy::{Duration, Time};

use super::record::Record;
use super::{Scheduler, UnknownJob};
use crate::{JobId, Slot};

/// Ages and shares move slowly, and each waiting job must be filed again.
const REFRESH: Duration = Duration::from_seconds(300);

/// What each factor of a job's priority counts for. The factors go from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    /// The time that it has waited, up to `max_age`.
    pub age: u32,
    /// Its share of the cluster's cores.
    pub size: u32,
    /// Its queue's [`Desert::factor`](crate::Desert::factor).
    pub fair_share: u32,
    /// See [`Terms::partition_merit`](crate::Terms::partition_merit).
    pub partition: u32,
    /// See [`Terms::class_merit`](crate::Terms::class_merit).
    pub class: u32,
    /// The age that counts in full.
    pub max_age: Duration,
    /// Whether the size factor is the share that it does not need.
    pub favours_small: bool,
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

impl Scheduler {
    /// As of the last refresh, or `None` without [`Config::weights`](crate::Config::weights).
    pub fn score(&self, id: JobId) -> Result<Option<Score>, UnknownJob> {
        Ok(self.score_of(self.jobs.get(&id).ok_or(UnknownJob(id))?))
    }

    fn score_of(&self, record: &Record) -> Option<Score> {
        let weights = self.config.weights?;
        let terms = &self.allowances.terms[record.terms];
        let age = (self.scored - record.rank.submitted).as_seconds()
            / weights.max_age.as_seconds().max(1.0);
        let shapes = &self.pools[record.pool].shapes;
        let cores =
            record.gang.groups.iter().map(|group| {
                shapes[group.shape].amounts[Slot::CPU] as f64 * f64::from(group.count)
            });
        let size = cores.sum::<f64>() / self.cores.max(1) as f64;
        let parts = [
            (weights.age, age),
            (
                weights.size,
                if weights.favours_small {
                    1.0 - size
                } else {
                    size
                },
            ),
            (
                weights.fair_share,
                self.deserts
                    .get(record.queue.index())
                    .map_or(0.0, |desert| desert.factor),
            ),
            (weights.partition, f64::from(terms.partition_merit) / 1e6),
            (weights.class, f64::from(terms.class_merit) / 1e6),
        ];
        let parts = parts.map(|(weight, factor)| f64::from(weight) * factor.clamp(0.0, 1.0));
        Some(Score {
            parts,
            total: parts.iter().sum::<f64>() - f64::from(terms.nice),
        })
    }

    /// What stands for the job's age in its rank: the higher its score, the earlier.
    pub(super) fn turn_of(&self, record: &Record) -> Time {
        let turn = |score: Score| Time::from_milliseconds(-(score.total * 1000.0) as i64);
        self.score_of(record).map_or(record.rank.submitted, turn)
    }

    pub(super) fn next_scoring(&self) -> Time {
        let any_waits =
            self.config.weights.is_some() && self.pools.iter().any(|pool| pool.backlog.len() > 0);
        if any_waits {
            self.scored + REFRESH
        } else {
            Time::NEVER
        }
    }

    pub(super) fn refresh_scores(&mut self, now: Time) {
        if self.config.weights.is_some() && now >= self.scored + REFRESH {
            self.score_again(now);
        }
    }

    /// Jobs leave their lanes from the front and come back at the end, which keeps this from being
    /// quadratic.
    pub(super) fn score_again(&mut self, now: Time) {
        self.deserts = self.deserts();
        self.scored = now;
        let waiting = self.jobs.values().filter(|record| record.placed.is_empty());
        let mut ranks: Vec<_> = waiting
            .map(|record| (record.current_rank(), self.turn_of(record)))
            .collect();
        ranks.sort_unstable();
        let Scheduler {
            jobs,
            pools,
            nodes,
            tree,
            ..
        } = self;
        for (rank, turn) in &mut ranks {
            let record = jobs.get_mut(&rank.id).expect("it was just listed");
            record.withdraw(&mut pools[record.pool], tree.as_mut());
            record.turn = *turn;
            *rank = record.current_rank();
        }
        ranks.sort_unstable();
        for (rank, _) in ranks {
            let record = jobs.get_mut(&rank.id).expect("it was just listed");
            record.enter(&mut pools[record.pool], nodes, tree.as_mut());
        }
    }
}
