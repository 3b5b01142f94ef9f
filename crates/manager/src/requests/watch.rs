//! Calls that are answered when a job gets somewhere, and the interactive jobs that live by one.

use std::collections::BTreeSet;

use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;

use crate::model::{Caller, Exit, State, StepKey, StepRequest, Target};
use crate::outbox::{Call, Effect, Lookup, Progress};
use crate::refusal::{Denial, JobFault, Refusal};
use crate::runner::Runner;

/// However short the node timeout, a command gets this long to find the controller again.
const LEAST_ABSENCE: Duration = Duration::MINUTE;

/// A wish to hear when a job or a step has got somewhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    /// Which.
    pub target: Target,
    /// Whether its start is enough. Otherwise the answer comes when it ends.
    pub until_start: bool,
    /// Whether the caller is the command behind an interactive job, which ends without it.
    pub attends: bool,
}

pub(crate) enum Wish {
    Progress(Watch),
    Room(Box<StepRequest>),
}

pub(crate) struct Watcher {
    pub(crate) call: Call,
    pub(crate) caller: Caller,
    pub(crate) wish: Wish,
}

#[derive(Default)]
pub(crate) struct Watchers {
    by_submission: FxHashMap<u64, Vec<Watcher>>,
    /// The interactive jobs that may not have ended.
    interactive: BTreeSet<u64>,
    /// When their commands are next looked for.
    next_roll_call: Option<Time>,
}

impl Watchers {
    /// Answers the watcher now if it can, and otherwise keeps it.
    pub(crate) fn add(&mut self, runner: &mut Runner, watcher: Watcher, lookup: &dyn Lookup) {
        let (job, answer) = match &watcher.wish {
            Wish::Progress(watch) => {
                let answer = progress(runner, watch, lookup).transpose();
                (
                    watch.target.job,
                    answer.map(|own| Effect::Watched(watcher.call, own)),
                )
            }
            Wish::Room(request) => {
                let answer = runner.try_step(&watcher.caller, request).transpose();
                (
                    request.job,
                    answer.map(|own| Effect::StepStarted(watcher.call, own.map(Box::new))),
                )
            }
        };
        if let Some(answer) = answer {
            runner.out.effects.push(answer);
        } else if let Some(submission) = runner.jobs.submission(job) {
            self.by_submission
                .entry(submission.id)
                .or_default()
                .push(watcher);
        }
    }

    /// Looks again at those whose jobs have changed.
    pub(crate) fn answer(&mut self, runner: &mut Runner, lookup: &dyn Lookup) {
        // An answer may start a step, which changes its job again.
        while let changed = runner.jobs.take_changed()
            && !changed.is_empty()
        {
            for submission in changed {
                if runner.jobs.spec(submission).needs_attendance() {
                    self.expect_attendance(runner, submission);
                }
                for watcher in self.by_submission.remove(&submission).unwrap_or_default() {
                    if lookup.is_waiting(watcher.call) {
                        self.add(runner, watcher, lookup);
                    }
                }
            }
        }
    }

    pub(crate) fn expect_attendance(&mut self, runner: &Runner, id: u64) {
        self.interactive.insert(id);
        self.next_roll_call
            .get_or_insert(runner.now + longest_absence(runner).scaled(0.25));
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        self.next_roll_call.unwrap_or(Time::NEVER)
    }

    pub(crate) fn shift(&mut self, step: Duration) {
        self.next_roll_call = self.next_roll_call.map(|time| time + step);
    }

    /// Cancels each interactive job whose command has long been out of reach.
    pub(crate) fn call_the_roll(&mut self, runner: &mut Runner, lookup: &dyn Lookup) {
        if self
            .next_roll_call
            .take_if(|time| *time <= runner.now)
            .is_none()
        {
            return;
        }
        for id in std::mem::take(&mut self.interactive) {
            let Some(job) = runner.jobs.get(id).filter(|job| !job.run.state.is_final()) else {
                continue;
            };
            let uid = runner.jobs.spec(id).uid;
            let attends = |watcher: &Watcher| {
                let is_for_the_job = matches!(watcher.wish, Wish::Progress(watch) if watch.attends && watch.target.step.is_none());
                is_for_the_job && watcher.caller.uid == uid && lookup.is_waiting(watcher.call)
            };
            if self
                .by_submission
                .get(&id)
                .into_iter()
                .flatten()
                .any(attends)
            {
                runner.jobs.get_mut(id).attended = runner.now;
            } else if runner.now - job.attended > longest_absence(runner) {
                runner.stop(
                    id,
                    State::Cancelled,
                    Some("its salloc or srun is out of reach"),
                );
            }
            self.expect_attendance(runner, id);
        }
    }
}

fn longest_absence(runner: &Runner) -> Duration {
    runner.site.file.operation.node_timeout.max(LEAST_ABSENCE)
}

/// `None` while it has not got that far.
fn progress(
    runner: &mut Runner,
    watch: &Watch,
    lookup: &dyn Lookup,
) -> Result<Option<Progress>, Refusal> {
    let target = watch.target;
    runner.jobs.recall(runner.now, target.job, lookup)?;
    let submission = runner
        .jobs
        .submission(target.job)
        .ok_or(JobFault::Unknown)?;
    let jobs = runner.jobs.named_by(&target);
    let has_got_there = match (jobs, target.step) {
        ([job], Some(step)) => {
            let key = StepKey {
                job: job.run.id,
                run: target.run.unwrap_or(job.run.number),
                step,
            };
            if runner.jobs.step(key).is_some() {
                return Ok(None);
            }
            let ended = runner
                .out
                .find_step(key, lookup)?
                .ok_or(JobFault::Requeued)?;
            return Ok(Some(Progress::Step(ended.into())));
        }
        ([job], None) if watch.until_start => {
            job.run.state != State::Pending && !runner.is_in_prolog(job.run.id)
        }
        ([job], None) => job.run.state.is_final(),
        _ => submission.unfinished == 0,
    };
    if !has_got_there {
        return Ok(None);
    }
    let worst = jobs
        .iter()
        .max_by_key(|job| job.run.badness())
        .ok_or(JobFault::Unknown)?;
    Ok(Some(Progress::Job(
        runner.jobs.spec(worst.run.id).clone(),
        worst.run.clone().into(),
    )))
}

/// An interactive job's command has ended.
pub(crate) fn finish(
    runner: &mut Runner,
    caller: &Caller,
    id: u64,
    exit: Exit,
) -> Result<(), Refusal> {
    let run = &runner.jobs.get(id).ok_or(JobFault::Unknown)?.run;
    let spec = runner.jobs.spec(id);
    if spec.uid != caller.uid || !spec.interactive {
        return Err(Denial::NotOwnJob.into());
    }
    if run.state.is_under_way() {
        let outcome = match run.outcome {
            Some(State::OutOfMemory) => State::OutOfMemory,
            _ if exit.status() == 0 => State::Completed,
            _ => State::Failed,
        };
        runner.jobs.edit(id).exit = Some(exit);
        runner.stop(id, outcome, None);
    }
    Ok(())
}
