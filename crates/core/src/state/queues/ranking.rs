//! Which queue is served next, and which gives way next.

use std::cmp::{Ordering, Reverse};

use super::{Holdings, Tree};
use crate::{QueueId, Resources};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    /// The most deserving queue first, judged with the increment that it would add.
    Serve,
    /// The least deserving first, judged with the tasks that it would lose.
    Evict,
}

/// A leaf's next increment or victim.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    /// What it counts as.
    pub(crate) charge: Resources,
    /// Its job's priority, where that counts across queues, and otherwise 0.
    pub(crate) urgency: i32,
}

/// A tournament over the tree: each queue stands with the candidate of its best child.
pub(crate) struct Ranking {
    direction: Direction,
    /// By queue.
    entries: Vec<Option<Entry>>,
    winner: Option<QueueId>,
}

#[derive(Clone, Copy)]
struct Entry {
    leaf: QueueId,
    candidate: Candidate,
    merit: Merit,
    entitlement: Resources,
}

/// The rules in their order. The lower is served first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Merit {
    urgency: Reverse<i32>,
    above_fair_share: bool,
    beyond_quota: bool,
    priority: Reverse<i32>,
    holds_what_it_has_no_right_to: bool,
    dominant_share_after: f64,
    dominant_share_before: f64,
}

impl Ranking {
    pub(crate) fn new(
        tree: &Tree,
        holdings: &Holdings,
        direction: Direction,
        candidates: impl Iterator<Item = (QueueId, Candidate)>,
    ) -> Ranking {
        let mut ranking = Ranking {
            direction,
            entries: vec![None; tree.len()],
            winner: None,
        };
        for (leaf, candidate) in candidates {
            ranking.entries[leaf.index()] =
                Some(ranking.judge(tree, holdings, leaf, leaf, candidate));
        }
        ranking.play_all(tree, holdings, None);
        ranking
    }

    /// The leaf whose candidate goes next.
    pub(crate) fn winner(&self) -> Option<QueueId> {
        self.winner
    }

    /// The leaf has another candidate or none, or what it holds has changed.
    pub(crate) fn update(
        &mut self,
        tree: &Tree,
        holdings: &Holdings,
        leaf: QueueId,
        candidate: Option<Candidate>,
    ) {
        self.entries[leaf.index()] =
            candidate.map(|own| self.judge(tree, holdings, leaf, leaf, own));
        tree.path(leaf)
            .for_each(|queue| self.play(tree, holdings, tree.queue(queue).parent));
    }

    fn play_all(&mut self, tree: &Tree, holdings: &Holdings, parent: Option<QueueId>) {
        for &child in tree
            .children(parent)
            .iter()
            .filter(|&&child| !tree.is_leaf(child))
        {
            self.play_all(tree, holdings, Some(child));
        }
        self.play(tree, holdings, parent);
    }

    fn play(&mut self, tree: &Tree, holdings: &Holdings, parent: Option<QueueId>) {
        let children = tree
            .children(parent)
            .iter()
            .filter_map(|child| self.entries[child.index()].as_ref());
        // Of equals, the first is the oldest.
        let best = match self.direction {
            Direction::Serve => children.min_by(|one, other| one.compare(other)),
            Direction::Evict => children.max_by(|one, other| one.compare(other)),
        };
        match parent {
            None => self.winner = best.map(|entry| entry.leaf),
            Some(parent) => {
                self.entries[parent.index()] =
                    best.map(|best| self.judge(tree, holdings, parent, best.leaf, best.candidate));
            }
        }
    }

    fn judge(
        &self,
        tree: &Tree,
        holdings: &Holdings,
        id: QueueId,
        leaf: QueueId,
        candidate: Candidate,
    ) -> Entry {
        let Candidate { charge, urgency } = candidate;
        let queue = tree.queue(id);
        let held = holdings.all(id);
        let entitlement = tree.entitlement(id);
        let (judged, after) = match self.direction {
            Direction::Serve => (held + charge, held + charge),
            Direction::Evict => (held, held - charge),
        };
        let dominant_share = |held: Resources| {
            let share = |slot| match entitlement[slot] {
                0 => held[slot] as f64 * 1000.0,
                Resources::UNLIMITED => held[slot] as f64 / tree.total[slot].max(1) as f64,
                entitled => held[slot] as f64 / entitled as f64,
            };
            held.slots().map(share).fold(0.0, f64::max)
        };
        let merit = Merit {
            urgency: Reverse(urgency),
            above_fair_share: !tree.shares[id.index()].covers(&held),
            beyond_quota: !queue.quota.covers(&judged),
            priority: Reverse(queue.priority),
            holds_what_it_has_no_right_to: judged.slots().any(|slot| entitlement[slot] == 0),
            dominant_share_after: dominant_share(after),
            dominant_share_before: dominant_share(held),
        };
        Entry {
            leaf,
            candidate,
            merit,
            entitlement,
        }
    }
}

impl Entry {
    fn compare(&self, other: &Entry) -> Ordering {
        let is_smaller = |one: &Entry, other: &Entry| other.entitlement.covers(&one.entitlement);
        let by_merit = self
            .merit
            .partial_cmp(&other.merit)
            .unwrap_or(Ordering::Equal);
        by_merit.then_with(|| is_smaller(other, self).cmp(&is_smaller(self, other)))
    }
}
