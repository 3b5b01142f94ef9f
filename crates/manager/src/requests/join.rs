//! A machine joins the cluster.

use ebbtide_core::NodeId;
use ebbtide_formats::hostlist;

use crate::dispatcher::Dispatcher;
use crate::model::{Hardware, NodeRecord};
use crate::refusal::{Denial, JoinFault, Refusal};

/// A machine's wish to be a node.
#[derive(Clone, Debug)]
pub struct Join {
    /// The node's.
    pub name: String,
    /// Without cores for a login node.
    pub hardware: Hardware,
    /// Of the certificate that it would get.
    pub fingerprint: Vec<u8>,
    /// What its token is good for.
    pub token: JoinToken,
}

/// What a machine's token is good for.
#[derive(Clone, Debug, PartialEq)]
pub enum JoinToken {
    /// Nothing: it is unknown, used or expired.
    Invalid,
    /// Any name that is not taken.
    ForAnyNode,
    /// This name, even if it is.
    For(String),
}

/// A machine may have its certificate.
#[derive(Debug, PartialEq)]
pub enum Joined {
    /// It has joined now, and its token is spent. No earlier link or certificate is that node's.
    /// The fingerprint is that of the certificate that it had, if any.
    Now(NodeId, Option<Vec<u8>>),
    /// The answer to an earlier try was lost. A certificate is of no use without its key.
    Already,
}

/// Whether a node may have this name.
pub fn check_node_name(name: &str) -> Result<(), Refusal> {
    match hostlist::expand(name, 1) {
        Ok(names) if names == [name] => Ok(()),
        _ => Err(JoinFault::BadName.into()),
    }
}

pub(crate) fn join(dispatcher: &mut Dispatcher, request: Join) -> Result<Joined, Refusal> {
    let Join {
        name,
        hardware,
        fingerprint,
        token,
    } = request;
    check_node_name(&name)?;
    let runner = &mut dispatcher.runner;
    let known = runner.site.node(&name);
    let enrolled = known.and_then(|node| runner.nodes[node].record.fingerprint.as_ref());
    if enrolled == Some(&fingerprint) {
        return Ok(Joined::Already);
    }
    match token {
        JoinToken::Invalid => return Err(Denial::SpentToken.into()),
        JoinToken::ForAnyNode if enrolled.is_some() => {
            return Err(JoinFault::AlreadyJoined(name).into());
        }
        JoinToken::For(only) if only != name => {
            return Err(JoinFault::AnothersToken { only, name }.into());
        }
        _ => {}
    }
    if known.is_none() && hardware.cpus > 0 && !runner.site.takes_unlisted_nodes() {
        return Err(JoinFault::Unlisted(name).into());
    } else if hardware.gpus > 64 {
        return Err(JoinFault::ManyGpus.into());
    }
    tracing::info!("{name} has joined");
    let id = known.unwrap_or_else(|| add_node(dispatcher, name, hardware));
    dispatcher.fleet().unlink(id);
    let record = dispatcher.runner.nodes.edit(id);
    Ok(Joined::Now(id, record.fingerprint.replace(fingerprint)))
}

fn add_node(dispatcher: &mut Dispatcher, name: String, hardware: Hardware) -> NodeId {
    let runner = &mut dispatcher.runner;
    let id = runner.site.add_node(&name, &hardware);
    let record = NodeRecord {
        name,
        joined_with: Some(hardware),
        ..NodeRecord::default()
    };
    runner.nodes.push(runner.now, record, &runner.site);
    dispatcher.follow_site();
    dispatcher.fleet().introduce(id);
    id
}
