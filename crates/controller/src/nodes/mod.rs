//! Each node's state, what runs on it, and whether the core may use it.

pub(crate) mod arrangements;
pub(crate) mod membership;
pub(crate) mod power;

use std::collections::BTreeSet;

use ebbtide_core::{Allocation, Devices, NodeId, Resident, Resources};
use ebbtide_energy::Time;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{
    self as protocol, Caller, NodeRecord, Order, Reply, SetNodes, Share, Spec, State, StepKey,
};
use tonic::Status;

use crate::{Controller, refusal};
use membership::Link;
use power::Power;

pub(crate) struct Node {
    pub(crate) record: NodeRecord,
    pub(crate) link: Option<Link>,
    /// Since when it has been on and out of reach.
    pub(crate) silent_since: Time,
    pub(crate) power: Power,
    /// After the command to switch it off has failed, it is left on until then.
    pub(crate) spared_until: Time,
    /// Whether the core waits for it to boot.
    pub(crate) is_wanted: bool,
    /// What the core has been told.
    pub(crate) is_open: bool,

    pub(crate) jobs: BTreeSet<u64>,
    /// The jobs that have a stray here.
    pub(crate) strays: BTreeSet<u64>,
    /// The steps that its agent has been told to stop as the controller does not know them, until
    /// their results come.
    pub(crate) unwanted: Vec<StepKey>,
    gpus: Vec<Gpu>,
}

#[derive(Clone, Copy, Default)]
struct Gpu {
    holders: u32,
    /// The core numbers only the devices that are shared, and in its own way.
    shared_as: Option<u8>,
}

impl Node {
    pub(crate) fn new(record: NodeRecord, gpus: u32, now: Time) -> Node {
        let power = if record.is_off {
            Power::Off { since: now }
        } else {
            Power::On
        };
        let jobs = BTreeSet::new();
        let gpus = vec![Gpu::default(); gpus as usize];
        Node {
            record,
            link: None,
            silent_since: now,
            power,
            spared_until: now,
            is_wanted: false,
            is_open: true,

            strays: BTreeSet::new(),
            unwanted: Vec::new(),
            jobs,
            gpus,
        }
    }

    /// An order that finds no link is worked out again when there is one.
    pub(crate) fn send(&self, order: Order) {
        if let Some(link) = &self.link {
            let _ = link.orders.send(Ok(order));
        }
    }

    /// A free device, or the one that the core already shares under this number.
    fn take_gpu(&mut self, shared_as: Option<u8>) -> Option<u32> {
        let begun = self
            .gpus
            .iter()
            .position(|gpu| gpu.holders > 0 && shared_as.is_some() && gpu.shared_as == shared_as);
        let index = begun.or_else(|| self.gpus.iter().position(|gpu| gpu.holders == 0))?;
        self.gpus[index] = Gpu {
            holders: self.gpus[index].holders + 1,
            shared_as,
        };
        Some(index as u32)
    }

    pub(crate) fn gpus_in_use(&self) -> u32 {
        self.gpus.iter().filter(|gpu| gpu.holders > 0).count() as u32
    }
}

impl Controller {
    /// Names the devices of an allocation, and returns what the job has of each node.
    pub(crate) fn occupy(&mut self, id: u64, spec: &Spec, allocation: &Allocation) -> Vec<Share> {
        let mut spans: Vec<_> = allocation
            .spans()
            .iter()
            .flat_map(|span| span.by_node())
            .collect();
        spans.sort_by_key(|span| {
            (
                spec.portions[usize::from(span.group)].component,
                span.nodes.start,
            )
        });
        let share = |spans: &[ebbtide_core::Span]| {
            let node_id = spans[0].nodes.start;
            let portion = spec.portions[usize::from(spans[0].group)];
            let node = &mut self.nodes[node_id as usize];
            let units = spans.iter().map(|span| span.tasks).sum::<u32>();
            node.jobs.insert(id);
            let shape = spec.shape_of(&portion);
            let hardware = self.site.hardware(node_id);
            let takes_all_gpus = shape.exclusive && !portion.shares_a_gpu();
            let whole = if takes_all_gpus {
                hardware.gpus.into()
            } else {
                portion.gpus / Resources::WHOLE * u64::from(units)
            };
            let devices = (0..whole)
                .map(|_| None)
                .chain(spans.iter().flat_map(|span| span.devices.iter()).map(Some));
            let cpus = if shape.exclusive {
                hardware.cpus
            } else {
                portion.cpus * units
            };
            let asked = portion.memory.saturating_mul(units.into());
            let is_by_gpu = shape.gpu_options.contains_key("MEM_PER_GPU");
            let memory = match hardware.memory {
                all if shape.all_memory => all,
                // What is asked for each core goes for all that the job gets.
                all if shape.exclusive && !is_by_gpu => {
                    let for_all_cores = shape.memory_per_cpu.saturating_mul(cpus.into());
                    asked.max(if all > 0 {
                        for_all_cores.min(all)
                    } else {
                        for_all_cores
                    })
                }
                _ => asked,
            };
            Share {
                node: node.record.name.clone(),
                tasks: portion.tasks * units,
                cpus,
                memory,
                gpus: devices.filter_map(|device| node.take_gpu(device)).collect(),
                portion: spans[0].group.into(),
                units,
                ..Share::default()
            }
        };
        spans
            .chunk_by(|one, next| one.nodes == next.nodes)
            .map(share)
            .collect()
    }

    /// Takes up again what a stored job has of its nodes.
    pub(crate) fn reoccupy(&mut self, id: u64) {
        for share in &self.jobs[id].status.shares {
            let Some(node) = self
                .site
                .node(&share.node)
                .map(|node| &mut self.nodes[node as usize])
            else {
                continue;
            };
            node.jobs.insert(id);
            for &index in &share.gpus {
                node.gpus
                    .get_mut(index as usize)
                    .into_iter()
                    .for_each(|gpu| gpu.holders += 1);
            }
        }
    }

