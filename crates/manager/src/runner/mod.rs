//! Runs jobs on nodes: a run starts, it is stopped or its script ends, and its steps are seen off.
//!
//! The runner knows nothing of scheduling. It leaves a job whose last step has ended to be
//! reviewed, and the dispatcher then settles its account and frees its room.

mod hooks;
mod mail;
mod reconcile;
mod speeds;
mod step_layout;
mod steps;
mod strays;

use std::mem;

use ebbtide_core::{Allocation, NodeId};
use ebbtide_energy::{Duration, Time};

use crate::alarms::{Alarm, Alarms};
use crate::jobs::Jobs;
use crate::limits;
use crate::model::{Choice, Exit, News, Part, Run, Spec, State, Step, StepKey, StepResult};
use crate::nodes::Nodes;
use crate::outbox::{Effect, Instruction, Outbox};
use crate::site::Site;

pub(crate) struct Runner {
    /// The time of this batch, which runs backwards only with a step of the clock.
    pub(crate) now: Time,
    pub(crate) site: Site,
    pub(crate) jobs: Jobs,
    pub(crate) nodes: Nodes,
    pub(crate) alarms: Alarms,
    pub(crate) out: Outbox,
}

impl Runner {
    pub(crate) fn start(&mut self, id: u64, allocation: &Allocation) {
        let spec = self.jobs.spec(id);
        let shares = self.nodes.occupy(id, spec, allocation, &self.site);
        let until_deadline = spec.deadline.map(|deadline| deadline - self.now);
        let variant = self.jobs[id].variant.clone();
        let run = self.jobs.edit(id);
        if let Some(variant) = variant {
            let partition = variant.partition.clone();
            let portions = variant.portions.clone();
            run.choice = Some(Box::new(Choice {
                partition,
                portions,
            }));
            run.limit = self.site.limit_as(&variant, run);
        }
        run.started = Some(self.now);
        run.shares = shares;
        run.limit = run.limit.or(until_deadline);
        self.jobs.set_state(self.now, id, State::Running);
        self.reconsider_speeds(id);
        self.mail_of_start(id);
        if !self.launch_hook(id, StepKey::PROLOG) {
            self.launch_script(id);
        }
    }

    /// Stops a run through no fault of its own. Another follows, if the job allows that.
    pub(crate) fn interrupt(&mut self, id: u64, outcome: State, note: &str) {
        let spec = self.jobs.spec(id);
        let run = &self.jobs[id].run;
        if run.state.is_under_way() {
            let has_tries = outcome != State::NodeFail || run.number < limits::NODE_FAILURES;
            self.jobs.edit(id).runs_again = spec.requeue && !spec.interactive && has_tries;
            self.stop(id, outcome, Some(note));
        }
    }

    /// Ends the run in `outcome`, once its steps have stopped. The first outcome stands.
    pub(crate) fn stop(&mut self, id: u64, outcome: State, note: Option<&str>) {
        let state = self.jobs[id].run.state;
        if state.is_final() || state == State::Completing {
            return;
        }
        let run = self.jobs.edit(id);
        run.outcome = Some(outcome);
        run.note = note.map(String::from);
        run.ended.get_or_insert(self.now);
        if state == State::Suspended {
            run.end_suspension(self.now);
            run.paused_until = None;
        }
        self.jobs.set_state(self.now, id, State::Completing);
        let cause = match outcome {
            State::Completed | State::Failed | State::OutOfMemory => State::Cancelled,
            other => other,
        };
        for key in self.step_keys(id) {
            self.stop_step(key, cause);
        }
    }

    /// Puts the run on record as having ended in `outcome`, and begins the next.
    pub(crate) fn requeue(&mut self, id: u64, outcome: State) {
        self.jobs.get_mut(id).variant = None;
        let limit = self.site.limit_of(self.jobs.spec(id));
        let run = self.jobs.edit(id);
        let next = Run {
            id,
            number: run.number + 1,
            submission: run.submission,
            task: run.task,
            state: run.state,
            hold: run.hold,
            dependency_met: run.dependency_met,
            awaits_nodes: run.awaits_nodes,
            strays: mem::take(&mut run.strays),
            submitted: self.now,
            // A job that was interrupted keeps its place in the queue.
            eligible: match outcome {
                State::NodeFail | State::Preempted => run.eligible,
                _ => None,
            },
            limit,
            ..Run::default()
        };
        let ended = Run {
            state: outcome,
            ..mem::replace(run, next)
        };
        let news = News::Job(self.jobs.spec(id).clone(), ended.clone().into());
        self.jobs.news.push(news);
        self.out.past_runs.push(ended);
        self.jobs.set_state(self.now, id, State::Pending);
    }

