//! A site's policy, on plain types that a replay and a live cluster can both use: its accounts,
//! QoS, limits and priorities, and the one function that gives the core its configuration.

mod rental;
mod stages;

pub use rental::propose;
pub use stages::Stages;
