//! Gathers rows into a log, and settles what only the whole log can tell.

use compact_str::{CompactString, format_compact};
use ebbtide_core::{Duration, Time};

use super::record::Run;
use crate::{JobLog, LoggedJob, ReadOptions, zone_name};

pub(super) struct Collector {
    pub(super) log: JobLog,
    /// The positions of running jobs whose elapsed time the log does not give.
    open_ended: Vec<usize>,
    cut_tres: u64,
    eligible_later: u64,
    local_times: bool,
}

impl Collector {
    pub(super) fn new(log: JobLog) -> Collector {
        Collector { log, open_ended: Vec::new(), cut_tres: 0, eligible_later: 0, local_times: false }
    }

    pub(super) fn add(&mut self, run: &Run, line_number: u64) {
        self.cut_tres += u64::from(run.has_cut_tres);
        self.eligible_later += u64::from(run.was_eligible_later);
        self.local_times |= run.has_local_times;
        self.open_ended.extend(run.elapsed.is_none().then_some(self.log.jobs.len()));
        self.log.jobs.push(LoggedJob {
            id: if run.id.is_empty() {
                format_compact!("line {line_number}")
            } else {
                CompactString::new(run.id)
            },
            user: self.log.users.number(run.user),
            partition: self.log.partitions.number(run.partition),
            account: self.log.accounts.number(run.account),
            qos: self.log.qos.number(run.qos),
            gpu_models: self.log.gpu_models.number(run.gpu_model),
            submit: run.submit,
            start: run.start,
            run: run.elapsed.unwrap_or_default(),
            limit: run.limit,
            cores: run.cores,
            allocated_cores: run.cores,
            nodes: run.nodes,
            gpus: run.tres.gpus,
            memory: run.tres.memory,
            still_running: run.still_running,
            pod: None,
            executors: None,
        });
    }

    pub(super) fn finish(self, options: &ReadOptions) -> JobLog {
        let Collector { mut log, open_ended, cut_tres, eligible_later, local_times } = self;
        if local_times {
            log.assumptions.push(match &options.zone {
                Some(zone) => format!("The log's times have no offset, and are read as {}.", zone_name(zone)),
                None => {
                    "The log's times have no offset, and are read as UTC. If they are local, give --timezone."
                        .into()
                }
            });
        }
        if !open_ended.is_empty() {
            let taken = log.jobs.iter().map(|job| job.start + job.run).max().unwrap_or(Time::default());
            for index in open_ended {
                log.jobs[index].run = (taken - log.jobs[index].start).max(Duration::SECOND);
            }
            log.assumptions.push(format!(
                "Jobs with neither an end nor an elapsed time run until the log's last time, {taken}."
            ));
        }
        if cut_tres > 0 {
            log.assumptions.push(format!(
                "sacct cut AllocTRES short for {cut_tres} of {} jobs, so their memory and GPUs are unknown and taken \
                 as none. Export with --parsable2 to keep them.",
                log.jobs.len()
            ));
        }
        if eligible_later > 0 {
            log.assumptions.push(format!(
                "A job counts as submitted when it became eligible to run, which is later for {eligible_later} of {}.",
                log.jobs.len()
            ));
        }
        let repeats = drop_repeated_runs(&mut log.jobs);
        if repeats > 0 {
            log.assumptions.push(format!(
                "Rows that repeat a run, as in exports that overlap, count once ({repeats} left out)."
            ));
        }
        log
    }
}

/// Keeps one of the rows with the same id, submission and start: the latest view, which has run the
/// longest. Returns how many it dropped.
fn drop_repeated_runs(jobs: &mut Vec<LoggedJob>) -> usize {
    let run = |index: usize| (jobs[index].start, jobs[index].submit, &jobs[index].id);
    // An id that sacct cut short may stand for several tasks of an array.
    let mut order: Vec<usize> = (0..jobs.len()).filter(|&index| !jobs[index].id.ends_with('+')).collect();
    order.sort_by_key(|&index| (run(index), jobs[index].run, !jobs[index].still_running));
    let mut repeated = vec![false; jobs.len()];
    for &[earlier, later] in order.array_windows() {
        repeated[earlier] = run(earlier) == run(later);
    }
    let (before, mut repeated) = (jobs.len(), repeated.into_iter());
    jobs.retain(|_| repeated.next() == Some(false));
    before - jobs.len()
}
