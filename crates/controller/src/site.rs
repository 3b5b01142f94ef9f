//! The cluster as the controller sees it: the file's nodes, and the machines that have joined.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ebbtide_core::{
    Cluster, Config, NodeGroup, NodeId, NodeRange, NodeSet, PartitionId, Resources, Slot,
};
use ebbtide_formats::Policy;
use ebbtide_formats::{
    ClusterFile, MAX_NODES, NodeOperation, PartitionOperation, Source, hostlist, read_cluster,
};
use ebbtide_protocol::messages::{Accounting, Hardware};
use ebbtide_site::Stages;
use indexmap::IndexSet;
use jiff::tz::TimeZone;

use crate::Options;
use crate::accounting::Directory;
use crate::stages;

/// Every part of a job takes one of its node's seats, and an exclusive one takes them all.
pub(crate) const SEATS: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) file: ClusterFile,
    /// Where the file's own paths begin.
    pub(crate) folder: PathBuf,
    pub(crate) directory: Directory,
    pub(crate) stages: Stages,
    pub(crate) own_host: String,
    /// The file's, with seats and with the machines that have joined.
    pub(crate) cluster: Cluster,
    pub(crate) seats: Slot,
    /// A node's position is its id.
    pub(crate) names: IndexSet<String>,
    /// For each node, the position of its group.
    groups: Vec<u32>,
    operations: Vec<NodeOperation>,
}

impl Site {
    pub(crate) fn read(options: &Options) -> Result<Site> {
        let path = &options.cluster;
        let file = read_cluster(Source::open(path)?)?;
        let directory = std::path::absolute(path)?.with_file_name("");
        let stages = stages::choose(options, &file, &directory)?;
        Site::of(file, &directory, stages).with_context(|| path.display().to_string())
    }

    pub(crate) fn of(file: ClusterFile, directory: &Path, stages: Stages) -> Result<Site> {
        let mut cluster = file.cluster.clone();
        let operations = file.operation.groups.clone();
        let seats = cluster
            .resource_names
            .declare("whole nodes")
            .context("a live cluster needs one kind for itself")?;
        let mut names = IndexSet::new();
        let mut groups = Vec::new();
        for (index, (group, operation)) in (0..).zip(cluster.groups.iter_mut().zip(&operations)) {
            ensure!(
                group.capacity[Slot::CPU].is_multiple_of(Resources::WHOLE),
                "a live node has a whole number of cores"
            );
            ensure!(
                group.capacity[Slot::GPU] <= 64 * Resources::WHOLE,
                "a live node has at most 64 GPUs"
            );
            group.capacity[seats] = SEATS;
            names.extend(
                hostlist::expand(&operation.names, MAX_NODES as usize)
                    .map_err(anyhow::Error::msg)?,
            );
            groups.resize(names.len(), index);
        }
        cluster.node_names = names.iter().cloned().collect();
        Ok(Site {
            file,
            folder: directory.into(),
            directory: Directory::new(Accounting::first()).map_err(anyhow::Error::msg)?,
            stages,
            own_host: ebbtide_host::host_name(),
            cluster,
            seats,
            names,
            groups,
            operations,
        })
    }

    pub(crate) fn set_directory(&mut self, directory: Directory) {
        self.directory = directory;
        if self.has_accounts_for_queues() {
            self.cluster.sharing = self.directory.sharing();
        }
    }

    /// Queues in the cluster file go first.
    pub(crate) fn has_accounts_for_queues(&self) -> bool {
        self.directory.is_in_use() && self.file.cluster.sharing.queues.is_empty()
    }

    pub(crate) fn default_partition(&self) -> Option<&str> {
        let id = self.file.operation.default_partition?;
        Some(&self.cluster.partitions[id.0 as usize].name)
    }

    pub(crate) fn partition_operation(&self, name: &str) -> PartitionOperation {
        self.partition(name)
            .map(|id| self.file.operation.partitions[id.0 as usize])
            .unwrap_or_default()
    }

    /// Whether a machine that the file does not list can run jobs. The file must not say where
    /// nodes belong.
    pub(crate) fn takes_unlisted_nodes(&self) -> bool {
        !self.file.declares_partitions && self.cluster.topology == Default::default()
    }

    /// A login node has no cores, and is in no partition.
    pub(crate) fn add(&mut self, name: &str, hardware: &Hardware) {
        let capacity = Resources::cores(hardware.cpus.into())
            .with(Slot::MEMORY, hardware.memory)
            .with(self.seats, SEATS);
        let mut group = NodeGroup::new(
            1,
            capacity.with(Slot::GPU, u64::from(hardware.gpus) * Resources::WHOLE),
        );
        let mut operation = NodeOperation::default();
        let node = self.names.insert_full(name.into()).0 as NodeId;
        if !hardware.gpu_model.is_empty() {
            group
                .labels
                .insert(NodeGroup::GPU_MODEL.into(), hardware.gpu_model.clone());
            operation.features.push(hardware.gpu_model.clone());
        }
        if hardware.cpus > 0 && self.takes_unlisted_nodes() {
            self.cluster.partitions[0]
                .nodes
                .insert(NodeRange::single(node));
        }
        // The site's commands cannot be expected to know it.
        operation.keep_on = true;
        self.groups.push(self.cluster.groups.len() as u32);
        self.cluster.groups.push(group);
        self.cluster.node_names.push(name.into());
        self.operations.push(operation);
    }

    pub(crate) fn switches_nodes(&self) -> bool {
        self.file.operation.power_commands.is_some() && self.stages.policy != Policy::AlwaysOn
    }

    pub(crate) fn config(&self, has_prices: bool) -> Config {
        let mut config = self.stages.config(Some(&self.file));
        // A planner that could hold nothing would only cost time.
        if !has_prices && self.file.rates.market != 0.0 {
            config.planner = None;
        }
        config
    }

    pub(crate) fn zone(&self) -> TimeZone {
        self.file.zone_or_utc()
    }

    pub(crate) fn node(&self, name: &str) -> Option<NodeId> {
        self.names.get_index_of(name).map(|index| index as NodeId)
    }

    pub(crate) fn nodes(&self, list: &str) -> Result<NodeSet, String> {
        let names = if list.is_empty() {
            Vec::new()
        } else {
            hostlist::expand(list, MAX_NODES as usize)?
        };
        let find = |name: &String| {
            self.node(name)
                .ok_or_else(|| format!("Invalid node name specified: {name}"))
        };
        names
            .iter()
            .map(|name| find(name).map(NodeRange::single))
            .collect()
    }

    pub(crate) fn group(&self, node: NodeId) -> &NodeGroup {
        &self.cluster.groups[self.groups[node as usize] as usize]
    }

    pub(crate) fn operation(&self, node: NodeId) -> &NodeOperation {
        &self.operations[self.groups[node as usize] as usize]
    }

    pub(crate) fn partition(&self, name: &str) -> Option<PartitionId> {
        self.cluster
            .partitions
            .iter()
            .position(|partition| partition.name == name)
            .map(|id| PartitionId(id as u32))
    }

    /// Memory that is not limited is 0.
    pub(crate) fn hardware(&self, node: NodeId) -> Hardware {
        let group = self.group(node);
        let [cpus, gpus] =
            [Slot::CPU, Slot::GPU].map(|slot| (group.capacity[slot] / Resources::WHOLE) as u32);
        let memory =
            Some(group.capacity[Slot::MEMORY]).filter(|&memory| memory != Resources::UNLIMITED);
        Hardware {
            cpus,
            memory: memory.unwrap_or(0),
            gpus,
            gpu_model: group.gpu_model().unwrap_or_default().into(),
        }
    }
}
