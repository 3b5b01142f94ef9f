//! The gate stage: the price planner, which holds jobs for a cheaper start, and pauses those that
//! allow it.
//!
//! It does nothing else, so it could stand in front of any scheduler. It learns only from published
//! prices, from requests and limits, and from the run times of jobs that have finished.
//! `docs/design/planner.md` gives the method and where its constants come from.

mod choice;
mod config;
mod demand;
mod footprint;
mod load;
mod past;
mod pause;
mod plan;
mod prices;
mod rehearsal;
mod rollout;
mod run_times;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_energy::{Duration, Intensity, Interval, Price, Time, Watts};

use crate::state::backlog::Rank;
use crate::state::layout::PoolId;
use crate::{Hold, Job, JobId};
use demand::Demand;
use load::HourKind;
use plan::{Plan, Setting};
use prices::{Bill, Outlook, PublishedPrices};
use run_times::{RunTimes, Traits};
use tracked::Tracked;

pub use config::{Objective, Patience, PlannerConfig};
pub(crate) use footprint::Footprint;

/// What is to change for a job.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Hold,
    Release,
    PauseUntil(Time),
}

#[derive(Debug)]
pub(crate) struct Planner {
    config: PlannerConfig,
    prices: PublishedPrices,
    /// In grams for each kWh.
    carbon: PublishedPrices,
    run_times: RunTimes,
    /// The start of the hour that `outlook` and `plans` were made for.
    hour: Time,
    outlook: Option<Outlook>,
    /// One for each pool.
    plans: Vec<Plan>,
    /// Present if the tariff charges for it.
    demand: Option<Demand>,
    /// Submitted since the last pass.
    arrivals: BTreeMap<Rank, Tracked>,
    /// The releases that are planned before the next full hour.
    releases: BTreeSet<(Time, Rank, PoolId)>,
}

impl Planner {
    /// `most_watts` is what jobs add to the site's draw when they fill it.
    pub(crate) fn new(
        config: PlannerConfig,
        pool_count: usize,
        most_watts: f64,
        now: Time,
    ) -> Planner {
        Planner {
            demand: (config.rates.demand_charge > 0.0 && config.objective != Objective::Carbon)
                .then(|| {
                    Demand::new(
                        &config.rates,
                        &config.zone,
                        most_watts,
                        config.hours_ahead(),
                        now,
                    )
                }),
            prices: PublishedPrices::default(),
            carbon: PublishedPrices::default(),
            run_times: RunTimes::default(),
            // An hour back, so that the first pass makes a plan.
            hour: now.floor(Duration::HOUR) - Duration::HOUR,
            outlook: None,
            plans: (0..pool_count)
                .map(|_| Plan::new(config.hours_ahead()))
                .collect(),
            arrivals: BTreeMap::new(),
            releases: BTreeSet::new(),
            config,
        }
    }

    pub(crate) fn learn_from(&mut self, earlier: Planner) {
        self.run_times = earlier.run_times;
        if self.plans.len() == earlier.plans.len() {
            self.plans
                .iter_mut()
                .zip(earlier.plans)
                .for_each(|(plan, earlier)| plan.learn_from(earlier));
        }
    }

    pub(crate) fn on_prices(&mut self, intervals: &[Interval<Price>]) {
        self.prices.extend(intervals);
    }

    pub(crate) fn on_carbon(&mut self, intervals: &[Interval<Intensity>]) {
        self.carbon.extend(intervals);
    }

    /// `limit` and `pause_cost` are those that apply to the job, which may be its partition's.
    pub(crate) fn on_submit(
        &mut self,
        rank: Rank,
        job: &Job,
        limit: Option<Duration>,
        pause_cost: Option<Duration>,
        footprint: Footprint,
    ) {
        let limit = limit.map(|limit| limit.max(Duration::SECOND));
        let traits = Traits {
            user: job.user,
            limit,
            share: footprint.share,
        };
        let tracked = Tracked {
            traits,
            footprint,
            samples: self.run_times.sample(&traits),
            submitted: rank.submitted,
            max_delay: job
                .max_delay
                .unwrap_or(self.config.max_delay)
                .min(self.config.longest_delay),
            planned: None,
            is_rehearsed: false,
            is_held: false,
            released: rank.submitted,
            started: None,
            pause_cost,
            paused_until: rank.submitted,
        };
        self.arrivals.insert(rank, tracked);
    }

