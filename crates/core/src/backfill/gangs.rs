//! Keeps greedy backfill from starving a gang: room is kept for one that has waited long enough.

use ebbtide_energy::{Duration, Time};
use itertools::Itertools;

use super::easy::Shadow;
use super::guard::Guard;
use crate::Allocation;
use crate::order::{Head, Leave, OrderStage};
use crate::place::{Starter, Supply, View};
use crate::state::ticket::Ticket;

/// Finding that a gang would never fit takes a look at every job that runs.
const MOST_CONSIDERED: usize = 4;

/// The first gang that has waited so long, and that will fit once enough jobs have ended.
pub(super) fn overdue_gang(order: &mut OrderStage, starter: &mut Starter) -> Option<Ticket> {
    let view = starter.view();
    let patience = view.tree()?.rules.keep_room_after?;
    let is_overdue = |job: &Ticket| {
        job.is_essential()
            && view.pool.increment(job).tasks() > 1
            && view.now - view.state.jobs()[&job.rank.id].submitted >= patience
    };
    let mut gangs = view
        .pool
        .backlog
        .firsts_of_lanes()
        .filter(is_overdue)
        .sorted()
        .collect_vec();
    gangs.retain(|job| order.ask_leave(starter.state, starter.pool, job) == Leave::Granted);
    let view = starter.view();
    let mut first_few = gangs.into_iter().take(MOST_CONSIDERED);
    first_few.find(|&gang| Shadow::time_of(&view, gang, None) != Time::NEVER)
}

/// Lets only those pass the gang that have the better right.
pub(super) struct Overtakers(pub(super) Head);

impl Guard for Overtakers {
    fn longest_limit_after_refusing(&self, _job: &Ticket) -> Duration {
        Duration::ZERO
    }

    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        let may_start = job.rank.id == self.0.job
            || self.0.gives_way_to(view.state, job, &view.pool.claim(job));
        may_start.then(|| view.place(job, Supply::Present))?
    }
}
