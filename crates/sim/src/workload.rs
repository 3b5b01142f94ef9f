//! Fits a log to a cluster: which jobs can run there, in which partition, and for how long.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_core::{
    Cluster, Config, Duration, Job, JobId, PartitionId, Rejection, Resources, Scheduler, Slot, TaskGroup,
    Time, UserId,
};
use ebbtide_formats::{ClusterFile, JobLog, LogFormat, LoggedJob};
use jiff::civil::Date;
use jiff::tz::TimeZone;

/// What an inferred cluster calls the partition of jobs that were logged without one.
pub(crate) const UNNAMED_PARTITION: &str = "(none)";

/// The jobs of a replay.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// Its jobs are those that are replayed, in queue order, each with the limit that applies to it
    /// and its run time cut to that.
    pub log: JobLog,
    /// How many jobs are left out, by reason. Each reason follows a count of jobs.
    pub skipped: BTreeMap<String, u64>,
    /// The work of the jobs that ran at the site and do not fit this cluster.
    pub rejected_core_hours: f64,
    /// The jobs that ran past their limit.
    pub cut_jobs: u64,
    /// The work that they did past it.
    pub cut_core_hours: f64,
    /// The jobs that have no limit of their own, and take their partition's or the default.
    pub borrowed_limits: u64,
    /// Where jobs go whose partition is not logged or not used, if that is worth telling.
    pub stand_in_partition: Option<PartitionId>,
    /// When a job first ended at the site.
    pub(crate) first_logged_end: Time,
    /// For each of the log's partitions, the cluster's.
    partitions: Vec<Option<PartitionId>>,
    limits_memory: bool,
}

impl Workload {
    pub(crate) fn new(mut log: JobLog, site: &ClusterFile, default_limit: Option<Duration>) -> Workload {
        let first_logged_end = log.jobs.iter().map(|job| job.start + job.run).min().unwrap_or_default();
        let mut jobs = std::mem::take(&mut log.jobs);
        let (partitions, stand_in_partition) = match_partitions(&log, site);
        let mut workload = Workload {
            skipped: log.skipped.iter().map(|(reason, &count)| (reason.to_string(), count)).collect(),
            log,
            rejected_core_hours: 0.0,
            cut_jobs: 0,
            cut_core_hours: 0.0,
            borrowed_limits: 0,
            first_logged_end,
            stand_in_partition,
            partitions,
            limits_memory: site
                .cluster
                .groups
                .iter()
                .any(|group| group.capacity[Slot::MEMORY] != Resources::UNLIMITED),
        };
        let mut config = Config::default();
        config.default_limit = default_limit;
        let scheduler = Scheduler::new(&site.cluster, config, Time::default());
        jobs.retain_mut(|job| match scheduler.check(&workload.request(0, job)) {
            Ok(limit) => {
                workload.apply_limit(job, limit);
                true
            }
            Err(rejection) => {
                workload.reject(job, rejection, &site.cluster);
                false
            }
        });
        // The sort is stable, so the file's order breaks ties.
        if !jobs.is_sorted_by_key(|job| job.submit) {
            jobs.sort_by_key(|job| job.submit);
        }
        workload.log.jobs = jobs;
        workload
    }

    /// The jobs, in queue order.
    pub fn jobs(&self) -> &[LoggedJob] {
        &self.log.jobs
    }

    /// How many jobs are left out.
    pub fn skipped_count(&self) -> u64 {
        self.skipped.values().sum()
    }

    /// The work that every policy does.
    pub fn core_hours(&self) -> f64 {
        self.jobs().iter().fold(0.0, |sum, job| sum + job.replayed_core_hours())
    }

    /// When the first job is submitted.
    pub fn start(&self) -> Time {
        self.jobs().first().map_or(Time::default(), |job| job.submit)
    }

    /// What the scheduler is told of the job at `index`.
    pub(crate) fn request(&self, index: usize, logged: &LoggedJob) -> Job {
        let mut tasks = tasks_of(logged);
        // Without its memory, a task has the same shape as many others, which is faster.
        tasks.request[Slot::MEMORY] *= u64::from(self.limits_memory);
        let mut job = Job::new(JobId(index as u64), tasks);
        job.user = UserId(logged.user);
        job.partition = self.partitions[logged.partition as usize].unwrap_or(PartitionId(u32::MAX));
        job.limit = logged.limit;
        job
    }

