//! How the cluster stands.

use ebbtide_energy::{Duration, Time};

use super::{Scheduler, UnknownJob};
use crate::backfill::Reservation;
use crate::sharing::Tree;
use crate::state::backlog::planned_run;
use crate::{Allocation, Desert, JobId, QueueId, QueueState, Slot};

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
        let queued: usize = self.pools.iter().map(|pool| pool.backlog.len()).sum();
        QueueDepth {
            held: self.held_count,
            waiting: queued + self.awaiting.len(),
        }
    }

    /// How each queue stands now, in the order of [`Sharing::queues`](crate::Sharing::queues).
    pub fn queues(&self) -> Vec<QueueState> {
        self.tree.as_ref().map(Tree::states).unwrap_or_default()
    }

    /// Each queue's past use against its weight, in the same order.
    pub fn deserts(&self) -> Vec<Desert> {
        self.tree.as_ref().map(Tree::deserts).unwrap_or_default()
    }

    /// For a driver that keeps the usage history itself: what leaves have held on average, as
    /// shares of the cluster.
    pub fn set_past_usage(&mut self, now: Time, leaves: &[(QueueId, Slot, f64)]) {
        if let Some(tree) = &mut self.tree {
            tree.set_past_usage(leaves);
            self.alarm = now;
            if !tree.gives_turns {
                self.score_again(now);
            }
        }
    }

    /// When the job will have room at the latest, going by limits. That is known only for the first
    /// blocked job of a pool, and only if the jobs in its way have limits.
    pub fn expected_start(&self, id: JobId) -> Option<Time> {
        let record = self
            .jobs
            .get(&id)
            .filter(|record| self.pools[record.pool].blocked == Some(id))?;
        let time = Reservation::time_of(&self.view(self.last_pass, record.pool), record.ticket?);
        (time < self.last_pass + planned_run(Duration::FOREVER).scaled(0.5)).then_some(time)
    }

    /// Where the job's tasks have a place, whether or not they run there yet.
    pub fn placed(&self, id: JobId) -> Result<&Allocation, UnknownJob> {
        self.jobs
            .get(&id)
            .map(|record| &record.placed)
            .ok_or(UnknownJob(id))
    }

    /// Whether the job is the first of its pool that is blocked, or else nobody keeps room for
    /// anyone.
    pub fn is_next(&self, id: JobId) -> bool {
        self.jobs
            .get(&id)
            .is_some_and(|record| self.pools[record.pool].blocked.is_none_or(|job| job == id))
    }

    /// Where its tasks have been started, and not evicted.
    pub fn running(&self, id: JobId) -> Result<&Allocation, UnknownJob> {
        self.jobs
            .get(&id)
            .map(|record| &record.running)
            .ok_or(UnknownJob(id))
    }

    /// It takes time in proportion to the kinds of node.
    pub fn free_gpus(&self) -> FreeGpus {
        let mut free = FreeGpus::default();
        for (kind, nodes) in self
            .nodes
            .census()
            .filter(|(kind, _)| !self.nodes.class(kind).partitions.is_empty())
        {
            let idle = kind.space.idle_gpus();
            let nodes = u64::from(nodes);
            let is_free = idle == self.nodes.class(kind).group.capacity[Slot::GPU];
            *(if is_free {
                &mut free.on_free_nodes
            } else {
                &mut free.on_used_nodes
            }) += idle * nodes;
            free.in_shared_gpus += kind.space.gpu_remainders() * nodes;
        }
        free
    }
}