    /// A new core is told of shared devices under their own indices.
    pub(crate) fn renumber_shared_gpus(&mut self) {
        let shared = self.jobs.from(0).filter(|(submission, job)| {
            job.status.state().is_active() && submission.spec.shares_a_gpu()
        });
        self.nodes
            .iter_mut()
            .flat_map(|node| &mut node.gpus)
            .for_each(|gpu| gpu.shared_as = None);
        for share in shared.flat_map(|(_, job)| &job.status.shares) {
            let node = self.site.node(&share.node).zip(share.gpus.first());
            if let Some((gpu, &index)) = node.and_then(|(node, index)| {
                Some((
                    self.nodes[node as usize].gpus.get_mut(*index as usize)?,
                    index,
                ))
            }) {
                gpu.shared_as = Some(index as u8);
            }
        }
    }

    pub(crate) fn vacate(&mut self, id: u64) {
        for share in &self.jobs[id].status.shares {
            let Some(node) = self
                .site
                .node(&share.node)
                .map(|node| &mut self.nodes[node as usize])
            else {
                continue;
            };
            node.jobs.remove(&id);
            for &index in &share.gpus {
                node.gpus
                    .get_mut(index as usize)
                    .into_iter()
                    .for_each(|gpu| gpu.holders -= 1);
            }
        }
    }

    pub(crate) fn residents(
        &self,
        job: &protocol::Status,
        spec: &Spec,
    ) -> Result<Vec<Resident>, String> {
        let resident = |share: &Share| {
            let node = self.site.node(&share.node);
            let node = node.ok_or_else(|| format!("the node {} is gone", share.node))?;
            let gpus = &self.nodes[node as usize].gpus;
            let shared_as = |&index: &u32| gpus.get(index as usize)?.shared_as;
            Ok(Resident {
                node,
                group: share.portion as u16,
                tasks: share.units,
                devices: match spec.shares_a_gpu() {
                    true => share.gpus.iter().filter_map(shared_as).collect(),
                    false => Devices::default(),
                },
                leaving: false,
            })
        };
        job.shares.iter().map(resident).collect()
    }

    /// Does what is due for the node, and tells the core whether it may be used.
    pub(crate) fn review_node(&mut self, id: NodeId) {
        self.advance_power(id);
        let node = &self.nodes[id as usize];
        let lost_at = node.silent_since + self.site.file.operation.node_timeout;
        if node.link.is_none()
            && node.power == Power::On
            && (node.record.service() == Service::Up || !node.jobs.is_empty())
        {
            if self.now >= lost_at {
                self.lose_node(id, "Not responding")
            } else {
                self.set_node_alarm(id, lost_at)
            }
        }
        self.review_strays(id);
        let node = &mut self.nodes[id as usize];
        let is_usable = node.record.service() == Service::Up
            && (node.link.is_some() || node.power != Power::On);
        match (std::mem::replace(&mut node.is_open, is_usable), is_usable) {
            (true, false) => {
                node.is_wanted = false;
                self.scheduler.close(self.now, id);
            }
            (false, true) => self.scheduler.open(self.now, id, node.power == Power::On),
            _ => {}
        }
        self.scheduler.keep_on(self.now, id, self.is_kept_on(id));
    }

    /// Marks it down until its agent is heard from, and gives up what ran there.
    pub(crate) fn lose_node(&mut self, id: NodeId, reason: &str) {
        if self.nodes[id as usize].record.service() == Service::Up {
            tracing::warn!(
                "the node {} is down: {reason}",
                self.site.names[id as usize]
            );
            self.set_service(id, Service::Lost, reason, "ebbtide");
        }
        self.give_up_jobs(id, reason);
        // An operator has already said that nothing runs there.
        if self.nodes[id as usize].record.service() == Service::Down {
            self.settle_node(id);
        }
    }

    pub(crate) fn give_up_jobs(&mut self, id: NodeId, reason: &str) {
        let name = self.site.names[id as usize].clone();
        for job in self.nodes[id as usize].jobs.clone() {
            self.give_up(&name, job, &format!("{name}: {reason}"));
        }
    }

    pub(crate) fn set_service(&mut self, id: NodeId, service: Service, reason: &str, by: &str) {
        let record = &mut self.nodes[id as usize].record;
        record.set_service(service);
        record.reason = reason.into();
        record.reason_by = by.into();
        record.reason_at = self.now.milliseconds();
        self.store.put_node(record);
    }

    pub(crate) fn set_nodes(
        &mut self,
        caller: Caller,
        request: &SetNodes,
    ) -> Result<Reply, Status> {
        self.require(caller, Level::Administrator, "change a node")?;
        let nodes = self.site.nodes(&request.nodes).map_err(refusal)?;
        let by = self.user_name(caller.uid);
        for id in nodes.nodes() {
            self.set_service(id, request.service(), &request.reason, &by);
            let node = &mut self.nodes[id as usize];
            match request.service() {
                Service::Up if node.link.is_none() => node.silent_since = self.now,
                Service::Down if node.link.is_none() => self.lose_node(id, &request.reason),
                Service::Down => {
                    let note = format!("{}: {}", node.record.name, request.reason);
                    for job in node.jobs.clone() {
                        self.interrupt(job, State::NodeFail, &note);
                    }
                    let name = self.site.names[id as usize].clone();
                    for job in self.nodes[id as usize].strays.clone() {
                        self.settle_strays(job, |stray| {
                            stray.node == name && stray.is_beyond_agent
                        });
                    }
                }
                _ => {}
            }
            self.review_node(id);
        }
        Ok(Reply::default())
    }
}
