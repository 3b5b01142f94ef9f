//! Turns calls from commands and agents into the controller's events.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use ebbtide_protocol::gateway::{self, Backend};
use ebbtide_protocol::limits;
use ebbtide_protocol::messages::agents_server::{Agents, AgentsServer};
use ebbtide_protocol::messages::{
    Caller, Epoch, Forwarded, JoinReply, JoinRequest, Order, Reply, Report, Request, report,
    request,
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Response, Status, Streaming};

use crate::reader;
use crate::shared::{Connection, Event, Lead, Responder, Shared};

/// In seconds. A link that has been silent for twice as long is broken.
const KEEPALIVE: RangeInclusive<i64> = 1..=15;
/// How long a call waits for the controller to learn who leads.
const START_UP: Duration = Duration::from_secs(1);

/// Opens both sockets now, and serves them when the future is polled.
pub(crate) fn serve(
    address: SocketAddr,
    directory: &Path,
    node_timeout: ebbtide_energy::Duration,
    handle: Handle,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    // Each agent takes a descriptor.
    let files = nix::sys::resource::Resource::RLIMIT_NOFILE;
    nix::sys::resource::getrlimit(files)
        .and_then(|(_, most)| nix::sys::resource::setrlimit(files, most, most))?;
    let incoming = TcpIncoming::bind(address)
        .with_context(|| format!("cannot listen on {address}"))?
        .with_nodelay(Some(true));
    let server = Server::builder()
        .tls_config(handle.0.authority.server()?)?
        .max_concurrent_streams(None);
    let keepalive = Some(Duration::from_secs(
        (node_timeout.seconds() / 4).clamp(*KEEPALIVE.start(), *KEEPALIVE.end()) as u64,
    ));
    let server = server
        .http2_keepalive_interval(keepalive)
        .http2_keepalive_timeout(keepalive);
    let service =
        AgentsServer::new(handle.clone()).max_decoding_message_size(2 * limits::REQUEST_BYTES);
    let agents = server.serve_with_incoming(service, incoming);
    let commands = gateway::serve(directory, handle)?;
    Ok(async {
        tokio::select! {
            outcome = agents => Ok(outcome?),
            outcome = commands => outcome,
        }
    })
}

/// The way to a running controller, and through it to the one that leads.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Shared>);

impl Handle {
    /// The caller is taken on trust. An error that is no [refusal](ebbtide_protocol::is_refusal) is
    /// worth another try.
    pub async fn request(&self, caller: Caller, request: request::Kind) -> Result<Reply, Status> {
        self.call(caller, request.into()).await
    }

    /// Whether this controller leads, and does not stand by.
    pub fn leads(&self) -> bool {
        matches!(*self.0.lead.borrow(), Lead::Here { .. })
    }

    async fn known_lead(&self) -> Lead {
        let mut leads = self.0.lead.subscribe();
        let known = tokio::time::timeout(
            START_UP,
            leads.wait_for(|lead| !matches!(lead, Lead::Unknown)),
        )
        .await;
        known
            .ok()
            .and_then(|lead| Some(lead.ok()?.clone()))
            .unwrap_or_default()
    }

    /// Only the leader knows the nodes' certificates, so no other may turn an agent away.
    async fn require_lead(&self) -> Result<(), Status> {
        match self.known_lead().await {
            Lead::Here { .. } => Ok(()),
            _ => Err(no_leader()),
        }
    }

    async fn serve(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        let kind = request
            .kind
            .ok_or_else(|| Status::unimplemented("the controller is older than this command"))?;
        let turn = self.0.turns.wait(caller.uid, &kind).await;
        match kind {
            kind if reader::serves(&kind) => {
                reader::answer(self.0.location.clone(), self.0.name.clone(), kind, turn).await
            }
            request::Kind::Reconfigure(_) => {
                self.ask(|responder| Event::Reconfigure(Some((caller, responder))))
                    .await
            }
            kind => {
                self.ask(|responder| Event::Request(caller, kind.into(), responder, turn))
                    .await
            }
        }
    }

