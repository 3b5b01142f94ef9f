//! Follows a price file. Whatever is wrong with it, jobs run.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use anyhow::Result;
use ebbtide_core::{Duration, PriceInterval, Rates, Time};
use ebbtide_formats::{ClusterFile, ReadOptions, Source, read_prices};

use super::engine::Event;
use super::site::Site;
use super::{Controller, Options, feed};

const POLL: std::time::Duration = std::time::Duration::from_secs(1);
/// The planner looks back by a week.
const HISTORY: Duration = Duration::from_seconds(8 * 86_400);

#[derive(Clone, Default)]
pub(super) struct Prices {
    /// In order, and for each MWh.
    intervals: Vec<PriceInterval>,
    pub(super) currency: String,
}

/// The prices as they are now. Each later change of the file comes as an event.
pub(super) fn follow(
    options: &Options,
    site: &Site,
    private: &Path,
    events: Sender<Event>,
) -> Result<Prices> {
    let (file, mut reading) = (site.file.clone(), ReadOptions::default());
    let operation = &file.operation;
    if !file.rates.rewards_shifting() {
        tracing::info!(
            "the tariff charges the same at every hour, so there is nothing to gain from holding jobs"
        );
    }
    let named: Option<PathBuf> =
        options.prices.clone().or_else(|| Some(site.directory.join(operation.prices.as_ref()?)));
    let (path, is_awaited) = match (named, &operation.feed) {
        (Some(path), _) if file.rates.follows_market() => {
            (reading.zone, reading.column, reading.price_unit) =
                (Some(site.zone()), operation.price_column.clone(), operation.price_unit.clone());
            (path, false)
        }
        (None, Some(feed)) if file.rates.follows_market() => {
            (feed::keep_fresh(feed, &site.directory, private)?, true)
        }
        _ => return Ok(Prices::default()),
    };
    let version = |path: &Path| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
    let mut seen = version(&path);
    let first = if is_awaited && seen.is_none() { None } else { read(&path, &reading, &file) };
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(POLL);
            if std::mem::replace(&mut seen, version(&path)) != seen
                && let Some(prices) = read(&path, &reading, &file)
                && events.send(Event::Prices(prices)).is_err()
            {
                return;
            }
        }
    });
    Ok(first.unwrap_or_default())
}

fn read(path: &Path, options: &ReadOptions, site: &ClusterFile) -> Option<Prices> {
    let series = Source::open(path).and_then(|source| read_prices(source, options));
    let series = series.and_then(|series| site.check_currency(&series).map(|()| series));
    let series =
        series.inspect_err(|error| tracing::warn!("{error}; jobs run on the prices known so far")).ok()?;
    tracing::info!("{} has prices in {} until {}", path.display(), series.unit, series.end());
    let for_each_mwh =
        |interval: &PriceInterval| PriceInterval { price: series.unit.per_mwh(interval.price), ..*interval };
    Some(Prices {
        intervals: series.intervals.iter().map(for_each_mwh).collect(),
        currency: series.unit.currency().into(),
    })
}

impl Prices {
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
    pub(super) fn follow_prices(&mut self, mut prices: Prices) {
        let known = self.prices.for_planner(self.now);
        let has_a_price_now = self.prices.has_one_at(self.now);
        // A file with only the coming days leaves the earlier prices as they were, for the jobs that are running.
        let earlier =
            self.prices.intervals.iter().filter(|old| {
                prices.currency == self.prices.currency && old.end <= prices.intervals[0].start
            });
        prices.intervals = earlier.chain(&prices.intervals).copied().collect();
        let only_adds = has_a_price_now && prices.for_planner(self.now).starts_with(known);
        self.prices = prices;
        match only_adds {
            _ if self.stalled.is_some() => {}
            true => self.scheduler.publish_prices(self.prices.for_planner(self.now)),
            // The core never unlearns a price.
            false => self.restart_core(),
        }
    }
}
