//! A run of a job: it starts, it is stopped or its script ends, and it is over when its last step
//! is.

use std::mem;

use ebbtide_core::{Allocation, Eviction, JobId};
use ebbtide_energy::{Duration, Time};
use ebbtide_protocol::limits;
use ebbtide_protocol::messages::instruction::Kind;
use ebbtide_protocol::messages::{
    BATCH_STEP, EPILOG_STEP, Exit, PROLOG_STEP, Part, Share, State, Status, Step, StepKey,
    StepResult,
};

use crate::{Controller, instant};

impl Controller {
    pub(crate) fn start(&mut self, id: u64, allocation: &Allocation) {
        let spec = self.jobs.spec(id);
        let now = self.now.milliseconds();
        let shares = self.occupy(id, &spec, allocation);
        let status = self.jobs.edit(id);
        status.started = now;
        status.shares = shares;
        if spec.deadline != 0 {
            status.limit = status.limit.or(Some(spec.deadline - now));
        }
        self.set_state(id, State::Running);
        if !self.launch_hook(id, PROLOG_STEP) {
            self.launch_script(id);
        }
    }

    pub(crate) fn launch_script(&mut self, id: u64) {
        let status = &self.jobs[id].status;
        let Share {
            node, cpus, gpus, ..
        } = status.shares[0].clone();
        let key = Some(StepKey {
            job: id,
            run: status.run,
            step: BATCH_STEP,
        });
        let is_suspended = status.suspended_since != 0;
        if !self.jobs.spec(id).interactive {
            let parts = vec![Part {
                node,
                tasks: 1,
                cpus,
                gpus,
                ended: false,
            }];
            self.launch(Step {
                key,
                name: "batch".into(),
                parts,
                ..Step::default()
            });
            self.instruct_steps(id, |_| is_suspended, Kind::Suspended(true));
        }
    }

    /// A batch job's supervisor enforces its limit, and alone knows whether it was reached.
    pub(crate) fn review_running(&mut self, id: u64) {
        match self.jobs[id].status.paused_until {
            0 => {}
            until if instant(until) > self.now => return self.set_job_alarm(id, instant(until)),
            _ => self.set_suspended(id, false),
        }
        let status = &self.jobs[id].status;
        let is_timed = status.state() == State::Running && self.jobs.spec(id).interactive;
        let left = if is_timed {
            status.time_left(self.now)
        } else {
            None
        };
        if left.is_some_and(|left| left <= 0) {
            return self.stop(id, State::Timeout, "");
        }
        if let Some(attendance_due) = self.check_attendance(id) {
            let limit = left.map_or(Time::NEVER, |left| {
                self.now + Duration::from_milliseconds(left)
            });
            self.set_job_alarm(id, limit.min(attendance_due));
        }
    }

    pub(crate) fn evict(&mut self, id: u64, cause: Eviction, by: Option<JobId>) {
        self.jobs.get_mut(id).is_evicted = true;
        let claimant = by
            .map(|job| format!(" for job {}", job.0))
            .unwrap_or_default();
        self.interrupt(id, State::Preempted, &format!("{cause}{claimant}"));
    }

    /// Stops a run through no fault of its own. Another follows, if the job allows that.
    pub(crate) fn interrupt(&mut self, id: u64, outcome: State, note: &str) {
        let spec = self.jobs.spec(id);
        let status = &self.jobs[id].status;
        if matches!(status.state(), State::Running | State::Suspended) {
            let has_tries = outcome != State::NodeFail || status.run < limits::NODE_FAILURES;
            self.jobs.edit(id).runs_again = spec.requeue && !spec.interactive && has_tries;
            self.stop(id, outcome, note);
        }
    }

    /// Ends the run in `outcome`, once its steps have stopped. The first outcome stands.
    pub(crate) fn stop(&mut self, id: u64, outcome: State, note: &str) {
        let state = self.jobs[id].status.state();
        if state.is_final() || state == State::Completing {
            return;
        }
        let now = self.now.milliseconds();
        let status = self.jobs.edit(id);
        status.set_outcome(outcome);
        status.note = note.into();
        if status.ended == 0 {
            status.ended = now;
        }
        if state == State::Suspended {
            status.end_suspension(now);
            status.paused_until = 0;
        }
        self.set_state(id, State::Completing);
        let keys: Vec<StepKey> = self.jobs[id].steps.iter().map(|step| *step.key()).collect();
        let cause = if matches!(
            outcome,
            State::Completed | State::Failed | State::OutOfMemory
        ) {
            State::Cancelled
        } else {
            outcome
        };
        keys.into_iter().for_each(|key| self.stop_step(key, cause));
        self.finish_if_idle(id);
    }

