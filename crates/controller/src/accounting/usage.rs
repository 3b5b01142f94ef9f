//! What each association and QoS has used: in all for its budgets, and with old use fading for its
//! fair share.

use std::collections::BTreeSet;
use std::f64::consts::LN_2;

use ebbtide_core::{QueueId, Resources, Slot};
use ebbtide_energy::Duration;
use ebbtide_protocol::messages::limit::Measure;
use ebbtide_protocol::messages::{Amounts, QueueView, Status, Usage};
use rustc_hash::FxHashMap;

use super::bounds::{Bound, Subject};
use crate::Controller;
use crate::store::Shelf;

/// The measures that are summed over time.
const MEASURES: usize = Measure::Nodes as usize + 1;

fn add_usage(usage: &mut Usage, used: [f64; MEASURES], now: i64, half_life: Duration) {
    usage.decayed = (0..MEASURES)
        .map(|measure| decayed_to(usage, measure, now, half_life) + used[measure])
        .collect();
    usage.spent = (0..MEASURES)
        .map(|measure| usage.spent.get(measure).unwrap_or(&0.0) + used[measure])
        .collect();
    usage.decayed_at = now;
}

fn decayed_to(usage: &Usage, measure: usize, now: i64, half_life: Duration) -> f64 {
    let half_lives = (now - usage.decayed_at).max(0) as f64 / half_life.milliseconds() as f64;
    usage
        .decayed
        .get(measure)
        .map_or(0.0, |used| used * (-half_lives).exp2())
}

impl Controller {
    /// Charges a run that has ended.
    pub(crate) fn charge(&mut self, id: u64) {
        let spec = self.jobs.spec(id);
        let used = self.used(&self.jobs[id].status);
        let directory = &self.site.directory;
        if !directory.is_in_use() || used[0] == 0.0 {
            return;
        }
        let payers = directory.payers(&spec.account, &spec.user).map(Subject::of);
        for key in payers
            .chain(directory.qos(&spec.qos).map(|qos| Subject::qos(&qos.name)))
            .map(|subject| subject.key())
        {
            let usage = self.books.usage.entry(key.clone()).or_default();
            add_usage(
                usage,
                used,
                self.now.milliseconds(),
                self.site.file.operation.usage_half_life,
            );
            self.store.put(Shelf::Usage, &key, usage);
        }
        directory
            .bounds(&spec)
            .into_iter()
            .filter(|bound| bound.limit.is_timed)
            .for_each(|bound| _ = self.allowance(bound));
    }

    /// What is left of the bound for the jobs that run.
    pub(super) fn left_of(&self, bound: &Bound) -> u64 {
        let usage = if bound.limit.is_timed {
            self.books.usage.get(&bound.subject.key())
        } else {
            None
        };
        let seconds = usage
            .and_then(|usage| usage.spent.get(bound.limit.measure as usize))
            .unwrap_or(&0.0);
        bound
            .size()
            .saturating_sub((seconds * 1000.0 * bound.unit() as f64) as u64)
    }

    fn used(&self, run: &Status) -> [f64; MEASURES] {
        let Amounts {
            cpus,
            memory,
            gpus,
            nodes,
            ..
        } = self.jobs.spec(run.id).held_by(run);
        let seconds = run.elapsed(self.now.milliseconds()) as f64 / 1000.0;
        [
            1.0,
            cpus as f64,
            (memory >> 20) as f64,
            gpus as f64 / 1000.0,
            nodes as f64,
        ]
        .map(|amount| amount * seconds)
    }

    /// By the position of a user's association, with the jobs that are still running.
    fn recent_usage(&self) -> FxHashMap<usize, [f64; MEASURES]> {
        let directory = &self.site.directory;
        let now = self.now.milliseconds();
        let half_life = self.site.file.operation.usage_half_life;
        let stored = directory
            .accounting
            .associations
            .iter()
            .enumerate()
            .filter(|(_, own)| !own.user.is_empty())
            .filter_map(|(position, own)| {
                let usage = self.books.usage.get(&Subject::of(own).key())?;
                Some((
                    position,
                    std::array::from_fn(|measure| decayed_to(usage, measure, now, half_life)),
                ))
            });
        let mut recent: FxHashMap<usize, [f64; MEASURES]> = stored.collect();
        for &id in self
            .nodes
            .iter()
            .flat_map(|node| &node.jobs)
            .collect::<BTreeSet<_>>()
        {
            let spec = self.jobs.spec(id);
            let sums = recent
                .entry(directory.payer(&spec.account, &spec.user))
                .or_default();
            sums.iter_mut()
                .zip(self.used(&self.jobs[id].status))
                .for_each(|(sum, used)| *sum += used);
        }
        recent
    }

    /// Tells the core, which weighs it against the shares.
    pub(crate) fn report_usage(&mut self) {
        if !self.site.has_accounts_for_queues() {
            return;
        }
        // What one core comes to if it is held for ever.
        let span = self.site.file.operation.usage_half_life.as_seconds() / LN_2;
        let capacity = self.site.cluster.capacity();
        let mut leaves = Vec::new();
        for (position, used) in self.recent_usage() {
            for (slot, measure) in [(Slot::CPU, Measure::Cpus), (Slot::GPU, Measure::Gpus)] {
                let units = (capacity[slot] / Resources::WHOLE).max(1) as f64;
                leaves.push((
                    QueueId(position as u32),
                    slot,
                    used[measure as usize] / units / span,
                ));
            }
        }
        leaves.sort_by_key(|&(queue, slot, _)| (queue, slot));
        self.scheduler.set_past_usage(self.now, &leaves);
    }

    /// The core's queues, in its order.
    pub(crate) fn queue_views(&self) -> Vec<QueueView> {
        let queues = &self.site.cluster.sharing.queues;
        let associations = &self.site.directory.accounting.associations;
        let amounts = |all: Resources| {
            Some(Amounts {
                cpus: all[Slot::CPU] / Resources::WHOLE,
                gpus: all[Slot::GPU],
                ..Amounts::default()
            })
        };
        let standings = self
            .scheduler
            .queues()
            .into_iter()
            .zip(self.scheduler.fair_shares());
        let view = |(position, (queue, (state, fair_share))): (
            usize,
            (
                &ebbtide_core::Queue,
                (ebbtide_core::QueueState, ebbtide_core::FairShare),
            ),
        )| {
            let own = if self.site.has_accounts_for_queues() {
                associations.get(position)
            } else {
                None
            };
            QueueView {
                account: own.map_or(&queue.name, |own| &own.account).clone(),
                user: own.map(|own| own.user.clone()).unwrap_or_default(),
                parent: queue.parent.map(|parent| parent.0),
                weight: queue.weight[Slot::CPU] as f64 / Resources::WHOLE as f64,
                share: fair_share.share,
                usage: fair_share.usage,
                effective_usage: fair_share.effective_usage,
                factor: fair_share.factor,
                cpu_seconds: 0.0,
                held: amounts(state.allocated),
                wanted: amounts(state.demand),
                fair_share: amounts(state.fair_share),
            }
        };
        let mut views: Vec<QueueView> =
            queues.iter().zip(standings).enumerate().map(view).collect();
        if self.site.has_accounts_for_queues() {
            for (position, used) in self.recent_usage().into_iter() {
                for queue in std::iter::successors(Some(position), |&queue| {
                    Some(queues[queue].parent?.0 as usize)
                }) {
                    views[queue].cpu_seconds += used[Measure::Cpus as usize];
                }
            }
        }
        views
    }
}
