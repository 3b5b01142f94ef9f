//! How a request names jobs.

use std::collections::BTreeSet;
use std::fmt;

use ebbtide_energy::Time;

use super::run::{Run, State};
use super::spec::Spec;

/// A job, a whole array, one task of an array, or a step of either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub job: u64,
    pub task: Option<u32>,
    pub step: Option<u32>,
    /// Set by `srun`, which may outlive a run that was given up, and must not act on the next.
    pub run: Option<u32>,
}

/// An empty set matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub targets: Vec<Target>,
    /// By name or by number.
    pub users: BTreeSet<String>,
    pub names: BTreeSet<String>,
    pub partitions: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
    pub qos: BTreeSet<String>,
    pub reservations: BTreeSet<String>,
    pub nodes: BTreeSet<String>,
    pub states: BTreeSet<State>,
    /// It had not ended before this.
    pub since: Option<Time>,
    /// It was submitted by this.
    pub until: Option<Time>,
}

impl Target {
    /// A job, or all the tasks of an array.
    pub fn job(job: u64) -> Target {
        Target {
            job,
            ..Target::default()
        }
    }

    /// Whether it names the job, or a step of it.
    pub(crate) fn names(&self, run: &Run) -> bool {
        match self.task {
            Some(_) => (self.job, self.task) == (run.submission, run.task),
            None => self.job == run.id || self.job == run.submission,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.task {
            Some(task) => write!(formatter, "{}_{task}", self.job),
            None => write!(formatter, "{}", self.job),
        }
    }
}

impl Filter {
    /// Whether a run in this state passes all but the targets, which are looked up and not
    /// searched for.
    pub fn admits(&self, spec: &Spec, run: &Run, state: State) -> bool {
        let among = |names: &BTreeSet<String>, name: &str| names.is_empty() || names.contains(name);
        let is_on_a_node = || {
            run.shares
                .iter()
                .any(|share| self.nodes.contains(&share.node))
        };
        (among(&self.users, &spec.user) || among(&self.users, &spec.uid.to_string()))
            && among(&self.names, &spec.name)
            && among(&self.partitions, &spec.partition)
            && among(&self.accounts, &spec.account)
            && among(&self.qos, &spec.qos)
            && among(
                &self.reservations,
                spec.reservation.as_deref().unwrap_or(""),
            )
            && (self.nodes.is_empty() || is_on_a_node())
            && (self.states.is_empty() || self.states.contains(&state))
            && run
                .ended
                .zip(self.since)
                .is_none_or(|(ended, since)| ended >= since)
            && self.until.is_none_or(|until| run.submitted <= until)
    }
}
