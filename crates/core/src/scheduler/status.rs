//! What a driver may ask: how the cluster stands, and why a job waits.

use ebbtide_energy::{Duration, Time};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Scheduler;
use crate::explain::Inquiry;
use crate::explain::forecast::{Forecast, forecast};
use crate::model::declared::planned_run;
use crate::state::queues::Tree;
use crate::{
    Allocation, AuditError, FairShare, JobId, LimitId, Misfit, QueueState, Score, Shortfall, Slot,
    UnknownJob, WaitReason,
};

/// How many jobs have tasks that have not started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueDepth {
    /// Those that the planner holds.
    pub held: usize,
    /// Those that wait for room, for their turn or for their nodes.
    pub waiting: usize,
}

/// The GPUs that are promised to no task, in thousandths, by how freely they can be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FreeGpus {
    /// On nodes whose GPUs are all free.
    pub on_free_nodes: u64,
    /// Whole GPUs beside others that are in use.
    pub on_used_nodes: u64,
    /// What is left of shared GPUs.
    pub in_shared_gpus: u64,
}

impl Scheduler {
    /// How many jobs have tasks that have not started.
    pub fn queue_depth(&self) -> QueueDepth {
        let pools = self.state.pools().iter();
        let queued: usize = pools.map(|pool| pool.backlog.len()).sum();
        QueueDepth {
            held: self.state.held_count(),
            waiting: queued + self.state.starting_count(),
        }
    }

    /// How each queue stands now, in the order of [`Sharing::queues`](crate::Sharing::queues).
    pub fn queues(&self) -> Vec<QueueState> {
        self.state.tree().map(Tree::states).unwrap_or_default()
    }

    /// Each queue's past use against its weight, in the same order.
    pub fn fair_shares(&self) -> Vec<FairShare> {
        let by_fair_tree = self.config.weights.is_some_and(|own| own.fair_tree);
        self.state.fair_shares(by_fair_tree)
    }

    /// How much the jobs with a place count against the limit.
    pub fn limit_in_use(&self, id: LimitId) -> u64 {
        self.state.limits().in_use(id)
    }

    /// It takes time in proportion to the kinds of node.
    pub fn free_gpus(&self) -> FreeGpus {
        let nodes = self.state.nodes();
        let mut free = FreeGpus::default();
        for (kind, count) in nodes.census() {
            let class = nodes.class(kind);
            if class.partitions.is_empty() {
                continue;
            }
            let idle = kind.space.idle_gpus();
            let count = u64::from(count);
            if idle == class.group.capacity[Slot::GPU] {
                free.on_free_nodes += idle * count;
            } else {
                free.on_used_nodes += idle * count;
            }
            free.in_shared_gpus += kind.space.gpu_remainders() * count;
        }
        free
    }

    /// Where the job's tasks have a place, whether or not they run there yet.
    pub fn placed(&self, id: JobId) -> Result<&Allocation, UnknownJob> {
        Ok(&self.state.find(id)?.placed)
    }

    /// Where its tasks have been started, and not evicted.
    pub fn running(&self, id: JobId) -> Result<&Allocation, UnknownJob> {
        Ok(&self.state.find(id)?.running)
    }

    /// As of the last refresh, or `None` without [`Config::weights`](crate::Config::weights).
    pub fn score(&self, id: JobId) -> Result<Option<Score>, UnknownJob> {
        Ok(self.order.score_of(&self.state, self.state.find(id)?))
    }

    /// For [`Existing::below_minimum_since`](crate::Existing::below_minimum_since), when the job is
    /// adopted again.
    pub fn below_minimum_since(&self, id: JobId) -> Option<Time> {
        self.evict.stale.since(id)
    }

    /// Whether the job is the first of its pool that is blocked, or else nobody keeps room for
    /// anyone.
    pub fn is_next(&self, id: JobId) -> bool {
        let blocked = self.state.find(id).map(|job| self.order.blocked(job.pool));
        blocked.is_ok_and(|blocked| blocked.is_none_or(|job| job == id))
    }

    /// When the job will have room at the latest, going by limits. That is known only for the first
    /// blocked job of a pool, and only if the jobs in its way have limits.
    pub fn expected_start(&self, id: JobId) -> Option<Time> {
        let record = self.state.find(id).ok()?;
        if self.order.blocked(record.pool) != Some(id) {
            return None;
        }
        let view = self.view(record.pool);
        let time = self
            .backfill
            .shadow_time(record.pool, &view, record.ticket?);
        (time < view.now + planned_run(Duration::FOREVER).scaled(0.5)).then_some(time)
    }

    /// For those of these jobs that wait for room or for their turn. It walks their pools' backlogs,
    /// so ask for all at once.
    pub fn forecast_starts(&self, ids: &[JobId]) -> FxHashMap<JobId, Forecast> {
        let pool_of = |&id: &JobId| {
            let record = self.state.find(id).ok()?;
            record.ticket.and(Some((record.pool, id)))
        };
        let by_pool = ids.iter().filter_map(pool_of).into_group_map();
        by_pool
            .into_iter()
            .flat_map(|(pool, ids)| forecast(&self.view(pool), pool, &self.backfill, &ids))
            .collect()
    }

    /// Why some of the job's tasks do not run, or `None` if all do.
    pub fn wait_reason(&self, id: JobId) -> Result<Option<WaitReason>, UnknownJob> {
        Ok(self.inquire(id)?.wait_reason())
    }

    /// Where the job's next tasks run out of room, or `None` if they do not.
    pub fn shortfall(&self, id: JobId) -> Result<Option<Shortfall>, UnknownJob> {
        Ok(self.inquire(id)?.shortfall())
    }

    /// What keeps the first of the job's tasks that finds no node off each node of its partition.
    pub fn misfits(&self, id: JobId) -> Result<Vec<Misfit>, UnknownJob> {
        Ok(self.inquire(id)?.misfits().unwrap_or_default())
    }

    /// Checks every index against the facts behind it. It takes time in proportion to the nodes
    /// and the jobs.
    pub fn audit(&self) -> Result<(), AuditError> {
        self.state.audit()?;
        let mut pools = 0..self.state.pools().len();
        if pools.any(|pool| !self.backfill.is_sound(pool, &self.view(pool))) {
            return Err(AuditError("a shadow reservation is stale".into()));
        }
        for (&id, record) in self.state.jobs() {
            let tasks: u32 = record.gang.groups.iter().map(|group| group.count).sum();
            if record.running.task_count() < tasks && self.wait_reason(id) == Ok(None) {
                return Err(AuditError(format!("{id:?} waits without a reason")));
            }
        }
        Ok(())
    }

    pub(super) fn inquire(&self, id: JobId) -> Result<Inquiry<'_>, UnknownJob> {
        let record = self.state.find(id)?;
        Ok(Inquiry {
            record,
            view: self.view(record.pool),
            gate: &self.gate,
            order: &self.order,
            place: &self.place,
            backfill: self.config.backfill,
            evict: &self.evict,
        })
    }
}
