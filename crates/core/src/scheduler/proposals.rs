//! Placements that come from outside: from an advisor during a pass, or from the driver between
//! passes.

use ebbtide_energy::{Duration, Time};

use super::allocate::NoPlace;
use super::pass::Pass;
use super::{Decision, Scheduler};
use crate::placement::Supply;
use crate::rental::{self, PlacementAdvisor};
use crate::state::backlog::Ticket;
use crate::state::layout::PoolId;
use crate::{BadProposal, Market, Placement};

impl Scheduler {
    /// For a driver that places jobs itself, in place of passes. If the first job of the first pool
    /// fits, this describes it in `market` and returns true. It may be kept waiting for
    /// `longest_hold` from now.
    pub fn offer(&mut self, now: Time, longest_hold: Duration, market: &mut Market) -> bool {
        self.first_in_turn(now)
            .map(|job| self.describe(now, 0, &job, longest_hold, market))
            .is_some()
    }

    /// Starts the job of the latest [`Scheduler::offer`], with this many tasks on each node.
    pub fn accept(
        &mut self,
        now: Time,
        counts: &[u32],
        decisions: &mut Vec<Decision>,
    ) -> Result<(), BadProposal> {
        let job = self.first_in_turn(now).ok_or(BadProposal::NoJob)?;
        let shape = &self.pools[0].shapes[job.shape];
        let nodes = &self.nodes;
        rental::check(
            counts,
            job.tasks,
            (0..nodes.count()).map(|node| {
                move || shape.room_on(nodes.class_of(node), &nodes.kind_of(node).space)
            }),
        )?;
        self.pools[0].reservation = None;
        let mut pass = self.begin_pass(now, decisions);
        pass.commit(0, &job, rental::allocation(&job, counts));
        pass.settle();
        self.nodes.forget_unused_kinds();
        Ok(())
    }

    fn first_in_turn(&self, now: Time) -> Option<Ticket> {
        let backlog = &self.pools.first()?.backlog;
        backlog
            .next(None)
            .filter(|job| backlog.may_fit(job) && self.view(now, 0).is_for_rent(job))
    }

    fn describe(
        &mut self,
        now: Time,
        pool: PoolId,
        job: &Ticket,
        longest_hold: Duration,
        market: &mut Market,
    ) {
        let id = job.rank.id;
        let hold = &mut self.pools[pool].hold;
        let until = match *hold {
            Some((held, until)) if held == id => until,
            _ => {
                hold.insert((id, (now + longest_hold).min(self.jobs[&id].due)))
                    .1
            }
        };
        let view = self.view(now, pool);
        view.survey(job, Supply::Present, market);
        market.waited = now - self.submitted(job);
        market.may_wait = (until - now).max(Duration::ZERO);
        market.next_end = view
            .pool
            .placed
            .first_key_value()
            .map(|(&(end, _), _)| (end - now).max(Duration::ZERO));
        market.queued = view.pool.backlog.len() - 1;
        market.next = view
            .pool
            .backlog
            .next(Some(job.rank))
            .map(|next| view.bid(&next));
    }
}

impl Pass<'_> {
    /// As [`Pass::start`], for a step that fits and [is for
    /// rent](crate::backfill::View::is_for_rent).
    pub(super) fn start_as_advised(
        &mut self,
        pool: PoolId,
        job: &Ticket,
        advisor: &dyn PlacementAdvisor,
    ) -> Result<Option<Ticket>, NoPlace> {
        let mut market = Market::default();
        self.scheduler
            .describe(self.now, pool, job, advisor.longest_hold(), &mut market);
        let rooms = || market.nodes.iter().map(|node| || node.room);
        let counts = match advisor.advise(&market) {
            None if market.may_wait > Duration::ZERO => {
                self.scheduler.pools[pool].resumes = Some(self.now + market.may_wait);
                return Err(NoPlace);
            }
            Some(counts) if rental::check(&counts, job.tasks, rooms()).is_ok() => counts,
            _ => market.propose(Placement::IlpAware),
        };
        self.start_on(pool, job, rental::allocation(job, &counts))
    }
}
