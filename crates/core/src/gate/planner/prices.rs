//! The published prices, and a forecast of the rest.

use std::sync::OnceLock;

use ebbtide_energy::{Duration, Interval, Quantity, Time};

use super::pause::Peaks;

/// The finest price step that the planner tells apart.
const TICK: Duration = Duration::from_seconds(900);
pub(super) const TICKS_PER_HOUR: usize = 4;
const TICKS_PER_DAY: usize = 24 * TICKS_PER_HOUR;
const TICKS_PER_WEEK: usize = 7 * TICKS_PER_DAY;

/// A week of spikes should not make pauses dearer, so the usual level is that of this many.
const WEEKS_OF_THE_LEVEL: usize = 8;

/// The weights of the same time of day on the last known day, over the last week, and a week ago.
const FORECAST_WEIGHTS: [f64; 3] = [0.3, 0.42, 0.28];

/// Wind comes and goes over days, so this much of today's departure from the usual intensity is
/// left an hour on.
const PERSISTENCE: f64 = 0.96;

#[derive(Debug, Default)]
pub(super) struct PublishedPrices {
    origin: Time,
    until: Time,
    /// The mean price of each tick from `origin`. The last may be incomplete.
    ticks: Vec<f64>,
    changes_within_hours: bool,
}

/// The prices to plan with, from the start of the present hour.
#[derive(Debug)]
pub(super) struct Outlook {
    pub(super) steps_per_hour: usize,
    pub(super) prices: Vec<f64>,
    /// Over the last known week: the mean price, which stands for all hours past the outlook,
    pub(super) mean: f64,
    /// and its mean distance from that, which is zero for a flat price.
    pub(super) spread: f64,
    /// Its mean size, which turns the planner's shares into money.
    pub(super) level: f64,
    /// The same over some weeks, for what running jobs give up.
    pub(super) usual_level: f64,
    /// Ranked when they are first needed.
    pub(super) peaks: OnceLock<Peaks>,
}

impl Outlook {
    pub(super) fn step(&self) -> Duration {
        Duration::from_seconds(3600 / self.steps_per_hour as i64)
    }

    pub(super) fn peaks(&self) -> &Peaks {
        self.peaks.get_or_init(|| Peaks::of(self))
    }

    /// With `weight` times `other` added, which covers the same hours.
    pub(super) fn plus(self, other: &Outlook, weight: f64) -> Outlook {
        let steps_per_hour = self.steps_per_hour.max(other.steps_per_hour);
        let at = |outlook: &Outlook, step: usize| {
            outlook.prices[step * outlook.steps_per_hour / steps_per_hour]
        };
        let steps = 0..self.prices.len() / self.steps_per_hour * steps_per_hour;
        Outlook {
            steps_per_hour,
            prices: steps
                .map(|step| at(&self, step) + weight * at(other, step))
                .collect(),
            mean: self.mean + weight * other.mean,
            level: self.level + weight * other.level,
            usual_level: self.usual_level + weight * other.usual_level,
            spread: self.spread + weight * other.spread,
            peaks: Default::default(),
        }
    }

    /// Of a market that the site does not depend on.
    pub(super) fn free(hours: usize) -> Outlook {
        Outlook {
            steps_per_hour: 1,
            prices: vec![0.0; hours],
            mean: 0.0,
            level: 0.0,
            usual_level: 0.0,
            spread: 0.0,
            peaks: Default::default(),
        }
    }

    pub(super) fn by_quarter_hours(self) -> Outlook {
        let repeats = TICKS_PER_HOUR / self.steps_per_hour;
        let prices = self
            .prices
            .iter()
            .flat_map(|&price| std::iter::repeat_n(price, repeats));
        Outlook {
            steps_per_hour: TICKS_PER_HOUR,
            prices: prices.collect(),
            ..self
        }
    }

    /// With each step's price multiplied by a factor of its own.
    pub(super) fn times(self, factors: impl Iterator<Item = f64> + Clone) -> Outlook {
        let usual = mean_of(factors.clone());
        let swing = mean_of(factors.clone().map(|factor| (factor - usual).abs()));
        Outlook {
            steps_per_hour: self.steps_per_hour,
            prices: self
                .prices
                .iter()
                .zip(factors)
                .map(|(price, factor)| price * factor)
                .collect(),
            mean: self.mean * usual,
            level: self.level * usual,
            usual_level: self.usual_level * usual,
            spread: self.spread * usual + self.level * swing,
            peaks: Default::default(),
        }
    }
}

