//! Where a job's tasks run out of room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use smallvec::smallvec;

use crate::place::{Packer, Supply, Survey};
use crate::state::gang::{Increment, Part};
use crate::state::sketch::Sketch;
use crate::{DomainId, Obstacle, Shortfall};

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
            let tasks = packer
                .room(part, Supply::Sketched(&filling.sketch))
                .min(part.tasks.into()) as u32;
            let alone = Increment {
                parts: smallvec![Part {
                    tasks,
                    scope: 0,
                    ..part.clone()
                }],
                ..Increment::default()
            };
            let place = packer
                .place(&alone, Supply::Sketched(&filling.sketch), None)
                .unwrap_or_default();
            assert!(
                filling
                    .sketch
                    .take(packer.nodes, packer.shapes, place.spans()),
                "placement offers only free room"
            );
            filling.room += place.task_count();
            if place.task_count() < part.tasks {
                return Filling {
                    stuck: Some(part),
                    ..filling
                };
            }
        }
        filling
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
            let survey = Survey::new(packer, increment, index, Supply::Present, DomainId::ROOT);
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
            let outside = (0..packer.nodes.count())
                .filter(|&node| topology.leaf(node).is_none())
                .count() as u32;
            if outside > 0 {
                shortfall
                    .obstacles
                    .push((Obstacle::OutsideTopology, outside));
            }
        }
    }
}
