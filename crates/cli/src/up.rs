//! A whole cluster on this machine: a controller and an agent for each node, each started again if
//! it dies.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ebbtide_agent::{self as agent, Machine};
use ebbtide_core::{Resources, Slot};
use ebbtide_formats::{Source, hostlist, read_cluster};
use ebbtide_protocol::messages::{Hardware, NewToken, Nothing, request};
use ebbtide_protocol::state_dir::{SOCKET, STATE_VARIABLE, StateDir};
use ebbtide_protocol::{Client, Patience};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use crate::logging::Logging;
use crate::serving::Serving;

/// Each node is a process here.
const MOST_NODES: usize = 512;
/// How often it looks whether the controller has another cluster file.
const POLL: Duration = Duration::from_millis(250);

/// How to run the cluster.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// The state directory.
    pub(crate) state: PathBuf,
    /// The cluster file. Without one, this machine is the only node.
    pub(crate) cluster: Option<PathBuf>,
    /// A price file, in place of the one in the cluster file.
    pub(crate) prices: Option<PathBuf>,
    /// A policy as a replay names it, in place of the cluster file's.
    pub(crate) policy: Option<String>,
    /// The same for the placement.
    pub(crate) placement: Option<String>,
    /// Where agents connect, if other machines are to join.
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) serving: Serving,
    pub(crate) logging: Logging,
    /// The address of a PostgreSQL database, in place of a file.
    pub(crate) database: Option<String>,
}

struct Daemon {
    name: String,
    /// For an agent, its node and whether that is one of several.
    node: Option<(String, bool)>,
    command: Command,
    child: Child,
}

/// Runs until SIGTERM or SIGINT, and then stops all that it has started. Running jobs are requeued.
pub(crate) fn run(options: &Options) -> Result<()> {
    ebbtide_host::processes::keep_descriptors_from_children()?;
    let directory = StateDir::open(&options.state, "up")?;
    let machine = Machine::detect();
    let file = options
        .cluster
        .clone()
        .map_or_else(|| describe(&machine.hardware(), &directory.path), Ok)?;
    let nodes = declared_nodes(Source::open(&file)?, &machine)?;
    // This must happen while the process is alone in its cgroup.
    agent::claim_unified();
    ebbtide_host::block_on(async {
        let stop = ebbtide_host::termination()?;
        let mut daemons = Vec::new();
        let outcome = tokio::select! {
            outcome = serve(options, &directory.path, &file, &machine, &nodes, &mut daemons) => outcome,
            () = stop => Ok(()),
        };
        // The controller goes first, so that nothing new starts.
        for (group, signal) in [(0..1, Signal::SIGTERM), (1..usize::MAX, Signal::SIGUSR1)] {
            let members = daemons.iter_mut().take(group.end).skip(group.start);
            let members: Vec<_> = members.collect();
            members.iter().for_each(|daemon| daemon.signal(signal));
            for daemon in members {
                daemon.child.wait().await?;
            }
        }
        let _ = std::fs::remove_file(directory.path.join(SOCKET));
        outcome
    })
}

