//! The Standard Workload Format: `; Key: value` comments, then 18 numbers for each job, with -1 for
//! "unknown".

use compact_str::{CompactString, ToCompactString};
use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;

use super::{JobLog, LogFormat, LoggedJob, MAX_COUNT, Machine, SkipReason};
use crate::error::quoted;
use crate::values::{LATEST_TIME, LONGEST_DURATION};
use crate::{Error, Source, parse_zone};

const FIELDS: usize = 18;
const HEADER_KEYS: [&str; 6] = [
    "Version",
    "Computer",
    "Installation",
    "MaxProcs",
    "MaxNodes",
    "UnixStartTime",
];

// The fields that are used, counted from 0.
const ID: usize = 0;
const SUBMIT: usize = 1;
const WAIT: usize = 2;
const RUN: usize = 3;
const ALLOCATED: usize = 4;
const REQUESTED: usize = 7;
const LIMIT: usize = 8;
const USER: usize = 11;
const GROUP: usize = 12;
const QUEUE: usize = 14;
const PARTITION: usize = 15;

pub(crate) fn recognises(line: &str) -> bool {
    match header_entry(line) {
        Some((key, _)) => HEADER_KEYS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(key)),
        None => parse_fields(line.as_bytes()).is_ok(),
    }
}

pub(crate) fn read(mut source: Source) -> Result<JobLog, Error> {
    let mut reader = Reader {
        log: JobLog::new(source.name(), LogFormat::Swf),
        header: Header::default(),
        users: FxHashMap::default(),
        groups: FxHashMap::default(),
        queues: FxHashMap::default(),
        partitions: FxHashMap::default(),
        without_limit: 0,
    };
    while source.advance()? {
        let outcome = match source.line().trim_ascii() {
            [] | [b'#', ..] | [0x1a] => Ok(()),
            line @ [b';', ..] => reader.header.note(&String::from_utf8_lossy(line)),
            line => parse_fields(line).and_then(|fields| reader.add(&fields)),
        };
        outcome.map_err(|cause| source.error(cause))?;
    }
    if reader.log.jobs.is_empty() && reader.log.skipped.is_empty() {
        return Err(Error::at(
            source.name(),
            source.line_number(),
            "the log ends here without a single job",
        ));
    }
    Ok(reader.finish())
}

#[derive(Default)]
struct Header {
    origin: Option<Time>,
    processors: Option<u32>,
    nodes: Option<u32>,
    zone: Option<String>,
    partition_names: FxHashMap<i64, String>,
}

impl Header {
    /// The first of each entry counts: notes further down may repeat a key in prose.
    fn note(&mut self, comment: &str) -> Result<(), String> {
        let Some((key, value)) = header_entry(comment) else {
            return Ok(());
        };
        // A remark may follow the value, as in `MaxNodes: 338 (batch partition)`.
        let (first_word, rest) = value.split_once(char::is_whitespace).unwrap_or((value, ""));
        let number = first_word
            .parse::<i64>()
            .map_err(|_| format!("{key} is {}, not a whole number", quoted(value)));
        let count = |number: i64| match u32::try_from(number.max(0)) {
            Ok(count @ 0..=MAX_COUNT) => Ok(Some(count).filter(|&count| count > 0)),
            _ => Err(format!("{key} is over the limit of {MAX_COUNT}")),
        };
        match key.to_ascii_lowercase().as_str() {
            _ if value.is_empty() => {}
            "maxprocs" if self.processors.is_none() => self.processors = count(number?)?,
            "maxnodes" if self.nodes.is_none() => self.nodes = count(number?)?,
            "unixstarttime" if self.origin.is_none() => match Time::from_seconds(number?) {
                origin if origin >= LATEST_TIME => {
                    return Err(format!("{key} is after the year 2199"));
                }
                origin => self.origin = Some(origin).filter(|&origin| origin >= Time::default()),
            },
            "timezonestring" if self.zone.is_none() => self.zone = Some(first_word.into()),
            "partition" if !rest.trim().is_empty() => self
                .partition_names
                .extend(number.map(|id| (id, rest.trim().into()))),
            _ => {}
        }
        Ok(())
    }
}

struct Reader {
    log: JobLog,
    header: Header,
    /// The log's own numbers, to ours.
    users: FxHashMap<i64, u32>,
    groups: FxHashMap<i64, u32>,
    queues: FxHashMap<i64, u32>,
    partitions: FxHashMap<i64, u32>,
    without_limit: u64,
}

