//! Why a job is refused, or kept waiting.

use ebbtide_energy::Time;

use crate::{DomainId, JobId, Level, LimitId, NodeId, QueueId, Resources, Slot, UnknownJob};

/// Why a job could never run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// Another job has this id.
    #[error("its id is already in use")]
    DuplicateId,
    /// A change named a job that is not there.
    #[error(transparent)]
    Unknown(#[from] UnknownJob),
    /// The cluster has no such partition.
    #[error("its partition does not exist")]
    UnknownPartition,
    /// The cluster has no such queue, or the queue has children.
    #[error("its queue is not a leaf of the queue tree")]
    NotInLeafQueue,
    /// It has no tasks, or they ask for nothing but memory.
    #[error("it asks for nothing")]
    EmptyRequest,
    /// It contradicts itself, as the text says.
    #[error("{0}")]
    Malformed(&'static str),
    /// Its limit is over its partition's maximum.
    #[error("its limit is over its partition's maximum")]
    LimitTooLong,
    /// No node of its partition has enough of this resource for even one task.
    #[error("no node of its partition is large enough")]
    TaskTooLarge(Slot),
    /// No node of its partition has the labels or the kind of GPU that a task asks for.
    #[error("no node of its partition is of the kind that it asks for")]
    NoSuchNode,
    /// Its partition would not hold its minimum even when empty.
    #[error("it is too wide for its partition")]
    TooWide,
    /// A queue's cap would stop it even if the queue held nothing.
    #[error("it is larger than its queue's cap")]
    OverCap(Breach),
    /// Even alone it would break the power cap, whenever it started.
    #[error("it would draw more than the power cap allows")]
    OverPowerCap,
}

/// Why a job, or the rest of an elastic one, has not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// Something has changed since the last pass.
    AwaitingPass,
    /// The planner or an advisor expects a cheaper start.
    HeldForPrice {
        /// When it plans to release the job. It thinks again each hour.
        release: Time,
    },
    /// It has fewer tasks than its minimum.
    TooFewTasks,
    /// A queue's cap stops it.
    Capped(Breach),
    /// Too little of this limit is left.
    AtLimit(LimitId),
    /// Its own reservation has not begun, or it needs nodes that are reserved for others.
    Reserved,
    /// Too little is free. [`Scheduler::shortfall`](crate::Scheduler::shortfall) says of what.
    NoRoom {
        /// How many tasks must start together.
        needed: u32,
        /// How many would fit now, wherever they were. Topology may still stand in their way.
        room: u32,
    },
    /// Too little is free, and some nodes are kept from jobs.
    NodesKeptOff,
    /// It fits, but would break the power cap, or take watts that are kept for an earlier job.
    PowerCapped,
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
    /// It has its nodes, and tasks that must make way there have yet to stop.
    Pipelined,
}

/// A ceiling on what a queue and those under it hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    /// For all jobs.
    Limit,
    /// For the jobs that are not preemptible.
    Quota,
}

/// A cap that a job would exceed. Amounts are in one of the queues' resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breach {
    /// The job's own queue, or one above it.
    pub queue: QueueId,
    /// Which of its caps.
    pub cap: Cap,
    /// A slot of [`Sharing::resource_names`](crate::Sharing::resource_names).
    pub resource: Slot,
    /// The cap's size.
    pub allowed: u64,
    /// What already counts against it.
    pub held: u64,
    /// What the job would add.
    pub requested: u64,
}

/// What keeps a task off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    /// Too little of this is free.
    Short(Slot),
    /// Too few of its GPUs have the task's share free.
    ShortOfGpuShare,
    /// The task asks for more GPU memory than one of its devices is known to have.
    GpuMemory,
    /// Its [`GpuMode`](crate::GpuMode) rules the task out.
    GpuMode,
    /// The task's selector refuses it.
    Selector,
    /// It lacks a label of the topology.
    OutsideTopology,
    /// It has one of the job's tasks, and they need distinct nodes.
    AlreadyUsed,
    /// A task is too near, by [`Tie::Apart`](crate::Tie::Apart).
    TooNear,
    /// None is near enough, by [`Tie::Together`](crate::Tie::Together).
    TooFar,
    /// [`Tie::Spread`](crate::Tie::Spread) rules it out.
    Skewed,
    /// [`Tie::AtMost`](crate::Tie::AtMost) rules it out.
    TooManyMarks,
}

/// Where a job's next tasks run out of room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// How many tasks must start together.
    pub needed: u32,
    /// How many find a node, topology aside.
    pub room: u32,
    /// The position in [`Job::groups`](crate::Job::groups) of the first task that finds none.
    pub group: usize,
    /// What keeps that task off how many nodes, most first. A node may count several times.
    pub obstacles: Vec<(Obstacle, u32)>,
    /// If no domain holds them: the level, and the subgroup that requires it.
    pub required: Option<(Level, Option<u16>)>,
    /// Then also how many of those tasks there are, and each domain's room for them, most first.
    pub domains: (u32, Vec<(DomainId, u32)>),
    /// If other queues have jobs that can be evicted: the resource in which these tasks would take
    /// their own queue past its fair share, so that they may not reclaim.
    pub beyond_share: Option<Slot>,
    /// If its last search for victims passed over some that are too young: when the first may be
    /// evicted.
    pub victims_protected_until: Option<Time>,
    /// Whether it would not start even on the empty cluster.
    pub is_hopeless: bool,
}

/// Why one node does not take a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The node.
    pub node: NodeId,
    /// All that stands in the way.
    pub obstacles: Vec<Obstacle>,
    /// What the node has free beside the job's earlier tasks, shared GPUs aside.
    pub free: Resources,
}
