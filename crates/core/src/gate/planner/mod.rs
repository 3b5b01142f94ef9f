//! The price planner, which holds jobs for a cheaper start, and pauses or slows those that allow it.
//!
//! It does nothing else, so it could stand in front of any scheduler. It learns only from published
//! prices, from requests and limits, and from the run times of jobs that have finished.
//! `docs/design/planner.md` gives the method and where its constants come from.

mod choice;
mod config;
mod demand;
mod footprint;
mod forecasts;
mod load;
mod memory;
mod own_power;
mod past;
mod pause;
mod plan;
mod prices;
mod queue_model;
mod rollouts;
mod run_times;
mod saturation;
mod tracked;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_energy::{Conditions, Duration, Interval, Money, Price, Speed, Time, Watts};

use crate::state::layout::{Layout, PoolId};
use crate::throttle::Leeway;
use crate::{JobId, PowerPolicy};
use demand::Demand;
use forecasts::{Forecasts, Horizon};
use load::HourKind;
use own_power::OwnPower;
use plan::{Plan, Setting};
use prices::{Bill, Outlook, PublishedPrices};
use run_times::{RunTimes, Traits};
use tracked::Tracked;

pub use config::{Objective, Patience, PlannerConfig};
pub(crate) use footprint::Footprint;
pub(crate) use memory::{JobMemory, PlannerMemory};
pub(crate) use tracked::{Position, Submission};

/// Why a job should not start yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    /// When it may join the queue, which leaves its nodes time to boot. The gate thinks again each
    /// hour.
    pub release: Time,
    /// When it should start.
    pub start: Time,
    /// What that is expected to save against a start now, in the currency of the prices. If the
    /// planner minimises only emissions, it is in kg.
    pub saving: Money,
}

/// What is to change for a job.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Hold,
    Release,
    PauseUntil(Time),
    RunAt(Speed),
}

#[derive(Debug)]
pub(crate) struct Planner {
    config: PlannerConfig,
    forecasts: Forecasts,
    /// What the nodes draw without any job.
    base_watts: f64,
    run_times: RunTimes,
    /// The start of the hour that `outlook` and `plans` were made for.
    hour: Time,
    outlook: Option<Outlook>,
    /// Whether they must be made again before that hour is over.
    is_outdated: bool,
    /// A memory that it has recalled has counted the arrivals up to then.
    counted_until: Time,
    /// One for each pool.
    plans: Vec<Plan>,
    /// Present if the tariff charges for it.
    demand: Option<Demand>,
    /// Present while the site's own power is known.
    own_power: Option<OwnPower>,
    /// Whether any job so far might have been paused or slowed.
    has_flexible_jobs: bool,
    /// When those that run are next decided on, if that is before the next hour.
    next_step: Time,
    /// Those that have started since the last pass.
    started: Vec<(PoolId, Position)>,
    /// Submitted since the last pass.
    arrivals: BTreeMap<Position, Tracked>,
    /// The releases that are planned before the next full hour.
    releases: BTreeSet<(Time, Position, PoolId)>,
}

impl Planner {
    pub(crate) fn new(
        config: PlannerConfig,
        layout: &Layout,
        power: PowerPolicy,
        now: Time,
    ) -> Planner {
        let base_watts = Footprint::base_watts(layout, power);
        let pools = 0..layout.pools.len();
        let plans: Vec<Plan> = pools
            .map(|pool| {
                Plan::new(
                    config.hours_ahead(),
                    Footprint::most_watts(layout, pool, power),
                )
            })
            .collect();
        let ceiling = plans.iter().map(|plan| plan.most_watts).sum();
        Planner {
            demand: Demand::new(&config, base_watts, ceiling, now)
                .filter(|_| config.objective != Objective::Carbon),
            own_power: None,
            forecasts: Forecasts::default(),
            base_watts,
            run_times: RunTimes::default(),
            // An hour back, so that the first pass makes a plan.
            hour: now.floor(Duration::HOUR) - Duration::HOUR,
            outlook: None,
            is_outdated: false,
            counted_until: Time::from_milliseconds(i64::MIN),
            plans,
            has_flexible_jobs: false,
            next_step: Time::NEVER,
            started: Vec::new(),
            arrivals: BTreeMap::new(),
            releases: BTreeSet::new(),
            config,
        }
    }

