//! Turns the fields of one row into a record.

use std::ops::Range;

use ebbtide_core::Duration;

use super::columns::{COLUMN_COUNT, Column, Columns};
use super::fields;
use crate::DateOrder;
use crate::error::quoted;
use crate::log::record::{Record, Size};
use crate::stamp::{Clocks, Stamp};

/// A job's record, with what is doubtful about it.
#[derive(Debug, PartialEq)]
pub(super) struct Parsed<'a> {
    pub(super) record: Record<'a>,
    pub(super) has_local_times: bool,
    pub(super) has_cut_tres: bool,
}

/// One field for each column.
pub(super) struct Row<'a, 'b> {
    columns: &'b Columns,
    fields: [&'a str; COLUMN_COUNT],
    date_order: Option<DateOrder>,
}

impl<'a, 'b> Row<'a, 'b> {
    pub(super) fn new(
        columns: &'b Columns,
        text: &'a str,
        bounds: &[Range<usize>],
        date_order: Option<DateOrder>,
    ) -> Row<'a, 'b> {
        let mut fields = [&text[..0]; COLUMN_COUNT];
        for (field, position) in fields.iter_mut().zip(columns.positions()) {
            if let Some(position) = *position {
                *field = text[bounds[position].clone()].trim_ascii();
            }
        }
        Row { columns, fields, date_order }
    }

    /// `None` is a step, which its job's own row already covers.
    pub(super) fn parse(&self, clocks: &Clocks) -> Result<Option<Parsed<'a>>, String> {
        if self.is_step() {
            return Ok(None);
        }
        let submit_stamp = self.stamp(Column::Submit)?;
        let submit = submit_stamp.map(|stamp| clocks.resolve(stamp, None));
        let time =
            |column, floor| Ok::<_, String>(self.stamp(column)?.map(|stamp| clocks.resolve(stamp, floor)));
        let (eligible, start) = (time(Column::Eligible, submit)?, time(Column::Start, submit)?);
        let end = time(Column::End, start)?;
        let elapsed = self.duration(Column::ElapsedRaw, Duration::SECOND, Column::Elapsed)?;
        let (size, tres) = self.size()?;
        let state = self.text(Column::State);
        let record = Record {
            id: self.id(),
            cluster: self.text(Column::Cluster),
            user: self.text(Column::User),
            account: self.text(Column::Account),
            qos: self.text(Column::Qos),
            gpu_model: if size.gpus > 0 { fields::gpu_model(tres) } else { "" },
            partition: self.text(Column::Partition),
            submit,
            eligible,
            start,
            has_started: (start.is_some() || !self.columns.has(Column::Start))
                && !state.eq_ignore_ascii_case("PENDING"),
            still_running: if self.columns.has(Column::End) {
                end.is_none()
            } else {
                state.eq_ignore_ascii_case("RUNNING")
            },
            elapsed: elapsed.or(start.zip(end).map(|(start, end)| end - start)),
            limit: self.duration(Column::TimelimitRaw, Duration::MINUTE, Column::Timelimit)?,
            size,
        };
        record.check()?;
        let has_local_times = matches!(submit_stamp, Some(Stamp::Local(_)));
        Ok(Some(Parsed {
            record,
            has_local_times,
            has_cut_tres: self.text(Column::AllocatedTres).ends_with(['+']),
        }))
    }

    /// What the job was given where the row says, and else what it asked for. With the list of resources used.
    fn size(&self) -> Result<(Size, &'a str), String> {
        let is_whole =
            |&column: &Column| !self.text(column).is_empty() && !self.text(column).ends_with(['+']);
        let listed = [Column::AllocatedTres, Column::RequestedTres].into_iter().find(is_whole);
        let tres = listed.map(|column| self.value(column, "a list like cpu=4,mem=8G", fields::tres));
        let tres = tres.transpose()?.flatten().unwrap_or_default();
        let count = |column| self.value(column, "a count", fields::count);
        let counted = Size {
            cores: count(Column::Cpus)?.or(count(Column::RequestedCpus)?).unwrap_or(0),
            nodes: count(Column::Nodes)?.unwrap_or(0),
            gpus: self.value(Column::AllocatedGres, "a list like gpu:2", fields::gres_gpus)?.unwrap_or(0),
            memory: 0,
        };
        let mut size =
            if listed == Some(Column::AllocatedTres) { tres.or(counted) } else { counted.or(tres) };
        if size.memory == 0 && is_whole(&Column::RequestedMemory) {
            let bytes = |text: &str| fields::requested_memory(text, size);
            size.memory =
                self.value(Column::RequestedMemory, "an amount like 16G or 4000Mc", bytes)?.unwrap_or(0);
        }
        Ok((size, listed.map_or("", |column| self.text(column))))
    }

    fn id(&self) -> &'a str {
        self.text(if self.columns.has(Column::JobId) { Column::JobId } else { Column::JobIdRaw })
    }

    fn is_step(&self) -> bool {
        let id = self.id();
        // Where the id is missing, or cut short before its dot, a step is known by having no owner.
        let blank = |column| self.columns.has(column) && self.text(column).is_empty();
        let id_is_no_help = id.is_empty() || id.ends_with(['+']);
        id.bytes().any(|byte| byte == b'.')
            || id_is_no_help && (blank(Column::Partition) || blank(Column::User))
    }

    fn text(&self, column: Column) -> &'a str {
        self.fields[column as usize]
    }

    fn stamp(&self, column: Column) -> Result<Option<Stamp>, String> {
        match self.text(column) {
            text if fields::is_absent(text) || text == "0" => Ok(None),
            text => Stamp::parse(text, self.date_order)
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
        parse(text).map(Some).ok_or_else(|| match text.ends_with(['+']) {
            true => format!("sacct cut {name} short to {}; export with --parsable2", quoted(text)),
            false => format!("{name} is {}, not {expected}", quoted(text)),
        })
    }
}
