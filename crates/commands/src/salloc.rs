//! `salloc`

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use ebbtide_protocol::Client;
use ebbtide_protocol::messages::{Exit, Spec, Status};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use crate::allocation::{Allocation, Haste};
use crate::{arguments, clusters, options, tell, values, variables};

/// Get nodes, and run a command here that can start steps on them with srun
#[derive(Parser)]
#[command(name = "salloc")]
pub(crate) struct Salloc {
    #[command(flatten)]
    tasks: options::Tasks,
    #[command(flatten)]
    job: options::Job,
    #[command(flatten)]
    haste: Haste,
    /// Run no command, and leave the job for `srun --jobid` until it is cancelled
    #[arg(long)]
    no_shell: bool,
    /// The signal that the command gets if the job is revoked [default: HUP]
    #[arg(short = 'K', long, value_name = "SIGNAL", num_args = 0..=1, require_equals = true, default_missing_value = "TERM", value_parser = values::signal)]
    kill_command: Option<i32>,
    /// Ring the terminal's bell when the job starts
    #[arg(long)]
    bell: bool,
    /// The command and its arguments [default: $SHELL]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    run_saying(words, |_| String::new()).await
}

/// What `news` makes of the job is printed when it has started.
pub(crate) async fn run_saying(words: &[OsString], news: fn(&Status) -> String) -> Result<i32> {
    let words = variables::before::<Salloc>(variables::SALLOC, words)?;
    let components = arguments::components(words, |own: Salloc| own.command)?;
    let mut others = components
        .iter()
        .map(|own| arguments::parse_aloud(own))
        .collect::<Result<Vec<Salloc>>>()?;
    let mut given = others.remove(0);
    if let Some(last) = others.last() {
        given.command.clone_from(&last.command);
    }
    clusters::named_by(given.job.clusters.as_deref()).await?;
    let client = Client::from_environment()?;
    let unnamed = if given.no_shell {
        "no-shell"
    } else {
        "interactive"
    };
    let name = given.command.first().map_or(Path::new(unnamed), Path::new);
    let shapes = others
        .iter()
        .map(|own| given.job.shape_of_another(&own.job, &own.tasks));
    let spec = Spec {
        components: shapes.collect::<Result<_>>()?,
        is_detached: given.no_shell,
        ..given.job.spec(&given.tasks, None, name)?
    };
    let work_dir = spec.setting().work_dir.clone();
    let allocation = Allocation::obtain(
        &client,
        "salloc",
        spec,
        given.tasks.quiet,
        given.haste.patience(),
    )
    .await?;
    let id = allocation.job.id;
    let mut ended = std::pin::pin!(allocation.ended());
    let say = |message: String| (!given.tasks.quiet).then(|| tell("salloc", message));
    let bell = if given.bell { "\x07" } else { "" };
    say(format!("Granted job allocation {id}{bell}"));
    crate::printing::print(&news(&allocation.job))?;
    if given.no_shell {
        return Ok(0);
    }

    // Ctrl-C is for the command.
    let _ignored = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
    ];
    let program = given
        .command
        .first()
        .cloned()
        .or_else(|| std::env::var_os("SHELL"))
        .unwrap_or("/bin/sh".into());
    let mut environment = allocation.environment();
    environment.use_state(&options::absolute(client.directory())?);
    let mut command = tokio::process::Command::new(&program);
    command
        .args(given.command.iter().skip(1))
        .env_clear()
        .envs(environment.iter())
        .current_dir(&work_dir);
    let outcome = async {
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {} in {work_dir}", program.display()))?;
        tokio::select! {
            status = child.wait() => return Ok((Exit::from(status?), false)),
            ending = &mut ended => tell("salloc", format_args!("Job allocation {id} has been revoked: {}", ending?)),
        }
        // An interactive shell ignores SIGTERM.
        let signal = given
            .kill_command
            .map_or(Ok(Signal::SIGHUP), Signal::try_from)?;
        child
            .id()
            .into_iter()
            .for_each(|process| _ = kill(Pid::from_raw(process as i32), signal));
        anyhow::Ok((child.wait().await?.into(), true))
    };
    let outcome = outcome.await;
    if !matches!(outcome, Ok((_, true))) {
        say(format!("Relinquishing job allocation {id}"));
        allocation
            .release(
                outcome
                    .as_ref()
                    .map_or(Exit { code: 1, signal: 0 }, |&(exit, _)| exit),
            )
            .await?;
    }
    Ok(outcome?.0.status())
}
