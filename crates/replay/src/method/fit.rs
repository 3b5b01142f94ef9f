//! What a log shows of the scheduler that made it: priorities, limits, outages, and for each job
//! the wait that none of those explains.

use std::ops::Range;

use ebbtide_core::{Job, Resources, Slot};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{ClusterFile, JobLog, LoggedJob};
use ebbtide_sim::requests::{match_partitions, tasks_of};

use super::limits::Limits;
use super::outages::{LoggedOutage, Outage, PoolLog};
use super::usage::{Usage, amounts_of};
use crate::pools::{Pools, groups_in};

/// Free cores count as free nodes only if jobs that share nodes do less of the work than this.
const SHARED_WORK_SHARE: f64 = 0.1;

/// A job that had room for less than this before its start is taken to have been on its way.
const LONGEST_LAG: Duration = Duration::from_seconds(600);
/// Its nodes are lost to others for that time, so it is at most this share of the mean run.
const LAG_SHARE: f64 = 0.05;

/// A stand-in for a site's scheduler.
#[derive(Clone, Debug, Default)]
pub struct Fit {
    pub(crate) limits: Limits,
    outages: Vec<LoggedOutage>,
    /// By each job's number.
    pub(crate) delays: Vec<Delay>,
    pub(crate) longest_lag: Duration,
}

/// The parts of a job's logged wait that are not for room or for its turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct Delay {
    /// When it is out of the scheduler's queue, from its submission. They are in order, and apart.
    absences: Vec<Range<Duration>>,
    /// From when it has its nodes until it runs on them, as for an epilog or a scheduler's next
    /// round.
    pub(crate) lag: Duration,
}

impl Delay {
    /// All the time that it is out of the queue, from this age on.
    pub(crate) fn unexplained(&self, age: Duration) -> Duration {
        let lengths = self
            .absences
            .iter()
            .map(|own| own.end.max(age) - own.start.max(age));
        lengths.fold(Duration::ZERO, |sum, length| sum + length)
    }

    /// The absence at this age, or else the next one.
    pub(crate) fn absence_from(&self, age: Duration) -> Option<&Range<Duration>> {
        self.absences
            .get(self.absences.partition_point(|own| own.end <= age))
    }

    pub(crate) fn add(&mut self, mut absence: Range<Duration>) {
        let first = self.absences.partition_point(|own| own.end < absence.start);
        let last = self
            .absences
            .partition_point(|own| own.start <= absence.end);
        for met in self.absences.drain(first..last) {
            absence = absence.start.min(met.start)..absence.end.max(met.end);
        }
        self.absences.insert(first, absence);
    }
}

impl Fit {
    /// All that needs no run of the scheduler. No job has a delay yet.
    pub(crate) fn from_log(log: &JobLog, site: &ClusterFile, span: &Range<Time>) -> Fit {
        let pools = Pools::of(&site.cluster);
        let pool_of_partition = pools_of_partitions(log, site, &pools);
        let pool_of = |job: &LoggedJob| pool_of_partition[job.partition as usize];
        let mut jobs_of_pools = vec![Vec::new(); pools.nodes.len()];
        for job in &log.jobs {
            jobs_of_pools[pool_of(job)].push(job);
        }
        let pool_log = |(pool, jobs): (usize, Vec<_>)| PoolLog {
            usage: Usage::of(jobs.iter().copied()),
            jobs,
            capacity: pools.capacities[pool],
            nodes: pools.nodes[pool].count(),
        };
        let logs: Vec<PoolLog> = jobs_of_pools
            .into_iter()
            .enumerate()
            .map(pool_log)
            .collect();

        let runs = log
            .jobs
            .iter()
            .fold(Duration::ZERO, |sum, job| sum + job.run);
        let longest_lag = runs
            .scaled(LAG_SHARE / log.jobs.len().max(1) as f64)
            .clamp(Duration::SECOND, LONGEST_LAG);
        let had_room = |job: &LoggedJob| {
            let pool = &logs[pool_of(job)];
            let held = pool.usage.at(job.start - longest_lag);
            let own = amounts_of(job);
            held[1] + own[1] <= pool.capacity[Slot::CPU]
                && held[2] + own[2] <= pool.capacity[Slot::GPU]
        };
        let limits = Limits::fit(log, longest_lag, had_room);

        let mut outages = Vec::new();
        for (pool, nodes) in logs.iter().zip(&pools.nodes) {
            outages.extend(pool.stops());
            let sizes: Vec<Resources> = groups_in(&site.cluster, nodes)
                .map(|(_, group, _)| group.capacity)
                .collect();
            if !shares_nodes(&pool.jobs, &sizes) && !pool.jobs.is_empty() {
                outages.extend(pool.shortfalls(span, |job| limits.policy(job).is_some()));
            }
        }
        outages.retain(|own| own.during.start < span.end && span.start < own.during.end);
        let numbers = log.jobs.iter().map(|job| job.number as usize + 1).max();
        Fit {
            limits,
            outages,
            longest_lag,
            delays: vec![Delay::default(); numbers.unwrap_or(0)],
        }
    }

