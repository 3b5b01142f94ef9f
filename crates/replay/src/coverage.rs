//! Whether the prices and the intensities cover the period, and what to do if not.

use std::ops::Range;

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{Error, Series};
use jiff::tz::TimeZone;

use crate::Period;

/// Drops the parts of the series that a gap outside the period separates from it.
pub(crate) fn trim<Unit>(series: &mut Series<Unit>, period: &Period) -> Result<(), Error> {
    let span = &period.span;
    let mut gaps = series.gaps.iter();
    match gaps.find(|gap| period.is_whole || gap.start < span.end && span.start < gap.end) {
        Some(gap) => Err(series.gap_error(gap)),
        None => {
            series.keep_unbroken_at(span.start);
            Ok(())
        }
    }
}

/// What needs values that a series lacks.
pub(crate) struct Need<'a> {
    /// Like `the period`.
    pub(crate) what: &'a str,
    pub(crate) span: Range<Time>,
    /// The log's first submission, before any move and after it.
    pub(crate) first_logged: Time,
    pub(crate) first_submit: Time,
    pub(crate) zone: &'a TimeZone,
}

impl Need<'_> {
    /// `values` is like `prices`.
    pub(crate) fn error<Unit>(&self, series: &Series<Unit>, values: &str) -> Error {
        let Range { start, end } = self.span;
        let week = Duration::DAY * 7;
        // The first date with the log's own weekday that takes the span into the series.
        let unmoved_start = self.first_logged + (start - self.first_submit);
        let shift = week * -(unmoved_start - series.start()).whole(week);
        let date = self
            .zone
            .to_datetime((self.first_logged + shift).timestamp())
            .date();
        let overlaps = start < series.end() && end > series.start();
        let would_fit = unmoved_start + shift + (end - start) <= series.end();
        let advice = match (overlaps, would_fit) {
            (true, true) => format!(
                "Add the missing {values}, give --repeat-prices, or move the log with --start {date}"
            ),
            (true, false) => format!(
                "Add the missing {values}, give --repeat-prices, or shorten the period with --from and --to; no --start fits the log in on its own weekday"
            ),
            (false, true) => format!(
                "Move the log into their period with --start {date}, or give --repeat-prices"
            ),
            (false, false) => format!(
                "The log is too long for them; repeat them with --repeat-prices --start {date}"
            ),
        };
        let cause = format!(
            "the {values} run from {} to {}, and do not cover {}, which runs from {start} to {end} or later. {advice}",
            series.start(),
            series.end(),
            self.what
        );
        let line = match start < series.start() {
            true => series.first_line,
            false => series.last_line,
        };
        Error::at(&series.file, line, cause)
    }
}
