//! What comes round again: the entries of crontabs, and reservations that repeat.

use ebbtide_energy::Time;
use jiff::civil::Weekday;
use jiff::{Span, ZonedDateTime};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// Like `0 3 * * 1-5` or `@daily`.
    pub times: String,
    pub zone: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Repeat {
    #[default]
    Never,
    Hourly,
    Daily,
    Weekday,
    Weekend,
    Weekly,
}

fn local(time: Time, zone: &str) -> Result<ZonedDateTime, String> {
    let zone = ebbtide_formats::parse_zone(zone)?;
    Ok(time.timestamp().to_zoned_datetime(zone))
}

fn instant(local: &ZonedDateTime) -> Time {
    Time::from_milliseconds(local.timestamp().as_millisecond())
}

impl Schedule {
    /// Its first time after `now`, or why it has none.
    pub(crate) fn next_after(&self, now: Time) -> Result<Time, String> {
        let now = local(Time::from_seconds(now.seconds()), &self.zone)?;
        let times = self.times.parse::<croner::Cron>();
        let next = times.and_then(|times| times.find_next_occurrence(&now, false));
        next.map(|next| instant(&next))
            .map_err(|error| error.to_string())
    }
}

impl Repeat {
    /// The start that follows this one. It keeps its time of day through a change of the clocks.
    pub(crate) fn after(self, start: Time, zone: &str) -> Option<Time> {
        let step = match self {
            Repeat::Never => return None,
            Repeat::Hourly => Span::new().hours(1),
            Repeat::Daily | Repeat::Weekday | Repeat::Weekend => Span::new().days(1),
            Repeat::Weekly => Span::new().days(7),
        };
        let is_due = |day: &ZonedDateTime| {
            let is_weekend = matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday);
            match self {
                Repeat::Weekday => !is_weekend,
                Repeat::Weekend => is_weekend,
                _ => true,
            }
        };
        let first = local(start, zone).ok()?;
        let later = std::iter::successors(Some(first), |own| own.checked_add(step).ok());
        later.skip(1).find(is_due).as_ref().map(instant)
    }
}
