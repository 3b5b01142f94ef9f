//! Does what is due for each job and node that something has happened to.

use std::mem;

use ebbtide_core::JobId;
use ebbtide_energy::{Duration, Time};
use ebbtide_site::Charge;

use super::{Dispatcher, eligibility};
use ebbtide_formats::PartitionState;

use crate::jobs::{Blocker, InCore};
use crate::meter;
use crate::model::{Exit, Run, Spec, State, StepKey};
use crate::outbox::Lookup;

impl Dispatcher {
    pub(crate) fn review(&mut self, lookup: &dyn Lookup) {
        while !self.runner.jobs.to_review.is_empty() || !self.runner.nodes.to_review.is_empty() {
            for node in mem::take(&mut self.runner.nodes.to_review) {
                self.fleet().review(node);
            }
            for id in mem::take(&mut self.runner.jobs.to_review) {
                let Some(job) = self.runner.jobs.get(id) else {
                    continue;
                };
                let again_at = match job.run.state {
                    State::Pending => self.review_pending(id, lookup),
                    State::Running | State::Suspended => self.review_running(id),
                    State::Completing if job.steps.is_empty() => {
                        self.settle(id);
                        None
                    }
                    State::Completing => None,
                    _ => {
                        self.review_ended(id);
                        None
                    }
                };
                self.runner.set_job_alarm(id, again_at);
            }
        }
    }

    /// Returns when to look again.
    fn review_pending(&mut self, id: u64, lookup: &dyn Lookup) -> Option<Time> {
        self.leave_closed_partition(id);
        let runner = &mut self.runner;
        let spec = runner.jobs.submitted(id).clone();
        let last_start = last_start(&spec, &runner.jobs[id].run);
        if last_start.is_some_and(|last| runner.now > last) {
            runner.jobs.edit(id).exit = Some(Exit::FAILURE);
            runner.stop(id, State::Deadline, None);
            return None;
        }
        runner.jobs.submission_mut(id).throttled.remove(&id);
        let mut blocker = eligibility::blocker(runner, id, &spec, lookup);
        let dies_with_dependency = spec
            .dependency
            .as_ref()
            .is_some_and(|own| own.kill_on_invalid);
        if blocker == Some(Blocker::DependencyNeverSatisfied) && runner.jobs[id].blocker != blocker
        {
            runner.mail_of_lost_dependency(id);
        }
        match blocker {
            Some(Blocker::DependencyNeverSatisfied) if dies_with_dependency => {
                runner.stop(id, State::Cancelled, Some("DependencyNeverSatisfied"));
                return None;
            }
            Some(_) => self.leave_core(id),
            None if runner.jobs[id].standing != InCore::No => {}
            None => blocker = self.enter_core(id).err().map(|_| Blocker::BadConstraints),
        }
        if blocker.is_none() && spec.has_variants() {
            self.flexible.add(id);
        }
        let jobs = &mut self.runner.jobs;
        jobs.get_mut(id).blocker = blocker;
        if blocker == Some(Blocker::Throttle) {
            jobs.submission_mut(id).throttled.insert(id);
        }
        jobs.fill_throttle(id);
        let begin = if blocker == Some(Blocker::BeginTime) {
            spec.begin
        } else {
            None
        };
        let too_late = last_start.map(|last| last + Duration::MILLISECOND);
        begin.into_iter().chain(too_late).min()
    }

    /// A job with `-p a,b` goes over to one that is up. An array stays, as some of it may run there.
    fn leave_closed_partition(&mut self, id: u64) {
        let site = &self.runner.site;
        let is_up = |name: &String| site.partition_state(name) == PartitionState::Up;
        let spec = self.runner.jobs.submitted(id);
        if !spec.other_partitions.iter().any(is_up)
            || is_up(&spec.partition)
            || spec.array.is_some()
        {
            return;
        }
        let mut moved = Spec::clone(spec);
        if crate::requests::admit(self, &mut moved, Some(spec)).is_err() || !is_up(&moved.partition)
        {
            return;
        }
        let limit = site.limit_of(&moved);
        self.leave_core(id);
        self.runner.respecify(id, moved);
        let run = self.runner.jobs.edit(id);
        if !run.has_own_limit {
            run.limit = limit;
        }
    }

