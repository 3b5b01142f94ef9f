//! Single values of the cluster file and of snapshots. Each checks itself as it is read, so that
//! the parser can say where a fault is.

use bytesize::ByteSize;
use ebbtide_core::Resources;
use ebbtide_energy::Duration;
use serde::Deserialize;
use toml::Value;

use crate::error::quoted;
use crate::parse_duration;

#[derive(Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct Version;

impl TryFrom<i64> for Version {
    type Error = String;

    fn try_from(version: i64) -> Result<Version, String> {
        match version {
            1 => Ok(Version),
            _ => Err(format!(
                "this ebbtide reads version 1 of this format, not version {version}"
            )),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Span(pub(crate) Duration);

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Span, String> {
        let text = value
            .as_str()
            .ok_or("a duration needs quotes and a unit, like \"30s\", \"5m\" or \"7d\"")?;
        parse_duration(text).map(Span)
    }
}

/// Watts or money.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Amount(pub(crate) f64);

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
pub(crate) fn thousandths(value: &Value) -> Result<u64, String> {
    match number(value) {
        Some(count) if count > 0.0 && count < 0.0005 => {
            Err(format!("{count} is less than a thousandth"))
        }
        Some(count @ 0.0..=1e8) => Ok((count * Resources::WHOLE as f64).round() as u64),
        _ => Err(format!(
            "{} is not a number from 0 to 100000000",
            quoted(value.to_string())
        )),
    }
}

pub(crate) fn bytes(value: &Value) -> Result<u64, String> {
    let text = value
        .as_str()
        .map(str::trim)
        .filter(|text| text.ends_with(char::is_alphabetic));
    let text = text.ok_or("memory needs quotes and a unit, like \"256GiB\"")?;
    // To Slurm, 256G is 256 GiB, and a job that logged that much must fit.
    let spelled_out = if text.ends_with(['b', 'B']) {
        text.into()
    } else {
        format!("{}iB", text.trim_end_matches('i'))
    };
    let size = spelled_out
        .parse::<ByteSize>()
        .ok()
        .map(|size| size.as_u64())
        .filter(|&bytes| bytes < 1 << 60);
    size.ok_or_else(|| {
        format!(
            "{} is not an amount of memory like \"256GiB\"",
            quoted(text)
        )
    })
}

/// A duration, or `"never"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Patience(pub(crate) Duration);

impl TryFrom<Value> for Patience {
    type Error = String;

    fn try_from(value: Value) -> Result<Patience, String> {
        match value.as_str() {
            Some("never") => Ok(Patience(Duration::FOREVER)),
            _ => Span::try_from(value).map(|span| Patience(span.0)),
        }
    }
}

/// Memory as a snapshot gives it, in bytes.
pub(crate) fn mebibytes(value: &Value) -> Result<u64, String> {
    match number(value) {
        Some(mib @ 0.0..=1e12) => Ok((mib * f64::from(1 << 20)).round() as u64),
        _ => Err(format!(
            "{} is not a number of MiB from 0 to 1000000000000",
            quoted(value.to_string())
        )),
    }
}

pub(crate) fn number(value: &Value) -> Option<f64> {
    value
        .as_float()
        .or(value.as_integer().map(|number| number as f64))
}
