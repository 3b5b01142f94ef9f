//! What the evict stage keeps from pass to pass.

use ebbtide_energy::Time;
use rustc_hash::FxHashMap;

use super::attempt::Attempts;
use super::displaced::Displaced;
use super::stale::StaleGangs;
use crate::JobId;

#[derive(Debug)]
pub(crate) struct EvictStage {
    /// Then no blocked job keeps room from others.
    pub(super) is_greedy: bool,
    /// False while nodes are reserved, since a move knows nothing of reservations.
    pub(super) may_move_jobs: bool,
    pub(crate) stale: StaleGangs,
    /// When more jobs can be evicted for each of these than its last search found.
    pub(super) more_victims_at: FxHashMap<JobId, Time>,
    /// These two last for one pass.
    pub(super) attempts: Attempts,
    pub(super) displaced: Displaced,
}
