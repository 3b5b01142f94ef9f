//! The event loop: one policy, from the first submission until its last job has finished.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use ebbtide_core::{
    Allocation, Cluster, Decision, Eviction, JobId, NodeRange, Objective, Scheduler,
};
use ebbtide_energy::{Bookkeeper, Duration, Energy, Ledger, Reading, Time};
use ebbtide_formats::{Error, LoggedJob, Placement, Policy};
use ebbtide_sim::LONGEST_REPLAY_YEARS;
use ebbtide_sim::market::Publisher;
use ebbtide_sim::requests::tasks_of;

use crate::meter::Meter;
use crate::{Carbon, Pricing, Samples, Scenario};

/// What one policy did.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// The policy.
    pub policy: Policy,
    /// The placement that it ran with.
    pub placement: Placement,
    /// One for each job of the workload, in the same order.
    pub jobs: Vec<JobOutcome>,
    /// When the last job finished.
    pub end: Time,
    /// For each node, how many times it was switched on.
    pub boots_by_node: Vec<u32>,
    /// What it used and cost.
    pub ledger: Ledger,
    /// The runs that an eviction cut short, in the order of their ends.
    pub interruptions: Vec<Interruption>,
    /// How its queues and its GPUs stood over time.
    pub samples: Samples,
}

impl Run {
    /// How many times any node was switched on.
    pub fn boots(&self) -> u64 {
        self.boots_by_node.iter().copied().map(u64::from).sum()
    }

    /// How many jobs the planner held at some time.
    pub fn held_jobs(&self) -> u64 {
        self.jobs.iter().filter(|job| job.was_held).count() as u64
    }

    /// How many it paused.
    pub fn paused_jobs(&self) -> u64 {
        self.jobs.iter().filter(|job| job.pauses > 0).count() as u64
    }
}

/// What became of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobOutcome {
    /// When it began the run that finished.
    pub start: Time,
    /// On how many nodes.
    pub nodes: u32,
    /// Whether the planner ever held it.
    pub was_held: bool,
    /// How often it paused that run.
    pub pauses: u32,
    /// What those pauses lasted and cost together.
    pub set_back: Duration,
}

impl JobOutcome {
    /// When `job`, whose outcome this is, ended.
    pub fn end(&self, job: &LoggedJob) -> Time {
        self.effective_start() + job.run_on(self.nodes)
    }

    /// The start that would have given the same end without pauses. Waits go by this.
    pub fn effective_start(&self) -> Time {
        self.start + self.set_back
    }
}

/// A run that was evicted. Its job starts again from the beginning, so all its work is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interruption {
    /// The job's position in the workload.
    pub job: usize,
    /// When the run began.
    pub start: Time,
    /// When it was evicted.
    pub end: Time,
    /// On how many nodes it ran.
    pub nodes: u32,
    /// Why it was evicted.
    pub cause: Eviction,
    /// What it added to the idle draw of its nodes, for its cores and its GPUs.
    pub energy: Energy,
}

/// One pass of a run, for whoever watches it.
pub struct Pass<'a> {
    /// The policy that runs.
    pub policy: Policy,
    /// The instant of the pass.
    pub now: Time,
    /// What the pass decided. A job's id is its position in the workload.
    pub decisions: &'a [Decision],
    /// The scheduler after the pass.
    pub scheduler: &'a Scheduler,
}

