//! The jobs of one pool that the gate has let through, and that want a place.
//!
//! Jobs that are alike stand in one lane. They all fit or all do not, so a pass never walks the
//! whole backlog.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::by_shape::ByShape;
use super::families::Families;
use super::lane::{Lane, LaneKey};
use super::shape::Shapes;
use super::ticket::{Rank, Ticket};
use crate::model::allocation::ShapeId;

/// Above the first number of shapes the backlog keeps its families, until it is down to the second.
const MANY_SHAPES: usize = 64;
const FEW_SHAPES: usize = 24;

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    in_order: BTreeMap<Rank, Ticket>,
    /// Narrowest first. None is empty, and no shape is without any.
    lanes: ByShape<Vec<Lane>>,
    families: Option<Families>,
}

impl Backlog {
    pub(crate) fn len(&self) -> usize {
        self.in_order.len()
    }

    /// The first job, or the first that is ranked after `after`.
    pub(crate) fn next(&self, after: Option<Rank>) -> Option<Ticket> {
        match after {
            None => self.in_order.first_key_value().map(|(_, job)| *job),
            Some(after) => self
                .starting_at(after)
                .find(|job| job.rank != after)
                .copied(),
        }
    }

    /// In order.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Ticket> {
        self.in_order.values()
    }

    /// The jobs ranked `first` or later, in order.
    pub(crate) fn starting_at(&self, first: Rank) -> impl Iterator<Item = &Ticket> {
        self.in_order.range(first..).map(|(_, job)| job)
    }

    pub(crate) fn contains(&self, job: &Ticket) -> bool {
        self.in_order.get(&job.rank) == Some(job)
    }

    /// The shapes in no order, each with its lanes from the narrowest on.
    pub(crate) fn shapes(&self) -> &[(ShapeId, Vec<Lane>)] {
        self.lanes.entries()
    }

    pub(crate) fn has_shape(&self, shape: ShapeId) -> bool {
        self.lanes.get(shape).is_some()
    }

    /// Present while there are many shapes.
    pub(crate) fn families(&self) -> Option<&Families> {
        self.families.as_ref()
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.shapes().iter().flat_map(|(_, lanes)| lanes)
    }

    pub(crate) fn firsts_of_lanes(&self) -> impl Iterator<Item = Ticket> {
        self.lanes().map(|lane| *lane.first())
    }

    /// The lane that `job` stands in, or stood in if others still do.
    pub(crate) fn lane_of(&self, job: &Ticket) -> Option<&Lane> {
        let lanes = self.lanes.get(job.shape)?;
        find_lane(lanes, job).ok().map(|lane| &lanes[lane])
    }

    pub(crate) fn insert(&mut self, job: Ticket, shapes: &Shapes) {
        self.in_order.insert(job.rank, job);
        let lanes = self.lanes.get_or_insert_with(job.shape, Vec::new);
        let lane = find_lane(lanes, &job).unwrap_or_else(|index| {
            lanes.insert(index, Lane::new(LaneKey::of(&job)));
            index
        });
        lanes[lane].insert(job);
        if let Some(families) = &mut self.families {
            families.insert(job, shapes);
        } else if self.shapes().len() > MANY_SHAPES {
            self.families = Some(Families::of(self.jobs(), shapes));
        }
    }

    /// `job` must be in the backlog.
    pub(crate) fn remove(&mut self, job: &Ticket, shapes: &Shapes) {
        self.in_order.remove(&job.rank);
        let lanes = self.lanes.get_or_insert_with(job.shape, Vec::new);
        let lane = find_lane(lanes, job).expect("a queued job has a lane");
        lanes[lane].remove(job);
        if lanes[lane].is_empty() {
            lanes.remove(lane);
        }
        if lanes.is_empty() {
            self.lanes.remove(job.shape);
        }
        if let Some(families) = &mut self.families {
            families.remove(job, shapes);
        }
    }

    /// Not during a visit, which may be going through them.
    pub(super) fn drop_needless_families(&mut self) {
        if self.shapes().len() <= FEW_SHAPES {
            self.families = None;
        }
    }

    /// Whether the lanes hold exactly the queued jobs, each in order and in its own lane.
    pub(crate) fn lanes_are_consistent(&self) -> bool {
        let lanes = self
            .shapes()
            .iter()
            .flat_map(|(shape, lanes)| lanes.iter().map(|lane| (*shape, lane)));
        let sound = |(shape, lane): (ShapeId, &Lane)| {
            let belongs = |job: &Ticket| {
                (job.shape, LaneKey::of(job)) == (shape, lane.key) && self.contains(job)
            };
            lane.jobs().is_sorted_by_key(|job| (job.limit, job.rank)) && lane.jobs().all(belongs)
        };
        lanes.clone().all(sound)
            && lanes.map(|(_, lane)| lane.jobs().count()).sum::<usize>() == self.len()
    }

    /// Whether the families, if they are kept, hold exactly the queued jobs.
    pub(crate) fn families_are_consistent(&self) -> bool {
        self.families.as_ref().is_none_or(|families| {
            let members = families.iter().flat_map(|family| family.jobs());
            members.sorted_unstable().eq(self.jobs())
        })
    }
}

fn find_lane(lanes: &[Lane], job: &Ticket) -> Result<usize, usize> {
    // The number of tasks alone nearly always tells lanes apart.
    let first = lanes.partition_point(|lane| lane.key.tasks < job.tasks);
    let key = LaneKey::of(job);
    match lanes.get(first) {
        Some(lane) if lane.key == key => Ok(first),
        Some(lane) if lane.key.tasks == job.tasks => {
            lanes.binary_search_by_key(&key, |lane| lane.key)
        }
        _ => Err(first),
    }
}
