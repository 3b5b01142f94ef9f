//! Parsers of single values.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ebbtide_core::PlannerConfig;
use ebbtide_energy::Duration;
use ebbtide_formats::parse_duration;
use jiff::civil;
use strum::VariantNames;

/// Any name of a `T` but `learned`, since a model is never chosen by a bare name.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS.iter().filter(|&&name| name != "learned"))
        .try_map(|name| name.parse::<T>())
}

/// A day to which a log may be moved.
pub fn date(text: &str) -> Result<civil::Date, &'static str> {
    let date = text
        .parse()
        .ok()
        .filter(|date: &civil::Date| (1970..2200).contains(&date.year()));
    date.ok_or("expected a date like 2023-01-02, from 1970 to 2199")
}

pub(crate) fn time_of_day(text: &str) -> Result<civil::Time, &'static str> {
    format!("{text:0>2}")
        .parse()
        .or(format!("{text:0>5}").parse())
        .map_err(|_| "expected a time of day like 13:00")
}

pub(crate) fn energy(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|kwh| *kwh > 0.0 && *kwh < 1e15)
        .ok_or("expected a positive number of kWh, like 125000")
}

pub(crate) fn delay(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        delay if delay > PlannerConfig::LONGEST_DELAY => {
            Err(format!("the most is {}", PlannerConfig::LONGEST_DELAY))
        }
        delay => Ok(delay),
    }
}

pub(crate) fn limit(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|&limit| limit > Duration::ZERO)
        .ok_or("a limit must be a second or more".into())
}
