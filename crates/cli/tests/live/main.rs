//! The live system, through its real binary, its real daemons and real jobs.

#![cfg(target_os = "linux")]

mod clients;
mod containers;
mod cores;
mod dashboard;
mod differential;
mod failures;
mod grid;
mod hooks;
mod isolation;
mod jobs;
#[cfg(feature = "kube")]
mod kubernetes;
#[cfg(feature = "learn")]
mod learned;
mod logins;
mod machines;
mod manual;
mod mpi;
#[cfg(feature = "openadr")]
mod openadr;
mod operating;
mod power;
mod steer_slurm;
mod support;
mod tariffs;
