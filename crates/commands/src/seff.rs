//! `seff`

use std::ffi::OsString;
use std::fmt::Write;

use anyhow::{Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, State};

use crate::jobs::Job;
use crate::listing::each_job;
use crate::printing::{self, clock};
use crate::values::{self, Targets};

/// Show how well a job has used its cores and memory, and its energy and cost
#[derive(Parser)]
#[command(name = "seff")]
pub(crate) struct Seff {
    /// Like 7, or 7_2 for a task of an array
    #[arg(value_parser = values::targets, required = true)]
    jobs: Vec<Targets>,
}

/// What a job's steps have used, against what it had.
pub(crate) struct Efficiency {
    /// These two are in milliseconds.
    pub(crate) cpu_time: i64,
    pub(crate) core_time: i64,
    /// The most that a step had, if all its tasks were as large as its largest.
    pub(crate) memory: u64,
    pub(crate) is_estimate: bool,
}

impl Efficiency {
    pub(crate) fn of(job: &Job) -> Efficiency {
        let largest = job
            .steps
            .iter()
            .max_by_key(|own| own.max_rss * u64::from(own.task_count()));
        Efficiency {
            cpu_time: job.steps.iter().map(|step| step.cpu_time).sum(),
            core_time: job.status.elapsed(job.now) * job.amounts().cpus as i64,
            memory: largest.map_or(0, |own| own.max_rss * u64::from(own.task_count())),
            is_estimate: largest.is_some_and(|own| own.task_count() > 1),
        }
    }
}

pub(crate) fn percentage(part: f64, whole: f64) -> String {
    format!(
        "{:.2}%",
        if whole > 0.0 {
            100.0 * part / whole
        } else {
            0.0
        }
    )
}

pub(crate) fn size(bytes: u64) -> String {
    let units = [(40, "TB"), (30, "GB")];
    let (shift, unit) = units
        .into_iter()
        .find(|&(shift, _)| bytes >> shift > 0)
        .unwrap_or((20, "MB"));
    format!("{:.2} {unit}", bytes as f64 / (1_u64 << shift) as f64)
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Seff = crate::arguments::parse(words)?;
    print_each(given.jobs, describe).await
}

/// With a blank line between the jobs.
pub(crate) async fn print_each(
    jobs: Vec<Targets>,
    describe: impl Fn(&Job, &mut String) -> std::fmt::Result,
) -> Result<i32> {
    let filter = Filter {
        targets: jobs.into_iter().flat_map(|own| own.0).collect(),
        steps: true,
        ..Filter::default()
    };
    let mut text = String::new();
    let has_any = each_job(Kind::History, filter, true, |job| {
        text.extend((!text.is_empty()).then_some('\n'));
        Ok(describe(job, &mut text)?)
    });
    ensure!(has_any.await?, "Job not found.");
    printing::print(&text).map(|()| 0)
}

fn describe(job: &Job, text: &mut String) -> std::fmt::Result {
    let status = &job.status;
    let state = status.state();
    let held = job.amounts();
    writeln!(text, "Job ID: {}", status.id)?;
    if status.task.is_some() {
        writeln!(text, "Array Job ID: {}", status.label())?;
    }
    writeln!(
        text,
        "Cluster: {}\nUser/Group: {}/{}",
        job.cluster,
        job.spec.user,
        job.group()
    )?;
    match state.is_final() {
        true => writeln!(
            text,
            "State: {} (exit code {})",
            state.name(),
            status.exit().code
        )?,
        false => writeln!(text, "State: {}", state.name())?,
    }
    match held.cpus {
        1 => writeln!(text, "Cores: 1")?,
        cpus => writeln!(
            text,
            "Nodes: {}\nCores per node: {}",
            held.nodes,
            cpus / held.nodes.max(1)
        )?,
    }
    if state == State::Pending {
        return writeln!(
            text,
            "Efficiency not available for jobs in the PENDING state."
        );
    }
    let used = Efficiency::of(job);
    describe_time(job, &used, text)?;
    let caveat = if used.is_estimate {
        " (estimated maximum)"
    } else {
        ""
    };
    writeln!(text, "Memory Utilized: {}{caveat}", size(used.memory))?;
    match held.memory {
        0 => writeln!(
            text,
            "Memory Efficiency: not known, as it asked for no memory"
        )?,
        all => writeln!(
            text,
            "Memory Efficiency: {} of {}",
            percentage(used.memory as f64, all as f64),
            size(all)
        )?,
    }
    describe_energy(job, text)
}

pub(crate) fn describe_time(job: &Job, used: &Efficiency, text: &mut String) -> std::fmt::Result {
    let share = percentage(used.cpu_time as f64, used.core_time as f64);
    writeln!(text, "CPU Utilized: {}", clock(used.cpu_time))?;
    writeln!(
        text,
        "CPU Efficiency: {share} of {} core-walltime",
        clock(used.core_time)
    )?;
    writeln!(
        text,
        "Job Wall-clock time: {}",
        clock(job.status.elapsed(job.now))
    )
}

/// The last lines.
pub(crate) fn describe_energy(job: &Job, text: &mut String) -> std::fmt::Result {
    if !job.status.state().is_final() {
        writeln!(
            text,
            "WARNING: Only the steps that have ended are counted; sstat shows the others."
        )?;
    }
    let Some(energy) = &job.status.energy else {
        return Ok(());
    };
    let source = if energy.measured {
        "measured"
    } else {
        "estimated"
    };
    writeln!(text, "Energy: {:.6} kWh ({source})", energy.joules / 3.6e6)?;
    match energy.cost {
        Some(cost) => writeln!(text, "Cost: {cost:.6} {}", energy.currency)?,
        None => writeln!(text, "Cost: not known, as some of its time has no price")?,
    }
    energy
        .carbon_grams
        .map_or(Ok(()), |grams| writeln!(text, "Carbon: {grams:.2} g"))
}
