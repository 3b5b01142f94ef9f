//! The place stage: on which nodes a job's tasks go. It only proposes, and changes nothing.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::nodes::{Kind, Nodes};
use crate::shape::Shape;
use crate::{Allocation, NodeId, NodeRange, Resources, Slot, Span};

/// How to choose among the nodes with room. Every rule takes nodes that are on before those that
/// are booting, and those before nodes that are off. The lower node wins a tie.
///
/// `BestFit` and `Spread` judge a node by its GPUs for a task that wants one, and otherwise by its
/// cores. They send a task that wants no GPU to nodes without GPUs first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Placement {
    /// Each task goes to the node with the least free.
    #[default]
    BestFit,
    /// Each task goes to the first node.
    InOrder,
    /// Each task goes to the node with the largest share free.
    Spread,
}

/// Nodes of one kind that a job may use.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub(crate) kind: &'a Kind,
    pub(crate) nodes: NodeRange,
    /// Further nodes on the same terms. A search mostly ends before it gets to them.
    pub(crate) more_nodes: &'a [NodeRange],
    /// How many tasks each node may take.
    pub(crate) room: u32,
}

impl<'a> Offer<'a> {
    /// All that is free in the partition of `shape`.
    pub(crate) fn all(nodes: &'a Nodes, shape: &'a Shape) -> impl Iterator<Item = Offer<'a>> {
        nodes.kinds_for(shape).filter_map(|(kind, members)| {
            let (&nodes, more_nodes) = members.ranges().split_first()?;
            Some(Offer { kind, nodes, more_nodes, room: shape.room(&kind.free) })
        })
    }

    /// One node, of which only `usable` may be taken.
    pub(crate) fn part(nodes: &'a Nodes, node: NodeId, usable: &Resources, shape: &Shape) -> Offer<'a> {
        let kind = nodes.kind_of(node);
        Offer {
            kind,
            nodes: NodeRange::single(node),
            more_nodes: &[],
            room: nodes.room_on(kind, usable, shape),
        }
    }
}

/// An offer in the running, with the tasks that each of its nodes has taken so far.
struct Bid<'a> {
    /// Lower is better. From the top, its bits are the power state, whether GPUs would be stranded,
    /// the fit and the first node. One number compares much faster than a tuple of four.
    rank: u128,
    offer: Offer<'a>,
    taken: u32,
}

impl Placement {
    /// Places all the tasks on the offered nodes, or none.
    pub(crate) fn place<'a>(
        self,
        nodes: &Nodes,
        shape: &Shape,
        tasks: u32,
        offers: impl Iterator<Item = Offer<'a>>,
    ) -> Option<Allocation> {
        let bid =
            |offer: Offer<'a>, taken| Bid { rank: self.rank(nodes, shape, &offer, taken), offer, taken };
        let mut bids: BinaryHeap<Bid> =
            offers.filter(|offer| offer.room > 0).map(|offer| bid(offer, 0)).collect();
        let (mut spans, mut unplaced) = (Vec::with_capacity(32), tasks);
        while unplaced > 0 {
            let mut best = bids.peek_mut()?;
            let (offer, taken) = (Offer { more_nodes: &[], ..best.offer }, best.taken);
            if let Some((&nodes, more_nodes)) = best.offer.more_nodes.split_first() {
                best.rank += u128::from(nodes.start - offer.nodes.start);
                best.offer = Offer { nodes, more_nodes, ..offer };
                drop(best);
            } else {
                PeekMut::pop(best);
            }
            // A task makes its node a better choice for the next one, unless we are spreading.
            let step = if self == Placement::Spread { 1 } else { offer.room };
            let served = offer.nodes.count().min(unplaced / step);
            unplaced -= served * step;
            let NodeRange { start, end } = offer.nodes;
            let mut settle = |start, end, tasks| {
                if start < end && tasks > 0 {
                    spans.push(Span { nodes: NodeRange { start, end }, tasks });
                }
            };
            if start + served < end {
                settle(start, start + served, taken + step);
                settle(start + served, start + served + 1, taken + unplaced);
                settle(start + served + 1, end, taken);
                unplaced = 0;
            } else if taken + step == offer.room {
                settle(start, end, offer.room);
            } else {
                bids.push(bid(offer, taken + step));
            }
        }
        let partly_used = bids.iter().filter(|bid| bid.taken > 0);
        spans.extend(partly_used.map(|bid| Span { nodes: bid.offer.nodes, tasks: bid.taken }));

        Some(Allocation::new(&spans))
    }

    fn rank(self, nodes: &Nodes, shape: &Shape, offer: &Offer, taken: u32) -> u128 {
        let kind = offer.kind;
        let capacity = &nodes.class(kind).group.capacity;
        let slot = if shape.request[Slot::GPU] > 0 { Slot::GPU } else { Slot::CPU };
        let free = kind.free[slot] - shape.request[slot] * u64::from(taken);
        let strands_gpus = self != Placement::InOrder && slot == Slot::CPU && capacity[Slot::GPU] > 0;
        let fit = match self {
            Placement::BestFit => free,
            Placement::InOrder => 0,
            // The share in use, in fixed point.
            Placement::Spread => {
                ((u128::from(capacity[slot] - free) << 60) / u128::from(capacity[slot].max(1))) as u64
            }
        };
        (kind.power as u128) << 97
            | u128::from(strands_gpus) << 96
            | u128::from(fit) << 32
            | u128::from(offer.nodes.start)
    }
}

impl Ord for Bid<'_> {
    /// The best bid is the greatest, so that a heap yields it first.
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Bid<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Bid<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Bid<'_> {}
