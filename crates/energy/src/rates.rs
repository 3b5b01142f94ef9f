//! What a site pays for electricity, given the market's price.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::time::{Duration, Time};
use crate::units::{Money, Price, Watts};

/// A tariff, reduced to a sum. A MWh costs a multiple of the market's price at that moment, plus a
/// multiple of the market's mean over that calendar month, plus an amount that depends only on the
/// time of the week.
#[derive(Clone, Debug, PartialEq)]

pub struct Rates {
    /// The first multiple.
    pub market: f64,
    /// The second.
    pub monthly_mean: f64,
    /// The amount: one for all times, or one for each quarter hour of the week from Monday 00:00 by
    /// local clocks.
    pub fixed: Vec<f64>,
    /// The price of each kW that the site draws in a month's highest quarter hour.
    pub demand_charge: f64,
    /// What the site's meter counts for each unit of energy that its nodes use.
    pub pue: f64,
}

/// The bare market price.
impl Default for Rates {
    fn default() -> Rates {
        Rates {
            market: 1.0,
            monthly_mean: 0.0,
            fixed: vec![0.0],
            demand_charge: 0.0,
            pue: 1.0,
        }
    }
}

impl Rates {
    /// Meters read demand over this time, and fixed amounts change only on multiples of it.
    pub const STEP: Duration = Duration::from_seconds(900);
    /// How many of those make a day.
    pub const STEPS_PER_DAY: usize = 96;

    /// Whether a bill needs the market's prices.
    pub fn follows_market(&self) -> bool {
        self.market != 0.0 || self.monthly_mean != 0.0
    }

    /// Whether the fixed amount differs between times of the week.
    pub fn has_periods(&self) -> bool {
        self.fixed.len() > 1
    }

    /// Whether moving work by some hours can change the bill.
    pub fn rewards_shifting(&self) -> bool {
        self.market != 0.0 || self.has_periods() || self.demand_charge > 0.0
    }

    /// The price of a metered MWh at `time`.
    pub fn price(&self, time: Time, zone: &TimeZone, market: Price, monthly_mean: Price) -> Price {
        let step = if self.has_periods() {
            Rates::step_of_week(time, zone)
        } else {
            0
        };
        market * self.market + monthly_mean * self.monthly_mean + Price(self.fixed[step])
    }

    /// What the site's meter sees of a draw at the nodes.
    pub fn metered(&self, watts: Watts) -> Watts {
        watts * self.pue
    }

    /// What the nodes draw when the meter sees this.
    pub fn at_nodes(&self, metered: Watts) -> Watts {
        metered / self.pue
    }

    /// A month's charge, if its highest quarter hour has this draw at the meter.
    pub fn charge_for_peak(&self, peak: Watts) -> Money {
        Money(self.demand_charge * peak.kilowatts())
    }

    /// Which quarter hour of the week `time` is in, from Monday 00:00 by local clocks.
    pub fn step_of_week(time: Time, zone: &TimeZone) -> usize {
        let local = zone.to_datetime(time.timestamp());
        let day = local.weekday().to_monday_zero_offset() as usize;
        day * Rates::STEPS_PER_DAY + local.hour() as usize * 4 + local.minute() as usize / 15
    }

    /// The calendar month that `time` falls in.
    pub fn month_of(time: Time, zone: &TimeZone) -> Range<Time> {
        let first = zone.to_datetime(time.timestamp()).date().first_of_month();
        let start = |date: Date| {
            zone.to_timestamp(date.at(0, 0, 0, 0))
                .map_or(Time::NEVER, Time::from)
        };
        start(first)..first.last_of_month().tomorrow().map_or(Time::NEVER, start)
    }
}
