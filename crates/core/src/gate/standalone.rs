//! The planner alone, in front of a scheduler that orders and places jobs by itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;

use ebbtide_energy::{Conditions, Duration, Interval, Price, Speed, Time, Watts};

use super::planner::{Footprint, Hold, Planner, Position, Submission, Verdict};
use crate::model::names::Names;
use crate::model::translation::Translation;
use crate::state::layout::{Layout, PoolId};
use crate::state::shape::Shape;
use crate::throttle::{Leeway, Throttle, curtailment};
use crate::{
    Cluster, Curtailment, Decision, Job, JobId, Memory, PlannerConfig, PowerPolicy, ThrottleConfig,
    Throttled,
};

/// Decides which jobs wait for cheaper hours, and which slow down or pause.
///
/// A driver says how jobs stand, as often as it likes: what is already known changes nothing. It
/// tells of all jobs, since they all take room, and gives those that must not be held a
/// [`max_delay`](Job::max_delay) of zero. Then it asks for a [review](PriceGate::review).
#[derive(Debug)]
pub struct PriceGate {
    config: PlannerConfig,
    power: PowerPolicy,
    cluster: Cluster,
    layout: Layout,
    planner: Planner,
    throttle: Throttle,
    jobs: BTreeMap<JobId, Entry>,
    /// The waiting jobs for which a grid event leaves no room, each with the end of its wait.
    curtailed: BTreeMap<JobId, Time>,
}

#[derive(Debug)]
struct Entry {
    job: Job,
    position: Position,
    pool: PoolId,
    started: Option<Time>,
    footprint: Footprint,
}

impl Entry {
    fn leeway(&self, config: &PlannerConfig) -> Leeway {
        Leeway {
            footprint: self.footprint,
            least_speed: self.job.least_speed.unwrap_or_default(),
            pause_cost: self.job.pause_cost,
            max_delay: self.job.max_delay.unwrap_or(config.max_delay),
        }
    }
}

impl PriceGate {
    /// `power` is what becomes of idle nodes, whoever sees to that.
    pub fn new(
        cluster: &Cluster,
        config: PlannerConfig,
        power: PowerPolicy,
        now: Time,
    ) -> PriceGate {
        let layout = Layout::new(cluster);
        PriceGate {
            planner: Planner::new(config.clone(), &layout, power, now),
            throttle: Throttle::new(ThrottleConfig {
                slows: config.slows,
                max_delay: config.max_delay,
                switches_nodes: false,
            }),
            config,
            power,
            cluster: cluster.clone(),
            layout,
            jobs: BTreeMap::new(),
            curtailed: BTreeMap::new(),
        }
    }

    /// As [`Scheduler::set_cluster`](crate::Scheduler::set_cluster), except that it forgets a job
    /// that names something that is gone. The next review plans afresh.
    pub fn set_cluster(&mut self, now: Time, cluster: &Cluster) {
        let memory = self.memory(now);
        let new = PriceGate::new(cluster, self.config.clone(), self.power, now);
        let old = mem::replace(self, new);
        let translation = Translation::between(&Names::of(&old.cluster), &Names::of(cluster));
        for entry in old.jobs.into_values() {
            // Queues play no part in a plan.
            if let Some(job) = translation.request(entry.job) {
                let is_held = old
                    .planner
                    .planned_release(entry.pool, entry.position)
                    .is_some();
                self.add(job, entry.position.submitted, is_held);
                if let Some(since) = entry.started {
                    self.runs(entry.position.id, since);
                }
            }
        }
        self.planner.take_series_from(old.planner);
        self.throttle.take_over(old.throttle, now, Duration::ZERO);
        self.recall(now, &memory);
    }

    /// As [`Scheduler::memory`](crate::Scheduler::memory).
    pub fn memory(&self, now: Time) -> Memory {
        let names = Names::of(&self.cluster);
        Memory::of_planner(now, self.planner.memory(now, &self.layout, &names))
    }

    /// As [`Scheduler::recall`](crate::Scheduler::recall).
    pub fn recall(&mut self, now: Time, memory: &Memory) {
        if let Some(planner) = memory.planner() {
            let names = Names::of(&self.cluster);
            self.planner
                .recall(planner, memory.taken_by(now), &self.layout, &names);
        }
    }

