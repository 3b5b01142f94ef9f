//! The controller. One thread owns the core and the store; a server beside it turns calls into events.
//!
//! It takes events in batches. A batch changes the state, is followed by one pass and one commit, and only
//! then is anything answered or ordered. So whatever the outside has seen is on disk.

mod control;
mod dependencies;
mod energy;
mod engine;
mod feed;
mod gate;
mod jobs;
mod lifecycle;
mod listing;
mod membership;
mod nodes;
mod power;
mod prices;
mod recovery;
mod request;
mod server;
mod site;
mod stages;
mod step_layout;
mod steps;
mod store;
mod submit;
mod watch;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use ebbtide_core::{NodeId, Scheduler, Time};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tonic::Status;

use crate::authority::Authority;
use crate::protocol::{Order, Reply, StepKey};
use crate::state_dir::StateDir;
use engine::Event;
use jobs::Jobs;
use membership::Roster;
use nodes::Node;
use prices::Prices;
use site::Site;
use store::Store;

/// How to run a controller.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its state directory.
    pub state: PathBuf,
    /// The cluster file.
    pub cluster: PathBuf,
    /// Where agents connect.
    pub listen: SocketAddr,
    /// A price file, in place of the one in the cluster file.
    pub prices: Option<PathBuf>,
    /// A policy as a replay names it, in place of the cluster file's.
    pub policy: Option<String>,
    /// The same for the placement.
    pub placement: Option<String>,
    /// Whether to refuse the jobs of other users, which agents that are not root could not run.
    pub single_user: bool,
}

/// Runs until SIGTERM or SIGINT. Jobs run on without it.
pub fn run(options: &Options) -> Result<()> {
    let site = Site::read(options)?;
    let directory = StateDir::open(&options.state, "controller")?;
    let private = directory.subdirectory("controller", 0o700)?;
    directory.link_commands()?;
    let (events, inbox) = mpsc::channel();
    let prices = prices::follow(options, &site, &private, events.clone())?;
    let surroundings = Arc::new(Surroundings {
        authority: Authority::open(&private)?,
        database: private.join("state.db"),
        roster: Roster::default(),
        single_user: options.single_user,
        events,
    });
    let controller =
        Controller::recover(site, prices, Store::open(&surroundings.database)?, surroundings.clone())?;
    crate::block_on(async {
        let (stop, served) = (
            crate::termination()?,
            server::serve(
                options.listen,
                &directory.path,
                controller.site.file.operation.node_timeout,
                surroundings.clone(),
            )?,
        );
        tracing::info!("the controller of {} listens on {}", controller.site.file.name, options.listen);
        let mut engine = tokio::task::spawn_blocking(move || engine::run(controller, &inbox));
        tokio::select! {
            outcome = served => return outcome.context("the server has failed"),
            outcome = &mut engine => return outcome?,
            () = stop => drop(surroundings.events.send(Event::Stop)),
        }
        engine.await?
    })
}

/// What the controller shares with its server.
struct Surroundings {
    authority: Authority,
    database: PathBuf,
    roster: Roster,
    single_user: bool,
    events: mpsc::Sender<Event>,
}

type Responder<T = Reply> = oneshot::Sender<Result<T, Status>>;

struct Controller {
    surroundings: Arc<Surroundings>,
    site: Site,
    prices: Prices,
    store: Store,
    scheduler: Scheduler,
    jobs: Jobs,
    /// By the core's ids.
    nodes: Vec<Node>,
    /// The time of this batch, which never runs backwards.
    now: Time,
    alarms: BTreeSet<(Time, Alarm)>,
    /// The jobs that must be looked at again before the next pass.
    to_review: Vec<u64>,
    /// By submission.
    watchers: FxHashMap<u64, Vec<watch::Watcher>>,
    exchanges: steps::Exchanges,
    user_names: FxHashMap<u32, String>,
    effects: Vec<Effect>,
    /// Why the last commit failed, for as long as the store takes no writes.
    stalled: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Job(u64),
    Node(NodeId),
}

/// What must wait for the commit.
enum Effect {
    Reply(Responder, Box<Result<Reply, Status>>),
    Joined(Responder<Vec<u8>>, Result<Vec<u8>, Status>),
    Order(NodeId, Order),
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