impl Reader {
    fn add(&mut self, fields: &[i64; FIELDS]) -> Result<(), String> {
        let first_positive = |one: usize, other: usize| {
            if fields[one] > 0 {
                fields[one]
            } else {
                fields[other]
            }
        };
        let cores = first_positive(REQUESTED, ALLOCATED);
        let allocated = first_positive(ALLOCATED, REQUESTED);
        let skip = match () {
            _ if fields[SUBMIT] < 0 => Some(SkipReason::NoSubmitTime),
            _ if fields[RUN] <= 0 => Some(SkipReason::NoRunTime),
            _ if cores <= 0 => Some(SkipReason::NoProcessors),
            _ => None,
        };
        if let Some(reason) = skip {
            self.log.skip(
                reason,
                cores.max(1) as f64 * fields[RUN].max(0) as f64 / 3600.0,
            );
            return Ok(());
        }
        let submit = Time::from_seconds(fields[SUBMIT]);
        let [wait, run, limit] = [fields[WAIT].max(0), fields[RUN], first_positive(LIMIT, RUN)]
            .map(Duration::from_seconds);
        if submit >= LATEST_TIME || wait.max(run) > LONGEST_DURATION {
            return Err(
                "the job is submitted centuries into the log, or waits or runs for over ten years"
                    .into(),
            );
        }
        if cores.max(allocated) > MAX_COUNT.into() {
            return Err(format!(
                "the job's processors are over the limit of {MAX_COUNT}"
            ));
        }
        self.without_limit += u64::from(fields[LIMIT] <= 0);

        let log = &mut self.log;
        log.has_starts |= fields[WAIT] >= 0;
        let names = &self.header.partition_names;
        let label = |number: i64| {
            if number < 0 {
                CompactString::default()
            } else {
                number.to_compact_string()
            }
        };
        let user = *self
            .users
            .entry(fields[USER])
            .or_insert_with_key(|&user| log.users.number(&label(user)));
        let account = *self
            .groups
            .entry(fields[GROUP])
            .or_insert_with_key(|&group| log.accounts.number(&label(group)));
        let qos = *self
            .queues
            .entry(fields[QUEUE])
            .or_insert_with_key(|&queue| log.qos.number(&label(queue)));
        let partition = *self
            .partitions
            .entry(fields[PARTITION])
            .or_insert_with_key(|number| {
                log.partitions
                    .number(names.get(number).map_or(&label(*number), String::as_str))
            });
        log.jobs.push(LoggedJob {
            id: fields[ID].to_compact_string(),
            user,
            partition,
            account,
            qos,
            gpu_models: 0,
            submit,
            start: submit + wait,
            run,
            limit: Some(limit.min(LONGEST_DURATION)),
            cores: cores as u32,
            allocated_cores: allocated as u32,
            nodes: None,
            gpus: 0,
            memory: 0,
            ..LoggedJob::default()
        });
        Ok(())
    }

    fn finish(self) -> JobLog {
        let Reader {
            mut log,
            header,
            without_limit,
            ..
        } = self;
        log.gpu_models.number("");
        let shift = header.origin.unwrap_or_default() - Time::default();
        for job in &mut log.jobs {
            job.submit = job.submit + shift;
            job.start = job.start + shift;
        }
        log.machine = header.processors.or(header.nodes).map(|cores| Machine {
            cores,
            nodes: header.nodes,
        });
        log.zone = header.zone.and_then(|name| parse_zone(&name).ok());
        if header.origin.is_none() {
            log.assumptions.push(
                "The log has no UnixStartTime, so it is taken to begin on 1970-01-01.".into(),
            );
        }
        if without_limit > 0 {
            log.assumptions.push(format!(
                "For jobs without a requested time ({without_limit} of {}), the run time stands in as the limit, \
                 as is usual for SWF. The scheduler therefore knows exactly how long they run.",
                log.jobs.len()
            ));
        }
        log
    }
}

fn header_entry(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.strip_prefix(';')?.split_once(':')?;
    Some((key.trim(), value.trim()))
}

/// Fractions are dropped. Fields past the eighteenth, which some tools add, are ignored.
fn parse_fields(line: &[u8]) -> Result<[i64; FIELDS], String> {
    let mut fields = [0; FIELDS];
    let mut rest = line;
    for (index, field) in fields.iter_mut().enumerate() {
        while let [b' ', after @ ..] = rest {
            rest = after;
        }
        (*field, rest) = whole_number(rest).map_or_else(|| any_number(rest, index), Ok)?;
    }
    Ok(fields)
}

/// The first word and what follows it, if that word is a plain integer before a space. Nearly all
/// are, and reading them without a detour through text takes a tenth off a whole replay.
fn whole_number(text: &[u8]) -> Option<(i64, &[u8])> {
    let (is_negative, [first @ b'0'..=b'9', after @ ..]) = (match text {
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    }) else {
        return None;
    };
    let mut number = i64::from(first - b'0');
    let mut rest = after;
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        rest = after;
    }
    let is_exact = text.len() - rest.len() <= 18 && matches!(rest, [] | [b' ', ..]);
    is_exact.then(|| (if is_negative { -number } else { number }, rest))
}

#[cold]
fn any_number(text: &[u8], index: usize) -> Result<(i64, &[u8]), String> {
    let text = text.trim_ascii_start();
    if text.is_empty() {
        return Err(format!(
            "an SWF job has {FIELDS} fields, but this line has {index}"
        ));
    }
    let (word, rest) = text.split_at(
        text.iter()
            .position(u8::is_ascii_whitespace)
            .unwrap_or(text.len()),
    );
    match str::from_utf8(word)
        .ok()
        .and_then(|word| word.parse::<f64>().ok())
    {
        Some(number) if number.is_finite() => Ok((number as i64, rest)),
        _ => Err(format!(
            "field {} is {}, not a number",
            index + 1,
            quoted(word)
        )),
    }
}
