//! The time, and the market's calendar.

use ebbtide_core::{Duration, Time};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

/// A service may ask for a wait of ten minutes, which a test cannot sit through.
pub(crate) trait Clock: Send {
    fn now(&self) -> Time;
    fn sleep(&self, duration: Duration);
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Timestamp::now().into()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(std::time::Duration::from_millis(duration.milliseconds().max(0).unsigned_abs()));
    }
}

/// Every zone of the coupled auction trades by these clocks.
fn market_zone() -> TimeZone {
    TimeZone::get("Europe/Brussels").expect("the zone database is built in")
}

pub(crate) fn day_of(time: Time) -> Date {
    market_zone().to_datetime(time.timestamp()).date()
}

pub(crate) fn midnight(day: Date) -> Time {
    market_zone().to_timestamp(day.at(0, 0, 0, 0)).map_or(Time::NEVER, Time::from)
}
