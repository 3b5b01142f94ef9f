//! `scontrol`

mod show;

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::Parser;
use ebbtide_cluster::protocol::control::Action;
use ebbtide_cluster::protocol::node_record::Service;
use ebbtide_cluster::protocol::request::Kind;
use ebbtide_cluster::protocol::{Control, Filter, SetNodes};
use ebbtide_cluster::{Client, Patience};

use crate::{printing, scancel, sinfo, values};

/// Show and change jobs and nodes
#[derive(Parser)]
#[command(
    name = "scontrol",
    after_help = "Commands:
  show job|node|partition [NAMES]
  show config | hostnames [LIST] | hostlist NAMES
  hold | uhold | release | requeue | requeuehold | suspend | resume IDS
  update NodeName=NODES State=DRAIN|DOWN|RESUME [Reason=TEXT]
  drain NODES [REASON]
  ping"
)]
struct Scontrol {
    /// One line for each job, node or partition
    #[arg(short, long)]
    oneliner: bool,
    /// A command, and its arguments
    #[arg(required = true)]
    command: Vec<String>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Scontrol = crate::arguments::parse(words)?;
    let rest = &given.command[1..];
    let action = match given.command[0].to_lowercase().as_str() {
        "show" => return printing::print(&show::show(rest, given.oneliner).await?).map(|()| 0),
        "ping" => {
            return printing::print(&format!("The controller of {} is UP\n", sinfo::view().await?.name))
                .map(|()| 0);
        }
        "update" => return set_nodes(update(rest)?).await,
        "drain" => {
            let (nodes, reason) = rest.split_first().context("drain needs a list of nodes")?;
            return set_nodes(SetNodes {
                nodes: nodes.clone(),
                service: Service::Drain.into(),
                reason: printing::or(&reason.join(" "), "drained"),
            })
            .await;
        }
        "hold" => Action::Hold,
        "uhold" => Action::UserHold,
        "release" => Action::Release,
        "requeue" => Action::Requeue,
        "requeuehold" => Action::RequeueHold,
        "suspend" => Action::Suspend,
        "resume" => Action::Resume,
        other => bail!("the command {other} is not supported; --help lists those that are"),
    };
    let ids: Vec<&str> = rest.iter().map(|word| value_of("jobid", word).unwrap_or(word)).collect();
    let filter = Filter {
        targets: values::targets(&ids.join(",")).map_err(anyhow::Error::msg)?.0,
        ..Filter::default()
    };
    scancel::control(
        "scontrol",
        Control { action: action.into(), filter: Some(filter), ..Control::default() },
    )
    .await
}

fn value_of<'a>(key: &str, word: &'a str) -> Option<&'a str> {
    word.split_once('=').filter(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

fn update(settings: &[String]) -> Result<SetNodes> {
    const KEYS: [&str; 4] = ["nodename", "node", "state", "reason"];
    if let Some(other) =
        settings.iter().find(|setting| KEYS.iter().all(|key| value_of(key, setting).is_none()))
    {
        bail!(
            "updating {} is not supported; only a node's State and Reason can be changed",
            other.split('=').next().unwrap_or(other)
        );
    }
    let [long, short, state, reason] =
        KEYS.map(|key| settings.iter().rev().find_map(|setting| value_of(key, setting)));
    let (nodes, state) = long.or(short).zip(state).context("update needs NodeName= and State=")?;
    let service = match state.to_lowercase().as_str() {
        "drain" => Service::Drain,
        "down" => Service::Down,
        "resume" | "undrain" | "idle" => Service::Up,
        _ => bail!("the node state {state} is not supported; there are DRAIN, DOWN and RESUME"),
    };
    let reason = if service == Service::Up { Some("") } else { reason.filter(|reason| !reason.is_empty()) };
    let reason = reason.context("You must specify a reason when DOWNING or DRAINING a node")?;
    Ok(SetNodes { nodes: nodes.into(), service: service.into(), reason: reason.into() })
}

async fn set_nodes(request: SetNodes) -> Result<i32> {
    Client::from_environment()?.call(Kind::SetNodes(request), Patience::Brief).await.map(|_| 0)
}
