//! Which pending jobs the core gets to see: those without a hold, a begin time, a dependency or a throttle.

use std::mem;

use ebbtide_core::{Duration, Existing, JobId, Time};

use super::jobs::Job;
use super::{Controller, instant};
use crate::protocol::dependency::{Kind, Term};
use crate::protocol::{Exit, Hold, Spec, State, Target};

/// The names are Slurm's reasons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gate {
    Open,
    JobHeldUser,
    JobHeldAdmin,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    JobArrayTaskLimit,
    /// The cluster has changed, and no longer has what the job names.
    BadConstraints,
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Never,
    NotYet,
    Met,
}

impl Controller {
    pub(super) fn review_jobs(&mut self) {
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
        let Some(attendance_due) = self.check_attendance(id) else { return };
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
        self.jobs.submission_mut(id).throttled.extend((gate == Gate::JobArrayTaskLimit).then_some(id));
        let begin = if gate == Gate::BeginTime { instant(spec.begin) } else { Time::NEVER };
        self.set_job_alarm(id, begin.min(last_start + Duration::MILLISECOND).min(attendance_due));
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
        let (is_in_core, submission) = (self.jobs[id].is_in_core, self.jobs.submission_mut(id));
        if !is_in_core && submission.in_core >= throttle(spec) { Gate::JobArrayTaskLimit } else { Gate::Open }
    }

    fn judge_dependency(&mut self, id: u64, spec: &Spec) -> Verdict {
        let dependency = spec.dependency();
        if dependency.terms.is_empty() || self.jobs[id].status.dependency_met {
            return Verdict::Met;
        }
        let verdicts = dependency.terms.iter().map(|term| self.judge_term(id, term));
        let verdict = if dependency.any { verdicts.max() } else { verdicts.min() }.unwrap_or(Verdict::Met);
        if verdict == Verdict::Met {
            self.jobs.edit(id).dependency_met = true;
        }
        verdict
    }

    /// Unless it is met, the job is reviewed when the term's target next changes.
    fn judge_term(&mut self, id: u64, term: &Term) -> Verdict {
        let mut target = term.target.unwrap_or_default();
        if let Err(error) = self.recall(target.job) {
            tracing::error!("job {id} depends on job {}: {error:#}", target.job);
        }
        let counterpart = Target { task: self.jobs[id].status.task, ..target };
        if term.kind() == Kind::Aftercorr && !self.jobs.named_by(&counterpart).is_empty() {
            target = counterpart;
        }
        let (subject, is_pending, has_ended, has_failed) =
            match (self.jobs.named_by(&target), self.jobs.submission(target.job)) {
                ([Job { status, .. }], _) => (
                    status.id,
                    status.state() == State::Pending,
                    status.state().is_final(),
                    status.state() != State::Completed,
                ),
                ([_, ..], Some(array)) => {
                    (target.job, array.pending > 0, array.unfinished == 0, array.unsuccessful > 0)
                }
                _ => return Verdict::Never,
            };
        let verdict = match term.kind() {
            Kind::After if !is_pending => Verdict::Met,
            _ if !has_ended => Verdict::NotYet,
            Kind::Afterok | Kind::Aftercorr if has_failed => Verdict::Never,
            Kind::Afternotok if !has_failed => Verdict::Never,
            _ => Verdict::Met,
        };
        self.jobs.dependants.extend((verdict != Verdict::Met).then_some((subject, id)));
        verdict
    }

    /// Tells the core of a pending job, or of one that already runs.
    pub(super) fn enter_core(&mut self, id: u64, spec: &Spec) -> Result<(), String> {
        if self.jobs[id].status.eligible == 0 {
            self.jobs.edit(id).eligible = self.now.milliseconds();
        }
        let (mut job, mut existing, own) = (self.site.job(spec, id)?, Existing::default(), &self.jobs[id]);
        (existing.submitted, existing.residents) =
            (instant(own.status.eligible), self.residents(&own.status, spec)?);
        existing.started = instant(own.status.started + own.status.suspended_for);
        job.limit = own.status.limit.map(Duration::from_milliseconds);
        if spec.deadline != 0 {
            // The rest is left for waiting in the queue.
            let half_the_slack = (last_start(spec, own) - existing.submitted).scaled(0.5);
            job.max_delay =
                Some(job.max_delay.unwrap_or(self.site.file.operation.max_delay).min(half_the_slack));
        }
        self.scheduler.adopt(self.now, &job, &existing).map_err(|error| error.to_string())?;
        self.jobs.get_mut(id).is_in_core = true;
        self.jobs.submission_mut(id).in_core += 1;
        Ok(())
    }

    pub(super) fn leave_core(&mut self, id: u64) {
        self.jobs.submission_mut(id).throttled.remove(&id);
        if mem::take(&mut self.jobs.get_mut(id).is_in_core) {
            self.scheduler.end(self.now, JobId(id)).expect("the core has the job");
            self.jobs.submission_mut(id).in_core -= 1;
        }
    }

    /// Gives the array's next task its turn, if there is a place for it.
    pub(super) fn fill_throttle(&mut self, id: u64) {
        let submission = self.jobs.submission_mut(id);
        if submission.in_core < throttle(&submission.spec) {
            self.to_review.extend(submission.throttled.pop_first());
        }
    }
}

fn throttle(spec: &Spec) -> u32 {
    spec.array.as_ref().map(|array| array.throttle).filter(|&throttle| throttle > 0).unwrap_or(u32::MAX)
}

/// The latest start that lets the job end by its deadline.
fn last_start(spec: &Spec, job: &Job) -> Time {
    if spec.deadline == 0 { Time::NEVER } else { instant(spec.deadline - job.status.limit.unwrap_or(0)) }
}
