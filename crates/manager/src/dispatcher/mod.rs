//! Stands between the jobs and the core: it tells the core of each job that may start, carries out
//! the core's decisions, and settles each run that is over.

mod eligibility;
mod grid;
mod mirror;
mod review;
mod variants;

use ebbtide_core::{Decision, JobId, Memory, Scheduler};
use ebbtide_energy::{KnownPrices, Time};

use crate::alarms::Alarm;
use crate::fleet::Fleet;
use crate::jobs::InCore;
use crate::meter::Meter;
use crate::model::State;
use crate::outbox::Lookup;
use crate::runner::Runner;

pub(crate) use eligibility::Objection;
pub(crate) use grid::Grid;
pub(crate) use variants::Flexible;

pub(crate) struct Dispatcher {
    pub(crate) runner: Runner,
    pub(crate) scheduler: Scheduler,
    /// What an earlier core had learned, until this one has been told of every job.
    pub(crate) unrecalled: Option<Memory>,
    pub(crate) prices: KnownPrices,
    pub(crate) meter: Meter,
    pub(crate) grid: Grid,
    pub(crate) unsaved: Unsaved,
    pub(crate) flexible: Flexible,
}

/// Which of the cluster's single records have changed.
#[derive(Default)]
pub(crate) struct Unsaved {
    pub(crate) accounting: bool,
    pub(crate) arrangements: bool,
    pub(crate) totals: bool,
    pub(crate) memory: bool,
}

impl Dispatcher {
    pub(crate) fn fleet(&mut self) -> Fleet<'_> {
        Fleet {
            runner: &mut self.runner,
            scheduler: &mut self.scheduler,
        }
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        let pass = self.scheduler.next_wake_up().unwrap_or(Time::NEVER);
        pass.min(self.runner.alarms.next())
    }

    pub(crate) fn ring_alarms(&mut self) {
        let now = self.runner.now;
        while let Some(alarm) = self.runner.alarms.take_due(now) {
            match alarm {
                Alarm::Job(id) => self.runner.jobs.to_review.push(id),
                Alarm::Node(node) => self.fleet().review(node),
                Alarm::Stray(id) => {
                    self.runner
                        .settle_strays(id, |stray| stray.over_by.is_some_and(|time| time <= now));
                }
                Alarm::Reservations => self.expire_reservations(),
                Alarm::Meter => self.read_meter(),
                Alarm::Grid => self.follow_grid(),
            }
        }
    }

    /// Asks for passes until one decides nothing.
    pub(crate) fn schedule(&mut self, lookup: &dyn Lookup) {
        let now = self.runner.now;
        let mut decisions = Vec::new();
        loop {
            self.review(lookup);
            if let Some(memory) = self.unrecalled.take() {
                self.scheduler.recall(now, &memory);
            }
            self.try_variants(&mut decisions);
            if decisions.is_empty() {
                self.scheduler.pass(now, &mut decisions);
            }
            if decisions.is_empty() {
                return self.runner.send_speeds();
            }
            decisions
                .drain(..)
                .for_each(|decision| self.carry_out(decision));
        }
    }

    /// By hand. A job whose pause is ended so is not paused again.
    pub(crate) fn resume(&mut self, id: u64) {
        if let Some(length) = self.runner.resume(id) {
            let _ = self.scheduler.resumed(JobId(id), length);
        } else {
            self.runner.jobs.edit(id).is_urgent = true;
            self.describe_again(id);
            self.tell_of_throttling(id);
        }
    }

    fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::Start { .. } => self.grid.started_at = self.runner.now,
            Decision::Pause { .. } | Decision::SetSpeed { .. } => {
                self.grid.throttled_at = self.runner.now
            }
            _ => {}
        }
        match decision {
            Decision::Start {
                job, allocation, ..
            } => self.runner.start(job.0, &allocation),
            Decision::Evict { job, cause, by, .. } => {
                let claimant = by
                    .map(|job| format!(" for job {}", job.0))
                    .unwrap_or_default();
                self.runner.jobs.set_standing(job.0, InCore::Evicted);
                self.runner
                    .interrupt(job.0, State::Preempted, &format!("{cause}{claimant}"));
            }
            Decision::Hold(job) => self.set_held(job.0, true),
            Decision::Release(job) => {
                self.set_held(job.0, false);
                self.flexible.note_room();
            }
            Decision::Pause { job, until, cost } => self.runner.pause(job.0, until, cost),
            Decision::SetSpeed { job, speed } => self.runner.set_speed(job.0, speed),
            Decision::PowerOn(nodes) => nodes.nodes().for_each(|node| self.fleet().wake(node)),
            Decision::PowerOff(nodes) => {
                nodes
                    .nodes()
                    .for_each(|node| self.fleet().put_to_sleep(node));
                // A limit on power cycles must hold through a crash too.
                self.unsaved.memory |= self.runner.site.file.power.most_cycles.is_some();
            }
        }
    }

    fn set_held(&mut self, id: u64, is_held: bool) {
        let Runner { now, jobs, .. } = &mut self.runner;
        if jobs[id].run.held_since.is_some() != is_held {
            jobs.edit(id).set_held(*now, is_held);
        }
    }

    fn read_meter(&mut self) {
        let has_new_sample = self.meter.read(&self.runner, &self.prices);
        if has_new_sample {
            self.report_usage();
        }
        self.tell_of_conditions();
        self.flexible.note_room();
        self.meter.start(&mut self.runner);
        self.unsaved.totals = true;
        self.grid.save_progress(self.runner.now);
        self.unsaved.memory = true;
    }

    fn expire_reservations(&mut self) {
        let Runner {
            now, site, jobs, ..
        } = &mut self.runner;
        let reservations = &mut site.arrangements.reservations;
        if reservations.iter().any(|own| own.end <= *now) {
            reservations.retain_mut(|own| {
                let next = own.times().find(|during| during.end > *now);
                next.map(|during| (own.start, own.end) = (during.start, during.end))
                    .is_some()
            });
            self.unsaved.arrangements = true;
            let concerned = jobs
                .ids_where(|spec, run| run.state == State::Pending && spec.reservation.is_some());
            jobs.to_review.extend(concerned);
            self.tell_of_reservations();
        }
    }
}
