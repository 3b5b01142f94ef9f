//! The requests that the store alone answers.

use anyhow::Result;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Reply, TrailQuery};
use tonic::Status;

use crate::store::{self, Location, Store};
use crate::turns::Turn;
use crate::wire::replies::PAGE;
use crate::{history, search};

pub(crate) fn serves(request: &Kind) -> bool {
    matches!(
        request,
        Kind::History(_) | Kind::Trail(_) | Kind::Search(_) | Kind::Recount(_)
    )
}

/// On a thread of its own.
pub(crate) async fn answer(
    location: Location,
    cluster_name: String,
    request: Kind,
    turn: Turn,
) -> Result<Reply, Status> {
    let read = move || {
        // It lasts for as long as the work, even if the caller has gone.
        let _turn = turn;
        let store = location.reader()?;
        match request {
            Kind::History(filter) => history::page(&store, filter),
            Kind::Trail(query) => trail(&store, query),
            Kind::Search(filter) => search::find(&store, filter),
            Kind::Recount(filter) => search::recount(&store, filter),
            _ => anyhow::bail!("the store does not answer this"),
        }
    };
    let reply = tokio::task::spawn_blocking(read)
        .await
        .map_err(anyhow::Error::from)
        .flatten();
    let reply = reply.map_err(|error| Status::unavailable(format!("{error:#}")))?;
    Ok(Reply {
        cluster_name,
        ..reply
    })
}

fn trail(store: &Store, query: TrailQuery) -> Result<Reply> {
    let kind = match query.is_of_nodes {
        true => store::Kind::NodeEvent,
        false => store::Kind::Transaction,
    };
    let entries = store.entries(kind, query.since, &query.after, PAGE)?;
    let last = entries.get(PAGE - 1).map(|(name, _)| name.clone());
    Ok(Reply {
        trail_next: last.unwrap_or_default(),
        trail: entries.into_iter().map(|(_, entry)| entry).collect(),
        ..Reply::default()
    })
}
