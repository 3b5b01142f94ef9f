//! Turns the difference between where tasks should be and where they run into evictions and starts.
//!
//! The stages change only where tasks should be. So a job that loses its place and gets it back
//! within one pass is never disturbed.

use std::mem;

use super::State;
use super::gang::Standing;
use super::marks::Marks;
use super::nodes::{Nodes, Power};
use super::record::{Phase, Record};
use super::shape::Shapes;
use super::sketch::Sketch;
use super::starting::Starting;
use super::transaction::Transaction;
use crate::{Allocation, Decision, JobId, Span};

/// How far a job has come.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    /// It has a place, and has not started.
    Placed,
    /// Its first tasks start now.
    Started,
    /// It has lost all of its place.
    Evicted,
}

impl State {
    /// How many jobs have tasks with a place that do not run yet.
    pub(crate) fn starting_count(&self) -> usize {
        self.starting.jobs.len()
    }

    /// Whether [`State::start_ready_tasks`] has anything to look at.
    pub(crate) fn may_have_ready_tasks(&self) -> bool {
        self.starting.not_ready < self.starting.jobs.len()
    }

    /// Has [`State::start_ready_tasks`] look at every job that is starting.
    pub(crate) fn recheck_starting(&mut self) {
        self.starting.look_again();
    }

    /// Returns the job's tasks that run where they no longer have a place, or are among `insisted`.
    /// They are leaving now.
    pub(crate) fn evict_displaced_tasks(
        &mut self,
        id: JobId,
        insisted: &[Span],
    ) -> Option<Allocation> {
        let record = self.jobs.get_mut(&id).expect("no job ends during a pass");
        let kept = record.placed.without_spans(insisted);
        let mut lost = record.running.without(&kept);
        if lost.is_empty() {
            return None;
        }
        let restarts = record.would_restart_on(&kept);
        record.running = record.running.without(&lost);
        if restarts {
            lost.add(&mem::take(&mut record.running));
            let started = record.started.take();
            if let (Some(in_queue), Some(started)) = (&mut record.in_queue, started) {
                in_queue.setbacks.restarts += 1;
                in_queue.setbacks.lost = in_queue.setbacks.lost + (self.now - started);
            }
        }
        let shapes = &self.pools[record.pool].shapes;
        let transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.commit_leavers(id, shapes, lost.spans());
        record.leaving.add(&lost);
        record.is_being_evicted = true;
        Some(lost)
    }

    /// Starts the placed tasks whose nodes are ready, unless all must `wait`. `follow` hears how
    /// far each job has come.
    pub(crate) fn start_ready_tasks(
        &mut self,
        wait: bool,
        decisions: &mut Vec<Decision>,
        mut follow: impl FnMut(Progress, &Record),
    ) {
        let mut unused = self.unused_beside_leavers();
        let mut jobs = mem::take(&mut self.starting.jobs);
        let first = self.starting.not_ready;
        let has_settled = |&mut id: &mut JobId| {
            self.start_tasks(id, wait, &mut unused, decisions, &mut follow) != Phase::Starting
        };
        jobs.extract_if(first.., has_settled).for_each(drop);
        self.starting = Starting {
            not_ready: jobs.len(),
            jobs,
        };
    }

    /// Returns the job's phase afterwards.
    fn start_tasks(
        &mut self,
        id: JobId,
        wait: bool,
        unused: &mut Sketch,
        decisions: &mut Vec<Decision>,
        follow: &mut impl FnMut(Progress, &Record),
    ) -> Phase {
        let record = self.jobs.get_mut(&id);
        let record = record.expect("a job that ends is no longer starting");
        if record.placed.is_empty() {
            follow(Progress::Evicted, record);
            record.phase = Phase::Queued;
            return record.phase;
        }
        if record.started.is_none() {
            follow(Progress::Placed, record);
        }
        if wait {
            return record.phase;
        }
        let waiting = record.placed.without(&record.running);
        let shapes = &self.pools[record.pool].shapes;
        let ready = ready_tasks(record, &waiting, &self.nodes, shapes, unused);
        if ready.is_clone_of(&waiting) || ready.task_count() == waiting.task_count() {
            record.phase = Phase::Running;
        }
        let phase = record.phase;
        if ready.is_empty() {
            return phase;
        }
        record.running.add(&ready);
        decisions.push(Decision::Start {
            job: id,
            allocation: ready,
            limit: match record.declared {
                None => record.limit(),
                Some(_) => None,
            },
        });
        if record.started.is_none() {
            record.started = Some(self.now);
            follow(Progress::Started, record);
            // Its nodes may have been ready sooner or later than planned.
            let deadline = self.now + record.planned_run_on(&record.placed);
            if deadline != record.deadline {
                self.update(id, |record, _, _| record.deadline = deadline);
            }
        }
        phase
    }

    /// For each node with leaving tasks, what no task is really using.
    fn unused_beside_leavers(&self) -> Sketch {
        let mut unused = Sketch::default();
        let nodes = &self.nodes;
        if nodes.leavers.is_empty() {
            return unused;
        }
        for record in self.starting.jobs().map(|id| &self.jobs[&id]) {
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
        .filter(|span| nodes.kind_of(span.nodes.start).power == Power::On)
        .filter(|span| !awaits_neighbours(span, nodes, shapes));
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

/// Whether the ties of tasks on one node keep them from starting until leaving tasks have gone.
fn awaits_neighbours(span: &Span, nodes: &Nodes, shapes: &Shapes) -> bool {
    let ties = shapes[span.shape].binding_ties();
    let Some(ties) = ties.filter(|ties| nodes.has_leavers_for(ties)) else {
        return false;
    };
    let mut without_itself = Marks::default();
    without_itself.count(ties, span, -1);
    let mut allowed = vec![true; nodes.count() as usize];
    nodes.narrow_by_leavers(ties, without_itself, &mut allowed);
    !allowed[span.nodes.start as usize]
}