/// What one watt costs from the start of the present hour.
pub(super) struct Bill {
    /// For each step, the cost up to its start and its own price. The last goes on for ever.
    steps: Vec<(f64, f64)>,
    steps_per_hour: f64,
}

impl Bill {
    pub(super) fn new(prices: Vec<f64>, outlook: &Outlook) -> Bill {
        Bill::of_steps(prices, outlook.mean, outlook.steps_per_hour)
    }

    pub(super) fn of_steps(prices: Vec<f64>, afterwards: f64, steps_per_hour: usize) -> Bill {
        let steps_per_hour = steps_per_hour as f64;
        let mut paid = 0.0;
        let steps = prices.into_iter().chain([afterwards]).map(|price| {
            let before = paid;
            let cost = price / steps_per_hour;
            paid += cost;
            (before, cost)
        });
        Bill {
            steps: steps.collect(),
            steps_per_hour,
        }
    }

    pub(super) fn between(&self, from: f64, until: f64) -> f64 {
        self.until(until) - self.until(from)
    }

    #[inline]
    pub(super) fn until(&self, hours: f64) -> f64 {
        let position = hours * self.steps_per_hour;
        // A processor converts to and from 32 bits in one step.
        let step = (position as u32).min(self.steps.len() as u32 - 1);
        let (before, cost) = self.steps[step as usize];
        before + cost * (position - f64::from(step))
    }
}

impl PublishedPrices {
    pub(super) fn extend(&mut self, intervals: &[Interval<impl Quantity>]) {
        let numbers = intervals
            .iter()
            .map(|interval| interval.map(Quantity::number));
        for interval in numbers.filter(|interval| interval.value.is_finite()) {
            if self.ticks.is_empty() || interval.start > self.until {
                // Looking back by days needs an unbroken series, so it starts again after a gap.
                let origin = (interval.start + TICK - Duration::MILLISECOND).floor(TICK);
                *self = PublishedPrices {
                    origin,
                    until: origin,
                    ..PublishedPrices::default()
                };
            }
            self.changes_within_hours |= interval.end.floor(Duration::HOUR) != interval.end;
            while self.until < interval.end {
                let tick = (self.until - self.origin).whole(TICK) as usize;
                let end = interval.end.min(self.until.floor(TICK) + TICK);
                self.ticks.resize(tick + 1, 0.0);
                self.ticks[tick] +=
                    interval.value * ((end - self.until).as_seconds() / TICK.as_seconds());
                self.until = end;
            }
        }
    }

    /// The outlook for `hours` hours from the full hour `from`, if the price at `now` is known.
    pub(super) fn outlook(&self, from: Time, now: Time, hours: usize) -> Option<Outlook> {
        (self.origin..self.until.floor(TICK))
            .contains(&now)
            .then(|| self.forecast(from, hours))
    }

    /// The same of values that may be known only up to the present, or to some hours before it.
    pub(super) fn measured_outlook(&self, from: Time, now: Time, hours: usize) -> Option<Outlook> {
        self.persisting(from, now, hours, |_, _| 1.0)
    }

    /// Each quarter hour of something that the weather drives. A cloudy noon says nothing of the
    /// night, so a departure shrinks where the usual value is less than it is now.
    pub(super) fn weather(&self, from: Time, now: Time, hours: usize) -> Option<Vec<f64>> {
        let kept = |present: f64, later: f64| {
            if later < present && present > 0.0 {
                (later / present).max(0.0)
            } else {
                1.0
            }
        };
        let outlook = self.persisting(from, now, hours, kept);
        // In its first day nothing is usual yet.
        let outlook =
            outlook.or_else(|| self.is_recent(now).then(|| self.forecast(from, hours)))?;
        Some(outlook.by_quarter_hours().prices)
    }

    pub(super) fn is_recent(&self, now: Time) -> bool {
        !self.known().is_empty() && now - self.until < Duration::DAY
    }

