//! Runs Slurm's own commands, and splits what they print into fields.

use std::fmt;

use anyhow::{Context, Result, bail};
use ebbtide_energy::Time;
use ebbtide_host::tether;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use nix::unistd::User;

/// Slurm's commands give up by themselves within a minute, unless a daemon hangs.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

/// A command ran and failed. It may well work later.
#[derive(Debug)]
pub(crate) struct Failure(String);

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

/// Every time that goes in or comes out is in UTC, so that none is ambiguous when the clocks go
/// back.
pub(crate) async fn run(program: &str, arguments: &[impl AsRef<str>]) -> Result<String> {
    run_as(None, program, arguments).await
}

/// The same as another user, which needs root.
pub(crate) async fn run_as(
    user: Option<&User>,
    program: &str,
    arguments: &[impl AsRef<str>],
) -> Result<String> {
    let mut command = tether::command(program);
    if let Some(user) = user {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    // In a federation they would show the other clusters too.
    if ["sacct", "scontrol", "sinfo", "squeue"].contains(&program) {
        command.arg("--local");
    }
    command.args(arguments.iter().map(AsRef::as_ref));
    // These set default filters, formats and clusters.
    let prefixes = [
        "SQUEUE_",
        "SINFO_",
        "SACCT_",
        "SCANCEL_",
        "SCONTROL_",
        "SLURM_CLUSTERS",
    ];
    for (name, _) in std::env::vars_os() {
        if prefixes
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
        .env("TZ", "UTC")
        .env("SLURM_TIME_FORMAT", "standard");
    let Ok(output) = tokio::time::timeout(TIMEOUT, tether::output(command)).await else {
        bail!(Failure(format!(
            "{program} gave no answer within {} s",
            TIMEOUT.as_secs()
        )));
    };
    let output = output.with_context(|| format!("cannot run Slurm's {program}"))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        bail!(Failure(format!(
            "{program}: {}",
            message.trim().lines().last().unwrap_or("it failed")
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// The rows of `squeue`, `sinfo` or `sacct`. A comment may hold any text, line breaks included, so
/// each field ends in a mark that no user can guess.
pub(crate) async fn table<const N: usize>(
    program: &str,
    arguments: &[&str],
    fields: [&str; N],
) -> Result<Vec<[String; N]>> {
    let mark = format!("|{:08x}|", ebbtide_host::nonce() as u32);
    let layout = match program {
        "sacct" => {
            vec![
                "--parsable".into(),
                format!("--delimiter={mark}"),
                format!("--format={}", fields.join(",")),
            ]
        }
        _ => vec![format!(
            "--Format={}",
            fields.map(|field| format!("{field}:0{mark}")).join(",")
        )],
    };
    let words = arguments
        .iter()
        .copied()
        .chain(["--noheader"])
        .chain(layout.iter().map(String::as_str));
    let text = run(program, &words.collect::<Vec<_>>()).await?;
    rows(&text, &mark)
        .ok_or_else(|| Failure(format!("{program} printed a row without its {N} fields")).into())
}

fn rows<const N: usize>(text: &str, mark: &str) -> Option<Vec<[String; N]>> {
    let mut fields: Vec<&str> = text.split(mark).collect();
    let rest = fields.pop()?;
    let (rows, surplus) = fields.as_chunks::<N>();
    let own = |row: &[&str; N]| {
        std::array::from_fn(|at| if at == 0 { row[0].trim() } else { row[at] }.into())
    };
    (rest.trim().is_empty() && surplus.is_empty()).then(|| rows.iter().map(own).collect())
}

/// `None` for words like `N/A` and `Unknown`.
pub(crate) fn time(text: &str) -> Option<Time> {
    Some(
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()?
            .into(),
    )
}

/// As the commands take it.
pub(crate) fn spelled(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// The GPUs in a list like `gpu:a100:2(IDX:0,3),nic:1` or `gres/gpu`.
pub(crate) fn gpus(list: &str) -> u64 {
    let without_brackets: String = list.split(['(', ')']).step_by(2).collect();
    let count = |entry: &str| {
        let name = entry
            .strip_prefix("gres:")
            .or(entry.strip_prefix("gres/"))
            .unwrap_or(entry);
        let mut parts = name.split([':', '=']);
        (parts.next() == Some("gpu")).then(|| {
            parts
                .next_back()
                .and_then(|last| last.parse::<u16>().ok())
                .unwrap_or(1)
        })
    };
    without_brackets
        .split(',')
        .filter_map(count)
        .map(u64::from)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_keeps_its_line_breaks_and_a_cut_row_is_refused() {
        let expected = [["1", " a\nb|"], ["2", ""]].map(|row| row.map(String::from));
        assert_eq!(rows::<2>("1# a\nb|#\n2##\n", "#").unwrap(), expected);
        assert_eq!(rows::<2>("", "#"), Some(Vec::new()));
        assert_eq!(
            [rows::<2>("1#a#\n2#", "#"), rows::<2>("1#a#\n2", "#")],
            [None, None]
        );
    }

    #[test]
    fn gpus_are_counted_in_every_spelling() {
        let lists = [
            "gpu:a100:2(IDX:0,3),gpu:t4:1(IDX:N/A)",
            "gres:gpu:4",
            "gres/gpu:h100",
            "nic:2",
            "(null)",
        ];
        assert_eq!(lists.map(gpus), [3, 4, 1, 0, 0]);
    }
}
