//! The reservations of Slurm's backfill. Each keeps every core of its nodes from later jobs.

use std::ops::Range;

use ebbtide_energy::Time;
use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::place::clearing::Clearing;
use crate::place::{Packer, Rule, Supply, View};
use crate::state::gang::{Increment, Part};
use crate::state::ticket::Ticket;
use crate::{Allocation, NodeId, NodeRange, NodeSet, Packing, Slot};

#[derive(Default)]
pub(super) struct WholeNodes {
    reservations: Vec<(FixedBitSet, Range<Time>)>,
    /// The nodes that are empty from each time on. It is worked out when first needed.
    emptied: Vec<(Time, FixedBitSet)>,
}

impl WholeNodes {
    /// A place for the job that is clear of every reservation until its limit.
    pub(super) fn place_now(&self, view: &View, job: &Ticket) -> Option<Allocation> {
        let kept = set_of(&self.kept_during(view, view.now..view.now + job.limit));
        let increment = view.pool.increment(job).into_owned().avoiding(&kept);
        let models = view.gpu_model_room(job);
        let place = view.packer().place(&increment, Supply::Present, models)?;
        // The job holds all its nodes while the slowest boots.
        let kept = self.kept_during(view, view.now..view.start_on(&place) + job.limit);
        let is_clear = kept.is_disjoint(&bits_of(view, &place.nodes()));
        (is_clear && view.can_power(job, &place)).then_some(place)
    }

    /// As [`WholeNodes::place_now`], for a job that then starts.
    pub(super) fn start(&mut self, view: &View, job: &Ticket) -> Option<Allocation> {
        self.emptied.clear();
        self.place_now(view, job)
    }

    /// Keeps the first nodes that have room for the job at the earliest time.
    pub(super) fn reserve(&mut self, view: &View, job: &Ticket) {
        let increment = view.pool.increment(job);
        let found = match &increment.parts[..] {
            [part] if increment.scopes.is_empty() && fills_its_nodes(view, part) => {
                self.first_empty_nodes(view, job, part)
            }
            _ => self.first_room(view, job, &increment),
        };
        let reservation = found.map(|(nodes, start)| (nodes, start..start + job.planned_run()));
        self.reservations.extend(reservation);
    }

    fn first_room(
        &self,
        view: &View,
        job: &Ticket,
        increment: &Increment,
    ) -> Option<(FixedBitSet, Time)> {
        let packer = Packer {
            rule: &Rule::new(Packing::InOrder),
            ..view.packer()
        };
        let mut clearing = Clearing::new(packer, increment);
        let mut running = view.pool.placed.iter().peekable();
        let mut refused = None;
        self.times_of_release(view).find_map(|start| {
            while let Some((_, placed)) = running.next_if(|((end, _), _)| *end <= start) {
                clearing.clear(packer, placed.allocation.spans());
                refused = None;
            }
            let kept = clearing
                .may_fit()
                .then(|| self.kept_during(view, start..start + job.limit))
                .filter(|kept| {
                    refused
                        .as_ref()
                        .is_none_or(|fewer| !kept.is_superset(fewer))
                })?;
            let wanted = increment.clone().avoiding(&set_of(&kept));
            refused = Some(kept);
            let place = packer.place(&wanted, Supply::Sketched(&clearing.sketch), None)?;
            Some((bits_of(view, &place.nodes()), start))
        })
    }

    /// The same for tasks that need empty nodes, which is many times faster.
    fn first_empty_nodes(
        &mut self,
        view: &View,
        job: &Ticket,
        part: &Part,
    ) -> Option<(FixedBitSet, Time)> {
        if self.emptied.is_empty() {
            self.emptied = emptied(view);
        }
        let mut suited = suited_nodes(view, part);
        suited.difference_with(&bits_of(view, &part.taken));
        let wanted = part.tasks as usize;
        self.times_of_release(view).find_map(|start| {
            let known = self.emptied.partition_point(|(time, _)| *time <= start);
            let (_, empty) = &self.emptied[known - 1];
            if empty.intersection_count(&suited) < wanted {
                return None;
            }
            let mut free = empty & &suited;
            free.difference_with(&self.kept_during(view, start..start + job.limit));
            if free.count_ones(..) < wanted {
                return None;
            }
            let last = free.ones().nth(wanted - 1)?;
            free.remove_range(last + 1..);
            Some((free, start))
        })
    }

    /// When running jobs and reservations give nodes back, in order.
    fn times_of_release(&self, view: &View) -> impl Iterator<Item = Time> {
        let deadlines = view.pool.placed.keys().map(|&(deadline, _)| deadline);
        let ends = self.reservations.iter().map(|(_, during)| during.end);
        let times = deadlines.merge(ends.sorted_unstable());
        times.map(|time| time.max(view.now)).dedup()
    }

    fn kept_during(&self, view: &View, span: Range<Time>) -> FixedBitSet {
        let mut kept = no_nodes(view);
        for (nodes, during) in &self.reservations {
            if during.start < span.end && span.start < during.end {
                kept.union_with(nodes);
            }
        }
        kept
    }
}

fn fills_its_nodes(view: &View, part: &Part) -> bool {
    let shape = &view.pool.shapes[part.shape];
    let classes = view.nodes.layout.class_ids(shape.partition).iter();
    classes
        .map(|&class| &view.nodes.layout.classes[class])
        .all(|class| shape.amounts[Slot::CPU] >= class.group.capacity[Slot::CPU])
}

/// Those in service that would take one of its tasks if they were empty.
fn suited_nodes(view: &View, part: &Part) -> FixedBitSet {
    let shape = &view.pool.shapes[part.shape];
    let mut suited = no_nodes(view);
    for &class in view.nodes.layout.class_ids(shape.partition) {
        let class = &view.nodes.layout.classes[class];
        if shape.room_on(class, &class.vacant) > 0 {
            suited.union_with(&bits_of(view, &class.nodes));
        }
    }
    if view.nodes.closed > 0 {
        for node in 0..view.nodes.count() {
            if view.nodes.class_of(node).is_closed {
                suited.remove(node as usize);
            }
        }
    }
    suited
}

fn emptied(view: &View) -> Vec<(Time, FixedBitSet)> {
    let mut empty = no_nodes(view);
    empty.insert_range(..);
    let mut steps = Vec::new();
    for (&(deadline, _), placed) in view.pool.placed.iter().rev() {
        steps.push((deadline.max(view.now), empty.clone()));
        for span in placed.allocation.spans() {
            empty.remove_range(span.nodes.indices());
        }
    }
    steps.push((view.now, empty));
    steps.reverse();
    steps
}

fn no_nodes(view: &View) -> FixedBitSet {
    FixedBitSet::with_capacity(view.nodes.count() as usize)
}

fn bits_of(view: &View, nodes: &NodeSet) -> FixedBitSet {
    let mut bits = no_nodes(view);
    for range in nodes.ranges() {
        bits.insert_range(range.indices());
    }
    bits
}

fn set_of(bits: &FixedBitSet) -> NodeSet {
    let singles = bits.ones().map(|node| NodeRange::single(node as NodeId));
    let joined = singles.coalesce(|one, next| match one.end == next.start {
        true => Ok(NodeRange {
            end: next.end,
            ..one
        }),
        false => Err((one, next)),
    });
    joined.collect()
}
