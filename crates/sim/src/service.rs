//! Run times and deadlines of jobs that declare their duration.

use std::ops::Range;

use ebbtide_energy::{Duration, Time};

/// How jobs that declare their duration fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Service {
    /// Their mean run time, in seconds, with the slowdown.
    pub mean_duration_s: f64,
    /// How many ran at full speed.
    pub good_placements: u64,
    /// How many have a deadline.
    pub deadlines: u64,
    /// How many ended by it.
    pub deadlines_met: u64,
}

impl Service {
    /// Counts in one of `jobs` jobs.
    pub fn add(
        &mut self,
        declared: Duration,
        run: Range<Time>,
        deadline: Option<Time>,
        jobs: usize,
    ) {
        self.mean_duration_s += (run.end - run.start).as_seconds() / jobs as f64;
        self.good_placements += u64::from(run.end - run.start == declared);
        self.deadlines += u64::from(deadline.is_some());
        self.deadlines_met += u64::from(deadline.is_some_and(|deadline| run.end <= deadline));
    }
}