    /// For the core, which may also move the end of a pause. A job that an operator has suspended
    /// stays theirs to resume.
    pub(crate) fn pause(&mut self, id: u64, until: Time, cost: Duration) {
        let run = &self.jobs[id].run;
        let is_running = run.state == State::Running;
        if !is_running && run.paused_until.is_none() {
            return;
        }
        let run = self.jobs.edit(id);
        run.paused_until = Some(until);
        run.pause_costs = run.pause_costs + cost;
        run.was_paused = true;
        self.jobs.to_review.push(id);
        match is_running {
            true => self.suspend(id),
            false => self.tell_of_suspension(id),
        }
    }

    pub(crate) fn suspend(&mut self, id: u64) {
        self.jobs.edit(id).suspended_since = Some(self.now);
        self.jobs.set_state(self.now, id, State::Suspended);
        self.tell_of_suspension(id);
    }

    /// Returns how long it was suspended, unless that was the core's doing.
    pub(crate) fn resume(&mut self, id: u64) -> Option<Duration> {
        let run = self.jobs.edit(id);
        let length = run.end_suspension(self.now);
        let was_planned = run.paused_until.take().is_some();
        self.jobs.set_state(self.now, id, State::Running);
        self.tell_of_suspension(id);
        (!was_planned).then_some(length)
    }

    pub(crate) fn set_limit(&mut self, id: u64, limit: Option<Duration>) {
        let run = self.jobs.edit(id);
        let former = mem::replace(&mut run.limit, limit);
        run.has_own_limit = true;
        if run.state.is_active() {
            run.former_limit = run.former_limit.max(former.unwrap_or(Duration::FOREVER));
            self.instruct_steps(id, |_| true, Instruction::Limit(limit));
        }
    }

    pub(crate) fn respecify(&mut self, submission: u64, spec: Spec) {
        self.jobs.replace_spec(submission, spec);
        self.out.respecified.push(submission);
    }

    /// Frees the nodes of a run whose last step has ended.
    pub(crate) fn vacate(&mut self, id: u64) {
        let run = &self.jobs[id].run;
        self.nodes.vacate(run, &self.site);
        let nodes = run
            .shares
            .iter()
            .filter_map(|share| self.site.node(&share.node));
        self.out
            .effects
            .extend(nodes.map(|node| Effect::Vacate(node, id, run.number)));
    }

    /// The node keeps something for this run, and may have missed its end.
    pub(crate) fn check_tenant(&mut self, node: NodeId, StepKey { job, run, .. }: StepKey) {
        if !self.nodes[node].jobs.contains(&job) || self.jobs[job].run.number != run {
            self.out.effects.push(Effect::Vacate(node, job, run));
        }
    }

    /// When the job is next reviewed if nothing happens to it.
    pub(crate) fn set_job_alarm(&mut self, id: u64, time: Option<Time>) {
        if let Some(earlier) = mem::replace(&mut self.jobs.get_mut(id).alarm, time) {
            self.alarms.cancel(earlier, Alarm::Job(id));
        }
        if let Some(time) = time {
            self.alarms.set(time, Alarm::Job(id));
        }
    }

    fn tell_of_suspension(&mut self, id: u64) {
        self.instruct_steps(id, |_| true, suspension_of(&self.jobs[id].run, self.now));
        self.reconsider_speeds(id);
    }

    fn launch_script(&mut self, id: u64) {
        if self.jobs.spec(id).interactive {
            return;
        }
        let run = &self.jobs[id].run;
        let is_suspended = run.suspended_since.is_some();
        let first = &run.shares[0];
        self.launch(Step {
            key: StepKey {
                job: id,
                run: run.number,
                step: StepKey::BATCH,
            },
            name: "batch".into(),
            parts: vec![Part {
                node: first.node.clone(),
                tasks: 1,
                cpus: first.cpus,
                gpus: first.gpus.clone(),
                ..Part::default()
            }],
            ..Step::default()
        });
        if is_suspended {
            self.tell_of_suspension(id);
        }
    }

    /// The script's end is the job's.
    fn follow_script(&mut self, id: u64, result: &StepResult) {
        if self.jobs[id].run.state == State::Completing {
            return;
        }
        let run = self.jobs.edit(id);
        run.ended = Some(result.end_between(run.started.unwrap_or(self.now), self.now));
        let failure = result.failure.as_deref();
        let (outcome, exit) = match result.stopped_for {
            Some(State::NodeFail) if result.is_unknown => {
                return self.stop(id, State::NodeFail, failure);
            }
            Some(State::NodeFail) => {
                return self.interrupt(
                    id,
                    State::NodeFail,
                    failure.unwrap_or("its node was shut down"),
                );
            }
            Some(cause) => (cause, Exit::default()),
            None if result.out_of_memory || run.outcome == Some(State::OutOfMemory) => (
                State::OutOfMemory,
                Exit {
                    code: 0,
                    signal: 125,
                },
            ),
            None => (result.outcome(), result.exit),
        };
        run.exit = Some(exit);
        self.stop(id, outcome, failure);
    }
}

fn suspension_of(run: &Run, now: Time) -> Instruction {
    match run.paused_until {
        Some(until) => Instruction::Pause(until - now),
        None => Instruction::Suspended(run.state == State::Suspended),
    }
}
