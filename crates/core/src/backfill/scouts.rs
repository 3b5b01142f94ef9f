//! Finds the lanes that are worth a turn where there are too many to ask each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::guard::Guard;
use crate::model::allocation::ShapeId;
use crate::order::Turns;
use crate::place::View;
use crate::state::families::{Families, Family};
use crate::state::lane::LaneKey;
use crate::state::ticket::{Rank, Ticket};

/// One goes through each family by rank, and only as far as the turns have come.
pub(super) struct Scouts {
    /// The next job of each family that had a chance.
    ahead: BinaryHeap<Reverse<Ticket>>,
    /// These lanes have had a turn, and get any further ones by themselves.
    entered: FxHashSet<(ShapeId, LaneKey)>,
}

impl Scouts {
    pub(super) fn new(
        view: &View,
        families: &Families,
        guard: &mut impl Guard,
        blocked: Option<Ticket>,
    ) -> Scouts {
        let firsts = families
            .iter()
            .filter_map(|own| next_with_a_chance(view, own, guard, None));
        Scouts {
            ahead: firsts.map(Reverse).collect(),
            // The jobs behind the blocked one are blocked too.
            entered: blocked.iter().map(lane_of).collect(),
        }
    }

    /// Gives a turn to the first job with a chance in a further lane, if that is before the next turn.
    pub(super) fn report(&mut self, view: &View, guard: &mut impl Guard, turns: &mut Turns) {
        while let Some(&Reverse(job)) = self.ahead.peek()
            && turns.first_by_rank().is_none_or(|first| job < first)
        {
            self.ahead.pop();
            if view.pool.backlog.contains(&job)
                && guard.gives_a_chance(view, &job)
                && self.entered.insert(lane_of(&job))
            {
                turns.add(job);
            }
            let families = view.pool.backlog.families();
            let family = families.and_then(|all| all.of_job(&job, &view.pool.shapes));
            let next = family.and_then(|own| next_with_a_chance(view, own, guard, Some(job.rank)));
            self.ahead.extend(next.map(Reverse));
        }
    }
}

fn next_with_a_chance(
    view: &View,
    family: &Family,
    guard: &mut impl Guard,
    after: Option<Rank>,
) -> Option<Ticket> {
    family.next(after, |job| guard.gives_a_chance(view, job))
}

fn lane_of(job: &Ticket) -> (ShapeId, LaneKey) {
    (job.shape, LaneKey::of(job))
}
