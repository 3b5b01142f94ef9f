//! `ccontrol`

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ebbtide_formats::hostlist;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{ClusterView, Filter, Hardware, NodeView, PartitionView, Step};
use itertools::Itertools;

use super::{Common, cpus, in_slurms_words, info, jobs, mebibytes, setting, table, time};
use crate::jobs::Job;
use crate::listing::each_job;
use crate::printing::{self, harmless, or};
use crate::{nodes, scontrol, sinfo, values};

/// Show and change jobs, nodes and reservations
#[derive(Parser)]
#[command(
    name = "ccontrol",
    after_help = "Commands:
  show node|partition|job|step|reservation|lic [NAME]
  update nodeName=NODES state=drain|resume [reason=TEXT]
  update jobid=IDS [priority=N] [timelimit=TIME] [comment=TEXT] [mailuser=ADDRESS] [mailtype=TYPES] [deadline=TIME]
  hold IDS [timelimit=TIME]
  release IDS
  create reservation NAME startTime=TIME duration=TIME [partition=NAME] [nodes=NODES|nodeCnt=N] [account=NAMES] [user=NAMES]
  delete reservation NAME"
)]
pub(super) struct Ccontrol {
    #[command(flatten)]
    common: Common,
    /// Show all steps, as when none is named
    #[arg(long)]
    all: bool,
    /// A command, and its arguments
    #[arg(required = true)]
    command: Vec<String>,
}

/// The lines that describe one thing.
type Record = Vec<Vec<(&'static str, String)>>;

pub(super) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Ccontrol = super::parse(words)?;
    let verb = given.command[0].to_lowercase();
    let words = match (verb.as_str(), &given.command[1..]) {
        ("show", [entity, name @ ..]) if name.len() <= 1 => {
            return show(&entity.to_lowercase(), name.first(), given.common.json).await;
        }
        ("hold", [ids, period]) => {
            let period = setting(period)
                .filter(|(key, _)| key == "timelimit")
                .context("hold takes only timelimit=TIME")?;
            let seconds = values::limit(period.1).map_err(anyhow::Error::msg)? / 1000;
            vec![
                "update".into(),
                format!("JobId={ids}"),
                format!("StartTime=now+{seconds}"),
            ]
        }
        ("create" | "delete", [entity, name, rest @ ..])
            if entity.eq_ignore_ascii_case("reservation") =>
        {
            let settings = rest
                .iter()
                .filter(|word| !word.eq_ignore_ascii_case("partition=all"));
            [verb.clone(), format!("ReservationName={name}")]
                .into_iter()
                .chain(settings.cloned())
                .collect()
        }
        ("hold" | "release" | "update", [_, ..]) => given
            .command
            .iter()
            .map(|word| respelled(word))
            .collect::<Result<_>>()?,
        _ => bail!(
            "`{}` is not a command; --help lists those that there are",
            harmless(&given.command.join(" "))
        ),
    };
    scontrol::run(&in_slurms_words(words)).await
}

fn respelled(word: &str) -> Result<String> {
    Ok(match setting(word) {
        Some((key, list)) if key == "mailtype" => format!("MailType={}", super::mail_types(list)),
        Some((key, _)) if key == "accounts" || key == "deniedaccounts" => {
            bail!("a partition's accounts are allow_accounts and deny_accounts in the cluster file")
        }
        _ => word.into(),
    })
}

async fn show(entity: &str, name: Option<&String>, is_json: bool) -> Result<i32> {
    let mut records = match entity {
        "job" | "step" => job_records(name, entity == "step").await?,
        _ => cluster_records(entity, &sinfo::view().await?)?,
    };
    if !matches!(entity, "job" | "step") {
        records.retain(|record| name.is_none_or(|name| record[0][0].1 == *name));
    }
    if let Some(name) = name {
        ensure!(
            !records.is_empty(),
            "there is no {entity} {}",
            harmless(name)
        );
    }
    if is_json {
        return table::print_json(
            records
                .into_iter()
                .map(|record| record.into_iter().flatten()),
        );
    }
    let line = |settings: &Vec<(&str, String)>| {
        settings
            .iter()
            .map(|(key, value)| format!("{key}={}", harmless(value)))
            .join(" ")
    };
    let text = records
        .iter()
        .map(|record| record.iter().map(line).join("\n\t") + "\n")
        .join("");
    printing::print(&or(&text, &format!("No {entity} is available.\n"))).map(|()| 0)
}

async fn job_records(ids: Option<&String>, of_steps: bool) -> Result<Vec<Record>> {
    let targets = ids
        .map(|ids| values::targets(ids))
        .transpose()
        .map_err(anyhow::Error::msg)?;
    let filter = Filter {
        targets: targets.unwrap_or_default().0,
        steps: of_steps,
        ..Filter::default()
    };
    let mut records = Vec::new();
    each_job(Kind::Queue, filter.clone(), false, |job| {
        match of_steps {
            true => records
                .extend(jobs::steps_of(job, &filter).map(|step| record(STEP, job, Some(step)))),
            false => records.push(record(JOB, job, None)),
        }
        Ok(())
    })
    .await?;
    Ok(records)
}

/// Each key is a field of `cqueue`, or has that field's name after a colon.
const JOB: &str = "JobId JobName:Name
    User Uid Account
    JobState:State RunTime:ElapsedTime TimeLimit SubmitTime
    StartTime EndTime Partition NodeList
    CmdLine:Command Workdir
    Priority Qos NodeNum ReqCpus MemPerNode:ReqMemPerNode
    ReqNodeList:ReqNodes ExcludeNodeList:ExcludeNodes Reason
    Exclusive Comment Wckey
    SubmitNode";
