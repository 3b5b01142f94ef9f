//! Nodes, partitions and reservations in Slurm's words.

use std::collections::BTreeMap;

use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::{Availability, ClusterView, NodeView, PartitionView, Reservation};
use itertools::Itertools;

use crate::printing;

/// Short and long.
pub(crate) const STATES: [(&str, &str); 9] = [
    ("down", "down"),
    ("drng", "draining"),
    ("drain", "drained"),
    ("mix", "mixed"),
    ("alloc", "allocated"),
    ("idle", "idle"),
    ("maint", "maint"),
    ("resv", "reserved"),
    ("unk", "unknown"),
];

/// A position in [`STATES`].
pub(crate) fn state(node: &NodeView) -> usize {
    match (node.record().service(), node.allocated().cpus) {
        (Service::Down | Service::Lost, _) => 0,
        (Service::Drain, 1..) => 1,
        (_, 0) if node.reserved == Some(true) => 6,
        (Service::Up, 0) if node.reserved.is_some() => 7,
        (Service::Drain, 0) => 2,
        (Service::Up, 0) if is_unknown(node) => 8,
        (Service::Up, 0) => 5,
        (Service::Up, cpus) if cpus < node.hardware().cpus => 3,
        (Service::Up, _) => 4,
    }
}

/// Whoever waits for a node to be idle is waiting for it to join.
fn is_unknown(node: &NodeView) -> bool {
    node.has_never_joined && mark(node) == "*"
}

/// As `scontrol` has them.
pub(crate) fn state_and_flags(node: &NodeView) -> (&'static str, Vec<&'static str>) {
    let state = match (node.record().service(), node.allocated().cpus) {
        (Service::Down | Service::Lost, _) => "DOWN",
        (Service::Up, 0) if is_unknown(node) => "UNKNOWN",
        (_, 0) => "IDLE",
        (_, cpus) if cpus < node.hardware().cpus => "MIXED",
        _ => "ALLOCATED",
    };
    let flags = [
        (node.record().service() == Service::Drain, "DRAIN"),
        (node.reserved == Some(true), "MAINTENANCE"),
        (node.reserved.is_some(), "RESERVED"),
        (mark(node) == "#", "POWERING_UP"),
        (mark(node) == "~", "POWERED_DOWN"),
        (mark(node) == "*", "NOT_RESPONDING"),
    ];
    (
        state,
        flags
            .into_iter()
            .filter_map(|(holds, flag)| holds.then_some(flag))
            .collect(),
    )
}

/// Its sockets, the cores of each, and their threads. As in Slurm, each CPU of a node whose layout
/// is not known counts as a socket.
pub(crate) fn layout(node: &NodeView) -> [u32; 3] {
    match node.record().anatomy() {
        own if own.sockets == 0 => [node.hardware().cpus, 1, 1],
        own => [own.sockets, own.cores_per_socket, own.threads_per_core],
    }
}

pub(crate) fn availability(partition: &PartitionView) -> &'static str {
    &Availability::as_str_name(&partition.availability())["AVAILABILITY_".len()..]
}

pub(crate) fn partitions_of(cluster: &ClusterView, node: usize) -> Vec<&str> {
    let own = cluster
        .partitions
        .iter()
        .filter(|partition| partition.nodes.binary_search(&(node as u32)).is_ok());
    own.map(|partition| partition.name.as_str()).collect()
}

/// As trackable resources.
pub(crate) fn capacity<'a>(
    nodes: impl Iterator<Item = &'a NodeView>,
    counts_nodes: bool,
) -> String {
    let mut cpus = 0;
    let mut memory = 0;
    let mut count = 0;
    let mut gpus = BTreeMap::<String, u32>::new();
    for hardware in nodes.map(NodeView::hardware) {
        cpus += u64::from(hardware.cpus);
        memory += hardware.memory;
        count += 1;
        let names = [String::new()]
            .into_iter()
            .chain((!hardware.gpu_model.is_empty()).then(|| format!(":{}", hardware.gpu_model)));
        if hardware.gpus > 0 {
            for model in names {
                *gpus.entry(model).or_default() += hardware.gpus;
            }
        }
    }
    let nodes = if counts_nodes {
        format!(",node={count}")
    } else {
        String::new()
    };
    let gpus = gpus
        .iter()
        .map(|(model, count)| format!(",gres/gpu{model}={count}"))
        .join("");
    format!(
        "cpu={cpus},mem={}{nodes},billing={cpus}{gpus}",
        printing::memory(memory)
    )
}

pub(crate) fn reservation_state(own: &Reservation) -> &'static str {
    if own.start <= ebbtide_host::now() {
        "ACTIVE"
    } else {
        "INACTIVE"
    }
}

pub(crate) fn gres(node: &NodeView, count: u32) -> String {
    if node.hardware().gpus == 0 {
        "(null)".into()
    } else {
        printing::gres(&node.hardware().gpu_model, count)
    }
}

/// Slurm's signs for a node that is booting, switched off or out of reach.
pub(crate) fn mark(node: &NodeView) -> &'static str {
    match (node.is_booting, node.record().is_off, node.is_reachable) {
        (true, ..) => "#",
        (_, true, _) => "~",
        (.., false) => "*",
        _ => "",
    }
}
