//! Keeps a shared GPU from pods that ask for a whole one, and tells its users which it is.
//!
//! The kubelet chooses which GPU a pod gets, and knows nothing of shares. So a pod of the
//! scheduler's own asks for a whole one, reports which it has got, and stays while any pod shares it.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::{Devices, Resources, Slot};
use itertools::Itertools;
use serde_json::json;

use super::Driver;
use super::queries::number_of;
use super::tasks::shared_task;
use crate::errand::{Errand, Verb};
use crate::names;
use crate::objects::{Grant, Pod, Stage};

/// Under its usual settings, NVIDIA's device plugin names the GPU in a variable.
const REPORT: &str = r#"case $NVIDIA_VISIBLE_DEVICES in
GPU-*|[0-9]*) echo "$NVIDIA_VISIBLE_DEVICES" ;;
*) nvidia-smi --query-gpu=uuid --format=csv,noheader ;;
esac >/dev/termination-log"#;
const STAY: &str = "trap exit TERM; while :; do sleep 86400 & wait; done";

/// How the pods that reserve GPUs are made.
#[derive(Clone, Default)]
pub(crate) struct Reserving {
    /// Where they run. No pod elsewhere is taken for one.
    pub(crate) namespace: String,
    /// It needs a shell.
    pub(crate) image: String,
}

/// A node, and the scheduler's number for one of its GPUs.
type Gpu = (String, u8);

#[derive(Default)]
pub(super) struct Shares {
    reserving: Reserving,
    /// The uids of the pods that ask for a share.
    users: BTreeSet<String>,
    /// The uids of the pods that reserve them.
    reservations: BTreeMap<Gpu, String>,
    in_use: BTreeSet<Gpu>,
    pub(super) have_changed: bool,
}

impl Shares {
    pub(super) fn new(reserving: Reserving) -> Shares {
        Shares {
            reserving,
            ..Shares::default()
        }
    }

    fn reserved_by(&self, pod: &Pod) -> Option<Gpu> {
        let number = pod.spec.reservation.as_ref()?.number;
        (pod.namespace == self.reserving.namespace).then_some((pod.node.clone()?, number))
    }

    /// Then the shares stand for its GPU.
    pub(super) fn is_reservation_in_use(&self, pod: &Pod) -> bool {
        self.reserved_by(pod)
            .is_some_and(|gpu| self.in_use.contains(&gpu))
    }

    pub(super) fn follow(&mut self, uid: &String, old: Option<&Pod>, new: Option<&Pod>) {
        if let Some(gpu) = old.and_then(|pod| self.reserved_by(pod))
            && self.reservations.get(&gpu) == Some(uid)
        {
            self.reservations.remove(&gpu);
        }
        self.have_changed |= self.users.remove(uid);
        if let Some(gpu) = new.and_then(|pod| self.reserved_by(pod)) {
            self.reservations.insert(gpu, uid.clone());
            self.have_changed = true;
        }
        if new.is_some_and(|pod| pod.spec.share.is_some() && pod.stage != Stage::Succeeded) {
            self.users.insert(uid.clone());
            self.have_changed = true;
        }
    }
}

