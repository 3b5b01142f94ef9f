//! Instants and durations, in whole milliseconds. Arithmetic saturates, so "never" stays never.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An instant, counted from the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
pub struct Time(i64);

/// The distance between two instants. It may be negative.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
pub struct Duration(i64);

impl Time {
    /// Later than every other instant.
    pub const NEVER: Time = Time(i64::MAX);

    /// The instant this many seconds after the epoch.
    pub const fn from_seconds(seconds: i64) -> Time {
        Time(seconds.saturating_mul(1000))
    }

    /// The instant this many milliseconds after the epoch.
    pub const fn from_milliseconds(milliseconds: i64) -> Time {
        Time(milliseconds)
    }

    /// Milliseconds since the epoch.
    pub const fn milliseconds(self) -> i64 {
        self.0
    }

    /// Whole seconds since the epoch, rounded down.
    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// The latest multiple of `step` that is not after this instant.
    pub const fn floor(self, step: Duration) -> Time {
        Time(self.0 - self.0.rem_euclid(step.0))
    }

    /// The same instant for calendar arithmetic, clamped to the years that a calendar covers.
    pub fn timestamp(self) -> Timestamp {
        let nearest = if self.0 < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        };
        Timestamp::from_millisecond(self.0).unwrap_or(nearest)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Time {
        Time(timestamp.as_millisecond())
    }
}

/// Like `2023-01-01T00:00:00Z`.
impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.timestamp().fmt(formatter)
    }
}

impl Duration {
    /// No time at all.
    pub const ZERO: Duration = Duration(0);
    /// The smallest step of time.
    pub const MILLISECOND: Duration = Duration(1);
    /// One second.
    pub const SECOND: Duration = Duration(1000);
    /// Sixty seconds.
    pub const MINUTE: Duration = Duration::from_seconds(60);
    /// Sixty minutes.
    pub const HOUR: Duration = Duration::from_seconds(3600);
    /// Twenty-four hours, whatever the clocks do.
    pub const DAY: Duration = Duration::from_seconds(86_400);
    /// Longer than every other duration.
    pub const FOREVER: Duration = Duration(i64::MAX);

    /// This many seconds.
    pub const fn from_seconds(seconds: i64) -> Duration {
        Duration(seconds.saturating_mul(1000))
    }

    /// This many milliseconds.
    pub const fn from_milliseconds(milliseconds: i64) -> Duration {
        Duration(milliseconds)
    }

    /// Its milliseconds.
    pub const fn milliseconds(self) -> i64 {
        self.0
    }

    /// Whole seconds, rounded toward zero.
    pub const fn seconds(self) -> i64 {
        self.0 / 1000
    }

    /// Seconds, with their fraction.
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// Hours, with their fraction.
    pub fn as_hours(self) -> f64 {
        self.0 as f64 / Duration::HOUR.0 as f64
    }

    /// How many whole `step`s fit, rounded down.
    pub const fn whole(self, step: Duration) -> i64 {
        self.0.div_euclid(step.0)
    }

    /// This duration times `factor`, rounded toward zero.
    pub fn scaled(self, factor: f64) -> Duration {
        Duration((self.0 as f64 * factor) as i64)
    }
}

/// Like `1h30m`, as the cluster file and the command line spell it.
impl fmt::Display for Duration {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            0 => return formatter.write_str("0s"),
            ..0 => formatter.write_str("-")?,
            _ => {}
        }
        let units = [
            (86_400_000, "d"),
            (3_600_000, "h"),
            (60_000, "m"),
            (1000, "s"),
            (1, "ms"),
        ];
        let mut rest = self.0.unsigned_abs();
        // People say "24h" and "36h", but "3d".
        let skipped = usize::from(rest < 2 * units[0].0);
        for (length, symbol) in &units[skipped..] {
            if rest >= *length {
                write!(formatter, "{}{symbol}", rest / length)?;
                rest %= length;
            }
        }
        Ok(())
    }
}

macro_rules! saturating_operator {
    ($left:ident, $operator:ident::$method:ident, $right:ident => $output:ident by $saturating:ident) => {
        impl $operator<$right> for $left {
            type Output = $output;

            fn $method(self, other: $right) -> $output {
                $output(self.0.$saturating(other.0))
            }
        }
    };
}

saturating_operator!(Time, Add::add, Duration => Time by saturating_add);
saturating_operator!(Time, Sub::sub, Duration => Time by saturating_sub);
saturating_operator!(Time, Sub::sub, Time => Duration by saturating_sub);
saturating_operator!(Duration, Add::add, Duration => Duration by saturating_add);
saturating_operator!(Duration, Sub::sub, Duration => Duration by saturating_sub);

impl Mul<i64> for Duration {
    type Output = Duration;

    fn mul(self, factor: i64) -> Duration {
        Duration(self.0.saturating_mul(factor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_print_as_people_write_them() {
        let printed =
            [0, 90, 5400, 86_400, 7 * 86_400, -300].map(|s| Duration::from_seconds(s).to_string());
        assert_eq!(printed, ["0s", "1m30s", "1h30m", "24h", "7d", "-5m"]);
    }

    #[test]
    fn flooring_goes_back_in_time_before_the_epoch_too() {
        assert_eq!(
            Time::from_seconds(-1).floor(Duration::HOUR),
            Time::from_seconds(-3600)
        );
    }
}
