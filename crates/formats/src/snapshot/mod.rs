//! Snapshots: one JSON object with a cluster's nodes, queues and jobs at an instant.

mod jobs;
mod schema;

use std::collections::BTreeMap;
use std::fmt::Display;

use compact_str::CompactString;
use ebbtide_core::{
    Cluster, Existing, Job, NodeGroup, NodeRange, NodeSet, Partition, ResourceNames, Resources,
    Slot,
};
use ebbtide_energy::Time;
use indexmap::IndexSet;
use jiff::tz::TimeZone;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::value::RawValue;

use crate::error::quoted;
use crate::sharing::Queues;
use crate::{Error, MAX_NODES, Source, hardware, scalars};

const MAX_MEBIBYTES: u64 = 256;

/// A cluster and its jobs at [`Snapshot::TIME`].
#[derive(Debug)]
pub struct Snapshot {
    /// It has one partition, of all nodes.
    pub cluster: Cluster,
    /// Oldest first. A job's id is its position.
    pub jobs: Vec<SnapshotJob>,
    node_names: IndexSet<String, FxBuildHasher>,
    text: Text,
}

/// A job, and how far it has got.
#[derive(Debug)]
pub struct SnapshotJob {
    /// Unique in its snapshot.
    pub name: CompactString,
    /// What it asks for.
    pub job: Job,
    /// Where it runs.
    pub existing: Existing,
    /// In the order of [`Job::subgroups`].
    pub subgroup_names: Vec<String>,
}

impl Snapshot {
    /// A snapshot gives only ages, so any instant would do.
    pub const TIME: Time = Time::from_seconds(0);

    /// The name of a node of the cluster.
    pub fn node_name(&self, node: u32) -> &str {
        &self.node_names[node as usize]
    }

    /// A fault of the job at `index`. `cause` is a sentence that goes on from its name.
    pub fn job_error(&self, index: usize, cause: impl Display) -> Error {
        self.text.error(
            "jobs",
            index,
            format!("the job {} {cause}", quoted(&self.jobs[index].name)),
        )
    }
}

/// Reads a snapshot.
pub fn read_snapshot(mut source: Source) -> Result<Snapshot, Error> {
    let text = Text {
        bytes: source.read_whole(MAX_MEBIBYTES)?,
        file: source.name().into(),
    };
    let file: schema::File =
        serde_json::from_slice(&text.bytes).map_err(|error| text.syntax_error(&error))?;

    let mut cluster = Cluster::default();
    let mut node_names = IndexSet::default();
    for (index, node) in file.nodes.iter().enumerate() {
        let group = match node_names.insert(node.name.clone()) {
            true if index < MAX_NODES as usize => group_of(node, &mut cluster.resource_names),
            true => Err(format!("it is past the limit of {MAX_NODES} nodes")),
            false => Err("its name is listed twice".into()),
        };
        cluster.groups.push(group.map_err(|cause| {
            text.error(
                "nodes",
                index,
                format!("in the node {}, {cause}", quoted(&node.name)),
            )
        })?);
    }
    cluster.topology = hardware::topology(&file.topology_levels, &cluster.groups)
        .map_err(|cause| text.error("topology_levels", 0, cause))?;
    keep_selected_labels(&mut cluster.groups, &file.jobs);
    let nodes = NodeSet::from_iter([NodeRange {
        start: 0,
        end: cluster.node_count(),
    }]);
    cluster.partitions.push(Partition::new("all", nodes));

    cluster.sharing = file
        .sharing
        .rules(&TimeZone::UTC)
        .map_err(|cause| text.error("sharing", 0, cause))?;
    if cluster.sharing.history.is_some() {
        return Err(text.error(
            "sharing",
            0,
            "a snapshot has no history to measure; give each queue its `usage`",
        ));
    }
    let has_members = file.queues.iter().position(|queue| {
        queue.default
            || [&queue.users, &queue.accounts, &queue.qos, &queue.partitions]
                .iter()
                .any(|names| !names.is_empty())
    });
    if let Some(index) = has_members {
        return Err(text.error(
            "queues",
            index,
            "a snapshot's jobs name their queue, so a queue lists no users, accounts or the like",
        ));
    }
    let queues = Queues {
        entries: file.queues.iter().collect(),
        groups: &cluster.groups,
        read_memory: scalars::mebibytes,
    };
    queues
        .add_to(&mut cluster.sharing)
        .map_err(|(index, cause)| text.error("queues", index, cause))?;

    let mut reader = jobs::Reader::new(&mut cluster, &node_names);
    let jobs = file.jobs.into_iter().enumerate().map(|(index, job)| {
        reader.read(index, &job).map_err(|cause| {
            text.error(
                "jobs",
                index,
                format!("in the job {}, {cause}", quoted(&job.name)),
            )
        })
    });
    Ok(Snapshot {
        jobs: jobs.collect::<Result<_, _>>()?,
        cluster,
        node_names,
        text,
    })
}

