//! Imagines tasks gone, one after another, and tells cheaply when that could be enough for an increment.

use super::{Packer, Supply, Survey};
use crate::model::allocation::ShapeId;
use crate::state::gang::Increment;
use crate::state::sketch::Sketch;
use crate::state::space::{Load, Space};
use crate::{DomainId, Level, NodeId, Span};

/// Counting more of an increment's shapes would cost more than the placements that it saves.
const MOST_SHAPES_COUNTED: usize = 4;

#[derive(Debug)]
pub(crate) struct Clearing {
    /// The nodes without the tasks that have been cleared away.
    pub(crate) sketch: Sketch,
    wanted: Vec<(ShapeId, u64)>,
    /// Room is counted for each domain of this level or, without one, for the whole pool.
    level: Option<Level>,
    /// By domain, and within that by shape.
    rooms: Vec<u64>,
    domains_with_room: usize,
}

impl Clearing {
    pub(crate) fn new(packer: Packer, increment: &Increment) -> Clearing {
        let mut wanted = increment.shapes_under(0, packer.shapes);
        wanted.truncate(MOST_SHAPES_COUNTED);
        let level = increment
            .scopes
            .first()
            .and_then(|(scope, _)| scope.locality.required);
        let rooms: Vec<u64> = match level {
            None => wanted
                .iter()
                .map(|&(shape, _)| packer.nodes.room(&packer.shapes[shape]))
                .collect(),
            Some(required) => {
                let topology = &packer.nodes.layout.topology;
                let survey = Survey::new(
                    packer,
                    increment,
                    0,
                    Supply::Present,
                    topology.root(required),
                );
                let room = |domain, shape| {
                    if topology.level_of(domain) == level {
                        survey.room_for(shape, domain)
                    } else {
                        0
                    }
                };
                topology
                    .domains()
                    .flat_map(|domain| (0..wanted.len()).map(move |shape| room(domain, shape)))
                    .collect()
            }
        };
        let domains_with_room = rooms
            .chunks(wanted.len())
            .filter(|rooms| is_enough(rooms, &wanted))
            .count();
        Clearing {
            sketch: Sketch::default(),
            wanted,
            level,
            rooms,
            domains_with_room,
        }
    }

    /// For a plain increment, this is whether it fits.
    pub(crate) fn may_fit(&self) -> bool {
        self.domains_with_room > 0
    }

    /// Imagines the tasks gone.
    pub(crate) fn clear(&mut self, packer: Packer, spans: &[Span]) {
        self.change(packer, spans, Space::give_back);
        self.sketch.count_marks(packer.shapes, spans, -1);
    }

    /// Imagines the tasks there. They must fit.
    pub(crate) fn occupy(&mut self, packer: Packer, spans: &[Span]) {
        self.change(packer, spans, |space, load| {
            assert!(space.take(load), "only free room is occupied")
        });
        self.sketch.count_marks(packer.shapes, spans, 1);
    }

    fn change(&mut self, packer: Packer, spans: &[Span], apply: impl Fn(&mut Space, &Load)) {
        for (node, load) in spans
            .iter()
            .flat_map(|span| packer.nodes.loads(packer.shapes, span))
        {
            let class = packer.nodes.class_of(node);
            let shapes = self.wanted.len();
            let domain = self.domain_of(packer, node);
            let space = self.sketch.detach(packer.nodes, node);
            let Some(rooms) = domain.map(|domain| &mut self.rooms[domain * shapes..][..shapes])
            else {
                apply(space, &load);
                continue;
            };
            let room = |shape: ShapeId, space: &Space| {
                u64::from(packer.shapes[shape].room_on(class, space))
            };
            self.domains_with_room -= usize::from(is_enough(rooms, &self.wanted));
            rooms
                .iter_mut()
                .zip(&self.wanted)
                .for_each(|(all, &(shape, _))| *all -= room(shape, space));
            apply(space, &load);
            rooms
                .iter_mut()
                .zip(&self.wanted)
                .for_each(|(all, &(shape, _))| *all += room(shape, space));
            self.domains_with_room += usize::from(is_enough(rooms, &self.wanted));
        }
    }

    fn domain_of(&self, packer: Packer, node: NodeId) -> Option<usize> {
        self.level.map_or(Some(0), |level| {
            packer
                .nodes
                .layout
                .topology
                .domain_of(node, level)
                .map(DomainId::index)
        })
    }

    /// How many tasks of the first shape fit, for an increment without a required level.
    pub(crate) fn room(&self) -> u64 {
        self.rooms[0]
    }
}

fn is_enough(rooms: &[u64], wanted: &[(ShapeId, u64)]) -> bool {
    rooms
        .iter()
        .zip(wanted)
        .all(|(room, (_, tasks))| room >= tasks)
}
