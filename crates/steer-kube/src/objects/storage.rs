//! Claims and volumes, as far as they tie a pod to nodes.

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::CSINode;

use super::Objects;

#[derive(Debug, PartialEq)]
pub(crate) struct Claim {
    /// Set once it is bound, and until it is deleted.
    volume: Option<String>,
    is_for_one_pod: bool,
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(
        PersistentVolumeClaim {
            metadata,
            spec,
            status,
        }: PersistentVolumeClaim,
    ) -> Claim {
        let spec = spec.unwrap_or_default();
        let phase = status.and_then(|status| status.phase);
        let is_usable = phase.as_deref() == Some("Bound") && metadata.deletion_timestamp.is_none();
        Claim {
            volume: if is_usable { spec.volume_name } else { None },
            is_for_one_pod: spec
                .access_modes
                .iter()
                .flatten()
                .any(|mode| mode == "ReadWriteOncePod"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Volume {
    /// A node must meet one of them to reach it.
    terms: Option<Vec<NodeSelectorTerm>>,
    csi_driver: Option<String>,
    /// Whether only `terms` and its driver can keep it from a node. The older kinds of disk have
    /// rules of their own.
    is_understood: bool,
}

impl From<PersistentVolume> for Volume {
    fn from(PersistentVolume { metadata, spec, .. }: PersistentVolume) -> Volume {
        let spec = spec.unwrap_or_default();
        let terms = spec
            .node_affinity
            .and_then(|affinity| affinity.required)
            .map(|all| all.node_selector_terms);
        let has_zone = metadata
            .labels
            .iter()
            .flatten()
            .any(|(key, _)| key.ends_with("/zone") || key.ends_with("/region"));
        let is_plain = spec.csi.is_some()
            || spec.nfs.is_some()
            || spec.local.is_some()
            || spec.host_path.is_some();
        Volume {
            is_understood: is_plain && (terms.is_some() || !has_zone),
            csi_driver: spec.csi.map(|csi| csi.driver),
            terms,
        }
    }
}

/// Those that can attach only so many volumes to this node.
pub(crate) fn limited_drivers(node: CSINode) -> Vec<String> {
    let drivers = node.spec.drivers.into_iter();
    drivers
        .filter(|driver| {
            driver
                .allocatable
                .as_ref()
                .is_some_and(|most| most.count.is_some())
        })
        .map(|driver| driver.name)
        .collect()
}

impl Objects {
    /// What the claim asks of a node, if anything. The error is a sentence for the owner of a pod
    /// that uses it.
    pub(crate) fn reach_of(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<&[NodeSelectorTerm]>, String> {
        let claim = self
            .claims
            .items
            .get(&format!("{namespace}/{name}"))
            .ok_or(format!("Its claim {name} does not exist."))?;
        let volume = claim
            .volume
            .as_ref()
            .and_then(|volume| self.volumes.items.get(volume));
        let volume = volume.ok_or(format!(
            "Its claim {name} is not bound. One that waits for its first consumer is not supported."
        ))?;
        let is_limited = |driver: &String| {
            self.limited_drivers
                .items
                .values()
                .any(|drivers| drivers.contains(driver))
        };
        let unsupported = match () {
            _ if claim.is_for_one_pod => "is ReadWriteOncePod",
            _ if volume.csi_driver.as_ref().is_some_and(is_limited) => {
                "has a driver that limits the volumes of a node"
            }
            _ if !volume.is_understood => "has a kind of volume with rules of its own",
            _ => return Ok(volume.terms.as_deref()),
        };
        Err(format!(
            "Its claim {name} {unsupported}, which ebbtide does not support."
        ))
    }
}
