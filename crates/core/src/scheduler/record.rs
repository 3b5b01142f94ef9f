//! All that is known of one job, and the indexes that list it.
//!
//! A job is withdrawn from the indexes before it changes and entered again afterwards, so no change
//! needs to know which of them it touches.

use std::cmp::Reverse;

use ebbtide_energy::{Duration, Time};

use super::Scheduler;
use super::allowances::NO_TERMS;
use super::bookings::Barred;
use crate::planner::Footprint;
use crate::sharing::{Claim, Tree};
use crate::state::backlog::{Form, Rank, Ticket, planned_run};
use crate::state::gang::{Gang, Part, Standing, Step};
use crate::state::layout::{PartitionLayout, PoolId};
use crate::state::nodes::Nodes;
use crate::state::pool::{Placed, Pool};
use crate::state::shape::{Shape, ShapeId, Shapes};
use crate::{Allocation, Declared, Job, JobId, QueueId, Resources, Span, Topology};

/// Boxed, since a record is large and the table moves its entries.
pub(super) type Records = rustc_hash::FxHashMap<JobId, Box<Record>>;

#[derive(Debug)]
pub(super) struct Record {
    /// Its rank while it is below its minimum, which also names it to the planner.
    pub(super) rank: Rank,
    /// What orders it among jobs of its priority: its submission, unless priorities are weighted.
    pub(super) turn: Time,
    pub(super) terms: u32,
    pub(super) barred: Option<Box<Barred>>,
    pub(super) pool: PoolId,
    pub(super) queue: QueueId,
    pub(super) preemptible: bool,
    /// [`Duration::FOREVER`] for a job without one.
    pub(super) limit: Duration,
    pub(super) declared: Option<Declared>,
    /// Set if it may be paused.
    pub(super) pause_cost: Option<Duration>,
    /// The end of its own patience, if it has any.
    pub(super) due: Time,
    pub(super) gang: Gang,
    /// False for an adopted job that the cluster could not start even when empty.
    pub(super) is_viable: bool,
    /// Then it may run in ways that no pass would have chosen.
    pub(super) was_adopted: bool,
    pub(super) held: bool,
    /// Set while it is in the backlog.
    pub(super) ticket: Option<Ticket>,
    /// Where its tasks should be. The nodes and the queues count these.
    pub(super) placed: Allocation,
    /// Where the driver has been told to run them.
    pub(super) running: Allocation,
    /// Where it has been told to stop them, and has not yet said that they are gone.
    pub(super) leaving: Allocation,
    pub(super) is_being_evicted: bool,
    /// Whether it is listed in [`Scheduler::awaiting`].
    pub(super) is_awaiting: bool,
    /// When it has surely ended, while it has a place.
    pub(super) deadline: Time,
    pub(super) started: Option<Time>,
    /// Absent on a cluster without queues.
    pub(super) account: Option<Box<Account>>,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    /// What its placed tasks count as.
    pub(super) charge: Resources,
    /// How often it has had to start again, and the time that it had run by then.
    pub(super) restarts: u32,
    pub(super) lost: Duration,
    /// For how long after its start nothing may evict it, because it has been starved.
    pub(super) safe_for: Duration,
    /// When more jobs can be evicted for it than its last search found.
    pub(super) more_victims_at: Option<Time>,
}

impl Record {
    pub(super) fn current_rank(&self) -> Rank {
        Rank {
            standing: self.gang.standing(),
            submitted: self.turn,
            ..self.rank
        }
    }

    pub(super) fn claim(&self, charge: Resources) -> Claim {
        Claim {
            queue: self.queue,
            charge,
            preemptible: self.preemptible,
        }
    }

    /// What its placed tasks count as in its queue.
    pub(super) fn charge(&self) -> Resources {
        self.account
            .as_ref()
            .map_or_else(Resources::default, |account| account.charge)
    }

    pub(super) fn limit(&self) -> Option<Duration> {
        Some(self.limit).filter(|&limit| limit != Duration::FOREVER)
    }

    /// How long it runs there at most.
    #[inline]
    pub(super) fn planned_run_on(&self, place: &Allocation) -> Duration {
        match self.declared {
            Some(declared) => {
                planned_run(declared.run_time(place.task_count(), place.node_count()))
            }
            None => planned_run(self.limit),
        }
    }

    /// Whether too few of its running tasks are in `place` for it to go on. A gang does not run in
    /// part, even while the rest of it moves.
    pub(super) fn would_restart_on(&self, place: &Allocation) -> bool {
        let kept = self.running.without(&self.running.without(place));
        kept.task_count() < self.running.task_count()
            && self.gang.with_only(kept.spans()).standing() == Standing::Below
    }

