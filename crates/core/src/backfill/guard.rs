//! What a backfill rule is asked about each job that wants to pass.

use ebbtide_energy::Duration;

use crate::Allocation;
use crate::place::{Supply, View};
use crate::state::ticket::Ticket;

/// Protects the blocked jobs of one pool from those that want to pass them, for one pass.
pub(super) trait Guard {
    /// A job of this many tasks with a longer limit need not ask.
    fn longest_limit(&self, _tasks: u32) -> Duration {
        Duration::FOREVER
    }

    /// As [`Guard::longest_limit`], for the lane of a job that was just refused.
    fn longest_limit_after_refusing(&self, job: &Ticket) -> Duration {
        job.limit - Duration::MILLISECOND
    }

    /// False only if it would refuse `job` from now on, and any like it with more memory or a
    /// longer limit.
    fn may_admit(&mut self, _view: &View, _job: &Ticket) -> bool {
        true
    }

    /// The same, and false too if `job` has no room.
    fn gives_a_chance(&mut self, view: &View, job: &Ticket) -> bool {
        job.limit <= self.longest_limit(job.tasks) && view.may_fit(job) && self.may_admit(view, job)
    }

    /// A place for `job` that harms no one, if there is one. Jobs ask in their turn, and the guard
    /// takes it that a job with a place starts.
    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation>;

    /// `job` has had its turn and stays waiting. Returns whether the guard must hear of the jobs
    /// behind it in its lane too, even if they cannot start.
    fn pass_over(&mut self, _job: &Ticket) -> bool {
        false
    }
}

/// Protects no one.
pub(super) struct Unguarded;

impl Guard for Unguarded {
    fn longest_limit_after_refusing(&self, _job: &Ticket) -> Duration {
        Duration::ZERO
    }

    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        view.place(job, Supply::Present)
    }
}
