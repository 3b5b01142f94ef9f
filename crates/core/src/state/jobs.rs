//! How jobs come, change, gain and lose places, and go.
//!
//! A job is withdrawn from the indexes before it changes and entered again afterwards, so no change
//! needs to know which of them it touches.

use std::collections::BTreeMap;

use ebbtide_energy::{Duration, Time};
use serde::{Deserialize, Serialize};

use super::State;
use super::gang::Gang;
use super::layout::PoolId;
use super::limits::NO_POLICY;
use super::nodes::Nodes;
use super::queues::UsageMemory;
use super::record::{Barred, Phase, Record, Setbacks, stated_limit};
use super::shape::{Shape, Shapes};
use super::ticket::{Precedence, Ticket};
use super::transaction::Transaction;
use crate::model::names::Names;
use crate::{Allocation, Job, JobId, JobPolicy, LimitId, QueueId, Span, UnknownJob};

/// A point that the jobs' places can go back to.
#[derive(Debug)]
pub(crate) struct Savepoint {
    nodes_woken: usize,
}

/// What the state has recorded that the jobs and the cluster do not show.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct StateMemory {
    usage: Option<UsageMemory>,
    pub(crate) setbacks: Vec<(JobId, Setbacks)>,
}

impl State {
    /// `job` must be well formed. The record is in no index until it is [added](State::add).
    pub(crate) fn new_record(
        &mut self,
        submitted: Time,
        job: &Job,
        limit: Option<Duration>,
    ) -> Box<Record> {
        let layout = &*self.nodes.layout;
        let partition = layout
            .partition(job.partition)
            .expect("the job has been checked");
        let has_queues = self.tree.is_some();
        let shapes = &mut self.pools[partition.pool].shapes;
        let charged_on = has_queues.then_some(layout);
        let shape_ids = job
            .groups
            .iter()
            .map(|tasks| shapes.acquire(Shape::of(tasks, job.partition, layout), charged_on));
        Box::new(Record {
            id: job.id,
            user: job.user,
            priority: job.priority,
            submitted,
            precedence: Precedence::by_age(submitted),
            policy: self.limits.acquire(job.policy.as_deref()),
            pool: partition.pool,
            queue: if has_queues {
                job.queue
            } else {
                QueueId::default()
            },
            preemptible: job.preemptible,
            limit: stated_limit(limit),
            declared: job.declared,
            // A declared run time is a promise of when the job ends.
            pause_cost: match job.declared {
                None => job.pause_cost.or(partition.pause_cost),
                Some(_) => None,
            },
            least_speed: (job.least_speed.or(partition.least_speed))
                .filter(|_| job.declared.is_none())
                .unwrap_or_default(),
            max_delay: job.max_delay,
            gang: Gang::new(job, shape_ids),
            phase: Phase::Queued,
            barred: None,
            is_viable: true,
            was_adopted: false,
            ticket: None,
            placed: Allocation::default(),
            running: Allocation::default(),
            leaving: Allocation::default(),
            is_being_evicted: false,
            deadline: Time::NEVER,
            started: None,
            in_queue: has_queues.then(Box::default),
        })
    }

    /// Lets go of what a record holds that is in no index.
    pub(super) fn discard(&mut self, record: &Record) {
        self.limits.release(record.policy);
        for group in &record.gang.groups {
            self.pools[record.pool].shapes.release(group.shape);
        }
    }

    pub(crate) fn add(&mut self, mut record: Box<Record>) {
        if !record.placed.is_empty() {
            self.limits.take(record.policy);
        }
        self.held_count += usize::from(record.phase == Phase::Held);
        record.enter(
            &mut self.pools[record.pool],
            &self.nodes,
            self.tree.as_mut(),
        );
        self.jobs.insert(record.id, record);
    }

    /// Frees all that the job has, and returns its record.
    pub(crate) fn remove(&mut self, id: JobId) -> Result<Box<Record>, UnknownJob> {
        if !self.nodes.leavers.is_empty() {
            self.let_leavers_go(id)?;
        }
        let mut record = self.jobs.remove(&id).ok_or(UnknownJob(id))?;
        record.withdraw(&mut self.pools[record.pool], self.tree.as_mut());
        match record.phase {
            Phase::Held => self.held_count -= 1,
            Phase::Starting => self.starting.remove(id),
            Phase::Queued | Phase::Running => {}
        }
        if !record.placed.is_empty() {
            self.release(record.pool, record.placed.spans());
            if !self.nodes.leavers.is_empty() {
                self.starting.look_again();
            }
            if self.limits.give_back(record.policy) {
                self.revisit_all();
            }
        }
        self.discard(&record);
        Ok(record)
    }

