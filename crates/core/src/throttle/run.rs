//! One running job that may be slowed or paused.

use ebbtide_energy::{Duration, Speed, Time};

use super::shed::{Offer, Share};
use crate::gate::planner::Footprint;
use crate::state::State;
use crate::state::record::Record;
use crate::{Decision, JobId, PowerPolicy, ThrottleConfig};

/// A job that is paused for an event keeps its turn for this long,
const SHORTEST_TURN: Duration = Duration::from_seconds(1800);
/// and for this many times what a pause costs it.
const COSTS_IN_A_TURN: i64 = 20;

/// How a running job is held back. A driver that outlasts its scheduler keeps this.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Throttled {
    /// As it was last set.
    pub speed: Speed,
    /// Set while it is paused.
    pub paused_until: Option<Time>,
    /// What its pauses last and cost together, with all of the present one.
    pub paused_for: Duration,
}

/// What a job allows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leeway {
    pub(crate) footprint: Footprint,
    pub(crate) least_speed: Speed,
    pub(crate) pause_cost: Option<Duration>,
    /// The most that its pauses may last and cost.
    pub(crate) max_delay: Duration,
}

impl Leeway {
    /// `None` if the job may be neither slowed nor paused.
    #[inline]
    pub(crate) fn of(
        record: &Record,
        state: &State,
        power: PowerPolicy,
        config: ThrottleConfig,
    ) -> Option<Leeway> {
        record
            .is_flexible()
            .then(|| Leeway::in_any_case(record, state, power, config))
    }

    pub(crate) fn in_any_case(
        record: &Record,
        state: &State,
        power: PowerPolicy,
        config: ThrottleConfig,
    ) -> Leeway {
        Leeway {
            footprint: Footprint::of_record(record, state, power),
            least_speed: record.least_speed,
            pause_cost: record.pause_cost,
            max_delay: record.max_delay.unwrap_or(config.max_delay),
        }
    }

    /// The most that it could shed throughout a time of this length.
    pub(crate) fn relief(&self, length: Duration) -> f64 {
        match self.pause_cost {
            Some(cost) if cost + length <= self.max_delay => self.footprint.work_watts,
            _ => self.footprint.gears.saved_at(self.least_speed),
        }
    }
}

#[derive(Debug)]
pub(super) struct Run {
    pub(super) leeway: Leeway,
    pub(super) present: Throttled,
    /// What it would do without any event.
    pub(super) usual_speed: Speed,
    pub(super) usual_pause: Time,
    /// When its last pause began.
    pub(super) paused_since: Time,
    /// What it has lost by running slowly is known up to then.
    pub(super) counted_until: Time,
    /// How much later it will end than its scheduler has been told.
    pub(super) set_back: Duration,
}

impl Run {
    pub(super) fn saved_watts(&self) -> f64 {
        match self.present.paused_until {
            Some(_) => self.leeway.footprint.work_watts,
            None => self.leeway.footprint.gears.saved_at(self.present.speed),
        }
    }

    /// The same without any event.
    pub(super) fn usually_saved_watts(&self, now: Time) -> f64 {
        match self.usual_pause > now {
            true => self.leeway.footprint.work_watts,
            false => self.leeway.footprint.gears.saved_at(self.usual_speed),
        }
    }

    /// Counts what it has lost by its speed, and lets a pause that is over end.
    pub(super) fn advance(&mut self, now: Time) {
        let resumed = self.present.paused_until.unwrap_or(self.counted_until);
        let worked = (now - resumed.max(self.counted_until)).max(Duration::ZERO);
        self.set_back = self.set_back + worked.scaled(self.present.speed.slowdown());
        self.counted_until = now;
        self.present.paused_until.take_if(|until| *until <= now);
    }

    /// Until when it may be paused at the latest, if at all.
    pub(super) fn latest_resumption(&self, now: Time) -> Option<Time> {
        let cost = self.leeway.pause_cost?;
        let spare = self.leeway.max_delay - self.present.paused_for;
        let latest = self
            .present
            .paused_until
            .map_or(now + spare - cost, |until| until + spare);
        Some(latest).filter(|&latest| latest > now)
    }

    pub(super) fn turn_ends(&self) -> Time {
        let cost = self.leeway.pause_cost.unwrap_or_default();
        self.paused_since + SHORTEST_TURN.max(cost * COSTS_IN_A_TURN)
    }

    /// What it could give beyond what it would anyway.
    pub(super) fn offer(&self, now: Time) -> Offer {
        let footprint = &self.leeway.footprint;
        let usual = self.usually_saved_watts(now);
        let slower = footprint.gears.points(self.leeway.least_speed);
        let slower =
            slower.filter(|&(speed, _)| speed < self.usual_speed && self.usual_pause <= now);
        let slower = slower.map(|(speed, saved)| (speed, saved - usual));
        let ahead = self
            .present
            .paused_until
            .map_or(Duration::ZERO, |until| until - now);
        Offer {
            speeds: [(self.usual_speed, 0.0)]
                .into_iter()
                .chain(slower)
                .collect(),
            pause: self
                .latest_resumption(now)
                .map(|_| footprint.work_watts - usual),
            weight: footprint.full_watts,
            turn: match ahead > Duration::ZERO && now < self.turn_ends() {
                // Of those that are paused, the last to have been is the first to go on.
                true => self.paused_since - now - Duration::DAY,
                false => self.present.paused_for - ahead,
            },
        }
    }

    /// A pause that is its `share` lasts until `end`, or as long as it may.
    pub(super) fn follow(
        &mut self,
        id: JobId,
        now: Time,
        share: Share,
        end: Time,
        decisions: &mut Vec<Decision>,
    ) {
        let wanted = match share {
            Share::Pause => end.max(self.usual_pause),
            Share::Run(_) => self.usual_pause,
        };
        let until = wanted
            .min(self.latest_resumption(now).unwrap_or(now))
            .max(now);
        if let Share::Run(speed) = share
            && speed != self.present.speed
        {
            self.present.speed = speed;
            decisions.push(Decision::SetSpeed { job: id, speed });
        }
        let earlier = self.present.paused_until.unwrap_or(now);
        if until == earlier {
            return;
        }
        let mut cost = Duration::ZERO;
        if self.present.paused_until.is_none() {
            cost = self.leeway.pause_cost.unwrap_or_default();
            self.paused_since = now;
        }
        let added = until - earlier + cost;
        self.present.paused_for = self.present.paused_for + added;
        self.set_back = self.set_back + added;
        self.present.paused_until = Some(until).filter(|&until| until > now);
        decisions.push(Decision::Pause {
            job: id,
            until,
            cost,
        });
    }
}
