//! The scheduler's state, and the events that change it.

mod admission;
mod adoption;
mod allocate;
mod allowances;
mod audit;
mod bookings;
mod decision;
mod evict;
mod explain;
mod parking;
mod pass;
mod proposals;
mod record;
mod seniority;
mod service;
mod settle;
mod sleep;
mod status;
mod turns;
mod weights;

use std::cell::OnceCell;
use std::mem;
use std::sync::Arc;

use ebbtide_energy::{Duration, Intensity, Interval, Price, Time};
use rustc_hash::FxHashMap;

use crate::backfill::View;
use crate::placement::Placer;
use crate::planner::{Footprint, Planner};
use crate::power::{Budget, IdleTimers, Limiter, Spares};
use crate::sharing::Tree;
use crate::state::backlog::Ticket;
use crate::state::layout::{Layout, PoolId};
use crate::state::nodes::{Change, Nodes};
use crate::state::pool::Pool;
use crate::state::transaction::Transaction;
use crate::{
    Backfill, Booking, Cluster, Desert, Job, JobId, NodeRange, NodeSet, Placement,
    PlacementAdvisor, PlannerConfig, PowerCap, PowerPolicy, Rejection, Slot,
};
use allowances::Allowances;
use parking::Governor;
use record::Records;

pub use adoption::{AdoptionError, Existing, Resident};
pub use audit::AuditError;
pub use decision::{Decision, Eviction};
pub use parking::{Occupancy, PowerAdvisor, Switch, Waiting};
pub use status::{FreeGpus, QueueDepth};
pub use weights::{Score, Weights};

/// The choice made at each stage of a pass.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The gate. Without a planner, every job joins the queue at once.
    pub planner: Option<PlannerConfig>,
    /// The order. Without weights it is the queue tree's, or else that of submission.
    pub weights: Option<Weights>,
    /// Which nodes a job gets.
    pub placement: Placement,
    /// Who may pass a blocked job.
    pub backfill: Backfill,
    /// What happens to idle nodes.
    pub power: PowerPolicy,
    /// How often that may switch one node off within any 24 hours.
    pub most_cycles: Option<u32>,
    /// What no start or boot may take the nodes' draw past.
    pub power_cap: Option<PowerCap>,
    /// The limit of a job that gives none, in a partition without a maximum.
    pub default_limit: Option<Duration>,
    /// Who places each job in its turn, under [`Placement::Learned`].
    pub placement_advisor: Option<Arc<dyn PlacementAdvisor>>,
    /// Who keeps nodes from jobs, and the longest that this may hold up a job that gives no delay
    /// of its own.
    pub power_advisor: Option<(Arc<dyn PowerAdvisor>, Duration)>,
}

/// An event named a job that was never accepted, or has already ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no job {}", .0.0)]
pub struct UnknownJob(pub JobId);

/// One cluster's scheduler.
///
/// At each instant, a driver reports every event of that instant and then asks for one
/// [pass](Scheduler::pass). It asks again at [`Scheduler::next_wake_up`] even if nothing has
/// happened. The times that it gives must never run backwards.
#[derive(Debug)]
pub struct Scheduler {
    config: Config,
    nodes: Nodes,
    /// The cluster without any job, to tell whether an intricate one could ever run.
    vacant_nodes: OnceCell<Nodes>,
    pools: Vec<Pool>,
    tree: Option<Tree>,
    placer: Placer,
    jobs: Records,
    allowances: Allowances,
    bookings: Vec<Booking>,
    /// When they next bar some job from other nodes than now.
    bookings_review: Time,
    /// When weighted priorities were last worked out, and how the queues stood then.
    scored: Time,
    deserts: Vec<Desert>,
    /// Of the whole cluster, in thousandths.
    cores: u64,
    held_count: usize,
    /// The jobs with tasks that have a place and do not run yet, in the order in which they got it.
    awaiting: Vec<JobId>,
    /// Whether nodes have booted, or tasks have left, since those were last looked at.
    may_be_ready: bool,
    /// The gangs that run below their minimum, each with the time at which it is evicted for that.
    stale: Vec<(Time, JobId)>,
    stale_after: Duration,
    last_pass: Time,
    /// When time alone next changes what a queue may do.
    alarm: Time,
    planner: Option<Planner>,
    idle_timers: Option<IdleTimers>,
    /// One for each class, under [`PowerPolicy::Adaptive`].
    spares: Vec<Spares>,
    /// When nodes must next be woken to be up for a reservation.
    next_wake_ahead: Time,
    limiter: Option<Limiter>,
    governor: Option<Box<Governor>>,
    parked: NodeSet,
    /// The changes of the latest transaction.
    changes: Vec<Change>,
}

