//! Drives the scheduler through its public interface, and audits it after every step.

mod advisors;
mod backfill;
mod changes;
mod driver;
mod events;
mod gate;
mod job_policy;
mod models;
mod placement;
mod planner;
mod power;
mod properties;
mod service;
mod sharing;
mod sharing_properties;
mod subgroups;
mod ties;
