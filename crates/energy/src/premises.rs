//! What is on a site's meter beside the cluster, and how much of that is known at some time.

use std::ops::Range;

use crate::known::merge;
use crate::rates::Rates;
use crate::series::{Interval, TimeSeries};
use crate::tariff::step_at;
use crate::time::{Duration, Time};
use crate::units::{Intensity, Price, Pue, Watts};

/// How much of the past a scheduler is shown. The planner and learned policies look back by a week.
pub const HISTORY: Duration = Duration::from_seconds(8 * 86_400);

/// The series that a site's bill depends on, beside the market's prices. Each is in order, and
/// empty if the site has no such thing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Premises {
    /// What all else on its meter draws.
    pub other_load: Vec<Interval<Watts>>,
    /// What it makes itself.
    pub generation: Vec<Interval<Watts>>,
    /// What it was expected to make, two days before.
    pub generation_forecast: Vec<Interval<Watts>>,
    /// What it is paid for feeding in.
    pub export_price: Vec<Interval<Price>>,
    /// That of the cluster's cooling and power supply.
    pub pue: Vec<Interval<Pue>>,
    /// One for each of [`Rates::grid_peaks`].
    pub grid_peaks: Vec<GridPeaks>,
}

/// The times of the grid's peaks, for one charge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GridPeaks {
    /// Those that are billed. No planner is told of them.
    pub times: Vec<Range<Time>>,
    /// When the site was warned that one might come, if it gets such warnings.
    pub alerts: Option<Vec<Range<Time>>>,
}

/// What a planner is told beside the market's prices: the last days, and what is forecast.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions {
    /// In grams for each kWh.
    pub carbon: Vec<Interval<Intensity>>,
    /// As in [`Premises`].
    pub other_load: Vec<Interval<Watts>>,
    /// The same, with any forecast after what has been measured.
    pub generation: Vec<Interval<Watts>>,
    /// The same.
    pub export_price: Vec<Interval<Price>>,
    /// The same.
    pub pue: Vec<Interval<Pue>>,
    /// For each of [`Rates::grid_peaks`] that has alerts, those that have been given.
    pub alerts: Vec<Option<Vec<Range<Time>>>>,
}

impl Premises {
    /// How far published forecasts reach.
    pub const FORECAST_HORIZON: Duration = Duration::from_seconds(48 * 3600);

    /// Whether the cluster shares its meter.
    pub fn has_other_flows(&self) -> bool {
        !self.other_load.is_empty() || !self.generation.is_empty()
    }

    /// Whether what the cluster's energy costs depends on them.
    pub(crate) fn changes_prices(&self) -> bool {
        !self.generation.is_empty() || !self.pue.is_empty()
    }

    /// What the site would take from the grid without the cluster, in the quarter hour of `time`.
    pub fn rest_at(&self, time: Time) -> Watts {
        let load = self.other_load.mean_over(&step_at(time));
        load.unwrap_or_default() - self.generation_at(time)
    }

    pub(crate) fn generation_at(&self, time: Time) -> Watts {
        self.generation
            .mean_over(&step_at(time))
            .unwrap_or_default()
    }

    /// When the first of its measured series ends.
    pub(crate) fn measured_until(&self) -> Time {
        fn end<T>(series: &[Interval<T>]) -> Time {
            series.last().map_or(Time::NEVER, |last| last.end)
        }
        (end(&self.other_load).min(end(&self.generation)))
            .min(end(&self.export_price))
            .min(end(&self.pue))
    }

    /// A measurement is known once its interval is over.
    pub fn known_at(&self, rates: &Rates, now: Time) -> Conditions {
        fn measured<T: Copy>(series: &[Interval<T>], now: Time) -> Vec<Interval<T>> {
            let over = &series[..series.partition_point(|interval| interval.end <= now)];
            during(over, now - HISTORY..now)
        }
        let mut generation = measured(&self.generation, now);
        let measured_until = generation.last().map_or(now - HISTORY, |last| last.end);
        generation.extend(during(
            &self.generation_forecast,
            measured_until..now + Premises::FORECAST_HORIZON,
        ));
        Conditions {
            carbon: Vec::new(),
            other_load: measured(&self.other_load, now),
            generation,
            export_price: measured(&self.export_price, now),
            pue: measured(&self.pue, now),
            alerts: self.alerts(rates, &(now - Duration::HOUR..Time::NEVER), now),
        }
    }

    /// Those that overlap `span`, and have been given by `now`.
    pub(crate) fn alerts(
        &self,
        rates: &Rates,
        span: &Range<Time>,
        now: Time,
    ) -> Vec<Option<Vec<Range<Time>>>> {
        let charges = self.grid_peaks.iter().zip(&rates.grid_peaks);
        charges
            .map(|(peaks, charge)| {
                let is_known = |alert: &&Range<Time>| {
                    alert.end > span.start
                        && alert.start < span.end
                        && alert.start - charge.notice <= now
                };
                Some(
                    peaks
                        .alerts
                        .as_ref()?
                        .iter()
                        .filter(is_known)
                        .cloned()
                        .collect(),
                )
            })
            .collect()
    }

    /// Lays newer versions of some of its files over it.
    pub(crate) fn take_in(&mut self, new: Premises) {
        merge(&mut self.other_load, new.other_load);
        merge(&mut self.generation, new.generation);
        merge(&mut self.generation_forecast, new.generation_forecast);
        merge(&mut self.export_price, new.export_price);
        merge(&mut self.pue, new.pue);
        let charges = self.grid_peaks.len().max(new.grid_peaks.len());
        self.grid_peaks.resize_with(charges, GridPeaks::default);
        for (old, new) in self.grid_peaks.iter_mut().zip(new.grid_peaks) {
            if !new.times.is_empty() {
                old.times = new.times;
            }
            if new.alerts.is_some() {
                old.alerts = new.alerts;
            }
        }
    }
}

/// The part of a series that lies within `span`.
pub(crate) fn during<T: Copy>(series: &[Interval<T>], span: Range<Time>) -> Vec<Interval<T>> {
    let later = &series[series.partition_point(|interval| interval.end <= span.start)..];
    let within = later
        .iter()
        .take_while(|interval| interval.start < span.end);
    within
        .map(|interval| Interval {
            start: interval.start.max(span.start),
            end: interval.end.min(span.end),
            ..*interval
        })
        .collect()
}
