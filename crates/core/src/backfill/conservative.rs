//! Conservative backfill. Every blocked job gets a reservation, in its turn and afresh on each
//! pass, and a job may pass only if it disturbs none of them.

use std::collections::VecDeque;

use ebbtide_energy::{Duration, Time};

use super::guard::Guard;
use super::profile::Profile;
use super::timetable::Timetable;
use super::whole_nodes::WholeNodes;
use crate::Allocation;
use crate::place::{Supply, View};
use crate::state::ticket::{Rank, Ticket};

/// Planning node by node costs more than the square of the reservations, so it stops at this many.
/// Jobs behind them wait, which keeps every reservation safe.
const MOST_RESERVATIONS_BY_NODE: usize = 64;

/// The reservations of one pass. They are made only as far as a job that asks to pass needs them.
pub(super) struct Plan {
    unplanned: Unplanned,
    reservations: usize,
    keeps_whole_nodes: bool,
    is_by_node: bool,
    /// Built when the first job asks.
    room: Option<Room>,
}

/// The blocked jobs that have no reservation yet.
enum Unplanned {
    /// Turns go by rank, so they are the backlog's from this rank on.
    From(Rank),
    /// Turns go by fair share, and these have had theirs.
    PassedOver(VecDeque<Ticket>),
}

/// What running jobs and reservations leave free.
enum Room {
    /// All tasks are interchangeable, so their number says everything.
    Tasks(Profile<u64>),
    /// A reservation names its nodes.
    Nodes(Timetable),
    /// It takes all of them.
    WholeNodes(WholeNodes),
}

impl Plan {
    pub(super) fn new(view: &View, first_blocked: &Ticket, keeps_whole_nodes: bool) -> Plan {
        let unplanned = match view.tree() {
            None => Unplanned::From(first_blocked.rank),
            Some(_) => Unplanned::PassedOver([*first_blocked].into()),
        };
        Plan {
            unplanned,
            reservations: 0,
            keeps_whole_nodes,
            is_by_node: keeps_whole_nodes
                || view.pool.increments.len() > 0
                || !view.room_is_a_count(first_blocked),
            room: None,
        }
    }

    fn is_full(&self) -> bool {
        match &self.unplanned {
            Unplanned::PassedOver(jobs) => {
                self.reservations + jobs.len() > MOST_RESERVATIONS_BY_NODE
            }
            Unplanned::From(_) => self.is_by_node && self.reservations > MOST_RESERVATIONS_BY_NODE,
        }
    }
}

impl Unplanned {
    /// How many had their turn before `job`, counted up to `most`.
    fn count_before(&self, view: &View, job: &Ticket, most: usize) -> usize {
        match self {
            Unplanned::PassedOver(jobs) => jobs.len().min(most),
            Unplanned::From(first) => waiting_between(view, *first, job.rank).take(most).count(),
        }
    }

    /// Takes up to `most` of those whose turn came before that of `job`.
    fn take_before(&mut self, view: &View, job: &Ticket, most: usize) -> Vec<Ticket> {
        match self {
            Unplanned::PassedOver(jobs) => jobs.drain(..most.min(jobs.len())).collect(),
            Unplanned::From(first) => {
                let mut earlier = waiting_between(view, *first, job.rank);
                let taken = earlier.by_ref().take(most).copied().collect();
                *first = earlier
                    .next()
                    .map_or(job.rank.max(*first), |next| next.rank);
                taken
            }
        }
    }
}

