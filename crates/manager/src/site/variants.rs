//! The ways in which a job would rather start than wait.

use ebbtide_core::Scheduler;
use ebbtide_energy::Duration;
use itertools::{Itertools, iproduct};

use super::Site;
use crate::model::Spec;

/// A wider range of nodes is tried in even steps.
const NODE_COUNTS: u32 = 32;
/// The steps from its limit down to `--time-min`.
const SHORTER_LIMITS: u32 = 4;
const MOST_VARIANTS: usize = 128;

impl Site {
    /// Those that could run, best first. Its whole time matters most, then the features that it
    /// prefers, then the order of its partitions, and then the number of its nodes.
    pub(crate) fn variants(&self, spec: &Spec, scheduler: &Scheduler) -> Vec<Spec> {
        let partitions = [&spec.partition].into_iter().chain(&spec.other_partitions);
        let preferences = spec.shape.preference.iter().map(Some).chain([None]);
        let choices = iproduct!(
            self.limits_of(spec),
            preferences,
            partitions,
            self.node_counts(spec)
        );
        let variant = |(limit, preference, partition, nodes): (_, Option<&String>, &String, _)| {
            let mut own = Spec {
                limit,
                partition: partition.clone(),
                ..spec.clone()
            };
            own.shape.nodes = nodes;
            own.shape.constraint = preference.cloned().or(own.shape.constraint);
            self.lay_out(&mut own, scheduler).ok()?;
            let request = self.request(&own, self.limit_of(&own));
            let checked = self
                .accounts
                .check(request, 0, [].into_iter(), Some(own.owner()));
            let is_allowed = checked.is_ok() && self.accounts.restriction(request).is_none();
            is_allowed.then_some(own)
        };
        choices.filter_map(variant).take(MOST_VARIANTS).collect()
    }

    fn limits_of(&self, spec: &Spec) -> Vec<Option<Duration>> {
        let Some(least) = spec.least_limit else {
            return vec![spec.limit];
        };
        let spare = self
            .limit_of(spec)
            .map_or(Duration::ZERO, |whole| whole - least);
        let shorter = (0..SHORTER_LIMITS).rev().map(|step| {
            let more = spare.scaled(f64::from(step) / f64::from(SHORTER_LIMITS));
            Some(least + Duration::MINUTE * (more.seconds() / 60))
        });
        [spec.limit].into_iter().chain(shorter).dedup().collect()
    }

    fn node_counts(&self, spec: &Spec) -> Vec<u32> {
        let shape = &spec.shape;
        let fewest = shape.nodes;
        let most = shape.most_nodes.min(self.node_ids().end).max(fewest);
        let steps = (most - fewest).clamp(1, NODE_COUNTS - 1);
        let count = |step| fewest + (most - fewest) * step / steps;
        let mut counts = (0..=steps).map(count).dedup().collect_vec();
        if !shape.takes_fewest {
            counts.reverse();
        }
        counts
    }
}
