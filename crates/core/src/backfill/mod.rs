//! The backfill stage: who may pass a blocked job.

mod conservative;
mod easy;
mod profile;
mod timetable;

pub(crate) use conservative::Plan;
pub(crate) use easy::Reservation;

use ebbtide_energy::{Duration, Time};

use crate::placement::{Placer, Site, Supply};
use crate::power::{Budget, IdleTimers};
use crate::sharing::Tree;
use crate::state::backlog::Ticket;
use crate::state::nodes::Nodes;
use crate::state::pool::Pool;
use crate::{Allocation, Market, Resources, rental};

/// Who may start while an earlier job of the same pool is blocked.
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
pub enum Backfill {
    /// Nobody.
    None,
    /// Any job that fits. A wide job may starve.
    Greedy,
    /// Any job that cannot delay the first blocked job.
    #[default]
    Easy,
    /// Any job that cannot delay any earlier job.
    Conservative,
}

/// What a stage may look at when it proposes a start.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) now: Time,
    pub(crate) nodes: &'a Nodes,
    pub(crate) pool: &'a Pool,
    pub(crate) placer: &'a Placer,
    pub(crate) tree: Option<&'a Tree>,
    pub(crate) idle_timers: Option<&'a IdleTimers>,
    pub(crate) budget: Option<Budget<'a>>,
}

impl<'a> View<'a> {
    pub(crate) fn site(&self) -> Site<'a> {
        Site {
            nodes: self.nodes,
            shapes: &self.pool.shapes,
            placer: self.placer,
            avoids_leavers: true,
        }
    }

    /// A place for the job's next step, within the power cap and what its queues' caps leave of
    /// each GPU model.
    pub(crate) fn place(&self, job: &Ticket, supply: Supply) -> Option<Allocation> {
        self.find_room(job, supply)
            .filter(|place| self.can_power(job, place))
    }

    pub(crate) fn can_power(&self, job: &Ticket, place: &Allocation) -> bool {
        self.budget
            .is_none_or(|budget| budget.admits(&self.pool.shapes, job, place))
    }

    /// The same without regard to power.
    pub(crate) fn find_room(&self, job: &Ticket, supply: Supply) -> Option<Allocation> {
        if let Some(rule) = self.placer.rental
            && self.is_for_rent(job)
        {
            let mut market = Market::default();
            self.survey(job, supply, &mut market);
            return market
                .has_room()
                .then(|| rental::allocation(job, &market.propose(rule)));
        }
        self.site()
            .place(&self.pool.step(job), supply, self.model_allowance(job))
    }

    pub(crate) fn model_allowance(&self, job: &Ticket) -> Option<Resources> {
        self.tree
            .and_then(|tree| tree.model_allowance(&tree.holdings, job.queue, job.preemptible))
    }

    /// Whether the step could start now, reservations and power aside.
    pub(crate) fn has_place_within_caps(&self, job: &Ticket) -> bool {
        self.pool.backlog.may_fit(job)
            && self
                .tree
                .is_none_or(|tree| tree.breach(&tree.holdings, &self.pool.claim(job)).is_none())
            && self.find_room(job, Supply::Present).is_some()
    }

    /// Whether each task that ends makes room for one of this job's, which one on a closed node
    /// does not.
    fn room_is_a_count(&self, job: &Ticket) -> bool {
        self.nodes.closed == 0 && self.pool.shapes.all_interchangeable_with(job.shape)
    }

    /// When a job placed there now would start at the latest.
    fn start_on(&self, allocation: &Allocation) -> Time {
        self.now + self.nodes.boot_wait(allocation.spans()).unwrap_or_default()
    }
}

/// Protects the blocked jobs of one pool from those that want to pass them, for one pass.
pub(crate) trait Guard {
    /// A job of this many tasks with a longer limit need not ask.
    fn longest_limit(&self, _tasks: u32) -> Duration {
        Duration::FOREVER
    }

    /// As [`Guard::longest_limit`], for the lane of a job that was just refused.
    fn longest_limit_after_refusing(&self, job: &Ticket) -> Duration {
        job.limit - Duration::MILLISECOND
    }

    /// A place for `job` that harms no one, if there is one. Jobs ask in their turn, and the guard
    /// takes it that a job with a place starts.
    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation>;

    /// `job` has had its turn and stays waiting. Returns whether the guard must hear of the jobs
    /// behind it in its lane too, even if they cannot start.
    fn pass_over(&mut self, _job: &Ticket) -> bool {
        false
    }
}

/// Protects no one.
pub(crate) struct Unguarded;

impl Guard for Unguarded {
    fn longest_limit_after_refusing(&self, _job: &Ticket) -> Duration {
        Duration::ZERO
    }

    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        view.place(job, Supply::Present)
    }
}
