//! What a saving comes to in a year, and how sure that is.

use std::ops::Range;

use ebbtide_energy::{Duration, Sums, Time};
use ebbtide_formats::PriceSeries;
use itertools::Itertools;

use crate::pricing::Pricing;
use crate::scenario::Scenario;
use crate::simulation::Run;

const YEAR: Duration = Duration::from_seconds(8766 * 3600);
/// The period is cut into weeks if it has this many, and otherwise into days.
const FEWEST_WEEKS: i64 = 8;
const FEWEST_DAYS: i64 = 3;
/// Prices for fewer days than this do not show what a year is like.
const NEARLY_A_YEAR: Duration = Duration::from_seconds(300 * 86_400);

/// A saving over a year like the period: in money if anything has a price, and otherwise in kWh.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yearly {
    /// At the period's own rate.
    pub amount: f64,
    /// The ends of a 90% interval for that rate, from how it varies between weeks or days. They are
    /// widened to the prices of the rest of the year, where the file has those.
    pub low: f64,
    /// The other end.
    pub high: f64,
}

impl Yearly {
    /// `goes_by_level` says that the saving grows with the price, and not with its swings.
    pub(super) fn of(
        scenario: &Scenario,
        goes_by_level: bool,
        before: &Run,
        after: &Run,
    ) -> Option<Yearly> {
        let period = &scenario.period;
        let week = Duration::DAY * 7;
        let length = if period.length().whole(week) >= FEWEST_WEEKS {
            week
        } else {
            Duration::DAY
        };
        let count = period.length().whole(length);
        if period.is_whole || count < FEWEST_DAYS {
            return None;
        }
        let has_costs = scenario.has_costs();
        let spent = |sums: &Sums| {
            if has_costs {
                sums.cost().0
            } else {
                sums.energy.total().kwh()
            }
        };
        let per_core_hour = spent(&after.sums) / after.sums.core_hours.max(1.0);
        // Work that only moves into the next block is no saving of this one's.
        let saved_in = |index: i64| {
            let start = period.span.start + length * index;
            let [old, new] =
                [before, after].map(|run| run.ledger.between(&(start..start + length)));
            spent(&old) - spent(&new) - (old.core_hours - new.core_hours) * per_core_hour
        };
        let blocks: Vec<f64> = (0..count).map(saved_in).collect();
        let count = count as f64;
        let mean = blocks.iter().sum::<f64>() / count;
        let variance = blocks.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = student_95(count - 1.0)
            * (variance / count).sqrt()
            * (YEAR.as_hours() / length.as_hours());
        let amount = (spent(&before.sums) - spent(&after.sums))
            * (YEAR.as_hours() / period.length().as_hours());

        let market = scenario.pricing.as_ref().and_then(Pricing::series);
        let rest_of_year =
            market.and_then(|series| year_to_period(series, &period.span, goes_by_level));
        let ends = [amount - margin, amount + margin].into_iter();
        let ends = ends.flat_map(|end| [end, end * rest_of_year.unwrap_or(1.0)]);
        let (low, high) = ends.minmax_by(f64::total_cmp).into_option()?;
        Some(Yearly { amount, low, high })
    }
}

/// The 95th percentile of Student's distribution, to within 3% from two degrees of freedom on.
fn student_95(freedom: f64) -> f64 {
    1.645 + 1.52 / freedom + 1.42 / freedom.powi(2) + 1.0 / freedom.powi(3)
}

/// The year's mean price, or its mean daily range, against that of the span.
fn year_to_period(series: &PriceSeries, span: &Range<Time>, goes_by_level: bool) -> Option<f64> {
    let end = series.end().min(span.end.max(series.start() + YEAR));
    let year = series.start().max(end - YEAR)..end;
    let mean_in = |span: &Range<Time>| {
        let within = series
            .intervals
            .iter()
            .filter(|own| span.contains(&own.start));
        let days = within.chunk_by(|own| own.start.floor(Duration::DAY));
        let of_a_day = |prices: Vec<f64>| match goes_by_level {
            true => prices.iter().sum::<f64>() / prices.len() as f64,
            false => prices
                .into_iter()
                .minmax_by(f64::total_cmp)
                .into_option()
                .map_or(0.0, |(low, high)| high - low),
        };
        let figures: Vec<f64> = days
            .into_iter()
            .map(|(_, day)| of_a_day(day.map(|own| own.value).collect()))
            .collect();
        figures.iter().sum::<f64>() / figures.len() as f64
    };
    let ratio = mean_in(&year) / mean_in(span);
    (year.end - year.start >= NEARLY_A_YEAR && ratio.is_finite() && ratio > 0.0).then_some(ratio)
}
