//! Follows a file of prices, one of carbon intensity, and those that the tariff names. Whatever is wrong with them, jobs run.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use ebbtide_core::{Objective, PriceGate};
use ebbtide_energy::{
    Intensity, Interval, KnownPrices, Premises, Price, Rates, SeriesUpdate, Time,
};
use ebbtide_formats::{
    ClusterFile, Error, PriceSeries, ReadOptions, SiteFile, Source, read_carbon, read_prices,
};

use crate::memory::Memory;
use crate::{Fetcher, Subscription};

const POLL: std::time::Duration = std::time::Duration::from_secs(1);

/// Where a live cluster's prices come from.
#[derive(Clone, Copy)]
pub struct PriceSource<'a> {
    /// It may name a file, or a service.
    pub site: &'a ClusterFile,
    /// Where the site's own paths begin.
    pub folder: &'a Path,
    /// A file that goes before those.
    pub file: Option<&'a Path>,
    /// Where prices are kept.
    pub cache: &'a Path,
}

/// Files are followed, and prices fetched, until this is dropped.
#[derive(Default)]
pub struct Following(Arc<()>);

impl PriceSource<'_> {
    /// The prices as they are now. Each later change goes to `deliver`. A
    /// fault in the choice of a service is an error now, and one of the service is only ever a
    /// warning.
    pub fn follow(
        self,
        now: Time,
        deliver: impl Fn(SeriesUpdate) + Clone + Send + 'static,
    ) -> Result<(KnownPrices, Following)> {
        let following = Following::default();
        let site = self.site.clone();
        let mut prices = KnownPrices::default();
        if let Some(name) = &site.operation.carbon {
            let reading = ReadOptions {
                zone: Some(site.zone_or_utc()),
                columns: site.operation.carbon_columns.clone(),
                ..ReadOptions::default()
            };
            let first = following.watch(
                self.folder.join(name),
                false,
                deliver.clone(),
                move |path| read_intensity(path, &reading),
            );
            first
                .into_iter()
                .for_each(|update| _ = prices.take_in(update, now));
        }
        for file in &site.files {
            let (site, own) = (site.clone(), file.clone());
            let first = following.watch(file.path.clone(), false, deliver.clone(), move |_| {
                read_site_file(&own, &site)
            });
            first
                .into_iter()
                .for_each(|update| _ = prices.take_in(update, now));
        }
        if !site.rewards_shifting() && site.operation.objective == Objective::Money {
            tracing::info!(
                "the tariff charges the same at every hour, so there is nothing to gain from holding jobs"
            );
        }
        let Some((path, fetcher)) = self.locate()? else {
            return Ok((prices, following));
        };
        let is_fetched = fetcher.is_some();
        if let Some((fetcher, feed)) = fetcher.zip(site.operation.feed.as_ref()) {
            keep_fresh(
                Arc::downgrade(&following.0),
                fetcher,
                std::time::Duration::from_secs(feed.every.seconds().unsigned_abs()),
            );
        }
        let memory = Memory::of(&path, self.cache)?;
        let first = following.watch(path, is_fetched, deliver, {
            let memory = memory.clone();
            move |path| {
                let update = read_update(path, &site, is_fetched)?;
                if !is_fetched {
                    memory.keep(&update);
                }
                Some(update)
            }
        });
        let has_currency = |kept: &SeriesUpdate| matches!(kept, SeriesUpdate::Prices(_, currency) if self.site.currency.iter().all(|own| own == currency));
        for update in memory
            .recall()
            .filter(has_currency)
            .into_iter()
            .chain(first)
        {
            prices.take_in(update, now);
        }
        Ok((prices, following))
    }

    /// What the file or the cache holds now, if the tariff has use for it.
    pub fn read(self) -> Result<Option<PriceSeries>> {
        let found = self
            .locate()?
            .map(|(path, fetcher)| read_series(&path, self.site, fetcher.is_some()));
        Ok(found.transpose()?)
    }

    /// The file, with the fetcher that fills it.
    fn locate(self) -> Result<Option<(PathBuf, Option<Fetcher>)>> {
        let operation = &self.site.operation;
        let named = self
            .file
            .map(PathBuf::from)
            .or_else(|| Some(self.folder.join(operation.prices.as_ref()?)));
        match (named, &operation.feed) {
            _ if !self.site.rates.follows_market() => Ok(None),
            (None, Some(feed)) => {
                let mut subscription = Subscription::new(feed.source, &feed.zone);
                subscription.url.clone_from(&feed.url);
                subscription.token_file =
                    feed.token_file.as_ref().map(|file| self.folder.join(file));
                let fetcher = Fetcher::new(&subscription, self.cache)
                    .context("in the cluster file's fetch")?;
                Ok(Some((fetcher.cache_file(), Some(fetcher))))
            }
            (named, _) => Ok(named.map(|path| (path, None))),
        }
    }
}

/// Keeps a [`PriceGate`] supplied with prices.
pub struct PriceWatch {
    known: KnownPrices,
    _following: Following,
    updates: Receiver<SeriesUpdate>,
    rates: Rates,
    objective: Objective,
    /// Whether the last look found a price for its own time.
    had_price: Option<bool>,
}

impl PriceWatch {
    /// Begins to follow `source`.
    pub fn new(source: PriceSource, now: Time) -> Result<PriceWatch> {
        let (sender, updates) = mpsc::channel();
        let (known, following) = source.follow(now, move |update| _ = sender.send(update))?;
        Ok(PriceWatch {
            known,
            _following: following,
            updates,
            rates: source.site.rates.clone(),
            objective: source.site.operation.objective,
            had_price: None,
        })
    }

