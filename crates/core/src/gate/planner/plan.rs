//! The plan of one pool: when each waiting job is to start, and the load that follows from that.

use std::collections::BTreeMap;

use ebbtide_energy::{Duration, Speed, Time};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::choice::{Choice, Start};
use super::demand::Demand;
use super::load::{HourKind, Load};
use super::own_power::OwnPower;
use super::past::{Arrival, Past};
use super::pause::Running;
use super::prices::Outlook;
use super::queue_model::Player;
use super::rollouts::Rollouts;
use super::run_times::{SAMPLES, Samples};
use super::{PlannerConfig, Position, Tracked, Verdict};
use crate::JobId;

/// A held job books more than its share, because starts never pack perfectly.
const HELD_WEIGHT: f64 = 1.51;
/// A job is rolled out each hour if its heft is over this many mean jobs,
const LEAST_HEFT: f64 = 0.7;
/// and on arrival too if it is this many times that.
const HEFT_ON_ARRIVAL: f64 = 4.0;
/// How fast a job moves down the list with each hour until its start.
const URGENCY_FADES: f64 = 0.3;
/// With more jobs waiting, one round of rollouts would use up many hours' steps.
const MOST_ROLLED_OUT: usize = 400;

/// What the plans of all pools share at one instant.
pub(super) struct Setting<'a> {
    pub(super) config: &'a PlannerConfig,
    pub(super) now: Time,
    /// The start of the present hour.
    pub(super) hour: Time,
    /// Absent while no price is known, and then nothing is held.
    pub(super) outlook: Option<&'a Outlook>,
    pub(super) demand: Option<&'a mut Demand>,
    pub(super) own_power: Option<&'a mut OwnPower>,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) waiting: BTreeMap<Position, Tracked>,
    pub(super) placed: BTreeMap<Position, Tracked>,
    pub(super) load: Load,
    /// What jobs add to its draw when they fill it.
    pub(super) most_watts: f64,
    pub(super) past: Past,
    /// The arrivals of each future, drawn when this hour first needs them.
    coming: Option<[Vec<Arrival>; SAMPLES]>,
    player: Player,
    /// With a fixed seed, so that the same events give the same plan.
    random: Xoshiro256PlusPlus,
}

impl Plan {
    pub(super) fn new(hours: usize, most_watts: f64) -> Plan {
        let random = Xoshiro256PlusPlus::seed_from_u64(0);
        Plan {
            waiting: BTreeMap::new(),
            placed: BTreeMap::new(),
            load: Load::new(hours),
            most_watts,
            past: Past::default(),
            coming: None,
            player: Player::default(),
            random,
        }
    }

    pub(super) fn remember(&mut self, job: &Tracked, run: Duration) {
        self.past.record(job, run, &mut self.random);
    }

    /// Learns from the hour that has ended at `time`.
    pub(super) fn end_hour(&mut self, ended: HourKind, time: Time) {
        self.load.end_hour(ended);
        let paused = self.placed.values().filter(|job| job.is_paused_up_to(time));
        self.load
            .note_pauses(paused.map(|job| job.footprint.share).sum());
        let held = self.placed.values().map(|job| job.footprint.share).sum();
        let backlog = self.waiting.values().map(Tracked::work).sum();
        self.load.saturation.note_standing(held, backlog);
    }

    /// Plans a new job around the others.
    pub(super) fn add(&mut self, position: Position, mut job: Tracked, setting: &mut Setting) {
        let time = (setting.now - setting.hour).as_hours();
        if !std::mem::replace(&mut job.is_counted, true) {
            let share = job.footprint.share;
            self.load
                .note_arrival(time, share, &job.samples, job.watt_hours());
        }
        self.load.saturation.note_arrival(job.work());
        job.planned = setting.estimated_start(&self.load, &job);
        setting.book(&mut self.load, &job, 1.0);
        let is_hefty = job.heft() > HEFT_ON_ARRIVAL * self.least_heft(setting);
        self.waiting.insert(position, job);
        if is_hefty {
            self.roll_out(setting, Some(position));
        }
    }

    /// Forgets all load but that of the jobs with a place. `coming` are this hour and those after.
    pub(super) fn book_placed(&mut self, coming: &[HourKind], setting: &mut Setting) {
        self.load.expect_only_arrivals(coming);
        if let Some(own_power) = &mut setting.own_power {
            own_power.book_hours(
                self.load
                    .expected()
                    .map(|share| share.min(1.0) * self.most_watts),
            );
        }
        self.coming = None;
        // Up to a day's worth is saved up.
        let steps = setting.config.patience.steps_per_hour();
        self.player.allowance = (self.player.allowance + steps).min(24 * steps);
        for job in self.placed.values() {
            let left = job.hours_left(setting.hour);
            self.load.book(0.0, &left, job.footprint.share);
            setting.book_watts(0.0, &left, job.footprint.watts);
        }
    }

    pub(super) fn plan_afresh(&mut self, setting: &mut Setting) {
        let may_roll_out =
            (setting.outlook.as_ref()).is_some_and(|own| !self.load.saturation.forbids_holds(own));
        for job in self.waiting.values_mut() {
            job.is_rolled_out &= may_roll_out;
            job.planned = match job.is_rolled_out {
                true => job
                    .planned
                    .filter(|&start| start - job.footprint.boot > setting.now),
                false => setting.estimated_start(&self.load, job),
            };
            setting.book(&mut self.load, job, 1.0);
        }
        self.roll_out(setting, None);
    }

