//! Placement from outside the core: what an advisor is shown, and how its answer is checked.
//!
//! A request lists every node, so advisors suit clusters of up to a few thousand.

use std::fmt::Debug;

use ebbtide_energy::Duration;

use crate::state::ticket::{Form, Ticket};
use crate::{Affinity, Allocation, Declared, Devices, NodeId, NodeRange, Span};

/// A job's identical tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bid {
    /// How many there are.
    pub tasks: u32,
    /// What each needs, in thousandths of a core.
    pub millicores: u64,
    /// And in bytes.
    pub memory: u64,
    /// The job's declared duration, or else its limit, or else a century.
    pub duration: Duration,
    /// Absent for a job that runs as fast anywhere.
    pub affinity: Option<Affinity>,
}

impl Bid {
    /// How long the job runs on this many nodes.
    pub fn run_time(&self, nodes: u32) -> Duration {
        let declared = self.affinity.map(|affinity| Declared {
            duration: self.duration,
            affinity,
        });
        declared.map_or(self.duration, |declared| {
            declared.run_time(self.tasks, nodes)
        })
    }
}

/// What one node offers to a job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Vacancy {
    /// How many of the job's tasks it has room for.
    pub room: u32,
    /// What is free, in thousandths of a core.
    pub millicores: u64,
    /// And in bytes.
    pub memory: u64,
    /// For how long it stays on anyway.
    pub paid_for: Duration,
    /// False if it is off, or would go off at this instant and could come back at once.
    pub is_on: bool,
    /// Its rent, in millionths for each hour, so that equal bills compare equal.
    pub price: u64,
    /// The bytes in the unit, binary or decimal, in which the node's memory is a round number.
    pub gigabyte: u64,
}

impl Vacancy {
    /// What the rent grows by if the node is held for `run` from now.
    pub fn rent_for(&self, run: Duration) -> f64 {
        self.price as f64 * 1e-6 * (run - self.paid_for).max(Duration::ZERO).as_hours()
    }
}

/// A job whose turn it is and that fits, with all that is known about where it could go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlacementRequest {
    /// The job.
    pub bid: Bid,
    /// One for each node of the cluster.
    pub nodes: Vec<Vacancy>,
    /// How long ago it was submitted.
    pub waited: Duration,
    /// How much longer it may be kept waiting by choice.
    pub may_wait: Duration,
    /// Until the next running job ends, if any runs.
    pub next_end: Option<Duration>,
    /// How many jobs wait behind it.
    pub queued: usize,
    /// The first of them.
    pub next: Option<Bid>,
}

/// A placement stage from outside the core. It answers with how many tasks go on each node. The
/// scheduler checks each answer, and falls back on its [`Packing`](crate::Packing) rule.
///
/// It is asked only about a gang of like tasks that share no GPU and have no locality.
pub trait PlacementAdvisor: Debug + Send + Sync {
    /// For a job that is to start now, which may be passing a blocked one. Only the request's job
    /// and nodes need be filled in.
    fn place(&self, request: &PlacementRequest) -> Vec<u32>;

    /// For the job whose turn it is. `None` keeps it waiting until a job arrives or ends.
    fn advise(&self, request: &PlacementRequest) -> Option<Vec<u32>> {
        Some(self.place(request))
    }

    /// For how long it may keep a job waiting that could start.
    fn longest_hold(&self) -> Duration {
        Duration::ZERO
    }
}

/// Why a proposal was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadProposal {
    /// No job that fits has its turn.
    #[error("no job is waiting for a place")]
    NoJob,
    /// It does not have one count for each node, or they do not add up to the job's tasks.
    #[error("it does not place each of the job's tasks once")]
    WrongCount,
    /// This node lacks the room.
    #[error("node {0} has no room for that many tasks")]
    NoRoom(NodeId),
}

pub(super) fn check(
    counts: &[u32],
    tasks: u32,
    node_count: u32,
    room: impl Fn(NodeId) -> u32,
) -> Result<(), BadProposal> {
    let placed: u64 = counts.iter().copied().map(u64::from).sum();
    if counts.len() != node_count as usize || placed != tasks.into() {
        return Err(BadProposal::WrongCount);
    }
    let mut nodes = (0..).zip(counts);
    match nodes.find(|&(node, &count)| count > 0 && count > room(node)) {
        Some((node, _)) => Err(BadProposal::NoRoom(node)),
        None => Ok(()),
    }
}

impl PlacementRequest {
    /// `None` if the counts are faulty.
    pub(super) fn allocation(&self, job: &Ticket, counts: &[u32]) -> Option<Allocation> {
        let room = |node: NodeId| self.nodes[node as usize].room;
        check(counts, job.tasks, self.nodes.len() as u32, room).ok()?;
        Some(allocation(job, counts))
    }

    pub(super) fn has_room(&self) -> bool {
        self.nodes
            .iter()
            .map(|node| u64::from(node.room))
            .sum::<u64>()
            >= self.bid.tasks.into()
    }
}

/// `counts` have been checked.
pub(super) fn allocation(job: &Ticket, counts: &[u32]) -> Allocation {
    let Form::Plain { group, .. } = job.form else {
        unreachable!("only a plain increment is for an advisor")
    };
    let span = |(node, &tasks)| Span {
        nodes: NodeRange::single(node),
        tasks,
        group,
        devices: Devices::default(),
        shape: job.shape,
    };
    Allocation::of(
        (0..)
            .zip(counts)
            .filter(|&(_, &tasks)| tasks > 0)
            .map(span)
            .collect(),
        false,
    )
}
