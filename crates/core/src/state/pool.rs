//! The jobs that compete for one set of nodes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_energy::Time;
use smallvec::smallvec;

use super::backlog::{Backlog, Form, Rank, Ticket};
use super::gang::{Part, Step};
use super::interner::Interner;
use super::nodes::{Change, Nodes};
use super::shape::Shapes;
use crate::backfill::Reservation;
use crate::sharing::{Claim, Senior};
use crate::{Allocation, JobId, NodeSet, QueueId};

/// A job that holds resources, whether it runs or waits for its nodes to be ready.
#[derive(Debug)]
pub(crate) struct Placed {
    pub(crate) tasks: u32,
    pub(crate) allocation: Allocation,
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) shapes: Shapes,
    /// The steps of the tickets that are not plain.
    pub(crate) steps: Interner<Step>,
    pub(crate) backlog: Backlog,
    /// By deadline: the time at which the job has surely ended.
    pub(crate) placed: BTreeMap<(Time, JobId), Placed>,
    /// The placed jobs that are preemptible, by leaf queue. No set is empty.
    pub(crate) evictable: BTreeMap<QueueId, BTreeSet<Rank>>,
    /// The job for which the latest pass kept room.
    pub(crate) blocked: Option<JobId>,
    pub(crate) senior: Option<Senior>,
    /// EASY's reservation from an earlier pass, for as long as it is still right.
    pub(crate) reservation: Option<Reservation>,
    /// The job that was last offered for placement, and until when it may be kept waiting by
    /// choice.
    pub(crate) hold: Option<(JobId, Time)>,
    /// Set while an advisor keeps that job waiting: when it is asked again at the latest.
    pub(crate) resumes: Option<Time>,
    /// Whether a pass might start something that the last one did not.
    pub(crate) changed: bool,
}

impl Pool {
    pub(crate) fn step(&self, job: &Ticket) -> Cow<'_, Step> {
        match job.form {
            Form::Intricate(id) => Cow::Borrowed(&self.steps[id]),
            Form::Plain { group, .. } => {
                let part = Part {
                    group,
                    shape: job.shape,
                    tasks: job.tasks,
                    scope: 0,
                    taken: NodeSet::default(),
                };
                Cow::Owned(Step {
                    parts: smallvec![part],
                    ..Step::default()
                })
            }
        }
    }

    /// What the ticket asks of its queue.
    pub(crate) fn claim(&self, job: &Ticket) -> Claim {
        Claim {
            queue: job.queue,
            charge: self.step(job).estimated_charge(&self.shapes),
            preemptible: job.preemptible,
        }
    }

    /// Brings the room of each queued shape up to date.
    pub(crate) fn follow(&mut self, changes: &[Change], nodes: &Nodes) {
        if self.backlog.len() == 0 {
            return;
        }
        for alike in
            changes.chunk_by(|one, next| (one.before, one.after) == (next.before, next.after))
        {
            let before = nodes.kind(alike[0].before);
            let after = nodes.kind(alike[0].after);
            let count: u64 = alike
                .iter()
                .map(|change| u64::from(change.nodes.count()))
                .sum();
            let class = nodes.class(after);
            for demand in self.backlog.demands_mut() {
                let shape = &self.shapes[demand.shape];
                if shape.suits(class) {
                    demand.room += count * u64::from(shape.room(class, &after.space));
                    demand.room -= count * u64::from(shape.room(class, &before.space));
                }
            }
        }
    }
}