    pub(super) fn gain(&mut self, tasks: &Allocation, nodes: &Nodes, shapes: &Shapes) {
        self.gang.add(tasks.spans());
        self.placed.add(tasks);
        if let Some(account) = &mut self.account {
            account.charge = account.charge + nodes.charge(shapes, tasks.spans());
        }
    }

    pub(super) fn lose(&mut self, tasks: &[Span], nodes: &Nodes, shapes: &Shapes) {
        self.gang.remove(tasks);
        self.placed = if self.gang.active() == 0 {
            Allocation::default()
        } else {
            self.placed.without_spans(tasks)
        };
        if let Some(account) = &mut self.account {
            account.charge = account.charge - nodes.charge(shapes, tasks);
        }
    }

    pub(super) fn enter(&mut self, pool: &mut Pool, nodes: &Nodes, tree: Option<&mut Tree>) {
        let Record {
            queue,
            preemptible,
            limit,
            ..
        } = *self;
        let rank = self.current_rank();
        if !self.placed.is_empty() {
            let placed = Placed {
                tasks: self.gang.active(),
                allocation: self.placed.clone(),
            };
            pool.placed.insert((self.deadline, rank.id), placed);
        }
        if !self.held
            && !self
                .barred
                .as_ref()
                .is_some_and(|barred| barred.is_shut_out)
            && (self.is_viable || rank.standing != Standing::Below)
            && let Some((shape, tasks, form)) = self.form_of_step(pool, nodes)
        {
            let affinity = self.declared.map(|declared| declared.affinity);
            let ticket = *self.ticket.insert(Ticket {
                rank,
                shape,
                tasks,
                form,
                queue,
                preemptible,
                affinity,
                limit,
            });
            pool.backlog
                .insert(ticket, || nodes.room(&pool.shapes[shape]));
        }
        if let Some(tree) = tree {
            tree.count(
                queue,
                preemptible,
                &self.charge(),
                &self.demand(&pool.shapes),
                true,
            );
            if self.is_evictable() {
                pool.evictable.entry(queue).or_default().insert(rank);
            }
        }
        pool.changed = true;
    }

    pub(super) fn next_step(&self, shapes: &Shapes, topology: &Topology) -> Option<Step> {
        let step = Step {
            terms: self.terms,
            ..self.gang.next_step(&self.placed, shapes, topology)?
        };
        Some(match &self.barred {
            Some(barred) => step.avoiding(&barred.nodes),
            None => step,
        })
    }

    /// What its ticket says of its next step.
    fn form_of_step(&self, pool: &mut Pool, nodes: &Nodes) -> Option<(ShapeId, u32, Form)> {
        let rigid = if self.barred.is_none() {
            self.gang.rigid_group()
        } else {
            None
        };
        let terms = self.terms;
        if let Some(group) = rigid.filter(|group| pool.shapes[group.shape].is_plain()) {
            return (group.active == 0).then_some((
                group.shape,
                group.count,
                Form::Plain { group: 0, terms },
            ));
        }
        let step = self.next_step(&pool.shapes, &nodes.layout.topology)?;
        let Part {
            group,
            shape,
            tasks,
            ..
        } = step.parts[0];
        let is_plain = step.is_plain(&pool.shapes);
        Some((
            shape,
            tasks,
            if is_plain {
                Form::Plain { group, terms }
            } else {
                Form::Intricate(pool.steps.acquire(step).0)
            },
        ))
    }

    pub(super) fn withdraw(&mut self, pool: &mut Pool, tree: Option<&mut Tree>) {
        self.leave_backlog(pool);
        if !self.placed.is_empty() {
            pool.placed.remove(&(self.deadline, self.rank.id));
        }
        if let Some(tree) = tree {
            tree.count(
                self.queue,
                self.preemptible,
                &self.charge(),
                &self.demand(&pool.shapes),
                false,
            );
            if let Some(ranks) = pool.evictable.get_mut(&self.queue)
                && self.is_evictable()
            {
                ranks.remove(&self.current_rank());
                if ranks.is_empty() {
                    pool.evictable.remove(&self.queue);
                }
            }
        }
        pool.changed = true;
    }

    pub(super) fn leave_backlog(&mut self, pool: &mut Pool) {
        let Some(ticket) = self.ticket.take() else {
            return;
        };
        pool.backlog.remove(&ticket);
        pool.reservation
            .take_if(|reservation| reservation.job.rank.id == ticket.rank.id);
        if let Form::Intricate(step) = ticket.form {
            pool.steps.release(step);
        }
    }

