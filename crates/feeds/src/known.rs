//! The prices and the carbon intensity that a live cluster knows so far.

use std::ops::Range;

use ebbtide_core::{Duration, PriceInterval, Rates, Time};
use ebbtide_formats::ClusterFile;

/// The planner looks back by a week.
const HISTORY: Duration = Duration::from_seconds(8 * 86_400);

/// All that has been read, from however many versions of a file.
#[derive(Clone, Default)]
pub struct KnownPrices {
    /// In order, and for each MWh.
    intervals: Vec<PriceInterval>,
    /// That of the prices.
    pub currency: String,
    /// In order, and in grams for each kWh.
    carbon: Vec<PriceInterval>,
}

/// What a file now holds.
pub enum Update {
    /// Prices for each MWh, and their currency.
    Prices(Vec<PriceInterval>, String),
    /// Grams for each kWh.
    Carbon(Vec<PriceInterval>),
}

impl KnownPrices {
    /// Returns whether a price that the planner may know has changed. A file replaces only the values for its own
    /// times, so one with only the coming days, or one that is cut short, takes back none of the others.
    pub fn take_in(&mut self, update: Update, now: Time) -> bool {
        let known = self.has_one_at(now).then(|| self.for_planner(now).to_vec());
        match update {
            Update::Carbon(intervals) => {
                overlay(&mut self.carbon, intervals);
                return false;
            }
            Update::Prices(intervals, currency) if currency == self.currency => {
                overlay(&mut self.intervals, intervals)
            }
            Update::Prices(intervals, currency) => (self.intervals, self.currency) = (intervals, currency),
        }
        known.is_none_or(|known| !self.for_planner(now).starts_with(&known))
    }

    /// The mean over as much of this time as is known. Measurements lag, so the last stands for the day after it.
    pub fn intensity(&self, span: Range<Time>) -> Option<f64> {
        let begun = &self.carbon[..self.carbon.partition_point(|interval| interval.start <= span.end)];
        let within = begun.iter().rev().take_while(|interval| interval.end > span.start);
        let (sum, hours) = within.fold((0.0, 0.0), |(sum, hours), interval| {
            let length = (interval.end.min(span.end) - interval.start.max(span.start)).as_hours();
            (sum + interval.price * length, hours + length)
        });
        let last = begun.last().filter(|last| span.start - last.end < Duration::DAY);
        if hours > 0.0 { Some(sum / hours) } else { last.map(|last| last.price) }
    }

    /// What the site pays for a MWh in the quarter hour from `time`.
    pub fn tariff_at(&self, site: &ClusterFile, time: Time) -> Option<f64> {
        Some(
            self.cost_of_a_watt(site, time, time + Rates::STEP)? * 1e6
                / Rates::STEP.as_hours()
                / site.rates.pue,
        )
    }

    /// When the last price ends.
    pub fn end(&self) -> Option<Time> {
        self.intervals.last().map(|last| last.end)
    }

    fn since(&self, time: Time) -> &[PriceInterval] {
        &self.intervals[self.intervals.partition_point(|interval| interval.end <= time)..]
    }

    /// The recent past, and the future up to its first gap. The planner starts afresh after any gap.
    pub fn for_planner(&self, now: Time) -> &[PriceInterval] {
        let recent = self.since(now - HISTORY);
        let gap = recent.windows(2).position(|pair| pair[0].end > now && pair[0].end != pair[1].start);
        &recent[..gap.map_or(recent.len(), |last| last + 1)]
    }

    /// The market's prices over as much of this time as has one, each times its hours, and those hours.
    fn price_hours(&self, span: &Range<Time>) -> (f64, Duration) {
        let within = self.since(span.start).iter().take_while(|interval| interval.start < span.end);
        within.fold((0.0, Duration::ZERO), |(sum, covered), interval| {
            let length = interval.end.min(span.end) - interval.start.max(span.start);
            (sum + interval.price * length.as_hours(), covered + length)
        })
    }

    /// Whether the market's price at that time is known.
    pub(crate) fn has_one_at(&self, time: Time) -> bool {
        self.since(time).first().is_some_and(|interval| interval.start <= time)
    }

    /// What a watt at the nodes costs over this time, if all of it has a price. A month's mean is that of its
    /// prices so far.
    pub fn cost_of_a_watt(&self, site: &ClusterFile, from: Time, until: Time) -> Option<f64> {
        let (rates, zone) = (&site.rates, site.zone_or_utc());
        let mean = |(sum, covered): (f64, Duration)| {
            if covered > Duration::ZERO { sum / covered.as_hours() } else { 0.0 }
        };
        let (mut cost, mut time) = (0.0, from);
        while time < until {
            let month = Rates::month_of(time, &zone);
            let monthly_mean = if rates.monthly_mean == 0.0 { 0.0 } else { mean(self.price_hours(&month)) };
            while time < until.min(month.end) {
                let end = until.min(if rates.has_periods() {
                    time.floor(Rates::STEP) + Rates::STEP
                } else {
                    month.end
                });
                let market = Some(self.price_hours(&(time..end)))
                    .filter(|(_, covered)| *covered == end - time || !rates.follows_market())?;
                cost += rates.price(time, &zone, mean(market), monthly_mean) * (end - time).as_hours();
                time = end;
            }
        }
        (self.has_one_at(from) || !rates.follows_market()).then_some(cost * rates.pue / 1e6)
    }
}

/// Lays `new` over `old`. Both are in order.
pub(crate) fn overlay(old: &mut Vec<PriceInterval>, mut new: Vec<PriceInterval>) {
    // A file that ends early may end within its last number.
    let known_end = old.last().map(|last| last.end);
    new.pop_if(|last| known_end.is_some_and(|end| last.end < end));
    let mut kept = Vec::new();
    for interval in old.iter() {
        let mut start = interval.start;
        let later = &new[new.partition_point(|cover| cover.end <= interval.start)..];
        for cover in later.iter().take_while(|cover| cover.start < interval.end) {
            kept.push(PriceInterval { start, end: cover.start, ..*interval });
            start = cover.end;
        }
        kept.push(PriceInterval { start, ..*interval });
    }
    kept.retain(|interval| interval.start < interval.end);
    kept.extend(new);
    kept.sort_by_key(|interval| interval.start);
    *old = kept;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is its first and its last hour, and its price.
    fn intervals(rows: &[(i64, i64, f64)]) -> Vec<PriceInterval> {
        let hour = |hour: i64| Time::from_seconds(3600 * hour);
        rows.iter()
            .map(|&(start, end, price)| PriceInterval { start: hour(start), end: hour(end), price })
            .collect()
    }

    #[test]
    fn a_file_that_is_cut_within_a_number_changes_nothing() {
        let whole = intervals(&[(0, 1, 900.0), (1, 2, 900.0), (2, 3, 10.0)]);
        let mut known = whole.clone();
        overlay(&mut known, intervals(&[(0, 1, 900.0), (1, 2, 9.0)]));
        assert_eq!(known, whole);
    }

    #[test]
    fn a_file_with_gaps_corrects_only_its_own_times() {
        let mut known = intervals(&[(0, 4, 1.0), (4, 6, 2.0)]);
        overlay(&mut known, intervals(&[(1, 2, 7.0), (5, 8, 8.0)]));
        assert_eq!(known, intervals(&[(0, 1, 1.0), (1, 2, 7.0), (2, 4, 1.0), (4, 5, 2.0), (5, 8, 8.0)]));
    }
}
