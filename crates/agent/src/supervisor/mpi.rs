//! The supervisor's side of MPI. The [server](crate::mpi) is a process of the job's, so nothing
//! that ranks send is read with the supervisor's rights.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::environment::Environment;
use ebbtide_protocol::messages::launching::Mpi;
use ebbtide_protocol::messages::{Frame, Launch, Launching, MpiOrder, MpiReply, frame};
use prost::Message;
use tokio::io::unix::AsyncFd;

use super::streams::Streams;

/// How long the server may take to load PMIx.
const PATIENCE: Duration = Duration::from_secs(60);
const REPLY_BYTES: u64 = 16 << 20;
/// The server runs as the job's owner, who could make it flood.
const MOST_FRAMES: usize = 4096;

pub(super) struct MpiServer {
    news: AsyncFd<UnixDatagram>,
    /// The ranks that have finalised.
    left: BTreeSet<u32>,
    own_ranks: Vec<u32>,
    frames: usize,
}

/// How one task finds it.
#[derive(Default)]
pub(super) struct Contact {
    pub(super) variables: Vec<(String, String)>,
    pub(super) socket: Option<OwnedFd>,
}

impl Contact {
    pub(super) fn describe(&self, environment: &mut Environment) {
        for (name, value) in &self.variables {
            environment.set(name, value);
        }
        if let Some(socket) = &self.socket {
            environment.set("PMI_FD", socket.as_raw_fd());
        }
    }
}

impl MpiServer {
    /// `confine` makes a command one of the job's, which inherits these descriptors.
    #[allow(
        unsafe_code,
        reason = "only this waits for a socket without reading from it"
    )]
    pub(super) fn start(
        launch: &Launch,
        launching: &Launching,
        directory: &str,
        confine: impl FnOnce(&mut Command, Vec<OwnedFd>) -> Result<()>,
    ) -> Result<(MpiServer, Vec<Contact>)> {
        let own_ranks = launch.ranks();
        let sockets = if launching.mpi() == Mpi::Pmix {
            0
        } else {
            own_ranks.len()
        };
        let pairs = (0..sockets).map(|_| UnixStream::pair());
        let (for_tasks, for_server): (Vec<_>, Vec<_>) = pairs.collect::<io::Result<_>>()?;
        let (news, news_of_server) = UnixDatagram::pair()?;
        let mut order = MpiOrder {
            launch: Some(launch.clone()),
            mpi: launching.mpi,
            secret: launching.secret.clone(),
            directory: directory.into(),
            news: news_of_server.as_raw_fd(),
            sockets: for_server.iter().map(AsRawFd::as_raw_fd).collect(),
        };
        let request = order
            .launch
            .as_mut()
            .and_then(|own| own.step.as_mut()?.request.as_mut());
        request.into_iter().for_each(|own| own.payload = None);

        let (mut connection, input) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ebbtide").arg(crate::mpi::WORD);
        command
            .stdin(OwnedFd::from(input))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let inherited = for_server
            .into_iter()
            .map(OwnedFd::from)
            .chain([news_of_server.into()]);
        confine(&mut command, inherited.collect())?;
        command.spawn()?;
        drop(command);

        connection.set_write_timeout(Some(PATIENCE))?;
        connection.set_read_timeout(Some(PATIENCE))?;
        connection.write_all(&order.encode_to_vec())?;
        connection.shutdown(Shutdown::Write)?;
        let mut bytes = Vec::new();
        connection
            .take(REPLY_BYTES)
            .read_to_end(&mut bytes)
            .context("it does not answer")?;
        let reply = MpiReply::decode(&*bytes)?;
        ensure!(reply.failure.is_empty(), "{}", reply.failure);
        ensure!(reply.tasks.len() == own_ranks.len(), "it has ended");

        let mut sockets = for_tasks.into_iter().map(OwnedFd::from);
        let contacts = reply.tasks.into_iter().map(|own| Contact {
            variables: own.all.into_iter().collect(),
            socket: sockets.next(),
        });
        news.set_nonblocking(true)?;
        let server = MpiServer {
            // SAFETY: it owns the socket, whose descriptor never changes.
            news: unsafe { AsyncFd::register(news) }.map_err(io::Error::from)?,
            left: BTreeSet::new(),
            own_ranks,
            frames: 0,
        };
        Ok((server, contacts.collect()))
    }

    pub(super) async fn has_news(&self) {
        if let Ok(mut readiness) = self.news.readable().await {
            readiness.clear_ready();
        }
    }

    /// The server tells of a rank's finalising before the rank goes on, and so before it ends.
    pub(super) fn take_news(&mut self, streams: &Streams) {
        let mut bytes = [0; 1024];
        for _ in 0..MOST_FRAMES {
            let Ok(length) = self.news.get_ref().recv(&mut bytes) else {
                return;
            };
            let frame = Frame::decode(&bytes[..length]).unwrap_or_default();
            if frame.has_left_mpi && self.own_ranks.contains(&frame.rank) {
                self.left.insert(frame.rank);
            } else if matches!(
                frame.kind,
                Some(frame::Kind::Joined(_) | frame::Kind::Abort(_) | frame::Kind::Stderr(_))
            ) && self.frames < MOST_FRAMES
            {
                self.frames += 1;
                streams.report(frame);
            }
        }
    }

    pub(super) fn has_left(&self, rank: u32) -> bool {
        self.left.contains(&rank)
    }
}
