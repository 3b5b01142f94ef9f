//! Nodes, partitions, reservations, licences and queues.

use ebbtide_core::{FairShare, NodeSet, QueueId, QueueState, Resources, Slot};
use ebbtide_energy::Duration;
use ebbtide_formats::{PartitionOperation, PartitionState};
use ebbtide_site::Accounting;
use itertools::Itertools;

use super::Views;
use crate::meter;
use crate::model::{Hardware, Link, NodeRecord, Reservation};
use crate::nodes::Power;
use crate::runner::Runner;

pub struct NodeView<'a> {
    pub record: &'a NodeRecord,
    pub hardware: Hardware,
    pub allocated: Hardware,
    pub features: &'a [String],
    pub link: Option<&'a Link>,
    /// How far its clock was last ahead of the controller's.
    pub clock_lead: Option<Duration>,
    pub is_booting: bool,
    pub is_kept_on: bool,
    /// Set while it is in a reservation: whether that is for maintenance.
    pub reserved: Option<bool>,
}

pub struct PartitionView<'a> {
    pub name: &'a str,
    pub is_default: bool,
    pub max_time: Option<Duration>,
    pub default_time: Option<Duration>,
    pub nodes: &'a NodeSet,
    pub state: PartitionState,
    pub operation: &'a PartitionOperation,
}

pub struct LicenseView<'a> {
    pub name: &'a str,
    pub total: u32,
    pub used: u32,
}

/// An association, or a queue of the cluster file.
pub struct QueueView<'a> {
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub parent: Option<QueueId>,
    pub weight: f64,
    pub state: QueueState,
    pub fair_share: FairShare,
    /// With older use counting less.
    pub core_seconds: f64,
    pub follows_parent: bool,
}

impl<'a> Views<'a> {
    /// By id.
    pub fn nodes(self) -> impl Iterator<Item = NodeView<'a>> {
        let Runner {
            now,
            site,
            jobs,
            nodes,
            ..
        } = &self.0.runner;
        let begun = self.reservations().iter().filter(|own| own.start <= *now);
        let reserved = begun
            .map(|own| (site.reserved_nodes(own), own.is_maintenance))
            .collect_vec();
        nodes.iter().map(move |(id, node)| {
            let mut allocated = Hardware {
                gpus: node.gpus_in_use(),
                ..Hardware::default()
            };
            let shares = node.jobs.iter().flat_map(|&job| &jobs[job].run.shares);
            for share in shares.filter(|share| share.node == node.record.name) {
                allocated.cpus += share.cpus;
                allocated.memory = allocated.memory.saturating_add(share.memory);
            }
            let own_reservations = reserved.iter().filter(|(nodes, _)| nodes.contains(id));
            NodeView {
                record: &node.record,
                hardware: site.hardware(id),
                allocated,
                features: &site.operation(id).features,
                link: node.link.as_ref(),
                clock_lead: node.clock_lead,
                is_booting: node.is_wanted || matches!(node.power, Power::Booting { .. }),
                is_kept_on: nodes.is_kept_on(*now, id, site),
                reserved: own_reservations
                    .map(|&(_, is_maintenance)| is_maintenance)
                    .max(),
            }
        })
    }

    pub fn partitions(self) -> impl Iterator<Item = PartitionView<'a>> {
        let site = self.site();
        let operation = &site.file.operation;
        let partitions = site.cluster.partitions.iter().zip(&operation.partitions);
        partitions.map(|(partition, own)| PartitionView {
            name: &partition.name,
            is_default: site.default_partition() == Some(&partition.name),
            max_time: partition.max_time,
            default_time: match (own.default_time, partition.max_time) {
                (None, None) => operation.default_limit,
                (default_time, _) => default_time,
            },
            nodes: &partition.nodes,
            state: site.partition_state(&partition.name),
            operation: own,
        })
    }

    pub fn reservations(self) -> &'a [Reservation] {
        &self.site().arrangements.reservations
    }

    pub fn licenses(self) -> impl Iterator<Item = LicenseView<'a>> {
        let licenses = self.site().accounts.licenses(&self.0.scheduler);
        licenses.map(|(name, total, used)| LicenseView { name, total, used })
    }

    pub fn accounting(self) -> &'a Accounting {
        self.site().accounts.directory().accounting()
    }

    /// The core's, in its order.
    pub fn queues(self) -> Vec<QueueView<'a>> {
        let accounts = &self.site().accounts;
        let queues = &self.site().cluster.sharing.queues;
        let standings = self
            .0
            .scheduler
            .queues()
            .into_iter()
            .zip(self.0.scheduler.fair_shares());
        let mut views = (queues.iter().zip(standings))
            .map(|(queue, (state, fair_share))| QueueView {
                account: &queue.name,
                user: None,
                parent: queue.parent,
                weight: queue.weight[Slot::CPU] as f64 / Resources::WHOLE as f64,
                state,
                fair_share,
                follows_parent: queue.follows_parent,
                core_seconds: 0.0,
            })
            .collect_vec();
        if !accounts.are_queues() {
            return views;
        }
        for (view, own) in views.iter_mut().zip(&self.accounting().associations) {
            view.account = &own.account;
            view.user = own.user.as_deref();
        }
        let running = meter::running_charges(&self.0.runner);
        for (leaf, seconds) in accounts.recent_core_seconds(self.now(), running) {
            for queue in
                std::iter::successors(Some(leaf), |&own| Some(queues[own].parent?.0 as usize))
            {
                views[queue].core_seconds += seconds;
            }
        }
        views
    }
}
