//! Tries one place for the claimant on the nodes themselves, and keeps it if the evictions are
//! fair.

use rustc_hash::FxHashMap;

use super::claimant::Search;
use super::victims::Unit;
use crate::place::Supply;
use crate::state::marks::Marks;
use crate::state::queues::{Claim, Holdings};
use crate::state::record::Record;
use crate::state::transaction::Transaction;
use crate::{Allocation, Eviction, JobId, Resources, Span, Ties};

/// What a trial has done to the nodes.
pub(super) struct Outcome {
    pub(super) allocation: Allocation,
    pub(super) victims: Vec<Victim>,
}

pub(super) struct Victim {
    pub(super) job: JobId,
    pub(super) lost: Vec<Span>,
    pub(super) gained: Allocation,
    /// Whether the claimant's ties rest on its going, and not only on the room.
    pub(super) must_go: bool,
    /// What the last of its drawn units counts as.
    last_unit: Resources,
}

impl Victim {
    /// Whether it has lost more tasks than it has been given places for.
    pub(super) fn has_shrunk(&self) -> bool {
        self.lost.iter().map(Span::task_count).sum::<u32>() > self.gained.task_count()
    }
}

pub(super) struct Trial<'a> {
    search: &'a Search<'a>,
    transaction: Transaction<'a>,
    /// With what the claimant's place really counts as.
    claim: Claim,
    /// Those of its tasks that have required ties.
    tied: Vec<(Span, &'a Ties)>,
    /// Whether a cap stops the claimant until victims have gone, wherever they are.
    is_capped: bool,
    /// With the victims' changes so far, and without the claimant.
    holdings: Holdings,
}

impl<'a> Trial<'a> {
    /// `allocation` is free once all of `drawn` have gone. An error has the jobs that must be
    /// spared.
    pub(super) fn run(
        search: &'a Search<'a>,
        transaction: Transaction<'a>,
        allocation: Allocation,
        drawn: &[Unit],
    ) -> Result<Outcome, Vec<JobId>> {
        let tree = search.tree;
        let shapes = &search.pool.shapes;
        let charge = transaction.nodes().charge(shapes, allocation.spans());
        let claim = Claim {
            charge,
            ..search.pool.claim(&search.claimant)
        };
        let is_capped = tree.breach(&tree.holdings, &claim).is_some();
        let ties = |span: &Span| Some((*span, shapes[span.shape].binding_ties()?));
        let mut trial = Trial {
            search,
            transaction,
            tied: allocation.spans().iter().filter_map(ties).collect(),
            claim,
            is_capped,
            holdings: tree.holdings.clone(),
        };

        let mut victims = trial.in_the_way(&allocation, drawn);
        victims
            .iter()
            .for_each(|victim| trial.release(victim.job, &victim.lost));
        trial
            .transaction
            .claim(shapes, allocation.spans())
            .expect("the place was found with these tasks gone");
        // The last to be drawn is the most deserving.
        victims
            .iter_mut()
            .rev()
            .for_each(|victim| trial.put_back(victim));
        victims.retain(|victim| !victim.lost.is_empty());
        for victim in &mut victims {
            victim.must_go = trial.concerns_ties(&victim.lost);
        }
        victims
            .iter_mut()
            .rev()
            .for_each(|victim| trial.move_or_evict(victim));

        let offenders = trial.offenders(&victims);
        let nodes = trial.transaction.nodes();
        let length =
            nodes.boot_wait(allocation.spans()).unwrap_or_default() + search.claimant.limit;
        let overdraws = search
            .limiter
            .is_some_and(|limiter| !limiter.bears(nodes, search.now, length));
        if !offenders.is_empty() || overdraws || tree.breach(&trial.holdings, &claim).is_some() {
            return Err(offenders);
        }
        trial.transaction.commit();
        Ok(Outcome {
            allocation,
            victims,
        })
    }

    /// The jobs with a unit that the claimant's nodes or ties concern, each with all its drawn tasks, in the order
    /// drawn.
    fn in_the_way(&self, allocation: &Allocation, drawn: &[Unit]) -> Vec<Victim> {
        let nodes = allocation.nodes();
        let mut positions = FxHashMap::default();
        let mut victims = Vec::new();
        for unit in drawn.iter().filter(|unit| {
            self.is_capped
                || unit.spans.iter().any(|span| nodes.meets(span.nodes))
                || self.concerns_ties(&unit.spans)
        }) {
            positions.entry(unit.job).or_insert_with(|| {
                victims.push(Victim {
                    job: unit.job,
                    lost: Vec::new(),
                    gained: Allocation::default(),
                    must_go: false,
                    last_unit: unit.claim.charge,
                });
                victims.len() - 1
            });
        }
        for unit in drawn {
            if let Some(&position) = positions.get(&unit.job) {
                victims[position].lost.extend(&unit.spans);
                victims[position].last_unit = unit.claim.charge;
            }
        }
        victims
    }

    /// Returns to their places those of the victim's tasks that the claimant has not displaced.
    fn put_back(&mut self, victim: &mut Victim) {
        if self.take(victim.job, &victim.lost) {
            return victim.lost.clear();
        }
        let spans = std::mem::take(&mut victim.lost);
        for span in spans.into_iter().rev().flat_map(Span::by_node) {
            let one = [Span { tasks: 1, ..span }];
            let kept = if self.take(victim.job, &[span]) {
                span.tasks
            } else {
                (1..span.tasks)
                    .take_while(|_| self.take(victim.job, &one))
                    .count() as u32
            };
            if kept < span.tasks {
                victim.lost.push(Span {
                    tasks: span.tasks - kept,
                    ..span
                });
            }
        }
    }

