//! The options about emissions. The comments on fields are their help text.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use ebbtide_core::Objective;
use ebbtide_formats::{ClusterFile, ReadOptions, Source, parse_zone, read_carbon};
use jiff::tz::TimeZone;

use crate::Settings;

#[derive(Args)]
#[command(next_help_heading = "Carbon")]
pub(crate) struct Carbon {
    /// Carbon intensity, which adds emissions to every result
    #[arg(id = "carbon", long, value_name = "FILE", group = "series")]
    pub(crate) file: Option<PathBuf>,
    /// What the planner minimises
    #[arg(long, alias = "minimize", value_enum, value_name = "GOAL", default_value_t = Goal::Money)]
    minimise: Goal,
    /// Have the planner add this much to the bill for each tonne, in the currency of the prices
    #[arg(long, value_name = "AMOUNT", requires = "carbon", conflicts_with = "minimise", value_parser = per_tonne)]
    carbon_price: Option<f64>,
    /// The file's values were known two days ahead [default: only if its heading says "forecast"]
    #[arg(long, requires = "carbon")]
    carbon_is_forecast: bool,
    /// The series to read, as --column is for prices
    #[arg(long, value_name = "NAME", requires = "carbon")]
    carbon_column: Option<String>,
    /// The zone of its times, as --price-timezone is for prices
    #[arg(long, value_name = "ZONE", requires = "carbon", value_parser = parse_zone)]
    carbon_timezone: Option<TimeZone>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Goal {
    Money,
    Carbon,
}

fn per_tonne(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|price| (0.0..1e9).contains(price))
        .ok_or("expected a price for a tonne, like 80")
}

impl Carbon {
    /// Reads the file into `settings`.
    pub(crate) fn apply(
        &self,
        settings: &mut Settings,
        reading: &ReadOptions,
        site: &ClusterFile,
    ) -> Result<()> {
        let options = ReadOptions {
            zone: site.zone.clone(),
            date_order: reading.date_order,
            column: self.carbon_column.clone(),
            price_zone: self.carbon_timezone.clone(),
            ..ReadOptions::default()
        };
        settings.carbon = self
            .file
            .as_ref()
            .map(|path| read_carbon(Source::open(path)?, &options))
            .transpose()?;
        for note in settings
            .carbon
            .iter_mut()
            .flat_map(|series| &mut series.assumptions)
        {
            *note = note.replace("--column", "--carbon-column");
        }
        settings.carbon_is_forecast = self.carbon_is_forecast;
        settings.objective = match self.carbon_price {
            Some(per_tonne) => Objective::Both { per_tonne },
            None if self.minimise == Goal::Carbon => Objective::Carbon,
            None => Objective::Money,
        };
        Ok(())
    }
}