    /// As [`Scheduler::correct_prices`](crate::Scheduler::correct_prices).
    pub fn correct_prices(&mut self, prices: &[Interval<Price>]) {
        self.planner.forget_prices();
        self.planner.on_prices(prices);
    }

    /// As [`Scheduler::publish_prices`](crate::Scheduler::publish_prices).
    pub fn publish_prices(&mut self, prices: &[Interval<Price>]) {
        self.planner.on_prices(prices);
    }

    /// As [`Scheduler::publish_conditions`](crate::Scheduler::publish_conditions).
    pub fn publish_conditions(&mut self, now: Time, conditions: &Conditions) {
        self.planner.on_conditions(now, conditions);
    }

    /// The job waits. One in a partition that does not exist is ignored, and so never held.
    pub fn waits(&mut self, job: &Job, submitted: Time) {
        let is_known = |known: &Entry| {
            known.started.is_none() && known.position.submitted == submitted && known.job == *job
        };
        if self.jobs.get(&job.id).is_some_and(is_known) {
            return;
        }
        self.forget(job.id);
        self.add(job.clone(), submitted, false);
    }

    fn add(&mut self, job: Job, submitted: Time, is_held: bool) {
        let Some(partition) = self.layout.partition(job.partition) else {
            return;
        };
        let position = Position {
            priority: Reverse(job.priority),
            submitted,
            id: job.id,
        };
        let shapes: Vec<_> = (job.groups.iter())
            .map(|tasks| (Shape::of(tasks, job.partition, &self.layout), tasks.count))
            .collect();
        let tasks = shapes.iter().map(|(shape, count)| (shape, *count));
        let footprint = Footprint::of(tasks, &self.layout, partition.pool, self.power);
        self.planner.on_submit(Submission {
            position,
            user: job.user,
            limit: job.limit.or(partition.max_time),
            max_delay: job.max_delay,
            pause_cost: job.pause_cost,
            least_speed: job.least_speed.unwrap_or_default(),
            is_held,
            footprint,
        });
        let entry = Entry {
            job,
            position,
            pool: partition.pool,
            started: None,
            footprint,
        };
        self.jobs.insert(position.id, entry);
    }

    /// A job that waited has started.
    pub fn runs(&mut self, id: JobId, since: Time) {
        if let Some(entry) = self
            .jobs
            .get_mut(&id)
            .filter(|entry| entry.started.is_none())
        {
            entry.started = Some(since);
            self.planner.on_placed(entry.pool, entry.position);
            self.planner.on_start(since, entry.pool, entry.position);
            let leeway = entry.leeway(&self.config);
            if leeway.pause_cost.is_some() || leeway.least_speed != Speed::FULL {
                self.throttle.on_start(since, id, leeway);
            }
        }
    }

    /// A running job allows this delay, pause and speed from now on. Nothing else of `job` counts.
    pub fn allows(&mut self, now: Time, job: &Job) {
        let terms = |job: &Job| (job.max_delay, job.pause_cost, job.least_speed);
        let entry = self.jobs.get_mut(&job.id);
        let Some(entry) =
            entry.filter(|own| own.started.is_some() && terms(&own.job) != terms(job))
        else {
            return;
        };
        (
            entry.job.max_delay,
            entry.job.pause_cost,
            entry.job.least_speed,
        ) = terms(job);
        let leeway = entry.leeway(&self.config);
        self.planner.on_leeway(entry.pool, entry.position, &leeway);
        self.throttle.on_start(now, job.id, leeway);
    }

    /// The job is over. If it ran, the gate learns from its run time.
    pub fn end(&mut self, at: Time, id: JobId) {
        if let Some(Entry { pool, position, .. }) = self.jobs.remove(&id) {
            self.planner.on_end(at, pool, position);
            self.throttle.on_stop(id);
        }
    }

    /// Drops the job without learning from it.
    pub fn forget(&mut self, id: JobId) {
        if let Some(Entry { pool, position, .. }) = self.jobs.remove(&id) {
            self.planner.withdraw(pool, position);
            self.throttle.on_stop(id);
        }
    }

