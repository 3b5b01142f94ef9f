//! Why a request is refused. The texts are Slurm's where Slurm has them, since scripts match them.

#![allow(missing_docs, reason = "each says itself")]

use ebbtide_core::Rejection;
use ebbtide_formats::MAX_ARRAY_TASKS;
use ebbtide_site::{AccountingError, Violation};

use crate::limits;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Job(#[from] JobFault),
    #[error(transparent)]
    Form(#[from] FormFault),
    #[error("Requested node configuration is not available: {0}")]
    NoSuchNodes(#[from] NodeFault),
    #[error(transparent)]
    Policy(#[from] Violation),
    #[error(transparent)]
    Full(#[from] Shortage),
    #[error(transparent)]
    Reservation(#[from] ReservationFault),
    #[error(transparent)]
    Join(#[from] JoinFault),
    #[error(transparent)]
    Change(#[from] ChangeFault),
    #[error("{0}")]
    Event(String),
    #[error(transparent)]
    Accounting(#[from] AccountingError),
    #[error("{user} still has jobs in the account {account} with the QoS {qos}")]
    AccountInUse {
        user: String,
        account: String,
        qos: String,
    },
    #[error("line {0}: {1}")]
    Entry(u32, Box<Refusal>),
    /// It may well succeed if it is asked again.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// A cluster file is sound, and does not suit the cluster as it stands.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChangeFault {
    #[error("the cluster is named {0}, and only a restart of the controller can change that")]
    Name(String),
    #[error("the file {change} the node {node}, where job {job} runs; drain the node first")]
    InUse {
        change: &'static str,
        node: String,
        job: u64,
    },
    #[error(
        "the node {0} is off, and the file has no on_command; set keep_on first, or switch it on"
    )]
    StaysOff(String),
}

/// What has been stored cannot be read at present.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// The caller may not do that.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("Access/permission denied")]
    NotOwnJob,
    #[error("Access/permission denied: job {0} is another user's")]
    StepInAnothersJob(u64),
    #[error("Access/permission denied: only an operator may {0}")]
    NeedsOperator(&'static str),
    #[error("Access/permission denied: only an administrator may {0}")]
    NeedsAdministrator(&'static str),
    #[error("the token has been used, or is over a day old")]
    SpentToken,
}

/// The job is not in a state for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum JobFault {
    #[error("Invalid job id specified")]
    Unknown,
    #[error("Job has already finished")]
    Finished,
    #[error("Job is pending execution")]
    Pending,
    #[error("Job is no longer pending execution")]
    NoLongerPending,
    #[error("Job is not suspended")]
    NotSuspended,
    #[error("Job is not running")]
    NotRunning,
    #[error("job {0} is not running")]
    TakesNoStep(u64),
    #[error("job {0} has been requeued, and this is an earlier run of it")]
    EarlierRun(u64),
    #[error("the job has been requeued")]
    Requeued,
    #[error(
        "Requested operation is presently disabled: the job is interactive, or has --no-requeue"
    )]
    NoRequeue,
    #[error("The queue is full")]
    NoRoomToRequeue,
    #[error(
        "Only TimeLimit can be changed for one task of an array, and the rest for the whole array"
    )]
    PartOfArray,
    #[error("Circular job dependency")]
    CircularDependency,
    #[error("Cannot cancel scrontab jobs without --cron flag")]
    InCrontab,
}

/// The request makes no sense, or names what the cluster does not have.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FormFault {
    #[error("a job's {0} is limited to {most} bytes of text", most = limits::NAME_BYTES)]
    LongText(&'static str),
    #[error("a time limit or a delay is at most ten years")]
    LongTime,
    #[error(
        "a heterogeneous job has at most {} components, and is no array",
        limits::COMPONENTS
    )]
    Components,
    #[error("--gpus-per-task takes whole GPUs; ask for a share with --gres or --gpus")]
    SharePerTask,
    #[error("singleton cannot be one of several alternatives")]
    SingletonAsAlternative,
    #[error(
        "a job's dependencies times its array's tasks are at most {}",
        limits::DEPENDENCIES
    )]
    ManyDependencies,
    #[error("Invalid job array specification")]
    Array,
    #[error(
        "Invalid job array specification: an array has at most {MAX_ARRAY_TASKS} tasks, not {0}"
    )]
    LargeArray(u64),
    #[error("{0}")]
    HostList(String),
    #[error("Invalid node name specified: {0}")]
    UnknownNode(String),
    #[error("No partition specified or system default partition")]
    NoPartition,
    #[error("Invalid partition name specified: {name} (there are: {})", known.join(", "))]
    UnknownPartition { name: String, known: Vec<String> },
    #[error("Required partition not available (inactive or drain)")]
    ClosedPartition,
    #[error(
        "Invalid feature specification: brackets and counts are not supported, only &, | and parentheses"
    )]
    FeatureSyntax,
    #[error("Invalid feature specification: no node has the feature `{0}`")]
    UnknownFeature(String),
    #[error("the node list or the tasks need {needed} nodes, but --nodes is {allowed}")]
    TooFewNodes { needed: u32, allowed: u32 },
    #[error("each of {0} nodes needs a task, and a GPU if --gpus is given")]
    TooFewTasks(u32),
    #[error("Requested time limit is invalid: it is over the maximum of the partition {0}")]
    OverMaxTime(String),
    #[error("Requested time limit is invalid: the job could not end before its deadline")]
    PastDeadline,
    #[error("Invalid account or qos: no queue takes this job, and none is the default")]
    NoQueue,
    #[error(
        "Job violates accounting/QOS policy: it needs more {resource} than the queue {queue} may hold"
    )]
    OverQueueCap { queue: String, resource: String },
    #[error("a step needs a command")]
    NoCommand,
    #[error(
        "a job has at most {} steps, with names of at most 1 KiB",
        limits::STEPS
    )]
    ManySteps,
    #[error("the job has no component {0}")]
    UnknownComponent(u32),
    #[error("More processors, nodes or GPUs requested than the job has")]
    LargeStep,
    #[error("Requested time limit is invalid: --time-min is over --time")]
    LeastLimit,
    #[error("a job names at most {} partitions", limits::PARTITIONS)]
    ManyPartitions,
    #[error("a job's mail has at most {} recipients", limits::RECIPIENTS)]
    ManyRecipients,
    #[error("`{}` is not a login or a mail address", .0.escape_debug())]
    Address(String),
    #[error("its times cannot be followed: {0}")]
    Schedule(String),
    #[error("an entry of a crontab is a batch job, and no array")]
    ScheduledArray,
    #[error("a crontab has at most {} entries", limits::CRONTAB_ENTRIES)]
    ManyEntries,
    #[error("each of a step's programs needs nodes of its own; --multi-prog lets them share")]
    SharedComponents,
}