async fn serve(
    options: &Options,
    state: &Path,
    file: &Path,
    machine: &Machine,
    nodes: &[String],
    daemons: &mut Vec<Daemon>,
) -> Result<()> {
    let mut deaths = signal(SignalKind::child())?;
    let mut hang_ups = signal(SignalKind::hangup())?;
    let listen = TcpListener::bind(options.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()))
        .and_then(|listener| listener.local_addr());
    let listen = listen.context("cannot listen for agents")?;
    let mut controller = daemon_command("controller", state, options)?;
    controller
        .arg("--cluster")
        .arg(file)
        .arg(format!("--listen={listen}"));
    controller.args(
        options
            .prices
            .iter()
            .flat_map(|prices| ["--prices".as_ref(), prices.as_os_str()]),
    );
    controller.args(
        options
            .policy
            .iter()
            .map(|policy| format!("--policy={policy}")),
    );
    controller.args(
        options
            .placement
            .iter()
            .map(|placement| format!("--placement={placement}")),
    );
    controller.args(options.serving.words());
    controller.envs(
        options
            .database
            .iter()
            .map(|url| (ebbtide_host::DATABASE_VARIABLE, url)),
    );
    controller.args((!nix::unistd::geteuid().is_root()).then_some("--single-user"));
    daemons.push(Daemon::start(None, controller)?);

    let address = if listen.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, listen.port()).into()
    } else {
        listen
    };
    let agents = Agents {
        options,
        state,
        address,
    };
    agents.start(nodes, daemons, &mut deaths).await?;
    let client = Client::new(state);
    unless_any_dies(all_nodes_linked(&client, nodes), daemons, &mut deaths).await?;
    tracing::info!(
        "the cluster is up. To use it:\n\n    export {STATE_VARIABLE}={}\n    ebbtide sbatch --wrap hostname\n",
        state.display()
    );

    let applied = ebbtide_controller::applied_file(state);
    let version = || applied.metadata().and_then(|own| own.modified()).ok();
    let mut seen = version();
    let mut polls = tokio::time::interval(POLL);
    loop {
        let (position, status) = tokio::select! {
            death = next_death(daemons, &mut deaths) => death?,
            _ = hang_ups.recv() => {
                daemons[0].signal(Signal::SIGHUP);
                continue;
            }
            _ = polls.tick() => {
                if std::mem::replace(&mut seen, version()) != seen
                    && let Err(error) = agents.follow(&applied, file, machine, daemons, &mut deaths).await
                {
                    tracing::error!("{error:#}");
                }
                continue;
            }
        };
        let daemon = &mut daemons[position];
        tracing::warn!(
            "{} has ended with {status}, and is started again",
            daemon.name
        );
        // One that fails by itself may well do so again.
        tokio::time::sleep(Duration::from_millis(if status.code().is_some() {
            1000
        } else {
            50
        }))
        .await;
        daemon.child = daemon.command.env_remove("EBBTIDE_TOKEN").spawn()?;
    }
}

/// What every agent is started with.
struct Agents<'a> {
    options: &'a Options,
    state: &'a Path,
    address: SocketAddr,
}

impl Agents<'_> {
    /// Goes by the controller's copy of `file`, which it has checked.
    async fn follow(
        &self,
        applied: &Path,
        file: &Path,
        machine: &Machine,
        daemons: &mut Vec<Daemon>,
        deaths: &mut tokio::signal::unix::Signal,
    ) -> Result<()> {
        let nodes = declared_nodes(Source::copy_of(file, std::fs::read(applied)?)?, machine)?;
        let is_outdated = |(name, is_emulated): &(String, bool)| {
            !nodes.contains(name) || *is_emulated != (nodes.len() > 1)
        };
        let outdated = daemons.extract_if(.., |own| own.node.as_ref().is_some_and(is_outdated));
        for mut daemon in outdated.collect::<Vec<_>>() {
            daemon.signal(Signal::SIGTERM);
            daemon.child.wait().await?;
        }
        self.start(&nodes, daemons, deaths).await
    }

    /// For those of `nodes` that have none.
    async fn start(
        &self,
        nodes: &[String],
        daemons: &mut Vec<Daemon>,
        deaths: &mut tokio::signal::unix::Signal,
    ) -> Result<()> {
        let client = Client::new(self.state);
        let is_emulated = nodes.len() > 1;
        for node in nodes {
            let wanted = Some((node.clone(), is_emulated));
            if daemons.iter().any(|own| own.node == wanted) {
                continue;
            }
            let own_state = self.state.join("nodes").join(node);
            let mut agent = daemon_command("agent", &own_state, self.options)?;
            agent
                .args([
                    format!("--controller={}", self.address),
                    format!("--name={node}"),
                ])
                .args(is_emulated.then_some("--emulated"));
            if !agent::has_joined(&own_state) {
                let request = request::Kind::NewToken(NewToken { node: node.clone() });
                let token = client.call(request, Patience::Endless);
                // An agent that dies meanwhile is the caller's to start again.
                let token = unless_any_dies(token, &mut daemons[..1], deaths)
                    .await?
                    .token;
                agent.env("EBBTIDE_TOKEN", token);
            }
            daemons.push(Daemon::start(wanted, agent)?);
        }
        Ok(())
    }
}

/// Makes this daemon stop when `up` is killed, so that the next `up` finds its directory free.
pub(crate) fn die_with_parent() -> Result<()> {
    Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
}

impl Daemon {
    fn signal(&self, signal: Signal) {
        if let Some(id) = self.child.id() {
            let _ = kill(Pid::from_raw(id as i32), signal);
        }
    }

    fn start(node: Option<(String, bool)>, mut command: Command) -> Result<Daemon> {
        let name = match &node {
            Some((node, _)) => format!("the agent of {node}"),
            None => "the controller".into(),
        };
        Ok(Daemon {
            child: command
                .spawn()
                .with_context(|| format!("cannot start {name}"))?,
            name,
            node,
            command,
        })
    }
}

