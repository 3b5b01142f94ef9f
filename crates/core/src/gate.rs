//! The planner alone, in front of a scheduler that orders and places jobs by itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;

use ebbtide_energy::{Interval, Money, Price, Time};

use crate::planner::{Footprint, Planner};
use crate::state::backlog::Rank;
use crate::state::gang::Standing;
use crate::state::layout::{Layout, PoolId};
use crate::{Cluster, Job, JobId, PlannerConfig, PowerPolicy};

/// Why a job should not start yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    /// When it may join the queue, which leaves its nodes time to boot. The gate thinks again each
    /// hour.
    pub release: Time,
    /// When it should start.
    pub start: Time,
    /// What that is expected to save against a start now, in the currency of the prices.
    pub saving: Money,
}

/// Decides which jobs wait for cheaper hours.
///
/// A driver says how jobs stand, as often as it likes: what is already known changes nothing. It
/// tells of all jobs, since they all take room, and gives those that must not be held a
/// [`max_delay`](Job::max_delay) of zero. Then it asks for a [review](Gate::review).
#[derive(Debug)]
pub struct Gate {
    config: PlannerConfig,
    power: PowerPolicy,
    layout: Layout,
    planner: Planner,
    jobs: BTreeMap<JobId, Entry>,
}

#[derive(Debug)]
struct Entry {
    job: Job,
    rank: Rank,
    pool: PoolId,
    started: Option<Time>,
}

impl Gate {
    /// `power` is what becomes of idle nodes, whoever sees to that.
    pub fn new(cluster: &Cluster, config: PlannerConfig, power: PowerPolicy, now: Time) -> Gate {
        let layout = Layout::new(cluster);
        let planner = Planner::new(
            config.clone(),
            layout.pools.len(),
            Footprint::most_watts(cluster, power),
            now,
        );
        Gate {
            config,
            power,
            layout,
            planner,
            jobs: BTreeMap::new(),
        }
    }

    /// Plans afresh, after a change of nodes or of a known price. It keeps its jobs and what it has
    /// learned, and forgets all prices.
    pub fn renew(&mut self, now: Time, cluster: &Cluster) {
        let earlier = mem::replace(
            self,
            Gate::new(cluster, self.config.clone(), self.power, now),
        );
        self.planner.learn_from(earlier.planner);
        for Entry {
            job, rank, started, ..
        } in earlier.jobs.into_values()
        {
            self.waits(&job, rank.submitted);
            started
                .into_iter()
                .for_each(|since| self.runs(job.id, since));
        }
    }

    /// As [`Scheduler::publish_prices`](crate::Scheduler::publish_prices).
    pub fn publish_prices(&mut self, prices: &[Interval<Price>]) {
        self.planner.on_prices(prices);
    }

    /// The job waits. One in a partition that does not exist is ignored, and so never held.
    pub fn waits(&mut self, job: &Job, submitted: Time) {
        let is_known = |known: &Entry| {
            known.started.is_none() && known.rank.submitted == submitted && known.job == *job
        };
        if self.jobs.get(&job.id).is_some_and(is_known) {
            return;
        }
        self.forget(job.id);
        let Some(partition) = self.layout.partition(job.partition) else {
            return;
        };
        let rank = Rank {
            priority: Reverse(job.priority),
            standing: Standing::Below,
            submitted,
            id: job.id,
        };
        let footprint = Footprint::of(job, &self.layout, partition.pool, self.power);
        self.planner
            .on_submit(rank, job, job.limit.or(partition.max_time), None, footprint);
        self.jobs.insert(
            job.id,
            Entry {
                job: job.clone(),
                rank,
                pool: partition.pool,
                started: None,
            },
        );
    }

    /// A job that waited has started.
    pub fn runs(&mut self, id: JobId, since: Time) {
        if let Some(entry) = self
            .jobs
            .get_mut(&id)
            .filter(|entry| entry.started.is_none())
        {
            entry.started = Some(since);
            self.planner.on_placed(entry.pool, entry.rank);
            self.planner.on_start(since, entry.pool, entry.rank);
        }
    }

    /// The job is over. If it ran, the gate learns from its run time.
    pub fn end(&mut self, at: Time, id: JobId) {
        if let Some(Entry { pool, rank, .. }) = self.jobs.remove(&id) {
            self.planner.on_end(at, pool, rank);
        }
    }

    /// Drops the job without learning from it.
    pub fn forget(&mut self, id: JobId) {
        if let Some(Entry { pool, rank, .. }) = self.jobs.remove(&id) {
            self.planner.on_evicted(pool, rank);
            self.planner.on_end(rank.submitted, pool, rank);
        }
    }

    /// Whether the job is known, as waiting or as running.
    pub fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id)
    }

    /// Decides on new jobs and, once an hour, on all. Returns those that have become held, or free.
    pub fn review(&mut self, now: Time) -> Vec<JobId> {
        self.planner
            .decide(now)
            .into_iter()
            .map(|(id, _)| id)
            .collect()
    }

    /// Set if the last review has left the job held.
    pub fn hold(&self, now: Time, id: JobId) -> Option<Hold> {
        let entry = self.jobs.get(&id)?;
        self.planner.hold(now, entry.pool, entry.rank)
    }
}
