//! `ceff`

use std::ffi::OsString;
use std::fmt::Write;

use anyhow::Result;
use clap::Parser;
use serde_json::json;

use super::{Common, cpus, state_name};
use crate::jobs::Job;
use crate::printing::clock;
use crate::seff::{self, Efficiency, percentage, size};
use crate::values::{self, Targets};

/// Show how well jobs have used their cores and memory, and their energy and cost
#[derive(Parser)]
#[command(name = "ceff")]
pub(super) struct Ceff {
    #[command(flatten)]
    common: Common,
    /// Like 7,8_2
    #[arg(value_parser = values::targets)]
    jobs: Targets,
}

pub(super) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Ceff = super::parse(words)?;
    seff::print_each(
        vec![given.jobs],
        if given.common.json { as_json } else { describe },
    )
    .await
}

fn describe(job: &Job, text: &mut String) -> std::fmt::Result {
    let (spec, held, used) = (&job.spec, job.amounts(), Efficiency::of(job));
    writeln!(text, "JobId: {}\nQos: {}", job.label(), spec.qos)?;
    writeln!(
        text,
        "User/Group: {}({})/{}({})",
        spec.user,
        spec.uid,
        job.group(),
        spec.gid
    )?;
    writeln!(
        text,
        "Account: {}\nJobState: {}",
        spec.account,
        state_name(job.status.state())
    )?;
    match held.nodes {
        ..=1 => writeln!(text, "Cores: {}", cpus(held.cpus))?,
        nodes => writeln!(
            text,
            "Nodes: {nodes}\nCores per node: {}",
            cpus(held.cpus / nodes)
        )?,
    }
    seff::describe_time(job, &used, text)?;
    writeln!(
        text,
        "Memory Utilized: {} (estimated maximum)",
        size(used.memory)
    )?;
    let share = percentage(used.memory as f64, held.memory as f64);
    writeln!(
        text,
        "Memory Efficiency: {share} of {} ({}/node)",
        size(held.memory),
        size(held.memory / held.nodes.max(1))
    )?;
    seff::describe_energy(job, text)
}

fn as_json(job: &Job, text: &mut String) -> std::fmt::Result {
    let (spec, held, used) = (&job.spec, job.amounts(), Efficiency::of(job));
    let megabytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let object = json!({
        "job_id": job.status.id,
        "qos": spec.qos,
        "uid": spec.uid,
        "user_name": spec.user,
        "gid": spec.gid,
        "group_name": job.group(),
        "account": spec.account,
        "job_state": state_name(job.status.state()),
        "nodes": held.nodes,
        "cores_per_node": held.cpus / held.nodes.max(1),
        "cpu_utilized_str": clock(used.cpu_time),
        "cpu_efficiency": 100.0 * used.cpu_time as f64 / used.core_time as f64,
        "run_time_str": clock(job.status.elapsed(job.now)),
        "total_mem_mb": megabytes(used.memory),
        "mem_efficiency": 100.0 * used.memory as f64 / held.memory as f64,
        "total_malloc_mem_mb": megabytes(held.memory),
        "malloc_mem_mb_per_node": megabytes(held.memory / held.nodes.max(1)),
    });
    writeln!(text, "{object:#}")
}
