//! Runs the binary as a user would, each time in an empty directory.

mod bad_input;
#[cfg(unix)]
mod browser;
mod fetch;
mod grid;
#[cfg(feature = "learn")]
mod learning;
mod modern_logs;
mod moving_in;
mod queues;
mod real_data;
mod real_files;
mod rental;
mod replay;
mod schedule;
mod slurm_records;
mod support;
mod tariffs;
mod what_if;
