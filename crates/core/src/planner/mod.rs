//! The gate stage: the price planner, which holds jobs for a cheaper start and releases them.
//!
//! It does nothing else, so it could stand in front of any scheduler. It learns only from published
//! prices, from requests and limits, and from the run times of jobs that have finished.
//! `docs/planner.md` gives the method and where its constants come from.

mod choice;
mod demand;
mod footprint;
mod load;
mod prices;
mod run_times;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use jiff::civil::Weekday;
use jiff::tz::TimeZone;

pub(crate) use footprint::Footprint;
pub use prices::PriceInterval;

use crate::backlog::Rank;
use crate::{Duration, JobId, Rates, Time, UserId};
use choice::Choice;
use demand::Demand;
use load::{HourKind, Load};
use prices::{Outlook, PublishedPrices};
use run_times::{RunTimes, SAMPLES, Samples, Traits};

/// How far the planner looks beyond the latest start, to see what a long job runs into.
const HOURS_PAST_DELAY: usize = 49;
/// A held job books more than its share, because starts never pack perfectly.
const HELD_WEIGHT: f64 = 1.51;

/// What the planner minimises.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Objective {
    /// The bill.
    #[default]
    Money,
    /// Emissions.
    Carbon,
    /// The bill, plus a price on emissions.
    Both {
        /// In the currency of the prices.
        per_tonne: f64,
    },
}

/// The planner's settings.
#[derive(Clone, Debug)]
pub struct PlannerConfig {
    max_delay: Duration,
    /// The most that a job may choose for itself.
    longest_delay: Duration,
    zone: TimeZone,
    rates: Rates,
    objective: Objective,
}

impl PlannerConfig {
    /// Prices are published a day or two ahead, so planning further than this would be guesswork.
    pub const LONGEST_DELAY: Duration = Duration::from_seconds(14 * 86_400);

    /// A planner that holds no job past its submission plus `max_delay`, which is capped at
    /// [`PlannerConfig::LONGEST_DELAY`]. It learns the site's daily rhythm by the clocks of `zone`.
    pub fn new(max_delay: Duration, zone: TimeZone) -> PlannerConfig {
        let max_delay = max_delay.clamp(Duration::ZERO, PlannerConfig::LONGEST_DELAY);
        PlannerConfig {
            max_delay,
            longest_delay: max_delay,
            zone,
            rates: Rates::default(),
            objective: Objective::Money,
        }
    }

    /// The same, but looking far enough ahead for jobs whose own [`max_delay`](crate::Job::max_delay) is this long.
    pub fn allowing(self, delay: Duration) -> PlannerConfig {
        PlannerConfig { longest_delay: delay.clamp(self.max_delay, PlannerConfig::LONGEST_DELAY), ..self }
    }

    /// The same, for a site that pays these rates and not the bare market price.
    pub fn paying(self, rates: Rates) -> PlannerConfig {
        PlannerConfig { rates, ..self }
    }

    /// The same, with another goal than the bill.
    pub fn minimising(self, objective: Objective) -> PlannerConfig {
        PlannerConfig { objective, ..self }
    }

    fn hours_ahead(&self) -> usize {
        self.longest_delay.as_hours().ceil() as usize + HOURS_PAST_DELAY
    }

    fn kind_of(&self, hour: Time) -> HourKind {
        let local = self.zone.to_datetime(hour.timestamp());
        let weekend = matches!(local.weekday(), Weekday::Saturday | Weekday::Sunday);
        local.hour() as usize + if weekend { 24 } else { 0 }
    }
}

/// A change in whether a job is held.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Hold,
    Release,
}

#[derive(Debug)]
struct Tracked {
    traits: Traits,
    footprint: Footprint,
    samples: Samples,
    max_delay: Duration,
    /// Set while the job is held.
    release: Option<Time>,
    /// Set once it runs.
    started: Option<Time>,
}

impl Tracked {
    /// In hours. One overlap sets a month's peak, so that is planned with a job's longest likely run.
    fn long_run(&self) -> f64 {
        self.samples.into_iter().fold(0.0, f64::max)
    }

    fn running_watts(&self) -> f64 {
        self.started.map_or(0.0, |_| self.footprint.watts)
    }

    fn watt_hours(&self) -> f64 {
        self.footprint.watts * self.samples.iter().sum::<f64>() / SAMPLES as f64
    }
}

