//! Offers the core the other ways in which waiting jobs may start: `-p a,b`, `-N 2-4`, `--prefer`
//! and `--time-min`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_core::{Decision, JobId};
use ebbtide_formats::PartitionState;

use super::Dispatcher;
use crate::jobs::InCore;
use crate::model::{Spec, State};

/// So many of the oldest submissions are tried again whenever room may have come free.
const DEPTH: usize = 100;

/// The waiting jobs that have variants.
#[derive(Default)]
pub(crate) struct Flexible {
    /// Some may have started since.
    waiting: BTreeSet<u64>,
    untried: BTreeSet<u64>,
    has_new_room: bool,
}

impl Flexible {
    pub(super) fn add(&mut self, id: u64) {
        self.waiting.insert(id);
        self.untried.insert(id);
    }

    pub(crate) fn note_room(&mut self) {
        self.has_new_room = true;
    }
}

impl Dispatcher {
    /// Stops at the first job whose trial has led to decisions, since those must be carried out.
    pub(super) fn try_variants(&mut self, decisions: &mut Vec<Decision>) {
        if std::mem::take(&mut self.flexible.has_new_room) {
            self.try_oldest_again();
        }
        while decisions.is_empty()
            && let Some(id) = self.flexible.untried.pop_first()
        {
            if !self.awaits_a_place(id) {
                self.flexible.waiting.remove(&id);
                continue;
            }
            // The tasks of an array are alike, so the next has a chance only if this one has.
            let later_tasks = id + 1..self.ids_of_submission(id).end;
            if self.try_variants_of(id, decisions) {
                self.flexible.waiting.remove(&id);
                let mut waiting = self.flexible.waiting.range(later_tasks).copied();
                let next = waiting.find(|&task| self.awaits_a_place(task));
                self.flexible.untried.extend(next);
            } else {
                self.flexible
                    .untried
                    .extract_if(later_tasks, |_| true)
                    .count();
            }
        }
    }

    fn try_oldest_again(&mut self) {
        let mut from = 0;
        let mut tried = 0;
        while tried < DEPTH
            && let Some(&id) = self.flexible.waiting.range(from..).next()
        {
            if self.awaits_a_place(id) {
                self.flexible.untried.insert(id);
                from = self.ids_of_submission(id).end;
                tried += 1;
            } else {
                self.flexible.waiting.remove(&id);
            }
        }
    }

    fn ids_of_submission(&self, id: u64) -> std::ops::Range<u64> {
        let jobs = &self.runner.jobs;
        jobs.submitted(id).ids(jobs[id].run.submission)
    }

    fn awaits_a_place(&self, id: u64) -> bool {
        let job = self.runner.jobs.get(id);
        let place = self.scheduler.placed(JobId(id));
        job.is_some_and(|job| job.run.state == State::Pending && job.standing == InCore::Yes)
            && place.is_ok_and(|place| place.task_count() == 0)
    }

    /// Returns whether it has got a place.
    fn try_variants_of(&mut self, id: u64, decisions: &mut Vec<Decision>) -> bool {
        self.runner.jobs.get_mut(id).variant = None;
        let mut specs = Vec::new();
        let mut jobs = Vec::new();
        for spec in self.variants_of(id).iter() {
            let state = self.runner.site.partition_state(&spec.partition);
            if matches!(state, PartitionState::Up | PartitionState::Drain)
                && let Ok(job) = self.describe_as(id, spec)
            {
                specs.push(spec.clone());
                jobs.push(job);
            }
        }
        let Ok(usual) = self.describe(id) else {
            return false;
        };
        match self
            .scheduler
            .try_variants(self.runner.now, &usual, jobs, decisions)
        {
            Ok(chosen) => {
                self.runner.jobs.get_mut(id).variant = chosen.map(|own| specs.swap_remove(own));
                chosen.is_some()
            }
            Err(_) => {
                // The cluster has changed since its variants were worked out.
                self.runner.jobs.submission_mut(id).variants = Some(Arc::default());
                self.describe_again(id);
                false
            }
        }
    }

    fn variants_of(&mut self, id: u64) -> Arc<[Arc<Spec>]> {
        let submission = self.runner.jobs.submission_mut(id);
        let work_out = || {
            let variants = self.runner.site.variants(&submission.spec, &self.scheduler);
            variants.into_iter().map(Arc::new).collect()
        };
        submission.variants.get_or_insert_with(work_out).clone()
    }
}