pub(crate) struct Simulation<'a> {
    scenario: &'a Scenario,
    policy: Policy,
    placement: Placement,
    scheduler: Scheduler,
    meter: Meter<'a>,
    publisher: Option<Publisher<'a>>,
    /// Set if the planner is told of carbon.
    carbon_known_until: Option<Time>,
    submitted: usize,
    finished: usize,
    busy_millicores: u64,
    /// The end of a run that was evicted or paused stays here until it is the first.
    ends: BinaryHeap<Reverse<(Time, usize)>>,
    boots: BinaryHeap<Reverse<(Time, NodeRange)>>,
    boots_by_node: Vec<u32>,
    /// The jobs that are paused, each with when it goes on.
    paused: BTreeMap<usize, Time>,
    /// The same by time. A pause that an eviction has ended stays here.
    resumptions: BinaryHeap<Reverse<(Time, usize)>>,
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
        let cluster: &Cluster = &site.cluster;
        let config = settings.stages(policy, placement).config(Some(site));
        let market = if policy.follows_prices() {
            pricing.as_ref().and_then(|pricing| pricing.market.as_ref())
        } else {
            None
        };
        Simulation {
            scenario,
            policy,
            placement,
            scheduler: Scheduler::new(cluster, config, workload.start()),
            meter: Meter::new(cluster),
            publisher: market
                .map(|market| Publisher::new(market, zone, settings.publication, workload.start())),
            carbon_known_until: match &scenario.carbon {
                Some(carbon)
                    if policy == Policy::Planner && settings.objective != Objective::Money =>
                {
                    Some(carbon.history_from(workload.start()))
                }
                _ => None,
            },
            submitted: 0,
            finished: 0,
            busy_millicores: 0,
            interruptions: Vec::new(),
            ends: BinaryHeap::new(),
            boots: BinaryHeap::new(),
            boots_by_node: vec![0; cluster.node_count() as usize],
            paused: BTreeMap::new(),
            resumptions: BinaryHeap::new(),
            allocations: vec![None; workload.jobs().len()],
            outcomes: vec![JobOutcome::default(); workload.jobs().len()],
        }
    }

    pub(crate) fn run(mut self, watch: &dyn Fn(&Pass)) -> Result<Run, Error> {
        let Scenario {
            workload,
            pricing,
            site,
            carbon,
            ..
        } = self.scenario;
        let start = workload.start();
        let tariff = pricing.as_ref().map(Pricing::tariff);
        let mut books = Bookkeeper::new(
            tariff,
            &site.rates,
            carbon.as_ref().map(Carbon::intensity),
            start,
        );
        let mut now = start;
        let mut decisions = Vec::new();
        let mut samples = Samples::new(self.scenario);
        let mut evicted = false;
        while self.finished < workload.jobs().len() {
            // Evicted tasks stop at once, and what waited for them starts in another pass at the
            // same instant.
            now = if evicted { now } else { self.next_event() };
            if now - start > Duration::DAY * 366 * LONGEST_REPLAY_YEARS {
                let cause = format!(
                    "on this cluster its replay would last over the limit of {LONGEST_REPLAY_YEARS} years"
                );
                return Err(Error::in_file(&workload.log.file, cause));
            }
            let queue = self.scheduler.queue_depth();
            let reading = Reading {
                busy_cores: self.busy_millicores as f64 / 1000.0,
                held_jobs: queue.held as f64,
                waiting_jobs: queue.waiting as f64,
                ..self.meter.reading
            };
            books.advance(now, &reading).map_err(|uncovered| {
                self.scenario
                    .ran_out(uncovered, &format!("the replay of {}", self.policy), now)
            })?;
            samples.take_until(now, &self.scheduler);
            self.report_events(now);
            self.scheduler.pass(now, &mut decisions);
            watch(&Pass {
                policy: self.policy,
                now,
                decisions: &decisions,
                scheduler: &self.scheduler,
            });
            let earlier = self.interruptions.len();
            decisions
                .drain(..)
                .for_each(|decision| self.carry_out(now, decision));
            evicted = self.interruptions.len() > earlier;
        }
        let Simulation {
            policy,
            placement,
            outcomes,
            boots_by_node,
            interruptions,
            ..
        } = self;
        Ok(Run {
            policy,
            placement,
            jobs: outcomes,
            end: now,
            boots_by_node,
            ledger: books.close(),
            interruptions,
            samples,
        })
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
            self.scenario
                .workload
                .jobs()
                .get(self.submitted)
                .map(|job| job.submit),
            self.ends.peek().map(|&Reverse((time, _))| time),
            self.boots.peek().map(|&Reverse((time, _))| time),
            self.resumptions.peek().map(|&Reverse((time, _))| time),
            self.publisher.as_ref().map(Publisher::next_publication),
            self.scheduler.next_wake_up(),
        ];
        events.into_iter().fold(Time::NEVER, |first, event| {
            first.min(event.unwrap_or(Time::NEVER))
        })
    }

    fn ends_at(&self, index: usize, time: Time) -> bool {
        self.allocations[index].is_some()
            && self.outcomes[index].end(&self.scenario.workload.jobs()[index]) == time
    }

    /// Puts a job with a place on the meter, or takes it off.
    fn set_working(&mut self, index: usize, works: bool) {
        let job = &self.scenario.workload.jobs()[index];
        let place = self.allocations[index].as_ref();
        self.meter
            .run(place.expect("it is running"), &tasks_of(job).request, works);
        let busy = self.busy_millicores;
        self.busy_millicores = if works {
            busy + job.millicores()
        } else {
            busy - job.millicores()
        };
    }

    fn stop(&mut self, index: usize) {
        if self.paused.remove(&index).is_none() {
            self.set_working(index, false);
        }
        self.allocations[index] = None;
    }

    fn report_events(&mut self, now: Time) {
        let workload = &self.scenario.workload;
        while let Some(&Reverse((_, index))) = self
            .resumptions
            .peek()
            .filter(|Reverse((time, _))| *time == now)
        {
            self.resumptions.pop();
            if self.paused.get(&index) == Some(&now) {
                self.paused.remove(&index);
                self.set_working(index, true);
            }
        }
        while let Some(&Reverse((_, index))) =
            self.ends.peek().filter(|Reverse((time, _))| *time == now)
        {
            self.ends.pop();
            if self.ends_at(index, now) {
                self.stop(index);
                self.finished += 1;
                self.scheduler
                    .end(now, JobId(index as u64))
                    .expect("the scheduler started it");
            }
        }
        while let Some(&Reverse((_, nodes))) =
            self.boots.peek().filter(|Reverse((time, _))| *time == now)
        {
            self.boots.pop();
            self.scheduler.booted(now, nodes);
        }
        if let Some(publisher) = self
            .publisher
            .as_mut()
            .filter(|publisher| publisher.next_publication() == now)
        {
            self.scheduler.publish_prices(&publisher.publish(now));
        }
        if let Some((carbon, known_until)) = self
            .scenario
            .carbon
            .as_ref()
            .zip(self.carbon_known_until.as_mut())
        {
            self.scheduler
                .publish_carbon(&carbon.publish(known_until, now));
        }
        while let Some(job) = workload
            .jobs()
            .get(self.submitted)
            .filter(|job| job.submit == now)
        {
            let request = workload.request(self.submitted, job);
            self.scheduler
                .submit(now, &request)
                .expect("the workload keeps only jobs that are accepted");
            self.submitted += 1;
        }
    }

    fn carry_out(&mut self, now: Time, decision: Decision) {
        let workload = &self.scenario.workload;
        match decision {
            Decision::Start {
                job: JobId(id),
                allocation,
                ..
            } => {
                let index = id as usize;
                let job = &workload.jobs()[id as usize];
                let was_held = self.outcomes[index].was_held;
                let nodes = allocation.node_count();
                self.outcomes[index] = JobOutcome {
                    start: now,
                    nodes,
                    was_held,
                    ..JobOutcome::default()
                };
                self.ends
                    .push(Reverse((self.outcomes[index].end(job), index)));
                self.allocations[index] = Some(allocation);
                self.set_working(index, true);
            }
            Decision::Pause {
                job: JobId(id),
                until,
                cost,
            } => {
                let index = id as usize;
                let outcome = &mut self.outcomes[id as usize];
                outcome.pauses += 1;
                outcome.set_back = outcome.set_back + (until - now) + cost;
                self.ends
                    .push(Reverse((outcome.end(&workload.jobs()[index]), index)));
                self.paused.insert(index, until);
                self.resumptions.push(Reverse((until, index)));
                self.set_working(index, false);
            }
            // No logged job is elastic, so each is evicted whole.
            Decision::Evict {
                job: id,
                allocation,
                cause,
                ..
            } => {
                let job = id.0 as usize;
                let JobOutcome { start, nodes, .. } = self.outcomes[id.0 as usize];
                let watts = self
                    .meter
                    .watts_of(&allocation, &tasks_of(&workload.jobs()[job]).request);
                let resumed = self.paused.get(&job).copied().unwrap_or(now);
                let worked = resumed - self.outcomes[job].effective_start();
                let energy = self.scenario.site.rates.metered(watts) * worked.max(Duration::ZERO);
                self.interruptions.push(Interruption {
                    job,
                    start,
                    end: now,
                    nodes,
                    cause,
                    energy,
                });
                self.stop(job);
                self.scheduler
                    .stopped(now, id)
                    .expect("the scheduler evicted it");
            }
            Decision::Hold(JobId(id)) => self.outcomes[id as usize].was_held = true,
            Decision::Release(_) => {}
            Decision::PowerOn(nodes) => {
                self.meter.switch(nodes, true);
                self.boots_by_node[nodes.indices()]
                    .iter_mut()
                    .for_each(|boots| *boots += 1);
                self.boots
                    .push(Reverse((now + self.meter.group_of(nodes).boot, nodes)));
            }
            Decision::PowerOff(nodes) => self.meter.switch(nodes, false),
        }
    }
}
