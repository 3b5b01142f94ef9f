//! Turns calls from commands and agents into the controller's events.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Response, Status, Streaming};

use super::engine::Event;
use super::membership::Link;
use super::store::Store;
use super::{Responder, Surroundings, listing};
use crate::gateway::{self, Backend};
use crate::limits;
use crate::protocol::agents_server::{Agents, AgentsServer};
use crate::protocol::{
    Caller, Forwarded, JoinReply, JoinRequest, Order, Reply, Report, Request, report, request,
};

/// In seconds. A link that has been silent for twice as long is broken.
const KEEPALIVE: RangeInclusive<i64> = 1..=15;

/// Opens both sockets now, and serves them when the future is polled.
pub(super) fn serve(
    address: SocketAddr,
    directory: &Path,
    node_timeout: ebbtide_core::Duration,
    surroundings: Arc<Surroundings>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    // Each agent takes a descriptor.
    let files = nix::sys::resource::Resource::RLIMIT_NOFILE;
    nix::sys::resource::getrlimit(files)
        .and_then(|(_, most)| nix::sys::resource::setrlimit(files, most, most))?;
    let incoming = TcpIncoming::bind(address)
        .with_context(|| format!("cannot listen on {address}"))?
        .with_nodelay(Some(true));
    let server = Server::builder().tls_config(surroundings.authority.server()?)?.max_concurrent_streams(None);
    let keepalive = Some(Duration::from_secs(
        (node_timeout.seconds() / 4).clamp(*KEEPALIVE.start(), *KEEPALIVE.end()) as u64,
    ));
    let server = server.http2_keepalive_interval(keepalive).http2_keepalive_timeout(keepalive);
    let service =
        AgentsServer::new(Front(surroundings.clone())).max_decoding_message_size(2 * limits::REQUEST_BYTES);
    let (agents, commands) =
        (server.serve_with_incoming(service, incoming), gateway::serve(directory, Front(surroundings))?);
    Ok(async {
        tokio::select! {
            outcome = agents => Ok(outcome?),
            outcome = commands => outcome,
        }
    })
}

#[derive(Clone)]
struct Front(Arc<Surroundings>);

impl Front {
    async fn ask<T>(&self, event: impl FnOnce(Responder<T>) -> Event) -> Result<T, Status> {
        let (responder, answer) = oneshot::channel();
        let _ = self.0.events.send(event(responder));
        answer.await.map_err(|_| Status::unavailable("the controller is starting again"))?
    }

    /// TLS has checked that the cluster's authority signed the certificate, if there is one.
    fn node_of<T>(&self, request: &tonic::Request<T>) -> Result<String, Status> {
        let node = request.peer_certs().and_then(|chain| self.0.roster.node_of(chain.first()?));
        node.ok_or_else(|| Status::unauthenticated("this is not the certificate of any node of the cluster"))
    }
}

impl Backend for Front {
    async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        match request
            .kind
            .ok_or_else(|| Status::unimplemented("the controller is older than this command"))?
        {
            request::Kind::History(filter) => {
                let database = self.0.database.clone();
                let page = tokio::task::spawn_blocking(move || {
                    listing::history(&Store::reader(&database)?, &filter)
                })
                .await;
                page.map_err(anyhow::Error::from)
                    .flatten()
                    .map_err(|error| Status::unavailable(format!("{error:#}")))
            }
            kind => self.ask(|responder| Event::Request(caller, kind.into(), responder)).await,
        }
    }
}

#[tonic::async_trait]
impl Agents for Front {
    type LinkStream = UnboundedReceiverStream<Result<Order, Status>>;

    async fn join(&self, request: tonic::Request<JoinRequest>) -> Result<Response<JoinReply>, Status> {
        let certificate = self.ask(|responder| Event::Join(request.into_inner(), responder)).await?;
        Ok(Response::new(JoinReply { certificate }))
    }

    async fn link(
        &self,
        request: tonic::Request<Streaming<Report>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        static LINKS: AtomicU64 = AtomicU64::new(0);
        let (node, number, mut reports) =
            (self.node_of(&request)?, LINKS.fetch_add(1, Ordering::Relaxed), request.into_inner());
        let Some(Report { kind: Some(report::Kind::Hello(hello)) }) = reports.message().await? else {
            return Err(Status::invalid_argument("a link begins with a hello"));
        };
        let ((orders, stream), events) = (mpsc::unbounded_channel(), self.0.events.clone());
        let link = Link {
            number,
            orders,
            host: hello.host.clone(),
            isolation: hello.isolation.clone(),
            has_logins: hello.has_logins,
        };
        let _ = events.send(Event::Linked(node.clone(), link, hello));
        tokio::spawn(async move {
            while let Ok(Some(Report { kind })) = reports.message().await {
                kind.into_iter()
                    .for_each(|kind| drop(events.send(Event::Report(node.clone(), number, Some(kind)))));
            }
            let _ = events.send(Event::Report(node, number, None));
        });
        Ok(Response::new(stream.into()))
    }

    async fn forward(&self, request: tonic::Request<Forwarded>) -> Result<Response<Reply>, Status> {
        self.node_of(&request)?;
        let Forwarded { caller: Some(caller), request: Some(request) } = request.into_inner() else {
            return Err(Status::invalid_argument("a forwarded request has a caller"));
        };
        self.call(caller, request).await.map(Response::new)
    }
}
