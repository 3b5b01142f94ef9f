//! The accounting log of PBS Professional, OpenPBS and Torque:
//! `date;type;id;key=value key=value ...`.

use compact_str::CompactString;
use ebbtide_energy::{Duration, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::record::{Record, Size};
use super::sacct::{count, scaled};
use super::{Collector, LogFormat};
use crate::error::quoted;
use crate::values::{LATEST_TIME, LONGEST_DURATION, clock_duration};
use crate::{Error, Source};

/// A line's type, its job and its attributes.
fn parts(line: &str) -> Option<(u8, &str, &str)> {
    let mut parts = line.trim_start_matches('\u{feff}').splitn(4, ';');
    let date = parts.next()?;
    let kind = parts.next()?;
    let id = parts.next()?;
    let attributes = parts.next()?;
    let is_date = date.starts_with(|first: char| first.is_ascii_digit()) && date.contains(':');
    (is_date && kind.len() == 1 && kind.as_bytes()[0].is_ascii_alphabetic())
        .then(|| (kind.as_bytes()[0], id, attributes))
}

pub(crate) fn recognises(line: &str) -> bool {
    parts(line).is_some_and(|(kind, _, attributes)| {
        attributes.contains('=') || kind.is_ascii_uppercase() && attributes.contains(' ')
    })
}

pub(crate) fn read(mut source: Source, collector: &mut Collector) -> Result<(), Error> {
    collector.begin_export(LogFormat::Pbs);
    // PBS keeps a job's eligible time when it requeues it, but the next run cannot begin before the
    // last one ended.
    let mut requeued: FxHashMap<CompactString, Time> = FxHashMap::default();
    let before = collector.records();
    let mut has_begun = false;
    while source.advance()? {
        let line = String::from_utf8_lossy(source.line());
        let Some((kind, id, attributes)) = parts(&line) else {
            if has_begun && line.contains(char::is_alphanumeric) && !line.starts_with(['#', ';']) {
                return Err(source.error(format!(
                    "expected a record like `date;E;id;key=value`, but found {}",
                    quoted(&*line)
                )));
            }
            continue;
        };
        has_begun = true;
        // An array has a record of its own, besides those of its tasks.
        if !b"ER".contains(&kind) || id.contains("[]") {
            continue;
        }
        let attributes = Attributes::parse(attributes);
        // Torque notes a requeue without saying anything of the run.
        if kind == b'R' && attributes.get("end").is_empty() {
            continue;
        }
        let mut record = attributes.record(id).map_err(|cause| source.error(cause))?;
        record.eligible = record.eligible.max(requeued.remove(id));
        if let Some((start, elapsed)) = record.start.zip(record.elapsed)
            && kind == b'R'
        {
            requeued.insert(id.into(), start + elapsed);
        }
        collector.add(&record, source.line_number());
    }
    if collector.records() == before {
        collector.note_empty(Error::at(
            source.name(),
            source.line_number(),
            "the log ends here without a single job that ended",
        ));
    }
    collector.assume(
        "PBS records a run when it ends, so jobs that were still queued or running are missing."
            .into(),
    );
    source
        .unfinished_line_note()
        .into_iter()
        .for_each(|note| collector.assume(note));
    Ok(())
}

struct Attributes<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Attributes<'a> {
    fn parse(mut text: &'a str) -> Attributes<'a> {
        let mut pairs = Vec::new();
        while let Some((before, rest)) = text.split_once('=') {
            let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
            let (value, rest) = quoted
                .or_else(|| rest.split_once(' '))
                .unwrap_or((rest, ""));
            // The words before the key are the rest of a job's name.
            pairs.push((before.rsplit(' ').next().unwrap_or_default(), value));
            text = rest;
        }
        Attributes(pairs)
    }

    /// Empty if there is no such key.
    fn get(&self, key: &str) -> &'a str {
        self.0
            .iter()
            .rev()
            .find(|(name, _)| *name == key)
            .map_or("", |(_, value)| value)
    }

    fn value<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        match self.get(key) {
            "" => Ok(None),
            text => parse(text)
                .map(Some)
                .ok_or_else(|| format!("{key} is {}, not {expected}", quoted(text))),
        }
    }

    fn time(&self, key: &str) -> Result<Option<Time>, String> {
        let seconds = |text: &str| {
            text.parse()
                .ok()
                .filter(|seconds| (0..LATEST_TIME.seconds()).contains(seconds))
        };
        Ok(self
            .value(key, "a time in Unix seconds", seconds)?
            .filter(|&seconds| seconds > 0)
            .map(Time::from_seconds))
    }

    fn record(&self, id: &'a str) -> Result<Record<'a>, String> {
        if self.get("end").is_empty() {
            return Err("the record of a job's end has no `end`".into());
        }
        let start = self.time("start")?;
        let end = self.time("end")?;
        let seconds =
            |text: &str| count(text).map(|seconds| Duration::from_seconds(seconds.into()));
        let accounts = ["account", "project", "group"].map(|key| self.get(key));
        let record = Record {
            id,
            user: self.get("user"),
            account: accounts
                .into_iter()
                .find(|name| !["", "_pbs_project_default"].contains(name))
                .unwrap_or_default(),
            partition: self.get("queue"),
            submit: self.time("ctime")?.or(self.time("qtime")?),
            eligible: self.time("etime")?,
            start,
            has_started: start.is_some(),
            elapsed: start.zip(end).map(|(start, end)| end - start),
            // A site may give "unlimited" as thousands of years.
            limit: Some(self.get("Resource_List.walltime"))
                .and_then(|text| clock_duration(text).or_else(|| seconds(text)))
                .filter(|&limit| limit <= LONGEST_DURATION),
            size: self.size()?,
            ..Record::default()
        };
        record.check().map(|()| record)
    }

    /// What the job was given where the record says, and else what it asked for.
    fn size(&self) -> Result<Size, String> {
        let number = |key| Ok::<_, String>(self.value(key, "a count", count)?.unwrap_or(0));
        let memory =
            |key| Ok::<_, String>(self.value(key, "an amount like 4gb", bytes)?.unwrap_or(0));
        let listed = |key, parse: fn(&str) -> Option<Size>| {
            Ok::<_, String>(
                self.value(key, "a list of nodes", parse)?
                    .unwrap_or_default(),
            )
        };
        let gpus = [
            number("Resource_List.ngpus")?,
            number("Resource_List.gpus")?,
            number("Resource_List.gpu")?,
        ];
        // On a Cray, the hosts are those that launch the job.
        let cores = number("Resource_List.mppwidth")?
            .saturating_mul(number("Resource_List.mppdepth")?.max(1))
            .min(super::MAX_COUNT);
        if cores > 0 {
            return Ok(Size {
                cores,
                nodes: number("Resource_List.mppnodect")?,
                ..Size::default()
            });
        }
        let size = listed("exec_vnode", chunks)?
            .or(listed("exec_host", slots)?)
            .or(Size {
                gpus: self.get("exec_gpus").split_terminator('+').count() as u32,
                ..Size::default()
            })
            .or(listed("Resource_List.nodes", node_request)?)
            .or(Size {
                cores: number("Resource_List.ncpus")?.max(number("Resource_List.procs")?),
                gpus: gpus.into_iter().max().unwrap_or(0),
                memory: memory("Resource_List.mem")?,
                ..Size::default()
            })
            .or(listed("Resource_List.select", node_request)?)
            .or(listed("Resource_List.nodect", node_request)?);
        Ok(size.or(Size {
            memory: memory("Resource_List.pmem")?.saturating_mul(size.cores.into()),
            ..size
        }))
    }
}

