//! The server through which one node's MPI ranks find the step's others. It runs beside them, as
//! their owner and within their limits, and needs neither the agent nor the controller.

mod pmi;
mod pmix;
mod tree;

use std::collections::HashMap;
use std::fs::DirBuilder;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use ebbtide_protocol::messages::launching::Mpi;
use ebbtide_protocol::messages::mpi_reply::Variables;
use ebbtide_protocol::messages::{Frame, Launch, MpiOrder, MpiReply, Nothing, frame};
use nix::sys::signal::{SigSet, Signal};
use prost::Message;
use tokio::sync::Mutex;

use tree::Tree;

/// The first argument by which the binary acts as this server.
pub const WORD: &str = "mpi-server";

/// The step, as both protocols see it.
struct World {
    launch: Launch,
    name: String,
    /// Those of each node.
    ranks: Vec<Vec<u32>>,
    tree: Mutex<Tree>,
    /// To the supervisor.
    news: UnixDatagram,
    has_joined: AtomicBool,
}

impl World {
    fn own_ranks(&self) -> &[u32] {
        &self.ranks[self.launch.part as usize]
    }

    fn size(&self) -> u32 {
        self.launch.step().task_count()
    }

    fn tell(&self, rank: u32, kind: Option<frame::Kind>) {
        let frame = Frame {
            rank,
            has_left_mpi: kind.is_none(),
            kind,
        };
        let _ = self.news.send(&frame.encode_to_vec());
    }

    fn join(&self, rank: u32) {
        if !self.has_joined.swap(true, Ordering::Relaxed) {
            self.tell(rank, Some(frame::Kind::Joined(Nothing {})));
        }
    }

    fn leave(&self, rank: u32) {
        self.tell(rank, None);
    }

    fn abort(&self, rank: u32, status: i32) {
        self.tell(rank, Some(frame::Kind::Abort(status)));
    }

    /// Returns what all nodes have given. The ranks could only hang after a failure, so that ends
    /// the step.
    async fn fence(&self, own: Vec<u8>) -> Option<Vec<u8>> {
        let gathered = self.tree.lock().await.gather(own).await;
        let fail = |error: &anyhow::Error| {
            let rank = self.own_ranks()[0];
            let node = &self.launch.own_part().node;
            let line = format!("ebbtide: error: MPI's exchange has failed on {node}: {error:#}\n");
            self.tell(rank, Some(frame::Kind::Stderr(line.into())));
            self.abort(rank, 1);
        };
        gathered.inspect_err(fail).ok()
    }
}

/// Takes its order on standard input, answers there, and serves until it is killed.
pub fn run() -> Result<()> {
    // These are meant for the tasks.
    let passed_over = [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
    ];
    SigSet::from_iter(passed_over).thread_block()?;
    let mut supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut bytes = Vec::new();
    supervisor.read_to_end(&mut bytes)?;
    let order = MpiOrder::decode(&*bytes)?;
    ebbtide_host::block_on(async {
        let reply = match start(order) {
            Ok(tasks) => MpiReply {
                tasks,
                ..MpiReply::default()
            },
            Err(error) => MpiReply {
                failure: format!("{error:#}"),
                ..MpiReply::default()
            },
        };
        supervisor.write_all(&reply.encode_to_vec())?;
        supervisor.shutdown(Shutdown::Write)?;
        std::future::pending().await
    })
}

#[allow(unsafe_code, reason = "the descriptors come by their numbers")]
fn start(order: MpiOrder) -> Result<Vec<Variables>> {
    // SAFETY: the supervisor has left each open for this process, and names it once.
    let inherited = |descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) };
    let mpi = order.mpi();
    let launch = order.launch.unwrap_or_default();
    let key = launch.key();
    let world = Arc::new(World {
        name: format!("ebbtide.{}.{}.{}", key.job, key.run, key.step),
        ranks: launch.step().ranks().collect(),
        tree: Tree::new(&launch, &order.secret).into(),
        news: inherited(order.news).into(),
        has_joined: AtomicBool::new(false),
        launch,
    });
    let mut tasks = vec![HashMap::new(); world.own_ranks().len()];
    if mpi != Mpi::Pmix {
        pmi::serve(
            &world,
            order.sockets.into_iter().map(inherited).collect(),
            &mut tasks,
        )?;
    }
    if mpi != Mpi::Pmi2 {
        let served = (DirBuilder::new().mode(0o700).create(&order.directory))
            .with_context(|| format!("cannot create {}", order.directory))
            .and_then(|()| pmix::serve(&world, &order.directory, &mut tasks));
        if served.is_ok() && may_share_host(&world) {
            // Open MPI names its shared memory by host and local rank, which two nodes would both have.
            for (task, name) in itertools::iproduct!(
                0..tasks.len(),
                ["btl_vader", "btl_sm", "osc_sm", "osc_rdma"]
            ) {
                tasks[task].insert(
                    format!("OMPI_MCA_{name}_backing_directory"),
                    order.directory.clone(),
                );
            }
        }
        // Most steps are not MPI, so only one that has asked for PMIx fails without it.
        if mpi == Mpi::Pmix {
            served?;
        }
    }
    Ok(tasks.into_iter().map(|all| Variables { all }).collect())
}

/// Several nodes on one host cannot all have its name.
fn may_share_host(world: &World) -> bool {
    let short = |name: &str| name.split('.').next().map(String::from);
    world.ranks.len() > 1
        && short(&ebbtide_host::host_name()) != short(&world.launch.own_part().node)
}
