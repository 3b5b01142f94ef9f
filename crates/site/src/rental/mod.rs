//! The placement rules for rented nodes, which cost money for exactly as long as they host a task.
//! They are the baselines of the RM_DeepRL paper, and reach the core as a placement advisor.
//!
//! None remembers anything from one job to the next, and the lower node wins a tie.

mod cover;

use std::cmp::Reverse;

use ebbtide_core::{
    Affinity, Bid, Declared, PlacementAdvisor, PlacementRequest, Resources, Vacancy,
};
use ebbtide_energy::Duration;
use ebbtide_formats::Placement;

use cover::cheapest_cover;

#[derive(Debug)]
pub(crate) struct RentalRule(pub(crate) Placement);

impl PlacementAdvisor for RentalRule {
    fn place(&self, request: &PlacementRequest) -> Vec<u32> {
        propose(self.0, request)
    }
}

/// How many tasks `rule` puts on each node. A rule that is not for rented nodes stands for
/// `ilp-aware`.
pub fn propose(rule: Placement, request: &PlacementRequest) -> Vec<u32> {
    let bid = request.bid;
    let choice = Choice {
        bid,
        nodes: &request.nodes,
    };
    let is_together = bid.affinity == Some(Affinity::Together);
    match rule {
        Placement::Aep if is_together => choice.fill(|node| node.millicores),
        Placement::Aep | Placement::RoundRobin => choice.deal(),
        Placement::RoundRobinConsolidate => choice.fill(|node| node.millicores),
        Placement::FirstFit => choice.fill(|node| (!node.is_on, node.price, size(node))),
        Placement::Gio => choice.fill(|node| bill(node, bid.duration)),
        Placement::Ilp => {
            choice
                .cover(|node| if node.is_on { 0 } else { node.price.into() })
                .1
        }
        _ => choice.cheapest(),
    }
}

struct Choice<'a> {
    bid: Bid,
    nodes: &'a [Vacancy],
}

impl Choice<'_> {
    /// One task to each node with room, round after round.
    fn deal(&self) -> Vec<u32> {
        let mut counts = vec![0; self.nodes.len()];
        let mut left = self.bid.tasks;
        while left > 0 {
            let open = counts
                .iter_mut()
                .zip(self.nodes)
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
        let anywhere = |run: Duration| self.cover(|node| bill(node, run));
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
            .map(|node| (room(node), bill(node, duration)))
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

/// What the rent grows by if the node is held for `run` from now, as a whole number.
fn bill(node: &Vacancy, run: Duration) -> u128 {
    u128::from(node.price) * (run - node.paid_for).milliseconds().max(0) as u128
}

/// What is free, with a core counting as four gigabytes.
fn size(node: &Vacancy) -> u128 {
    let memory = match node.memory {
        Resources::UNLIMITED => 0,
        bytes => bytes,
    };
    4 * u128::from(node.millicores) * u128::from(node.gigabyte)
        + u128::from(memory) * u128::from(Resources::WHOLE)
}
