//! What will be free on each node of a pool over time, for conservative backfill.

use ebbtide_energy::{Duration, Time};
use itertools::Itertools;

use super::profile::Profile;
use crate::place::{Packer, Rule, Supply, View};
use crate::state::pool::Placed;
use crate::state::sketch::Sketch;
use crate::state::space::Space;
use crate::state::ticket::Ticket;
use crate::{Allocation, NodeId, Packing};

/// By node.
pub(super) struct Timetable(Vec<(NodeId, Profile<Space>)>);

impl Timetable {
    /// `ends` are the pool's placed jobs, earliest first.
    pub(super) fn new<'a>(
        view: &View,
        any_job: &Ticket,
        ends: impl Iterator<Item = (Time, &'a Placed)>,
    ) -> Timetable {
        let layout = &view.nodes.layout;
        let shapes = &view.pool.shapes;
        let classes = layout
            .pool_of(shapes[any_job.shape].partition)
            .classes
            .iter();
        let nodes = classes
            .flat_map(|&class| layout.classes[class].nodes.nodes())
            .sorted_unstable();
        let profile = |node| {
            (
                node,
                Profile::new(view.now, view.nodes.space_of(node).into_owned()),
            )
        };
        let mut timetable = Timetable(nodes.map(profile).collect());
        for (end, placed) in ends {
            for (node, load) in placed
                .allocation
                .spans()
                .iter()
                .flat_map(|span| view.nodes.loads(shapes, span))
            {
                let index = timetable.find(node);
                timetable.0[index]
                    .1
                    .change(end, Time::NEVER, |space| space.give_back(&load));
            }
        }
        timetable
    }

    /// How many tasks like the job's first could run from now to its limit.
    pub(super) fn room_now(&self, view: &View, job: &Ticket) -> u64 {
        let usable = self
            .0
            .iter()
            .filter(|(node, _)| room(view, job, *node, &view.nodes.kind_of(*node).space) > 0);
        usable
            .map(|(node, profile)| {
                room(
                    view,
                    job,
                    *node,
                    &least(profile, view.now, view.now + job.limit),
                )
            })
            .sum()
    }

    pub(super) fn free_from_now(&self, view: &View, job: &Ticket) -> Sketch {
        let usable = self
            .0
            .iter()
            .filter(|(node, _)| !view.nodes.kind_of(*node).space.is_used_up());
        usable
            .map(|(node, profile)| (*node, least(profile, view.now, view.now + job.limit)))
            .collect()
    }

    /// Whether `allocation` is free from now to `until`.
    pub(super) fn holds(&self, view: &View, allocation: &Allocation, until: Time) -> bool {
        let nodes = allocation.nodes();
        let mut free: Sketch = nodes
            .nodes()
            .map(|node| (node, least(&self.0[self.find(node)].1, view.now, until)))
            .collect();
        free.take(view.nodes, &view.pool.shapes, allocation.spans())
    }

    pub(super) fn take(&mut self, view: &View, allocation: &Allocation, from: Time, until: Time) {
        for (node, load) in allocation
            .spans()
            .iter()
            .flat_map(|span| view.nodes.loads(&view.pool.shapes, span))
        {
            let index = self.find(node);
            self.0[index].1.change(from, until, |space| {
                assert!(space.take(&load), "only free room is booked")
            });
        }
    }

    /// Books the first nodes that have room at the earliest time. Without a limit, a job needs room
    /// for good, as it would to start now.
    pub(super) fn reserve(&mut self, view: &View, job: &Ticket) {
        let Some(earliest) = self.earliest_room(view, job) else {
            return;
        };
        let increment = view.pool.increment(job);
        let packer = Packer {
            rule: &Rule::new(Packing::InOrder),
            ..view.packer()
        };
        let place_at = |start: Time| {
            let is_of_use = |(node, profile): &&(NodeId, Profile<Space>)| {
                !job.is_plain()
                    || profile
                        .between(start, start + job.limit)
                        .all(|space| room(view, job, *node, space) > 0)
            };
            let free = self
                .0
                .iter()
                .filter(is_of_use)
                .map(|(node, profile)| (*node, least(profile, start, start + job.limit)));
            let free: Sketch = free.filter(|(_, space)| !space.is_used_up()).collect();
            Some((start, packer.place(&increment, Supply::Only(&free), None)?))
        };
        // Room for its first part is not always enough for an increment.
        let later = || {
            self.0
                .iter()
                .flat_map(|(_, profile)| profile.times())
                .filter(|&time| time > earliest)
        };
        if let Some((start, allocation)) =
            place_at(earliest).or_else(|| later().sorted_unstable().dedup().find_map(place_at))
        {
            self.take(view, &allocation, start, start + job.planned_run());
        }
    }

    /// The earliest time from which enough nodes have room for the job's first part, for its whole
    /// run. Shares of GPUs may need longer, since they must stay on the same devices.
    fn earliest_room(&self, view: &View, job: &Ticket) -> Option<Time> {
        // A node's room for a whole run changes when the run's start or its end crosses a step.
        let mut changes = Vec::<(Time, i64)>::new();
        let mut starts = Vec::new();
        let mut rooms = Profile::new(view.now, 0);
        let shape = &view.pool.shapes[job.shape];
        let classes = self
            .0
            .iter()
            .map(|(node, profile)| (view.nodes.class_of(*node), profile));
        for (class, profile) in classes.filter(|(class, _)| shape.suits(class)) {
            rooms.describe(profile, |space| i64::from(shape.room(class, space)));
            let ending_just_after = rooms
                .times()
                .map(|time| time - job.limit + Duration::MILLISECOND);
            starts.clear();
            starts.extend(
                rooms
                    .times()
                    .chain(ending_just_after.filter(|&start| start > view.now)),
            );
            starts.sort_unstable();
            let mut before = 0;
            for &start in &starts {
                let room = *rooms.between(start, start + job.limit).min().unwrap_or(&0);
                if room != before {
                    changes.push((start, room - before));
                    before = room;
                }
            }
        }
        changes.sort_unstable();
        let mut room = 0;
        let enough = changes
            .chunk_by(|one, next| one.0 == next.0)
            .find(|at_once| {
                room += at_once.iter().map(|(_, change)| change).sum::<i64>();
                room >= job.tasks.into()
            });
        enough.map(|at_once| at_once[0].0)
    }

    fn find(&self, node: NodeId) -> usize {
        self.0.partition_point(|&(other, _)| other < node)
    }
}

fn room(view: &View, job: &Ticket, node: NodeId, space: &Space) -> u64 {
    view.pool.shapes[job.shape]
        .room_on(view.nodes.class_of(node), space)
        .into()
}

fn least(profile: &Profile<Space>, from: Time, until: Time) -> Space {
    let mut spaces = profile.between(from, until);
    let mut least = spaces.next().cloned().unwrap_or_default();
    spaces.for_each(|space| least.narrow_to(space));
    least
}
