//! The event loop: one policy, until its last job has finished.

mod arrivals;
mod events;
mod fitting;
mod losses;
mod meter;
mod run;
mod samples;
mod steered_site;
mod throttling;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use ebbtide_core::{Allocation, Decision, Job, JobId, NodeRange, Objective, Scheduler};
use ebbtide_energy::{Bookkeeper, Duration, Money, Reading, Speed, Sums, Time};
use ebbtide_formats::{Error, Placement, Policy};
use ebbtide_sim::LONGEST_REPLAY_YEARS;
use ebbtide_sim::market::Publisher;

use crate::scenario::{Role, Scenario};
use arrivals::Arrivals;
use events::{Events, Standing};
use meter::Meter;
use steered_site::SteeredSite;

pub use events::EventOutcome;
pub use losses::{Losses, MachineTime};
pub use run::{Interruption, JobOutcome, Pass, Run};
pub use samples::{Held, Sample, Samples};

pub(crate) struct Simulation<'a> {
    scenario: &'a Scenario,
    policy: Policy,
    placement: Placement,
    scheduler: Scheduler,
    /// Absent under the textbook method, whose scheduler has the planner in it.
    steered: Option<SteeredSite<'a>>,
    arrivals: Arrivals<'a>,
    meter: Meter<'a>,
    books: Bookkeeper<'a>,
    samples: Samples,
    publisher: Option<Publisher<'a>>,
    /// When the planner is next told of carbon and of the rest of the meter.
    conditions_due: Time,
    start: Time,
    now: Time,
    /// Whether room has been freed since the pass at `now`.
    is_due_again: bool,
    unfinished: usize,
    /// The end of a run that was evicted or paused stays here until it is the first.
    ends: BinaryHeap<Reverse<(Time, usize)>>,
    boots: BinaryHeap<Reverse<(Time, NodeRange)>>,
    /// In all, and in the period.
    boots_by_node: [Vec<u32>; 2],
    /// The jobs that have their nodes and do not work, each with when it will.
    paused: BTreeMap<usize, Time>,
    /// The same by time. A pause that an eviction has ended stays here.
    resumptions: BinaryHeap<Reverse<(Time, usize)>>,
    /// Those of them that have been paused.
    stalled: BTreeSet<usize>,
    /// Of the running jobs that have been given one.
    speeds: BTreeMap<usize, Speed>,
    losses: Losses,
    events: Events<'a>,
    /// What the running jobs hold. It is counted only where there are events.
    held: MachineTime,
    /// The last instant with several passes for an event, and how many it has had.
    corrections: (Time, u32),
    /// Up to when all is booked.
    booked: Time,
    /// For each job, while it runs.
    allocations: Vec<Option<Allocation>>,
    outcomes: Vec<JobOutcome>,
    interruptions: Vec<Interruption>,
}

