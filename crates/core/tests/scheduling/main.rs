//! Drives the scheduler through its public interface, and audits it after every step.

mod advisors;
mod backfill;
mod driver;
mod events;
mod gate;
mod models;
mod placement;
mod planner;
mod power;
mod properties;
mod service;
mod sharing;
mod sharing_properties;
mod terms;
