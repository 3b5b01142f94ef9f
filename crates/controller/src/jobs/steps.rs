//! Steps: what each node is told to run, and what it reports back.
//!
//! An order may be lost with its link. Each therefore follows from the stored state, and is worked
//! out again from that when the node says which steps it knows.

use ebbtide_core::NodeId;
use ebbtide_protocol::limits;
use ebbtide_protocol::messages::instruction::Kind;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::{
    Answer, BATCH_STEP, Caller, Exchange, Instruction, Launch, Order, Output, PROLOG_STEP, Reply,
    State, Step, StepKey, StepRequest, StepResult, order,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonic::Status;

use super::step_layout;
use super::submit::check_payload;
use crate::{Controller, Effect, Responder, refusal};

/// The exchanges that a node has yet to answer.
#[derive(Default)]
pub(crate) struct Exchanges {
    last_id: u64,
    open: FxHashMap<(NodeId, u64), Responder>,
}

impl Controller {
    /// The reply comes when the job has room for the step.
    pub(crate) fn start_step(
        &mut self,
        caller: Caller,
        request: StepRequest,
        responder: Responder,
    ) {
        match self.try_step(caller, &request).transpose() {
            Some(step) => self.reply(
                responder,
                step.map(|step| Reply {
                    step: Some(step),
                    ..Reply::default()
                }),
            ),
            None => self.wait_for_room(caller, request, responder),
        }
    }

    pub(crate) fn try_step(
        &mut self,
        caller: Caller,
        request: &StepRequest,
    ) -> Result<Option<Step>, Status> {
        // A stray that is refused a step no longer does all its work.
        if self.jobs.with_strays.contains(&request.job)
            && self.jobs.spec(request.job).uid == caller.uid
        {
            self.jobs
                .edit(request.job)
                .strays
                .iter_mut()
                .for_each(|stray| stray.is_undisturbed = false);
        }
        let job = self
            .jobs
            .get(request.job)
            .filter(|job| matches!(job.status.state(), State::Running | State::Suspended));
        let job = job.ok_or_else(|| refusal(format!("job {} is not running", request.job)))?;
        if request.run.is_some_and(|run| run != job.status.run) {
            return Err(refusal(format!(
                "job {} has been requeued, and this is an earlier run of it",
                request.job
            )));
        }
        // Not even an operator runs a command as somebody else.
        if self.jobs.spec(request.job).uid != caller.uid {
            return Err(Status::permission_denied(format!(
                "Access/permission denied: job {} is another user's",
                request.job
            )));
        }
        // A step does not end before its `srun` has read its output, so one whose reply was lost is
        // still here.
        if let Some(earlier) = job
            .steps
            .iter()
            .find(|step| step.nonce == request.nonce && request.nonce != 0)
        {
            return Ok(Some(Step {
                request: None,
                ..earlier.clone()
            }));
        }
        let payload = request
            .payload
            .as_ref()
            .filter(|payload| !payload.arguments.is_empty());
        payload
            .ok_or("a step needs a command".into())
            .and_then(check_payload)
            .map_err(refusal)?;
        if job.status.steps_started >= limits::STEPS || request.name.len() > limits::NAME_BYTES {
            return Err(refusal(format!(
                "a job has at most {} steps, with names of at most 1 KiB",
                limits::STEPS
            )));
        }
        let shape = step_layout::shape(&self.jobs.spec(request.job), &job.status, request);
        let request = &StepRequest {
            shape: Some(shape),
            inherited: None,
            ..request.clone()
        };
        let parts = step_layout::place(
            &self.jobs.spec(request.job),
            &job.status,
            &job.steps,
            request,
        )
        .map_err(refusal)?;
        if job.status.state() != State::Running || self.is_in_prolog(request.job) {
            return Ok(None);
        }
        let Some(parts) = parts else { return Ok(None) };
        let status = self.jobs.edit(request.job);
        let key = Some(StepKey {
            job: status.id,
            run: status.run,
            step: status.steps_started,
        });
        status.steps_started += 1;
        let step = Step {
            key,
            name: request.name.clone(),
            nonce: request.nonce,
            parts,
            ..Step::default()
        };
        self.launch(Step {
            request: Some(request.clone()),
            ..step.clone()
        });
        Ok(Some(step))
    }

    pub(crate) fn launch(&mut self, step: Step) {
        let key = *step.key();
        let step = Step {
            state: State::Running.into(),
            started: self.now.milliseconds(),
            ..step
        };
        self.effects
            .extend((0..step.parts.len()).map(|part| Effect::Launch(key, part)));
        self.store.put_step(&step);
        self.jobs.get_mut(key.job).steps.push(step);
    }

    /// Fails if the database has gone since the commit. Whoever leads next then sends the launch.
    pub(crate) fn send_launch(&self, key: StepKey, part: usize) -> anyhow::Result<()> {
        let Some(step) = self.step(key) else {
            return Ok(());
        };
        let status = &self.jobs[key.job].status;
        let node = self.site.node(&step.parts[part].node);
        let payload = (key.step == BATCH_STEP)
            .then(|| self.store.payload(status.submission))
            .transpose();
        if let Err(error) = &payload {
            self.store.confirm()?;
            // The store is there and the script is not. The step fails on the node, and so ends
            // like any other.
            tracing::error!("the script of job {}: {error:#}", key.job);
        }
        let mut step = step.clone();
        // An srun on the controller's machine is at the address by which the node knows that.
        if let Some(request) = step
            .request
            .as_mut()
            .filter(|request| request.launch_address.is_empty())
            && let Some(link) = node.and_then(|node| self.nodes[node as usize].link.as_ref())
        {
            request.launch_address.clone_from(&link.own_address);
        }
        let launch = Launch {
            cluster: self.site.file.name.clone(),
            spec: Some((*self.jobs.spec(key.job)).clone()),
            status: Some(status.clone()),
            step: Some(step),
            part: part as u32,
            payload: payload.ok().flatten(),
            elapsed: status.elapsed(self.now.milliseconds()),
            kill_wait: self.site.file.operation.kill_wait.milliseconds(),
        };
        if let Some(node) = node {
            self.nodes[node as usize].send(Order {
                kind: Some(order::Kind::Launch(launch.into())),
            });
        }
        Ok(())
    }

    pub(crate) fn step(&self, key: StepKey) -> Option<&Step> {
        self.jobs
            .get(key.job)?
            .steps
            .iter()
            .find(|step| *step.key() == key)
    }

    pub(crate) fn stop_step(&mut self, key: StepKey, cause: State) {
        let mut steps = self.jobs.get_mut(key.job).steps.iter_mut();
        if let Some(step) = steps.find(|step| *step.key() == key && step.stopping.is_none()) {
            step.set_stopping(cause);
            self.store.put_step(step);
            self.instruct_steps(key.job, |step| step == key.step, Kind::Stop(cause.into()));
        }
    }

    pub(crate) fn instruct_steps(&mut self, job: u64, is_chosen: impl Fn(u32) -> bool, kind: Kind) {
        for step in self.jobs[job]
            .steps
            .iter()
            .filter(|step| is_chosen(step.key().step))
        {
            if step.key().is_hook() && !matches!(kind, Kind::Stop(_)) {
                continue;
            }
            let nodes = step
                .parts
                .iter()
                .filter(|part| !part.ended)
                .filter_map(|part| self.site.node(&part.node));
            self.effects.extend(
                nodes.map(|node| Effect::Order(node, instruction(*step.key(), 0, kind.clone()))),
            );
        }
    }

    /// A report may come twice, or be about a run that has been given up.
    pub(crate) fn record_result(&mut self, node: NodeId, mut result: StepResult) {
        if let Some(age) = result.age {
            result.ended = self.now.milliseconds() - age;
        }
        let key = *result.key();
        let result = &result;
        if self.nodes[node as usize]
            .unwanted
            .extract_if(.., |other| *other == key)
            .count()
            > 0
        {
            if let Err(error) = self.take_late_result(result) {
                tracing::error!("the result of job {}: {error:#}", key.job);
            }
            self.settle_by_agent(node);
        }
        self.effects.push(Effect::Order(
            node,
            Order {
                kind: Some(order::Kind::Forget(key)),
            },
        ));
        if result.is_node_at_fault && self.step(key).is_some() {
            self.set_service(node, Service::Drain, &result.failure, "ebbtide");
            self.review_node(node);
        } else if key.is_hook() && self.step(key).is_some() {
            self.judge_hook(node, result);
        }
        self.end_part(&self.site.names[node as usize].clone(), result);
    }

    /// The node will never report on its part of these steps.
    pub(crate) fn lose_parts(&mut self, node: &str, job: u64, failure: &str) {
        let keys: Vec<StepKey> = self.jobs[job]
            .steps
            .iter()
            .map(|step| *step.key())
            .collect();
        for key in keys {
            self.end_part(node, &StepResult::lost(key, failure));
        }
    }

    fn end_part(&mut self, node: &str, result: &StepResult) {
        let key = *result.key();
        let Some(part) = self.step(key).and_then(|step| {
            step.parts
                .iter()
                .position(|part| part.node == node && !part.ended)
        }) else {
            return;
        };
        let steps = &mut self.jobs.get_mut(key.job).steps;
        let position = steps
            .iter()
            .position(|step| *step.key() == key)
            .expect("it was just found");
        let step = &mut steps[position];
        step.absorb(part, result);
        let stops_the_rest = result.stopped_for.is_some()
            || !result.failure.is_empty()
            || step.request().kill_on_bad_exit && step.exit().status() != 0;
        if step.parts.iter().any(|part| !part.ended) {
            self.store.put_step(step);
            if stops_the_rest && !key.is_hook() {
                self.stop_step(key, State::Cancelled);
            }
            return;
        }
        let mut step = steps.remove(position);
        step.conclude(self.now.milliseconds(), result);
        self.store.put_step(&step);
        // Whoever waits for the step, or for its room, hears when the job is saved.
        let ran_out_of_memory = self.jobs.edit(key.job).outcome() == State::OutOfMemory;
        if key.step == BATCH_STEP {
            self.follow_batch_step(
                key.job,
                &StepResult {
                    out_of_memory: result.out_of_memory || ran_out_of_memory,
                    ..result.clone()
                },
            );
        } else if key.step == PROLOG_STEP {
            self.follow_prolog(&step);
        } else if !key.is_hook() {
            let status = self.jobs.edit(key.job);
            status.derived_exit = Some(status.derived_exit().worst(*step.exit()));
            if result.out_of_memory && status.state() != State::Completing {
                status.set_outcome(State::OutOfMemory);
            }
        }
        self.finish_if_idle(key.job);
    }

    /// The node has not rebooted, and its agent has lost its journals. A step that it does not know
    /// may have run.
    pub(crate) fn follow_lost_journals(&mut self, node: NodeId, known: &[StepKey]) {
        let name = self.site.names[node as usize].clone();
        self.amend_strays(node, |job, stray| {
            stray.is_beyond_agent = known.iter().all(|key| key.job != job)
        });
        let failure = format!("{name} has lost its journals, so how the step ended is not known");
        let lost = self
            .steps_on(node)
            .into_iter()
            .filter(|key| !known.contains(key))
            .collect_vec();
        lost.iter()
            .map(|key| key.job)
            .unique()
            .for_each(|job| self.add_stray(&name, job, true));
        for key in lost {
            tracing::warn!("job {}: {failure}", key.job);
            self.end_part(
                &name,
                &StepResult {
                    is_unknown: true,
                    ..StepResult::lost(key, &failure)
                },
            );
        }
    }

    /// Those whose part on the node has not ended.
    fn steps_on(&self, node: NodeId) -> Vec<StepKey> {
        let name = &self.site.names[node as usize];
        let steps = self.nodes[node as usize]
            .jobs
            .iter()
            .flat_map(|&job| &self.jobs[job].steps);
        let own = steps.filter(|step| {
            step.parts
                .iter()
                .any(|part| part.node == *name && !part.ended)
        });
        own.map(|step| *step.key()).collect()
    }

    /// A run of the backup goes on only if the node has just the steps of it that the backup has.
    fn check_restored_runs(&mut self, node: NodeId, known: &[StepKey]) {
        for key in known {
            let Some(job) = self.jobs.get(key.job) else {
                continue;
            };
            let has_run = job.status.awaits_nodes && job.status.state() == State::Pending;
            if has_run && !self.jobs.spec(key.job).requeue {
                self.stop(
                    key.job,
                    State::NodeFail,
                    "it has started since the backup, and has --no-requeue",
                );
            }
        }
        let stored = self.steps_on(node);
        for id in self.nodes[node as usize].jobs.clone() {
            let status = &self.jobs[id].status;
            let of_run = |keys: &[StepKey]| -> Vec<u32> {
                keys.iter()
                    .filter(|key| (key.job, key.run) == (id, status.run))
                    .map(|key| key.step)
                    .sorted()
                    .collect()
            };
            if status.is_restored && of_run(known) != of_run(&stored) {
                self.interrupt(id, State::NodeFail, "it has moved on since the backup");
            }
        }
    }

    /// Brings a node that has just connected in line with the store. `known` are the steps that it
    /// has.
    pub(crate) fn reconcile(&mut self, node: NodeId, known: &[StepKey]) {
        if self.unchecked.contains(&node) {
            self.check_restored_runs(node, known);
        }
        let name = self.site.names[node as usize].clone();
        let mut unwanted = known.to_vec();
        let mut never_begun = Vec::new();
        let tell = |effects: &mut Vec<Effect>, key, kind| {
            effects.push(Effect::Order(node, instruction(key, 0, kind)))
        };
        for job in self.nodes[node as usize]
            .jobs
            .iter()
            .map(|&id| &self.jobs[id])
        {
            for step in &job.steps {
                let Some(part) = step
                    .parts
                    .iter()
                    .position(|part| part.node == name && !part.ended)
                else {
                    continue;
                };
                let key = *step.key();
                let is_known = unwanted.extract_if(.., |other| *other == key).count() > 0;
                match step.stopping {
                    Some(cause) if is_known => tell(&mut self.effects, key, Kind::Stop(cause)),
                    Some(cause) => never_begun.push(StepResult {
                        key: Some(key),
                        stopped_for: Some(cause),
                        ..StepResult::default()
                    }),
                    None => {
                        self.effects
                            .extend((!is_known).then_some(Effect::Launch(key, part)));
                        if !key.is_hook() {
                            tell(
                                &mut self.effects,
                                key,
                                Kind::Suspended(job.status.state() == State::Suspended),
                            );
                            tell(
                                &mut self.effects,
                                key,
                                Kind::Limit(job.status.limit.unwrap_or(0)),
                            );
                        }
                    }
                }
            }
        }
        unwanted
            .iter()
            .for_each(|&key| tell(&mut self.effects, key, Kind::Stop(State::NodeFail.into())));
        self.nodes[node as usize].unwanted = unwanted;
        never_begun
            .iter()
            .for_each(|result| self.end_part(&name, result));
        self.settle_by_agent(node);
    }

    /// Passes the request on to the step's supervisor. It changes nothing here.
    pub(crate) fn exchange(&mut self, caller: Caller, exchange: Exchange, responder: Responder) {
        let key = exchange.key.unwrap_or_default();
        let is_running = self.step(key).is_some_and(|step| {
            step.parts
                .iter()
                .any(|part| part.node == exchange.node && !part.ended)
        });
        let node = if is_running {
            self.site.node(&exchange.node)
        } else {
            None
        };
        let reply = match node {
            None => Ok(Reply {
                output: Some(Output {
                    frames: Vec::new(),
                    over: true,
                }),
                ..Reply::default()
            }),
            Some(_) if self.jobs.spec(key.job).uid != caller.uid => {
                Err(Status::permission_denied("Access/permission denied"))
            }
            Some(node) if self.nodes[node as usize].link.is_none() => {
                Err(Status::unavailable("the node is out of reach"))
            }
            Some(node) => {
                self.exchanges.last_id += 1;
                self.exchanges
                    .open
                    .insert((node, self.exchanges.last_id), responder);
                let order = instruction(key, self.exchanges.last_id, Kind::Exchange(exchange));
                return self.effects.push(Effect::Order(node, order));
            }
        };
        self.reply(responder, reply);
    }

    pub(crate) fn pass_answer(&mut self, node: NodeId, answer: Answer) {
        if let Some(responder) = self.exchanges.open.remove(&(node, answer.id)) {
            let reply = answer.output.map(|output| Reply {
                output: Some(output),
                ..Reply::default()
            });
            let _ = responder
                .send(reply.ok_or_else(|| Status::unavailable("the supervisor does not answer")));
        }
    }

    /// Their callers ask again.
    pub(crate) fn drop_exchanges(&mut self, node: NodeId) {
        self.exchanges.open.retain(|&(other, _), _| other != node);
    }
}

fn instruction(key: StepKey, id: u64, kind: Kind) -> Order {
    Order {
        kind: Some(order::Kind::Instruction(Instruction {
            key: Some(key),
            id,
            kind: Some(kind),
        })),
    }
}
