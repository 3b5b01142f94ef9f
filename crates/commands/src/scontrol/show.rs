//! `scontrol show`

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use ebbtide_formats::{MAX_NODES, hostlist};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    ClusterView, Filter, LicenseView, NodeView, PartitionView, Reservation,
};
use itertools::Itertools;

use crate::arguments::Exit;
use crate::jobs::Job;
use crate::listing::each_job;
use crate::printing::{self, Printer, clock, harmless, or, time};
use crate::{nodes, sinfo, values};

const ENTITIES: [&str; 8] = [
    "config",
    "hostnames",
    "hostlist",
    "jobs",
    "licenses",
    "nodes",
    "partitions",
    "reservations",
];

/// The lines that describe one thing.
type Record = Vec<String>;

/// Returns what is left to print.
pub(super) async fn show(words: &[String], on_one_line: bool) -> Result<String> {
    let words = words.join(" ");
    let (entity, names) = words
        .split_once([' ', '='])
        .map_or((words.as_str(), None), |(entity, names)| {
            (entity, Some(names.replace(' ', ",")))
        });
    let expand =
        |list: &str| hostlist::expand(list, MAX_NODES as usize).map_err(anyhow::Error::msg);
    let (between, after) = if on_one_line {
        (" ", "\n")
    } else {
        ("\n   ", "\n\n")
    };
    let spell = |lines: &Record| lines.iter().map(|line| harmless(line)).join(between) + after;
    // As in Slurm, the start of a word is enough.
    let entity = &entity.to_lowercase();
    let whole = ENTITIES
        .into_iter()
        .find(|own| !entity.is_empty() && own.starts_with(entity));
    let records: Vec<Record> = match whole.unwrap_or(entity).trim_end_matches('s') {
        "hostname" => {
            let list = names
                .or_else(|| std::env::var("SLURM_JOB_NODELIST").ok())
                .context("the host list is empty")?;
            return Ok(expand(&list)?.join("\n") + "\n");
        }
        "hostlist" => {
            return Ok(hostlist::compress(
                expand(&names.context("the host list is empty")?)?
                    .iter()
                    .map(String::as_str),
            ) + "\n");
        }
        "config" => {
            let settings = sinfo::view().await?.settings;
            let lines = settings
                .iter()
                .filter_map(|setting| setting.split_once('='))
                .map(|(key, value)| format!("{key:<23} = {value}\n"));
            return Ok(format!(
                "Configuration data as of {}\n{}",
                time(ebbtide_host::now(), ""),
                lines.collect::<String>()
            ));
        }
        "job" | "jobid" => {
            let targets = names
                .as_deref()
                .map(values::targets)
                .transpose()
                .map_err(anyhow::Error::msg)?
                .unwrap_or_default()
                .0;
            let mut printer = Printer::default();
            let add = |job: &Job| {
                printer.text += &spell(&super::job::lines(job));
                printer.spill()
            };
            let has_any = each_job(
                Kind::Queue,
                Filter {
                    targets,
                    ..Filter::default()
                },
                false,
                add,
            )
            .await?;
            ensure!(names.is_none() || has_any, "Invalid job id specified");
            return Ok(if has_any {
                printer.text
            } else {
                "No jobs in the system\n".into()
            });
        }
        "node" | "nodename" => {
            let cluster = sinfo::view().await?;
            let chosen = choose(
                &cluster.nodes,
                names.as_deref().map(expand).transpose()?,
                "Node",
                |node| &node.record().name,
            )?;
            chosen
                .into_iter()
                .map(|position| node(&cluster, position))
                .collect()
        }
        "partition" | "partitionname" => {
            let cluster = sinfo::view().await?;
            let chosen = choose(
                &cluster.partitions,
                names.map(|name| vec![name]),
                "Partition",
                |partition| &partition.name,
            )?;
            chosen
                .into_iter()
                .map(|position| partition(&cluster, &cluster.partitions[position]))
                .collect()
        }
        "reservation" | "reservationname" => {
            let cluster = sinfo::view().await?;
            let chosen = choose(
                &cluster.reservations,
                names.map(|name| vec![name]),
                "Reservation",
                |own| &own.name,
            )?;
            if chosen.is_empty() {
                return Ok("No reservations in the system\n".into());
            }
            chosen
                .into_iter()
                .map(|position| reservation(&cluster, &cluster.reservations[position]))
                .collect()
        }
        "lic" | "license" => {
            let mut licenses = sinfo::view().await?.licenses;
            let between = if on_one_line { " " } else { "\n    " };
            licenses.retain(|own| names.as_ref().is_none_or(|name| *name == own.name));
            let lines = licenses.iter().map(|LicenseView { name, total, used }| {
                format!(
                    "LicenseName={name}{between}Total={total} Used={used} Free={} Reserved=0 Remote=no\n",
                    total.saturating_sub(*used)
                )
            });
            return Ok(or(
                &lines.collect::<String>(),
                "No licenses configured in Slurm.\n",
            ));
        }
        _ => bail!("showing `{entity}` is not supported; --help lists what is"),
    };
    Ok(records.iter().map(spell).collect())
}

