//! Gives the jobs of one pool their places, when the other stages say that they may have them.

use ebbtide_energy::{Duration, Time};

use super::{BadProposal, PlaceStage, PlacementAdvisor, PlacementRequest, Supply, View, advised};
use crate::Allocation;
use crate::power::PowerStage;
use crate::state::State;
use crate::state::layout::PoolId;
use crate::state::ticket::Ticket;

pub(crate) struct Starter<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) place: &'a mut PlaceStage,
    pub(crate) power: &'a mut PowerStage,
    pub(crate) pool: PoolId,
}

/// An increment does not fit.
pub(crate) struct NoPlace;

impl PlaceStage {
    /// Begins a pass's visit to the pool, in which nothing is kept from the last.
    pub(crate) fn visit<'a>(
        &'a mut self,
        pool: PoolId,
        state: &'a mut State,
        power: &'a mut PowerStage,
    ) -> Starter<'a> {
        self.waits[pool].ends = None;
        power.begin_visit(pool, state);
        Starter {
            state,
            place: self,
            power,
            pool,
        }
    }
}

impl Starter<'_> {
    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View::new(self.state, self.place, self.power, self.pool)
    }

    /// Places the increment without regard to blocked jobs, and returns the job's next.
    pub(crate) fn start(&mut self, job: &Ticket) -> Result<Option<Ticket>, NoPlace> {
        let view = self.view();
        if !view.may_fit(job) {
            return Err(NoPlace);
        }
        let place = match &self.place.advisor {
            Some(advisor) if view.is_for_an_advisor(job) => self.consult(&*advisor.clone(), job),
            _ => view.find_room(job, Supply::Present),
        };
        let place = place.ok_or(NoPlace)?;
        if !self.view().can_power(job, &place) {
            self.power.earmark(self.state, self.pool, job, &place);
            return Err(NoPlace);
        }
        Ok(self.commit(job, &place))
    }

    /// Gives the increment a place that is free, and returns the job's next.
    pub(crate) fn commit(&mut self, job: &Ticket, place: &Allocation) -> Option<Ticket> {
        self.state.place(self.pool, job.rank.id, place)
    }

    /// The pool's first job, if it fits and an advisor could place it.
    pub(crate) fn first_for_an_advisor(&self) -> Option<Ticket> {
        let backlog = &self.state.pools().get(self.pool)?.backlog;
        let job = backlog.next(None)?;
        (self.view().may_fit(&job) && self.view().is_for_an_advisor(&job)).then_some(job)
    }

    /// Starts that job with this many tasks on each node.
    pub(crate) fn accept(&mut self, job: &Ticket, counts: &[u32]) -> Result<(), BadProposal> {
        let nodes = self.state.nodes();
        let shape = &self.state.pool(self.pool).shapes[job.shape];
        let room = |node| shape.room_on(nodes.class_of(node), &nodes.kind_of(node).space);
        advised::check(counts, job.tasks, nodes.count(), room)?;
        self.commit(job, &advised::allocation(job, counts));
        Ok(())
    }

    /// Fills in all of the request. The job may be kept waiting for `longest_hold` from when it
    /// was first described.
    pub(crate) fn describe(
        &mut self,
        job: &Ticket,
        longest_hold: Duration,
        request: &mut PlacementRequest,
    ) {
        let now = self.state.now();
        let record = &self.state.jobs()[&job.rank.id];
        let offered = &mut self.place.waits[self.pool].offered;
        let until = match *offered {
            Some((id, until)) if id == record.id => until,
            _ => {
                let due = record.max_delay.map(|delay| record.submitted + delay);
                (now + longest_hold).min(due.unwrap_or(Time::NEVER))
            }
        };
        *offered = Some((record.id, until));

        let view = self.view();
        let first_end = view.pool.placed.keys().next();
        let next = view.pool.backlog.next(Some(job.rank));
        view.survey(job, Supply::Present, request);
        request.waited = now - record.submitted;
        request.may_wait = (until - now).max(Duration::ZERO);
        request.next_end = first_end.map(|&(end, _)| (end - now).max(Duration::ZERO));
        request.queued = view.pool.backlog.len() - 1;
        request.next = next.map(|next| view.bid(&next));
    }

    /// `None` if the advisor would rather wait, and still may.
    fn consult(&mut self, advisor: &dyn PlacementAdvisor, job: &Ticket) -> Option<Allocation> {
        let mut request = PlacementRequest::default();
        self.describe(job, advisor.longest_hold(), &mut request);
        let advice = advisor.advise(&request);
        if advice.is_none() && request.may_wait > Duration::ZERO {
            self.place.waits[self.pool].ends = Some(self.state.now() + request.may_wait);
            return None;
        }
        let advised = advice.and_then(|counts| request.allocation(job, &counts));
        advised.or_else(|| self.view().find_room(job, Supply::Present))
    }
}