    /// Takes over all that has been published to another planner.
    pub(crate) fn take_series_from(&mut self, other: Planner) {
        self.forecasts = other.forecasts;
    }

    pub(crate) fn forget_prices(&mut self) {
        self.forecasts.prices = PublishedPrices::default();
        self.is_outdated = true;
    }

    pub(crate) fn on_prices(&mut self, intervals: &[Interval<Price>]) {
        self.forecasts.prices.extend(intervals);
    }

    pub(crate) fn on_conditions(&mut self, now: Time, conditions: &Conditions) {
        self.is_outdated |= self.forecasts.on_conditions(conditions, now);
    }

    pub(crate) fn on_submit(&mut self, job: Submission) {
        let submitted = job.position.submitted;
        let traits = Traits {
            user: job.user,
            limit: job.limit.map(|limit| limit.max(Duration::SECOND)),
            share: job.footprint.share,
        };
        let max_delay = job.max_delay.unwrap_or(self.config.max_delay);
        let tracked = Tracked {
            traits,
            footprint: job.footprint,
            samples: self.run_times.sample(&traits),
            submitted,
            max_delay: max_delay.min(self.config.longest_delay),
            is_counted: submitted <= self.counted_until,
            planned: None,
            is_rolled_out: false,
            is_held: job.is_held,
            released: submitted,
            started: None,
            pause_cost: job.pause_cost,
            least_speed: job.least_speed,
            speed: None,
            paused_until: submitted,
        };
        self.has_flexible_jobs |= tracked.is_flexible(&self.config);
        self.arrivals.insert(job.position, tracked);
    }

    /// The job has its nodes, and can no longer be held.
    pub(crate) fn on_placed(&mut self, pool: PoolId, position: Position) {
        let Plan {
            waiting, placed, ..
        } = &mut self.plans[pool];
        let Some(job) = waiting
            .remove(&position)
            .or_else(|| self.arrivals.remove(&position))
        else {
            return;
        };
        // Another scheduler may start a job that is held.
        if let Some(release) = job.release() {
            self.releases.remove(&(release, position, pool));
        }
        placed.insert(
            position,
            Tracked {
                planned: None,
                is_held: false,
                ..job
            },
        );
    }

    /// The job has been evicted whole. A run that was cut short says nothing about run times.
    pub(crate) fn on_evicted(&mut self, pool: PoolId, position: Position) {
        if let Some(job) = self.plans[pool].placed.remove(&position) {
            self.note_draw(None, -job.running_watts());
            self.plans[pool].waiting.insert(
                position,
                Tracked {
                    started: None,
                    ..job
                },
            );
        }
    }

    pub(crate) fn on_start(&mut self, now: Time, pool: PoolId, position: Position) {
        let Some(job) = self.plans[pool].placed.get_mut(&position) else {
            return;
        };
        let added = job.footprint.watts - job.running_watts();
        job.started = Some(now);
        job.speed = None;
        if job.is_flexible(&self.config) {
            self.started.push((pool, position));
        }
        self.note_draw(Some(now), added);
    }

    /// A running job has changed what it allows.
    pub(crate) fn on_leeway(&mut self, pool: PoolId, position: Position, leeway: &Leeway) {
        let Some(job) = self.plans[pool].placed.get_mut(&position) else {
            return;
        };
        job.max_delay = leeway.max_delay.min(self.config.longest_delay);
        job.pause_cost = leeway.pause_cost;
        job.least_speed = leeway.least_speed;
        job.speed = None;
        job.paused_until = job.submitted;
        if job.is_flexible(&self.config) {
            self.has_flexible_jobs = true;
            self.started.push((pool, position));
        }
    }

    /// A running job will end this much later than it would have.
    pub(crate) fn on_set_back(&mut self, pool: PoolId, position: Position, lost: Duration) {
        if let Some(job) = self.plans[pool].placed.get_mut(&position) {
            job.started = job.started.map(|started| started + lost);
        }
    }

    /// Without `now`, the change is as of the last pass.
    fn note_draw(&mut self, now: Option<Time>, watts: f64) {
        if let Some(demand) = &mut self.demand {
            if let Some(now) = now {
                demand.measure_until(&self.config, now);
            }
            demand.change(watts);
        }
    }

