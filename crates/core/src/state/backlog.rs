//! The jobs of one pool that the gate has let through, and that want a place.
//!
//! Jobs that are alike stand in one lane. Whether a lane may fit is one comparison with a count
//! that is kept up to date, so a pass never walks the whole backlog.

use std::collections::BTreeMap;

use ebbtide_energy::Duration;

use super::lane::{Lane, LaneKey};
use super::ticket::{Rank, Ticket};
use crate::model::allocation::ShapeId;

/// All lanes of one shape.
#[derive(Debug)]
pub(crate) struct Demand {
    pub(crate) shape: ShapeId,
    /// How many tasks of the shape would fit now.
    pub(crate) room: u64,
    /// Narrowest first, and none empty.
    lanes: Vec<Lane>,
}

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    in_order: BTreeMap<Rank, Ticket>,
    /// Sorted by shape, and none without lanes.
    demands: Vec<Demand>,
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

    pub(crate) fn demands(&self) -> &[Demand] {
        &self.demands
    }

    pub(crate) fn demands_mut(&mut self) -> &mut [Demand] {
        &mut self.demands
    }

    /// How many tasks of `shape` would fit now, or 0 if no job of that shape is queued.
    pub(crate) fn room(&self, shape: ShapeId) -> u64 {
        self.find_demand(shape)
            .map_or(0, |index| self.demands[index].room)
    }

    /// Whether the first part of the increment would fit now, which for a plain one is all of it.
    pub(crate) fn may_fit(&self, job: &Ticket) -> bool {
        self.room(job.shape) >= job.tasks.into()
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.demands.iter().flat_map(|demand| &demand.lanes)
    }

    pub(crate) fn firsts_of_lanes(&self) -> impl Iterator<Item = Ticket> {
        self.lanes()
            .filter_map(|lane| lane.next(None, Duration::FOREVER))
    }

    /// The lanes whose jobs [may fit](Backlog::may_fit).
    pub(crate) fn fitting_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.demands.iter().flat_map(|Demand { room, lanes, .. }| {
            lanes
                .iter()
                .take_while(|lane| u64::from(lane.key.tasks) <= *room)
        })
    }

    /// The lane that `job` stands in, or stood in if others still do.
    pub(crate) fn lane_of(&self, job: &Ticket) -> Option<&Lane> {
        let demand = &self.demands[self.find_demand(job.shape).ok()?];
        demand.find_lane(job).ok().map(|lane| &demand.lanes[lane])
    }

    /// `count_room` is called only if no other job of this shape is queued.
    pub(crate) fn insert(&mut self, job: Ticket, count_room: impl FnOnce() -> u64) {
        self.in_order.insert(job.rank, job);
        let demand = self.find_demand(job.shape).unwrap_or_else(|index| {
            self.demands.insert(
                index,
                Demand {
                    shape: job.shape,
                    room: count_room(),
                    lanes: Vec::new(),
                },
            );
            index
        });
        let demand = &mut self.demands[demand];
        let lane = demand.find_lane(&job).unwrap_or_else(|index| {
            demand.lanes.insert(index, Lane::new(LaneKey::of(&job)));
            index
        });
        demand.lanes[lane].insert(job);
    }

    /// `job` must be in the backlog.
    pub(crate) fn remove(&mut self, job: &Ticket) {
        self.in_order.remove(&job.rank);
        let demand_index = self
            .find_demand(job.shape)
            .expect("a queued job has a demand");
        let demand = &mut self.demands[demand_index];
        let lane_index = demand.find_lane(job).expect("a queued job has a lane");
        demand.lanes[lane_index].remove(job);
        if demand.lanes[lane_index].is_empty() {
            demand.lanes.remove(lane_index);
            if demand.lanes.is_empty() {
                self.demands.remove(demand_index);
            }
        }
    }

    /// Whether the lanes hold exactly the queued jobs, each in order and in its own lane.
    pub(crate) fn lanes_are_consistent(&self) -> bool {
        let lanes = self
            .demands
            .iter()
            .flat_map(|demand| demand.lanes.iter().map(|lane| (demand.shape, lane)));
        let sound = |(shape, lane): (ShapeId, &Lane)| {
            let belongs = |job: &Ticket| {
                (job.shape, LaneKey::of(job)) == (shape, lane.key) && self.contains(job)
            };
            lane.jobs().is_sorted_by_key(|job| (job.limit, job.rank)) && lane.jobs().all(belongs)
        };
        lanes.clone().all(sound)
            && lanes.map(|(_, lane)| lane.jobs().count()).sum::<usize>() == self.len()
    }

    fn find_demand(&self, shape: ShapeId) -> Result<usize, usize> {
        self.demands
            .binary_search_by_key(&shape, |demand| demand.shape)
    }
}

impl Demand {
    fn find_lane(&self, job: &Ticket) -> Result<usize, usize> {
        // The number of tasks alone nearly always tells lanes apart.
        let first = self
            .lanes
            .partition_point(|lane| lane.key.tasks < job.tasks);
        let key = LaneKey::of(job);
        match self.lanes.get(first) {
            Some(lane) if lane.key == key => Ok(first),
            Some(lane) if lane.key.tasks == job.tasks => {
                self.lanes.binary_search_by_key(&key, |lane| lane.key)
            }
            _ => Err(first),
        }
    }
}
