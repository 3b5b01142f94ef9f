//! The jobs that compete for one set of nodes.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_energy::{Time, Watts};
use smallvec::smallvec;

use super::backlog::Backlog;
use super::gang::{Increment, Part};
use super::interner::Interner;
use super::layout::Class;
use super::nodes::{Change, Nodes};
use super::queues::Claim;
use super::rooms::Rooms;
use super::shape::Shapes;
use super::space::Space;
use super::ticket::{Form, Rank, Ticket};
use crate::model::allocation::ShapeId;
use crate::{Allocation, JobId, NodeSet, QueueId};

/// A job that holds resources, whether it runs or waits for its nodes to be ready.
#[derive(Debug)]
pub(crate) struct Placed {
    pub(crate) tasks: u32,
    pub(crate) allocation: Allocation,
    /// What it would draw alone on its nodes, once a power cap has asked.
    pub(crate) watts: OnceCell<Watts>,
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) shapes: Shapes,
    /// The increments of the tickets that are not plain.
    pub(crate) increments: Interner<Increment>,
    pub(crate) backlog: Backlog,
    pub(super) rooms: Rooms,
    /// By deadline: the time at which the job has surely ended.
    pub(crate) placed: BTreeMap<(Time, JobId), Placed>,
    /// It grows whenever those change.
    pub(crate) revision: u64,
    /// The placed jobs that are preemptible, by leaf queue. No set is empty.
    pub(crate) evictable: BTreeMap<QueueId, BTreeSet<Rank>>,
    /// Whether a pass might start something that the last one did not.
    has_changed: bool,
    /// The job and the time of backfill's shadow reservation, until something could move it.
    shadow: Option<(JobId, Time)>,
}

/// What can happen in a pool.
#[derive(Clone, Copy)]
pub(super) enum PoolEvent {
    /// Its waiting jobs deserve another look.
    Revisit,
    /// This job has left the backlog.
    Dequeued(JobId),
    /// A job has a place, or has it until another time than before.
    Occupied,
    /// A job has given up a place that it could have kept until this deadline.
    Vacated(Time),
    /// Nodes offer more or less, and no job is the cause.
    NodesChanged,
}

impl Pool {
    /// Every change passes through here, so this alone decides when a shadow reservation is stale.
    #[inline]
    pub(super) fn note(&mut self, event: PoolEvent) {
        self.has_changed = true;
        self.revision += u64::from(matches!(event, PoolEvent::Occupied | PoolEvent::Vacated(_)));
        self.shadow.take_if(|&mut (job, time)| match event {
            PoolEvent::Revisit => false,
            PoolEvent::Dequeued(id) => id == job,
            // An earlier end was counted on, and the room that it brings sooner was too little.
            PoolEvent::Vacated(deadline) => deadline >= time,
            PoolEvent::Occupied | PoolEvent::NodesChanged => true,
        });
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub(super) fn mark_visited(&mut self) {
        self.has_changed = false;
        self.backlog.drop_needless_families();
    }

    pub(super) fn watch_shadow(&mut self, job: JobId, time: Time) {
        self.shadow = Some((job, time));
    }

    /// Whether the shadow reservation that backfill last worked out is still right.
    pub(crate) fn keeps_shadow(&self) -> bool {
        self.shadow.is_some()
    }

    /// How many tasks of `shape` would fit now, or 0 if no job of that shape is queued.
    #[inline]
    pub(crate) fn room(&self, nodes: &Nodes, shape: ShapeId) -> u64 {
        match self.backlog.has_shape(shape) {
            true => self.rooms.of(shape, || nodes.room(&self.shapes[shape])),
            false => 0,
        }
    }

    pub(super) fn dequeue(&mut self, job: &Ticket) {
        self.backlog.remove(job, &self.shapes);
        if !self.backlog.has_shape(job.shape) {
            self.rooms.forget(job.shape);
        }
        self.note(PoolEvent::Dequeued(job.rank.id));
    }

    pub(crate) fn increment(&self, job: &Ticket) -> Cow<'_, Increment> {
        match job.form {
            Form::Intricate(id) => Cow::Borrowed(&self.increments[id]),
            Form::Plain { group, .. } => {
                let part = Part {
                    group,
                    shape: job.shape,
                    tasks: job.tasks,
                    scope: 0,
                    taken: NodeSet::default(),
                };
                Cow::Owned(Increment {
                    parts: smallvec![part],
                    ..Increment::default()
                })
            }
        }
    }

    /// What the ticket asks of its queue.
    #[inline]
    pub(crate) fn claim(&self, job: &Ticket) -> Claim {
        let charge = match job.form {
            Form::Plain { .. } => self.shapes.estimated_charge(job.shape).times(job.tasks),
            Form::Intricate(id) => self.increments[id].estimated_charge(&self.shapes),
        };
        Claim {
            queue: job.queue,
            charge,
            preemptible: job.preemptible,
        }
    }

    /// A node of `class`, with `space` free, has come into service or else left it.
    pub(super) fn follow_service(&mut self, class: &Class, space: &Space, opens: bool) {
        self.rooms.follow(|shape, all| {
            let room = u64::from(self.shapes[shape].room_on(class, space));
            if opens {
                *all += room;
            } else {
                *all -= room;
            }
        });
        self.note(PoolEvent::NodesChanged);
    }

    /// Brings the counts of room up to date.
    pub(super) fn follow(&mut self, changes: &[Change], nodes: &Nodes) {
        if self.rooms.is_empty() {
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
            self.rooms.follow(|shape, room| {
                let shape = &self.shapes[shape];
                if shape.suits(class) {
                    *room += count * u64::from(shape.room(class, &after.space));
                    *room -= count * u64::from(shape.room(class, &before.space));
                }
            });
        }
    }
}