fn choose<T>(
    all: &[T],
    names: Option<Vec<String>>,
    kind: &str,
    name_of: fn(&T) -> &String,
) -> Result<Vec<usize>> {
    let find = |name: &String| {
        all.iter()
            .position(|each| name_of(each) == name)
            .ok_or_else(|| Exit::NotFound(format!("{kind} {name} not found")).into())
    };
    names.map_or(Ok((0..all.len()).collect()), |names| {
        names.iter().map(find).collect()
    })
}

fn node(cluster: &ClusterView, position: usize) -> Record {
    let node: &NodeView = &cluster.nodes[position];
    let record = node.record();
    let hardware = node.hardware();
    let allocated = node.allocated();
    let (state, flags) = nodes::state_and_flags(node);
    let features = or(&node.features.join(","), "(null)");
    let cpus = hardware.cpus;
    let used = [
        ("cpu", allocated.cpus.to_string()),
        ("mem", printing::memory(allocated.memory)),
        ("gres/gpu", allocated.gpus.to_string()),
    ];
    let used = used
        .iter()
        .filter(|(_, amount)| !amount.starts_with('0'))
        .map(|(name, amount)| format!("{name}={amount}"));
    let [sockets, cores, threads] = nodes::layout(node);
    let mut lines = vec![
        format!("NodeName={} CoresPerSocket={cores} ", record.name),
        format!("CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus}", allocated.cpus),
        format!("AvailableFeatures={features}"),
        format!("ActiveFeatures={features}"),
        format!("Gres={}", nodes::gres(node, hardware.gpus)),
        format!(
            "RealMemory={} AllocMem={} Sockets={sockets} Boards=1",
            hardware.memory >> 20,
            allocated.memory >> 20
        ),
        format!(
            "State={} ThreadsPerCore={threads} TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
            [state].into_iter().chain(flags).join("+")
        ),
        format!(
            "Partitions={} ",
            nodes::partitions_of(cluster, position).join(",")
        ),
        format!("CfgTRES={}", nodes::capacity([node].into_iter(), false)),
        format!("AllocTRES={}", used.collect_vec().join(",")),
        format!(
            "GresUsed={} KeepOn={} Boots={}",
            nodes::gres(node, allocated.gpus),
            yes_or_no(node.is_kept_on),
            record.boots
        ),
        format!("Isolation={}", or(&node.isolation, "(null)")),
    ];
    if !record.reason.is_empty() {
        lines.push(format!(
            "Reason={} [{}@{}]",
            record.reason,
            record.reason_by,
            time(record.reason_at, "")
        ));
    }
    lines
}