impl Driver<'_> {
    /// Deletes the reservations that are of no more use. Until one has gone, it holds a whole GPU.
    pub(super) fn review_reservations(&mut self) {
        let seats = self.shares.users.iter().filter_map(|uid| self.seat_of(uid));
        let in_use: BTreeSet<Gpu> = seats
            .flat_map(|(node, devices, _)| devices.iter().map(|number| (node.clone(), number)))
            .collect();
        for (gpu, uid) in &self.shares.reservations {
            let pod = &self.objects.pods.items[uid];
            let entry = self.pods.get_mut(uid).expect("every pod has an entry");
            if in_use.contains(gpu) != self.shares.in_use.contains(gpu) {
                self.outdated.insert(entry.job);
            }
            let is_useless = !in_use.contains(gpu) || pod.stage == Stage::Succeeded;
            if is_useless && !std::mem::replace(&mut entry.is_evicted, true) {
                let options = json!({ "preconditions": { "uid": uid } });
                self.orders.errands.push(Errand::new(
                    Verb::Delete,
                    "v1",
                    "pods",
                    &pod.full_name(),
                    options,
                ));
                self.outdated.insert(entry.job);
            }
        }
        self.shares.in_use = in_use;
    }

    fn needs_reservations(&self, node: &str) -> bool {
        self.objects
            .nodes
            .items
            .get(node)
            .is_some_and(|node| node.has_kubelet)
    }

    /// For those of the GPUs that have no reservation.
    pub(super) fn errands_for_shares(&self, node: &str, devices: Devices) -> Vec<Errand> {
        let Reserving { namespace, image } = &self.shares.reserving;
        let is_missing = |&number: &u8| {
            self.needs_reservations(node)
                && !self
                    .shares
                    .reservations
                    .contains_key(&(node.into(), number))
        };
        let reservation = |number: u8| {
            let container = |name: &str, script: &str| {
                json!({
                    "name": name, "image": image, "imagePullPolicy": "IfNotPresent", "command": ["sh", "-c", script],
                    "resources": { "limits": { "nvidia.com/gpu": "1" } },
                    "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
                })
            };
            json!({
                "metadata": {
                    "name": format!("gpu-{:016x}-{number}", number_of(node)),
                    "labels": { names::RESERVED_GPU: number.to_string() },
                    "annotations": { "karpenter.sh/do-not-disrupt": "true" },
                },
                "spec": {
                    "nodeName": node, "tolerations": [{ "operator": "Exists" }],
                    // The kubelet gives the second container the GPU that the first has had.
                    "initContainers": [container("report", REPORT)], "containers": [container("stay", STAY)],
                    "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
                    "securityContext": { "runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": { "type": "RuntimeDefault" } },
                },
            })
        };
        let create = |number| {
            Errand::new(
                Verb::Create,
                "v1",
                "pods",
                &format!("{namespace}/"),
                reservation(number),
            )
        };
        devices.iter().filter(is_missing).map(create).collect()
    }

    /// `None` until each of its GPUs is reserved. The error says why one cannot be.
    pub(super) fn grant(
        &self,
        pod: &Pod,
        node: &str,
        devices: Devices,
    ) -> Result<Option<Grant>, String> {
        if devices.is_empty() {
            return Ok(Some(Grant::default()));
        }
        let ids: Option<Vec<String>> = devices
            .iter()
            .map(|number| self.id_of(node, number))
            .try_collect()?;
        let task = shared_task(pod, &self.inventory)?;
        let memory = self
            .inventory
            .names
            .get_index_of(node)
            .and_then(|at| self.inventory.cluster.groups[at].gpu_memory_mib);
        let portion = match (task.gpu_memory_mib, memory) {
            (wanted @ 1.., Some(all)) => f64::from(wanted) / f64::from(all),
            _ => task.request[Slot::GPU] as f64 / Resources::WHOLE as f64,
        };
        Ok(ids.map(|ids| Grant {
            devices,
            ids: ids.join(","),
            portion: format!("{portion:.2}"),
        }))
    }

    fn id_of(&self, node: &str, number: u8) -> Result<Option<String>, String> {
        if !self.needs_reservations(node) {
            return Ok(Some(number.to_string()));
        }
        let Some(uid) = self.shares.reservations.get(&(node.into(), number)) else {
            return Ok(None);
        };
        let pod = &self.objects.pods.items[uid];
        let id = pod.spec.reservation.as_ref().and_then(|own| own.id.clone());
        match pod.stage {
            Stage::Succeeded => Err(format!(
                "the pod {}, which was to reserve its GPU, has failed",
                pod.full_name()
            )),
            Stage::Live if !self.pods[uid].is_evicted => Ok(id.filter(|id| !id.is_empty())),
            _ => Ok(None),
        }
    }
}

/// The ConfigMaps that KAI's webhook has a bound pod wait for. They are only ever created, so the
/// name in a pod's annotation cannot be used to change another.
pub(super) fn config_maps_for(uid: &str, pod: &Pod) -> Vec<Errand> {
    let share = pod
        .spec
        .share
        .as_ref()
        .filter(|_| pod.is_pending && !pod.grant.devices.is_empty());
    let Some(name) = share.and_then(|share| share.config_map.as_ref()) else {
        return Vec::new();
    };
    let Grant { ids, portion, .. } = &pod.grant;
    let data = json!({ names::VISIBLE_DEVICES: ids, names::PORTION: portion, "RUNAI_NUM_OF_GPUS": portion });
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid });
    let create = |(name, data)| {
        let map = json!({ "metadata": { "name": name, "ownerReferences": [owner] }, "data": data });
        Errand::new(
            Verb::Create,
            "v1",
            "configmaps",
            &format!("{}/", pod.namespace),
            map,
        )
    };
    [(name.clone(), data), (format!("{name}-evar"), json!({}))]
        .map(create)
        .into()
}
