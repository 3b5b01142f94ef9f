//! Which pending jobs the core gets to see: those without a hold, a begin time, a dependency, a
//! throttle, a closed partition or a policy against them.

use std::mem;

use ebbtide_core::{Existing, JobId};
use ebbtide_energy::{Duration, Time};
use ebbtide_protocol::messages::{Availability, Exit, Hold, Spec, State};

use super::Job;
use super::dependencies::Verdict;
use crate::{Controller, instant};

/// The names are Slurm's reasons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gate {
    Open,
    JobHeldUser,
    JobHeldAdmin,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    /// [`Controller::stray_reason`] says more.
    MayStillRun,
    JobArrayTaskLimit,
    PartitionDown,
    PartitionInactive,
    ReservationDeleted,
    /// [`Controller::objection`] has the name.
    Policy,
    /// The cluster has changed, and no longer has what the job names.
    BadConstraints,
}

impl Controller {
    pub(crate) fn review_jobs(&mut self) {
        while !self.to_review.is_empty() {
            for id in mem::take(&mut self.to_review) {
                match self.jobs.get(id).map(|job| job.status.state()) {
                    Some(State::Pending) => self.review_pending(id),
                    Some(State::Running | State::Suspended) => self.review_running(id),
                    Some(_) => self.set_job_alarm(id, Time::NEVER),
                    None => {}
                }
            }
        }
    }

    fn review_pending(&mut self, id: u64) {
        let spec = self.jobs.spec(id);
        let last_start = last_start(&spec, &self.jobs[id]);
        if self.now > last_start {
            self.jobs.edit(id).exit = Some(Exit { code: 1, signal: 0 });
            return self.stop(id, State::Deadline, "");
        }
        let Some(attendance_due) = self.check_attendance(id) else {
            return;
        };
        let mut gate = self.gate(id, &spec);
        match gate {
            Gate::DependencyNeverSatisfied if spec.dependency().kill_on_invalid => {
                return self.stop(id, State::Cancelled, "DependencyNeverSatisfied");
            }
            Gate::Open if self.jobs[id].is_in_core => {}
            Gate::Open if self.enter_core(id, &spec).is_err() => gate = Gate::BadConstraints,
            Gate::Open => {}
            _ => self.leave_core(id),
        }
        self.jobs.get_mut(id).gate = gate;
        self.jobs
            .submission_mut(id)
            .throttled
            .extend((gate == Gate::JobArrayTaskLimit).then_some(id));
        let begin = if gate == Gate::BeginTime {
            instant(spec.begin)
        } else {
            Time::NEVER
        };
        self.set_job_alarm(
            id,
            begin
                .min(last_start + Duration::MILLISECOND)
                .min(attendance_due),
        );
        self.fill_throttle(id);
    }

    fn gate(&mut self, id: u64, spec: &Spec) -> Gate {
        self.jobs.submission_mut(id).throttled.remove(&id);
        match self.jobs[id].status.hold() {
            Hold::User => return Gate::JobHeldUser,
            Hold::Admin => return Gate::JobHeldAdmin,
            Hold::None => {}
        }
        match self.judge_dependency(id, spec) {
            Verdict::Never => return Gate::DependencyNeverSatisfied,
            Verdict::NotYet => return Gate::Dependency,
            Verdict::Met if instant(spec.begin) > self.now => return Gate::BeginTime,
            Verdict::Met => {}
        }
        if self.may_still_run(&self.jobs[id].status) {
            return Gate::MayStillRun;
        }
        match self.availability(&spec.partition) {
            Availability::Down => return Gate::PartitionDown,
            Availability::Inactive => return Gate::PartitionInactive,
            _ if !spec.reservation.is_empty() && self.reservation(&spec.reservation).is_none() => {
                return Gate::ReservationDeleted;
            }
            _ if self.objection(id, spec).is_some() => return Gate::Policy,
            _ => {}
        }
        let is_in_core = self.jobs[id].is_in_core;
        let submission = self.jobs.submission_mut(id);
        if !is_in_core && submission.in_core >= throttle(spec) {
            Gate::JobArrayTaskLimit
        } else {
            Gate::Open
        }
    }

    /// A job is checked when it is submitted, but its own limit and the site's rules can change
    /// while it waits.
    pub(crate) fn objection(&self, id: u64, spec: &Spec) -> Option<String> {
        let status = &self.jobs[id].status;
        let limit = if status.has_own_limit {
            status.limit
        } else {
            self.site.limit_of(spec)
        };
        let most = if status.has_own_limit {
            self.site.max_time(&spec.partition)
        } else {
            None
        };
        if most.is_some_and(|most| limit.is_none_or(|limit| limit > most.milliseconds())) {
            Some("PartitionTimeLimit".into())
        } else if self
            .reservation(&spec.reservation)
            .is_some_and(|own| !self.may_use(own, spec))
        {
            Some("Reservation".into())
        } else {
            self.breach(spec, limit)
        }
    }

