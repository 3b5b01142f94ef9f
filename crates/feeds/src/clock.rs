//! The time, and the market's calendar.

use std::time::Instant;

use ebbtide_energy::{Duration, Time};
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
        std::thread::sleep(std::time::Duration::from_millis(
            duration.milliseconds().max(0).unsigned_abs(),
        ));
    }
}

/// The wall clock and the steady one at one moment. Two readings show a step of the wall clock.
#[derive(Clone, Copy)]
pub struct ClockReading {
    /// The time of day.
    pub wall: Time,
    steady: Instant,
}

impl ClockReading {
    /// A smaller difference between the two clocks is slewing, or lies between their readings.
    const LEAST_STEP: Duration = Duration::SECOND;

    /// Reads both clocks, again if the thread was kept waiting in between.
    pub fn take() -> ClockReading {
        loop {
            let reading = ClockReading {
                steady: Instant::now(),
                wall: SystemClock.now(),
            };
            if reading.steady.elapsed().as_secs_f64() < Self::LEAST_STEP.as_seconds() / 4.0 {
                return reading;
            }
        }
    }

    /// Reads them anew, and returns how far the wall clock has been stepped meanwhile.
    pub fn retake(&mut self) -> Option<Duration> {
        let earlier = std::mem::replace(self, ClockReading::take());
        let passed = Duration::from_milliseconds((self.steady - earlier.steady).as_millis() as i64);
        let step = self.wall - earlier.wall - passed;
        (step.milliseconds().abs() > Self::LEAST_STEP.milliseconds()).then_some(step)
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
    market_zone()
        .to_timestamp(day.at(0, 0, 0, 0))
        .map_or(Time::NEVER, Time::from)
}
