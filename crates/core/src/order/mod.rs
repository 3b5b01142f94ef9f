//! The order stage: whose turn it is. It starts jobs in their turn until one is blocked.
//!
//! Jobs go by priority and age, by a multifactor priority, or by the fair share of their queues.

mod heads;
mod multifactor;
mod turns;

use ebbtide_energy::{Duration, Time};

use crate::JobId;
use crate::model::names::Names;
use crate::place::{NoPlace, Starter, View};
use crate::state::State;
use crate::state::layout::PoolId;
use crate::state::record::Record;
use crate::state::ticket::{Precedence, Ticket};
use heads::Heads;
use multifactor::Multifactor;

pub(crate) use heads::{Head, HeadMemory, Leave};
pub use multifactor::{Score, Weights};
pub(crate) use turns::Turns;

#[derive(Debug)]
pub(crate) struct OrderStage {
    multifactor: Option<Multifactor>,
    /// Whether queues take turns by fair share.
    by_share: bool,
    /// Then no blocked job keeps room from others.
    is_greedy: bool,
    heads: Heads,
    /// For each pool, the job for which the latest pass kept room.
    blocked: Vec<Option<JobId>>,
}

impl OrderStage {
    pub(crate) fn new(weights: Option<Weights>, is_greedy: bool, state: &State) -> OrderStage {
        OrderStage {
            multifactor: weights.map(|weights| Multifactor::new(weights, state)),
            by_share: state.tree().is_some() && weights.is_none(),
            is_greedy,
            heads: Heads::new(state),
            blocked: vec![None; state.pools().len()],
        }
    }

    pub(crate) fn precedence_of(&self, state: &State, record: &Record) -> Precedence {
        match self.score_of(state, record) {
            Some(score) => Precedence::by_score(score.total),
            None => Precedence::by_age(record.submitted),
        }
    }

    pub(crate) fn score_of(&self, state: &State, record: &Record) -> Option<Score> {
        Some(self.multifactor.as_ref()?.score(state, record))
    }

    pub(crate) fn begin_pass(&mut self, state: &mut State) {
        self.heads.forget_headrooms();
        if let Some(multifactor) = &mut self.multifactor
            && multifactor.next_refresh() <= state.now()
        {
            multifactor.refresh(state);
        }
    }

    /// The queues' past usage is not what it was.
    pub(crate) fn on_usage_replaced(&mut self, state: &mut State) {
        if let Some(multifactor) = &mut self.multifactor {
            multifactor.refresh(state);
        }
    }

    /// Starts the pool's jobs in their turn, and returns the first that is blocked.
    pub(crate) fn start_in_turn(&mut self, starter: &mut Starter) -> Option<Ticket> {
        let blocked = match starter.state.tree() {
            None if !starter.state.limits().matter() => start_by_rank(starter),
            Some(_) if self.is_greedy => None,
            _ if self.by_share => self.start_by_share(starter),
            _ => self.start_those(starter, |_, _| true),
        };
        self.blocked[starter.pool] = blocked.map(|job| job.rank.id);
        blocked
    }

    /// Ends a visit. A job that has begun to wait at a cap may stop those whose turn came before its
    /// own, so they are looked at again.
    #[inline]
    pub(crate) fn end_visit(&mut self, state: &mut State, pool: PoolId) {
        if std::mem::take(&mut self.heads.has_new_at_cap) {
            state.revisit(pool);
        }
    }

    pub(crate) fn keep_room_for(&mut self, pool: PoolId, job: JobId) {
        self.blocked[pool] = Some(job);
    }

    pub(crate) fn blocked(&self, pool: PoolId) -> Option<JobId> {
        self.blocked[pool]
    }

    /// The turns of these jobs, each of which is the first of its lane.
    pub(crate) fn turns(&self, view: &View, firsts: impl Iterator<Item = Ticket>) -> Turns {
        let tree = if self.by_share { view.tree() } else { None };
        Turns::new(view, tree, firsts)
    }

    pub(crate) fn turns_of_all(&self, view: &View) -> Turns {
        self.turns(view, view.pool.backlog.firsts_of_lanes())
    }

    /// What the job's limits and queues say to its next increment.
    #[inline]
    pub(crate) fn ask_leave(&mut self, state: &State, pool: PoolId, job: &Ticket) -> Leave {
        if state.is_at_a_limit(job) {
            return Leave::Capped;
        }
        let Some(tree) = state.tree() else {
            return Leave::Granted;
        };
        let claim = state.pool(pool).claim(job);
        let Some(breach) = tree.breach(&tree.holdings, &claim) else {
            return self.heads.ask_those_at_caps(state, tree, job, &claim);
        };
        if !self.is_greedy {
            self.heads.wait_at_cap(state, breach.queue, job);
        }
        Leave::Capped
    }

    /// Whether the job's turn could change anything. Where no cap stops it, `may_start` says.
    pub(crate) fn is_turn_of_use(
        &self,
        view: &View,
        job: &Ticket,
        may_start: impl FnOnce() -> bool,
    ) -> bool {
        let breach = view
            .tree()
            .and_then(|tree| tree.breach(&tree.holdings, &view.pool.claim(job)));
        match breach {
            Some(breach) => {
                !self.is_greedy
                    && self
                        .heads
                        .would_be_first_at_cap(view.state, breach.queue, job)
            }
            None => may_start(),
        }
    }

