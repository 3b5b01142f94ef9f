//! What jobs have of nodes. The core counts whole GPUs, and here they get their numbers.

use ebbtide_core::{Allocation, Devices, Resident, Resources, Span};
use itertools::Itertools;

use super::{Gpu, Node, Nodes};
use crate::model::{Run, Shape, Share, Spec};
use crate::site::Site;

impl Node {
    pub(crate) fn gpus_in_use(&self) -> u32 {
        self.gpus.iter().filter(|gpu| gpu.holders > 0).count() as u32
    }

    /// A free device, or the one that the core already shares under this number.
    fn take_gpu(&mut self, shared_as: Option<u8>) -> Option<u32> {
        let is_begun =
            |gpu: &Gpu| gpu.holders > 0 && shared_as.is_some() && gpu.shared_as == shared_as;
        let begun = self.gpus.iter().position(is_begun);
        let index = begun.or_else(|| self.gpus.iter().position(|gpu| gpu.holders == 0))?;
        self.gpus[index].holders += 1;
        self.gpus[index].shared_as = shared_as;
        Some(index as u32)
    }
}

impl Nodes {
    /// Names the devices of an allocation, and returns what the job has of each node.
    pub(crate) fn occupy(
        &mut self,
        id: u64,
        spec: &Spec,
        allocation: &Allocation,
        site: &Site,
    ) -> Vec<Share> {
        let mut spans = allocation
            .spans()
            .iter()
            .flat_map(|span| span.by_node())
            .collect_vec();
        spans.sort_by_key(|span| {
            (
                spec.portions[usize::from(span.group)].component,
                span.nodes.start,
            )
        });
        let by_node = spans.chunk_by(|one, next| one.nodes == next.nodes);
        by_node
            .map(|spans| self.take_share(id, spec, spans, site))
            .collect()
    }

    /// Takes up again what a stored run has of its nodes. A new core is told of shared devices
    /// under their own numbers.
    pub(crate) fn reoccupy(&mut self, run: &Run, spec: &Spec, site: &Site) {
        for share in &run.shares {
            let Some(node) = site.node(&share.node) else {
                continue;
            };
            self[node].jobs.insert(run.id);
            for &index in &share.gpus {
                if let Some(gpu) = self[node].gpus.get_mut(index as usize) {
                    gpu.holders += 1;
                    gpu.shared_as = spec.shares_a_gpu(share).then_some(index as u8);
                }
            }
        }
    }

    pub(crate) fn vacate(&mut self, run: &Run, site: &Site) {
        for share in &run.shares {
            let Some(node) = site.node(&share.node) else {
                continue;
            };
            self[node].jobs.remove(&run.id);
            for &index in &share.gpus {
                if let Some(gpu) = self[node].gpus.get_mut(index as usize) {
                    gpu.holders -= 1;
                }
            }
        }
    }

    /// The run's tasks as the core knows them, or else the name of a node that is gone.
    pub(crate) fn residents<'a>(
        &self,
        run: &'a Run,
        spec: &Spec,
        site: &Site,
    ) -> Result<Vec<Resident>, &'a str> {
        let resident = |share: &'a Share| {
            let node = site.node(&share.node).ok_or(share.node.as_str())?;
            let shared_as = |&index: &u32| self[node].gpus.get(index as usize)?.shared_as;
            Ok(Resident {
                node,
                group: share.portion as u16,
                tasks: share.units,
                devices: match spec.shares_a_gpu(share) {
                    true => share.gpus.iter().filter_map(shared_as).collect(),
                    false => Devices::default(),
                },
                leaving: false,
            })
        };
        run.shares.iter().map(resident).collect()
    }

    /// `spans` are all on one node.
    fn take_share(&mut self, id: u64, spec: &Spec, spans: &[Span], site: &Site) -> Share {
        let hardware = site.hardware(spans[0].nodes.start);
        let node = &mut self[spans[0].nodes.start];
        node.jobs.insert(id);
        let portion = spec.portions[usize::from(spans[0].group)];
        let shape = spec.shape_of(&portion);
        let units: u32 = spans.iter().map(|span| span.tasks).sum();
        let whole_gpus = match shape.exclusive && !portion.shares_a_gpu() {
            true => hardware.gpus.into(),
            false => portion.gpus / Resources::WHOLE * u64::from(units),
        };
        let shared = spans.iter().flat_map(|span| span.devices.iter());
        let devices = (0..whole_gpus).map(|_| None).chain(shared.map(Some));
        let cpus = if shape.exclusive {
            hardware.cpus
        } else {
            portion.cpus * units
        };
        let asked = portion.memory.saturating_mul(units.into());
        Share {
            node: node.record.name.clone(),
            tasks: portion.tasks * units,
            cpus,
            memory: memory_for(shape, asked, cpus, hardware.memory),
            gpus: devices.filter_map(|device| node.take_gpu(device)).collect(),
            portion: spans[0].group.into(),
            units,
            ..Share::default()
        }
    }
}

/// What a job gets of a node with `all` bytes, which is 0 if they are not counted.
fn memory_for(shape: &Shape, asked: u64, cpus: u32, all: u64) -> u64 {
    if shape.all_memory {
        return all;
    }
    if !shape.exclusive || shape.variables.contains_key("MEM_PER_GPU") {
        return asked;
    }
    // What is asked for each core goes for all that the job gets.
    let for_all_cores = shape.memory_per_cpu.saturating_mul(cpus.into());
    match all {
        0 => asked.max(for_all_cores),
        all => asked.max(for_all_cores.min(all)),
    }
}
