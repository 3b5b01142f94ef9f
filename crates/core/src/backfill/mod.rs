//! The backfill stage: who may pass a blocked job.

mod conservative;
mod easy;
mod profile;

pub(crate) use conservative::Plan;
pub(crate) use easy::Reservation;

use crate::nodes::Nodes;
use crate::placement::Offer;
use crate::pool::Pool;
use crate::queue::Ticket;
use crate::shape::Shape;
use crate::{Allocation, Duration, Placement, Time};

/// Who may start while an earlier job of the same pool is blocked.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Backfill {
    /// Nobody.
    None,
    /// Any job that fits. A wide job may starve.
    Greedy,
    /// Any job that cannot delay the first blocked job.
    #[default]
    Easy,
    /// Any job that cannot delay any earlier job.
    Conservative,
}

/// What a stage may look at when it proposes a start.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) now: Time,
    pub(crate) nodes: &'a Nodes,
    pub(crate) pool: &'a Pool,
    pub(crate) placement: Placement,
}

impl<'a> View<'a> {
    pub(crate) fn place(&self, job: &Ticket) -> Option<Allocation> {
        self.place_on(job, Offer::all(self.nodes, self.shape(job)))
    }

    fn place_on(&self, job: &Ticket, offers: impl Iterator<Item = Offer<'a>>) -> Option<Allocation> {
        self.placement.place(self.nodes, self.shape(job), job.tasks, offers)
    }

    fn shape(&self, job: &Ticket) -> &'a Shape {
        &self.pool.shapes[job.shape]
    }

    /// When a job placed there now would start at the latest.
    fn start_on(&self, allocation: &Allocation) -> Time {
        self.now + self.nodes.boot_wait(allocation).unwrap_or_default()
    }
}

/// Protects the blocked jobs of one pool from those that want to pass them, for one pass.
pub(crate) trait Guard {
    /// A job of this many tasks with a longer limit need not ask.
    fn longest_limit(&self, _tasks: u32) -> Duration {
        Duration::FOREVER
    }

    /// As [`Guard::longest_limit`], for the lane of a job that was just refused.
    fn longest_limit_after_refusing(&self, job: &Ticket) -> Duration {
        job.limit - Duration::MILLISECOND
    }

    /// A place for `job` that harms no one, if there is one. Jobs ask in queue order, and the guard
    /// takes it that a job with a place starts.
    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation>;
}

/// Protects no one.
pub(crate) struct Unguarded;

impl Guard for Unguarded {
    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        view.place(job)
    }
}
