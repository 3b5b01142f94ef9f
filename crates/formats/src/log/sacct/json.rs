//! `sacct --json`, from Slurm 21.08 on. Jobs are taken one at a time, so the file is never held
//! whole.

use std::fmt;
use std::io::BufReader;

use compact_str::{CompactString, format_compact};
use ebbtide_energy::{Duration, Time};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::NO_JOBS;
use super::fields::{MEBIBYTE, node_list, settled};
use super::table::lacks;
use crate::error::quoted;
use crate::json::{Limited, located};
use crate::log::record::{Record, Size};
use crate::log::{Collector, LogFormat, MAX_COUNT};
use crate::values::{LATEST_TIME, LONGEST_DURATION};
use crate::{Error, Source};

/// Slurm's `NO_VAL`. It and the number after it stand for "not set" and "infinite".
const NOT_SET: i128 = 0xffff_fffe;

pub(crate) fn read(source: Source, collector: &mut Collector) -> Result<(), Error> {
    collector.begin_export(LogFormat::SacctJson);
    let name = source.name().to_owned();
    let before = collector.records();
    let mut parser =
        serde_json::Deserializer::from_reader(BufReader::new(Limited::new(source.into_stream())));
    // Exports that were joined follow one another.
    loop {
        parser
            .deserialize_map(Export(collector))
            .map_err(|error| located(&name, &error))?;
        match parser.end() {
            Ok(()) => break,
            Err(error) if error.is_syntax() => {}
            Err(error) => return Err(located(&name, &error)),
        }
    }
    if collector.records() == before {
        collector.note_empty(Error::at(&name, 1, NO_JOBS));
    }
    Ok(())
}

struct Export<'a>(&'a mut Collector);

impl<'de> Visitor<'de> for Export<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the object that sacct --json prints")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut has_jobs = false;
        while let Some(key) = map.next_key::<CompactString>()? {
            match key.as_str() {
                "jobs" => has_jobs = map.next_value_seed(Jobs(self.0)).map(|()| true)?,
                "errors" => {
                    if let Some(fault) = map.next_value::<Vec<Fault>>()?.first() {
                        let text = fault
                            .description
                            .as_deref()
                            .or(fault.error.as_deref())
                            .unwrap_or_default();
                        return Err(de::Error::custom(format!(
                            "Slurm reports an error in this export: {}",
                            quoted(text)
                        )));
                    }
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        if has_jobs {
            Ok(())
        } else {
            Err(de::Error::custom(
                "this JSON has no jobs, as that of sacct --json has",
            ))
        }
    }
}

struct Jobs<'a>(&'a mut Collector);

impl<'de> DeserializeSeed<'de> for Jobs<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Jobs<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of jobs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        while let Some(job) = jobs.next_element::<Job>()? {
            let id = job.id().ok_or_else(|| {
                de::Error::custom("a job has no job_id; give a snapshot to `ebbtide schedule`")
            })?;
            let record = job
                .record(&id)
                .map_err(|cause| de::Error::custom(format!("in job {id}, {cause}")))?;
            self.0.add(&record, 0);
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Fault {
    description: Option<String>,
    error: Option<String>,
}

/// Bare until 22.05, and wrapped in some places from 23.02.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a whole number, or an object with set, infinite and number"
)]
enum Number {
    Signed(i64),
    Unsigned(u64),
    Wrapped {
        set: bool,
        #[serde(default)]
        infinite: bool,
        number: u64,
    },
    #[default]
    Absent,
}

impl Number {
    fn get(self) -> Option<u64> {
        let number = match self {
            Number::Signed(number) => number.into(),
            Number::Unsigned(number)
            | Number::Wrapped {
                set: true,
                infinite: false,
                number,
            } => number.into(),
            Number::Wrapped { .. } | Number::Absent => return None,
        };
        (!(NOT_SET..=NOT_SET + 1).contains(&number))
            .then(|| u64::try_from(number).ok())
            .flatten()
    }

    fn time(self, key: &str) -> Result<Option<Time>, String> {
        match self.get().filter(|&seconds| seconds > 0) {
            Some(seconds) if seconds >= LATEST_TIME.seconds() as u64 => {
                Err(format!("time.{key} is not from 1970 to 2199"))
            }
            seconds => Ok(seconds.map(|seconds| Time::from_seconds(seconds as i64))),
        }
    }

    /// Anything past the longest duration comes out as just past it.
    fn duration(self, unit: Duration) -> Option<Duration> {
        self.get()
            .map(|count| unit * count.min(LONGEST_DURATION.whole(unit) as u64 + 1) as i64)
    }

