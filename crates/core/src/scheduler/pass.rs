//! One pass, stage by stage: gate, order, place, backfill, evict, power.

use std::mem;

use ebbtide_energy::Time;
use rustc_hash::FxHashMap;

use super::evict::Attempt;
use super::seniority::Headroom;
use super::{Decision, Eviction, Scheduler};
use crate::backfill::View;
use crate::planner::Verdict;
use crate::state::backlog::Ticket;
use crate::state::layout::PoolId;
use crate::state::nodes::Power;
use crate::state::transaction::Transaction;
use crate::{Allocation, JobId, QueueId, Span};

impl Scheduler {
    /// Decides what to do at `now`, and appends that to `decisions`.
    pub fn pass(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.advance(now);
        self.last_pass = now;
        self.review_bookings(now);
        self.refresh_scores(now);
        self.placer.begin_pass();
        let mut pass = self.begin_pass(now, decisions);
        pass.start_ready_jobs();
        pass.gate();
        pass.govern();
        // What an eviction frees beyond need is given out at once, so the next pass finds nothing
        // to do.
        loop {
            pass.fill_pools();
            if !pass.evict_stale_gangs() {
                break;
            }
        }
        pass.settle();
        pass.switch_nodes();
        self.nodes.forget_unused_kinds();
    }

    pub(super) fn begin_pass<'a>(
        &'a mut self,
        now: Time,
        decisions: &'a mut Vec<Decision>,
    ) -> Pass<'a> {
        Pass {
            scheduler: self,
            now,
            decisions,
            displaced: FxHashMap::default(),
            attempt: None,
            headrooms: FxHashMap::default(),
            awaiting_before: 0,
        }
    }
}

/// The stages change only where tasks should be. The driver hears the net result when the pass
/// settles.
pub(super) struct Pass<'a> {
    pub(super) scheduler: &'a mut Scheduler,
    pub(super) now: Time,
    pub(super) decisions: &'a mut Vec<Decision>,
    /// The jobs that have lost a place in this pass.
    pub(super) displaced: FxHashMap<JobId, Displacement>,
    /// Set while the evict stage runs.
    pub(super) attempt: Option<Attempt>,
    /// Worked out when first needed, and again after any job has gained or lost a place.
    pub(super) headrooms: FxHashMap<QueueId, Headroom>,
    /// How many of the scheduler's awaiting jobs this pass has already found not to be ready.
    pub(super) awaiting_before: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Displacement {
    pub(super) cause: Eviction,
    pub(super) by: Option<JobId>,
}

