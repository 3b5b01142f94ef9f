//! The nodes that the site has excluded from power saving, in any of Slurm's ways.

use std::path::Path;

use anyhow::{Context, Result};
use ebbtide_core::{NodeRange, NodeSet};
use ebbtide_formats::{MAX_NODES, SlurmNodeSet, hostlist, read_node_sets};

use crate::inventory::Inventory;
use crate::settings::Settings;

/// Where a node of a cluster without shared configuration files has its copy.
const CONFIGLESS_COPY: &str = "/run/slurm/conf/slurm.conf";

/// It fails if it cannot tell which nodes a name in `SuspendExcNodes` stands for.
pub(crate) fn nodes(
    inventory: &Inventory,
    settings: &Settings,
    partitions: &[Settings],
) -> Result<NodeSet> {
    let mut spared = Vec::new();
    let mut timed = Vec::new();
    for partition in partitions {
        let name = partition.get("PartitionName");
        let nodes = inventory.nodes(partition.get("Nodes"));
        if settings.lists("SuspendExcParts", name) || partition.get("SuspendTime") == "INFINITE" {
            spared.push(nodes);
        } else if partition.get("SuspendTime").parse::<u32>().is_ok() {
            timed.push(nodes);
        }
    }
    for entry in entries(settings.get("SuspendExcNodes")) {
        for name in hostlist::expand(entry, MAX_NODES as usize).map_err(anyhow::Error::msg)? {
            let own = inventory.nodes(&name);
            if !own.is_empty() {
                spared.push(own);
                continue;
            }
            match members(&name, inventory, settings) {
                Ok(nodes) => spared.push(nodes),
                // Its fellows in the range are nodes, so it is one too, of no partition.
                Err(_) if !inventory.nodes(entry).is_empty() => {}
                Err(error) => return Err(error),
            }
        }
    }
    let is_spared = |&node: &u32| {
        let is_in = |sets: &[NodeSet]| sets.iter().any(|set| set.contains(node));
        is_in(&spared)
            || (settings.idle_timeout().is_none() && !is_in(&timed))
            || inventory.details[node as usize]
                .states
                .split('+')
                .any(|state| settings.lists("SuspendExcStates", state))
    };
    Ok((0..inventory.names.len() as u32)
        .filter(is_spared)
        .map(NodeRange::single)
        .collect())
}

/// Of a list like `n[1,3]:2,spare`. A count spares any so many of its nodes, and all of them are
/// kept on here.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let ends_an_entry = move |letter: char| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ',' && depth == 0
    };
    list.split(ends_an_entry)
        .filter_map(|entry| entry.split(':').next())
        .filter(|entry| !entry.is_empty())
}

fn members(name: &str, inventory: &Inventory, settings: &Settings) -> Result<NodeSet> {
    if name.eq_ignore_ascii_case("ALL") {
        return Ok(inventory.nodes("ALL"));
    }
    let own = std::env::var("SLURM_CONF").unwrap_or_default();
    let path = [&own, settings.get("SLURM_CONF"), CONFIGLESS_COPY]
        .map(Path::new)
        .into_iter()
        .find(|path| path.is_file());
    let unknown = || format!("SuspendExcNodes names {name}, which is no node of a partition");
    let sets = read_node_sets(path.with_context(|| unknown() + ", and slurm.conf is not here")?)?;
    let SlurmNodeSet { nodes, feature, .. } = sets
        .iter()
        .find(|set| set.name == name)
        .with_context(|| unknown() + " and no NodeSet of slurm.conf")?;
    let featured = (0..)
        .zip(&inventory.details)
        .filter(|(_, details)| details.has_feature(feature));
    Ok(inventory
        .nodes(nodes)
        .nodes()
        .chain(featured.map(|(node, _)| node))
        .map(NodeRange::single)
        .collect())
}
