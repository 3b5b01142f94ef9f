//! Keeps all that a price file has said, for a start that finds it cut short, broken or missing.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ebbtide_energy::{Interval, Price, SeriesUpdate, merge};
use ebbtide_formats::{ReadOptions, Source, read_prices};

/// An ordinary price file in the cache.
#[derive(Clone)]
pub(crate) struct Memory(PathBuf);

impl Memory {
    pub(crate) fn of(file: &Path, cache: &Path) -> Result<Memory> {
        let name = crc32c::crc32c(std::path::absolute(file)?.as_os_str().as_encoded_bytes());
        Ok(Memory(cache.join(format!("price-files/{name:08x}.csv"))))
    }

    pub(crate) fn recall(&self) -> Option<SeriesUpdate> {
        let series = read_prices(Source::open(&self.0).ok()?, &ReadOptions::default()).ok()?;
        let intervals = series
            .intervals
            .iter()
            .map(|interval| interval.map(Price))
            .collect();
        Some(SeriesUpdate::Prices(
            intervals,
            series.unit.currency().into(),
        ))
    }

    /// Adds what the file says now. One that contradicts what is kept is taken for another series,
    /// and replaces it.
    pub(crate) fn keep(&self, update: &SeriesUpdate) {
        let SeriesUpdate::Prices(new, currency) = update else {
            return;
        };
        let mut all = new.clone();
        if let Some(SeriesUpdate::Prices(kept, kept_currency)) = self.recall()
            && kept_currency == *currency
        {
            let mut merged = kept.clone();
            merge(&mut merged, new.clone());
            let mut rest = merged.iter();
            if kept
                .iter()
                .all(|interval| rest.any(|other| other == interval))
            {
                all = merged;
            }
        }
        if self.write(&all, currency).is_err() {
            // Older prices must not pass for the file's.
            let _ = std::fs::remove_file(&self.0);
        }
    }

    fn write(&self, intervals: &[Interval<Price>], currency: &str) -> Result<()> {
        let directory = self.0.with_file_name("");
        std::fs::create_dir_all(&directory)?;
        let mut draft = std::io::BufWriter::new(tempfile::NamedTempFile::new_in(directory)?);
        writeln!(draft, "start,end,price ({currency}/MWh)")?;
        for Interval {
            start,
            end,
            value: Price(price),
        } in intervals
        {
            writeln!(draft, "{start},{end},{price}")?;
        }
        draft.into_inner()?.persist(&self.0)?;
        Ok(())
    }
}
