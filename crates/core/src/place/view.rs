//! One pool as the stages see it when they look for room.

use ebbtide_energy::Time;

use super::{Packer, PlaceStage, PlacementRequest, Supply};
use crate::power::{Budget, PowerStage};
use crate::state::State;
use crate::state::lane::Lane;
use crate::state::layout::PoolId;
use crate::state::nodes::Nodes;
use crate::state::pool::Pool;
use crate::state::queues::Tree;
use crate::state::ticket::Ticket;
use crate::{Allocation, Resources};

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) now: Time,
    pub(crate) state: &'a State,
    pub(crate) nodes: &'a Nodes,
    pub(crate) pool: &'a Pool,
    pub(super) place: &'a PlaceStage,
    pub(super) power: &'a PowerStage,
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn new(
        state: &'a State,
        place: &'a PlaceStage,
        power: &'a PowerStage,
        pool: PoolId,
    ) -> View<'a> {
        View {
            now: state.now(),
            state,
            nodes: state.nodes(),
            pool: state.pool(pool),
            place,
            power,
        }
    }

    pub(crate) fn tree(&self) -> Option<&'a Tree> {
        self.state.tree()
    }

    pub(crate) fn packer(&self) -> Packer<'a> {
        Packer {
            nodes: self.nodes,
            shapes: &self.pool.shapes,
            rule: &self.place.rule,
            avoids_leavers: true,
        }
    }

    pub(super) fn budget(&self) -> Option<Budget<'a>> {
        self.power.budget(self.state)
    }

    /// How many tasks like the queued job's first would fit now.
    #[inline]
    pub(crate) fn room_for(&self, job: &Ticket) -> u64 {
        self.pool.room(self.nodes, job.shape)
    }

    /// Whether the first part of the increment would fit now, which for a plain one is all of it.
    #[inline]
    pub(crate) fn may_fit(&self, job: &Ticket) -> bool {
        self.room_for(job) >= job.tasks.into()
    }

    /// The lanes whose jobs may fit.
    pub(crate) fn fitting_lanes(&self) -> impl Iterator<Item = &'a Lane> {
        let View { pool, nodes, .. } = *self;
        pool.backlog
            .shapes()
            .iter()
            .flat_map(move |(shape, lanes)| {
                let room = pool.room(nodes, *shape);
                lanes
                    .iter()
                    .take_while(move |lane| u64::from(lane.key.tasks) <= room)
            })
    }

    pub(crate) fn may_any_job_fit(&self) -> bool {
        match self.pool.backlog.families() {
            Some(families) => families
                .iter()
                .filter_map(|own| own.leanest())
                .any(|job| self.may_fit(job)),
            None => self.fitting_lanes().next().is_some(),
        }
    }

    /// A place for the job's next increment, within the power cap and what its queues' caps leave
    /// of each GPU model.
    pub(crate) fn place(&self, job: &Ticket, supply: Supply) -> Option<Allocation> {
        self.find_room(job, supply)
            .filter(|place| self.can_power(job, place))
    }

    pub(crate) fn can_power(&self, job: &Ticket, place: &Allocation) -> bool {
        self.budget()
            .is_none_or(|budget| budget.admits(&self.pool.shapes, job, place))
            && self
                .power
                .events
                .admit(self.state, &self.pool.shapes, job, place)
    }

    /// As [`View::place`], without regard to power.
    pub(crate) fn find_room(&self, job: &Ticket, supply: Supply) -> Option<Allocation> {
        if let Some(advisor) = &self.place.advisor
            && self.is_for_an_advisor(job)
        {
            let mut request = PlacementRequest::default();
            self.survey(job, supply, &mut request);
            if !request.has_room() {
                return None;
            }
            if let Some(allocation) = request.allocation(job, &advisor.place(&request)) {
                return Some(allocation);
            }
        }
        let increment = self.pool.increment(job);
        self.packer()
            .place(&increment, supply, self.gpu_model_room(job))
    }

    pub(crate) fn gpu_model_room(&self, job: &Ticket) -> Option<Resources> {
        let tree = self.tree()?;
        tree.gpu_model_room(&tree.holdings, job.queue, job.preemptible)
    }

    /// Whether the increment could start now, reservations and power aside.
    pub(crate) fn has_place_within_caps(&self, job: &Ticket) -> bool {
        let is_within = |tree: &Tree| tree.breach(&tree.holdings, &self.pool.claim(job)).is_none();
        self.may_fit(job)
            && self.tree().is_none_or(is_within)
            && self.find_room(job, Supply::Present).is_some()
    }

    /// Whether the increment finds no place only because of a cap on some model of GPU.
    pub(crate) fn is_short_of_a_gpu_model(&self, job: &Ticket) -> bool {
        self.gpu_model_room(job).is_some() && {
            let increment = self.pool.increment(job);
            let uncapped = self.packer().place(&increment, Supply::Present, None);
            uncapped.is_some()
        }
    }

    /// Whether each task that ends makes room for one of this job's, which one on a closed node
    /// does not.
    pub(crate) fn room_is_a_count(&self, job: &Ticket) -> bool {
        self.nodes.closed == 0 && self.pool.shapes.all_interchangeable_with(job.shape)
    }

    /// Whether all tasks are alike, and no node holds two. Then that they need distinct nodes asks
    /// nothing more.
    pub(crate) fn takes_whole_nodes(&self, job: &Ticket) -> bool {
        let shape = &self.pool.shapes[job.shape];
        let mut classes = self.nodes.layout.classes_of(shape.partition);
        self.nodes.closed == 0
            && self.pool.shapes.len() == 1
            && shape.devices == 0
            && classes.all(|class| match class.vacant.free.holds(&shape.amounts) {
                0 => true,
                // An adopted task may run on a node that would not take the next.
                1 => shape.suits(class),
                _ => false,
            })
    }

    /// When a job placed there now would start at the latest.
    pub(crate) fn start_on(&self, allocation: &Allocation) -> Time {
        self.now + self.nodes.boot_wait(allocation.spans()).unwrap_or_default()
    }
}
