//! Counted things that jobs hold beside their nodes.
//!
//! A job that an allowance stops is passed over, and keeps no room from others.

use super::Scheduler;
use super::record::Record;
use crate::state::interner::Interner;
use crate::{AllowanceId, Terms};

/// The number of the default terms, which most jobs have.
pub(crate) const NO_TERMS: u32 = 0;

#[derive(Debug)]
pub(super) struct Allowances {
    pub(super) terms: Interner<Terms>,
    /// By id. One that is not here has no bound.
    counts: Vec<Count>,
}

#[derive(Clone, Copy, Debug)]
struct Count {
    size: u64,
    held: u128,
}

impl Allowances {
    pub(super) fn new() -> Allowances {
        let mut terms = Interner::default();
        terms.acquire(Terms::default());
        Allowances {
            terms,
            counts: Vec::new(),
        }
    }

    pub(super) fn acquire(&mut self, terms: &Terms) -> u32 {
        if *terms == self.terms[NO_TERMS] {
            NO_TERMS
        } else {
            self.terms.acquire(terms.clone()).0
        }
    }

    pub(super) fn release(&mut self, terms: u32) {
        if terms != NO_TERMS {
            self.terms.release(terms);
        }
    }

    /// Whether some job has terms.
    pub(super) fn matter(&self) -> bool {
        self.terms.len() > 1
    }

    /// The first that has too little left for the job, unless the job holds its part already.
    pub(super) fn lacking(&self, job: &Record) -> Option<AllowanceId> {
        let lacks = |&&(id, amount): &&(AllowanceId, u64)| {
            self.counts
                .get(id.0 as usize)
                .is_some_and(|count| count.held + u128::from(amount) > count.size.into())
        };
        if !job.placed.is_empty() {
            return None;
        }
        self.terms[job.terms]
            .draws
            .iter()
            .find(lacks)
            .map(|&(id, _)| id)
    }

    /// A job with these terms has got a place, or else lost it. Returns whether that frees
    /// anything.
    pub(super) fn count(&mut self, terms: u32, joins: bool) -> bool {
        let draws = &self.terms[terms].draws;
        for &(id, amount) in draws {
            let held = &mut count_of(&mut self.counts, id).held;
            *held = if joins {
                *held + u128::from(amount)
            } else {
                *held - u128::from(amount)
            };
        }
        !joins && !draws.is_empty()
    }

    /// Whether the counts are those of `jobs`.
    pub(super) fn agree_with<'a>(&self, jobs: impl Iterator<Item = &'a Record>) -> bool {
        let mut held = vec![0; self.counts.len()];
        for &(id, amount) in jobs
            .filter(|job| !job.placed.is_empty())
            .flat_map(|job| &self.terms[job.terms].draws)
        {
            held[id.0 as usize] += u128::from(amount);
        }
        self.counts.iter().map(|count| count.held).eq(held)
    }
}

fn count_of(counts: &mut Vec<Count>, id: AllowanceId) -> &mut Count {
    counts.resize(
        counts.len().max(id.0 as usize + 1),
        Count {
            size: u64::MAX,
            held: 0,
        },
    );
    &mut counts[id.0 as usize]
}

impl Scheduler {
    /// Jobs that already hold more than this run on.
    pub fn set_allowance(&mut self, id: AllowanceId, size: u64) {
        if std::mem::replace(&mut count_of(&mut self.allowances.counts, id).size, size) != size {
            self.pools.iter_mut().for_each(|pool| pool.changed = true);
        }
    }

    /// How much of it the jobs with a place hold.
    pub fn allowance_held(&self, id: AllowanceId) -> u64 {
        self.allowances
            .counts
            .get(id.0 as usize)
            .map_or(0, |count| count.held.min(u64::MAX.into()) as u64)
    }
}
