//! What the scheduler keeps of the API server's objects.

mod kai;
mod node;
mod pod;
mod quantity;
mod requests;
mod storage;
mod wishes;

use std::collections::BTreeMap;
use std::mem;

use ebbtide_energy::Time;
use k8s_openapi::apimachinery::pkg::apis::meta::v1;

pub(crate) use kai::{Constraint, Custom, GroupSpec, QueueSpec, TopologySpec};
pub(crate) use node::Node;
pub(crate) use pod::repels;
pub(crate) use pod::{Owner, Pod, Stage};
pub(crate) use storage::{Claim, Volume, limited_drivers};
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

pub(crate) enum Change {
    Pods(Delta<Box<Pod>>),
    Nodes(Delta<Node>),
    PriorityClasses(Delta<i32>),
    Claims(Delta<Claim>),
    Volumes(Delta<Volume>),
    LimitedDrivers(Delta<Vec<String>>),
    Queues(Delta<Custom<QueueSpec>>),
    Groups(Delta<Custom<GroupSpec>>),
    Topologies(Delta<Custom<TopologySpec>>),
}

/// Pods are filed by their uid, groups and claims by `NAMESPACE/NAME`, and the rest by name.
#[derive(Default)]
pub(crate) struct Objects {
    pub(crate) pods: Store<Box<Pod>>,
    pub(crate) nodes: Store<Node>,
    pub(crate) priority_classes: Store<i32>,
    pub(crate) claims: Store<Claim>,
    pub(crate) volumes: Store<Volume>,
    /// For each node.
    pub(crate) limited_drivers: Store<Vec<String>>,
    pub(crate) queues: Store<Custom<QueueSpec>>,
    pub(crate) groups: Store<Custom<GroupSpec>>,
    pub(crate) topologies: Store<Custom<TopologySpec>>,
}

impl Objects {
    /// Whether every watch is up to date.
    pub(crate) fn are_current(&self) -> bool {
        let Objects {
            pods,
            nodes,
            priority_classes,
            claims,
            volumes,
            limited_drivers,
            queues,
            groups,
            topologies,
        } = self;
        [
            pods.is_current,
            nodes.is_current,
            priority_classes.is_current,
        ] == [true; 3]
            && [
                claims.is_current,
                volumes.is_current,
                limited_drivers.is_current,
            ] == [true; 3]
            && [queues.is_current, groups.is_current, topologies.is_current] == [true; 3]
    }
}

pub(crate) struct Store<T> {
    pub(crate) items: BTreeMap<String, T>,
    is_current: bool,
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
