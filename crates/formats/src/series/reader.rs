//! Reads one series out of a table.

use jiff::tz::TimeZone;

use super::cells::{Numbers, is_blank};
use super::choice::{Choice, choose};
use super::columns::{Columns, Marks};
use super::steps::{intervals_and_gaps, move_to_starts};
use super::table::Table;
use super::{Series, SeriesFormat, timeline};
use crate::stamp::Stamp;
use crate::{Error, ReadOptions, zone_name};

pub(super) fn read<Unit>(
    table: &Table,
    format: SeriesFormat,
    options: &ReadOptions,
    unit_of: impl FnOnce(&Columns, &Choice, &mut Vec<String>) -> Result<Unit, Error>,
) -> Result<(Series<()>, Unit), Error> {
    let no_values = |line| {
        Error::empty_series(
            &table.file,
            line,
            "the series ends here without a single value",
        )
    };
    let columns = Columns::of(
        table,
        table
            .rows
            .first()
            .ok_or_else(|| no_values(table.header_line))?,
    )?;
    if table
        .rows
        .iter()
        .all(|row| row.cell(columns.start).is_empty())
    {
        return Err(no_values(table.header_line));
    }
    let mut notes = Vec::new();
    let choice = choose(table, &columns, options.column.as_deref(), &mut notes)?;
    let mut rows = parse_rows(table, &columns, &choice, options, &mut notes)?;

    let own_zone = options.price_zone.clone().or_else(|| columns.own_zone());
    let zone = own_zone
        .clone()
        .or(options.zone.clone())
        .unwrap_or(TimeZone::UTC);
    if own_zone.is_none() && rows.iter().any(|row| matches!(row.stamp, Stamp::Local(_))) {
        notes.push(format!(
            "Its times have no offset, and are read as {}. Give --timezone for another zone. If the cluster's differs, \
             give --price-timezone or --carbon-timezone.",
            zone_name(&zone)
        ));
    }
    // In spring, the hour that ends at 03:00 by the clocks has begun at 01:00.
    for row in &mut rows {
        if columns.marks == Marks::EndsOfHours
            && row.value.is_some()
            && row.stamp.is_skipped_in(&zone)
        {
            row.stamp = row.stamp.hour_before();
        }
    }
    let last_line = rows.last().map_or(table.header_line, |row| row.line);
    let mut points = timeline::points(rows, &zone, &mut notes)
        .map_err(|(line, cause)| table.error(line, cause))?;
    if columns.marks == Marks::Ends {
        move_to_starts(&mut points);
    }
    let (first, last) = points
        .first()
        .zip(points.last())
        .ok_or_else(|| no_values(last_line))?;
    let (intervals, gaps) = intervals_and_gaps(&points);

    let unit = unit_of(&columns, &choice, &mut notes)?;
    let licence = columns
        .licence
        .map(|column| choice.rows[0].cell(column).into())
        .or(table.licence.clone());
    let notes = notes
        .into_iter()
        .map(|note| format!("{}: {note}", table.file));
    let series = Series {
        file: table.file.clone(),
        format,
        publisher: columns.publisher.map(|publisher| publisher.name),
        column: table.heading(choice.column).into(),
        licence,
        intervals,
        unit: (),
        gaps,
        first_line: first.line,
        last_line: last.line,
        assumptions: notes
            .chain(table.unfinished.iter().map(|(_, note)| note.clone()))
            .collect(),
    };
    Ok((series, unit))
}

fn parse_rows(
    table: &Table,
    columns: &Columns,
    choice: &Choice,
    options: &ReadOptions,
    notes: &mut Vec<String>,
) -> Result<Vec<timeline::Row>, Error> {
    let order = columns.date_order(&choice.rows, options, notes);
    let mut numbers = Numbers::default();
    let width = table.width();
    let rows = choice.rows.iter().map(|row| {
        let mut parse = || {
            let (stamp, end) = columns.stamps(row, order)?;
            let text = row.cells.get(choice.column).ok_or("the row has a time but no value")?;
            if row.cells.iter().skip(width).any(|cell| !cell.is_empty()) {
                let fields = row.cells.len();
                return Err(format!(
                    "the row has {fields} fields, not {width}; a value with a decimal comma needs quotes"
                ));
            }
            let value = (!is_blank(text)).then(|| numbers.parse(text)).transpose()?;
            Ok(timeline::Row { stamp, end, value, line: row.line })
        };
        parse().map_err(|cause: String| table.error(row.line, cause))
    });
    let rows = rows.collect();
    notes.extend(numbers.assumption());
    rows
}