    /// The job has its nodes, and can no longer be held.
    pub(crate) fn on_placed(&mut self, pool: PoolId, rank: Rank) {
        let Plan {
            waiting, placed, ..
        } = &mut self.plans[pool];
        let Some(job) = waiting
            .remove(&rank)
            .or_else(|| self.arrivals.remove(&rank))
        else {
            return;
        };
        // Another scheduler may start a job that is held.
        if let Some(release) = job.release() {
            self.releases.remove(&(release, rank, pool));
        }
        placed.insert(
            rank,
            Tracked {
                planned: None,
                is_held: false,
                ..job
            },
        );
    }

    /// The job has been evicted whole. A run that was cut short says nothing about run times.
    pub(crate) fn on_evicted(&mut self, pool: PoolId, rank: Rank) {
        if let Some(job) = self.plans[pool].placed.remove(&rank) {
            self.note_draw(None, -job.running_watts());
            self.plans[pool].waiting.insert(
                rank,
                Tracked {
                    started: None,
                    ..job
                },
            );
        }
    }

    pub(crate) fn on_start(&mut self, now: Time, pool: PoolId, rank: Rank) {
        let Some(job) = self.plans[pool].placed.get_mut(&rank) else {
            return;
        };
        let added = job.footprint.watts - job.running_watts();
        job.started = Some(now);
        self.note_draw(Some(now), added);
    }

    /// A running job will end this much later than it would have.
    pub(crate) fn on_set_back(&mut self, pool: PoolId, rank: Rank, lost: Duration) {
        if let Some(Tracked {
            started: Some(started),
            ..
        }) = self.plans[pool].placed.get_mut(&rank)
        {
            *started = *started + lost;
        }
    }

    /// Without `now`, the change is as of the last pass.
    fn note_draw(&mut self, now: Option<Time>, watts: f64) {
        if let Some(demand) = &mut self.demand {
            now.into_iter().for_each(|now| demand.measure_until(now));
            demand.change(watts);
        }
    }

    pub(crate) fn on_end(&mut self, now: Time, pool: PoolId, rank: Rank) {
        let Plan {
            waiting, placed, ..
        } = &mut self.plans[pool];
        let found = [placed, waiting, &mut self.arrivals]
            .into_iter()
            .find_map(|jobs| jobs.remove(&rank));
        let Some(job) = found else { return };
        self.note_draw(Some(now), -job.running_watts());
        if let Some(run) = job.started.map(|start| (now - start).max(Duration::ZERO)) {
            self.run_times.record(job.traits, run);
            self.plans[pool].remember(&job, run);
        } else if let Some(release) = job.release() {
            self.releases.remove(&(release, rank, pool));
        }
    }

    pub(crate) fn planned_release(&self, pool: PoolId, rank: Rank) -> Option<Time> {
        self.plans[pool].waiting.get(&rank)?.release()
    }

    pub(crate) fn hold(&self, now: Time, pool: PoolId, rank: Rank) -> Option<Hold> {
        let job = self.plans[pool].waiting.get(&rank)?;
        let outlook = self.outlook.as_ref()?;
        let (start, release) = job.planned.zip(job.release())?;
        let bill = Bill::new(outlook.prices.clone(), outlook);
        let cost_from = |time: Time| job.cost(&bill, (time - self.hour).as_hours());
        // A plan's costs are prices times watt-hours.
        let watt_hour = self.config.rates.metered(Watts(1.0)) * Duration::HOUR;
        Some(Hold {
            release,
            start,
            saving: watt_hour * Price(cost_from(now) - cost_from(start)),
        })
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        self.releases
            .first()
            .map_or(self.hour + Duration::HOUR, |&(release, ..)| release)
    }

