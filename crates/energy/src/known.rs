//! The prices and the other series that a live cluster knows so far.

use std::ops::Range;

use jiff::tz::TimeZone;

use crate::premises::{Conditions, HISTORY, Premises};
use crate::rates::Rates;
use crate::series::{Interval, TimeSeries, overlay};
use crate::tariff::Tariff;
use crate::time::{Duration, Time};
use crate::units::{Intensity, Price};

/// All that has been read, from however many versions of a file.
#[derive(Clone, Default)]
pub struct KnownPrices {
    /// In order, and for each MWh.
    intervals: Vec<Interval<Price>>,
    /// That of the prices.
    pub currency: String,
    /// In order, and in grams for each kWh.
    carbon: Vec<Interval<Intensity>>,
    premises: Premises,
}

/// What a file now holds.
pub enum SeriesUpdate {
    /// Prices for each MWh, and their currency.
    Prices(Vec<Interval<Price>>, String),
    /// Grams for each kWh.
    Carbon(Vec<Interval<Intensity>>),
    /// Some of the series of the site's meter.
    Premises(Box<Premises>),
}

impl KnownPrices {
    /// Returns whether a price that the planner may know has changed. A file replaces only the
    /// values for its own times, so one with only the coming days, or one that is cut short, takes
    /// back none of the others.
    pub fn take_in(&mut self, update: SeriesUpdate, now: Time) -> bool {
        let known = self.has_one_at(now).then(|| self.for_planner(now).to_vec());
        match update {
            SeriesUpdate::Carbon(intervals) => {
                merge(&mut self.carbon, intervals);
                return false;
            }
            SeriesUpdate::Premises(premises) => {
                self.premises.take_in(*premises);
                return false;
            }
            SeriesUpdate::Prices(intervals, currency) if currency == self.currency => {
                merge(&mut self.intervals, intervals)
            }
            SeriesUpdate::Prices(intervals, currency) => {
                self.intervals = intervals;
                self.currency = currency;
            }
        }
        known.is_none_or(|known| !self.for_planner(now).starts_with(&known))
    }

    /// The mean over as much of this time as is known. Measurements lag, so the last stands for the
    /// day after it.
    pub fn intensity(&self, span: Range<Time>) -> Option<Intensity> {
        self.carbon.mean_over(&span).or_else(|| {
            let last = self
                .carbon
                .iter()
                .rfind(|interval| interval.start <= span.end)?;
            (span.start - last.end < Duration::DAY).then_some(last.value)
        })
    }

    /// The rates on these prices. A month's mean is that of its prices so far.
    pub fn tariff<'a>(&'a self, rates: &'a Rates, zone: &'a TimeZone) -> Tariff<'a> {
        Tariff {
            rates,
            zone,
            market: Some(&self.intervals),
            premises: &self.premises,
        }
    }

    /// What the site pays in each quarter hour that has a price, from half a day before `hour` to a
    /// day after.
    pub fn around(&self, rates: &Rates, zone: &TimeZone, hour: Time) -> Vec<(Time, Price)> {
        let tariff = self.tariff(rates, zone);
        let times = (-48..96).map(|quarters| hour + Rates::STEP * quarters);
        times
            .filter_map(|time| Some((time, tariff.mean_price(time..time + Rates::STEP)?)))
            .collect()
    }

    /// What a planner may know at `now`, beside the market's prices. An intensity that is still to
    /// come is a forecast.
    pub fn conditions(&self, rates: &Rates, now: Time) -> Conditions {
        Conditions {
            carbon: crate::premises::during(&self.carbon, now - HISTORY..Time::NEVER),
            ..self.premises.known_at(rates, now)
        }
    }

    /// When the last price ends.
    pub fn end(&self) -> Option<Time> {
        self.intervals.last().map(|last| last.end)
    }

    fn since(&self, time: Time) -> &[Interval<Price>] {
        &self.intervals[self
            .intervals
            .partition_point(|interval| interval.end <= time)..]
    }

    /// The recent past, and the future up to its first gap. The planner starts afresh after any
    /// gap.
    pub fn for_planner(&self, now: Time) -> &[Interval<Price>] {
        let recent = self.since(now - HISTORY);
        let gap = recent
            .windows(2)
            .position(|pair| pair[0].end > now && pair[0].end != pair[1].start);
        &recent[..gap.map_or(recent.len(), |last| last + 1)]
    }

    /// Whether the market's price at that time is known.
    pub fn has_one_at(&self, time: Time) -> bool {
        self.intervals.at(time).is_some()
    }
}

/// Lays a new version of a file over what is known.
pub fn merge<T: Copy>(old: &mut Vec<Interval<T>>, mut new: Vec<Interval<T>>) {
    // A file that ends early may end within its last number.
    let known_end = old.last().map(|last| last.end);
    new.pop_if(|last| known_end.is_some_and(|end| last.end < end));
    overlay(old, new);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is its first and its last hour, and its price.
    fn intervals(rows: &[(i64, i64, f64)]) -> Vec<Interval<Price>> {
        let hour = |hour: i64| Time::from_seconds(3600 * hour);
        rows.iter()
            .map(|&(start, end, price)| Interval {
                start: hour(start),
                end: hour(end),
                value: Price(price),
            })
            .collect()
    }

    #[test]
    fn a_file_that_is_cut_within_a_number_changes_nothing() {
        let whole = intervals(&[(0, 1, 900.0), (1, 2, 900.0), (2, 3, 10.0)]);
        let mut known = whole.clone();
        merge(&mut known, intervals(&[(0, 1, 900.0), (1, 2, 9.0)]));
        assert_eq!(known, whole);
    }

    #[test]
    fn a_file_with_gaps_corrects_only_its_own_times() {
        let mut known = intervals(&[(0, 4, 1.0), (4, 6, 2.0)]);
        merge(&mut known, intervals(&[(1, 2, 7.0), (5, 8, 8.0)]));
        assert_eq!(
            known,
            intervals(&[
                (0, 1, 1.0),
                (1, 2, 7.0),
                (2, 4, 1.0),
                (4, 5, 2.0),
                (5, 8, 8.0)
            ])
        );
    }
}
