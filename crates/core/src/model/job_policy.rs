//! What a site's accounting attaches to a job.

use std::ops::Range;

use ebbtide_energy::Time;

use super::node_set::NodeSet;

/// A limit on something that jobs hold while they run, such as the seats of a licence or a user's
/// running jobs. Drivers number them from 0, without large gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LimitId(pub u32);

/// Chosen by the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReservationId(pub u64);

/// Nodes that are kept for some jobs, or for none, at a fixed time.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// What its jobs name it by.
    pub id: ReservationId,
    /// No other job starts on them if its time limit would take it into the reservation.
    pub nodes: NodeSet,
    /// When its own jobs may start.
    pub during: Range<Time>,
}

impl Reservation {
    /// Of these nodes, for this time.
    pub fn new(id: ReservationId, nodes: NodeSet, during: Range<Time>) -> Reservation {
        Reservation { id, nodes, during }
    }
}

/// What a site's rules mean for one job. The default binds it to nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobPolicy {
    /// How much it counts against each limit while it has a place.
    pub draws: Vec<(LimitId, u64)>,
    /// It runs only on this reservation's nodes.
    pub reservation: Option<ReservationId>,
    /// Its class of service, as one bit, if another class may preempt it.
    pub class: u64,
    /// The classes that it may preempt, in any queue. They must form no cycle.
    pub preempts: u64,
    /// Whether it would rather wait than evict any job.
    pub never_evicts: bool,
    /// Whether it is a service, so that no room is kept for a gang in the hope of its end.
    pub never_ends: bool,
    /// For [`Weights`](crate::Weights): its partition's priority, in millionths of the highest.
    pub partition_priority: u32,
    /// The same for its class.
    pub class_priority: u32,
    /// Taken off its weighted priority.
    pub nice: u32,
    /// Its weighted priority, if an operator has fixed that.
    pub fixed_priority: Option<u32>,
}
