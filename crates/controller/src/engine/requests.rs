//! Gives the manager what commands ask.

use ebbtide_manager::model::{Caller, Transaction};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{self as wire, Reply};
use tonic::Status;

use super::leader::Leader;
use super::statistics::Statistics;
use super::tokens;
use crate::shared::Responder;
use crate::wire::replies::{self, refused};
use crate::wire::{Wire, groups, requests};

pub(super) fn serve(
    leader: &mut Leader,
    caller: wire::Caller,
    request: Kind,
    responder: Responder,
) {
    let caller = &leader.calls.identify(caller);
    if let Err(status) = check_stall(leader, &request) {
        return leader.calls.answer_after_commit(responder, Err(status));
    }
    match request {
        Kind::Watch(watch) => {
            let call = leader.calls.open(responder);
            leader.handle(|handler| handler.watch(call, caller, requests::watch(watch)));
        }
        Kind::Control(control) => {
            let call = leader.calls.open(responder);
            let action = requests::action(&control);
            let filter = requests::filter(control.filter.unwrap_or_default());
            leader.handle(|handler| handler.control(call, caller, action, &filter));
        }
        Kind::StartStep(step) => match requests::step(*step) {
            Ok(step) => {
                let call = leader.calls.open(responder);
                leader.handle(|handler| handler.start_step(call, caller, step));
            }
            Err(status) => leader.calls.answer_after_commit(responder, Err(status)),
        },
        Kind::Exchange(exchange) => pass_on(leader, caller, exchange, responder),
        other => {
            let reply = answer(leader, caller, other);
            leader.calls.answer_after_commit(responder, reply);
        }
    }
}

/// While the store takes no writes, questions are still answered and a job's own commands wait.
fn check_stall(leader: &Leader, request: &Kind) -> Result<(), Status> {
    let Some(cause) = &leader.stalled else {
        return Ok(());
    };
    match request {
        Kind::Queue(_)
        | Kind::Cluster(_)
        | Kind::Overview(_)
        | Kind::Accounts(_)
        | Kind::Events(_)
        | Kind::Script(_)
        | Kind::Crontab(_)
        | Kind::Authenticate(_)
        | Kind::Statistics(_)
        | Kind::Survey(_)
        | Kind::Watch(_) => Ok(()),
        Kind::Exchange(_) | Kind::StartStep(_) | Kind::Finish(_) => Err(Status::unavailable(cause)),
        _ => Err(Status::failed_precondition(cause)),
    }
}

