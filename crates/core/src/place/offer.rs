//! The nodes that a task may choose from.

use std::cmp::Ordering;

use super::Packer;
use crate::state::gang::Part;
use crate::state::nodes::Kind;
use crate::state::sketch::Sketch;
use crate::state::space::Space;
use crate::{NodeId, NodeRange};

/// Which state of the nodes to place on.
#[derive(Clone, Copy)]
pub(crate) enum Supply<'a> {
    Present,
    /// The present, with these changes.
    Sketched(&'a Sketch),
    /// These nodes and no others.
    Only(&'a Sketch),
}

/// Interchangeable nodes.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    /// Its place among the offers of a search. Lower is better.
    pub(super) rank: u128,
    pub(super) kind: &'a Kind,
    /// Set for one node that a sketch has changed.
    pub(super) sketched: Option<&'a Space>,
    pub(super) nodes: NodeRange,
    /// Further nodes on the same policy. A search mostly ends before it gets to them.
    pub(super) more_nodes: &'a [NodeRange],
    /// How many tasks each node may take, and how many each has so far.
    pub(super) room: u32,
    pub(super) taken: u32,
    /// How many domains of the preferred level come before theirs.
    pub(super) distance: u32,
}

impl<'a> Offer<'a> {
    pub(super) fn space(&self) -> &'a Space {
        self.sketched.unwrap_or(&self.kind.space)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = NodeRange> + use<'a> {
        [self.nodes]
            .into_iter()
            .chain(self.more_nodes.iter().copied())
    }

    /// Some of its nodes.
    pub(super) fn only(&self, nodes: NodeRange) -> Offer<'a> {
        Offer {
            nodes,
            more_nodes: &[],
            ..*self
        }
    }
}

impl<'a> Packer<'a> {
    /// The nodes that suit the part's tasks and have anything free, with or without room for one.
    pub(super) fn offers<'b>(self, part: &Part, supply: Supply<'b>) -> Vec<Offer<'b>>
    where
        'a: 'b,
    {
        let nodes = self.nodes;
        let shape = &self.shapes[part.shape];
        let offer = |kind: &'b Kind, sketched: Option<&'b Space>, range, more_nodes| {
            let room = shape.room(nodes.class(kind), sketched.unwrap_or(&kind.space));
            Offer {
                rank: 0,
                kind,
                sketched,
                nodes: range,
                more_nodes,
                room,
                taken: 0,
                distance: 0,
            }
        };
        let present = nodes.kinds_for(shape).filter_map(|(kind, members)| {
            members
                .ranges()
                .split_first()
                .map(|(&first, more)| offer(kind, None, first, more))
        });
        let mut offers = Vec::new();
        let sketch = match supply {
            Supply::Present if part.taken.is_empty() => {
                // Nested iterators run much faster when they drive the loop themselves.
                present.for_each(|offer| offers.push(offer));
                return offers;
            }
            Supply::Present => None,
            Supply::Sketched(sketch) | Supply::Only(sketch) => Some(sketch),
        };
        let sketched = || sketch.into_iter().flat_map(Sketch::iter);
        if !matches!(supply, Supply::Only(_)) {
            let mut holes: Vec<NodeId> = sketched()
                .map(|(node, _)| node)
                .chain(part.taken.nodes())
                .collect();
            holes.sort_unstable();
            for whole in present {
                offers.extend(
                    whole
                        .ranges()
                        .flat_map(|range| range.without(&holes))
                        .map(|nodes| whole.only(nodes)),
                );
            }
        }
        let suited = sketched()
            .filter(|&(node, _)| shape.suits(nodes.class_of(node)) && !part.taken.contains(node));
        offers.extend(suited.map(|(node, space)| {
            offer(
                nodes.kind_of(node),
                Some(space),
                NodeRange::single(node),
                &[],
            )
        }));
        offers
    }
}

impl Ord for Offer<'_> {
    /// The best offer is the greatest, so that a heap yields it first.
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Offer<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Offer<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Offer<'_> {}