    /// Whether the job is known, as waiting or as running.
    pub fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id)
    }

    /// As [`Scheduler::set_events`](crate::Scheduler::set_events). The gate switches no node for them.
    pub fn set_events(&mut self, now: Time, events: Vec<Curtailment>) {
        self.throttle.set_events(now, events);
    }

    /// As [`Scheduler::report_draw`](crate::Scheduler::report_draw).
    pub fn report_draw(&mut self, now: Time, measured: Watts) {
        self.throttle.on_reading(now, measured, self.stated_draw());
    }

    /// How a running job is held back, as of the last review.
    pub fn throttled(&self, id: JobId) -> Throttled {
        self.throttle.standing(id)
    }

    /// As [`Scheduler::restore_throttled`](crate::Scheduler::restore_throttled).
    pub fn restore_throttled(&mut self, now: Time, id: JobId, present: Throttled) {
        self.throttle.restore(now, id, present);
    }

    /// What the nodes draw by their stated watts, with the jobs as they are held back.
    pub fn draw(&self) -> Watts {
        self.stated_draw() - self.throttle.saved()
    }

    fn stated_draw(&self) -> Watts {
        let running = self.jobs.values().filter(|entry| entry.started.is_some());
        let jobs: f64 = running.map(|entry| entry.footprint.watts).sum();
        Watts(Footprint::base_watts(&self.layout, self.power) + jobs)
    }

    /// Decides on new jobs and, once an hour, on all. Returns the holds, the releases, the pauses and
    /// the speeds. A job is paused or slowed only by its own settings, and not by its partition's.
    pub fn review(&mut self, now: Time) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for (job, verdict) in self.planner.decide(now) {
            match verdict {
                Verdict::Hold => decisions.push(Decision::Hold(job)),
                Verdict::Release => decisions.push(Decision::Release(job)),
                Verdict::PauseUntil(until) => self.throttle.ask_pause(now, job, until),
                Verdict::RunAt(speed) => self.throttle.ask_speed(job, speed),
            }
        }
        if self.throttle.is_due(now) {
            let has_events = !self.throttle.events.is_empty();
            let stated = if has_events {
                self.stated_draw()
            } else {
                Watts::ZERO
            };
            for (id, lost) in self.throttle.review(now, || stated, &mut decisions) {
                let entry = &self.jobs[&id];
                self.planner.on_set_back(entry.pool, entry.position, lost);
            }
        }
        self.curtail_starts(now);
        decisions
    }

    /// While an event holds, a job starts only if all could then run at full speed, or if it may not
    /// wait. Those that came first get the room.
    fn curtail_starts(&mut self, now: Time) {
        self.curtailed.clear();
        let Some(event) = curtailment::strictest(&self.throttle.events, now) else {
            return;
        };
        let mut room = (event.limit - self.stated_draw() - self.throttle.error).0;
        let waiting = self.jobs.values().filter(|entry| entry.started.is_none());
        let mut waiting: Vec<&Entry> = waiting.collect();
        waiting.sort_by_key(|entry| entry.position);
        for entry in waiting {
            let due = entry.position.submitted + entry.leeway(&self.config).max_delay;
            let planned = self.planner.planned_release(entry.pool, entry.position);
            let until = due.min(event.during.end);
            if planned.is_some_and(|release| release >= until) {
                continue;
            }
            if entry.footprint.watts <= room {
                room -= entry.footprint.watts;
            } else if until > now {
                self.curtailed.insert(entry.position.id, until);
            }
        }
    }

    /// Set if the last review has left the job waiting for a grid event. That is later than its
    /// [hold](PriceGate::hold) would end.
    pub fn curtailed_until(&self, id: JobId) -> Option<Time> {
        self.curtailed.get(&id).copied()
    }

    /// When the next review is due if nothing happens first.
    pub fn next_review(&self) -> Time {
        self.planner
            .next_wake_up()
            .min(self.throttle.next_wake_up())
    }

    /// Set if the last review has left the job held.
    pub fn hold(&self, now: Time, id: JobId) -> Option<Hold> {
        let entry = self.jobs.get(&id)?;
        self.planner.hold(now, entry.pool, entry.position)
    }
}