    /// Decides on each new job, and on each clock hour on all.
    pub(crate) fn decide(&mut self, now: Time) -> Vec<(JobId, Verdict)> {
        let mut verdicts = Vec::new();
        self.note_draw(Some(now), 0.0);
        if now >= self.hour + Duration::HOUR {
            self.begin_hour(now);
            let (plans, setting) = self.setting(now);
            let pauses = plans.iter_mut().flat_map(|plan| plan.pauses(&setting));
            verdicts.extend(pauses.map(|(rank, until)| (rank.id, Verdict::PauseUntil(until))));
            for (&rank, job) in self.plans.iter_mut().flat_map(|plan| &mut plan.waiting) {
                verdicts.extend(announce(now, rank, job, &mut self.releases));
            }
        }
        while let Some(&(_, rank, pool)) = self
            .releases
            .first()
            .filter(|(release, ..)| *release <= now)
        {
            self.releases.pop_first();
            let job = self.plans[pool]
                .waiting
                .get_mut(&rank)
                .expect("a held job waits");
            job.planned = None;
            verdicts.extend(announce(now, rank, job, &mut self.releases));
        }
        while let Some((rank, job)) = self.arrivals.pop_first() {
            let pool = job.footprint.pool;
            let (plans, mut setting) = self.setting(now);
            plans[pool].add(rank, job, &mut setting);
            let job = self.plans[pool]
                .waiting
                .get_mut(&rank)
                .expect("it was just added");
            verdicts.extend(announce(now, rank, job, &mut self.releases));
        }
        verdicts
    }

    fn begin_hour(&mut self, now: Time) {
        let ended = self.config.kind_of(self.hour);
        self.hour = now.floor(Duration::HOUR);
        self.outlook = self.look_out(now);
        self.demand.iter_mut().for_each(Demand::forget_plans);
        self.releases.clear();
        for job in self.plans.iter().flat_map(|plan| plan.placed.values()) {
            self.run_times.note_running(job.traits, job.age(now));
        }
        let hours =
            (0..self.config.hours_ahead()).map(|ahead| self.hour + Duration::HOUR * ahead as i64);
        let coming: Vec<HourKind> = hours.map(|hour| self.config.kind_of(hour)).collect();
        let (plans, mut setting) = self.setting(now);
        // Peaks span pools, so all that runs is booked before anything is planned.
        plans
            .iter_mut()
            .for_each(|plan| plan.begin_hour(ended, &coming, &mut setting));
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
            },
        )
    }

    /// What a MWh counts for in each coming step, if that is known and can differ between them.
    fn look_out(&self, now: Time) -> Option<Outlook> {
        let PlannerConfig {
            rates,
            zone,
            objective,
            ..
        } = &self.config;
        let hours = self.config.hours_ahead();
        let money = || {
            let market = self.prices.outlook(self.hour, now, hours);
            Some(
                market
                    .or_else(|| (rates.market == 0.0).then(|| Outlook::free(hours)))?
                    .under(rates, self.hour, zone),
            )
        };
        let carbon = || self.carbon.measured_outlook(self.hour, now, hours);
        match *objective {
            Objective::Money if rates.rewards_shifting() => money(),
            Objective::Money => None,
            Objective::Carbon => carbon(),
            // A gram for each kWh is a thousandth of a tonne for each MWh.
            Objective::Both { per_tonne } => Some(money()?.plus(
                &carbon().unwrap_or(Outlook::free(hours)),
                per_tonne / 1000.0,
            )),
        }
    }
}

/// Lists the job's release if that comes within this hour, and says what has changed since its last
/// verdict.
fn announce(
    now: Time,
    rank: Rank,
    job: &mut Tracked,
    releases: &mut BTreeSet<(Time, Rank, PoolId)>,
) -> Option<(JobId, Verdict)> {
    let soon = job
        .release()
        .filter(|&release| release < now.floor(Duration::HOUR) + Duration::HOUR);
    releases.extend(soon.map(|release| (release, rank, job.footprint.pool)));
    match (
        std::mem::replace(&mut job.is_held, job.planned.is_some()),
        job.is_held,
    ) {
        (false, true) => Some((rank.id, Verdict::Hold)),
        (true, false) => {
            job.released = now;
            Some((rank.id, Verdict::Release))
        }
        _ => None,
    }
}
