//! Why a job does not fit, in sentences.

use ebbtide_core::{
    Breach, Cap, Cluster, Job, Obstacle, QueueState, ResourceNames, Resources, Shortfall, Slot,
    TaskGroup,
};
use ebbtide_energy::Time;

use crate::figures::{count, counted};

const DOMAINS_NAMED: usize = 8;

/// One job, with all that it takes to name things.
pub struct Explanation<'a> {
    /// Where it waits.
    pub cluster: &'a Cluster,
    /// As the scheduler has it.
    pub job: &'a Job,
    /// One for each of its subgroups.
    pub subgroup_names: &'a [String],
    /// The time of the last pass.
    pub now: Time,
    /// What a node has that the job's selector refuses, in its owner's words.
    pub refused_by: &'a str,
}

impl Explanation<'_> {
    /// Which cap stops it.
    pub fn cap(
        &self,
        &Breach {
            queue,
            cap,
            resource,
            allowed,
            held,
            requested,
            ..
        }: &Breach,
    ) -> String {
        let sharing = &self.cluster.sharing;
        let name = &sharing.queues[queue.0 as usize].name;
        let allowed = named_quantity(&sharing.resource_names, resource, allowed);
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

    /// What it lacks. `queues` is how they all stand.
    pub fn no_room(&self, shortfall: &Shortfall, queues: &[QueueState]) -> String {
        let Explanation { cluster, job, .. } = *self;
        let subgroup = |subgroup: Option<u16>| {
            subgroup
                .map(|index| {
                    format!(
                        " in the subgroup {}",
                        self.subgroup_names[usize::from(index)]
                    )
                })
                .unwrap_or_default()
        };
        let tasks = &job.groups[shortfall.group];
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
                let level = cluster.topology.level_name(level);
let wanted = counted((*wanted).into(), "task");
let scope = subgroup(scope);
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
                let request = self.request(tasks);
let scope = subgroup(tasks.subgroup);
                match (shortfall.needed, shortfall.room) {
                    (1, _) => format!("No room for a task of {request}{scope}: {tally}."),
                    (needed, room) => format!(
                        "Room for {} of the {} tasks that must start together. For a further one of {request}{scope}: {tally}.",
                        count(room.into()),
                        count(needed.into())
                    ),
                }
            });
        let mut text = no_node
            .into_iter()
            .chain(no_domain)
            .collect::<Vec<_>>()
            .join(" ");
        if shortfall.is_hopeless {
            return text + " It would not start even on the empty cluster.";
        }
        if let Some(time) = shortfall.victims_protected_until {
            text += &format!(
                " A minimum run time protects a job that it could evict, for another {}.",
                time - self.now
            );
        }
        if let Some(slot) = shortfall.beyond_share {
            let share = queues[job.queue.0 as usize].fair_share[slot];
            let share = named_quantity(&cluster.sharing.resource_names, slot, share);
            text += &format!(
                " It may not reclaim, as the queue {} would pass its fair share of {share}.",
                cluster.sharing.queues[job.queue.0 as usize].name
            );
        }
        text
    }

    fn request(&self, tasks: &TaskGroup) -> String {
        let names = &self.cluster.resource_names;
        let devices = if tasks.devices > 1 {
            format!(" on each of {} devices", tasks.devices)
        } else {
            String::new()
        };
        let amounts = names
            .iter()
            .filter(|&(slot, _)| tasks.request[slot] > 0)
            .map(|(slot, _)| {
                named_quantity(names, slot, tasks.request[slot])
                    + if slot == Slot::GPU { &devices } else { "" }
            });
        let memory = (tasks.gpu_memory_mib > 0)
            .then(|| format!("{} MiB GPU memory{devices}", tasks.gpu_memory_mib));
        Some(amounts.chain(memory).collect::<Vec<_>>().join(" and "))
            .filter(|text| !text.is_empty())
            .unwrap_or("nothing".into())
    }

    pub(crate) fn obstacle(&self, obstacle: Obstacle) -> String {
        match obstacle {
            Obstacle::Short(slot) => {
                return format!("too little {}", self.cluster.resource_names.name(slot));
            }
            Obstacle::ShortOfGpuShare => "no gpu with that share free",
            Obstacle::GpuMemory => "too little or unknown GPU memory",
            Obstacle::GpuMode => "a MIG set-up that rules it out",
            Obstacle::Selector => self.refused_by,
            Obstacle::OutsideTopology => "a topology label missing",
            Obstacle::AlreadyUsed => "one of its tasks already",
            Obstacle::TooNear => "neighbours whose ports, volumes or anti-affinity rule it out",
            Obstacle::TooFar => "no neighbour that its affinity asks for",
            Obstacle::Skewed => "too uneven a spread",
            Obstacle::TooManyMarks => "too many volumes",
        }
        .into()
    }
}

/// In a snapshot's units: MiB of memory, and whole ones of all else.
pub(crate) fn in_units(slot: Slot, amount: u64) -> f64 {
    amount as f64
        / if slot == Slot::MEMORY {
            f64::from(1 << 20)
        } else {
            Resources::WHOLE as f64
        }
}

pub(crate) fn quantity(slot: Slot, amount: u64) -> String {
    let number = (in_units(slot, amount) * 1000.0).round() / 1000.0;
    if slot == Slot::MEMORY {
        format!("{number} MiB")
    } else {
        number.to_string()
    }
}

/// Like `2 gpu` or `512 MiB memory`.
fn named_quantity(names: &ResourceNames, slot: Slot, amount: u64) -> String {
    format!("{} {}", quantity(slot, amount), names.name(slot))
}
