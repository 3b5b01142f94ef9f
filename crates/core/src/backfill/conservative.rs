//! Conservative backfill. Every blocked job gets a reservation, in queue order and afresh on each
//! pass, and a job may pass only if it disturbs none of them.

use super::profile::Profile;
use super::{Guard, View};
use crate::placement::Offer;
use crate::queue::{Rank, Ticket};
use crate::{Allocation, Duration, NodeId, Resources, Time};

/// Planning node by node costs more than the square of the reservations, so it stops at this many.
/// Jobs behind them wait, which keeps every reservation safe.
const MOST_RESERVATIONS_BY_NODE: usize = 64;

/// The reservations of one pass. They are made only as far as a job that asks to pass needs them.
pub(crate) struct Plan {
    /// The first job without a reservation has this rank or a later one.
    unplanned: Rank,
    reservations: usize,
    /// Built when the first job asks.
    room: Option<Room>,
}

/// What running jobs and reservations leave free.
enum Room {
    /// All tasks are interchangeable, so their number says everything.
    Tasks(Profile<u64>),
    /// For each node of the pool, in order. A reservation names its nodes.
    Nodes(Vec<(NodeId, Profile<Resources>)>),
}

impl Plan {
    pub(crate) fn new(first_blocked: &Ticket) -> Plan {
        Plan { unplanned: first_blocked.rank, reservations: 0, room: None }
    }
}

impl Guard for Plan {
    fn longest_limit(&self, _tasks: u32) -> Duration {
        let full = matches!(self.room, Some(Room::Nodes(_))) && self.reservations > MOST_RESERVATIONS_BY_NODE;
        if full { Duration::ZERO } else { Duration::FOREVER }
    }
    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        let room = self.room.get_or_insert_with(|| Room::new(view, job));
        // Reservations only take room away, so a job that fails now would fail with all of them.
        let mut earlier = view.pool.queue.starting_at(self.unplanned).peekable();
        let mut batch = 1;
        while room.has_space_now(view, job) {
            if earlier.peek().is_none_or(|next| next.rank >= job.rank) {
                return room.start(view, job);
            }
            for _ in 0..batch {
                let Some(blocked) = earlier.next_if(|next| next.rank < job.rank) else { break };
                self.reservations += 1;
                if matches!(room, Room::Nodes(_)) && self.reservations > MOST_RESERVATIONS_BY_NODE {
                    return None;
                }
                room.reserve(view, blocked);
                self.unplanned = earlier.peek().map_or(job.rank, |next| next.rank);
            }
            batch *= 2;
        }
        None
    }
}

impl Room {
    fn new(view: &View, any_job: &Ticket) -> Room {
        // A job that is past its deadline has not given anything back yet.
        let soon = view.now + Duration::MILLISECOND;
        let ends = view.pool.placed.iter().map(|(&(deadline, _), placed)| (deadline.max(soon), placed));
        if view.pool.shapes.all_interchangeable_with(any_job.shape) {
            let mut profile = Profile::new(view.now, view.pool.queue.room(any_job.shape));
            ends.for_each(|(end, placed)| profile.give_back(end, placed.tasks.into()));
            return Room::Tasks(profile);
        }
        let layout = &view.nodes.layout;
        let classes = layout.pool_of(view.shape(any_job).partition).classes.iter();
        let members = classes.flat_map(|&class| layout.classes[class].nodes.nodes());
        let mut nodes: Vec<_> =
            members.map(|node| (node, Profile::new(view.now, view.nodes.kind_of(node).free))).collect();
        nodes.sort_unstable_by_key(|&(node, _)| node);
        for (end, placed) in ends {
            for (node, amount) in placed.allocation.amounts(&view.pool.shapes[placed.shape].request) {
                profile_of(&mut nodes, node).give_back(end, amount);
            }
        }
        Room::Nodes(nodes)
    }

    fn has_space_now(&self, view: &View, job: &Ticket) -> bool {
        match self {
            Room::Tasks(profile) => {
                profile.between(view.now, view.now + job.limit).all(|free| free >= job.tasks.into())
            }
            Room::Nodes(nodes) => {
                offers_now(view, nodes, job).map(|offer| u64::from(offer.room)).sum::<u64>()
                    >= job.tasks.into()
            }
        }
    }

