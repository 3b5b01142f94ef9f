//! Sockets and threads. The core counts a node's CPUs alike, so what a job asks of these is put in
//! terms of a count and a choice of nodes.

use ebbtide_core::{NodeId, NodeRange, NodeSet, PartitionId};

use super::Site;
use crate::model::{Anatomy, Portion, Shape};

impl Site {
    pub(crate) fn set_anatomy(&mut self, node: NodeId, anatomy: Anatomy) {
        self.anatomies.resize(self.names.len(), Anatomy::default());
        self.anatomies[node as usize] = anatomy;
    }

    /// A node that is declared with no more CPUs than it has cores counts each core as one.
    pub(crate) fn anatomy(&self, node: NodeId) -> Anatomy {
        let mut own = self
            .anatomies
            .get(node as usize)
            .copied()
            .unwrap_or_default();
        if self.cores(node) <= own.sockets.saturating_mul(own.cores_per_socket) {
            own.threads_per_core = own.threads_per_core.min(1);
        }
        own
    }

    /// How many CPUs a core counts as, for a job that leaves some threads idle. Of unlike nodes, the
    /// one with the most decides.
    pub(super) fn threads_for(&self, shape: &Shape, partition: PartitionId) -> u32 {
        if shape.threads_per_core == 0 && shape.tasks_per_core == 0 {
            return 1;
        }
        let nodes = self.cluster.partitions[partition.0 as usize].nodes.nodes();
        let threads = nodes.map(|node| self.anatomy(node).threads_per_core);
        threads.fold(1, u32::max)
    }

    /// The nodes that are known to have too few sockets or cores, or too small a disk.
    pub(super) fn too_slight(&self, shape: &Shape, portion: &Portion) -> NodeSet {
        let mut least = shape.anatomy.as_deref().copied().unwrap_or_default();
        if shape.tasks_per_socket > 0 {
            least.sockets = least
                .sockets
                .max(portion.tasks.div_ceil(shape.tasks_per_socket));
        }
        if least == Anatomy::default() {
            return NodeSet::default();
        }
        let falls_short = |&node: &NodeId| {
            let own = self.anatomy(node);
            (1..least.sockets).contains(&own.sockets)
                || (1..least.cores_per_socket).contains(&own.cores_per_socket)
                || (1..least.temporary_disk).contains(&own.temporary_disk)
        };
        self.node_ids()
            .filter(falls_short)
            .map(NodeRange::single)
            .collect()
    }
}
