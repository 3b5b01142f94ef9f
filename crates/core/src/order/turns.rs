//! Deals out turns: by rank within a queue, and by fair share between queues.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_energy::Duration;
use smallvec::SmallVec;

use crate::place::View;
use crate::state::queues::{Candidate, Direction, Ranking, Tree};
use crate::state::ticket::Ticket;
use crate::{QueueId, Regime};

/// A job, with the longest limit that is still worth trying in its lane.
type Turn = (Ticket, Duration);

/// One job of each lane stands here. The next of its lane gets a turn only when asked for.
pub(crate) struct Turns {
    /// By leaf, or one for all if there is no ranking.
    heaps: SmallVec<[BinaryHeap<Reverse<Turn>>; 1]>,
    ranking: Option<Ranking>,
    /// The leaves whose first job or holdings may have changed since they were ranked.
    unranked: SmallVec<[QueueId; 2]>,
}

impl Turns {
    /// With a `tree`, its queues take turns.
    pub(super) fn new(
        view: &View,
        tree: Option<&Tree>,
        firsts: impl Iterator<Item = Ticket>,
    ) -> Turns {
        let firsts = firsts.map(|job| Reverse((job, Duration::FOREVER)));
        let Some(tree) = tree else {
            return Turns {
                heaps: [firsts.collect()].into(),
                ranking: None,
                unranked: SmallVec::new(),
            };
        };
        let mut turns = Turns {
            heaps: SmallVec::from_elem(BinaryHeap::new(), tree.len()),
            ranking: None,
            unranked: SmallVec::new(),
        };
        firsts.for_each(|first| turns.heaps[first.0.0.queue.index()].push(first));
        let candidates = (0..tree.len() as u32)
            .map(QueueId)
            .filter_map(|leaf| Some((leaf, turns.candidate(view, leaf)?)));
        let ranking = Ranking::new(tree, &tree.holdings, Direction::Serve, candidates);
        Turns {
            ranking: Some(ranking),
            ..turns
        }
    }

    pub(crate) fn next(&mut self, view: &View) -> Option<Turn> {
        let mut leaf = QueueId::default();
        if self.ranking.is_some() {
            let tree = view.tree()?;
            while let Some(leaf) = self.unranked.pop() {
                let candidate = self.candidate(view, leaf);
                self.ranking
                    .as_mut()?
                    .update(tree, &tree.holdings, leaf, candidate);
            }
            leaf = self.ranking.as_ref()?.winner()?;
            self.unranked.push(leaf);
        }
        let heap = &mut self.heaps[leaf.index()];
        loop {
            let Reverse((job, longest)) = heap.pop()?;
            // An elastic job comes back both by itself and as the next of its lane.
            while heap.peek().is_some_and(|Reverse((same, _))| *same == job) {
                heap.pop();
            }
            if job.is_essential() || view.pool.backlog.contains(&job) {
                return Some((job, longest));
            }
        }
    }

    /// Whose turn is next, where no queues take turns.
    pub(crate) fn first_by_rank(&self) -> Option<Ticket> {
        self.heaps[0].peek().map(|Reverse((job, _))| *job)
    }

    /// Gives a turn to the next job in the lane of `job` whose limit is at most `longest`.
    pub(crate) fn continue_lane(&mut self, view: &View, job: &Ticket, longest: Duration) {
        let next = view
            .pool
            .backlog
            .lane_of(job)
            .and_then(|lane| lane.next(Some(job.rank), longest));
        self.heap_of(job.queue)
            .extend(next.map(|next| Reverse((next, longest))));
    }

    pub(crate) fn add(&mut self, job: Ticket) {
        self.heap_of(job.queue)
            .push(Reverse((job, Duration::FOREVER)));
    }

    /// Gives a turn to the next increment of the job whose turn it just was.
    pub(crate) fn come_back(&mut self, increment: Option<Ticket>) {
        if let Some(increment) = increment {
            self.add(increment);
        }
    }

    /// A job of this leaf has lost tasks.
    pub(crate) fn rank_again(&mut self, leaf: QueueId) {
        if !self.unranked.contains(&leaf) {
            self.unranked.push(leaf);
        }
    }

    fn heap_of(&mut self, leaf: QueueId) -> &mut BinaryHeap<Reverse<Turn>> {
        &mut self.heaps[if self.ranking.is_some() {
            leaf.index()
        } else {
            0
        }]
    }

    /// The leaf's first job.
    fn candidate(&mut self, view: &View, leaf: QueueId) -> Option<Candidate> {
        let heap = &mut self.heaps[leaf.index()];
        while !view.pool.backlog.contains(&heap.peek()?.0.0) {
            heap.pop();
        }
        let Reverse((job, _)) = heap.peek()?;
        let is_urgent = view.tree()?.rules.regime == Regime::Accounts;
        Some(Candidate {
            charge: view.pool.claim(job).charge,
            urgency: if is_urgent { job.rank.priority.0 } else { 0 },
        })
    }
}
