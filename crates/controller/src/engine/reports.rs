//! Gives the manager what machines say: that they wish to join, that they are in touch, and how
//! their steps have fared.

use ebbtide_manager::model::{Link, StepKey};
use ebbtide_manager::{Join, Joined, check_node_name};
use ebbtide_protocol::authority::fingerprint;
use ebbtide_protocol::messages::{Hello, JoinRequest, report};
use tonic::Status;

use super::leader::Leader;
use super::tokens;
use crate::shared::Connection;
use crate::wire::replies::refused;
use crate::wire::{Wire, requests};

/// Returns the node's certificate.
pub(super) fn join(leader: &mut Leader, request: JoinRequest) -> Result<Vec<u8>, Status> {
    let unavailable = |error: anyhow::Error| Status::unavailable(format!("{error:#}"));
    let name = request.node;
    check_node_name(&name).map_err(refused)?;
    let certificate = leader
        .shared
        .authority
        .certify(&name, &request.public_key)
        .map_err(unavailable)?;
    let join = Join {
        name: name.clone(),
        hardware: Wire::from_wire(request.hardware),
        fingerprint: fingerprint(&certificate),
        token: tokens::for_node(&leader.store, leader.now(), &request.secret)
            .map_err(unavailable)?,
    };
    if let Joined::Now(node, earlier) = leader
        .handle(|handler| handler.join(join))
        .map_err(refused)?
    {
        tokens::spend(&mut leader.store, &request.secret);
        leader.links.close(node);
        leader
            .shared
            .roster
            .replace(&name, earlier, fingerprint(&certificate));
    }
    Ok(certificate)
}

pub(super) fn link(leader: &mut Leader, name: &str, connection: Connection, hello: Hello) {
    let site = leader.manager.views().site();
    let Some(node) = site.node(name) else { return };
    leader.links.open(site, node, connection);
    let link = Link {
        host: Wire::from_wire(hello.host),
        isolation: hello.isolation,
        has_logins: hello.has_logins,
        anatomy: Wire::from_wire(hello.anatomy),
    };
    // What is over makes room first, for what the node is told to start.
    for run in hello.tenants {
        leader.handle(|handler| handler.has_tenant(node, Wire::from_wire(run)));
    }
    let steps: Vec<StepKey> = Wire::from_wire(hello.steps);
    leader.handle(|handler| handler.link(node, link, &hello.incarnation, &steps));
}

pub(super) fn hear(leader: &mut Leader, name: &str, connection: u64, report: Option<report::Kind>) {
    let node = leader.manager.views().site().node(name);
    let Some(node) = node.filter(|&node| leader.links.is_current(node, connection)) else {
        return;
    };
    let Some(report) = report else {
        leader.links.close(node);
        return leader.handle(|handler| handler.unlink(node));
    };
    match report {
        report::Kind::Hello(_) => {}
        report::Kind::Clock(time) => {
            leader.handle(|handler| handler.read_clock(node, Wire::from_wire(time)));
        }
        report::Kind::Answer(answer) => leader.links.pass_answer(node, answer),
        report::Kind::Result(result) => {
            let result = requests::step_result(result, leader.now());
            leader.handle(|handler| handler.step_ended(node, &result));
        }
        report::Kind::Reading(reading) => {
            leader.handle(|handler| handler.metered(node, &requests::reading(reading)));
        }
        report::Kind::Health(failure) => {
            let failure: Option<String> = Wire::from_wire(failure);
            leader.handle(|handler| handler.checked_health(node, failure.as_deref()));
        }
        report::Kind::Tenant(run) => {
            leader.handle(|handler| handler.has_tenant(node, Wire::from_wire(run)));
        }
        report::Kind::HasLogins(has_logins) => {
            leader.handle(|handler| handler.logins_changed(node, has_logins));
        }
    }
}

pub(super) fn switched(leader: &mut Leader, name: &str, on: bool, failure: Option<String>) {
    if let Some(node) = leader.manager.views().site().node(name) {
        leader.handle(|handler| handler.switched(node, on, failure.as_deref()));
    }
}
