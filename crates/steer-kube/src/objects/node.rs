//! A node, without all that changes with each heartbeat.

use k8s_openapi::api::core::v1::{self, Taint};

use super::Labels;
use super::requests::{Amounts, amounts};

pub(super) const CLOSINGS: [&str; 2] = [
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
];

pub(super) fn closing_taint(key: &str) -> Taint {
    Taint {
        key: key.into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) labels: Labels,
    /// Those that forbid.
    pub(crate) taints: Vec<Taint>,
    /// Those that only discourage.
    pub(crate) soft_taints: Vec<Taint>,
    pub(crate) allocatable: Amounts,
    /// The taints that stand for its being cordoned or not ready, whether or not it has them yet.
    pub(crate) closed_by: Vec<Taint>,
    /// Without one it has no device plugin either.
    pub(crate) has_kubelet: bool,
}

impl Node {
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

impl From<v1::Node> for Node {
    fn from(node: v1::Node) -> Node {
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let is_ready = status
            .conditions
            .iter()
            .flatten()
            .any(|each| each.type_ == "Ready" && each.status == "True");
        let taints = spec.taints.into_iter().flatten();
        let (soft_taints, taints) = taints.partition(|taint| taint.effect == "PreferNoSchedule");
        let mut allocatable = amounts(status.allocatable.as_ref());
        allocatable.retain(|_, amount| *amount > 0);
        let is_cordoned =
            spec.unschedulable == Some(true) || node.metadata.deletion_timestamp.is_some();
        let causes = CLOSINGS.into_iter().zip([is_cordoned, !is_ready]);
        let closed_by = causes
            .filter(|&(_, holds)| holds)
            .map(|(cause, _)| closing_taint(cause));
        Node {
            labels: node.metadata.labels.unwrap_or_default(),
            taints,
            soft_taints,
            allocatable,
            closed_by: closed_by.collect(),
            has_kubelet: status
                .node_info
                .is_some_and(|info| !info.kubelet_version.is_empty()),
        }
    }
}