/// Like `30gb`, `512kb`, `30`, or `2mw` in words of eight bytes.
fn bytes(text: &str) -> Option<u64> {
    let unit = if text.ends_with(['w', 'W']) { 8 } else { 1 };
    scaled(text.trim_end_matches(['b', 'B', 'w', 'W']), 1)?.checked_mul(unit)
}

fn add(sum: &mut u32, amount: u32) -> Option<()> {
    *sum = sum
        .checked_add(amount)
        .filter(|&sum| sum <= super::MAX_COUNT)?;
    Some(())
}

/// `exec_vnode`, like `(c1:ncpus=13:mem=4gb)+(c2[0]:ncpus=2+c2[1]:ngpus=2)`. One host may have
/// several vnodes.
fn chunks(text: &str) -> Option<Size> {
    let mut size = Size::default();
    for (name, amount) in text
        .split(['(', ')', '+', ':'])
        .filter_map(|entry| entry.split_once('='))
    {
        match name {
            "ncpus" => add(&mut size.cores, count(amount)?)?,
            "ngpus" => add(&mut size.gpus, count(amount)?)?,
            "mem" => size.memory = size.memory.checked_add(bytes(amount)?)?,
            _ => {}
        }
    }
    Some(size)
}

/// `exec_host`, like `n1/0+n1/1`, `n1/0-3,7+n2/0` or `n1/0*13`.
fn slots(text: &str) -> Option<Size> {
    let mut cores = 0;
    let mut hosts = FxHashSet::default();
    for entry in text.split('+') {
        let (host, places) = entry.split_once('/').unwrap_or((entry, "0"));
        hosts.insert(host);
        match places.split_once('*') {
            Some((_, times)) => add(&mut cores, count(times)?)?,
            None => places.split(',').try_for_each(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                add(&mut cores, count(last)?.checked_sub(count(first)?)? + 1)
            })?,
        }
    }
    Some(Size {
        cores,
        nodes: hosts.len() as u32,
        ..Size::default()
    })
}

/// Torque's `nodes`, like `4:ppn=8:gpus=1+bigmem01:ppn=2`, or PBS's `select`, like
/// `2:ncpus=8:ngpus=1`.
fn node_request(text: &str) -> Option<Size> {
    let mut size = Size::default();
    for group in text.split('#').next()?.split('+') {
        let nodes = count(group.split(':').next()?).unwrap_or(1);
        let each = |names: &[&str]| {
            group
                .split(':')
                .filter_map(|entry| entry.split_once('='))
                .find(|(name, _)| names.contains(name))
        };
        add(&mut size.nodes, nodes)?;
        add(
            &mut size.cores,
            nodes.checked_mul(
                each(&["ppn", "ncpus"]).map_or(Some(1), |(_, amount)| count(amount))?,
            )?,
        )?;
        add(
            &mut size.gpus,
            nodes.checked_mul(
                each(&["gpus", "gpu", "ngpus"]).map_or(Some(0), |(_, amount)| count(amount))?,
            )?,
        )?;
    }
    Some(size)
}
