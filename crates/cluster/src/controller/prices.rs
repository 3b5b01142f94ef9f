//! Follows a file of prices, and one of carbon intensity. Whatever is wrong with them, jobs run.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use anyhow::Result;
use ebbtide_core::{Duration, PriceInterval, Rates, Time};
use ebbtide_formats::{ClusterFile, ReadOptions, Source, read_carbon, read_prices};

use super::engine::Event;
use super::site::Site;
use super::{Controller, Options, feed, instant};

const POLL: std::time::Duration = std::time::Duration::from_secs(1);
/// The planner looks back by a week.
const HISTORY: Duration = Duration::from_seconds(8 * 86_400);

#[derive(Clone, Default)]
pub(super) struct Prices {
    /// In order, and for each MWh.
    intervals: Vec<PriceInterval>,
    pub(super) currency: String,
    /// In order, and in grams for each kWh.
    carbon: Vec<PriceInterval>,
}

/// What a file now holds.
pub(super) enum Series {
    Prices(Vec<PriceInterval>, String),
    Carbon(Vec<PriceInterval>),
}

/// The prices as they are now. Each later change of the file comes as an event.
pub(super) fn follow(
    options: &Options,
    site: &Site,
    private: &Path,
    events: Sender<Event>,
) -> Result<Prices> {
    let (file, mut reading) = (site.file.clone(), ReadOptions::default());
    let (operation, mut prices, now) = (&site.file.operation, Prices::default(), instant(crate::now()));
    if let Some(name) = &operation.carbon {
        let mut reading = ReadOptions::default();
        reading.zone = Some(site.zone());
        let first =
            watch(site.folder.join(name), false, events.clone(), move |path| read_intensity(path, &reading));
        first.into_iter().for_each(|series| _ = prices.take_in(series, now));
    }
    if !file.rates.rewards_shifting() {
        tracing::info!(
            "the tariff charges the same at every hour, so there is nothing to gain from holding jobs"
        );
    }
    let named: Option<PathBuf> =
        options.prices.clone().or_else(|| Some(site.folder.join(operation.prices.as_ref()?)));
    let (path, is_awaited) = match (named, &operation.feed) {
        (Some(path), _) if file.rates.follows_market() => {
            (reading.zone, reading.column, reading.price_unit) =
                (Some(site.zone()), operation.price_column.clone(), operation.price_unit.clone());
            (path, false)
        }
        (None, Some(feed)) if file.rates.follows_market() => {
            (feed::keep_fresh(feed, &site.folder, private)?, true)
        }
        _ => return Ok(prices),
    };
    let first = watch(path, is_awaited, events, move |path| read(path, &reading, &file));
    first.into_iter().for_each(|series| _ = prices.take_in(series, now));
    Ok(prices)
}

/// Reads the file now, unless it `is_awaited` and missing, and again whenever it changes.
fn watch(
    path: PathBuf,
    is_awaited: bool,
    events: Sender<Event>,
    read: impl Fn(&Path) -> Option<Series> + Send + 'static,
) -> Option<Series> {
    let version = |path: &Path| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
    let mut seen = version(&path);
    let first = if is_awaited && seen.is_none() { None } else { read(&path) };
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(POLL);
            if std::mem::replace(&mut seen, version(&path)) != seen
                && let Some(series) = read(&path)
                && events.send(Event::Series(series)).is_err()
            {
                return;
            }
        }
    });
    first
}

fn read_intensity(path: &Path, options: &ReadOptions) -> Option<Series> {
    let series = Source::open(path).and_then(|source| read_carbon(source, options));
    let series = series
        .inspect_err(|error| tracing::warn!("{error}; the carbon intensity known so far stands"))
        .ok()?;
    let in_grams = |interval: &PriceInterval| PriceInterval {
        price: series.unit.grams_per_kwh(interval.price),
        ..*interval
    };
    Some(Series::Carbon(series.intervals.iter().map(in_grams).collect()))
}

fn read(path: &Path, options: &ReadOptions, site: &ClusterFile) -> Option<Series> {
    let series = Source::open(path).and_then(|source| read_prices(source, options));
    let series = series.and_then(|series| site.check_currency(&series).map(|()| series));
    let series =
        series.inspect_err(|error| tracing::warn!("{error}; jobs run on the prices known so far")).ok()?;
    tracing::info!("{} has prices in {} until {}", path.display(), series.unit, series.end());
    let for_each_mwh =
        |interval: &PriceInterval| PriceInterval { price: series.unit.per_mwh(interval.price), ..*interval };
    Some(Series::Prices(series.intervals.iter().map(for_each_mwh).collect(), series.unit.currency().into()))
}

impl Prices {
    /// Returns whether a price that the planner may know has changed. A file with only the coming days leaves the
    /// earlier values as they were, for the jobs that are running.
    pub(super) fn take_in(&mut self, series: Series, now: Time) -> bool {
        let extend = |old: &mut Vec<PriceInterval>, new: Vec<PriceInterval>| {
            old.retain(|interval| interval.end <= new[0].start);
            old.extend(new);
        };
        let known = self.has_one_at(now).then(|| self.for_planner(now).to_vec());
        match series {
            Series::Carbon(intervals) => {
                extend(&mut self.carbon, intervals);
                return false;
            }
            Series::Prices(intervals, currency) if currency == self.currency => {
                extend(&mut self.intervals, intervals)
            }
            Series::Prices(intervals, currency) => (self.intervals, self.currency) = (intervals, currency),
        }
        known.is_none_or(|known| !self.for_planner(now).starts_with(&known))
    }

    /// The mean over as much of this time as is known. Measurements lag, so the last stands for the day after it.
    pub(super) fn intensity(&self, span: Range<Time>) -> Option<f64> {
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
    pub(super) fn tariff_at(&self, site: &Site, time: Time) -> Option<f64> {
        Some(
            self.cost_of_a_watt(site, time, time + Rates::STEP)? * 1e6
                / Rates::STEP.as_hours()
                / site.file.rates.pue,
        )
    }

    pub(super) fn end(&self) -> Option<Time> {
        self.intervals.last().map(|last| last.end)
    }

    fn since(&self, time: Time) -> &[PriceInterval] {
        &self.intervals[self.intervals.partition_point(|interval| interval.end <= time)..]
    }

    /// The recent past, and the future up to its first gap. The planner starts afresh after any gap.
    pub(super) fn for_planner(&self, now: Time) -> &[PriceInterval] {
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

    fn has_one_at(&self, time: Time) -> bool {
        self.since(time).first().is_some_and(|interval| interval.start <= time)
    }

    /// What a watt at the nodes costs over this time, if all of it has a price. A month's mean is that of its
    /// prices so far.
    pub(super) fn cost_of_a_watt(&self, site: &Site, from: Time, until: Time) -> Option<f64> {
        let (rates, zone) = (&site.file.rates, site.zone());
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

impl Controller {
    pub(super) fn follow_series(&mut self, series: Series) {
        match self.prices.take_in(series, self.now) {
            _ if self.stalled.is_some() => {}
            false => self.scheduler.publish_prices(self.prices.for_planner(self.now)),
            // The core never unlearns a price.
            true => self.restart_core(),
        }
    }
}