impl Guard for Plan {
    fn longest_limit(&self, _tasks: u32) -> Duration {
        if self.is_full() {
            Duration::ZERO
        } else {
            Duration::FOREVER
        }
    }

    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        if self.is_by_node {
            let needed = self.reservations
                + self
                    .unplanned
                    .count_before(view, job, MOST_RESERVATIONS_BY_NODE + 1);
            // It could not pass whatever they showed, nor could any job behind it.
            if needed > MOST_RESERVATIONS_BY_NODE {
                self.reservations = needed;
                return None;
            }
        }
        let room = self
            .room
            .get_or_insert_with(|| match self.keeps_whole_nodes {
                true => Room::WholeNodes(WholeNodes::default()),
                false => Room::new(view, job, self.is_by_node),
            });
        // Reservations only take room away, so a job that fails now would fail with all of them.
        let mut batch = 1;
        while room.has_space_now(view, job) {
            let earlier = self.unplanned.take_before(view, job, batch);
            if earlier.is_empty() {
                return room.start(view, job);
            }
            for blocked in &earlier {
                self.reservations += 1;
                room.reserve(view, blocked);
            }
            batch *= 2;
        }
        None
    }

    fn pass_over(&mut self, job: &Ticket) -> bool {
        let Unplanned::PassedOver(jobs) = &mut self.unplanned else {
            return false;
        };
        if job.is_essential() {
            jobs.push_back(*job);
        }
        job.is_essential() && !self.is_full()
    }
}

impl Room {
    fn new(view: &View, any_job: &Ticket, is_by_node: bool) -> Room {
        // A job that is past its deadline has not given anything back yet.
        let soon = view.now + Duration::MILLISECOND;
        let ends = view
            .pool
            .placed
            .iter()
            .map(|(&(deadline, _), placed)| (deadline.max(soon), placed));
        if is_by_node {
            return Room::Nodes(Timetable::new(view, any_job, ends));
        }
        let mut profile = Profile::new(view.now, view.room_for(any_job));
        ends.for_each(|(end, placed)| {
            profile.change(end, Time::NEVER, |free| *free += u64::from(placed.tasks))
        });
        Room::Tasks(profile)
    }

    fn has_space_now(&self, view: &View, job: &Ticket) -> bool {
        match self {
            Room::WholeNodes(kept) => kept.place_now(view, job).is_some(),
            Room::Tasks(profile) => holds(profile, job, view.now, view.now + job.limit),
            Room::Nodes(timetable) => timetable.room_now(view, job) >= job.tasks.into(),
        }
    }

    fn start(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        // The job holds all its nodes while the slowest boots.
        let ends = |allocation: &Allocation| {
            let start = view.start_on(allocation);
            (start + job.limit, start + job.planned_run())
        };
        match self {
            Room::Tasks(profile) => {
                let allocation = view.place(job, Supply::Present)?;
                let (latest_end, deadline) = ends(&allocation);
                if !holds(profile, job, view.now, latest_end) {
                    return None;
                }
                profile.change(view.now, deadline, |free| *free -= u64::from(job.tasks));
                Some(allocation)
            }
            Room::Nodes(timetable) => {
                let free = timetable.free_from_now(view, job);
                let allocation = view.place(job, Supply::Only(&free))?;
                let (latest_end, deadline) = ends(&allocation);
                if !timetable.holds(view, &allocation, latest_end) {
                    return None;
                }
                timetable.take(view, &allocation, view.now, deadline);
                Some(allocation)
            }
            Room::WholeNodes(kept) => kept.start(view, job),
        }
    }

    fn reserve(&mut self, view: &View, job: &Ticket) {
        match self {
            Room::Tasks(profile) => {
                // Without a limit, a job needs room for good, as it would to start now.
                let start = profile.earliest(job.limit, |&free| free >= job.tasks.into());
                if holds(profile, job, start, start + job.limit) {
                    profile.change(start, start + job.planned_run(), |free| {
                        *free -= u64::from(job.tasks)
                    });
                }
            }
            Room::Nodes(timetable) => timetable.reserve(view, job),
            Room::WholeNodes(kept) => kept.reserve(view, job),
        }
    }
}

/// The jobs that need a reservation.
fn waiting_between<'a>(
    view: &View<'a>,
    first: Rank,
    end: Rank,
) -> impl Iterator<Item = &'a Ticket> {
    let state = view.state;
    let backlog = view.pool.backlog.starting_at(first);
    let earlier = backlog.take_while(move |job| job.rank < end);
    earlier.filter(move |job| job.is_essential() && !state.is_at_a_limit(job))
}

fn holds(profile: &Profile<u64>, job: &Ticket, from: Time, until: Time) -> bool {
    profile
        .between(from, until)
        .all(|&free| free >= job.tasks.into())
}
