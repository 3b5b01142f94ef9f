//! The market's price at every instant, and when the scheduler may learn it.

use std::ops::Range;

use ebbtide_energy::{Duration, HISTORY, Intensity, Interval, Price, Rates, Time, TimeSeries};
use ebbtide_formats::{CarbonUnit, Error, PriceSeries, PriceUnit, Series};
use jiff::civil;
use jiff::tz::TimeZone;

/// When Europe's day-ahead markets have published the next day's prices.
pub const USUAL_PUBLICATION: civil::Time = civil::time(13, 0, 0, 0);

/// Prices in whole units of a currency for each MWh, or any other series that is looked up by time.
#[derive(Clone, Debug)]
pub struct Market<Unit = PriceUnit> {
    series: Series<Unit>,
    /// From the series' unit to ours.
    scale: f64,
    repeats: bool,
}

impl Market {
    /// If it `repeats`, gaps and later times take earlier prices.
    pub fn new(series: PriceSeries, repeats: bool) -> Result<Market, Error> {
        let scale = series.unit.per_mwh(1.0);
        Market::scaled(series, scale, repeats)
    }
}

impl<Unit> Market<Unit> {
    /// The same for any series, whose values are multiplied by `scale`.
    pub fn scaled(series: Series<Unit>, scale: f64, repeats: bool) -> Result<Market<Unit>, Error> {
        match series.gaps.first() {
            Some(gap) if !repeats => Err(series.gap_error(gap)),
            _ => Ok(Market {
                series,
                scale,
                repeats,
            }),
        }
    }

    /// The same with every value this much later.
    pub fn later_by(mut self, shift: Duration) -> Market<Unit> {
        for interval in &mut self.series.intervals {
            interval.start = interval.start + shift;
            interval.end = interval.end + shift;
        }
        self
    }

    /// The prices as their file gives them.
    pub fn series(&self) -> &Series<Unit> {
        &self.series
    }

    fn mean_number_over(&self, span: &Range<Time>) -> Option<f64> {
        let start = if self.repeats {
            span.start
        } else {
            span.start.max(self.series.start())
        };
        let mut time = start;
        let mut sum = 0.0;
        while time < span.end
            && let Some(interval) = self.number_at(time)
        {
            time = interval.end.min(span.end);
            sum += interval.value * (time - interval.start).as_hours();
        }
        (time > start).then(|| sum / (time - start).as_hours())
    }

    /// The value from `time` on, for as long as it lasts.
    pub fn number_at(&self, time: Time) -> Option<Interval<f64>> {
        let intervals = &self.series.intervals;
        let origin = self.series.start();
        // `source` is the time whose price stands in, and `end` the latest time for which it may.
        let mut source = time;
        let mut end = Time::NEVER;
        loop {
            let next = intervals.partition_point(|interval| interval.start <= source);
            let previous = next.checked_sub(1).map(|index| intervals[index]);
            if let Some(found) = previous.filter(|interval| source < interval.end) {
                let end = end.min(time + (found.end - source));
                let price = found.value * self.scale;
                return Some(Interval {
                    start: time,
                    end,
                    value: price,
                });
            }
            if !self.repeats {
                return None;
            }
            if let Some(resumed) = intervals.get(next) {
                end = end.min(time + (resumed.start - source));
            }
            let (first, period) = match previous {
                None => (origin, whole_period(self.series.end() - origin)),
                Some(last) if next == intervals.len() => {
                    let period = whole_period(last.end - origin);
                    (last.end - period, period)
                }
                Some(last) => {
                    let period = whole_period(last.end - origin).min(Duration::DAY * 7);
                    (last.end - period, period)
                }
            };
            source = source - period * (source - first).whole(period);
            end = end.min(time + (first + period - source));
        }
    }
}

impl TimeSeries<Price> for Market<PriceUnit> {
    fn at(&self, time: Time) -> Option<Interval<Price>> {
        Some(self.number_at(time)?.map(Price))
    }

    fn mean_over(&self, span: &Range<Time>) -> Option<Price> {
        self.mean_number_over(span).map(Price)
    }
}

impl TimeSeries<Intensity> for Market<CarbonUnit> {
    fn at(&self, time: Time) -> Option<Interval<Intensity>> {
        Some(self.number_at(time)?.map(Intensity))
    }

    fn mean_over(&self, span: &Range<Time>) -> Option<Intensity> {
        self.mean_number_over(span).map(Intensity)
    }
}

/// As much of `length` as is whole weeks, or else whole days, so that a repeat keeps the rhythm.
fn whole_period(length: Duration) -> Duration {
    let unit = [Duration::DAY * 7, Duration::DAY]
        .into_iter()
        .find(|&unit| unit <= length);
    unit.map_or(length, |unit| unit * length.whole(unit))
}