#[derive(Debug)]
pub(crate) struct Planner {
    config: PlannerConfig,
    prices: PublishedPrices,
    /// In grams for each kWh.
    carbon: PublishedPrices,
    run_times: RunTimes,
    /// The start of the hour that `outlook` and `loads` were made for.
    hour: Time,
    /// Absent while no price is known, and then nothing is held.
    outlook: Option<Outlook>,
    /// One for each pool.
    loads: Vec<Load>,
    /// Present if the tariff charges for it.
    demand: Option<Demand>,
    /// Submitted since the last pass.
    arrivals: BTreeMap<Rank, Tracked>,
    waiting: BTreeMap<Rank, Tracked>,
    placed: BTreeMap<Rank, Tracked>,
    /// The releases that are planned before the next full hour.
    releases: BTreeSet<(Time, Rank)>,
}

impl Planner {
    /// `most_watts` is what jobs add to the site's draw when they fill it.
    pub(crate) fn new(config: PlannerConfig, pool_count: usize, most_watts: f64, now: Time) -> Planner {
        Planner {
            demand: (config.rates.demand_charge > 0.0 && config.objective != Objective::Carbon)
                .then(|| Demand::new(&config.rates, &config.zone, most_watts, config.hours_ahead(), now)),
            prices: PublishedPrices::default(),
            carbon: PublishedPrices::default(),
            run_times: RunTimes::default(),
            // An hour back, so that the first pass makes a plan.
            hour: now.floor(Duration::HOUR) - Duration::HOUR,
            outlook: None,
            loads: vec![Load::new(config.hours_ahead()); pool_count],
            arrivals: BTreeMap::new(),
            waiting: BTreeMap::new(),
            placed: BTreeMap::new(),
            releases: BTreeSet::new(),
            config,
        }
    }

    pub(crate) fn on_prices(&mut self, intervals: &[PriceInterval]) {
        self.prices.extend(intervals);
    }

    pub(crate) fn on_carbon(&mut self, intervals: &[PriceInterval]) {
        self.carbon.extend(intervals);
    }

    pub(crate) fn on_submit(
        &mut self,
        rank: Rank,
        user: UserId,
        limit: Option<Duration>,
        max_delay: Option<Duration>,
        footprint: Footprint,
    ) {
        let traits =
            Traits { user, limit: limit.map(|limit| limit.max(Duration::SECOND)), share: footprint.share };
        let samples = self.run_times.sample(&traits);
        let max_delay = max_delay.unwrap_or(self.config.max_delay).min(self.config.longest_delay);
        self.arrivals
            .insert(rank, Tracked { traits, footprint, samples, max_delay, release: None, started: None });
    }

    /// The job has its nodes, and can no longer be held.
    pub(crate) fn on_placed(&mut self, rank: Rank) {
        let job = self.waiting.remove_entry(&rank).or_else(|| self.arrivals.remove_entry(&rank));
        self.placed.extend(job);
    }

    /// The job has been evicted whole. A run that was cut short says nothing about run times.
    pub(crate) fn on_evicted(&mut self, rank: Rank) {
        if let Some(job) = self.placed.remove(&rank) {
            self.note_draw(None, -job.running_watts());
            self.waiting.insert(rank, Tracked { started: None, ..job });
        }
    }

    pub(crate) fn on_start(&mut self, now: Time, rank: Rank) {
        let Some(job) = self.placed.get_mut(&rank) else { return };
        let added = job.footprint.watts - job.running_watts();
        job.started = Some(now);
        self.note_draw(Some(now), added);
    }

    /// Without `now`, the change is as of the last pass.
    fn note_draw(&mut self, now: Option<Time>, watts: f64) {
        if let Some(demand) = &mut self.demand {
            now.into_iter().for_each(|now| demand.measure_until(now));
            demand.change(watts);
        }
    }

    pub(crate) fn on_end(&mut self, now: Time, rank: Rank) {
        let job = [&mut self.placed, &mut self.waiting, &mut self.arrivals]
            .into_iter()
            .find_map(|jobs| jobs.remove(&rank));
        self.note_draw(Some(now), -job.as_ref().map_or(0.0, Tracked::running_watts));
        match job {
            Some(Tracked { traits, started: Some(start), .. }) => self.run_times.record(traits, now - start),
            Some(Tracked { release: Some(release), .. }) => drop(self.releases.remove(&(release, rank))),
            _ => {}
        }
    }

    pub(crate) fn planned_release(&self, rank: Rank) -> Option<Time> {
        self.waiting.get(&rank)?.release
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        self.releases.first().map_or(self.hour + Duration::HOUR, |&(release, _)| release)
    }

