//! One word for each node's state.

use ebbtide_protocol::messages::{NodeView, Reply, node_record};

/// In the order in which they are shown.
pub(crate) const NODE_STATES: [&str; 7] = [
    "busy", "mixed", "idle", "booting", "off", "draining", "down",
];

pub(crate) fn state_of(node: &NodeView) -> &'static str {
    match (node.record().service(), node.allocated().cpus) {
        (node_record::Service::Drain, _) => "draining",
        (node_record::Service::Down | node_record::Service::Lost, _) => "down",
        _ if node.is_booting => "booting",
        _ if node.record().is_off => "off",
        _ if !node.is_reachable => "down",
        (_, 0) => "idle",
        (_, cpus) if cpus < node.hardware().cpus => "mixed",
        _ => "busy",
    }
}

/// Those that can run jobs.
pub(crate) fn compute_nodes(reply: &Reply) -> impl Iterator<Item = &NodeView> + Clone {
    reply
        .cluster()
        .nodes
        .iter()
        .filter(|node| node.hardware().cpus > 0)
}