/// Keys that have no meaning here have Slurm's defaults.
fn partition(cluster: &ClusterView, partition: &PartitionView) -> Record {
    let nodes = partition
        .nodes
        .iter()
        .map(|&position| &cluster.nodes[position as usize]);
    let cpus: u64 = nodes
        .clone()
        .map(|node| u64::from(node.hardware().cpus))
        .sum();
    let memory = match partition.default_memory_per_cpu >> 20 {
        0 => "DefMemPerNode=UNLIMITED".into(),
        each => format!("DefMemPerCPU={each}"),
    };
    let rule = |keys: &[&str], usual: &str| {
        let is_it = |rule: &&String| keys.iter().any(|key| rule.starts_with(key));
        or(
            &partition.rules.iter().filter(is_it).join(" "),
            &format!("{}={usual}", keys[0]),
        )
    };
    vec![
        format!("PartitionName={}", partition.name),
        format!(
            "AllowGroups=ALL {} {}",
            rule(&["AllowAccounts", "DenyAccounts"], "ALL"),
            rule(&["AllowQos", "DenyQos"], "ALL")
        ),
        format!(
            "AllocNodes=ALL Default={} {}",
            yes_or_no(partition.is_default),
            rule(&["QoS"], "N/A")
        ),
        format!(
            "DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
            partition.default_time.map_or("NONE".into(), clock)
        ),
        format!(
            "{} MaxTime={} {} LLN=NO MaxCPUsPerNode=UNLIMITED",
            rule(&["MaxNodes"], "UNLIMITED"),
            partition.max_time.map_or("UNLIMITED".into(), clock),
            rule(&["MinNodes"], "0")
        ),
        format!(
            "Nodes={}",
            hostlist::compress(nodes.clone().map(|node| node.record().name.as_str()))
        ),
        format!(
            "PriorityJobFactor={} PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
            partition.priority
        ),
        "OverTimeLimit=NONE PreemptMode=REQUEUE".into(),
        format!(
            "State={} TotalCPUs={cpus} TotalNodes={} SelectTypeParameters=NONE",
            nodes::availability(partition),
            partition.nodes.len()
        ),
        "JobDefaults=(null)".into(),
        format!("{memory} MaxMemPerNode=UNLIMITED"),
        format!("TRES={}", nodes::capacity(nodes, true)),
    ]
}

fn reservation(cluster: &ClusterView, own: &Reservation) -> Record {
    let names: BTreeSet<String> = hostlist::expand(&own.nodes, MAX_NODES as usize)
        .into_iter()
        .flatten()
        .collect();
    let cpus: u32 = cluster
        .nodes
        .iter()
        .filter(|node| names.contains(&node.record().name))
        .map(|node| node.hardware().cpus)
        .sum();
    let is_listed = own.node_count == 0;
    let flags = [
        (own.is_maintenance, "MAINT"),
        (own.ignores_jobs, "IGNORE_JOBS"),
        (
            own.repeat != 0,
            &own.repeat().as_str_name()["REPEAT_".len()..],
        ),
        (is_listed, "SPEC_NODES"),
        (is_listed && names.len() == cluster.nodes.len(), "ALL_NODES"),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(holds, flag)| holds.then_some(flag))
        .join(",");
    let null = |text: &str| or(text, "(null)");
    vec![
        format!(
            "ReservationName={} StartTime={} EndTime={} Duration={}",
            own.name,
            time(own.start, ""),
            time(own.end, ""),
            clock(own.end - own.start)
        ),
        format!(
            "Nodes={} NodeCnt={} CoreCnt={cpus} Features=(null) PartitionName={} Flags={flags}",
            own.nodes,
            names.len(),
            null(&own.partition)
        ),
        format!("TRES=cpu={cpus}"),
        format!(
            "Users={} Groups=(null) Accounts={} Licenses=(null) State={} BurstBuffer=(null) Watts=n/a",
            null(&own.users.join(",")),
            null(&own.accounts.join(",")),
            nodes::reservation_state(own)
        ),
        "MaxStartDelay=(null)".into(),
    ]
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "YES" } else { "NO" }
}
