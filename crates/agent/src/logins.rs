//! Lets a login onto a node only for the owner of a job there, and puts it in that job's cgroups.
//!
//! PAM runs `ebbtide admit` as a child of the login's `sshd`. That asks the agent, over a socket
//! that only the agent's own user can reach.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ebbtide_protocol::gateway::Backend;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Caller, Confinement, Filter, Reply, State, StepKey};
use ebbtide_protocol::state_dir;
use nix::unistd::{Pid, User};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use crate::event::Event;
use crate::journal::JOURNALS;
use crate::processors::{self, Processors};
use crate::steps::Steps;

const SOCKET: &str = "logins.sock";
const ADMITTED: &str = "admitted";
/// How long the controller gets to name the user's jobs. Without it, those count that the node
/// knows of.
const PATIENCE: Duration = Duration::from_secs(5);

/// A login that waits to be let in.
pub(crate) struct Login {
    uid: u32,
    process: Pid,
    /// The user's running jobs on this node, if the controller has said.
    jobs: Option<Reply>,
    answer: oneshot::Sender<String>,
}

/// `ebbtide admit`. Root is always let in.
pub fn admit(state: &Path) -> Result<()> {
    let name = env::var("PAM_USER").context("PAM_USER is not set; this command is for pam_exec")?;
    let user = User::from_name(&name)?.with_context(|| format!("there is no user {name}"))?;
    if user.uid.is_root() {
        return Ok(());
    }
    let ask = || {
        let mut agent = state_dir::connect_blocking(&state.join(JOURNALS), SOCKET)?;
        agent.set_read_timeout(Some(3 * PATIENCE))?;
        writeln!(agent, "{} {}", user.uid, Pid::parent())?;
        BufReader::new(agent)
            .lines()
            .next()
            .unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
    };
    match ask().context("Access denied: this node's agent does not answer")? {
        answer if answer == ADMITTED => Ok(()),
        cause => bail!("Access denied: {cause}"),
    }
}

/// Opens the socket now, and serves it in the background.
pub(crate) fn listen(
    state: &Path,
    node: &str,
    controller: impl Backend,
    events: mpsc::UnboundedSender<Event>,
) -> io::Result<()> {
    let listener = state_dir::listen(&state.join(JOURNALS), SOCKET)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let node = node.to_owned();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((connection, _)) => {
                    _ = tokio::spawn(serve(
                        connection,
                        node.clone(),
                        controller.clone(),
                        events.clone(),
                    ))
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

async fn serve(
    connection: tokio::net::UnixStream,
    node: String,
    controller: impl Backend,
    events: mpsc::UnboundedSender<Event>,
) -> Result<()> {
    let mut connection = tokio::io::BufReader::new(connection);
    let mut line = String::new();
    connection.read_line(&mut line).await?;
    let (uid, process) = line.trim().split_once(' ').context("not a login")?;
    let filter = Filter {
        users: vec![uid.into()],
        nodes: vec![node],
        states: vec![State::Running.into()],
        ..Filter::default()
    };
    let uid = uid.parse()?;
    let jobs = tokio::time::timeout(PATIENCE, list(controller, uid, filter)).await;
    let (answer, answered) = oneshot::channel();
    let login = Login {
        uid,
        process: Pid::from_raw(process.parse()?),
        jobs: jobs.ok().flatten(),
        answer,
    };
    let _ = events.send(Event::Login(login.into()));
    let line = answered.await? + "\n";
    Ok(connection.write_all(line.as_bytes()).await?)
}

/// The first page that has any.
async fn list(controller: impl Backend, uid: u32, mut filter: Filter) -> Option<Reply> {
    loop {
        let request = Kind::Queue(filter.clone()).into();
        let page = controller
            .call(Caller { uid, gid: 0 }, request)
            .await
            .ok()?;
        if page.next == 0 || !page.rows.is_empty() {
            return Some(page);
        }
        filter.from = page.next;
    }
}

impl Login {
    /// Into the user's latest job. Returns its run, if there is one.
    pub(crate) fn decide(self, node: &str, steps: &mut Steps) -> Option<StepKey> {
        let outcome = self.enter(node, steps);
        let _ = self.answer.send(match &outcome {
            Ok(_) => ADMITTED.into(),
            Err(error) => format!("{error:#}"),
        });
        outcome.ok()
    }

    fn enter(&self, node: &str, steps: &mut Steps) -> Result<StepKey> {
        let refusal = || format!("you have no running job on {node}");
        let (key, tenancy) = match &self.jobs {
            Some(jobs) => {
                let run = jobs.rows.last().with_context(refusal)?.status();
                let spec = jobs.specs.get(&run.submission).with_context(refusal)?;
                let share = run
                    .shares
                    .iter()
                    .find(|own| own.node == node)
                    .with_context(refusal)?;
                let key = StepKey {
                    job: run.id,
                    run: run.run,
                    step: 0,
                };
                let tenancy =
                    steps
                        .tenants
                        .admit(key, &spec.of_run(run), share, steps.cpus, &steps.gpus)?;
                (key, tenancy)
            }
            None => {
                let latest = steps.tenants.iter().rfind(|(_, own)| own.uid == self.uid);
                let (&key, tenancy) = latest.with_context(refusal)?;
                (key, tenancy.clone())
            }
        };
        let confinement = steps.admit_login(key, tenancy)?;
        confine(self.process, confinement)
            .context("the login cannot be put in the job's cgroups")?;
        Ok(key)
    }
}

fn confine(process: Pid, confinement: Confinement) -> Result<()> {
    // Nothing else would end it with the job.
    anyhow::ensure!(!confinement.cgroup_files.is_empty(), "there are none");
    for file in &confinement.cgroup_files {
        fs::write(
            Path::new(file).with_file_name("cgroup.procs"),
            process.to_string(),
        )?;
    }
    let cpus = processors::cpu_set(&Processors(confinement.cpus).ids())?;
    Ok(nix::sched::sched_setaffinity(process, &cpus)?)
}