/// No nodes could hold it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NodeFault {
    #[error("no node of the partition {partition} has that much {resource}")]
    TooLarge { partition: String, resource: String },
    #[error("too few nodes of the partition {0} suit the job")]
    TooWide(String),
    #[error("too few nodes of the partition {0} suit the job")]
    NoneSuits(String),
    #[error("no node has GPUs of the type {0}")]
    UnknownGpuModel(String),
    #[error("a node runs at most {} tasks of a job", limits::TASKS_PER_NODE)]
    ManyTasks,
    #[error("{0} is not one of the job's nodes")]
    OutsideJob(String),
    #[error("--exclude leaves none of the job's nodes")]
    AllExcluded,
    #[error(transparent)]
    Rejected(Rejection),
}

/// There is no room for more jobs, or for this user's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error("this cluster was started without root, so it runs only the jobs of {0}")]
    SingleUser(String),
    #[error("the queue is full: it holds at most {0} jobs that have not ended (max_jobs)")]
    Jobs(u32),
    #[error(
        "the queue is full for {user}, who may have {most} jobs that have not ended (max_jobs_per_user)"
    )]
    JobsOfUser { user: String, most: u64 },
    #[error("the queue is full for {0}, whose scripts and environments may take 4 GiB in all")]
    BytesOfUser(String),
    #[error("the disk with the controller's state is full")]
    Disk,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReservationFault {
    #[error("Requested reservation is invalid")]
    Unknown,
    #[error("Access denied to requested reservation")]
    NotForOwner,
    #[error("Requested reservation is in use")]
    InUse,
    #[error("Invalid account: {0}")]
    UnknownAccount(String),
    #[error("Invalid user id: {0}")]
    UnknownUser(String),
    #[error("Invalid time specified: it must end after its start, and in the future")]
    Time,
    #[error("Invalid time specified: it must end before it comes round again")]
    Period,
    #[error("Either Users or Accounts must be specified")]
    NoOwner,
    #[error("Duplicate reservation name")]
    Duplicate,
    #[error("there are at most {} reservations", limits::RESERVATIONS)]
    TooMany,
    #[error("Nodes or NodeCnt must be specified")]
    NoNodes,
    #[error("Requested reservation overlaps with another reservation")]
    Overlap,
    #[error("Requested nodes are busy")]
    Busy,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum JoinFault {
    #[error("a node's name has only letters, digits, `-`, `_` and `.`")]
    BadName,
    #[error("{0} has already joined; to replace it, use `ebbtide token {0}`")]
    AlreadyJoined(String),
    #[error("the token is for {only}, not for {name}")]
    AnothersToken { only: String, name: String },
    #[error("the cluster file has no node {0}; add it there, or join with --name or --login")]
    Unlisted(String),
    #[error("a node has at most 64 GPUs")]
    ManyGpus,
}

impl Refusal {
    /// Whether it is about the caller, and not about the request.
    pub fn is_denial(&self) -> bool {
        matches!(self, Refusal::Denied(_))
    }
}
