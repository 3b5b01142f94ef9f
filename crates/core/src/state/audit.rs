//! Checks every index against the facts that it was built from. Tests run it after every event.

use super::State;
use super::gang::Standing;
use super::layout::PoolId;
use super::marks::Marks;
use super::nodes::Power;
use super::queues::Holdings;
use super::record::{Phase, Record};
use super::space::Space;
use crate::{Allocation, JobId, NodeSet};

/// A broken invariant, which is always a bug in the scheduler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the scheduler's state is inconsistent: {0}")]
pub struct AuditError(pub(crate) String);

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(AuditError(format!($($message)+)));
        }
    };
}

impl State {
    /// It takes time in proportion to the nodes and the jobs.
    pub(crate) fn audit(&self) -> Result<(), AuditError> {
        self.audit_node_index()?;
        self.audit_node_use()?;
        self.audit_marks()?;
        (0..self.pools.len()).try_for_each(|pool| self.audit_pool(pool))?;
        self.jobs
            .iter()
            .try_for_each(|(&id, record)| self.audit_job(id, record))?;
        let records = || self.jobs.values();
        let count = |phase| records().filter(|record| record.phase == phase).count();
        ensure!(
            count(Phase::Held) == self.held_count,
            "held jobs are miscounted"
        );
        ensure!(
            count(Phase::Starting) == self.starting.jobs().len(),
            "a start is awaited in vain"
        );
        let placed = records().filter(|record| !record.placed.is_empty());
        ensure!(
            self.limits.agree_with(placed.map(|record| record.policy)),
            "a limit is miscounted"
        );
        self.audit_queues()
    }

    fn audit_marks(&self) -> Result<(), AuditError> {
        let mut marks = Marks::default();
        for record in self.jobs.values() {
            for span in record.placed.spans() {
                if let Some(ties) = &self.pools[record.pool].shapes[span.shape].ties {
                    marks.count(ties, span, 1);
                }
            }
        }
        ensure!(marks == self.nodes.marks, "marks are miscounted");
        Ok(())
    }

    fn audit_node_index(&self) -> Result<(), AuditError> {
        for (id, class) in self.nodes.layout.classes.iter().enumerate() {
            let mut indexed = 0;
            let own =
                &self.nodes.layout.classes[if class.is_closed { class.twin } else { id }].nodes;
            for (kind, members) in self.nodes.kinds_in(id) {
                indexed += members.count();
                for node in members.nodes() {
                    let right = self.nodes.kind_of(node) == kind && own.contains(node);
                    ensure!(right, "node {node} is indexed under the wrong kind");
                }
            }
            let kinds = own.nodes().map(|node| self.nodes.kind_of(node));
            ensure!(
                indexed
                    == kinds
                        .filter(|kind| kind.class == id && !kind.space.is_used_up())
                        .count() as u32,
                "class {id} has lost or gained nodes"
            );
        }
        Ok(())
    }

    fn audit_node_use(&self) -> Result<(), AuditError> {
        let promised = self.spaces_beside(|record| [&record.placed])?;
        for ((node, promised), unused) in (0..)
            .zip(promised)
            .zip(self.spaces_beside(|record| [&record.running, &record.leaving])?)
        {
            let kind = self.nodes.kind_of(node);
            if self.parked.contains(node) {
                ensure!(
                    promised == self.nodes.class(kind).vacant,
                    "node {node} is parked but promised"
                );
                ensure!(
                    kind.space.is_used_up() && kind.power == Power::Off,
                    "node {node} is parked but on offer"
                );
                continue;
            }
            ensure!(
                *self.nodes.space_of(node) == promised,
                "node {node} has the wrong amount free"
            );
            ensure!(
                kind.space == promised.clone().anonymous(),
                "node {node} is of the wrong kind"
            );
            ensure!(
                kind.has_leavers == self.nodes.leavers.contains_key(&node),
                "node {node} and its leavers disagree"
            );
            let empty = Space::new(self.nodes.class(kind).group.capacity);
            ensure!(
                kind.power != Power::Off || promised == empty,
                "node {node} is off but promised"
            );
            ensure!(
                kind.power == Power::On || unused == empty,
                "node {node} runs tasks but is not on"
            );
        }
        Ok(())
    }

