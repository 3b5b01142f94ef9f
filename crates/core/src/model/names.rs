//! The names of a cluster's nodes, partitions and queues. Ids are positions, and change with the
//! cluster. Names last, so whatever outlives a cluster goes by them.

use rustc_hash::FxHashMap;

use super::cluster::{Cluster, PartitionId};
use super::node_set::NodeId;
use super::sharing::QueueId;

/// The names of a queue and of those above it, its own first.
pub(crate) type QueuePath = Vec<String>;

pub(crate) struct Names<'a> {
    pub(crate) cluster: &'a Cluster,
    node_count: u32,
    nodes: FxHashMap<&'a str, NodeId>,
    /// Users of different accounts may have queues of one name.
    queues: FxHashMap<&'a str, Vec<QueueId>>,
}

impl<'a> Names<'a> {
    pub(crate) fn of(cluster: &'a Cluster) -> Names<'a> {
        let mut queues = FxHashMap::<&str, Vec<QueueId>>::default();
        for (id, queue) in (0..).map(QueueId).zip(&cluster.sharing.queues) {
            queues.entry(&queue.name).or_default().push(id);
        }
        let node_names = cluster.node_names.iter().map(String::as_str);
        Names {
            cluster,
            node_count: cluster.node_count(),
            nodes: node_names.zip(0..).collect(),
            queues,
        }
    }

    pub(crate) fn node_name(&self, node: NodeId) -> String {
        match self.cluster.node_names.get(node as usize) {
            Some(name) => name.clone(),
            None => node.to_string(),
        }
    }

    pub(crate) fn node(&self, name: &str) -> Option<NodeId> {
        let node = if self.nodes.is_empty() {
            name.parse().ok()?
        } else {
            *self.nodes.get(name)?
        };
        (node < self.node_count).then_some(node)
    }

    pub(crate) fn partition_name(&self, partition: PartitionId) -> &str {
        &self.cluster.partitions[partition.0 as usize].name
    }

    pub(crate) fn partition(&self, name: &str) -> Option<PartitionId> {
        let partitions = &self.cluster.partitions;
        let position = partitions.iter().position(|own| own.name == name)?;
        Some(PartitionId(position as u32))
    }

    pub(crate) fn queue_path(&self, queue: QueueId) -> QueuePath {
        let sharing = &self.cluster.sharing;
        let name = |id: QueueId| sharing.queues[id.index()].name.clone();
        sharing.path(queue).map(name).collect()
    }

    /// A queue whose name is unique is found even if it has moved to another parent.
    pub(crate) fn queue(&self, path: &[String]) -> Option<QueueId> {
        match self.queues.get(path.first()?.as_str())?[..] {
            [only] => Some(only),
            ref all => all.iter().copied().find(|&id| self.queue_path(id) == path),
        }
    }
}
