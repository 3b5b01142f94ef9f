//! Places tasks a range of nodes at a time, with the result of placing them one by one.

use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::offer::Offer;
use super::{Packer, Packing};
use crate::state::gang::Part;
use crate::{Devices, NodeRange, Span};

/// For tasks without shares of a GPU. Every offer has room.
pub(super) fn fill(
    packer: Packer,
    part: &Part,
    tasks: u32,
    mut offers: Vec<Offer>,
) -> Option<Vec<Span>> {
    let shape = &packer.shapes[part.shape];
    let rank = |offer: &Offer| {
        packer
            .fit(shape, offer, offer.space(), offer.taken)
            .of(offer)
    };
    let span = |nodes, tasks| Span {
        nodes,
        tasks,
        group: part.group,
        devices: Devices::default(),
        shape: part.shape,
    };
    offers.iter_mut().for_each(|offer| offer.rank = rank(offer));
    let mut offers = BinaryHeap::from(offers);
    let mut spans = Vec::with_capacity(tasks.min(16) as usize);
    let mut unplaced = tasks;
    while unplaced > 0 {
        let mut best = offers.peek_mut()?;
        let mut offer = best.only(best.nodes);
        if let Some((&nodes, more_nodes)) = best.more_nodes.split_first() {
            best.rank += u128::from(nodes.start - offer.nodes.start);
            best.nodes = nodes;
            best.more_nodes = more_nodes;
            drop(best);
        } else {
            PeekMut::pop(best);
        }
        // A task makes its node a better choice for the next one, unless we are spreading.
        let increment = if packer.rule.packing == Packing::Spread {
            1
        } else {
            offer.room
        };
        let served = offer.nodes.count().min(unplaced / increment);
        unplaced -= served * increment;
        let NodeRange { start, end } = offer.nodes;
        let taken = offer.taken;
        let mut settle = |start, end, tasks| {
            if start < end && tasks > 0 {
                spans.push(span(NodeRange { start, end }, tasks));
            }
        };
        if start + served < end {
            settle(start, start + served, taken + increment);
            settle(start + served, start + served + 1, taken + unplaced);
            settle(start + served + 1, end, taken);
            unplaced = 0;
        } else if taken + increment == offer.room {
            settle(start, end, offer.room);
        } else {
            offer.taken += increment;
            offers.push(Offer {
                rank: rank(&offer),
                ..offer
            });
        }
    }
    spans.extend(
        offers
            .iter()
            .filter(|offer| offer.taken > 0)
            .map(|offer| span(offer.nodes, offer.taken)),
    );
    Some(spans)
}