    /// Decides on each new job, and on each clock hour on all waiting jobs, in queue order.
    pub(crate) fn decide(&mut self, now: Time) -> Vec<(JobId, Verdict)> {
        let mut verdicts = Vec::new();
        self.note_draw(Some(now), 0.0);
        if now >= self.hour + Duration::HOUR {
            self.begin_hour(now);
            let mut waiting = mem::take(&mut self.waiting);
            verdicts.extend(waiting.iter_mut().filter_map(|(&rank, job)| self.plan(now, rank, job)));
            self.waiting = waiting;
        }
        while let Some(&(_, rank)) = self.releases.first().filter(|&&(release, _)| release <= now) {
            self.releases.pop_first();
            self.waiting.entry(rank).and_modify(|job| job.release = None);
            verdicts.push((rank.id, Verdict::Release));
        }
        while let Some((rank, mut job)) = self.arrivals.pop_first() {
            let Footprint { pool, share, .. } = job.footprint;
            self.loads[pool].note_arrival(
                (now - self.hour).as_hours(),
                share,
                &job.samples,
                job.watt_hours(),
            );
            verdicts.extend(self.plan(now, rank, &mut job));
            self.waiting.insert(rank, job);
        }
        verdicts
    }

    fn begin_hour(&mut self, now: Time) {
        let ended = self.config.kind_of(self.hour);
        self.hour = now.floor(Duration::HOUR);
        self.outlook = self.look_out(now);
        self.demand.iter_mut().for_each(Demand::forget_plans);
        self.releases.clear();
        let hours = (0..self.config.hours_ahead()).map(|ahead| self.hour + Duration::HOUR * ahead as i64);
        let coming: Vec<HourKind> = hours.map(|hour| self.config.kind_of(hour)).collect();
        self.loads.iter_mut().for_each(|load| load.begin_hour(ended, &coming));

        for job in self.placed.values() {
            let age = (self.hour - job.started.unwrap_or(now)).as_hours();
            let left = job.samples.iter().map(|run| run - age).filter(|&left| left > 0.0);
            // A job that has outlived its samples takes half of what its limit leaves or, without
            // a limit, as long again.
            let overdue = job.traits.limit.map_or(age, |limit| (limit.as_hours() - age).max(0.0) / 2.0);
            let overdue = left.clone().next().is_none().then_some(overdue);
            self.demand.iter_mut().for_each(|demand| {
                demand.book(0.0, (job.long_run() - age).max(overdue.unwrap_or(0.0)), job.footprint.watts)
            });
            self.loads[job.footprint.pool].book(0.0, left.chain(overdue), job.footprint.share);
        }
    }

    /// What a MWh counts for in each coming step, if that is known and can differ between them.
    fn look_out(&self, now: Time) -> Option<Outlook> {
        let (PlannerConfig { rates, zone, objective, .. }, hours) = (&self.config, self.config.hours_ahead());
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
            Objective::Money => money().filter(|_| rates.rewards_shifting()),
            Objective::Carbon => carbon(),
            // A gram for each kWh is a thousandth of a tonne for each MWh.
            Objective::Both { per_tonne } => {
                Some(money()?.plus(&carbon().unwrap_or(Outlook::free(hours)), per_tonne / 1000.0))
            }
        }
    }

    /// Picks the job's start, and books its load so that later jobs see it.
    fn plan(&mut self, now: Time, rank: Rank, job: &mut Tracked) -> Option<(JobId, Verdict)> {
        let (hour, max_delay, load) = (self.hour, job.max_delay, &mut self.loads[job.footprint.pool]);
        let later = (self.outlook.as_ref()).and_then(|outlook| {
            Choice { now, hour, max_delay, outlook, load, demand: self.demand.as_ref() }
                .later_start(job, rank.submitted)
        });
        let weight = if later.is_some() { HELD_WEIGHT } else { 1.0 };
        let start = (later.unwrap_or(now) - hour).as_hours();
        self.demand.iter_mut().for_each(|demand| demand.book(start, job.long_run(), job.footprint.watts));
        load.book(start, job.samples.into_iter(), weight * job.footprint.share);

        let release = later.map(|start| start - job.footprint.boot);
        self.releases.extend(
            release.filter(|&release| release < hour + Duration::HOUR).map(|release| (release, rank)),
        );
        match (mem::replace(&mut job.release, release), release) {
            (None, Some(_)) => Some((rank.id, Verdict::Hold)),
            (Some(_), None) => Some((rank.id, Verdict::Release)),
            _ => None,
        }
    }
}
