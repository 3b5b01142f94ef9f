//! What `scancel` and `scontrol` do to jobs.

use ebbtide_core::{JobId, WaitReason};
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::instruction::Kind;
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{
    BATCH_STEP, Caller, Control, Hold, Reply, State, StepKey, Target,
};
use itertools::Itertools;

use crate::{Controller, Responder};

pub(crate) const DENIED: &str = "Access/permission denied";
pub(crate) const FINISHED: &str = "Job has already finished";

/// How many jobs a request changes in one batch, so that others are served in between.
const JOBS_OF_A_BATCH: usize = 2000;

/// A request, and how far it has got.
pub(crate) struct Sweep {
    caller: Caller,
    control: Control,
    /// Each with its position in `tallies`. The last is next.
    jobs: Vec<(u64, usize)>,
    tallies: Vec<Tally>,
    responder: Responder,
}

/// How one target has fared, or else all the jobs that the filter admits.
#[derive(Default)]
struct Tally {
    target: Option<Target>,
    has_succeeded: bool,
    /// The first job's that had one.
    fault: Option<(u64, &'static str)>,
}

impl Tally {
    fn note(&mut self, id: u64, outcome: Result<(), &'static str>) {
        match outcome {
            Ok(()) => self.has_succeeded = true,
            Err(fault) if self.target.is_some() || fault == DENIED => {
                self.fault = self.fault.into_iter().chain([(id, fault)]).min();
            }
            Err(_) => {}
        }
    }

    /// For an array it is enough that the action suits some of its tasks.
    fn message(&self) -> Option<String> {
        let (id, fault) = self.fault?;
        match self.target {
            None => Some(format!("{fault} for job {id}")),
            Some(_) if self.has_succeeded => None,
            Some(target) => Some(format!("{fault} for job {target}")),
        }
    }
}

impl Controller {
    /// The reply has a message for each target that was refused.
    pub(crate) fn control(&mut self, caller: Caller, mut control: Control, responder: Responder) {
        let filter = control.filter.take().unwrap_or_default();
        let mut jobs = Vec::new();
        let mut tallies = Vec::new();
        if filter.targets.is_empty() {
            let sees_all = self.level_of(caller) >= Level::Operator || !filter.users.is_empty();
            let admitted = self.jobs.from(0).filter(|(submission, job)| {
                let state = job.status.state();
                (sees_all || submission.spec.uid == caller.uid)
                    && !state.is_final()
                    && filter.admits(&submission.spec, &job.status, state)
            });
            jobs.extend(admitted.map(|(_, job)| (job.status.id, 0)));
            tallies.push(Tally::default());
        }
        for &target in filter.targets.iter().unique() {
            let mut tally = Tally {
                target: Some(target),
                ..Tally::default()
            };
            if let named @ [_, ..] = self.jobs.named_by(&target) {
                let spec = self.jobs.spec(target.job);
                let meant = named.iter().map(|job| &job.status).filter(|job| {
                    target.run.is_none_or(|run| run == job.run)
                        && filter.admits(&spec, job, job.state())
                });
                jobs.extend(meant.map(|job| (job.id, tallies.len())));
            } else if control.action() != Action::Cancel {
                tally.note(target.job, Err("Invalid job id specified"));
            }
            tallies.push(tally);
        }
        // Jobs are taken away from the back of the queue, so that none of them starts in the room
        // of another.
        if matches!(
            control.action(),
            Action::Release | Action::Resume | Action::Requeue
        ) {
            jobs.reverse();
        }
        self.sweep(Sweep {
            caller,
            control,
            jobs,
            tallies,
            responder,
        });
    }

    pub(crate) fn continue_sweep(&mut self) {
        if let Some(sweep) = self.sweeps.pop_front() {
            self.sweep(sweep);
        }
    }

    fn sweep(&mut self, mut sweep: Sweep) {
        let rest = sweep.jobs.len().saturating_sub(JOBS_OF_A_BATCH);
        for (id, tally) in sweep.jobs.drain(rest..).rev() {
            let tally = &mut sweep.tallies[tally];
            if self.jobs.get(id).is_some() {
                let step = tally.target.and_then(|target| target.step);
                tally.note(id, self.apply(sweep.caller, &sweep.control, id, step));
            }
        }
        if sweep.jobs.is_empty() {
            let messages = sweep.tallies.iter().filter_map(Tally::message).collect();
            self.reply(
                sweep.responder,
                Ok(Reply {
                    messages,
                    ..Reply::default()
                }),
            );
        } else {
            self.sweeps.push_back(sweep);
        }
        self.review_jobs();
    }

