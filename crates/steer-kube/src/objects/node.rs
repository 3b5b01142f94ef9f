//! A node, without all that changes with each heartbeat.

use k8s_openapi::api::core::v1::{self, Taint};

use super::Labels;
use super::requests::{Amounts, amounts};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) labels: Labels,
    /// Those that forbid.
    pub(crate) taints: Vec<Taint>,
    pub(crate) allocatable: Amounts,
    /// Whether it is ready, and not cordoned.
    pub(crate) is_open: bool,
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
        let mut taints = spec.taints.unwrap_or_default();
        let mut allocatable = amounts(status.allocatable.as_ref());
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        allocatable.retain(|_, amount| *amount > 0);
        Node {
            labels: node.metadata.labels.unwrap_or_default(),
            taints,
            allocatable,
            is_open: is_ready
                && spec.unschedulable != Some(true)
                && node.metadata.deletion_timestamp.is_none(),
        }
    }
}
