//! Which columns of a table hold times, units and labels, and how its times are to be read.

use std::borrow::Cow;

use jiff::tz::{Offset, TimeZone};

use super::cells::{is_blank, start_and_end};
use super::publishers::{
    LABELS, LICENCES, Publisher, TIME_WORDS, UNITS, is_among, is_end, is_hour_ending,
    is_surely_an_end,
};
use super::table::{Row, Table};
use crate::error::quoted;
use crate::stamp::{Stamp, offset_named, time_of_day};
use crate::{DateOrder, Error, ReadOptions};

/// Words in the heading of times, and the zone that each stands for.
const ZONE_WORDS: [(&str, &str); 10] = [
    ("bst", "Europe/London"),
    ("utc", "UTC"),
    ("hourutc", "UTC"),
    ("gmt", "UTC"),
    ("cet", "CET"),
    ("mez", "CET"),
    ("eet", "EET"),
    ("wet", "WET"),
    ("ept", "America/New_York"),
    ("eastern", "America/New_York"),
];

/// Words in the heading of the time at which a file was made, and in that of times that need no
/// zone.
const MAKING_WORDS: [&str; 9] = [
    "updat", "creat", "publish", "issue", "generat", "modif", "retriev", "fetch", "download",
];
const UTC_WORDS: [&str; 4] = ["utc", "gmt", "unix", "epoch"];

/// What a table's times are of each interval.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Marks {
    Starts,
    Ends,
    /// From 1 to 24.
    EndsOfHours,
}

pub(super) struct Columns {
    pub(super) publisher: Option<&'static Publisher>,
    /// The headings in lower case.
    pub(super) keys: Vec<String>,
    pub(super) start: usize,
    pub(super) marks: Marks,
    /// The time of day, where `start` has only the date.
    clock: Option<usize>,
    end: Option<usize>,
    /// Abbreviations like `EDT`.
    offset: Option<usize>,
    pub(super) unit: Option<usize>,
    pub(super) licence: Option<usize>,
    /// Each with parts of its default labels.
    pub(super) labels: Vec<(usize, &'static [&'static str])>,
}

impl Columns {
    /// `first` is the table's first row.
    pub(super) fn of(table: &Table, first: &Row) -> Result<Columns, Error> {
        let keys: Vec<String> = table
            .headings
            .iter()
            .map(|heading| heading.to_lowercase())
            .collect();
        let known = Publisher::of(&keys);
        let key = |column: usize| keys.get(column).map_or("", String::as_str);
        let times = (0..first.cells.len())
            .filter(|&column| Stamp::is_one(start_and_end(first.cell(column)).0));
        // An id can pass for Unix seconds, and a reply may say when it was made.
        let likeliest = times
            .clone()
            .filter(|&column| !is_end(key(column)))
            .min_by_key(|&column| {
                let has = |words: &[&str]| words.iter().any(|word| key(column).contains(word));
                let has_offset = matches!(
                    Stamp::parse(start_and_end(first.cell(column)).0, None),
                    Ok(Stamp::WithOffset(..))
                );
                (
                    has(&MAKING_WORDS),
                    !has_offset,
                    !has(&TIME_WORDS) && !has(&UTC_WORDS),
                    !has(&UTC_WORDS),
                )
            });
        let is_date_alone = |column: usize| {
            !first.cell(column).contains(':') && first.cell(column).parse::<i64>().is_err()
        };
        // A day beside whole times of the ends says less than they do.
        let ends = times.clone().find(|&column| is_surely_an_end(key(column)));
        let likeliest = likeliest
            .filter(|&day| ends.is_none() || !is_date_alone(day) || is_clock(first.cell(day + 1)));
        let Some(start) = known.map(|(_, start)| start).or(likeliest).or(ends) else {
            if let Some(end) = times.min() {
                let cause = format!(
                    "the column {} has the end of each interval, and none has its start",
                    quoted(table.heading(end))
                );
                return Err(table.header_error(cause));
            }
            let fields: Vec<String> = table
                .headings
                .iter()
                .zip(&first.cells)
                .take(5)
                .map(|(key, cell)| quoted(format!("{key}: {cell}")))
                .collect();
            return Err(table.error(
                first.line,
                format!(
                    "expected prices or carbon intensity, but found no time among {}",
                    fields.join(", ")
                ),
            ));
        };
        let named = |name: &str| keys.iter().position(|key| is_among(&[name], key));
        let among = |names: &[&str]| names.iter().find_map(|name| named(name));
        let numbers_hours = |column: usize| {
            is_surely_an_end(key(column)) && first.cell(column).parse::<u8>().is_ok()
        };
        let clock = if is_date_alone(start) {
            (start + 1..first.cells.len())
                .chain(0..start)
                .find(|&column| {
                    (column == start + 1 || is_surely_an_end(key(column)))
                        && is_clock(first.cell(column))
                        || numbers_hours(column)
                })
        } else {
            None
        };
        let marks = match key(clock.unwrap_or(start)) {
            heading if is_hour_ending(heading) => Marks::EndsOfHours,
            heading
                if is_end(heading) || known.is_some_and(|(publisher, _)| publisher.gives_ends) =>
            {
                Marks::Ends
            }
            _ => Marks::Starts,
        };
        Ok(Columns {
            publisher: known.map(|(publisher, _)| publisher),
            start,
            marks,
            clock,
            // Tables that speak of "ending" give it by several clocks, and the steps tell as much.
            end: keys
                .iter()
                .position(|end| is_end(end) && !end.contains("ending"))
                .filter(|&end| {
                    marks == Marks::Starts && Stamp::is_one(first.cell(end))
                        || is_blank(first.cell(end))
                }),
            offset: keys
                .iter()
                .position(|key| key.ends_with("time zone") || key == "timezone"),
            unit: among(&UNITS),
            licence: among(&LICENCES),
            labels: LABELS
                .iter()
                .filter_map(|&(name, usual)| Some((named(name)?, usual)))
                .collect(),
            keys,
        })
    }

