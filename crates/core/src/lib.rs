//! The scheduler. It does no I/O, reads no clock and starts no thread.
//!
//! A driver, such as the simulator, tells a [`Scheduler`] what has happened, asks for a
//! [pass](Scheduler::pass), and carries out the [`Decision`]s that come back. Nothing here can see
//! the future: a [`Job`] has a limit but no run time, and prices arrive only as they are published.

mod backfill;
mod gate;
mod model;
mod placement;
mod planner;
mod power;
mod reason;
mod rental;
mod scheduler;
mod sharing;
mod state;

pub use backfill::Backfill;
pub use gate::{Gate, Hold};
pub use model::allocation::{Allocation, Devices, Span};
pub use model::cluster::{Cluster, GpuMode, NodeGroup, Partition, PartitionId};
pub use model::job::{Job, JobId, Selector, Subgroup, TaskGroup, UserId};
pub use model::node_set::{NodeId, NodeRange, NodeSet};
pub use model::policy::Policy;
pub use model::resources::{ResourceError, ResourceNames, Resources, Slot};
pub use model::terms::{AllowanceId, Booking, BookingId, Terms};
pub use model::topology::{DomainId, Level, Locality, Topology};
pub use placement::Placement;
pub use planner::{Objective, Patience, PlannerConfig};
pub use power::{PowerCap, PowerPolicy};
pub use reason::{Breach, Cap, Misfit, Obstacle, Rejection, Shortfall, WaitReason};
pub use rental::{Affinity, BadProposal, Bid, Declared, Market, PlacementAdvisor, Vacancy};
pub use scheduler::{
    AdoptionError, AuditError, Config, Decision, Eviction, Existing, FreeGpus, Occupancy,
    PowerAdvisor, QueueDepth, Resident, Scheduler, Score, Switch, UnknownJob, Waiting, Weights,
};
pub use sharing::{
    Desert, History, MinRuntimeFrom, Queue, QueueId, QueueState, Regime, Sharing, Window,
};