/// For the requests that wait for nothing but the commit.
fn answer(leader: &mut Leader, caller: &Caller, request: Kind) -> Result<Reply, Status> {
    let views = leader.manager.views();
    let now = leader.now();
    let outcome = match request {
        Kind::Queue(filter) => Ok(replies::queue(views, filter)),
        Kind::Cluster(_) => Ok(replies::cluster(views, own_settings(leader))),
        Kind::Accounts(_) => Ok(replies::accounts(views)),
        Kind::Events(id) => Ok(replies::events(views, id)),
        Kind::Overview(_) => {
            let own = wire::Overview {
                is_stalled: leader.stalled.is_some(),
                file_fault: leader
                    .shared
                    .file_fault
                    .borrow()
                    .clone()
                    .unwrap_or_default(),
                passes: leader.statistics.0.passes,
                ..wire::Overview::default()
            };
            Ok(replies::overview(views, own_settings(leader), own))
        }
        Kind::Survey(request) => Ok(groups::survey(views, request)),
        Kind::Statistics(resets) => {
            if resets {
                views
                    .require_administrator(caller, "reset the statistics")
                    .map_err(refused)?;
                leader.statistics = Statistics::begin();
            }
            let statistics = wire::Statistics {
                now: now.to_wire(),
                users: leader.calls.names().collect(),
                ..leader.statistics.0.clone()
            };
            Ok(Reply {
                statistics: Some(statistics),
                ..Reply::default()
            })
        }
        Kind::Submit(submit) => {
            let submit = requests::submit(*submit)?;
            let spec = &submit.spec;
            let names_a_speed =
                spec.cpu_frequency.or(spec.gpu_frequency).is_some() || spec.least_speed.is_some();
            let is_in_vain = names_a_speed && !views.site().file.operation.sets_speeds;
            let gets_no_mail = spec.mail.is_some() && !leader.mailer.has_a_program();
            let submitted = leader.handle(|handler| handler.submit(caller, submit));
            let mut reply = replies::submitted(submitted.map_err(refused)?);
            reply
                .messages
                .extend(is_in_vain.then(|| "this cluster runs every job at full speed".into()));
            if gets_no_mail {
                reply
                    .messages
                    .push("the controller's host has no mail program, so no mail is sent".into());
            }
            Ok(reply)
        }
        Kind::Script(target) => {
            let submission = views.script_of(caller, target.job).map_err(refused)?;
            let payload = leader.store.payload(submission);
            let payload = payload.map_err(|error| Status::unavailable(format!("{error:#}")))?;
            Ok(replies::text(payload.script))
        }
        Kind::Crontab(_) => Ok(replies::text(views.crontab_of(caller))),
        Kind::SetCrontab(request) => {
            let (text, entries) = requests::crontab(request)?;
            leader
                .handle(|handler| handler.set_crontab(caller, text, entries))
                .map(replies::done)
        }
        Kind::Announce(request) => {
            let request = requests::announcement(request)?;
            let id = leader.handle(|handler| handler.announce(caller, request));
            id.map(|id| replies::events(leader.manager.views(), id))
        }
        Kind::CancelEvent(id) => leader
            .handle(|handler| handler.cancel_event(caller, id))
            .map(replies::done),
        Kind::Update(update) => {
            let update = requests::update(*update)?;
            Ok(replies::failures(
                leader
                    .handle(|handler| handler.update(caller, update))
                    .err(),
            ))
        }
        Kind::Finish(wire::Finish { job, exit }) => leader
            .handle(|handler| handler.finish(caller, job, Wire::from_wire(exit)))
            .map(replies::done),
        Kind::SetNodes(wire::SetNodes {
            nodes,
            service,
            reason,
        }) => {
            let service = Wire::from_wire(service);
            leader
                .handle(|handler| handler.set_nodes(caller, &nodes, service, &reason))
                .map(replies::done)
        }
        Kind::SetPartition(wire::SetPartition { name, availability }) => {
            let state = Wire::from_wire(availability);
            leader
                .handle(|handler| handler.set_partition(caller, &name, state))
                .map(replies::done)
        }
        Kind::SetReservation(wire::SetReservation {
            reservation,
            deletes: true,
        }) => {
            let id = reservation.unwrap_or_default().id;
            leader
                .handle(|handler| handler.delete_reservation(caller, id))
                .map(replies::done)
        }
        Kind::SetReservation(request) => {
            let reservation = requests::reservation(request.reservation.unwrap_or_default())?;
            leader
                .handle(|handler| handler.set_reservation(caller, reservation))
                .map(replies::reservation_name)
        }
        Kind::SetAccounting(wire::SetAccounting { accounting, resets }) => {
            let accounting = Wire::from_wire(accounting);
            leader
                .handle(|handler| handler.set_accounting(caller, accounting, &resets))
                .map(replies::accounts_changed)
        }
        Kind::NewToken(request) => {
            let subject = format!("node={}", request.node);
            let secret = tokens::issue_for_node(&mut leader.store, now, caller, request.node)?;
            leader
                .trail
                .record(Transaction::new(&caller.name, "Add Token", subject, ""));
            Ok(Reply {
                token: leader.shared.authority.token(&secret),
                ..Reply::default()
            })
        }
        Kind::ApiToken(request) => {
            let token = leader
                .tokens
                .replace(&mut leader.store, now, caller, &request)?;
            if !request.user.is_empty() {
                let action = token.as_ref().map_or("Remove Token", |_| "Add Token");
                let subject = format!("user={}", request.user);
                leader
                    .trail
                    .record(Transaction::new(&caller.name, action, subject, ""));
            }
            Ok(Reply {
                token: token.to_wire(),
                ..Reply::default()
            })
        }
        Kind::Authenticate(token) => Ok(Reply {
            caller: Some(leader.tokens.owner(now, &token)?),
            ..Reply::default()
        }),
        Kind::History(_)
        | Kind::Trail(_)
        | Kind::Search(_)
        | Kind::Recount(_)
        | Kind::Reconfigure(_)
        | Kind::Watch(_)
        | Kind::Control(_)
        | Kind::StartStep(_)
        | Kind::Exchange(_) => {
            return Err(Status::internal("this request is served elsewhere"));
        }
    };
    outcome.map_err(refused)
}

fn pass_on(leader: &mut Leader, caller: &Caller, exchange: wire::Exchange, responder: Responder) {
    let key = Wire::from_wire(exchange.key);
    let only_measures = matches!(exchange.kind, Some(wire::exchange::Kind::Measure(_)));
    let reply = match leader
        .manager
        .views()
        .streams_of(caller, key, &exchange.node, only_measures)
    {
        Ok(Some(node)) => return leader.links.exchange(node, exchange, responder),
        Ok(None) => Ok(Reply {
            output: Some(wire::Output {
                over: true,
                ..wire::Output::default()
            }),
            ..Reply::default()
        }),
        Err(refusal) => Err(refused(refusal)),
    };
    leader.calls.answer_after_commit(responder, reply);
}

fn own_settings(leader: &Leader) -> Vec<String> {
    vec![
        format!("ClusterFile={}", leader.shared.cluster_file.display()),
        format!("Dashboard={}", leader.shared.dashboard),
        format!("StateSaveLocation={}", leader.shared.location),
    ]
}
