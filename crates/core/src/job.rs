//! Jobs, and the reasons for which one is refused or kept waiting.

use crate::{Duration, PartitionId, Resources, Slot, Time};

/// Chosen by the driver. Of jobs submitted at the same instant, the lower id goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// Chosen by the driver. The planner learns run times user by user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UserId(pub u32);

/// All that the scheduler knows of a job. Its true run time is deliberately absent.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Job {
    /// Unique among the jobs that have not ended.
    pub id: JobId,
    /// Its owner.
    pub user: UserId,
    /// Where it may run.
    pub partition: PartitionId,
    /// What it runs.
    pub tasks: TaskGroup,
    /// The longest that it may run.
    pub limit: Option<Duration>,
}

impl Job {
    /// A job without a limit, in the first partition.
    pub fn new(id: JobId, tasks: TaskGroup) -> Job {
        Job { id, user: UserId::default(), partition: PartitionId::default(), tasks, limit: None }
    }
}

/// Identical tasks that start together or not at all.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TaskGroup {
    /// The number of tasks.
    pub count: u32,
    /// What each needs, all on one node.
    pub request: Resources,
    /// Whether each needs a different node. Other jobs may still share those nodes.
    pub distinct_nodes: bool,
}

impl TaskGroup {
    /// Tasks that may share nodes with each other.
    pub fn anywhere(count: u32, request: Resources) -> TaskGroup {
        TaskGroup { count, request, distinct_nodes: false }
    }

    /// One task on each of `nodes` nodes.
    pub fn one_per_node(nodes: u32, request: Resources) -> TaskGroup {
        TaskGroup { count: nodes, request, distinct_nodes: true }
    }
}

/// Why a job could never run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// Another job has this id.
    #[error("its id is already in use")]
    DuplicateId,
    /// The cluster has no such partition.
    #[error("its partition does not exist")]
    UnknownPartition,
    /// It has no tasks, or they ask for nothing but memory.
    #[error("it asks for nothing")]
    EmptyRequest,
    /// Its limit is over its partition's maximum.
    #[error("its limit is over its partition's maximum")]
    LimitTooLong,
    /// No node of its partition has enough of this resource for even one task.
    #[error("no node of its partition is large enough")]
    TaskTooLarge(Slot),
    /// Its partition would not hold all its tasks even when empty.
    #[error("it is too wide for its partition")]
    TooWide,
}

/// Why a job has not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitReason {
    /// Something has changed since the last pass.
    AwaitingPass,
    /// The planner expects a cheaper start.
    HeldForPrice {
        /// When it plans to release the job. It thinks again each hour.
        release: Time,
    },
    /// Too little is free.
    NoRoom {
        /// How many tasks must start together.
        needed: u32,
        /// How many would fit now.
        room: u32,
    },
    /// It fits, but backfill is off and an earlier job is blocked.
    Behind {
        /// The first blocked job.
        job: JobId,
    },
    /// It fits, but could delay the reservation of an earlier job.
    WouldDelayReservation {
        /// The first job with a reservation.
        first: JobId,
    },
    /// It has its nodes, and some are still booting.
    NodesBooting,
}
