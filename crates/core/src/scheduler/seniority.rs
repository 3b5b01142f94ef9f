//! Keeps fair share from starving a large job.
//!
//! Fair share favours the queue with the smaller step, so any stream of small jobs would overtake a
//! gang for ever. The job that is blocked first, by room or by a cap, therefore keeps its turn.

use ebbtide_energy::{Duration, Time};
use itertools::Itertools;

use super::Scheduler;
use super::pass::Pass;
use crate::placement::Supply;
use crate::sharing::{Claim, Holdings, Senior, Tree};
use crate::state::backlog::Ticket;
use crate::state::layout::PoolId;
use crate::{Backfill, JobId, QueueId, Regime};

/// What a job's queues and allowances say to its next step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Leave {
    Granted,
    Capped,
    /// It would still be running when an earlier job could have had the room under a cap.
    TooLong,
}

/// EASY's reservation, for the room under a queue's caps.
pub(super) struct Headroom {
    claim: Claim,
    /// When enough of the queue's jobs have surely ended, and what is held then.
    time: Time,
    holdings: Holdings,
}

impl Scheduler {
    /// The step that the senior waits for, unless it has started or gone.
    pub(super) fn ticket_of(&self, senior: Senior) -> Option<Ticket> {
        self.jobs
            .get(&senior.job)?
            .ticket
            .filter(|job| job.is_essential() && !self.lacks_an_allowance(job))
    }

    #[inline]
    pub(super) fn lacks_an_allowance(&self, job: &Ticket) -> bool {
        self.allowances.matter() && self.allowances.lacking(&self.jobs[&job.rank.id]).is_some()
    }

    pub(super) fn is_starved(&self, now: Time, senior: Senior) -> bool {
        self.tree
            .as_ref()
            .is_some_and(|tree| now >= senior.since + tree.rules.starvation_limit)
    }

    /// Whether `job` goes before the senior. There is no point in keeping room from a job that is
    /// ahead in the same queue, or that would take the room back at once.
    pub(super) fn overtakes(&self, now: Time, job: &Ticket, senior: Senior) -> bool {
        let (Some(tree), Some(other)) = (&self.tree, self.ticket_of(senior)) else {
            return true;
        };
        if self.is_starved(now, senior) {
            return false;
        }
        if tree.rules.regime == Regime::Accounts && job.rank.priority != other.rank.priority {
            return job.rank.priority < other.rank.priority;
        }
        if job.queue == other.queue {
            return job.rank < other.rank;
        }
        let claim = self.claim_of(job);
        job.is_essential()
            && other.preemptible
            && tree.min_runtime(job.queue, other.queue) == Duration::ZERO
            && tree.may_reclaim(&claim)
            && tree.may_take_after(&claim, &self.claim_of(&other))
    }

    fn claim_of(&self, job: &Ticket) -> Claim {
        self.pools[self.jobs[&job.rank.id].pool].claim(job)
    }

    fn headroom(&self, now: Time, tree: &Tree, queue: QueueId, senior: &Ticket) -> Headroom {
        let claim = self.claim_of(senior);
        let mut time = now;
        let mut holdings = tree.holdings.clone();
        for &(deadline, id) in self.pools.iter().map(|pool| pool.placed.keys()).kmerge() {
            if deadline > time && tree.breach_at(queue, &holdings, &claim).is_none() {
                break;
            }
            let record = &self.jobs[&id];
            holdings.remove(tree, &record.claim(record.charge()));
            time = time.max(deadline);
        }
        Headroom {
            claim,
            time,
            holdings,
        }
    }
}

