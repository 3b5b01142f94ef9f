//! Checks every index against the facts that it was built from. Tests run it after each step.

use super::{Record, Scheduler, Stage};
use crate::nodes::Power;
use crate::pool::Pool;
use crate::{JobId, Resources};

/// A broken invariant, which is always a bug in the scheduler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the scheduler's state is inconsistent: {0}")]
pub struct AuditError(String);

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(AuditError(format!($($message)+)));
        }
    };
}

impl Scheduler {
    /// Checks the whole state. It takes time in proportion to the nodes and the jobs.
    pub fn audit(&self) -> Result<(), AuditError> {
        self.audit_node_index()?;
        self.audit_node_use()?;
        self.pools.iter().try_for_each(|pool| self.audit_queue(pool))?;
        self.jobs.iter().try_for_each(|(&id, record)| self.audit_job(id, record))?;

        let placed: usize = self.pools.iter().map(|pool| pool.placed.len()).sum();
        let queued: usize = self.pools.iter().map(|pool| pool.queue.len()).sum();
        let count =
            |stage: fn(&Stage) -> bool| self.jobs.values().filter(|record| stage(&record.stage)).count();
        ensure!(count(|stage| *stage == Stage::Held) == self.held_count, "held jobs are miscounted");
        ensure!(
            count(|stage| matches!(stage, Stage::Booting { .. })) == self.booting.len(),
            "a boot is awaited in vain"
        );
        ensure!(placed + queued + self.held_count == self.jobs.len(), "a job that has ended is still listed");
        Ok(())
    }

    fn audit_node_index(&self) -> Result<(), AuditError> {
        for (id, class) in self.nodes.layout.classes.iter().enumerate() {
            let mut indexed = 0;
            for (kind, members) in self.nodes.kinds_in(id) {
                indexed += members.count();
                for node in members.nodes() {
                    let right = self.nodes.kind_of(node) == kind && class.nodes.contains(node);
                    ensure!(right, "node {node} is indexed under the wrong kind");
                }
            }
            let full = class.nodes.nodes().filter(|&node| self.nodes.kind_of(node).free.is_used_up());
            ensure!(
                indexed + full.count() as u32 == class.nodes.count(),
                "class {id} has lost or gained nodes"
            );
        }
        Ok(())
    }

    fn audit_node_use(&self) -> Result<(), AuditError> {
        let mut used = vec![Resources::default(); self.nodes.count() as usize];
        for pool in &self.pools {
            for placed in pool.placed.values() {
                for (node, amount) in placed.allocation.amounts(&pool.shapes[placed.shape].request) {
                    used[node as usize] = used[node as usize] + amount;
                }
            }
        }
        for (node, used) in (0..).zip(used) {
            let kind = self.nodes.kind_of(node);
            let capacity = self.nodes.class(kind).group.capacity;
            ensure!(capacity.covers(&used), "node {node} is overfilled");
            ensure!(kind.free == capacity - used, "node {node} has the wrong amount free");
            ensure!(
                kind.power != Power::Off || used == Resources::default(),
                "node {node} is off but in use"
            );
        }
        Ok(())
    }

    fn audit_queue(&self, pool: &Pool) -> Result<(), AuditError> {
        ensure!(pool.queue.lanes_are_consistent(), "a queue and its lanes disagree");
        ensure!(
            pool.reservation.as_ref().is_none_or(|kept| kept.is_sound(&self.nodes, pool)),
            "a reservation is stale"
        );
        for demand in pool.queue.demands() {
            let shape = &pool.shapes[demand.shape];
            ensure!(demand.room == self.nodes.room(shape), "the room for {shape:?} is miscounted");
        }
        Ok(())
    }

    fn audit_job(&self, id: JobId, Record { ticket, pool, stage }: &Record) -> Result<(), AuditError> {
        let pool = &self.pools[*pool];
        ensure!(pool.queue.contains(ticket) == (*stage == Stage::Queued), "{id:?} and its queue disagree");
        let running = matches!(stage, Stage::Running { .. });
        ensure!(running || matches!(self.wait_reason(id), Ok(Some(_))), "{id:?} waits without a reason");
        let (Stage::Booting { deadline } | Stage::Running { deadline }) = *stage else { return Ok(()) };

        let Some(placed) = pool.placed.get(&(deadline, id)) else {
            return Err(AuditError(format!("{id:?} has lost its allocation")));
        };
        let shape = &pool.shapes[ticket.shape];
        ensure!(placed.allocation.task_count() == ticket.tasks, "{id:?} is placed in part");
        ensure!(!shape.distinct_nodes || placed.allocation.node_count() == ticket.tasks, "{id:?} doubles up");
        for (node, _) in placed.allocation.amounts(&shape.request) {
            let kind = self.nodes.kind_of(node);
            ensure!(self.nodes.class(kind).serves(shape.partition), "{id:?} is outside its partition");
            ensure!(!running || kind.power == Power::On, "{id:?} runs on node {node}, which is not on");
        }
        Ok(())
    }
}
