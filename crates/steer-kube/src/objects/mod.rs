//! What the scheduler keeps of the API server's objects.

mod affinity;
mod devices;
mod kai;
mod node;
mod pod;
mod quantity;
mod requests;
mod selectors;
mod share;
mod storage;
mod volumes;
mod wishes;

use std::collections::BTreeMap;
use std::mem;

use ebbtide_energy::Time;
use k8s_openapi::api::resource::v1::{DeviceClassSpec, ResourceSliceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1;

pub(crate) use affinity::{PodSelector, Spread, Term};
pub(crate) use devices::{Catalogue, Demand, DeviceId, ResourceClaim, devices_of, is_gpu_driver};
pub(crate) use kai::{Constraint, Custom, GroupSpec, QueueSpec, SubgroupSpec, TopologySpec};
pub(crate) use node::Node;
pub(crate) use pod::{Owner, Pod, Stage};
pub(crate) use requests::{Amounts, requests};
pub(crate) use share::{Grant, Share, sharing_container};
pub(crate) use storage::{Capacity, Claim, Class, Volume, volume_limits};
pub(crate) use volumes::Mount;
pub(crate) use wishes::fulfils_any;

/// Labels, or annotations.
pub(crate) type Labels = BTreeMap<String, String>;

/// What a watch reports of one kind of object.
pub(crate) enum Delta<T> {
    /// It has broken, and will list them all again.
    Lost,
    All(Vec<(String, T)>),
    /// `None` if it is gone, or of no more concern.
    One(String, Option<T>),
}

/// Declares a store and a change for each kind of object.
macro_rules! kinds {
    ($($(#[$comment:meta])* $change:ident, $store:ident: $item:ty;)*) => {
        pub(crate) enum Change {
            $($change(Delta<$item>),)*
        }

        /// Pods are filed by their uid, and the rest by `NAMESPACE/NAME` or by name.
        #[derive(Default)]
        pub(crate) struct Objects {
            $($(#[$comment])* pub(crate) $store: Store<$item>,)*
        }

        impl Objects {
            /// Whether every watch is up to date.
            pub(crate) fn are_current(&self) -> bool {
                $(self.$store.is_current)&&*
            }
        }

        #[cfg(test)]
        impl Change {
            /// What the watches first report of an empty cluster.
            pub(crate) fn of_nothing() -> Vec<Change> {
                vec![$(Change::$change(Delta::All(Vec::new())),)*]
            }
        }
    };
}

kinds! {
    Pods, pods: Box<Pod>;
    Nodes, nodes: Node;
    Namespaces, namespaces: Labels;
    PriorityClasses, priority_classes: i32;
    Claims, claims: Claim;
    Volumes, volumes: Volume;
    StorageClasses, storage_classes: Class;
    /// Whether each reports its capacity.
    CsiDrivers, csi_drivers: bool;
    Capacities, capacities: Capacity;
    /// For each node.
    VolumeLimits, volume_limits: BTreeMap<String, u32>;
    Slices, slices: ResourceSliceSpec;
    DeviceClasses, device_classes: DeviceClassSpec;
    ResourceClaims, resource_claims: ResourceClaim;
    Queues, queues: Custom<QueueSpec>;
    Groups, groups: Custom<GroupSpec>;
    Topologies, topologies: Custom<TopologySpec>;
}

impl Objects {
    /// Whether the node is closed, and some waiting pod may go there all the same.
    pub(crate) fn is_tolerated(&self, name: &str, node: &Node) -> bool {
        !node.closed_by.is_empty()
            && self
                .pods
                .items
                .values()
                .any(|pod| pod.may_enter_closed(name, node))
    }
}

pub(crate) struct Store<T> {
    pub(crate) items: BTreeMap<String, T>,
    pub(crate) is_current: bool,
}

impl<T> Default for Store<T> {
    fn default() -> Store<T> {
        Store {
            items: BTreeMap::new(),
            is_current: false,
        }
    }
}

impl<T: PartialEq> Store<T> {
    /// Returns the keys that have changed, each with what it was.
    pub(crate) fn apply(&mut self, delta: Delta<T>) -> Vec<(String, Option<T>)> {
        let mut earlier: Vec<(String, Option<T>)> = match delta {
            Delta::Lost => {
                self.is_current = false;
                Vec::new()
            }
            Delta::All(items) => {
                self.is_current = true;
                let old = mem::replace(&mut self.items, items.into_iter().collect());
                let new = self.items.keys().filter(|key| !old.contains_key(*key));
                let new: Vec<_> = new.map(|key| (key.clone(), None)).collect();
                old.into_iter()
                    .map(|(key, item)| (key, Some(item)))
                    .chain(new)
                    .collect()
            }
            Delta::One(key, Some(item)) => vec![(key.clone(), self.items.insert(key, item))],
            Delta::One(key, None) => vec![(key.clone(), self.items.remove(&key))],
        };
        earlier.retain(|(key, old)| self.items.get(key) != old.as_ref());
        earlier
    }
}

pub(crate) fn time_of(time: Option<&v1::Time>) -> Option<Time> {
    time.map(|time| Time::from_milliseconds(time.0.as_millisecond()))
}
