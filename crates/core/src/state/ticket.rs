//! A waiting job's place in the order, and the little of it that a pass needs.

use std::cmp::Reverse;

use ebbtide_energy::{Duration, Time};

use super::gang::Standing;
use crate::model::allocation::ShapeId;
use crate::model::declared::planned_run;
use crate::{Affinity, JobId, QueueId};

/// A job's place within its queue: lower goes first, and is evicted last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) priority: Reverse<i32>,
    pub(crate) standing: Standing,
    pub(crate) precedence: Precedence,
    pub(crate) id: JobId,
}

/// What orders jobs of one priority. The lower goes first. All of a scheduler's are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Precedence(i64);

impl Precedence {
    /// The older goes first.
    pub(crate) fn by_age(submitted: Time) -> Precedence {
        Precedence(submitted.milliseconds())
    }

    /// The higher score goes first. Thousandths of a point count.
    pub(crate) fn by_score(score: f64) -> Precedence {
        Precedence(-(score * 1000.0) as i64)
    }
}

/// What a pass needs to know of a job's next increment. Tickets sort by rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(crate) rank: Rank,
    /// The shape and the number of tasks of the increment's first part.
    pub(crate) shape: ShapeId,
    pub(crate) tasks: u32,
    pub(crate) form: Form,
    pub(crate) queue: QueueId,
    pub(crate) preemptible: bool,
    /// Set for a job that declares its duration. Its limit is then the longest that it can run.
    pub(crate) affinity: Option<Affinity>,
    /// [`Duration::FOREVER`] for a job without one.
    pub(crate) limit: Duration,
}

impl Ticket {
    /// Whether the job cannot run without the increment.
    pub(crate) fn is_essential(&self) -> bool {
        self.rank.standing == Standing::Below
    }

    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.form, Form::Plain { .. })
    }

    pub(crate) fn planned_run(&self) -> Duration {
        planned_run(self.limit)
    }
}

/// The rest of a ticket's increment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Form {
    /// The increment is [plain](super::gang::Increment::is_plain), and its tasks are of this group. The
    /// number of the job's policy is here so that jobs with another policy stand in other lanes.
    Plain { group: u16, policy: u32 },
    /// The pool keeps the increment under this number.
    Intricate(u32),
}
