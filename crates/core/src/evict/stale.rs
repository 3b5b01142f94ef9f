//! Gangs that run below their minimum. Only an adopted one can.

use ebbtide_energy::{Duration, Time};

use crate::JobId;
use crate::state::State;
use crate::state::gang::Standing;
use crate::state::record::Record;

#[derive(Debug)]
pub(crate) struct StaleGangs {
    /// How long one may do so.
    grace: Duration,
    /// Each with the time since which it has.
    gangs: Vec<(JobId, Time)>,
}

fn is_below_minimum(record: &Record) -> bool {
    !record.placed.is_empty() && record.gang.standing() == Standing::Below
}

impl StaleGangs {
    pub(super) fn new(grace: Duration) -> StaleGangs {
        StaleGangs {
            grace,
            gangs: Vec::new(),
        }
    }

    pub(crate) fn on_adopted(&mut self, record: &Record, since: Time) {
        if is_below_minimum(record) {
            self.gangs.push((record.id, since));
        }
    }

    /// Since when the job has run below its minimum.
    pub(crate) fn since(&self, id: JobId) -> Option<Time> {
        let own = self.gangs.iter().filter(|&&(job, _)| job == id);
        own.map(|&(_, since)| since).min()
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        let dues = self.gangs.iter().map(|&(_, since)| since + self.grace);
        dues.min().unwrap_or(Time::NEVER)
    }

    pub(super) fn take_due(&mut self, state: &State) -> Vec<JobId> {
        let mut due = Vec::new();
        self.gangs.retain(|&(id, since)| {
            if !state.find(id).is_ok_and(is_below_minimum) || due.contains(&id) {
                return false;
            }
            let is_due = since + self.grace <= state.now();
            if is_due {
                due.push(id);
            }
            !is_due
        });
        due
    }
}
