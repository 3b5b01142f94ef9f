//! Each queue's past use against its weight, as one number. The formulas are Slurm's: its classic
//! fair share, and Fair Tree.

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
    /// By the classic formula, 1 if it has used nothing, a half if just its share, and towards 0
    /// beyond that. By Fair Tree, a leaf's rank as a share of all leaves.
    pub factor: f64,
    /// By Fair Tree, its part of its siblings' weights over its part of their use.
    pub level_factor: Option<f64>,
}

impl FairShare {
    /// That of the whole cluster.
    const OF_ALL: FairShare = FairShare {
        share: 1.0,
        usage: 1.0,
        effective_usage: 1.0,
        factor: 0.5,
        level_factor: None,
    };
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
            let (followers, siblings): (Vec<_>, Vec<_>) =
                (self.family(parent).into_iter()).partition(|&id| self.queue(id).follows_parent);
            let above = parent.map(|id: QueueId| fair_shares[id.index()]);
            let all_weights = siblings
                .iter()
                .map(weight)
                .sum::<f64>()
                .max(f64::MIN_POSITIVE);
            for id in &siblings {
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
                    level_factor: None,
                };
            }
            for id in &followers {
                fair_shares[id.index()] = FairShare {
                    usage: used(id) / all_used,
                    ..above.unwrap_or(FairShare::OF_ALL)
                };
            }
            parents.extend(siblings.iter().copied().map(Some));
        }
        fair_shares
    }

    /// The children of `parent`, with those of each that follows its parent in that one's place.
    fn family(&self, parent: Option<QueueId>) -> Vec<QueueId> {
        let mut family = Vec::new();
        for &id in self.children(parent) {
            if self.queue(id).follows_parent && !self.is_leaf(id) {
                family.extend(self.family(Some(id)));
            } else {
                family.push(id);
            }
        }
        family
    }

    /// Its part of its parent's use over its part of its parent's share.
    fn excess(&self, id: QueueId, fair_shares: &[FairShare]) -> f64 {
        let own = fair_shares[id.index()];
        let mut parents = std::iter::successors(self.queue(id).parent, |&id| self.queue(id).parent);
        let above = parents
            .find(|&id| !self.queue(id).follows_parent)
            .map_or(FairShare::OF_ALL, |id| fair_shares[id.index()]);
        match own {
            _ if self.queue(id).follows_parent => 0.0,
            FairShare { share: 0.0, .. } => f64::INFINITY,
            FairShare { usage: 0.0, .. } => 0.0,
            _ => own.usage / own.share * (above.share / above.usage),
        }
    }

    /// Gives each leaf its rank as its factor. All under a queue that has had less of its share go
    /// before all under its sibling.
    pub(crate) fn rank_by_fair_tree(&self, fair_shares: &mut [FairShare]) {
        let mut groups = Vec::new();
        self.leaves_in_rank(self.family(None), fair_shares, &mut groups);
        for index in 0..fair_shares.len() {
            let excess = self.excess(QueueId(index as u32), fair_shares);
            fair_shares[index].level_factor = Some(excess.recip());
        }
        let leaves: usize = groups.iter().map(Vec::len).sum();
        let mut rank = leaves;
        for tied in groups {
            for leaf in &tied {
                fair_shares[leaf.index()].factor = rank as f64 / leaves as f64;
            }
            rank -= tied.len();
        }
    }

    /// Appends the leaves under `siblings`, best first, with those that tie together.
    fn leaves_in_rank(
        &self,
        mut siblings: Vec<QueueId>,
        fair_shares: &[FairShare],
        groups: &mut Vec<Vec<QueueId>>,
    ) {
        let excess = |&id: &QueueId| self.excess(id, fair_shares);
        siblings.sort_by(|one, other| excess(one).total_cmp(&excess(other)));
        for tied in siblings.chunk_by(|one, next| excess(one) == excess(next)) {
            let (leaves, parents): (Vec<_>, Vec<_>) =
                tied.iter().partition(|&&id| self.is_leaf(id));
            groups.push(leaves);
            // The children of queues that tie are ranked as one family.
            let children = parents.iter().flat_map(|&id| self.family(Some(id)));
            self.leaves_in_rank(children.collect(), fair_shares, groups);
        }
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
