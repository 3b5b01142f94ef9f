//! How a command reaches the cluster.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::messages::commands_client::CommandsClient;
use crate::messages::{Filter, Reply, Request, request};
use crate::state_dir::{self, SOCKET, STATE_VARIABLE, USUAL_STATE};

/// Long enough for a daemon to be restarted.
const BRIEF: Duration = Duration::from_secs(10);

/// Long enough for an `ebbtide up &` just before to open its socket.
const START_UP: Duration = Duration::from_secs(2);

/// How long to keep asking while the controller is out of reach.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// For a command that a person waits for.
    Brief,
    /// For one that looks after a job, which outlives any outage.
    Endless,
}

/// The controller has understood a request, and said no.
#[derive(Debug)]
pub struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// A connection to the socket in a state directory. It is made again whenever it breaks.
#[derive(Clone)]
pub struct Client {
    commands: CommandsClient<Channel>,
    directory: PathBuf,
}

impl Client {
    /// To the cluster that `EBBTIDE_STATE` names, or else to that of this machine's service.
    pub fn from_environment() -> Result<Client> {
        let directory = std::env::var_os(STATE_VARIABLE).filter(|directory| !directory.is_empty());
        let usual = || Path::new(USUAL_STATE).is_dir().then(|| USUAL_STATE.into());
        let directory = PathBuf::from(directory.or_else(usual).with_context(|| {
            format!("{STATE_VARIABLE} is not set; set it to the state directory of `ebbtide up` or of this machine's agent")
        })?);
        let begun = Instant::now();
        while let Err(error) = directory.join(SOCKET).metadata() {
            if begun.elapsed() < START_UP {
                std::thread::sleep(START_UP / 100);
                continue;
            }
            bail!(
                "no cluster is running in {} ({STATE_VARIABLE} says where to look): {error}",
                directory.display()
            );
        }
        Ok(Client::new(&directory))
    }

    /// It connects when it is first used.
    pub fn new(directory: &Path) -> Client {
        let target = directory.to_owned();
        let connect = tower::service_fn(move |_| {
            std::future::ready(state_dir::connect(&target, SOCKET).map(TokioIo::new))
        });
        let channel =
            Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
        Client {
            commands: CommandsClient::new(channel).max_decoding_message_size(usize::MAX),
            directory: directory.into(),
        }
    }

    /// The state directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The error is a [`Refusal`] unless the controller stayed out of reach.
    pub async fn call(&self, request: request::Kind, patience: Patience) -> Result<Reply> {
        let request = Request::from(request);
        let mut pause = Duration::from_millis(5);
        let mut first_failure = None;
        loop {
            match self.commands.clone().call(request.clone()).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) if is_refusal(&status) => {
                    return Err(Refusal(status.message().into()).into());
                }
                Err(status)
                    if patience == Patience::Brief
                        && first_failure.get_or_insert_with(Instant::now).elapsed() > BRIEF =>
                {
                    bail!(
                        "cannot reach the controller through {}: {}",
                        self.directory.display(),
                        status.message()
                    );
                }
                Err(_) => tokio::time::sleep(pause).await,
            }
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }

    /// Hands over each page of a listing as it comes, so that a long one takes no more memory than
    /// a short one.
    pub async fn list(
        &self,
        kind: fn(Filter) -> request::Kind,
        filter: Filter,
        mut visit: impl FnMut(Reply) -> Result<()>,
    ) -> Result<()> {
        let (sender, mut pages) = mpsc::channel(1);
        let directory = self.directory.clone();
        // `visit` keeps this thread busy, so another one fetches the next page meanwhile.
        let fetching = tokio::task::spawn_blocking(move || {
            ebbtide_host::block_on(async {
                Client::new(&directory)
                    .fetch_pages(kind, filter, sender)
                    .await
            })
        });
        while let Some(page) = pages.recv().await {
            visit(page)?;
        }
        fetching.await?
    }

    async fn fetch_pages(
        &self,
        kind: fn(Filter) -> request::Kind,
        mut filter: Filter,
        pages: mpsc::Sender<Reply>,
    ) -> Result<()> {
        loop {
            let page = self.call(kind(filter.clone()), Patience::Brief).await?;
            filter.from = page.next;
            let is_wanted = pages.send(page).await.is_ok();
            if !is_wanted || filter.from == 0 {
                return Ok(());
            }
        }
    }
}

/// Whether the controller has understood and said no. Any other error comes from a broken
/// connection.
pub fn is_refusal(status: &Status) -> bool {
    use Code::{
        FailedPrecondition, InvalidArgument, NotFound, OutOfRange, PermissionDenied,
        Unauthenticated, Unimplemented,
    };
    matches!(
        status.code(),
        FailedPrecondition
            | InvalidArgument
            | NotFound
            | OutOfRange
            | PermissionDenied
            | Unauthenticated
            | Unimplemented
    )
}

/// The innermost error says most.
pub fn cause(status: &Status) -> String {
    let sources = std::iter::successors(std::error::Error::source(status), |error| error.source());
    match sources.last() {
        Some(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) =>
        {
            "it has closed the connection".into()
        }
        error => error.map_or(status.message().into(), |error| error.to_string()),
    }
}
