//! Nodes that are kept from jobs, by a learned policy or by a driver that trains one.

use ebbtide_energy::{Duration, Time};

use super::timers::IdleTimers;
use crate::state::State;
use crate::state::nodes::{Kind, Power};
use crate::{Decision, NodeRange, NodeSet, Slot};

/// A change in how many nodes jobs may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Switch {
    /// Park up to this many nodes that have no job, lowest first.
    Off(u32),
    /// Change nothing.
    #[default]
    Stay,
    /// Give back up to this many parked nodes, lowest first.
    On(u32),
}

/// How the nodes are used, and what waits for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Occupancy {
    /// The nodes with a job.
    pub used: u32,
    /// Those that jobs may use, and none does.
    pub idle: u32,
    /// Those that are kept from jobs.
    pub parked: u32,
    /// The thousandths of cores that are free on nodes with a job, each with how many nodes have
    /// that free.
    pub gaps: Vec<(u64, u32)>,
    /// The first [`Occupancy::MOST_WAITING`] jobs that wait for room, in order.
    pub waiting: Vec<Waiting>,
}

impl Occupancy {
    /// Further jobs are left out, so that a long queue is no slower to describe.
    pub const MOST_WAITING: usize = 1000;

    /// Counts the nodes that are in service and in a partition, and leaves the lists empty.
    pub(crate) fn count(&mut self, state: &State) {
        let layout = state.layout();
        let classes = layout.pools.iter().flat_map(|pool| &pool.classes);
        let all: u32 = classes
            .map(|&class| layout.classes[class].nodes.count())
            .sum();
        self.gaps.clear();
        self.waiting.clear();
        self.idle = unused(state).map(NodeSet::count).sum();
        self.parked = state.parked().count();
        self.used = all.saturating_sub(self.idle + self.parked + state.nodes().closed);
    }

    pub(crate) fn describe(&mut self, state: &State) {
        self.count(state);
        for (kind, members) in kinds(state) {
            if !state.nodes().is_unused(kind) {
                self.gaps
                    .push((kind.space.free[Slot::CPU], members.count()));
            }
        }
        self.gaps.sort_unstable();
        for pool in state.pools() {
            let jobs = (pool.backlog.jobs()).take(Occupancy::MOST_WAITING - self.waiting.len());
            self.waiting.extend(jobs.map(|job| Waiting {
                submitted: state.jobs()[&job.rank.id].submitted,
                limit: job.limit,
                tasks: job.tasks,
                millicores: pool.shapes[job.shape].amounts[Slot::CPU],
                distinct_nodes: pool.shapes[job.shape].distinct_nodes,
            }));
        }
    }
}

/// A job that waits for room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waiting {
    /// When it was submitted.
    pub submitted: Time,
    /// [`Duration::FOREVER`] if it has none.
    pub limit: Duration,
    /// How many tasks it has.
    pub tasks: u32,
    /// What each needs.
    pub millicores: u64,
    /// Whether each needs a different node.
    pub distinct_nodes: bool,
}

/// `timers` are there if idle nodes sleep. Without them, no node is switched.
pub(super) fn switch(
    state: &mut State,
    timers: Option<&IdleTimers>,
    switch: Switch,
    decisions: &mut Vec<Decision>,
) {
    match switch {
        Switch::Off(count @ 1..) => {
            let mut candidates: NodeSet =
                unused(state).flat_map(NodeSet::ranges).copied().collect();
            for node in timers.into_iter().flat_map(IdleTimers::pinned) {
                if candidates.contains(node) {
                    candidates.remove(NodeRange::single(node));
                }
            }
            let chosen = candidates.lowest(count);
            let were_on = state.park(&chosen);
            if timers.is_some() {
                decisions.extend(were_on.map(Decision::PowerOff));
            }
        }
        Switch::On(count @ 1..) if !state.parked().is_empty() => {
            let chosen = state.parked().lowest(count);
            let power = timers.map_or(Power::On, |_| Power::Off);
            state.unpark(chosen.ranges(), power);
        }
        _ => {}
    }
}

/// Of the nodes that are in service and in a partition, and have anything free.
fn kinds(state: &State) -> impl Iterator<Item = (&Kind, &NodeSet)> {
    let classes = state.layout().pools.iter().flat_map(|pool| &pool.classes);
    classes.flat_map(|&class| state.nodes().kinds_in(class))
}

fn unused(state: &State) -> impl Iterator<Item = &NodeSet> {
    let unused = kinds(state).filter(|(kind, _)| state.nodes().is_unused(kind));
    unused.map(|(_, members)| members)
}
