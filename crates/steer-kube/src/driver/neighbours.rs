//! Pods that keep others off nodes, by their host ports or their anti-affinity.

use std::collections::BTreeSet;

use ebbtide_core::{JobId, NodeRange, NodeSet};

use super::Driver;
use crate::objects::{Pod, Stage, repels};

/// By uid, whether or not they have a node yet.
#[derive(Default)]
pub(super) struct Neighbours {
    with_ports: BTreeSet<String>,
    repelling: BTreeSet<String>,
}

impl Neighbours {
    /// `None` if the pod is gone.
    pub(super) fn follow(&mut self, uid: &String, pod: Option<&Pod>) {
        let spec = pod
            .filter(|pod| pod.stage != Stage::Succeeded)
            .map(|pod| &pod.spec);
        let list = |set: &mut BTreeSet<String>, is_in: bool| {
            set.remove(uid);
            set.extend(is_in.then(|| uid.clone()));
        };
        list(
            &mut self.with_ports,
            spec.is_some_and(|spec| !spec.ports.is_empty()),
        );
        list(
            &mut self.repelling,
            spec.is_some_and(|spec| !spec.repelling.is_empty()),
        );
    }
}

impl Driver<'_> {
    /// Those where the pod's ports are in use, and those that another's anti-affinity keeps it
    /// from.
    pub(super) fn nodes_taken_by_neighbours(&self, pod: &Pod) -> NodeSet {
        let node_of = |uid: &String| {
            self.seat_of(uid)
                .and_then(|(name, ..)| self.inventory.names.get_full(name))
        };
        let mut domains = BTreeSet::new();
        for (uid, other) in self
            .neighbours
            .repelling
            .iter()
            .map(|uid| (uid, &self.objects.pods.items[uid]))
        {
            for term in other
                .spec
                .repelling
                .iter()
                .filter(|term| repels(term, &other.namespace, pod))
            {
                let value = node_of(uid)
                    .and_then(|(_, name)| self.objects.nodes.items[name].label(&term.topology_key));
                domains.extend(value.map(|value| (term.topology_key.as_str(), value)));
            }
        }
        let mut taken = match domains.is_empty() {
            true => NodeSet::default(),
            false => self.nodes_where(|_, node| {
                node.labels
                    .iter()
                    .any(|(key, value)| domains.contains(&(key, value)))
            }),
        };
        let rivals = self
            .neighbours
            .with_ports
            .iter()
            .take_while(|_| !pod.spec.ports.is_empty());
        let rivals = rivals.filter(|&uid| share_a_port(pod, &self.objects.pods.items[uid]));
        rivals
            .filter_map(node_of)
            .for_each(|(node, _)| taken.insert(NodeRange::single(node as u32)));
        taken
    }

    /// The waiting jobs to which it matters where `pod` is.
    pub(super) fn jobs_kept_off_by(&self, pod: &Pod) -> Vec<JobId> {
        if pod.spec.ports.is_empty() && pod.spec.repelling.is_empty() {
            return Vec::new();
        }
        let is_kept_off = |other: &Pod| {
            share_a_port(pod, other)
                || pod
                    .spec
                    .repelling
                    .iter()
                    .any(|term| repels(term, &pod.namespace, other))
        };
        let is_concerned = |id: &&JobId| {
            self.jobs[id]
                .pods
                .iter()
                .filter_map(|uid| self.objects.pods.items.get(uid))
                .any(|other| is_kept_off(other))
        };
        self.waiting.iter().filter(is_concerned).copied().collect()
    }
}

fn share_a_port(one: &Pod, other: &Pod) -> bool {
    one.spec
        .ports
        .iter()
        .any(|port| other.spec.ports.iter().any(|used| port.clashes_with(used)))
}
