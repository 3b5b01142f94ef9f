//! The scheduler's reasons, as sentences.

use ebbtide_core::{Eviction, Misfit, Obstacle, WaitReason};
use ebbtide_formats::Snapshot;

use super::CycleReport;
use crate::explanation::{Explanation, quantity};
use crate::figures::counted;

impl CycleReport<'_> {
    /// What happened to the job's running tasks, if anything.
    pub(super) fn eviction(&self, index: usize) -> Option<String> {
        let job = &self.cycle.jobs[index];
        let (cause, by) = job.eviction?;
        let evicted =
            (job.evicted > 0).then(|| format!("{} evicted", counted(job.evicted.into(), "task")));
        let moved = (job.moved > 0).then(|| {
            format!(
                "{} moved to {}",
                counted(job.moved.into(), "task"),
                self.some_nodes(&job.gained)
            )
        });
        let why = match (
            cause,
            by.map(|by| (self.name_of(by), self.queue_name(by.0 as usize))),
        ) {
            (Eviction::Reclaim, Some((name, queue))) => {
                format!("as the queue {queue} reclaims room for {name}")
            }
            (Eviction::Preemption, Some((name, _))) => format!("as {name} has a higher priority"),
            (_, Some((name, _))) => format!("to consolidate room for {name}"),
            (_, None) => "as the gang has run below its minimum for too long".into(),
        };
        Some(format!(
            "{}, {why}.",
            evicted
                .into_iter()
                .chain(moved)
                .collect::<Vec<_>>()
                .join(" and ")
        ))
    }

    pub(super) fn why_waiting(&self, index: usize) -> Option<String> {
        Some(match self.cycle.jobs[index].reason? {
            WaitReason::Capped(breach) => self.explanation(index).cap(&breach),
            WaitReason::NoRoom { .. } => self
                .explanation(index)
                .no_room(&self.cycle.shortfall(index)?, &self.cycle.queues_after),
            WaitReason::TooFewTasks => {
                "It has fewer tasks than its min_tasks, or than that of a subgroup.".into()
            }
            WaitReason::Behind { job } => {
                format!(
                    "It fits, but backfill is off and {} is blocked before it.",
                    self.name_of(job)
                )
            }
            WaitReason::WouldDelayReservation { first } => {
                format!(
                    "It fits, but could delay {}, for which room is kept.",
                    self.name_of(first)
                )
            }
            WaitReason::Pipelined => {
                "It has its place, and starts when the tasks in its way have stopped.".into()
            }
            _ => "It waits for the next pass.".into(),
        })
    }

    /// For a detailed report: each node, with what keeps the job's first task without room off it.
    pub(super) fn node_lines(&self, index: usize) -> Vec<(&str, String)> {
        let has_no_room = self.is_detailed
            && matches!(
                self.cycle.jobs[index].reason,
                Some(WaitReason::NoRoom { .. })
            );
        let Some(shortfall) = has_no_room.then(|| self.cycle.shortfall(index)).flatten() else {
            return Vec::new();
        };
        let snapshot = &self.cycle.snapshot;
        let tasks = &self.cycle.snapshot.jobs[index].job.groups[shortfall.group];
        let explanation = self.explanation(index);
        let line = |Misfit {
                        node,
                        obstacles,
                        free,
                        ..
                    }: Misfit| {
            // A snapshot has a group for each node.
            let capacity = snapshot.cluster.groups[node as usize].capacity;
            let describe = |&obstacle: &Obstacle| match obstacle {
                Obstacle::Short(slot) => {
                    let [requested, used, all] = [
                        tasks.request[slot],
                        capacity[slot] - free[slot],
                        capacity[slot],
                    ]
                    .map(|amount| quantity(slot, amount));
                    format!(
                        "{} ({requested} requested, {used} used of {all})",
                        explanation.obstacle(obstacle)
                    )
                }
                _ => explanation.obstacle(obstacle),
            };
            (
                snapshot.node_name(node),
                obstacles
                    .iter()
                    .map(describe)
                    .collect::<Vec<_>>()
                    .join("; "),
            )
        };
        self.cycle.misfits(index).into_iter().map(line).collect()
    }

    fn explanation(&self, index: usize) -> Explanation<'_> {
        let Snapshot { cluster, jobs, .. } = &self.cycle.snapshot;
        Explanation {
            cluster,
            job: &jobs[index].job,
            subgroup_names: &jobs[index].subgroup_names,
            now: Snapshot::TIME,
            refused_by: "labels that its selector refuses",
        }
    }

    fn queue_name(&self, job: usize) -> &str {
        let snapshot = &self.cycle.snapshot;
        &snapshot.cluster.sharing.queues[snapshot.jobs[job].job.queue.0 as usize].name
    }
}
