//! Each queue's past use against its weight, as one number. The formula is Slurm's classic fair
//! share.

use super::Tree;
use crate::{QueueId, Slot};

/// What a queue deserves, and what it has had.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FairShare {
    /// Its part of the whole cluster, by the weights for cores of it and of the queues above it.
    pub share: f64,
    /// Its part of all past use. The whole cluster's cores count for as much as all its GPUs.
    pub usage: f64,
    /// That, moved towards its parent's by its part of its siblings' weights.
    pub effective_usage: f64,
    /// 1 if it has used nothing, a half if just its share, and towards 0 beyond that.
    pub factor: f64,
}

impl Tree {
    pub(crate) fn fair_shares(&self) -> Vec<FairShare> {
        let used = |&id: &QueueId| self.past_usage(id, Slot::CPU) + self.past_usage(id, Slot::GPU);
        let weight = |&id: &QueueId| self.queue(id).weight[Slot::CPU] as f64;
        let all_used = self
            .children(None)
            .iter()
            .map(used)
            .sum::<f64>()
            .max(f64::MIN_POSITIVE);
        let mut fair_shares = vec![FairShare::default(); self.len()];
        let mut parents = vec![None];
        while let Some(parent) = parents.pop() {
            let siblings = self.children(parent);
            let above = parent.map(|id: QueueId| fair_shares[id.index()]);
            let all_weights = siblings
                .iter()
                .map(weight)
                .sum::<f64>()
                .max(f64::MIN_POSITIVE);
            for id in siblings {
                let part = weight(id) / all_weights;
                let usage = used(id) / all_used;
                let share = part * above.map_or(1.0, |above| above.share);
                let effective_usage = above.map_or(usage, |above| {
                    usage + (above.effective_usage - usage) * part
                });
                let factor = if share > 0.0 {
                    (-effective_usage / share).exp2()
                } else {
                    0.0
                };
                fair_shares[id.index()] = FairShare {
                    share,
                    usage,
                    effective_usage,
                    factor,
                };
            }
            parents.extend(siblings.iter().copied().map(Some));
        }
        fair_shares
    }

    /// From what the leaves have used. Each amount is a share of the cluster's capacity.
    pub(crate) fn set_past_usage(&mut self, leaves: &[(QueueId, Slot, f64)]) {
        self.rules
            .queues
            .iter_mut()
            .for_each(|queue| queue.past_usage.clear());
        for &(leaf, slot, amount) in leaves {
            let mut next = Some(leaf);
            while let Some(queue) = next.and_then(|id| self.rules.queues.get_mut(id.index())) {
                match queue.past_usage.iter_mut().find(|(own, _)| *own == slot) {
                    Some((_, sum)) => *sum += amount,
                    None => queue.past_usage.push((slot, amount)),
                }
                next = queue.parent;
            }
        }
        self.shares_are_stale = true;
    }
}
