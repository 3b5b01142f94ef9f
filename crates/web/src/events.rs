//! The JSON API's routes for the grid's events.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use ebbtide_commands::events::records;
use ebbtide_protocol::messages::announcement::Target;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Announcement, Reply};
use ebbtide_report::EventRecord;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Reader, User};
use crate::backend::{Failure, NOBODY, Shared};

/// Times are Unix seconds.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewEvent {
    start: Option<u32>,
    end: u32,
    limit_kw: Option<f64>,
    cut: Option<f64>,
    /// The same number gets the same event.
    request_id: Option<u64>,
}

pub(crate) async fn list(_: Reader, State(backend): Shared) -> Result<Json<Value>, Failure> {
    let reply = backend.ask(NOBODY, Kind::Events(0)).await?;
    let events: Value = records(reply)
        .iter()
        .map(EventRecord::summary_json)
        .collect();
    Ok(Json(json!({"events": events})))
}

pub(crate) async fn show(
    _: Reader,
    State(backend): Shared,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    only(backend.ask(NOBODY, Kind::Events(id_of(&id)?)).await?)
}

pub(crate) async fn announce(
    User(caller): User,
    State(backend): Shared,
    body: Result<Json<NewEvent>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Failure> {
    let Json(body) = body.map_err(|fault| Failure(fault.status(), fault.body_text()))?;
    let target = match (body.limit_kw, body.cut) {
        (Some(kilowatts), None) => Target::Limit(1000.0 * kilowatts),
        (None, Some(share)) => Target::Cut(share),
        _ => return Err(Failure::bad_request("give either limit_kw or cut")),
    };
    let announcement = Announcement {
        nonce: body
            .request_id
            .filter(|&id| id != 0)
            .unwrap_or_else(ebbtide_host::nonce),
        start: body
            .start
            .map_or_else(ebbtide_host::now, |own| 1000 * i64::from(own)),
        end: 1000 * i64::from(body.end),
        target: Some(target),
        origin: String::new(),
    };
    let reply = backend.ask(caller, Kind::Announce(announcement)).await?;
    Ok((StatusCode::CREATED, only(reply)?))
}

pub(crate) async fn cancel(
    User(caller): User,
    State(backend): Shared,
    Path(id): Path<String>,
) -> Result<StatusCode, Failure> {
    backend.ask(caller, Kind::CancelEvent(id_of(&id)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn id_of(text: &str) -> Result<u64, Failure> {
    let id = text.parse().ok().filter(|&id| id != 0);
    id.ok_or_else(|| Failure::bad_request("an event's id is like 7"))
}

fn only(reply: Reply) -> Result<Json<Value>, Failure> {
    let record = records(reply).first().map(EventRecord::json).map(Json);
    record.ok_or_else(|| Failure(StatusCode::NOT_FOUND, "there is no such event".into()))
}
