//! The evict stage: who makes room. Consolidation, reclaim and preemption share one search.
//!
//! Victims are drawn in order and imagined gone, which costs a few additions each. Only when the
//! counts say that the claimant could fit is it placed, and only the victims in its way then leave.
//! So a search takes time in proportion to its victims, not to their product with the claimant's
//! tasks.

mod attempt;
mod search;
mod trial;
mod victims;

use std::mem;

use ebbtide_energy::{Duration, Time};

use super::pass::{Displacement, Pass};
use super::turns::Turns;
use super::{Eviction, Scheduler};
use crate::state::backlog::Ticket;
use crate::state::gang::Standing;
use crate::state::layout::PoolId;
use crate::{Backfill, Regime, Resources};
use search::Search;

pub(super) use attempt::Attempt;

impl Pass<'_> {
    /// Lets each waiting job in its turn try to make room by `action`, and says whether any did.
    fn make_room(&mut self, pool: PoolId, action: Eviction) -> bool {
        let view = self.view(pool);
        if view.pool.backlog.len() == 0 || view.pool.evictable.is_empty() {
            return false;
        }
        let mut turns = Turns::of_all(&view);
        let mut made_room = false;
        let firsts = if self.has_starved_senior(pool) {
            self.senior_of(pool).map(|(_, ticket)| ticket)
        } else {
            None
        };
        if let Some(starved) = firsts {
            turns = Turns::new(&view, [starved].into_iter());
        }
        // The jobs behind one that fails ask the same with no better right, so its lane ends there.
        while let Some((job, _)) = turns.next(&self.view(pool)) {
            if !self.may_claim(pool, &job, action) {
                continue;
            }
            let Some(next_step) = self.claim(pool, &job, action, &mut turns) else {
                continue;
            };
            made_room = true;
            turns.come_back(next_step);
            turns.continue_lane(&self.view(pool), &job, Duration::FOREVER);
        }
        made_room
    }

    fn has_starved_senior(&self, pool: PoolId) -> bool {
        self.senior_of(pool)
            .is_some_and(|(senior, _)| self.scheduler.is_starved(self.now, senior))
    }

    fn may_claim(&self, pool: PoolId, job: &Ticket, action: Eviction) -> bool {
        let view = self.view(pool);
        let (Some(tree), claim) = (view.tree, view.pool.claim(job)) else {
            return false;
        };
        let Scheduler {
            allowances, jobs, ..
        } = &*self.scheduler;
        let terms = &allowances.terms[jobs[&job.rank.id].terms];
        if terms.never_evicts
            || self
                .attempt
                .as_ref()
                .is_some_and(|attempt| attempt.is_barred(job.rank.id))
            || tree.exceeds_quota(&claim)
            || self.scheduler.lacks_an_allowance(job)
        {
            return false;
        }
        match action {
            Eviction::Consolidation => {
                let kinds = view
                    .nodes
                    .kinds_in_pool_of(view.pool.shapes[job.shape].partition);
                let free = kinds.map(|(kind, nodes)| {
                    view.nodes
                        .layout
                        .charge_on(view.nodes.class(kind), &kind.space.total())
                        .times(nodes.count())
                });
                job.preemptible
                    && tree.rules.regime == Regime::Quotas
                    && self.may_move_for(pool, job)
                    && tree.breach(&tree.holdings, &claim).is_none()
                    && free.sum::<Resources>().covers(&claim.charge)
            }
            Eviction::Reclaim => tree.may_reclaim(&claim),
            _ => {
                let last = view
                    .pool
                    .evictable
                    .get(&job.queue)
                    .and_then(|ranks| ranks.last());
                last.is_some_and(|&last| tree.outranks(job, job.queue, last)) || terms.preempts != 0
            }
        }
    }

    /// A moved job takes free room, which under a reservation only its holder may give away. A move
    /// knows nothing of bookings.
    fn may_move_for(&self, pool: PoolId, job: &Ticket) -> bool {
        self.scheduler.bookings.is_empty()
            && self.scheduler.pools[pool]
                .blocked
                .is_none_or(|holder| holder == job.rank.id)
    }

    /// If the step gets a place, returns the job's next.
    fn claim(
        &mut self,
        pool: PoolId,
        job: &Ticket,
        action: Eviction,
        turns: &mut Turns,
    ) -> Option<Option<Ticket>> {
        if self.view(pool).has_place_within_caps(job) {
            // Earlier evictions have left room, or else the job waits for a reservation and not for
            // room.
            return (self.scheduler.config.backfill == Backfill::Greedy)
                .then(|| self.start(pool, job).ok())?;
        }
        let may_move = self.may_move_for(pool, job);
        let Scheduler {
            nodes,
            changes,
            pools,
            jobs,
            tree,
            placer,
            alarm,
            limiter,
            allowances,
            ..
        } = self.scheduler;
        let tree = tree.as_ref()?;
        let claimant = *job;
        let search = Search {
            now: self.now,
            pool: &pools[pool],
            jobs,
            terms: &allowances.terms,
            tree,
            placer,
            claimant,
            action,
            may_move,
            limiter: limiter.as_ref(),
        };
        let mut more_victims_at = Time::NEVER;
        let outcome = search.run(nodes, changes, &mut more_victims_at);
        *alarm = more_victims_at.min(*alarm);
        if let Some(account) = jobs
            .get_mut(&job.rank.id)
            .and_then(|record| record.account.as_mut())
        {
            let known = account.more_victims_at.into_iter().chain([more_victims_at]);
            account.more_victims_at = known
                .filter(|&time| self.now < time && time < Time::NEVER)
                .min();
        }
        let outcome = outcome?;

        self.follow_nodes(pool);
        self.scheduler.start_idle_timers(self.now);
        self.scheduler.pools[pool].reservation = None;
        for victim in outcome.victims {
            turns.rank_again(self.scheduler.jobs[&victim.job].queue);
            self.reassign(victim.job, &victim.lost, &victim.gained);
            // A move does not explain the tasks that the job has lost before.
            if action != Eviction::Consolidation || !self.displaced.contains_key(&victim.job) {
                self.displaced.insert(
                    victim.job,
                    Displacement {
                        cause: action,
                        by: Some(job.rank.id),
                    },
                );
            }
        }
        self.attempt
            .iter_mut()
            .for_each(|attempt| attempt.note_claim(job.rank.id));
        Some(self.reassign(job.rank.id, &[], &outcome.allocation))
    }

    /// Evicts the gangs that have been below their minimum for too long, and says whether there
    /// were any.
    pub(super) fn evict_stale_gangs(&mut self) -> bool {
        let mut evicted = false;
        for (due, id) in mem::take(&mut self.scheduler.stale) {
            let Scheduler { jobs, stale, .. } = self.scheduler;
            let Some(record) = jobs.get(&id).filter(|record| !record.placed.is_empty()) else {
                continue;
            };
            match record.gang.standing() {
                Standing::Below if due > self.now => stale.push((due, id)),
                Standing::Below => {
                    self.take_place_from(id);
                    self.displaced.insert(
                        id,
                        Displacement {
                            cause: Eviction::Stale,
                            by: None,
                        },
                    );
                    evicted = true;
                }
                _ => {}
            }
        }
        evicted
    }
}
