//! What the planner knows of one job.

use std::cmp::Reverse;

use ebbtide_energy::{Duration, Speed, Time};

use super::prices::Bill;
use super::run_times::{SAMPLES, Samples, Traits};
use super::{Footprint, PlannerConfig};
use crate::state::record::Record;
use crate::{JobId, UserId};

/// What a job as wide as the pool disturbs, in hours of the whole pool. Nodes drain for it however
/// short it is.
pub(super) const DRAIN_HOURS: f64 = 20.0;
/// The price of a job's wait grows with its run up to this many hours. An hour matters no more to a
/// longer one.
pub(super) const LONGEST_WEIGHED: f64 = 24.0;

/// Names a job to the planner, and sorts as the queue does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) priority: Reverse<i32>,
    pub(crate) submitted: Time,
    pub(crate) id: JobId,
}

impl Position {
    pub(crate) fn of(record: &Record) -> Position {
        Position {
            priority: Reverse(record.priority),
            submitted: record.submitted,
            id: record.id,
        }
    }
}

/// A job that is new to the planner. Its limit and its pause cost may be its partition's.
pub(crate) struct Submission {
    pub(crate) position: Position,
    pub(crate) user: UserId,
    pub(crate) limit: Option<Duration>,
    pub(crate) max_delay: Option<Duration>,
    pub(crate) pause_cost: Option<Duration>,
    pub(crate) least_speed: Speed,
    /// Whether it was held before the planner heard of it.
    pub(crate) is_held: bool,
    pub(crate) footprint: Footprint,
}

#[derive(Debug)]
pub(super) struct Tracked {
    pub(super) traits: Traits,
    pub(super) footprint: Footprint,
    pub(super) samples: Samples,
    pub(super) submitted: Time,
    pub(super) max_delay: Duration,
    /// Whether the pattern of arrivals has taken it in.
    pub(super) is_counted: bool,
    /// The start that it is held for. It is released one boot earlier.
    pub(super) planned: Option<Time>,
    /// Whether that start has been tried against sampled futures, and so outranks a fresh estimate.
    pub(super) is_rolled_out: bool,
    /// As of its last verdict.
    pub(super) is_held: bool,
    /// When it was last let into the queue.
    pub(super) released: Time,
    /// Set once it runs. Each pause moves it on, so that run times and the delay that is left come
    /// out right.
    pub(super) started: Option<Time>,
    /// Set if it may be paused.
    pub(super) pause_cost: Option<Duration>,
    pub(super) paused_until: Time,
    pub(super) least_speed: Speed,
    /// As of its last verdict.
    pub(super) speed: Option<Speed>,
}

impl Tracked {
    pub(super) fn is_flexible(&self, config: &PlannerConfig) -> bool {
        self.pause_cost.is_some() || config.slows && self.least_speed != Speed::FULL
    }

    /// What its wait and its pauses have left of its delay, once it runs.
    pub(super) fn spare_delay(&self) -> Option<Duration> {
        Some(self.submitted + self.max_delay - self.started?)
    }

    pub(super) fn is_paused_up_to(&self, time: Time) -> bool {
        self.paused_until >= time && self.paused_until > self.submitted
    }

    pub(super) fn release(&self) -> Option<Time> {
        self.planned.map(|start| start - self.footprint.boot)
    }

    /// The longest that is likely, in hours.
    pub(super) fn long_run(&self) -> f64 {
        self.samples[SAMPLES - 1]
    }

    pub(super) fn running_watts(&self) -> f64 {
        self.started.map_or(0.0, |_| self.footprint.watts)
    }

    /// In hours of the whole pool.
    pub(super) fn work(&self) -> f64 {
        self.footprint.share * self.samples.iter().sum::<f64>() / SAMPLES as f64
    }

    pub(super) fn watt_hours(&self) -> f64 {
        self.footprint.watts * self.samples.iter().sum::<f64>() / SAMPLES as f64
    }

    /// Of its energy, if it starts `hours` into `bill`.
    pub(super) fn cost(&self, bill: &Bill, hours: f64) -> f64 {
        let ends: f64 = self.samples.iter().map(|run| bill.until(hours + run)).sum();
        self.footprint.watts * (ends / SAMPLES as f64 - bill.until(hours))
    }

    /// How much its start matters, in watt-hours.
    pub(super) fn heft(&self) -> f64 {
        self.watt_hours() + DRAIN_HOURS * self.footprint.share * self.footprint.watts
    }

    /// How long it has run at `now`, in hours.
    pub(super) fn age(&self, now: Time) -> f64 {
        (now - self.started.unwrap_or(now)).as_hours().max(0.0)
    }

    /// The hours that it may have ahead of it at `now`. One that has outlived its samples may use
    /// any part of what its limit leaves or, without a limit, run up to twice as long again.
    pub(super) fn hours_left(&self, now: Time) -> Samples {
        let age = self.age(now);
        let longer = &self.samples[self.samples.partition_point(|&run| run <= age)..];
        let most = self
            .traits
            .limit
            .map_or(2.0 * age, |limit| (limit.as_hours() - age).max(0.0));
        std::array::from_fn(|index| {
            let quantile = (index as f64 + 0.5) / SAMPLES as f64;
            longer
                .get((quantile * longer.len() as f64) as usize)
                .map_or(quantile * most, |run| run - age)
        })
    }
}