const STEP: &str = "StepId StepName:Name
    Partition Account QoS:Qos
    State TimeLimit ElapsedTime
    NodeList CPUs:AllocCpus
    StartTime";

fn record(layout: &'static str, job: &Job, step: Option<&Step>) -> Record {
    let entry = |word: &'static str| {
        let (key, name) = word.split_once(':').unwrap_or((word, word));
        let (.., value) = jobs::FIELDS.iter().find(|(_, own, _)| *own == name)?;
        Some((key, value(job, step)))
    };
    layout
        .lines()
        .map(|line| line.split_whitespace().filter_map(entry).collect())
        .collect()
}

fn cluster_records(entity: &str, cluster: &ClusterView) -> Result<Vec<Record>> {
    Ok(match entity {
        "node" => (0..cluster.nodes.len())
            .map(|own| node(cluster, own))
            .collect(),
        "partition" => cluster
            .partitions
            .iter()
            .map(|own| partition(cluster, own))
            .collect(),
        "reservation" => cluster
            .reservations
            .iter()
            .map(|own| {
                vec![
                    vec![
                        ("ReservationName", own.name.clone()),
                        ("StartTime", time(own.start)),
                        ("Duration", printing::clock(own.end - own.start)),
                    ],
                    vec![
                        ("Partition", or(&own.partition, "ALL")),
                        ("Nodes", own.nodes.clone()),
                    ],
                    vec![
                        ("AllowedAccounts", own.accounts.join(",")),
                        ("AllowedUsers", own.users.join(",")),
                    ],
                ]
            })
            .collect(),
        "lic" => cluster
            .licenses
            .iter()
            .map(|own| {
                vec![
                    vec![("LicenseName", own.name.clone())],
                    [
                        ("Total", own.total),
                        ("Used", own.used),
                        ("Free", own.total.saturating_sub(own.used)),
                    ]
                    .map(|(key, seats)| (key, seats.to_string()))
                    .into(),
                ]
            })
            .collect(),
        _ => bail!("there are node, partition, job, step, reservation and lic to show"),
    })
}

/// What some nodes have of something, how much of that is in use, and the rest.
fn usage(
    nodes: &[&NodeView],
    keys: [&'static str; 3],
    amount: fn(&Hardware) -> u64,
    spell: fn(u64) -> String,
) -> Vec<(&'static str, String)> {
    let all: u64 = nodes.iter().map(|node| amount(node.hardware())).sum();
    let used: u64 = nodes.iter().map(|node| amount(node.allocated())).sum();
    keys.into_iter()
        .zip([all, used, all.saturating_sub(used)].map(spell))
        .collect()
}

fn gres(count: u64) -> String {
    if count == 0 {
        "None".into()
    } else {
        printing::gres("", count)
    }
}

fn node(cluster: &ClusterView, position: usize) -> Record {
    let own = &cluster.nodes[position];
    let first = vec![
        ("NodeName", own.record().name.clone()),
        ("State", info::state(own)),
    ];
    vec![
        [
            first,
            usage(
                &[own],
                ["CPU", "AllocCPU", "FreeCPU"],
                |own| own.cpus.into(),
                cpus,
            ),
        ]
        .concat(),
        usage(
            &[own],
            ["RealMemory", "AllocMem", "FreeMem"],
            |own| own.memory,
            mebibytes,
        ),
        usage(
            &[own],
            ["Gres", "AllocGres", "FreeGres"],
            |own| own.gpus.into(),
            gres,
        ),
        vec![
            (
                "Partition",
                nodes::partitions_of(cluster, position).join(","),
            ),
            ("Reason", or(&own.record().reason, "None")),
        ],
    ]
}

fn partition(cluster: &ClusterView, own: &PartitionView) -> Record {
    let nodes = own
        .nodes
        .iter()
        .map(|&node| &cluster.nodes[node as usize])
        .collect_vec();
    let rule = |key: &str, usual: &str| {
        own.rules
            .iter()
            .find_map(|rule| rule.strip_prefix(key))
            .unwrap_or(usual)
            .to_owned()
    };
    vec![
        vec![
            ("PartitionName", own.name.clone()),
            ("State", nodes::availability(own).into()),
        ],
        vec![
            ("AllowedAccounts", rule("AllowAccounts=", "ALL")),
            ("DeniedAccounts", rule("DenyAccounts=", "None")),
        ],
        vec![
            ("TotalNodes", nodes.len().to_string()),
            (
                "AliveNodes",
                nodes
                    .iter()
                    .filter(|node| node.is_reachable)
                    .count()
                    .to_string(),
            ),
        ],
        usage(
            &nodes,
            ["TotalCPU", "AllocCPU", "AvailCPU"],
            |own| own.cpus.into(),
            cpus,
        ),
        usage(
            &nodes,
            ["TotalMem", "AllocMem", "AvailMem"],
            |own| own.memory,
            mebibytes,
        ),
        usage(
            &nodes,
            ["TotalGres", "AllocGres", "AvailGres"],
            |own| own.gpus.into(),
            gres,
        ),
        vec![("DefaultMemPerCPU", mebibytes(own.default_memory_per_cpu))],
        vec![(
            "HostList",
            hostlist::compress(nodes.iter().map(|node| node.record().name.as_str())),
        )],
    ]
}
