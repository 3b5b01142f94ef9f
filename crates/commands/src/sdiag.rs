//! `sdiag`

use std::ffi::OsString;
use std::fmt::Write;

use anyhow::Result;
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Nothing, Timing};
use ebbtide_protocol::{Client, Patience};
use itertools::Itertools;

use crate::printing::{self, harmless};

/// Show how long the controller's passes, commits and requests take
#[derive(Parser)]
#[command(name = "sdiag")]
pub(crate) struct Sdiag {
    /// Show all there is, as always
    #[arg(short, long)]
    all: bool,
    /// Begin to count afresh. It needs an administrator
    #[arg(short, long)]
    reset: bool,
    /// Sort requests by their total time, and not by their number
    #[arg(short = 't', long)]
    sort_by_time: bool,
    /// Sort them by their mean time
    #[arg(short = 'T', long)]
    sort_by_time2: bool,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sdiag = crate::arguments::parse(words)?;
    let client = Client::from_environment()?;
    let reply = client
        .call(Kind::Statistics(given.reset), Patience::Brief)
        .await?;
    if given.reset {
        return printing::print("Reset scheduling statistics\n").map(|()| 0);
    }
    let own = reply.statistics.unwrap_or_default();
    let reply = client
        .call(Kind::Overview(Nothing {}), Patience::Brief)
        .await?;
    let overview = reply.overview();
    let stamp = |time: i64| format!("{} ({})", printing::time(time, ""), time / 1000);
    let rule = "*".repeat(55);
    let mut text = format!(
        "{rule}\nsdiag output at {}\nData since      {}\n{rule}\n",
        stamp(own.now),
        stamp(own.since)
    );
    for (name, count) in [
        ("submitted", own.submitted),
        ("started", own.started),
        ("completed", own.completed),
        ("canceled", own.cancelled),
        ("failed", own.failed),
        ("pending", overview.pending + overview.held),
        ("running", overview.running),
    ] {
        writeln!(text, "{:<15} {count}", format!("Jobs {name}:"))?;
    }
    let minutes = ((own.now - own.since) as u64 / 60_000).max(1);
    for (title, timing) in [("Main schedule", own.passes), ("Commit", own.commits)] {
        let timing = timing.unwrap_or_default();
        writeln!(text, "\n{title} statistics (microseconds):")?;
        writeln!(text, "\tLast cycle:   {}", timing.last)?;
        writeln!(text, "\tMax cycle:    {}", timing.longest)?;
        writeln!(text, "\tTotal cycles: {}", timing.count)?;
        writeln!(text, "\tMean cycle:   {}", mean(&timing))?;
        writeln!(text, "\tCycles per minute: {}", timing.count / minutes)?;
    }
    let by_user = own.callers.iter().map(|(uid, &timing)| {
        let name = own.users.get(uid).map_or("", String::as_str);
        (format!("{:<16}({uid:>8})", harmless(name)), timing)
    });
    let key = |timing: &Timing| match (given.sort_by_time, given.sort_by_time2) {
        (_, true) => mean(timing),
        (true, _) => timing.total,
        _ => timing.count,
    };
    let by_kind = own.requests.clone().into_iter().collect_vec();
    for (title, mut rows) in [("message type", by_kind), ("user", by_user.collect())] {
        rows.sort_by_key(|(_, timing)| std::cmp::Reverse(key(timing)));
        writeln!(text, "\nRemote Procedure Call statistics by {title}")?;
        for (name, timing) in rows {
            let Timing { count, total, .. } = timing;
            let mean = mean(&timing);
            writeln!(
                text,
                "\t{name:<26} count:{count:<6} ave_time:{mean:<6} total_time:{total}"
            )?;
        }
    }
    printing::print(&text).map(|()| 0)
}

fn mean(timing: &Timing) -> u64 {
    timing.total / timing.count.max(1)
}
