//! What the scheduler is told of a logged job: its tasks, its partition, its queue and its class.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use ebbtide_core::{
    Cluster, Job, JobId, NodeGroup, PartitionId, QueueId, Resources, Selector, Slot, TaskGroup,
    UserId,
};
use ebbtide_formats::hardware::mig_share;
use ebbtide_formats::{ClusterFile, JobClass, JobLog, LogFormat, LoggedJob, Membership, Origin};

/// What an inferred cluster calls the partition of jobs that were logged without one.
pub const UNNAMED_PARTITION: &str = "(none)";

#[derive(Clone, Debug)]
pub(crate) struct Requests {
    /// For each of the log's partitions, the cluster's.
    partitions: Vec<Option<PartitionId>>,
    /// For each of the log's lists of GPU models.
    selectors: Vec<Selector>,
    /// Likewise. Set for a MIG profile whose slices the cluster counts as GPUs, to the thousandths
    /// of a card in one.
    slices: Vec<Option<u32>>,
    limits_memory: bool,
    queue_of: Membership<QueueId>,
    class_of: Membership<JobClass>,
}

impl Requests {
    /// With any partition that has to stand in for some of the log's.
    pub(crate) fn new(log: &JobLog, site: &ClusterFile) -> (Requests, Option<PartitionId>) {
        let (partitions, stand_in) = match_partitions(log, site);
        let models = gpu_models(&site.cluster);
        // sacct tells which model a job got, and that need not be what it asked for.
        let selector = |wanted| model_selector(wanted, &models, log.format == LogFormat::Pods);
        let requests = Requests {
            partitions,
            selectors: log.gpu_models.iter().map(selector).collect(),
            slices: log
                .gpu_models
                .iter()
                .map(|model| {
                    if models.contains(model) {
                        mig_share(model)
                    } else {
                        None
                    }
                })
                .collect(),
            limits_memory: site
                .cluster
                .groups
                .iter()
                .any(|group| group.capacity[Slot::MEMORY] != Resources::UNLIMITED),
            queue_of: site.queue_of.clone(),
            class_of: site.class_of.clone(),
        };
        (requests, stand_in)
    }

    pub(crate) fn job(&self, index: usize, logged: &LoggedJob, log: &JobLog) -> Job {
        let mut tasks = tasks_of(logged);
        // Without its memory, a task has the same shape as many others, which is faster.
        tasks.request[Slot::MEMORY] *= u64::from(self.limits_memory);
        tasks.selector = self.selectors[logged.gpu_models as usize].clone();
        if let Some(slice) = self.slices[logged.gpu_models as usize] {
            tasks.request[Slot::GPU] = (tasks.request[Slot::GPU] as f64 / f64::from(slice)).round()
                as u64
                * Resources::WHOLE;
        }
        let mut job = Job::new(JobId(index as u64), vec![tasks]);
        job.user = UserId(logged.user);
        job.partition = self.partitions[logged.partition as usize].unwrap_or(PartitionId(u32::MAX));
        job.queue = self.queue(logged, log).unwrap_or(QueueId(u32::MAX));
        job.limit = logged.limit;
        job.declared = logged.declared();
        if let Some(class) = find(&self.class_of, logged, log) {
            class.apply(&mut job);
        }
        job
    }

    /// Equal for jobs that the scheduler accepts or refuses alike. A log has few different ones.
    pub(crate) fn likeness(&self, job: &LoggedJob) -> impl Hash + Eq + use<> {
        let origin_matters = !(self.queue_of.is_empty() && self.class_of.is_empty());
        let size = (
            job.cores,
            job.nodes,
            job.executors.as_ref().map(|executors| executors.count),
            job.millicores(),
            job.milligpus(),
            self.limits_memory.then_some(job.memory),
        );
        (
            size,
            job.limit,
            job.partition,
            job.gpu_models,
            origin_matters.then_some((job.user, job.account, job.qos)),
        )
    }

    pub(crate) fn queue(&self, logged: &LoggedJob, log: &JobLog) -> Option<QueueId> {
        find(&self.queue_of, logged, log)
    }
}

