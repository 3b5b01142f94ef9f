//! The Unix socket that commands talk to. The kernel says who is calling.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::UdsConnectInfo;
use tonic::transport::{Channel, Server};
use tonic::{Response, Status};

use crate::messages::agents_client::AgentsClient;
use crate::messages::commands_server::{Commands, CommandsServer};
use crate::messages::{Caller, Control, Filter, Forwarded, Reply, Request, Target, Watch, request};
use crate::state_dir::{self, SOCKET};
use crate::{cause, limits};

/// The controller itself, or an agent's way to it.
pub trait Backend: Clone + Send + Sync + 'static {
    /// Answers a request on behalf of `caller`.
    fn call(
        &self,
        caller: Caller,
        request: Request,
    ) -> impl Future<Output = Result<Reply, Status>> + Send;
}

/// Opens the socket now, and serves it when the future is polled.
pub fn serve<B: Backend>(
    directory: &Path,
    backend: B,
) -> Result<impl Future<Output = Result<()>> + use<B>> {
    let path = directory.join(SOCKET);
    let listener = state_dir::listen(directory, SOCKET).and_then(|listener| {
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener)
    });
    let incoming = UnixListenerStream::new(
        listener.with_context(|| format!("cannot listen on {}", path.display()))?,
    );
    let service =
        CommandsServer::new(Gateway(backend)).max_decoding_message_size(limits::REQUEST_BYTES);
    Ok(async {
        Ok(Server::builder()
            .max_concurrent_streams(None)
            .serve_with_incoming(service, incoming)
            .await?)
    })
}

struct Gateway<B>(B);

#[tonic::async_trait]
impl<B: Backend> Commands for Gateway<B> {
    async fn call(&self, request: tonic::Request<Request>) -> Result<Response<Reply>, Status> {
        let peer = request
            .extensions()
            .get::<UdsConnectInfo>()
            .and_then(|connection| connection.peer_cred);
        let peer =
            peer.ok_or_else(|| Status::unauthenticated("the kernel does not say who is calling"))?;
        let caller = Caller {
            uid: peer.uid(),
            gid: peer.gid(),
        };
        let request = request.into_inner();
        let target = match request.kind {
            Some(request::Kind::Watch(Watch {
                target,
                attend: true,
                ..
            })) => target,
            _ => None,
        };
        let mut attendance = Attendance {
            backend: self.0.clone(),
            caller,
            target,
        };
        let reply = self.0.call(caller, request).await;
        attendance.target = None;
        reply.map(Response::new)
    }
}

/// Cancels its target if the call is dropped. Only here does that mean that the caller has died:
/// further on, a link may have broken.
struct Attendance<B: Backend> {
    backend: B,
    caller: Caller,
    target: Option<Target>,
}

impl<B: Backend> Drop for Attendance<B> {
    fn drop(&mut self) {
        if let (Some(target), Ok(runtime)) = (self.target, tokio::runtime::Handle::try_current()) {
            let cancel = request::Kind::Control(Control {
                filter: Some(Filter::of(target)),
                ..Control::default()
            });
            let backend = self.backend.clone();
            let caller = self.caller;
            runtime.spawn(async move { backend.call(caller, cancel.into()).await });
        }
    }
}

impl Backend for AgentsClient<Channel> {
    async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        let reply = self
            .clone()
            .forward(Forwarded {
                caller: Some(caller),
                request: Some(request),
            })
            .await;
        reply
            .map(tonic::Response::into_inner)
            .map_err(|status| Status::new(status.code(), cause(&status)))
    }
}