    /// A batch job's supervisor enforces its limit, and alone knows whether it was reached.
    fn review_running(&mut self, id: u64) -> Option<Time> {
        let now = self.runner.now;
        match self.runner.jobs[id].run.paused_until {
            Some(until) if until > now => return Some(until),
            Some(_) => _ = self.runner.resume(id),
            None => {}
        }
        let run = &self.runner.jobs[id].run;
        if run.state != State::Running {
            return None;
        }
        let is_interactive = self.runner.jobs.spec(id).interactive;
        let left = run.time_left(now).filter(|_| is_interactive);
        if left.is_some_and(|left| left <= Duration::ZERO) {
            self.runner.stop(id, State::Timeout, None);
            return None;
        }
        let next_mail = self.runner.mail_of_time_used(id);
        left.map(|left| now + left)
            .into_iter()
            .chain(next_mail)
            .min()
    }

    /// For a run whose last step has ended: runs the epilog, charges it and frees its room.
    fn settle(&mut self, id: u64) {
        let runner = &mut self.runner;
        if !runner.jobs[id].run.has_begun_epilog && runner.launch_hook(id, StepKey::EPILOG) {
            runner.jobs.edit(id).has_begun_epilog = true;
            return;
        }
        let now = runner.now;
        let spec = runner.jobs.spec(id);
        let job = &runner.jobs[id];
        let charge = Charge {
            owner: spec.owner(),
            held: spec.held_by(&job.run),
            elapsed: job.run.elapsed(now),
        };
        runner
            .site
            .accounts
            .charge(now, charge, &mut self.scheduler);
        let energy = meter::energy_of(
            &job.run,
            spec,
            &runner.site,
            &self.prices,
            &self.meter.totals.bill,
        );
        if let Some(energy) = &energy {
            self.meter.totals.saved_by_shifting += energy.saved;
        }
        let outcome = job.run.outcome.unwrap_or(State::Cancelled);
        let runs_again = job.run.runs_again;
        let is_evicted = job.standing == InCore::Evicted;
        let was_a_variant = job.variant.is_some();
        runner.vacate(id);
        runner.reconsider_speeds(id);
        self.flexible.note_room();
        if is_evicted && runs_again && !was_a_variant {
            self.scheduler
                .stopped(now, JobId(id))
                .expect("the core has evicted it");
            runner.jobs.set_standing(id, InCore::Yes);
        } else {
            self.leave_core(id);
            self.runner.jobs.fill_throttle(id);
        }
        self.runner.jobs.edit(id).energy = energy;
        if runs_again || self.set_next_time(id) {
            self.runner.mail_of_requeue(id, outcome);
            self.runner.requeue(id, outcome);
        } else {
            self.runner.jobs.set_state(now, id, outcome);
            self.runner.mail_of_end(id);
        }
    }

    /// Returns whether the job is an entry of a crontab that runs again.
    fn set_next_time(&mut self, id: u64) -> bool {
        let runner = &mut self.runner;
        let spec = runner.jobs.submitted(id);
        let schedule = spec.schedule.as_ref();
        let next = schedule.and_then(|own| own.next_after(runner.now).ok());
        let run = &runner.jobs[id].run;
        // What has ended it before its start, like a deadline, would do so again at once.
        if next.is_none() || run.cancelled_by.is_some() || run.started.is_none() {
            return false;
        }
        let later = Spec {
            begin: next,
            ..Spec::clone(spec)
        };
        runner.respecify(id, later);
        true
    }

    /// A stray that has reported its own end has yet to have its energy worked out.
    fn review_ended(&mut self, id: u64) {
        let jobs = &mut self.runner.jobs;
        let run = &jobs[id].run;
        if run.energy.is_none()
            && let Some(energy) = meter::energy_of(
                run,
                jobs.spec(id),
                &self.runner.site,
                &self.prices,
                &self.meter.totals.bill,
            )
        {
            jobs.edit(id).energy = Some(energy);
        }
    }
}

/// The latest start that lets the job end by its deadline.
pub(super) fn last_start(spec: &Spec, run: &Run) -> Option<Time> {
    Some(spec.deadline? - run.limit.unwrap_or_default())
}