    pub(crate) fn set_held(&mut self, id: JobId, is_held: bool) {
        if is_held {
            self.held_count += 1;
            self.update(id, |record, _, _| record.phase = Phase::Held);
        } else {
            self.held_count -= 1;
            self.update(id, |record, _, _| record.phase = Phase::Queued);
        }
    }

    pub(crate) fn set_barred(&mut self, id: JobId, barred: Option<Box<Barred>>) {
        self.update(id, |record, _, _| record.barred = barred);
    }

    /// The job may end that much later.
    pub(crate) fn postpone_deadline(&mut self, id: JobId, delay: Duration) {
        self.update(id, |record, _, _| record.deadline = record.deadline + delay);
    }

    /// It counts from the job's start.
    pub(crate) fn set_time_limit(&mut self, id: JobId, limit: Option<Duration>) {
        self.update(id, |record, _, _| {
            let start = record.effective_start();
            record.limit = stated_limit(limit);
            if !record.placed.is_empty() {
                record.deadline = start + record.planned_run_on(&record.placed);
            }
        });
    }

    pub(crate) fn set_policy(&mut self, id: JobId, policy: Option<&JobPolicy>) {
        let new = self.limits.acquire(policy);
        let record = &self.jobs[&id];
        let old = record.policy;
        if new != old {
            if !record.placed.is_empty() {
                self.limits.give_back(old);
                self.limits.take(new);
                self.revisit_all();
            }
            self.update(id, |record, _, _| record.policy = new);
        }
        self.limits.release(old);
    }

    /// Jobs that already hold more than this run on.
    pub(crate) fn set_limit_size(&mut self, id: LimitId, size: u64) {
        if self.limits.resize(id, size) {
            self.revisit_all();
        }
    }

    /// The first limit that stops the job, unless it has a place and so holds its part already.
    pub(crate) fn limit_reached_by(&self, record: &Record) -> Option<LimitId> {
        if record.placed.is_empty() {
            self.limits.reached_by(record.policy)
        } else {
            None
        }
    }

    #[inline]
    pub(crate) fn is_at_a_limit(&self, job: &Ticket) -> bool {
        self.limits.matter() && self.limit_reached_by(&self.jobs[&job.rank.id]).is_some()
    }

    /// Files these jobs again. They leave their lanes from the front and come back at the end,
    /// which keeps this from being quadratic.
    pub(crate) fn set_precedences(&mut self, jobs: Vec<(JobId, Precedence)>) {
        let with_rank = |(id, precedence)| (self.jobs[&id].rank(), precedence);
        let mut ranks: Vec<_> = jobs.into_iter().map(with_rank).collect();
        ranks.sort_unstable();
        for (rank, precedence) in &mut ranks {
            let record = self.jobs.get_mut(&rank.id).expect("it was just found");
            record.withdraw(&mut self.pools[record.pool], self.tree.as_mut());
            record.precedence = *precedence;
            *rank = record.rank();
        }
        ranks.sort_unstable();
        for (rank, _) in ranks {
            let record = self.jobs.get_mut(&rank.id).expect("it was just found");
            let pool = &mut self.pools[record.pool];
            record.enter(pool, &self.nodes, self.tree.as_mut());
        }
    }

    /// Nothing may evict the job for this long after its start.
    pub(crate) fn protect(&mut self, id: JobId, length: Duration) {
        if let Some(setbacks) = self.setbacks_mut(id) {
            setbacks.safe_for = setbacks.safe_for.max(length);
        }
    }

    /// Gives the job's next increment this place, which must be free, and returns the one after.
    pub(crate) fn place(&mut self, pool: PoolId, id: JobId, place: &Allocation) -> Option<Ticket> {
        // With the ticket gone, the backlog is often empty and has nothing to follow.
        let record = self.jobs.get_mut(&id).expect("a queued job has a record");
        record.leave_backlog(&mut self.pools[pool]);
        self.claim(pool, place.spans());
        self.reassign(id, &[], place)
    }