/// It is in a process group of its own, so that Ctrl-C reaches only `up`, which stops things in
/// order.
fn daemon_command(role: &str, state: &Path, options: &Options) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([role, "--die-with-parent", "--state"])
        .arg(state)
        .args(options.logging.words())
        .env_remove("EBBTIDE_TOKEN")
        .env_remove(ebbtide_host::DATABASE_VARIABLE)
        .stdin(Stdio::null())
        .process_group(0);
    Ok(command)
}

async fn next_death(
    daemons: &mut [Daemon],
    deaths: &mut tokio::signal::unix::Signal,
) -> Result<(usize, ExitStatus)> {
    loop {
        for (position, daemon) in daemons.iter_mut().enumerate() {
            if let Some(status) = daemon.child.try_wait()? {
                return Ok((position, status));
            }
        }
        deaths.recv().await;
    }
}

async fn unless_any_dies<T>(
    work: impl Future<Output = Result<T>>,
    daemons: &mut [Daemon],
    deaths: &mut tokio::signal::unix::Signal,
) -> Result<T> {
    let (position, _) = tokio::select! {
        outcome = work => return outcome,
        death = next_death(daemons, deaths) => death?,
    };
    bail!("{} could not start", daemons[position].name)
}

async fn all_nodes_linked(client: &Client, nodes: &[String]) -> Result<()> {
    loop {
        let view = client
            .call(request::Kind::Cluster(Nothing {}), Patience::Endless)
            .await?
            .cluster
            .unwrap_or_default();
        if view
            .nodes
            .iter()
            .take(nodes.len())
            .all(|node| node.is_reachable)
        {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Writes a cluster file for this machine.
fn describe(hardware: &Hardware, state: &Path) -> Result<PathBuf> {
    let path = state.join("detected.toml");
    let Hardware {
        cpus,
        memory,
        gpus,
        gpu_model,
    } = hardware;
    let name = Some(ebbtide_host::host_name())
        .filter(|name| hostlist::expand(name, 1).is_ok())
        .unwrap_or("localhost".into());
    let zone = jiff::tz::TimeZone::system();
    let model = if gpu_model.is_empty() {
        String::new()
    } else {
        format!("gpu_model = {}\n", toml::Value::from(gpu_model.as_str()))
    };
    // The default watts are those of a node with 96 cores.
    let [busy, idle] = [450, 150].map(|watts| (f64::from(watts * cpus) / 96.0).ceil());
    let text = format!(
        "# Written anew by each `ebbtide up` without --cluster. Copy it to make changes.\nversion = 1\nname = \"local\"\n\
         timezone = \"{}\"\nassumed_watts = true\n\n[[nodes]]\nnames = \"{name}\"\n\
         resources = {{ cpu = {cpus}, memory = \"{}MiB\", gpu = {gpus} }}\nwatts = {{ busy = {busy}, idle = {idle}, per_gpu = 300 }}\n{model}",
        ebbtide_formats::zone_name(&zone),
        memory >> 20,
    );
    if std::fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

fn declared_nodes(source: Source, machine: &Machine) -> Result<Vec<String>> {
    let site = read_cluster(source)?;
    let count = site.cluster.node_count() as usize;
    ensure!(
        count <= MOST_NODES,
        "the cluster file has {count} nodes, but `ebbtide up` runs at most {MOST_NODES} on one machine"
    );
    let total = site.cluster.capacity();
    let [cpus, gpus] = [Slot::CPU, Slot::GPU].map(|slot| (total[slot] / Resources::WHOLE) as u32);
    let memory = if total[Slot::MEMORY] == Resources::UNLIMITED {
        0
    } else {
        total[Slot::MEMORY]
    };
    // A single agent warns by itself.
    if count > 1 {
        machine.warn_if_short_of(&Hardware {
            cpus,
            memory,
            gpus,
            gpu_model: String::new(),
        });
    }
    let names = site
        .operation
        .groups
        .iter()
        .map(|group| hostlist::expand(&group.names, MOST_NODES).map_err(anyhow::Error::msg));
    let names = names.collect::<Result<Vec<_>>>()?.concat();
    ensure!(
        names.iter().all(|name| !name.starts_with('.')),
        "a node's name does not begin with a dot"
    );
    Ok(names)
}
