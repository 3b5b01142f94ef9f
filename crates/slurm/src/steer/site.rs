//! The cluster as Slurm describes it, with the watts of the cluster file.

use anyhow::Result;
use ebbtide_core::{
    Cluster, Duration, NodeGroup, NodeId, NodeRange, NodeSet, Partition, PartitionId, Resources, Slot,
};
use ebbtide_formats::{MAX_NODES, NodeModels, hostlist, parse_time_limit};
use indexmap::{IndexMap, IndexSet};

use super::commands;

/// What `scontrol show config` prints.
pub(super) struct Settings(IndexMap<String, String>);

impl Settings {
    pub(super) async fn ask() -> Result<Settings> {
        let text = commands::run("scontrol", &["show", "config"]).await?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(Settings(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()))
    }

    /// Empty if it is not set.
    pub(super) fn get(&self, key: &str) -> &str {
        self.0.get(key).map(String::as_str).filter(|&value| value != "(null)").unwrap_or_default()
    }

    pub(super) fn can_switch_nodes(&self) -> bool {
        !self.get("SuspendProgram").is_empty() && !self.get("ResumeProgram").is_empty()
    }

    /// When Slurm switches an idle node off by itself.
    pub(super) fn idle_timeout(&self) -> Option<Duration> {
        let seconds: u32 = self.get("SuspendTime").strip_suffix(" sec")?.parse().ok()?;
        self.can_switch_nodes().then(|| Duration::from_seconds(seconds.into()))
    }

    pub(super) fn has_accounting(&self) -> bool {
        self.get("AccountingStorageType").ends_with("slurmdbd")
    }
}

/// What can be done with a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    /// Or booting, with what its jobs hold.
    On(Resources),
    Off,
    /// It is down, drained, reserved, kept for a job or on its way off.
    Unavailable,
}

pub(super) struct Site {
    /// With a group for each node.
    pub(super) cluster: Cluster,
    /// A node's position is its id, here and below.
    pub(super) names: IndexSet<String>,
    pub(super) conditions: Vec<Condition>,
    pub(super) kept_on: NodeSet,
}

impl Site {
    pub(super) async fn ask(settings: &Settings, models: &NodeModels) -> Result<Site> {
        let fields = [
            "NodeList",
            "PartitionName",
            "CPUs",
            "Memory",
            "Gres",
            "StateLong",
            "CPUsState",
            "AllocMem",
            "GresUsed",
            "Time",
        ];
        let rows = commands::table("sinfo", &["--all", "--Node"], fields).await?;
        let (cluster, names, conditions, kept_on) = Default::default();
        let mut site = Site { cluster, names, conditions, kept_on };
        let counts_memory = settings.get("SelectTypeParameters").contains("MEMORY");
        for [name, partition, cpus, memory, gres, state, cpus_used, memory_used, gres_used, max_time] in &rows
        {
            let (node, is_new) = site.names.insert_full(name.clone());
            if is_new {
                let mut capacity = resources(cpus, memory, gres);
                let mut used =
                    resources(cpus_used.split('/').next().unwrap_or_default(), memory_used, gres_used);
                if !counts_memory {
                    (capacity[Slot::MEMORY], used[Slot::MEMORY]) = (Resources::UNLIMITED, 0);
                }
                site.cluster.groups.push(models.complete(name, partition, NodeGroup::new(1, capacity)));
                site.conditions.push(condition(state, used));
            }
            let id = site.partition(partition).unwrap_or_else(|| {
                let mut new = Partition::new(partition, NodeSet::default());
                new.max_time = parse_time_limit(max_time).filter(|&limit| limit > Duration::ZERO);
                site.cluster.partitions.push(new);
                PartitionId(site.cluster.partitions.len() as u32 - 1)
            });
            site.cluster.partitions[id.0 as usize].nodes.insert(NodeRange::single(node as NodeId));
            if models.keeps_on(name)
                || settings.get("SuspendExcParts").split(',').any(|kept| kept == partition)
            {
                site.kept_on.insert(NodeRange::single(node as NodeId));
            }
        }
        // `n[1-9]:2` spares any two of them. All nine are kept on here.
        let spared = settings.get("SuspendExcNodes").split(':');
        let spared: Vec<NodeSet> = spared
            .map(|list| {
                site.nodes(
                    list.split_once(',')
                        .filter(|(count, _)| count.parse::<u32>().is_ok())
                        .map_or(list, |(_, rest)| rest),
                )
            })
            .collect();
        spared.iter().flat_map(NodeSet::ranges).for_each(|&range| site.kept_on.insert(range));
        Ok(site)
    }

    pub(super) fn partition(&self, name: &str) -> Option<PartitionId> {
        let position = self.cluster.partitions.iter().position(|partition| partition.name == name);
        position.map(|index| PartitionId(index as u32))
    }

    /// Those of a list like `n[1-4]` that exist.
    pub(super) fn nodes(&self, list: &str) -> NodeSet {
        let names = hostlist::expand(list, MAX_NODES as usize).unwrap_or_default();
        names
            .iter()
            .filter_map(|name| Some(NodeRange::single(self.names.get_index_of(name)? as NodeId)))
            .collect()
    }
}

fn resources(cpus: &str, mebibytes: &str, gres: &str) -> Resources {
    let number = |text: &str| u64::from(text.parse::<u32>().unwrap_or(0));
    let gpus = commands::gpus(gres) * Resources::WHOLE;
    Resources::cores(number(cpus)).with(Slot::MEMORY, number(mebibytes) << 20).with(Slot::GPU, gpus)
}

/// A state ends in `~` while the node is off, and in `#` while it boots. Any other sign means that Slurm has plans for it.
fn condition(state: &str, used: Resources) -> Condition {
    match state {
        "idle~" => Condition::Off,
        _ if ["idle", "mixed", "allocated"].contains(&state.trim_end_matches('#')) => Condition::On(used),
        _ => Condition::Unavailable,
    }
}
