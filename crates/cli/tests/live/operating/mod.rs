//! What keeps a cluster running for years: changes, checks, the trail and purging.

mod doctor;
mod history;
mod reconfigure;
mod trail;
