//! Follows evictions through to their end, and takes back those that turn out to gain nothing.
//!
//! Each eviction is fair when it is made, but the rules can go in a circle: a small job reclaims, a
//! larger one of its queue preempts it, and the first victim reclaims from that. So a claimant that
//! loses tasks again is barred, and the stage starts over without it.
//! Where a circle ends depends on where it began, so it is not begun again until something changes.

use ebbtide_energy::Time;
use rustc_hash::FxHashSet;

use super::displaced::Displaced;
use crate::JobId;
use crate::order::OrderStage;
use crate::state::State;
use crate::state::jobs::Savepoint;

/// Bounds the cost of a pass. The last attempt stands as it is.
const MOST_ATTEMPTS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Attempts {
    concluded: usize,
    barred: FxHashSet<JobId>,
    open: Option<Attempt>,
    /// If the last pass met a circle: the digest of the state that it left, and until when time alone
    /// changes nothing.
    settled: Option<(u64, Time)>,
}

/// A series of evictions, and how things stood before it.
#[derive(Debug)]
struct Attempt {
    savepoint: Savepoint,
    displaced: Displaced,
    barred_before: usize,
    claimants: FxHashSet<JobId>,
}

pub(super) enum Outcome {
    /// Another pass would evict nothing.
    Stands,
    /// It went in a circle, and every job is back where it was.
    TakenBack,
    /// The others have made a new state, in which a barred job may fare better.
    WorthAnother,
}

impl Attempts {
    /// Until when nothing is to be evicted, if things stand as a circle has left them.
    pub(super) fn settled_until(&mut self, state: &State) -> Option<Time> {
        self.settled
            .take_if(|(digest, until)| *until <= state.now() || *digest != state.digest());
        self.settled.map(|(_, until)| until)
    }

    /// Does nothing if an attempt is under way.
    pub(super) fn begin(&mut self, state: &mut State, displaced: &Displaced) {
        self.open.get_or_insert_with(|| Attempt {
            savepoint: state.savepoint(),
            displaced: displaced.clone(),
            barred_before: self.barred.len(),
            claimants: FxHashSet::default(),
        });
    }

    pub(super) fn note_claim(&mut self, job: JobId) {
        if let Some(attempt) = &mut self.open {
            attempt.claimants.insert(job);
        }
    }

    pub(super) fn note_loss(&mut self, job: JobId) {
        let has_claimed = |attempt: &Attempt| attempt.claimants.contains(&job);
        if self.open.as_ref().is_some_and(has_claimed) {
            self.barred.insert(job);
        }
    }

    pub(super) fn is_barred(&self, job: JobId) -> bool {
        self.barred.contains(&job)
    }

    /// For when no job can make any more room.
    pub(super) fn conclude(
        &mut self,
        state: &mut State,
        order: &mut OrderStage,
        displaced: &mut Displaced,
    ) -> Outcome {
        let attempt = self.open.take().expect("it has been begun");
        self.concluded += 1;
        let is_last = self.concluded == MOST_ATTEMPTS;

        if self.barred.len() > attempt.barred_before && !is_last {
            for id in state.roll_back(attempt.savepoint) {
                order.on_moved(state, id);
            }
            *displaced = attempt.displaced;
            return Outcome::TakenBack;
        }
        state.release_savepoint(attempt.savepoint);
        if is_last || self.barred.is_empty() || attempt.claimants.is_empty() {
            let settled = (self.concluded > 1).then(|| {
                order.schedule_review(state);
                (state.digest(), state.review_at())
            });
            *self = Attempts {
                settled,
                ..Attempts::default()
            };
            return Outcome::Stands;
        }
        self.barred.clear();
        Outcome::WorthAnother
    }
}