    /// `kept` gives the share of the present departure that carries over, from the usual values now
    /// and later.
    fn persisting(
        &self,
        from: Time,
        now: Time,
        hours: usize,
        kept: impl Fn(f64, f64) -> f64,
    ) -> Option<Outlook> {
        let (&last, earlier) = self.known().split_last().filter(|_| self.is_recent(now))?;
        let usual = price_or_forecast(earlier, earlier.len())?;
        let mut outlook = self.forecast(from, hours);
        for (step, value) in outlook.prices.iter_mut().enumerate() {
            let hours_past_known =
                (from - self.until).as_hours() + step as f64 / outlook.steps_per_hour as f64;
            if hours_past_known >= 0.0 {
                *value += (last - usual) * PERSISTENCE.powf(hours_past_known) * kept(usual, *value);
            }
        }
        Some(outlook)
    }

    fn known(&self) -> &[f64] {
        &self.ticks[..(self.until - self.origin).whole(TICK) as usize]
    }

    fn forecast(&self, from: Time, hours: usize) -> Outlook {
        let known = self.known();
        let week = &known[known.len().saturating_sub(TICKS_PER_WEEK)..];
        let season = &known[known
            .len()
            .saturating_sub(WEEKS_OF_THE_LEVEL * TICKS_PER_WEEK)..];
        let mean = mean_of(week.iter().copied());
        let steps_per_hour = if self.changes_within_hours {
            TICKS_PER_HOUR
        } else {
            1
        };
        let first = (from - self.origin).whole(TICK);
        let ticks = (first..)
            .step_by(TICKS_PER_HOUR / steps_per_hour)
            .take(hours * steps_per_hour);
        Outlook {
            steps_per_hour,
            prices: ticks
                .map(|tick| price_or_forecast(known, tick.max(0) as usize).unwrap_or(mean))
                .collect(),
            mean,
            level: mean_of(week.iter().map(|price| price.abs())),
            usual_level: mean_of(season.iter().map(|price| price.abs())),
            spread: mean_of(week.iter().map(|price| (price - mean).abs())),
            peaks: Default::default(),
        }
    }
}

/// `None` if this time of day has never had a price.
fn price_or_forecast(known: &[f64], tick: usize) -> Option<f64> {
    if let Some(&price) = known.get(tick) {
        return Some(price);
    }
    let days_back = |days: usize| known.get(tick.checked_sub(days * TICKS_PER_DAY)?).copied();
    let nearest = (tick - known.len()) / TICKS_PER_DAY + 1;
    let last_day = days_back(nearest)?;
    let week_mean = mean_of((nearest..nearest + 7).filter_map(days_back));
    let policy = [last_day, week_mean, days_back(7).unwrap_or(week_mean)];
    Some(
        policy
            .iter()
            .zip(FORECAST_WEIGHTS)
            .map(|(term, weight)| term * weight)
            .sum(),
    )
}

pub(super) fn mean_of(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

#[cfg(test)]
mod tests {
    use ebbtide_energy::Price;

    use super::*;

    fn published(step: Duration, prices: impl IntoIterator<Item = f64>) -> PublishedPrices {
        let start = |index: i64| Time::default() + step * index;
        let intervals = (0..).zip(prices).map(|(index, price)| Interval {
            start: start(index),
            end: start(index + 1),
            value: Price(price),
        });
        let mut published = PublishedPrices::default();
        published.extend(&intervals.collect::<Vec<_>>());
        published
    }

    #[test]
    fn an_unpublished_hour_follows_the_same_hour_of_earlier_days() {
        let prices = published(Duration::HOUR, (0..48).map(|hour| f64::from(hour % 24)));
        let outlook = prices
            .outlook(Time::default(), Time::default(), 100)
            .unwrap();
        assert!(
            (0..)
                .zip(outlook.prices)
                .all(|(hour, price)| (price - f64::from(hour % 24)).abs() < 1e-9)
        );
    }

    #[test]
    fn five_minute_prices_are_averaged_into_quarter_hours() {
        let prices = published(Duration::MINUTE * 5, [3.0, 6.0, 9.0, 30.0, 30.0, 30.0]);
        let outlook = prices.outlook(Time::default(), Time::default(), 1).unwrap();
        assert_eq!(outlook.prices, [6.0, 30.0, 18.0, 18.0]);
    }

    #[test]
    fn there_is_no_outlook_once_the_prices_have_run_out() {
        let now = Time::default() + Duration::HOUR * 2;
        assert!(
            published(Duration::HOUR, [1.0, 2.0])
                .outlook(now, now, 10)
                .is_none()
        );
    }
}
