//! `ebbtide event`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use ebbtide_energy::Time;
use ebbtide_formats::{parse_duration, parse_kilowatts, parse_percent};
use ebbtide_protocol::messages::announcement::Target;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Announcement, GridRecord, Reply};
use ebbtide_protocol::{Client, Patience};
use ebbtide_report::EventRecord;
use jiff::tz::TimeZone;

use crate::{printing, values};

/// What to do about the grid's events.
#[derive(Subcommand)]
pub enum Command {
    /// Keep the cluster's draw down for a while, and print the event's id
    Add(Add),
    /// List the last hundred events
    List,
    /// Print an event's record: baseline, limit, measured draw, and the jobs that gave way
    Show {
        /// As `add` has printed it
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        id: u64,
        /// Print JSON in place of text
        #[arg(long)]
        json: bool,
    },
    /// Call an event off, or end it now. Its record is kept
    Cancel {
        /// As `add` has printed it
        id: u64,
    },
}

/// A new event.
#[derive(Args)]
pub struct Add {
    /// When the limit begins, like 16:00 or 2026-07-31T16:00
    #[arg(long, value_name = "TIME", default_value = "now", value_parser = values::future_time)]
    start: i64,
    /// How long it holds, like 3h
    #[arg(long = "for", value_name = "DURATION", value_parser = |text: &str| parse_duration(text).map(|own| own.milliseconds()))]
    length: i64,
    /// The most that the cluster may draw at the site's meter
    #[arg(long, value_name = "KW", required_unless_present = "cut", value_parser = |text: &str| parse_kilowatts(text).map(|own| own.0))]
    limit_kw: Option<f64>,
    /// How far below the mean draw of the last hour it must stay, like 25%
    #[arg(long, value_name = "SHARE", conflicts_with = "limit_kw", value_parser = parse_percent)]
    cut: Option<f64>,
}

/// Carries the command out.
pub async fn run(command: Command) -> Result<()> {
    let client = Client::from_environment()?;
    let ask = async |request| client.call(request, Patience::Brief).await;
    let text = match command {
        Command::Add(Add {
            start,
            length,
            limit_kw,
            cut,
        }) => {
            let announcement = Announcement {
                nonce: ebbtide_host::nonce(),
                start,
                end: start.max(ebbtide_host::now()).saturating_add(length),
                target: limit_kw.map(Target::Limit).or(cut.map(Target::Cut)),
                origin: String::new(),
            };
            format!(
                "{}\n",
                only(ask(Kind::Announce(announcement)).await?)?.record.id
            )
        }
        Command::List => {
            EventRecord::listing(&records(ask(Kind::Events(0)).await?), &TimeZone::system())
        }
        Command::Show { id, json } => match only(ask(Kind::Events(id)).await?)? {
            record if json => format!("{:#}\n", record.json()),
            record => record.text(&TimeZone::system()),
        },
        Command::Cancel { id } => return ask(Kind::CancelEvent(id)).await.map(drop),
    };
    printing::print(&text)
}

/// Those of a reply.
pub fn records(reply: Reply) -> Vec<EventRecord> {
    let as_of = Time::from_milliseconds(reply.events_as_of);
    let record = |own: GridRecord| EventRecord {
        record: own.into(),
        as_of,
    };
    reply.events.into_iter().map(record).collect()
}

fn only(reply: Reply) -> Result<EventRecord> {
    records(reply).pop().context("there is no such event")
}