impl<'a> Simulation<'a> {
    pub(crate) fn new(
        scenario: &'a Scenario,
        policy: Policy,
        placement: Placement,
    ) -> Simulation<'a> {
        let Scenario {
            workload,
            site,
            settings,
            zone,
            pricing,
            ..
        } = scenario;
        let start = scenario.start();
        let jobs = workload.jobs();
        let config = settings.stages(policy, placement).config(Some(site));
        let (steered, mut scheduler) = if scenario.method.is_textbook() {
            (None, Scheduler::new(&site.cluster, config, start))
        } else {
            let (steered, scheduler) = SteeredSite::new(scenario, config);
            (Some(steered), scheduler)
        };
        for node in site.kept_on().nodes() {
            scheduler.keep_on(start, node, true);
        }
        let market = pricing.as_ref().and_then(|pricing| pricing.market.as_ref());
        let has_conditions = settings.objective != Objective::Money || !site.files.is_empty();
        let as_logged = jobs.iter().map(|job| JobOutcome {
            joined: job.submit,
            start: job.start,
            nodes: job.nodes.unwrap_or(1),
            ..JobOutcome::default()
        });
        Simulation {
            scenario,
            policy,
            placement,
            scheduler,
            steered,
            arrivals: Arrivals::new(scenario),
            meter: Meter::new(&site.cluster),
            books: scenario.open_books(),
            samples: Samples::new(scenario),
            publisher: (market.filter(|_| policy.follows_prices()))
                .map(|market| Publisher::new(market, zone, settings.publication, start)),
            conditions_due: if has_conditions && policy.plans() {
                start
            } else {
                Time::NEVER
            },
            start,
            now: start,
            is_due_again: false,
            unfinished: jobs
                .iter()
                .filter(|job| scenario.role_of(job) != Role::Outside)
                .count(),
            interruptions: Vec::new(),
            ends: BinaryHeap::new(),
            boots: BinaryHeap::new(),
            boots_by_node: [(); 2].map(|()| vec![0; site.cluster.node_count() as usize]),
            paused: BTreeMap::new(),
            resumptions: BinaryHeap::new(),
            stalled: BTreeSet::new(),
            speeds: BTreeMap::new(),
            losses: Losses::default(),
            events: Events::new(scenario),
            held: MachineTime::default(),
            corrections: (start, 0),
            booked: start,
            allocations: vec![None; jobs.len()],
            outcomes: as_logged.collect(),
        }
    }

    pub(crate) fn run(mut self, watch: &dyn Fn(&Pass)) -> Result<Run, Error> {
        let mut decisions = Vec::new();
        let mut end = self.now;
        let mut unfinished = self.unfinished;
        let mut until_the_end = None;
        while let Some(now) = self.next_pass(&mut decisions)? {
            if std::mem::replace(&mut unfinished, self.unfinished) > self.unfinished {
                end = now;
                let is_early = self.unfinished == 0 && now < self.scenario.period.span.end;
                until_the_end = is_early.then(|| self.books.clone().close().total());
            }
            watch(&Pass {
                policy: self.policy,
                now,
                decisions: &decisions,
                scheduler: &self.scheduler,
            });
            if !decisions.is_empty() {
                self.look_at_the_meter_again();
            }
            for decision in decisions.drain(..) {
                self.carry_out(decision);
            }
        }
        let [all_boots_by_node, boots_by_node] = self.boots_by_node;
        let ledger = self.books.close();
        Ok(Run {
            policy: self.policy,
            placement: self.placement,
            jobs: self.outcomes,
            end,
            boots_by_node,
            all_boots_by_node,
            total: until_the_end.unwrap_or_else(|| ledger.total()),
            ledger,
            sums: Sums::default(),
            put_off: Money::ZERO,
            interruptions: self.interruptions,
            losses: self.losses,
            events: self.events.close(),
            samples: self.samples,
        })
    }

    /// Goes on to the next event, and appends what is decided then. `None` once the run is over.
    fn next_pass(&mut self, decisions: &mut Vec<Decision>) -> Result<Option<Time>, Error> {
        let period = &self.scenario.period;
        if self.unfinished == 0 && (period.is_whole || self.now >= period.span.end) {
            return Ok(None);
        }
        if !std::mem::take(&mut self.is_due_again) {
            self.now = self.next_event();
        }
        let now = self.now;
        if now - self.start > Duration::DAY * 366 * LONGEST_REPLAY_YEARS {
            let cause = format!(
                "on this cluster its replay would last over the limit of {LONGEST_REPLAY_YEARS} years"
            );
            return Err(Error::in_file(&self.scenario.workload.log.file, cause));
        }
        self.book_until(now)?;
        self.report_ends(now);
        self.publish(now);
        self.follow_events(now);
        while let Some((index, joined)) = self.arrivals.take(now) {
            self.outcomes[index].joined = joined;
            let job = self.request(index, joined);
            match &mut self.steered {
                Some(steered) => steered.arrive(now, index, joined, job),
                None => (self.scheduler.submit(now, &job))
                    .expect("the workload keeps only jobs that are accepted"),
            }
        }
        if let Some(steered) = &mut self.steered {
            steered.review(now, &mut self.scheduler, decisions);
        }
        self.scheduler.pass(now, decisions);
        Ok(Some(now))
    }

    fn next_event(&mut self) -> Time {
        while self
            .ends
            .peek()
            .is_some_and(|&Reverse((end, index))| !self.ends_at(index, end))
        {
            self.ends.pop();
        }
        let events = [
            self.arrivals.next_submission(),
            self.ends.peek().map(|&Reverse((time, _))| time),
            self.boots.peek().map(|&Reverse((time, _))| time),
            self.resumptions.peek().map(|&Reverse((time, _))| time),
            self.publisher.as_ref().map(Publisher::next_publication),
            self.steered.as_ref().and_then(SteeredSite::next_event),
            self.scheduler.next_wake_up(),
            self.events.next_announcement(),
            (self.unfinished == 0).then_some(self.scenario.period.span.end),
        ];
        let first = events.into_iter().fold(Time::NEVER, |first, event| {
            first.min(event.unwrap_or(Time::NEVER))
        });
        first.max(self.now)
    }

    fn book_until(&mut self, now: Time) -> Result<(), Error> {
        let scenario = self.scenario;
        let until = match scenario.begins_with_the_period() {
            true => now.min(scenario.period.span.end),
            false => now,
        };
        let queue =
            (self.steered.as_ref()).map_or_else(|| self.scheduler.queue_depth(), |own| own.depth);
        let reading = Reading {
            held_jobs: queue.held as f64,
            waiting_jobs: queue.waiting as f64,
            ..self.meter.reading
        };
        let span = std::mem::replace(&mut self.booked, now)..now;
        if !self.stalled.is_empty() || !self.speeds.is_empty() {
            self.losses.advance(span.clone(), &scenario.period);
        }
        let standing = Standing {
            reading: &reading,
            held: self.held,
            stalled: self.losses.stalled,
        };
        self.events.advance(span, standing);
        self.samples.take_until(now, &self.scheduler);
        self.books.advance(until, &reading).map_err(|uncovered| {
            scenario.ran_out(uncovered, &format!("the replay of {}", self.policy), now)
        })
    }

    /// What the planner is told of a job.
    fn request(&self, index: usize, joined: Time) -> Job {
        let Scenario {
            workload, settings, ..
        } = self.scenario;
        let logged = &workload.jobs()[index];
        let mut job = workload.request(index, logged);
        if self.scenario.keeps_its_time(logged) {
            job.least_speed = Some(Speed::FULL);
        }
        if self.scenario.keeps_its_time(logged) || self.scenario.role_of(logged) == Role::Background
        {
            job.max_delay = Some(Duration::ZERO);
        } else if joined > logged.submit {
            // The jobs that it follows have used some of its delay.
            job.max_delay =
                Some((settings.max_delay - (joined - logged.submit)).max(Duration::ZERO));
        }
        job
    }

    fn ends_at(&self, index: usize, time: Time) -> bool {
        self.allocations[index].is_some()
            && self.outcomes[index].end(&self.scenario.workload.jobs()[index]) == time
    }

    /// Puts a job with a place on the meter, or takes it off.
    fn set_working(&mut self, index: usize, works: bool) {
        let job = &self.scenario.workload.jobs()[index];
        let place = self.allocations[index].as_ref();
        self.meter.run(place.expect("it is running"), job, works);
        self.apply_speed(index, if works { 1.0 } else { -1.0 });
        if let Some(steered) = self.steered.as_mut().filter(|_| works) {
            steered.on_working(index, self.outcomes[index].start);
        }
    }

    fn work_from(&mut self, time: Time, index: usize) {
        self.paused.insert(index, time);
        self.resumptions.push(Reverse((time, index)));
    }

    fn stop(&mut self, index: usize) {
        match self.paused.remove(&index) {
            Some(_) => self.stall(index, false),
            None => self.set_working(index, false),
        }
        self.speeds.remove(&index);
        self.count_held(index, -1.0);
        self.allocations[index] = None;
    }

    fn size_of(&self, index: usize) -> MachineTime {
        let place = self.allocations[index].as_ref().expect("it is running");
        self.meter
            .size_of(place, &self.scenario.workload.jobs()[index])
    }

    fn count_held(&mut self, index: usize, sign: f64) {
        if !self.scenario.settings.events.is_empty() {
            self.held = self.held + self.size_of(index) * sign;
        }
    }

    /// Of pauses, runs and boots.
    fn report_ends(&mut self, now: Time) {
        while let Some(index) = take_due(&mut self.resumptions, now) {
            if self.paused.get(&index) == Some(&now) {
                self.resume(index);
            }
        }
        while let Some(index) = take_due(&mut self.ends, now) {
            if self.ends_at(index, now) {
                self.stop(index);
                self.unfinished -= 1;
                self.scheduler
                    .end(now, JobId(index as u64))
                    .expect("the scheduler started it");
                self.arrivals.on_end(&self.scenario.workload.jobs()[index]);
                if let Some(steered) = &mut self.steered {
                    steered.on_end(now, index, &mut self.scheduler);
                }
            }
        }
        while let Some(nodes) = take_due(&mut self.boots, now) {
            self.scheduler.booted(now, nodes);
        }
    }

    fn publish(&mut self, now: Time) {
        let mut gate = self
            .steered
            .as_mut()
            .and_then(|steered| steered.gate.as_mut());
        if let Some(publisher) = self
            .publisher
            .as_mut()
            .filter(|own| own.next_publication() == now)
        {
            let prices = publisher.publish(now);
            self.scheduler.publish_prices(&prices);
            gate.iter_mut()
                .for_each(|gate| gate.publish_prices(&prices));
        }
        if now >= self.conditions_due {
            self.conditions_due = now.floor(Duration::HOUR) + Duration::HOUR;
            let Scenario { site, carbon, .. } = self.scenario;
            let mut conditions = site.premises.known_at(&site.rates, now);
            if let Some(carbon) = carbon {
                conditions.carbon = carbon.known_at(now, self.start);
            }
            self.scheduler.publish_conditions(now, &conditions);
            gate.iter_mut()
                .for_each(|gate| gate.publish_conditions(now, &conditions));
        }
    }

    fn start_job(&mut self, index: usize, allocation: Allocation) {
        let job = &self.scenario.workload.jobs()[index];
        let mut start = self.now;
        if let Some(steered) = &mut self.steered {
            steered.on_placed(index);
            start = match self.scenario.role_of(job) {
                Role::Background => start - (self.start - job.start),
                _ => start + steered.lag(start, index),
            };
        }
        let outcome = &mut self.outcomes[index];
        *outcome = JobOutcome {
            start,
            nodes: allocation.node_count(),
            pauses: 0,
            set_back: Duration::ZERO,
            was_slowed: false,
            slowed_by: Duration::ZERO,
            ..*outcome
        };
        self.ends.push(Reverse((outcome.end(job), index)));
        self.allocations[index] = Some(allocation);
        self.count_held(index, 1.0);
        match start > self.now {
            true => self.work_from(start, index),
            false => self.set_working(index, true),
        }
    }

    fn carry_out(&mut self, decision: Decision) {
        let workload = &self.scenario.workload;
        let now = self.now;
        match decision {
            Decision::Start {
                job, allocation, ..
            } => self.start_job(job.0 as usize, allocation),
            Decision::Pause { job, until, cost } => self.pause(job.0 as usize, until, cost),
            Decision::SetSpeed { job, speed } => self.set_speed(job.0 as usize, speed),
            // No logged job is elastic, so each is evicted whole.
            Decision::Evict {
                job: id,
                allocation,
                cause,
                ..
            } => {
                let job = id.0 as usize;
                let JobOutcome { start, nodes, .. } = self.outcomes[id.0 as usize];
                let watts = self.meter.watts_of(&allocation, &workload.jobs()[job]);
                let resumed = self.paused.get(&job).copied().unwrap_or(now);
                let worked = resumed - self.outcomes[job].effective_start();
                let energy = self
                    .scenario
                    .tariff()
                    .metered(watts, now - worked.max(Duration::ZERO)..now);
                self.interruptions.push(Interruption {
                    job,
                    start,
                    end: now,
                    nodes,
                    cause,
                    energy,
                });
                self.stop(job);
                self.is_due_again = true;
                self.scheduler
                    .stopped(now, id)
                    .expect("the scheduler evicted it");
            }
            Decision::Hold(JobId(id)) => self.outcomes[id as usize].was_held = true,
            Decision::Release(_) => {}
            Decision::PowerOn(nodes) => {
                self.meter.switch(nodes, true);
                let [all, in_period] = &mut self.boots_by_node;
                let is_in_period = self.scenario.period.contains(now);
                for node in nodes.indices() {
                    all[node] += 1;
                    in_period[node] += u32::from(is_in_period);
                }
                self.boots
                    .push(Reverse((now + self.meter.group_of(nodes).boot, nodes)));
            }
            Decision::PowerOff(nodes) => self.meter.switch(nodes, false),
        }
    }
}

impl Scenario {
    /// Whether the job has not opted in, and so is never held, paused or slowed.
    fn keeps_its_time(&self, job: &ebbtide_formats::LoggedJob) -> bool {
        !self.settings.opt_in.includes(job, &self.workload.log)
    }
}

fn take_due<T: Ord>(events: &mut BinaryHeap<Reverse<(Time, T)>>, now: Time) -> Option<T> {
    events.peek().filter(|Reverse((time, _))| *time == now)?;
    events.pop().map(|Reverse((_, event))| event)
}
