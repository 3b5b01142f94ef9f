//! Follows evictions through to their end, and takes back those that turn out to gain nothing.
//!
//! Each eviction is fair when it is made, but the rules can go in a circle: a small job reclaims, a
//! larger one of its queue preempts it, and the first victim reclaims from that. So a claimant that
//! loses tasks again is barred, and the stage starts over without it.

use std::collections::BTreeMap;
use std::mem;

use rustc_hash::FxHashSet;

use crate::scheduler::Scheduler;
use crate::scheduler::pass::Pass;
use crate::state::transaction::Transaction;
use crate::{Allocation, Decision, Eviction, JobId};

/// Bounds the cost of a pass. The last attempt stands as it is.
const MOST_ATTEMPTS: usize = 16;

#[derive(Default)]
pub(in crate::scheduler) struct Attempt {
    /// Where each job was that has gained or lost a place.
    before: BTreeMap<JobId, Allocation>,
    claimants: FxHashSet<JobId>,
    barred: FxHashSet<JobId>,
}

impl Attempt {
    /// A job is about to go from the place `before` to one for `tasks` tasks.
    pub(in crate::scheduler) fn note_change(
        &mut self,
        job: JobId,
        before: &Allocation,
        tasks: u32,
    ) {
        self.before.entry(job).or_insert_with(|| before.clone());
        if self.claimants.contains(&job) && tasks < before.task_count() {
            self.barred.insert(job);
        }
    }

    pub(super) fn note_claim(&mut self, job: JobId) {
        self.claimants.insert(job);
    }

    pub(super) fn is_barred(&self, job: JobId) -> bool {
        self.barred.contains(&job)
    }
}

impl Pass<'_> {
    /// Leaves the cluster in a state in which another pass would evict nothing.
    pub(in crate::scheduler) fn evict_until_stable(&mut self) {
        let mut barred = FxHashSet::default();
        for attempts_left in (0..MOST_ATTEMPTS).rev() {
            let barred_before = barred.len();
            let displaced = self.displaced.clone();
            let decided = self.decisions.len();
            self.attempt = Some(Attempt {
                barred,
                ..Attempt::default()
            });
            while self.make_room_everywhere() {
                self.allocate_everywhere();
            }
            let attempt = self.attempt.take().unwrap_or_default();
            barred = attempt.barred;
            if barred.len() > barred_before && attempts_left > 0 {
                self.restore(attempt.before);
                self.take_back_wake_ups(decided);
                self.displaced = displaced;
                self.allocate_everywhere();
            } else if mem::take(&mut barred).is_empty() || attempt.claimants.is_empty() {
                return;
            }
            // Otherwise the others have made a new state, in which a barred job may fare better.
        }
    }

    fn make_room_everywhere(&mut self) -> bool {
        let mut made_room = false;
        for action in [
            Eviction::Consolidation,
            Eviction::Reclaim,
            Eviction::Preemption,
        ] {
            (0..self.scheduler.pools.len())
                .for_each(|pool| made_room |= self.make_room(pool, action));
        }
        made_room
    }

    fn restore(&mut self, places: BTreeMap<JobId, Allocation>) {
        for &id in places.keys() {
            self.take_place_from(id);
        }
        for (id, place) in places {
            let Scheduler {
                jobs,
                pools,
                nodes,
                changes,
                ..
            } = self.scheduler;
            let pool = jobs[&id].pool;
            let mut transaction = Transaction::begin(nodes, changes);
            transaction
                .claim(&pools[pool].shapes, place.spans())
                .expect("the places were held together");
            transaction.commit();
            self.follow_nodes(pool);
            self.reassign(id, &[], &place);
        }
    }

    /// Before a pass settles, all that it decides about places is to switch nodes on.
    fn take_back_wake_ups(&mut self, first: usize) {
        let mut transaction =
            Transaction::begin(&mut self.scheduler.nodes, &mut self.scheduler.changes);
        for decision in self.decisions.drain(first..) {
            if let Decision::PowerOn(nodes) = decision {
                transaction.switch_off(nodes);
            }
        }
        transaction.commit();
    }

    pub(in crate::scheduler) fn take_place_from(&mut self, id: JobId) {
        let Scheduler {
            jobs,
            pools,
            nodes,
            changes,
            ..
        } = self.scheduler;
        let pool = jobs[&id].pool;
        let place = jobs[&id].placed.clone();
        let mut transaction = Transaction::begin(nodes, changes);
        transaction.release(&pools[pool].shapes, place.spans());
        transaction.commit();
        pools[pool].reservation = None;
        self.follow_nodes(pool);
        self.scheduler.start_idle_timers(self.now);
        self.reassign(id, place.spans(), &Allocation::default());
    }
}
