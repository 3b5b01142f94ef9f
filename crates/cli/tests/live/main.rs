//! The live system, through its real binary, its real daemons and real jobs.

#![cfg(target_os = "linux")]

mod changes;
mod commands;
mod environment;
mod faults;
mod isolation;
#[cfg(feature = "learn")]
mod learned;
mod machines;
mod power;
mod steps;
mod support;
mod tariffs;
