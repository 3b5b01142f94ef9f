//! The cluster as it is meant to be: the file's nodes, the machines that have joined, the accounts,
//! and what operators have arranged.

mod anatomy;
mod features;
mod layout;
mod request;
mod variants;

use std::sync::LazyLock;

use ebbtide_core::{
    Cluster, Config, NodeGroup, NodeId, NodeRange, NodeSet, Objective, PartitionId, Resources, Slot,
};
use ebbtide_energy::Duration;
use ebbtide_formats::{
    ClusterFile, MAX_NODES, NodeOperation, PartitionOperation, PartitionState, hostlist,
};
use ebbtide_site::{Accounts, Directory, Stages};
use indexmap::IndexSet;

use crate::model::{Anatomy, Arrangements, Hardware, NodeRecord, Reservation, Run, Spec};
use crate::refusal::FormFault;

/// Every part of a job takes one of its node's seats, and an exclusive one takes them all.
const SEATS: u64 = 1 << 20;

/// Why a cluster file cannot be run live.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each says itself")]
pub enum SiteError {
    #[error("a live cluster needs one kind of resource for itself: {0}")]
    NoSlot(#[from] ebbtide_core::ResourceError),
    #[error("a live node has a whole number of cores")]
    PartCore,
    #[error("a live node has at most 64 GPUs")]
    ManyGpus,
    #[error(transparent)]
    Names(#[from] FormFault),
}

/// A live cluster's configuration.
#[derive(Clone)]
pub struct Site {
    /// As it was read.
    pub file: ClusterFile,
    /// The file's choices, or those of the command line.
    pub stages: Stages,
    /// The name of the controller's machine, which is never switched off.
    pub own_host: String,
    /// Set, with their name, if agents can run the jobs of only this user.
    pub only_user: Option<(u32, String)>,
    pub(crate) accounts: Accounts,
    pub(crate) arrangements: Arrangements,
    /// The file's, with seats and with the machines that have joined.
    pub(crate) cluster: Cluster,
    seats: Slot,
    /// A node's position is its id.
    names: IndexSet<String>,
    /// For each node, the position of its group.
    groups: Vec<u32>,
    operations: Vec<NodeOperation>,
    /// Of each node, as far as its agent has told.
    anatomies: Vec<Anatomy>,
}

pub(crate) fn expand(list: &str) -> Result<Vec<String>, FormFault> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    hostlist::expand(list, MAX_NODES as usize).map_err(FormFault::HostList)
}

impl Site {
    /// With the file's nodes alone, and without accounts.
    pub fn new(file: ClusterFile, stages: Stages, own_host: String) -> Result<Site, SiteError> {
        let mut cluster = file.cluster.clone();
        let operations = file.operation.groups.clone();
        let seats = cluster.resource_names.declare("whole nodes")?;
        let mut names = IndexSet::new();
        let mut groups = Vec::new();
        for (index, (group, operation)) in (0..).zip(cluster.groups.iter_mut().zip(&operations)) {
            if !group.capacity[Slot::CPU].is_multiple_of(Resources::WHOLE) {
                return Err(SiteError::PartCore);
            } else if group.capacity[Slot::GPU] > 64 * Resources::WHOLE {
                return Err(SiteError::ManyGpus);
            }
            group.capacity[seats] = SEATS;
            names.extend(expand(&operation.names)?);
            groups.resize(names.len(), index);
        }
        cluster.node_names = names.iter().cloned().collect();
        Ok(Site {
            accounts: Accounts::new(&file, Directory::default(), []),
            arrangements: Arrangements::default(),
            only_user: None,
            anatomies: Vec::new(),
            file,
            stages,
            own_host,
            cluster,
            seats,
            names,
            groups,
            operations,
        })
    }

    /// The id of the node with this name.
    pub fn node(&self, name: &str) -> Option<NodeId> {
        self.names.get_index_of(name).map(|index| index as NodeId)
    }

    /// The name of the node with this id.
    pub fn name(&self, node: NodeId) -> &str {
        &self.names[node as usize]
    }

    /// What the node is made of.
    pub fn group(&self, node: NodeId) -> &NodeGroup {
        &self.cluster.groups[self.groups[node as usize] as usize]
    }

    /// How the node is run.
    pub fn operation(&self, node: NodeId) -> &NodeOperation {
        &self.operations[self.groups[node as usize] as usize]
    }

    /// What the node offers to jobs.
    pub fn hardware(&self, node: NodeId) -> Hardware {
        let group = self.group(node);
        Hardware {
            cpus: self.cores(node),
            memory: match group.capacity[Slot::MEMORY] {
                Resources::UNLIMITED => 0,
                bytes => bytes,
            },
            gpus: (group.capacity[Slot::GPU] / Resources::WHOLE) as u32,
            gpu_model: group.gpu_model().map(String::from),
        }
    }

    /// A login node has none.
    pub fn cores(&self, node: NodeId) -> u32 {
        (self.group(node).capacity[Slot::CPU] / Resources::WHOLE) as u32
    }

    pub(crate) fn node_ids(&self) -> std::ops::Range<NodeId> {
        0..self.names.len() as NodeId
    }

    pub(crate) fn nodes(&self, list: &str) -> Result<NodeSet, FormFault> {
        let find = |name: String| match self.node(&name) {
            Some(node) => Ok(NodeRange::single(node)),
            None => Err(FormFault::UnknownNode(name)),
        };
        expand(list)?.into_iter().map(find).collect()
    }

