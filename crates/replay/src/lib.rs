//! Replays a job log through the scheduler under several policies, and compares what each costs.

mod bound;
mod carbon;
mod comparison;
mod error;
mod example;
mod frontier;
mod hindsight;
mod inference;
mod inputs;
mod meter;
pub mod options;
mod peak;
mod pricing;
mod replay;
mod results;
mod samples;
mod scenario;
mod settings;
mod simulation;
mod waits;

pub use bound::Bound;
pub use carbon::Carbon;
pub use comparison::{Lever, Saving, SteadySaving};
pub use error::ReplayError;
pub use example::Example;
pub use hindsight::{Course, Hindsight};
pub use inference::{InferredCluster, infer_cluster};
pub use inputs::Inputs;
pub use pricing::Pricing;
pub use results::Replay;
pub use results::{Frontier, FrontierPoint};
pub use samples::{Held, Sample, Samples};
pub use scenario::Scenario;
pub use settings::Settings;
pub use simulation::{Interruption, JobOutcome, Pass, Run};
pub use waits::Waits;