    pub(crate) fn on_end(&mut self, now: Time, pool: PoolId, position: Position) {
        self.note_draw(Some(now), 0.0);
        if let Some(job) = self.take(pool, position)
            && let Some(start) = job.started
        {
            let run = (now - start).max(Duration::ZERO);
            self.run_times.record(job.traits, run);
            self.plans[pool].remember(&job, run);
        }
    }

    /// Drops the job without learning from it.
    fn take(&mut self, pool: PoolId, position: Position) -> Option<Tracked> {
        let plan = &mut self.plans[pool];
        let job = (plan.placed.remove(&position))
            .or_else(|| plan.waiting.remove(&position))
            .or_else(|| self.arrivals.remove(&position))?;
        self.note_draw(None, -job.running_watts());
        if let Some(release) = job.release() {
            self.releases.remove(&(release, position, pool));
        }
        Some(job)
    }

    pub(crate) fn planned_release(&self, pool: PoolId, position: Position) -> Option<Time> {
        self.plans[pool].waiting.get(&position)?.release()
    }

    pub(crate) fn hold(&self, now: Time, pool: PoolId, position: Position) -> Option<Hold> {
        let job = self.plans[pool].waiting.get(&position)?;
        let outlook = self.outlook.as_ref()?;
        let (start, release) = job.planned.zip(job.release())?;
        let bill = Bill::new(outlook.prices.clone(), outlook);
        let hours = |time: Time| (time - self.hour).as_hours();
        let own_gain = self.own_power.clone().map(|mut without_it| {
            without_it.book(hours(start), &job.samples, -job.footprint.watts);
            without_it.gain_by_start(job)
        });
        let cost_from = |time: Time| {
            job.cost(&bill, hours(time)) - own_gain.as_ref().map_or(0.0, |gain| gain(hours(time)))
        };
        // A plan's costs are prices times watt-hours.
        let watt_hour = self.config.rates.metered(Watts(1.0)) * Duration::HOUR;
        Some(Hold {
            release,
            start,
            saving: watt_hour * Price(cost_from(now) - cost_from(start)),
        })
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        if self.is_outdated || !self.started.is_empty() {
            return self.hour;
        }
        self.releases
            .first()
            .map_or(self.hour + Duration::HOUR, |&(release, ..)| release)
            .min(self.next_step)
    }

    /// Decides on each new job, and on each clock hour on all.
    pub(crate) fn decide(&mut self, now: Time) -> Vec<(JobId, Verdict)> {
        let mut verdicts = Vec::new();
        self.note_draw(Some(now), 0.0);
        let is_new_hour = now >= self.hour + Duration::HOUR;
        if is_new_hour || self.is_outdated {
            if is_new_hour {
                self.begin_hour(now);
            }
            self.plan_afresh(now);
            self.next_step = now;
            for (&position, job) in self.plans.iter_mut().flat_map(|plan| &mut plan.waiting) {
                verdicts.extend(announce(now, position, job, &mut self.releases));
            }
        }
        self.decide_on_running(now, &mut verdicts);
        while let Some(&(_, position, pool)) = self
            .releases
            .first()
            .filter(|(release, ..)| *release <= now)
        {
            self.releases.pop_first();
            let job = self.plans[pool]
                .waiting
                .get_mut(&position)
                .expect("a held job waits");
            job.planned = None;
            verdicts.extend(announce(now, position, job, &mut self.releases));
        }
        while let Some((position, job)) = self.arrivals.pop_first() {
            let pool = job.footprint.pool;
            let (plans, mut setting) = self.setting(now);
            let had_room = !plans[pool].load.saturation.is_reached();
            plans[pool].add(position, job, &mut setting);
            // What has been held should not wait for the next hour.
            self.is_outdated |= had_room && self.plans[pool].load.saturation.is_reached();
            let job = self.plans[pool]
                .waiting
                .get_mut(&position)
                .expect("it was just added");
            verdicts.extend(announce(now, position, job, &mut self.releases));
        }
        verdicts
    }

