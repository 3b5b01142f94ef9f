//! Follows a price file. Whatever is wrong with it, jobs run.

use std::path::Path;
use std::sync::mpsc::Sender;

use ebbtide_core::{Duration, PriceInterval, Time};
use ebbtide_formats::{ReadOptions, Source, read_prices};

use super::engine::Event;
use super::site::Site;
use super::{Controller, Options};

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
pub(super) fn follow(options: &Options, site: &Site, events: Sender<Event>) -> Prices {
    let operation = &site.file.operation;
    let Some(path) = options.prices.clone().or_else(|| Some(site.directory.join(operation.prices.as_ref()?)))
    else {
        return Prices::default();
    };
    let mut reading = ReadOptions::default();
    (reading.zone, reading.column, reading.price_unit) =
        (Some(site.zone()), operation.price_column.clone(), operation.price_unit.clone());
    let version = |path: &Path| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
    let (mut seen, first) = (version(&path), read(&path, &reading));
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(POLL);
            if std::mem::replace(&mut seen, version(&path)) != seen
                && let Some(prices) = read(&path, &reading)
                && events.send(Event::Prices(prices)).is_err()
            {
                return;
            }
        }
    });
    first.unwrap_or_default()
}

fn read(path: &Path, options: &ReadOptions) -> Option<Prices> {
    let series = Source::open(path).and_then(|source| read_prices(source, options));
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

    /// What one watt costs over this time, if all of it has a price.
    pub(super) fn cost_of_a_watt(&self, from: Time, until: Time) -> Option<f64> {
        let (mut cost, mut covered) = (0.0, from);
        for interval in self.since(from) {
            if interval.start > covered {
                return None;
            }
            cost += interval.price * (interval.end.min(until) - covered).as_hours() / 1e6;
            covered = interval.end;
            if covered >= until {
                return Some(cost);
            }
        }
        None
    }
}

impl Controller {
    pub(super) fn follow_prices(&mut self, mut prices: Prices) {
        let known = self.prices.for_planner(self.now);
        let has_a_price_now = self.prices.cost_of_a_watt(self.now, self.now).is_some();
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
