//! Replays a job log through the scheduler, and accounts for what each policy costs. It also runs
//! one pass over a snapshot, and the packing experiment.
//!
//! This crate is a driver of the core. It knows the true run times and all prices, and tells the
//! scheduler only what a real one could know at each instant.

mod comparison;
mod cycle;
mod error;
mod example;
mod inference;
mod ledger;
mod meter;
mod packing;
mod replay;
mod requests;
mod samples;
mod settings;
mod simulation;
mod tariff;
mod waits;
mod workload;

pub use comparison::{Lever, Saving, SteadySaving};
pub use cycle::{Cycle, JobResult};
pub use error::ReplayError;
pub use example::Example;
pub use inference::{InferredCluster, infer_cluster};
pub use ledger::{Account, Ledger, Parts};
pub use packing::{Packed, Packing};
pub use replay::{Replay, Scenario};
pub use samples::{Held, Sample, Samples};
pub use settings::{Policy, Settings};
pub use simulation::{Interruption, JobOutcome, Run, Step};
pub use tariff::Tariff;
pub use waits::Waits;
pub use workload::Workload;
