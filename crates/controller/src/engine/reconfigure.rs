//! Puts a changed cluster file into force, if it is sound and suits the cluster as it stands.

use anyhow::{Context, Result};
use ebbtide_manager::model::Transaction;
use ebbtide_protocol::messages::{self as wire, Reply};
use tonic::Status;

use super::leader::Leader;
use crate::configuration::{self, Configuration};
use crate::shared::Responder;
use crate::store::Kind;
use crate::wire::Wire;
use crate::wire::replies::refused;

/// Returns whether `present` has been replaced.
pub(super) fn serve(
    leader: &mut Leader,
    present: &mut Configuration,
    call: Option<(wire::Caller, Responder)>,
) -> bool {
    let (caller, responder) = call.unzip();
    let outcome = attempt(leader, present, caller);
    let is_done = outcome.is_ok();
    if let Some(responder) = responder {
        let reply = outcome.map(|()| Reply::default());
        leader.calls.answer_after_commit(responder, reply);
    }
    is_done
}

fn attempt(
    leader: &mut Leader,
    present: &mut Configuration,
    caller: Option<wire::Caller>,
) -> Result<(), Status> {
    let caller = caller.map(|own| leader.calls.identify(own));
    if let Some(caller) = &caller {
        let views = leader.manager.views();
        views
            .require_administrator(caller, "reconfigure")
            .map_err(refused)?;
    }
    let new = replace(leader, present).map_err(|error| {
        configuration::note_fault(&leader.shared, format!("{error:#}"));
        Status::failed_precondition(format!("{error:#}; nothing has been changed"))
    })?;
    new.apply(&leader.shared);
    *present = new;
    let actor = caller.as_ref().map_or("SIGHUP", |own| &own.name);
    let file = leader.shared.cluster_file.display();
    leader
        .trail
        .record(Transaction::new(actor, "Reconfigure", file, ""));
    Ok(())
}

fn replace(leader: &mut Leader, present: &Configuration) -> Result<Configuration> {
    if let Some(cause) = &leader.stalled {
        anyhow::bail!("{cause}");
    }
    let new = present.read_again()?;
    let stored = leader
        .store
        .all::<wire::NodeRecord>(Kind::Node)?
        .into_iter();
    let stored = stored.map(|(_, own)| Wire::from_wire(own)).collect();
    let old = leader.manager.views().site().clone();
    leader
        .handle(|handler| handler.reconfigure(new.site.clone(), stored, new.prices.clone()))
        .with_context(|| leader.shared.cluster_file.display().to_string())?;
    leader.links.renumber(&old, leader.manager.views().site());
    leader.follow_site(new.site.clone())?;
    Ok(new)
}