    /// The script's end is the job's.
    pub(crate) fn follow_batch_step(&mut self, id: u64, result: &StepResult) {
        let exit = result.exit.unwrap_or_default();
        let now = self.now.milliseconds();
        if self.jobs[id].status.state() == State::Completing {
            return;
        }
        let status = self.jobs.edit(id);
        // The node's clock says how long it ran while the controller was away.
        status.ended = result.ended.clamp(status.started.min(now), now);
        let (outcome, exit) = match result.stopped_for.map(|_| result.stopped_for()) {
            Some(State::NodeFail) if result.is_unknown => {
                return self.stop(id, State::NodeFail, &result.failure);
            }
            Some(State::NodeFail) if result.failure.is_empty() => {
                return self.interrupt(id, State::NodeFail, "its node was shut down");
            }
            Some(State::NodeFail) => return self.interrupt(id, State::NodeFail, &result.failure),
            Some(cause) => (cause, Exit::default()),
            None if result.out_of_memory => (
                State::OutOfMemory,
                Exit {
                    code: 0,
                    signal: 125,
                },
            ),
            None => (result.outcome(), exit),
        };
        status.exit = Some(exit);
        self.stop(id, outcome, &result.failure);
    }

    pub(crate) fn finish_if_idle(&mut self, id: u64) {
        let job = &self.jobs[id];
        if job.status.state() != State::Completing || !job.steps.is_empty() {
            return;
        }
        if !job.status.has_begun_epilog && self.launch_hook(id, EPILOG_STEP) {
            return self.jobs.edit(id).has_begun_epilog = true;
        }
        self.charge(id);
        let job = &self.jobs[id];
        let energy = self.energy(&job.status);
        let outcome = job.status.outcome();
        let runs_again = job.status.runs_again;
        self.vacate(id);
        self.totals.saved_by_shifting += energy.as_ref().map_or(0.0, |energy| energy.saved);
        self.jobs.edit(id).energy = energy;
        if mem::take(&mut self.jobs.get_mut(id).is_evicted) && runs_again {
            self.scheduler
                .stopped(self.now, JobId(id))
                .expect("the core has evicted it");
        } else {
            self.leave_core(id);
            self.fill_throttle(id);
        }
        if runs_again {
            self.requeue(id, outcome)
        } else {
            self.set_state(id, outcome)
        }
    }

    /// Puts the run on record as having ended in `outcome`, and begins the next.
    pub(crate) fn requeue(&mut self, id: u64, outcome: State) {
        let spec = self.jobs.spec(id);
        let now = self.now.milliseconds();
        let status = self.jobs.edit(id);
        let mut ended = mem::take(status);
        let Status {
            submission,
            task,
            state,
            hold,
            dependency_met,
            awaits_nodes,
            ..
        } = ended;
        *status = Status {
            id,
            run: ended.run + 1,
            submission,
            task,
            state,
            hold,
            dependency_met,
            awaits_nodes,
            strays: mem::take(&mut ended.strays),
            submitted: now,
            ..Status::default()
        };
        status.limit = self.site.limit_of(&spec);
        // A job that was interrupted keeps its place in the queue.
        status.eligible = if matches!(outcome, State::NodeFail | State::Preempted) {
            ended.eligible
        } else {
            0
        };
        ended.set_state(outcome);
        self.store.put_run(&ended);
        self.set_state(id, State::Pending);
    }

    /// A job that an operator has suspended stays theirs to resume.
    pub(crate) fn pause(&mut self, id: u64, until: Time, cost: Duration) {
        if self.jobs[id].status.state() == State::Running {
            let status = self.jobs.edit(id);
            status.paused_until = until.milliseconds();
            status.pause_costs += cost.milliseconds();
            status.was_paused = true;
            self.set_suspended(id, true);
            self.to_review.push(id);
        }
    }

    pub(crate) fn set_suspended(&mut self, id: u64, suspended: bool) {
        let now = self.now;
        let status = self.jobs.edit(id);
        if suspended {
            status.suspended_since = now.milliseconds();
        } else {
            let pause = status.end_suspension(now.milliseconds());
            // The core has allowed for a pause of its own making.
            if mem::take(&mut status.paused_until) == 0 {
                let _ = self.scheduler.resumed(JobId(id), pause);
            }
        }
        self.set_state(
            id,
            if suspended {
                State::Suspended
            } else {
                State::Running
            },
        );
        self.instruct_steps(id, |_| true, Kind::Suspended(suspended));
    }
}
