//! Durations, zones and times, as people and programs spell them.

use ebbtide_core::{Duration, Time};
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Span, SpanRelativeTo};

use crate::error::quoted;
use crate::log::sacct::clock_duration;

/// Ten years. No job runs that long, and a longer duration is a fault in the file.
pub(crate) const LONGEST_DURATION: Duration = Duration::from_seconds(3653 * 86_400);
/// The start of the year 2200. Every time in a file is from 1970 up to this.
pub(crate) const LATEST_TIME: Time = Time::from_seconds(7_258_118_400);

/// Reads a duration like `90s`, `5m`, `1h30m`, `7d` or Slurm's `7-00:00:00`, to the second.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = if text.trim() == "0" { "0s" } else { text.trim() };
    if let Some(duration) = clock_duration(text).filter(|_| text.contains('-')) {
        return Ok(duration);
    }
    let exact = text.parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match exact.map(|exact| (exact.is_negative(), Duration::from_seconds(exact.as_secs()))) {
        Ok((true, _)) => Err(format!("the duration {} is negative", quoted(text))),
        Ok((_, duration)) if duration > LONGEST_DURATION => {
            Err(format!("the duration {} is over ten years", quoted(text)))
        }
        Ok((_, duration)) => Ok(duration),
        Err(_) => Err(format!("{} is not a duration like 30s, 5m, 1h30m or 7d", quoted(text))),
    }
}

/// Looks up a zone by its IANA name.
pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim())
        .map_err(|_| format!("{} is not a time zone like Europe/Berlin or UTC", quoted(name)))
}

/// The name that [`parse_zone`] takes.
pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("UTC")
}

/// A time as a file gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stamp {
    Unix(Time),
    WithOffset(DateTime, Offset),
    /// Without an offset, and so ambiguous when the clocks go back.
    Local(DateTime),
}

impl Stamp {
    /// Reads ISO 8601, Unix seconds or milliseconds, or a spreadsheet's date that has one reading.
    pub(crate) fn parse(text: &str) -> Result<Stamp, String> {
        let unreadable =
            || format!("{} is not a time like 2023-01-31T14:00 or 2023-01-31T14:00+01:00", quoted(text));
        let stamp = match (text.len(), text.parse::<i64>()) {
            (9 | 10, Ok(seconds)) => Stamp::Unix(Time::from_seconds(seconds)),
            (12 | 13, Ok(milliseconds)) => Stamp::Unix(Time::from_seconds(milliseconds / 1000)),
            (_, Ok(_)) => return Err(unreadable()),
            _ if has_slashed_day_and_month(text) => {
                let cause = "could have the day or the month first; write dates like 2023-01-31";
                return Err(format!("the date in {} {cause}", quoted(text)));
            }
            (_, Err(_)) => {
                Stamp::parse_iso(text).or_else(|| Stamp::parse_spreadsheet(text)).ok_or_else(unreadable)?
            }
        };
        let in_range = match stamp {
            Stamp::Unix(time) => (Time::default()..LATEST_TIME).contains(&time),
            Stamp::WithOffset(local, _) | Stamp::Local(local) => (1970..2200).contains(&local.year()),
        };
        if in_range { Ok(stamp) } else { Err(format!("the time {} is not from 1970 to 2199", quoted(text))) }
    }

    fn parse_iso(text: &str) -> Option<Stamp> {
        let utc = text.strip_suffix("UTC").map(str::trim_end);
        let pieces = Pieces::parse(utc.unwrap_or(text)).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        match pieces.to_numeric_offset().or(utc.map(|_| Offset::UTC)) {
            Some(offset) => Some(Stamp::WithOffset(local, offset)),
            None => Some(Stamp::Local(local)),
        }
    }

    fn parse_spreadsheet(text: &str) -> Option<Stamp> {
        const DATES: [&str; 7] =
            ["%d.%m.%Y", "%Y-%m-%d", "%Y/%m/%d", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%B %d, %Y"];
        const CLOCKS: [&str; 5] = [" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", ""];
        let mut formats =
            DATES.iter().flat_map(|date| CLOCKS.iter().map(move |clock| format!("{date}{clock}")));
        formats.find_map(|format| DateTime::strptime(format, text).ok()).map(Stamp::Local)
    }

    /// The instant meant. Of the two in an hour that repeats, the first that is not before `floor`.
    pub(crate) fn resolve(self, zone: &TimeZone, floor: Option<Time>) -> Time {
        let at = |local, offset: Offset| offset.to_timestamp(local).map_or(LATEST_TIME, Time::from);
        let local = match self {
            Stamp::Unix(time) => return time,
            Stamp::WithOffset(local, offset) => return at(local, offset),
            Stamp::Local(local) => local,
        };
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Fold { before, after } if Some(at(local, before)) < floor => at(local, after),
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { before: offset, .. } => at(local, offset),
        }
    }
}

pub(crate) fn has_slashed_day_and_month(text: &str) -> bool {
    let short_number = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok();
    let mut parts = text.split('/');
    matches!(text.as_bytes(), [_, b'/', ..] | [_, _, b'/', ..])
        && parts.by_ref().take(2).all(short_number)
        && parts.next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_their_usual_spellings() {
        let seconds = ["0", "0s", "5m", "1h30m", "1.5h", "7d", "2 weeks", "7-00:00:01"]
            .map(|text| parse_duration(text).unwrap().seconds());
        assert_eq!(seconds, [0, 0, 300, 5400, 5400, 604_800, 1_209_600, 604_801]);
    }

    #[test]
    fn a_duration_needs_a_fixed_unit_and_a_sane_size() {
        assert!(["24", "-5m", "1 month", "99999d", ""].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn every_spelling_of_one_instant_reads_the_same() {
        let berlin = parse_zone("Europe/Berlin").unwrap();
        for text in [
            "2023-02-01T14:00+01:00",
            "2023-02-01 13:00:00Z",
            "2023-02-01 13:00:00 UTC",
            "2023-02-01T14:00:00",
            "1675256400",
            "1675256400000",
            "01.02.2023 14:00",
            "2023/2/1 2:00 PM",
        ] {
            assert_eq!(Stamp::parse(text).unwrap().resolve(&berlin, None).seconds(), 1_675_256_400, "{text}");
        }
    }

    #[test]
    fn a_date_with_slashes_is_not_guessed() {
        assert!(Stamp::parse("01/02/2023 14:00").unwrap_err().contains("the day or the month first"));
    }
}
