//! What has happened, for the log and for the record.

use std::sync::Arc;

use super::node::NodeRecord;
use super::run::Run;
use super::spec::Spec;

#[derive(Debug)]
pub enum News {
    /// A job or an array, by its id.
    Submitted(u64, Arc<Spec>),
    /// The run has entered the state that it has here.
    Job(Arc<Spec>, Box<Run>),
    /// The node's service or its reason has changed.
    Service(Box<NodeRecord>),
    /// The node of this name is now as the text says.
    Node(String, &'static str),
    Transaction(Transaction),
    HookFailed {
        node: String,
        job: u64,
        hook: &'static str,
        cause: String,
        /// The end of what it has printed.
        output: String,
    },
}

/// Something that only an operator may do.
#[derive(Debug, PartialEq)]
pub struct Transaction {
    pub actor: String,
    /// Like `Modify Nodes`.
    pub action: String,
    pub subject: String,
    pub info: String,
}

impl Transaction {
    pub fn new(
        actor: &str,
        action: &str,
        subject: impl ToString,
        info: impl ToString,
    ) -> Transaction {
        Transaction {
            actor: actor.into(),
            action: action.into(),
            subject: subject.to_string(),
            info: info.to_string(),
        }
    }
}
