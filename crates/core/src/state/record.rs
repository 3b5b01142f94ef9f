//! All that is known of one job, and how it is listed in the indexes.

use std::cell::OnceCell;
use std::cmp::Reverse;

use ebbtide_energy::{Duration, Speed, Time};
use serde::{Deserialize, Serialize};

use super::gang::{Gang, Increment, Part, Standing};
use super::layout::PoolId;
use super::nodes::Nodes;
use super::pool::{Placed, Pool, PoolEvent};
use super::queues::{Claim, Tree};
use super::shape::Shapes;
use super::ticket::{Form, Precedence, Rank, Ticket};
use crate::model::allocation::ShapeId;
use crate::model::declared::planned_run;
use crate::{Allocation, Declared, JobId, NodeSet, QueueId, Resources, Span, Topology, UserId};

/// Boxed, since a record is large and the table moves its entries.
pub(crate) type Records = rustc_hash::FxHashMap<JobId, Box<Record>>;

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) id: JobId,
    pub(crate) user: UserId,
    pub(crate) priority: i32,
    pub(crate) submitted: Time,
    pub(crate) precedence: Precedence,
    /// Its number among the [policies](super::limits::Limits::policies).
    pub(crate) policy: u32,
    pub(crate) pool: PoolId,
    pub(crate) queue: QueueId,
    pub(crate) preemptible: bool,
    /// [`Duration::FOREVER`] for a job without one.
    pub(crate) limit: Duration,
    pub(crate) declared: Option<Declared>,
    /// Set if it may be paused.
    pub(crate) pause_cost: Option<Duration>,
    pub(crate) least_speed: Speed,
    pub(crate) max_delay: Option<Duration>,
    pub(crate) gang: Gang,
    pub(crate) phase: Phase,
    pub(crate) barred: Option<Box<Barred>>,
    /// False for an adopted job that the cluster could not start even when empty.
    pub(crate) is_viable: bool,
    /// Then it may run in ways that no pass would have chosen.
    pub(crate) was_adopted: bool,
    /// Set while it is in the backlog.
    pub(crate) ticket: Option<Ticket>,
    /// Where its tasks should be. The nodes and the queues count these.
    pub(crate) placed: Allocation,
    /// Where the driver has been told to run them.
    pub(crate) running: Allocation,
    /// Where it has been told to stop them, and has not yet said that they are gone. That may be
    /// so in any phase.
    pub(crate) leaving: Allocation,
    /// Then no task starts until the leaving ones have gone.
    pub(crate) is_being_evicted: bool,
    /// When it has surely ended, while it has a place.
    pub(crate) deadline: Time,
    pub(crate) started: Option<Time>,
    /// Absent on a cluster without queues.
    pub(crate) in_queue: Option<Box<InQueue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The gate keeps it out of the backlog.
    Held,
    /// It has no place.
    Queued,
    /// Its place has changed, and the driver has yet to be told to start all that is there.
    Starting,
    /// All its tasks that have a place run. An elastic job may want more.
    Running,
}

/// What reservations forbid a job for now.
#[derive(Debug, PartialEq)]
pub(crate) struct Barred {
    pub(crate) nodes: NodeSet,
    /// Whether the other nodes could never hold it. It then waits without being in anyone's way.
    pub(crate) is_shut_out: bool,
}

#[derive(Debug, Default)]
pub(crate) struct InQueue {
    /// What its placed tasks count as.
    charge: Resources,
    pub(super) setbacks: Setbacks,
}

/// What evictions and waiting have cost a job, and what it gets for that.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Setbacks {
    /// How often it has had to start again.
    pub(crate) restarts: u32,
    /// The time that it had run by then.
    pub(crate) lost: Duration,
    /// For how long after its start nothing may evict it, because it has been starved.
    pub(crate) safe_for: Duration,
}

/// A limit as a record keeps it.
pub(super) fn stated_limit(limit: Option<Duration>) -> Duration {
    limit.map_or(Duration::FOREVER, |limit| limit.max(Duration::MILLISECOND))
}

impl Record {
    pub(crate) fn rank(&self) -> Rank {
        Rank {
            priority: Reverse(self.priority),
            standing: self.gang.standing(),
            precedence: self.precedence,
            id: self.id,
        }
    }

    pub(crate) fn setbacks(&self) -> Setbacks {
        let setbacks = self.in_queue.as_ref().map(|own| own.setbacks);
        setbacks.unwrap_or_default()
    }

    /// Takes over from the job's earlier record what a driver cannot say.
    pub(crate) fn succeed(&mut self, earlier: &Record) {
        if earlier.phase == Phase::Held {
            self.phase = Phase::Held;
        }
        if let Some(in_queue) = &mut self.in_queue {
            in_queue.setbacks = earlier.setbacks();
        }
    }

    /// Whether it may be paused or slowed.
    pub(crate) fn is_flexible(&self) -> bool {
        self.pause_cost.is_some() || self.least_speed != Speed::FULL
    }

