//! Partitions that share nodes, taken together.

use ebbtide_core::{Cluster, NodeGroup, NodeSet, Resources};

/// No node is in two pools.
pub(crate) struct Pools {
    /// Each pool's nodes.
    pub(crate) nodes: Vec<NodeSet>,
    /// What they have between them.
    pub(crate) capacities: Vec<Resources>,
    /// For each partition, its pool.
    pub(crate) of_partition: Vec<usize>,
}

impl Pools {
    pub(crate) fn of(cluster: &Cluster) -> Pools {
        let meet =
            |one: &NodeSet, other: &NodeSet| other.ranges().iter().any(|&own| one.meets(own));
        let mut nodes: Vec<NodeSet> = Vec::new();
        for partition in &cluster.partitions {
            let joined: Vec<NodeSet> = nodes
                .extract_if(.., |pool| meet(pool, &partition.nodes))
                .collect();
            let all = joined.iter().chain([&partition.nodes]);
            nodes.push(all.flat_map(NodeSet::ranges).copied().collect());
        }
        let capacity = |pool| {
            let groups = groups_in(cluster, pool);
            groups
                .map(|(_, group, count)| group.capacity.times(count))
                .sum()
        };
        let of_partition = (cluster.partitions.iter()).map(|own| {
            nodes
                .iter()
                .position(|pool| meet(pool, &own.nodes))
                .unwrap_or(0)
        });
        Pools {
            capacities: nodes.iter().map(capacity).collect(),
            of_partition: of_partition.collect(),
            nodes,
        }
    }
}

/// The groups that have any of these nodes, each with its position and with how many.
pub(crate) fn groups_in<'a>(
    cluster: &'a Cluster,
    nodes: &NodeSet,
) -> impl Iterator<Item = (usize, &'a NodeGroup, u32)> {
    cluster
        .group_ranges()
        .enumerate()
        .filter_map(|(position, (group, members))| {
            let ranges = nodes.ranges();
            let from_here = &ranges[ranges.partition_point(|own| own.end <= members.start)..];
            let within = from_here.iter().take_while(|own| own.start < members.end);
            let count = within
                .map(|own| own.end.min(members.end) - own.start.max(members.start))
                .sum();
            (count > 0).then_some((position, group, count))
        })
}
