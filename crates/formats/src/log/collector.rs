//! Gathers the records of one or more exports into a log, and settles what only the whole log can
//! tell.

use compact_str::{CompactString, format_compact};
use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;

use super::record::Record;
use super::{JobLog, LogFormat, LoggedJob, Names, SkipReason, chains};
use crate::Error;

pub(crate) struct Collector {
    log: JobLog,
    clusters: Names,
    /// One for each job.
    remarks: Vec<Remarks>,
    skipped: Vec<Skipped>,
    components: u64,
    /// The fault of an export without jobs, which counts only if no other has any.
    empty: Option<Error>,
    /// Whether the first text export has `JobID` and `Start`, by which runs are matched.
    keys: Option<[bool; 2]>,
}

/// What a job's record says that only the whole log has a use for.
#[derive(Clone, Copy)]
struct Remarks {
    /// A position in [`Collector::clusters`].
    cluster: u32,
    is_eligible_later: bool,
}

/// Kept until the end, since a later export may repeat the record, or show that the job ran after
/// all.
struct Skipped {
    id: CompactString,
    submit: Option<Time>,
    start: Option<Time>,
    reason: SkipReason,
    core_hours: f64,
}

impl Collector {
    pub(crate) fn new(name: &str) -> Collector {
        Collector {
            log: JobLog::new(name, LogFormat::SacctParsable),
            clusters: Names::default(),
            remarks: Vec::new(),
            skipped: Vec::new(),
            components: 0,
            empty: None,
            keys: None,
        }
    }

    pub(super) fn records(&self) -> usize {
        self.log.jobs.len() + self.skipped.len()
    }

    /// The log has the format of its first export with jobs.
    pub(super) fn begin_export(&mut self, format: LogFormat) {
        if self.records() == 0 {
            self.log.format = format;
        }
    }

    pub(super) fn assume(&mut self, assumption: String) {
        if !self.log.assumptions.contains(&assumption) {
            self.log.assumptions.push(assumption);
        }
    }

    pub(super) fn note_keys(&mut self, keys: [bool; 2]) {
        if *self.keys.get_or_insert(keys) != keys {
            self.assume("Only some of the exports have JobID and Start, so a run that is in two of them may count twice.".into());
        }
    }

    pub(crate) fn note_empty(&mut self, fault: Error) {
        self.empty.get_or_insert(fault);
    }

    /// `line_number` stands in for a missing id.
    pub(super) fn add(&mut self, record: &Record, line_number: u64) {
        let id = if record.id.is_empty() {
            format_compact!("line {line_number}")
        } else {
            CompactString::new(record.id)
        };
        let size = record.size;
        let run = record.elapsed.unwrap_or_default();
        let arrival = match record.arrival() {
            Ok(arrival) => arrival,
            Err(reason) => {
                let core_hours =
                    f64::from(size.cores.max(size.nodes).max(1)) * run.as_hours().max(0.0);
                return self.skipped.push(Skipped {
                    id,
                    submit: record.submit,
                    start: record.start,
                    reason,
                    core_hours,
                });
            }
        };
        self.log.has_starts |= record.start.is_some();
        self.components += u64::from(record.id.bytes().rev().skip(1).any(|byte| byte == b'+'));
        self.remarks.push(Remarks {
            cluster: self.clusters.number(record.cluster),
            is_eligible_later: Some(arrival) > record.submit,
        });
        let share = size.share_of_cards();
        let nodes = size.nodes.max(1);
        let suspended = record
            .suspended
            .unwrap_or_default()
            .seconds()
            .try_into()
            .unwrap_or(0);
        self.log.jobs.push(LoggedJob {
            id,
            user: self.log.users.number(record.user),
            partition: self.log.partitions.number(record.partition),
            account: self.log.accounts.number(record.account),
            qos: self.log.qos.number(record.qos),
            gpu_models: self.log.gpu_models.number(record.gpu_model),
            node_list: self.log.node_lists.number(record.node_list),
            reservation: self.log.reservations.number(record.reservation),
            submit: arrival,
            start: record.start.unwrap_or(arrival),
            run,
            limit: record.limit.filter(|&limit| limit > Duration::ZERO),
            cores: size.cores,
            allocated_cores: size.cores,
            nodes: (size.nodes > 0).then_some(size.nodes),
            gpus: share.map_or(size.gpus, |share| {
                share.div_ceil(1000).saturating_mul(nodes)
            }),
            memory: size.memory,
            still_running: record.still_running,
            suspended_seconds: suspended,
            fractions: share
                .map(|share| (size.cores.saturating_mul(1000), share.saturating_mul(nodes))),
            joules: size.joules,
            ..LoggedJob::default()
        });
    }

