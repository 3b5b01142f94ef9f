//! The commands of the live system. The comments here are their help text.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use ebbtide_agent::{self as agent, supervisor};
use ebbtide_controller as controller;
use ebbtide_energy::Duration;
use ebbtide_formats::{Placement, Policy};
use ebbtide_host::{DATABASE_VARIABLE, tether};
use ebbtide_learn::Choice;
use ebbtide_protocol::messages::{ApiToken, NewToken, request};
use ebbtide_protocol::{COMMANDS, Client, Patience, STATE_VARIABLE};

use crate::logging::Logging;
use crate::serving::Serving;
use crate::{output, up};

pub(crate) const AFTER_HELP: &str = "The commands of Slurm and CraneSched work on a live cluster, like ebbtide sbatch, srun, squeue \
    or cqueue; `ebbtide link` installs them all. They find it through EBBTIDE_STATE.\n\nTo see what a replay does, run `ebbtide demo`.";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a cluster on this machine: a controller, and an agent for each node
    Up(Up),
    /// Run the controller of a cluster of several machines
    Controller(Controller),
    /// Run this machine's agent
    Agent(Agent),
    /// Keep a cgroup for this machine's jobs, as a service beside its agent. Stopping it requeues them
    KeepJobs {
        /// The agent's state directory
        #[arg(long, value_name = "DIR", env = STATE_VARIABLE)]
        state: PathBuf,
    },
    /// Check a controller, a node or a Slurm to be steered, and say how to mend what is wrong
    Doctor(crate::doctor::Arguments),
    /// Print a token with which one machine can join within a day, or one for the dashboard and the
    /// JSON API
    Token(Token),
    /// Show what each account has used in each month, and what that cost
    Statement(crate::statement::Arguments),
    /// Answer the grid's calls for less power
    #[command(subcommand)]
    Event(ebbtide_commands::events::Command),
    /// Take those calls from a utility's OpenADR 3.1 server
    Openadr(crate::openadr::Arguments),
    /// Copy all of a cluster's state to a new file, while it runs
    Backup {
        /// It holds the cluster's key and its users' scripts
        file: PathBuf,
        #[command(flatten)]
        state: State,
    },
    /// Run sacct, seff, sreport or `sacctmgr show` on a file of the archive, or on a backup
    Archive {
        /// Like archive/2026-11.db
        file: PathBuf,
        /// Like `sacct --allusers --starttime 2026-11-01`
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Make a controller's new state directory from a backup
    Restore {
        /// From `ebbtide backup`
        file: PathBuf,
        #[command(flatten)]
        state: State,
        #[command(flatten)]
        database: Database,
    },
    /// Move a stopped controller's state from SQLite to PostgreSQL. Jobs run on
    Migrate {
        #[command(flatten)]
        state: State,
        /// An empty database, like postgresql://USER:PASSWORD@HOST/NAME
        #[arg(long, value_name = "URL", env = DATABASE_VARIABLE, hide_env_values = true)]
        database: String,
    },
    /// For PAM on a node: let in only the owners of its jobs, and keep them within those jobs' limits
    Admit {
        /// The agent's state directory
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
    /// Make Slurm's command names in a directory, as links to this binary
    Link {
        /// Like ~/.local/bin or /usr/local/bin
        directory: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Token {
    /// The only name under which it may join, even if that one has joined before
    #[arg(conflicts_with = "api")]
    node: Option<String>,
    /// A token with which you act through the JSON API. It replaces your last one
    #[arg(long)]
    api: bool,
    /// For root: whose token it is
    #[arg(long, requires = "api", value_name = "NAME")]
    user: Option<String>,
    /// How long it lasts
    #[arg(long, requires = "api", value_name = "DURATION", default_value = "90d", value_parser = ebbtide_formats::parse_duration)]
    lifetime: Duration,
    /// End the last one, and make no other
    #[arg(long, requires = "api")]
    revoke: bool,
}

#[derive(Args)]
pub(crate) struct State {
    /// The controller's state directory
    #[arg(long, value_name = "DIR", env = STATE_VARIABLE)]
    state: PathBuf,
}

#[derive(Args)]
pub(crate) struct Database {
    /// Keep the state in PostgreSQL, like postgresql://USER:PASSWORD@HOST/NAME [default: the one
    /// given last, or SQLite]
    #[arg(long, value_name = "URL", env = DATABASE_VARIABLE, hide_env_values = true)]
    database: Option<String>,
}

#[derive(Args)]
struct Services {
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    database: Database,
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
    services: Services,
    #[command(flatten)]
    stages: Stages,
    #[command(flatten)]
    logging: Logging,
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
    /// Where other controllers reach this one [default: --listen, with this host's name for
    /// 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    #[command(flatten)]
    services: Services,
    #[command(flatten)]
    stages: Stages,
    #[arg(long, hide = true)]
    single_user: bool,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Args)]
pub(crate) struct Agent {
    #[command(flatten)]
    daemon: Daemon,
    /// The controller's address, or each one's with commas between them [default: as given last]
    #[arg(long, value_name = "HOST:PORT", env = "EBBTIDE_CONTROLLER")]
    controller: Option<String>,
    /// To join, a token from `ebbtide token`
    #[arg(
        long,
        env = "EBBTIDE_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    token: Option<String>,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<String>,
    /// Join without resources, only to let users run commands here
    #[arg(long)]
    login: bool,
    #[arg(long, hide = true)]
    emulated: bool,
    #[command(flatten)]
    logging: Logging,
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

/// Runs the supervisor, or one of Slurm's commands by the name of a link or by the first argument.
/// These start once for each job or more, so they go around the parser of all the other commands.
pub(crate) fn run_directly(words: &[OsString]) -> Option<ExitCode> {
    let own_name = Path::new(words.first()?).file_name()?.to_str()?;
    ebbtide_commands::run(own_name, &words[1..]).or_else(|| match words.get(1)?.to_str()? {
        "supervise" => Some(crate::output::exit_code(supervisor::run())),
        agent::mpi::WORD => Some(crate::output::exit_code(agent::mpi::run())),
        agent::wrapper::WORD => Some(
            agent::wrapper::run(&words[2..])
                .unwrap_or_else(|error| crate::output::exit_code(Err(error))),
        ),
        tether::WORD => Some(tether::run(&words[2..])),
        name => ebbtide_commands::run(name, &words[2..]),
    })
}

/// A service manager can tell a fault of the cluster file, which a restart would not mend.
pub(crate) fn exit_code(outcome: Result<()>) -> ExitCode {
    const EX_CONFIG: u8 = 78;
    let is_for_good = matches!(&outcome, Err(error) if error.is::<controller::BadClusterFile>());
    let usual = output::exit_code(outcome);
    if is_for_good { EX_CONFIG.into() } else { usual }
}

/// The command finds the file as it would a cluster.
async fn read_archive(file: &Path, words: &[OsString]) -> Result<()> {
    let directory = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let served = controller::serve_archive(file, directory.path())?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(words).env(STATE_VARIABLE, directory.path());
    let status = tokio::select! {
        outcome = served => return outcome,
        status = command.status() => status?,
    };
    ensure!(status.success(), "{} has failed", words[0].display());
    Ok(())
}

pub(crate) fn run(command: Command) -> Result<()> {
    match &command {
        Command::Up(Up { logging, .. })
        | Command::Controller(Controller { logging, .. })
        | Command::Agent(Agent { logging, .. }) => logging.start(),
        _ => Logging::default().start(),
    }
    match command {
        Command::Up(Up {
            state,
            cluster,
            prices,
            listen,
            services,
            stages: Stages { policy, placement },
            logging,
        }) => {
            let database = services.database.database;
            up::run(&up::Options {
                state,
                cluster,
                prices,
                listen,
                serving: services.serving,
                logging,
                database,
                policy,
                placement,
            })
        }
        Command::Controller(Controller {
            daemon,
            cluster,
            prices,
            listen,
            advertise,
            services,
            stages,
            single_user,
            ..
        }) => {
            let web = services.serving.bind(ebbtide_web::CONTROLLER_PORT)?;
            let options = controller::Options {
                advertise,
                database: services.database.database,
                dashboard: web.url(),
                state: daemon.begin()?,
                cluster,
                listen,
                prices,
                policy: stages.policy,
                placement: stages.placement,
                single_user,
            };
            controller::run(&options, |handle| {
                ebbtide_web::serve(web, handle, &options.state)
            })
        }
        Command::Agent(Agent {
            daemon,
            controller,
            token,
            name,
            login,
            emulated,
            ..
        }) => agent::run(&agent::Options {
            state: daemon.begin()?,
            controller,
            token,
            name,
            login,
            emulated,
        }),
        Command::Token(Token {
            node,
            api,
            user,
            lifetime,
            revoke,
        }) => ebbtide_host::block_on(async {
            let lifetime = if revoke { 0 } else { lifetime.milliseconds() };
            let request = match api {
                true => request::Kind::ApiToken(ApiToken {
                    user: user.unwrap_or_default(),
                    lifetime,
                }),
                false => request::Kind::NewToken(NewToken {
                    node: node.unwrap_or_default(),
                }),
            };
            let token = Client::from_environment()?
                .call(request, Patience::Brief)
                .await?
                .token;
            if token.is_empty() {
                Ok(())
            } else {
                output::print(&(token + "\n"))
            }
        }),
        Command::Statement(arguments) => ebbtide_host::block_on(crate::statement::run(arguments)),
        Command::Openadr(arguments) => crate::openadr::run(arguments),
        Command::Event(command) => ebbtide_host::block_on(ebbtide_commands::events::run(command)),
        Command::KeepJobs { state } => agent::keep_jobs(&state),
        Command::Doctor(arguments) => ebbtide_host::block_on(crate::doctor::run(arguments)),
        Command::Archive { file, command } => ebbtide_host::block_on(read_archive(&file, &command)),
        Command::Backup { file, state } => controller::back_up(&state.state, &file),
        Command::Restore {
            file,
            state,
            database,
        } => output::print(
            &controller::restore(&file, &state.state, database.database.as_deref())?.to_string(),
        ),
        Command::Migrate { state, database } => {
            controller::migrate(&state.state, &database).map(|kept| {
                output::tell(format_args!(
                    "The controller will use the database from its next start. Its old file is {}",
                    kept.display()
                ))
            })
        }
        Command::Admit { state } => agent::admit(&state),
        Command::Link { directory } => ebbtide_protocol::link_commands(&directory, &COMMANDS),
    }
}
