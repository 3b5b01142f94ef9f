//! Gets day-ahead prices from Energy-Charts, aWATTar or ENTSO-E, and keeps a live cluster's up to
//! date.
//!
//! Only what the cache lacks is asked for. Replies go through the same readers as files, and no
//! message holds a token or an address with one.

mod client;
mod clock;
mod following;
mod memory;
#[cfg(target_os = "linux")]
mod meter;
mod pace;
mod prices;
mod service;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ebbtide_energy::{Duration, Time};
use jiff::civil::Date;

use client::Client;
use clock::{Clock, SystemClock, day_of, midnight};
use prices::Prices;
use service::Service;

pub use client::agent_config;
pub use clock::ClockReading;
pub use following::{Following, PriceSource, PriceWatch};
#[cfg(target_os = "linux")]
pub use meter::Meter;
pub use service::Subscription;

/// The planner looks back by a week.
const DAYS_OF_HISTORY: i32 = 8;
/// The coupled auction's results for the next day come out this long after midnight, at the
/// earliest.
const PUBLICATION: Duration = Duration::from_seconds(12 * 3600 + 45 * 60);
/// ENTSO-E refuses more than a year, and the others are spared the same way.
const DAYS_PER_REQUEST: i32 = 365;

/// Gets the prices of one zone from one service.
pub struct Fetcher {
    client: Client,
    cache_file: PathBuf,
}

/// The prices of a range of days.
pub struct Fetched {
    /// Their terms of use.
    pub licence: String,
    /// Times that should have a price and have none.
    pub missing: Vec<Range<Time>>,
    /// From when on they are not yet published, if that is within the range.
    pub unpublished: Option<Time>,
    /// How many requests it took.
    pub requests: u32,
    prices: Prices,
    title: String,
}

impl Fetcher {
    /// Keeps its files beneath `cache`. It sends nothing yet.
    pub fn new(subscription: &Subscription, cache: &Path) -> Result<Fetcher> {
        Fetcher::with_clock(subscription, cache, Box::new(SystemClock))
    }

    fn with_clock(
        subscription: &Subscription,
        cache: &Path,
        clock: Box<dyn Clock>,
    ) -> Result<Fetcher> {
        let service = Service::of(subscription)?;
        // The number is the version of this layout.
        let directory = cache.join("prices-1");
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
        let mirror = subscription
            .url
            .as_ref()
            .map(|url| format!("-{:08x}", crc32c::crc32c(url.as_bytes())));
        let stem = format!("{}{}", subscription.source, mirror.unwrap_or_default());
        let cache_file = directory.join(format!("{stem}-{}.csv", service.zone));
        Ok(Fetcher {
            client: Client::new(service, directory.join(format!("{stem}.requests")), clock),
            cache_file,
        })
    }

    /// A price file with all that was ever fetched. It is replaced whole, so it can be read at any
    /// time.
    pub fn cache_file(&self) -> PathBuf {
        self.cache_file.clone()
    }

    /// The market's date today. Its days begin at midnight in Brussels.
    pub fn today(&self) -> Date {
        day_of(self.client.now())
    }

    /// What a planner needs now: the last week, today, and tomorrow once that may be out.
    pub fn fetch_current(&self, tell: &dyn Fn(&str)) -> Result<Fetched> {
        let today = self.today();
        let days_out = i32::from(self.client.now() >= midnight(today) + PUBLICATION);
        self.fetch(after(today, -DAYS_OF_HISTORY), after(today, days_out), tell)
    }

    /// Both days are included. `tell` hears of each wait.
    pub fn fetch(&self, first: Date, last: Date, tell: &dyn Fn(&str)) -> Result<Fetched> {
        ensure!(
            first <= last,
            "the last day, {last}, is before the first, {first}"
        );
        ensure!(
            first.year() >= 1990 && last.year() < 2199,
            "days must be from 1990 to 2198"
        );
        let span = midnight(first)..midnight(after(last, 1));
        let tomorrow = after(self.today(), 1);
        let mut prices = self.cached(tell);
        let sent_before = self.client.requests();
        let mut day = first;
        while day <= last.min(tomorrow) {
            let next = after(day, DAYS_PER_REQUEST).min(after(last.min(tomorrow), 1));
            self.fill(&mut prices, &(midnight(day)..midnight(next)), tell)?;
            day = next;
        }

        let mut missing = prices.missing_in(&span);
        let due_until = midnight(tomorrow);
        let open_end = missing.pop_if(|last| last.end == span.end && last.end > due_until);
        missing.extend(
            open_end
                .as_ref()
                .map(|open| open.start..due_until)
                .filter(|due| !due.is_empty()),
        );
        Ok(Fetched {
            licence: self.client.service.licence(prices.licence.as_deref()),
            missing,
            unpublished: open_end.map(|open| open.start.max(due_until)),
            requests: self.client.requests() - sent_before,
            prices: prices.within(&span),
            title: self.client.service.title(),
        })
    }

    /// A reply may be one page, or cut short without a word. So it asks on for as long as that
    /// brings more.
    fn fill(&self, prices: &mut Prices, span: &Range<Time>, tell: &dyn Fn(&str)) -> Result<()> {
        let service = &self.client.service;
        let Some(mut days) = days_missing(prices, span) else {
            return Ok(());
        };
        let mut page = 0;
        loop {
            let missing = prices.missing_in(span);
            self.client
                .get(&days, page, tell)?
                .map(|reply| prices.add(&reply, &days))
                .transpose()?;
            let brought_more = prices.missing_in(span) != missing;
            if brought_more {
                // Saved after each reply, so that a failure later on loses none of them.
                prices.save(
                    &self.cache_file,
                    &service.title(),
                    &service.licence(prices.licence.as_deref()),
                )?;
            }
            match days_missing(prices, span) {
                Some(_) if brought_more && service.pages() => page += 1,
                Some(rest) if rest != days => {
                    days = rest;
                    page = 0;
                }
                _ => return Ok(()),
            }
        }
    }

    fn cached(&self, tell: &dyn Fn(&str)) -> Prices {
        let read = self
            .cache_file
            .exists()
            .then(|| Prices::read(&self.cache_file));
        read.and_then(|read| {
            read.inspect_err(|error| tell(&format!("{error}; fetching it afresh")))
                .ok()
        })
        .unwrap_or_default()
    }
}

impl Fetched {
    /// How many prices there are.
    pub fn count(&self) -> usize {
        self.prices.count()
    }

    /// As a price file, with the source and the licence above its header.
    pub fn csv(&self) -> Result<Vec<u8>> {
        self.prices.csv(&self.title, &self.licence)
    }

    /// Says what is [missing](Fetched::missing), if anything is.
    pub fn shortfall(&self) -> Option<String> {
        let first = self.missing.first()?;
        let others = if self.missing.len() > 1 {
            format!(", one of {} gaps", self.missing.len())
        } else {
            String::new()
        };
        Some(format!(
            "{} has no prices from {} to {}{others}",
            self.title, first.start, first.end
        ))
    }
}

/// From the first day that lacks a price to the last.
fn days_missing(prices: &Prices, span: &Range<Time>) -> Option<Range<Time>> {
    let missing = prices.missing_in(span);
    Some(
        midnight(day_of(missing.first()?.start))
            ..midnight(after(
                day_of(missing.last()?.end - Duration::MILLISECOND),
                1,
            )),
    )
}

fn after(day: Date, days: i32) -> Date {
    day.saturating_add(jiff::Span::new().days(days))
}