impl Pass<'_> {
    pub(super) fn senior_of(&self, pool: PoolId) -> Option<(Senior, Ticket)> {
        let senior = self.scheduler.pools[pool].senior?;
        Some((senior, self.scheduler.ticket_of(senior)?))
    }

    pub(super) fn appoint_senior(&mut self, pool: PoolId, blocked: Option<Ticket>) {
        let senior = &mut self.scheduler.pools[pool].senior;
        let job = blocked.map(|job| job.rank.id);
        if senior.map(|senior| senior.job) != job {
            *senior = job.map(|job| Senior {
                job,
                since: self.now,
            });
        }
    }

    pub(super) fn ask_queues(&mut self, pool: PoolId, job: &Ticket) -> Leave {
        if self.scheduler.lacks_an_allowance(job) {
            return Leave::Capped;
        }
        let Some(tree) = &self.scheduler.tree else {
            return Leave::Granted;
        };
        let claim = self.scheduler.pools[pool].claim(job);
        if let Some(breach) = tree.breach(&tree.holdings, &claim) {
            self.wait_at_cap(breach.queue, job);
            return Leave::Capped;
        }
        let seniors = tree
            .path(job.queue)
            .filter_map(|queue| Some((queue, tree.seniors[queue.index()]?)));
        // Seniors of different caps give way by age, or each could wait for the other.
        let age = |senior: Senior| (senior.since, senior.job);
        let own_age = seniors
            .clone()
            .filter(|(_, senior)| senior.job == job.rank.id)
            .map(|(_, senior)| age(senior))
            .min();
        for (queue, senior) in
            seniors.filter(|&(_, senior)| own_age.is_none_or(|own| age(senior) < own))
        {
            let Some(ticket) = self.scheduler.ticket_of(senior) else {
                continue;
            };
            if self.scheduler.overtakes(self.now, job, senior) {
                continue;
            }
            let headroom = self
                .headrooms
                .entry(queue)
                .or_insert_with(|| self.scheduler.headroom(self.now, tree, queue, &ticket));
            headroom.holdings.add(tree, &claim);
            let is_in_the_way = tree
                .breach_at(queue, &headroom.holdings, &headroom.claim)
                .is_some();
            headroom.holdings.remove(tree, &claim);
            if is_in_the_way && self.now + job.limit > headroom.time {
                return Leave::TooLong;
            }
        }
        Leave::Granted
    }

    fn wait_at_cap(&mut self, queue: QueueId, job: &Ticket) {
        let present = self
            .scheduler
            .tree
            .as_ref()
            .and_then(|tree| tree.seniors[queue.index()]);
        let is_vacant = present
            .and_then(|senior| self.scheduler.ticket_of(senior))
            .is_none();
        if let Some(tree) = &mut self.scheduler.tree
            && is_vacant
            && job.is_essential()
            && self.scheduler.config.backfill != Backfill::Greedy
        {
            tree.seniors[queue.index()] = Some(Senior {
                job: job.rank.id,
                since: self.now,
            });
            self.headrooms.remove(&queue);
        }
    }

    /// Whether the step finds no place only because of a cap on some model of GPU.
    pub(super) fn is_short_of_a_model(&self, pool: PoolId, job: &Ticket) -> bool {
        let view = self.view(pool);
        view.model_allowance(job).is_some()
            && view
                .site()
                .place(&view.pool.step(job), Supply::Present, None)
                .is_some()
    }

    /// A job that gets its place stops being a senior. If it had been starved, it may now finish.
    pub(super) fn shield_if_starved(&mut self, id: JobId) {
        let Scheduler {
            tree: Some(tree),
            pools,
            jobs,
            ..
        } = self.scheduler
        else {
            return;
        };
        let Some(record) = jobs.get_mut(&id).filter(|record| !record.placed.is_empty()) else {
            return;
        };
        let mut since = self.now;
        let mut retire = |seat: &mut Option<Senior>| {
            since = seat
                .take_if(|senior| senior.job == id)
                .map_or(since, |senior| since.min(senior.since));
        };
        retire(&mut pools[record.pool].senior);
        tree.rules
            .path(record.queue)
            .for_each(|queue| retire(&mut tree.seniors[queue.index()]));
        let limit = record.limit();
        let patience = tree.rules.starvation_limit;
        let Some(account) = &mut record.account else {
            return;
        };
        let lost = if account.restarts >= RESTARTS_BEFORE_SHIELD {
            account.lost
        } else {
            Duration::ZERO
        };
        let suffered = lost.max(self.now - since);
        if suffered >= patience {
            account.safe_for = account.safe_for.max(limit.unwrap_or(suffered));
        }
    }
}

/// One eviction of a long job can lose more than the starvation limit, and is still no starvation.
const RESTARTS_BEFORE_SHIELD: u32 = 3;