    pub(super) fn release_shapes(&self, pool: &mut Pool) {
        self.gang
            .groups
            .iter()
            .for_each(|group| pool.shapes.release(group.shape));
    }

    pub(super) fn is_evictable(&self) -> bool {
        self.preemptible && !self.placed.is_empty()
    }

    /// What it asks of its queue beyond what it holds. A held job leaves its share to the others.
    fn demand(&self, shapes: &Shapes) -> Resources {
        if self.held {
            Resources::default()
        } else {
            self.gang.pending_charge(shapes)
        }
    }
}

impl Scheduler {
    /// `job` must be well formed. The record holds its shapes, and is in no index yet.
    pub(super) fn new_record(
        &mut self,
        submitted: Time,
        job: &Job,
        limit: Option<Duration>,
    ) -> Box<Record> {
        let layout = &*self.nodes.layout;
        let &PartitionLayout {
            pool, pause_cost, ..
        } = layout
            .partition(job.partition)
            .expect("the job has been checked");
        let shapes = &mut self.pools[pool].shapes;
        let charged_on = self.tree.as_ref().map(|_| layout);
        let ids = job
            .groups
            .iter()
            .map(|tasks| shapes.acquire(Shape::of(tasks, job.partition, layout), charged_on));
        Box::new(Record {
            rank: Rank {
                priority: Reverse(job.priority),
                standing: Standing::Below,
                submitted,
                id: job.id,
            },
            turn: submitted,
            terms: NO_TERMS,
            barred: None,
            pool,
            queue: if self.tree.is_some() {
                job.queue
            } else {
                QueueId::default()
            },
            preemptible: job.preemptible,
            limit: limit.map_or(Duration::FOREVER, |limit| limit.max(Duration::MILLISECOND)),
            declared: job.declared,
            // A declared run time is a promise of when the job ends.
            pause_cost: if job.declared.is_none() {
                job.pause_cost.or(pause_cost)
            } else {
                None
            },
            due: job.max_delay.map_or(Time::NEVER, |delay| submitted + delay),
            gang: Gang::new(job, ids),
            is_viable: true,
            was_adopted: false,
            held: false,
            ticket: None,
            placed: Allocation::default(),
            running: Allocation::default(),
            leaving: Allocation::default(),
            is_being_evicted: false,
            is_awaiting: false,
            deadline: Time::NEVER,
            started: None,
            account: self.tree.as_ref().map(|_| Box::default()),
        })
    }

    pub(super) fn admit(&mut self, now: Time, job: &Job, mut record: Box<Record>) {
        if let Some(terms) = &job.terms {
            record.terms = self.allowances.acquire(terms);
            if !record.placed.is_empty() {
                self.allowances.count(record.terms, true);
            }
        }
        record.turn = self.turn_of(&record);
        self.bar(now, &mut record);
        let pool = &mut self.pools[record.pool];
        record.enter(pool, &self.nodes, self.tree.as_mut());
        record.gang.groups.iter().for_each(|group| {
            self.placer
                .note_arrival(&pool.shapes[group.shape], group.count)
        });
        if let Some(planner) = &mut self.planner {
            let footprint = Footprint::of(job, &self.nodes.layout, record.pool, self.config.power);
            planner.on_submit(
                record.rank,
                job,
                record.limit(),
                record.pause_cost,
                footprint,
            );
        }
        if let Some(governor) = &mut self.governor {
            governor.on_submit(job.id, record.rank.submitted, job.max_delay);
        }
        self.jobs.insert(job.id, record);
    }

    /// Changes a job, and keeps the indexes true. The backlog must have followed the nodes so far.
    pub(super) fn update(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Record, &Nodes, &Shapes),
    ) -> &mut Record {
        let record = self
            .jobs
            .get_mut(&id)
            .expect("a job has a record until it ends");
        let pool = &mut self.pools[record.pool];
        record.withdraw(pool, self.tree.as_mut());
        let had_no_place = record.placed.is_empty();
        change(record, &self.nodes, &pool.shapes);
        record.enter(pool, &self.nodes, self.tree.as_mut());
        if record.terms != NO_TERMS
            && record.placed.is_empty() != had_no_place
            && self.allowances.count(record.terms, had_no_place)
        {
            self.pools.iter_mut().for_each(|pool| pool.changed = true);
        }
        record
    }
}
