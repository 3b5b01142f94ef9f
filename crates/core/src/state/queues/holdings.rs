//! What each queue holds.

use crate::{QueueId, Resources, Sharing};

/// What an increment asks of its queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) queue: QueueId,
    pub(crate) charge: Resources,
    pub(crate) preemptible: bool,
}

/// What the tasks with a place count as, for each queue with its subtree. A search that imagines
/// evictions works on a copy.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holdings(pub(super) Vec<Held>);

impl Holdings {
    pub(crate) fn none(queues: usize) -> Holdings {
        Holdings(vec![Held::default(); queues])
    }

    pub(crate) fn all(&self, queue: QueueId) -> Resources {
        self.0[queue.index()].all
    }

    pub(super) fn each(&self) -> impl Iterator<Item = &Resources> {
        self.0.iter().map(|held| &held.all)
    }

    pub(crate) fn add(&mut self, rules: &Sharing, claim: &Claim) {
        self.count(rules, claim.queue, claim.preemptible, &claim.charge, true);
    }

    pub(crate) fn remove(&mut self, rules: &Sharing, claim: &Claim) {
        self.count(rules, claim.queue, claim.preemptible, &claim.charge, false);
    }

    pub(super) fn count(
        &mut self,
        rules: &Sharing,
        leaf: QueueId,
        preemptible: bool,
        charge: &Resources,
        joins: bool,
    ) {
        let change = |sum: &mut Resources| {
            *sum = if joins {
                *sum + *charge
            } else {
                *sum - *charge
            }
        };
        for queue in rules.path(leaf) {
            let Held { all, firm } = &mut self.0[queue.index()];
            change(all);
            if !preemptible {
                change(firm);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Held {
    pub(super) all: Resources,
    /// By the jobs that are not preemptible.
    pub(super) firm: Resources,
}
