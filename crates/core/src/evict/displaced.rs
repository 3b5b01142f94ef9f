//! The jobs that have lost a place in this pass, and why.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::state::State;
use crate::{Decision, Eviction, JobId, Span};

#[derive(Clone, Debug, Default)]
pub(super) struct Displaced {
    jobs: FxHashMap<JobId, Displacement>,
    /// Tasks that are evicted even if their places come back to them.
    insisted: FxHashMap<JobId, Vec<Span>>,
}

#[derive(Clone, Copy, Debug)]
struct Displacement {
    cause: Eviction,
    by: Option<JobId>,
}

impl Displaced {
    pub(super) fn note(&mut self, id: JobId, cause: Eviction, by: Option<JobId>) {
        // A move does not explain the tasks that the job has lost before.
        if cause != Eviction::Consolidation || !self.jobs.contains_key(&id) {
            self.jobs.insert(id, Displacement { cause, by });
        }
    }

    pub(super) fn insist(&mut self, id: JobId, tasks: &[Span]) {
        self.insisted.entry(id).or_default().extend(tasks);
    }

    pub(super) fn announce(&mut self, state: &mut State, decisions: &mut Vec<Decision>) {
        if self.jobs.is_empty() {
            return;
        }
        for &job in self.jobs.keys().sorted_unstable() {
            let Displacement { cause, by } = self.final_cause(state, job);
            let insisted = self.insisted.remove(&job).unwrap_or_default();
            if let Some(allocation) = state.evict_displaced_tasks(job, &insisted) {
                decisions.push(Decision::Evict {
                    job,
                    allocation,
                    cause,
                    by,
                });
            }
        }
        self.jobs.clear();
        state.recheck_starting();
    }

    /// A job makes way for whoever has its room in the end, which need not be the first to claim
    /// it.
    fn final_cause(&self, state: &State, id: JobId) -> Displacement {
        let jobs = state.jobs();
        let first = self.jobs[&id];
        let claimants = std::iter::successors(first.by, |by| self.jobs.get(by)?.by);
        let last = (claimants.take(self.jobs.len() + 1)).find(|by| !jobs[by].placed.is_empty());
        let cause = match last {
            Some(last) if first.by != Some(last) && first.cause != Eviction::Consolidation => {
                if jobs[&last].queue == jobs[&id].queue {
                    Eviction::Preemption
                } else {
                    Eviction::Reclaim
                }
            }
            _ => first.cause,
        };
        Displacement {
            cause,
            by: last.or(first.by),
        }
    }
}
