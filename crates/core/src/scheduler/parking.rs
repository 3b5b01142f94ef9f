//! Nodes that are kept from jobs, by a driver or by an advisor that is asked each hour.
//!
//! A parked node is off and has nothing free, so every search and every count of room passes it by.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use ebbtide_energy::{Duration, Interval, Price, Time};

use super::pass::Pass;
use super::{Decision, Scheduler};
use crate::state::nodes::Power;
use crate::state::space::Space;
use crate::state::transaction::Transaction;
use crate::{JobId, NodeId, NodeRange, NodeSet, Slot};

/// How far back an advisor is shown prices.
const PRICE_HISTORY: Duration = Duration::from_seconds(8 * 86_400);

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

/// Decides how many nodes jobs may use, each hour and when a node comes into service. The scheduler
/// overrules it and gives back every node while no price is known, and while any job has waited
/// past its maximum delay.
pub trait PowerAdvisor: Debug + Send + Sync {
    /// `prices` are those that have been published, from a week ago on.
    fn advise(&self, now: Time, prices: &[Interval<Price>], occupancy: &Occupancy) -> Switch;
}

#[derive(Debug)]
pub(super) struct Governor {
    advisor: Arc<dyn PowerAdvisor>,
    max_delay: Duration,
    prices: Vec<Interval<Price>>,
    /// Jobs by the end of their patience. One that has got its place stays until it is the first.
    dues: BTreeSet<(Time, JobId)>,
    next_review: Time,
    pub(super) wake_up: Time,
}

impl Governor {
    pub(super) fn new(advisor: Arc<dyn PowerAdvisor>, max_delay: Duration, now: Time) -> Governor {
        Governor {
            advisor,
            max_delay,
            prices: Vec::new(),
            dues: BTreeSet::new(),
            next_review: now,
            wake_up: now,
        }
    }

    pub(super) fn on_prices(&mut self, prices: &[Interval<Price>]) {
        let known = self.prices.last().map(|last| last.end);
        self.prices.extend(
            prices
                .iter()
                .filter(|interval| known.is_none_or(|known| interval.start >= known)),
        );
    }

    /// Otherwise a node that joins just after a review would idle for an hour.
    pub(super) fn on_node_opened(&mut self, now: Time) {
        self.next_review = now;
        self.wake_up = now;
    }

    pub(super) fn on_submit(&mut self, id: JobId, submitted: Time, max_delay: Option<Duration>) {
        self.dues
            .insert((submitted + max_delay.unwrap_or(self.max_delay), id));
    }
}

impl Scheduler {
    /// Parks nodes or gives them back. If idle nodes sleep, one that is given back stays off until
    /// a job gets it.
    pub fn switch(&mut self, now: Time, switch: Switch, decisions: &mut Vec<Decision>) {
        match switch {
            Switch::Off(count @ 1..) => self.park(now, count, decisions),
            Switch::On(count @ 1..) if !self.parked.is_empty() => {
                let nodes = self.parked.lowest(count);
                self.unpark(now, nodes.ranges());
            }
            _ => {}
        }
    }

    /// Counts the nodes that are in service and in a partition, and leaves the lists empty.
    pub fn count_nodes(&self, occupancy: &mut Occupancy) {
        let classes = self.pools_classes();
        let all: u32 = classes
            .clone()
            .map(|class| self.nodes.layout.classes[class].nodes.count())
            .sum();
        occupancy.gaps.clear();
        occupancy.waiting.clear();
        occupancy.idle = self.unused().map(NodeSet::count).sum();
        occupancy.parked = self.parked.count();
        occupancy.used = all.saturating_sub(occupancy.idle + occupancy.parked + self.nodes.closed);
    }

    /// Describes the cluster in `occupancy`.
    pub fn describe_nodes(&self, occupancy: &mut Occupancy) {
        self.count_nodes(occupancy);
        let kinds = self
            .pools_classes()
            .flat_map(|class| self.nodes.kinds_in(class));
        let used = kinds.filter(|(kind, _)| !self.nodes.is_unused(kind));
        occupancy
            .gaps
            .extend(used.map(|(kind, members)| (kind.space.free[Slot::CPU], members.count())));
        occupancy.gaps.sort_unstable();
        for pool in &self.pools {
            let jobs = pool
                .backlog
                .jobs()
                .take(Occupancy::MOST_WAITING - occupancy.waiting.len());
            occupancy.waiting.extend(jobs.map(|job| Waiting {
                submitted: self.submitted(job),
                limit: job.limit,
                tasks: job.tasks,
                millicores: pool.shapes[job.shape].amounts[Slot::CPU],
                distinct_nodes: pool.shapes[job.shape].distinct_nodes,
            }));
        }
    }

