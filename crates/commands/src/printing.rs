//! Times, amounts and text, as Slurm prints them.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::LazyLock;

use anyhow::{Context, Result};

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::arguments;

pub(crate) use ebbtide_formats::spell_clock as clock;

/// A reader such as `head` may stop early.
pub(crate) fn print(text: &str) -> Result<()> {
    match io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print the result")
        }
        _ => Ok(()),
    }
}

/// Standard output for a listing of any length.
#[derive(Default)]
pub(crate) struct Printer {
    pub(crate) text: String,
}

impl Printer {
    /// Prints what has gathered, if that is worth a write.
    pub(crate) fn spill(&mut self) -> Result<()> {
        if self.text.len() < 1 << 16 {
            return Ok(());
        }
        match io::stdout().write_all(std::mem::take(&mut self.text).as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Err(arguments::Exit::ReaderGone.into())
            }
            outcome => outcome.context("cannot print the result"),
        }
    }

    /// Returns the command's status.
    pub(crate) fn finish(self) -> Result<i32> {
        print(&self.text).map(|()| 0)
    }
}

/// Shows a listing once or, for `--iterate`, every so many seconds. `cluster` is for its heading.
pub(crate) async fn repeat(
    seconds: Option<u32>,
    cluster: Option<String>,
    show: impl AsyncFn() -> Result<i32>,
) -> Result<i32> {
    let heading = cluster
        .map(|name| format!("CLUSTER: {name}\n"))
        .unwrap_or_default();
    let Some(seconds) = seconds else {
        print(&heading)?;
        return show().await;
    };
    loop {
        // Unlike `print`, this fails when the reader has gone.
        io::stdout().write_all((date_line() + &heading).as_bytes())?;
        show().await?;
        print("\n")?;
        tokio::time::sleep(std::time::Duration::from_secs(seconds.into())).await;
    }
}

/// One user's text must not start a line, or steer another's terminal.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) {
        text.replace(char::is_control, "?").into()
    } else {
        text.into()
    }
}

pub(crate) fn or(text: &str, missing: &str) -> String {
    if text.is_empty() { missing } else { text }.into()
}

/// In the local zone, or as `SLURM_TIME_FORMAT` says.
pub(crate) fn time(milliseconds: i64, missing: &str) -> String {
    static STYLE: LazyLock<(TimeZone, String)> = LazyLock::new(|| {
        let format = std::env::var("SLURM_TIME_FORMAT")
            .ok()
            .filter(|format| format.contains('%'));
        (TimeZone::system(), format.unwrap_or("%FT%T".into()))
    });
    let time = if milliseconds == 0 {
        None
    } else {
        Timestamp::from_millisecond(milliseconds).ok()
    };
    time.map_or(missing.into(), |time| {
        time.to_zoned_datetime(STYLE.0.clone())
            .strftime(&STYLE.1)
            .to_string()
    })
}

/// That of the zone in which times are printed.
pub(crate) fn zone_name() -> String {
    TimeZone::system().iana_name().unwrap_or("UTC").into()
}

/// The line above a long listing.
pub(crate) fn date_line() -> String {
    jiff::ZonedDateTime::now()
        .strftime("%a %b %d %T %Y\n")
        .to_string()
}

/// Like `5:00`, `1:05:00` or `1-02:00:00`.
pub(crate) fn short_clock(milliseconds: i64) -> String {
    let whole = clock(milliseconds);
    let short = whole.strip_prefix("00:").unwrap_or(&whole);
    short.strip_prefix('0').unwrap_or(short).into()
}

/// Rounded up.
pub(crate) fn minutes(milliseconds: i64) -> i64 {
    (milliseconds + 59_999) / 60_000
}

/// Like `100M` or `2G`.
pub(crate) fn memory(bytes: u64) -> String {
    Units::default().show(bytes)
}

/// The unit of memory, or else the largest that gives a whole number.
#[derive(Clone, Copy, Default)]
pub(crate) struct Units(pub(crate) Option<char>);

impl Units {
    pub(crate) fn or(self, usual: char) -> Units {
        Units(self.0.or(Some(usual)))
    }

    pub(crate) fn show(self, bytes: u64) -> String {
        let all = [(50, 'P'), (40, 'T'), (30, 'G'), (20, 'M'), (10, 'K')];
        let fits = |&(shift, unit): &(u32, char)| {
            self.0.map_or(
                shift >= 20 && bytes > 0 && bytes.is_multiple_of(1 << shift),
                |own| own == unit,
            )
        };
        match all.into_iter().find(fits).unwrap_or((20, 'M')) {
            (shift, unit) if bytes.is_multiple_of(1 << shift) => {
                format!("{}{unit}", bytes >> shift)
            }
            (shift, unit) => format!("{:.2}{unit}", bytes as f64 / (1_u64 << shift) as f64),
        }
    }
}

/// Slurm's list of trackable resources.
pub(crate) fn tres(entries: Vec<(String, String)>) -> String {
    entries
        .iter()
        .map(|(name, amount)| format!("{name}={amount}"))
        .join(",")
}

/// The same in the order of its accounting.
pub(crate) fn sorted_tres(entries: Vec<(String, String)>) -> String {
    entries
        .iter()
        .map(|(name, amount)| format!("{name}={amount}"))
        .sorted()
        .join(",")
}

/// Like `gpu:2` or `gpu:a100:2`.
pub(crate) fn gres(model: &str, count: impl std::fmt::Display) -> String {
    if model.is_empty() {
        format!("gpu:{count}")
    } else {
        format!("gpu:{model}:{count}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_clock_drops_what_is_zero_in_front() {
        assert_eq!(
            [0, 20, 1800, 3600, 93_600].map(|seconds| short_clock(seconds * 1000)),
            ["0:00", "0:20", "30:00", "1:00:00", "1-02:00:00"]
        );
    }
}
