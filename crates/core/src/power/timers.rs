//! When each idle node is due to go off, and whether it may.

use std::collections::{BTreeSet, VecDeque};

use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::names::Names;
use crate::state::State;
use crate::state::nodes::Nodes;
use crate::{NodeId, NodeRange, NodeSet};

/// Tracks how long each node has been idle.
#[derive(Debug)]
pub(super) struct IdleTimers {
    timeout: Duration,
    /// When each node's latest idle spell times out.
    expires: Vec<Time>,
    /// Earliest first. A node that got work since stays in its entry, and is passed over then.
    pending: VecDeque<(Time, NodeRange)>,
    /// The nodes that must stay on.
    pinned: BTreeSet<NodeId>,
    /// How often a node may go off within any one day.
    most_cycles: Option<u32>,
    /// Under that limit, when each node did so in the last day.
    switched_off: FxHashMap<NodeId, VecDeque<Time>>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct TimerMemory {
    node: String,
    /// Set if it was idle.
    idle_time_left: Option<Duration>,
    switched_off_ago: Vec<Duration>,
}

impl IdleTimers {
    pub(super) fn new(
        timeout: Duration,
        most_cycles: Option<u32>,
        node_count: u32,
        now: Time,
    ) -> IdleTimers {
        let expires = vec![now; node_count as usize];
        let mut timers = IdleTimers {
            timeout,
            expires,
            pending: VecDeque::new(),
            pinned: BTreeSet::new(),
            most_cycles,
            switched_off: FxHashMap::default(),
        };
        timers.expire_at(
            now + timeout,
            NodeRange {
                start: 0,
                end: node_count,
            },
        );
        timers
    }

    /// Starts the timers of the nodes that have become idle.
    pub(super) fn follow(&mut self, state: &mut State) {
        let expiry = state.now() + self.timeout;
        for nodes in state.take_idled() {
            self.expire_at(expiry, nodes);
        }
    }

    pub(super) fn memory(&self, state: &State, names: &Names) -> Vec<TimerMemory> {
        let now = state.now();
        let nodes = state.nodes();
        let memory = |node: NodeId| {
            let is_idle = nodes.is_idle(nodes.kind_of(node));
            let cycles = self.switched_off.get(&node).into_iter().flatten();
            let switched_off_ago: Vec<_> = cycles.map(|&time| now - time).collect();
            (is_idle || !switched_off_ago.is_empty()).then(|| TimerMemory {
                node: names.node_name(node),
                idle_time_left: is_idle.then(|| self.expiry(node) - now),
                switched_off_ago,
            })
        };
        (0..nodes.count()).filter_map(memory).collect()
    }

    pub(super) fn recall(&mut self, memory: &[TimerMemory], then: Time, now: Time, names: &Names) {
        // After a longer gap, a node may have been at work in between.
        let is_recent = now - then <= self.timeout;
        for timer in memory {
            let Some(node) = names.node(&timer.node) else {
                continue;
            };
            if let Some(left) = timer.idle_time_left
                && is_recent
            {
                self.expires[node as usize] = then + left;
                self.pending
                    .push_back((then + left, NodeRange::single(node)));
            }
            if self.most_cycles.is_some() {
                let times = timer.switched_off_ago.iter().map(|&ago| then - ago);
                self.switched_off.insert(node, times.collect());
            }
        }
        self.pending
            .make_contiguous()
            .sort_by_key(|&(expiry, _)| expiry);
    }

    pub(super) fn expire_at(&mut self, time: Time, nodes: NodeRange) {
        self.expires[nodes.indices()].fill(time);
        match self.pending.back() {
            Some(&(last, _)) if last > time => self.pending.insert(
                self.pending.partition_point(|&(other, _)| other <= time),
                (time, nodes),
            ),
            _ => self.pending.push_back((time, nodes)),
        }
    }

    pub(super) fn pin(&mut self, now: Time, node: NodeId, pinned: bool) {
        if pinned {
            self.pinned.insert(node);
        } else if self.pinned.remove(&node) {
            self.expire_at(now + self.timeout, NodeRange::single(node));
        }
    }

    pub(super) fn pinned(&self) -> impl Iterator<Item = NodeId> {
        self.pinned.iter().copied()
    }

    /// When a node that is idle goes off.
    pub(super) fn expiry(&self, node: NodeId) -> Time {
        self.expires[node as usize]
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.pending.front().map(|&(expiry, _)| expiry)
    }

    /// The nodes whose time is up. One may be listed twice.
    pub(super) fn take_expired(&mut self, now: Time, nodes: &Nodes) -> Vec<NodeRange> {
        let mut expired = Vec::new();
        while let Some((expiry, mut rest)) = self.pending.pop_front_if(|(expiry, _)| *expiry <= now)
        {
            while rest.count() > 0 {
                let (mut run, kind) = nodes.first_run(rest);
                if nodes.is_idle(nodes.kind(kind)) {
                    run = run.uniform_prefix(&self.expires);
                    if self.expires[run.start as usize] == expiry {
                        expired.push(run);
                    }
                }
                rest.start = run.end;
            }
        }
        expired
    }

    /// Those of these idle nodes that may go off, which it takes them to do.
    pub(super) fn let_go(&mut self, now: Time, idle: Vec<NodeRange>) -> Vec<NodeRange> {
        if self.pinned.is_empty() && self.most_cycles.is_none() {
            return idle;
        }
        let nodes = NodeSet::from_iter(idle);
        let going = nodes
            .nodes()
            .filter(|&node| !self.pinned.contains(&node) && self.take_cycle(now, node));
        going
            .map(NodeRange::single)
            .collect::<NodeSet>()
            .ranges()
            .to_vec()
    }

    /// A node without one left is due again when it has.
    fn take_cycle(&mut self, now: Time, node: NodeId) -> bool {
        let Some(most) = self.most_cycles else {
            return true;
        };
        let times = self.switched_off.entry(node).or_default();
        while times
            .pop_front_if(|time| *time + Duration::DAY <= now)
            .is_some()
        {}
        if times.len() < most as usize {
            times.push_back(now);
            return true;
        }
        let renewed = times
            .front()
            .map_or(Time::NEVER, |&first| first + Duration::DAY);
        if self.expires[node as usize] != renewed {
            self.expire_at(renewed, NodeRange::single(node));
        }
        false
    }
}
