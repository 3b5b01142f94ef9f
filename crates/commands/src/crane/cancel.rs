//! `ccancel`

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Control, Filter, Target};
use serde_json::json;

use super::Common;
use crate::listing::each_job;
use crate::values::{self, Targets};
use crate::{printing, scancel};

/// Cancel jobs or steps
#[derive(Parser)]
#[command(name = "ccancel")]
pub(super) struct Ccancel {
    #[command(flatten)]
    common: Common,
    /// Only jobs with this name
    #[arg(short, long)]
    name: Option<String>,
    /// Only this user's jobs
    #[arg(short, long)]
    user: Option<String>,
    /// Only jobs of this account
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Only jobs in this partition
    #[arg(short, long)]
    partition: Option<String>,
    /// Only jobs in this state: pending, running or all
    #[arg(short = 't', long)]
    state: Option<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long)]
    nodes: Option<String>,
    /// Like 7,8_2,9.0
    #[arg(value_parser = values::targets)]
    ids: Option<Targets>,
}

pub(super) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Ccancel = super::parse(words)?;

    let filter = Filter {
        targets: given.ids.unwrap_or_default().0,
        names: Vec::from_iter(given.name),
        users: Vec::from_iter(given.user),
        accounts: Vec::from_iter(given.account),
        partitions: Vec::from_iter(given.partition),
        states: super::states(given.state.as_slice())?,
        nodes: values::node_names(given.nodes.as_deref())?.unwrap_or_default(),
        ..Filter::default()
    };
    ensure!(
        filter != Filter::default() || given.state.is_some(),
        "name a job, or give a condition like --user"
    );
    let found = find(&filter).await?;
    let mut status = 0;
    for target in filter
        .targets
        .iter()
        .filter(|own| !found.iter().any(|(named, ..)| *named == Some(**own)))
    {
        let step = target
            .step
            .map(|step| format!(".{step}"))
            .unwrap_or_default();
        crate::tell(
            "ccancel",
            format_args!(
                "error: {target}{step} is not pending or running, or does not meet the conditions"
            ),
        );
        status = 1;
    }
    let mut cancelled = Vec::new();
    // One at a time, so that each is known to have been cancelled.
    for (_, target, label) in found {
        let control = Control {
            action: Action::Cancel.into(),
            filter: Some(Filter::of(target)),
            to_steps: true,
            ..Control::default()
        };
        match scancel::send("ccancel", Kind::Control(control)).await? {
            0 if given.common.json => cancelled.push(label),
            0 => printing::print(&format!(
                "{} {label} cancelled successfully.\n",
                if target.step.is_some() { "Step" } else { "Job" }
            ))?,
            failure => status = failure,
        }
    }
    if given.common.json {
        printing::print(&format!("{}\n", json!({ "cancelled": cancelled })))?;
    }
    Ok(status)
}

/// Each with the target that named it, and its label. Pending jobs come first, or they would start
/// in the room that the others leave.
async fn find(filter: &Filter) -> Result<Vec<(Option<Target>, Target, String)>> {
    let mut found = std::collections::VecDeque::new();
    let with_steps = Filter {
        steps: true,
        ..filter.clone()
    };
    each_job(Kind::Queue, with_steps, true, |job| {
        if job.status.state().is_final() || job.component.is_some_and(|own| own > 0) {
            return Ok(());
        }
        let named = filter
            .targets
            .iter()
            .filter(|own| own.names(&job.status))
            .copied()
            .map(Some);
        for named in named.chain(filter.targets.is_empty().then_some(None)) {
            let step = named.and_then(|own| own.step);
            let label = match job
                .steps
                .iter()
                .find(|own| Some(own.key().step) == step && !own.state().is_final())
            {
                Some(own) => format!("{}.{}", job.status.label(), own.key().step_name()),
                None if step.is_some() => continue,
                None => job.status.label(),
            };
            let entry = (
                named,
                Target {
                    step,
                    ..Target::job(job.status.id)
                },
                label,
            );
            if job.status.started == 0 {
                found.push_front(entry)
            } else {
                found.push_back(entry)
            }
        }
        Ok(())
    })
    .await?;
    Ok(found.into())
}