    fn apply_limit(&mut self, job: &mut LoggedJob, limit: Option<Duration>) {
        self.borrowed_limits += u64::from(job.limit != limit);
        job.limit = limit;
        if let Some(limit) = limit.filter(|&limit| job.run > limit) {
            self.cut_jobs += 1;
            self.cut_core_hours += f64::from(job.cores) * (job.run - limit).as_hours();
            job.run = limit;
        }
    }

    fn reject(&mut self, job: &LoggedJob, rejection: Rejection, cluster: &Cluster) {
        let reason = match rejection {
            Rejection::TooWide => "too wide for the cluster or partition".into(),
            Rejection::TaskTooLarge(slot) => {
                format!("too wide in {} for any node", cluster.resource_names.name(slot))
            }
            Rejection::LimitTooLong => "with a limit over the partition's max_time".into(),
            Rejection::UnknownPartition => {
                format!(
                    "in partition {:?}, which the cluster file lacks",
                    self.log.partitions.get(job.partition)
                )
            }
            other => format!("refused because {other}"),
        };
        *self.skipped.entry(reason).or_default() += 1;
        self.rejected_core_hours += job.replayed_core_hours();
    }
}

/// Moves every job by whole days so that the first falls on `date`, and returns how many.
pub(crate) fn move_log(log: &mut JobLog, date: Date, zone: &TimeZone) -> i64 {
    let Some(first) = log.jobs.iter().map(|job| job.submit).min() else { return 0 };
    let date_after = |days: i64| zone.to_datetime((first + Duration::DAY * days).timestamp()).date();
    let days = date.duration_since(date_after(0)).as_hours() / 24;
    // Summer time can tip a job that is near midnight into the neighbouring day.
    let days = [days, days - 1, days + 1].into_iter().find(|&days| date_after(days) == date).unwrap_or(days);
    for job in &mut log.jobs {
        (job.submit, job.start) = (job.submit + Duration::DAY * days, job.start + Duration::DAY * days);
    }
    days
}

/// A job is an even share of its request on each of its nodes or, if the log gives no nodes, one
/// task for each core. GPUs cannot be shared out like that, so a job with some takes one node.
pub(crate) fn tasks_of(job: &LoggedJob) -> TaskGroup {
    let nodes = job.nodes.or((job.gpus > 0).then_some(1));
    let each = |total: u64| total / u64::from(nodes.unwrap_or(job.cores));
    let request = Resources::default()
        .with(Slot::CPU, each(u64::from(job.cores) * Resources::WHOLE).max(1))
        .with(Slot::MEMORY, each(job.memory))
        .with(Slot::GPU, each(u64::from(job.gpus) * Resources::WHOLE));
    match nodes {
        Some(nodes) => TaskGroup::one_per_node(nodes, request),
        None => TaskGroup::anywhere(job.cores, request),
    }
}

/// The cluster's partition for each of the log's, and any that had to stand in.
fn match_partitions(log: &JobLog, site: &ClusterFile) -> (Vec<Option<PartitionId>>, Option<PartitionId>) {
    let declared = || (0..).map(PartitionId).zip(&site.cluster.partitions);
    let find = |logged: &str| {
        let logged = if logged.is_empty() { UNNAMED_PARTITION } else { logged };
        let exact = declared().find(|(_, partition)| partition.name == logged);
        // Fixed-width sacct output cuts a long name short, and ends it with a plus.
        let stem = logged.strip_suffix('+');
        let mut longer =
            declared().filter(|(_, partition)| stem.is_some_and(|stem| partition.name.starts_with(stem)));
        exact.or_else(|| longer.next().filter(|_| longer.next().is_none())).map(|(id, _)| id)
    };
    // An SWF log describes one machine, and its partitions count only if the cluster names some.
    let names_any = log.partitions.iter().any(|name| find(name).is_some());
    let merges = !site.declares_partitions || log.format == LogFormat::Swf && !names_any;
    let largest = declared().min_by_key(|(_, partition)| Reverse(partition.nodes.count())).map(|(id, _)| id);
    let stands_in = |name: &str| merges || name.is_empty() && find(name).is_none();
    let matched = log.partitions.iter().map(|name| if stands_in(name) { largest } else { find(name) });
    let had_a_choice = site.cluster.partitions.len() > 1 || merges && log.partitions.iter().len() > 1;
    (matched.collect(), largest.filter(|_| had_a_choice && log.partitions.iter().any(stands_in)))
}
