//! Fits a log to a cluster: which jobs can run there, in which partition, and for how long.

use std::collections::BTreeMap;

use ebbtide_core::{Cap, Cluster, Config, Job, PartitionId, QueueId, Rejection, Scheduler, Slot};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{ClusterFile, JobLog, LogFormat, LoggedJob};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;

use crate::requests::Requests;

/// What becomes of the time that a job ran past a limit of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overruns {
    /// It is cut off.
    Cut,
    /// The job runs it again, as the site let it.
    Kept,
}

/// The jobs of a replay.
#[derive(Clone, Debug)]
pub struct Workload {
    /// Its jobs are those that are replayed, in queue order, each with the limit that applies to it
    /// and its run time cut to that.
    pub log: JobLog,
    /// How many jobs are left out, by reason. Each reason follows a count of jobs.
    pub skipped: BTreeMap<String, u64>,
    /// The work of the jobs that ran at the site and do not fit this cluster.
    pub rejected_core_hours: f64,
    /// How many of those would fit if the log's CPUs were threads, two or four to each of the
    /// cluster's cores.
    pub too_wide_in_threads: u64,
    /// The jobs that ran past their limit.
    pub cut_jobs: u64,
    /// The work that they did past it.
    pub cut_core_hours: f64,
    /// The jobs that have no limit of their own, and take their partition's or the default.
    pub borrowed_limits: u64,
    /// Where jobs go whose partition is not logged or not used, if that is worth telling.
    pub stand_in_partition: Option<PartitionId>,
    requests: Requests,
}

