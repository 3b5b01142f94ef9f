//! The messages of `proto/`, and what follows from their fields.
//!
//! Programs outside ebbtide should use the commands: this module may change with any release.

use std::fmt;
use std::sync::LazyLock;

#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
mod generated {
    tonic::include_proto!("ebbtide.v1");
}

pub use generated::*;

/// The number of the step that runs the batch script.
pub const BATCH_STEP: u32 = u32::MAX;

/// Gives a message's optional part as if it were always there.
macro_rules! always {
    ($message:ident.$field:ident: $part:ident) => {
        impl $message {
            #[doc = concat!("Its ", stringify!($field), ", or an empty one.")]
            pub fn $field(&self) -> &$part {
                static EMPTY: LazyLock<$part> = LazyLock::new($part::default);
                self.$field.as_ref().unwrap_or(&EMPTY)
            }
        }
    };
}

always!(Spec.shape: Shape);
always!(Spec.setting: Setting);
always!(Spec.dependency: Dependency);
always!(Status.exit: Exit);
always!(Step.key: StepKey);
always!(Step.exit: Exit);
always!(Step.request: StepRequest);
always!(StepRequest.shape: Shape);
always!(StepResult.key: StepKey);
always!(Row.status: Status);
always!(Launch.spec: Spec);
always!(Launch.status: Status);
always!(Launch.step: Step);
always!(NodeView.record: NodeRecord);
always!(NodeView.hardware: Hardware);
always!(NodeView.allocated: Hardware);

impl State {
    /// Those of a job that has not ended.
    pub const LIVE: [State; 5] =
        [State::Pending, State::Running, State::Suspended, State::Completing, State::Configuring];

    /// Whether the run is over.
    pub fn is_final(self) -> bool {
        !State::LIVE.contains(&self)
    }

    /// Whether the job holds resources.
    pub fn is_active(self) -> bool {
        matches!(self, State::Running | State::Suspended | State::Completing)
    }

    /// As Slurm spells it.
    pub fn name(self) -> &'static str {
        &self.as_str_name()["STATE_".len()..]
    }
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> i32 {
        if self.signal == 0 { self.code } else { 128 + self.signal }
    }

    /// The worse of the two.
    pub(crate) fn worst(self, other: Exit) -> Exit {
        if other.status() > self.status() { other } else { self }
    }
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Exit {
        use std::os::unix::process::ExitStatusExt;
        Exit { code: status.code().unwrap_or(0), signal: status.signal().unwrap_or(0) }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.code, self.signal)
    }
}

impl Status {
    /// How long it has run by `now`, suspensions aside.
    pub fn elapsed(&self, now: i64) -> i64 {
        let until = [self.ended, self.suspended_since].into_iter().find(|&time| time != 0).unwrap_or(now);
        if self.started == 0 { 0 } else { (until - self.started - self.suspended_for).max(0) }
    }

    /// Its nodes, as a host list.
    pub fn node_list(&self) -> String {
        ebbtide_formats::hostlist::compress(self.shares.iter().map(|share| share.node.as_str()))
    }

    /// Like `7`, or `7_2` for a task of an array.
    pub fn label(&self) -> String {
        self.task.map_or(self.id.to_string(), |task| format!("{}_{task}", self.submission))
    }
}

impl Step {
    /// Its nodes, as a host list.
    pub fn node_list(&self) -> String {
        ebbtide_formats::hostlist::compress(self.parts.iter().map(|part| part.node.as_str()))
    }
}

impl StepKey {
    /// Like `0` or `batch`.
    pub fn step_name(&self) -> String {
        if self.step == BATCH_STEP { "batch".into() } else { self.step.to_string() }
    }
}

impl Launch {
    pub(crate) fn key(&self) -> StepKey {
        *self.step().key()
    }

    pub(crate) fn own_part(&self) -> &Part {
        &self.step().parts[self.part as usize]
    }

    /// The position of the node among the job's, and what the job has of it.
    pub(crate) fn own_share(&self) -> (usize, &Share) {
        let mut shares = self.status().shares.iter().enumerate();
        shares.find(|(_, share)| share.node == self.own_part().node).expect("a step runs on its job's nodes")
    }
}

impl Array {
    /// The index of each task, in order.
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().flat_map(|range| (range.first..=range.last).step_by(range.step.max(1) as usize))
    }

    /// How many tasks it has.
    pub fn count(&self) -> u64 {
        self.ranges
            .iter()
            .map(|range| u64::from(range.last.saturating_sub(range.first) / range.step.max(1)) + 1)
            .sum()
    }
}

impl Target {
    /// A job, or all the tasks of an array.
    pub fn job(job: u64) -> Target {
        Target { job, ..Target::default() }
    }

    /// Whether it names the job, or a step of it.
    pub fn names(&self, job: &Status) -> bool {
        match self.task {
            Some(_) => (self.job, self.task) == (job.submission, job.task),
            None => self.job == job.id || self.job == job.submission,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.job)?;
        self.task.map_or(Ok(()), |task| write!(formatter, "_{task}"))
    }
}

impl Filter {
    /// Just this job, array or step.
    pub fn of(target: Target) -> Filter {
        Filter { targets: vec![target], ..Filter::default() }
    }

    /// Whether the job passes all but the targets, which are looked up and not searched for.
    pub(crate) fn admits(&self, spec: &Spec, job: &Status, state: State) -> bool {
        let among = |names: &[String], name: &String| names.is_empty() || names.contains(name);
        (among(&self.users, &spec.user) || self.users.contains(&spec.uid.to_string()))
            && among(&self.names, &spec.name)
            && among(&self.partitions, &spec.partition)
            && among(&self.accounts, &spec.account)
            && among(&self.qos, &spec.qos)
            && (self.nodes.is_empty() || job.shares.iter().any(|share| self.nodes.contains(&share.node)))
            && (self.states.is_empty() || self.states.contains(&state.into()))
            && (job.ended == 0 || job.ended >= self.since)
            && (self.until == 0 || job.submitted <= self.until)
    }
}

impl From<request::Kind> for Request {
    fn from(kind: request::Kind) -> Request {
        Request { kind: Some(kind) }
    }
}
