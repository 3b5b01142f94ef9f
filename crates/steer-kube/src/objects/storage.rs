//! Claims, volumes and their classes, as far as they tie a pod to nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm,
};
use k8s_openapi::api::storage::v1::{CSINode, CSIStorageCapacity, StorageClass};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::affinity::LabelSelector;
use super::quantity::amount;
use super::volumes::{driver_of_provisioner, older_disk};
use super::wishes::fulfils_any;
use super::{Labels, Node, Objects, Owner};
use crate::names;

/// The labels by which an older volume says where it is, each with the label that has replaced it.
const PLACES: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    (
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/region",
    ),
    (
        "failure-domain.beta.kubernetes.io/zone",
        "topology.kubernetes.io/zone",
    ),
    (
        "failure-domain.beta.kubernetes.io/region",
        "topology.kubernetes.io/region",
    ),
];

fn bytes(quantities: Option<&BTreeMap<String, Quantity>>) -> u64 {
    let size = quantities.and_then(|all| all.get("storage"));
    size.map_or(0, |size| amount("memory", size))
}

/// What must be the same for a claim and its volume.
#[derive(Debug, PartialEq)]
struct Sort {
    class: String,
    is_block: bool,
    attributes: String,
}

impl Sort {
    fn new(
        annotations: &Labels,
        class: Option<String>,
        mode: Option<String>,
        attributes: Option<String>,
    ) -> Sort {
        let older = annotations.get("volume.beta.kubernetes.io/storage-class");
        Sort {
            class: older.cloned().or(class).unwrap_or_default(),
            is_block: mode.as_deref() == Some("Block"),
            attributes: attributes.unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Claim {
    pub(crate) uid: String,
    pub(crate) version: String,
    /// The uid of the pod that it was made for.
    pub(crate) owner: Option<String>,
    pub(crate) is_deleted: bool,
    /// The one that it has or asks for.
    pub(crate) volume: Option<String>,
    pub(crate) is_bound: bool,
    /// Where a volume is being made for it.
    pub(crate) selected_node: Option<String>,
    pub(crate) size: u64,
    sort: Sort,
    modes: Vec<String>,
    selector: LabelSelector,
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
        let owner = Owner::of(&metadata).map(|owner| owner.uid);
        let mut annotations = metadata.annotations.unwrap_or_default();
        Claim {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            owner,
            is_deleted: metadata.deletion_timestamp.is_some(),
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            is_bound: status.and_then(|status| status.phase).as_deref() == Some("Bound"),
            selected_node: annotations.remove(names::SELECTED_NODE),
            size: bytes(spec.resources.unwrap_or_default().requests.as_ref()),
            sort: Sort::new(
                &annotations,
                spec.storage_class_name,
                spec.volume_mode,
                spec.volume_attributes_class_name,
            ),
            modes: spec.access_modes.unwrap_or_default(),
            selector: spec.selector.map(LabelSelector::from).unwrap_or_default(),
        }
    }
}

impl Claim {
    pub(crate) fn is_for_one_pod(&self) -> bool {
        self.modes.iter().any(|mode| mode == "ReadWriteOncePod")
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Volume {
    pub(crate) version: String,
    /// The claim that has it or is to have it, as `NAMESPACE/NAME`, with its uid if that is given.
    pub(crate) claim: Option<(String, Option<String>)>,
    pub(crate) size: u64,
    /// Its driver, and its id there.
    pub(crate) attachment: Option<(String, String)>,
    is_available: bool,
    sort: Sort,
    modes: Vec<String>,
    labels: Labels,
    /// A node must meet one of them to reach it.
    terms: Option<Vec<NodeSelectorTerm>>,
}

impl From<PersistentVolume> for Volume {
    fn from(
        PersistentVolume {
            metadata,
            spec,
            status,
        }: PersistentVolume,
    ) -> Volume {
        let spec = spec.unwrap_or_default();
        let older = older_disk!(spec);
        let phase = status.and_then(|status| status.phase);
        let annotations = metadata.annotations.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        Volume {
            version: metadata.resource_version.unwrap_or_default(),
            claim: spec
                .claim_ref
                .and_then(|own| Some((format!("{}/{}", own.namespace?, own.name?), own.uid))),
            size: bytes(spec.capacity.as_ref()),
            attachment: spec
                .csi
                .map(|csi| (csi.driver, csi.volume_handle))
                .or(older),
            is_available: phase.as_deref() == Some("Available")
                && metadata.deletion_timestamp.is_none(),
            sort: Sort::new(
                &annotations,
                spec.storage_class_name,
                spec.volume_mode,
                spec.volume_attributes_class_name,
            ),
            modes: spec.access_modes.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            terms: required.map(|all| all.node_selector_terms),
        }
    }
}

impl Volume {
    pub(crate) fn is_in_reach(&self, name: &str, node: &Node) -> bool {
        // A cluster whose nodes name no zone has only one.
        let has_no_place = || PLACES.iter().all(|(key, _)| node.label(key).is_none());
        let is_there = |&(key, newer): &(&str, &str)| {
            let own = node.label(key).or(node.label(newer));
            self.labels
                .get(key)
                .is_none_or(|places| places.split("__").any(|place| Some(place) == own))
        };
        self.terms
            .as_ref()
            .is_none_or(|terms| fulfils_any(terms, name, node))
            && (self.labels.is_empty() || has_no_place() || PLACES.iter().all(is_there))
    }

    pub(crate) fn is_kept_for(&self, key: &str, claim: &Claim) -> bool {
        let is_it = |(own, uid): &(String, Option<String>)| {
            own == key && uid.as_ref().is_none_or(|uid| *uid == claim.uid)
        };
        self.claim.as_ref().is_some_and(is_it) && self.size >= claim.size
    }

    pub(crate) fn is_free_for(&self, claim: &Claim) -> bool {
        self.claim.is_none()
            && self.is_available
            && self.size >= claim.size
            && self.sort == claim.sort
            && claim.modes.iter().all(|mode| self.modes.contains(mode))
            && claim.selector.matches(&self.labels)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Class {
    pub(crate) waits_for_a_pod: bool,
    provisioner: String,
    /// Any one will do.
    topologies: Vec<TopologySelectorTerm>,
}

impl From<StorageClass> for Class {
    fn from(class: StorageClass) -> Class {
        Class {
            waits_for_a_pod: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            provisioner: class.provisioner,
            topologies: class.allowed_topologies.unwrap_or_default(),
        }
    }
}

impl Class {
    pub(crate) fn driver(&self) -> &str {
        driver_of_provisioner(&self.provisioner)
    }

    fn provisions_on(&self, node: &Node) -> bool {
        let is_met = |term: &TopologySelectorTerm| {
            let rules = term.match_label_expressions.iter().flatten();
            let met = rules.map(|rule| {
                node.labels
                    .get(&rule.key)
                    .is_some_and(|own| rule.values.contains(own))
            });
            met.reduce(|one, other| one && other).unwrap_or(false)
        };
        self.provisioner != "kubernetes.io/no-provisioner"
            && (self.topologies.is_empty() || self.topologies.iter().any(is_met))
    }
}

/// The largest volume of a class that its driver can make for some nodes.
#[derive(Debug, PartialEq)]
pub(crate) struct Capacity {
    class: String,
    size: u64,
    nodes: Option<LabelSelector>,
}

impl From<CSIStorageCapacity> for Capacity {
    fn from(own: CSIStorageCapacity) -> Capacity {
        Capacity {
            class: own.storage_class_name,
            size: own
                .maximum_volume_size
                .or(own.capacity)
                .map_or(0, |size| amount("memory", &size)),
            nodes: own.node_topology.map(LabelSelector::from),
        }
    }
}

/// How many volumes each driver can attach to this node, of those that have a limit.
pub(crate) fn volume_limits(node: CSINode) -> BTreeMap<String, u32> {
    let drivers = node.spec.drivers.into_iter();
    drivers
        .filter_map(|driver| Some((driver.name, driver.allocatable?.count?.unsigned_abs())))
        .collect()
}

impl Objects {
    pub(crate) fn class_of(&self, claim: &Claim) -> Option<&Class> {
        self.storage_classes.items.get(&claim.sort.class)
    }

    pub(crate) fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes
            .items
            .get(claim.volume.as_ref().filter(|_| claim.is_bound)?)
    }

    /// Whether a volume can be made for the claim that the node reaches.
    pub(crate) fn can_provision(&self, claim: &Claim, node: &Node) -> bool {
        let has_room = |own: &Capacity| {
            own.class == claim.sort.class
                && own.size >= claim.size
                && own
                    .nodes
                    .as_ref()
                    .is_some_and(|nodes| nodes.matches(&node.labels))
        };
        self.class_of(claim).is_some_and(|class| {
            let reports_capacity = self.csi_drivers.items.get(&class.provisioner) == Some(&true);
            class.provisions_on(node)
                && (!reports_capacity || self.capacities.items.values().any(has_room))
        })
    }
}
