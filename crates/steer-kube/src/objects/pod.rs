//! A pod, cut down to what bears on scheduling.

use ebbtide_core::Devices;
use ebbtide_energy::{Duration, Time};
use k8s_openapi::api::core::v1::{self, PodAffinityTerm, PodSpec, Volume};

use super::requests::{Amounts, Port, host_ports, requests};
use super::wishes::{Wishes, holds};
use super::{Labels, time_of};
use crate::names;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// By its `schedulingGates`.
    Gated,
    Live,
    /// Another scheduler is making room for it on its node, and has not bound it yet.
    Nominated,
    Terminating,
    Succeeded,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) created: Time,
    pub(crate) stage: Stage,
    pub(crate) node: Option<String>,
    /// When it got that node.
    pub(crate) bound: Time,
    /// The GPUs there of which it has a share.
    pub(crate) devices: Devices,
    /// Why it waits, as its condition says.
    pub(crate) said: Option<String>,
    pub(crate) spec: Spec,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spec {
    /// Whether it names this scheduler.
    pub(crate) is_ours: bool,
    pub(crate) labels: Labels,
    /// Only those that are read.
    pub(crate) annotations: Labels,
    pub(crate) owner: Option<Owner>,
    pub(crate) requests: Amounts,
    pub(crate) ports: Vec<Port>,
    /// The names of its persistent volume claims.
    pub(crate) claims: Vec<String>,
    pub(crate) wishes: Wishes,
    /// Its required anti-affinity, which binds the pods that come after it.
    pub(crate) repelling: Vec<PodAffinityTerm>,
    pub(crate) priority: i32,
    pub(crate) priority_class: Option<String>,
    pub(crate) never_evicts: bool,
    pub(crate) limit: Option<Duration>,
    /// A constraint that this scheduler cannot honour.
    pub(crate) unsupported: Option<&'static str>,
}

/// The object that controls another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owner {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

impl Owner {
    pub(crate) fn of(metadata: &kube::api::ObjectMeta) -> Option<Owner> {
        let owner = metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true))?
            .clone();
        Some(Owner {
            api_version: owner.api_version,
            kind: owner.kind,
            name: owner.name,
            uid: owner.uid,
        })
    }
}

impl Pod {
    /// `None` if it holds nothing, and is nothing to this scheduler.
    pub(crate) fn read(pod: v1::Pod, scheduler_name: &str) -> Option<Pod> {
        let metadata = pod.metadata;
        let mut spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let is_ours = spec.scheduler_name.as_deref() == Some(scheduler_name);
        let node = spec.node_name.take();
        let node = node.filter(|node| !node.is_empty());
        let is_deleted = metadata.deletion_timestamp.is_some();
        let nominated = status.nominated_node_name.clone();
        let nominated =
            nominated.filter(|name| !name.is_empty() && node.is_none() && !is_ours && !is_deleted);
        let stage = match status.phase.as_deref() {
            Some("Succeeded") if is_ours && !is_deleted => Stage::Succeeded,
            Some("Succeeded" | "Failed") => return None,
            _ if nominated.is_some() => Stage::Nominated,
            _ if node.is_none() && (is_deleted || !is_ours) => return None,
            _ if is_deleted => Stage::Terminating,
            _ if spec
                .scheduling_gates
                .as_ref()
                .is_some_and(|gates| !gates.is_empty()) =>
            {
                Stage::Gated
            }
            _ => Stage::Live,
        };
        let owner = Owner::of(&metadata);
        let created = time_of(metadata.creation_timestamp.as_ref()).unwrap_or_default();
        let scheduled = status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.type_ == "PodScheduled");
        let mut annotations = metadata.annotations.unwrap_or_default();
        let devices = match annotations.remove(names::GPU_DEVICES) {
            Some(devices) if node.is_some() => devices,
            _ => String::new(),
        };
        annotations.retain(|key, _| is_ours && names::is_read(key));
        let repelling = spec
            .affinity
            .as_mut()
            .and_then(|affinity| affinity.pod_anti_affinity.take());
        let repelling = repelling
            .and_then(|all| all.required_during_scheduling_ignored_during_execution)
            .unwrap_or_default();
        Some(Pod {
            namespace: metadata.namespace?,
            name: metadata.name?,
            version: metadata.resource_version?,
            bound: time_of(scheduled.and_then(|condition| condition.last_transition_time.as_ref()))
                .unwrap_or(created),
            devices: devices
                .split(',')
                .filter_map(|index| index.parse().ok().filter(|&index| index < Devices::MOST))
                .collect(),
            said: scheduled.and_then(|condition| condition.message.clone()),
            spec: Spec {
                unsupported: unsupported(&spec)
                    .or((!repelling.is_empty()).then_some("required pod anti-affinity")),
                labels: metadata.labels.unwrap_or_default(),
                requests: requests(&spec, &status),
                ports: host_ports(&spec),
                claims: spec
                    .volumes
                    .iter()
                    .flatten()
                    .filter_map(|volume| {
                        Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone())
                    })
                    .collect(),
                wishes: Wishes::take_from(&mut spec),
                priority: spec.priority.unwrap_or(0),
                priority_class: spec.priority_class_name.filter(|name| !name.is_empty()),
                never_evicts: spec.preemption_policy.as_deref() == Some("Never"),
                limit: spec.active_deadline_seconds.map(Duration::from_seconds),
                is_ours,
                annotations,
                owner,
                repelling,
            },
            created,
            stage,
            node: node.or(nominated),
        })
    }

    /// Like `team/trainer-0`.
    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

