//! The ceilings on what queues hold.

use super::Tree;
use super::holdings::{Claim, Holdings};
use crate::{Breach, Cap, QueueId, Resources, Slot};

impl Tree {
    /// The first cap that the claim would exceed, from its own queue upwards.
    pub(crate) fn breach(&self, holdings: &Holdings, claim: &Claim) -> Option<Breach> {
        self.path(claim.queue)
            .find_map(|queue| self.breach_at(queue, holdings, claim))
    }

    pub(crate) fn breach_at(
        &self,
        queue: QueueId,
        holdings: &Holdings,
        claim: &Claim,
    ) -> Option<Breach> {
        self.caps(queue, holdings, claim.preemptible)
            .find_map(|(cap, allowed, held)| {
                let exceeds =
                    |&slot: &Slot| held[slot].saturating_add(claim.charge[slot]) > allowed[slot];
                // GPUs are what people look at first.
                let resource = claim
                    .charge
                    .slots()
                    .filter(exceeds)
                    .min_by_key(|&slot| slot < Slot::GPU)?;
                let allowed = allowed[resource];
                let held = held[resource];
                let requested = claim.charge[resource];
                Some(Breach {
                    queue,
                    cap,
                    resource,
                    allowed,
                    held,
                    requested,
                })
            })
    }

    /// Whether a quota stops the claim. No eviction helps then, since only preemptible jobs can go.
    pub(crate) fn exceeds_quota(&self, claim: &Claim) -> bool {
        let exceeds = |queue: QueueId| {
            let firm = self.holdings.0[queue.index()].firm + claim.charge;
            let quota = &self.queue(queue).quota;
            claim.charge.slots().any(|slot| firm[slot] > quota[slot])
        };
        !claim.preemptible && self.path(claim.queue).any(exceeds)
    }

    /// What the caps leave of each GPU model, if any of them is capped.
    pub(crate) fn gpu_model_room(
        &self,
        holdings: &Holdings,
        leaf: QueueId,
        preemptible: bool,
    ) -> Option<Resources> {
        let models = || self.slots().filter(|&slot| slot > Slot::GPU);
        models().next()?;
        let caps = self
            .path(leaf)
            .flat_map(|queue| self.caps(queue, holdings, preemptible));
        let left = caps
            .map(|(_, allowed, held)| *allowed - *held)
            .reduce(|least, left| least.min(&left))?;
        models()
            .any(|model| left[model] != Resources::UNLIMITED)
            .then_some(left)
    }

    /// Each cap that applies, with its size and what counts against it.
    fn caps<'a>(
        &'a self,
        id: QueueId,
        holdings: &'a Holdings,
        preemptible: bool,
    ) -> impl Iterator<Item = (Cap, &'a Resources, &'a Resources)> {
        let queue = self.queue(id);
        let held = &holdings.0[id.index()];
        [
            (Cap::Limit, &queue.limit, &held.all),
            (Cap::Quota, &queue.quota, &held.firm),
        ]
        .into_iter()
        .take(if preemptible { 1 } else { 2 })
    }
}
