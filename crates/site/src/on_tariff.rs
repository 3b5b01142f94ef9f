//! Shows a learned policy what the site pays, as its training did.

use std::sync::Arc;

use ebbtide_core::{Occupancy, PowerAdvisor, Switch};
use ebbtide_energy::{Duration, HISTORY, Interval, Premises, Price, Rates, Tariff, Time};
use jiff::tz::TimeZone;

/// It has been trained to know each day's prices from 13:00 on the day before.
const BEFORE_MIDNIGHT: Duration = Duration::from_seconds(11 * 3600);

#[derive(Debug)]
pub(crate) struct OnTariff {
    pub(crate) advisor: Arc<dyn PowerAdvisor>,
    pub(crate) rates: Rates,
    pub(crate) zone: TimeZone,
}

impl PowerAdvisor for OnTariff {
    fn advise(&self, now: Time, prices: &[Interval<Price>], occupancy: &Occupancy) -> Switch {
        let market = prices.to_vec();
        let tariff = Tariff {
            rates: &self.rates,
            zone: &self.zone,
            market: Some(&market),
            premises: &Premises::default(),
        };
        let known = match self.follows_market() {
            true => tariff.all_in_where(prices),
            false => tariff.all_in(now - HISTORY..self.end_of_day(now + BEFORE_MIDNIGHT)),
        };
        self.advisor.advise(now, &known, occupancy)
    }

    fn follows_market(&self) -> bool {
        self.rates.follows_market()
    }
}

impl OnTariff {
    fn end_of_day(&self, time: Time) -> Time {
        let tomorrow = self.zone.to_datetime(time.timestamp()).date().tomorrow();
        let midnight = tomorrow.and_then(|day| self.zone.to_timestamp(day.into()));
        midnight.map_or(time, Time::from)
    }
}
