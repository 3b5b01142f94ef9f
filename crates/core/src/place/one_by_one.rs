//! Places tasks one at a time, where each changes its node in a way that a count cannot tell.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashMap;

use super::offer::Offer;
use super::packing::{Packer, Packing};
use crate::state::gang::Part;
use crate::state::shape::{GpuUse, Shape};
use crate::state::space::{DEVICE, Shared, Space};
use crate::{Devices, NodeId, NodeRange, Resources, Slot, Span};

/// Every offer has room.
pub(super) fn fill(
    packer: Packer,
    part: &Part,
    tasks: u32,
    offers: Vec<Offer>,
) -> Option<Vec<Span>> {
    let shape = &packer.shapes[part.shape];
    let ranked = |offer: Offer<'_>, space: &Space| rank(packer, shape, &offer, space).of(&offer);
    let mut heap = BinaryHeap::new();
    for offer in offers {
        if offer.kind.has_leavers {
            let each = offer
                .ranges()
                .flat_map(NodeRange::nodes)
                .map(|node| offer.only(NodeRange::single(node)));
            heap.extend(each.map(|offer| Offer {
                rank: ranked(offer, &named_space(packer, &offer)),
                ..offer
            }));
        } else {
            heap.push(Offer {
                rank: ranked(offer, offer.space()),
                ..offer
            });
        }
    }
    let mut begun = FxHashMap::<NodeId, Space>::default();
    let mut seats = BTreeMap::new();
    for _ in 0..tasks {
        let best = heap.pop()?;
        let node = best.nodes.start;
        heap.extend(without_first_node(&best));
        let offer = best.only(NodeRange::single(node));
        let class = packer.nodes.class(best.kind);
        let space = begun
            .entry(node)
            .or_insert_with(|| named_space(packer, &offer));
        let devices = choose_devices(packer, shape, &offer, space);
        if !space.take(&shape.load(class, 1, devices)) {
            return None;
        }
        *seats.entry((node, devices)).or_insert(0) += 1;
        // Shares of several devices may fit beyond the room that was counted, which the backlog
        // relies on.
        if offer.taken + 1 < offer.room && shape.room(class, space) > 0 {
            heap.push(Offer {
                rank: ranked(offer, space),
                taken: offer.taken + 1,
                ..offer
            });
        }
    }
    let span = |((node, devices), tasks)| Span {
        nodes: NodeRange::single(node),
        tasks,
        group: part.group,
        devices,
        shape: part.shape,
    };
    Some(seats.into_iter().map(span).collect())
}

fn named_space(packer: Packer, offer: &Offer) -> Space {
    offer
        .sketched
        .cloned()
        .unwrap_or_else(|| packer.nodes.space_of(offer.nodes.start).into_owned())
}

fn without_first_node<'a>(offer: &Offer<'a>) -> Option<Offer<'a>> {
    let (nodes, more_nodes) = match offer.nodes.count() {
        1 => offer
            .more_nodes
            .split_first()
            .map(|(&next, more)| (next, more))?,
        _ => (
            NodeRange {
                start: offer.nodes.start + 1,
                ..offer.nodes
            },
            offer.more_nodes,
        ),
    };
    Some(Offer {
        rank: offer.rank + u128::from(nodes.start - offer.nodes.start),
        nodes,
        more_nodes,
        ..*offer
    })
}

fn rank(packer: Packer, shape: &Shape, offer: &Offer, space: &Space) -> Fit {
    let class = packer.nodes.class(offer.kind);
    let mut rank = packer.fit(shape, offer, space, 0);
    if let Some(leavers) = packer.leavers_to_avoid(offer.nodes.start) {
        let mut idle = space.clone();
        rank.must_wait =
            !leavers.iter().all(|leaver| idle.take(&leaver.load)) || shape.room(class, &idle) == 0;
    }
    match &packer.rule.fragmentation {
        Some(fragmentation) => {
            let growths = choices(packer, shape, offer, space).map(|devices| {
                fragmentation.growth(offer.kind.class, class, space, shape, devices)
            });
            // Best fit breaks a tie.
            rank.fit =
                u64::from(growths.min().unwrap_or(u32::MAX)) << 32 | rank.fit.min(u32::MAX.into());
        }
        None if packer.rule.packing == Packing::InOrder => {}
        None => {
            rank.opens_a_gpu =
                shape.devices > 0 && accepting(space, shape.share_on(class)).next().is_none()
        }
    }
    rank
}

