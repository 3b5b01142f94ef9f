//! The nodes that Slurm's power saving leaves on.

use std::collections::BTreeSet;

use super::lines::Line;
use crate::{MAX_NODES, hostlist};

/// What `slurm.conf` excludes, before its nodes are known.
pub(super) struct Exclusions {
    /// Like `n[1-4],big:2`, where a count keeps that many of the list before it.
    nodes: String,
    partitions: Vec<String>,
}

impl Exclusions {
    pub(super) fn take_from(general: &mut [Line], hardware: &[Line]) -> Exclusions {
        let mut take = |key| {
            let values = general.iter_mut().filter_map(|line| line.take(&[key]));
            values.last().unwrap_or_default()
        };
        let nodes = take("SuspendExcNodes");
        let listed = take("SuspendExcParts");
        let mut partitions: Vec<String> = listed.split(',').map(String::from).collect();
        for mut line in hardware.iter().cloned() {
            let timeout = line.take(&["SuspendTime"]);
            if timeout.is_some_and(|timeout| timeout.parse::<u32>().is_err()) {
                partitions.extend(line.take(&["PartitionName"]));
            }
        }
        Exclusions { nodes, partitions }
    }

    /// `members` gives the nodes that a name stands for, be it a node's, a set's or `ALL`.
    /// `partitions` has each partition's name and its list of nodes.
    pub(super) fn nodes(
        &self,
        partitions: impl Iterator<Item = (String, String)>,
        members: impl Fn(&str) -> Vec<String>,
    ) -> BTreeSet<String> {
        let expand = |list: &str| {
            let names = hostlist::expand(list, MAX_NODES as usize).unwrap_or_default();
            names.into_iter().flat_map(|name| members(&name))
        };
        let mut kept = BTreeSet::new();
        let mut rest = self.nodes.as_str();
        while let Some((list, after)) = rest.split_once(':') {
            let (count, others) = after.split_once(',').unwrap_or((after, ""));
            kept.extend(expand(list).take(count.parse().unwrap_or(usize::MAX)));
            rest = others;
        }
        kept.extend(expand(rest));
        for (name, list) in partitions {
            if self.partitions.contains(&name) {
                kept.extend(expand(&list));
            }
        }
        kept
    }
}
