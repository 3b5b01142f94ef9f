//! What a cluster is made of, as its operator describes it.

use crate::{Duration, NodeRange, NodeSet, ResourceNames, Resources};

/// Nodes and partitions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// The layout of every resource vector.
    pub resource_names: ResourceNames,
    /// Nodes are numbered through these groups in order.
    pub groups: Vec<NodeGroup>,
    /// They may overlap. A node in none of them runs no jobs.
    pub partitions: Vec<Partition>,
}

impl Cluster {
    /// The number of nodes.
    pub fn node_count(&self) -> u32 {
        self.groups.iter().map(|group| group.count).sum()
    }

    /// The sum of all nodes' capacities.
    pub fn capacity(&self) -> Resources {
        self.groups.iter().fold(Resources::default(), |sum, group| sum + group.capacity.times(group.count))
    }

    /// Each group, with the nodes that it stands for.
    pub fn group_ranges(&self) -> impl Iterator<Item = (&NodeGroup, NodeRange)> {
        self.groups.iter().scan(0, |end, group| {
            *end += group.count;
            Some((group, NodeRange { start: *end - group.count, end: *end }))
        })
    }
}

/// Identical nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeGroup {
    /// How many there are.
    pub count: u32,
    /// What each offers to jobs.
    pub capacity: Resources,
    /// What each draws.
    pub watts: Watts,
    /// How the draw rises from idle to busy.
    pub draw: Draw,
    /// The time from switching on to running jobs.
    pub boot: Duration,
    /// The rent of each while it is not off, in the currency of the electricity prices.
    pub price_per_hour: f64,
}

impl NodeGroup {
    /// `count` owned nodes with the default watts and boot time.
    pub fn new(count: u32, capacity: Resources) -> NodeGroup {
        let (watts, draw) = Default::default();
        NodeGroup { count, capacity, watts, draw, boot: Duration::MINUTE * 5, price_per_hour: 0.0 }
    }
}

/// The power draw of one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watts {
    /// With all its cores in use.
    pub busy: f64,
    /// While on and without work, or booting.
    pub idle: f64,
    /// While switched off.
    pub off: f64,
    /// On top, for each GPU in use.
    pub per_gpu: f64,
}

impl Default for Watts {
    fn default() -> Watts {
        Watts { busy: 450.0, idle: 150.0, off: 0.0, per_gpu: 0.0 }
    }
}

/// How a node's draw depends on its use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Draw {
    /// Any job makes it draw `busy`.
    #[default]
    Step,
    /// It goes from `idle` to `busy` with the share of its cores in use.
    Linear,
}

/// A position in [`Cluster::partitions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(pub u32);

/// The nodes that a job may run on.
#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    /// What users call it.
    pub name: String,
    /// Its nodes.
    pub nodes: NodeSet,
    /// The longest limit that a job may have, and the limit of a job that gives none.
    pub max_time: Option<Duration>,
}
