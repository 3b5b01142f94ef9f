//! The fixed structure that follows from a cluster: classes of node, and pools of partitions.

use std::collections::BTreeMap;

use crate::shape::Shape;
use crate::{Cluster, Duration, NodeGroup, NodeRange, NodeSet, PartitionId, Rejection, Resources, Slot};

pub(crate) type ClassId = usize;
pub(crate) type PoolId = usize;

/// The nodes of one group that are in the same partitions.
#[derive(Debug)]
pub(crate) struct Class {
    pub(crate) group: NodeGroup,
    pub(crate) nodes: NodeSet,
    partitions: Vec<PartitionId>,
}

impl Class {
    pub(crate) fn serves(&self, partition: PartitionId) -> bool {
        self.partitions.contains(&partition)
    }
}

#[derive(Debug)]
pub(crate) struct PartitionLayout {
    pub(crate) classes: Vec<ClassId>,
    pub(crate) pool: PoolId,
    pub(crate) max_time: Option<Duration>,
}

/// Partitions that share nodes, directly or through others, form a pool. Jobs of different pools
/// never compete, so each pool has its own queue and its own reservations.
#[derive(Clone, Debug, Default)]
pub(crate) struct PoolLayout {
    pub(crate) classes: Vec<ClassId>,
    pub(crate) capacity: Resources,
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) classes: Vec<Class>,
    partitions: Vec<PartitionLayout>,
    pub(crate) pools: Vec<PoolLayout>,
}

impl Layout {
    pub(crate) fn new(cluster: &Cluster) -> Layout {
        let classes = classes(cluster);
        let pool_ids = pool_ids(cluster.partitions.len(), &classes);
        let mut partitions: Vec<PartitionLayout> = (cluster.partitions.iter().zip(&pool_ids))
            .map(|(partition, &pool)| PartitionLayout { classes: vec![], pool, max_time: partition.max_time })
            .collect();
        let mut pools = vec![PoolLayout::default(); pool_ids.iter().max().map_or(0, |last| last + 1)];
        for (id, class) in classes.iter().enumerate() {
            for partition in &class.partitions {
                partitions[partition.0 as usize].classes.push(id);
            }
            if let Some(partition) = class.partitions.first() {
                let pool = &mut pools[pool_ids[partition.0 as usize]];
                pool.classes.push(id);
                pool.capacity = pool.capacity + class.group.capacity.times(class.nodes.count());
            }
        }
        Layout { classes, partitions, pools }
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Option<&PartitionLayout> {
        self.partitions.get(id.0 as usize)
    }

    pub(crate) fn pool_of(&self, partition: PartitionId) -> &PoolLayout {
        &self.pools[self.partitions[partition.0 as usize].pool]
    }

    pub(crate) fn class_ids(&self, partition: PartitionId) -> &[ClassId] {
        &self.partitions[partition.0 as usize].classes
    }

    pub(crate) fn classes_of(&self, partition: PartitionId) -> impl Iterator<Item = &Class> + Clone {
        self.class_ids(partition).iter().map(|&id| &self.classes[id])
    }

    /// Checks that the tasks would fit their partition if it were empty.
    pub(crate) fn check_fit(&self, shape: &Shape, tasks: u32) -> Result<(), Rejection> {
        // Memory may be unlimited, so a task that asked for nothing else would fit without end.
        if tasks == 0 || shape.request.with(Slot::MEMORY, 0).is_used_up() {
            return Err(Rejection::EmptyRequest);
        }
        let classes = self.classes_of(shape.partition);
        let room =
            |class: &Class| u64::from(shape.room(&class.group.capacity)) * u64::from(class.nodes.count());
        match classes.clone().map(room).sum::<u64>() {
            0 => {
                let classes_short_of = |slot: &Slot| {
                    classes.clone().filter(|class| class.group.capacity[*slot] < shape.request[*slot]).count()
                };
                Err(Rejection::TaskTooLarge(Slot::all().max_by_key(classes_short_of).unwrap_or(Slot::CPU)))
            }
            room if room < tasks.into() => Err(Rejection::TooWide),
            _ => Ok(()),
        }
    }
}

fn classes(cluster: &Cluster) -> Vec<Class> {
    let partition_ranges =
        cluster.partitions.iter().flat_map(|partition| partition.nodes.ranges().iter().copied());
    let ranges = partition_ranges.chain(cluster.group_ranges().map(|(_, range)| range));
    let mut edges: Vec<u32> = ranges.flat_map(|range| [range.start, range.end]).collect();
    edges.sort_unstable();
    edges.dedup();

    let mut classes = Vec::new();
    for (group, range) in cluster.group_ranges() {
        let mut by_partitions = BTreeMap::<Vec<PartitionId>, NodeSet>::new();
        let within = &edges[edges.partition_point(|&edge| edge < range.start)..];
        for pair in within.windows(2).take_while(|pair| pair[1] <= range.end) {
            let members = (0..).zip(&cluster.partitions).filter(|(_, each)| each.nodes.contains(pair[0]));
            let nodes = by_partitions.entry(members.map(|(id, _)| PartitionId(id)).collect()).or_default();
            nodes.insert(NodeRange { start: pair[0], end: pair[1] });
        }
        let class = |(partitions, nodes)| Class { group: group.clone(), nodes, partitions };
        classes.extend(by_partitions.into_iter().map(class));
    }
    classes
}

/// The pool of each partition, numbered without gaps.
fn pool_ids(partition_count: usize, classes: &[Class]) -> Vec<PoolId> {
    let mut labels: Vec<usize> = (0..partition_count).collect();
    for pair in classes.iter().flat_map(|class| class.partitions.windows(2)) {
        let (kept, merged) = (labels[pair[0].0 as usize], labels[pair[1].0 as usize]);
        labels.iter_mut().filter(|label| **label == merged).for_each(|label| *label = kept);
    }
    let mut distinct = labels.clone();
    distinct.sort_unstable();
    distinct.dedup();
    labels.iter().map(|label| distinct.partition_point(|other| other < label)).collect()
}
