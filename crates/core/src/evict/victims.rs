//! Who may be evicted for a claimant, and in which order.

use std::collections::{BTreeMap, btree_set};
use std::iter::{Peekable, Rev};

use ebbtide_energy::{Duration, Time};
use smallvec::{SmallVec, smallvec};

use super::claimant::Search;
use crate::state::gang::{Gang, Standing};
use crate::state::nodes::Nodes;
use crate::state::queues::{Candidate, Claim, Direction, Holdings, Ranking};
use crate::state::ticket::Rank;
use crate::{Eviction, JobId, NodeRange, QueueId, Span};

/// Tasks that leave together: one task or one subgroup that a job can spare, or else all that it has left.
pub(super) struct Unit {
    pub(super) job: JobId,
    pub(super) spans: SmallVec<[Span; 1]>,
    pub(super) claim: Claim,
}

impl Unit {
    fn candidate(&self) -> Candidate {
        Candidate {
            charge: self.claim.charge,
            urgency: 0,
        }
    }
}

/// The units of the least deserving queue first, as if those drawn before had gone.
pub(super) struct Victims<'a> {
    search: &'a Search<'a>,
    leaves: BTreeMap<QueueId, Leaf<'a>>,
    ranking: Ranking,
    /// What the queues hold without the units drawn.
    pub(super) holdings: Holdings,
    /// How many more jobs may be drawn that the claimant has no right to evict, and so must be
    /// moved.
    moves_left: u32,
    /// When the first job that was passed over loses its protection.
    pub(super) protected_until: Time,
}

struct Leaf<'a> {
    may_only_move: bool,
    min_runtime: Duration,
    untouched: Peekable<Rev<btree_set::Iter<'a, Rank>>>,
    /// What is left of the elastic jobs that have given tasks.
    shrunk: BTreeMap<Rank, (Gang, Vec<Span>)>,
    next: Option<Unit>,
}

impl<'a> Victims<'a> {
    /// `None` if no queue has any.
    pub(super) fn new(search: &'a Search<'a>, nodes: &Nodes) -> Option<Victims<'a>> {
        let &Search {
            tree,
            pool,
            action,
            claimant,
            ..
        } = search;
        let claim = search.pool.claim(&search.claimant);
        let moves_left = if search.may_move {
            tree.rules.consolidation_victims
        } else {
            0
        };
        let leaves = pool.evictable.iter().filter_map(|(&queue, ranks)| {
            let (may_only_move, min_runtime) = match (action, queue == claimant.queue) {
                (Eviction::Consolidation, _) => (true, Duration::ZERO),
                (Eviction::Reclaim, false) => (
                    !tree.may_take(&claim, queue, &tree.holdings),
                    tree.min_runtime(claim.queue, queue),
                ),
                (Eviction::Preemption, is_own) if is_own || search.preempts() != 0 => {
                    (false, tree.min_runtime(queue, queue))
                }
                _ => return None,
            };
            let untouched = ranks.iter().rev().peekable();
            let leaf = Leaf {
                may_only_move,
                min_runtime,
                untouched,
                shrunk: BTreeMap::new(),
                next: None,
            };
            (moves_left > 0 || !may_only_move).then_some((queue, leaf))
        });
        let mut leaves: BTreeMap<QueueId, Leaf> = leaves.collect();
        leaves.first_key_value()?;
        let mut protected_until = Time::NEVER;
        let candidates = leaves.iter_mut().filter_map(|(&queue, leaf)| {
            leaf.next = leaf.draw(search, nodes, &mut protected_until);
            Some((queue, leaf.next.as_ref()?.candidate()))
        });
        let ranking = Ranking::new(tree, &tree.holdings, Direction::Evict, candidates);
        Some(Victims {
            search,
            leaves,
            ranking,
            holdings: tree.holdings.clone(),
            moves_left,
            protected_until,
        })
    }

    pub(super) fn draw(&mut self, nodes: &Nodes) -> Option<Unit> {
        loop {
            let tree = self.search.tree;
            let queue = self.ranking.winner()?;
            let leaf = self.leaves.get_mut(&queue)?;
            let next = leaf.next.take();
            let unit = if leaf.may_only_move && self.moves_left == 0 {
                None
            } else {
                next
            };
            if let Some(unit) = &unit {
                self.holdings.remove(&tree.rules, &unit.claim);
                leaf.next = leaf.draw(self.search, nodes, &mut self.protected_until);
                let is_last_of_job = leaf.next.as_ref().is_none_or(|next| next.job != unit.job);
                self.moves_left -= u32::from(leaf.may_only_move && is_last_of_job);
            }
            self.ranking.update(
                tree,
                &self.holdings,
                queue,
                leaf.next.as_ref().map(Unit::candidate),
            );
            if unit.is_some() {
                return unit;
            }
        }
    }
}

impl Leaf<'_> {
    fn draw(&mut self, search: &Search, nodes: &Nodes, protected_until: &mut Time) -> Option<Unit> {
        loop {
            let (rank, remains) = match self.shrunk.last_entry() {
                Some(last) if self.untouched.peek().is_none_or(|&next| next < last.key()) => {
                    let (rank, remains) = last.remove_entry();
                    (rank, Some(remains))
                }
                _ => (*self.untouched.next()?, None),
            };
            let record = &search.jobs[&rank.id];
            if search.action == Eviction::Preemption
                && !search.tree.outranks(&search.claimant, record.queue, rank)
            {
                match search.preempts() {
                    0 => return None,
                    classes if classes & search.policies[record.policy].class == 0 => continue,
                    _ => {}
                }
            }
            let safe_for = record.setbacks().safe_for;
            let safe_until = record.started.unwrap_or(search.now) + self.min_runtime.max(safe_for);
            let spans = match rank.standing {
                _ if rank.id == search.claimant.rank.id => continue,
                Standing::Above => {
                    let (mut gang, mut spans) = remains
                        .unwrap_or_else(|| (record.gang.clone(), record.placed.spans().to_vec()));
                    let tasks: SmallVec<[Span; 1]> = match gang.spare_group() {
                        Some(group) => smallvec![take_last_task(&mut spans, group)?],
                        None => {
                            let groups = gang.spare_subgroup()?;
                            spans
                                .extract_if(.., |span| groups.contains(&span.group))
                                .collect()
                        }
                    };
                    gang.remove(&tasks);
                    if gang.active() > 0 {
                        self.shrunk.insert(
                            Rank {
                                standing: gang.standing(),
                                ..rank
                            },
                            (gang, spans),
                        );
                    }
                    tasks
                }
                _ if safe_until > search.now => {
                    *protected_until = safe_until.min(*protected_until);
                    continue;
                }
                _ => {
                    remains.map_or_else(|| record.placed.spans().into(), |(_, spans)| spans.into())
                }
            };
            return Some(Unit {
                job: rank.id,
                claim: record.claim(nodes.charge(&search.pool.shapes, &spans)),
                spans,
            });
        }
    }
}

fn take_last_task(spans: &mut Vec<Span>, group: u16) -> Option<Span> {
    let span = spans.remove(spans.iter().rposition(|span| span.group == group)?);
    let NodeRange { start, end } = span.nodes;
    let task = Span {
        nodes: NodeRange::single(end - 1),
        tasks: 1,
        ..span
    };
    let rest = [
        Span {
            nodes: NodeRange {
                start,
                end: end - 1,
            },
            ..span
        },
        Span {
            tasks: span.tasks - 1,
            ..task
        },
    ];
    spans.extend(rest.into_iter().filter(|span| span.task_count() > 0));
    Some(task)
}
