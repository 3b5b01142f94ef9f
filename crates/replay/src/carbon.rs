//! What electricity emits at every instant, and when the scheduler may learn it.

use ebbtide_energy::{HISTORY, Intensity, Interval, Premises, Time, TimeSeries};
use ebbtide_formats::{CarbonSeries, CarbonUnit, Error};
use ebbtide_sim::market::Market;

/// Carbon intensity, in grams for each kWh.
#[derive(Clone, Debug)]
pub struct Carbon {
    market: Market<CarbonUnit>,
    is_forecast: bool,
}

impl Carbon {
    pub(crate) fn new(
        series: CarbonSeries,
        is_forecast: bool,
        repeats: bool,
    ) -> Result<Carbon, Error> {
        if let Some(interval) = series
            .intervals
            .iter()
            .find(|interval| interval.value < 0.0)
        {
            return Err(Error::in_file(
                &series.file,
                format!("the intensity at {} is negative", interval.start),
            ));
        }
        let scale = series.unit.grams_per_kwh(1.0);
        let is_forecast = is_forecast || series.column.to_lowercase().contains("forecast");
        Ok(Carbon {
            market: Market::scaled(series, scale, repeats)?,
            is_forecast,
        })
    }

    /// As its file gives it.
    pub fn series(&self) -> &CarbonSeries {
        self.market.series()
    }

    /// Whether its values were known in advance.
    pub fn is_forecast(&self) -> bool {
        self.is_forecast
    }

    pub(crate) fn intensity(&self) -> &dyn TimeSeries<Intensity> {
        &self.market
    }

    /// What is known at `now` of the last days and the next, in a run that began at `start`. A
    /// measured value is known once its interval is over.
    pub(crate) fn known_at(&self, now: Time, start: Time) -> Vec<Interval<Intensity>> {
        let horizon = match self.is_forecast {
            true => now + Premises::FORECAST_HORIZON,
            false => now,
        };
        // Repeated values from before the file begins are copies of later ones, so they are no history.
        let first = (now - HISTORY).max(self.series().start().min(start));
        let next = |last: &Interval<Intensity>| self.market.at(last.end);
        let values = std::iter::successors(self.market.at(first), next);
        values
            .take_while(|interval| interval.end <= horizon)
            .collect()
    }
}
