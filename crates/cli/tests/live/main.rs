//! The live system, through its real binary, its real daemons and real jobs.

#![cfg(target_os = "linux")]

mod accounts;
mod changes;
mod clients;
mod clock;
mod commands;
mod crowds;
mod cut_off;
mod damage;
mod dashboard;
mod database_tls;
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
mod manual;
mod postgres;
mod power;
mod requests;
mod reservations;
mod steer_slurm;
mod steps;
mod support;
mod tariffs;
mod updates;
