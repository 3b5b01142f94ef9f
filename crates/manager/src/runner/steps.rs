//! Steps: what each node is told to run, and what it reports back.

use ebbtide_core::NodeId;

use super::{Runner, step_layout};
use crate::limits;
use crate::model::{Caller, Service, State, Step, StepKey, StepRequest, StepResult};
use crate::outbox::{Effect, Instruction, Lookup};
use crate::refusal::{Denial, FormFault, JobFault, Refusal};

impl Runner {
    /// Starts the step, or returns `None` while its job has no room for it.
    pub(crate) fn try_step(
        &mut self,
        caller: &Caller,
        request: &StepRequest,
    ) -> Result<Option<Step>, Refusal> {
        let id = request.job;
        // A stray that is refused a step no longer does all its work.
        if self.jobs.with_strays.contains(&id) && self.jobs.spec(id).uid == caller.uid {
            for stray in &mut self.jobs.edit(id).strays {
                stray.is_undisturbed = false;
            }
        }
        let job = self.jobs.get(id).filter(|job| job.run.state.is_under_way());
        let job = job.ok_or(JobFault::TakesNoStep(id))?;
        let spec = self.jobs.spec(id);
        if request.run.is_some_and(|number| number != job.run.number) {
            return Err(JobFault::EarlierRun(id).into());
        }
        // Not even an operator runs a command as somebody else.
        if spec.uid != caller.uid {
            return Err(Denial::StepInAnothersJob(id).into());
        }
        // A step does not end before its `srun` has read its output, so one whose reply was lost is
        // still here.
        let is_a_repeat = |step: &&Step| step.nonce.is_some() && step.nonce == request.nonce;
        if let Some(earlier) = job.steps.iter().find(is_a_repeat) {
            return Ok(Some(earlier.without_request()));
        }
        if request.payload.arguments.is_empty() {
            return Err(FormFault::NoCommand.into());
        }
        if request.others.len() >= limits::COMPONENTS {
            return Err(FormFault::Components.into());
        }
        if job.run.steps_started >= limits::STEPS || request.name.len() > limits::NAME_BYTES {
            return Err(FormFault::ManySteps.into());
        }
        let request = StepRequest {
            shape: step_layout::shape(spec, &job.run, request),
            inherited: None,
            ..request.clone()
        };
        let parts = step_layout::place(spec, &job.run, &job.steps, &request)?;
        let may_start = job.run.state == State::Running && !self.is_in_prolog(id);
        let (Some(parts), true) = (parts, may_start) else {
            return Ok(None);
        };
        let run = self.jobs.edit(id);
        let step = Step {
            key: StepKey {
                job: id,
                run: run.number,
                step: run.steps_started,
            },
            name: request.name.clone(),
            nonce: request.nonce,
            parts,
            ..Step::default()
        };
        run.steps_started += 1;
        self.launch(Step {
            request: Some(request.into()),
            ..step.clone()
        });
        Ok(Some(step))
    }

    pub(crate) fn stop_step(&mut self, key: StepKey, cause: State) {
        let mut steps = self.jobs.get_mut(key.job).steps.iter_mut();
        if let Some(step) = steps.find(|step| step.key == key && step.stopping.is_none()) {
            step.stopping = Some(cause);
            self.out.save_step(step);
            self.instruct_steps(key.job, |step| step == key.step, Instruction::Stop(cause));
        }
    }

    /// A site's hook is told nothing but to stop.
    pub(crate) fn instruct_steps(
        &mut self,
        job: u64,
        is_chosen: impl Fn(u32) -> bool,
        instruction: Instruction,
    ) {
        let is_for_hooks = matches!(instruction, Instruction::Stop(_));
        for step in &self.jobs[job].steps {
            if is_chosen(step.key.step) && (is_for_hooks || !step.key.is_hook()) {
                let live = step.parts.iter().filter(|part| !part.ended);
                for node in live.filter_map(|part| self.site.node(&part.node)) {
                    self.out
                        .effects
                        .push(Effect::Instruct(node, step.key, instruction));
                }
            }
        }
    }

    /// A report may come twice, or be about a run that has been given up.
    pub(crate) fn record_result(&mut self, node: NodeId, result: &StepResult, lookup: &dyn Lookup) {
        let key = result.key;
        let unwanted = &mut self.nodes[node].unwanted;
        if unwanted.contains(&key) {
            unwanted.retain(|&other| other != key);
            if let Err(error) = self.take_late_result(result, lookup) {
                tracing::error!("the result of job {}: {error}", key.job);
            }
            self.settle_by_agent(node);
        }
        self.out.effects.push(Effect::Forget(node, key));
        if self.jobs.step(key).is_none() {
            return;
        }
        if result.is_node_at_fault {
            let reason = result.failure.as_deref().unwrap_or_default();
            self.nodes
                .set_service(self.now, node, Service::Drain, reason, "ebbtide");
        } else if key.is_hook() {
            self.judge_hook(node, result);
        }
        let name = self.site.name(node).to_owned();
        self.end_part(&name, result);
    }

    pub(super) fn launch(&mut self, step: Step) {
        let step = Step {
            state: State::Running,
            started: self.now,
            ..step
        };
        let parts = 0..step.parts.len();
        self.out
            .effects
            .extend(parts.map(|part| Effect::Launch(step.key, part)));
        self.out.save_step(&step);
        self.jobs.get_mut(step.key.job).steps.push(step);
    }

    pub(super) fn step_keys(&self, job: u64) -> Vec<StepKey> {
        self.jobs[job].steps.iter().map(|step| step.key).collect()
    }

    /// Does nothing unless the step has a part on the node that has not ended.
    pub(super) fn end_part(&mut self, node: &str, result: &StepResult) {
        let key = result.key;
        let Some(part) = self.jobs.step(key).and_then(|step| step.live_part_on(node)) else {
            return;
        };
        let steps = &mut self.jobs.get_mut(key.job).steps;
        let position = steps
            .iter()
            .position(|step| step.key == key)
            .expect("it was just found");
        let step = &mut steps[position];
        step.absorb(part, result);
        if step.parts.iter().all(|part| part.ended) {
            let mut step = steps.remove(position);
            step.conclude(self.now, result);
            self.out.save_step(&step);
            return self.follow_step_end(&step, result);
        }
        self.out.save_step(step);
        let is_strict = step
            .request
            .as_ref()
            .is_some_and(|own| own.kill_on_bad_exit);
        let has_failed = step.exit.is_some_and(|exit| exit.status() != 0);
        let was_cut_short = result.stopped_for.is_some() || result.failure.is_some();
        if (was_cut_short || is_strict && has_failed) && !key.is_hook() {
            self.stop_step(key, State::Cancelled);
        }
    }

    fn follow_step_end(&mut self, step: &Step, last: &StepResult) {
        let id = step.key.job;
        // Whoever waits for the step, or for its room, hears because the job has been edited.
        let run = self.jobs.edit(id);
        match step.key.step {
            StepKey::BATCH => self.follow_script(id, last),
            StepKey::PROLOG => self.follow_prolog(step),
            StepKey::EPILOG => {}
            _ => {
                let exit = step.exit.unwrap_or_default();
                run.derived_exit = Some(run.derived_exit.unwrap_or_default().worst(exit));
                if last.out_of_memory && run.state != State::Completing {
                    run.outcome = Some(State::OutOfMemory);
                }
            }
        }
        self.jobs.to_review.push(id);
    }
}
