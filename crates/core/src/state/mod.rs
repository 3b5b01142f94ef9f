//! What is where: the nodes, the jobs, the queues, and the indexes of them.
//!
//! The stages of a pass read all of it, and change it only through the methods of [`State`]. Those
//! keep every index and cache true, and [`State::audit`] checks that they do.

mod adoption;
pub(crate) mod audit;
pub(crate) mod backlog;
mod by_shape;
pub(crate) mod families;
pub(crate) mod gang;
pub(crate) mod interner;
pub(crate) mod jobs;
pub(crate) mod lane;
pub(crate) mod layout;
pub(crate) mod limits;
pub(crate) mod marks;
pub(crate) mod nodes;
pub(crate) mod pool;
pub(crate) mod queues;
pub(crate) mod record;
mod rooms;
pub(crate) mod rounds;
mod service;
pub(crate) mod shape;
pub(crate) mod sketch;
pub(crate) mod space;
mod starting;
pub(crate) mod starts;
pub(crate) mod ticket;
pub(crate) mod transaction;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ebbtide_energy::Time;
use rustc_hash::FxHashMap;

use crate::{
    Allocation, Cluster, JobId, JobPolicy, NodeId, NodeSet, QueueId, Resources, Slot, Span,
    UnknownJob,
};
use layout::{Layout, PoolId};
use limits::Limits;
use nodes::{NodeLog, Nodes};
use pool::{Pool, PoolEvent};
use queues::Tree;
use record::{Record, Records};
use starting::Starting;

#[derive(Debug)]
pub(crate) struct State {
    /// The time of the latest event or pass.
    now: Time,
    nodes: Nodes,
    /// The cluster without any job, to tell whether an intricate one could ever run.
    vacant_nodes: OnceCell<Nodes>,
    /// These are off and have nothing free, so every search passes them by.
    parked: NodeSet,
    /// What another scheduler's jobs take of each node.
    outside_use: FxHashMap<NodeId, Resources>,
    log: NodeLog,
    pools: Vec<Pool>,
    tree: Option<Tree>,
    limits: Limits,
    jobs: Records,
    held_count: usize,
    starting: Starting,
    /// When time alone next changes what a queue may do.
    review_at: Time,
    /// Since the savepoint, if there is one: where each job was that has gained or lost a place.
    places_before: Option<BTreeMap<JobId, Allocation>>,
}

