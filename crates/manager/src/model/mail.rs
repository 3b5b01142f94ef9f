//! What a job's owner wants to be told.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::run::Run;
use super::spec::Spec;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mail {
    /// The owner is filled in if there are none.
    pub recipients: Vec<String>,
    pub events: BTreeSet<MailEvent>,
    /// Mail also goes out when it has used these percentages of its limit.
    pub percentages: BTreeSet<u32>,
    /// Whether each task of an array has its own.
    pub is_by_task: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MailEvent {
    Begin,
    End,
    Fail,
    Requeue,
    InvalidDepend,
    /// All of it, or the run's `mailed_percentage`.
    TimeLimit,
}

/// One message to send.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub event: MailEvent,
    pub spec: Arc<Spec>,
    /// For a whole array that has ended, the task that fared worst.
    pub run: Run,
}