fn group_of(node: &schema::Node, names: &mut ResourceNames) -> Result<NodeGroup, String> {
    let capacity = resources(node.resources.iter(), names)?;
    let group = hardware::group(
        1,
        capacity,
        node.labels.clone(),
        node.gpu_model.as_deref(),
        names,
    )?;
    Ok(NodeGroup {
        gpu_memory_mib: node.gpu_memory_mib.or(group.gpu_memory_mib),
        ..group
    })
}

fn resources<'a>(
    amounts: impl Iterator<Item = (&'a CompactString, &'a f64)>,
    names: &mut ResourceNames,
) -> Result<Resources, String> {
    let mut resources = Resources::default();
    for (name, &amount) in amounts {
        let slot = hardware::declare(names, name)?;
        let read = if slot == Slot::MEMORY {
            scalars::mebibytes
        } else {
            scalars::thousandths
        };
        resources[slot] +=
            read(&amount.into()).map_err(|cause| format!("for {}, {cause}", quoted(name)))?;
    }
    Ok(resources)
}

/// Real nodes have dozens of labels, some of them unique, and nodes that differ in one are indexed
/// apart.
fn keep_selected_labels(groups: &mut [NodeGroup], jobs: &[schema::Job]) {
    let selected = jobs
        .iter()
        .flat_map(|job| &job.tasks)
        .flat_map(|task| task.selector.keys());
    let kept: FxHashSet<&str> = selected
        .map(String::as_str)
        .chain([NodeGroup::GPU_MODEL])
        .collect();
    groups.iter_mut().for_each(|group| {
        group
            .labels
            .retain(|label, _| kept.contains(label.as_str()))
    });
}

/// The file, kept to find the line of a fault.
#[derive(Debug)]
struct Text {
    file: String,
    bytes: Vec<u8>,
}

impl Text {
    /// A fault in the item at `index` of the list under `key`, or in the value there if it is no
    /// list.
    fn error(&self, key: &str, index: usize, cause: impl Display) -> Error {
        let top: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&self.bytes).unwrap_or_default();
        let Some(&value) = top.get(key) else {
            return Error::in_file(&self.file, cause);
        };
        let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
        let offset =
            items.get(index).unwrap_or(&value).get().as_ptr().addr() - self.bytes.as_ptr().addr();
        Error::at(
            &self.file,
            self.bytes[..offset]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count() as u64
                + 1,
            cause,
        )
    }

    fn syntax_error(&self, error: &serde_json::Error) -> Error {
        let message = error
            .to_string()
            .replace("unknown field", "unknown key")
            .replace("missing field", "missing key");
        let cause: String = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause)
            .chars()
            .take(400)
            .collect();
        let cause = match self.bytes.trim_ascii_start().first() {
            None => "the file is empty".into(),
            Some(b'{') if error.is_eof() => {
                "the file ends before its JSON does, so it may be cut off".into()
            }
            Some(b'{') => format!(
                "{} (column {})",
                cause.replace(char::is_control, " "),
                error.column()
            ),
            Some(_) => format!(
                "expected a snapshot, which is a JSON object, but it begins {}",
                quoted(
                    self.bytes
                        .trim_ascii_start()
                        .split(|&byte| byte == b'\n')
                        .next()
                        .unwrap_or_default()
                )
            ),
        };
        Error::at(&self.file, error.line().max(1) as u64, cause)
    }
}