    fn pools_classes(&self) -> impl Iterator<Item = usize> + Clone {
        self.nodes
            .layout
            .pools
            .iter()
            .flat_map(|pool| pool.classes.iter().copied())
    }

    fn unused(&self) -> impl Iterator<Item = &NodeSet> {
        let kinds = self
            .pools_classes()
            .flat_map(|class| self.nodes.kinds_in(class));
        kinds
            .filter(|(kind, _)| self.nodes.is_unused(kind))
            .map(|(_, members)| members)
    }

    fn park(&mut self, now: Time, count: u32, decisions: &mut Vec<Decision>) {
        let mut candidates: NodeSet = self.unused().flat_map(NodeSet::ranges).copied().collect();
        for node in self.idle_timers.iter().flat_map(|timers| timers.pinned()) {
            if candidates.contains(node) {
                candidates.remove(NodeRange::single(node));
            }
        }
        let chosen = candidates.lowest(count);
        self.advance(now);
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        transaction.update_all(chosen.ranges(), |kind, _| {
            kind.power = Power::Off;
            kind.space = Space::default();
        });
        transaction.commit();
        chosen
            .ranges()
            .iter()
            .for_each(|&range| self.parked.insert(range));
        if self.idle_timers.is_some() {
            let awake = self
                .changes
                .iter()
                .filter(|change| self.nodes.kind(change.before).power == Power::On);
            decisions.extend(awake.map(|change| Decision::PowerOff(change.nodes)));
        }
        self.follow_parking();
    }

    pub(super) fn unpark(&mut self, now: Time, nodes: &[NodeRange]) {
        let power = if self.idle_timers.is_some() {
            Power::Off
        } else {
            Power::On
        };
        self.advance(now);
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        transaction.update_all(nodes, |kind, class| {
            kind.power = power;
            kind.space = class.vacant.clone();
        });
        transaction.commit();
        nodes.iter().for_each(|&range| self.parked.remove(range));
        self.follow_parking();
    }

    pub(super) fn is_parked(&self, node: NodeId) -> bool {
        self.parked.contains(node)
    }

    fn follow_parking(&mut self) {
        if !self.changes.is_empty() {
            for pool in self.pools.iter_mut() {
                pool.follow(&self.changes, &self.nodes);
                pool.reservation = None;
                pool.changed = true;
            }
        }
    }
}

impl Pass<'_> {
    pub(super) fn govern(&mut self) {
        let (now, Some(mut governor)) = (self.now, self.scheduler.governor.take()) else {
            return;
        };
        let waits = |id| {
            self.scheduler
                .jobs
                .get(&id)
                .is_some_and(|record| record.placed.is_empty())
        };
        while governor.dues.first().is_some_and(|&(_, id)| !waits(id)) {
            governor.dues.pop_first();
        }
        let due = governor.dues.first().map_or(Time::NEVER, |&(due, _)| due);
        let is_review = now >= governor.next_review;
        if is_review {
            governor.next_review = now.floor(Duration::HOUR) + Duration::HOUR;
            governor
                .prices
                .retain(|interval| interval.end > now - PRICE_HISTORY);
        }
        let has_a_price = || {
            governor
                .prices
                .iter()
                .any(|interval| (interval.start..interval.end).contains(&now))
        };
        if due <= now || is_review && !has_a_price() {
            self.scheduler
                .switch(now, Switch::On(u32::MAX), self.decisions);
        } else if is_review {
            let mut occupancy = Occupancy::default();
            self.scheduler.describe_nodes(&mut occupancy);
            self.scheduler.switch(
                now,
                governor.advisor.advise(now, &governor.prices, &occupancy),
                self.decisions,
            );
        }
        governor.wake_up = if due > now {
            due.min(governor.next_review)
        } else {
            governor.next_review
        };
        self.scheduler.governor = Some(governor);
    }
}
