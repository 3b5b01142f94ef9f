//! The controller. One thread owns the core and the store; a server beside it turns calls into
//! events.
//!
//! It takes events in batches. A batch changes the state, is followed by one pass and one commit,
//! and only then is anything answered or ordered. So whatever the outside has seen is on disk.

#![cfg(target_os = "linux")]

mod accounting;
mod clock;
mod engine;
mod jobs;
mod mirror;
mod nodes;
mod server;
mod site;
mod stages;
mod store;

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use ebbtide_core::{Memory, NodeId, Scheduler};
use ebbtide_energy::Time;
use ebbtide_feeds::{KnownPrices, PriceSource};
use ebbtide_protocol::authority::Authority;
use ebbtide_protocol::messages::{Arrangements, Grant, Order, Reply, StepKey, Totals};
use ebbtide_protocol::state_dir::StateDir;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tonic::Status;

use accounting::Books;
use engine::Event;
use jobs::{Jobs, control, steps, watch};
use nodes::Node;
use nodes::membership::Roster;
use server::leadership::{Lead, Standby};
use server::turns;
use site::Site;
use store::{Location, Store, storage};

pub use server::Handle;
pub use store::restore::{Restored, restore};
pub use store::storage::{back_up, migrate};

/// How to run a controller.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its state directory.
    pub state: PathBuf,
    /// The cluster file.
    pub cluster: PathBuf,
    /// Where agents connect.
    pub listen: SocketAddr,
    /// Where other controllers reach it, if not by its host's name.
    pub advertise: Option<String>,
    /// The address of a PostgreSQL database, in place of a file. It is remembered.
    pub database: Option<String>,
    /// The dashboard's address, for people.
    pub dashboard: String,
    /// A price file, in place of the one in the cluster file.
    pub prices: Option<PathBuf>,
    /// A policy as a replay names it, in place of the cluster file's.
    pub policy: Option<String>,
    /// The same for the placement.
    pub placement: Option<String>,
    /// Whether to refuse the jobs of other users, which agents that are not root could not run.
    pub single_user: bool,
}

/// Runs until SIGTERM or SIGINT. Jobs run on without it. `beside` is another server, which lasts
/// for as long.
pub fn run<F: Future<Output = Result<()>>>(
    options: &Options,
    beside: impl FnOnce(Handle) -> F,
) -> Result<()> {
    ebbtide_host::processes::keep_descriptors_from_children()?;
    let site = Site::read(options)?;
    let directory = StateDir::open(&options.state, "controller")?;
    let private = directory.subdirectory(storage::PRIVATE, 0o700)?;
    directory.link_commands()?;
    let (events, inbox) = mpsc::channel();
    let source = PriceSource {
        site: &site.file,
        folder: &site.folder,
        file: options.prices.as_deref(),
        cache: &private,
    };
    let sender = events.clone();
    let prices = source.follow(instant(ebbtide_host::now()), move |update| {
        sender.send(engine::Event::Series(update)).is_ok()
    })?;
    let location = storage::locate(&private, options.database.as_deref())?;
    storage::check(&private, &location)?;
    let key = location
        .open()?
        .establish(storage::AUTHORITY, &Authority::new_key()?)?;
    storage::remember(&private, options.database.as_deref())?;
    let by_name = || format!("{}:{}", ebbtide_host::host_name(), options.listen.port());
    let surroundings = Arc::new(Surroundings {
        authority: Authority::with_key(&key)?,
        name: site.file.name.clone(),
        location,
        address: options.advertise.clone().unwrap_or_else(|| {
            if options.listen.ip().is_unspecified() {
                by_name()
            } else {
                options.listen.to_string()
            }
        }),
        dashboard: options.dashboard.clone(),
        lead: Default::default(),
        roster: Roster::default(),
        turns: turns::Turns::default(),
        witness: private.join(storage::WITNESS),
        single_user: options.single_user,
        events,
    });
    ebbtide_host::block_on(async {
        let stop = ebbtide_host::termination()?;
        let handle = Handle(surroundings.clone());
        let served = server::serve(
            options.listen,
            &directory.path,
            site.file.operation.node_timeout,
            handle.clone(),
        )?;
        tracing::info!(
            "the controller of {} listens on {}, and its dashboard is {}",
            site.file.name,
            options.listen,
            options.dashboard
        );
        let standby = Standby {
            site,
            prices,
            surroundings: surroundings.clone(),
            inbox,
            runtime: tokio::runtime::Handle::current(),
        };
        let mut engine = tokio::task::spawn_blocking(move || standby.run());
        tokio::select! {
            outcome = served => return outcome.context("the server has failed"),
            outcome = beside(handle) => return outcome.context("the dashboard has failed"),
            outcome = &mut engine => return outcome?,
            () = stop => drop(surroundings.events.send(Event::Stop)),
        }
        engine.await?
    })
}

/// What the controller shares with its server.
struct Surroundings {
    authority: Authority,
    /// The cluster's.
    name: String,
    location: Location,
    /// Where other controllers reach this one.
    address: String,
    dashboard: String,
    lead: tokio::sync::watch::Sender<Lead>,
    roster: Roster,
    turns: turns::Turns,
    /// The file that counts this controller's commits.
    witness: PathBuf,
    single_user: bool,
    events: mpsc::Sender<Event>,
}

type Responder<T = Reply> = oneshot::Sender<Result<T, Status>>;

struct Controller {
    surroundings: Arc<Surroundings>,
    site: Site,
    prices: KnownPrices,
    store: Store,
    scheduler: Scheduler,
    /// What an earlier core had learned, until this one has been told of every job.
    unrecalled: Option<Memory>,
    jobs: Jobs,
    /// By the core's ids.
    nodes: Vec<Node>,
    /// After a restore, those that have yet to say what they run.
    unchecked: BTreeSet<NodeId>,
    /// The requests about more jobs than one batch takes.
    sweeps: VecDeque<control::Sweep>,
    /// The time of this batch, which runs backwards only with a step of the clock.
    now: Time,
    alarms: BTreeSet<(Time, Alarm)>,
    /// The jobs that must be looked at again before the next pass.
    to_review: Vec<u64>,
    /// By submission.
    watchers: FxHashMap<u64, Vec<watch::Watcher>>,
    exchanges: steps::Exchanges,
    user_names: FxHashMap<u32, String>,
    books: Books,
    arrangements: Arrangements,
    /// By digest.
    api_tokens: FxHashMap<Vec<u8>, Grant>,
    totals: Totals,
    /// When they were last added to.
    metered: Time,
    effects: Vec<Effect>,
    /// Why the last commit failed, for as long as the store takes no writes.
    stalled: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Job(u64),
    Node(NodeId),
    Stray(u64),
    Reservations,
    Meter,
}

/// What must wait for the commit.
enum Effect {
    Reply(Responder, Box<Result<Reply, Status>>),
    Joined(Responder<Vec<u8>>, Result<Vec<u8>, Status>),
    Order(NodeId, Order),
    /// So that a batch holds one request of each lane at most.
    EndTurn(turns::Turn),
    /// With the position of the node's part. The order is put together when it is sent.
    Launch(StepKey, usize),
    Switch {
        node: NodeId,
        on: bool,
    },
}

fn refusal(cause: impl Into<String>) -> Status {
    Status::failed_precondition(cause)
}

fn instant(milliseconds: i64) -> Time {
    Time::from_milliseconds(milliseconds)
}
