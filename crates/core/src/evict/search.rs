//! Draws victims for one claimant until a trial succeeds.

use ebbtide_energy::Time;
use rustc_hash::FxHashSet;

use super::claimant::Search;
use super::trial::{Outcome, Trial};
use super::victims::{Unit, Victims};
use crate::place::Supply;
use crate::place::clearing::Clearing;
use crate::state::transaction::Workbench;

/// A trial follows every draw until trials have handled this many units between them. After that
/// one follows only when the units have doubled, which keeps a hopeless search near linear.
const EAGER_EFFORT: usize = 8192;

impl Search<'_> {
    /// On success the nodes have been changed. Otherwise `more_victims_at` is brought forward to the time at
    /// which more jobs can be evicted.
    pub(super) fn run(&self, bench: &mut Workbench, more_victims_at: &mut Time) -> Option<Outcome> {
        let tree = self.tree;
        let increment = self.pool.increment(&self.claimant);
        let claim = self.pool.claim(&self.claimant);
        let mut victims = Victims::new(self, bench.nodes())?;
        let mut clearing = Clearing::new(self.packer(bench.nodes()), &increment);
        let mut drawn = Vec::<Unit>::new();
        let mut spared = FxHashSet::default();
        let mut effort = 0;
        let mut next_trial = 0;
        let mut is_tried = true;
        loop {
            let unit = if is_tried || drawn.len() < next_trial {
                victims.draw(bench.nodes())
            } else {
                None
            };
            match unit {
                Some(unit) if spared.contains(&unit.job) => {
                    victims.holdings.add(&tree.rules, &unit.claim)
                }
                Some(unit) => {
                    clearing.clear(self.packer(bench.nodes()), &unit.spans);
                    drawn.push(unit);
                    is_tried = false;
                }
                None if is_tried => break,
                None => {
                    is_tried = true;
                    if !clearing.may_fit() || tree.breach(&victims.holdings, &claim).is_some() {
                        continue;
                    }
                    let model_room =
                        tree.gpu_model_room(&victims.holdings, claim.queue, claim.preemptible);
                    let place = self.packer(bench.nodes()).place(
                        &increment,
                        Supply::Sketched(&clearing.sketch),
                        model_room,
                    );
                    let trial = place.map(|place| Trial::run(self, bench.begin(), place, &drawn));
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
                        clearing.occupy(self.packer(bench.nodes()), &unit.spans);
                        victims.holdings.add(&tree.rules, &unit.claim);
                    }
                }
            }
        }
        *more_victims_at = victims.protected_until.min(*more_victims_at);
        None
    }
}