    pub(crate) fn take_place_from(&mut self, id: JobId) {
        let record = &self.jobs[&id];
        let place = record.placed.clone();
        self.release(record.pool, place.spans());
        self.reassign(id, place.spans(), &Allocation::default());
    }

    /// Records that a job has lost and gained these places, which the nodes already show. Returns
    /// its next increment.
    pub(crate) fn reassign(
        &mut self,
        id: JobId,
        lost: &[Span],
        gained: &Allocation,
    ) -> Option<Ticket> {
        if let Some(places) = &mut self.places_before {
            let place = || self.jobs[&id].placed.clone();
            places.entry(id).or_insert_with(place);
        }
        let now = self.now;
        let mut was_starting = false;
        let ticket = self.update(id, |record, nodes, shapes| {
            was_starting = record.phase == Phase::Starting;
            record.phase = Phase::Starting;
            if !lost.is_empty() {
                record.lose(lost, nodes, shapes);
            }
            if record.placed.is_empty() {
                // A job that gets its own place back has never stopped.
                let start = match record.started {
                    Some(started) if !record.would_restart_on(gained) => started,
                    _ => now + nodes.boot_wait(gained.spans()).unwrap_or_default(),
                };
                record.deadline = start + record.planned_run_on(gained);
            }
            record.gain(gained, nodes, shapes);
        });
        if !was_starting {
            self.starting.push(id);
        }
        ticket
    }

    /// It lasts until it is rolled back or released. There is one at a time.
    pub(crate) fn savepoint(&mut self) -> Savepoint {
        self.places_before = Some(BTreeMap::new());
        Savepoint {
            nodes_woken: self.log.woken.len(),
        }
    }

    pub(crate) fn release_savepoint(&mut self, _savepoint: Savepoint) {
        self.places_before = None;
    }

    /// Returns the jobs that it has put back.
    pub(crate) fn roll_back(&mut self, savepoint: Savepoint) -> Vec<JobId> {
        let places = self.places_before.take().unwrap_or_default();
        for &id in places.keys() {
            self.take_place_from(id);
        }
        for (&id, place) in &places {
            self.claim(self.jobs[&id].pool, place.spans());
            self.reassign(id, &[], place);
        }
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        for nodes in self.log.woken.drain(savepoint.nodes_woken..) {
            transaction.switch_off(nodes);
        }
        transaction.commit();
        places.into_keys().collect()
    }

    pub(crate) fn memory(&self, names: &Names) -> StateMemory {
        let mut setbacks: Vec<_> = (self.jobs.values())
            .map(|record| (record.id, record.setbacks()))
            .filter(|(_, setbacks)| *setbacks != Setbacks::default())
            .collect();
        setbacks.sort_unstable_by_key(|&(id, _)| id);
        StateMemory {
            usage: self.tree.as_ref().and_then(|tree| tree.usage_memory(names)),
            setbacks,
        }
    }

    /// The memory was taken at `then`. The queues are taken to have held since what they hold now.
    pub(crate) fn recall(&mut self, memory: &StateMemory, then: Time, names: &Names) {
        if let (Some(tree), Some(usage)) = (&mut self.tree, &memory.usage) {
            tree.recall_usage(usage, then, names);
            tree.advance(self.now);
            self.review_at = self.now;
        }
        for &(id, remembered) in &memory.setbacks {
            if let Some(setbacks) = self.setbacks_mut(id) {
                *setbacks = remembered;
            }
        }
    }

    fn setbacks_mut(&mut self, id: JobId) -> Option<&mut Setbacks> {
        Some(&mut self.jobs.get_mut(&id)?.in_queue.as_mut()?.setbacks)
    }

    /// Changes a job, keeps the indexes true, and returns the job's next increment.
    pub(super) fn update(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Record, &Nodes, &Shapes),
    ) -> Option<Ticket> {
        let record = self.jobs.get_mut(&id);
        let record = record.expect("a job has a record until it ends");
        let pool = &mut self.pools[record.pool];
        let had_place = !record.placed.is_empty();
        record.withdraw(pool, self.tree.as_mut());
        change(record, &self.nodes, &pool.shapes);
        record.enter(pool, &self.nodes, self.tree.as_mut());

        let ticket = record.ticket;
        let has_place = !record.placed.is_empty();
        if record.policy != NO_POLICY && has_place != had_place {
            if has_place {
                self.limits.take(record.policy);
            } else if self.limits.give_back(record.policy) {
                self.revisit_all();
            }
        }
        ticket
    }
}
