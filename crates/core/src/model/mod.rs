//! What a driver describes to the scheduler, and what it hears back.

pub(crate) mod allocation;
pub(crate) mod cluster;
pub(crate) mod decision;
pub(crate) mod declared;
pub(crate) mod existing;
pub(crate) mod job;
pub(crate) mod job_policy;
pub(crate) mod names;
pub(crate) mod node_set;
pub(crate) mod reason;
pub(crate) mod resources;
pub(crate) mod sharing;
pub(crate) mod ties;
pub(crate) mod topology;
pub(crate) mod translation;
