//! How a request names one job, array or step.

use std::fmt;

use super::run::Run;

/// A job, a whole array, one task of an array, or a step of either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub job: u64,
    pub task: Option<u32>,
    pub step: Option<u32>,
    /// Set by `srun`, which may outlive a run that was given up, and must not act on the next.
    pub run: Option<u32>,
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