    /// Finds other places for the lost tasks. A job or a subgroup that is left below its minimum loses
    /// the rest too.
    fn move_or_evict(&mut self, victim: &mut Victim) {
        let Search { pool, tree, .. } = self.search;
        let record = self.record(victim.job);
        let mut gang = record.gang.clone();
        let kept = record.placed.without_spans(&victim.lost);
        gang.remove(&victim.lost);
        let mut placed = kept.clone();
        while self.search.may_move && gang.active() < record.gang.active() {
            let packer = self.search.packer(self.transaction.nodes());
            let Some(increment) =
                gang.next_increment(&placed, &pool.shapes, &packer.nodes.layout.topology)
            else {
                break;
            };
            self.holdings.add(&tree.rules, &self.claim);
            let model_room = tree.gpu_model_room(&self.holdings, record.queue, true);
            self.holdings.remove(&tree.rules, &self.claim);
            let place = packer.place(&increment, Supply::Present, model_room);
            let Some(place) = place.filter(|place| {
                self.is_within_caps(record, place) && self.take(victim.job, place.spans())
            }) else {
                break;
            };
            gang.add(place.spans());
            placed.add(&place);
            victim.gained.add(&place);
        }
        let broken = gang.broken_groups();
        if !broken.is_empty() {
            let among = |tasks: &Allocation| -> Vec<Span> {
                let spans = tasks.spans().iter().copied();
                spans.filter(|span| broken.contains(&span.group)).collect()
            };
            self.release(victim.job, &among(&placed));
            victim.lost.extend(among(&kept));
            victim.gained = victim.gained.without_spans(&among(&victim.gained));
        }
    }

    fn concerns_ties(&self, spans: &[Span]) -> bool {
        let shapes = &self.search.pool.shapes;
        self.tied.iter().any(|(_, own)| {
            let mut theirs = spans
                .iter()
                .filter_map(|span| shapes[span.shape].ties.as_ref());
            theirs.any(|other| own.depend_on(other))
        })
    }

    /// Whether each of the claimant's tasks could have its place if it were the last to come.
    fn ties_hold(&self) -> bool {
        self.tied.iter().all(|&(span, ties)| {
            span.nodes.nodes().all(|node| {
                let mut without_itself = Marks::default();
                without_itself.count_on(ties, node, -1);
                let neighbours = self.transaction.nodes().neighbours(&without_itself);
                neighbours.allowed(ties)[node as usize]
            })
        })
    }

    fn is_within_caps(&self, record: &Record, place: &Allocation) -> bool {
        let claim = record.claim(self.charge(place.spans()));
        self.search.tree.breach(&self.holdings, &claim).is_none()
    }

    /// The victims that the action does not allow to lose what they have lost.
    fn offenders(&self, victims: &[Victim]) -> Vec<JobId> {
        let tasks = |spans: &[Span]| spans.iter().map(Span::task_count).sum::<u32>();
        let shrunk = victims.iter().filter(|victim| victim.has_shrunk());
        let tree = self.search.tree;
        match self.search.action {
            Eviction::Consolidation => shrunk.map(|victim| victim.job).collect(),
            Eviction::Reclaim => {
                let mut before = tree.holdings.clone();
                let mut after = self.holdings.clone();
                after.add(&tree.rules, &self.claim);
                let is_unfair = |victim: &&Victim| {
                    let record = self.record(victim.job);
                    let lost = self.charge(&victim.lost) - self.charge(victim.gained.spans());
                    // A queue must be over before each unit, and so above all before the last.
                    let is_whole =
                        tasks(&victim.lost) == record.gang.active() && victim.gained.is_empty();
                    let last = if is_whole {
                        victim.last_unit
                    } else {
                        self.charge(&[Span {
                            tasks: 1,
                            ..victim.lost[0]
                        }])
                    };
                    before.remove(&tree.rules, &record.claim(lost - last));
                    let is_fair = tree.may_take(&self.claim, record.queue, &before)
                        && tree.keeps_balance(&self.claim, record.queue, &lost, &after);
                    before.add(&tree.rules, &record.claim(lost - last));
                    if is_fair {
                        before.remove(&tree.rules, &record.claim(lost));
                    }
                    !is_fair
                };
                shrunk.filter(is_unfair).map(|victim| victim.job).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Gives a victim these places, unless they are taken, or a cap or a tie would then stop the claimant.
    fn take(&mut self, job: JobId, spans: &[Span]) -> bool {
        let tree = self.search.tree;
        let claim = self.record(job).claim(self.charge(spans));
        self.holdings.add(&tree.rules, &claim);
        let is_allowed = tree.breach(&self.holdings, &self.claim).is_none();
        let is_taken = is_allowed
            && self
                .transaction
                .claim(&self.search.pool.shapes, spans)
                .is_ok();
        if !is_taken {
            self.holdings.remove(&tree.rules, &claim);
        } else if self.concerns_ties(spans) && !self.ties_hold() {
            self.release(job, spans);
            return false;
        }
        is_taken
    }

    fn release(&mut self, job: JobId, spans: &[Span]) {
        self.holdings.remove(
            &self.search.tree.rules,
            &self.record(job).claim(self.charge(spans)),
        );
        self.transaction.release(&self.search.pool.shapes, spans);
    }

    fn record(&self, job: JobId) -> &'a Record {
        &self.search.jobs[&job]
    }

    fn charge(&self, spans: &[Span]) -> Resources {
        self.transaction
            .nodes()
            .charge(&self.search.pool.shapes, spans)
    }
}
