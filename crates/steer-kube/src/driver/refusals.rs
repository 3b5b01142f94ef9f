//! What is remembered of the API server's refusals of one pod.

use ebbtide_energy::{Duration, Time};

/// A pod's refused bindings.
#[derive(Default)]
pub(super) struct Refusals {
    pub(super) backoff: Duration,
    pub(super) retry_at: Time,
    /// The fault may be the node's, so the first retry goes elsewhere.
    pub(super) nodes: Vec<String>,
    pub(super) shunned_until: Time,
    pub(super) message: String,
}