    fn start(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        let allocation = match self {
            Room::Tasks(_) => view.place(job)?,
            Room::Nodes(nodes) => view.place_on(job, offers_now(view, nodes, job))?,
        };
        // The job holds all its nodes while the slowest boots.
        let start = view.start_on(&allocation);
        let (latest_end, deadline) = (start + job.limit, start + job.planned_run());
        match self {
            Room::Tasks(profile) => {
                if profile.between(view.now, latest_end).any(|free| free < job.tasks.into()) {
                    return None;
                }
                profile.take(view.now, deadline, job.tasks.into());
            }
            Room::Nodes(nodes) => {
                let amounts = || allocation.amounts(&view.shape(job).request);
                if amounts().any(|(node, amount)| {
                    !least(profile_of(nodes, node), view.now, latest_end).covers(&amount)
                }) {
                    return None;
                }
                amounts().for_each(|(node, amount)| profile_of(nodes, node).take(view.now, deadline, amount));
            }
        }
        Some(allocation)
    }

    fn reserve(&mut self, view: &View, job: &Ticket) {
        // Without a limit, a job needs room for good, as it would to start now.
        let length = job.planned_run();
        match self {
            Room::Tasks(profile) => {
                let start = profile.earliest(job.limit, |free| free >= job.tasks.into());
                profile.take(start, start + length, job.tasks.into());
            }
            Room::Nodes(nodes) => {
                let start = earliest_on_nodes(view, nodes, job);
                let mut unplaced = job.tasks;
                for (node, profile) in nodes {
                    let tasks =
                        room_on(view, job, *node, &least(profile, start, start + job.limit)).min(unplaced);
                    if tasks > 0 {
                        profile.take(start, start + length, view.shape(job).request.times(tasks));
                        unplaced -= tasks;
                    }
                    if unplaced == 0 {
                        break;
                    }
                }
            }
        }
    }
}

/// The earliest time from which enough nodes have room for the job's whole run.
fn earliest_on_nodes(view: &View, nodes: &[(NodeId, Profile<Resources>)], job: &Ticket) -> Time {
    let length = job.limit;
    // A node's room for a whole run changes when the run's start or its end crosses a step.
    let mut changes: Vec<(Time, i64)> = Vec::new();
    let mut starts = Vec::new();
    for (node, profile) in nodes {
        let ending_just_after = profile.times().map(|time| time - length + Duration::MILLISECOND);
        starts.clear();
        starts.extend(profile.times().chain(ending_just_after.filter(|&start| start > view.now)));
        starts.sort_unstable();
        let mut before = 0;
        for &start in &starts {
            let room = i64::from(room_on(view, job, *node, &least(profile, start, start + length)));
            if room != before {
                changes.push((start, room - before));
                before = room;
            }
        }
    }
    changes.sort_unstable();
    let mut room = 0;
    let enough = changes.chunk_by(|one, next| one.0 == next.0).find(|at_once| {
        room += at_once.iter().map(|(_, change)| change).sum::<i64>();
        room >= job.tasks.into()
    });
    enough.expect("a job is accepted only if it fits the empty pool")[0].0
}

fn offers_now<'a>(
    view: &View<'a>,
    nodes: &[(NodeId, Profile<Resources>)],
    job: &Ticket,
) -> impl Iterator<Item = Offer<'a>> {
    let with_room_now =
        nodes.iter().filter(|(node, _)| room_on(view, job, *node, &view.nodes.kind_of(*node).free) > 0);
    with_room_now.map(|(node, profile)| {
        Offer::part(view.nodes, *node, &least(profile, view.now, view.now + job.limit), view.shape(job))
    })
}

fn room_on(view: &View, job: &Ticket, node: NodeId, free: &Resources) -> u32 {
    view.nodes.room_on(view.nodes.kind_of(node), free, view.shape(job))
}

fn least(profile: &Profile<Resources>, from: Time, until: Time) -> Resources {
    profile.between(from, until).reduce(|least, free| least.min(&free)).unwrap_or_default()
}

fn profile_of(nodes: &mut [(NodeId, Profile<Resources>)], node: NodeId) -> &mut Profile<Resources> {
    &mut nodes[nodes.partition_point(|&(other, _)| other < node)].1
}
