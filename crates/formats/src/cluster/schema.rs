//! The keys of the cluster file, exactly as it is written. Each value checks itself as it is read,
//! so that the TOML parser can say where a fault is.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use ebbtide_core::{Duration, Resources};
use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::error::quoted;
use crate::{parse_duration, parse_zone};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    pub(super) name: Option<Spanned<String>>,
    pub(super) timezone: Option<Zone>,
    #[serde(default)]
    pub(super) assumed_watts: bool,
    #[serde(default)]
    pub(super) nodes: Vec<Nodes>,
    #[serde(default)]
    pub(super) partitions: Vec<Partition>,
    #[serde(default)]
    pub(super) power: Power,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nodes {
    pub(super) names: Spanned<String>,
    pub(super) resources: Spanned<BTreeMap<String, Spanned<Value>>>,
    pub(super) watts: Option<Spanned<Watts>>,
    #[serde(default)]
    pub(super) draw: Draw,
    pub(super) boot: Option<Span>,
    pub(super) price_per_hour: Option<Amount>,
    /// Checked here, though no replay reads them.
    #[serde(default, rename = "labels")]
    _labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watts {
    pub(super) busy: Option<Amount>,
    pub(super) idle: Option<Amount>,
    pub(super) off: Option<Amount>,
    pub(super) per_gpu: Option<Amount>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Draw {
    #[default]
    Step,
    Linear,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Partition {
    pub(super) name: Spanned<String>,
    pub(super) nodes: Spanned<String>,
    pub(super) max_time: Option<Spanned<Span>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Power {
    pub(super) idle_timeout: Option<Span>,
}

#[derive(Deserialize)]
#[serde(try_from = "i64")]
struct Version;

impl TryFrom<i64> for Version {
    type Error = String;

    fn try_from(version: i64) -> Result<Version, String> {
        match version {
            1 => Ok(Version),
            _ => Err(format!("this ebbtide reads version 1 of the cluster file, not version {version}")),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Zone(pub(super) TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Zone, String> {
        parse_zone(&name).map(Zone)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Span(pub(super) Duration);

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Span, String> {
        let text =
            value.as_str().ok_or("a duration needs quotes and a unit, like \"30s\", \"5m\" or \"7d\"")?;
        parse_duration(text).map(Span)
    }
}

/// Watts or money.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Amount(pub(super) f64);

impl TryFrom<f64> for Amount {
    type Error = String;

    fn try_from(amount: f64) -> Result<Amount, String> {
        match amount {
            0.0..=1e9 => Ok(Amount(amount)),
            _ => Err(format!("{amount} is not from 0 to 1000000000")),
        }
    }
}

/// Cores or GPUs, in thousandths.
pub(super) fn thousandths(value: &Value) -> Result<u64, String> {
    let count = value.as_float().or(value.as_integer().map(|count| count as f64));
    match count {
        Some(count @ 0.0..=1e8) => Ok((count * Resources::WHOLE as f64).round() as u64),
        _ => Err(format!("{} is not a number from 0 to 100000000", quoted(value.to_string()))),
    }
}

pub(super) fn bytes(value: &Value) -> Result<u64, String> {
    let text = value.as_str().map(str::trim).filter(|text| text.ends_with(char::is_alphabetic));
    let text = text.ok_or("memory needs quotes and a unit, like \"256GiB\"")?;
    // To Slurm, 256G is 256 GiB, and a job that logged that much must fit.
    let spelled_out =
        if text.ends_with(['b', 'B']) { text.into() } else { format!("{}iB", text.trim_end_matches('i')) };
    let size =
        spelled_out.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes < 1 << 60);
    size.ok_or_else(|| format!("{} is not an amount of memory like \"256GiB\"", quoted(text)))
}
