//! The keys of a snapshot, exactly as it is written.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::scalars::{Span, Version};
use crate::sharing::{LocalityEntry, QueueEntry, SharingEntry};

pub(super) type Amounts = BTreeMap<CompactString, f64>;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a snapshot: an object with nodes, queues and jobs"
)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    #[serde(rename = "description")]
    _description: Option<IgnoredAny>,
    #[serde(rename = "source")]
    _source: Option<IgnoredAny>,
    /// What a test expects. No result may depend on it.
    #[serde(rename = "expect")]
    _expect: Option<IgnoredAny>,
    #[serde(default)]
    pub(super) topology_levels: Vec<String>,
    #[serde(default)]
    pub(super) sharing: SharingEntry,
    pub(super) nodes: Vec<Node>,
    pub(super) queues: Vec<QueueEntry>,
    pub(super) jobs: Vec<Job>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a node")]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) resources: Amounts,
    #[serde(default)]
    pub(super) labels: BTreeMap<String, String>,
    pub(super) gpu_memory_mib: Option<u32>,
    pub(super) gpu_model: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job")]
pub(super) struct Job {
    pub(super) name: CompactString,
    pub(super) queue: CompactString,
    pub(super) tasks: Box<[Task]>,
    pub(super) priority: Option<i32>,
    pub(super) preemptible: Option<bool>,
    pub(super) min_tasks: Option<u32>,
    pub(super) topology: Option<Box<LocalityEntry>>,
    #[serde(default)]
    pub(super) subgroups: Vec<Subgroup>,
    pub(super) time_limit: Option<Span>,
    pub(super) running_for: Option<Span>,
    pub(super) below_minimum_for: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a subgroup")]
pub(super) struct Subgroup {
    pub(super) name: String,
    pub(super) parent: Option<String>,
    pub(super) min_tasks: Option<u32>,
    #[serde(default)]
    pub(super) topology: LocalityEntry,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a task")]
pub(super) struct Task {
    pub(super) resources: Amounts,
    pub(super) count: Option<u32>,
    pub(super) node: Option<CompactString>,
    pub(super) device: Option<OneOrMore<u8>>,
    #[serde(default)]
    pub(super) terminating: bool,
    #[serde(default)]
    pub(super) succeeded: bool,
    pub(super) gpu_memory_mib: Option<u32>,
    pub(super) gpu_devices: Option<u8>,
    #[serde(default)]
    pub(super) selector: BTreeMap<String, OneOrMore<String>>,
    pub(super) subgroup: Option<CompactString>,
    #[serde(default)]
    pub(super) leader: bool,
    pub(super) priority: Option<i32>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a device's index or a label's value, or a list of them"
)]
pub(super) enum OneOrMore<T> {
    One(T),
    More(Vec<T>),
}

impl<T> OneOrMore<T> {
    pub(super) fn all(&self) -> &[T] {
        match self {
            OneOrMore::One(one) => std::slice::from_ref(one),
            OneOrMore::More(more) => more,
        }
    }
}
