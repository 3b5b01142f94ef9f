//! The two learning environments and their workloads.

mod arrivals;
mod hourly;
mod placement;
mod support;
mod vectors;