    fn apply(
        &mut self,
        caller: Caller,
        control: &Control,
        id: u64,
        step: Option<u32>,
    ) -> Result<(), &'static str> {
        let is_operator = self.level_of(caller) >= Level::Operator;
        let spec = self.jobs.spec(id);
        let status = &self.jobs[id].status;
        let state = status.state();
        let action = control.action();
        let hold = status.hold();
        let run = status.run;
        let vouches = action == Action::Release && hold == Hold::None && self.may_still_run(status);
        let needs_an_operator = vouches
            || action == Action::Suspend
            || action == Action::Resume && status.paused_until == 0
            || hold == Hold::Admin
                && matches!(
                    action,
                    Action::Release | Action::Hold | Action::UserHold | Action::RequeueHold
                );
        if !is_operator && (spec.uid != caller.uid || needs_an_operator) {
            return Err(DENIED);
        }
        let own_hold = if is_operator && action != Action::UserHold {
            Hold::Admin
        } else {
            Hold::User
        };
        match (action, state, step) {
            _ if vouches => {
                self.jobs.edit(id).awaits_nodes = false;
                self.settle_strays(id, |_| true);
                self.to_review.push(id);
            }
            (Action::Cancel, ..) if state.is_final() => {}
            (Action::Cancel, _, Some(step)) => {
                self.stop_step(StepKey { job: id, run, step }, State::Cancelled)
            }
            (Action::Cancel, ..) => self.cancel(caller, id),
            (Action::Requeue | Action::RequeueHold, ..) => {
                if spec.interactive || !spec.requeue {
                    return Err(
                        "Requested operation is presently disabled: the job is interactive, or has --no-requeue",
                    );
                }
                if state.is_final() && self.check_capacity(caller, &spec, 1).is_err() {
                    return Err("The queue is full");
                }
                self.requeue_on_request(id)?;
                if action == Action::RequeueHold {
                    self.jobs.edit(id).set_hold(own_hold);
                }
            }
            _ if state.is_final() => return Err(FINISHED),
            (Action::Signal, State::Running | State::Suspended, _) => {
                let is_chosen = |own| {
                    step.map_or(
                        if own == BATCH_STEP {
                            control.to_batch
                        } else {
                            control.to_steps
                        },
                        |step| step == own,
                    )
                };
                let kind = if control.to_batch && control.to_steps {
                    Kind::SignalAll
                } else {
                    Kind::Signal
                };
                self.instruct_steps(id, is_chosen, kind(control.signal));
            }
            (Action::Release, ..) if self.is_held_for_price(id) => {
                self.jobs.edit(id).is_urgent = true;
                self.leave_core(id);
                self.to_review.push(id);
            }
            (Action::Hold | Action::UserHold | Action::Release, ..) => {
                self.jobs.edit(id).set_hold(if action == Action::Release {
                    Hold::None
                } else {
                    own_hold
                });
                self.to_review.push(id);
            }
            (Action::Suspend, State::Running, _) => self.set_suspended(id, true),
            (Action::Resume, State::Suspended, _) => self.set_suspended(id, false),
            (Action::Suspend | Action::Resume, State::Pending, _) => {
                return Err("Job is pending execution");
            }
            (Action::Resume, ..) => return Err("Job is not suspended"),
            (Action::Signal | Action::Suspend, ..) => return Err("Job is not running"),
        }
        Ok(())
    }

    fn is_held_for_price(&self, id: u64) -> bool {
        matches!(
            self.scheduler.wait_reason(JobId(id)),
            Ok(Some(
                WaitReason::HeldForPrice { .. } | WaitReason::NodesParked
            ))
        )
    }

    fn cancel(&mut self, caller: Caller, id: u64) {
        let status = self.jobs.edit(id);
        if status.state() != State::Completing || status.runs_again {
            status.cancelled_by = Some(caller.uid);
            status.runs_again = false;
            status.set_outcome(State::Cancelled);
            self.stop(id, State::Cancelled, "");
        }
    }

    fn requeue_on_request(&mut self, id: u64) -> Result<(), &'static str> {
        match self.jobs[id].status.state() {
            State::Pending => return Err("Job is pending execution"),
            _ if self.jobs.submission_mut(id).is_recalled => return Err(FINISHED),
            state if state.is_final() => self.requeue(id, state),
            _ => {
                self.jobs.edit(id).runs_again = true;
                self.stop(id, State::Requeued, "");
            }
        }
        Ok(())
    }
}
