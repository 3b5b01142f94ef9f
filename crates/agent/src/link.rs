//! The agent's connection to the controller that leads.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ebbtide_protocol::cause;
use ebbtide_protocol::gateway::Backend;
use ebbtide_protocol::messages::agents_client::AgentsClient;
use ebbtide_protocol::messages::{Caller, Epoch, Reply, Request};
use futures_util::future::select_all;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::event::Event;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An agent that has stood still for this long may find orders waiting that the controller has
/// since taken back.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(5);

/// The way to the controller that the agent is linked to.
#[derive(Clone)]
pub(crate) struct Leader(pub(crate) watch::Sender<AgentsClient<Channel>>);

/// Ends only if the controller turns this agent away.
///
/// It keeps a call open to every controller, which is answered when that one leads in a later
/// epoch. So it leaves a frozen leader at once, and never goes back to one that has been replaced.
pub(crate) async fn maintain(
    controllers: Vec<AgentsClient<Channel>>,
    leader: Leader,
    events: mpsc::UnboundedSender<Event>,
) -> Result<()> {
    let mut pause = FIRST_PAUSE;
    let mut last_cause = String::new();
    let mut position = 0;
    let mut epoch = 0;
    if controllers.len() > 1 {
        (position, epoch) = next_leader(&controllers, 0).await;
        leader.0.send_replace(controllers[position].clone());
    }
    loop {
        let stay = async {
            loop {
                let (reports, stream) = mpsc::unbounded_channel();
                let _ = events.send(Event::Linking(reports));
                let session = async {
                    let mut orders = controllers[position]
                        .clone()
                        .link(UnboundedReceiverStream::new(stream))
                        .await?
                        .into_inner();
                    loop {
                        let asked = Instant::now();
                        let order =
                            tokio::time::timeout(LONGEST_STANDSTILL / 5, orders.message()).await;
                        // A new link brings the orders that still stand.
                        if asked.elapsed() > LONGEST_STANDSTILL {
                            break;
                        }
                        let Ok(order) = order else { continue };
                        let Some(order) = order? else { break };
                        pause = FIRST_PAUSE;
                        last_cause = String::new();
                        let _ = events.send(Event::Order(order));
                    }
                    Ok::<_, Status>(())
                };
                match session.await {
                    Err(status) if status.code() == Code::Unauthenticated => return status,
                    // A controller that is only being restarted is not worth a warning.
                    Err(_) if pause < LONGEST_PAUSE => {}
                    Err(status)
                        if std::mem::replace(&mut last_cause, cause(&status)) != last_cause =>
                    {
                        tracing::warn!(
                            "the controller is out of reach, and jobs run on: {last_cause}"
                        );
                    }
                    _ => {}
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        };
        (position, epoch) = tokio::select! {
            status = stay => bail!("the controller has turned this agent away: {}; join again with a new --token", status.message()),
            next = next_leader(&controllers, epoch), if controllers.len() > 1 => next,
        };
        leader.0.send_replace(controllers[position].clone());
    }
}

/// The position and the epoch of the first controller that leads in an epoch after this one.
async fn next_leader(controllers: &[AgentsClient<Channel>], after: u64) -> (usize, u64) {
    let ask = |controller: &AgentsClient<Channel>| {
        let mut controller = controller.clone();
        Box::pin(async move {
            loop {
                match controller.await_lead(Epoch { number: after }).await {
                    Ok(reply) => return reply.into_inner().number,
                    Err(_) => tokio::time::sleep(LONGEST_PAUSE / 2).await,
                }
            }
        })
    };
    let (epoch, position, _) = select_all(controllers.iter().map(ask)).await;
    (position, epoch)
}

impl Backend for Leader {
    async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        let mut changes = self.0.subscribe();
        let controller = changes.borrow_and_update().clone();
        tokio::select! {
            reply = controller.call(caller, request) => reply,
            _ = changes.changed() => Err(Status::unavailable("another controller has taken over")),
        }
    }
}
