//! The output of Slurm's `sacct`: parsable, fixed-width or JSON.

mod columns;
mod fields;
pub(crate) mod json;
mod layout;
mod row;
mod surplus;
mod table;

use super::{Collector, LogFormat, SACCT_COMMAND};
use crate::source::MAX_LINE_BYTES;
use crate::{Error, ReadOptions, Source, zone_name};
use columns::{Column, Columns};
pub(crate) use fields::clock_duration;
pub(super) use fields::{count, scaled};
use layout::{Fields, Layout};
use table::Table;

/// The most lines that one job's name or command may run over.
const MAX_RECORD_LINES: u64 = 100;
const NO_JOBS: &str =
    "the log ends here without a single job; sacct lists only today's jobs unless given --starttime";

fn lacks(columns: &str) -> String {
    format!("a replay needs columns that this log lacks: {columns}. Export it with:\n  {SACCT_COMMAND}")
}

pub(crate) fn is_header(line: &str) -> bool {
    Layout::separated_header(line).is_some() || Columns::new(line.split_whitespace()).are_from_sacct()
}

pub(crate) fn read(
    mut source: Source,
    options: &ReadOptions,
    collector: &mut Collector,
) -> Result<(), Error> {
    let mut table = Table::first_in(&mut source, options)?;
    collector.begin_export(match table.layout {
        Layout::Separated(_) => LogFormat::SacctParsable,
        Layout::FixedWidth(_) => LogFormat::SacctFixedWidth,
    });
    note_missing_columns(&table.columns, collector);
    let (mut text, mut fields) = (Vec::new(), Fields::default());
    let (mut rows, mut cut_tres, mut has_local_times) = (0, 0, false);
    while source.advance()? {
        if table::is_filler(source.line()) {
            continue;
        }
        // Exports that were joined need not have the same columns.
        if table::begins_export(source.line()) {
            table = Table::under_header(&mut source, options, table.date_order)?;
            note_missing_columns(&table.columns, collector);
            continue;
        }
        let first_line = source.line_number();
        text.clear();
        text.extend(source.line());
        let may_go_on = |source: &Source, text: &[u8]| {
            source.line_number() - first_line < MAX_RECORD_LINES && text.len() as u64 <= MAX_LINE_BYTES
        };
        let parsed = loop {
            match table.parse(&text, &mut fields) {
                Ok(parsed) => break parsed,
                Err(_)
                    if may_go_on(&source, &text)
                        && table.continue_record(&mut source, &mut text, false)? => {}
                Err(cause) if source.line_number() == first_line => return Err(source.error(cause)),
                Err(cause) => {
                    return Err(source.error(format!("in the record from line {first_line} on, {cause}")));
                }
            }
        };
        if let Some(parsed) = parsed {
            collector.add(&parsed.record, first_line);
            rows += 1;
            cut_tres += u64::from(parsed.has_cut_tres);
            has_local_times |= parsed.has_local_times;
        }
        while may_go_on(&source, &text) && table.continue_record(&mut source, &mut text, true)? {}
    }
    if rows == 0 {
        collector.note_empty(Error::at(source.name(), source.line_number().max(1), NO_JOBS));
    }
    let zone = has_local_times.then(|| match &options.zone {
        Some(zone) => format!("The log's times have no offset, and are read as {}.", zone_name(zone)),
        None => {
            "The log's times have no offset, and are read as UTC. If they are local, give --timezone.".into()
        }
    });
    let cut_tres = (cut_tres > 0).then(|| {
        format!(
            "sacct cut AllocTRES short for {cut_tres} of {rows} jobs, so their memory and GPUs are known only where \
             other columns give them. Export with --parsable2 to keep it whole."
        )
    });
    [zone, cut_tres, source.unfinished_line_note()]
        .into_iter()
        .flatten()
        .for_each(|note| collector.assume(note));
    Ok(())
}

fn note_missing_columns(columns: &Columns, collector: &mut Collector) {
    let lacking = [("memory", Column::RequestedMemory), ("GPUs", Column::AllocatedGres)];
    let lacking: Vec<&str> =
        lacking.iter().filter(|(_, column)| !columns.has(*column)).map(|(name, _)| *name).collect();
    match (columns.has(Column::AllocatedTres), columns.has(Column::RequestedTres)) {
        (false, true) => collector
            .assume("The log has no AllocTRES, so jobs are taken to hold what ReqTRES asks for.".into()),
        (false, false) if !lacking.is_empty() => {
            collector.assume(format!(
                "The log has no AllocTRES, so jobs are taken to need no {}.",
                lacking.join(" and no ")
            ));
        }
        _ => {}
    }
    if !columns.has(Column::Start) {
        collector.assume("The log has no Start, so an inferred cluster is sized as if no job had waited, which is too large.".into());
    }
}
