//! `scontrol`

mod job;
mod show;
mod update;

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Control, Filter, Nothing, SetNodes};
use ebbtide_protocol::{Client, Patience, state_dir};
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
      TimeLimit, Name, Comment, WCKey, Nice, Requeue, StartTime, Deadline, MaxDelay, ArrayTaskThrottle,
      Priority, MailType, MailUser
      and while it is pending Partition, Account, QOS, Reservation, Licenses, Dependency, NumNodes,
      NumTasks, CPUsPerTask, MinMemoryNode, MinMemoryCPU, Gres, Features, ReqNodeList, ExcNodeList
  update PartitionName=NAME State=UP|DOWN|DRAIN|INACTIVE
  create reservation [ReservationName=NAME] StartTime=TIME Duration=TIME|EndTime=TIME
      Nodes=NODES|NodeCnt=N [PartitionName=NAME] Users=NAMES|Accounts=NAMES [Flags=FLAGS]
      MAINT, IGNORE_JOBS, and one of HOURLY, DAILY, WEEKDAY, WEEKEND and WEEKLY
  update | delete ReservationName=NAME ...
  write batch_script ID [FILE|-]
  drain NODES [REASON]
  reconfigure        check the cluster file, and put it into force
  ping"
)]
pub(crate) struct Scontrol {
    /// One line for each job, node or partition
    #[arg(short, long)]
    oneliner: bool,
    /// Show all there is, as always
    #[arg(short, long, short_alias = 'a', alias = "all", action = clap::ArgAction::Count)]
    details: u8,
    /// Refuse unless this cluster is among these
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// A command, and its arguments
    #[arg(required = true)]
    command: Vec<String>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Scontrol = crate::arguments::parse_aloud(words)?;
    crate::clusters::named_by(given.clusters.as_deref()).await?;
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
        word if word.len() >= 5 && "reconfigure".starts_with(word) => {
            return update::send(Kind::Reconfigure(Nothing {})).await;
        }
        "write" => return write_script(rest).await,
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

async fn write_script(words: &[String]) -> Result<i32> {
    let (id, file) = match words {
        [what, id, file @ ..] if "batch_script".starts_with(what.as_str()) => (id, file.first()),
        _ => bail!("only write batch_script ID [FILE] is supported"),
    };
    let target = values::targets(id).map_err(anyhow::Error::msg)?.0[0];
    let reply = Client::from_environment()?
        .call(Kind::Script(target), Patience::Brief)
        .await;
    let script = reply.context("job script retrieval failed")?.text;
    ensure!(
        !script.is_empty(),
        "job script retrieval failed: job {id} has no script"
    );
    let path = file.cloned().unwrap_or(format!("slurm-{}.sh", target.job));
    if path == "-" {
        return Ok(std::io::stdout().write_all(&script).map(|()| 0)?);
    }
    let file = state_dir::private()
        .write(true)
        .create(true)
        .truncate(true)
        .open(&path);
    file.and_then(|mut own| own.write_all(&script))
        .with_context(|| format!("cannot write {path}"))?;
    printing::print(&format!(
        "batch script for job {} written to {path}\n",
        target.job
    ))
    .map(|()| 0)
}

fn value_of<'a>(key: &str, word: &'a str) -> Option<&'a str> {
    word.split_once('=')
        .filter(|(own, _)| own.eq_ignore_ascii_case(key))
        .map(|(_, value)| value)
}
