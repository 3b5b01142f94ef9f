//! EASY backfill. A job may pass the first blocked one if, with it placed, the pool still holds the
//! blocked job's tasks at the reservation time.

use rustc_hash::FxHashMap;

use super::{Guard, View};
use crate::nodes::Nodes;
use crate::placement::Offer;
use crate::pool::{Placed, Pool};
use crate::queue::Ticket;
use crate::shape::Shape;
use crate::{Allocation, Duration, NodeId, Placement, Resources, Slot, Time};

/// The earliest time at which the blocked job fits, going by deadlines. It names no nodes.
#[derive(Debug)]
pub(crate) struct Reservation {
    pub(crate) job: Ticket,
    time: Time,
    /// From this pass to `time`.
    window: Duration,
    /// How many more tasks than the job has would fit at `time`.
    spare: u64,
    /// Absent while all tasks are interchangeable, and the count in `spare` says everything.
    by_node: Option<NodeOutlook>,
    /// False once it differs from what the next pass would work out afresh.
    reusable: bool,
}

#[derive(Debug, Default)]
struct NodeOutlook {
    /// What each node gets back by the reservation time.
    returning: FxHashMap<NodeId, Resources>,
    /// What is free now and of no use to the blocked job then. Worked out when first needed.
    leftovers: Option<Vec<(NodeId, Resources)>>,
}

impl Reservation {
    /// The reservation for `job`, which is `kept` from an earlier pass if that one still holds.
    pub(crate) fn for_job(view: &View, job: Ticket, kept: Option<Reservation>) -> Reservation {
        let by_count = view.pool.shapes.all_interchangeable_with(job.shape);
        match kept {
            Some(kept)
                if kept.reusable
                    && kept.job == job
                    && kept.time > view.now
                    && kept.by_node.is_none() == by_count =>
            {
                Reservation { window: kept.time - view.now, ..kept }
            }
            _ => Reservation::new(view, job, by_count),
        }
    }

    fn new(view: &View, job: Ticket, by_count: bool) -> Reservation {
        let mut by_node = (!by_count).then(NodeOutlook::default);
        let (mut time, mut room) = (view.now, view.pool.queue.room(job.shape));
        for (&(deadline, _), placed) in &view.pool.placed {
            // Every job that is due at the reservation time adds to the spare.
            if room >= job.tasks.into() && deadline > time {
                break;
            }
            time = time.max(deadline);
            room += match &mut by_node {
                None => placed.tasks.into(),
                Some(outlook) => outlook.count_on(view, view.shape(&job), placed),
            };
        }
        Reservation {
            job,
            time,
            window: time - view.now,
            spare: room - u64::from(job.tasks),
            by_node,
            reusable: true,
        }
    }

    /// Takes note that a job has given its resources back, and says whether the reservation holds.
    pub(crate) fn survives_end(&mut self, deadline: Time, placed: &Placed, request: &Resources) -> bool {
        // Any other end was already counted on, and the room that it brings sooner was too little.
        if deadline >= self.time {
            return false;
        }
        if let Some(outlook) = &mut self.by_node {
            outlook.leftovers = None;
            for (node, amount) in placed.allocation.amounts(request) {
                outlook.returning.entry(node).and_modify(|returning| *returning = *returning - amount);
            }
        }
        true
    }

    /// Whether it is what would be worked out afresh, or will not be used again anyway.
    pub(crate) fn is_sound(&self, nodes: &Nodes, pool: &Pool) -> bool {
        let view = View { now: self.time - self.window, nodes, pool, placement: Placement::default() };
        let by_count = pool.shapes.all_interchangeable_with(self.job.shape);
        if !self.reusable || self.by_node.is_none() != by_count {
            return true;
        }
        let fresh = Reservation::new(&view, self.job, by_count);
        let same_nodes = self.by_node.as_ref().zip(fresh.by_node.as_ref()).is_none_or(|(kept, fresh)| {
            (0..nodes.count()).all(|node| kept.free_then(&view, node) == fresh.free_then(&view, node))
        });
        (self.time, self.spare) == (fresh.time, fresh.spare) && same_nodes
    }

