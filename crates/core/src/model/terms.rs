//! What a site's accounting attaches to a job.

use std::ops::Range;

use ebbtide_energy::Time;

use crate::NodeSet;

/// Anything counted that jobs hold while they run, such as the seats of a licence or a user's
/// running jobs. Drivers number them from 0, without large gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AllowanceId(pub u32);

/// Chosen by the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BookingId(pub u64);

/// Nodes that are kept for some jobs, or for none, at a fixed time. Slurm calls it a reservation.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    /// What its jobs name it by.
    pub id: BookingId,
    /// No other job starts on them whose limit would take it into that time.
    pub nodes: NodeSet,
    /// When its own jobs may start.
    pub during: Range<Time>,
}

impl Booking {
    /// Of these nodes, for this time.
    pub fn new(id: BookingId, nodes: NodeSet, during: Range<Time>) -> Booking {
        Booking { id, nodes, during }
    }
}

/// A job's terms. The default binds it to nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    /// How much of each allowance it holds while it has a place.
    pub draws: Vec<(AllowanceId, u64)>,
    /// It runs only on this booking's nodes.
    pub booking: Option<BookingId>,
    /// Its class of service, as one bit, if another class may preempt it.
    pub class: u64,
    /// The classes that it may preempt, in any queue. They must form no cycle.
    pub preempts: u64,
    /// Whether it would rather wait than evict any job.
    pub never_evicts: bool,
    /// For [`Weights`](crate::Weights): its partition's priority, in millionths of the highest.
    pub partition_merit: u32,
    /// The same for its class.
    pub class_merit: u32,
    /// Taken off its weighted priority.
    pub nice: u32,
}
