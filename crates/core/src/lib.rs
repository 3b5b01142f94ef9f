//! The scheduler. It does no I/O, reads no clock and starts no thread.
//!
//! A driver, such as the simulator, tells a [`Scheduler`] what has happened, asks for a
//! [pass](Scheduler::pass), and carries out the [`Decision`]s that come back. Nothing here can see
//! the future: a [`Job`] has a limit but no run time, and prices arrive only as they are published.

mod allocation;
mod backfill;
mod backlog;
mod clearing;
mod cluster;
mod gang;
mod gate;
mod interner;
mod job;
mod lane;
mod layout;
mod node_set;
mod nodes;
mod placement;
mod planner;
mod pool;
mod power;
mod rates;
mod reason;
mod rental;
mod resources;
mod scheduler;
mod shape;
mod sharing;
mod sketch;
mod space;
mod terms;
mod time;
mod topology;
mod transaction;

pub use allocation::{Allocation, Devices, Span};
pub use backfill::Backfill;
pub use cluster::{Cluster, Draw, GpuMode, NodeGroup, Partition, PartitionId, Watts};
pub use gate::{Gate, Hold};
pub use job::{Job, JobId, Selector, Subgroup, TaskGroup, UserId};
pub use node_set::{NodeId, NodeRange, NodeSet};
pub use placement::Placement;
pub use planner::{Objective, Patience, PlannerConfig, PriceInterval};
pub use power::{PowerCap, PowerPolicy};
pub use rates::Rates;
pub use reason::{Breach, Cap, Misfit, Obstacle, Rejection, Shortfall, WaitReason};
pub use rental::{Affinity, BadProposal, Bid, Declared, Market, PlacementAdvisor, Vacancy};
pub use resources::{ResourceError, ResourceNames, Resources, Slot};
pub use scheduler::{
    AdoptionError, AuditError, Config, Decision, Eviction, Existing, FreeGpus, Occupancy, PowerAdvisor,
    QueueDepth, Resident, Scheduler, Score, Switch, UnknownJob, Waiting, Weights,
};
pub use sharing::{Desert, History, MinRuntimeFrom, Queue, QueueId, QueueState, Regime, Sharing, Window};
pub use terms::{AllowanceId, Booking, BookingId, Terms};
pub use time::{Duration, Time};
pub use topology::{DomainId, Level, Locality, Topology};