    /// Books `allocation` unless it would delay the blocked job.
    fn book(&mut self, view: &View, job: &Ticket, allocation: Allocation) -> Option<Allocation> {
        let request = &view.shape(job).request;
        let start = view.start_on(&allocation);
        let outlasts = start + job.limit > self.time;
        if outlasts {
            let lost = match &self.by_node {
                None => job.tasks.into(),
                Some(outlook) => outlook.room_lost(view, view.shape(&self.job), &allocation, request),
            };
            self.spare = self.spare.checked_sub(lost)?;
            // A job without a limit outlasts every reservation, even one that is after its deadline.
            self.reusable &= start + job.planned_run() > self.time;
        }
        if let Some(outlook) = &mut self.by_node {
            outlook.leftovers = None;
            if !outlasts {
                allocation.amounts(request).for_each(|(node, amount)| outlook.expect_back(node, amount));
            }
        }
        Some(allocation)
    }
}

impl Guard for Reservation {
    fn longest_limit(&self, tasks: u32) -> Duration {
        if self.by_node.is_none() && u64::from(tasks) > self.spare { self.window } else { Duration::FOREVER }
    }

    fn longest_limit_after_refusing(&self, job: &Ticket) -> Duration {
        self.window.min(job.limit - Duration::MILLISECOND)
    }

    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        // With nothing to spare, only leftovers can take a job that outlasts the reservation.
        if (job.limit <= self.window || self.spare > 0)
            && let Some(allocation) = self.book(view, job, view.place(job)?)
        {
            return Some(allocation);
        }
        let leftovers = self.by_node.as_mut()?.leftovers(view, view.shape(&self.job));
        let offers =
            leftovers.iter().map(|(node, usable)| Offer::part(view.nodes, *node, usable, view.shape(job)));
        let allocation = view.place_on(job, offers)?;
        self.book(view, job, allocation)
    }
}

impl NodeOutlook {
    fn expect_back(&mut self, node: NodeId, amount: Resources) {
        let returning = self.returning.entry(node).or_default();
        *returning = *returning + amount;
    }

    fn free_then(&self, view: &View, node: NodeId) -> Resources {
        view.nodes.kind_of(node).free + self.returning.get(&node).copied().unwrap_or_default()
    }

    /// How many tasks of `blocked` the node would lose if `amount` of it stayed in use.
    fn worth(&self, view: &View, blocked: &Shape, node: NodeId, amount: Resources) -> u64 {
        let (kind, free) = (view.nodes.kind_of(node), self.free_then(view, node));
        (view.nodes.room_on(kind, &free, blocked) - view.nodes.room_on(kind, &(free - amount), blocked))
            .into()
    }

    /// Counts on the end of `placed`, and returns how many more tasks of `blocked` then fit.
    fn count_on(&mut self, view: &View, blocked: &Shape, placed: &Placed) -> u64 {
        let gain = |(node, amount)| {
            self.expect_back(node, amount);
            self.worth(view, blocked, node, amount)
        };
        placed.allocation.amounts(&view.pool.shapes[placed.shape].request).map(gain).sum()
    }

    fn room_lost(&self, view: &View, blocked: &Shape, allocation: &Allocation, request: &Resources) -> u64 {
        allocation.amounts(request).map(|(node, amount)| self.worth(view, blocked, node, amount)).sum()
    }

    fn leftovers(&mut self, view: &View, blocked: &Shape) -> &[(NodeId, Resources)] {
        let leftovers = self.leftovers.take().unwrap_or_else(|| {
            // A node without a free core is of no use to almost any task, and most nodes are such.
            let has_cores = |free: &Resources| free[Slot::CPU] > 0;
            let kinds = view.nodes.kinds_in_pool_of(blocked).filter(|(kind, _)| has_cores(&kind.free));
            let nodes = kinds.flat_map(|(kind, members)| members.nodes().map(move |node| (kind, node)));
            let leftovers = nodes.map(|(kind, node)| {
                let free_then = self.free_then(view, node);
                let reserved = blocked.request.times(view.nodes.room_on(kind, &free_then, blocked));
                (node, kind.free.min(&(free_then - reserved)))
            });
            leftovers.filter(|(_, usable)| has_cores(usable)).collect()
        });
        self.leftovers.insert(leftovers)
    }
}
