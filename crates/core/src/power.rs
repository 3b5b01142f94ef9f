//! The power stage: which nodes sleep. Waking needs no policy, since a job wakes the nodes it gets.

use std::collections::{BTreeSet, VecDeque};

use crate::nodes::{Change, Nodes};
use crate::{Duration, NodeId, NodeRange, Time};

/// What happens to a node without work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PowerPolicy {
    /// It stays on.
    #[default]
    AlwaysOn,
    /// It is switched off once it has been idle for this long.
    OffWhenIdle(Duration),
}

/// Tracks how long each node has been idle.
#[derive(Debug)]
pub(crate) struct IdleTimers {
    timeout: Duration,
    /// When each node's latest idle spell times out.
    expires: Vec<Time>,
    /// Earliest first. A node that got work since stays in its entry, and is passed over then.
    pending: VecDeque<(Time, NodeRange)>,
    /// The nodes that must stay on.
    pinned: BTreeSet<NodeId>,
}

impl IdleTimers {
    pub(crate) fn new(timeout: Duration, node_count: u32, now: Time) -> IdleTimers {
        let pending = [(now + timeout, NodeRange { start: 0, end: node_count })].into();
        IdleTimers {
            timeout,
            expires: vec![now + timeout; node_count as usize],
            pending,
            pinned: BTreeSet::new(),
        }
    }

    pub(crate) fn follow(&mut self, now: Time, changes: &[Change], nodes: &Nodes) {
        for change in changes.iter().filter(|change| nodes.is_idle(nodes.kind(change.after))) {
            self.expires[change.nodes.indices()].fill(now + self.timeout);
            self.pending.push_back((now + self.timeout, change.nodes));
        }
    }

    pub(crate) fn pin(&mut self, now: Time, node: NodeId, pinned: bool) {
        if pinned {
            self.pinned.insert(node);
        } else if self.pinned.remove(&node) {
            self.expires[node as usize] = now + self.timeout;
            self.pending.push_back((now + self.timeout, NodeRange::single(node)));
        }
    }

    pub(crate) fn pinned(&self) -> impl Iterator<Item = NodeId> {
        self.pinned.iter().copied()
    }

    /// When a node that is idle goes off.
    pub(crate) fn expiry(&self, node: NodeId) -> Time {
        self.expires[node as usize]
    }

    pub(crate) fn next_expiry(&self) -> Option<Time> {
        self.pending.front().map(|&(expiry, _)| expiry)
    }

    /// The nodes whose time is up. One may be listed twice.
    pub(crate) fn take_expired(&mut self, now: Time, nodes: &Nodes) -> Vec<NodeRange> {
        let mut expired = Vec::new();
        while let Some((expiry, mut rest)) = self.pending.pop_front_if(|(expiry, _)| *expiry <= now) {
            while rest.count() > 0 {
                let (mut run, kind) = nodes.first_run(rest);
                if nodes.is_idle(nodes.kind(kind)) {
                    run = run.uniform_prefix(&self.expires);
                    if self.expires[run.start as usize] == expiry {
                        let pinned: Vec<NodeId> = self.pinned.range(run.nodes()).copied().collect();
                        expired.extend(run.without(&pinned));
                    }
                }
                rest.start = run.end;
            }
        }
        expired
    }
}