    /// On each as it starts, and on all whenever the price changes.
    fn decide_on_running(&mut self, now: Time, verdicts: &mut Vec<(JobId, Verdict)>) {
        let started = std::mem::take(&mut self.started);
        let is_new_step = now >= self.next_step;
        if is_new_step {
            let step = self
                .outlook
                .as_ref()
                .filter(|_| self.has_flexible_jobs)
                .map(Outlook::step);
            self.next_step = step.map_or(Time::NEVER, |step| now.floor(step) + step);
        }
        if !self.has_flexible_jobs || !is_new_step && started.is_empty() {
            return;
        }
        let (plans, setting) = self.setting(now);
        for (pool, plan) in plans.iter_mut().enumerate() {
            let positions: Vec<Position> = match is_new_step {
                true => plan.placed.keys().copied().collect(),
                false => started
                    .iter()
                    .filter(|own| own.0 == pool)
                    .map(|own| own.1)
                    .collect(),
            };
            plan.throttle(&positions, &setting, verdicts);
        }
    }

    /// Learns from the hour that has ended.
    fn begin_hour(&mut self, now: Time) {
        let ended = self.config.kind_of(self.hour);
        self.hour = now.floor(Duration::HOUR);
        for plan in &mut self.plans {
            plan.end_hour(ended, self.hour);
            for job in plan.placed.values() {
                self.run_times.note_running(job.traits, job.age(now));
            }
        }
    }

    fn plan_afresh(&mut self, now: Time) {
        if std::mem::take(&mut self.is_outdated) {
            let plans = self.plans.iter_mut();
            for job in plans.flat_map(|plan| plan.waiting.values_mut()) {
                job.is_rolled_out = false;
            }
        }
        self.look_out(now);
        self.releases.clear();
        let hours =
            (0..self.config.hours_ahead()).map(|ahead| self.hour + Duration::HOUR * ahead as i64);
        let coming: Vec<HourKind> = hours.map(|hour| self.config.kind_of(hour)).collect();
        let (plans, mut setting) = self.setting(now);
        // Peaks span pools, so all that runs is booked before anything is planned.
        plans
            .iter_mut()
            .for_each(|plan| plan.book_placed(&coming, &mut setting));
        plans
            .iter_mut()
            .for_each(|plan| plan.plan_afresh(&mut setting));
    }

    fn setting(&mut self, now: Time) -> (&mut [Plan], Setting<'_>) {
        let Planner {
            config,
            hour,
            outlook,
            demand,
            own_power,
            plans,
            ..
        } = self;
        (
            plans,
            Setting {
                config,
                now,
                hour: *hour,
                outlook: outlook.as_ref(),
                demand: demand.as_mut(),
                own_power: own_power.as_mut(),
            },
        )
    }

    /// Forecasts all that a plan rests on, with no job booked yet.
    fn look_out(&mut self, now: Time) {
        let Planner {
            config,
            forecasts,
            hour,
            ..
        } = self;
        let horizon = Horizon {
            config,
            hour: *hour,
            now,
        };
        self.outlook = forecasts.outlook(horizon);
        let rest = LazyCell::new(|| forecasts.rest_of_meter(horizon));
        if let Some(demand) = &mut self.demand {
            demand.begin_plan(config, *hour, &rest);
        }
        let outlook = self
            .outlook
            .as_ref()
            .filter(|_| forecasts.has_own_power(now));
        self.own_power = outlook.map(|outlook| {
            let surplus = rest.iter().map(|watts| -watts - self.base_watts).collect();
            OwnPower::new(surplus, &forecasts.export_prices(horizon), outlook)
        });
    }
}

/// Lists the job's release if that comes within this hour, and says what has changed since its last
/// verdict.
fn announce(
    now: Time,
    position: Position,
    job: &mut Tracked,
    releases: &mut BTreeSet<(Time, Position, PoolId)>,
) -> Option<(JobId, Verdict)> {
    let soon = job
        .release()
        .filter(|&release| release < now.floor(Duration::HOUR) + Duration::HOUR);
    releases.extend(soon.map(|release| (release, position, job.footprint.pool)));
    match (
        std::mem::replace(&mut job.is_held, job.planned.is_some()),
        job.is_held,
    ) {
        (false, true) => Some((position.id, Verdict::Hold)),
        (true, false) => {
            job.released = now;
            Some((position.id, Verdict::Release))
        }
        _ => None,
    }
}
