//! The scheduler. It does no I/O, reads no clock and starts no thread.
//!
//! A driver, such as the simulator, tells a [`Scheduler`] what has happened, asks for a
//! [pass](Scheduler::pass), and carries out the [`Decision`]s that come back. Nothing here can see
//! the future: a [`Job`] has a limit but no run time, and prices arrive only as they are published.

mod allocation;
mod backfill;
mod cluster;
mod job;
mod lane;
mod layout;
mod node_set;
mod nodes;
mod placement;
mod planner;
mod pool;
mod power;
mod queue;
mod resources;
mod scheduler;
mod shape;
mod time;
mod transaction;

pub use allocation::{Allocation, Span};
pub use backfill::Backfill;
pub use cluster::{Cluster, Draw, NodeGroup, Partition, PartitionId, Watts};
pub use job::{Job, JobId, Rejection, TaskGroup, UserId, WaitReason};
pub use node_set::{NodeId, NodeRange, NodeSet};
pub use placement::Placement;
pub use planner::{PlannerConfig, PriceInterval};
pub use power::PowerPolicy;
pub use resources::{ResourceError, ResourceNames, Resources, Slot};
pub use scheduler::{AuditError, Config, Decision, QueueDepth, Scheduler, UnknownJob};
pub use time::{Duration, Time};
