//! Which marks are on which nodes, and what that means for a task with ties.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::{ByNode, Domains, Mark, NodeId, Preference, Span, Tie, Ties};

/// How many tasks have each mark on each node, or else how that would change.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Marks(BTreeMap<(Mark, NodeId), i64>);

impl Marks {
    /// `sign` is 1 for tasks that come, and -1 for those that go.
    pub(crate) fn count(&mut self, ties: &Ties, span: &Span, sign: i64) {
        for node in span.nodes.nodes() {
            self.count_on(ties, node, sign * i64::from(span.tasks));
        }
    }

    pub(crate) fn count_on(&mut self, ties: &Ties, node: NodeId, tasks: i64) {
        for &mark in &ties.marks {
            match self.0.entry((mark, node)) {
                Entry::Occupied(entry) if *entry.get() == -tasks => _ = entry.remove(),
                entry => *entry.or_default() += tasks,
            }
        }
    }

    fn between(&self, first: Mark, last: Mark) -> impl Iterator<Item = (&(Mark, NodeId), &i64)> {
        self.0.range((first, 0)..=(last, NodeId::MAX))
    }
}

/// The marks as they are, with some changes.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours<'a> {
    pub(crate) present: &'a Marks,
    pub(crate) changes: &'a Marks,
    pub(crate) node_count: u32,
}

impl Neighbours<'_> {
    /// For each node, whether all the required ties allow one more task there.
    pub(crate) fn allowed(self, ties: &Ties) -> Vec<bool> {
        let mut allowed = vec![true; self.node_count as usize];
        for tie in &ties.required {
            self.narrow(tie, &ties.marks, &mut allowed);
        }
        allowed
    }

    /// The domains among which a task with `ties` chooses for its like, if it is the first to gather.
    pub(crate) fn founding(self, ties: &Ties) -> Option<&Domains> {
        ties.required.iter().find_map(|tie| {
            let Tie::Together(mark, levels) = tie else {
                return None;
            };
            let is_first =
                |domains: &&Domains| self.by_domain(*mark, domains).iter().all(|&all| all == 0);
            levels.first().filter(is_first)
        })
    }

    /// Clears the nodes that `tie` refuses to a task with the marks `own`.
    pub(crate) fn narrow(self, tie: &Tie, own: &[Mark], allowed: &mut [bool]) {
        match tie {
            Tie::Apart(mark, domains) => {
                let counts = self.by_domain(*mark, domains);
                keep(allowed, |node| {
                    count_at(&counts, domains, node).is_none_or(|count| count == 0)
                });
            }
            Tie::Together(mark, levels) => {
                let counts: Vec<_> = (levels.iter())
                    .map(|domains| self.by_domain(*mark, domains))
                    .collect();
                let is_first = own.contains(mark) && counts.iter().flatten().all(|&all| all == 0);
                for (counts, domains) in counts.iter().zip(levels) {
                    keep(allowed, |node| {
                        count_at(counts, domains, node).is_some_and(|count| count > 0 || is_first)
                    });
                }
            }
            Tie::Spread {
                mark,
                domains,
                max_skew,
                min_domains,
            } => {
                let counts = self.by_domain(*mark, domains);
                let has_enough = counts.len() >= *min_domains as usize;
                let fewest = counts.iter().min().filter(|_| has_enough).unwrap_or(&0);
                let most = fewest + i64::from(*max_skew) - i64::from(own.contains(mark));
                keep(allowed, |node| {
                    count_at(&counts, domains, node).is_some_and(|count| count <= most)
                });
            }
            Tie::AtMost(family, most) => self.narrow_by_limit(*family, most, own, allowed),
        }
    }

    /// A node that is over its limit still takes a task that brings nothing new.
    fn narrow_by_limit(self, family: u64, most: &ByNode, own: &[Mark], allowed: &mut [bool]) {
        let [first, last] = [0, u64::MAX].map(|member| Mark { family, member });
        let brought = own.iter().filter(|mark| mark.family == family).count() as u32;
        let mut there_and_new = vec![(0, brought); allowed.len()];
        let changed = |key| self.changes.0.get(key).unwrap_or(&0);
        let staying =
            (self.present.between(first, last)).filter(|(key, count)| *count + changed(*key) > 0);
        let coming = (self.changes.between(first, last))
            .filter(|(key, count)| **count > 0 && !self.present.0.contains_key(key));
        for ((mark, node), _) in staying.chain(coming) {
            let (there, new) = &mut there_and_new[*node as usize];
            *there += 1;
            *new -= u32::from(own.contains(mark));
        }
        keep(allowed, |node| {
            let (there, new) = there_and_new[node as usize];
            new == 0 || most.of(node).is_none_or(|most| there + new <= most)
        });
    }

    /// For each node. More is better.
    pub(crate) fn points(self, ties: &Ties) -> Vec<i64> {
        let [mut points, mut near, mut spread] =
            [(); 3].map(|()| vec![0; self.node_count as usize]);
        for preference in &ties.preferred {
            match preference {
                Preference::Nodes(given) => {
                    add(&mut points, |node| given.of(node).unwrap_or(0).into())
                }
                Preference::Near(mark, domains, weight) => {
                    let counts = self.by_domain(*mark, domains);
                    add(&mut near, |node| {
                        i64::from(*weight) * count_at(&counts, domains, node).unwrap_or(0)
                    });
                }
                Preference::Spread(mark, domains) => {
                    let counts = self.by_domain(*mark, domains);
                    let worst = counts.iter().max().unwrap_or(&0) + 1;
                    add(&mut spread, |node| {
                        -count_at(&counts, domains, node).unwrap_or(worst)
                    });
                }
            }
        }
        for sums in [near, spread] {
            let least = sums.iter().min().unwrap_or(&0);
            let range = (sums.iter().max().unwrap_or(&0) - least).max(1);
            add(&mut points, |node| {
                (sums[node as usize] - least) * i64::from(Preference::POINTS) / range
            });
        }
        points
    }

    fn by_domain(self, mark: Mark, domains: &Domains) -> Vec<i64> {
        let mut counts = vec![0; domains.end()];
        let all = self
            .present
            .between(mark, mark)
            .chain(self.changes.between(mark, mark));
        for (&(_, node), tasks) in all {
            if let Some(domain) = domains.of(node) {
                counts[domain as usize] += tasks;
            }
        }
        counts
    }
}

fn count_at(counts: &[i64], domains: &Domains, node: NodeId) -> Option<i64> {
    domains.of(node).map(|domain| counts[domain as usize])
}

fn keep(allowed: &mut [bool], test: impl Fn(NodeId) -> bool) {
    for (node, is_allowed) in (0..).zip(allowed) {
        *is_allowed &= test(node);
    }
}

fn add(sums: &mut [i64], term: impl Fn(NodeId) -> i64) {
    for (node, sum) in (0..).zip(sums) {
        *sum += term(node);
    }
}
