//! The cluster file that is in force, and all that follows from it.
//!
//! A copy of it stays in the state directory. So a controller whose file has a fault starts from the
//! last one that was sound, and a slip does not take the cluster down at the next reboot.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use ebbtide_energy::{KnownPrices, Time};
use ebbtide_feeds::{Following, PriceSource};
use ebbtide_manager::Site;
use ebbtide_protocol::state_dir::write_secret;

use crate::options::Options;
use crate::shared::{Event, Shared};
use crate::store::storage::PRIVATE;

/// The cluster file has a fault, and no earlier one can stand in. A restart would not help.
#[derive(Debug)]
pub struct BadClusterFile(String);

impl std::fmt::Display for BadClusterFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for BadClusterFile {}

/// Where the controller of this state directory keeps the text of the cluster file that is in force.
pub fn applied_file(state: &Path) -> PathBuf {
    state.join(PRIVATE).join("applied.toml")
}

/// A cluster file that is sound.
pub(crate) struct Reading {
    text: Vec<u8>,
    pub(crate) site: Site,
}

pub(crate) struct Configuration {
    options: Options,
    text: Vec<u8>,
    pub(crate) site: Site,
    pub(crate) prices: KnownPrices,
    events: mpsc::Sender<Event>,
    _following: Following,
}

impl Reading {
    /// At a start. If it is of the copy, it comes with the fault of the file itself.
    pub(crate) fn first(options: &Options) -> Result<(Reading, Option<String>), BadClusterFile> {
        let fault = match Reading::of(&options.cluster, options) {
            Ok(reading) => return Ok((reading, None)),
            Err(error) => format!("{error:#}"),
        };
        match Reading::of(&applied_file(&options.state), options) {
            Ok(reading) => Ok((reading, Some(fault))),
            Err(_) => Err(BadClusterFile(fault)),
        }
    }

    fn of(path: &Path, options: &Options) -> Result<Reading> {
        let text = ebbtide_formats::cluster_bytes(path)?;
        let site = options.site_in(text.clone())?;
        Ok(Reading { text, site })
    }
}

impl Configuration {
    /// Begins to follow its prices.
    pub(crate) fn new(
        options: &Options,
        Reading { text, site }: Reading,
        events: mpsc::Sender<Event>,
    ) -> Result<Configuration> {
        let now = Time::from_milliseconds(ebbtide_host::now());
        let sender = events.clone();
        let (prices, following) = with_source(options, &site, |source| {
            source.follow(now, move |update| _ = sender.send(Event::Series(update)))
        })?;
        Ok(Configuration {
            options: options.clone(),
            text,
            site,
            prices,
            events,
            _following: following,
        })
    }

    /// From the file as it is now. It is not in force until it is [applied](Configuration::apply).
    pub(crate) fn read_again(&self) -> Result<Configuration> {
        let reading = Reading::of(&self.options.cluster, &self.options)?;
        let [old, new] = [&self.site, &reading.site].map(|site| &site.file.operation);
        // A price file that has gone bad by itself must not stand in the way of other changes.
        if new.prices.is_some() && new.prices != old.prices {
            with_source(&self.options, &reading.site, |source| source.read())?;
        }
        Configuration::new(&self.options, reading, self.events.clone())
    }

    pub(crate) fn apply(&self, shared: &Arc<Shared>) {
        let copy = applied_file(&self.options.state);
        if std::fs::read(&copy).ok().as_ref() != Some(&self.text)
            && let Err(error) = write_secret(&copy, &self.text)
        {
            tracing::warn!("{error:#}");
        }
        shared
            .meter
            .send_replace(self.site.file.operation.meter.clone());
        shared.file_fault.send_replace(None);
    }

    /// Where what is purged goes.
    pub(crate) fn archive(&self) -> PathBuf {
        match &self.site.file.operation.archive {
            Some(name) => self.options.cluster.with_file_name("").join(name),
            None => self.options.state.join(PRIVATE).join("archive"),
        }
    }
}

/// Logs why the cluster file is not in force, and keeps that for the dashboard and for `doctor`.
pub(crate) fn note_fault(shared: &Shared, fault: String) {
    tracing::error!("{fault}; the last cluster file that was sound stays in force");
    shared.file_fault.send_replace(Some(fault));
}

fn with_source<T>(
    options: &Options,
    site: &Site,
    act: impl FnOnce(PriceSource) -> Result<T>,
) -> Result<T> {
    act(PriceSource {
        site: &site.file,
        folder: &options.folder().context("cannot find the cluster file")?,
        file: options.prices.as_deref(),
        cache: &options.state.join(PRIVATE),
    })
}
