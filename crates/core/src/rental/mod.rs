//! Placement on rented nodes, which cost money for exactly as long as they host a task.
//!
//! These rules look at every node in turn, so they suit clusters of up to a few thousand.

mod cover;
mod rules;

use std::borrow::Cow;
use std::fmt::Debug;

use ebbtide_energy::Duration;

use crate::backfill::View;
use crate::placement::Supply;
use crate::state::backlog::{Form, Ticket, planned_run};
use crate::state::nodes::Power;
use crate::{Allocation, Devices, NodeId, NodeRange, Slot, Span};

/// How a job's tasks must lie for it to run at full speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Affinity {
    /// All on one node, as they talk to each other a lot.
    Together,
    /// Each on a node of its own, as they compete for its processors or memory.
    Apart,
}

impl Affinity {
    /// Whether `tasks` tasks on `nodes` nodes lie like that.
    pub fn is_met(self, tasks: u32, nodes: u32) -> bool {
        nodes == if self == Affinity::Together { 1 } else { tasks }
    }
}

/// What a job promises about its own run time. No limit cuts such a job short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Declared {
    /// How long it runs at full speed.
    pub duration: Duration,
    /// Placed in any other way, it runs 30% longer.
    pub affinity: Affinity,
}

impl Declared {
    /// How long it runs with `tasks` tasks on `nodes` nodes.
    pub fn run_time(self, tasks: u32, nodes: u32) -> Duration {
        if self.affinity.is_met(tasks, nodes) {
            self.duration
        } else {
            self.longest()
        }
    }

    /// How long it runs when it is slowed down.
    pub fn longest(self) -> Duration {
        Duration::from_milliseconds(planned_run(self.duration).milliseconds() * 13 / 10)
    }

    /// The inverse of [`Declared::longest`].
    fn with_longest(longest: Duration, affinity: Affinity) -> Declared {
        Declared {
            duration: Duration::from_milliseconds((longest.milliseconds() * 10 + 12) / 13),
            affinity,
        }
    }
}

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
    /// In millionths for each hour, so that equal bills compare equal.
    price: u64,
    /// Of the unit, binary or decimal, in which the node's memory is a round number.
    gigabyte: u64,
}

impl Vacancy {
    /// What the rent grows by if the node is held for `run` from now.
    pub fn rent_for(&self, run: Duration) -> f64 {
        self.price as f64 * 1e-6 * (run - self.paid_for).max(Duration::ZERO).as_hours()
    }

    fn bill(&self, run: Duration) -> u128 {
        u128::from(self.price) * (run - self.paid_for).milliseconds().max(0) as u128
    }
}

/// A job whose turn it is and that fits, with all that is known about where it could go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Market {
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

/// Proposes placements. The scheduler checks each one, and replaces a faulty one with that of
/// `ilp-aware`.
pub trait PlacementAdvisor: Debug + Send + Sync {
    /// For how long it may keep a job waiting that could start.
    fn longest_hold(&self) -> Duration;

    /// How many tasks go on each node, or `None` to wait until a job arrives or ends.
    fn advise(&self, market: &Market) -> Option<Vec<u32>>;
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

/// `rooms` has a way to work out the room of each node.
pub(crate) fn check(
    counts: &[u32],
    tasks: u32,
    rooms: impl ExactSizeIterator<Item = impl Fn() -> u32>,
) -> Result<(), BadProposal> {
    if counts.len() != rooms.len()
        || counts.iter().copied().map(u64::from).sum::<u64>() != tasks.into()
    {
        return Err(BadProposal::WrongCount);
    }
    let overfilled = counts
        .iter()
        .zip(rooms)
        .position(|(&count, room)| count > 0 && count > room());
    overfilled.map_or(Ok(()), |node| Err(BadProposal::NoRoom(node as NodeId)))
}

impl Market {
    pub(crate) fn has_room(&self) -> bool {
        self.nodes
            .iter()
            .map(|node| u64::from(node.room))
            .sum::<u64>()
            >= self.bid.tasks.into()
    }
}

impl View<'_> {
    /// Whether a count for each node says all about the step's place.
    pub(crate) fn is_for_rent(&self, job: &Ticket) -> bool {
        job.is_plain()
            && self.pool.shapes[job.shape].devices == 0
            && self.model_allowance(job).is_none()
    }

    pub(crate) fn bid(&self, job: &Ticket) -> Bid {
        let amounts = &self.pool.shapes[job.shape].amounts;
        let longest = job.planned_run();
        Bid {
            tasks: job.tasks,
            millicores: amounts[Slot::CPU],
            memory: amounts[Slot::MEMORY],
            duration: job.affinity.map_or(longest, |affinity| {
                Declared::with_longest(longest, affinity).duration
            }),
            affinity: job.affinity,
        }
    }

    /// Fills in the job and the nodes.
    pub(crate) fn survey(&self, job: &Ticket, supply: Supply, market: &mut Market) {
        let shape = &self.pool.shapes[job.shape];
        let nodes = self.nodes;
        let vacancy = |node| {
            let kind = nodes.kind_of(node);
            let class = nodes.class(kind);
            let (space, is_offered) = match supply {
                Supply::Sketched(sketch) | Supply::Only(sketch) if sketch.contains(node) => {
                    (sketch.space(nodes, node), true)
                }
                _ => (
                    Cow::Borrowed(&kind.space),
                    !matches!(supply, Supply::Only(_)),
                ),
            };
            let idles_until = if nodes.is_idle(kind) {
                self.idle_timers.map(|timers| timers.expiry(node))
            } else {
                None
            };
            let paid_for = idles_until.map_or(Duration::ZERO, |until| {
                (until - self.now).max(Duration::ZERO)
            });
            let is_binary = class.group.capacity[Slot::MEMORY].is_multiple_of(1 << 20);
            Vacancy {
                room: if is_offered {
                    shape.room_on(class, &space)
                } else {
                    0
                },
                millicores: space.free[Slot::CPU],
                memory: space.free[Slot::MEMORY],
                paid_for,
                is_on: paid_for > Duration::ZERO
                    || kind.power < Power::Off && class.group.boot > Duration::ZERO,
                price: (class.group.price_per_hour * 1e6 + 0.5) as u64,
                gigabyte: if is_binary { 1 << 30 } else { 1_000_000_000 },
            }
        };
        market.bid = self.bid(job);
        market.nodes.clear();
        market.nodes.extend((0..nodes.count()).map(vacancy));
        // They come by deadline, so each node is left with its latest.
        for (&(deadline, _), placed) in &self.pool.placed {
            for span in placed.allocation.spans() {
                for node in &mut market.nodes[span.nodes.indices()] {
                    node.paid_for = (deadline - self.now).max(Duration::ZERO);
                    node.is_on = true;
                }
            }
        }
    }
}

/// `counts` have been checked.
pub(crate) fn allocation(job: &Ticket, counts: &[u32]) -> Allocation {
    let Form::Plain { group, .. } = job.form else {
        unreachable!("only a plain step is for rent")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_recovered_from_its_slowed_one() {
        for milliseconds in 1..100 {
            let declared = Declared {
                duration: Duration::from_milliseconds(milliseconds),
                affinity: Affinity::Apart,
            };
            assert_eq!(
                Declared::with_longest(declared.longest(), Affinity::Apart),
                declared
            );
        }
    }
}
