//! Puts like tasks on the nodes that are offered, in bulk or one by one.

use super::offer::{Offer, Supply};
use super::packing::{Packer, Rule};
use super::{bulk, one_by_one};
use crate::state::gang::Part;
use crate::state::sketch::Sketch;
use crate::state::space::Space;
use crate::{NodeId, Span};

impl<'a> Packer<'a> {
    /// How many tasks like those of `part` would fit.
    pub(crate) fn room(self, part: &Part, supply: Supply) -> u64 {
        let room = |offer: &Offer| {
            offer
                .ranges()
                .map(|nodes| u64::from(nodes.count()))
                .sum::<u64>()
                * u64::from(offer.room)
        };
        self.offers(part, supply).iter().map(room).sum()
    }

    /// Takes from `space` as many tasks like those of `part` as fit on `node` with that free.
    pub(crate) fn fill_node(self, part: &Part, node: NodeId, space: &mut Space) {
        let shape = &self.shapes[part.shape];
        let class = self.nodes.class_of(node);
        let room = shape.room_on(class, space);
        if shape.devices == 0 {
            space.free = space.free - shape.amounts.times(room);
        } else if room > 0 {
            let sketch = Sketch::from_iter([(node, space.clone())]);
            let packing = Packer {
                rule: &Rule::default(),
                ..self
            };
            for span in packing
                .fill(part, room, self.offers(part, Supply::Only(&sketch)))
                .unwrap_or_default()
            {
                assert!(
                    space.take(&shape.load(class, span.tasks, span.devices)),
                    "placement offers only free room"
                );
            }
        }
    }

    pub(super) fn fill(self, part: &Part, tasks: u32, mut offers: Vec<Offer>) -> Option<Vec<Span>> {
        offers.retain(|offer| offer.room > 0);
        if self.fills_in_bulk(part) {
            bulk::fill(self, part, tasks, offers)
        } else {
            one_by_one::fill(self, part, tasks, offers)
        }
    }
}