    /// Whether `column` has none of these roles.
    pub(super) fn is_free(&self, column: usize) -> bool {
        ![
            Some(self.start),
            self.clock,
            self.end,
            self.offset,
            self.unit,
            self.licence,
        ]
        .contains(&Some(column))
            && self.labels.iter().all(|&(label, _)| label != column)
    }

    /// A row's start, and its end if it has one.
    pub(super) fn stamps(
        &self,
        row: &Row,
        order: Option<DateOrder>,
    ) -> Result<(Stamp, Option<Stamp>), String> {
        let (start, end) = start_and_end(row.cell(self.start));
        let start = match self.clock.map(|clock| start_and_end(row.cell(clock)).0) {
            Some(hour) if hour.parse::<u8>().is_ok() => {
                Cow::Owned(format!("{start} {hour:0>2}:00"))
            }
            Some(clock) => Cow::Owned(format!("{start} {clock}")),
            None => Cow::Borrowed(start),
        };
        let end = end
            .or(self.end.map(|end| row.cell(end)))
            .filter(|end| !is_blank(end) && time_of_day(end).is_none());
        let offset = self
            .offset
            .and_then(|column| offset_named(row.cell(column)));
        let stamp = Stamp::parse(&start, order)?.at_offset(offset);
        Ok((
            if self.marks == Marks::EndsOfHours {
                stamp.hour_before()
            } else {
                stamp
            },
            end.map(|end| Stamp::parse(end, order)).transpose()?,
        ))
    }

    /// The order of day and month, if it matters and can be told.
    pub(super) fn date_order(
        &self,
        rows: &[&Row],
        options: &ReadOptions,
        assumptions: &mut Vec<String>,
    ) -> Option<DateOrder> {
        let starts = || rows.iter().map(|row| row.cell(self.start));
        let evident = options
            .date_order
            .or_else(|| starts().find_map(DateOrder::evident_in));
        if evident.is_some() || !starts().any(DateOrder::matters_for) {
            return evident;
        }
        let read = |row: &Row, order| self.stamps(row, Some(order)).ok();
        if rows
            .iter()
            .all(|row| read(row, DateOrder::DayFirst) == read(row, DateOrder::MonthFirst))
        {
            return Some(DateOrder::DayFirst);
        }
        // A spreadsheet may have swapped the publisher's order. Its rows are days apart, never
        // months.
        let usual = self.publisher?.dates?;
        let span = |&order: &DateOrder| {
            let times = rows.iter().filter_map(|row| {
                Some(
                    self.stamps(row, Some(order))
                        .ok()?
                        .0
                        .resolve(&TimeZone::UTC, None),
                )
            });
            times
                .clone()
                .max()
                .zip(times.min())
                .map(|(last, first)| last - first)
        };
        let order = [usual, DateOrder::DayFirst, DateOrder::MonthFirst]
            .into_iter()
            .min_by_key(span)?;
        assumptions.push(format!(
            "Its dates are read in the order {order}. Give --date-order for the other."
        ));
        Some(order)
    }

    /// The zone that the file's heading names, or else its publisher keeps.
    pub(super) fn own_zone(&self) -> Option<TimeZone> {
        let heading = self.keys.get(self.start)?;
        let fixed = ["gmt", "utc"].iter().find_map(|word| {
            let rest = heading.split_once(word)?.1.replace(' ', "");
            let sign = [('+', 1), ('-', -1)]
                .into_iter()
                .find(|(mark, _)| rest.starts_with(*mark))?
                .1;
            let mut parts = rest[1..]
                .split(|character: char| character != ':' && !character.is_ascii_digit())
                .next()?
                .split(':');
            let hours = parts.next()?.parse::<u8>().ok()?;
            let minutes = parts.next().unwrap_or("0").parse::<u8>().ok()?;
            Offset::from_seconds(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60)).ok()
        });
        let has_word = |known: &str| {
            heading
                .split(|character: char| !character.is_alphabetic())
                .any(|word| word == known)
        };
        let named = ZONE_WORDS
            .iter()
            .find(|(word, _)| has_word(word))
            .map(|(_, zone)| *zone);
        fixed
            .map(TimeZone::fixed)
            .or_else(|| TimeZone::get(named.or_else(|| self.publisher?.zone)?).ok())
    }
}

fn is_clock(cell: &str) -> bool {
    cell.starts_with("24:00") || time_of_day(start_and_end(cell).0).is_some()
}