    /// What has come in up to the last [`PriceWatch::supply`].
    pub fn known(&self) -> &KnownPrices {
        &self.known
    }

    /// Whether what the planner minimises is known for `time`.
    pub fn covers(&self, time: Time) -> bool {
        match self.objective {
            Objective::Carbon => self.known.intensity(time..time + Rates::STEP).is_some(),
            _ => self.rates.market == 0.0 || self.known.has_one_at(time),
        }
    }

    /// Gives the gate any new prices. Returns whether known ones have changed, come or run out, so
    /// that the gate will plan afresh.
    pub fn supply(&mut self, now: Time, gate: &mut PriceGate) -> bool {
        let mut is_outdated = false;
        let mut has_news = false;
        for update in self.updates.try_iter() {
            is_outdated |= self.known.take_in(update, now);
            has_news = true;
        }
        let has_price = self.covers(now);
        if self.had_price.replace(has_price) != Some(has_price) {
            is_outdated = true;
            if !has_price {
                let what = if self.objective == Objective::Carbon {
                    "carbon intensity"
                } else {
                    "price"
                };
                tracing::warn!(
                    "there is no {what} for {now}, so no job is held until there is one"
                );
            }
        }
        if is_outdated {
            gate.correct_prices(self.known.for_planner(now));
        } else if has_news {
            gate.publish_prices(self.known.for_planner(now));
        }
        gate.publish_conditions(now, &self.known.conditions(&self.rates, now));
        is_outdated
    }
}

fn keep_fresh(following: Weak<()>, fetcher: Fetcher, pause: std::time::Duration) {
    std::thread::spawn(move || {
        let mut announced = String::new();
        while following.strong_count() > 0 {
            match fetcher.fetch_current(&|note| tracing::info!("{note}")) {
                Ok(fetched) => {
                    fetched
                        .shortfall()
                        .into_iter()
                        .for_each(|shortfall| tracing::warn!("{shortfall}"));
                    if std::mem::replace(&mut announced, fetched.licence.clone()) != fetched.licence
                    {
                        tracing::info!("the licence of the prices: {announced}");
                    }
                }
                Err(error) => tracing::warn!("{error:#}; jobs run on the prices known so far"),
            }
            std::thread::sleep(pause);
        }
    });
}

impl Following {
    /// Reads the file now, unless it `is_awaited` and missing, and again whenever it changes.
    fn watch(
        &self,
        path: PathBuf,
        is_awaited: bool,
        deliver: impl Fn(SeriesUpdate) + Send + 'static,
        read: impl Fn(&Path) -> Option<SeriesUpdate> + Send + 'static,
    ) -> Option<SeriesUpdate> {
        let version = |path: &Path| {
            path.metadata()
                .and_then(|file| Ok((file.modified()?, file.len())))
                .ok()
        };
        let mut seen = version(&path);
        let first = if is_awaited && seen.is_none() {
            None
        } else {
            read(&path)
        };
        let following = Arc::downgrade(&self.0);
        std::thread::spawn(move || {
            while following.strong_count() > 0 {
                if std::mem::replace(&mut seen, version(&path)) != seen
                    && let Some(update) = read(&path)
                    && following.strong_count() > 0
                {
                    deliver(update);
                }
                std::thread::sleep(POLL);
            }
        });
        first
    }
}

fn read_intensity(path: &Path, options: &ReadOptions) -> Option<SeriesUpdate> {
    let series = Source::open(path).and_then(|source| read_carbon(source, options));
    let series = series
        .inspect_err(|error| tracing::warn!("{error}; the carbon intensity known so far stands"))
        .ok()?;
    let in_grams = |interval: &Interval<f64>| {
        interval.map(|value| Intensity(series.unit.grams_per_kwh(value)))
    };
    Some(SeriesUpdate::Carbon(
        series.intervals.iter().map(in_grams).collect(),
    ))
}

fn read_site_file(file: &SiteFile, site: &ClusterFile) -> Option<SeriesUpdate> {
    let mut premises = Premises::default();
    file.read(site, &mut premises, |series| Ok(series.intervals))
        .inspect_err(|error| {
            tracing::warn!("{error}; what is known so far of {} stands", file.role)
        })
        .ok()?;
    Some(SeriesUpdate::Premises(premises.into()))
}

fn read_series(path: &Path, site: &ClusterFile, is_fetched: bool) -> Result<PriceSeries, Error> {
    let operation = &site.operation;
    let mut options = ReadOptions::default();
    if !is_fetched {
        options.zone = Some(site.zone_or_utc());
        options.columns = operation.price_columns.clone();
        options.encoding = operation.price_encoding;
        options.price_unit = operation.price_unit.clone();
    }
    let series = read_prices(Source::open(path)?, &options)?;
    site.check_currency(&series).map(|()| series)
}

fn read_update(path: &Path, site: &ClusterFile, is_fetched: bool) -> Option<SeriesUpdate> {
    let series = read_series(path, site, is_fetched);
    let series = series
        .inspect_err(|error| tracing::warn!("{error}; jobs run on the prices known so far"))
        .ok()?;
    tracing::info!(
        "{} has prices in {} until {}",
        path.display(),
        series.unit,
        series.end()
    );
    let for_each_mwh =
        |interval: &Interval<f64>| interval.map(|value| Price(series.unit.per_mwh(value)));
    Some(SeriesUpdate::Prices(
        series.intervals.iter().map(for_each_mwh).collect(),
        series.unit.currency().into(),
    ))
}
