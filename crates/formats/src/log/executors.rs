//! Jobs of identical executors that declare their duration, in the two CSV layouts of Islam et al.

use ebbtide_core::Affinity;
use ebbtide_energy::{Duration, Time};

use super::{Executors, JobLog, LogFormat, LoggedJob, MAX_COUNT, SkipReason};
use crate::rows::{Rows, has_headings, numbers_in};
use crate::values::LONGEST_DURATION;
use crate::{Error, Source};

/// The headings of a job's arrival, id, type, cores, gigabytes, executors and duration.
type Headings = [&'static str; 7];

/// These stand in no file, and serve to name a faulty field.
const PLAIN: Headings = [
    "arrival",
    "id",
    "type",
    "cores",
    "memory",
    "executors",
    "duration",
];
const WITH_DEADLINES: Headings = ["T_A", "job-id", "type", "C", "M", "E", "T_est"];
const TELLING: [&str; 2] = ["T_A", "T_est"];

pub(crate) fn is_header(line: &str) -> bool {
    has_headings(line, &TELLING)
}

/// A row of seven prices would begin with a Unix time, and have no type.
pub(crate) fn is_row(line: &str) -> bool {
    matches!(
        numbers_in(line.as_bytes()).as_deref(),
        Some([..100_000_000, _, _, _, _, _, _] | [_, _, 1..=3, _, _, _, _])
    )
}

pub(crate) fn read(source: Source, has_header: bool) -> Result<JobLog, Error> {
    let (mut rows, headings) = match has_header {
        true => (
            Rows::new(source, &TELLING, &["job-id", "C", "M", "E"])?,
            WITH_DEADLINES,
        ),
        false => (Rows::without_header(source, &PLAIN)?, PLAIN),
    };
    let mut log = JobLog::new(rows.source.name(), LogFormat::Executors);
    let mut untyped = 0;
    while rows.advance()? {
        untyped += u64::from(rows.text("type").is_empty());
        match job(&rows, headings, &mut log)? {
            Ok(job) => log.jobs.push(job),
            Err(reason) => log.skip(reason, 0.0),
        }
    }
    if log.jobs.is_empty() && log.skipped.is_empty() {
        return Err(Error::at(
            rows.source.name(),
            rows.source.line_number(),
            "the list ends here without a single job",
        ));
    }
    log.assumptions.push(
        "The list counts seconds from its own start, so it is taken to begin on 1970-01-01.".into(),
    );
    if untyped > 0 {
        log.assumptions.push(format!(
            "Jobs without a type ({untyped}) are taken to be of type 1, which runs 30% longer unless each executor has a node of its own."
        ));
    }
    log.assumptions.extend(rows.source.unfinished_line_note());
    Ok(log)
}

fn job(
    rows: &Rows,
    headings: Headings,
    log: &mut JobLog,
) -> Result<Result<LoggedJob, SkipReason>, Error> {
    let [arrival, id, kind, cores, gigabytes, count, duration] = headings;
    let time = |seconds: u32| Time::from_seconds(seconds.into());
    let submit = time(rows.number(arrival)?);
    let deadline = rows.optional("T_D")?.map(time);
    let affinity = match rows.optional::<u32>(kind)? {
        None | Some(1 | 2) => Affinity::Apart,
        Some(3) => Affinity::Together,
        Some(other) => {
            return Err(rows
                .source
                .error(format!("the type is {other}, not 1, 2 or 3")));
        }
    };
    let cores: u32 = rows.number(cores)?;
    let gigabytes: u32 = rows.number(gigabytes)?;
    let count: u32 = rows.number(count)?;
    let run = Duration::from_seconds(rows.number::<u32>(duration)?.into());
    let totals =
        [cores, gigabytes].map(|each| each.checked_mul(count).filter(|&all| all <= MAX_COUNT));
    let [Some(cores), Some(gigabytes)] = totals else {
        return Err(rows
            .source
            .error(format!("a job has at most {MAX_COUNT} cores and gigabytes")));
    };
    if run > LONGEST_DURATION {
        return Err(rows.source.error("the job runs for over ten years"));
    }
    if cores == 0 || run == Duration::ZERO {
        return Ok(Err(if cores == 0 {
            SkipReason::NoProcessors
        } else {
            SkipReason::NoRunTime
        }));
    }
    Ok(Ok(LoggedJob {
        id: rows.text(id).into(),
        user: log.users.number(""),
        partition: log.partitions.number(""),
        account: log.accounts.number(""),
        qos: log.qos.number(""),
        gpu_models: log.gpu_models.number(""),
        submit,
        start: submit,
        run,
        limit: None,
        cores,
        allocated_cores: cores,
        nodes: None,
        gpus: 0,
        memory: u64::from(gigabytes) << 30,
        executors: Some(
            Executors {
                count,
                affinity,
                deadline,
            }
            .into(),
        ),
        ..LoggedJob::default()
    }))
}
