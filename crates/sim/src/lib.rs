//! Replays a job log through the scheduler, and accounts for what each policy costs. It also runs
//! one pass over a snapshot, the packing experiment, and the two learning environments.
//!
//! This crate is a driver of the core. It knows the true run times and all prices, and tells the
//! scheduler only what a real one could know at each instant.

mod agent;
mod arrivals;
mod bound;
mod carbon;
mod comparison;
mod cycle;
mod error;
mod evaluation;
mod example;
mod frontier;
mod generate;
mod hindsight;
pub mod hourly;
mod inference;
mod inputs;
mod ledger;
mod market;
mod meter;
mod packing;
mod peak;
pub mod placement;
mod replay;
mod requests;
mod samples;
mod settings;
mod simulation;
mod tariff;
mod waits;
mod workload;

pub use agent::{Agent, ExperimentError};
pub use arrivals::{Demand, Pattern};
pub use bound::Bound;
pub use carbon::Carbon;
pub use comparison::{Lever, Saving, SteadySaving};
pub use cycle::{Cycle, JobResult};
pub use error::ReplayError;
pub use evaluation::{Evaluation, Standing, SweepPoint};
pub use example::Example;
pub use frontier::{Frontier, FrontierPoint};
pub use generate::{ExecutorDemand, HourlyLog};
pub use hindsight::{Course, Hindsight};
pub use inference::{InferredCluster, infer_cluster};
pub use inputs::Inputs;
pub use ledger::{Account, Ledger, Parts};
pub use packing::{Packed, Packing};
pub use replay::{Replay, Scenario};
pub use requests::tasks_of;
pub use samples::{Held, Sample, Samples};
pub use settings::{Policy, Settings};
pub use simulation::{Interruption, JobOutcome, Run, Step};
pub use tariff::Tariff;
pub use waits::{Service, Waits};
pub use workload::Workload;
