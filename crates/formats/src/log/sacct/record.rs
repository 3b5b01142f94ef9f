//! Turns the fields of one row into a job.

use ebbtide_core::{Duration, Time};
use jiff::tz::TimeZone;

use super::columns::{Column, Columns};
use super::fields::{self, Tres};
use crate::SkipReason;
use crate::error::quoted;
use crate::values::{LONGEST_DURATION, Stamp};

#[derive(Debug, PartialEq)]
pub(super) enum Record<'a> {
    /// Part of a job, whose own row already covers it.
    Step,
    Skipped(SkipReason),
    Run(Run<'a>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Run<'a> {
    pub(super) id: &'a str,
    pub(super) user: &'a str,
    pub(super) account: &'a str,
    pub(super) qos: &'a str,
    pub(super) gpu_model: &'a str,
    pub(super) partition: &'a str,
    pub(super) submit: Time,
    pub(super) start: Time,
    /// Absent for a running job in a log without elapsed times.
    pub(super) elapsed: Option<Duration>,
    pub(super) limit: Option<Duration>,
    pub(super) cores: u32,
    pub(super) nodes: Option<u32>,
    pub(super) tres: Tres,
    pub(super) still_running: bool,
    pub(super) was_eligible_later: bool,
    pub(super) has_local_times: bool,
    pub(super) has_cut_tres: bool,
}

/// One field for each column.
pub(super) struct Row<'a, 'b> {
    pub(super) columns: &'b Columns,
    pub(super) fields: &'b [&'a str],
}

impl<'a> Row<'a, '_> {
    pub(super) fn parse(&self, zone: &TimeZone) -> Result<Record<'a>, String> {
        if self.is_step() {
            return Ok(Record::Step);
        }
        let submit_stamp = self.stamp(Column::Submit)?;
        let submit = submit_stamp.map(|stamp| stamp.resolve(zone, None));
        let time =
            |column, floor| Ok::<_, String>(self.stamp(column)?.map(|stamp| stamp.resolve(zone, floor)));
        let (eligible, start) = (time(Column::Eligible, submit)?, time(Column::Start, submit)?);
        let end = time(Column::End, start)?;

        let elapsed = self.duration(Column::ElapsedRaw, Duration::SECOND, Column::Elapsed)?;
        let elapsed = elapsed.or(start.zip(end).map(|(start, end)| end - start));
        let limit = self.duration(Column::TimelimitRaw, Duration::MINUTE, Column::Timelimit)?;
        let has_cut_tres = self.text(Column::AllocatedTres).ends_with('+');
        let tres = if has_cut_tres {
            None
        } else {
            self.value(Column::AllocatedTres, "a list like cpu=4,mem=8G", Tres::parse)?
        };
        let tres = tres.unwrap_or_default();
        let count = |column| self.value(column, "a count", fields::count);
        let cores = tres.cpus.or(count(Column::Cpus)?).or(count(Column::RequestedCpus)?).unwrap_or(0);
        let nodes = tres.nodes.or(count(Column::Nodes)?).filter(|&nodes| nodes > 0);

        let state = self.text(Column::State);
        let skip = |reason| Ok(Record::Skipped(reason));
        let Some(submit) = submit else { return skip(SkipReason::NoSubmitTime) };
        if self.columns.has(Column::Start) && start.is_none() || state.eq_ignore_ascii_case("PENDING") {
            return skip(SkipReason::NeverStarted);
        }
        match elapsed {
            Some(elapsed) if elapsed < Duration::ZERO => return Err("the job ends before it starts".into()),
            Some(elapsed) if elapsed > LONGEST_DURATION => {
                return Err("the job runs for over ten years".into());
            }
            Some(Duration::ZERO) => return skip(SkipReason::NoRunTime),
            None if start.is_none() || !self.columns.has(Column::End) => return skip(SkipReason::NoRunTime),
            _ if cores == 0 => return skip(SkipReason::NoProcessors),
            _ => {}
        }
        // Until it was eligible, the job waited for a dependency or a begin time, not for the cluster.
        let arrival = eligible
            .filter(|&eligible| start.is_none_or(|start| eligible <= start))
            .unwrap_or(submit)
            .max(submit);
        Ok(Record::Run(Run {
            id: self.id(),
            user: self.text(Column::User),
            account: self.text(Column::Account),
            qos: self.text(Column::Qos),
            gpu_model: if tres.gpus > 0 { fields::gpu_model(self.text(Column::AllocatedTres)) } else { "" },
            partition: self.text(Column::Partition),
            submit: arrival,
            start: start.unwrap_or(arrival),
            elapsed,
            limit: limit.filter(|&limit| limit > Duration::ZERO),
            cores,
            nodes,
            tres,
            still_running: if self.columns.has(Column::End) {
                end.is_none()
            } else {
                state.eq_ignore_ascii_case("RUNNING")
            },
            was_eligible_later: arrival > submit,
            has_local_times: matches!(submit_stamp, Some(Stamp::Local(_))),
            has_cut_tres,
        }))
    }

    fn id(&self) -> &'a str {
        self.text(if self.columns.has(Column::JobId) { Column::JobId } else { Column::JobIdRaw })
    }

    fn is_step(&self) -> bool {
        let id = self.id();
        // Where the id is missing, or cut short before its dot, a step is known by having no owner.
        let blank = |column| self.columns.has(column) && self.text(column).is_empty();
        let id_is_no_help = id.is_empty() || id.ends_with('+');
        id.contains('.') || id_is_no_help && (blank(Column::Partition) || blank(Column::User))
    }

    fn text(&self, column: Column) -> &'a str {
        self.columns.position(column).map_or("", |position| self.fields[position].trim())
    }

    fn stamp(&self, column: Column) -> Result<Option<Stamp>, String> {
        match self.text(column) {
            text if fields::is_absent(text) || text == "0" => Ok(None),
            text => Stamp::parse(text)
                .map(Some)
                .map_err(|cause| format!("in {}, {cause}", self.columns.name(column))),
        }
    }

    fn duration(&self, raw: Column, unit: Duration, clock: Column) -> Result<Option<Duration>, String> {
        match self.value(raw, "a whole number that comes to under ten years", |text| {
            fields::raw_duration(text, unit)
        })? {
            None => self.value(clock, "a duration like 1-12:00:00", fields::clock_duration),
            duration => Ok(duration),
        }
    }

    fn value<T>(
        &self,
        column: Column,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let text = self.text(column);
        if fields::is_absent(text) {
            return Ok(None);
        }
        let name = self.columns.name(column);
        parse(text).map(Some).ok_or_else(|| match text.ends_with('+') {
            true => format!("sacct cut {name} short to {}; export with --parsable2", quoted(text)),
            false => format!("{name} is {}, not {expected}", quoted(text)),
        })
    }
}