fn unsupported(spec: &PodSpec) -> Option<&'static str> {
    let affinity = spec
        .affinity
        .as_ref()
        .and_then(|affinity| affinity.pod_affinity.as_ref());
    let mut required = affinity.iter().flat_map(|all| {
        all.required_during_scheduling_ignored_during_execution
            .iter()
            .flatten()
    });
    let mut spread = spec.topology_spread_constraints.iter().flatten();
    if required.next().is_some() {
        Some("required pod affinity")
    } else if spread.any(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway") {
        Some("a topology spread constraint with DoNotSchedule")
    } else if spec
        .resource_claims
        .as_ref()
        .is_some_and(|claims| !claims.is_empty())
    {
        Some("a resource claim")
    } else {
        spec.volumes.iter().flatten().find_map(ties_to_nodes)
    }
}

/// Some volumes can be reached from certain nodes only, or a node can attach only so many.
fn ties_to_nodes(volume: &Volume) -> Option<&'static str> {
    let disks = [
        volume.aws_elastic_block_store.is_some(),
        volume.azure_disk.is_some(),
        volume.cinder.is_some(),
        volume.gce_persistent_disk.is_some(),
        volume.iscsi.is_some(),
        volume.portworx_volume.is_some(),
        volume.rbd.is_some(),
        volume.vsphere_volume.is_some(),
    ];
    match volume.ephemeral.is_some() {
        true => Some("an ephemeral volume claim"),
        false => disks
            .contains(&true)
            .then_some("a disk that is attached to its node"),
    }
}

/// Whether a term of required anti-affinity, on a pod in `namespace`, keeps `pod` out of its
/// domain. Namespaces' labels are not watched, so a selector of namespaces is taken to select all.
pub(crate) fn repels(term: &PodAffinityTerm, namespace: &str, pod: &Pod) -> bool {
    let in_scope = match term.namespaces.as_deref().unwrap_or_default() {
        _ if term.namespace_selector.is_some() => true,
        [] => pod.namespace == namespace,
        listed => listed.contains(&pod.namespace),
    };
    let label = |key: &String| pod.spec.labels.get(key).map(String::as_str);
    in_scope
        && term.label_selector.as_ref().is_some_and(|selector| {
            let mut rules = selector.match_expressions.iter().flatten();
            selector
                .match_labels
                .iter()
                .flatten()
                .all(|(key, value)| label(key) == Some(value))
                && rules.all(|rule| holds(&rule.operator, rule.values.as_deref(), label(&rule.key)))
        })
}
