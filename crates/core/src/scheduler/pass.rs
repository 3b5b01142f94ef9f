//! One pass, stage by stage: gate, order, place, backfill, evict, power, throttle.

use ebbtide_energy::Time;

use super::Scheduler;
use crate::Decision;
use crate::power::Blocked;
use crate::state::rounds::Rounds;
use crate::state::starts::Progress;

impl Scheduler {
    /// Decides what to do at `now`, and appends that to `decisions`.
    pub fn pass(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.state.advance(now);
        self.start_ready_tasks(decisions);
        let Scheduler {
            state,
            gate,
            order,
            place,
            backfill,
            evict,
            power,
            throttle,
            ..
        } = self;

        // Gate: which waiting jobs may start?
        gate.review(state, place.rule(), throttle, decisions);

        order.begin_pass(state);
        place.begin_pass(state);
        evict.begin_pass(!gate.reservations.is_empty());
        power.offer_nodes(state, decisions);
        // What an eviction frees beyond need is given out at once.
        loop {
            power.review_cap(state);
            let mut rounds = Rounds::new(state);
            while let Some(pool) = rounds.next(state) {
                // Order and place: whose turn is it, and on which nodes?
                let mut starter = place.visit(pool, state, power);
                let blocked = order.start_in_turn(&mut starter);
                // Backfill: who may pass the blocked job?
                backfill.let_jobs_pass(blocked, order, &mut starter);
                order.end_visit(state, pool);
            }
            // Evict: who makes room?
            if rounds.concerned_queues() {
                if evict.make_room(state, order, place, power) {
                    continue;
                }
                order.schedule_review(state);
            }
            if evict.evict_stale_gangs(state, order) {
                continue;
            }
            // Tasks on their way out change where others are placed, and with that what they claim.
            if !evict.announce(state, decisions) {
                break;
            }
            state.revisit_all();
        }
        self.settle(decisions);

        // Power: which nodes sleep or wake?
        let blocked = self.blocked_jobs();
        self.power
            .switch_nodes(&mut self.state, &blocked, decisions);

        // Throttle: which running jobs slow down or pause?
        self.throttle_jobs(decisions);
        self.state.forget_unused_kinds();
    }

    /// Tells the driver of the nodes that have been woken, and of the tasks that can start.
    pub(super) fn settle(&mut self, decisions: &mut Vec<Decision>) {
        let has_queues = self.state.tree().is_some();
        self.state.announce_wake_ups(decisions);
        // Under queues, a job that was waiting for its nodes may have been moved or have grown.
        if has_queues {
            self.state.recheck_starting();
        }
        self.start_ready_tasks(decisions);
        // A start can move a deadline, and with it the time for which room is kept.
        if has_queues && self.state.has_changed_pool() {
            self.state.review_by(self.state.now());
        }
    }

    #[inline]
    fn start_ready_tasks(&mut self, decisions: &mut Vec<Decision>) {
        if self.state.may_have_ready_tasks() {
            let now = self.state.now();
            let mut started = Vec::new();
            let wait = self.power.must_wait_for_leavers(&self.state);
            self.state
                .start_ready_tasks(wait, decisions, |progress, record| {
                    self.gate.on_progress(now, progress, record);
                    match progress {
                        Progress::Started if record.is_flexible() => started.push(record.id),
                        Progress::Started => {}
                        Progress::Placed | Progress::Evicted => self.throttle.on_stop(record.id),
                    }
                });
            // The planner may ask for their pauses later in this pass.
            for id in started {
                self.introduce_to_throttle(id);
            }
        }
    }

    /// Each pool's first blocked job, if the power stage has a use for them.
    fn blocked_jobs(&self) -> Vec<Blocked> {
        if !self.power.wakes_ahead() {
            return Vec::new();
        }
        let blocked = |pool| {
            let job = self.state.find(self.order.blocked(pool)?).ok()?.ticket?;
            let due = self.backfill.shadow_time(pool, &self.view(pool), job);
            Some(Blocked { pool, job, due })
        };
        (0..self.state.pools().len()).filter_map(blocked).collect()
    }
}
