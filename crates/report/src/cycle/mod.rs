//! Presents one pass over a snapshot.

mod json;
mod reasons;

use ebbtide_core::{Allocation, JobId, Resources, Slot};
use ebbtide_sim::{Cycle, JobResult};

use crate::explanation::quantity;
use crate::figures::{count, counted};
use crate::grid::Grid;
use crate::replay::terminal::{draw, joined, list, paragraph};

const NODES_NAMED: usize = 8;

/// A pass, ready to be presented.
pub struct CycleReport<'a> {
    cycle: &'a Cycle,
    /// Whether to say for each node why a task does not fit on it.
    is_detailed: bool,
}

impl<'a> CycleReport<'a> {
    /// If it `is_detailed`, a job without room gets a line for each node.
    pub fn new(cycle: &'a Cycle, is_detailed: bool) -> CycleReport<'a> {
        CycleReport { cycle, is_detailed }
    }

    /// The queues, what changes, and why each waiting job waits.
    pub fn text(&self) -> String {
        let jobs = || self.cycle.jobs.iter().enumerate();
        let placed = jobs()
            .filter(|(_, job)| job.gained.task_count() > job.moved)
            .map(|(index, job)| self.placement(index, job));
        let displaced = jobs().filter_map(|(index, _)| {
            Some(format!("{}: {}", self.name(index), self.eviction(index)?))
        });
        let waiting = jobs()
            .filter(|(_, job)| job.pending + job.evicted > 0 || job.placed.is_empty())
            .filter_map(|(index, _)| {
                let nodes: String = self
                    .node_lines(index)
                    .iter()
                    .map(|(node, line)| format!("\n  {node}: {line}"))
                    .collect();
                Some(format!(
                    "{}: {}{nodes}",
                    self.name(index),
                    self.why_waiting(index)?
                ))
            });
        joined(vec![
            paragraph(&self.summary()),
            self.queue_table().map(draw).unwrap_or_default(),
            list("Placed", &placed.collect::<Vec<_>>()),
            list("Evicted or moved", &displaced.collect::<Vec<_>>()),
            list("Waiting", &waiting.collect::<Vec<_>>()),
        ])
    }

    fn summary(&self) -> String {
        let Cycle { snapshot, jobs, .. } = self.cycle;
        let sum = |tasks: fn(&JobResult) -> u32| {
            jobs.iter().map(|job| u64::from(tasks(job))).sum::<u64>()
        };
        format!(
            "One pass over {} on {} places {}, moves {}, evicts {} and leaves {} pending.",
            counted(jobs.len() as u64, "job"),
            counted(snapshot.cluster.node_count().into(), "node"),
            counted(sum(|job| job.gained.task_count() - job.moved), "task"),
            count(sum(|job| job.moved)),
            count(sum(|job| job.evicted)),
            count(sum(|job| job.pending)),
        )
    }

    /// A row for each queue and each resource that any queue asks for.
    fn queue_table(&self) -> Option<Grid> {
        let Cycle {
            snapshot,
            queues_before,
            queues_after,
            ..
        } = self.cycle;
        let sharing = &snapshot.cluster.sharing;
        let mut rows = Vec::new();
        let is_wanted = |slot: Slot| queues_before.iter().any(|state| state.demand[slot] > 0);
        for (index, label) in crate::replay::sharing::outline(sharing) {
            let queue = &sharing.queues[index];
            let before = &queues_before[index];
            let after = &queues_after[index];
            for (row, (slot, name)) in sharing
                .resource_names
                .iter()
                .filter(|&(slot, _)| is_wanted(slot))
                .enumerate()
            {
                let amounts = [
                    queue.quota,
                    queue.limit,
                    before.demand,
                    before.fair_share,
                    before.allocated,
                    after.allocated,
                ];
                let cells = amounts.map(|amounts| {
                    if amounts[slot] == Resources::UNLIMITED {
                        "-".into()
                    } else {
                        quantity(slot, amounts[slot])
                    }
                });
                rows.push(
                    [
                        if row == 0 {
                            label.clone()
                        } else {
                            String::new()
                        },
                        name.into(),
                    ]
                    .into_iter()
                    .chain(cells)
                    .collect(),
                );
            }
        }
        let header = [
            "Queue",
            "Resource",
            "Quota",
            "Limit",
            "Demand",
            "Fair share",
            "Held before",
            "Held after",
        ];
        (!rows.is_empty()).then(|| Grid {
            header: header.map(String::from).into(),
            rows,
        })
    }

    fn placement(&self, index: usize, job: &JobResult) -> String {
        let tasks = counted((job.gained.task_count() - job.moved).into(), "task");
        let wait = match job.pipelined {
            0 => String::new(),
            all if all >= job.gained.task_count() => {
                ", once the tasks in the way have stopped".into()
            }
            some => format!(", {some} of them once the tasks in the way have stopped"),
        };
        format!(
            "{}: {tasks} on {}{wait}.",
            self.name(index),
            self.some_nodes(&job.gained)
        )
    }

    fn some_nodes(&self, allocation: &Allocation) -> String {
        let nodes = allocation.nodes();
        let names: Vec<&str> = nodes
            .nodes()
            .take(NODES_NAMED)
            .map(|node| self.cycle.snapshot.node_name(node))
            .collect();
        match u64::from(nodes.count()) - names.len() as u64 {
            0 => names.join(", "),
            rest => format!("{} and {}", names.join(", "), counted(rest, "other node")),
        }
    }

    fn name(&self, index: usize) -> &str {
        &self.cycle.snapshot.jobs[index].name
    }

    fn name_of(&self, JobId(id): JobId) -> &str {
        self.name(id as usize)
    }
}
