//! `sstat`

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use ebbtide_protocol::Client;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{BATCH_STEP, Filter, Nothing, Step, Target, TaskUsage, exchange};
use itertools::Itertools;

use crate::listing::each_job;
use crate::printing::{self, Units, clock};
use crate::relay::Channel;
use crate::sacct::fields::SLURM;
use crate::table::{self, Column, Layout};
use crate::values::{self, Targets};
use crate::{arguments, tell};

const DEFAULT: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,\
    MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite";
/// How long a node gets to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// Show what the steps of running jobs have used so far
#[derive(Parser)]
#[command(name = "sstat")]
pub(crate) struct Sstat {
    /// Like 7.0 or 7.batch. Of a job, its first step
    #[arg(short, long, value_name = "IDS", value_parser = values::targets)]
    jobs: Vec<Targets>,
    /// All the steps of each job
    #[arg(short, long)]
    allsteps: bool,
    /// The fields, like JobID,MaxRSS,AveCPU
    #[arg(short = 'o', long, alias = "fields", value_name = "FIELDS")]
    format: Option<String>,
    /// List the fields
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// The processes on each node
    #[arg(short = 'i', long)]
    pidformat: bool,
    /// Give sizes in bytes
    #[arg(long)]
    noconvert: bool,
    #[command(flatten)]
    layout: Layout,
    /// The same as --jobs
    #[arg(value_parser = values::targets)]
    ids: Vec<Targets>,
}

/// Each with its node.
type Tasks = [(String, TaskUsage)];

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sstat = arguments::parse_aloud(words)?;
    if given.helpformat {
        return printing::print(&format!("{}\nNodelist\nPids\n", DEFAULT.replace(',', "\n")))
            .map(|()| 0);
    }
    let usual = if given.pidformat {
        "JobID,Nodelist,Pids"
    } else {
        DEFAULT
    };
    let columns = table::columns(given.format.as_deref().unwrap_or(usual), |name| {
        let all = table::catalogue(SLURM).chain([("Pids", 20)]);
        let column = table::first_named(all, name)
            .with_context(|| format!("Invalid field requested: \"{name}\""))?;
        Ok(vec![column])
    })?;
    let targets = given
        .jobs
        .iter()
        .chain(&given.ids)
        .flat_map(|own| &own.0)
        .collect_vec();
    anyhow::ensure!(!targets.is_empty(), "You didn't give me any jobs to stat.");
    let mut text = given.layout.header(&columns);
    for &target in targets {
        for (label, step) in steps_of(target, given.allsteps).await? {
            let tasks = measure(&step).await?;
            let lines = tasks.chunk_by(|one, next| !given.pidformat || one.0 == next.0);
            for tasks in lines {
                given.layout.write(&mut text, &columns, |column| {
                    value(column, &label, tasks, given.noconvert)
                });
            }
        }
    }
    printing::print(&text).map(|()| 0)
}

/// Each with its label.
async fn steps_of(target: Target, wants_all: bool) -> Result<Vec<(String, Step)>> {
    let mut steps = Vec::new();
    each_job(
        Kind::Queue,
        Filter {
            steps: true,
            ..Filter::of(target)
        },
        true,
        |job| {
            let named = job
                .steps
                .iter()
                .filter(|own| target.step.is_none_or(|step| step == own.key().step));
            let in_order = named.sorted_by_key(|own| (own.key().step == BATCH_STEP) != wants_all);
            let own = in_order.take(if wants_all { usize::MAX } else { 1 });
            steps.extend(own.map(|&own| {
                (
                    format!("{}.{}", job.label(), own.key().step_name()),
                    own.clone(),
                )
            }));
            Ok(())
        },
    )
    .await?;
    if steps.is_empty() {
        tell(
            "sstat",
            format_args!("error: no steps running for job {target}"),
        );
    }
    Ok(steps)
}

async fn measure(step: &Step) -> Result<Vec<(String, TaskUsage)>> {
    let mut tasks = Vec::new();
    for channel in Channel::all(&Client::from_environment()?, step) {
        let node = &channel.address.node;
        let answer = tokio::time::timeout(
            PATIENCE,
            channel.exchange(exchange::Kind::Measure(Nothing {})),
        );
        let output = answer
            .await
            .ok()
            .with_context(|| format!("{node} does not answer"))??;
        tasks.extend(output.usages.into_iter().map(|own| (node.clone(), own)));
    }
    Ok(tasks)
}

/// Most names are Max, Min or Ave, a measure, and perhaps Node or Task for where that was.
fn value((name, _): Column, label: &str, tasks: &Tasks, in_bytes: bool) -> String {
    match name {
        "JobID" => return label.into(),
        "NTasks" => return tasks.len().to_string(),
        "NodeList" => {
            return ebbtide_formats::hostlist::compress(
                tasks.iter().map(|(node, _)| node.as_str()).dedup(),
            );
        }
        "Pids" => return tasks.iter().flat_map(|(_, own)| &own.processes).join(","),
        _ => {}
    }
    let (summary, rest) = name.split_at(3.min(name.len()));
    let measure = rest.trim_end_matches("Node").trim_end_matches("Task");
    let amount: fn(&TaskUsage) -> u64 = match measure {
        "CPU" => |own| own.cpu_time as u64,
        "RSS" if summary == "Max" => |own| own.max_rss,
        "RSS" => |own| own.rss,
        "VMSize" => |own| own.virtual_size,
        "Pages" => |own| own.page_faults,
        "DiskRead" => |own| own.read,
        "DiskWrite" => |own| own.written,
        _ => return String::new(),
    };
    let show = |amount: u64| match measure {
        "CPU" => clock(amount as i64),
        "RSS" | "VMSize" if !in_bytes => Units(Some('K')).show(amount),
        _ => amount.to_string(),
    };
    let extreme = match summary {
        "Max" => tasks.iter().max_by_key(|(_, own)| amount(own)),
        "Min" => tasks.iter().min_by_key(|(_, own)| amount(own)),
        "Ave" => {
            let mean = tasks.iter().map(|(_, own)| amount(own)).sum::<u64>() / tasks.len() as u64;
            return show(if measure == "RSS" || measure == "VMSize" {
                mean >> 10 << 10
            } else {
                mean
            });
        }
        _ => None,
    };
    match (extreme, &rest[measure.len()..]) {
        (None, _) => String::new(),
        (Some((node, _)), "Node") => node.clone(),
        (Some((_, own)), "Task") => own.rank.to_string(),
        (Some((_, own)), _) => show(amount(own)),
    }
}
