//! Limits on counted things that jobs hold beside their nodes, such as licences.
//!
//! A job that a limit stops is passed over, and keeps no room from others.

use std::mem;

use super::interner::Interner;
use crate::{JobPolicy, LimitId};

/// The number of the default policy, which most jobs have.
pub(crate) const NO_POLICY: u32 = 0;

#[derive(Debug)]
pub(crate) struct Limits {
    pub(crate) policies: Interner<JobPolicy>,
    /// By id. One that is not here has no bound.
    counts: Vec<Count>,
}

#[derive(Clone, Copy, Debug)]
struct Count {
    size: u64,
    in_use: u128,
}

const UNBOUNDED: Count = Count {
    size: u64::MAX,
    in_use: 0,
};

impl Limits {
    pub(super) fn new() -> Limits {
        let mut policies = Interner::default();
        policies.acquire(JobPolicy::default());
        Limits {
            policies,
            counts: Vec::new(),
        }
    }

    pub(super) fn acquire(&mut self, policy: Option<&JobPolicy>) -> u32 {
        match policy {
            Some(policy) if *policy != self.policies[NO_POLICY] => {
                self.policies.acquire(policy.clone()).0
            }
            _ => NO_POLICY,
        }
    }

    pub(super) fn release(&mut self, policy: u32) {
        if policy != NO_POLICY {
            self.policies.release(policy);
        }
    }

    /// Whether some job has a policy.
    pub(crate) fn matter(&self) -> bool {
        self.policies.len() > 1
    }

    /// The first limit that has too little left for a job with this policy.
    pub(super) fn reached_by(&self, policy: u32) -> Option<LimitId> {
        let is_reached = |&&(id, amount): &&(LimitId, u64)| {
            let count = self.count(id);
            count.in_use + u128::from(amount) > count.size.into()
        };
        let draws = &self.policies[policy].draws;
        draws.iter().find(is_reached).map(|&(id, _)| id)
    }

    /// A job with this policy has got a place.
    pub(super) fn take(&mut self, policy: u32) {
        for &(id, amount) in &self.policies[policy].draws {
            count_mut(&mut self.counts, id).in_use += u128::from(amount);
        }
    }

    /// A job with this policy has lost its place. Returns whether that frees anything.
    pub(super) fn give_back(&mut self, policy: u32) -> bool {
        let draws = &self.policies[policy].draws;
        for &(id, amount) in draws {
            count_mut(&mut self.counts, id).in_use -= u128::from(amount);
        }
        !draws.is_empty()
    }

    /// Returns whether the size has changed.
    pub(super) fn resize(&mut self, id: LimitId, size: u64) -> bool {
        mem::replace(&mut count_mut(&mut self.counts, id).size, size) != size
    }

    pub(crate) fn sizes(&self) -> impl Iterator<Item = (LimitId, u64)> {
        let sizes = self.counts.iter().map(|count| count.size);
        (0..).map(LimitId).zip(sizes)
    }

    pub(crate) fn in_use(&self, id: LimitId) -> u64 {
        self.count(id).in_use.try_into().unwrap_or(u64::MAX)
    }

    /// Whether the counts are those of placed jobs with these policies.
    pub(super) fn agree_with(&self, policies: impl Iterator<Item = u32>) -> bool {
        let mut in_use = vec![0; self.counts.len()];
        for &(id, amount) in policies.flat_map(|policy| &self.policies[policy].draws) {
            in_use[id.0 as usize] += u128::from(amount);
        }
        self.counts.iter().map(|count| count.in_use).eq(in_use)
    }

    fn count(&self, id: LimitId) -> Count {
        self.counts.get(id.0 as usize).copied().unwrap_or(UNBOUNDED)
    }
}

fn count_mut(counts: &mut Vec<Count>, id: LimitId) -> &mut Count {
    let index = id.0 as usize;
    counts.resize(counts.len().max(index + 1), UNBOUNDED);
    &mut counts[index]
}
