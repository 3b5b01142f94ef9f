//! The jobs that have lost a place in this pass, and why.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::state::State;
use crate::{Decision, Eviction, JobId};

#[derive(Clone, Debug, Default)]
pub(super) struct Displaced(FxHashMap<JobId, Displacement>);

#[derive(Clone, Copy, Debug)]
struct Displacement {
    cause: Eviction,
    by: Option<JobId>,
}

impl Displaced {
    pub(super) fn note(&mut self, id: JobId, cause: Eviction, by: Option<JobId>) {
        // A move does not explain the tasks that the job has lost before.
        if cause != Eviction::Consolidation || !self.0.contains_key(&id) {
            self.0.insert(id, Displacement { cause, by });
        }
    }

    pub(super) fn announce(&mut self, state: &mut State, decisions: &mut Vec<Decision>) {
        if self.0.is_empty() {
            return;
        }
        for &job in self.0.keys().sorted_unstable() {
            let Displacement { cause, by } = self.final_cause(state, job);
            if let Some(allocation) = state.evict_displaced_tasks(job) {
                decisions.push(Decision::Evict {
                    job,
                    allocation,
                    cause,
                    by,
                });
            }
        }
        self.0.clear();
        state.recheck_starting();
    }

    /// A job makes way for whoever has its room in the end, which need not be the first to claim
    /// it.
    fn final_cause(&self, state: &State, id: JobId) -> Displacement {
        let jobs = state.jobs();
        let first = self.0[&id];
        let claimants = std::iter::successors(first.by, |by| self.0.get(by)?.by);
        let last = (claimants.take(self.0.len() + 1)).find(|by| !jobs[by].placed.is_empty());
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
