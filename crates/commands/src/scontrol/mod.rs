//! `scontrol`

mod job;
mod show;
mod update;

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::Parser;
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Control, Filter, SetNodes};
use nix::sys::signal::{SigSet, Signal};

use crate::{printing, scancel, sinfo, values};
use update::Settings;

/// Show and change jobs and nodes
#[derive(Parser)]
#[command(
    name = "scontrol",
    after_help = "Commands:
  show job|node|partition|reservation|licenses [NAMES]
  show config | hostnames [LIST] | hostlist NAMES
  hold | uhold | release | requeue | requeuehold | suspend | resume IDS
  update NodeName=NODES State=DRAIN|DOWN|RESUME [Reason=TEXT]
  update JobId=IDS KEY=VALUE...
      TimeLimit, Name, Comment, WCKey, Nice, Requeue, StartTime, Deadline, MaxDelay, ArrayTaskThrottle
      and while it is pending Partition, Account, QOS, Reservation, Licenses, Dependency, NumNodes,
      NumTasks, CPUsPerTask, MinMemoryNode, MinMemoryCPU, Gres, Features, ReqNodeList, ExcNodeList
  update PartitionName=NAME State=UP|DOWN|DRAIN|INACTIVE
  create reservation [ReservationName=NAME] StartTime=TIME Duration=TIME|EndTime=TIME
      Nodes=NODES|NodeCnt=N [PartitionName=NAME] Users=NAMES|Accounts=NAMES [Flags=MAINT,IGNORE_JOBS]
  update | delete ReservationName=NAME ...
  drain NODES [REASON]
  ping"
)]
pub(crate) struct Scontrol {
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
            return printing::print(&format!(
                "Slurmctld(primary) at {} is UP\n",
                sinfo::view().await?.host
            ))
            .map(|()| 0);
        }
        "update" => return update::update(Settings::of(rest)).await,
        "create" => return update::create(Settings::of(rest)).await,
        "delete" => return update::delete(Settings::of(rest)).await,
        "drain" => {
            let (nodes, reason) = rest.split_first().context("drain needs a list of nodes")?;
            return update::send(Kind::SetNodes(SetNodes {
                nodes: nodes.clone(),
                service: Service::Drain.into(),
                reason: printing::or(&reason.join(" "), "drained"),
            }))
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
    // A job that requeues itself is stopped at once, and must not see this command fail for that.
    if matches!(action, Action::Requeue | Action::RequeueHold)
        && std::env::var_os("SLURM_JOB_ID").is_some()
    {
        SigSet::from(Signal::SIGTERM).thread_block()?;
    }
    let ids: Vec<&str> = rest
        .iter()
        .map(|word| value_of("jobid", word).unwrap_or(word))
        .collect();
    let filter = Filter {
        targets: values::targets(&ids.join(","))
            .map_err(anyhow::Error::msg)?
            .0,
        ..Filter::default()
    };
    scancel::send(
        "scontrol",
        Kind::Control(Control {
            action: action.into(),
            filter: Some(filter),
            ..Control::default()
        }),
    )
    .await
}

fn value_of<'a>(key: &str, word: &'a str) -> Option<&'a str> {
    word.split_once('=')
        .filter(|(own, _)| own.eq_ignore_ascii_case(key))
        .map(|(_, value)| value)
}