    /// Says which of these running jobs should sit out a peak, and which should change their speed.
    pub(super) fn throttle(
        &mut self,
        positions: &[Position],
        setting: &Setting,
        verdicts: &mut Vec<(JobId, Verdict)>,
    ) {
        let Some(outlook) = setting.outlook.filter(|_| !positions.is_empty()) else {
            return;
        };
        let choice = setting.choice(outlook, &self.load);
        let pool = Running {
            marginal: self.load.marginal_prices(outlook),
            queued: self
                .waiting
                .values()
                .filter(|job| job.planned.is_none())
                .count(),
        };
        for position in positions {
            let Some(job) = self
                .placed
                .get_mut(position)
                .filter(|job| job.started.is_some())
            else {
                continue;
            };
            if let Some(until) = choice.pause(job, &pool) {
                job.paused_until = until;
                verdicts.push((position.id, Verdict::PauseUntil(until)));
            }
            if setting.config.slows && job.least_speed != Speed::FULL {
                let speed = choice.speed(job, &pool);
                if job.speed.replace(speed) != Some(speed) {
                    verdicts.push((position.id, Verdict::RunAt(speed)));
                }
            }
        }
    }

    fn least_heft(&self, setting: &Setting) -> f64 {
        LEAST_HEFT * setting.config.patience.price_of_waiting() * self.load.mean_watt_hours()
    }

    /// Improves the starts of the jobs that matter most, or of `only` one, for as long as the
    /// allowance lasts.
    fn roll_out(&mut self, setting: &mut Setting, only: Option<Position>) {
        let Some(outlook) = setting.varying_outlook() else {
            return;
        };
        if self.player.allowance <= 0
            || self.load.saturation.forbids_holds(outlook)
            || self.waiting.len() > MOST_ROLLED_OUT
        {
            return;
        }
        let mut rollouts = None;
        for (index, position) in self.most_pressing(setting, only) {
            let job = self.waiting.get_mut(&position).expect("it was just listed");
            setting.book(&mut self.load, job, -1.0);
            job.is_rolled_out = true;
            let starts = setting.choice(outlook, &self.load).starts(job);
            if !starts.is_empty() {
                let planned = job.planned;
                let rollouts = rollouts.get_or_insert_with(|| self.imagine(setting, outlook));
                let best =
                    rollouts.improve(index, planned, &starts, &mut self.player, &mut self.random);
                self.waiting
                    .entry(position)
                    .and_modify(|job| job.planned = best);
            }
            setting.book(&mut self.load, &self.waiting[&position], 1.0);
            if self.player.allowance <= 0 {
                break;
            }
        }
    }

    /// With their positions in the queue. A start that is far off can wait for a later hour.
    fn most_pressing(&self, setting: &Setting, only: Option<Position>) -> Vec<(usize, Position)> {
        let least = self.least_heft(setting);
        let now = setting.now;
        let urgency = |job: &Tracked| {
            job.heft() / (1.0 + URGENCY_FADES * (job.planned.unwrap_or(now) - now).as_hours())
        };
        let mut jobs: Vec<_> = self.waiting.iter().enumerate().collect();
        jobs.retain(|(_, (position, job))| {
            only.is_none_or(|only| only == **position) && job.heft() > least
        });
        jobs.sort_by(|(_, (_, one)), (_, (_, other))| urgency(other).total_cmp(&urgency(one)));
        jobs.into_iter()
            .map(|(index, (&position, _))| (index, position))
            .collect()
    }

    fn imagine(&mut self, setting: &Setting, outlook: &Outlook) -> Rollouts {
        let Plan {
            waiting,
            placed,
            load,
            past,
            coming,
            player,
            random,
            ..
        } = self;
        let coming = coming.get_or_insert_with(|| past.draw(setting.hour, setting.config, random));
        let [placed, waiting] = [placed, waiting].map(|jobs| jobs.values().collect::<Vec<_>>());
        Rollouts::new(
            &setting.choice(outlook, load),
            &placed,
            &waiting,
            coming,
            player,
            random,
        )
    }
}

impl<'s> Setting<'s> {
    /// On a flat price there is nothing to gain, and a round of rollouts would hold jobs only to reorder
    /// the queue.
    fn varying_outlook(&self) -> Option<&'s Outlook> {
        self.outlook
            .filter(|outlook| outlook.spread > 1e-9 * outlook.level)
    }

    fn choice<'a>(&'a self, outlook: &'a Outlook, load: &'a Load) -> Choice<'a> {
        let now = self.now;
        let hour = self.hour;
        Choice {
            now,
            hour,
            config: self.config,
            outlook,
            load,
            demand: self.demand.as_deref(),
            own_power: self.own_power.as_deref(),
        }
    }

    fn estimated_start(&self, load: &Load, job: &Tracked) -> Option<Time> {
        Start::cheapest(&self.choice(self.outlook?, load).starts(job))?.time
    }

    /// Adds the job's load so that others see it or, with a `sign` of -1, takes it away again.
    fn book(&mut self, load: &mut Load, job: &Tracked, sign: f64) {
        let start = (job.planned.unwrap_or(self.now) - self.hour).as_hours();
        let weight = if job.planned.is_some() {
            HELD_WEIGHT
        } else {
            1.0
        };
        load.book(start, &job.samples, sign * weight * job.footprint.share);
        self.book_watts(start, &job.samples, sign * job.footprint.watts);
    }

    fn book_watts(&mut self, start: f64, runs: &Samples, watts: f64) {
        // One overlap sets a month's peak, so that is planned with a job's longest likely run.
        if let Some(demand) = &mut self.demand {
            demand.book(start, runs[SAMPLES - 1], watts);
        }
        if let Some(own_power) = &mut self.own_power {
            own_power.book(start, runs, watts);
        }
    }
}
