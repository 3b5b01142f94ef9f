//! What `scancel` and `scontrol` do to jobs.

use ebbtide_core::{JobId, WaitReason};

use super::Controller;
use crate::protocol::control::Action;
use crate::protocol::instruction::Kind;
use crate::protocol::user::Level;
use crate::protocol::{BATCH_STEP, Caller, Control, Hold, Reply, State, StepKey};

pub(super) const DENIED: &str = "Access/permission denied";
pub(super) const FINISHED: &str = "Job has already finished";

impl Controller {
    /// The reply has a message for each target that was refused.
    pub(super) fn control(&mut self, caller: Caller, control: &Control) -> Reply {
        let (filter, mut messages) = (control.filter.clone().unwrap_or_default(), Vec::new());
        let admits = |controller: &Controller, id: u64| {
            let status = &controller.jobs[id].status;
            filter.admits(&controller.jobs.spec(id), status, status.state())
        };
        if filter.targets.is_empty() {
            let is_operator = self.level_of(caller) >= Level::Operator;
            let own = self.jobs.from(0).filter(|(submission, _)| {
                is_operator || submission.spec.uid == caller.uid || !filter.users.is_empty()
            });
            let ids: Vec<u64> = own
                .map(|(_, job)| &job.status)
                .filter(|job| !job.state().is_final())
                .map(|job| job.id)
                .filter(|&id| admits(self, id))
                .collect();
            let denied = ids.into_iter().filter(|&id| self.apply(caller, control, id, None) == Err(DENIED));
            messages.extend(denied.min().map(|id| format!("{DENIED} for job {id}")));
        }
        for target in &filter.targets {
            let named = self.jobs.named_by(target);
            let meant = named.iter().filter(|job| target.run.is_none_or(|run| run == job.status.run));
            let ids: Vec<u64> = meant.map(|job| job.status.id).filter(|&id| admits(self, id)).collect();
            let is_known = !named.is_empty();
            let outcomes: Vec<_> =
                ids.into_iter().map(|id| self.apply(caller, control, id, target.step)).collect();
            // For an array it is enough that the action suits some of its tasks.
            let fault = match outcomes.iter().find_map(|outcome| outcome.err()) {
                _ if !is_known && control.action() != Action::Cancel => Some("Invalid job id specified"),
                fault => fault.filter(|_| !outcomes.contains(&Ok(()))),
            };
            messages.extend(fault.map(|fault| format!("{fault} for job {target}")));
        }
        Reply { messages, ..Reply::default() }
    }

    fn apply(
        &mut self,
        caller: Caller,
        control: &Control,
        id: u64,
        step: Option<u32>,
    ) -> Result<(), &'static str> {
        let is_operator = self.level_of(caller) >= Level::Operator;
        let (spec, status) = (self.jobs.spec(id), &self.jobs[id].status);
        let (state, action, hold, run) = (status.state(), control.action(), status.hold(), status.run);
        let needs_an_operator = action == Action::Suspend
            || action == Action::Resume && status.paused_until == 0
            || hold == Hold::Admin
                && matches!(action, Action::Release | Action::Hold | Action::UserHold | Action::RequeueHold);
        if !is_operator && (spec.uid != caller.uid || needs_an_operator) {
            return Err(DENIED);
        }
        let own_hold = if is_operator && action != Action::UserHold { Hold::Admin } else { Hold::User };
        match (action, state, step) {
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
                self.requeue_on_request(id)?;
                if action == Action::RequeueHold {
                    self.jobs.edit(id).set_hold(own_hold);
                }
            }
            _ if state.is_final() => return Err(FINISHED),
            (Action::Signal, State::Running | State::Suspended, _) => {
                let is_chosen = |own| {
                    step.map_or(if own == BATCH_STEP { control.to_batch } else { control.to_steps }, |step| {
                        step == own
                    })
                };
                let kind = if control.to_batch && control.to_steps { Kind::SignalAll } else { Kind::Signal };
                self.instruct_steps(id, is_chosen, kind(control.signal));
            }
            (Action::Release, ..) if self.is_held_for_price(id) => {
                self.jobs.edit(id).is_urgent = true;
                self.leave_core(id);
                self.to_review.push(id);
            }
            (Action::Hold | Action::UserHold | Action::Release, ..) => {
                self.jobs.edit(id).set_hold(if action == Action::Release { Hold::None } else { own_hold });
                self.to_review.push(id);
            }
            (Action::Suspend, State::Running, _) => self.set_suspended(id, true),
            (Action::Resume, State::Suspended, _) => self.set_suspended(id, false),
            (Action::Suspend | Action::Resume, State::Pending, _) => return Err("Job is pending execution"),
            (Action::Resume, ..) => return Err("Job is not suspended"),
            (Action::Signal | Action::Suspend, ..) => return Err("Job is not running"),
        }
        Ok(())
    }

    fn is_held_for_price(&self, id: u64) -> bool {
        matches!(
            self.scheduler.wait_reason(JobId(id)),
            Ok(Some(WaitReason::HeldForPrice { .. } | WaitReason::NodesParked))
        )
    }

    fn cancel(&mut self, caller: Caller, id: u64) {
        let status = self.jobs.edit(id);
        if status.state() != State::Completing || status.runs_again {
            (status.cancelled_by, status.runs_again) = (Some(caller.uid), false);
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
