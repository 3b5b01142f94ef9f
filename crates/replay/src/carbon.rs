//! What electricity emits at every instant, and when the scheduler may learn it.

use ebbtide_energy::{Duration, Intensity, Interval, Time, TimeSeries};
use ebbtide_formats::{CarbonSeries, CarbonUnit, Error};
use ebbtide_sim::market::{HISTORY, Market};

/// Published forecasts reach about this far.
const FORECAST_HORIZON: Duration = Duration::from_seconds(48 * 3600);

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

    /// Where the values begin that a scheduler is given when it starts at `start`.
    pub(crate) fn history_from(&self, start: Time) -> Time {
        (start - HISTORY).max(self.series().start()).min(start)
    }

    /// The values from `known_until` on that are known by `now`. A measured one is known once its
    /// interval is over.
    pub(crate) fn publish(&self, known_until: &mut Time, now: Time) -> Vec<Interval<Intensity>> {
        let horizon = if self.is_forecast {
            now + FORECAST_HORIZON
        } else {
            now
        };
        let mut values = Vec::new();
        while let Some(interval) = self
            .market
            .at(*known_until)
            .filter(|interval| interval.end <= horizon)
        {
            *known_until = interval.end;
            values.push(interval);
        }
        values
    }
}
