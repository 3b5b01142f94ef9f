//! The scheduler's state, and the events that change it.

mod audit;
mod explain;
mod pass;

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

pub use audit::AuditError;

use crate::layout::{Layout, PoolId};
use crate::nodes::{Change, Nodes};
use crate::planner::{Footprint, Planner};
use crate::pool::Pool;
use crate::power::IdleTimers;
use crate::queue::{Rank, Ticket};
use crate::shape::Shape;
use crate::transaction::Transaction;
use crate::{
    Allocation, Backfill, Cluster, Duration, Job, JobId, NodeRange, Placement, PlannerConfig, PowerPolicy,
    PriceInterval, Rejection, Time,
};

/// The choice made at each stage of a pass.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The gate. Without a planner, every job joins the queue at once.
    pub planner: Option<PlannerConfig>,
    /// Which nodes a job gets.
    pub placement: Placement,
    /// Who may pass a blocked job.
    pub backfill: Backfill,
    /// What happens to idle nodes.
    pub power: PowerPolicy,
    /// The limit of a job that gives none, in a partition without a maximum.
    pub default_limit: Option<Duration>,
}

/// What a pass asks its driver to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The job is kept out of the queue for a cheaper start.
    Hold(JobId),
    /// The job joins the queue again, in its old place.
    Release(JobId),
    /// Run the job now. All its nodes are on.
    Start {
        /// The job.
        job: JobId,
        /// Where its tasks go.
        allocation: Allocation,
        /// The limit for the driver to enforce: the job's own, its partition's or the default.
        limit: Option<Duration>,
    },
    /// Switch on these nodes of one group, and call [`Scheduler::booted`] when they are up.
    PowerOn(NodeRange),
    /// Switch off these idle nodes of one group.
    PowerOff(NodeRange),
}

/// An event named a job that was never accepted, or has already ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no job {}", .0.0)]
pub struct UnknownJob(pub JobId);

/// How many jobs have not started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueDepth {
    /// Those that the planner holds.
    pub held: usize,
    /// Those that wait for room, for their turn or for a boot.
    pub waiting: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Held,
    Queued,
    Booting { deadline: Time },
    Running { deadline: Time },
}

#[derive(Clone, Copy, Debug)]
struct Record {
    ticket: Ticket,
    pool: PoolId,
    stage: Stage,
}

/// One cluster's scheduler.
///
/// At each instant, a driver reports every event of that instant and then asks for one
/// [pass](Scheduler::pass). It asks again at [`Scheduler::next_wake_up`] even if nothing has
/// happened. The times that it gives must never run backwards.
#[derive(Debug)]
pub struct Scheduler {
    config: Config,
    nodes: Nodes,
    pools: Vec<Pool>,
    jobs: FxHashMap<JobId, Record>,
    held_count: usize,
    /// The jobs that wait for a boot, in the order in which they were placed.
    booting: Vec<JobId>,
    nodes_have_booted: bool,
    planner: Option<Planner>,
    idle_timers: Option<IdleTimers>,
    /// The changes of the latest transaction.
    changes: Vec<Change>,
}

impl Scheduler {
    /// A scheduler without jobs, with every node on and idle since `now`.
    pub fn new(cluster: &Cluster, config: Config, now: Time) -> Scheduler {
        let nodes = Nodes::new(Layout::new(cluster));
        let pool_count = nodes.layout.pools.len();
        Scheduler {
            pools: (0..pool_count).map(|_| Pool::default()).collect(),
            jobs: FxHashMap::default(),
            held_count: 0,
            booting: Vec::new(),
            nodes_have_booted: false,
            planner: config.planner.clone().map(|planner| Planner::new(planner, pool_count, now)),
            idle_timers: match config.power {
                PowerPolicy::AlwaysOn => None,
                PowerPolicy::OffWhenIdle(timeout) => Some(IdleTimers::new(timeout, nodes.count(), now)),
            },
            changes: Vec::new(),
            nodes,
            config,
        }
    }

