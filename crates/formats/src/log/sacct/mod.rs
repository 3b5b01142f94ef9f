//! The output of Slurm's `sacct`, parsable or fixed-width.

mod collector;
mod columns;
mod fields;
mod layout;
mod record;

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::{JobLog, LogFormat, SACCT_COMMAND};
use crate::{Error, ReadOptions, Source};
use collector::Collector;
use columns::{Column, Columns};
pub(crate) use fields::clock_duration;
use layout::Layout;
use record::{Record, Row};

/// The most lines that one job's name or command may run over.
const MAX_RECORD_LINES: usize = 100;

pub(crate) fn is_header(line: &str) -> bool {
    Layout::separated_header(line).is_some() || Columns::new(line.split_whitespace()).are_from_sacct()
}

pub(crate) fn read(mut source: Source, options: &ReadOptions) -> Result<JobLog, Error> {
    let table = Table::from_header(&mut source, options)?;
    let format = match table.layout {
        Layout::Separated(_) => LogFormat::SacctParsable,
        Layout::FixedWidth(_) => LogFormat::SacctFixedWidth,
    };
    let mut collector = Collector::new(JobLog::new(source.name(), format));
    let mut text = Vec::new();
    while source.advance()? {
        if table.is_filler(source.line()) {
            continue;
        }
        let line_number = source.line_number();
        table.gather_record(&mut source, &mut text)?;
        let fields = table.layout.split(&text).map_err(|cause| source.error(cause))?;
        match table.parse(&text, &fields).map_err(|cause| source.error(cause))? {
            Record::Step => {}
            Record::Skipped(reason) => collector.log.skip(reason),
            Record::Run(run) => collector.add(&run, line_number),
        }
    }
    if collector.log.jobs.is_empty() && collector.log.skipped.is_empty() {
        let cause =
            "the log ends here without a single job; sacct lists only today's jobs unless given --starttime";
        return Err(Error::at(source.name(), source.line_number().max(1), cause));
    }
    if !table.columns.has(Column::AllocatedTres) {
        collector
            .log
            .assumptions
            .push("The log has no AllocTRES, so jobs are taken to need no memory and no GPUs.".into());
    }
    if !table.columns.has(Column::Start) {
        let note = "The log has no Start, so an inferred cluster is sized as if no job had waited, which is too large.";
        collector.log.assumptions.push(note.into());
    }
    collector.log.assumptions.extend(source.unfinished_line_note());
    Ok(collector.finish(options))
}

struct Table {
    layout: Layout,
    columns: Columns,
    /// Exports that were joined repeat it.
    header: Vec<u8>,
    zone: TimeZone,
}

impl Table {
    /// Leaves `source` on the header's line.
    fn from_header(source: &mut Source, options: &ReadOptions) -> Result<Table, Error> {
        let zone = options.zone.clone().unwrap_or(TimeZone::UTC);
        let first = String::from_utf8_lossy(source.peek(0)?.unwrap_or_default()).into_owned();
        let (layout, columns) = match &options.fields {
            Some(names) if !is_header(&first) => {
                // `sacct --parsable` ends each line with a bar, which makes one more, empty, field.
                let trailing =
                    (first.ends_with('|') && first.matches('|').count() == names.len()).then_some("");
                (Layout::Separated('|'), Columns::new(names.iter().map(String::as_str).chain(trailing)))
            }
            _ => Table::find_header(source)?,
        };
        let missing = columns.missing();
        if !missing.is_empty() {
            let cause = format!(
                "a replay needs columns that this log lacks: {}. Export it with:\n  {SACCT_COMMAND}",
                missing.join(", ")
            );
            return Err(Error::at(source.name(), source.line_number().max(1), cause));
        }
        Ok(Table { layout, columns, header: source.line().into(), zone })
    }

    fn find_header(source: &mut Source) -> Result<(Layout, Columns), Error> {
        while source.advance()? {
            let line = String::from_utf8_lossy(source.line()).into_owned();
            // A pasted command names the same columns as the header below it.
            if !is_header(&line) || line.contains("sacct ") || line.starts_with('#') {
                continue;
            }
            if let Some((separator, columns)) = Layout::separated_header(&line) {
                return Ok((Layout::Separated(separator), columns));
            }
            let layout = source.peek(0)?.and_then(Layout::from_ruler);
            let layout = layout
                .ok_or_else(|| source.error("a fixed-width header needs sacct's row of dashes below it"))?;
            let columns = Columns::new(layout.split(source.line()).map_err(|cause| source.error(cause))?);
            return Ok((layout, columns));
        }
        Err(Error::at(source.name(), 1, "the log has no header; name its columns with --fields"))
    }

    fn is_filler(&self, line: &[u8]) -> bool {
        // Joined files keep their byte-order marks.
        let unmarked = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        line.iter().all(|byte| b" \t-|,;\"\x1a".contains(byte)) || unmarked == self.header
    }

    /// Puts the current line into `text`, with the lines that continue a free-text field of it.
    fn gather_record(&self, source: &mut Source, text: &mut Vec<u8>) -> Result<(), Error> {
        text.clear();
        text.extend(source.line());
        let Layout::Separated(separator) = self.layout else { return Ok(()) };
        let separators = |line: &[u8]| line.iter().filter(|&&byte| byte == separator as u8).count();
        let (whole, mut seen) = (self.columns.count() - 1, separators(text));
        let Some(&first_text) = self.columns.free_text.iter().min() else { return Ok(()) };
        for _ in 1..MAX_RECORD_LINES {
            if seen < first_text || seen >= whole && !self.columns.free_text.contains(&whole) {
                break;
            }
            // A line that could be a row is never joined on, or it would vanish into a name.
            let is_fragment = |line: &[u8]| {
                separators(line) < whole && (seen < whole || !line.contains(&(separator as u8)))
            };
            if !source.peek(0)?.is_some_and(is_fragment) {
                break;
            }
            source.advance()?;
            seen += separators(source.line());
            text.push(b' ');
            text.extend(source.line());
        }
        Ok(())
    }

    fn parse<'a>(&self, text: &[u8], fields: &'a [Cow<str>]) -> Result<Record<'a>, String> {
        let parse = |fields: &[&'a str]| Row { columns: &self.columns, fields }.parse(&self.zone);
        let fields: Vec<&str> = fields.iter().map(AsRef::as_ref).collect();
        let wrong_count =
            || format!("the header has {} fields, but this row has {}", self.columns.count(), fields.len());
        let surplus = fields.len().checked_sub(self.columns.count()).ok_or_else(wrong_count)?;
        if surplus == 0 {
            use Column::*;
            let always_filled = [Submit, Start, End, Elapsed, ElapsedRaw, Cpus, Nodes, State];
            let last = always_filled.into_iter().filter_map(|column| self.columns.position(column)).max();
            return match last.is_some_and(|last| self.layout.ends_early(text, last)) {
                true => Err("the row is shorter than the header".into()),
                false => parse(&fields),
            };
        }
        // Free text holds the separator. Where, is known only if all readings that parse agree.
        let mut readings = self.columns.ways_to_absorb(surplus).filter_map(|(first, in_first, second)| {
            let (before, between) = (&fields[..=first], &fields[first + in_first + 1..second + in_first + 1]);
            parse(&[before, between, &fields[second + surplus + 1..]].concat()).ok()
        });
        match readings.next() {
            Some(record) if readings.all(|other| other == record) => Ok(record),
            _ => Err(format!(
                "{}; if a name or a command holds the separator, export without that column",
                wrong_count()
            )),
        }
    }
}