    /// Takes over the records of a later part of the same export.
    pub(super) fn append(&mut self, part: Collector) {
        let renumbered = |own: &mut Names, theirs: &Names| {
            theirs
                .iter()
                .map(|name| own.number(name))
                .collect::<Vec<u32>>()
        };
        let log = &mut self.log;
        let other = part.log;
        let users = renumbered(&mut log.users, &other.users);
        let partitions = renumbered(&mut log.partitions, &other.partitions);
        let accounts = renumbered(&mut log.accounts, &other.accounts);
        let qos = renumbered(&mut log.qos, &other.qos);
        let models = renumbered(&mut log.gpu_models, &other.gpu_models);
        let node_lists = renumbered(&mut log.node_lists, &other.node_lists);
        let reservations = renumbered(&mut log.reservations, &other.reservations);
        let clusters = renumbered(&mut self.clusters, &part.clusters);
        log.jobs.extend(other.jobs.into_iter().map(|job| LoggedJob {
            user: users[job.user as usize],
            partition: partitions[job.partition as usize],
            account: accounts[job.account as usize],
            qos: qos[job.qos as usize],
            gpu_models: models[job.gpu_models as usize],
            node_list: node_lists[job.node_list as usize],
            reservation: reservations[job.reservation as usize],
            ..job
        }));
        log.has_starts |= other.has_starts;
        let remarks = part.remarks.into_iter().map(|own| Remarks {
            cluster: clusters[own.cluster as usize],
            ..own
        });
        self.remarks.extend(remarks);
        self.skipped.extend(part.skipped);
        self.components += part.components;
    }

    pub(crate) fn finish(mut self) -> Result<JobLog, Error> {
        if let Some(fault) = self.empty.clone()
            && self.records() == 0
        {
            return Err(fault);
        }
        let repeats = self.drop_repeated_runs() + self.count_skipped();
        self.end_open_runs();
        let rows = self.log.jobs.len();
        let deferred: Vec<usize> = (0..rows)
            .filter(|&index| self.remarks[index].is_eligible_later)
            .collect();
        let linked = chains::link(&mut self.log.jobs, &deferred);
        let clusters: Vec<&str> = self
            .clusters
            .iter()
            .filter(|name| !name.is_empty())
            .take(10)
            .collect();
        let notes = [
            self.empty.as_ref().map(|fault| format!("An export adds no jobs. {fault}.")),
            (!deferred.is_empty()).then(|| {
                format!("A job counts as submitted when it became eligible to run, which is later for {} of {rows}.", deferred.len())
            }),
            (linked > 0).then(|| {
                format!("Of those, {linked} became eligible as another job of the same user ended, and wait for that job under every policy.")
            }),
            (self.components > 0).then(|| "Each component of a heterogeneous job is replayed as a job of its own.".into()),
            (clusters.len() > 1).then(|| format!("The jobs of several clusters ({}) are taken as those of one.", clusters.join(", "))),
            (repeats > 0).then(|| format!("Rows that repeat a run, as in exports that overlap, count once ({repeats} left out).")),
        ];
        self.log.assumptions.extend(notes.into_iter().flatten());
        Ok(self.log)
    }

