//! Simulated clusters: workloads from logs and from generators, one pass over a snapshot, the
//! packing experiment, and the two learning environments.
//!
//! This crate is a driver of the core. It knows the true run times and all prices, and tells the
//! scheduler only what a real one could know at each instant.

mod agent;
mod arrivals;
mod cycle;
mod evaluation;
mod generate;
pub mod hourly;
pub mod market;
mod packing;
pub mod placement;
pub mod requests;
mod service;
pub mod workload;

pub use agent::{Agent, ExperimentError};
pub use arrivals::{Demand, Pattern};
pub use cycle::{Cycle, JobResult};
pub use evaluation::{Evaluation, Standing, SweepPoint};
pub use generate::{ExecutorDemand, HourlyLog};
pub use packing::{Packed, Packing};
pub use requests::tasks_of;
pub use service::Service;
pub use workload::{Overruns, Workload};

/// The longest that a replay may last, which bounds the size of its ledger.
pub const LONGEST_REPLAY_YEARS: i64 = 30;

/// The cluster file of the nine virtual machines of Islam et al., which are on only while they host
/// a task.
pub const RENTED_CLUSTER: &str = include_str!("rented_cluster.toml");
