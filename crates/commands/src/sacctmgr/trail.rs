//! `sacctmgr list event` and `transaction`

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail};
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{TrailEntry, TrailQuery};
use ebbtide_protocol::{Client, Patience};

use super::phrase::{Entity, Phrase, among};
use crate::printing::time;
use crate::table::{self, Layout};
use crate::{sinfo, values};

const EVENT_COLUMNS: &str =
    "Cluster:10 NodeName:-15 TimeStart:19 TimeEnd:19 State:6 Reason:30 User:10 Duration:13 Event:7";
const OF_EVENT: &str = "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User";
const TRANSACTION_COLUMNS: &str = "Time:19 Action:20 Actor:10 Where:20 Info:20 Cluster:10";
const OF_TRANSACTION: &str = "Time,Action,Actor,Where,Info";
const DAY: i64 = 86_400_000;

/// Each with its end, which is 0 for a transaction and while a node's state lasts.
type Records = Vec<(TrailEntry, i64)>;

pub(super) async fn list(layout: &Layout, mut phrase: Phrase, cluster: &str) -> Result<String> {
    let format = phrase.take(&["format"]).join(",");
    let mut time_of = |key| {
        let given = phrase.take(&[key]).pop();
        given
            .map(|own| values::past_time(&own))
            .transpose()
            .map_err(Error::msg)
    };
    let (start, end) = (time_of("starttime")?, time_of("endtime")?);
    let (catalogue, usual, records) = match phrase.entity {
        Entity::Event => (EVENT_COLUMNS, OF_EVENT, events(phrase, start).await?),
        _ => (
            TRANSACTION_COLUMNS,
            OF_TRANSACTION,
            transactions(phrase, start).await?,
        ),
    };
    let columns = table::columns(if format.is_empty() { usual } else { &format }, |name| {
        let name = match name {
            "start" => "timestart",
            "end" => "timeend",
            "timestamp" => "time",
            other => other,
        };
        let column = table::first_named(table::catalogue(catalogue), name);
        Ok(vec![
            column.with_context(|| format!("Unknown field '{name}'"))?,
        ])
    })?;
    let mut text = layout.header(&columns);
    for (own, ended) in records
        .iter()
        .filter(|(own, _)| end.is_none_or(|end| own.time <= end))
    {
        layout.write(&mut text, &columns, |(name, _)| match name {
            "Cluster" => cluster.into(),
            "Time" | "TimeStart" => time(own.time, ""),
            "TimeEnd" => time(*ended, "Unknown"),
            "Duration" => {
                let until = if *ended == 0 {
                    ebbtide_host::now()
                } else {
                    *ended
                };
                ebbtide_formats::spell_clock(until - own.time)
            }
            "Action" | "State" => own.action.clone(),
            "Actor" | "User" => own.actor.clone(),
            "Where" | "NodeName" => own.subject.clone(),
            "Info" | "Reason" => own.info.clone(),
            _ => "Node".into(),
        });
    }
    Ok(text)
}

async fn transactions(mut phrase: Phrase, start: Option<i64>) -> Result<Records> {
    let actors = phrase.take(&["actor"]);
    let actions = phrase.take(&["action"]);
    let subjects = [
        ("user", phrase.take(&["users"])),
        ("acct", phrase.take(&["accounts"])),
    ];
    phrase.ensure_no_conditions()?;
    let mut entries = ask(false, start.unwrap_or(0)).await?;
    entries.retain(|own| {
        let names = |(key, wanted): &(&str, Vec<String>)| {
            let mut pairs = own
                .subject
                .split(' ')
                .filter_map(|pair| pair.split_once('='));
            wanted.is_empty() || pairs.any(|(own, name)| own == *key && among(wanted, &name.into()))
        };
        among(&actors, &own.actor) && has_any(&own.action, &actions) && subjects.iter().all(names)
    });
    Ok(entries.into_iter().map(|own| (own, 0)).collect())
}

async fn events(mut phrase: Phrase, start: Option<i64>) -> Result<Records> {
    let is_for_all_time = match &phrase.take(&[""])[..] {
        [] => false,
        [word] if word.eq_ignore_ascii_case("all_time") => true,
        [word, ..] => bail!("Unknown condition: {word}"),
    };
    let list = phrase.take(&["nodes"]).join(",");
    let nodes = values::node_names(Some(&*list).filter(|own| !own.is_empty()))?.unwrap_or_default();
    let [states, users, reasons, kinds] =
        ["states", "user", "reason", "event"].map(|key| phrase.take(&[key]));
    phrase.ensure_no_conditions()?;
    let start = match start {
        None if !is_for_all_time && states.is_empty() => {
            values::past_time("today").map_err(Error::msg)? - DAY
        }
        given => given.unwrap_or(0),
    };
    let mut periods = periods(ask(true, 0).await?).await?;
    periods.retain(|(own, ended)| {
        (*ended == 0 || *ended >= start)
            && among(&nodes, &own.subject)
            && among(&users, &own.actor)
            && has_any(&own.action, &states)
            && has_any(&own.info, &reasons)
            && has_any("node", &kinds)
    });
    Ok(periods)
}

/// The times in which nodes were out of service, in the order of their beginnings.
async fn periods(changes: Vec<TrailEntry>) -> Result<Records> {
    let mut periods = Records::new();
    let mut open = BTreeMap::<String, usize>::new();
    for change in changes {
        if let Some(position) = open.remove(&change.subject) {
            periods[position].1 = change.time;
        }
        if change.action != "UP" {
            open.insert(change.subject.clone(), periods.len());
            periods.push((change, 0));
        }
    }
    // The beginning of one that lasts may be older than the trail.
    let view = sinfo::view().await?;
    for node in view
        .nodes
        .iter()
        .map(|own| own.record())
        .filter(|own| !open.contains_key(&own.name))
    {
        let state = match node.service() {
            Service::Up => continue,
            Service::Drain => "DRAIN",
            Service::Down => "DOWN",
            Service::Lost => "DOWN*",
        };
        let entry = TrailEntry {
            time: node.reason_at,
            actor: node.reason_by.clone(),
            action: state.into(),
            subject: node.name.clone(),
            info: node.reason.clone(),
        };
        periods.push((entry, 0));
    }
    periods.sort_by_key(|(own, _)| own.time);
    Ok(periods)
}

async fn ask(is_of_nodes: bool, since: i64) -> Result<Vec<TrailEntry>> {
    let client = Client::from_environment()?;
    let mut entries = Vec::new();
    let mut after = String::new();
    loop {
        let query = TrailQuery {
            is_of_nodes,
            since,
            after,
        };
        let page = client.call(Kind::Trail(query), Patience::Brief).await?;
        entries.extend(page.trail);
        after = page.trail_next;
        if after.is_empty() {
            return Ok(entries);
        }
    }
}

/// In either case. Every text passes if there are no `parts`.
fn has_any(text: &str, parts: &[String]) -> bool {
    let text = text.to_lowercase();
    parts.is_empty() || parts.iter().any(|part| text.contains(&part.to_lowercase()))
}