    /// The limit that `job` would run under, or why [`Scheduler::submit`] would refuse it.
    pub fn check(&self, job: &Job) -> Result<Option<Duration>, Rejection> {
        let partition = self.nodes.layout.partition(job.partition).ok_or(Rejection::UnknownPartition)?;
        self.nodes.layout.check_fit(&Shape::of(job), job.tasks.count)?;
        if job.limit.zip(partition.max_time).is_some_and(|(limit, most)| limit > most) {
            return Err(Rejection::LimitTooLong);
        }
        Ok(job.limit.or(partition.max_time).or(self.config.default_limit))
    }

    /// A job has been submitted. It is refused if it could never run.
    pub fn submit(&mut self, now: Time, job: &Job) -> Result<(), Rejection> {
        let limit = self.check(job)?;
        let Entry::Vacant(entry) = self.jobs.entry(job.id) else { return Err(Rejection::DuplicateId) };
        let pool = self.nodes.layout.partition(job.partition).ok_or(Rejection::UnknownPartition)?.pool;
        let ticket = Ticket {
            rank: Rank { submitted: now, id: job.id },
            shape: self.pools[pool].shapes.acquire(Shape::of(job)),
            tasks: job.tasks.count,
            limit: limit.map_or(Duration::FOREVER, |limit| limit.max(Duration::MILLISECOND)),
        };
        entry.insert(Record { ticket, pool, stage: Stage::Queued });
        self.pools[pool].enqueue(ticket, &self.nodes);
        if let Some(planner) = &mut self.planner {
            let footprint = Footprint::of(job, &self.nodes.layout, pool, self.config.power);
            planner.on_submit(ticket.rank, job.user, limit, footprint);
        }
        Ok(())
    }

    /// A job has ended, or was cancelled at any stage.
    pub fn end(&mut self, now: Time, id: JobId) -> Result<(), UnknownJob> {
        let Record { ticket, pool, stage } = self.jobs.remove(&id).ok_or(UnknownJob(id))?;
        match stage {
            Stage::Held => self.held_count -= 1,
            Stage::Queued => self.pools[pool].dequeue(&ticket),
            Stage::Booting { deadline } => {
                self.booting.retain(|&job| job != id);
                self.free(now, pool, deadline, id);
            }
            Stage::Running { deadline } => self.free(now, pool, deadline, id),
        }
        self.pools[pool].shapes.release(ticket.shape);
        if let Some(planner) = &mut self.planner {
            planner.on_end(now, ticket.rank);
        }
        Ok(())
    }

    /// Nodes that were switched on are ready for work. Any others in the range are left alone.
    pub fn booted(&mut self, now: Time, nodes: NodeRange) {
        let end = nodes.end.min(self.nodes.count());
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        transaction.finish_booting(NodeRange { start: nodes.start.min(end), end });
        transaction.commit();
        self.start_idle_timers(now);
        self.nodes_have_booted = true;
    }

    /// Prices have been published. They come in order, and any that are already known are ignored.
    pub fn publish_prices(&mut self, prices: &[PriceInterval]) {
        if let Some(planner) = &mut self.planner {
            planner.on_prices(prices);
        }
    }

    /// When the next pass is due if no event comes first.
    pub fn next_wake_up(&self) -> Option<Time> {
        let gate = self.planner.as_ref().map(Planner::next_wake_up);
        gate.into_iter().chain(self.idle_timers.as_ref().and_then(IdleTimers::next_expiry)).min()
    }

    /// How many jobs have not started.
    pub fn queue_depth(&self) -> QueueDepth {
        let queued: usize = self.pools.iter().map(|pool| pool.queue.len()).sum();
        QueueDepth { held: self.held_count, waiting: queued + self.booting.len() }
    }

    fn free(&mut self, now: Time, pool: PoolId, deadline: Time, id: JobId) {
        let pool = &mut self.pools[pool];
        let placed = pool.placed.remove(&(deadline, id)).expect("a placed job is filed under its deadline");
        let request = &pool.shapes[placed.shape].request;
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        transaction.release(&placed.allocation, request);
        transaction.commit();
        pool.reservation.take_if(|reservation| !reservation.survives_end(deadline, &placed, request));
        pool.follow(&self.changes, &self.nodes);
        pool.changed = true;
        self.start_idle_timers(now);
    }

    fn start_idle_timers(&mut self, now: Time) {
        if let Some(timers) = &mut self.idle_timers {
            timers.follow(now, &self.changes, &self.nodes);
        }
    }
}
