//! The state of the queue tree: what each queue holds, wants and deserves.

use ebbtide_energy::Time;

use super::Holdings;
use super::division::{Bidder, divide};
use super::usage::{Usage, UsageMemory};
use crate::model::names::Names;
use crate::state::layout::Layout;
use crate::{Queue, QueueId, QueueState, Resources, Sharing, Slot};

#[derive(Debug)]
pub(crate) struct Tree {
    pub(crate) rules: Sharing,
    /// For each queue and, last, for the top level.
    children: Vec<Vec<QueueId>>,
    /// All that the nodes in service offer.
    pub(super) total: Resources,
    pub(crate) holdings: Holdings,
    /// What the waiting tasks under each queue ask for. A sum of large requests must not saturate.
    pending: Vec<Vec<u128>>,
    pub(super) shares: Vec<Resources>,
    pub(super) shares_are_stale: bool,
    usage: Option<Usage>,
}

impl Tree {
    /// `None` for a cluster without queues.
    pub(crate) fn new(rules: &Sharing, layout: &Layout, now: Time) -> Option<Tree> {
        let count = rules.queues.len();
        let slots = rules.resource_names.iter().count();
        let mut children = vec![Vec::new(); count + 1];
        for (id, queue) in (0..).map(QueueId).zip(&rules.queues) {
            children[queue.parent.map_or(count, QueueId::index)].push(id);
        }
        let usable = layout
            .classes
            .iter()
            .filter(|class| !class.partitions.is_empty());
        let total = usable.map(|class| {
            layout
                .charge_on(class, &class.group.capacity)
                .times(class.nodes.count())
        });
        (count > 0).then(|| Tree {
            rules: rules.clone(),
            children,
            total: total.sum(),
            holdings: Holdings::none(count),
            pending: vec![vec![0; slots]; count],
            shares: vec![Resources::default(); count],
            shares_are_stale: true,
            usage: rules
                .history
                .clone()
                .map(|history| Usage::new(history, count, slots, now)),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.rules.queues.len()
    }

    pub(crate) fn queue(&self, id: QueueId) -> &Queue {
        &self.rules.queues[id.index()]
    }

    /// `None` stands for the top level.
    pub(super) fn children(&self, parent: Option<QueueId>) -> &[QueueId] {
        &self.children[parent.map_or(self.len(), QueueId::index)]
    }

    pub(crate) fn is_leaf(&self, id: QueueId) -> bool {
        id.index() < self.len() && self.children(Some(id)).is_empty()
    }

    /// The queue and those above it.
    pub(crate) fn path(&self, id: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        self.rules.path(id)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.rules.resource_names.iter().map(|(slot, _)| slot)
    }

    /// Counts a job's placed and waiting tasks in, or else out.
    pub(crate) fn count(
        &mut self,
        leaf: QueueId,
        preemptible: bool,
        placed: &Resources,
        waiting: &Resources,
        joins: bool,
    ) {
        self.holdings
            .count(&self.rules, leaf, preemptible, placed, joins);
        for queue in self.rules.path(leaf) {
            for (sum, slot) in self.pending[queue.index()].iter_mut().zip(Slot::all()) {
                *sum = if joins {
                    *sum + u128::from(waiting[slot])
                } else {
                    *sum - u128::from(waiting[slot])
                };
            }
        }
        self.shares_are_stale = true;
    }

    /// A node with this capacity has come into service, or else left it.
    pub(crate) fn resize(&mut self, capacity: &Resources, joins: bool) {
        self.total = if joins {
            self.total + *capacity
        } else {
            self.total - *capacity
        };
        self.shares_are_stale = true;
    }

    /// Adds the time up to `now` to the usage history, and says whether that may have moved the
    /// shares.
    pub(crate) fn advance(&mut self, now: Time) -> bool {
        let moved = self
            .usage
            .as_mut()
            .is_some_and(|usage| usage.advance(now, &self.holdings));
        self.shares_are_stale |= moved;
        moved
    }

    pub(crate) fn usage_memory(&self, names: &Names) -> Option<UsageMemory> {
        self.usage.as_ref().map(|usage| usage.memory(names))
    }

    /// Puts the usage history back to `then`, when the memory was taken.
    pub(crate) fn recall_usage(&mut self, memory: &UsageMemory, then: Time, names: &Names) {
        if let Some(usage) = &mut self.usage {
            usage.recall(memory, then, names);
            self.shares_are_stale = true;
        }
    }

    /// When the usage history next moves the shares.
    pub(crate) fn next_refresh(&self) -> Option<Time> {
        self.usage.as_ref().map(Usage::next_refresh)
    }

    pub(crate) fn refresh_shares(&mut self) {
        if self.shares_are_stale {
            self.shares = self.divide();
            self.shares_are_stale = false;
        }
    }

    pub(crate) fn states(&self) -> Vec<QueueState> {
        let shares = if self.shares_are_stale {
            self.divide()
        } else {
            self.shares.clone()
        };
        let state = |(id, fair_share)| QueueState {
            allocated: self.holdings.all(id),
            demand: self.demand(id),
            fair_share,
        };
        (0..).map(QueueId).zip(shares).map(state).collect()
    }

    /// What a queue may hold before others may take from it.
    pub(super) fn entitlement(&self, id: QueueId) -> Resources {
        let queue = self.queue(id);
        queue.quota.max(&self.shares[id.index()]).min(&queue.limit)
    }

    fn demand(&self, id: QueueId) -> Resources {
        let pending = self.pending[id.index()].iter().zip(Slot::all());
        let pending = pending.fold(Resources::default(), |sum, (&amount, slot)| {
            sum.with(slot, amount.min((Resources::UNLIMITED - 1).into()) as u64)
        });
        (self.holdings.all(id) + pending).min(&self.queue(id).limit)
    }

    pub(super) fn past_usage(&self, id: QueueId, slot: Slot) -> f64 {
        match &self.usage {
            Some(usage) => usage.mean(id, slot) / self.total[slot].max(1) as f64,
            None => self
                .queue(id)
                .past_usage
                .iter()
                .find(|(used, _)| *used == slot)
                .map_or(0.0, |&(_, share)| share),
        }
    }

    /// From the top down, each queue's share is what its children divide.
    fn divide(&self) -> Vec<Resources> {
        let mut shares = vec![Resources::default(); self.len()];
        let mut parents = vec![(None, self.total)];
        while let Some((parent, total)) = parents.pop() {
            let siblings = self.children(parent);
            let demands: Vec<Resources> = siblings.iter().map(|&id| self.demand(id)).collect();
            for slot in self.slots() {
                let bidder = |(&id, demand): (&QueueId, &Resources)| {
                    let Queue {
                        quota,
                        weight,
                        priority,
                        ..
                    } = self.queue(id);
                    let quota = quota[slot];
                    let weight = weight[slot] as f64;
                    let usage = self.past_usage(id, slot);
                    Bidder {
                        quota,
                        demand: demand[slot],
                        weight,
                        priority: *priority,
                        usage,
                    }
                };
                let bidders: Vec<Bidder> = siblings.iter().zip(&demands).map(bidder).collect();
                let unit = if slot >= Slot::GPU {
                    Resources::WHOLE
                } else {
                    1
                };
                for (id, share) in siblings.iter().zip(divide(
                    total[slot],
                    unit,
                    self.rules.history_weight,
                    &bidders,
                )) {
                    shares[id.index()][slot] = share;
                }
            }
            parents.extend(
                siblings
                    .iter()
                    .filter(|&&id| !self.is_leaf(id))
                    .map(|&id| (Some(id), shares[id.index()])),
            );
        }
        shares
    }
}
