//! The checks of the machine of an agent.

use std::collections::BTreeMap;
use std::path::Path;

use ebbtide_agent::Machine;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, NodeView};
use ebbtide_report::Findings;
use nix::unistd::User;

use super::{CLOCKS_APART, SYNCHRONISE, ask, check_isolation, overview};

pub(super) async fn examine(state: &Path, all: &mut Findings) {
    let name = match ebbtide_agent::has_joined(state).then(|| ebbtide_agent::joined_name(state)) {
        Some(Ok(name)) => name,
        Some(Err(error)) => {
            return all.fault(
                "agent",
                format!("{error:#}"),
                "join again, with `ebbtide token NODE`",
            );
        }
        None => {
            let remedy =
                "run this as the agent's user, or give the agent a token from `ebbtide token`";
            return all.fault(
                "agent",
                "this machine is not seen to have joined a cluster",
                remedy,
            );
        }
    };
    let before = ebbtide_host::now();
    let Some(reply) = overview(state).await else {
        let remedy = "see `journalctl -u ebbtide-agent`, and that the controller's port is open to this machine";
        return all.fault(
            "agent",
            format!("the agent of {name} is stopped, or does not reach the controller"),
            remedy,
        );
    };
    all.ok(
        "agent",
        format!(
            "{name} is in touch with the controller of {}",
            reply.cluster().name
        ),
    );
    let theirs = reply.overview().now;
    match theirs - theirs.clamp(before, ebbtide_host::now().max(before)) {
        lead if lead.abs() > CLOCKS_APART => {
            let text = format!(
                "the controller's clock differs from this machine's by {} s",
                lead / 1000
            );
            all.fault("clocks", text, SYNCHRONISE);
        }
        _ => all.ok(
            "clocks",
            "this machine's clock agrees with the controller's",
        ),
    }
    check_ids(state, all).await;
    let own = reply
        .cluster()
        .nodes
        .iter()
        .find(|own| own.record().name == name);
    if let Some(own) = own.filter(|own| own.hardware().cpus > 0) {
        check_machine(state, own, all);
    }
}

/// Of the users who have called the controller since its start, or have a job near the queue's head.
async fn check_ids(state: &Path, all: &mut Findings) {
    let statistics = ask(state, Kind::Statistics(false))
        .await
        .and_then(|own| own.statistics);
    let mut users: BTreeMap<u32, String> = statistics.unwrap_or_default().users;
    let queue = ask(state, Kind::Queue(Filter::default()))
        .await
        .unwrap_or_default();
    users.extend(queue.specs.into_values().map(|spec| (spec.uid, spec.user)));
    // One whom the controller has no name for goes by their number.
    users.retain(|uid, name| *name != uid.to_string());
    for (&uid, name) in &users {
        const REMEDY: &str = "give each user the same ids on every machine, as by LDAP";
        match User::from_name(name)
            .ok()
            .flatten()
            .map(|own| own.uid.as_raw())
        {
            Some(own) if own == uid => {}
            Some(own) => all.fault(
                "ids",
                format!("{name} has the uid {own} here, and {uid} at the controller"),
                REMEDY,
            ),
            None => all.fault(
                "ids",
                format!("{name}, with the uid {uid}, is not known here"),
                REMEDY,
            ),
        }
    }
    all.otherwise_ok(
        "ids",
        format!(
            "each of the controller's {} recent users has the same uid here",
            users.len()
        ),
    );
}

fn check_machine(state: &Path, node: &NodeView, all: &mut Findings) {
    match nix::sys::stat::stat(&state.join("agent.pid")) {
        Ok(own) if own.st_uid != 0 => {
            all.warning(
                "rights",
                "the agent is not root, so it can run only its own user's jobs",
                "run it as root",
            );
        }
        _ => all.ok("rights", "the agent is root"),
    }
    check_isolation(&node.record().name, &node.isolation, all);
    all.otherwise_ok("cgroups", format!("it has {}", node.isolation));
    let machine = Machine::detect();
    for shortfall in machine.shortfalls(node.hardware()) {
        let remedy =
            "correct the cluster file or, for GPUs, load their driver and restart the agent";
        all.fault("hardware", shortfall, remedy);
    }
    let gpus = machine.hardware().gpus;
    if gpus > node.hardware().gpus {
        let text = format!(
            "this machine has {gpus} GPUs, and the cluster file declares {}",
            node.hardware().gpus
        );
        all.warning(
            "hardware",
            text,
            "declare them all, so that jobs see only their own",
        );
    }
    all.otherwise_ok(
        "hardware",
        format!("it has the cores, the memory and the {gpus} GPUs that are declared"),
    );
}
