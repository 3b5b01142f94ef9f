//! `scontrol show`

use anyhow::{Context, Result, bail, ensure};
use ebbtide_cluster::Client;
use ebbtide_cluster::pattern::{self, Names};
use ebbtide_cluster::protocol::node_record::Service;
use ebbtide_cluster::protocol::request::Kind;
use ebbtide_cluster::protocol::{BATCH_STEP, ClusterView, Filter, NodeView, PartitionView};
use ebbtide_formats::{MAX_NODES, hostlist};
use itertools::Itertools;

use crate::jobs::{self, Job};
use crate::printing::{clock, harmless, or, time};
use crate::{sinfo, values};

/// The lines that describe one thing.
type Record = Vec<String>;

pub(super) async fn show(words: &[String], on_one_line: bool) -> Result<String> {
    let words = words.join(" ");
    let (entity, names) = words
        .split_once([' ', '='])
        .map_or((words.as_str(), None), |(entity, names)| (entity, Some(names.replace(' ', ","))));
    let expand = |list: &str| hostlist::expand(list, MAX_NODES as usize).map_err(anyhow::Error::msg);
    let records: Vec<Record> = match entity.to_lowercase().trim_end_matches('s') {
        "hostname" => {
            let list = names
                .or_else(|| std::env::var("SLURM_JOB_NODELIST").ok())
                .context("the host list is empty")?;
            return Ok(expand(&list)?.join("\n") + "\n");
        }
        "hostlist" => {
            return Ok(hostlist::compress(
                expand(&names.context("the host list is empty")?)?.iter().map(String::as_str),
            ) + "\n");
        }
        "config" => {
            let settings = sinfo::view().await?.settings;
            return Ok(settings
                .iter()
                .filter_map(|setting| setting.split_once('='))
                .map(|(key, value)| format!("{key:<23} = {value}\n"))
                .join(""));
        }
        "job" | "jobid" => {
            let targets = names
                .as_deref()
                .map(values::targets)
                .transpose()
                .map_err(anyhow::Error::msg)?
                .unwrap_or_default()
                .0;
            let reply = Client::from_environment()?
                .list(Kind::Queue, Filter { targets, ..Filter::default() })
                .await?;
            ensure!(names.is_none() || !reply.rows.is_empty(), "Invalid job id specified");
            if reply.rows.is_empty() {
                return Ok("No jobs in the system\n".into());
            }
            jobs::of(&reply, false).iter().map(job).collect()
        }
        "node" | "nodename" => {
            let cluster = sinfo::view().await?;
            let chosen = choose(&cluster.nodes, names.as_deref().map(expand).transpose()?, "Node", |node| {
                &node.record().name
            })?;
            chosen.into_iter().map(|position| node(&cluster, position)).collect()
        }
        "partition" | "partitionname" => {
            let cluster = sinfo::view().await?;
            let chosen =
                choose(&cluster.partitions, names.map(|name| vec![name]), "Partition", |partition| {
                    &partition.name
                })?;
            chosen.into_iter().map(|position| partition(&cluster, &cluster.partitions[position])).collect()
        }
        _ => bail!(
            "showing `{entity}` is not supported; there are job, node, partition, config, hostnames and hostlist"
        ),
    };
    let (between, after) = if on_one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
    Ok(records.iter().map(|lines| lines.iter().map(|line| harmless(line)).join(between) + after).join(""))
}

fn choose<T>(
    all: &[T],
    names: Option<Vec<String>>,
    kind: &str,
    name_of: fn(&T) -> &String,
) -> Result<Vec<usize>> {
    let find = |name: &String| {
        all.iter().position(|each| name_of(each) == name).with_context(|| format!("{kind} {name} not found"))
    };
    names.map_or(Ok((0..all.len()).collect()), |names| names.iter().map(find).collect())
}

