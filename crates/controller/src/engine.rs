//! The controller's loop: a batch of events, a pass, a commit, and then the effects.

use std::mem;
use std::sync::mpsc::{Receiver, RecvTimeoutError};

use anyhow::Result;
use ebbtide_core::{Decision, NodeId};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::{ClockReading, KnownPrices, Update};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Caller, Hello, JoinRequest, Reply, report};
use tonic::Status;

use crate::nodes::membership::Link;
use crate::server::turns::Turn;
use crate::{Alarm, Controller, Effect, Responder, instant, refusal};

/// Bounds how long the first event of a batch waits for its answer.
const LARGEST_BATCH: usize = 2048;

pub(crate) enum Event {
    Request(Caller, Box<Kind>, Responder, Turn),
    Join(JoinRequest, Responder<Vec<u8>>),
    Linked(String, Link, Hello),
    /// From the node of this name, over the link with this number. `None` when that link has ended.
    Report(String, u64, Option<report::Kind>),
    /// A power command has ended, or failed as the text says.
    Switched {
        node: String,
        on: bool,
        failure: Option<String>,
    },
    Series(Update),
    Stop,
}

/// It keeps `prices` up to date for whoever leads here next.
pub(crate) fn run(
    mut controller: Controller,
    inbox: &Receiver<Event>,
    prices: &mut KnownPrices,
) -> Result<()> {
    let mut batch = Vec::new();
    let mut clocks = ClockReading::take();
    controller.follow_outage()?;
    controller.start_core();
    loop {
        if let Some(step) = clocks.retake() {
            controller.follow_step(step);
        }
        controller.now = controller.now.max(clocks.wall);
        let stops = batch.iter().any(|event| matches!(event, Event::Stop));
        let has_series = batch.iter().any(|event| matches!(event, Event::Series(_)));
        batch.drain(..).for_each(|event| controller.handle(event));
        if has_series {
            prices.clone_from(&controller.prices);
        }
        match controller.conclude() {
            _ if stops => return Ok(()),
            outcome => controller = outcome?,
        }
        // The wall clock may jump, so it is looked at every second.
        let sleep = (controller.next_wake_up() - instant(ebbtide_host::now()))
            .clamp(Duration::ZERO, Duration::SECOND);
        match inbox.recv_timeout(std::time::Duration::from_millis(sleep.milliseconds() as u64)) {
            Ok(first) => batch.extend(
                [first]
                    .into_iter()
                    .chain(inbox.try_iter().take(LARGEST_BATCH)),
            ),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

impl Controller {
    fn next_wake_up(&self) -> Time {
        if !self.sweeps.is_empty() {
            return self.now;
        }
        let times = self
            .alarms
            .first()
            .map(|&(time, _)| time)
            .into_iter()
            .chain(self.scheduler.next_wake_up());
        if self.stalled.is_some() {
            Time::NEVER
        } else {
            times.min().unwrap_or(Time::NEVER)
        }
    }

    fn handle(&mut self, event: Event) {
        match (event, &self.stalled) {
            (Event::Request(caller, request, responder, turn), _) => {
                self.serve(caller, *request, responder);
                self.effects
                    .extend((!turn.is_empty()).then_some(Effect::EndTurn(turn)));
            }
            (Event::Series(series), _) => self.follow_series(series),
            // Agents keep their results, and come back.
            (_, Some(_)) => {}
            (Event::Stop, _) => self.store_memory(),
            (Event::Join(request, responder), _) => {
                let outcome = self.enrol(request);
                self.effects.push(Effect::Joined(responder, outcome));
            }
            (Event::Linked(name, link, hello), _) => self.link(&name, link, hello),
            (Event::Report(name, link, report), _) => self.hear(&name, link, report),
            (Event::Switched { node, on, failure }, _) => self.switched(&node, on, failure),
        }
    }

    fn serve(&mut self, caller: Caller, request: Kind, responder: Responder) {
        let reply = match (request, &self.stalled) {
            (Kind::Queue(filter), _) => Ok(self.list(&filter)),
            (Kind::Cluster(_), _) => Ok(self.describe()),
            (Kind::Overview(_), _) => Ok(self.overview()),
            (Kind::Accounts(_), _) => Ok(Reply {
                accounting: Some(self.site.directory.accounting.clone()),
                queues: self.queue_views(),
                cluster_name: self.site.file.name.clone(),
                ..Reply::default()
            }),
            (Kind::Authenticate(token), _) => self.authenticate(&token),
            (Kind::History(_), _) => Err(Status::internal("the server reads the history itself")),
            (Kind::Watch(watch), _) => return self.watch(caller, watch, responder),
            (Kind::Exchange(_) | Kind::StartStep(_) | Kind::Finish(_), Some(cause)) => {
                Err(Status::unavailable(cause))
            }
            (_, Some(cause)) => Err(refusal(cause)),
            (Kind::Exchange(exchange), _) => return self.exchange(caller, exchange, responder),
            (Kind::StartStep(request), _) => return self.start_step(caller, *request, responder),
            (Kind::Submit(submit), _) => self.submit(caller, *submit),
            (Kind::Control(control), _) => return self.control(caller, control, responder),
            (Kind::Finish(finish), _) => self.finish_interactive(caller, finish),
            (Kind::SetNodes(request), _) => self.set_nodes(caller, &request),
            (Kind::NewToken(request), _) => self.new_node_token(caller, &request.node),
            (Kind::ApiToken(request), _) => self.new_api_token(caller, &request),
            (Kind::Update(update), _) => Ok(self.update(caller, *update)),
            (Kind::SetAccounting(request), _) => self.set_accounting(caller, request),
            (Kind::SetReservation(request), _) => self.set_reservation(caller, request),
            (Kind::SetPartition(request), _) => self.set_partition(caller, &request),
        };
        self.reply(responder, reply);
        // The next request of the batch must find each job where it belongs.
        self.review_jobs();
    }

    pub(crate) fn reply(&mut self, responder: Responder, reply: Result<Reply, Status>) {
        self.effects.push(Effect::Reply(responder, reply.into()));
    }

    fn conclude(mut self) -> Result<Controller> {
        if self.stalled.is_some() {
            self.store.confirm()?;
            self.carry_out_effects()?;
            return if self.store.has_recovered() {
                self.resume()
            } else {
                Ok(self)
            };
        }
        self.continue_sweep();
        self.ring_alarms();
        self.schedule();
        // An answer may start a step, which changes its job again.
        while let changed @ [_, ..] = &self.save_jobs()[..] {
            changed
                .iter()
                .for_each(|&submission| self.answer_watchers(submission));
        }
        self.retire_jobs();
        match self.store.commit(!self.effects.is_empty()) {
            Ok(()) => self.carry_out_effects()?,
            Err(error) => {
                self.store.confirm()?;
                return self.stall(format!("the controller cannot write its state: {error:#}"));
            }
        }
        Ok(self)
    }

    fn ring_alarms(&mut self) {
        while let Some(&(_, alarm)) = self.alarms.first().filter(|&&(time, _)| time <= self.now) {
            self.alarms.pop_first();
            match alarm {
                Alarm::Job(id) => self.to_review.push(id),
                Alarm::Node(node) => self.review_node(node),
                Alarm::Stray(id) => self.expire_strays(id),
                Alarm::Reservations => self.expire_reservations(),
                Alarm::Meter => self.read_meter(),
            }
        }
    }

    fn schedule(&mut self) {
        let mut decisions = Vec::new();
        let mut has_cycled_a_node = false;
        loop {
            self.review_jobs();
            if let Some(memory) = self.unrecalled.take() {
                self.scheduler.recall(self.now, &memory);
            }
            self.scheduler.pass(self.now, &mut decisions);
            if decisions.is_empty() {
                break;
            }
            for decision in decisions.drain(..) {
                match decision {
                    Decision::Start {
                        job, allocation, ..
                    } => self.start(job.0, &allocation),
                    Decision::Evict { job, cause, by, .. } => self.evict(job.0, cause, by),
                    Decision::Pause { job, until, cost } => self.pause(job.0, until, cost),
                    Decision::PowerOn(nodes) => nodes.nodes().for_each(|node| self.wake(node)),
                    Decision::PowerOff(nodes) => {
                        has_cycled_a_node = true;
                        nodes.nodes().for_each(|node| self.put_to_sleep(node));
                    }
                    Decision::Hold(job) => self.set_held(job.0, true),
                    Decision::Release(job) => self.set_held(job.0, false),
                }
            }
        }
        // A limit on power cycles must hold through a crash too.
        if has_cycled_a_node && self.site.file.power.most_cycles.is_some() {
            self.store_memory();
        }
    }

    fn carry_out_effects(&mut self) -> Result<()> {
        for effect in mem::take(&mut self.effects) {
            match effect {
                Effect::Reply(responder, reply) => drop(responder.send(*reply)),
                Effect::EndTurn(turn) => drop(turn),
                Effect::Joined(responder, outcome) => drop(responder.send(outcome)),
                Effect::Order(node, order) => self.nodes[node as usize].send(order),
                Effect::Launch(key, part) => self.send_launch(key, part)?,
                Effect::Switch { node, on } => self.run_power_command(node, on),
            }
        }
        Ok(())
    }

    /// Memory is now ahead of the disk, so it is thrown away. Callers ask again, and hear the
    /// cause.
    fn stall(self, cause: String) -> Result<Controller> {
        tracing::error!(
            "{cause}; running jobs go on, and nothing is accepted or started until it can"
        );
        Ok(Controller {
            stalled: Some(cause),
            ..self.reload()?
        })
    }

    fn resume(self) -> Result<Controller> {
        tracing::info!("the controller can write its state again");
        self.reload()
    }

    pub(crate) fn set_node_alarm(&mut self, node: NodeId, time: Time) {
        self.alarms.insert((time, Alarm::Node(node)));
    }
}
