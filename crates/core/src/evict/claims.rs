//! Which waiting jobs may make room, and what follows when one does.

use ebbtide_energy::{Duration, Time};

use super::claimant::Search;
use super::stage::EvictStage;
use crate::order::{OrderStage, Turns};
use crate::place::{NoPlace, Starter};
use crate::state::queues::Tree;
use crate::state::ticket::Ticket;
use crate::{Eviction, Regime, Resources};

/// The claims of one pool's jobs to one kind of eviction.
pub(super) struct Claims<'a> {
    pub(super) starter: Starter<'a>,
    pub(super) order: &'a mut OrderStage,
    pub(super) stage: &'a mut EvictStage,
    pub(super) action: Eviction,
}

impl Claims<'_> {
    /// Lets each waiting job try in its turn, and says whether any made room.
    pub(super) fn hear_all(&mut self) -> bool {
        let view = self.starter.view();
        if view.pool.evictable.is_empty() {
            return false;
        }
        let starved = self.order.starved_job(view.state, self.starter.pool);
        // Dealing out turns costs far more than finding that nobody may claim.
        let mut turns = match starved {
            Some(starved) => self.order.turns(&view, [starved].into_iter()),
            None if view
                .pool
                .backlog
                .firsts_of_lanes()
                .any(|job| self.may_claim(&job)) =>
            {
                self.order.turns_of_all(&view)
            }
            None => return false,
        };
        let mut made_room = false;
        // The jobs behind one that fails ask the same with no better right, so its lane ends there.
        while let Some((job, _)) = turns.next(&self.starter.view()) {
            if self.may_claim(&job)
                && let Ok(next_increment) = self.claim(&job, &mut turns)
            {
                made_room = true;
                turns.come_back(next_increment);
                turns.continue_lane(&self.starter.view(), &job, Duration::FOREVER);
            }
        }
        made_room
    }

    fn may_claim(&self, job: &Ticket) -> bool {
        let view = self.starter.view();
        let Some(tree) = view.tree() else {
            return false;
        };
        let policy = || view.state.policy_of(&view.state.jobs()[&job.rank.id]);
        let has_grounds = match self.action {
            Eviction::Consolidation => self.may_move_for(job) && self.may_consolidate(tree, job),
            Eviction::Reclaim => tree.may_reclaim(&view.pool.claim(job)),
            Eviction::Preemption | Eviction::Stale => {
                let of_own_queue = view.pool.evictable.get(&job.queue);
                let last = of_own_queue.and_then(|ranks| ranks.last());
                policy().preempts != 0
                    || last.is_some_and(|&last| tree.outranks(job, job.queue, last))
            }
        };
        has_grounds
            && !policy().never_evicts
            && !self.stage.attempts.is_barred(job.rank.id)
            && !tree.exceeds_quota(&view.pool.claim(job))
            && !view.state.is_at_a_limit(job)
    }

    fn may_consolidate(&self, tree: &Tree, job: &Ticket) -> bool {
        let view = self.starter.view();
        let claim = &view.pool.claim(job);
        let nodes = view.nodes;
        let kinds = nodes.kinds_in_pool_of(view.pool.shapes[job.shape].partition);
        let free = kinds.map(|(kind, members)| {
            let each = nodes
                .layout
                .charge_on(nodes.class(kind), &kind.space.total());
            each.times(members.count())
        });
        job.preemptible
            && tree.rules.regime == Regime::Quotas
            && tree.breach(&tree.holdings, claim).is_none()
            && free.sum::<Resources>().covers(&claim.charge)
    }

    /// A moved job takes free room.
    fn may_move_for(&self, job: &Ticket) -> bool {
        self.stage.may_move_jobs && self.has_the_free_room(job)
    }

    /// While a job is blocked, only that one has.
    fn has_the_free_room(&self, job: &Ticket) -> bool {
        let blocked = self.order.blocked(self.starter.pool);
        blocked.is_none_or(|blocked| blocked == job.rank.id)
    }

    /// If the increment gets a place, returns the job's next.
    fn claim(&mut self, job: &Ticket, turns: &mut Turns) -> Result<Option<Ticket>, NoPlace> {
        if self.starter.view().has_place_within_caps(job) {
            // Earlier evictions have left room, or else the job waits behind a blocked one.
            return match self.stage.is_greedy && self.has_the_free_room(job) {
                true => self.order.start(&mut self.starter, job),
                false => Err(NoPlace),
            };
        }
        let claimant = job.rank.id;
        let may_move = self.may_move_for(job);
        let state = &mut *self.starter.state;
        let now = state.now();
        let mut more_victims_at = Time::NEVER;
        let outcome = state.rearrange(self.starter.pool, |mut bench| {
            let search = Search {
                now,
                pool: bench.pool,
                jobs: bench.jobs,
                policies: bench.policies,
                tree: bench.tree,
                rule: self.starter.place.rule(),
                claimant: *job,
                action: self.action,
                may_move,
                limiter: self.starter.power.limiter(),
            };
            search.run(&mut bench, &mut more_victims_at)
        });
        state.review_by(more_victims_at);
        let earlier = self.stage.more_victims_at.remove(&claimant);
        let times = earlier.into_iter().chain([more_victims_at]);
        if let Some(next) = times.filter(|&time| now < time && time < Time::NEVER).min() {
            self.stage.more_victims_at.insert(claimant, next);
        }

        let outcome = outcome.ok_or(NoPlace)?;
        for victim in outcome.victims {
            turns.rank_again(state.jobs()[&victim.job].queue);
            if victim.has_shrunk() {
                self.stage.attempts.note_loss(victim.job);
            }
            if victim.must_go {
                self.stage.displaced.insist(victim.job, &victim.lost);
            }
            state.reassign(victim.job, &victim.lost, &victim.gained);
            self.order.on_moved(state, victim.job);
            self.stage
                .displaced
                .note(victim.job, self.action, Some(claimant));
        }
        self.stage.attempts.note_claim(claimant);
        let next_increment = state.reassign(claimant, &[], &outcome.allocation);
        self.order.on_moved(state, claimant);
        Ok(next_increment)
    }
}
