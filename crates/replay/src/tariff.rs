//! What the site really pays at every instant.

use std::ops::Range;

use ebbtide_core::{PriceInterval, Rates, Time};
use ebbtide_formats::{ClusterFile, Error, PriceSeries};
use ebbtide_sim::market::Market;
use jiff::tz::TimeZone;

/// The site's rates, with the market's prices if they follow those.
#[derive(Clone, Debug)]
pub struct Tariff {
    pub(crate) market: Option<Market>,
    rates: Rates,
    zone: TimeZone,
    currency: String,
}

impl Tariff {
    /// `None` if the rates need the market's prices and there are none.
    pub(crate) fn new(
        site: &ClusterFile,
        prices: Option<PriceSeries>,
        repeats: bool,
    ) -> Result<Option<Tariff>, Error> {
        let (rates, zone) = (site.rates.clone(), site.zone_or_utc());
        let (market, currency) = match prices {
            _ if !rates.follows_market() => (None, site.currency.clone().unwrap_or_default()),
            None => return Ok(None),
            Some(series) => {
                site.check_currency(&series)?;
                let currency = series.unit.currency().into();
                (Some(Market::new(series, repeats)?), currency)
            }
        };
        Ok(Some(Tariff { market, rates, zone, currency }))
    }

    /// The market's prices as their file gives them, unless the tariff is independent of them.
    pub fn series(&self) -> Option<&PriceSeries> {
        self.market.as_ref().map(Market::series)
    }

    /// The ISO code of the currency that costs come out in.
    pub fn currency(&self) -> &str {
        &self.currency
    }

    /// The calendar month that `time` falls in.
    pub(crate) fn month_of(&self, time: Time) -> Month {
        let span = Rates::month_of(time, &self.zone);
        let market = self.market.as_ref().filter(|_| self.rates.monthly_mean != 0.0);
        Month { market_mean: market.map_or(0.0, |market| market.mean_over(&span)), span }
    }

    /// The prices from `start`, until `end` or as far as there are any.
    pub(crate) fn between(&self, start: Time, end: Time) -> Vec<PriceInterval> {
        let (mut intervals, mut time, mut month) = (Vec::new(), start, self.month_of(start));
        while let Some(interval) = self.at(time, &month).filter(|_| time < end) {
            time = interval.end.min(end).min(month.span.end);
            intervals.push(PriceInterval { end: time, ..interval });
            if time >= month.span.end {
                month = self.month_of(time);
            }
        }
        intervals
    }

    /// The price of a metered MWh at `time`, which is in `month`, in an interval that starts there and lasts as
    /// long as that price.
    pub(crate) fn at(&self, time: Time, month: &Month) -> Option<PriceInterval> {
        let unpriced = PriceInterval { start: time, end: Time::NEVER, price: 0.0 };
        let market = self.market.as_ref().map_or(Some(unpriced), |market| market.at(time))?;
        let change =
            if self.rates.has_periods() { time.floor(Rates::STEP) + Rates::STEP } else { month.span.end };
        let price = self.rates.price(time, &self.zone, market.price, month.market_mean);
        Some(PriceInterval { start: time, end: market.end.min(change), price })
    }
}

pub(crate) struct Month {
    pub(crate) span: Range<Time>,
    market_mean: f64,
}
