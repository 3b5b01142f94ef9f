//! Turns the difference between where tasks should be and where they run into evictions and starts.

use std::mem;

use ebbtide_energy::Duration;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::pass::{Displacement, Pass};
use super::record::Record;
use super::{Decision, Eviction, Scheduler};
use crate::power::Limiter;
use crate::state::gang::Standing;
use crate::state::nodes::{Nodes, Power};
use crate::state::shape::Shapes;
use crate::state::sketch::Sketch;
use crate::state::transaction::Transaction;
use crate::{Allocation, JobId, Span};

impl Pass<'_> {
    /// Starts the tasks that earlier passes placed, if their nodes are ready now.
    pub(super) fn start_ready_jobs(&mut self) {
        if mem::take(&mut self.scheduler.may_be_ready) {
            self.start_awaiting(0);
        }
        self.awaiting_before = self.scheduler.awaiting.len();
    }

    pub(super) fn settle(&mut self) {
        if !self.displaced.is_empty() {
            let displaced = mem::take(&mut self.displaced);
            for &id in displaced.keys().sorted_unstable() {
                self.evict(id, self.final_cause(id, &displaced));
            }
        }
        // Under queues, a job that was waiting may have been moved or have grown.
        self.start_awaiting(if self.scheduler.tree.is_some() {
            0
        } else {
            self.awaiting_before
        });
        // A start can move a deadline, and with it a reservation.
        if self.scheduler.tree.is_some() && self.scheduler.pools.iter().any(|pool| pool.changed) {
            self.scheduler.alarm = self.now;
        }
    }

    /// A job makes way for whoever has its room in the end, which need not be the first to claim
    /// it.
    fn final_cause(&self, id: JobId, displaced: &FxHashMap<JobId, Displacement>) -> Displacement {
        let jobs = &self.scheduler.jobs;
        let first = displaced[&id];
        let mut claimants =
            std::iter::successors(first.by, |by| displaced.get(by)?.by).take(displaced.len() + 1);
        match claimants.find(|by| !jobs[by].placed.is_empty()) {
            Some(by) if first.by != Some(by) && first.cause != Eviction::Consolidation => {
                let is_rival = jobs[&by].queue != jobs[&id].queue;
                Displacement {
                    cause: if is_rival {
                        Eviction::Reclaim
                    } else {
                        Eviction::Preemption
                    },
                    by: Some(by),
                }
            }
            by => Displacement {
                by: by.or(first.by),
                ..first
            },
        }
    }

    fn evict(&mut self, id: JobId, Displacement { cause, by, .. }: Displacement) {
        let Scheduler {
            jobs,
            pools,
            nodes,
            changes,
            ..
        } = self.scheduler;
        let record = jobs.get_mut(&id).expect("no job ends during a pass");
        let mut lost = record.running.without(&record.placed);
        if lost.is_empty() {
            return;
        }
        let restarts = record.would_restart_on(&record.placed);
        record.running = record.running.without(&lost);
        if restarts {
            lost.add(&mem::take(&mut record.running));
            if let (Some(account), Some(started)) = (&mut record.account, record.started.take()) {
                account.restarts += 1;
                account.lost = account.lost + (self.now - started);
            }
        }
        Transaction::begin(nodes, changes).commit_leavers(
            id,
            &pools[record.pool].shapes,
            lost.spans(),
        );
        record.leaving.add(&lost);
        record.is_being_evicted = true;
        self.decisions.push(Decision::Evict {
            job: id,
            allocation: lost,
            cause,
            by,
        });
    }

    /// Starts what is ready of the awaiting jobs, from position `first` on.
    fn start_awaiting(&mut self, first: usize) {
        if self.scheduler.awaiting.len() == first {
            return;
        }
        let mut unused = self.scheduler.unused_beside_leavers();
        let mut awaiting = mem::take(&mut self.scheduler.awaiting);
        let mut position = 0;
        awaiting.retain(|&id| {
            position += 1;
            position <= first || self.start_tasks(id, &mut unused)
        });
        self.scheduler.awaiting = awaiting;
    }

    /// Returns whether some of the job's tasks must wait on.
    fn start_tasks(&mut self, id: JobId, unused: &mut Sketch) -> bool {
        let Scheduler {
            jobs,
            pools,
            nodes,
            planner,
            limiter,
            ..
        } = self.scheduler;
        let record = jobs
            .get_mut(&id)
            .expect("a job that ends is no longer awaiting");
        match planner {
            Some(planner) if record.placed.is_empty() => {
                planner.on_evicted(record.pool, record.rank)
            }
            Some(planner) if record.started.is_none() => {
                planner.on_placed(record.pool, record.rank)
            }
            _ => {}
        }
        // It may have been given the watts of tasks that have yet to stop.
        let overdraws = |limiter: &Limiter| !limiter.bears(nodes, self.now, Duration::ZERO);
        if !nodes.leavers.is_empty()
            && !record.placed.is_empty()
            && limiter.as_ref().is_some_and(overdraws)
        {
            return true;
        }
        let waiting = record.placed.without(&record.running);
        let ready = ready_tasks(record, &waiting, nodes, &pools[record.pool].shapes, unused);
        let waits_on = !ready.is_clone_of(&waiting) && ready.task_count() < waiting.task_count();
        record.is_awaiting = waits_on;
        if ready.is_empty() {
            return waits_on;
        }
        record.running.add(&ready);
        let limit = if record.declared.is_none() {
            record.limit()
        } else {
            None
        };
        self.decisions.push(Decision::Start {
            job: id,
            allocation: ready,
            limit,
        });
        if record.started.is_none() {
            record.started = Some(self.now);
            planner
                .iter_mut()
                .for_each(|planner| planner.on_start(self.now, record.pool, record.rank));
            // Its nodes may have been ready sooner or later than planned.
            let deadline = self.now + record.planned_run_on(&record.placed);
            if deadline != record.deadline {
                pools[record.pool].reservation = None;
                self.scheduler
                    .update(id, |record, _, _| record.deadline = deadline);
            }
        }
        waits_on
    }
}

