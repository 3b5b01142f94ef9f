//! EASY backfill. A job may pass the first blocked one if, with it placed, the pool still holds the
//! blocked job's tasks at the reservation time.

use ebbtide_energy::{Duration, Time};

use super::guard::Guard;
use crate::place::clearing::Clearing;
use crate::place::{Supply, View};
use crate::state::layout::Class;
use crate::state::sketch::Sketch;
use crate::state::space::Space;
use crate::state::ticket::Ticket;
use crate::{Allocation, Slot};

/// The blocked job's reservation, at the shadow time: the earliest at which it fits, going by
/// deadlines.
#[derive(Debug)]
pub(super) struct Shadow {
    job: Ticket,
    /// [`Time::NEVER`] if no end makes room for it.
    pub(super) time: Time,
    /// From this pass to `time`.
    window: Duration,
    outlook: Outlook,
    /// What is free now and of no use to the blocked job then. Worked out when first needed.
    leftovers: Option<Sketch>,
    /// False once it differs from what the next pass would work out afresh.
    reusable: bool,
}

/// What will be free at the reservation time.
#[derive(Debug)]
enum Outlook {
    /// All tasks are interchangeable, and this many more than the job has will fit.
    Spare(u64),
    /// Any nodes will do that have enough room between them.
    Nodes(Clearing),
    /// Room alone does not make the job fit, so it has been placed. This is what it leaves.
    Around(Sketch),
}

impl Shadow {
    /// The reservation for `job`, which is `kept` from an earlier pass if that one still holds.
    pub(super) fn for_job(view: &View, job: Ticket, kept: Option<Shadow>) -> Shadow {
        match kept {
            Some(kept) if kept.job == job && kept.time > view.now && kept.may_be_reused(view) => {
                Shadow {
                    window: kept.time - view.now,
                    leftovers: None,
                    ..kept
                }
            }
            _ => Shadow::new(view, job),
        }
    }

    /// When `job` will fit at the latest.
    pub(super) fn time_of(view: &View, job: Ticket, kept: Option<&Shadow>) -> Time {
        let kept = kept.filter(|kept| kept.job == job && kept.may_be_reused(view));
        kept.map_or_else(|| Shadow::new(view, job).time, |kept| kept.time)
    }

    fn new(view: &View, job: Ticket) -> Shadow {
        let (time, outlook) = if counts_suffice(view, &job) {
            by_count(view, &job)
        } else {
            by_node(view, &job)
        };
        Shadow {
            job,
            time,
            window: time - view.now,
            outlook,
            leftovers: None,
            reusable: time != Time::NEVER,
        }
    }

    fn may_be_reused(&self, view: &View) -> bool {
        self.reusable
            && matches!(self.outlook, Outlook::Spare(_)) == counts_suffice(view, &self.job)
    }

    /// Whether it is what would be worked out afresh, or will not be used again anyway.
    pub(super) fn is_sound(&self, view: &View) -> bool {
        let mut view = *view;
        view.now = self.time - self.window;
        if !self.may_be_reused(&view) {
            return true;
        }
        let fresh = Shadow::new(&view, self.job);
        match (&self.outlook, &fresh.outlook) {
            (Outlook::Spare(kept), Outlook::Spare(spare)) => {
                (self.time, kept) == (fresh.time, spare)
            }
            (Outlook::Nodes(kept), Outlook::Nodes(clearing)) => {
                let same = |node| {
                    kept.sketch.space(view.nodes, node) == clearing.sketch.space(view.nodes, node)
                };
                (self.time, kept.room()) == (fresh.time, clearing.room())
                    && (0..view.nodes.count()).all(same)
            }
            // It may have been placed elsewhere, which is as good.
            _ => true,
        }
    }

    /// Books `allocation` unless it would delay the blocked job.
    fn book(&mut self, view: &View, job: &Ticket, allocation: Allocation) -> Option<Allocation> {
        let start = view.start_on(&allocation);
        let spans = allocation.spans();
        let outlasts = start + job.limit > self.time;
        match &mut self.outlook {
            Outlook::Spare(spare) if outlasts => {
                *spare = spare.checked_sub(allocation.task_count().into())?
            }
            Outlook::Spare(_) => {}
            Outlook::Nodes(clearing) if outlasts => {
                clearing.occupy(view.packer(), spans);
                if !clearing.may_fit() {
                    clearing.clear(view.packer(), spans);
                    return None;
                }
            }
            Outlook::Around(sketch) if outlasts => {
                if !sketch.take(view.nodes, &view.pool.shapes, spans) {
                    return None;
                }
            }
            Outlook::Nodes(Clearing { sketch, .. }) | Outlook::Around(sketch) => {
                spans
                    .iter()
                    .flat_map(|span| span.nodes.nodes())
                    .for_each(|node| _ = sketch.detach(view.nodes, node));
            }
        }
        // A job without a limit outlasts every reservation, even one that is after its deadline. An
        // elastic job's deadline comes from its first start, and a declared one from its place.
        self.reusable &= job.is_essential()
            && job.affinity.is_none()
            && (!outlasts || start + job.planned_run() > self.time);
        self.leftovers = None;
        Some(allocation)
    }