    /// What each node has left beside these tasks of every job.
    fn spaces_beside<const N: usize>(
        &self,
        tasks: impl Fn(&Record) -> [&Allocation; N],
    ) -> Result<Vec<Space>, AuditError> {
        let mut spaces: Vec<Space> = (0..self.nodes.count())
            .map(|node| Space::new(self.nodes.class_of(node).group.capacity))
            .collect();
        for (&node, &used) in &self.outside_use {
            let space = &mut spaces[node as usize];
            space.free = space.free - used;
        }
        for record in self.jobs.values() {
            let spans = tasks(record).into_iter().flat_map(Allocation::spans);
            for (node, load) in
                spans.flat_map(|span| self.nodes.loads(&self.pools[record.pool].shapes, span))
            {
                ensure!(
                    spaces[node as usize].take(&load),
                    "node {node} is overfilled"
                );
            }
        }
        Ok(spaces)
    }

    fn audit_pool(&self, id: PoolId) -> Result<(), AuditError> {
        let pool = &self.pools[id];
        ensure!(
            pool.backlog.lanes_are_consistent(),
            "a backlog and its lanes disagree"
        );
        ensure!(
            pool.backlog.families_are_consistent(),
            "a backlog and its families disagree"
        );
        ensure!(
            pool.rooms
                .are_true(|shape| self.nodes.room(&pool.shapes[shape])),
            "the room for a shape is miscounted"
        );
        let count = |is_listed: &dyn Fn(&Record) -> bool| {
            self.jobs
                .values()
                .filter(|record| record.pool == id && is_listed(record))
                .count()
        };
        let evictable: usize = pool.evictable.values().map(|ranks| ranks.len()).sum();
        ensure!(
            count(&|record| record.ticket.is_some()) == pool.backlog.len(),
            "a job is queued in vain"
        );
        ensure!(
            count(&|record| !record.placed.is_empty()) == pool.placed.len(),
            "a job that has gone still has a place"
        );
        ensure!(
            count(&|record| self.tree.is_some() && record.is_evictable()) == evictable,
            "victims are miscounted"
        );
        Ok(())
    }

    fn audit_job(&self, id: JobId, record: &Record) -> Result<(), AuditError> {
        let pool = &self.pools[record.pool];
        let Record {
            gang,
            placed,
            running,
            ..
        } = record;
        ensure!(
            record
                .ticket
                .is_none_or(|ticket| pool.backlog.contains(&ticket)),
            "{id:?} and its backlog disagree"
        );
        ensure!(
            gang.active() == placed.task_count(),
            "{id:?} has miscounted its tasks"
        );
        ensure!(
            running.without(placed).is_empty(),
            "{id:?} runs where it has no place"
        );
        let is_in_phase = match record.phase {
            Phase::Held | Phase::Queued => placed.is_empty(),
            Phase::Starting => running.task_count() < gang.active(),
            Phase::Running => !placed.is_empty() && running.task_count() == gang.active(),
        };
        ensure!(is_in_phase, "{id:?} is not {:?}", record.phase);
        if placed.is_empty() {
            return Ok(());
        }
        let listed = pool.placed.get(&(record.deadline, id));
        ensure!(
            listed.is_some_and(|listed| listed.allocation == *placed),
            "{id:?} has lost its allocation"
        );
        if record.was_adopted {
            return Ok(());
        }
        let is_whole = |tasks: &Allocation| {
            tasks.is_empty() || gang.with_only(tasks.spans()).standing() != Standing::Below
        };
        ensure!(
            is_whole(placed) && is_whole(running),
            "{id:?} is placed in part"
        );
        for (index, group) in (0..).zip(&gang.groups) {
            let shape = &pool.shapes[group.shape];
            let spans = placed.spans().iter().filter(|span| span.group == index);
            let nodes: NodeSet = spans.map(|span| span.nodes).collect();
            ensure!(
                !shape.distinct_nodes || nodes.count() == group.active,
                "{id:?} doubles up"
            );
            ensure!(
                nodes.nodes().all(|node| !shape.excluded().contains(node)
                    && (self.nodes.class_of(node).is_closed
                        || shape.suits(self.nodes.class_of(node)))),
                "{id:?} is on a node that does not suit it"
            );
        }
        Ok(())
    }

    fn audit_queues(&self) -> Result<(), AuditError> {
        let Some(tree) = &self.tree else {
            return Ok(());
        };
        let mut holdings = Holdings::none(tree.len());
        for record in self.jobs.values() {
            holdings.add(
                &tree.rules,
                &record.claim(
                    self.nodes
                        .charge(&self.pools[record.pool].shapes, record.placed.spans()),
                ),
            );
        }
        ensure!(
            holdings == tree.holdings,
            "the queues' holdings are miscounted"
        );
        Ok(())
    }
}
