//! What the cluster file adds to a cluster whose nodes another scheduler lists.

use ebbtide_core::{Cluster, NodeGroup};
use rustc_hash::FxHashMap;

use super::{Builder, ClusterFile, MAX_NODES, NodeOperation, Operation, parse, schema};
use crate::{Error, hostlist, parse_percent};

/// The jobs of a steered Slurm that may be held. Any one match is enough.
#[derive(Clone, Debug, PartialEq)]
pub struct OptIn {
    /// Every job.
    pub all: bool,
    /// Those that can run only in these.
    pub partitions: Vec<String>,
    /// Those with one of these.
    pub qos: Vec<String>,
    /// Those of these accounts.
    pub accounts: Vec<String>,
    /// Those with this word in their comment. `WORD=6h` gives a delay of the job's own, and
    /// `WORD=0` opts out.
    pub word: String,
    /// The share of those jobs that is never held, for the report to compare the others with.
    pub control: f64,
    /// Where steering writes all this for the submit script, as the cluster file names it.
    pub file: Option<String>,
}

impl Default for OptIn {
    fn default() -> OptIn {
        OptIn {
            all: false,
            partitions: Vec::new(),
            qos: Vec::new(),
            accounts: Vec::new(),
            word: "ebbtide".into(),
            control: 0.0,
            file: None,
        }
    }
}

impl Builder<'_> {
    pub(super) fn opt_in(&self, section: &schema::Steering) -> Result<OptIn, Error> {
        let mut opt_in = OptIn {
            all: section.all,
            partitions: section.partitions.clone(),
            qos: section.qos.clone(),
            accounts: section.accounts.clone(),
            file: section.opt_in_file.clone(),
            ..OptIn::default()
        };
        if let Some(word) = &section.comment {
            if word.get_ref().split_whitespace().ne([word.get_ref()]) {
                return Err(self.error(word.span(), "the comment that opts in is one word"));
            }
            opt_in.word.clone_from(word.get_ref());
        }
        if let Some(share) = &section.control {
            let parsed = parse_percent(share.get_ref());
            opt_in.control = parsed.map_err(|cause| self.error(share.span(), cause))?;
        }
        Ok(opt_in)
    }
}

impl ClusterFile {
    /// Stands in where a site has none. All in it is the default.
    pub fn assumed() -> ClusterFile {
        let text = "name = 'cluster'\n[[nodes]]\nnames = 'node'\nresources = { cpu = 1 }\n";
        parse("the assumed cluster file", text).expect("it is valid")
    }

    /// The same site, with other nodes and partitions, and without queues. `cluster` has a group
    /// for each node.
    pub fn with_cluster(&self, cluster: Cluster) -> ClusterFile {
        let models = self.node_models();
        let node = |name: &String| NodeOperation {
            names: name.clone(),
            keep_on: models.keeps_on(name),
            ..NodeOperation::default()
        };
        ClusterFile {
            operation: Operation {
                groups: cluster.node_names.iter().map(node).collect(),
                ..self.operation.clone()
            },
            cluster,
            declares_partitions: true,
            queue_of: super::Membership::default(),
            class_of: super::Membership::default(),
            ..self.clone()
        }
    }

    /// Its figures for nodes.
    pub fn node_models(&self) -> NodeModels {
        let mut by_node = FxHashMap::default();
        for (index, group) in self.operation.groups.iter().enumerate() {
            let names = hostlist::expand(&group.names, MAX_NODES as usize).unwrap_or_default();
            by_node.extend(names.into_iter().map(|name| (name, index)));
        }
        let by_partition = self.cluster.partitions.iter().filter_map(|partition| {
            let first = partition.nodes.nodes().next()?;
            let group = self
                .cluster
                .group_ranges()
                .position(|(_, range)| first < range.end)?;
            Some((partition.name.clone(), group))
        });
        let kept_on = self.operation.groups.iter().map(|group| group.keep_on);
        NodeModels {
            groups: self.cluster.groups.iter().cloned().zip(kept_on).collect(),
            by_node,
            by_partition: by_partition.collect(),
        }
    }
}

/// Watts, boot times and rents, which neither Slurm nor Kubernetes knows.
#[derive(Clone, Debug)]
pub struct NodeModels {
    /// Each with whether its nodes are kept on.
    groups: Vec<(NodeGroup, bool)>,
    by_node: FxHashMap<String, usize>,
    by_partition: FxHashMap<String, usize>,
}

impl NodeModels {
    /// `hardware` with the figures of the file's node of this name, or else of its partition, or
    /// else of its first nodes. A cluster that was inferred from a log has the right partitions,
    /// but made-up names.
    pub fn complete(&self, node: &str, partition: &str, hardware: NodeGroup) -> NodeGroup {
        let index = self
            .by_node
            .get(node)
            .or(self.by_partition.get(partition))
            .copied()
            .unwrap_or(0);
        let NodeGroup {
            power,
            boot,
            price_per_hour,
            ..
        } = self.groups[index].0;
        NodeGroup {
            power,
            boot,
            price_per_hour,
            ..hardware
        }
    }

    /// Whether the file forbids switching this node off.
    pub fn keeps_on(&self, node: &str) -> bool {
        self.by_node
            .get(node)
            .is_some_and(|&index| self.groups[index].1)
    }
}
