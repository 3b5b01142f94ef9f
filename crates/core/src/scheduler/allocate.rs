//! Gives out free room: in turn until a job is blocked, and then to those that backfill lets pass.

use ebbtide_energy::Duration;

use super::pass::Pass;
use super::seniority::Leave;
use super::turns::Turns;
use crate::backfill::{Guard, Plan, Reservation, Unguarded};
use crate::placement::Supply;
use crate::state::backlog::Ticket;
use crate::state::layout::PoolId;
use crate::{Allocation, Backfill};

impl Pass<'_> {
    pub(super) fn allocate(&mut self, pool: PoolId) {
        let backfill = self.scheduler.config.backfill;
        self.scheduler.pools[pool].resumes = None;
        if let Some(limiter) = &mut self.scheduler.limiter {
            limiter.earmark.take_if(|earmark| earmark.pool == pool);
        }
        let blocked = match (&self.scheduler.tree, backfill) {
            (None, _) if !self.scheduler.allowances.matter() => self.start_by_rank(pool),
            (Some(_), Backfill::Greedy) => None,
            (Some(tree), _) if tree.gives_turns => self.start_by_share(pool),
            _ => self.start_in_turn(pool, |_, _| true),
        };
        self.scheduler.pools[pool].blocked = blocked.map(|job| job.rank.id);
        let own = &self.scheduler.pools[pool];
        // Nobody passes a job that waits by choice.
        if own.resumes.is_some() || own.backlog.fitting_lanes().next().is_none() {
            return;
        }
        match (backfill, blocked) {
            (Backfill::Greedy, _) => self.let_jobs_pass(pool, None, &mut Unguarded),
            (Backfill::None, _) | (_, None) => {}
            (Backfill::Conservative, Some(blocked)) => {
                self.let_jobs_pass(
                    pool,
                    Some(blocked),
                    &mut Plan::new(&self.view(pool), &blocked),
                );
            }
            (Backfill::Easy, Some(blocked)) => {
                let kept = self.scheduler.pools[pool].reservation.take();
                let mut reservation = Reservation::for_job(&self.view(pool), blocked, kept);
                self.let_jobs_pass(pool, Some(blocked), &mut reservation);
                self.scheduler.pools[pool].reservation = Some(reservation);
            }
        }
    }

    /// Starts jobs in rank order, and returns the first that is blocked. A step that a job can run
    /// without never blocks.
    fn start_by_rank(&mut self, pool: PoolId) -> Option<Ticket> {
        let mut passed = None;
        loop {
            let job = self.scheduler.pools[pool].backlog.next(passed)?;
            if self.start(pool, &job).is_err() {
                if job.is_essential() {
                    return Some(job);
                }
                passed = Some(job.rank);
            }
        }
    }

    /// The same by fair share, in which the job that was blocked first keeps its turn.
    fn start_by_share(&mut self, pool: PoolId) -> Option<Ticket> {
        loop {
            let senior = self.senior_of(pool);
            if let Some((senior, ticket)) = senior {
                let overtakes =
                    |pass: &Pass, job: &Ticket| pass.scheduler.overtakes(pass.now, job, senior);
                if let Some(blocked) = self.start_in_turn(pool, overtakes) {
                    return Some(blocked);
                }
                if self.ask_queues(pool, &ticket) == Leave::Granted
                    && self.start(pool, &ticket).is_err()
                {
                    return Some(ticket);
                }
            }
            let blocked = self.start_in_turn(pool, |_, _| true);
            self.appoint_senior(pool, blocked);
            // A new senior is overtaken by the same jobs now as in any later pass.
            if blocked.is_none() || blocked == senior.map(|(_, ticket)| ticket) {
                return blocked;
            }
        }
    }

    fn start_in_turn(
        &mut self,
        pool: PoolId,
        takes_part: impl Fn(&Pass, &Ticket) -> bool,
    ) -> Option<Ticket> {
        let firsts = self
            .view(pool)
            .pool
            .backlog
            .lanes()
            .filter_map(|lane| lane.next(None, Duration::FOREVER));
        let mut turns = Turns::new(&self.view(pool), firsts.filter(|job| takes_part(self, job)));
        loop {
            let (job, mut longest) = turns.next(&self.view(pool))?;
            if !takes_part(self, &job) {
                continue;
            }
            match self.ask_queues(pool, &job) {
                Leave::Capped => continue,
                Leave::TooLong => longest = job.limit - Duration::MILLISECOND,
                Leave::Granted => match self.start(pool, &job) {
                    Ok(next_step) => turns.come_back(next_step),
                    Err(NoPlace) if job.is_essential() && !self.is_short_of_a_model(pool, &job) => {
                        return Some(job);
                    }
                    Err(NoPlace) => continue,
                },
            }
            turns.continue_lane(&self.view(pool), &job, longest);
        }
    }

    /// Places the step without regard to reservations, and returns the job's next.
    pub(super) fn start(&mut self, pool: PoolId, job: &Ticket) -> Result<Option<Ticket>, NoPlace> {
        let view = self.view(pool);
        if let Some(advisor) = &self.scheduler.config.placement_advisor
            && view.pool.backlog.may_fit(job)
            && view.is_for_rent(job)
        {
            return self.start_as_advised(pool, job, &*advisor.clone());
        }
        let allocation = view
            .pool
            .backlog
            .may_fit(job)
            .then(|| view.find_room(job, Supply::Present))
            .flatten()
            .ok_or(NoPlace)?;
        self.start_on(pool, job, allocation)
    }

    /// The same in this place. If the power cap forbids that, it keeps watts for the job, unless it
    /// does for another.
    pub(super) fn start_on(
        &mut self,
        pool: PoolId,
        job: &Ticket,
        place: Allocation,
    ) -> Result<Option<Ticket>, NoPlace> {
        let view = self.view(pool);
        if let Some(budget) = view.budget
            && !view.can_power(job, &place)
        {
            if budget.limiter.earmark.is_none() && job.is_essential() {
                let earmark = budget.earmark(pool, job, &place);
                self.scheduler
                    .limiter
                    .iter_mut()
                    .for_each(|limiter| limiter.earmark = earmark.clone());
            }
            return Err(NoPlace);
        }
        self.scheduler.pools[pool].reservation = None;
        Ok(self.commit(pool, job, place))
    }

    /// Offers `guard` each job that has a chance, in its turn, and starts those that it admits.
    fn let_jobs_pass(&mut self, pool: PoolId, blocked: Option<Ticket>, guard: &mut impl Guard) {
        let view = self.view(pool);
        let mut turns = match view.tree {
            // A queue is judged by its first job, even if that one cannot start.
            Some(_) => Turns::of_all(&view),
            None => {
                let lanes = view.pool.backlog.fitting_lanes();
                Turns::new(
                    &view,
                    lanes.filter_map(|lane| lane.next(None, guard.longest_limit(lane.key.tasks))),
                )
            }
        };
        while let Some((job, mut longest)) = turns.next(&self.view(pool)) {
            let leave = self.ask_queues(pool, &job);
            let view = self.view(pool);
            let has_a_chance =
                leave == Leave::Granted && view.pool.backlog.may_fit(&job) && Some(job) != blocked;
            if has_a_chance
                && job.limit <= guard.longest_limit(job.tasks)
                && let Some(allocation) = guard.admit(&view, &job)
            {
                turns.come_back(self.commit(pool, &job, allocation));
            } else if leave == Leave::TooLong {
                longest = job.limit - Duration::MILLISECOND;
            } else if leave == Leave::Granted
                && (Some(job) == blocked && view.tree.is_some() || guard.pass_over(&job))
            {
                // The jobs behind it need their turn, to get a reservation.
            } else if has_a_chance {
                longest = guard.longest_limit_after_refusing(&job);
            } else {
                continue;
            }
            turns.continue_lane(
                &self.view(pool),
                &job,
                longest.min(guard.longest_limit(job.tasks)),
            );
        }
    }
}

/// A step does not fit.
pub(super) struct NoPlace;
