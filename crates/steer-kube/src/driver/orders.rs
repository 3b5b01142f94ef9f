//! Carries out the core's decisions: which pods are bound, and which are evicted.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::{Allocation, Decision, Devices, Eviction, JobId};

use super::Driver;
use super::draft::Draft;
use crate::writes::{Target, Write};

/// A waiting pod's place: its group, its uid, its node and its shared devices there.
pub(super) type Seat = (usize, String, String, Devices);

impl Driver<'_> {
    pub(super) fn carry_out(&mut self, decisions: &[Decision]) {
        // By the job that they are for, since it has no use for only some of them.
        let mut victims = BTreeSet::new();
        let mut evictions = BTreeMap::<JobId, Vec<(Target, Write)>>::new();
        for decision in decisions {
            if let &Decision::Evict {
                job,
                ref allocation,
                cause,
                by,
            } = decision
            {
                victims.insert(job);
                evictions
                    .entry(by.unwrap_or(job))
                    .or_default()
                    .extend(self.evict(job, allocation, cause, by));
            }
        }
        for decision in decisions {
            // A pod cannot move. Its controller makes a new one, which then finds the room.
            if let Decision::Start {
                job, allocation, ..
            } = decision
                && !victims.contains(job)
            {
                self.bind(*job, allocation);
            }
        }
        for (claimant, mut writes) in evictions {
            // Nobody is evicted for a pod whose binding would be refused.
            if let (Ok(placed), Ok(running)) = (
                self.scheduler.placed(claimant),
                self.scheduler.running(claimant),
            ) {
                let seats = self.seats(claimant, &placed.without(running)).into_iter();
                writes.extend(
                    seats.map(|(_, uid, node, _)| (self.target(&uid), Write::Probe { node })),
                );
            }
            self.orders.writes.push(writes);
        }
        self.outdated.extend(victims);
    }

    pub(super) fn draft_of(&self, id: JobId) -> &Draft {
        self.jobs[&id]
            .draft
            .as_ref()
            .expect("the core has only drafted jobs")
    }

    pub(super) fn seats(&self, id: JobId, allocation: &Allocation) -> Vec<Seat> {
        let mut next: Vec<_> = self
            .draft_of(id)
            .waiting
            .iter()
            .map(|pods| pods.iter().rev())
            .collect();
        let mut seats = Vec::new();
        for span in allocation.spans().iter().flat_map(|span| span.by_node()) {
            let group = usize::from(span.group);
            let node = &self.inventory.names[span.nodes.start as usize];
            let pods = next[group].by_ref().take(span.tasks as usize);
            seats.extend(pods.map(|uid| (group, uid.clone(), node.clone(), span.devices)));
        }
        seats
    }

    fn evict(
        &mut self,
        id: JobId,
        allocation: &Allocation,
        cause: Eviction,
        by: Option<JobId>,
    ) -> Vec<(Target, Write)> {
        let why = match (cause, by.map(|by| self.name_of(by))) {
            (Eviction::Reclaim, Some(name)) => {
                format!("Evicted, as another queue reclaims room for {name}.")
            }
            (Eviction::Preemption, Some(name)) => {
                format!("Evicted, as {name} has a higher priority.")
            }
            (_, Some(name)) => format!("Evicted, to consolidate room for {name}."),
            (_, None) => "Evicted, as its gang has run below its minimum for too long.".into(),
        };
        let mut writes = Vec::new();
        for span in allocation.spans().iter().flat_map(|span| span.by_node()) {
            let node = &self.inventory.names[span.nodes.start as usize];
            let is_there = |uid: &&String| {
                let is_its_seat = |(own, devices, _)| {
                    own == node && (span.devices.is_empty() || devices == span.devices)
                };
                !self.pods[*uid].is_evicted && self.seat_of(uid).is_some_and(is_its_seat)
            };
            let seated = self.draft_of(id).seated[usize::from(span.group)]
                .iter()
                .rev();
            for uid in seated
                .filter(is_there)
                .take(span.tasks as usize)
                .cloned()
                .collect::<Vec<_>>()
            {
                writes.push((self.target(&uid), Write::Evict { why: why.clone() }));
                self.pods.entry(uid).and_modify(|pod| pod.is_evicted = true);
            }
        }
        writes
    }
}