fn job(job: &Job) -> Record {
    let (Job { spec, status, .. }, amounts) = (job, job.amounts());
    let (shape, setting, null) = (spec.shape(), spec.setting(), |text: &String| or(text, "(null)"));
    let array =
        status.task.map(|_| format!("ArrayJobId={} ArrayTaskId={} ", status.submission, job.task_list()));
    let mut lines = vec![
        format!("JobId={} {}JobName={}", job.raw_id(), array.unwrap_or_default(), spec.name),
        format!("UserId={}({}) GroupId={}", spec.user, spec.uid, spec.gid),
        format!("Nice={} Account={} QOS={}", spec.nice, null(&spec.account), null(&spec.qos)),
        format!(
            "JobState={} Reason={} Dependency={}",
            status.state().name(),
            job.reason().replace(' ', "_"),
            job.dependency()
        ),
        format!(
            "Requeue={} Restarts={} BatchFlag={} ExitCode={}",
            u8::from(spec.requeue),
            status.run,
            u8::from(!spec.interactive),
            status.exit()
        ),
        format!(
            "RunTime={} TimeLimit={}",
            clock(status.elapsed(job.now)),
            status.limit.map_or("UNLIMITED".into(), clock)
        ),
        format!(
            "SubmitTime={} EligibleTime={}",
            time(status.submitted, "Unknown"),
            time(status.eligible, "Unknown")
        ),
        format!(
            "StartTime={} EndTime={} Deadline={}",
            time(job.start(), "Unknown"),
            time(job.end(), "Unknown"),
            time(spec.deadline, "N/A")
        ),
        format!("Partition={} AllocNode={}", spec.partition, spec.submit_host),
        format!("ReqNodeList={} ExcNodeList={}", null(&shape.nodelist), null(&shape.exclude)),
        format!("NodeList={}", status.node_list()),
    ];
    lines.extend(status.shares.first().map(|share| format!("BatchHost={}", share.node)));
    lines.extend([
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}",
            amounts.nodes,
            amounts.cpus,
            amounts.tasks,
            shape.cpus_per_task.max(1)
        ),
        format!("TRES={}", amounts.tres(&shape.gpu_model)),
        format!("Features={}", null(&shape.constraint)),
        format!("Command={}", null(&spec.command)),
        format!("WorkDir={}", setting.work_dir),
    ]);
    let given = [
        ("Comment", Some(spec.comment.clone())),
        ("WCKey", Some(spec.wckey.clone())),
        ("MaxDelay", spec.max_delay.map(clock)),
        ("PauseCost", spec.pause_cost.map(clock)),
        ("TresPerNode", job.gpus_per_node()),
    ];
    lines.extend(
        given
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key}={}", value.filter(|value| !value.is_empty())?))),
    );
    let output = pattern::batch_output(spec);
    let streams = [
        ("StdErr", or(&setting.stderr, output)),
        ("StdIn", or(&setting.stdin, "/dev/null")),
        ("StdOut", output.into()),
    ];
    let file = |(key, pattern): (&str, String)| {
        format!("{key}={}", Names::new(spec, status, BATCH_STEP).path(&setting.work_dir, &pattern).display())
    };
    lines.extend(streams.into_iter().filter(|_| !spec.interactive).map(file));
    lines
}

fn node(cluster: &ClusterView, position: usize) -> Record {
    let node: &NodeView = &cluster.nodes[position];
    let (record, hardware, allocated) = (node.record(), node.hardware(), node.allocated());
    let base = match (record.service(), allocated.cpus) {
        (Service::Down | Service::Lost, _) => "DOWN",
        (_, 0) => "IDLE",
        (_, cpus) if cpus < hardware.cpus => "MIXED",
        _ => "ALLOCATED",
    };
    let drain = if record.service() == Service::Drain { "+DRAIN" } else { "" };
    let power = match sinfo::mark(node) {
        "#" => "+POWERING_UP",
        "~" => "+POWERED_DOWN",
        "*" => "+NOT_RESPONDING",
        _ => "",
    };
    let partitions = cluster
        .partitions
        .iter()
        .filter(|partition| partition.nodes.binary_search(&(position as u32)).is_ok());
    let mut lines = vec![
        format!("NodeName={}", record.name),
        format!("CPUAlloc={} CPUTot={}", allocated.cpus, hardware.cpus),
        format!("AvailableFeatures={}", or(&node.features.join(","), "(null)")),
        format!("Gres={} GresUsed={}", sinfo::gres(node, hardware.gpus), sinfo::gres(node, allocated.gpus)),
        format!("RealMemory={} AllocMem={}", hardware.memory >> 20, allocated.memory >> 20),
        format!("State={base}{drain}{power} KeepOn={} Boots={}", yes_or_no(node.is_kept_on), record.boots),
        format!("Partitions={}", partitions.map(|partition| &partition.name).join(",")),
        format!("Isolation={}", or(&node.isolation, "(null)")),
    ];
    lines.extend(
        (!record.reason.is_empty()).then(|| {
            format!("Reason={} [{}@{}]", record.reason, record.reason_by, time(record.reason_at, ""))
        }),
    );
    lines
}

fn partition(cluster: &ClusterView, partition: &PartitionView) -> Record {
    let nodes = partition.nodes.iter().map(|&position| &cluster.nodes[position as usize]);
    vec![
        format!("PartitionName={}", partition.name),
        format!("Default={}", yes_or_no(partition.is_default)),
        format!(
            "DefaultTime={} MaxTime={}",
            partition.default_time.map_or("NONE".into(), clock),
            partition.max_time.map_or("UNLIMITED".into(), clock)
        ),
        format!("Nodes={}", hostlist::compress(nodes.clone().map(|node| node.record().name.as_str()))),
        format!(
            "State=UP TotalCPUs={} TotalNodes={}",
            nodes.map(|node| u64::from(node.hardware().cpus)).sum::<u64>(),
            partition.nodes.len()
        ),
    ]
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "YES" } else { "NO" }
}
