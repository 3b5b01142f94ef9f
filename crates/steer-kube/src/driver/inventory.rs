//! The core's cluster, from nodes, queues and topologies.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::{
    ByNode, Cluster, Level, Locality, NodeGroup, NodeRange, Partition, Queue, QueueId,
    ResourceNames, Resources, Selector, Sharing, Slot,
};
use ebbtide_energy::Duration;
use ebbtide_formats::NodeModels;
use ebbtide_formats::hardware::{self, is_gpu};
use indexmap::IndexSet;
use itertools::Itertools;

use super::devices::Prospect;
use super::remembered::Remembered;
use crate::objects::{Catalogue, Constraint, Node, Objects, TopologySpec};

/// It holds the pods of other schedulers, and ours whose own queue is gone. Nothing in it is ever
/// evicted.
pub(super) const OTHERS: QueueId = QueueId(0);
/// For pods that name no queue, as in KAI.
pub(super) const DEFAULT_QUEUE: &str = "default-queue";
const DEEPEST_QUEUE: usize = 64;
/// Unless the cluster file says otherwise.
const KEEP_ROOM_AFTER: Duration = Duration::MINUTE;

type Levels = (TopologySpec, Vec<Level>);

#[derive(Default)]
pub(crate) struct Inventory {
    /// With a group for each node.
    pub(crate) cluster: Cluster,
    /// A node's position is its id.
    pub(super) names: IndexSet<String>,
    /// For each resource that some node offers and our pods ask for, its slot unless there are too
    /// many.
    pub(super) slots: BTreeMap<String, Option<Slot>>,
    pub(super) offered: BTreeSet<String>,
    /// Each pod takes one.
    pub(super) pods: Option<Slot>,
    pub(super) catalogue: Catalogue,
    pub(super) has_soft_taints: bool,
    /// The nodes that are closed to all but some waiting pods.
    pub(super) tolerated: BTreeSet<String>,
    pub(super) selectors: Remembered<Selector>,
    pub(super) numbers: Remembered<ByNode>,
    pub(super) prospects: Remembered<Prospect>,
    /// By name, with why one cannot be used. Empty if the cluster has no Queue objects.
    queues: BTreeMap<String, Result<QueueId, String>>,
    /// The oldest first, each with its name, and its levels or why it has none.
    topologies: Vec<(String, Result<Levels, String>)>,
}

impl Inventory {
    /// `rules` are the cluster file's, whose queues are not used.
    pub(crate) fn new(objects: &Objects, models: &NodeModels, rules: &Sharing) -> Inventory {
        let nodes = &objects.nodes.items;
        let guests: Vec<_> = objects
            .pods
            .items
            .values()
            .filter(|pod| pod.tolerates_closing())
            .collect();
        let tolerated = nodes
            .iter()
            .filter(|(name, node)| guests.iter().any(|pod| pod.may_enter_closed(name, node)));
        let mut inventory = Inventory {
            names: nodes.keys().cloned().collect(),
            offered: nodes
                .values()
                .flat_map(|node| node.allocatable.keys().cloned())
                .collect(),
            catalogue: Catalogue::new(objects),
            has_soft_taints: nodes.values().any(|node| !node.soft_taints.is_empty()),
            tolerated: tolerated.map(|(name, _)| name.clone()).collect(),
            ..Inventory::default()
        };
        let names = &mut inventory.cluster.resource_names;
        inventory.pods = names.declare("pods").ok();

        // Slots are few, so only what our pods ask for gets one. Others' use of anything else is in
        // nobody's way.
        let ours = objects.pods.items.values().filter(|pod| pod.spec.is_ours);
        let wanted: BTreeSet<&String> = ours.flat_map(|pod| pod.spec.requests.keys()).collect();
        let is_counted = |name: &&String| {
            wanted.contains(name) || is_gpu(name) || ["cpu", "memory"].contains(&name.as_str())
        };
        let counted = inventory.offered.iter().filter(is_counted);
        inventory.slots = counted
            .map(|name| (name.clone(), hardware::declare(names, name).ok()))
            .collect();

        inventory.cluster.groups = nodes
            .iter()
            .map(|(name, node)| models.complete(name, "", inventory.group(name, node)))
            .collect();
        let all = [NodeRange {
            start: 0,
            end: nodes.len() as u32,
        }]
        .into_iter()
        .filter(|all| all.count() > 0);
        inventory.cluster.partitions = vec![Partition::new("all", all.collect())];
        inventory.cluster.node_names = nodes.keys().cloned().collect();
        inventory.add_topologies(objects);
        // Selectors come as sets of nodes, and without labels like nodes are indexed together.
        inventory
            .cluster
            .groups
            .iter_mut()
            .for_each(|group| group.labels.clear());
        inventory.add_queues(objects, rules);
        inventory
    }

