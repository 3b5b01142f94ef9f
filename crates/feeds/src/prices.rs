//! The prices gathered so far, and the file that holds them.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ebbtide_energy::{Interval, Time};
use ebbtide_formats::{PriceSeries, PriceUnit, ReadOptions, Source, read_prices};

const LICENCE_LABEL: &str = "Licence: ";

#[derive(Default)]
pub(crate) struct Prices {
    /// By their start. None overlap.
    intervals: BTreeMap<Time, Interval<f64>>,
    unit: Option<PriceUnit>,
    /// As a reply stated it.
    pub(crate) licence: Option<String>,
}

impl Prices {
    pub(crate) fn read(path: &Path) -> Result<Prices> {
        let mut series = read_prices(Source::open(path)?, &ReadOptions::default())?;
        series.licence = series
            .licence
            .map(|line| line.trim_start_matches(LICENCE_LABEL).into());
        let mut prices = Prices::default();
        prices
            .add(&series, &(series.start()..series.end()))
            .map(|()| prices)
    }

    /// Takes what lies within `span`, in place of any older prices for the same times.
    pub(crate) fn add(&mut self, series: &PriceSeries, span: &Range<Time>) -> Result<()> {
        let unit = self.unit.get_or_insert_with(|| series.unit.clone());
        ensure!(
            *unit == series.unit,
            "{} is in {}, but earlier prices are in {unit}; units are never mixed",
            series.file,
            series.unit
        );
        self.licence = series.licence.clone().or(self.licence.take());
        for interval in series
            .intervals
            .iter()
            .filter(|interval| span.contains(&interval.start))
        {
            let end = interval.end.min(span.end);
            while let Some((&start, _)) = self
                .intervals
                .range(..end)
                .next_back()
                .filter(|(_, old)| old.end > interval.start)
            {
                self.intervals.remove(&start);
            }
            self.intervals
                .insert(interval.start, Interval { end, ..*interval });
        }
        Ok(())
    }

    pub(crate) fn missing_in(&self, span: &Range<Time>) -> Vec<Range<Time>> {
        let mut missing = Vec::new();
        let mut covered = span.start;
        for interval in self
            .intervals
            .range(span.clone())
            .map(|(_, interval)| interval)
        {
            missing.push(covered..interval.start);
            covered = interval.end;
        }
        missing.push(covered..span.end);
        missing.retain(|gap| !gap.is_empty());
        missing
    }

    pub(crate) fn within(mut self, span: &Range<Time>) -> Prices {
        self.intervals.retain(|start, _| span.contains(start));
        self
    }

    pub(crate) fn count(&self) -> usize {
        self.intervals.len()
    }

    pub(crate) fn csv(&self, title: &str, licence: &str) -> Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record([&format!("Day-ahead prices of {title}"), "", ""])?;
        // A spreadsheet that divides at semicolons must not find a formula in the service's text.
        csv.write_record([
            &format!("{LICENCE_LABEL}{}", licence.replace(';', ",")),
            "",
            "",
        ])?;
        csv.write_record([
            "start",
            "end",
            &format!("price ({})", self.unit.clone().unwrap_or_default()),
        ])?;
        for Interval {
            start,
            end,
            value: price,
        } in self.intervals.values()
        {
            csv.write_record([start.to_string(), end.to_string(), price.to_string()])?;
        }
        Ok(csv.into_inner()?)
    }

    pub(crate) fn save(&self, path: &Path, title: &str, licence: &str) -> Result<()> {
        let replace = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            file.write_all(&self.csv(title, licence)?)?;
            file.as_file().sync_all()?;
            Ok(file.persist(path).map(drop)?)
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}
