//! Which pools a pass visits, and how often.

use super::State;
use super::layout::PoolId;

/// Without queues, pools have nothing to do with each other, and each that has changed is visited
/// once. Queues span pools, and a start changes whose turn it is. So with queues, all pools are
/// visited in rounds until one starts nothing.
pub(crate) struct Rounds {
    has_queues: bool,
    /// The pool that is being visited, or was last.
    visited: Option<PoolId>,
}

impl Rounds {
    pub(crate) fn new(state: &State) -> Rounds {
        Rounds {
            has_queues: state.tree().is_some(),
            visited: None,
        }
    }

    #[inline]
    pub(crate) fn next(&mut self, state: &mut State) -> Option<PoolId> {
        let count = state.pools().len();
        let after = self.visited.map_or(0, |pool| pool + 1);
        let next = if !self.has_queues {
            if let Some(pool) = self.visited {
                state.mark_visited(pool);
            }
            (after..count).find(|&pool| state.pool(pool).has_changed())?
        } else if (1..count).contains(&after) {
            after
        } else if state.has_changed_pool() || state.review_at() <= state.now() {
            state.begin_round();
            (count > 0).then_some(0)?
        } else {
            return None;
        };
        self.visited = Some(next);
        Some(next)
    }

    /// Whether there are queues, and anything had happened to them.
    pub(crate) fn concerned_queues(&self) -> bool {
        self.has_queues && self.visited.is_some()
    }
}