    async fn ask<T>(&self, event: impl FnOnce(Responder<T>) -> Event) -> Result<T, Status> {
        let (responder, answer) = oneshot::channel();
        let _ = self.0.events.send(event(responder));
        answer
            .await
            .map_err(|_| Status::unavailable("the controller is starting again"))?
    }

    /// TLS has checked that the cluster's authority signed the certificate, if there is one.
    fn node_of<T>(&self, request: &tonic::Request<T>) -> Result<String, Status> {
        let node = request
            .peer_certs()
            .and_then(|chain| self.0.roster.node_of(chain.first()?));
        node.ok_or_else(|| {
            Status::unauthenticated("this is not the certificate of any node of the cluster")
        })
    }
}

impl Backend for Handle {
    async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        let lead = self.known_lead().await;
        let mut changes = self.0.lead.subscribe();
        match lead {
            Lead::Unknown => Err(no_leader()),
            Lead::Here { .. } => self.serve(caller, request).await,
            Lead::There(_, leader) => tokio::select! {
                reply = leader.call(caller, request) => reply,
                _ = changes.changed() => Err(no_leader()),
            },
        }
    }
}

fn no_leader() -> Status {
    Status::unavailable("no controller leads at present")
}

#[tonic::async_trait]
impl Agents for Handle {
    type LinkStream = UnboundedReceiverStream<Result<Order, Status>>;

    async fn join(
        &self,
        request: tonic::Request<JoinRequest>,
    ) -> Result<Response<JoinReply>, Status> {
        self.require_lead().await?;
        let certificate = self
            .ask(|responder| Event::Join(request.into_inner(), responder))
            .await?;
        Ok(Response::new(JoinReply { certificate }))
    }

    async fn link(
        &self,
        request: tonic::Request<Streaming<Report>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        static LINKS: AtomicU64 = AtomicU64::new(0);
        self.require_lead().await?;
        let own_address = request
            .local_addr()
            .map(|own| own.ip().to_canonical().to_string())
            .unwrap_or_default();
        let address = request.remote_addr().map(|peer| peer.ip().to_canonical());
        let node = self.node_of(&request)?;
        let number = LINKS.fetch_add(1, Ordering::Relaxed);
        let mut reports = request.into_inner();
        let Some(Report {
            kind: Some(report::Kind::Hello(hello)),
        }) = reports.message().await?
        else {
            return Err(Status::invalid_argument("a link begins with a hello"));
        };
        let (orders, stream) = mpsc::unbounded_channel();
        let events = self.0.events.clone();
        let connection = Connection {
            number,
            orders,
            own_address,
            address,
        };
        let _ = events.send(Event::Linked(node.clone(), connection, hello));
        tokio::spawn(async move {
            while let Ok(Some(Report { kind })) = reports.message().await {
                if kind.is_some() {
                    let _ = events.send(Event::Report(node.clone(), number, kind));
                }
            }
            let _ = events.send(Event::Report(node, number, None));
        });
        Ok(Response::new(stream.into()))
    }

    async fn forward(&self, request: tonic::Request<Forwarded>) -> Result<Response<Reply>, Status> {
        self.require_lead().await?;
        self.node_of(&request)?;
        let origin = request
            .remote_addr()
            .map(|peer| peer.ip().to_canonical())
            .filter(|peer| !peer.is_loopback());
        let Forwarded {
            caller: Some(caller),
            request: Some(mut request),
        } = request.into_inner()
        else {
            return Err(Status::invalid_argument("a forwarded request has a caller"));
        };
        if let (Some(request::Kind::StartStep(step)), Some(origin)) = (&mut request.kind, origin) {
            step.launch_address = origin.to_string();
        }
        self.serve(caller, request).await.map(Response::new)
    }

    async fn await_lead(&self, request: tonic::Request<Epoch>) -> Result<Response<Epoch>, Status> {
        request
            .peer_certs()
            .ok_or_else(|| Status::unauthenticated("the caller has no certificate"))?;
        let mut leads = self.0.lead.subscribe();
        loop {
            match *leads.borrow_and_update() {
                Lead::Here { epoch } if epoch > request.get_ref().number => {
                    return Ok(Response::new(Epoch { number: epoch }));
                }
                _ => {}
            }
            leads.changed().await.map_err(|_| no_leader())?;
        }
    }
}