impl State {
    /// Without jobs, and with every node on.
    pub(crate) fn new(cluster: &Cluster, now: Time) -> State {
        let nodes = Nodes::new(Layout::new(cluster).into());
        State {
            now,
            vacant_nodes: OnceCell::new(),
            parked: NodeSet::default(),
            outside_use: FxHashMap::default(),
            log: NodeLog::default(),
            pools: nodes.layout.pools.iter().map(|_| Pool::default()).collect(),
            tree: Tree::new(&cluster.sharing, &nodes.layout, now),
            limits: Limits::new(),
            jobs: Records::default(),
            held_count: 0,
            starting: Starting::default(),
            review_at: Time::NEVER,
            places_before: None,
            nodes,
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub(crate) fn vacant_nodes(&self) -> &Nodes {
        self.vacant_nodes
            .get_or_init(|| Nodes::new(self.nodes.layout.clone()))
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.nodes.layout
    }

    pub(crate) fn parked(&self) -> &NodeSet {
        &self.parked
    }

    pub(crate) fn pools(&self) -> &[Pool] {
        &self.pools
    }

    pub(crate) fn pool(&self, pool: PoolId) -> &Pool {
        &self.pools[pool]
    }

    /// For each queue.
    pub(crate) fn fair_shares(&self, by_fair_tree: bool) -> Vec<queues::FairShare> {
        let Some(tree) = self.tree() else {
            return Vec::new();
        };
        let mut fair_shares = tree.fair_shares();
        if by_fair_tree {
            tree.rank_by_fair_tree(&mut fair_shares);
        }
        fair_shares
    }

    /// Absent on a cluster without queues.
    pub(crate) fn tree(&self) -> Option<&Tree> {
        self.tree.as_ref()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn jobs(&self) -> &Records {
        &self.jobs
    }

    /// For an id that comes from the driver.
    pub(crate) fn find(&self, id: JobId) -> Result<&Record, UnknownJob> {
        self.jobs.get(&id).map(Box::as_ref).ok_or(UnknownJob(id))
    }

    pub(crate) fn policy_of(&self, record: &Record) -> &JobPolicy {
        &self.limits.policies[record.policy]
    }

    pub(crate) fn held_count(&self) -> usize {
        self.held_count
    }

    /// Whether any job waits for room.
    pub(crate) fn has_backlog(&self) -> bool {
        self.pools.iter().any(|pool| pool.backlog.len() > 0)
    }

    /// Brings the usage history up to `now`. It must come before any change in what queues hold.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.now = now;
        if self.tree.as_mut().is_some_and(|tree| tree.advance(now)) {
            self.review_at = now;
        }
    }

    pub(crate) fn set_past_usage(&mut self, leaves: &[(QueueId, Slot, f64)]) {
        if let Some(tree) = &mut self.tree {
            tree.set_past_usage(leaves);
            self.review_at = self.now;
        }
    }

    /// It differs once a job has come, gone, changed or moved, or a node has changed. It takes time in
    /// proportion to the nodes and the jobs.
    pub(crate) fn digest(&self) -> u64 {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let of_job = |record: &Record| {
            let spans = record
                .placed
                .spans()
                .iter()
                .copied()
                .flat_map(Span::by_node);
            let places = spans.map(|span| {
                hasher
                    .hash_one((span.nodes.start, span.group))
                    .wrapping_mul(span.tasks.into())
            });
            let wants = record.ticket.map(|job| (job.shape, job.tasks, job.form));
            let terms = (
                record.id,
                record.priority,
                record.queue,
                record.preemptible,
                record.policy,
                wants,
            );
            hasher.hash_one((terms, places.fold(0, u64::wrapping_add)))
        };
        let of_node = |node| {
            let kind = self.nodes.kind_of(node);
            hasher.hash_one((node, kind.class, kind.space.free))
        };
        let jobs = self.jobs.values().map(|record| of_job(record));
        jobs.chain((0..self.nodes.count()).map(of_node))
            .fold(0, u64::wrapping_add)
    }

    pub(crate) fn review_at(&self) -> Time {
        self.review_at
    }

    /// Has the queues looked at again by then, even if nothing happens.
    pub(crate) fn review_by(&mut self, time: Time) {
        self.review_at = self.review_at.min(time);
    }

    pub(crate) fn has_changed_pool(&self) -> bool {
        self.pools.iter().any(Pool::has_changed)
    }

    /// Has the next pass look at the pool's jobs, for a cause that lies outside the state.
    pub(crate) fn revisit(&mut self, pool: PoolId) {
        self.pools[pool].note(PoolEvent::Revisit);
    }

    pub(crate) fn revisit_all(&mut self) {
        (0..self.pools.len()).for_each(|pool| self.revisit(pool));
    }

    /// A pass has started all that it can in the pool.
    pub(crate) fn mark_visited(&mut self, pool: PoolId) {
        self.pools[pool].mark_visited();
    }

    /// A pass is about to visit every pool, with the queues' shares as they now are.
    pub(crate) fn begin_round(&mut self) {
        self.review_at = Time::NEVER;
        self.pools.iter_mut().for_each(Pool::mark_visited);
        if let Some(tree) = &mut self.tree {
            tree.refresh_shares();
        }
    }

    /// Backfill has worked out that the job fits by `time`. See [`Pool::keeps_shadow`].
    pub(crate) fn watch_shadow(&mut self, pool: PoolId, job: JobId, time: Time) {
        self.pools[pool].watch_shadow(job, time);
    }
}
