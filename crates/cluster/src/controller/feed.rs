//! Fetches prices into a file, which the controller then follows like any other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ebbtide_fetch::{Fetcher, Subscription};
use ebbtide_formats::Feed;

/// Returns the file. A fault in `feed` is an error now, and one of the service is only ever a warning.
pub(super) fn keep_fresh(feed: &Feed, directory: &Path, private: &Path) -> Result<PathBuf> {
    let mut subscription = Subscription::new(feed.source, &feed.zone);
    subscription.url.clone_from(&feed.url);
    subscription.token_file = feed.token_file.as_ref().map(|file| directory.join(file));
    let fetcher = Fetcher::new(&subscription, private).context("in the cluster file's fetch")?;
    let (file, pause) =
        (fetcher.cache_file(), std::time::Duration::from_secs(feed.every.seconds().unsigned_abs()));
    std::thread::spawn(move || {
        let mut announced = String::new();
        loop {
            match fetcher.fetch_current(&|note| tracing::info!("{note}")) {
                Ok(fetched) => {
                    fetched.shortfall().into_iter().for_each(|shortfall| tracing::warn!("{shortfall}"));
                    if std::mem::replace(&mut announced, fetched.licence.clone()) != fetched.licence {
                        tracing::info!("the licence of the prices: {announced}");
                    }
                }
                Err(error) => tracing::warn!("{error:#}; jobs run on the prices known so far"),
            }
            std::thread::sleep(pause);
        }
    });
    Ok(file)
}
