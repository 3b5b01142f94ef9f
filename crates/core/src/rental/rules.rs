//! The baselines. None remembers anything from one job to the next, and the lower node wins a tie.

use std::cmp::Reverse;

use ebbtide_energy::Duration;

use super::cover::cheapest_cover;
use super::{Affinity, Declared, Market, Vacancy};
use crate::{Placement, Resources};

impl Market {
    /// How many tasks `rule` puts on each node. A rule that is not for rented nodes stands for
    /// `ilp-aware`.
    pub fn propose(&self, rule: Placement) -> Vec<u32> {
        match rule {
            Placement::RoundRobin => self.deal(),
            Placement::RoundRobinConsolidate => self.fill(|node| node.millicores),
            Placement::FirstFit => self.fill(|node| (!node.is_on, node.price, node.size())),
            Placement::Gio => self.fill(|node| node.bill(self.bid.duration)),
            Placement::Aep if self.bid.affinity == Some(Affinity::Together) => {
                self.propose(Placement::RoundRobinConsolidate)
            }
            Placement::Aep => self.deal(),
            Placement::Ilp => {
                self.cover(|node| if node.is_on { 0 } else { node.price.into() })
                    .1
            }
            _ => self.cheapest(),
        }
    }

    /// One task to each node with room, round after round.
    fn deal(&self) -> Vec<u32> {
        let mut counts = vec![0; self.nodes.len()];
        let mut left = self.bid.tasks;
        while left > 0 {
            let open = counts
                .iter_mut()
                .zip(&self.nodes)
                .filter(|(count, node)| **count < node.room);
            match open
                .take(left as usize)
                .map(|(count, _)| *count += 1)
                .count()
            {
                0 => break,
                dealt => left -= dealt as u32,
            }
        }
        counts
    }

    /// As many as fit to each node, from the lowest key up.
    fn fill<Key: Ord>(&self, key: impl Fn(&Vacancy) -> Key) -> Vec<u32> {
        let mut order: Vec<usize> = (0..self.nodes.len())
            .filter(|&node| self.nodes[node].room > 0)
            .collect();
        order.sort_by_key(|&node| key(&self.nodes[node]));
        let mut counts = vec![0; self.nodes.len()];
        let mut left = self.bid.tasks;
        for node in order {
            counts[node] = left.min(self.nodes[node].room);
            left -= counts[node];
        }
        counts
    }

    fn cover(&self, cost: impl Fn(&Vacancy) -> u128) -> (u128, Vec<u32>) {
        let offers: Vec<_> = self
            .nodes
            .iter()
            .map(|node| (node.room, cost(node)))
            .collect();
        cheapest_cover(&offers, self.bid.tasks).unwrap_or_default()
    }

    /// The least that the bill can grow by, with the slowdown counted.
    fn cheapest(&self) -> Vec<u32> {
        let tasks = self.bid.tasks;
        let duration = self.bid.duration;
        let anywhere = |run: Duration| self.cover(|node| node.bill(run));
        let Some(affinity) = self.bid.affinity else {
            return anywhere(duration).1;
        };
        let room = |node: &Vacancy| match affinity {
            Affinity::Apart => node.room.min(1),
            Affinity::Together => {
                if node.room >= tasks {
                    tasks
                } else {
                    0
                }
            }
        };
        let offers: Vec<_> = self
            .nodes
            .iter()
            .map(|node| (room(node), node.bill(duration)))
            .collect();
        // A placement at full speed that is found among the slowed ones is overpriced there, and so
        // never wins wrongly.
        let choices = [anywhere(Declared { duration, affinity }.longest())]
            .into_iter()
            .chain(cheapest_cover(&offers, tasks));
        choices
            .max_by_key(|(cost, counts)| (Reverse(*cost), counts.clone()))
            .unwrap_or_default()
            .1
    }
}

impl Vacancy {
    /// What is free, with a core counting as four gigabytes.
    fn size(&self) -> u128 {
        let memory = if self.memory == Resources::UNLIMITED {
            0
        } else {
            self.memory
        };
        4 * u128::from(self.millicores) * u128::from(self.gigabyte)
            + u128::from(memory) * u128::from(Resources::WHOLE)
    }
}
