//! `salloc`

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ebbtide_protocol::Client;
use ebbtide_protocol::messages::Exit;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use crate::allocation::Allocation;
use crate::{arguments, options, tell, variables};

/// Get nodes, and run a command here that can start steps on them with srun
#[derive(Parser)]
#[command(name = "salloc")]
pub(crate) struct Salloc {
    #[command(flatten)]
    tasks: options::Tasks,
    #[command(flatten)]
    job: options::Job,
    /// The command and its arguments [default: $SHELL]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Salloc = arguments::parse(&variables::before::<Salloc>(variables::SALLOC, words)?)?;
    ensure!(
        given.command.first().is_none_or(|word| word != ":"),
        "components after `:` are not supported here; sbatch takes them"
    );
    let client = Client::from_environment()?;
    let spec = given.job.spec(
        &given.tasks,
        None,
        given
            .command
            .first()
            .map_or(Path::new("interactive"), Path::new),
    )?;
    given.job.warn("salloc");
    let work_dir = spec.setting().work_dir.clone();
    let allocation = Allocation::obtain(&client, "salloc", spec, given.tasks.quiet).await?;
    let id = allocation.job.id;
    let mut ended = std::pin::pin!(allocation.ended());
    let say = |message: String| (!given.tasks.quiet).then(|| tell("salloc", message));
    say(format!("Granted job allocation {id}"));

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
        child
            .id()
            .into_iter()
            .for_each(|process| _ = kill(Pid::from_raw(process as i32), Signal::SIGHUP));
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
