//! Learned policies. A [`Model`] is evaluated, replayed and run live in any build. Training one
//! needs the feature `train`.

mod choice;
mod model;
mod network;
mod policies;
mod settings;
#[cfg(feature = "train")]
mod train;

pub use choice::Choice;
pub use model::Model;
pub use settings::{Algorithm, Task, Training, amended};
#[cfg(feature = "train")]
pub use train::{Progress, Sweep, Trainer};