    /// Keeps one of the rows with the same id and start: the latest view, which has run the
    /// longest. Returns how many it dropped.
    ///
    /// A resized job has a row for each size. All have its first start, and a later one is
    /// submitted when it was resized.
    fn drop_repeated_runs(&mut self) -> usize {
        let jobs = &mut self.log.jobs;
        let remarks = &self.remarks;
        let identified = jobs
            .iter()
            .zip(0u32..)
            .filter(|(job, _)| identifies(&job.id));
        let mut by_start: Vec<(Time, u32)> =
            identified.map(|(job, index)| (job.start, index)).collect();
        by_start.sort_unstable();
        let named = |index: usize| {
            Some(self.clusters.get(remarks[index].cluster)).filter(|name| !name.is_empty())
        };
        let mut repeated = vec![false; jobs.len()];
        let mut resized = vec![false; jobs.len()];
        for together in by_start.chunk_by_mut(|one, next| one.0 == next.0) {
            together.sort_unstable_by_key(|&(_, index)| {
                let job = &jobs[index as usize];
                (
                    &job.id,
                    job.submit.max(job.start),
                    job.run,
                    !job.still_running,
                    job.submit,
                    index,
                )
            });
            for &[(_, earlier), (_, later)] in together.array_windows() {
                let earlier = earlier as usize;
                let later = later as usize;
                let is_one_job = jobs[earlier].id == jobs[later].id
                    && named(earlier)
                        .zip(named(later))
                        .is_none_or(|(one, other)| one == other);
                let [one, next] =
                    [earlier, later].map(|index| jobs[index].submit.max(jobs[index].start));
                repeated[earlier] = is_one_job && one == next;
                resized[later] = is_one_job && (one != next || resized[earlier]);
            }
        }
        for (job, follows_another) in jobs.iter_mut().zip(resized) {
            // The row of its earlier size may be outside the export.
            let is_submitted_midway =
                job.start + Duration::SECOND < job.submit && job.submit < job.start + job.run;
            if !(follows_another || is_submitted_midway && self.log.format != LogFormat::Pbs) {
                continue;
            }
            if job.run > Duration::ZERO {
                job.run = (job.run - (job.submit - job.start)).max(Duration::SECOND);
            }
            job.start = job.submit;
        }
        let before = jobs.len();
        let mut of_jobs = repeated.iter();
        jobs.retain(|_| of_jobs.next() == Some(&false));
        let mut of_remarks = repeated.iter();
        self.remarks.retain(|_| of_remarks.next() == Some(&false));
        before - jobs.len()
    }

    /// Returns how many records it left uncounted, because another tells of the same job.
    fn count_skipped(&mut self) -> usize {
        let skipped = &mut self.skipped;
        let log = &mut self.log;
        let before = skipped.len();
        // Of one job's records, that without a start comes last, and is an earlier view of the
        // others.
        skipped.sort_unstable_by(|one, other| {
            (one.submit, &one.id, other.start).cmp(&(other.submit, &other.id, one.start))
        });
        skipped.dedup_by(|next, one| {
            next.id == one.id
                && identifies(&next.id)
                && next.submit == one.submit
                && (next.start.is_none() || next.start == one.start)
        });
        let waiting = skipped
            .iter()
            .filter(|record| record.reason == SkipReason::NeverStarted && identifies(&record.id));
        let mut last_start: FxHashMap<&str, Option<Time>> =
            waiting.map(|record| (record.id.as_str(), None)).collect();
        for job in &log.jobs {
            if let Some(last) = last_start.get_mut(job.id.as_str()) {
                *last = Some(job.start).max(*last);
            }
        }
        let ran_later = |record: &Skipped| {
            record.reason == SkipReason::NeverStarted
                && last_start
                    .get(record.id.as_str())
                    .is_some_and(|&start| start >= record.submit)
        };
        skipped
            .iter()
            .filter(|record| !ran_later(record))
            .for_each(|record| log.skip(record.reason, record.core_hours));
        before - log.skipped.values().sum::<u64>() as usize
    }

    /// Running jobs whose elapsed time the log does not give have a run time of zero until here.
    fn end_open_runs(&mut self) {
        let jobs = &mut self.log.jobs;
        if jobs.iter().any(|job| job.run == Duration::ZERO) {
            let taken = jobs
                .iter()
                .map(|job| job.start + job.run)
                .max()
                .unwrap_or_default();
            for job in jobs.iter_mut().filter(|job| job.run == Duration::ZERO) {
                job.run = (taken - job.start).max(Duration::SECOND);
            }
            self.assume(format!(
                "Jobs with neither an end nor an elapsed time run until the log's last time, {taken}."
            ));
        }
    }
}

/// An id that sacct cut short may stand for several tasks of an array, and a line's number for any
/// job.
fn identifies(id: &str) -> bool {
    !id.ends_with(['+']) && !id.starts_with("line ")
}
