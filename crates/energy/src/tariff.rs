//! What a site really pays at every instant.

use std::ops::Range;

use jiff::tz::TimeZone;

use crate::rates::Rates;
use crate::series::{Interval, TimeSeries};
use crate::time::Time;
use crate::units::{Money, Price, Watts};

/// A site's rates, applied to a market's prices. A replay and a live cluster both bill through it.
#[derive(Clone, Copy)]
pub struct Tariff<'a> {
    /// The rates.
    pub rates: &'a Rates,
    /// The zone of their clock times and months.
    pub zone: &'a TimeZone,
    /// The market's prices. Rates that do not follow the market need none.
    pub market: Option<&'a dyn TimeSeries<Price>>,
}

/// A calendar month, with the market's mean price in it.
#[derive(Clone)]
pub(crate) struct Month {
    pub(crate) span: Range<Time>,
    market_mean: Price,
}

impl Tariff<'_> {
    /// The prices of a metered MWh from the start of `span`, until its end or the first time
    /// without a price.
    pub fn between(&self, span: Range<Time>) -> impl Iterator<Item = Interval<Price>> {
        let mut time = span.start;
        let mut month = self.month_of(time);
        std::iter::from_fn(move || {
            if time >= span.end {
                return None;
            }
            let interval = self.at(time, &mut month)?;
            time = interval.end.min(span.end);
            Some(Interval {
                end: time,
                ..interval
            })
        })
    }

    /// What a steady draw at the nodes costs, if all of `span` has a price. Charges on peak demand
    /// are left out.
    pub fn cost(&self, watts: Watts, span: Range<Time>) -> Option<Money> {
        // Even an empty span has no cost before prices are known.
        self.market_at(span.start)?;
        let mut cost = Money::ZERO;
        let mut reached = span.start;
        for interval in self.between(span.clone()) {
            cost += self.rates.metered(watts) * (interval.end - interval.start) * interval.value;
            reached = interval.end;
        }
        (reached >= span.end).then_some(cost)
    }

    /// The mean price of a metered MWh, if all of `span` has a price.
    pub fn mean_price(&self, span: Range<Time>) -> Option<Price> {
        let watt = Watts(1.0);
        let energy = self.rates.metered(watt) * (span.end - span.start);
        Some(self.cost(watt, span)? / energy)
    }

    pub(crate) fn month_of(&self, time: Time) -> Month {
        let span = Rates::month_of(time, self.zone);
        let market_mean = match self.market {
            Some(market) if self.rates.monthly_mean != 0.0 => {
                market.mean_over(&span).unwrap_or_default()
            }
            _ => Price::ZERO,
        };
        Month { span, market_mean }
    }

    /// The price at `time`, for as long as it lasts. `month` is moved on if it is over, and saves
    /// working out its mean.
    pub(crate) fn at(&self, time: Time, month: &mut Month) -> Option<Interval<Price>> {
        if time >= month.span.end {
            *month = self.month_of(time);
        }
        let market = self.market_at(time)?;
        let change = if self.rates.has_periods() {
            time.floor(Rates::STEP) + Rates::STEP
        } else {
            month.span.end
        };
        let value = self
            .rates
            .price(time, self.zone, market.value, month.market_mean);
        Some(Interval {
            start: time,
            end: market.end.min(change),
            value,
        })
    }

    fn market_at(&self, time: Time) -> Option<Interval<Price>> {
        if self.rates.follows_market() {
            self.market?.at(time)
        } else {
            Some(Interval {
                start: time,
                end: Time::NEVER,
                value: Price::ZERO,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hour: i64) -> Time {
        Time::from_seconds(3600 * hour)
    }

    #[test]
    fn a_draw_is_billed_at_the_meter_and_only_where_every_price_is_known() {
        let market: Vec<_> = [(0, 1, 100.0), (1, 2, -20.0), (3, 4, 50.0)]
            .map(|(start, end, price)| Interval {
                start: hour(start),
                end: hour(end),
                value: Price(price),
            })
            .into();
        let rates = Rates {
            fixed: vec![10.0],
            pue: 1.5,
            ..Rates::default()
        };
        let tariff = Tariff {
            rates: &rates,
            zone: &TimeZone::UTC,
            market: Some(&market),
        };
        assert_eq!(
            tariff.cost(Watts(1e6), hour(0)..hour(2)),
            Some(Money(1.5 * (110.0 - 10.0)))
        );
        assert_eq!(tariff.cost(Watts(1e6), hour(0)..hour(4)), None);
    }
}
