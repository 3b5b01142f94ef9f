//! Times and counts, as the pages show them.

use ebbtide_protocol::messages::{Overview, State};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The cluster's.
pub(crate) struct Clock {
    pub(crate) now: i64,
    zone: TimeZone,
}

impl Clock {
    pub(crate) fn new(now: i64, zone: &str) -> Clock {
        Clock {
            now,
            zone: ebbtide_formats::parse_zone(zone).unwrap_or(TimeZone::UTC),
        }
    }

    pub(crate) fn of(overview: &Overview) -> Clock {
        Clock::new(overview.now, &overview.zone)
    }

    pub(crate) fn format(&self, time: i64, format: &str) -> String {
        Timestamp::from_millisecond(time)
            .map(|time| self.zone.to_datetime(time).strftime(format).to_string())
            .unwrap_or_default()
    }

    /// With as much of its date as tells it from any other.
    pub(crate) fn moment(&self, time: i64) -> String {
        let is_same = |format| self.format(time, format) == self.format(self.now, format);
        let format = match (is_same("%F"), is_same("%Y")) {
            (true, _) => "today %H:%M",
            (_, true) => "%a %-d %b %H:%M",
            _ => "%a %-d %b %Y %H:%M",
        };
        self.format(time, format)
    }
}

pub(crate) fn state(state: State) -> String {
    match state {
        State::Timeout => "out of time".into(),
        State::NodeFail => "lost with a node".into(),
        State::Deadline => "past its deadline".into(),
        other => other.name().to_lowercase().replace('_', " "),
    }
}

/// Like `100,000`.
pub(crate) fn grouped(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", grouped(count / 1000), count % 1000)
    }
}
