//! One pod as a task: what it asks for, and the nodes that are out of the question.

use std::collections::BTreeSet;

use ebbtide_core::{Devices, JobId, NodeRange, NodeSet, Resources, Selector, Slot, TaskGroup};
use ebbtide_formats::hardware::is_gpu;

use super::Driver;
use super::excuse::{Excuse, INVALID, UNSCHEDULABLE, UNSUPPORTED};
use super::inventory::Inventory;
use crate::names;
use crate::objects::{Node, Pod, fulfils_any, repels};

/// Past this many sets of wishes, all are worked out anew.
const MOST_REMEMBERED: usize = 10_000;

/// What the kubelet counts for it, of the resources that have a slot.
pub(super) fn bare_task(pod: &Pod, inventory: &Inventory) -> TaskGroup {
    let mut request = Resources::default();
    for (name, &amount) in &pod.spec.requests {
        if let Some(&Some(slot)) = inventory.slots.get(name) {
            request[slot] = request[slot].saturating_add(amount);
        }
    }
    inventory
        .pods
        .into_iter()
        .for_each(|slot| request[slot] = Resources::WHOLE);
    TaskGroup::anywhere(0, request)
}

/// With its share of a GPU, if it asks for one. The error is a sentence for the pod's owner.
pub(super) fn shared_task(pod: &Pod, inventory: &Inventory) -> Result<TaskGroup, String> {
    let number = |key: &str, range: std::ops::RangeInclusive<f64>| {
        let read = |text: &String| {
            let number = text
                .trim()
                .parse()
                .ok()
                .filter(|number| range.contains(number));
            number.ok_or(format!(
                "Its {key} is {text:?}, not a number from {} to {}.",
                range.start(),
                range.end()
            ))
        };
        pod.spec.annotations.get(key).map(read).transpose()
    };
    let fraction = number(names::GPU_FRACTION, 0.001..=1.0)?;
    let memory = number(names::GPU_MEMORY, 1.0..=1e9)?;
    let mut task = bare_task(pod, inventory);
    let devices = number(names::GPU_DEVICE_COUNT, 1.0..=Devices::MOST.into())?;
    let asks_for_whole = pod
        .spec
        .requests
        .keys()
        .any(|name| is_gpu(name) || name.contains("/mig-"));
    match (fraction, memory) {
        (None, None) => return Ok(task),
        (Some(_), Some(_)) => {
            return Err(format!(
                "It has both {} and {}.",
                names::GPU_FRACTION,
                names::GPU_MEMORY
            ));
        }
        _ if asks_for_whole => {
            return Err("It asks for a share of a GPU, and for whole GPUs too.".into());
        }
        // Even all of a device is a share, since the pod must be told which.
        (Some(fraction), None) => {
            task.request[Slot::GPU] = ((fraction * 1000.0).round() as u64).min(Resources::WHOLE - 1)
        }
        (None, Some(mebibytes)) => task.gpu_memory_mib = mebibytes.ceil() as u32,
    }
    task.devices = devices.unwrap_or(1.0) as u8;
    Ok(task)
}

pub(super) fn is_share(task: &TaskGroup) -> bool {
    task.gpu_memory_mib > 0 || (1..Resources::WHOLE).contains(&task.request[Slot::GPU])
}

impl Driver<'_> {
    /// For a pod that has no node yet.
    pub(super) fn waiting_task(
        &self,
        pod: &Pod,
        pool: Option<&str>,
        shunned: &[String],
    ) -> Result<TaskGroup, Excuse> {
        if let Some(constraint) = pod.spec.unsupported {
            return Err((
                UNSUPPORTED,
                format!("It has {constraint}, which ebbtide does not support."),
            ));
        }
        for name in pod.spec.requests.keys() {
            let slot = self
                .inventory
                .slots
                .get(name)
                .ok_or_else(|| (UNSCHEDULABLE, format!("No node offers {name}.")))?;
            slot.ok_or_else(|| (UNSUPPORTED, format!("Pods ask for more kinds of resource than ebbtide can count, and {name} is one too many.")))?;
        }
        let mut task = shared_task(pod, &self.inventory).map_err(|fault| (INVALID, fault))?;
        if let Some(slot) = self.inventory.port_turns
            && !pod.spec.ports.is_empty()
        {
            task.request[slot] = Resources::WHOLE;
        }
        let shunned = shunned
            .iter()
            .filter_map(|name| self.inventory.names.get_index_of(name));
        let shunned: NodeSet = shunned.map(|node| NodeRange::single(node as u32)).collect();
        task.selector = self
            .selector(pod, pool)
            .excluding(&shunned)
            .excluding(&self.nodes_taken_by_neighbours(pod));
        for claim in &pod.spec.claims {
            let reach = self
                .objects
                .reach_of(&pod.namespace, claim)
                .map_err(|fault| ("VolumeNotUsable", fault))?;
            let out_of_reach =
                reach.map(|terms| self.nodes_where(|name, node| !fulfils_any(terms, name, node)));
            task.selector = task.selector.excluding(&out_of_reach.unwrap_or_default());
        }
        Ok(task)
    }

    /// By what nodes are, whatever runs on them.
    pub(super) fn selector(&self, pod: &Pod, pool: Option<&str>) -> Selector {
        let vendors: Vec<&String> = pod
            .spec
            .requests
            .keys()
            .filter(|name| is_gpu(name))
            .collect();
        let key = serde_json::to_string(&(&pod.spec.wishes, pool, &vendors))
            .expect("they are plain data");
        let mut remembered = self.selectors.borrow_mut();
        if remembered.len() > MOST_REMEMBERED {
            remembered.clear();
        }
        let refuses = |name: &str, node: &Node| {
            !pod.spec.wishes.accept(name, node)
                || node.label(names::NODE_POOL) != pool
                || !vendors
                    .iter()
                    .all(|&vendor| node.allocatable.contains_key(vendor))
        };
        remembered
            .entry(key)
            .or_insert_with(|| Selector::default().excluding(&self.nodes_where(refuses)))
            .clone()
    }

    pub(super) fn nodes_where(&self, test: impl Fn(&str, &Node) -> bool) -> NodeSet {
        let nodes = (0..)
            .zip(&self.objects.nodes.items)
            .filter(|(_, (name, node))| test(name, node));
        nodes.map(|(id, _)| NodeRange::single(id)).collect()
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
