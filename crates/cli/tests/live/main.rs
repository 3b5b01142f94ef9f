//! The live system, through its real binary, its real daemons and real jobs.

#![cfg(target_os = "linux")]

mod accounts;
mod changes;
mod clients;
mod commands;
mod dashboard;
mod differential;
mod environment;
mod failover;
mod faults;
mod hooks;
mod isolation;
#[cfg(feature = "kube")]
mod kubernetes;
#[cfg(feature = "learn")]
mod learned;
mod machines;
mod power;
mod reservations;
mod steer_slurm;
mod steps;
mod support;
mod tariffs;
mod updates;