impl Workload {
    /// Leaves out the jobs that a scheduler with `config` would refuse.
    pub fn new(
        mut log: JobLog,
        site: &ClusterFile,
        config: Config,
        overruns: Overruns,
    ) -> Workload {
        count_gigabytes_as(&site.cluster, &mut log);
        let mut jobs = std::mem::take(&mut log.jobs);
        let (requests, stand_in_partition) = Requests::new(&log, site);
        let mut workload = Workload {
            skipped: log
                .skipped
                .iter()
                .map(|(reason, &count)| (reason.to_string(), count))
                .collect(),
            log,
            rejected_core_hours: 0.0,
            too_wide_in_threads: 0,
            cut_jobs: 0,
            cut_core_hours: 0.0,
            borrowed_limits: 0,
            stand_in_partition,
            requests,
        };
        let scheduler = Scheduler::new(&site.cluster, config, Time::default());
        let mut verdicts = FxHashMap::default();
        let mut check = |workload: &Workload, job: &LoggedJob| {
            *verdicts
                .entry(workload.requests.likeness(job))
                .or_insert_with(|| scheduler.check(&workload.request(0, job)))
        };
        jobs.retain_mut(|job| match check(&workload, job) {
            Ok(_) if job.executors.is_some() => true,
            Ok(limit) => {
                workload.apply_limit(job, limit, overruns);
                true
            }
            Err(rejection) => {
                workload.reject(job, rejection, &site.cluster);
                let may_count_threads = !matches!(
                    workload.log.format,
                    LogFormat::Swf | LogFormat::Pods | LogFormat::Executors
                );
                if may_count_threads
                    && matches!(
                        rejection,
                        Rejection::TooWide | Rejection::TaskTooLarge(Slot::CPU)
                    )
                {
                    workload.too_wide_in_threads +=
                        u64::from(workload.fits_as_threads(job, &scheduler));
                }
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
        self.jobs()
            .iter()
            .fold(0.0, |sum, job| sum + job.replayed_core_hours())
    }

    /// When the first job is submitted.
    pub fn start(&self) -> Time {
        self.jobs()
            .first()
            .map_or(Time::default(), |job| job.submit)
    }

    /// What the scheduler is told of the job at `index`.
    pub fn request(&self, index: usize, logged: &LoggedJob) -> Job {
        self.requests.job(index, logged, &self.log)
    }

    /// The queue that one of its jobs is in, on a cluster with queues.
    pub fn queue_of(&self, job: &LoggedJob) -> Option<QueueId> {
        self.requests.queue(job, &self.log)
    }

    fn fits_as_threads(&self, job: &LoggedJob, scheduler: &Scheduler) -> bool {
        let mut in_cores = job.clone();
        [2, 4]
            .into_iter()
            .filter(|threads| job.cores.is_multiple_of(threads * job.nodes.unwrap_or(1)))
            .any(|threads| {
                in_cores.cores = job.cores / threads;
                scheduler.check(&self.request(0, &in_cores)).is_ok()
            })
    }

    fn apply_limit(&mut self, job: &mut LoggedJob, limit: Option<Duration>, overruns: Overruns) {
        if job.limit == limit && overruns == Overruns::Kept {
            return;
        }
        self.borrowed_limits += u64::from(job.limit != limit);
        job.limit = limit;
        if let Some(limit) = limit.filter(|&limit| job.run > limit) {
            self.cut_jobs += 1;
            self.cut_core_hours += job.exact_cores() * (job.run - limit).as_hours();
            job.set_run(limit);
        }
    }

    fn reject(&mut self, job: &LoggedJob, rejection: Rejection, cluster: &Cluster) {
        let reason = match rejection {
            Rejection::TooWide => "too wide for the cluster or partition".into(),
            Rejection::TaskTooLarge(slot) => {
                format!(
                    "too wide in {} for any node",
                    cluster.resource_names.name(slot)
                )
            }
            Rejection::LimitTooLong => "with a limit over the partition's max_time".into(),
            Rejection::UnknownPartition => {
                format!(
                    "in partition {:?}, which the cluster file lacks",
                    self.log.partitions.get(job.partition)
                )
            }
            Rejection::OverPowerCap => "that would break the power cap even alone".into(),
            Rejection::NoSuchNode => "with a GPU model that no node has".into(),
            Rejection::NotInLeafQueue => {
                "that no queue lists, with no default queue to take them".into()
            }
            Rejection::OverCap(breach) => format!(
                "{} of {} in the queue {:?}",
                if breach.cap == Cap::Limit {
                    "larger than the limit"
                } else {
                    "not preemptible and larger than the quota"
                },
                cluster.sharing.resource_names.name(breach.resource),
                cluster.sharing.queues[breach.queue.0 as usize].name
            ),
            other => format!("refused because {other}"),
        };
        *self.skipped.entry(reason).or_default() += 1;
        self.rejected_core_hours += job.replayed_core_hours();
    }
}

/// A list of executors says only "GB". They are binary ones unless the cluster's are decimal, so
/// that an executor of 12 fits a node of 12.
fn count_gigabytes_as(cluster: &Cluster, log: &mut JobLog) {
    let mut sizes = cluster
        .groups
        .iter()
        .map(|group| group.capacity[Slot::MEMORY]);
    if log.format == LogFormat::Executors
        && sizes.all(|size| size.is_multiple_of(1_000_000_000) && !size.is_multiple_of(1 << 20))
    {
        log.jobs
            .iter_mut()
            .for_each(|job| job.memory = (job.memory >> 30) * 1_000_000_000);
    }
}

/// Moves every job by whole days so that the first falls on `date`, and returns how many.
pub fn move_log(log: &mut JobLog, date: Date, zone: &TimeZone) -> i64 {
    let Some(first) = log.jobs.iter().map(|job| job.submit).min() else {
        return 0;
    };
    let date_after = |days: i64| {
        zone.to_datetime((first + Duration::DAY * days).timestamp())
            .date()
    };
    let days = date.duration_since(date_after(0)).as_hours() / 24;
    // Summer time can tip a job that is near midnight into the neighbouring day.
    let days = [days, days - 1, days + 1]
        .into_iter()
        .find(|&days| date_after(days) == date)
        .unwrap_or(days);
    for job in &mut log.jobs {
        job.submit = job.submit + Duration::DAY * days;
        job.start = job.start + Duration::DAY * days;
        let deadline = job
            .executors
            .as_mut()
            .and_then(|executors| executors.deadline.as_mut());
        deadline
            .into_iter()
            .for_each(|deadline| *deadline = *deadline + Duration::DAY * days);
    }
    days
}
