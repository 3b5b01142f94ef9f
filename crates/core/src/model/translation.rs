//! Says in the ids of a changed cluster what was said in those of the old one.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::cluster::{Cluster, PartitionId};
use super::existing::Existing;
use super::job::{Job, Selector};
use super::names::Names;
use super::node_set::{NodeId, NodeRange, NodeSet};
use super::resources::Resources;
use super::sharing::QueueId;
use super::topology::Locality;

/// Whatever names something that is gone translates to `None`.
pub(crate) struct Translation<'a> {
    old: &'a Cluster,
    new: &'a Cluster,
    nodes: Vec<Option<NodeId>>,
    partitions: Vec<Option<PartitionId>>,
    queues: Vec<Option<QueueId>>,
    /// Many jobs share a selector, and each takes time in proportion to the nodes.
    selectors: RefCell<FxHashMap<Selector, Selector>>,
}

impl<'a> Translation<'a> {
    pub(crate) fn between(old: &Names<'a>, new: &Names<'a>) -> Translation<'a> {
        let nodes = 0..old.cluster.node_count();
        let partitions = old.cluster.partitions.iter();
        let queues = &old.cluster.sharing.queues;
        let has_same_queues = *queues == new.cluster.sharing.queues;
        let queue = |id| match has_same_queues {
            true => Some(id),
            false => new.queue(&old.queue_path(id)),
        };
        Translation {
            old: old.cluster,
            new: new.cluster,
            nodes: nodes.map(|node| new.node(&old.node_name(node))).collect(),
            partitions: partitions.map(|own| new.partition(&own.name)).collect(),
            queues: (0..queues.len() as u32).map(QueueId).map(queue).collect(),
            selectors: RefCell::default(),
        }
    }

    pub(crate) fn node(&self, node: NodeId) -> Option<NodeId> {
        *self.nodes.get(node as usize)?
    }

    /// Those of the nodes that are still there.
    pub(crate) fn nodes(&self, nodes: &NodeSet) -> NodeSet {
        let left = nodes.nodes().filter_map(|node| self.node(node));
        left.map(NodeRange::single).collect()
    }

    pub(crate) fn resources(&self, amounts: &Resources) -> Option<Resources> {
        let mut translated = Resources::default();
        for (slot, name) in self.old.resource_names.iter() {
            if amounts[slot] > 0 {
                translated[self.new.resource_names.slot(name).ok()?] = amounts[slot];
            }
        }
        Some(translated)
    }

    pub(crate) fn job(&self, mut job: Job) -> Option<Job> {
        // Only the driver can tell what its ties say of other nodes.
        let has_same_nodes = || self.old.node_names == self.new.node_names;
        if job.groups.iter().any(|tasks| tasks.ties.is_some()) && !has_same_nodes() {
            return None;
        }
        if !self.new.sharing.queues.is_empty() {
            job.queue = (*self.queues.get(job.queue.index())?)?;
        }
        self.request(job)
    }

    /// All of the job but its queue.
    pub(crate) fn request(&self, mut job: Job) -> Option<Job> {
        job.partition = self.partitions[job.partition.0 as usize]?;
        job.locality = self.locality(job.locality)?;
        for subgroup in &mut job.subgroups {
            subgroup.locality = self.locality(subgroup.locality)?;
        }
        for tasks in &mut job.groups {
            tasks.selector = self.selector(&tasks.selector);
            tasks.request = self.resources(&tasks.request)?;
        }
        Some(job)
    }

    pub(crate) fn existing(&self, mut existing: Existing) -> Option<Existing> {
        for resident in &mut existing.residents {
            resident.node = self.node(resident.node)?;
        }
        Some(existing)
    }

    fn selector(&self, selector: &Selector) -> Selector {
        let translate = |old: &Selector| {
            let excluded = self.nodes(old.excluded());
            old.by_labels_alone().excluding(&excluded)
        };
        let mut known = self.selectors.borrow_mut();
        known
            .entry(selector.clone())
            .or_insert_with_key(translate)
            .clone()
    }

    fn locality(&self, locality: Locality) -> Option<Locality> {
        let level = |level| match level {
            Some(level) => {
                let name = self.old.topology.level_name(level);
                self.new.topology.level(name).map(Some)
            }
            None => Some(None),
        };
        Some(Locality {
            required: level(locality.required)?,
            preferred: level(locality.preferred)?,
        })
    }
}