fn choose_devices(packer: Packer, shape: &Shape, offer: &Offer, space: &Space) -> Devices {
    let class = packer.nodes.class(offer.kind);
    let growth = |devices: &Devices| {
        let fragmentation = packer.rule.fragmentation.as_ref();
        fragmentation.map(|fragmentation| {
            fragmentation.growth(offer.kind.class, class, space, shape, *devices)
        })
    };
    choices(packer, shape, offer, space)
        .min_by_key(growth)
        .unwrap_or_default()
}

/// The sets of devices that are worth comparing, the rule's favourite first.
fn choices(
    packer: Packer,
    shape: &Shape,
    offer: &Offer,
    space: &Space,
) -> impl Iterator<Item = Devices> + use<> {
    if shape.devices == 0 {
        return vec![Devices::default()].into_iter();
    }
    let class = packer.nodes.class(offer.kind);
    let wanted = usize::from(shape.devices);
    // An index that leaving tasks still use would make the task wait for them.
    let leavers = packer
        .leavers_to_avoid(offer.nodes.start)
        .into_iter()
        .flatten();
    let leaving: Devices = leavers
        .flat_map(|leaver| leaver.load.devices.iter())
        .collect();
    let installed = space.unnamed_devices().take_while(|&device| {
        u64::from(device) < class.group.capacity[Slot::GPU] / Resources::WHOLE
    });
    let fresh = installed
        .clone()
        .filter(|&device| !leaving.contains(device))
        .chain(installed.filter(|&device| leaving.contains(device)));
    let fresh = fresh
        .take(wanted.min(space.shareable_gpus() as usize))
        .map(|device| Shared { device, used: 0 });

    let mut usable: Vec<Shared> = accepting(space, shape.share_on(class))
        .copied()
        .chain(fresh)
        .collect();
    match packer.rule.packing {
        Packing::Spread => usable.sort_by_key(|shared| shared.used),
        _ => usable.sort_by_key(|shared| Reverse(shared.used)),
    }
    if wanted > 1 {
        return vec![
            usable
                .iter()
                .take(wanted)
                .map(|shared| shared.device)
                .collect(),
        ]
        .into_iter();
    }
    usable.dedup_by_key(|shared| shared.used);
    usable
        .iter()
        .map(|shared| Devices::default().with(shared.device))
        .collect::<Vec<_>>()
        .into_iter()
}

fn accepting(space: &Space, share: u64) -> impl Iterator<Item = &Shared> {
    space
        .shared
        .iter()
        .filter(move |shared| shared.used + share <= DEVICE)
}

/// What counts against a node, weightiest first.
#[derive(Clone, Copy, Default)]
pub(super) struct Fit {
    /// The [power](crate::state::nodes::Power) of its node, by preference.
    sleep: u8,
    pub(super) opens_a_gpu: bool,
    pub(super) must_wait: bool,
    pub(super) strands_gpus: bool,
    pub(super) fit: u64,
}

impl Fit {
    /// Lower is better. One number compares much faster than a tuple of seven.
    pub(super) fn of(self, offer: &Offer) -> u128 {
        u128::from(offer.distance) << 104
            | u128::from(self.sleep) << 100
            | u128::from(self.opens_a_gpu) << 98
            | u128::from(self.must_wait) << 97
            | u128::from(self.strands_gpus) << 96
            | u128::from(self.fit) << 32
            | u128::from(offer.nodes.start)
    }
}

impl<'a> Packer<'a> {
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
            sleep: if self.rule.is_timeless {
                0
            } else {
                offer.kind.power as u8
            },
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
