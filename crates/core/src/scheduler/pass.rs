//! One pass, stage by stage: gate, order, place, backfill, power.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

use super::{Decision, Scheduler, Stage};
use crate::backfill::{Guard, Plan, Reservation, Unguarded, View};
use crate::layout::PoolId;
use crate::nodes::Power;
use crate::planner::Verdict;
use crate::pool::Placed;
use crate::queue::Ticket;
use crate::transaction::Transaction;
use crate::{Allocation, Backfill, Duration, JobId, Time};

impl Scheduler {
    /// Decides what to do at `now`, and appends that to `decisions`.
    pub fn pass(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        let mut pass = Pass { scheduler: self, now, decisions };
        pass.start_booted_jobs();
        pass.gate();
        for pool in 0..pass.scheduler.pools.len() {
            if pass.scheduler.pools[pool].changed {
                if let Some(blocked) = pass.start_in_order(pool) {
                    pass.backfill(pool, blocked);
                }
                pass.scheduler.pools[pool].changed = false;
            }
        }
        pass.switch_off_idle_nodes();
        self.nodes.forget_unused_kinds();
    }
}

struct Pass<'a> {
    scheduler: &'a mut Scheduler,
    now: Time,
    decisions: &'a mut Vec<Decision>,
}

impl Pass<'_> {
    fn start_booted_jobs(&mut self) {
        if !mem::take(&mut self.scheduler.nodes_have_booted) {
            return;
        }
        for id in mem::take(&mut self.scheduler.booting) {
            let record = self.scheduler.jobs[&id];
            let Stage::Booting { deadline: planned } = record.stage else {
                unreachable!("it is listed as booting")
            };
            let pool = &mut self.scheduler.pools[record.pool];
            let allocation = pool.placed[&(planned, id)].allocation.clone();
            if self.scheduler.nodes.boot_wait(&allocation).is_some() {
                self.scheduler.booting.push(id);
                continue;
            }
            // Its nodes may have come up sooner or later than planned.
            let deadline = self.now + record.ticket.planned_run();
            if deadline != planned
                && let Some(placed) = pool.placed.remove(&(planned, id))
            {
                pool.placed.insert((deadline, id), placed);
                pool.reservation = None;
                pool.changed = true;
            }
            self.run(&record.ticket, deadline, allocation);
        }
    }

    fn gate(&mut self) {
        let Scheduler { planner: Some(planner), jobs, pools, nodes, held_count, .. } = self.scheduler else {
            return;
        };
        for (id, verdict) in planner.decide(self.now) {
            let record = jobs.get_mut(&id).expect("the planner forgets jobs that end");
            match verdict {
                Verdict::Hold => {
                    pools[record.pool].dequeue(&record.ticket);
                    (record.stage, *held_count) = (Stage::Held, *held_count + 1);
                    self.decisions.push(Decision::Hold(id));
                }
                Verdict::Release => {
                    pools[record.pool].enqueue(record.ticket, nodes);
                    (record.stage, *held_count) = (Stage::Queued, *held_count - 1);
                    self.decisions.push(Decision::Release(id));
                }
            }
        }
    }

    /// Starts jobs in queue order, and returns the first that does not fit.
    fn start_in_order(&mut self, pool: PoolId) -> Option<Ticket> {
        loop {
            let view = self.view(pool);
            let job = view.pool.queue.first()?;
            if !view.pool.queue.fits(&job) {
                return Some(job);
            }
            let allocation = view.place(&job).expect("a job that fits has a place");
            self.scheduler.pools[pool].reservation = None;
            self.commit(pool, &job, allocation);
        }
    }

    fn backfill(&mut self, pool: PoolId, blocked: Ticket) {
        if self.scheduler.pools[pool].queue.fitting_lanes().next().is_none() {
            return;
        }
        match self.scheduler.config.backfill {
            Backfill::None => {}
            Backfill::Greedy => self.let_jobs_pass(pool, &mut Unguarded),
            Backfill::Conservative => self.let_jobs_pass(pool, &mut Plan::new(&blocked)),
            Backfill::Easy => {
                let kept = self.scheduler.pools[pool].reservation.take();
                let mut reservation = Reservation::for_job(&self.view(pool), blocked, kept);
                self.let_jobs_pass(pool, &mut reservation);
                self.scheduler.pools[pool].reservation = Some(reservation);
            }
        }
    }

    /// Offers `guard` each job that has a chance, in queue order, and starts those that it admits.
    fn let_jobs_pass(&mut self, pool: PoolId, guard: &mut impl Guard) {
        let lanes = self.scheduler.pools[pool].queue.fitting_lanes();
        let firsts = lanes.filter_map(|lane| lane.next(None, guard.longest_limit(lane.tasks)));
        let mut turns: BinaryHeap<_> = firsts.map(|job| Reverse((job, Duration::FOREVER))).collect();
        while let Some(Reverse((job, mut longest))) = turns.pop() {
            let view = self.view(pool);
            if !view.pool.queue.fits(&job) {
                continue;
            }
            if job.limit <= guard.longest_limit(job.tasks)
                && let Some(allocation) = guard.admit(&view, &job)
            {
                self.commit(pool, &job, allocation);
            } else {
                longest = guard.longest_limit_after_refusing(&job);
            }
            let lane = self.scheduler.pools[pool].queue.lane_of(&job);
            let next =
                lane.and_then(|lane| lane.next(Some(job.rank), longest.min(guard.longest_limit(job.tasks))));
            turns.extend(next.map(|next| Reverse((next, longest))));
        }
    }

    fn switch_off_idle_nodes(&mut self) {
        let Scheduler { idle_timers: Some(timers), nodes, changes, .. } = self.scheduler else { return };
        let expired = timers.take_expired(self.now, nodes);
        let mut transaction = Transaction::begin(nodes, changes);
        expired.into_iter().for_each(|range| transaction.switch_off(range));
        transaction.commit();
        self.decisions.extend(changes.iter().map(|change| Decision::PowerOff(change.nodes)));
    }

    fn view(&self, pool: PoolId) -> View<'_> {
        let Scheduler { nodes, pools, config, .. } = &*self.scheduler;
        View { now: self.now, nodes, pool: &pools[pool], placement: config.placement }
    }

    /// Gives `job` its nodes. It runs at once if they are on, and otherwise when they have booted.
    fn commit(&mut self, pool: PoolId, job: &Ticket, allocation: Allocation) {
        let Scheduler { nodes, pools, changes, planner, .. } = self.scheduler;
        let pool = &mut pools[pool];
        let mut transaction = Transaction::begin(nodes, changes);
        transaction
            .claim(&allocation, &pool.shapes[job.shape].request)
            .expect("placement offers only free room");
        transaction.commit();
        pool.queue.remove(job);
        pool.follow(changes, nodes);

        let mut boot_wait = None;
        for change in changes.iter() {
            let kind = nodes.kind(change.before);
            if kind.power == Power::Off {
                self.decisions.push(Decision::PowerOn(change.nodes));
            }
            if kind.power != Power::On {
                boot_wait = boot_wait.max(Some(nodes.class(kind).group.boot));
            }
        }
        let start = self.now + boot_wait.unwrap_or_default();
        let (id, deadline) = (job.rank.id, start + job.planned_run());
        pool.placed.insert(
            (deadline, id),
            Placed { shape: job.shape, tasks: job.tasks, allocation: allocation.clone() },
        );
        if let Some(planner) = planner {
            planner.on_placed(job.rank);
        }
        if boot_wait.is_some() {
            self.scheduler.booting.push(id);
            self.set_stage(id, Stage::Booting { deadline });
        } else {
            self.run(job, deadline, allocation);
        }
    }

    fn run(&mut self, job: &Ticket, deadline: Time, allocation: Allocation) {
        if let Some(planner) = &mut self.scheduler.planner {
            planner.on_start(self.now, job.rank);
        }
        self.set_stage(job.rank.id, Stage::Running { deadline });
        let limit = Some(job.limit).filter(|&limit| limit != Duration::FOREVER);
        self.decisions.push(Decision::Start { job: job.rank.id, allocation, limit });
    }

    fn set_stage(&mut self, id: JobId, stage: Stage) {
        self.scheduler.jobs.get_mut(&id).expect("a job has a record until it ends").stage = stage;
    }
}
