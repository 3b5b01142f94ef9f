//! What a driver describes to the scheduler: jobs, nodes and resources.

pub(crate) mod allocation;
pub(crate) mod cluster;
pub(crate) mod job;
pub(crate) mod node_set;
pub(crate) mod policy;
pub(crate) mod resources;
pub(crate) mod terms;
pub(crate) mod topology;
