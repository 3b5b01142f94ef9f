//! When one queue may take from another, and for how long a job is safe.

use ebbtide_energy::Duration;

use super::{Claim, Holdings, Tree};
use crate::state::ticket::{Rank, Ticket};
use crate::{MinRuntimeFrom, QueueId, Regime, Resources, Slot};

impl Tree {
    /// Whether the claim stays within its queue's fair share.
    pub(crate) fn may_reclaim(&self, claim: &Claim) -> bool {
        let after = self.holdings.all(claim.queue) + claim.charge;
        self.rules.regime == Regime::Quotas && self.shares[claim.queue.index()].covers(&after)
    }

    /// Whether the claimant may preempt this job of the leaf `queue` by its priority.
    pub(crate) fn outranks(&self, claimant: &Ticket, queue: QueueId, rank: Rank) -> bool {
        self.rules.regime == Regime::Quotas
            && queue == claimant.queue
            && claimant.rank.priority < rank.priority
    }

    /// A resource in which the claim is beyond that share, GPUs first.
    pub(crate) fn beyond_share(&self, claim: &Claim) -> Option<Slot> {
        let share = &self.shares[claim.queue.index()];
        let after = self.holdings.all(claim.queue) + claim.charge;
        after
            .slots()
            .filter(|&slot| after[slot] > share[slot])
            .min_by_key(|&slot| slot < Slot::GPU)
    }

    /// Whether the claim may take something from the leaf `victim`, which holds what `holdings`
    /// say.
    pub(crate) fn may_take(&self, claim: &Claim, victim: QueueId, holdings: &Holdings) -> bool {
        self.may_take_from(claim, victim, |other| holdings.all(other))
    }

    /// Whether the claim could take back at once what `rival` is about to get.
    pub(crate) fn may_take_after(&self, claim: &Claim, rival: &Claim) -> bool {
        self.may_take_from(claim, rival.queue, |other| {
            self.holdings.all(other) + rival.charge
        })
    }

    fn may_take_from(
        &self,
        claim: &Claim,
        victim: QueueId,
        held_by: impl Fn(QueueId) -> Resources,
    ) -> bool {
        let Some((own, other)) = self.fork(claim.queue, victim) else {
            return false;
        };
        let is_guaranteed = self
            .queue(own)
            .quota
            .covers(&(self.holdings.all(own) + claim.charge));
        let held = held_by(other);
        !self.entitlement(other).covers(&held)
            || is_guaranteed && !self.queue(other).quota.covers(&held)
    }

    /// Whether taking `lost` from the leaf `victim` leaves the claimant's side no further over its
    /// share than the victim's, which could then take it all back. `after` has both changes.
    pub(crate) fn keeps_balance(
        &self,
        claim: &Claim,
        victim: QueueId,
        lost: &Resources,
        after: &Holdings,
    ) -> bool {
        let Some((own, other)) = self.fork(claim.queue, victim) else {
            return true;
        };
        let saturation = |queue: QueueId, slot: Slot| match after.all(queue)[slot] {
            0 => 0.0,
            held => held as f64 / self.shares[queue.index()][slot] as f64,
        };
        !(claim.charge + *lost).slots().any(|slot| {
            let own = saturation(own, slot);
            own > 1.0
                && self.shares[other.index()][slot] > 0
                && own * self.rules.reclaim_margin >= saturation(other, slot)
        })
    }

    /// How long a job of the leaf `victim` runs before one of the leaf `claimant` may evict it.
    pub(crate) fn min_runtime(&self, claimant: QueueId, victim: QueueId) -> Duration {
        let found = match self.fork(claimant, victim) {
            None => self
                .path(victim)
                .find_map(|id| self.queue(id).preempt_min_runtime),
            Some((_, fork)) => {
                let first = if self.rules.min_runtime_from == MinRuntimeFrom::Fork {
                    fork
                } else {
                    victim
                };
                self.path(first)
                    .find_map(|id| self.queue(id).reclaim_min_runtime)
            }
        };
        found.unwrap_or_default()
    }

    /// The siblings at which the paths of two leaves part, or `None` if they are one leaf.
    fn fork(&self, one: QueueId, other: QueueId) -> Option<(QueueId, QueueId)> {
        let sibling = |own: QueueId| {
            self.path(other)
                .find(|&id| self.queue(id).parent == self.queue(own).parent)
        };
        self.path(one)
            .find_map(|own| Some((own, sibling(own)?)))
            .filter(|(own, other)| own != other)
    }
}
