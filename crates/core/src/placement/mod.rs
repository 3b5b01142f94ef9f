//! The place stage: on which nodes and devices a job's tasks go. It only proposes, and changes
//! nothing.

mod bulk;
mod domains;
mod draft;
mod fragmentation;
mod offer;
mod one_by_one;

pub(crate) use domains::Survey;
pub(crate) use offer::Supply;

use crate::state::gang::{Part, Step};
use crate::state::nodes::{Leaver, Nodes};
use crate::state::shape::{GpuUse, Shape, Shapes};
use crate::state::sketch::Sketch;
use crate::state::space::Space;
use crate::{Allocation, NodeId, Resources, Slot, Span};
use draft::Draft;
use fragmentation::Fragmentation;
use offer::Offer;

/// How to choose among the nodes with room. The first four rules take nodes that are on before
/// those that are booting, and those before nodes that are off. The lower node wins a tie.
///
/// `BestFit` and `Spread` judge a node by its GPUs for a task that wants one, and otherwise by its
/// cores. They send a share of a GPU to a node where it need not open another, and a task that
/// wants no GPU to nodes without GPUs first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Placement {
    /// Each task goes to the node with the least free, and to its fullest device.
    #[default]
    BestFit,
    /// Each task goes to the first node.
    InOrder,
    /// Each task goes to the node with the largest share free, and to its emptiest device.
    Spread,
    /// Each task goes where it strands the least GPU for tasks like those seen so far.
    LeastFragmentation,
    /// One task to each node in turn. This and the rest are for rented nodes, and follow only their
    /// own words. They leave shares of GPUs, topology and gangs of unlike tasks to `BestFit`.
    RoundRobin,
    /// Fills the nodes with the fewest free cores first.
    RoundRobinConsolidate,
    /// Fills the nodes that are on first, and of those the cheapest and then the fullest.
    FirstFit,
    /// Switches on the cheapest set of nodes that makes enough room.
    Ilp,
    /// Adds the least to the bill, counting longer rents and the slowdown.
    IlpAware,
    /// Fills the nodes first whose rent the job would raise least.
    Gio,
    /// `RoundRobinConsolidate` for tasks that belong together, and `RoundRobin` for others.
    Aep,
    /// The scheduler's [advisor](crate::Config::placement_advisor) places each job in its turn, and
    /// `IlpAware` those that backfill lets pass.
    Learned,
}

impl Placement {
    /// The baselines for rented nodes.
    pub const RENTAL: [Placement; 7] = [
        Placement::RoundRobin,
        Placement::RoundRobinConsolidate,
        Placement::FirstFit,
        Placement::Ilp,
        Placement::IlpAware,
        Placement::Gio,
        Placement::Aep,
    ];
}

/// A rule, with what it has learned.
#[derive(Debug, Default)]
pub(crate) struct Placer {
    rule: Placement,
    fragmentation: Option<Fragmentation>,
    /// The rule for the steps that it can place, in place of `rule`.
    pub(crate) rental: Option<Placement>,
}

impl Placer {
    pub(crate) fn new(rule: Placement) -> Placer {
        let rental = Some(rule)
            .filter(|rule| *rule == Placement::Learned || Placement::RENTAL.contains(rule));
        Placer {
            rule: rental.map_or(rule, |_| Placement::BestFit),
            fragmentation: (rule == Placement::LeastFragmentation).then(Fragmentation::default),
            rental,
        }
    }

    pub(crate) fn note_arrival(&mut self, shape: &Shape, tasks: u32) {
        if let Some(fragmentation) = &mut self.fragmentation {
            fragmentation.note_arrival(shape, tasks);
        }
    }

    pub(crate) fn begin_pass(&mut self) {
        if let Some(fragmentation) = &mut self.fragmentation {
            fragmentation.refresh();
        }
    }
}

/// All that placement looks at.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) nodes: &'a Nodes,
    pub(crate) shapes: &'a Shapes,
    pub(crate) placer: &'a Placer,
    /// Whether to prefer room that no leaving task still uses.
    pub(crate) avoids_leavers: bool,
}

