//! Where a job's tasks run.

use std::sync::Arc;

use crate::{NodeId, NodeRange, Resources};

/// Neighbouring nodes of one group that each run the same number of a job's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The nodes.
    pub nodes: NodeRange,
    /// The tasks on each.
    pub tasks: u32,
}

/// The places of all of a job's tasks. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation(Arc<[Span]>);

impl Allocation {
    pub(crate) fn new(spans: &[Span]) -> Allocation {
        Allocation(spans.into())
    }

    /// No node is in two spans.
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    /// Each node, with what the tasks on it take if each takes `request`.
    pub(crate) fn amounts(&self, request: &Resources) -> impl Iterator<Item = (NodeId, Resources)> {
        self.0.iter().flat_map(|span| {
            let amount = request.times(span.tasks);
            span.nodes.nodes().map(move |node| (node, amount))
        })
    }

    /// The number of nodes with at least one task.
    pub fn node_count(&self) -> u32 {
        self.0.iter().map(|span| span.nodes.count()).sum()
    }

    /// The number of tasks.
    pub fn task_count(&self) -> u32 {
        self.0.iter().map(|span| span.nodes.count() * span.tasks).sum()
    }
}
