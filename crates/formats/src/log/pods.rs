//! The pod lists of Alibaba's GPU trace of 2023.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::{Duration, Time};

use super::{JobLog, LogFormat, LoggedJob, SkipReason};
use crate::rows::{Rows, has_headings};
use crate::values::LONGEST_DURATION;
use crate::{Error, Source};

const TELLING: [&str; 2] = ["cpu_milli", "num_gpu"];
const NEEDED: [&str; 3] = ["name", "memory_mib", "gpu_milli"];
const TIMES: [&str; 3] = ["creation_time", "scheduled_time", "deletion_time"];

/// Pods, without their times.
#[derive(Clone, Debug)]
pub struct PodList {
    /// The file's name, for messages.
    pub file: String,
    /// In the file's order, and never none.
    pub pods: Vec<Pod>,
}

/// One task.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// Less than one GPU is a share of one device.
    pub request: Resources,
    /// The models of GPU that it may run on, with bars between them. Empty for any.
    pub gpu_models: String,
}

pub(crate) fn is_header(line: &str) -> bool {
    has_headings(line, &TELLING)
}

pub(crate) fn has_times(header: &str) -> bool {
    TIMES.iter().any(|time| has_headings(header, &[time]))
}

pub(crate) fn read_list(source: Source) -> Result<PodList, Error> {
    let mut rows = Rows::new(source, &TELLING, &NEEDED)?;
    let mut pods = Vec::new();
    while rows.advance()? {
        let (millicores, milligpus, memory) = size(&rows)?;
        let request = Resources::default()
            .with(Slot::CPU, millicores.into())
            .with(Slot::GPU, milligpus.into());
        pods.push(Pod {
            request: request.with(Slot::MEMORY, memory),
            gpu_models: rows.text("gpu_spec").into(),
        });
    }
    if pods.is_empty() {
        return Err(no_pods(&rows));
    }
    Ok(PodList {
        file: rows.source.name().into(),
        pods,
    })
}

pub(crate) fn read_log(source: Source) -> Result<JobLog, Error> {
    let mut rows = Rows::new(source, &TELLING, &[NEEDED, TIMES].concat())?;
    let mut log = JobLog::new(rows.source.name(), LogFormat::Pods);
    while rows.advance()? {
        match job(&rows, &mut log)? {
            Ok(job) => log.jobs.push(job),
            Err(reason) => log.skip(reason, 0.0),
        }
    }
    if log.jobs.is_empty() && log.skipped.is_empty() {
        return Err(no_pods(&rows));
    }
    log.assumptions.push(
        "The list counts seconds from its own start, so it is taken to begin on 1970-01-01.".into(),
    );
    log.assumptions.extend(rows.source.unfinished_line_note());
    Ok(log)
}

fn job(rows: &Rows, log: &mut JobLog) -> Result<Result<LoggedJob, SkipReason>, Error> {
    let (millicores, milligpus, memory) = size(rows)?;
    let [created, scheduled, deleted] = TIMES.map(|column| {
        rows.optional::<u32>(column)
            .map(|time| time.map(|time| Time::from_seconds(time.into())))
    });
    let (submit, start, run) = match (created?, scheduled?, deleted?) {
        (None, ..) => return Ok(Err(SkipReason::NoSubmitTime)),
        (_, None, _) => return Ok(Err(SkipReason::NeverStarted)),
        (Some(submit), Some(start), end) => {
            (submit, start.max(submit), end.unwrap_or(start) - start)
        }
    };
    match run {
        Duration::ZERO => return Ok(Err(SkipReason::NoRunTime)),
        _ if run < Duration::ZERO => {
            return Err(rows
                .source
                .error("the pod is deleted before it is scheduled"));
        }
        _ if run > LONGEST_DURATION => {
            return Err(rows.source.error("the pod runs for over ten years"));
        }
        _ => {}
    }
    let [cores, gpus] =
        [millicores, milligpus].map(|thousandths| thousandths.div_ceil(Resources::WHOLE as u32));
    Ok(Ok(LoggedJob {
        id: rows.text("name").into(),
        user: log.users.number(rows.text("user")),
        partition: log.partitions.number(""),
        account: log.accounts.number(rows.text("account")),
        qos: log.qos.number(rows.text("qos")),
        gpu_models: log.gpu_models.number(rows.text("gpu_spec")),
        submit,
        start,
        run,
        limit: None,
        cores: cores.max(1),
        allocated_cores: cores.max(1),
        nodes: Some(1),
        gpus,
        memory,
        fractions: Some((millicores, milligpus)),
        ..LoggedJob::default()
    }))
}

/// Thousandths of cores and of GPUs, and bytes.
fn size(rows: &Rows) -> Result<(u32, u32, u64), Error> {
    let whole = Resources::WHOLE as u32;
    let milligpus = match (
        rows.number::<u32>("num_gpu")?,
        rows.optional::<u32>("gpu_milli")?,
    ) {
        (1, Some(share @ 1..=1000)) => share,
        (0, None | Some(0 | 1000)) => 0,
        (gpus @ 1..=1_000_000, None | Some(1000)) => gpus * whole,
        _ => {
            return Err(rows
                .source
                .error("gpu_milli must be from 1 to 1000 for one GPU, and 1000 for several"));
        }
    };
    Ok((
        rows.number("cpu_milli")?,
        milligpus,
        u64::from(rows.number::<u32>("memory_mib")?) << 20,
    ))
}

fn no_pods(rows: &Rows) -> Error {
    Error::at(
        rows.source.name(),
        rows.source.line_number(),
        "the list ends here without a single pod",
    )
}
