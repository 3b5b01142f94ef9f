//! How much room each domain of the topology has, and in which order to try them.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Packer, Supply};
use crate::state::gang::{Increment, Part};
use crate::{DomainId, Level, Locality, NodeSet, Resources, Topology};

/// The domains, as the tasks under one scope of an increment see them.
pub(crate) struct Survey<'a> {
    topology: &'a Topology,
    /// For each shape, how many tasks are wanted and how many each domain holds.
    rooms: Vec<(u64, Vec<u64>)>,
    /// All that the tasks take.
    wanted: Resources,
    /// By domain.
    free: Vec<Resources>,
}

impl<'a> Survey<'a> {
    /// Counts only the nodes in `within`.
    pub(crate) fn new(
        packer: Packer<'a>,
        increment: &Increment,
        scope: u16,
        supply: Supply,
        within: DomainId,
    ) -> Survey<'a> {
        let topology = &packer.nodes.layout.topology;
        let domain_count = topology.domain_count().max(1);
        let mut rooms = Vec::new();
        let mut wanted = Resources::default();
        let mut free = vec![Resources::default(); domain_count];
        for (shape, tasks) in increment.shapes_under(scope, packer.shapes) {
            let part = Part {
                group: 0,
                shape,
                tasks: 0,
                scope,
                taken: NodeSet::default(),
            };
            let offers = packer.offers(&part, supply);
            let mut room = vec![0; domain_count];
            for offer in &offers {
                let runs = offer
                    .ranges()
                    .flat_map(|range| topology.runs(within, range));
                for (nodes, leaf) in runs {
                    room[leaf.index()] += u64::from(offer.room) * u64::from(nodes.count());
                    if rooms.is_empty() {
                        free[leaf.index()] =
                            free[leaf.index()] + offer.space().total().times(nodes.count());
                    }
                }
            }
            let class = packer
                .nodes
                .layout
                .classes_of(packer.shapes[shape].partition)
                .next();
            wanted = wanted
                + class
                    .map(|class| packer.shapes[shape].request_on(class).times(tasks as u32))
                    .unwrap_or_default();
            rooms.push((tasks, room));
        }
        for (domain, parent) in topology
            .domains()
            .rev()
            .filter_map(|domain| Some((domain.index(), topology.parent(domain)?.index())))
        {
            rooms
                .iter_mut()
                .for_each(|(_, room)| room[parent] += room[domain]);
            free[parent] = free[parent] + free[domain];
        }
        Survey {
            topology,
            rooms,
            wanted,
            free,
        }
    }

    /// How many of the tasks the domain holds, if no two shapes want the same room.
    pub(crate) fn room(&self, domain: DomainId) -> u64 {
        self.rooms
            .iter()
            .map(|(wanted, room)| room[domain.index()].min(*wanted))
            .sum()
    }

    /// How many tasks of one shape the domain holds. Shapes are in the order of
    /// [`Increment::shapes_under`].
    pub(crate) fn room_for(&self, shape: usize, domain: DomainId) -> u64 {
        self.rooms[shape].1[domain.index()]
    }

    pub(crate) fn tasks(&self) -> u64 {
        self.rooms.iter().map(|(wanted, _)| wanted).sum()
    }

    /// The domains that may hold all the tasks: narrowest first, and then the fullest branch first.
    /// `anchor` is the required domain that the job is already in.
    pub(super) fn candidates(&self, locality: Locality, anchor: Option<DomainId>) -> Vec<DomainId> {
        let levels = locality.required..=locality.preferred.max(locality.required);
        let mut domains: Vec<DomainId> = (self.topology.domains())
            .filter(|&domain| {
                levels.contains(&self.topology.level_of(domain))
                    && self.room(domain) == self.tasks()
            })
            .filter(|&domain| anchor.is_none_or(|anchor| self.topology.contains(anchor, domain)))
            .collect();
        domains.sort_by_cached_key(|&domain| {
            (
                Reverse(self.topology.level_of(domain)),
                self.position(domain),
            )
        });
        domains
    }

    /// The domains of `level` in `within`, in the order in which a gang that spills over fills
    /// them: the roomiest branch first, and within it the roomiest domain.
    pub(super) fn roomiest_first(&self, level: Level, within: DomainId) -> Vec<DomainId> {
        let is_member = |&domain: &DomainId| {
            self.topology.level_of(domain) == Some(level) && self.topology.contains(within, domain)
        };
        let mut domains: Vec<DomainId> = self.topology.domains().filter(is_member).collect();
        domains.sort_by_cached_key(|&domain| Reverse(self.position(domain)));
        domains
    }

    /// Sorts as the tree reads from left to right, with siblings by falling pressure.
    fn position(&self, domain: DomainId) -> SmallVec<[(Reverse<u64>, DomainId); 4]> {
        // The bits of a float that is not negative sort as the float does.
        let key = |domain| (Reverse(self.pressure(domain).to_bits()), domain);
        let mut path: SmallVec<_> = self.topology.path(domain).map(key).collect();
        path.reverse();
        path
    }

    /// The largest share of any free resource that the tasks would take.
    fn pressure(&self, domain: DomainId) -> f64 {
        let share = |slot| self.wanted[slot] as f64 / self.free[domain.index()][slot] as f64;
        self.wanted.slots().map(share).fold(0.0, f64::max)
    }
}