    fn count(self) -> Result<u32, String> {
        let count = u32::try_from(self.get().unwrap_or(0))
            .ok()
            .filter(|&count| count <= MAX_COUNT);
        count.ok_or_else(|| format!("a count is past the limit of {MAX_COUNT}"))
    }
}

type Text = Option<CompactString>;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a job")]
struct Job {
    job_id: Number,
    array: Part,
    het: Part,
    cluster: Text,
    user: Text,
    account: Text,
    qos: Text,
    partition: Text,
    nodes: Text,
    reservation: Option<Named>,
    time: Option<Times>,
    tres: Tres,
    required: Required,
    allocation_nodes: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    /// Slurm 21.08 gives the number 0 for none.
    name: serde_json::Value,
}

/// A job's place in an array or in a heterogeneous job.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    job_id: Number,
    #[serde(alias = "job_offset")]
    task_id: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Times {
    submission: Number,
    eligible: Number,
    start: Number,
    end: Number,
    elapsed: Number,
    suspended: Number,
    limit: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tres {
    allocated: Vec<Resource>,
    requested: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    r#type: CompactString,
    name: Text,
    count: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Required {
    #[serde(rename = "CPUs")]
    cpus: Number,
}

impl Job {
    /// As sacct's text spells it, so that exports of both kinds can be given together.
    fn id(&self) -> Option<CompactString> {
        let within = |part: &Part, mark| {
            Some(format_compact!(
                "{}{mark}{}",
                part.job_id.get().filter(|&id| id > 0)?,
                part.task_id.get()?
            ))
        };
        within(&self.array, '_')
            .or_else(|| within(&self.het, '+'))
            .or_else(|| self.job_id.get().map(|id| format_compact!("{id}")))
    }

    fn record<'a>(&'a self, id: &'a str) -> Result<Record<'a>, String> {
        let times = self
            .time
            .as_ref()
            .ok_or_else(|| lacks("time.submission, time.elapsed"))?;
        let start = times.start.time("start")?;
        let end = times.end.time("end")?;
        let resources = if self.tres.allocated.is_empty() {
            &self.tres.requested
        } else {
            &self.tres.allocated
        };
        let (size, gpu_model) = size_of(resources)?;
        let text = |text: &'a Text| text.as_deref().unwrap_or_default();
        let record = Record {
            id,
            cluster: text(&self.cluster),
            user: text(&self.user),
            account: text(&self.account),
            qos: text(&self.qos),
            gpu_model,
            partition: text(&self.partition),
            node_list: node_list(text(&self.nodes)),
            reservation: (self.reservation.as_ref())
                .and_then(|own| own.name.as_str())
                .unwrap_or_default(),
            submit: times.submission.time("submission")?,
            eligible: times.eligible.time("eligible")?,
            start,
            has_started: start.is_some(),
            still_running: end.is_none(),
            elapsed: times
                .elapsed
                .duration(Duration::SECOND)
                .or(start.zip(end).map(|(start, end)| end - start)),
            suspended: times.suspended.duration(Duration::SECOND),
            limit: times
                .limit
                .duration(Duration::MINUTE)
                .filter(|&limit| limit <= LONGEST_DURATION),
            size: size.or(Size {
                cores: self.required.cpus.count()?,
                nodes: self.allocation_nodes.count()?,
                ..size
            }),
        };
        record.check().map(|()| record)
    }
}

/// With the model of the GPUs, if exactly one is named.
fn size_of(resources: &[Resource]) -> Result<(Size, &str), String> {
    let mut size = Size::default();
    let mut typed_gpus = 0u32;
    let mut models = Vec::new();
    for Resource {
        r#type,
        name,
        count,
    } in resources
    {
        match (r#type.as_str(), name.as_deref().unwrap_or_default()) {
            ("cpu", _) => size.cores = count.count()?,
            ("node", _) => size.nodes = count.count()?,
            ("mem", _) => size.memory = count.get().unwrap_or(0).saturating_mul(MEBIBYTE),
            ("energy", _) => size.joules = count.get().filter(|&own| own < 1 << 60).unwrap_or(0),
            ("gres", "gpu") => size.gpus = count.count()?,
            ("gres", name) if name.starts_with("gpu:") => {
                typed_gpus = typed_gpus.saturating_add(count.count()?);
                size.note_model(name, count.count()?);
                models.push(&name["gpu:".len()..]);
            }
            _ => {}
        }
    }
    Ok((
        settled(size, typed_gpus),
        if let [only] = models[..] { only } else { "" },
    ))
}
