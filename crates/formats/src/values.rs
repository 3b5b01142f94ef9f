//! Durations and zones, as people and programs spell them.

use ebbtide_energy::{Duration, Time};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};

use crate::error::quoted;

/// Ten years. No job runs that long, and a longer duration is a fault in the file.
pub(crate) const LONGEST_DURATION: Duration = Duration::from_seconds(3653 * 86_400);
/// The start of the year 2200. Every time in a file is from 1970 up to this.
pub(crate) const LATEST_TIME: Time = Time::from_seconds(7_258_118_400);

/// Reads a duration like `90s`, `5m`, `1h30m`, `7d` or Slurm's `7-00:00:00`, to the second.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = if text.trim() == "0" {
        "0s"
    } else {
        text.trim()
    };
    if let Some(duration) =
        clock_duration(text).filter(|&duration| text.contains('-') && duration <= LONGEST_DURATION)
    {
        return Ok(duration);
    }
    let exact = text
        .parse()
        .and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match exact.map(|exact| (exact.is_negative(), Duration::from_seconds(exact.as_secs()))) {
        Ok((true, _)) => Err(format!("the duration {} is negative", quoted(text))),
        Ok((_, duration)) if duration > LONGEST_DURATION => {
            Err(format!("the duration {} is over ten years", quoted(text)))
        }
        Ok((_, duration)) => Ok(duration),
        Err(_) => Err(format!(
            "{} is not a duration like 30s, 5m, 1h30m or 7d",
            quoted(text)
        )),
    }
}

/// As Slurm prints a duration: like `00:05:00` or `1-02:00:00`.
pub fn spell_clock(milliseconds: i64) -> String {
    let seconds = milliseconds.max(0) / 1000;
    let days = if seconds >= 86_400 {
        format!("{}-", seconds / 86_400)
    } else {
        String::new()
    };
    format!(
        "{days}{:02}:{:02}:{:02}",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60
    )
}

/// Whether it is a login or a plain address. A mail program takes other words for options, files or commands.
pub fn is_mail_address(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-+=@".contains(letter);
    text.len() <= 254 && text.starts_with(char::is_alphanumeric) && text.chars().all(is_plain)
}

/// Reads a time limit as Slurm's options take it, like `90` for minutes, `1:30:00` or `2-12`. 0 is
/// no limit.
pub fn parse_time_limit(text: &str) -> Option<Duration> {
    if ["unlimited", "infinite", "none", "-1"].contains(&text.to_lowercase().as_str()) {
        return Some(Duration::ZERO);
    }
    let (days, clock) = text
        .split_once('-')
        .map_or((None, text), |(days, clock)| (Some(days), clock));
    let units: &[i64] = match (days, clock.matches(':').count()) {
        (None, 0 | 1) => &[60, 1],
        (None, 2) => &[3600, 60, 1],
        (Some(_), 0..=2) => &[86_400, 3600, 60, 1],
        _ => return None,
    };
    let number = |part: &str| {
        if part.starts_with('+') {
            None
        } else {
            part.parse::<u32>().ok()
        }
    };
    let parts = days.into_iter().chain(clock.split(':')).zip(units);
    parts
        .map(|(part, unit)| Some(i64::from(number(part)?) * unit))
        .sum::<Option<_>>()
        .map(Duration::from_seconds)
}

/// Looks up a zone by its IANA name.
pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim()).map_err(|_| {
        format!(
            "{} is not a time zone like Europe/Berlin or UTC",
            quoted(name)
        )
    })
}

/// Looks up an encoding by one of the names that browsers know.
pub fn parse_encoding(name: &str) -> Result<&'static encoding_rs::Encoding, String> {
    encoding_rs::Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        format!(
            "{} is not an encoding like shift_jis or windows-1252",
            quoted(name)
        )
    })
}

/// The name that [`parse_zone`] takes.
pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("UTC")
}

/// `[[days-]hours:]minutes:seconds`. Only the columns of CPU time have fractions of a second.
pub(crate) fn clock_duration(text: &str) -> Option<Duration> {
    let (days, clock) = cut(text, b'-').unwrap_or(("0", text));

    let number = |part: &str| part.parse::<u32>().ok().map(i64::from);
    // A short last field is how a line looks when it is cut off.
    let (rest, seconds) = clock
        .rsplit_once([':'])
        .filter(|(_, seconds)| seconds.len() == 2)?;
    let (hours, minutes) = cut(rest, b':').or((days == "0").then_some(("0", rest)))?;
    let minutes = (number(days)? * 24 + number(hours)?) * 60 + number(minutes)?;
    Some(Duration::from_seconds(minutes * 60 + number(seconds)?))
}

/// A [`clock_duration`], or one as Python prints it, like `2 days 01:00:00` or `1 day, 1:00:00.5`.
pub(crate) fn printed_duration(text: &str) -> Option<Duration> {
    clock_duration(text).or_else(|| {
        let (days, rest) = text.split_once(" day").unwrap_or(("0", text));
        let clock = rest.trim_start_matches(['s', ',', ' ']);
        let clock = clock.split_once('.').map_or(clock, |(whole, _)| whole);
        let within_day = match clock {
            "" => Duration::ZERO,
            _ => clock_duration(clock).filter(|_| clock.matches(':').count() == 2)?,
        };
        Some(Duration::DAY * days.parse::<u16>().ok()?.into() + within_day)
    })
}

/// As `split_once`, but quicker on short texts.
pub(crate) fn cut(text: &str, mark: u8) -> Option<(&str, &str)> {
    text.bytes()
        .position(|byte| byte == mark)
        .map(|at| (&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_their_usual_spellings() {
        let seconds = [
            "0",
            "0s",
            "5m",
            "1h30m",
            "1.5h",
            "7d",
            "2 weeks",
            "7-00:00:01",
        ]
        .map(|text| parse_duration(text).unwrap().seconds());
        assert_eq!(
            seconds,
            [0, 0, 300, 5400, 5400, 604_800, 1_209_600, 604_801]
        );
    }

    #[test]
    fn a_duration_needs_a_fixed_unit_and_a_sane_size() {
        assert!(
            ["24", "-5m", "1 month", "99999d", ""]
                .iter()
                .all(|text| parse_duration(text).is_err())
        );
    }

    #[test]
    fn clock_durations_have_two_three_or_four_parts() {
        let read =
            ["05:30", "02:00:00", "3-00:00:01"].map(|text| clock_duration(text).unwrap().seconds());
        assert_eq!(read, [330, 7200, 259_201]);
        assert!(
            ["90", "00:15.057", "1-02:00", "02:00:0", "a:bc"]
                .iter()
                .all(|text| clock_duration(text).is_none())
        );
    }
}
