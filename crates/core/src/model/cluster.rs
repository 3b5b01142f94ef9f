//! What a cluster is made of, as its operator describes it.

use std::collections::BTreeMap;

use crate::{Duration, NodeRange, NodeSet, ResourceNames, Resources, Sharing, Topology};

/// Nodes, partitions and queues.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// The layout of every resource vector.
    pub resource_names: ResourceNames,
    /// Nodes are numbered through these groups in order.
    pub groups: Vec<NodeGroup>,
    /// They may overlap. A node in none of them runs no jobs.
    pub partitions: Vec<Partition>,
    /// Which nodes are close to each other.
    pub topology: Topology,
    /// The queues, if there are any, and how they share the nodes.
    pub sharing: Sharing,
}

impl Cluster {
    /// The number of nodes.
    pub fn node_count(&self) -> u32 {
        self.groups.iter().map(|group| group.count).sum()
    }

    /// The sum of all nodes' capacities.
    pub fn capacity(&self) -> Resources {
        self.groups.iter().map(|group| group.capacity.times(group.count)).sum()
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
    /// What selectors choose by. Groups with different labels are indexed apart, so a label that no
    /// selector uses is best left out.
    pub labels: BTreeMap<String, String>,
    /// The memory of each GPU, of which whole hundreds count. Where it is unknown, no task that asks for GPU
    /// memory runs.
    pub gpu_memory_mib: Option<u32>,
    /// Which GPU tasks the nodes take.
    pub gpu_mode: GpuMode,
}

/// How a node's GPUs are set up. A task that wants no GPU runs whatever this says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum GpuMode {
    /// Whole GPUs, shares of them and MIG instances.
    #[default]
    Any,
    /// No MIG instances, even if the node lists some.
    NoMig,
    /// MIG instances alone.
    MigOnly,
    /// Whole GPUs alone.
    WholeOnly,
}

impl NodeGroup {
    /// The label that names the model of a node's GPUs.
    pub const GPU_MODEL: &str = "gpu_model";

    /// The model of the nodes' GPUs, if it is known.
    pub fn gpu_model(&self) -> Option<&str> {
        self.labels.get(NodeGroup::GPU_MODEL).map(String::as_str)
    }

    /// `count` owned nodes with the default watts and boot time.
    pub fn new(count: u32, capacity: Resources) -> NodeGroup {
        let (watts, draw, price_per_hour, labels, gpu_memory_mib, gpu_mode) = Default::default();
        let boot = Duration::MINUTE * 5;
        NodeGroup { count, capacity, watts, draw, boot, price_per_hour, labels, gpu_memory_mib, gpu_mode }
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
#[non_exhaustive]
pub struct Partition {
    /// What users call it.
    pub name: String,
    /// Its nodes.
    pub nodes: NodeSet,
    /// The longest limit that a job may have, and the limit of a job that gives none.
    pub max_time: Option<Duration>,
    /// The [`pause_cost`](crate::Job::pause_cost) of a job that gives none.
    pub pause_cost: Option<Duration>,
}

impl Partition {
    /// One without a maximum time, whose jobs are not paused.
    pub fn new(name: impl Into<String>, nodes: NodeSet) -> Partition {
        Partition { name: name.into(), nodes, max_time: None, pause_cost: None }
    }
}
