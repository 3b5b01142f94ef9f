//! Keeps fair share from starving a large job.
//!
//! Fair share favours the queue with the smaller request, so any stream of small jobs would
//! overtake a gang for ever. The job that is blocked first, by room or by a cap, therefore stays at
//! the head of the queue from pass to pass.

use ebbtide_energy::{Duration, Time};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::names::{Names, QueuePath};
use crate::state::State;
use crate::state::lane::LaneKey;
use crate::state::layout::PoolId;
use crate::state::queues::{Claim, Holdings, Tree};
use crate::state::ticket::Ticket;
use crate::{JobId, QueueId, Regime};

/// One eviction of a long job can lose more than the starvation limit, and is still no starvation.
const RESTARTS_BEFORE_PROTECTION: u32 = 3;

/// What a job's queues and limits say to its next increment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Leave {
    Granted,
    Capped,
    /// It would still be running when an earlier job could have had the room under a cap.
    TooLong,
}

/// The job that has been blocked longest, in a pool or at a queue's cap. The older sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Head {
    pub(crate) since: Time,
    pub(crate) job: JobId,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct HeadMemory {
    job: JobId,
    blocked_for: Duration,
    /// The queue at whose cap it waits, unless it is the head of its pool.
    cap: Option<QueuePath>,
}

#[derive(Debug)]
pub(super) struct Heads {
    of_pools: Vec<Option<Head>>,
    /// By queue.
    at_caps: Vec<Option<Head>>,
    /// Whether one of those is new since this was last cleared.
    pub(super) has_new_at_cap: bool,
    /// Worked out when first needed in a pass, and again after any job has gained or lost a place.
    headrooms: FxHashMap<QueueId, Headroom>,
}

/// EASY's reservation, for the room under a queue's caps.
#[derive(Debug)]
struct Headroom {
    claim: Claim,
    /// When enough of the queue's jobs have surely ended.
    time: Time,
    /// What is held then.
    holdings: Holdings,
}

impl Head {
    /// The increment that it waits for, unless it has started or gone.
    pub(super) fn ticket(self, state: &State) -> Option<Ticket> {
        let ticket = state.jobs().get(&self.job)?.ticket;
        ticket.filter(|job| job.is_essential() && !state.is_at_a_limit(job))
    }

    pub(super) fn is_starved(self, state: &State) -> bool {
        let has_starved = |tree: &Tree| state.now() >= self.since + tree.rules.starvation_limit;
        state.tree().is_some_and(has_starved)
    }

    /// There is no point in keeping room from a job that is ahead in the same queue, or that would
    /// take the room back at once.
    pub(crate) fn gives_way_to(self, state: &State, job: &Ticket, claim: &Claim) -> bool {
        let (Some(tree), Some(own)) = (state.tree(), self.ticket(state)) else {
            return true;
        };
        if self.is_starved(state) {
            return false;
        }
        if tree.rules.regime == Regime::Accounts && job.rank.priority != own.rank.priority {
            return job.rank.priority < own.rank.priority;
        }
        if job.queue == own.queue {
            return job.rank < own.rank;
        }
        job.is_essential()
            && own.preemptible
            && tree.may_reclaim(claim)
            && tree.min_runtime(job.queue, own.queue) == Duration::ZERO
            && tree.may_take_after(claim, &claim_of(state, &own))
    }
}