    /// Those of the reservation's that the cluster still has.
    pub(crate) fn reserved_nodes(&self, reservation: &Reservation) -> NodeSet {
        let names = expand(&reservation.nodes).unwrap_or_default();
        names
            .iter()
            .filter_map(|name| self.node(name))
            .map(NodeRange::single)
            .collect()
    }

    /// Whether a machine that the file does not list can run jobs. The file must not say where
    /// nodes belong.
    pub(crate) fn takes_unlisted_nodes(&self) -> bool {
        !self.file.declares_partitions && self.cluster.topology == Default::default()
    }

    /// Those among these that have joined, and that the file does not list.
    pub(crate) fn add_unlisted_nodes(&mut self, records: &[NodeRecord]) {
        for record in records {
            if let (None, Some(hardware)) = (self.node(&record.name), &record.joined_with) {
                self.add_node(&record.name, hardware);
            }
        }
    }

    pub(crate) fn is_in_a_partition(&self, node: NodeId) -> bool {
        let mut partitions = self.cluster.partitions.iter();
        partitions.any(|own| own.nodes.contains(node))
    }

    /// A login node has no cores, and is in no partition.
    pub(crate) fn add_node(&mut self, name: &str, hardware: &Hardware) -> NodeId {
        let capacity = Resources::cores(hardware.cpus.into())
            .with(Slot::MEMORY, hardware.memory)
            .with(Slot::GPU, u64::from(hardware.gpus) * Resources::WHOLE)
            .with(self.seats, SEATS);
        let mut group = NodeGroup::new(1, capacity);
        // The site's power commands cannot be expected to know it.
        let mut operation = NodeOperation {
            keep_on: true,
            ..NodeOperation::default()
        };
        if let Some(model) = &hardware.gpu_model {
            group
                .labels
                .insert(NodeGroup::GPU_MODEL.into(), model.clone());
            operation.features.push(model.clone());
        }
        let node = self.names.insert_full(name.into()).0 as NodeId;
        if hardware.cpus > 0 && self.takes_unlisted_nodes() {
            self.cluster.partitions[0]
                .nodes
                .insert(NodeRange::single(node));
        }
        self.groups.push(self.cluster.groups.len() as u32);
        self.cluster.groups.push(group);
        self.cluster.node_names.push(name.into());
        self.operations.push(operation);
        node
    }

    /// For when the accounts have changed.
    pub(crate) fn make_queues_of_accounts(&mut self) {
        if let Some(sharing) = self.accounts.sharing() {
            self.cluster.sharing = sharing;
        }
    }

    pub(crate) fn config(&self, has_prices: bool) -> Config {
        let mut config = self.stages.config(Some(&self.file));
        // A planner that could hold nothing would only cost time.
        if !has_prices
            && self.file.rates.market != 0.0
            && self.stages.objective != Objective::Carbon
        {
            config.planner = None;
        }
        config
    }

    pub(crate) fn partition(&self, name: &str) -> Result<PartitionId, FormFault> {
        let partitions = &self.cluster.partitions;
        match partitions.iter().position(|own| own.name == name) {
            Some(position) => Ok(PartitionId(position as u32)),
            None => Err(FormFault::UnknownPartition {
                name: name.into(),
                known: partitions.iter().map(|own| own.name.clone()).collect(),
            }),
        }
    }

    pub(crate) fn default_partition(&self) -> Option<&str> {
        let id = self.file.operation.default_partition?;
        Some(&self.cluster.partitions[id.0 as usize].name)
    }

    pub(crate) fn partition_operation(&self, name: &str) -> &PartitionOperation {
        static OF_NONE: LazyLock<PartitionOperation> = LazyLock::new(Default::default);
        let operation = |id: PartitionId| &self.file.operation.partitions[id.0 as usize];
        self.partition(name).map_or(&OF_NONE, operation)
    }

    pub(crate) fn partition_state(&self, name: &str) -> PartitionState {
        let arranged = self.arrangements.partitions.get(name).copied();
        arranged.unwrap_or_else(|| self.partition_operation(name).state)
    }

    pub(crate) fn max_time(&self, partition: &str) -> Option<Duration> {
        self.cluster.partitions[self.partition(partition).ok()?.0 as usize].max_time
    }

    /// The time limit that a new run of the job gets.
    pub(crate) fn limit_of(&self, spec: &Spec) -> Option<Duration> {
        spec.limit.or_else(|| {
            let usual = (self.partition_operation(&spec.partition).default_time)
                .or(self.max_time(&spec.partition))
                .or(self.file.operation.default_limit);
            let longest = self.accounts.directory().longest_limit(spec.owner());
            usual.into_iter().chain(longest).min()
        })
    }

    /// That of a run that starts as this variant.
    pub(crate) fn limit_as(&self, variant: &Spec, run: &Run) -> Option<Duration> {
        match run.has_own_limit {
            true => run.limit,
            false => self.limit_of(variant),
        }
    }

    pub(crate) fn reservation_of(&self, spec: &Spec) -> Option<&Reservation> {
        self.arrangements.reservation(spec.reservation.as_ref()?)
    }

    pub(crate) fn may_use(&self, reservation: &Reservation, spec: &Spec) -> bool {
        let directory = self.accounts.directory();
        let above = directory
            .account(&spec.account)
            .into_iter()
            .flat_map(|own| directory.path(own));
        let mut accounts = above.map(|own| &own.account).chain([&spec.account]);
        (reservation.users.is_empty() || reservation.users.contains(&spec.user))
            && (reservation.accounts.is_empty()
                || accounts.any(|own| reservation.accounts.contains(own)))
    }
}