    /// The job has gained or lost a place.
    #[inline]
    pub(crate) fn on_moved(&mut self, state: &mut State, id: JobId) {
        if state.tree().is_some() {
            self.heads.on_moved(state, id);
        }
    }

    /// The pool's blocked job, if it has been overtaken for so long that nothing may do so again.
    pub(crate) fn starved_job(&self, state: &State, pool: PoolId) -> Option<Ticket> {
        let head = self.heads.of_pool(pool)?;
        let ticket = head.ticket(state)?;
        head.is_starved(state).then_some(ticket)
    }

    /// The jobs that keep room from this one: at the caps of its queues, and then in its pool.
    pub(crate) fn ahead_of(&self, state: &State, record: &Record) -> impl Iterator<Item = JobId> {
        let at_caps = self.heads.above(state, record.queue);
        let waiting = at_caps.filter(|(_, head)| head.ticket(state).is_some());
        let jobs = waiting.map(|(_, head)| head.job);
        let all = jobs.chain(self.blocked[record.pool]);
        all.filter(|&job| job != record.id)
    }

    /// Has the queues looked at again when a job starves or the usage history moves on.
    pub(crate) fn schedule_review(&self, state: &mut State) {
        if let Some(tree) = state.tree()
            && state.has_backlog()
        {
            let limit = tree.rules.starvation_limit;
            let starvations = self.heads.all().map(|head| head.since + limit);
            let times = starvations.chain(tree.next_refresh());
            let next = times.filter(|&time| time > state.now()).min();
            state.review_by(next.unwrap_or(Time::NEVER));
        }
    }

    pub(crate) fn next_wake_up(&self, state: &State) -> Time {
        match &self.multifactor {
            Some(multifactor) if state.has_backlog() => multifactor.next_refresh(),
            _ => Time::NEVER,
        }
    }

    pub(crate) fn memory(&self, state: &State, names: &Names) -> Vec<HeadMemory> {
        self.heads.memory(state, names)
    }

    pub(crate) fn recall(
        &mut self,
        heads: &[HeadMemory],
        then: Time,
        state: &mut State,
        names: &Names,
    ) {
        self.heads.recall(heads, then, state, names);
        self.on_usage_replaced(state);
    }

    /// By fair share, in which the job that was blocked first keeps its turn.
    fn start_by_share(&mut self, starter: &mut Starter) -> Option<Ticket> {
        let pool = starter.pool;
        loop {
            let head = self.heads.of_pool(pool);
            let ticket = head.and_then(|head| head.ticket(starter.state));
            if let Some((head, ticket)) = head.zip(ticket) {
                let overtakes = |state: &State, job: &Ticket| {
                    head.gives_way_to(state, job, &state.pool(pool).claim(job))
                };
                if let Some(blocked) = self.start_those(starter, overtakes) {
                    return Some(blocked);
                }
                if self.ask_leave(starter.state, pool, &ticket) == Leave::Granted
                    && self.start(starter, &ticket).is_err()
                {
                    return Some(ticket);
                }
            }
            let blocked = self.start_those(starter, |_, _| true);
            self.heads.appoint(starter.state.now(), pool, blocked);
            // A new head is overtaken by the same jobs now as in any later pass.
            if blocked.is_none() || blocked == ticket {
                return blocked;
            }
        }
    }

    /// Starts the jobs that take part, in their turn, and returns the first that is blocked.
    fn start_those(
        &mut self,
        starter: &mut Starter,
        takes_part: impl Fn(&State, &Ticket) -> bool,
    ) -> Option<Ticket> {
        let view = starter.view();
        let firsts = view.pool.backlog.firsts_of_lanes();
        let mut turns = self.turns(&view, firsts.filter(|job| takes_part(view.state, job)));
        loop {
            let (job, mut longest) = turns.next(&starter.view())?;
            if !takes_part(starter.state, &job) {
                continue;
            }
            match self.ask_leave(starter.state, starter.pool, &job) {
                Leave::Capped => continue,
                Leave::TooLong => longest = job.limit - Duration::MILLISECOND,
                Leave::Granted => match self.start(starter, &job) {
                    Ok(next_increment) => turns.come_back(next_increment),
                    Err(NoPlace) if !job.is_essential() => continue,
                    Err(NoPlace) if starter.view().is_short_of_a_gpu_model(&job) => continue,
                    Err(NoPlace) => return Some(job),
                },
            }
            turns.continue_lane(&starter.view(), &job, longest);
        }
    }

    /// As [`Starter::start`], and takes note of it.
    pub(crate) fn start(
        &mut self,
        starter: &mut Starter,
        job: &Ticket,
    ) -> Result<Option<Ticket>, NoPlace> {
        let next_increment = starter.start(job)?;
        self.on_moved(starter.state, job.rank.id);
        Ok(next_increment)
    }
}

/// Without queues or limits, the backlog is the order. An increment that a job can run without
/// never blocks.
fn start_by_rank(starter: &mut Starter) -> Option<Ticket> {
    let mut passed = None;
    loop {
        let job = starter.state.pool(starter.pool).backlog.next(passed)?;
        if starter.start(&job).is_err() {
            if job.is_essential() {
                return Some(job);
            }
            passed = Some(job.rank);
        }
    }
}
