//! Compares what really ran on a steered cluster with a replay of the same jobs unsteered.

use std::cell::RefCell;
use std::ops::Range;

use ebbtide_core::{Decision, NodeId, NodeRange, NodeSet, PowerPolicy};
use ebbtide_energy::{Bookkeeper, Duration, Sums, Time};
use ebbtide_formats::{Error, LoggedJob, Policy};
use ebbtide_sim::requests::tasks_of;

use crate::meter::Meter;
use crate::simulation::Simulation;
use crate::{Pass, Scenario, Waits};

/// Both courses are metered in the same way and over the same time, so that only their schedules
/// differ.
#[derive(Clone, Debug)]
pub struct Hindsight {
    /// Its jobs have their real starts, and the submissions that they would have had without any
    /// hold.
    pub scenario: Scenario,
    /// From the first submission to the last end of either course.
    pub period: Range<Time>,
    /// What happened.
    pub real: Course,
    /// What would have.
    pub unsteered: Course,
}

/// One way in which the jobs ran.
#[derive(Clone, Copy, Debug)]
pub struct Course {
    /// What the cluster used and cost.
    pub account: Sums,
    /// From submission to start.
    pub waits: Waits,
    /// When the last job ended.
    pub end: Time,
    /// How long a node is taken to have idled before it slept, if any did.
    pub idle_timeout: Option<Duration>,
}

/// When and where each job of the workload ran.
type Schedule = Vec<(Time, NodeSet)>;

enum Change<'a> {
    Work(&'a LoggedJob, &'a NodeSet),
    Power(NodeId),
}

impl Hindsight {
    /// `nodes_of` says where a job really ran. `idle_timeouts` are the real one, and the one
    /// without steering.
    pub fn new(
        mut scenario: Scenario,
        nodes_of: impl Fn(&LoggedJob) -> NodeSet,
        idle_timeouts: [Option<Duration>; 2],
    ) -> Result<Hindsight, Error> {
        let policy = idle_timeouts[1].map_or(Policy::AlwaysOn, |timeout| {
            scenario.site.power.idle_timeout = PowerPolicy::OffWhenIdle(timeout);
            Policy::PowerDown
        });
        let jobs = scenario.workload.jobs();
        let real: Schedule = jobs.iter().map(|job| (job.start, nodes_of(job))).collect();
        let unsteered = RefCell::new(real.clone());
        Simulation::new(&scenario, policy, scenario.settings.placements[0]).run(
            &|pass: &Pass| {
                for decision in pass.decisions {
                    if let Decision::Start {
                        job, allocation, ..
                    } = decision
                    {
                        unsteered.borrow_mut()[job.0 as usize] = (pass.now, allocation.nodes());
                    }
                }
            },
        )?;
        let unsteered = unsteered.into_inner();
        let period = scenario.workload.start()..end_of(&real, jobs).max(end_of(&unsteered, jobs));
        Ok(Hindsight {
            real: Course::of(&real, idle_timeouts[0], &scenario, &period)?,
            unsteered: Course::of(&unsteered, idle_timeouts[1], &scenario, &period)?,
            period,
            scenario,
        })
    }
}

impl Course {
    fn of(
        schedule: &Schedule,
        idle_timeout: Option<Duration>,
        scenario: &Scenario,
        period: &Range<Time>,
    ) -> Result<Course, Error> {
        let Scenario {
            workload,
            site,
            pricing,
            settings,
            ..
        } = scenario;
        let jobs = workload.jobs();
        let mut meter = Meter::new(&site.cluster);
        let mut changes = Vec::new();
        let mut busy = vec![Vec::new(); site.cluster.node_count() as usize];
        for (job, (start, nodes)) in jobs.iter().zip(schedule) {
            changes.push((*start, true, Change::Work(job, nodes)));
            changes.push((*start + job.run, false, Change::Work(job, nodes)));
            nodes
                .nodes()
                .for_each(|node| busy[node as usize].push(*start..*start + job.run));
        }
        for ((node, busy), timeout) in (0..)
            .zip(busy)
            .filter_map(|node| Some((node, idle_timeout?)))
        {
            for nap in naps(
                busy,
                period.start,
                timeout,
                meter.group_of(NodeRange::single(node)).boot,
            ) {
                changes.extend([
                    (nap.start, false, Change::Power(node)),
                    (nap.end, true, Change::Power(node)),
                ]);
            }
        }
        changes.sort_by_key(|&(time, begins, _)| (time, begins));

        let mut books = Bookkeeper::new(
            pricing.as_ref().map(crate::Pricing::tariff),
            &site.rates,
            None,
            period.start,
        );
        let changes = changes
            .into_iter()
            .take_while(|(time, ..)| *time < period.end);
        let mut advance = |time: Time, meter: &Meter| {
            let booked = books.advance(time, &meter.reading);
            booked.map_err(|uncovered| scenario.ran_out(uncovered, "the jobs", period.end))
        };
        for (time, begins, change) in changes {
            advance(time, &meter)?;
            match change {
                Change::Work(job, nodes) => meter.run_on(nodes, &tasks_of(job).request, begins),
                Change::Power(node) => meter.switch(NodeRange::single(node), begins),
            }
        }
        advance(period.end, &meter)?;
        let waits = jobs
            .iter()
            .zip(schedule)
            .map(|(job, &(start, _))| (job, start - job.submit));
        Ok(Course {
            account: books.close().total(),
            waits: Waits::of(waits, settings.max_delay),
            end: end_of(schedule, jobs),
            idle_timeout,
        })
    }
}

fn end_of(schedule: &Schedule, jobs: &[LoggedJob]) -> Time {
    jobs.iter()
        .zip(schedule)
        .map(|(job, &(start, _))| start + job.run)
        .max()
        .unwrap_or_default()
}

/// When a node is off that is on at `idle_since`, and is booted just in time for each job.
fn naps(
    mut busy: Vec<Range<Time>>,
    mut idle_since: Time,
    timeout: Duration,
    boot: Duration,
) -> Vec<Range<Time>> {
    busy.sort_by_key(|run| run.start);
    let mut naps = Vec::new();
    for run in busy.into_iter().chain([Time::NEVER..Time::NEVER]) {
        naps.extend(Some(idle_since + timeout..run.start - boot).filter(|nap| !nap.is_empty()));
        idle_since = idle_since.max(run.end);
    }
    naps
}