impl Pass<'_> {
    fn gate(&mut self) {
        let Some(planner) = &mut self.scheduler.planner else {
            return;
        };
        for (id, verdict) in planner.decide(self.now) {
            match verdict {
                Verdict::Hold => self.set_held(id, true),
                Verdict::Release => self.set_held(id, false),
                Verdict::PauseUntil(until) => self.pause(id, until),
            }
        }
    }

    fn set_held(&mut self, id: JobId, held: bool) {
        self.scheduler.update(id, |record, _, _| record.held = held);
        let count = &mut self.scheduler.held_count;
        *count = if held { *count + 1 } else { *count - 1 };
        self.decisions.push(if held {
            Decision::Hold(id)
        } else {
            Decision::Release(id)
        });
    }

    fn pause(&mut self, id: JobId, until: Time) {
        let cost = self.scheduler.jobs[&id].pause_cost.unwrap_or_default();
        self.scheduler
            .resumed(id, until - self.now + cost)
            .expect("the planner knows only jobs with a record");
        self.decisions.push(Decision::Pause {
            job: id,
            until,
            cost,
        });
    }

    fn fill_pools(&mut self) {
        let Scheduler {
            pools,
            tree,
            alarm,
            config,
            limiter,
            jobs,
            ..
        } = self.scheduler;
        // Pools share the cap, so a change in one concerns them all.
        if let Some(limiter) = limiter
            && (limiter.review <= self.now || pools.iter().any(|pool| pool.changed))
        {
            limiter.earmark.take_if(|earmark| {
                jobs.get(&earmark.job)
                    .is_none_or(|record| record.ticket.is_none())
            });
            limiter.review = limiter.next_change(self.now);
            pools.iter_mut().for_each(|pool| pool.changed = true);
        }
        if config.placement_advisor.is_some() {
            for pool in pools.iter_mut() {
                pool.changed |= pool.resumes.is_some_and(|time| time <= self.now);
            }
        }
        if tree.is_none() {
            for pool in 0..pools.len() {
                if self.scheduler.pools[pool].changed {
                    self.allocate(pool);
                    self.scheduler.pools[pool].changed = false;
                }
            }
        // Queues span pools, so a change in one concerns them all.
        } else if *alarm <= self.now || pools.iter().any(|pool| pool.changed) {
            self.share_pools();
        }
    }

    fn share_pools(&mut self) {
        self.allocate_everywhere();
        self.evict_until_stable();
        let Scheduler {
            pools,
            tree: Some(tree),
            alarm,
            ..
        } = self.scheduler
        else {
            return;
        };
        if pools.iter().any(|pool| pool.backlog.len() > 0) {
            let seniors = pools
                .iter()
                .map(|pool| &pool.senior)
                .chain(&tree.seniors)
                .flatten();
            let starvations = seniors.map(|senior| senior.since + tree.rules.starvation_limit);
            *alarm = starvations
                .chain(tree.next_refresh())
                .filter(|&time| time > self.now)
                .fold(*alarm, Time::min);
        }
    }

    /// A start changes whose turn it is, and with that who is blocked, so it goes on until none
    /// starts.
    pub(super) fn allocate_everywhere(&mut self) {
        self.scheduler.alarm = Time::NEVER;
        loop {
            self.scheduler
                .pools
                .iter_mut()
                .for_each(|pool| pool.changed = false);
            self.scheduler
                .tree
                .iter_mut()
                .for_each(|tree| tree.refresh_shares());
            (0..self.scheduler.pools.len()).for_each(|pool| self.allocate(pool));
            if !self.scheduler.pools.iter().any(|pool| pool.changed) {
                break;
            }
        }
    }

    pub(super) fn view(&self, pool: PoolId) -> View<'_> {
        self.scheduler.view(self.now, pool)
    }

    /// Gives the job's step its place, and returns the job's next step.
    pub(super) fn commit(
        &mut self,
        pool: PoolId,
        job: &Ticket,
        allocation: Allocation,
    ) -> Option<Ticket> {
        let Scheduler {
            nodes,
            pools,
            changes,
            jobs,
            ..
        } = self.scheduler;
        let mut transaction = Transaction::begin(nodes, changes);
        transaction
            .claim(&pools[pool].shapes, allocation.spans())
            .expect("placement offers only free room");
        transaction.commit();
        // With the ticket gone, the backlog is often empty and has nothing to follow.
        jobs.get_mut(&job.rank.id)
            .expect("a queued job has a record")
            .leave_backlog(&mut pools[pool]);
        self.follow_nodes(pool);
        self.reassign(job.rank.id, &[], &allocation)
    }

    /// Draws the consequences of the latest transaction.
    pub(super) fn follow_nodes(&mut self, pool: PoolId) {
        let Scheduler {
            nodes,
            pools,
            changes,
            idle_timers,
            ..
        } = self.scheduler;
        pools[pool].follow(changes, nodes);
        if idle_timers.is_some() {
            let is_off = |kind| nodes.kind(kind).power == Power::Off;
            let woken = changes
                .iter()
                .filter(|change| is_off(change.before) && !is_off(change.after));
            self.decisions
                .extend(woken.map(|change| Decision::PowerOn(change.nodes)));
        }
    }

    /// Records that a job has lost and gained these places on the nodes, and returns its next step.
    pub(super) fn reassign(
        &mut self,
        id: JobId,
        lost: &[Span],
        gained: &Allocation,
    ) -> Option<Ticket> {
        let Pass {
            now,
            attempt,
            scheduler,
            ..
        } = self;
        let record = scheduler.update(id, |record, nodes, shapes| {
            if let Some(attempt) = attempt {
                let tasks_lost: u32 = lost.iter().map(Span::task_count).sum();
                attempt.note_change(
                    id,
                    &record.placed,
                    record.gang.active() - tasks_lost + gained.task_count(),
                );
            }
            if !lost.is_empty() {
                record.lose(lost, nodes, shapes);
            }
            if record.placed.is_empty() {
                // A job that gets its own place back has never stopped.
                let start = match record.started {
                    Some(started) if !record.would_restart_on(gained) => started,
                    _ => *now + nodes.boot_wait(gained.spans()).unwrap_or_default(),
                };
                record.deadline = start + record.planned_run_on(gained);
            }
            record.gain(gained, nodes, shapes);
        });
        let ticket = record.ticket;
        if !mem::replace(&mut record.is_awaiting, true) {
            self.scheduler.awaiting.push(id);
        }
        if self.scheduler.tree.is_some() {
            self.headrooms.clear();
            self.shield_if_starved(id);
        }
        ticket
    }
}