    /// Tells the core of a pending job, or of one that already runs.
    pub(crate) fn enter_core(&mut self, id: u64, spec: &Spec) -> Result<(), String> {
        if self.jobs[id].status.eligible == 0 {
            self.jobs.edit(id).eligible = self.now.milliseconds();
        }
        let job = self.job_for_core(id, spec);
        let policy = self.terms(spec, self.jobs[id].status.limit);
        let status = &self.jobs[id].status;
        let pausing = (status.paused_until - status.suspended_since).max(0);
        let existing = Existing {
            submitted: instant(status.eligible).min(self.now),
            started: instant(status.started + status.suspended_for + status.pause_costs + pausing),
            residents: self.residents(status, spec)?,
            ..Existing::default()
        };
        let mut adopt = |job| {
            let adopted = self.scheduler.adopt(self.now, &job, &existing);
            adopted.map_err(|error| error.to_string())
        };
        match job.and_then(&mut adopt) {
            Err(_) if status.state().is_active() => {
                let mut job = self.site.outdated_job(spec, status)?;
                job.policy = policy;
                adopt(job)?
            }
            outcome => outcome?,
        }
        self.jobs.get_mut(id).is_in_core = true;
        self.jobs.submission_mut(id).in_core += 1;
        Ok(())
    }

    pub(crate) fn job_for_core(
        &mut self,
        id: u64,
        spec: &Spec,
    ) -> Result<ebbtide_core::Job, String> {
        let status = &self.jobs[id].status;
        // The site may have changed the limit of a job that gave none.
        if status.state() == State::Pending
            && !status.has_own_limit
            && status.limit != self.site.limit_of(spec)
        {
            self.jobs.edit(id).limit = self.site.limit_of(spec);
        }
        let mut job = self.site.job(spec, id)?;
        job.policy = self.terms(spec, self.jobs[id].status.limit);
        let own = &self.jobs[id];
        job.limit = own.status.limit.map(Duration::from_milliseconds);
        if own.status.is_urgent {
            job.max_delay = Some(Duration::ZERO);
        } else if spec.deadline != 0 {
            // The rest is left for waiting in the queue.
            let half_the_slack = (last_start(spec, own) - instant(own.status.eligible)).scaled(0.5);
            let usual = job.max_delay.unwrap_or(self.site.file.operation.max_delay);
            job.max_delay = Some(usual.min(half_the_slack));
        }
        Ok(job)
    }

    pub(crate) fn leave_core(&mut self, id: u64) {
        self.jobs.submission_mut(id).throttled.remove(&id);
        if self.jobs[id].is_in_core {
            // The core drops a job that it cannot update.
            let _ = self.scheduler.end(self.now, JobId(id));
            self.note_left_core(id);
        }
    }

    pub(crate) fn note_left_core(&mut self, id: u64) {
        self.jobs.get_mut(id).is_in_core = false;
        self.jobs.submission_mut(id).in_core -= 1;
        self.set_held(id, false);
    }

    /// Keeps count of the time for which the planner holds the job.
    pub(crate) fn set_held(&mut self, id: u64, is_held: bool) {
        let now = self.now.milliseconds();
        let since = self.jobs[id].status.held_since;
        if is_held != (since != 0) {
            let status = self.jobs.edit(id);
            (status.held_since, status.held_for) = if is_held {
                (now, status.held_for)
            } else {
                (0, status.held_for + now - since)
            };
        }
    }

    /// Gives the array's next task its turn, if there is a place for it.
    pub(crate) fn fill_throttle(&mut self, id: u64) {
        let submission = self.jobs.submission_mut(id);
        if submission.in_core < throttle(&submission.spec) {
            self.to_review.extend(submission.throttled.pop_first());
        }
    }
}

fn throttle(spec: &Spec) -> u32 {
    spec.array
        .as_ref()
        .map(|array| array.throttle)
        .filter(|&throttle| throttle > 0)
        .unwrap_or(u32::MAX)
}

/// The latest start that lets the job end by its deadline.
fn last_start(spec: &Spec, job: &Job) -> Time {
    if spec.deadline == 0 {
        Time::NEVER
    } else {
        instant(spec.deadline - job.status.limit.unwrap_or(0))
    }
}