impl Scheduler {
    /// A scheduler without jobs, with every node on and idle since `now`.
    pub fn new(cluster: &Cluster, config: Config, now: Time) -> Scheduler {
        let nodes = Nodes::new(Layout::new(cluster).into());
        let pool_count = nodes.layout.pools.len();
        let tree = Tree::new(
            &cluster.sharing,
            &nodes.layout,
            config.weights.is_none(),
            now,
        );
        Scheduler {
            vacant_nodes: OnceCell::new(),
            pools: (0..pool_count).map(|_| Pool::default()).collect(),
            allowances: Allowances::new(),
            bookings: Vec::new(),
            bookings_review: Time::NEVER,
            scored: now,
            deserts: tree
                .as_ref()
                .filter(|tree| !tree.gives_turns)
                .map(Tree::deserts)
                .unwrap_or_default(),
            cores: cluster.capacity()[Slot::CPU],
            tree,
            placer: Placer::new(config.placement),
            jobs: FxHashMap::default(),
            held_count: 0,
            awaiting: Vec::new(),
            may_be_ready: false,
            stale: Vec::new(),
            stale_after: cluster.sharing.stale_after,
            last_pass: now,
            alarm: Time::NEVER,
            planner: config.planner.clone().map(|planner| {
                Planner::new(
                    planner,
                    pool_count,
                    Footprint::most_watts(cluster, config.power),
                    now,
                )
            }),
            idle_timers: config.power.sleeps().then(|| {
                let timeout = config.power.timeout().unwrap_or(Spares::LEAST_TIMEOUT);
                IdleTimers::new(timeout, config.most_cycles, nodes.count(), now)
            }),
            spares: if config.power == PowerPolicy::Adaptive {
                nodes
                    .layout
                    .classes
                    .iter()
                    .map(|class| Spares::new(class.group.boot, now))
                    .collect()
            } else {
                Vec::new()
            },
            next_wake_ahead: Time::NEVER,
            limiter: config
                .power_cap
                .clone()
                .map(|cap| Limiter::new(cap, config.power.sleeps(), now)),
            governor: (config.power_advisor.clone())
                .map(|(advisor, max_delay)| Governor::new(advisor, max_delay, now).into()),
            parked: NodeSet::default(),
            changes: Vec::new(),
            nodes,
            config,
        }
    }

    /// Takes over what the planner of an `earlier` scheduler for the same site has learned of its
    /// jobs.
    pub fn learn_from(&mut self, earlier: Scheduler) {
        if let (Some(planner), Some(earlier)) = (&mut self.planner, earlier.planner) {
            planner.learn_from(earlier);
        }
    }

    /// A job has been submitted. It is refused if it could never run.
    pub fn submit(&mut self, now: Time, job: &Job) -> Result<(), Rejection> {
        let limit = self.check(job)?;
        if self.jobs.contains_key(&job.id) {
            return Err(Rejection::DuplicateId);
        }
        let record = self.new_record(now, job, limit);
        self.admit(now, job, record);
        Ok(())
    }

    /// A job has ended, or was cancelled at any stage. None of its tasks is left on any node.
    pub fn end(&mut self, now: Time, id: JobId) -> Result<(), UnknownJob> {
        if !self.nodes.leavers.is_empty() {
            self.stopped(now, id)?;
        }
        self.advance(now);
        let mut record = self.jobs.remove(&id).ok_or(UnknownJob(id))?;
        let pool = &mut self.pools[record.pool];
        record.withdraw(pool, self.tree.as_mut());
        self.held_count -= usize::from(record.held);
        if record.is_awaiting {
            self.awaiting.retain(|&job| job != id);
        }
        if !record.placed.is_empty() {
            let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
            transaction.release(&pool.shapes, record.placed.spans());
            transaction.commit();
            pool.reservation
                .take_if(|reservation| !reservation.survives_end(record.deadline));
            pool.follow(&self.changes, &self.nodes);
            self.start_idle_timers(now);
            self.may_be_ready |= !self.nodes.leavers.is_empty();
        }
        if !record.placed.is_empty() && self.allowances.count(record.terms, false) {
            self.pools.iter_mut().for_each(|pool| pool.changed = true);
        }
        self.allowances.release(record.terms);
        record.release_shapes(&mut self.pools[record.pool]);
        if let Some(planner) = &mut self.planner {
            planner.on_end(now, record.pool, record.rank);
        }
        Ok(())
    }

