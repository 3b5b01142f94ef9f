//! Queues, and how they share the cluster. `docs/design/fair-share.md` gives the rules in full.

use ebbtide_energy::Duration;
use jiff::tz::TimeZone;

use super::resources::{ResourceNames, Resources, Slot};

/// A position in [`Sharing::queues`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u32);

impl QueueId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A team, a project or a department. Its amounts are laid out by [`Sharing::resource_names`].
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    /// What users call it.
    pub name: String,
    /// Parents must form no cycle. Only a queue without children holds jobs.
    pub parent: Option<QueueId>,
    /// What it is guaranteed.
    pub quota: Resources,
    /// What it may never exceed.
    pub limit: Resources,
    /// Its part of what quotas leave over, against its siblings' weights.
    pub weight: Resources,
    /// A higher one is served first from what quotas leave over.
    pub priority: i32,
    /// How long its jobs run before one of the same queue may preempt them. `None` defers to the
    /// parent.
    pub preempt_min_runtime: Option<Duration>,
    /// The same, before another queue may reclaim their room.
    pub reclaim_min_runtime: Option<Duration>,
    /// The share of each resource of the cluster that it has used, where no [`History`] is kept.
    pub past_usage: Vec<(Slot, f64)>,
    /// For the fair-share factor: a leaf has its parent's, and the children of any other queue count
    /// as its parent's own.
    pub follows_parent: bool,
}

impl Queue {
    /// A top-level queue without a quota or a limit, and with a weight of 1.
    pub fn new(name: &str) -> Queue {
        Queue {
            name: name.into(),
            parent: None,
            quota: Resources::default(),
            limit: Resources::all(Resources::UNLIMITED),
            weight: Resources::all(Resources::WHOLE),
            priority: 100,
            preempt_min_runtime: None,
            reclaim_min_runtime: None,
            past_usage: Vec::new(),
            follows_parent: false,
        }
    }
}

/// The queue tree and its rules. Without queues there is no fair share, and no job evicts another.
#[derive(Clone, Debug, PartialEq)]
pub struct Sharing {
    /// What queues count: `cpu`, `memory`, `gpu`, and any [GPU models](Sharing::MODEL_PREFIX).
    pub resource_names: ResourceNames,
    /// Oldest first.
    pub queues: Vec<Queue>,
    /// What shares and priorities are grounds for.
    pub regime: Regime,
    /// How past usage is measured, if it is.
    pub history: Option<History>,
    /// How strongly past usage lowers a queue's part of what quotas leave over.
    pub history_weight: f64,
    /// How many jobs one consolidation may think of moving.
    pub consolidation_victims: u32,
    /// At least 1. A larger one keeps a queue over its share from reclaiming from one that is
    /// further over.
    pub reclaim_margin: f64,
    /// Where the search for a victim's [`Queue::reclaim_min_runtime`] begins.
    pub min_runtime_from: MinRuntimeFrom,
    /// How long a gang may run below its minimum before it is evicted.
    pub stale_after: Duration,
    /// How long a job may be overtaken, or how much work it may lose, before nothing may do so
    /// again.
    pub starvation_limit: Duration,
    /// Under greedy backfill, how long a gang waits before room is kept for it all the same.
    pub keep_room_after: Option<Duration>,
}

impl Default for Sharing {
    fn default() -> Sharing {
        Sharing {
            resource_names: ResourceNames::default(),
            queues: Vec::new(),
            regime: Regime::default(),
            history: None,
            history_weight: 1.0,
            consolidation_victims: 16,
            reclaim_margin: 1.0,
            min_runtime_from: MinRuntimeFrom::default(),
            stale_after: Duration::MINUTE,
            starvation_limit: Duration::DAY,
            keep_room_after: None,
        }
    }
}

impl Sharing {
    /// A resource named like `gpu:A100` counts the GPUs of that model, which count as `gpu` too.
    pub const MODEL_PREFIX: &str = "gpu:";

    /// The queue and those above it.
    pub(crate) fn path(&self, id: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        std::iter::successors(Some(id), |id| self.queues[id.index()].parent)
    }

    pub(crate) fn model_slot(&self, model: &str) -> Option<Slot> {
        let names_it = |name: &str| name.strip_prefix(Sharing::MODEL_PREFIX) == Some(model);
        self.resource_names
            .iter()
            .find(|(_, name)| names_it(name))
            .map(|(slot, _)| slot)
    }
}

/// What shares and priorities are grounds for. Under either, a job may
/// [preempt](crate::JobPolicy::preempts) by class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Regime {
    /// A queue takes back what it has lent, and a job's priority counts only within its queue,
    /// where it may preempt.
    #[default]
    Quotas,
    /// They only decide whose turn it is, and a job's priority comes before its queue's share.
    Accounts,
}

/// The queue from which the search for a minimum run time goes up the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MinRuntimeFrom {
    /// The victim's side of the place where its path and the claimant's part.
    #[default]
    Fork,
    /// The victim's own queue.
    Leaf,
}

/// How a queue's past usage is measured.
#[derive(Clone, Debug, PartialEq)]
pub struct History {
    /// What counts.
    pub window: Window,
    /// The age at which usage counts half. Without one, all in the window counts in full.
    pub half_life: Option<Duration>,
}

/// A stretch of time that ends now.
#[derive(Clone, Debug, PartialEq)]
pub enum Window {
    /// Always this long.
    Sliding(Duration),
    /// It begins anew at each multiple of this since the Unix epoch.
    Tumbling(Duration),
    /// It begins anew on the first of each month, in this zone.
    Monthly(TimeZone),
    /// It begins anew at each of these times, in this zone.
    Cron(Box<croner::Cron>, TimeZone),
}

/// How a queue stands, its whole subtree included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueState {
    /// What its tasks with a place take.
    pub allocated: Resources,
    /// That and what its waiting tasks ask for, up to its limit.
    pub demand: Resources,
    /// Its part of the cluster.
    pub fair_share: Resources,
}
