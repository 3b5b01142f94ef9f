//! The event loop: one policy, from the first submission until its last job has finished.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_core::{
    Allocation, Cluster, Config, Decision, Duration, JobId, NodeRange, Placement, PlannerConfig, PowerPolicy,
    Scheduler, Time,
};
use ebbtide_formats::Error;

use crate::ledger::{Bookkeeper, NoPrice};
use crate::meter::Meter;
use crate::tariff::Publisher;
use crate::{Ledger, Policy, Scenario};

/// The longest that a replay may last, which bounds the size of its ledger.
pub(crate) const LONGEST_REPLAY_YEARS: i64 = 30;

/// What one policy did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Run {
    /// The policy.
    pub policy: Policy,
    /// The placement that it ran with.
    pub placement: Placement,
    /// One for each job of the workload, in the same order.
    pub jobs: Vec<JobOutcome>,
    /// When the last job finished.
    pub end: Time,
    /// How many times a node was switched on.
    pub boots: u64,
    /// What it used and cost.
    pub ledger: Ledger,
}

impl Run {
    /// How many jobs the planner held at some time.
    pub fn held_jobs(&self) -> u64 {
        self.jobs.iter().filter(|job| job.was_held).count() as u64
    }
}

/// What became of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobOutcome {
    /// When it began to run.
    pub start: Time,
    /// On how many nodes.
    pub nodes: u32,
    /// Whether the planner ever held it.
    pub was_held: bool,
}

/// One pass of a run, for whoever watches it.
#[non_exhaustive]
pub struct Step<'a> {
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
    submitted: usize,
    finished: usize,
    busy_cores: u64,
    ends: BinaryHeap<Reverse<(Time, usize)>>,
    boots: BinaryHeap<Reverse<(Time, NodeRange)>>,
    boot_count: u64,
    /// For each job, while it runs.
    allocations: Vec<Option<Allocation>>,
    outcomes: Vec<JobOutcome>,
}

impl<'a> Simulation<'a> {
    pub(crate) fn new(scenario: &'a Scenario, policy: Policy, placement: Placement) -> Simulation<'a> {
        let Scenario { workload, site, settings, zone, tariff, .. } = scenario;
        let cluster: &Cluster = &site.cluster;
        let mut config = Config::default();
        (config.placement, config.backfill) = (placement, settings.backfill);
        if policy != Policy::AlwaysOn {
            config.power = PowerPolicy::OffWhenIdle(site.idle_timeout);
        }
        let planned_tariff = tariff.as_ref().filter(|_| policy == Policy::Planner);
        config.planner = planned_tariff.map(|_| PlannerConfig::new(settings.max_delay, zone.clone()));
        Simulation {
            scenario,
            policy,
            placement,
            scheduler: Scheduler::new(cluster, config, workload.start()),
            meter: Meter::new(cluster),
            publisher: planned_tariff
                .map(|tariff| Publisher::new(tariff, zone, settings.publication, workload.start())),
            submitted: 0,
            finished: 0,
            busy_cores: 0,
            ends: BinaryHeap::new(),
            boots: BinaryHeap::new(),
            boot_count: 0,
            allocations: vec![None; workload.jobs().len()],
            outcomes: vec![JobOutcome::default(); workload.jobs().len()],
        }
    }

    pub(crate) fn run(mut self, watch: &impl Fn(&Step)) -> Result<Run, Error> {
        let Scenario { workload, tariff, .. } = self.scenario;
        let start = workload.start();
        let (mut books, mut now, mut decisions) =
            (Bookkeeper::new(tariff.as_ref(), start), start, Vec::new());
        while self.finished < workload.jobs().len() {
            now = self.next_event();
            if now - start > Duration::DAY * 366 * LONGEST_REPLAY_YEARS {
                let cause = format!(
                    "on this cluster its replay would last over the limit of {LONGEST_REPLAY_YEARS} years"
                );
                return Err(Error::in_file(&workload.log.file, cause));
            }
            if let (Err(NoPrice), Some(tariff)) =
                (books.advance(now, &self.meter, self.busy_cores, self.scheduler.queue_depth()), tariff)
            {
                return Err(self.scenario.not_covered(
                    tariff.series(),
                    &format!("the replay of {}", self.policy),
                    now,
                ));
            }
            self.report_events(now);
            self.scheduler.pass(now, &mut decisions);
            watch(&Step { policy: self.policy, now, decisions: &decisions, scheduler: &self.scheduler });
            decisions.drain(..).for_each(|decision| self.carry_out(now, decision));
        }
        let Simulation { policy, placement, outcomes, boot_count, .. } = self;
        Ok(Run { policy, placement, jobs: outcomes, end: now, boots: boot_count, ledger: books.close() })
    }

    fn next_event(&self) -> Time {
        let events = [
            self.scenario.workload.jobs().get(self.submitted).map(|job| job.submit),
            self.ends.peek().map(|&Reverse((time, _))| time),
            self.boots.peek().map(|&Reverse((time, _))| time),
            self.publisher.as_ref().map(Publisher::next_publication),
            self.scheduler.next_wake_up(),
        ];
        events.into_iter().fold(Time::NEVER, |first, event| first.min(event.unwrap_or(Time::NEVER)))
    }

    fn report_events(&mut self, now: Time) {
        let workload = &self.scenario.workload;
        while let Some(&Reverse((_, index))) = self.ends.peek().filter(|Reverse((time, _))| *time == now) {
            self.ends.pop();
            let (job, allocation) =
                (&workload.jobs()[index], self.allocations[index].take().expect("it is running"));
            self.meter.run(&allocation, &workload.request(index, job).tasks.request, false);
            self.busy_cores -= u64::from(job.cores);
            self.finished += 1;
            self.scheduler.end(now, JobId(index as u64)).expect("the scheduler started it");
        }
        while let Some(&Reverse((_, nodes))) = self.boots.peek().filter(|Reverse((time, _))| *time == now) {
            self.boots.pop();
            self.scheduler.booted(now, nodes);
        }
        if let Some(publisher) =
            self.publisher.as_mut().filter(|publisher| publisher.next_publication() == now)
        {
            self.scheduler.publish_prices(&publisher.publish(now));
        }
        while let Some(job) = workload.jobs().get(self.submitted).filter(|job| job.submit == now) {
            let request = workload.request(self.submitted, job);
            self.scheduler.submit(now, &request).expect("the workload keeps only jobs that are accepted");
            self.submitted += 1;
        }
    }

    fn carry_out(&mut self, now: Time, decision: Decision) {
        let workload = &self.scenario.workload;
        match decision {
            Decision::Start { job: JobId(id), allocation, .. } => {
                let (index, job) = (id as usize, &workload.jobs()[id as usize]);
                self.meter.run(&allocation, &workload.request(index, job).tasks.request, true);
                self.busy_cores += u64::from(job.cores);
                self.ends.push(Reverse((now + job.run, index)));
                (self.outcomes[index].start, self.outcomes[index].nodes) = (now, allocation.node_count());
                self.allocations[index] = Some(allocation);
            }
            Decision::Hold(JobId(id)) => self.outcomes[id as usize].was_held = true,
            Decision::Release(_) => {}
            Decision::PowerOn(nodes) => {
                self.meter.switch(nodes, true);
                self.boot_count += u64::from(nodes.count());
                self.boots.push(Reverse((now + self.meter.group_of(nodes).boot, nodes)));
            }
            Decision::PowerOff(nodes) => self.meter.switch(nodes, false),
        }
    }
}
