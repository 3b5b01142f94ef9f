//! `scancel`

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Control, Filter, Target};
use ebbtide_protocol::{Client, Patience};
use nix::sys::signal::Signal;

use crate::jobs::Selection;
use crate::listing::each_job;
use crate::values::{self, States, Targets};
use crate::{arguments, clusters, printing, variables};

/// Cancel jobs or steps, or send them a signal
#[derive(Parser)]
#[command(name = "scancel")]
pub(crate) struct Scancel {
    #[command(flatten)]
    selection: Selection,
    /// Only jobs with these names
    #[arg(
        short,
        long,
        alias = "jobname",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    name: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs in these states
    #[arg(short = 't', long, value_name = "STATES", value_parser = values::states)]
    state: Option<States>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Send this signal to the job's steps, and cancel nothing
    #[arg(short, long, value_parser = values::signal)]
    signal: Option<i32>,
    /// Send it to the batch shell instead
    #[arg(short, long)]
    batch: bool,
    /// Send it to every process of the job
    #[arg(short, long)]
    full: bool,
    /// Say nothing of jobs that have ended, as always
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Only jobs in these reservations
    #[arg(short = 'R', long, value_name = "NAMES", value_delimiter = ',')]
    reservation: Vec<String>,
    /// Only jobs with these keys
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    wckey: Vec<String>,
    /// Cancel the entries of crontabs too
    #[arg(short, long)]
    cron: bool,
    /// Ask about each job
    #[arg(short, long)]
    interactive: bool,
    /// Like 7, 7_2, 7_[1-3] or 7.0
    #[arg(value_parser = values::targets)]
    ids: Vec<Targets>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Scancel =
        arguments::parse_aloud(&variables::before::<Scancel>(variables::SCANCEL, words)?)?;
    clusters::named_by(given.selection.clusters.as_deref()).await?;
    let mut filter = Filter {
        targets: given
            .ids
            .into_iter()
            .flat_map(|targets| targets.0)
            .collect(),
        names: given.name,
        reservations: given.reservation,
        wckeys: given.wckey,
        partitions: given.partition,
        states: given.state.unwrap_or_default().0,
        ..given.selection.filter(given.nodelist.as_deref())?
    };
    ensure!(
        filter != Filter::default(),
        "No job identification provided"
    );
    if given.interactive {
        filter.targets = confirmed(filter.clone()).await?;
        if filter.targets.is_empty() {
            return Ok(0);
        }
    }
    // As in Slurm, SIGKILL for a whole job cancels it.
    let signal = given
        .signal
        .filter(|&signal| signal != Signal::SIGKILL as i32 || given.batch);
    let action = if signal.is_some() {
        Action::Signal
    } else {
        Action::Cancel
    };
    let to_batch = given.batch || given.full;
    let to_steps = !given.batch || given.full;
    let control = Control {
        action: action.into(),
        filter: Some(filter),
        signal: signal.unwrap_or(0),
        to_batch,
        to_steps,
        is_for_crontabs: given.cron,
    };
    send("scancel", Kind::Control(control)).await
}

async fn confirmed(filter: Filter) -> Result<Vec<Target>> {
    let named = filter.targets.clone();
    let mut targets = Vec::new();
    each_job(Kind::Queue, filter, true, |job| {
        if job.status.state().is_final() {
            return Ok(());
        }
        let name = printing::harmless(&job.spec.name);
        printing::print(&format!(
            "Cancel job_id={} name={name} partition={} [y/n]? ",
            job.label(),
            job.partitions()
        ))?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        if answer.trim_start().starts_with(['y', 'Y']) {
            let step = named
                .iter()
                .find(|own| own.names(&job.status))
                .and_then(|own| own.step);
            targets.push(Target {
                step,
                ..Target::job(job.status.id)
            });
        }
        Ok(())
    })
    .await?;
    Ok(targets)
}

/// Makes a request about jobs, and reports each that was refused.
pub(crate) async fn send(command: &str, request: Kind) -> Result<i32> {
    let reply = Client::from_environment()?
        .call(request, Patience::Brief)
        .await?;
    reply
        .messages
        .iter()
        .for_each(|message| crate::tell(command, format_args!("error: {message}")));
    Ok(i32::from(!reply.messages.is_empty()))
}
