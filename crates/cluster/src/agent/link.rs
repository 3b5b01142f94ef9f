//! The agent's connection to the controller.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::Event;
use crate::gateway::Backend;
use crate::protocol::agents_client::AgentsClient;
use crate::protocol::{Caller, Forwarded, Reply, Request};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Ends only if the controller turns this agent away.
pub(super) async fn maintain(
    mut controller: AgentsClient<Channel>,
    events: mpsc::UnboundedSender<Event>,
) -> Result<()> {
    let (mut pause, mut last_cause) = (FIRST_PAUSE, String::new());
    loop {
        let (reports, stream) = mpsc::unbounded_channel();
        let _ = events.send(Event::Linking(reports));
        let session = async {
            let mut orders = controller.link(UnboundedReceiverStream::new(stream)).await?.into_inner();
            while let Some(order) = orders.message().await? {
                (pause, last_cause) = (FIRST_PAUSE, String::new());
                let _ = events.send(Event::Order(order));
            }
            Ok::<_, Status>(())
        };
        match session.await {
            Err(status) if status.code() == Code::Unauthenticated => {
                bail!(
                    "the controller has turned this agent away: {}; join again with a new --token",
                    status.message()
                );
            }
            // A controller that is only being restarted is not worth a warning.
            Err(_) if pause < LONGEST_PAUSE => {}
            Err(status) if std::mem::replace(&mut last_cause, cause(&status)) != last_cause => {
                tracing::warn!("the controller is out of reach, and jobs run on: {last_cause}");
            }
            _ => {}
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// The innermost error says most.
pub(super) fn cause(status: &Status) -> String {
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

impl Backend for AgentsClient<Channel> {
    async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        let reply = self.clone().forward(Forwarded { caller: Some(caller), request: Some(request) }).await;
        reply.map(tonic::Response::into_inner).map_err(|status| Status::new(status.code(), cause(&status)))
    }
}
