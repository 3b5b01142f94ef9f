//! The built-in placement rules. They only propose, and change nothing.

use super::draft::Draft;
use super::fragmentation::Fragmentation;
use super::offer::{Offer, Supply};
use super::{bulk, one_by_one};
use crate::state::gang::{Increment, Part};
use crate::state::nodes::{Leaver, Nodes};
use crate::state::shape::{GpuUse, Shape, Shapes};
use crate::state::sketch::Sketch;
use crate::state::space::Space;
use crate::{Allocation, NodeId, Resources, Slot, Span};

/// How to choose among the nodes with room. All rules take nodes that are on before
/// those that are booting, and those before nodes that are off. The lower node wins a tie.
///
/// `BestFit` and `Spread` judge a node by its GPUs for a task that wants one, and otherwise by its
/// cores. They send a share of a GPU to a node where it need not open another, and a task that
/// wants no GPU to nodes without GPUs first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Each task goes to the node with the least free, and to its fullest device.
    #[default]
    BestFit,
    /// Each task goes to the first node.
    InOrder,
    /// Each task goes to the node with the largest share free, and to its emptiest device.
    Spread,
    /// Each task goes where it strands the least GPU for tasks like those seen so far.
    LeastFragmentation,
}

/// A rule, with what it has learned.
#[derive(Debug, Default)]
pub(crate) struct Rule {
    pub(super) packing: Packing,
    pub(super) fragmentation: Option<Fragmentation>,
}

impl Rule {
    pub(crate) fn new(packing: Packing) -> Rule {
        Rule {
            packing,
            fragmentation: (packing == Packing::LeastFragmentation).then(Fragmentation::default),
        }
    }
}

/// All that placement looks at.
#[derive(Clone, Copy)]
pub(crate) struct Packer<'a> {
    pub(crate) nodes: &'a Nodes,
    pub(crate) shapes: &'a Shapes,
    pub(crate) rule: &'a Rule,
    /// Whether to prefer room that no leaving task still uses.
    pub(crate) avoids_leavers: bool,
}

impl<'a> Packer<'a> {
    /// Places all of `increment`, or nothing. `model_room` is what its queues' caps leave of each GPU
    /// model.
    pub(crate) fn place(
        self,
        increment: &Increment,
        supply: Supply,
        model_room: Option<Resources>,
    ) -> Option<Allocation> {
        if let ([part], [], None) = (&increment.parts[..], &increment.scopes[..], model_room) {
            let may_overlap = !self.fills_in_bulk(part);
            return self
                .fill(part, part.tasks, self.offers(part, supply))
                .map(|spans| Allocation::of(spans, may_overlap));
        }
        let found = Draft::new(self, increment, supply, model_room).finish();
        if found.is_none() && self.avoids_leavers && !self.nodes.leavers.is_empty() {
            return Packer {
                avoids_leavers: false,
                ..self
            }
            .place(increment, supply, model_room);
        }
        found.or_else(|| {
            // An easy task may have taken the only node that suits a hard one.
            (increment.parts.len() > 1).then_some(())?;
            let mut hardest_first = increment.clone();
            hardest_first
                .parts
                .sort_by_cached_key(|part| self.room(part, supply));
            Draft::new(
                Packer {
                    rule: &Rule::default(),
                    ..self
                },
                &hardest_first,
                supply,
                model_room,
            )
            .finish()
        })
    }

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

    pub(super) fn fills_in_bulk(self, part: &Part) -> bool {
        let has_no_leavers = !self.avoids_leavers || self.nodes.leavers.is_empty();
        self.shapes[part.shape].devices == 0 && has_no_leavers && self.rule.fragmentation.is_none()
    }

    pub(super) fn leavers_to_avoid(self, node: NodeId) -> Option<&'a Vec<Leaver>> {
        if self.avoids_leavers {
            self.nodes.leavers.get(&node)
        } else {
            None
        }
    }

    /// How well a node with `space` left suits one more task, after `taken` that are not yet in
    /// `space`.
    pub(super) fn fit(self, shape: &Shape, offer: &Offer, space: &Space, taken: u32) -> Fit {
        let rule = self.rule.packing;
        let class = self.nodes.class(offer.kind);
        let (slot, free) = match shape.gpu {
            GpuUse::None => (Slot::CPU, space.free[Slot::CPU]),
            GpuUse::Mig(profile) => (profile, space.free[profile]),
            _ => (Slot::GPU, space.idle_gpus()),
        };
        let free = free - shape.amounts[slot] * u64::from(taken);
        let capacity = class.group.capacity[slot];
        Fit {
            strands_gpus: rule != Packing::InOrder && shape.gpu == GpuUse::None && class.has_gpus,
            fit: match rule {
                Packing::InOrder => 0,
                // The share in use, in fixed point.
                Packing::Spread => {
                    ((u128::from(capacity - free) << 60) / u128::from(capacity.max(1))) as u64
                }
                _ => free,
            },
            ..Fit::default()
        }
    }
}

/// What counts against a node, weightiest first.
#[derive(Clone, Copy, Default)]
pub(super) struct Fit {
    pub(super) opens_a_gpu: bool,
    pub(super) must_wait: bool,
    pub(super) strands_gpus: bool,
    pub(super) fit: u64,
}

impl Fit {
    /// Lower is better. One number compares much faster than a tuple of seven.
    pub(super) fn of(self, offer: &Offer) -> u128 {
        u128::from(offer.distance) << 104
            | (offer.kind.power as u128) << 100
            | u128::from(self.opens_a_gpu) << 98
            | u128::from(self.must_wait) << 97
            | u128::from(self.strands_gpus) << 96
            | u128::from(self.fit) << 32
            | u128::from(offer.nodes.start)
    }
}