fn find<T: Copy>(members: &Membership<T>, job: &LoggedJob, log: &JobLog) -> Option<T> {
    if members.is_empty() {
        return None;
    }
    let origin: Origin = [
        log.users.get(job.user),
        log.accounts.get(job.account),
        log.qos.get(job.qos),
        log.partitions.get(job.partition),
    ];
    members.of(origin)
}

pub(crate) fn gpu_models(cluster: &Cluster) -> BTreeSet<&str> {
    cluster
        .groups
        .iter()
        .filter_map(NodeGroup::gpu_model)
        .collect()
}

/// Selects those of `models` that are among the `wanted`, which have bars between them. If none is,
/// it selects no node where the wish `is_binding` and the cluster names any model, and otherwise
/// every node.
pub(crate) fn model_selector(wanted: &str, models: &BTreeSet<&str>, is_binding: bool) -> Selector {
    let is_wanted = |model: &&&str| {
        wanted
            .split('|')
            .any(|name| name.trim().eq_ignore_ascii_case(model))
    };
    let found: Vec<String> = models
        .iter()
        .filter(is_wanted)
        .map(|&model| model.into())
        .collect();
    match found.is_empty() && (!is_binding || wanted.is_empty() || models.is_empty()) {
        true => Selector::default(),
        false => Selector::new(BTreeMap::from([(NodeGroup::GPU_MODEL.into(), found)])),
    }
}

/// A job is an even share of its request on each of its nodes or, if the log gives no nodes, one
/// task for each executor or core. GPUs cannot be shared out like that, so a job with some takes
/// one node.
#[inline(always)]
pub fn tasks_of(job: &LoggedJob) -> TaskGroup {
    let nodes = job.nodes.or((job.gpus > 0).then_some(1));
    let tasks = nodes
        .or(job.executors.as_ref().map(|executors| executors.count))
        .unwrap_or(job.cores);
    let each = |total: u64| total / u64::from(tasks);
    // GPUs that do not divide evenly are still whole on each node.
    let whole_gpus = u64::from(job.gpus.div_ceil(nodes.unwrap_or(1)));
    let has_shares = job.milligpus() != u64::from(job.gpus) * Resources::WHOLE;
    let request = Resources::default()
        .with(Slot::CPU, each(job.millicores()).max(1))
        .with(Slot::MEMORY, each(job.memory))
        .with(
            Slot::GPU,
            if has_shares {
                each(job.milligpus())
            } else {
                whole_gpus * Resources::WHOLE
            },
        );
    match nodes {
        Some(nodes) => TaskGroup::one_per_node(nodes, request),
        None => TaskGroup::anywhere(tasks, request),
    }
}

/// The cluster's partition for each of the log's, and any that had to stand in.
pub fn match_partitions(
    log: &JobLog,
    site: &ClusterFile,
) -> (Vec<Option<PartitionId>>, Option<PartitionId>) {
    let declared = || (0..).map(PartitionId).zip(&site.cluster.partitions);
    let find = |logged: &str| {
        let logged = if logged.is_empty() {
            UNNAMED_PARTITION
        } else {
            logged
        };
        let exact = declared().find(|(_, partition)| partition.name == logged);
        // Fixed-width sacct output cuts a long name short, and ends it with a plus.
        let stem = logged.strip_suffix('+');
        let mut longer = declared()
            .filter(|(_, partition)| stem.is_some_and(|stem| partition.name.starts_with(stem)));
        let only_longer = match (longer.next(), longer.next()) {
            (only, None) => only,
            _ => None,
        };
        exact.or(only_longer).map(|(id, _)| id)
    };
    // An SWF log describes one machine, and its partitions count only if the cluster names some.
    let names_any = log.partitions.iter().any(|name| find(name).is_some());
    let merges = !site.declares_partitions || log.format == LogFormat::Swf && !names_any;
    let largest = declared()
        .min_by_key(|(_, partition)| Reverse(partition.nodes.count()))
        .map(|(id, _)| id);
    let stands_in = |name: &str| merges || name.is_empty() && find(name).is_none();
    let matched = log
        .partitions
        .iter()
        .map(|name| if stands_in(name) { largest } else { find(name) });
    let had_a_choice =
        site.cluster.partitions.len() > 1 || merges && log.partitions.iter().len() > 1;
    let stand_in = if had_a_choice && log.partitions.iter().any(stands_in) {
        largest
    } else {
        None
    };
    (matched.collect(), stand_in)
}
