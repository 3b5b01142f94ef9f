//! Draws victims for one claimant until a trial succeeds.

use ebbtide_energy::Time;
use rustc_hash::FxHashSet;

use super::trial::{Outcome, Trial};
use super::victims::{Unit, Victims};
use crate::placement::{Placer, Site, Supply};
use crate::power::Limiter;
use crate::scheduler::record::Records;
use crate::sharing::Tree;
use crate::state::backlog::Ticket;
use crate::state::clearing::Clearing;
use crate::state::interner::Interner;
use crate::state::nodes::{Change, Nodes};
use crate::state::pool::Pool;
use crate::state::transaction::Transaction;
use crate::{Eviction, Terms};

/// A trial follows every draw until trials have handled this many units between them. After that
/// one follows only when the units have doubled, which keeps a hopeless search near linear.
const EAGER_EFFORT: usize = 8192;

pub(super) struct Search<'a> {
    pub(super) now: Time,
    pub(super) pool: &'a Pool,
    pub(super) jobs: &'a Records,
    pub(super) terms: &'a Interner<Terms>,
    pub(super) tree: &'a Tree,
    pub(super) placer: &'a Placer,
    pub(super) claimant: Ticket,
    pub(super) action: Eviction,
    /// Whether victims may be given free room elsewhere.
    pub(super) may_move: bool,
    pub(super) limiter: Option<&'a Limiter>,
}

impl Search<'_> {
    /// On success the nodes have been changed. Otherwise `alarm` is brought forward to the time at
    /// which more jobs can be evicted.
    pub(super) fn run(
        &self,
        nodes: &mut Nodes,
        changes: &mut Vec<Change>,
        alarm: &mut Time,
    ) -> Option<Outcome> {
        let tree = self.tree;
        let step = self.pool.step(&self.claimant);
        let claim = self.pool.claim(&self.claimant);
        let mut victims = Victims::new(self, nodes)?;
        let mut clearing = Clearing::new(self.site(nodes), &step);
        let mut drawn = Vec::<Unit>::new();
        let mut spared = FxHashSet::default();
        let mut effort = 0;
        let mut next_trial = 0;
        let mut is_tried = true;
        loop {
            let unit = if is_tried || drawn.len() < next_trial {
                victims.draw(nodes)
            } else {
                None
            };
            match unit {
                Some(unit) if spared.contains(&unit.job) => victims.holdings.add(tree, &unit.claim),
                Some(unit) => {
                    clearing.clear(self.site(nodes), &unit.spans);
                    drawn.push(unit);
                    is_tried = false;
                }
                None if is_tried => break,
                None => {
                    is_tried = true;
                    if !clearing.may_fit() || tree.breach(&victims.holdings, &claim).is_some() {
                        continue;
                    }
                    let allowance =
                        tree.model_allowance(&victims.holdings, claim.queue, claim.preemptible);
                    let place = self.site(nodes).place(
                        &step,
                        Supply::Sketched(&clearing.sketch),
                        allowance,
                    );
                    let trial = place.map(|place| {
                        Trial::run(self, Transaction::begin(nodes, changes), place, &drawn)
                    });
                    effort += drawn.len();
                    let offenders = match trial {
                        Some(Ok(outcome)) => return Some(outcome),
                        Some(Err(offenders)) => offenders,
                        None => Vec::new(),
                    };
                    is_tried = offenders.is_empty() || effort > EAGER_EFFORT;
                    next_trial = if effort > EAGER_EFFORT {
                        2 * drawn.len()
                    } else {
                        0
                    };
                    spared.extend(offenders);
                    for unit in drawn.extract_if(.., |unit| spared.contains(&unit.job)) {
                        clearing.occupy(self.site(nodes), &unit.spans);
                        victims.holdings.add(tree, &unit.claim);
                    }
                }
            }
        }
        *alarm = victims.protected_until.min(*alarm);
        None
    }

    /// The classes that the claimant may preempt.
    pub(super) fn preempts(&self) -> u64 {
        self.terms[self.jobs[&self.claimant.rank.id].terms].preempts
    }

    pub(super) fn site<'a>(&'a self, nodes: &'a Nodes) -> Site<'a> {
        // These tasks must wait anyway, and the next pass, which sees more leavers, must find the
        // same.
        Site {
            nodes,
            shapes: &self.pool.shapes,
            placer: self.placer,
            avoids_leavers: false,
        }
    }
}
