//! The commands of the live system. The comments here are their help text.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use ebbtide_cluster::protocol::{NewToken, request};
use ebbtide_cluster::{COMMANDS, Client, Patience, STATE_VARIABLE, agent, controller, supervisor, up};
use ebbtide_core::Placement;
use ebbtide_learn::Choice;
use ebbtide_sim::Policy;

use crate::output;

pub(crate) const AFTER_HELP: &str = "Slurm's commands work on a live cluster: ebbtide sbatch, srun, salloc, squeue, sinfo, scancel, \
    scontrol and sacct. They find it through EBBTIDE_STATE.\n\nTo see what a replay does, run `ebbtide demo`.";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a cluster on this machine: a controller, and an agent for each node
    Up(Up),
    /// Run the controller of a cluster of several machines
    Controller(Controller),
    /// Run this machine's agent
    Agent(Agent),
    /// Print a token with which one machine can join, within a day
    Token {
        /// The only name under which it may join, even if that one has joined before
        node: Option<String>,
    },
    /// Make Slurm's command names in a directory, as links to this binary
    Link {
        /// Like ~/.local/bin or /usr/local/bin
        directory: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Up {
    /// The directory that keeps the cluster's jobs and keys
    #[arg(long, value_name = "DIR", env = STATE_VARIABLE)]
    state: PathBuf,
    /// The cluster file [default: this machine alone]
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// Electricity prices to follow [default: those of the cluster file]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Where agents connect, like 0.0.0.0:7817 [default: any port on loopback]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    stages: Stages,
}

#[derive(Args)]
struct Stages {
    /// always-on, power-down, planner or learned:DIR [default: the cluster file's, or planner]
    #[arg(long, value_parser = |text: &str| text.parse::<Choice<Policy>>().map(|_| text.to_string()))]
    policy: Option<String>,
    /// Any placement of a replay, or learned:DIR [default: the cluster file's, or best-fit]
    #[arg(long, value_name = "RULE", value_parser = |text: &str| text.parse::<Choice<Placement>>().map(|_| text.to_string()))]
    placement: Option<String>,
}

#[derive(Args)]
pub(crate) struct Controller {
    #[command(flatten)]
    daemon: Daemon,
    /// The cluster file
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    /// Electricity prices to follow [default: those of the cluster file]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Where agents connect. For other machines, give 0.0.0.0:7817
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7817")]
    listen: SocketAddr,
    #[command(flatten)]
    stages: Stages,
    #[arg(long, hide = true)]
    single_user: bool,
}

#[derive(Args)]
pub(crate) struct Agent {
    #[command(flatten)]
    daemon: Daemon,
    /// The controller's address [default: the one given last]
    #[arg(long, value_name = "HOST:PORT")]
    controller: Option<String>,
    /// To join, a token from `ebbtide token`
    #[arg(long, env = "EBBTIDE_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<String>,
    /// Join without resources, only to let users run commands here
    #[arg(long)]
    login: bool,
    #[arg(long, hide = true)]
    emulated: bool,
}

#[derive(Args)]
struct Daemon {
    /// Its own state directory
    #[arg(long, value_name = "DIR", env = STATE_VARIABLE)]
    state: PathBuf,
    #[arg(long, hide = true)]
    die_with_parent: bool,
}

impl Daemon {
    fn begin(self) -> Result<PathBuf> {
        if self.die_with_parent {
            up::die_with_parent()?;
        }
        Ok(self.state)
    }
}

/// Runs the supervisor, or one of Slurm's commands by the name of a link or by the first argument. These
/// start once for each job or more, so they go around the parser of all the other commands.
pub(crate) fn run_directly(words: &[OsString]) -> Option<ExitCode> {
    let own_name = Path::new(words.first()?).file_name()?.to_str()?;
    ebbtide_slurm::run(own_name, &words[1..]).or_else(|| match words.get(1)?.to_str()? {
        "supervise" => Some(crate::exit_code(supervisor::run())),
        name => ebbtide_slurm::run(name, &words[2..]),
    })
}

pub(crate) fn run(command: Command) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    match command {
        Command::Up(Up { state, cluster, prices, listen, stages: Stages { policy, placement } }) => {
            up::run(&up::Options { state, cluster, prices, listen, policy, placement })
        }
        Command::Controller(Controller { daemon, cluster, prices, listen, stages, single_user }) => {
            controller::run(&controller::Options {
                state: daemon.begin()?,
                cluster,
                listen,
                prices,
                policy: stages.policy,
                placement: stages.placement,
                single_user,
            })
        }
        Command::Agent(Agent { daemon, controller, token, name, login, emulated }) => {
            agent::run(&agent::Options { state: daemon.begin()?, controller, token, name, login, emulated })
        }
        Command::Token { node } => ebbtide_cluster::block_on(async {
            let request = request::Kind::NewToken(NewToken { node: node.unwrap_or_default() });
            output::print(&(Client::from_environment()?.call(request, Patience::Brief).await?.token + "\n"))
        }),
        Command::Link { directory } => ebbtide_cluster::link_commands(&directory, &COMMANDS),
    }
}
