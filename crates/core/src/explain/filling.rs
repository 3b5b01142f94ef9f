//! Where a job's tasks run out of room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use smallvec::smallvec;

use crate::place::{Packer, Supply, Survey};
use crate::state::gang::{Increment, Part};
use crate::state::sketch::Sketch;
use crate::{Obstacle, Shortfall, Tie};

/// An increment placed part by part for as long as there is room, topology aside.
pub(super) struct Filling<'a> {
    pub(super) room: u32,
    /// The first part with a task that finds no node.
    pub(super) stuck: Option<&'a Part>,
    pub(super) sketch: Sketch,
}

impl Filling<'_> {
    pub(super) fn of<'a>(packer: Packer, increment: &'a Increment) -> Filling<'a> {
        let mut filling = Filling {
            room: 0,
            stuck: None,
            sketch: Sketch::default(),
        };
        for part in &increment.parts {
            let before = filling.room;
            if packer.shapes[part.shape].binding_ties().is_some() {
                while filling.room - before < part.tasks && filling.add(packer, part, 1) {}
            } else {
                let room = packer.room(part, Supply::Sketched(&filling.sketch));
                filling.add(packer, part, room.min(part.tasks.into()) as u32);
            }
            if filling.room - before < part.tasks {
                return Filling {
                    stuck: Some(part),
                    ..filling
                };
            }
        }
        filling
    }

    /// Returns whether they fit.
    fn add(&mut self, packer: Packer, part: &Part, tasks: u32) -> bool {
        let alone = Increment {
            parts: smallvec![Part {
                tasks,
                scope: 0,
                ..part.clone()
            }],
            ..Increment::default()
        };
        let Some(place) = packer.place(&alone, Supply::Sketched(&self.sketch), None) else {
            return false;
        };
        assert!(
            self.sketch.take(packer.nodes, packer.shapes, place.spans()),
            "placement offers only free room"
        );
        self.room += place.task_count();
        true
    }
}

/// On how many nodes each obstacle stands, most first. It visits kinds of node, and the sketched
/// nodes.
pub(super) fn tally(packer: Packer, part: &Part, sketch: &Sketch) -> Vec<(Obstacle, u32)> {
    let nodes = packer.nodes;
    let shape = &packer.shapes[part.shape];
    let mut counts = BTreeMap::<Obstacle, i64>::new();
    let present = nodes
        .census()
        .map(|(kind, count)| (kind, &kind.space, i64::from(count)));
    let changes = sketch.iter().flat_map(|(node, space)| {
        let kind = nodes.kind_of(node);
        [(kind, &kind.space, -1), (kind, space, 1)]
    });
    for (kind, space, count) in present
        .chain(changes)
        .filter(|(kind, ..)| nodes.class(kind).partitions.contains(&shape.partition))
    {
        shape
            .obstacles(nodes.class(kind), space)
            .into_iter()
            .for_each(|obstacle| *counts.entry(obstacle).or_default() += count);
    }
    *counts.entry(Obstacle::Selector).or_default() += i64::from(shape.excluded().count());
    if let Some(ties) = shape.binding_ties() {
        let obstacle = |tie: &Tie| match tie {
            Tie::Apart(..) => Obstacle::TooNear,
            Tie::Together(..) => Obstacle::TooFar,
            Tie::Spread { .. } => Obstacle::Skewed,
            Tie::AtMost(..) => Obstacle::TooManyMarks,
        };
        for (obstacle, alike) in ties.required.iter().into_group_map_by(|tie| obstacle(tie)) {
            let mut allowed = vec![true; nodes.count() as usize];
            for tie in alike {
                nodes
                    .neighbours(&sketch.marks)
                    .narrow(tie, &ties.marks, &mut allowed);
            }
            let refused = (0..)
                .zip(allowed)
                .filter(|&(node, is_allowed)| !is_allowed && !part.taken.contains(node));
            counts.insert(obstacle, refused.count() as i64);
        }
    }
    let counts = counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(obstacle, count)| (obstacle, count as u32));
    counts.sorted_by_key(|&(_, count)| Reverse(count)).collect()
}

/// For an increment that no domain holds.
pub(super) fn describe_topology(packer: Packer, increment: &Increment, shortfall: &mut Shortfall) {
    let topology = &packer.nodes.layout.topology;
    let surveys = (0..)
        .zip(&increment.scopes)
        .filter_map(|(index, (scope, anchor))| {
            let level = scope.locality.required?;
            let survey = Survey::new(
                packer,
                increment,
                index,
                Supply::Present,
                topology.root(level),
            );
            let domains = topology.domains().filter(|&domain| {
                topology.level_of(domain) == Some(level) && anchor.is_none_or(|own| own == domain)
            });
            let rooms: Vec<_> = domains
                .map(|domain| (domain, survey.room(domain) as u32))
                .sorted_by_key(|&(_, room)| Reverse(room))
                .collect();
            Some((level, index.checked_sub(1), survey.tasks() as u32, rooms))
        });
    // A scope that no domain holds says more than one that fails only together with others.
    match surveys
        .filter(|&(_, _, tasks, _)| tasks > 0)
        .min_by_key(|(_, _, tasks, rooms)| rooms.first().is_some_and(|(_, room)| room >= tasks))
    {
        Some((level, subgroup, tasks, rooms)) => {
            shortfall.required = Some((level, subgroup));
            shortfall.domains = (tasks, rooms);
        }
        None => {
            let localities = increment.scopes.iter().map(|(scope, _)| scope.locality);
            let levels = localities.filter_map(|own| own.required.or(own.preferred));
            let outside = (0..packer.nodes.count())
                .filter(|&node| {
                    levels
                        .clone()
                        .any(|level| topology.domain_of(node, level).is_none())
                })
                .count() as u32;
            if outside > 0 {
                shortfall
                    .obstacles
                    .push((Obstacle::OutsideTopology, outside));
            }
        }
    }
}
