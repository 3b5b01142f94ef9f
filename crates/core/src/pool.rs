//! The jobs that compete for one set of nodes.

use std::collections::BTreeMap;

use crate::backfill::Reservation;
use crate::nodes::{Change, Nodes};
use crate::queue::{Queue, Ticket};
use crate::shape::{ShapeId, Shapes};
use crate::{Allocation, JobId, Time};

/// A job that holds resources, whether it runs or waits for its nodes to boot.
#[derive(Debug)]
pub(crate) struct Placed {
    pub(crate) shape: ShapeId,
    pub(crate) tasks: u32,
    pub(crate) allocation: Allocation,
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) shapes: Shapes,
    pub(crate) queue: Queue,
    /// By deadline: the time at which the job has surely ended.
    pub(crate) placed: BTreeMap<(Time, JobId), Placed>,
    /// EASY's reservation from an earlier pass, for as long as it is still right.
    pub(crate) reservation: Option<Reservation>,
    /// Whether a pass might start something that the last one did not.
    pub(crate) changed: bool,
}

impl Pool {
    pub(crate) fn enqueue(&mut self, job: Ticket, nodes: &Nodes) {
        self.queue.insert(job, || nodes.room(&self.shapes[job.shape]));
        self.changed = true;
    }

    pub(crate) fn dequeue(&mut self, job: &Ticket) {
        self.queue.remove(job);
        self.reservation.take_if(|reservation| reservation.job == *job);
        self.changed = true;
    }

    /// Brings the room of each queued shape up to date.
    pub(crate) fn follow(&mut self, changes: &[Change], nodes: &Nodes) {
        if self.queue.len() == 0 {
            return;
        }
        for alike in changes.chunk_by(|one, next| (one.before, one.after) == (next.before, next.after)) {
            let (before, after) = (nodes.kind(alike[0].before), nodes.kind(alike[0].after));
            let count: u64 = alike.iter().map(|change| u64::from(change.nodes.count())).sum();
            for demand in self.queue.demands_mut() {
                let shape = &self.shapes[demand.shape];
                demand.room += count * u64::from(nodes.room_on(after, &after.free, shape));
                demand.room -= count * u64::from(nodes.room_on(before, &before.free, shape));
            }
        }
    }
}