impl Scheduler {
    /// For each node with leaving tasks, what no task is really using.
    fn unused_beside_leavers(&self) -> Sketch {
        let mut unused = Sketch::default();
        let nodes = &self.nodes;
        if nodes.leavers.is_empty() {
            return unused;
        }
        for record in self.awaiting.iter().map(|id| &self.jobs[id]) {
            let waiting = record.placed.without(&record.running);
            let loads = waiting
                .spans()
                .iter()
                .flat_map(|span| nodes.loads(&self.pools[record.pool].shapes, span));
            for (node, load) in loads.filter(|(node, _)| nodes.leavers.contains_key(node)) {
                unused.detach(nodes, node).give_back(&load);
            }
        }
        for (&node, leavers) in &nodes.leavers {
            let space = unused.detach(nodes, node);
            assert!(
                leavers.iter().all(|leaver| space.take(&leaver.load)),
                "a task starts only in unused room"
            );
        }
        unused
    }
}

/// Those of the `waiting` tasks that can run now, or none if they would leave the job below its
/// minimum.
fn ready_tasks(
    record: &Record,
    waiting: &Allocation,
    nodes: &Nodes,
    shapes: &Shapes,
    unused: &mut Sketch,
) -> Allocation {
    if record.is_being_evicted {
        return Allocation::default();
    }
    match nodes.boot_wait(waiting.spans()) {
        None if nodes.leavers.is_empty() => return waiting.clone(),
        Some(_) if record.running.is_empty() && record.gang.standing() != Standing::Above => {
            return Allocation::default();
        }
        _ => {}
    }
    let on = waiting
        .spans()
        .iter()
        .copied()
        .flat_map(Span::by_node)
        .filter(|span| nodes.kind_of(span.nodes.start).power == Power::On);
    let fitting = on.map(|span| match unused.contains(span.nodes.start) {
        true => Span {
            tasks: (0..span.tasks)
                .take_while(|_| unused.take(nodes, shapes, &[Span { tasks: 1, ..span }]))
                .count() as u32,
            ..span
        },
        false => span,
    });
    let ready: Vec<Span> = fitting.filter(|span| span.tasks > 0).collect();
    let mut gang = record.gang.with_only(record.running.spans());
    gang.add(&ready);
    if gang.standing() != Standing::Below {
        return Allocation::new(ready);
    }
    for span in ready {
        if unused.contains(span.nodes.start) {
            unused.give_back(nodes, shapes, &[span]);
        }
    }
    Allocation::default()
}