    /// How many limits it has found.
    pub fn limit_count(&self) -> usize {
        self.limits.sizes().len()
    }

    /// For how long it takes some nodes to have been out of use, summed over the pools.
    pub fn outage_time(&self) -> Duration {
        let mut reached = (u32::MAX, Time::default());
        let mut spans: Vec<_> = self
            .outages
            .iter()
            .map(|own| (own.partition, own.during.start, own.during.end))
            .collect();
        spans.sort_unstable();
        spans
            .into_iter()
            .fold(Duration::ZERO, |sum, (partition, start, end)| {
                let from = if partition == reached.0 {
                    start.max(reached.1)
                } else {
                    start
                };
                reached = (partition, end.max(from));
                sum + (reached.1 - from)
            })
    }

    /// The same without its limits and outages, unless it has none.
    pub(crate) fn simplified(&self) -> Option<Fit> {
        (self.limit_count() + self.outages.len() > 0).then(|| Fit {
            limits: Limits::default(),
            outages: Vec::new(),
            ..self.clone()
        })
    }

    pub(crate) fn delay_of(&self, job: &LoggedJob) -> Delay {
        self.delays
            .get(job.number as usize)
            .cloned()
            .unwrap_or_default()
    }

    /// Gives the job its limits, and its priority: the earlier it really started, the higher.
    pub(crate) fn rank(&self, job: &mut Job, logged: &LoggedJob, origin: Time) {
        let seconds = (origin - logged.start).seconds();
        job.priority = seconds.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        job.policy = self.limits.policy(logged);
    }

    pub(crate) fn outages_on(&self, log: &JobLog, site: &ClusterFile) -> Vec<Outage> {
        let pools = Pools::of(&site.cluster);
        let pool_of_partition = pools_of_partitions(log, site, &pools);
        let in_its_pool = |own: &LoggedOutage| {
            own.in_pool(&pools.nodes[pool_of_partition[own.partition as usize]])
        };
        self.outages.iter().map(in_its_pool).collect()
    }
}

/// For each of the log's partitions. One that the cluster lacks has no jobs to replay.
fn pools_of_partitions(log: &JobLog, site: &ClusterFile, pools: &Pools) -> Vec<usize> {
    let partitions = match_partitions(log, site).0.into_iter();
    partitions
        .map(|id| id.map_or(0, |id| pools.of_partition[id.0 as usize]))
        .collect()
}

/// Then free cores may be scattered, and of no use to any job.
fn shares_nodes(jobs: &[&LoggedJob], sizes: &[Resources]) -> bool {
    let leaves_room = |job: &&&LoggedJob| {
        let request = tasks_of(job).request;
        job.nodes.is_some() && sizes.iter().all(|size| request.dominant_share(size) != 1.0)
    };
    let all: f64 = jobs.iter().map(|job| job.replayed_core_hours()).sum();
    let shared: f64 = jobs
        .iter()
        .filter(leaves_room)
        .map(|job| job.replayed_core_hours())
        .sum();
    shared > SHARED_WORK_SHARE * all
}