    fn group(&self, name: &str, node: &Node) -> NodeGroup {
        let mut capacity = Resources::default();
        let listed = node
            .allocatable
            .iter()
            .filter_map(|(name, &amount)| Some(((*self.slots.get(name)?)?, amount)));
        let in_slices = (
            Slot::GPU,
            self.catalogue.gpus_on(name) as u64 * Resources::WHOLE,
        );
        for (slot, amount) in listed.chain([in_slices]).filter(|&(_, amount)| amount > 0) {
            // All GPUs share a slot, so a node that offers them in two ways counts as having the fewer.
            capacity[slot] = if capacity[slot] > 0 {
                capacity[slot].min(amount)
            } else {
                amount
            };
        }
        capacity[Slot::GPU] -= capacity[Slot::GPU] % Resources::WHOLE;
        self.pods
            .into_iter()
            .for_each(|slot| capacity[slot] = node.allocatable.get("pods").copied().unwrap_or(0));

        let group =
            |labels| hardware::group(1, capacity, labels, None, &self.cluster.resource_names);
        // A faulty label of GPU memory leaves that unknown.
        group(node.labels.clone()).unwrap_or_else(|_| NodeGroup {
            labels: node.labels.clone(),
            ..NodeGroup::new(1, capacity)
        })
    }

    fn add_topologies(&mut self, objects: &Objects) {
        for (name, own) in objects
            .topologies
            .items
            .iter()
            .sorted_by_key(|(_, own)| own.created)
        {
            let levels = own.spec.clone().and_then(|spec| {
                let tree = hardware::topology(&spec.labels(), &self.cluster.groups)?;
                Ok((spec, self.cluster.topology.join(tree)))
            });
            let levels = levels.map_err(|cause| format!("The Topology {name} is faulty: {cause}."));
            self.topologies.push((name.clone(), levels));
        }
    }

    fn add_queues(&mut self, objects: &Objects, rules: &Sharing) {
        let written = &objects.queues.items;
        let mut sharing = rules.clone();
        sharing.keep_room_after.get_or_insert(KEEP_ROOM_AFTER);
        let unbounded = |name: &str| {
            let mut queue = Queue::new(name);
            queue.quota = Resources::all(Resources::UNLIMITED);
            queue
        };
        sharing.resource_names = ResourceNames::default();
        sharing.queues = vec![unbounded("of other schedulers")];
        if written.is_empty() {
            sharing.queues.push(unbounded(DEFAULT_QUEUE));
            // Plain Kubernetes evicts only for a higher priority.
            sharing.consolidation_victims = 0;
        }
        let read = |name: &String| {
            let spec = written
                .get(name)
                .ok_or(format!("The queue {name} does not exist."))?
                .spec
                .as_ref();
            let queue = spec
                .map_err(String::clone)
                .and_then(|spec| Ok((spec.queue(name)?, &spec.parent_queue)));
            queue.map_err(|cause| format!("The queue {name} is faulty: {cause}."))
        };
        let with_sound_ancestors = |name: &String| {
            let (queue, parent) = read(name)?;
            let top = (0..DEEPEST_QUEUE).try_fold(parent, |name, _| {
                if name.is_empty() {
                    Ok(name)
                } else {
                    read(name).map(|(_, parent)| parent)
                }
            })?;
            if top.is_empty() {
                Ok((queue, parent))
            } else {
                Err(format!("The parents of the queue {name} form a cycle."))
            }
        };
        let mut oldest_first: Vec<&String> = written.keys().collect();
        let mut parents = Vec::new();
        oldest_first.sort_by_key(|&name| written[name].created);
        for name in oldest_first {
            let id = with_sound_ancestors(name).map(|(queue, parent)| {
                parents.push((sharing.queues.len(), parent));
                sharing.queues.push(queue);
                QueueId(sharing.queues.len() as u32 - 1)
            });
            self.queues.insert(name.clone(), id);
        }
        for &(index, parent) in &parents {
            sharing.queues[index].parent = self.queues.get(parent).and_then(|id| id.clone().ok());
        }
        for (_, parent) in parents.into_iter().filter(|(_, parent)| !parent.is_empty()) {
            self.queues.insert(
                parent.clone(),
                Err(format!(
                    "The queue {parent} has children, and only a leaf holds pods."
                )),
            );
        }
        self.cluster.sharing = sharing;
    }

    pub(super) fn has_queues(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Errors, here and below, are sentences for the pod's owner.
    pub(super) fn queue(&self, name: Option<&str>) -> Result<QueueId, String> {
        match (self.queues.get(name.unwrap_or(DEFAULT_QUEUE)), name) {
            (Some(found), _) => found.clone(),
            (None, Some(name)) => Err(format!("The queue {name} does not exist.")),
            (None, None) if self.has_queues() => Err(format!(
                "It has no label {}, and there is no {DEFAULT_QUEUE}.",
                crate::names::QUEUE
            )),
            (None, None) => Ok(QueueId(1)),
        }
    }

    pub(super) fn locality(&self, wanted: &Constraint) -> Result<Locality, String> {
        let level = |label: &String| {
            let name = &wanted.topology;
            let found = self
                .topologies
                .iter()
                .find(|(own, _)| own == name || name.is_empty());
            let (name, levels) = found.ok_or(format!("The Topology {name} does not exist."))?;
            let (spec, levels) = levels.as_ref().map_err(String::clone)?;
            spec.position(label)
                .map(|at| levels[at])
                .ok_or(format!("The Topology {name} has no level {label}."))
        };
        let [required, preferred] = [
            &wanted.required_topology_level,
            &wanted.preferred_topology_level,
        ]
        .map(|label| (!label.is_empty()).then(|| level(label)).transpose());
        Ok(Locality {
            required: required?,
            preferred: preferred?,
        })
    }
}