    pub(crate) fn is_shut_out(&self) -> bool {
        self.barred.as_ref().is_some_and(|own| own.is_shut_out)
    }

    /// Its start, moved on by its pauses. It must have a place.
    pub(crate) fn effective_start(&self) -> Time {
        self.deadline - self.planned_run_on(&self.placed)
    }

    pub(crate) fn claim(&self, charge: Resources) -> Claim {
        Claim {
            queue: self.queue,
            charge,
            preemptible: self.preemptible,
        }
    }

    /// What its placed tasks count as in its queue.
    pub(crate) fn charge(&self) -> Resources {
        self.in_queue
            .as_ref()
            .map_or_else(Resources::default, |in_queue| in_queue.charge)
    }

    pub(crate) fn limit(&self) -> Option<Duration> {
        Some(self.limit).filter(|&limit| limit != Duration::FOREVER)
    }

    /// How long it runs there at most.
    #[inline]
    pub(crate) fn planned_run_on(&self, place: &Allocation) -> Duration {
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
        if let Some(in_queue) = &mut self.in_queue {
            in_queue.charge = in_queue.charge + nodes.charge(shapes, tasks.spans());
        }
    }

    pub(super) fn lose(&mut self, tasks: &[Span], nodes: &Nodes, shapes: &Shapes) {
        self.gang.remove(tasks);
        self.placed = if self.gang.active() == 0 {
            Allocation::default()
        } else {
            self.placed.without_spans(tasks)
        };
        if let Some(in_queue) = &mut self.in_queue {
            in_queue.charge = in_queue.charge - nodes.charge(shapes, tasks);
        }
    }

    pub(super) fn enter(&mut self, pool: &mut Pool, nodes: &Nodes, tree: Option<&mut Tree>) {
        let Record {
            queue,
            preemptible,
            limit,
            ..
        } = *self;
        let rank = self.rank();
        if !self.placed.is_empty() {
            let placed = Placed {
                tasks: self.gang.active(),
                allocation: self.placed.clone(),
                watts: OnceCell::new(),
            };
            pool.placed.insert((self.deadline, rank.id), placed);
            pool.note(PoolEvent::Occupied);
        }
        if self.phase != Phase::Held
            && !self.is_shut_out()
            && (self.is_viable || rank.standing != Standing::Below)
            && let Some((shape, tasks, form)) = self.form_of_increment(pool, nodes)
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
            pool.backlog.insert(ticket, &pool.shapes);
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
        pool.note(PoolEvent::Revisit);
    }

    pub(crate) fn next_increment(&self, shapes: &Shapes, topology: &Topology) -> Option<Increment> {
        let increment = Increment {
            policy: self.policy,
            ..self.gang.next_increment(&self.placed, shapes, topology)?
        };
        Some(match &self.barred {
            Some(barred) => increment.avoiding(&barred.nodes),
            None => increment,
        })
    }

    /// What its ticket says of its next increment.
    fn form_of_increment(&self, pool: &mut Pool, nodes: &Nodes) -> Option<(ShapeId, u32, Form)> {
        let rigid = if self.barred.is_none() {
            self.gang.rigid_group()
        } else {
            None
        };
        let policy = self.policy;
        if let Some(group) = rigid.filter(|group| pool.shapes[group.shape].is_plain()) {
            return (group.active == 0).then_some((
                group.shape,
                group.count,
                Form::Plain { group: 0, policy },
            ));
        }
        let increment = self.next_increment(&pool.shapes, &nodes.layout.topology)?;
        let Part {
            group,
            shape,
            tasks,
            ..
        } = increment.parts[0];
        let is_plain = increment.is_plain(&pool.shapes);
        Some((
            shape,
            tasks,
            if is_plain {
                Form::Plain { group, policy }
            } else {
                Form::Intricate(pool.increments.acquire(increment).0)
            },
        ))
    }

    pub(super) fn withdraw(&mut self, pool: &mut Pool, tree: Option<&mut Tree>) {
        self.leave_backlog(pool);
        if !self.placed.is_empty() {
            pool.placed.remove(&(self.deadline, self.id));
            pool.note(PoolEvent::Vacated(self.deadline));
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
                ranks.remove(&self.rank());
                if ranks.is_empty() {
                    pool.evictable.remove(&self.queue);
                }
            }
        }
        pool.note(PoolEvent::Revisit);
    }

    pub(super) fn leave_backlog(&mut self, pool: &mut Pool) {
        let Some(ticket) = self.ticket.take() else {
            return;
        };
        pool.dequeue(&ticket);
        if let Form::Intricate(increment) = ticket.form {
            pool.increments.release(increment);
        }
    }

    pub(crate) fn is_evictable(&self) -> bool {
        self.preemptible && !self.placed.is_empty()
    }

    /// What it asks of its queue beyond what it holds. A held job leaves its share to the others.
    fn demand(&self, shapes: &Shapes) -> Resources {
        if self.phase == Phase::Held {
            Resources::default()
        } else {
            self.gang.pending_charge(shapes)
        }
    }
}
