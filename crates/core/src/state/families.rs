//! A further index of a backlog with many shapes, which mostly differ only in memory.
//!
//! If a job is refused, so is one that is like it but for more memory. One refusal therefore answers
//! for most of a family, and backfill need not ask about each shape.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use ebbtide_energy::Duration;
use rustc_hash::FxHashMap;

use super::lane::LaneKey;
use super::shape::{Shape, Shapes};
use super::ticket::{Rank, Ticket};
use crate::Slot;

/// If no more than this many of a family pass, they are found by memory and not by rank.
const FEW: usize = 8;

/// No family is empty.
#[derive(Debug, Default)]
pub(crate) struct Families(FxHashMap<Likeness, Family>);

/// Its shape has no memory.
type Likeness = (Shape, LaneKey, Duration);

/// The queued jobs that are alike in all but memory.
#[derive(Debug, Default)]
pub(crate) struct Family {
    by_rank: BTreeMap<Rank, (u64, Ticket)>,
    by_memory: BTreeSet<(u64, Rank)>,
}

impl Families {
    pub(super) fn of<'a>(jobs: impl Iterator<Item = &'a Ticket>, shapes: &Shapes) -> Families {
        let mut families = Families::default();
        for job in jobs {
            families.insert(*job, shapes);
        }
        families
    }

    pub(super) fn insert(&mut self, job: Ticket, shapes: &Shapes) {
        let (likeness, memory) = describe(&job, shapes);
        let family = self.0.entry(likeness).or_default();
        family.by_rank.insert(job.rank, (memory, job));
        family.by_memory.insert((memory, job.rank));
    }

    pub(super) fn remove(&mut self, job: &Ticket, shapes: &Shapes) {
        let (likeness, memory) = describe(job, shapes);
        let family = self
            .0
            .get_mut(&likeness)
            .expect("a queued job has a family");
        family.by_rank.remove(&job.rank);
        family.by_memory.remove(&(memory, job.rank));
        if family.by_rank.is_empty() {
            self.0.remove(&likeness);
        }
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Family> {
        self.0.values()
    }

    /// The one that `job` is in, or was in if others still are.
    pub(crate) fn of_job(&self, job: &Ticket, shapes: &Shapes) -> Option<&Family> {
        self.0.get(&describe(job, shapes).0)
    }
}

impl Family {
    /// In order.
    pub(super) fn jobs(&self) -> impl Iterator<Item = &Ticket> {
        self.by_rank.values().map(|(_, job)| job)
    }

    /// The job that asks for the least memory.
    pub(crate) fn leanest(&self) -> Option<&Ticket> {
        let (_, rank) = self.by_memory.first()?;
        Some(&self.by_rank[rank].1)
    }

    /// The first job that `passes`, of those ranked after `after`. With any job, all that ask for
    /// less memory must pass.
    pub(crate) fn next(
        &self,
        after: Option<Rank>,
        mut passes: impl FnMut(&Ticket) -> bool,
    ) -> Option<Ticket> {
        self.leanest().filter(|job| passes(job))?;
        let job = |(_, rank): &(u64, Rank)| &self.by_rank[rank].1;
        if !self
            .by_memory
            .iter()
            .nth(FEW)
            .map(job)
            .is_some_and(&mut passes)
        {
            let lean = self.by_memory.iter().take(FEW).map(job);
            let passing = lean.take_while(|job| passes(job));
            return passing.filter(|job| Some(job.rank) > after).min().copied();
        }
        let mut too_much = None;
        let later = (after.map_or(Unbounded, Excluded), Unbounded);
        for (_, &(memory, job)) in self.by_rank.range(later) {
            if too_much.is_none_or(|too_much| memory < too_much) {
                if passes(&job) {
                    return Some(job);
                }
                too_much = Some(memory);
            }
        }
        None
    }
}

fn describe(job: &Ticket, shapes: &Shapes) -> (Likeness, u64) {
    let mut shape = shapes[job.shape].clone();
    let memory = std::mem::take(&mut shape.amounts[Slot::MEMORY]);
    ((shape, LaneKey::of(job), job.limit), memory)
}
