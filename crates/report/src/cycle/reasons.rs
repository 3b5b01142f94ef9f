//! The scheduler's reasons, as sentences.

use ebbtide_core::{Breach, Cap, Eviction, Misfit, Obstacle, Shortfall, Slot, TaskGroup, WaitReason};
use ebbtide_formats::Snapshot;

use super::{CycleReport, named_quantity, quantity};
use crate::figures::{count, counted};

const DOMAINS_NAMED: usize = 8;

impl CycleReport<'_> {
    /// What happened to the job's running tasks, if anything.
    pub(super) fn eviction(&self, index: usize) -> Option<String> {
        let job = &self.cycle.jobs[index];
        let (cause, by) = job.eviction?;
        let evicted = (job.evicted > 0).then(|| format!("{} evicted", counted(job.evicted.into(), "task")));
        let moved = (job.moved > 0).then(|| {
            format!("{} moved to {}", counted(job.moved.into(), "task"), self.some_nodes(&job.gained))
        });
        let why = match (cause, by.map(|by| (self.name_of(by), self.queue_name(by.0 as usize)))) {
            (Eviction::Reclaim, Some((name, queue))) => {
                format!("as the queue {queue} reclaims room for {name}")
            }
            (Eviction::Preemption, Some((name, _))) => format!("as {name} has a higher priority"),
            (_, Some((name, _))) => format!("to consolidate room for {name}"),
            (_, None) => "as the gang has run below its minimum for too long".into(),
        };
        Some(format!("{}, {why}.", evicted.into_iter().chain(moved).collect::<Vec<_>>().join(" and ")))
    }

    pub(super) fn why_waiting(&self, index: usize) -> Option<String> {
        Some(match self.cycle.jobs[index].reason? {
            WaitReason::Capped(breach) => self.cap(&breach),
            WaitReason::NoRoom { .. } => self.no_room(index, &self.cycle.shortfall(index)?),
            WaitReason::TooFewTasks => {
                "It has fewer tasks than its min_tasks, or than that of a subgroup.".into()
            }
            WaitReason::Behind { job } => {
                format!("It fits, but backfill is off and {} is blocked before it.", self.name_of(job))
            }
            WaitReason::WouldDelayReservation { first } => {
                format!("It fits, but could delay {}, for which room is kept.", self.name_of(first))
            }
            WaitReason::Pipelined => {
                "It has its place, and starts when the tasks in its way have stopped.".into()
            }
            _ => "It waits for the next pass.".into(),
        })
    }

    /// For a detailed report: each node, with what keeps the job's first task without room off it.
    pub(super) fn node_lines(&self, index: usize) -> Vec<(&str, String)> {
        let has_no_room =
            self.is_detailed && matches!(self.cycle.jobs[index].reason, Some(WaitReason::NoRoom { .. }));
        let Some(shortfall) = has_no_room.then(|| self.cycle.shortfall(index)).flatten() else {
            return Vec::new();
        };
        let (snapshot, tasks) =
            (&self.cycle.snapshot, &self.cycle.snapshot.jobs[index].job.groups[shortfall.group]);
        let line = |Misfit { node, obstacles, free, .. }: Misfit| {
            // A snapshot has a group for each node.
            let capacity = snapshot.cluster.groups[node as usize].capacity;
            let describe = |&obstacle: &Obstacle| match obstacle {
                Obstacle::Short(slot) => {
                    let [requested, used, all] =
                        [tasks.request[slot], capacity[slot] - free[slot], capacity[slot]]
                            .map(|amount| quantity(slot, amount));
                    format!("{} ({requested} requested, {used} used of {all})", self.obstacle(obstacle))
                }
                _ => self.obstacle(obstacle),
            };
            (snapshot.node_name(node), obstacles.iter().map(describe).collect::<Vec<_>>().join("; "))
        };
        self.cycle.misfits(index).into_iter().map(line).collect()
    }

    fn cap(&self, &Breach { queue, cap, resource, allowed, held, requested, .. }: &Breach) -> String {
        let sharing = &self.cycle.snapshot.cluster.sharing;
        let (name, allowed) = (
            &sharing.queues[queue.0 as usize].name,
            named_quantity(&sharing.resource_names, resource, allowed),
        );
        let [held, requested] = [held, requested].map(|amount| quantity(resource, amount));
        match cap {
            Cap::Limit => format!(
                "The queue {name} would pass its limit of {allowed}: it holds {held}, and this job asks for {requested} more."
            ),
            Cap::Quota => format!(
                "It is not preemptible, and the queue {name} would pass its quota of {allowed}: such jobs hold {held}, and this one \
                 asks for {requested} more."
            ),
        }
    }

    fn no_room(&self, index: usize, shortfall: &Shortfall) -> String {
        let (cluster, job) = (&self.cycle.snapshot.cluster, &self.cycle.snapshot.jobs[index]);
        let subgroup = |subgroup: Option<u16>| {
            subgroup
                .map(|index| format!(" in the subgroup {}", job.subgroup_names[usize::from(index)]))
                .unwrap_or_default()
        };
        let tasks = &job.job.groups[shortfall.group];
        let (wanted, domains) = &shortfall.domains;
        let no_domain = shortfall.required.map(|(level, scope)| {
                let rooms = domains.iter().take(DOMAINS_NAMED).map(|&(domain, room)| {
                    format!("{} holds {}", cluster.topology.domain_name(domain), count(room.into()))
                });
                let rest = domains.get(DOMAINS_NAMED).map(|&(_, room)| {
                    format!(
                        "{} hold at most {room}",
                        counted((domains.len() - DOMAINS_NAMED) as u64, "other")
                    )
                });
                let rooms = rooms.chain(rest).collect::<Vec<_>>().join(", ");
                let (level, wanted, scope) =
                    (cluster.topology.level_name(level), counted((*wanted).into(), "task"), subgroup(scope));
                match domains.first() {
                    None => format!(
                        "It needs one {level} for {wanted}{scope}, and no node has a label for every topology level."
                    ),
                    Some(&(_, room)) if room < shortfall.domains.0 => {
                        format!("It needs one {level} with room for {wanted}{scope}: {rooms}.")
                    }
                    Some(_) => format!(
                        "It needs one {level} for {wanted}{scope}, and none holds them together with the rest of the job. Taken alone, {rooms}."
                    ),
                }
            });
        let no_node = (shortfall.room < shortfall.needed || no_domain.is_none()).then(|| {
                let tally = shortfall.obstacles.iter().map(|&(obstacle, nodes)| {
                    format!("{} on {}", self.obstacle(obstacle), counted(nodes.into(), "node"))
                });
                let tally = if shortfall.obstacles.is_empty() {
                    "no node can take it".into()
                } else {
                    tally.collect::<Vec<_>>().join(", ")
                };
                let (request, scope) = (self.request(tasks), subgroup(tasks.subgroup));
                match (shortfall.needed, shortfall.room) {
                    (1, _) => format!("No room for a task of {request}{scope}: {tally}."),
                    (needed, room) => format!(
                        "Room for {} of the {} tasks that must start together. For a further one of {request}{scope}: {tally}.",
                        count(room.into()),
                        count(needed.into())
                    ),
                }
            });
        let mut text = no_node.into_iter().chain(no_domain).collect::<Vec<_>>().join(" ");
        if shortfall.is_hopeless {
            return text + " It would not start even on the empty cluster.";
        }
        if let Some(time) = shortfall.victims_protected_until {
            text += &format!(
                " A minimum run time protects a job that it could evict, for another {}.",
                time - Snapshot::TIME
            );
        }
        if let Some(slot) = shortfall.beyond_share {
            let share = self.cycle.queues_after[job.job.queue.0 as usize].fair_share[slot];
            let share = named_quantity(&cluster.sharing.resource_names, slot, share);
            text += &format!(
                " It may not reclaim, as the queue {} would pass its fair share of {share}.",
                self.queue_name(index)
            );
        }
        text
    }

    fn request(&self, tasks: &TaskGroup) -> String {
        let names = &self.cycle.snapshot.cluster.resource_names;
        let devices =
            if tasks.devices > 1 { format!(" on each of {} devices", tasks.devices) } else { String::new() };
        let amounts = names.iter().filter(|&(slot, _)| tasks.request[slot] > 0).map(|(slot, _)| {
            named_quantity(names, slot, tasks.request[slot]) + if slot == Slot::GPU { &devices } else { "" }
        });
        let memory =
            (tasks.gpu_memory_mib > 0).then(|| format!("{} MiB GPU memory{devices}", tasks.gpu_memory_mib));
        Some(amounts.chain(memory).collect::<Vec<_>>().join(" and "))
            .filter(|text| !text.is_empty())
            .unwrap_or("nothing".into())
    }

    fn obstacle(&self, obstacle: Obstacle) -> String {
        match obstacle {
            Obstacle::Short(slot) => {
                return format!("too little {}", self.cycle.snapshot.cluster.resource_names.name(slot));
            }
            Obstacle::ShortOfGpuShare => "no gpu with that share free",
            Obstacle::GpuMemory => "too little or unknown GPU memory",
            Obstacle::GpuMode => "a MIG set-up that rules it out",
            Obstacle::Selector => "labels that its selector refuses",
            Obstacle::OutsideTopology => "a topology label missing",
            _ => "one of its tasks already",
        }
        .into()
    }

    fn queue_name(&self, job: usize) -> &str {
        let snapshot = &self.cycle.snapshot;
        &snapshot.cluster.sharing.queues[snapshot.jobs[job].job.queue.0 as usize].name
    }
}
