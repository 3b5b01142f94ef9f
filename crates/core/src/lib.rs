//! The scheduler. It does no I/O, reads no clock and starts no thread.
//!
//! A driver, such as the replay, tells a [`Scheduler`] what has happened, asks for a
//! [pass](Scheduler::pass), and carries out the [`Decision`]s that come back. Nothing here can see
//! the future: a [`Job`] has a limit but no run time, and prices arrive only as they are published.
//!
//! To read the code, begin at `scheduler/pass.rs`. `model` has what drivers describe, `state` has
//! what is where, and each stage has a folder.

mod backfill;
mod evict;
mod explain;
mod gate;
mod model;
mod order;
mod place;
mod power;
mod scheduler;
mod state;
mod throttle;

pub use backfill::Backfill;
pub use explain::forecast::Forecast;
pub use gate::planner::{Hold, Objective, Patience, PlannerConfig};
pub use gate::standalone::PriceGate;
pub use model::allocation::{Allocation, Devices, Span};
pub use model::cluster::{Cluster, GpuMode, NodeGroup, Partition, PartitionId};
pub use model::decision::{Decision, Eviction};
pub use model::declared::{Affinity, Declared};
pub use model::existing::{AdoptionError, Existing, Resident};
pub use model::job::{Job, JobId, Selector, Subgroup, TaskGroup, UnknownJob, UserId};
pub use model::job_policy::{JobPolicy, LimitId, Reservation, ReservationId};
pub use model::node_set::{NodeId, NodeRange, NodeSet};
pub use model::reason::{Breach, Cap, Misfit, Obstacle, Rejection, Shortfall, WaitReason};
pub use model::resources::{ResourceError, ResourceNames, Resources, Slot};
pub use model::sharing::{
    History, MinRuntimeFrom, Queue, QueueId, QueueState, Regime, Sharing, Window,
};
pub use model::ties::{ByNode, Domains, Mark, Preference, Tie, Ties};
pub use model::topology::{DomainId, Level, Locality, Topology};
pub use order::{Score, Weights};
pub use place::{BadProposal, Bid, Packing, PlacementAdvisor, PlacementRequest, Vacancy};
pub use power::{Occupancy, PowerAdvisor, PowerCap, PowerPolicy, Switch, Waiting};
pub use scheduler::{Config, FreeGpus, Memory, QueueDepth, Scheduler};
pub use state::audit::AuditError;
pub use state::queues::FairShare;
pub use throttle::curtailment::Curtailment;
pub use throttle::{ThrottleConfig, Throttled};
