//! Jobs, as a driver describes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_energy::{Duration, Speed};
use serde::{Deserialize, Serialize};

use crate::{Declared, JobPolicy, Locality, NodeSet, PartitionId, QueueId, Resources, Ties};

/// Chosen by the driver. Of jobs submitted at the same instant, the lower id goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct JobId(pub u64);

/// An event named a job that was never accepted, or has already ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no job {}", .0.0)]
pub struct UnknownJob(pub JobId);

/// Chosen by the driver. The planner learns run times user by user.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
pub struct UserId(pub u32);

/// All that the scheduler knows of a job. Its true run time is deliberately absent.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Unique among the jobs that have not ended.
    pub id: JobId,
    /// Its owner.
    pub user: UserId,
    /// Where it may run.
    pub partition: PartitionId,
    /// The leaf queue that it is charged to. It is ignored on a cluster without queues.
    pub queue: QueueId,
    /// Within its queue, a higher one goes first and may preempt a lower one.
    pub priority: i32,
    /// Whether it may be evicted. Only such a job may take its queue past its quota.
    pub preemptible: bool,
    /// What it runs. Earlier groups get their places first, and lose them last.
    pub groups: Vec<TaskGroup>,
    /// How many of the tasks outside subgroups must run together, or `None` for all. The rest are
    /// elastic: they start and are evicted one at a time.
    pub minimum: Option<u32>,
    /// How close together all its tasks must be.
    pub locality: Locality,
    /// Parts of the job with a minimum or a locality of their own, parents first.
    pub subgroups: Vec<Subgroup>,
    /// How many of those directly under the job must have their minimum, or `None` for all. Each of the
    /// others starts and is evicted as a whole.
    pub min_subgroups: Option<u16>,
    /// The longest that it may run.
    pub limit: Option<Duration>,
    /// Whether no two of its groups may share a node. That binds the tasks that start together.
    pub groups_apart: bool,
    /// How long the planner or an advisor may hold it, or `None` for as long as other jobs.
    pub max_delay: Option<Duration>,
    /// Set if it may be paused, to the time that each pause adds to its run. `None` leaves
    /// that to its partition.
    pub pause_cost: Option<Duration>,
    /// How slowly it may be made to run. `None` leaves that to its partition.
    pub least_speed: Option<Speed>,
    /// Its run time, if it says. That takes the place of any limit.
    pub declared: Option<Declared>,
    /// What the site's accounting attaches to it.
    pub policy: Option<Box<JobPolicy>>,
}

impl Job {
    /// The most task groups, and the most subgroups, that a job may have.
    pub const MOST_GROUPS: usize = 4096;
    /// The priority of a job that gives none.
    pub const DEFAULT_PRIORITY: i32 = 50;

    /// A preemptible gang without a limit, in the first partition and queue.
    pub fn new(id: JobId, groups: Vec<TaskGroup>) -> Job {
        Job {
            id,
            user: UserId::default(),
            partition: PartitionId::default(),
            queue: QueueId::default(),
            priority: Job::DEFAULT_PRIORITY,
            preemptible: true,
            groups,
            minimum: None,
            locality: Locality::default(),
            subgroups: Vec::new(),
            min_subgroups: None,
            limit: None,
            groups_apart: false,
            max_delay: None,
            pause_cost: None,
            least_speed: None,
            declared: None,
            policy: None,
        }
    }
}

/// Identical tasks.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskGroup {
    /// The number of tasks.
    pub count: u32,
    /// What each needs, all on one node. Less than one GPU is a share of one device.
    pub request: Resources,
    /// A share of a device given by its memory, in place of GPUs in `request`. 0 for none.
    pub gpu_memory_mib: u32,
    /// On how many devices of its node each task needs its share.
    pub devices: u8,
    /// Whether each needs a different node. Other jobs may still share those nodes.
    pub distinct_nodes: bool,
    /// The labels that their nodes must have.
    pub selector: Selector,
    /// A position in [`Job::subgroups`].
    pub subgroup: Option<u16>,
    /// How they depend on where other tasks are, and those on them.
    pub ties: Option<Arc<Ties>>,
}

impl TaskGroup {
    /// Tasks that may share nodes with each other.
    pub fn anywhere(count: u32, request: Resources) -> TaskGroup {
        TaskGroup {
            count,
            request,
            gpu_memory_mib: 0,
            devices: 1,
            distinct_nodes: false,
            selector: Selector::default(),
            subgroup: None,
            ties: None,
        }
    }

    /// One task on each of `nodes` nodes.
    pub fn one_per_node(nodes: u32, request: Resources) -> TaskGroup {
        TaskGroup {
            distinct_nodes: true,
            ..TaskGroup::anywhere(nodes, request)
        }
    }
}

/// A part of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Subgroup {
    /// An earlier position in [`Job::subgroups`], or `None` directly under the job.
    pub parent: Option<u16>,
    /// How many of its own tasks must run together, or `None` for all.
    pub minimum: Option<u32>,
    /// As [`Job::min_subgroups`].
    pub min_subgroups: Option<u16>,
    /// How close together its tasks and those of its subgroups must be, within what its parent
    /// chose.
    pub locality: Locality,
}

/// Which nodes a task may run on, by their labels and by name. The default accepts every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Option<Arc<Conditions>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Conditions {
    labels: BTreeMap<String, Vec<String>>,
    excluded: NodeSet,
}

impl Selector {
    /// Accepts the nodes that have, for every label, one of its values.
    pub fn new(labels: BTreeMap<String, Vec<String>>) -> Selector {
        Selector((!labels.is_empty()).then(|| {
            Arc::new(Conditions {
                labels,
                excluded: NodeSet::EMPTY,
            })
        }))
    }

    /// The same, but for these nodes.
    pub fn excluding(mut self, nodes: &NodeSet) -> Selector {
        for &range in nodes.ranges() {
            Arc::make_mut(self.0.get_or_insert_default())
                .excluded
                .insert(range);
        }
        self
    }

    /// For every label, the values that it accepts.
    pub(crate) fn labels(&self) -> BTreeMap<String, Vec<String>> {
        let labels = self.0.as_ref().map(|conditions| conditions.labels.clone());
        labels.unwrap_or_default()
    }

    /// The same, but excluding no node by name.
    pub(crate) fn by_labels_alone(&self) -> Selector {
        Selector::new(self.labels())
    }

    /// No index knows of these, so placement must be told to pass them over.
    pub(crate) fn excluded(&self) -> &NodeSet {
        static NONE: NodeSet = NodeSet::EMPTY;
        self.0
            .as_ref()
            .map_or(&NONE, |conditions| &conditions.excluded)
    }

    #[inline]
    pub(crate) fn accepts(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.as_ref().is_none_or(|wanted| {
            wanted.labels.iter().all(|(label, values)| {
                labels
                    .get(label)
                    .is_some_and(|value| values.contains(value))
            })
        })
    }
}