    fn leftovers(&mut self, view: &View) -> Option<&Sketch> {
        let (then, blocked) = match &self.outlook {
            Outlook::Spare(_) => return None,
            Outlook::Nodes(clearing) => (
                &clearing.sketch,
                Some(view.pool.increment(&self.job).parts[0].clone()),
            ),
            Outlook::Around(sketch) => (sketch, None),
        };
        let kinds = view
            .nodes
            .kinds_in_pool_of(view.pool.shapes[self.job.shape].partition);
        // A node whose cores are all taken is of no use to almost any task, and most nodes are
        // such.
        let nodes = kinds
            .filter(|(kind, _)| has_cores(view.nodes.class(kind), &kind.space))
            .flat_map(|(_, members)| members.nodes());
        let leftovers = nodes.map(|node| {
            let mut usable = then.space(view.nodes, node).into_owned();
            blocked
                .iter()
                .for_each(|part| view.packer().fill_node(part, node, &mut usable));
            usable.narrow_to(&view.nodes.space_of(node));
            (node, usable)
        });
        let leftovers =
            leftovers.filter(|(node, usable)| has_cores(view.nodes.class_of(*node), usable));
        Some(self.leftovers.get_or_insert_with(|| leftovers.collect()))
    }
}

impl Guard for Shadow {
    fn longest_limit(&self, tasks: u32) -> Duration {
        match self.outlook {
            Outlook::Spare(spare) if u64::from(tasks) > spare => self.window,
            _ => Duration::FOREVER,
        }
    }

    fn longest_limit_after_refusing(&self, job: &Ticket) -> Duration {
        self.window.min(job.limit - Duration::MILLISECOND)
    }

    fn may_admit(&mut self, view: &View, job: &Ticket) -> bool {
        let Outlook::Nodes(clearing) = &self.outlook else {
            return true;
        };
        let spare = clearing.room() - u64::from(self.job.tasks);
        let shape = &view.pool.shapes[job.shape];
        let shares_gpus = view.nodes.has_shared_gpus()
            || shape.devices > 0
            || view.pool.shapes[self.job.shape].devices > 0;
        // Each node on which it takes more than the leftovers costs the blocked job a task.
        let fewest_nodes = if shape.distinct_nodes { job.tasks } else { 1 };
        if job.limit <= self.window
            || spare >= fewest_nodes.into()
            || shares_gpus
            || shape.amounts[Slot::CPU] == 0
        {
            return true;
        }
        let leftovers = self.leftovers(view).into_iter().flat_map(Sketch::iter);
        let rooms = leftovers
            .map(|(node, space)| u64::from(shape.room_on(view.nodes.class_of(node), space)));
        spare + rooms.sum::<u64>() >= job.tasks.into()
    }

    fn admit(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        // With nothing to spare, only leftovers can take a job that outlasts the reservation.
        let is_tight = matches!(&self.outlook, Outlook::Nodes(clearing) if clearing.room() == self.job.tasks.into());
        if (job.limit <= self.window || !is_tight)
            && let Some(allocation) = self.book(view, job, view.place(job, Supply::Present)?)
        {
            return Some(allocation);
        }
        let allocation = view.place(job, Supply::Only(self.leftovers(view)?))?;
        self.book(view, job, allocation)
    }
}

fn counts_suffice(view: &View, job: &Ticket) -> bool {
    job.is_plain()
        && (view.room_is_a_count(job) || view.takes_whole_nodes(job))
        && !has_services(view)
}

/// Whether some jobs may be said never to end.
fn has_services(view: &View) -> bool {
    view.tree()
        .is_some_and(|tree| tree.rules.keep_room_after.is_some())
}

fn by_count(view: &View, job: &Ticket) -> (Time, Outlook) {
    let mut time = view.now;
    let mut room = view.room_for(job);
    for (&(deadline, _), placed) in &view.pool.placed {
        // Every job that is due at the reservation time adds to the spare.
        if room >= job.tasks.into() && deadline > time {
            break;
        }
        time = time.max(deadline);
        room += u64::from(placed.tasks);
    }
    room.checked_sub(job.tasks.into())
        .map_or((Time::NEVER, Outlook::Spare(0)), |spare| {
            (time, Outlook::Spare(spare))
        })
}

fn by_node(view: &View, job: &Ticket) -> (Time, Outlook) {
    let packer = view.packer();
    let increment = view.pool.increment(job);
    let mut clearing = Clearing::new(packer, &increment);
    let mut time = view.now;
    let has_services = has_services(view);
    let will_end = |id| !has_services || !view.state.policy_of(&view.state.jobs()[id]).never_ends;
    let mut ends = view
        .pool
        .placed
        .iter()
        .filter(|((_, id), _)| will_end(id))
        .peekable();
    loop {
        while let Some((_, placed)) = ends.next_if(|((deadline, _), _)| *deadline <= time) {
            clearing.clear(packer, placed.allocation.spans());
        }
        if clearing.may_fit() && job.is_plain() {
            return (time, Outlook::Nodes(clearing));
        }
        let place = clearing
            .may_fit()
            .then(|| packer.place(&increment, Supply::Sketched(&clearing.sketch), None));
        if let Some(allocation) = place.flatten() {
            clearing.occupy(packer, allocation.spans());
            return (time, Outlook::Around(clearing.sketch));
        }
        match ends.peek() {
            Some(((deadline, _), _)) => time = *deadline,
            None => return (Time::NEVER, Outlook::Around(Sketch::default())),
        }
    }
}

fn has_cores(class: &Class, space: &Space) -> bool {
    space.free[Slot::CPU] > 0 || class.group.capacity[Slot::CPU] == 0
}
