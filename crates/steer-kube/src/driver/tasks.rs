//! One pod as a task: what it asks for, and the nodes that are out of the question.

use std::sync::Arc;

use ebbtide_core::{Devices, NodeRange, NodeSet, Resources, Selector, Slot, TaskGroup, Ties};
use ebbtide_formats::hardware::is_gpu;

use super::Driver;
use super::excuse::{Excuse, INVALID, UNSCHEDULABLE, UNSUPPORTED};
use super::inventory::Inventory;
use crate::names;
use crate::objects::{Amounts, Node, Pod};

/// What the kubelet counts for it, of the resources that have a slot.
pub(super) fn bare_task(pod: &Pod, inventory: &Inventory) -> TaskGroup {
    task_asking(&pod.spec.requests, inventory)
}

pub(crate) fn task_asking(requests: &Amounts, inventory: &Inventory) -> TaskGroup {
    let mut request = Resources::default();
    for (name, &amount) in requests {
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

pub(super) fn shared(ties: Ties) -> Option<Arc<Ties>> {
    (ties != Ties::default()).then(|| ties.into())
}

pub(super) fn is_share(task: &TaskGroup) -> bool {
    task.gpu_memory_mib > 0 || (1..Resources::WHOLE).contains(&task.request[Slot::GPU])
}

impl Driver<'_> {
    /// For a pod that has no node yet.
    pub(super) fn waiting_task(
        &self,
        uid: &str,
        pod: &Pod,
        pool: Option<&str>,
        shunned: &[String],
    ) -> Result<TaskGroup, Excuse> {
        for name in pod.spec.requests.keys() {
            let slot = self
                .inventory
                .slots
                .get(name)
                .ok_or_else(|| (UNSCHEDULABLE, format!("No node offers {name}.")))?;
            slot.ok_or_else(|| (UNSUPPORTED, format!("Pods ask for more kinds of resource than ebbtide can count, and {name} is one too many.")))?;
        }
        let mut task = shared_task(pod, &self.inventory).map_err(|fault| (INVALID, fault))?;
        if is_share(&task) && pod.spec.share.is_none() {
            return Err((
                INVALID,
                format!("Its {} names none of its containers.", names::GPU_CONTAINER),
            ));
        }
        let volumes = self
            .volume_needs(uid, pod)
            .map_err(|fault| ("VolumeNotUsable", fault))?;
        let devices = self
            .device_needs(uid, pod)
            .map_err(|fault| ("DevicesNotUsable", fault))?;
        match self.claimed_gpus(uid, pod) {
            1.. if is_share(&task) => {
                return Err((
                    INVALID,
                    "It asks for a share of a GPU, and claims whole GPUs too.".into(),
                ));
            }
            gpus => task.request[Slot::GPU] += gpus,
        }
        task.ties = shared(self.ties_of(pod));
        let shunned = shunned
            .iter()
            .filter_map(|name| self.inventory.names.get_index_of(name));
        let shunned: NodeSet = shunned.map(|node| NodeRange::single(node as u32)).collect();
        task.selector = self
            .selector(pod, pool)
            .excluding(&shunned)
            .excluding(self.unfit.get(uid).unwrap_or(&NodeSet::default()))
            .excluding(&self.nodes_without_devices(&devices));
        if !volumes.are_met_anywhere() {
            let without_volumes =
                self.nodes_where(|name, node| self.pick_volumes(&volumes, name, node).is_none());
            task.selector = task.selector.excluding(&without_volumes);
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
        let refuses = |name: &str, node: &Node| {
            !pod.spec.wishes.accept(name, node)
                || self.inventory.tolerated.contains(name)
                    && !pod.spec.wishes.tolerate(&node.closed_by)
                || node.label(names::NODE_POOL) != pool
                || !vendors
                    .iter()
                    .all(|&vendor| node.allocatable.contains_key(vendor))
        };
        self.inventory.selectors.recall(key, || {
            Selector::default().excluding(&self.nodes_where(refuses))
        })
    }

    pub(super) fn nodes_where(&self, mut test: impl FnMut(&str, &Node) -> bool) -> NodeSet {
        let nodes = (0..)
            .zip(&self.objects.nodes.items)
            .filter(|(_, (name, node))| test(name, node));
        nodes.map(|(id, _)| NodeRange::single(id)).collect()
    }
}
