//! The status of each Queue and each PodGroup, in KAI Scheduler's form.

use std::collections::BTreeMap;

use ebbtide_core::{QueueId, Resources, Slot};
use serde_json::{Value, json};

use super::draft::Draft;
use super::tasks::{bare_task, shared_task};
use super::{Driver, Key};
use crate::errand::{Errand, Verb};

#[derive(Clone, Copy, Default)]
struct Use {
    allocated: Resources,
    not_preemptible: Resources,
    requested: Resources,
}

impl Use {
    fn add(&mut self, other: &Use) {
        self.allocated = self.allocated + other.allocated;
        self.not_preemptible = self.not_preemptible + other.not_preemptible;
        self.requested = self.requested + other.requested;
    }

    fn json(&self) -> Value {
        // To a patch, null says that the entry goes.
        let list = |amounts: &Resources| {
            let quantity = |slot, unit: &str| match amounts[slot] {
                0 => None,
                amount if amount % 1000 == 0 && unit == "m" => Some((amount / 1000).to_string()),
                amount => Some(format!("{amount}{unit}")),
            };
            json!({ "cpu": quantity(Slot::CPU, "m"), "memory": quantity(Slot::MEMORY, ""), "nvidia.com/gpu": quantity(Slot::GPU, "m") })
        };
        json!({ "allocated": list(&self.allocated), "allocatedNonPreemptible": list(&self.not_preemptible), "requested": list(&self.requested) })
    }
}

impl Driver<'_> {
    /// Writes those that have changed.
    pub(crate) fn write_statuses(&mut self) {
        let has_none = self.objects.queues.items.is_empty() && self.objects.groups.items.is_empty();
        if has_none || self.is_site_outdated || !std::mem::take(&mut self.are_statuses_outdated) {
            return;
        }
        let queues = &self.inventory.cluster.sharing.queues;
        let mut of_queues: BTreeMap<&str, Use> = BTreeMap::new();
        let mut of_groups = BTreeMap::new();
        for (key, draft) in self
            .jobs
            .values()
            .filter_map(|job| Some((&job.key, job.draft.as_ref()?)))
        {
            let own = self.use_of(draft);
            let path =
                std::iter::successors(Some(draft.job.queue), |id| queues[id.0 as usize].parent);
            path.for_each(|QueueId(id)| {
                of_queues
                    .entry(&queues[id as usize].name)
                    .or_default()
                    .add(&own)
            });
            if let Key::Group(name) = key {
                of_groups.insert(name, (own, self.conditions_of(draft)));
            }
        }
        let mut statuses = BTreeMap::new();
        let mut add = |version, plural, key: &str, status: Value| {
            let errand = Errand::new(
                Verb::Merge,
                version,
                plural,
                key,
                json!({ "status": status }),
            )
            .of_status();
            statuses.insert(key.to_owned(), errand);
        };
        let written = &self.objects.queues.items;
        for name in written.keys() {
            let children = written.iter().filter(|(_, own)| {
                own.spec
                    .as_ref()
                    .is_ok_and(|spec| spec.parent_queue == *name)
            });
            let mut status = of_queues.remove(name.as_str()).unwrap_or_default().json();
            status["childQueues"] = children.map(|(child, _)| child.as_str()).collect();
            add("scheduling.run.ai/v2", "queues", name, status);
        }
        for name in self.objects.groups.items.keys() {
            let (own, conditions) = of_groups.remove(name).unwrap_or_default();
            let status =
                json!({ "resourcesStatus": own.json(), "schedulingConditions": conditions });
            add("scheduling.run.ai/v2alpha2", "podgroups", name, status);
        }
        let changed = statuses
            .iter()
            .filter(|&(key, own)| self.statuses.get(key) != Some(own));
        self.orders
            .errands
            .extend(changed.map(|(_, own)| own.clone()));
        self.statuses = statuses;
    }

    fn use_of(&self, draft: &Draft) -> Use {
        let mut own = Use::default();
        for (tasks, (seated, waiting)) in draft
            .job
            .groups
            .iter()
            .zip(draft.seated.iter().zip(&draft.waiting))
        {
            let mut each = tasks.request;
            each[Slot::GPU] *= u64::from(tasks.devices);
            own.allocated = own.allocated + each.times(seated.len() as u32);
            own.requested = own.requested + each.times((seated.len() + waiting.len()) as u32);
            // What a share by memory comes to is known only once it has its node.
            let pods = seated
                .iter()
                .filter(|_| tasks.gpu_memory_mib > 0)
                .filter_map(|uid| self.objects.pods.items.get(uid));
            let portions = pods.filter_map(|pod| pod.grant.portion.parse::<f64>().ok());
            let by_memory = (portions.sum::<f64>() * Resources::WHOLE as f64).round() as u64
                * u64::from(tasks.devices);
            own.allocated[Slot::GPU] += by_memory;
            own.requested[Slot::GPU] += by_memory;
        }
        for pod in draft
            .set_aside
            .iter()
            .filter_map(|(uid, _)| self.objects.pods.items.get(uid))
        {
            let task = shared_task(pod, &self.inventory)
                .unwrap_or_else(|_| bare_task(pod, &self.inventory));
            own.requested = own.requested + task.request;
        }
        if !draft.job.preemptible {
            own.not_preemptible = own.allocated;
        }
        own
    }

    /// A group that has not begun is told what the first of its pods is.
    fn conditions_of(&self, draft: &Draft) -> Vec<Value> {
        let waiting = draft
            .waiting
            .iter()
            .flatten()
            .chain(draft.set_aside.iter().map(|(uid, _)| uid));
        let mut messages = waiting.filter_map(|uid| {
            self.pods
                .get(uid)?
                .told
                .as_ref()
                .or(self.objects.pods.items[uid].said.as_ref())
        });
        let message = messages
            .next()
            .filter(|_| draft.seated.iter().all(Vec::is_empty));
        let condition = |message| {
            json!({
                "type": "UnschedulableOnNodePool", "status": "True", "nodePool": "default", "reason": "Unschedulable", "message": message,
                "reasons": [{ "reason": "Unschedulable", "message": message }],
            })
        };
        message.map(condition).into_iter().collect()
    }
}
