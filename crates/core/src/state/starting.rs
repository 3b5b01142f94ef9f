//! The jobs that have their place, and wait for it to be ready.

use crate::JobId;

/// The jobs that are [starting](Phase::Starting), in the order in which they got their places.
#[derive(Debug, Default)]
pub(super) struct Starting {
    pub(super) jobs: Vec<JobId>,
    /// How many of the first are known not to be ready.
    pub(super) not_ready: usize,
}

impl Starting {
    pub(super) fn jobs(&self) -> impl ExactSizeIterator<Item = JobId> {
        self.jobs.iter().copied()
    }

    pub(super) fn push(&mut self, id: JobId) {
        self.jobs.push(id);
    }

    pub(super) fn remove(&mut self, id: JobId) {
        if let Some(position) = self.jobs.iter().position(|&job| job == id) {
            self.jobs.remove(position);
            self.not_ready -= usize::from(position < self.not_ready);
        }
    }

    /// Nodes have booted, or tasks have left.
    pub(super) fn look_again(&mut self) {
        self.not_ready = 0;
    }
}
