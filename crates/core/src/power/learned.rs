//! A learned power policy, which says each hour how many nodes jobs may use.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use ebbtide_energy::{Duration, HISTORY, Interval, Price, Time};

use super::switch::{Occupancy, Switch};
use crate::JobId;
use crate::state::State;
use crate::state::record::Record;

/// Decides how many nodes jobs may use, each hour and when a node comes into service. The scheduler
/// overrules it and gives back every node while no price is known, and while any job has waited
/// past its maximum delay.
pub trait PowerAdvisor: Debug + Send + Sync {
    /// `prices` are those that have been published, from a week ago on.
    fn advise(&self, now: Time, prices: &[Interval<Price>], occupancy: &Occupancy) -> Switch;

    /// False for one that knows what electricity costs without the market's prices.
    fn follows_market(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(super) struct LearnedPolicy {
    advisor: Arc<dyn PowerAdvisor>,
    max_delay: Duration,
    pub(super) prices: Vec<Interval<Price>>,
    /// Jobs by the end of their patience. One that has got its place stays until it is the first.
    dues: BTreeSet<(Time, JobId)>,
    next_review: Time,
    pub(super) wake_up: Time,
}

impl LearnedPolicy {
    pub(super) fn new(
        advisor: Arc<dyn PowerAdvisor>,
        max_delay: Duration,
        now: Time,
    ) -> LearnedPolicy {
        LearnedPolicy {
            advisor,
            max_delay,
            prices: Vec::new(),
            dues: BTreeSet::new(),
            next_review: now,
            wake_up: now,
        }
    }

    pub(super) fn on_prices(&mut self, prices: &[Interval<Price>]) {
        let known = self.prices.last().map(|last| last.end);
        self.prices.extend(
            prices
                .iter()
                .filter(|interval| known.is_none_or(|known| interval.start >= known)),
        );
    }

    /// For a node that joins, which would otherwise idle for up to an hour, or for other prices.
    pub(super) fn review_at(&mut self, now: Time) {
        self.next_review = now;
        self.wake_up = now;
    }

    pub(super) fn on_submit(&mut self, record: &Record) {
        let delay = record.max_delay.unwrap_or(self.max_delay);
        self.dues.insert((record.submitted + delay, record.id));
    }

    pub(super) fn review(&mut self, state: &State) -> Switch {
        let now = state.now();
        let waits = |id| state.find(id).is_ok_and(|record| record.placed.is_empty());
        while self.dues.first().is_some_and(|&(_, id)| !waits(id)) {
            self.dues.pop_first();
        }
        let due = self.dues.first().map_or(Time::NEVER, |&(due, _)| due);
        let is_review = now >= self.next_review;
        if is_review {
            self.next_review = now.floor(Duration::HOUR) + Duration::HOUR;
            self.prices.retain(|interval| interval.end > now - HISTORY);
        }
        self.wake_up = self.next_review;
        if due <= now {
            return Switch::On(u32::MAX);
        }
        self.wake_up = self.wake_up.min(due);
        if !is_review {
            return Switch::Stay;
        }
        let is_present = |interval: &Interval<Price>| (interval.start..interval.end).contains(&now);
        if self.advisor.follows_market() && !self.prices.iter().any(is_present) {
            return Switch::On(u32::MAX);
        }
        let mut occupancy = Occupancy::default();
        occupancy.describe(state);
        self.advisor.advise(now, &self.prices, &occupancy)
    }
}