/// Hands out prices as a day-ahead market does, each day's at a fixed time on the day before, or
/// else each as it begins.
pub struct Publisher<'a> {
    market: &'a Market,
    zone: &'a TimeZone,
    time_of_day: Option<civil::Time>,
    published_until: Time,
    next: Time,
}

impl<'a> Publisher<'a> {
    /// Each day's prices come out at `time_of_day` in `zone`. Without one, none is known ahead.
    pub fn new(
        market: &'a Market,
        zone: &'a TimeZone,
        time_of_day: Option<civil::Time>,
        start: Time,
    ) -> Publisher<'a> {
        // Repeated prices from before the file begins are copies of later ones, so they are no
        // history.
        let published_until = (start - HISTORY)
            .max(market.series.start())
            .min(start.floor(Duration::HOUR));
        let published_until = if market.repeats {
            published_until
        } else {
            published_until.max(market.series.start())
        };
        Publisher {
            market,
            zone,
            time_of_day,
            published_until,
            next: start,
        }
    }

    /// When more prices come out.
    pub fn next_publication(&self) -> Time {
        self.next
    }

    /// The prices that have come out by `now`, and that no earlier call returned.
    pub fn publish(&mut self, now: Time) -> Vec<Interval<Price>> {
        let today = self.zone.to_datetime(now.timestamp()).date();
        let at = |days_on: i32, time: civil::Time| {
            let date = today.saturating_add(jiff::Span::new().days(days_on));
            self.zone
                .to_timestamp(date.to_datetime(time))
                .map_or(Time::NEVER, Time::from)
        };
        let horizon;
        (self.next, horizon) = match self.time_of_day {
            Some(time) => {
                let days_out = i32::from(now >= at(0, time));
                (
                    at(days_out, time),
                    at(1 + days_out, civil::Time::midnight()),
                )
            }
            None => {
                // The planner tells no prices apart within a quarter hour.
                let step_end = now.floor(Rates::STEP) + Rates::STEP;
                let present = self.market.at(now).map(|own: Interval<Price>| own.end);
                let end = present.map_or(step_end, |end| end.max(step_end));
                (end, end)
            }
        };

        let mut prices = Vec::new();
        while self.published_until < horizon
            && let Some(interval) = self.market.at(self.published_until)
        {
            self.published_until = interval.end.min(horizon);
            prices.push(Interval {
                end: self.published_until,
                ..interval
            });
        }
        prices
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use ebbtide_formats::{ReadOptions, Source, parse_zone, read_prices};

    use super::*;

    /// 2023-03-20T00:00Z, six days before the clocks go forward in Europe.
    const ORIGIN: i64 = 1_679_270_400;

    fn hour(hour: i64) -> Time {
        Time::from_seconds(ORIGIN + hour * 3600)
    }

    /// Each hour's price is its number.
    fn repeating(hours: impl Iterator<Item = i64>) -> Market {
        let rows: String = hours
            .map(|number| format!("{},{number}\n", hour(number)))
            .collect();
        let source = Source::new("prices", Cursor::new(rows)).unwrap();
        Market::new(read_prices(source, &ReadOptions::default()).unwrap(), true).unwrap()
    }

    #[test]
    fn a_gap_repeats_the_week_before_or_else_the_day_before() {
        let market = repeating((0..400).filter(|hour| ![30, 198, 200].contains(hour)));
        let prices = [30, 198, 200].map(|number| market.at(hour(number)).unwrap());
        assert_eq!(prices.map(|found| found.value.0), [6.0, 6.0, 32.0]);
        assert_eq!(prices[0].end, hour(31));
    }

    #[test]
    fn prices_repeat_in_both_directions_by_whole_weeks() {
        let market = repeating(0..200);
        assert_eq!(
            [200, 367, 368, -1].map(|number| market.at(hour(number)).unwrap().value.0),
            [32.0, 199.0, 32.0, 167.0]
        );
    }

    #[test]
    fn tomorrow_comes_out_at_one_by_local_clocks() {
        let market = repeating(0..400);
        let berlin = parse_zone("Europe/Berlin").unwrap();
        let mut publisher = Publisher::new(&market, &berlin, Some(USUAL_PUBLICATION), hour(125));
        let mut known_until = |now| {
            (
                publisher.publish(hour(now)).last().unwrap().end,
                publisher.next_publication(),
            )
        };
        assert_eq!(known_until(125), (hour(143), hour(132)));
        assert_eq!(
            known_until(132),
            (hour(166), hour(155)),
            "Sunday has 23 hours"
        );
    }
}
