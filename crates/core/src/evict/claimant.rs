//! The job for which room is sought, and all that the search may touch.

use ebbtide_energy::Time;

use crate::place::{Packer, Rule};
use crate::power::Limiter;
use crate::state::interner::Interner;
use crate::state::nodes::Nodes;
use crate::state::pool::Pool;
use crate::state::queues::Tree;
use crate::state::record::Records;
use crate::state::ticket::Ticket;
use crate::{Eviction, JobPolicy};

pub(super) struct Search<'a> {
    pub(super) now: Time,
    pub(super) pool: &'a Pool,
    pub(super) jobs: &'a Records,
    pub(super) policies: &'a Interner<JobPolicy>,
    pub(super) tree: &'a Tree,
    pub(super) rule: &'a Rule,
    pub(super) claimant: Ticket,
    pub(super) action: Eviction,
    /// Whether victims may be given free room elsewhere.
    pub(super) may_move: bool,
    pub(super) limiter: Option<&'a Limiter>,
}

impl Search<'_> {
    /// The classes that the claimant may preempt.
    pub(super) fn preempts(&self) -> u64 {
        self.policies[self.jobs[&self.claimant.rank.id].policy].preempts
    }

    pub(super) fn packer<'a>(&'a self, nodes: &'a Nodes) -> Packer<'a> {
        // These tasks must wait anyway, and the next pass, which sees more leavers, must find the
        // same.
        Packer {
            nodes,
            shapes: &self.pool.shapes,
            rule: self.rule,
            avoids_leavers: false,
        }
    }
}
