//! `sattach`

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ebbtide_protocol::Client;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, Frame, Step, Target, exchange, frame};
use itertools::Itertools;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::listing::each_job;
use crate::relay::{Channel, RawMode, Writer};
use crate::values::{self, Targets};
use crate::{arguments, printing};

/// Follow the output of a step that srun has started, and give it input. It runs on when you leave
#[derive(Parser)]
#[command(name = "sattach")]
pub(crate) struct Sattach {
    /// Begin each line with its task's rank
    #[arg(short, long)]
    label: bool,
    /// Only this task's standard output
    #[arg(long, value_name = "RANK")]
    output_filter: Option<u32>,
    /// Only this task's standard error
    #[arg(long, value_name = "RANK")]
    error_filter: Option<u32>,
    /// Only show where its tasks are
    #[arg(long)]
    layout: bool,
    /// Pass each key on as it is typed, for a step with a terminal
    #[arg(long)]
    pty: bool,
    /// Print only errors, as always
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Like 7.0
    #[arg(value_name = "JOB.STEP", value_parser = values::targets)]
    step: Targets,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sattach = arguments::parse_aloud(words)?;
    let step = find(given.step.0[0]).await?;
    if given.layout {
        return printing::print(&layout(&step)).map(|()| 0);
    }
    let channels = Channel::all(&Client::from_environment()?, &step);
    let (sender, mut frames) = mpsc::channel(64);
    let followers: JoinSet<_> = channels
        .iter()
        .map(|own| follow(own.clone(), sender.clone()))
        .collect();
    drop(sender);
    let _raw_mode = given.pty.then(RawMode::enter);
    tokio::spawn(interject(channels));
    let mut writer = Writer::new([None, None], given.label, given.label)?;
    let mut status = 0;
    while let Some(frame) = frames.recv().await {
        let only = match frame.kind {
            Some(frame::Kind::Stdout(_)) => given.output_filter,
            Some(frame::Kind::Exit(exit)) => {
                status = status.max(exit.status());
                None
            }
            _ => given.error_filter,
        };
        if only.is_none_or(|rank| rank == frame.rank) {
            writer.take(&frame)?;
        }
    }
    writer.finish()?;
    followers
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    Ok(status)
}

async fn find(target: Target) -> Result<Step> {
    ensure!(target.step.is_some(), "it needs a step, like {target}.0");
    let filter = Filter {
        steps: true,
        ..Filter::of(target)
    };
    let mut found = None;
    each_job(Kind::Queue, filter, true, |job| {
        let mut steps = job.steps.iter().copied();
        found = found.take().or(steps
            .find(|own| Some(own.key().step) == target.step)
            .cloned());
        Ok(())
    })
    .await?;
    found.context("Could not get job step info: Invalid job id specified")
}

fn layout(step: &Step) -> String {
    let mut text = format!(
        "Job step layout:\n\t{} tasks, {} nodes ({})\n\n",
        step.task_count(),
        step.parts.len(),
        step.node_list()
    );
    for (position, (part, ranks)) in step.parts.iter().zip(step.ranks()).enumerate() {
        text += &format!(
            "\tNode {position} ({}), {} task(s): {}\n",
            part.node,
            part.tasks,
            ranks.iter().join(" ")
        );
    }
    text
}

async fn follow(channel: Channel, frames: mpsc::Sender<Frame>) -> Result<()> {
    let mut next = 0;
    loop {
        let output = channel.exchange(exchange::Kind::FollowFrom(next)).await?;
        next = output.next;
        for frame in output.frames {
            frames.send(frame).await?;
        }
        if output.over {
            return Ok(());
        }
    }
}

/// The end of this input is not that of the tasks'.
async fn interject(channels: Vec<Channel>) -> Result<()> {
    let mut input = tokio::io::stdin();
    let mut data = Vec::with_capacity(1 << 16);
    while input.read_buf(&mut data).await? > 0 {
        for channel in &channels {
            channel
                .exchange(exchange::Kind::Interject(data.clone()))
                .await?;
        }
        data.clear();
    }
    Ok(())
}
