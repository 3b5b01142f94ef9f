//! What the manager asks of the world outside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_core::{Memory, NodeId};
use ebbtide_energy::{Duration, GridRecord, Speed};
use ebbtide_site::{Accounting, Usage};

use crate::model::{
    Arrangements, News, NodeRecord, NodeSpeeds, Notice, Payload, Run, Spec, State, Step, StepKey,
    Target, Totals, Transaction,
};
use crate::refusal::{Refusal, Unreadable};

/// Names a request that is answered later, by an [`Effect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call(pub u64);

/// The few questions that the manager cannot answer from its own memory. None changes anything.
pub trait Lookup {
    /// The stored submission that has this id, or a job with it.
    fn submission_of(&self, job: u64) -> Result<Option<(u64, Spec)>, Unreadable>;
    /// Every stored run of these jobs, in order.
    fn runs(&self, jobs: std::ops::Range<u64>) -> Result<Vec<Run>, Unreadable>;
    /// The step as it was last stored.
    fn step(&self, key: StepKey) -> Result<Option<Step>, Unreadable>;
    /// Whether the store has room for more jobs.
    fn has_room(&self) -> bool;
    /// Whether there is such a login.
    fn is_user(&self, name: &str) -> bool;
    /// Whether the caller still waits for its answer.
    fn is_waiting(&self, call: Call) -> bool;
}

/// What must be stored. All of a batch's changes are committed together, and before its effects.
#[derive(Debug)]
pub enum Change<'a> {
    /// A new job or array.
    Submitted(u64, &'a Spec, &'a Payload),
    /// The new spec of one.
    Respecified(u64, &'a Spec),
    /// It has left memory, and its payload is no longer needed.
    Retired(u64),
    /// It replaces the run with its id and number.
    Run(&'a Run),
    /// This run of this job turns out never to have been needed.
    RunRemoved(u64, u32),
    /// It replaces the step with its key.
    Step(&'a Step),
    /// It replaces the node with its name.
    Node(&'a NodeRecord),
    /// All accounts.
    Accounting(&'a Accounting),
    /// The usage under this key, or `None` if that is gone.
    Usage(&'a str, Option<&'a Usage>),
    /// All reservations and crontabs, and the partitions' states.
    Arrangements(&'a Arrangements),
    /// The cluster's meter. It changes every minute.
    Totals(&'a Totals),
    /// What the scheduler has learned.
    Memory(&'a Memory),
    /// It replaces the record with its id.
    Event(&'a GridRecord),
}

/// What must be done, in this order, once the batch's changes are on disk.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Send the [launch](crate::views::Views::launch) of the step's part at this position to its node.
    Launch(StepKey, usize),
    /// Tell the node what to do to the step.
    Instruct(NodeId, StepKey, Instruction),
    /// Tell the node that the step's result is on record.
    Forget(NodeId, StepKey),
    /// Tell the node that this run of this job is over, so that it clears what that has left.
    Vacate(NodeId, u64, u32),
    /// Send this to those whom the job names.
    Mail(Box<Notice>),
    /// Tell the node how fast its devices run.
    SetSpeeds(NodeId, Box<NodeSpeeds>),
    /// Run the site's command to switch the node on, or else off, and report how that ended.
    Switch(NodeId, bool),
    /// The answer to [`Handler::control`](crate::Handler::control).
    Controlled(Call, Vec<Failure>),
    /// The answer to [`Handler::start_step`](crate::Handler::start_step).
    StepStarted(Call, Result<Box<Step>, Refusal>),
    /// The answer to [`Handler::watch`](crate::Handler::watch).
    Watched(Call, Result<Progress, Refusal>),
}

/// What a supervisor is told about its step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    /// End it, for this cause.
    Stop(State),
    /// Signal its tasks.
    Signal(i32),
    /// Signal every process of it.
    SignalAll(i32),
    /// Whether it is to be suspended.
    Suspended(bool),
    /// It is to pause, and to go on by itself after this long.
    Pause(Duration),
    /// Its job's, at which its time limit runs down.
    Speed(Speed),
    /// Its job's time limit.
    Limit(Option<Duration>),
}

/// One target of a request that has been refused.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause} for job {target}")]
pub struct Failure {
    /// As the request named it, or the first job that was refused.
    pub target: Target,
    /// Why.
    pub cause: Refusal,
}

/// Where a watched job or step has got.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// Of an array, the task that fared worst.
    Job(Arc<Spec>, Box<Run>),
    /// It has ended.
    Step(Box<Step>),
}

/// What a batch has done so far. Jobs and nodes keep their own lists of what is unsaved.
#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) effects: Vec<Effect>,
    pub(crate) news: Vec<News>,
    pub(crate) submitted: Vec<(u64, Payload)>,
    pub(crate) respecified: Vec<u64>,
    /// The runs that have been followed by another.
    pub(crate) past_runs: Vec<Run>,
    pub(crate) removed_runs: Vec<(u64, u32)>,
    pub(crate) steps: BTreeMap<StepKey, Step>,
}

impl Outbox {
    pub(crate) fn record(&mut self, transaction: Transaction) {
        self.news.push(News::Transaction(transaction));
    }

    pub(crate) fn save_step(&mut self, step: &Step) {
        self.steps.insert(step.key, step.clone());
    }

    /// A step that has ended, perhaps in this batch.
    pub(crate) fn find_step(
        &self,
        key: StepKey,
        lookup: &dyn Lookup,
    ) -> Result<Option<Step>, Unreadable> {
        match self.steps.get(&key) {
            Some(step) => Ok(Some(step.clone())),
            None => lookup.step(key),
        }
    }

    /// A run that has been followed by another, perhaps in this batch.
    pub(crate) fn find_run(
        &self,
        id: u64,
        number: u32,
        lookup: &dyn Lookup,
    ) -> Result<Option<Run>, Unreadable> {
        let is_it = |run: &Run| (run.id, run.number) == (id, number);
        match self.past_runs.iter().find(|run| is_it(run)) {
            Some(run) => Ok(Some(run.clone())),
            None => Ok(lookup.runs(id..id + 1)?.into_iter().find(is_it)),
        }
    }
}