    /// The job's tasks that were evicted, or adopted on their way out, have all stopped.
    pub fn stopped(&mut self, now: Time, id: JobId) -> Result<(), UnknownJob> {
        let record = self.jobs.get_mut(&id).ok_or(UnknownJob(id))?;
        let leaving = mem::take(&mut record.leaving);
        record.is_being_evicted = false;
        Transaction::begin(&mut self.nodes, &mut self.changes)
            .commit_departure(id, leaving.spans());
        self.start_idle_timers(now);
        self.may_be_ready |= !leaving.is_empty();
        Ok(())
    }

    /// Nodes that were switched on are ready for work. Any others in the range are left alone.
    pub fn booted(&mut self, now: Time, nodes: NodeRange) {
        let end = nodes.end.min(self.nodes.count());
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        transaction.finish_booting(NodeRange {
            start: nodes.start.min(end),
            end,
        });
        transaction.commit();
        self.start_idle_timers(now);
        self.may_be_ready = true;
    }

    /// Prices have been published. They come in order, and any that are already known are ignored.
    pub fn publish_prices(&mut self, prices: &[Interval<Price>]) {
        if let Some(planner) = &mut self.planner {
            planner.on_prices(prices);
        }
        if let Some(governor) = &mut self.governor {
            governor.on_prices(prices);
        }
    }

    /// The same for carbon intensity.
    pub fn publish_carbon(&mut self, intensities: &[Interval<Intensity>]) {
        self.planner
            .iter_mut()
            .for_each(|planner| planner.on_carbon(intensities));
    }

    /// When the next pass is due if no event comes first.
    pub fn next_wake_up(&self) -> Option<Time> {
        let gate = self.planner.as_ref().map(Planner::next_wake_up);
        let power = self.idle_timers.as_ref().and_then(IdleTimers::next_expiry);
        let others = self.stale.iter().map(|&(due, _)| due).chain([
            self.alarm,
            self.next_wake_ahead,
            self.bookings_review,
            self.next_scoring(),
        ]);
        let others = others.chain(self.limiter.as_ref().map(|limiter| limiter.review));
        let holds = self
            .config
            .placement_advisor
            .iter()
            .flat_map(|_| &self.pools)
            .filter_map(|pool| pool.resumes);
        let advisors = holds
            .chain(self.governor.as_ref().map(|governor| governor.wake_up))
            .min();
        gate.into_iter()
            .chain(power)
            .chain(advisors)
            .chain(others)
            .min()
            .filter(|&time| time != Time::NEVER)
    }

    /// Brings the usage history up to `now`. It must come before any change in what queues hold.
    #[inline]
    fn advance(&mut self, now: Time) {
        if self.tree.as_mut().is_some_and(|tree| tree.advance(now)) {
            self.alarm = now;
        }
    }

    fn submitted(&self, job: &Ticket) -> Time {
        if self.config.weights.is_some() {
            self.jobs[&job.rank.id].rank.submitted
        } else {
            job.rank.submitted
        }
    }

    fn view(&self, now: Time, pool: PoolId) -> View<'_> {
        let Scheduler {
            nodes,
            pools,
            placer,
            tree,
            idle_timers,
            limiter,
            ..
        } = self;
        View {
            now,
            nodes,
            pool: &pools[pool],
            placer,
            tree: tree.as_ref(),
            idle_timers: idle_timers.as_ref(),
            budget: limiter.as_ref().map(|limiter| Budget {
                now,
                limiter,
                nodes,
                pools,
            }),
        }
    }

    fn start_idle_timers(&mut self, now: Time) {
        if let Some(timers) = &mut self.idle_timers {
            timers.follow(now, &self.changes, &self.nodes);
        }
    }
}
