//! What the commands, the controller and the agents say to each other, and how they reach and trust
//! each other.

#![cfg(target_os = "linux")]

pub mod authority;
pub mod binding;
pub mod client;
pub mod environment;
pub mod exchange_tree;
pub mod gateway;
mod grid;
pub mod limits;
pub mod messages;
pub mod pattern;
pub mod state_dir;

pub use client::{Client, Patience, Refusal, cause, is_refusal};
pub use state_dir::{COMMANDS, STATE_VARIABLE, link_commands};
