//! `scrontab`

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, Nothing, Schedule, SetCrontab, State, Submit};
use ebbtide_protocol::{Client, Patience};
use nix::unistd::{User, getuid};

use crate::listing::each_job;
use crate::{arguments, printing, sbatch, tell, values};

const TEMPLATE: &str = "\
# Each entry has five times and a command. #SCRON lines above it take the options of sbatch.
#
# #SCRON --time=10 --output=nightly.log
# minute hour day month weekday command
# 30 2 * * mon-fri ./nightly.sh
";

/// Run jobs at recurring times, as crontab does. Without arguments, edit your table
#[derive(Parser)]
#[command(name = "scrontab")]
pub(crate) struct Scrontab {
    /// Edit it with $VISUAL or $EDITOR
    #[arg(short, group = "action")]
    edit: bool,
    /// Print it
    #[arg(short, group = "action")]
    list: bool,
    /// Remove it. A job that is running ends that run
    #[arg(short, group = "action")]
    remove: bool,
    /// Replace it with this file, or with standard input for -
    #[arg(group = "action")]
    file: Option<PathBuf>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Scrontab = arguments::parse(words)?;
    let client = Client::from_environment()?;
    let stored = client
        .call(Kind::Crontab(Nothing {}), Patience::Brief)
        .await?
        .text;
    let stored = String::from_utf8(stored)?;
    match given.file {
        _ if given.list => return list(&stored).await,
        _ if given.remove => install(&client, "", "").await?,
        Some(path) if path.as_os_str() == "-" => {
            install(
                &client,
                &values::text_of(io::stdin(), "standard input")?,
                "standard input",
            )
            .await?
        }
        Some(path) => {
            install(
                &client,
                &values::small_file(&path)?,
                &path.display().to_string(),
            )
            .await?
        }
        None => edit(&client, &stored).await?,
    }
    Ok(0)
}

async fn list(stored: &str) -> Result<i32> {
    let user = ebbtide_host::user_name(getuid().as_raw());
    ensure!(!stored.is_empty(), "no crontab for {user}");
    let filter = Filter {
        users: vec![user],
        states: State::LIVE.map(i32::from).into(),
        ..Filter::default()
    };
    let mut live = 0;
    each_job(Kind::Queue, filter, false, |job| {
        live += usize::from(job.spec.schedule.is_some());
        Ok(())
    })
    .await?;
    if live
        < stored
            .lines()
            .filter(|line| matches!(Line::of(line), Ok(Line::Entry(..))))
            .count()
    {
        tell(
            "scrontab",
            "warning: an entry has been cancelled, and runs again only when the table is next saved",
        );
    }
    printing::print(stored).map(|()| 0)
}

/// A table that is refused is kept, so that no edit is lost.
async fn edit(client: &Client, stored: &str) -> Result<()> {
    let draft = tempfile::Builder::new().prefix("scrontab.").tempfile()?;
    std::fs::write(&draft, printing::or(stored, TEMPLATE))?;
    let status = tokio::process::Command::new("sh")
        .args(["-c", r#"exec ${VISUAL:-${EDITOR:-vi}} "$0""#])
        .arg(draft.path())
        .status();
    ensure!(
        status.await?.success(),
        "the editor has failed, so the table stays as it was"
    );
    let installed =
        async { install(client, &values::small_file(draft.path())?, "the table").await };
    if let Err(error) = installed.await {
        let (_, kept) = draft.keep()?;
        bail!(
            "{error:#}\nThe table stays as it was. Your edit is in {}",
            kept.display()
        );
    }
    Ok(())
}

enum Line<'a> {
    Nothing,
    Options(&'a str),
    Variable(&'a str, &'a str),
    /// Its times and its command.
    Entry(String, &'a str),
}

impl Line<'_> {
    fn of(line: &str) -> Result<Line<'_>> {
        let line = line.trim();
        let is_a_name = |name: &str| {
            name.trim()
                .chars()
                .all(|own| own.is_ascii_alphanumeric() || own == '_')
        };
        if let Some(options) = line.strip_prefix("#SCRON") {
            return Ok(Line::Options(options));
        } else if line.is_empty() || line.starts_with('#') {
            return Ok(Line::Nothing);
        } else if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_a_name(name))
        {
            return Ok(Line::Variable(
                name.trim(),
                value.trim().trim_matches(['"', '\'']),
            ));
        }
        let mut times = Vec::new();
        let mut command = line;
        for _ in 0..if line.starts_with('@') { 1 } else { 5 } {
            let (field, rest) = command
                .split_once(char::is_whitespace)
                .context("an entry has five times, or a word like @daily, and a command")?;
            times.push(field);
            command = rest.trim_start();
        }
        let times = match times[0] {
            "@midnight" => "0 0 * * *".into(),
            "@elevenses" => "0 11 * * *".into(),
            "@fika" => "0 15 * * *".into(),
            "@teatime" => "0 16 * * *".into(),
            _ => times.join(" "),
        };
        Ok(Line::Entry(times, command))
    }
}

async fn install(client: &Client, text: &str, name: &str) -> Result<()> {
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    let mut options = Vec::new();
    let mut variables = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut take = || {
            match Line::of(line)? {
                Line::Nothing => {}
                Line::Options(text) => {
                    options.extend(shlex::split(text).context("a quote is left open")?)
                }
                Line::Variable(name, value) => {
                    variables.push(format!("{name}={value}").into_bytes())
                }
                Line::Entry(times, command) => {
                    let mut entry = job(times, command, std::mem::take(&mut options))?;
                    entry
                        .payload
                        .get_or_insert_default()
                        .environment
                        .clone_from(&variables);
                    lines.push(number);
                    entries.push(entry);
                }
            }
            anyhow::Ok(())
        };
        take().with_context(|| format!("{name}, line {number}"))?;
    }
    let request = SetCrontab {
        text: text.into(),
        entries,
        lines,
    };
    client
        .call(Kind::SetCrontab(request), Patience::Brief)
        .await
        .map(drop)
        .context(name.to_string())
}

/// It begins in its owner's home, with a login's variables.
fn job(times: String, command: &str, options: Vec<String>) -> Result<Submit> {
    let home = User::from_uid(getuid())?
        .context("you have no home directory")?
        .dir;
    let name = command.split_whitespace().next().unwrap_or_default();
    let usual = [
        format!("--chdir={}", home.display()),
        format!("--job-name={name}"),
        "--get-user-env".into(),
    ];
    let options: Vec<OsString> = usual
        .into_iter()
        .chain(options)
        .map(OsString::from)
        .collect();
    let mut job = sbatch::batch_job(format!("#!/bin/sh\n{command}\n").as_bytes(), &options)?;
    let spec = job.spec.get_or_insert_default();
    spec.command = command.into();
    spec.schedule = Some(Schedule {
        times,
        zone: printing::zone_name(),
    });
    Ok(job)
}
