//! A pod, cut down to what bears on scheduling.

use ebbtide_energy::{Duration, Time};
use k8s_openapi::api::core::v1::{self, PodSpec, PodStatus};

use super::affinity::Affinity;
use super::node::{CLOSINGS, Node, closing_taint};
use super::requests::{Amounts, Port, host_ports, requests};
use super::share::{Grant, Reservation, Share};
use super::volumes::Mount;
use super::wishes::Wishes;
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
    pub(crate) grant: Grant,
    /// Whether none of its containers has started.
    pub(crate) is_pending: bool,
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
    pub(crate) mounts: Vec<Mount>,
    /// Its resource claims, as `NAMESPACE/NAME`. One that is yet to be made from its template is `None`.
    pub(crate) device_claims: Vec<Option<String>>,
    pub(crate) wishes: Wishes,
    pub(crate) affinity: Affinity,
    pub(crate) share: Option<Share>,
    pub(crate) reservation: Option<Reservation>,
    /// Whether it waits for the planner, by a scheduling gate.
    pub(crate) has_price_gate: bool,
    /// Whether something starts it again whenever it ends.
    pub(crate) is_service: bool,
    pub(crate) priority: i32,
    pub(crate) priority_class: Option<String>,
    pub(crate) never_evicts: bool,
    pub(crate) limit: Option<Duration>,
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
        let mut metadata = pod.metadata;
        let mut spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let is_ours = spec.scheduler_name.as_deref() == Some(scheduler_name);
        let node = spec.node_name.take();
        let node = node.filter(|node| !node.is_empty());
        let is_deleted = metadata.deletion_timestamp.is_some();
        let labels = metadata.labels.take().unwrap_or_default();
        let reservation = Reservation::of(&labels, &status);
        let mut gates = spec.scheduling_gates.iter().flatten();
        let has_price_gate = gates.any(|gate| gate.name == names::PRICES);
        let nominated = status.nominated_node_name.clone();
        let nominated =
            nominated.filter(|name| !name.is_empty() && node.is_none() && !is_ours && !is_deleted);
        let stage = match status.phase.as_deref() {
            Some("Succeeded") if is_ours && !is_deleted => Stage::Succeeded,
            // It must be deleted before another can have its name.
            Some("Succeeded" | "Failed") if reservation.is_some() => Stage::Succeeded,
            Some("Succeeded" | "Failed") => return None,
            _ if nominated.is_some() => Stage::Nominated,
            _ if node.is_none() && (is_deleted || !is_ours && !has_price_gate) => return None,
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
        let grant = Grant::take_from(&mut annotations);
        let share = Share::of(&annotations, &spec).filter(|_| is_ours);
        annotations.retain(|key, _| (is_ours || has_price_gate) && names::is_read(key));
        let (namespace, name) = (metadata.namespace?, metadata.name?);
        Some(Pod {
            version: metadata.resource_version?,
            bound: time_of(scheduled.and_then(|condition| condition.last_transition_time.as_ref()))
                .unwrap_or(created),
            grant: if node.is_some() {
                grant
            } else {
                Grant::default()
            },
            is_pending: status.phase.as_deref() == Some("Pending"),
            said: scheduled.and_then(|condition| condition.message.clone()),
            spec: Spec {
                requests: requests(&spec, &status),
                ports: host_ports(&spec),
                mounts: spec
                    .volumes
                    .iter()
                    .flatten()
                    .filter_map(|own| Mount::of(own, &namespace, &name))
                    .collect(),
                device_claims: device_claims(&spec, &status, &namespace),
                wishes: Wishes::take_from(&mut spec),
                affinity: Affinity::take_from(&mut spec, &namespace, &labels),
                is_service: owner.is_some() && spec.restart_policy.as_deref() == Some("Always"),
                priority: spec.priority.unwrap_or(0),
                priority_class: spec.priority_class_name.filter(|name| !name.is_empty()),
                never_evicts: spec.preemption_policy.as_deref() == Some("Never"),
                limit: spec.active_deadline_seconds.map(Duration::from_seconds),
                is_ours,
                annotations,
                owner,
                labels,
                share,
                reservation,
                has_price_gate,
            },
            namespace,
            name,
            created,
            stage,
            node: node.or(nominated),
        })
    }

    /// Those for volumes and those for devices, as `NAMESPACE/NAME`.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &String> {
        let for_volumes = self.spec.mounts.iter().filter_map(Mount::claim);
        for_volumes.chain(self.spec.device_claims.iter().flatten())
    }

    /// Whether it waits for this scheduler, and may go to a node that is cordoned or not ready.
    pub(crate) fn tolerates_closing(&self) -> bool {
        let tolerates = |cause| self.spec.wishes.tolerate(&[closing_taint(cause)]);
        self.spec.is_ours && self.node.is_none() && CLOSINGS.into_iter().any(tolerates)
    }

    pub(crate) fn may_enter_closed(&self, name: &str, node: &Node) -> bool {
        let wishes = &self.spec.wishes;
        !node.closed_by.is_empty()
            && self.spec.is_ours
            && self.node.is_none()
            && wishes.tolerate(&node.closed_by)
            && wishes.accept(name, node)
    }

    /// Like `team/trainer-0`.
    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

fn device_claims(spec: &PodSpec, status: &PodStatus, namespace: &str) -> Vec<Option<String>> {
    let claims = spec.resource_claims.iter().flatten().filter_map(|claim| {
        let mut made = status.resource_claim_statuses.iter().flatten();
        match (
            &claim.resource_claim_name,
            made.find(|own| own.name == claim.name),
        ) {
            (Some(name), _) => Some(Some(name)),
            // A status without a name says that no claim is needed.
            (None, Some(made)) => made.resource_claim_name.as_ref().map(Some),
            (None, None) => Some(None),
        }
    });
    claims
        .map(|name| name.map(|name| format!("{namespace}/{name}")))
        .collect()
}