impl<'a> Site<'a> {
    /// Places all of `step`, or nothing. `allowance` is what its queues' caps leave of each GPU
    /// model.
    pub(crate) fn place(
        self,
        step: &Step,
        supply: Supply,
        allowance: Option<Resources>,
    ) -> Option<Allocation> {
        if let ([part], [], None) = (&step.parts[..], &step.scopes[..], allowance) {
            let may_overlap = !self.fills_in_bulk(part);
            return self
                .fill(part, part.tasks, self.offers(part, supply))
                .map(|spans| Allocation::of(spans, may_overlap));
        }
        let found = Draft::new(self, step, supply, allowance).finish();
        if found.is_none() && self.avoids_leavers && !self.nodes.leavers.is_empty() {
            return Site {
                avoids_leavers: false,
                ..self
            }
            .place(step, supply, allowance);
        }
        found.or_else(|| {
            // An easy task may have taken the only node that suits a hard one.
            (step.parts.len() > 1).then_some(())?;
            let mut hardest_first = step.clone();
            hardest_first
                .parts
                .sort_by_cached_key(|part| self.room(part, supply));
            Draft::new(
                Site {
                    placer: &Placer::default(),
                    ..self
                },
                &hardest_first,
                supply,
                allowance,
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
            let packing = Site {
                placer: &Placer::default(),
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

    fn fill(self, part: &Part, tasks: u32, mut offers: Vec<Offer>) -> Option<Vec<Span>> {
        offers.retain(|offer| offer.room > 0);
        if self.fills_in_bulk(part) {
            bulk::fill(self, part, tasks, offers)
        } else {
            one_by_one::fill(self, part, tasks, offers)
        }
    }

    fn fills_in_bulk(self, part: &Part) -> bool {
        let has_no_leavers = !self.avoids_leavers || self.nodes.leavers.is_empty();
        self.shapes[part.shape].devices == 0
            && has_no_leavers
            && self.placer.fragmentation.is_none()
    }

    fn leavers_to_avoid(self, node: NodeId) -> Option<&'a Vec<Leaver>> {
        if self.avoids_leavers {
            self.nodes.leavers.get(&node)
        } else {
            None
        }
    }

    /// How well a node with `space` left suits one more task, after `taken` that are not yet in
    /// `space`.
    fn fit(self, shape: &Shape, offer: &Offer, space: &Space, taken: u32) -> Rank {
        let rule = self.placer.rule;
        let class = self.nodes.class(offer.kind);
        let (slot, free) = match shape.gpu {
            GpuUse::None => (Slot::CPU, space.free[Slot::CPU]),
            GpuUse::Mig(profile) => (profile, space.free[profile]),
            _ => (Slot::GPU, space.idle_gpus()),
        };
        let free = free - shape.amounts[slot] * u64::from(taken);
        let capacity = class.group.capacity[slot];
        Rank {
            strands_gpus: rule != Placement::InOrder && shape.gpu == GpuUse::None && class.has_gpus,
            fit: match rule {
                Placement::InOrder => 0,
                // The share in use, in fixed point.
                Placement::Spread => {
                    ((u128::from(capacity - free) << 60) / u128::from(capacity.max(1))) as u64
                }
                _ => free,
            },
            ..Rank::default()
        }
    }
}

/// What counts against a node, weightiest first.
#[derive(Clone, Copy, Default)]
struct Rank {
    opens_a_gpu: bool,
    must_wait: bool,
    strands_gpus: bool,
    fit: u64,
}

impl Rank {
    /// Lower is better. One number compares much faster than a tuple of seven.
    fn of(self, offer: &Offer) -> u128 {
        u128::from(offer.distance) << 104
            | (offer.kind.power as u128) << 100
            | u128::from(self.opens_a_gpu) << 98
            | u128::from(self.must_wait) << 97
            | u128::from(self.strands_gpus) << 96
            | u128::from(self.fit) << 32
            | u128::from(offer.nodes.start)
    }
}
