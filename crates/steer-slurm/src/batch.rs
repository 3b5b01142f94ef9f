//! Carries out one cycle's actions, for as long as its listing can be trusted.

use std::time::{Duration, Instant};

use crate::action::Action;
use crate::journal::Journal;

/// The actions that follow from one listing.
pub(crate) struct Batch {
    /// Each with whether Slurm took it. A job may have started or ended since it was listed.
    pub(crate) outcomes: Vec<(Action, bool)>,
    /// Whether some were left for a fresh listing.
    pub(crate) is_cut_short: bool,
    /// How many pauses and resumptions of the same cycle Slurm has refused.
    pub(crate) refused_orders: usize,
}

impl Batch {
    pub(crate) async fn carry_out(
        actions: Vec<Action>,
        journal: &Journal,
        currency: &str,
    ) -> Batch {
        let began = Instant::now();
        let mut outcomes = Vec::new();
        for action in Action::arrange(actions) {
            if journal.is_applied
                && began.elapsed() > LISTING_LASTS
                && outcomes.len() >= LEAST_CHANGES_PER_LISTING
            {
                return Batch {
                    outcomes,
                    is_cut_short: true,
                    refused_orders: 0,
                };
            }
            let now = crate::now();
            let outcome = if journal.is_applied {
                action.carry_out(now, currency, &journal.zone).await
            } else {
                Ok(())
            };
            match &outcome {
                Ok(()) => journal.record(now, &action, currency),
                Err(error) => tracing::warn!("cannot change {}: {error:#}", action.target()),
            }
            outcomes.push((action, outcome.is_ok()));
        }
        Batch {
            outcomes,
            is_cut_short: false,
            refused_orders: 0,
        }
    }

    pub(crate) fn refused(&self) -> usize {
        self.outcomes.iter().filter(|(_, is_done)| !is_done).count() + self.refused_orders
    }
}

/// Slurm has no update that depends on a job's present state, so acting on an older listing could
/// undo an owner's change.
const LISTING_LASTS: Duration = Duration::from_secs(1);

/// Where Slurm limits a user's rate of requests, listings after fewer changes would take most of
/// that rate.
const LEAST_CHANGES_PER_LISTING: usize = 20;
