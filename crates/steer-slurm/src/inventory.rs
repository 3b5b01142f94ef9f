//! The cluster as Slurm describes it, with the watts of the cluster file.

use anyhow::Result;
use ebbtide_core::{
    Cluster, NodeGroup, NodeId, NodeRange, NodeSet, Partition, PartitionId, Resources, Slot,
};
use ebbtide_energy::Duration;
use ebbtide_formats::{MAX_NODES, NodeModels, hostlist, parse_time_limit};
use indexmap::IndexSet;

use crate::commands;
use crate::queue::Listed;
use crate::settings::Settings;

/// What can be done with a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Condition {
    /// Or booting, with what its jobs hold.
    On(Resources),
    Off,
    /// It is down, drained, reserved, kept for a job or on its way off.
    Unavailable,
}

pub(crate) struct Details {
    /// Like `idle+cloud`.
    pub(crate) states: String,
    features: String,
}

impl Details {
    pub(crate) fn has_feature(&self, name: &str) -> bool {
        self.features
            .split(',')
            .any(|own| own == name && !own.is_empty())
    }
}

pub(crate) struct Inventory {
    /// With a group for each node.
    pub(crate) cluster: Cluster,
    /// A node's position is its id, here and below.
    pub(crate) names: IndexSet<String>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) details: Vec<Details>,
    /// By the cluster file.
    pub(crate) kept_on: NodeSet,
}

impl Inventory {
    pub(crate) async fn ask(settings: &Settings, models: &NodeModels) -> Result<Inventory> {
        let fields = [
            "NodeList",
            "PartitionName",
            "CPUs",
            "Memory",
            "Gres",
            "StateLong",
            "CPUsState",
            "AllocMem",
            "GresUsed",
            "Time",
            "StateComplete",
            "Features",
        ];
        let mut rows = commands::table("sinfo", &["--all", "--Node"], fields).await?;
        // sinfo lists a node's partitions in any order, which would look like a changed cluster.
        for of_one_node in rows.chunk_by_mut(|one, next| one[0] == next[0]) {
            of_one_node.sort_unstable();
        }
        let mut inventory = Inventory {
            cluster: Cluster::default(),
            names: IndexSet::default(),
            conditions: Vec::new(),
            details: Vec::new(),
            kept_on: NodeSet::default(),
        };
        let counts_memory = settings.get("SelectTypeParameters").contains("MEMORY");
        for [name, partition, cpus, memory, gres, state, rest @ ..] in &rows {
            let [
                cpus_used,
                memory_used,
                gres_used,
                max_time,
                states,
                features,
            ] = rest;
            let (node, is_new) = inventory.names.insert_full(name.clone());
            if is_new {
                let mut capacity = resources(cpus, memory, gres);
                let mut used = resources(
                    cpus_used.split('/').next().unwrap_or_default(),
                    memory_used,
                    gres_used,
                );
                if !counts_memory {
                    capacity[Slot::MEMORY] = Resources::UNLIMITED;
                    used[Slot::MEMORY] = 0;
                }
                inventory.cluster.groups.push(models.complete(
                    name,
                    partition,
                    NodeGroup::new(1, capacity),
                ));
                inventory.conditions.push(condition(state, used));
                inventory.details.push(Details {
                    states: states.clone(),
                    features: features.clone(),
                });
            }
            let id = inventory.partition(partition).unwrap_or_else(|| {
                let mut new = Partition::new(partition, NodeSet::default());
                new.max_time = parse_time_limit(max_time).filter(|&limit| limit > Duration::ZERO);
                inventory.cluster.partitions.push(new);
                PartitionId(inventory.cluster.partitions.len() as u32 - 1)
            });
            inventory.cluster.partitions[id.0 as usize]
                .nodes
                .insert(NodeRange::single(node as NodeId));
            if models.keeps_on(name) {
                inventory.kept_on.insert(NodeRange::single(node as NodeId));
            }
        }
        inventory.cluster.node_names = inventory.names.iter().cloned().collect();
        Ok(inventory)
    }

    pub(crate) fn partition(&self, name: &str) -> Option<PartitionId> {
        let position = self
            .cluster
            .partitions
            .iter()
            .position(|partition| partition.name == name);
        position.map(|index| PartitionId(index as u32))
    }

    /// Those of a list like `n[1-4]` that exist.
    pub(crate) fn nodes(&self, list: &str) -> NodeSet {
        if list == "ALL" {
            return NodeSet::default().complement(self.names.len() as u32);
        }
        let names = hostlist::expand(list, MAX_NODES as usize).unwrap_or_default();
        names
            .iter()
            .filter_map(|name| Some(NodeRange::single(self.names.get_index_of(name)? as NodeId)))
            .collect()
    }

    /// The other way round.
    pub(crate) fn list(&self, nodes: &NodeSet) -> String {
        hostlist::compress(nodes.nodes().map(|node| self.names[node as usize].as_str()))
    }

    /// Those of its partitions that are large enough for the job. Of a constraint with
    /// alternatives, any feature will do.
    pub(crate) fn suitable_nodes(&self, job: &Listed) -> Vec<NodeId> {
        let partitions = job
            .partitions
            .split(',')
            .filter_map(|name| self.partition(name));
        let nodes: NodeSet = partitions
            .flat_map(|id| self.cluster.partitions[id.0 as usize].nodes.ranges())
            .copied()
            .collect();
        let terms = job
            .features
            .split(['&', '|', ',', '(', ')', '[', ']'])
            .filter_map(|term| term.split('*').next());
        let features: Vec<&str> = terms.filter(|name| !name.is_empty()).collect();
        let suits = |&node: &NodeId| {
            let has = |name: &&str| self.details[node as usize].has_feature(name);
            self.cluster.groups[node as usize]
                .capacity
                .holds(&job.tasks.request)
                > 0
                && if job.features.contains(['|', '*']) {
                    features.iter().any(has)
                } else {
                    features.iter().all(has)
                }
        };
        nodes.nodes().filter(suits).collect()
    }
}

fn resources(cpus: &str, mebibytes: &str, gres: &str) -> Resources {
    let number = |text: &str| u64::from(text.parse::<u32>().unwrap_or(0));
    let gpus = commands::gpus(gres) * Resources::WHOLE;
    Resources::cores(number(cpus))
        .with(Slot::MEMORY, number(mebibytes) << 20)
        .with(Slot::GPU, gpus)
}

/// A state ends in `~` while the node is off, and in `#` while it boots. Any other sign means that
/// Slurm has plans for it.
fn condition(state: &str, used: Resources) -> Condition {
    match state {
        "idle~" => Condition::Off,
        _ if ["idle", "mixed", "allocated"].contains(&state.trim_end_matches('#')) => {
            Condition::On(used)
        }
        _ => Condition::Unavailable,
    }
}
