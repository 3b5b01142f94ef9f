//! The evict stage: who makes room. Consolidation, reclaim and preemption share one search.
//!
//! Victims are drawn in order and imagined gone, which costs a few additions each. Only when the
//! counts say that the claimant could fit is it placed, and only the victims in its way then leave.
//! So a search takes time in proportion to its victims, not to their product with the claimant's
//! tasks.

mod attempt;
mod claimant;
mod claims;
mod displaced;
mod search;
mod stage;
mod stale;
mod trial;
mod victims;

use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;

use crate::order::OrderStage;
use crate::place::{PlaceStage, Starter};
use crate::power::PowerStage;
use crate::state::State;
use crate::{Backfill, Decision, Eviction, JobId};
use attempt::{Attempts, Outcome};
use claims::Claims;
use displaced::Displaced;
use stale::StaleGangs;

pub(crate) use stage::EvictStage;

impl EvictStage {
    pub(crate) fn new(backfill: Backfill, stale_after: Duration) -> EvictStage {
        EvictStage {
            is_greedy: backfill == Backfill::Greedy,
            may_move_jobs: true,
            stale: StaleGangs::new(stale_after),
            more_victims_at: FxHashMap::default(),
            attempts: Attempts::default(),
            displaced: Displaced::default(),
        }
    }

    pub(crate) fn begin_pass(&mut self, has_reservations: bool) {
        self.may_move_jobs = !has_reservations;
    }

    /// Lets each waiting job try to make room. Returns whether places have changed, in which case
    /// the pass must give out the free room and ask again.
    pub(crate) fn make_room(
        &mut self,
        state: &mut State,
        order: &mut OrderStage,
        place: &mut PlaceStage,
        power: &mut PowerStage,
    ) -> bool {
        if let Some(until) = self.attempts.settled_until(state) {
            state.review_by(until);
            return false;
        }
        loop {
            self.attempts.begin(state, &self.displaced);
            let mut made_room = false;
            for action in [
                Eviction::Consolidation,
                Eviction::Reclaim,
                Eviction::Preemption,
            ] {
                for pool in 0..state.pools().len() {
                    let mut claims = Claims {
                        starter: Starter {
                            state,
                            place,
                            power,
                            pool,
                        },
                        order,
                        stage: self,
                        action,
                    };
                    made_room |= claims.hear_all();
                }
            }
            if made_room {
                return true;
            }
            match self.attempts.conclude(state, order, &mut self.displaced) {
                Outcome::Stands => return false,
                Outcome::TakenBack => return true,
                Outcome::WorthAnother => {}
            }
        }
    }

    /// Evicts the gangs that have been below their minimum for too long. Returns whether there
    /// were any.
    pub(crate) fn evict_stale_gangs(&mut self, state: &mut State, order: &mut OrderStage) -> bool {
        let due = self.stale.take_due(state);
        for &id in &due {
            state.take_place_from(id);
            order.on_moved(state, id);
            self.displaced.note(id, Eviction::Stale, None);
        }
        !due.is_empty()
    }

    /// Tells the driver of the tasks that have lost their place in this pass for good. Returns
    /// whether there were any.
    pub(crate) fn announce(&mut self, state: &mut State, decisions: &mut Vec<Decision>) -> bool {
        let before = decisions.len();
        self.displaced.announce(state, decisions);
        decisions.len() > before
    }

    pub(crate) fn more_victims_at(&self, id: JobId) -> Option<Time> {
        self.more_victims_at.get(&id).copied()
    }

    pub(crate) fn on_end(&mut self, id: JobId) {
        if !self.more_victims_at.is_empty() {
            self.more_victims_at.remove(&id);
        }
    }
}