impl Heads {
    pub(super) fn new(state: &State) -> Heads {
        Heads {
            of_pools: vec![None; state.pools().len()],
            at_caps: vec![None; state.tree().map_or(0, Tree::len)],
            has_new_at_cap: false,
            headrooms: FxHashMap::default(),
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Head> {
        self.of_pools.iter().chain(&self.at_caps).flatten()
    }

    pub(super) fn of_pool(&self, pool: PoolId) -> Option<Head> {
        self.of_pools[pool]
    }

    /// Those at the caps of the leaf and of the queues above it.
    pub(super) fn above(
        &self,
        state: &State,
        leaf: QueueId,
    ) -> impl Iterator<Item = (QueueId, Head)> {
        let path = state
            .tree()
            .into_iter()
            .flat_map(move |tree| tree.path(leaf));
        path.filter_map(|queue| Some((queue, self.at_caps[queue.index()]?)))
    }

    pub(super) fn appoint(&mut self, now: Time, pool: PoolId, blocked: Option<Ticket>) {
        let head = &mut self.of_pools[pool];
        let job = blocked.map(|job| job.rank.id);
        if head.map(|head| head.job) != job {
            *head = job.map(|job| Head { job, since: now });
        }
    }

    pub(super) fn would_be_first_at_cap(
        &self,
        state: &State,
        queue: QueueId,
        job: &Ticket,
    ) -> bool {
        let head = self.at_caps[queue.index()];
        job.is_essential() && head.and_then(|head| head.ticket(state)).is_none()
    }

    pub(super) fn wait_at_cap(&mut self, state: &State, queue: QueueId, job: &Ticket) {
        if self.would_be_first_at_cap(state, queue, job) {
            self.at_caps[queue.index()] = Some(Head {
                job: job.rank.id,
                since: state.now(),
            });
            self.headrooms.remove(&queue);
            self.has_new_at_cap = true;
        }
    }

    /// For a job that is within its queues' caps.
    pub(super) fn ask_those_at_caps(
        &mut self,
        state: &State,
        tree: &Tree,
        job: &Ticket,
        claim: &Claim,
    ) -> Leave {
        // Heads at different caps give way by age, or each could wait for the other.
        let heads = self.above(state, job.queue).map(|(_, head)| head);
        let own = heads.filter(|head| head.job == job.rank.id).min();
        for queue in tree.path(job.queue) {
            let is_older = |head: &Head| own.is_none_or(|own| *head < own);
            let Some(head) = self.at_caps[queue.index()].filter(is_older) else {
                continue;
            };
            let Some(ticket) = head.ticket(state) else {
                continue;
            };
            // The head's turn comes only after those before it in its lane, so they would wait for each other.
            let is_before_it = job.shape == ticket.shape
                && LaneKey::of(job) == LaneKey::of(&ticket)
                && job.rank < ticket.rank;
            if is_before_it || head.gives_way_to(state, job, claim) {
                continue;
            }
            let headroom = (self.headrooms.entry(queue))
                .or_insert_with(|| Headroom::new(state, tree, queue, &ticket));
            headroom.holdings.add(&tree.rules, claim);
            let breach = tree.breach_at(queue, &headroom.holdings, &headroom.claim);
            headroom.holdings.remove(&tree.rules, claim);
            if breach.is_some() && state.now() + job.limit > headroom.time {
                return Leave::TooLong;
            }
        }
        Leave::Granted
    }

    pub(super) fn forget_headrooms(&mut self) {
        self.headrooms.clear();
    }

    /// A job that has got its place stops being a head. If it had been starved, it may now finish.
    pub(super) fn on_moved(&mut self, state: &mut State, id: JobId) {
        self.forget_headrooms();
        let record = &state.jobs()[&id];
        let (Some(tree), false) = (state.tree(), record.placed.is_empty()) else {
            return;
        };
        let mut since = state.now();
        let mut retire = |seat: &mut Option<Head>| {
            if let Some(head) = seat.take_if(|head| head.job == id) {
                since = since.min(head.since);
            }
        };
        retire(&mut self.of_pools[record.pool]);
        for queue in tree.path(record.queue) {
            retire(&mut self.at_caps[queue.index()]);
        }
        let mut suffered = state.now() - since;
        let setbacks = record.setbacks();
        if setbacks.restarts >= RESTARTS_BEFORE_PROTECTION {
            suffered = suffered.max(setbacks.lost);
        }
        if suffered >= tree.rules.starvation_limit {
            state.protect(id, record.limit().unwrap_or(suffered));
        }
    }

    pub(super) fn memory(&self, state: &State, names: &Names) -> Vec<HeadMemory> {
        let memory = |head: &Head, cap| HeadMemory {
            job: head.job,
            blocked_for: state.now() - head.since,
            cap,
        };
        let of_pools = self.of_pools.iter().flatten();
        let mut heads: Vec<_> = of_pools.map(|head| memory(head, None)).collect();
        for (queue, head) in (0..).map(QueueId).zip(&self.at_caps) {
            if let Some(head) = head {
                heads.push(memory(head, Some(names.queue_path(queue))));
            }
        }
        heads
    }

    pub(super) fn recall(
        &mut self,
        heads: &[HeadMemory],
        then: Time,
        state: &State,
        names: &Names,
    ) {
        for memory in heads {
            let Ok(record) = state.find(memory.job) else {
                continue;
            };
            let seat = match memory.cap.as_ref().map(|path| names.queue(path)) {
                None => &mut self.of_pools[record.pool],
                Some(Some(queue)) => &mut self.at_caps[queue.index()],
                Some(None) => continue,
            };
            *seat = Some(Head {
                job: memory.job,
                since: then - memory.blocked_for,
            });
        }
    }
}

impl Headroom {
    fn new(state: &State, tree: &Tree, queue: QueueId, head: &Ticket) -> Headroom {
        let claim = claim_of(state, head);
        let mut time = state.now();
        let mut holdings = tree.holdings.clone();
        let ends = state.pools().iter().map(|pool| pool.placed.keys()).kmerge();
        for &(deadline, id) in ends {
            if deadline > time && tree.breach_at(queue, &holdings, &claim).is_none() {
                break;
            }
            let record = &state.jobs()[&id];
            holdings.remove(&tree.rules, &record.claim(record.charge()));
            time = time.max(deadline);
        }
        Headroom {
            claim,
            time,
            holdings,
        }
    }
}

fn claim_of(state: &State, job: &Ticket) -> Claim {
    state.pool(state.jobs()[&job.rank.id].pool).claim(job)
}
