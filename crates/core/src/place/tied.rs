//! Narrows and ranks the nodes on offer by a task's ties.

use super::offer::Offer;
use super::packing::Packer;
use crate::state::marks::Marks;
use crate::{Domains, NodeRange, Preference, Ties};

/// An offer's distance has this many bits for the task's preferences, below those for its locality.
const PREFERENCE_BITS: u32 = 11;
/// A task that could go elsewhere at once does not wait for a neighbour to leave.
const MUST_WAIT: u32 = 1 << (PREFERENCE_BITS - 1);

impl Packer<'_> {
    /// Those of the offers' nodes that the ties allow one more task, if the marks change so.
    pub(super) fn narrow_by_ties<'b>(
        self,
        offers: &[Offer<'b>],
        ties: &Ties,
        changes: &Marks,
    ) -> Vec<Offer<'b>> {
        let neighbours = self.nodes.neighbours(changes);
        let allowed = neighbours.allowed(ties);
        let mut ready = allowed.clone();
        if self.avoids_leavers && self.nodes.has_leavers_for(ties) {
            self.nodes
                .narrow_by_leavers(ties, changes.clone(), &mut ready);
        }
        let mut points = (!ties.preferred.is_empty()).then(|| neighbours.points(ties));
        if let Some(domains) = neighbours.founding(ties) {
            add_points_for_room(
                points.get_or_insert_with(|| vec![0; allowed.len()]),
                offers,
                domains,
            );
        }
        let most = points.iter().flatten().max().unwrap_or(&0);
        let distance = |node: usize| {
            let shortfall = points.as_ref().map_or(0, |points| most - points[node]);
            let wait = if ready[node] { 0 } else { MUST_WAIT };
            allowed[node].then_some(wait + shortfall.min(i64::from(MUST_WAIT) - 1) as u32)
        };
        // An offer's nodes are interchangeable, so only the first of its best can win.
        let best_of = |offer: &Offer<'b>| {
            let nodes = offer.ranges().flat_map(NodeRange::nodes);
            let mut usable = nodes.filter_map(|node| Some((distance(node as usize)?, node)));
            let (distance, node) = match points {
                None if self.nodes.leavers.is_empty() => usable.next(),
                _ => usable.min(),
            }?;
            Some(Offer {
                distance: offer.distance.min(u32::MAX >> (8 + PREFERENCE_BITS)) << PREFERENCE_BITS
                    | distance,
                ..offer.only(NodeRange::single(node))
            })
        };
        let (apart, alike): (Vec<&Offer>, Vec<_>) = (offers.iter())
            .filter(|offer| offer.room > 0)
            .partition(|offer| offer.kind.has_leavers);
        // Leaving tasks make nodes of one kind differ.
        let singles = apart.into_iter().flat_map(|offer| {
            let nodes = offer.ranges().flat_map(NodeRange::nodes);
            nodes.map(|node| offer.only(NodeRange::single(node)))
        });
        let all = alike.into_iter().copied().chain(singles);
        all.filter_map(|offer| best_of(&offer)).collect()
    }
}

/// Best fit would gather tasks in the fullest domain, where those that follow find no room.
fn add_points_for_room(points: &mut [i64], offers: &[Offer], domains: &Domains) {
    let mut rooms = vec![0; domains.end()];
    for offer in offers {
        let nodes = offer.ranges().flat_map(NodeRange::nodes);
        for domain in nodes.filter_map(|node| domains.of(node)) {
            rooms[domain as usize] += i64::from(offer.room);
        }
    }
    let most = rooms.iter().copied().fold(1, i64::max);
    for (node, points) in (0..).zip(points) {
        let room = domains.of(node).map_or(0, |domain| rooms[domain as usize]);
        *points += room * i64::from(Preference::POINTS) / most;
    }
}
