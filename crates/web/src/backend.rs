//! The controller as each route reaches it, and how its refusals become responses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ebbtide_controller::Handle;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Caller, Nothing, Reply};
use serde_json::json;
use tokio::sync::Mutex;
use tonic::Code;

use crate::search::Scans;

/// However many watch, the controller sums up its jobs no more often than this.
pub(crate) const FRESH: Duration = Duration::from_secs(1);
/// Long enough for a standby to take over.
const PATIENCE: Duration = Duration::from_secs(10);
/// Who reads without a token. It owns no job.
pub(crate) const NOBODY: Caller = Caller {
    uid: u32::MAX,
    gid: u32::MAX,
};

pub(crate) struct Backend {
    pub(crate) controller: Handle,
    pub(crate) is_on_loopback: bool,
    pub(crate) scans: Scans,
    overview: Mutex<Option<(Instant, Arc<Reply>)>>,
}

pub(crate) type Shared = State<Arc<Backend>>;

pub(crate) struct Failure(pub(crate) StatusCode, pub(crate) String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": self.1}))).into_response()
    }
}

impl Failure {
    pub(crate) fn bad_request(cause: impl std::fmt::Display) -> Failure {
        Failure(StatusCode::BAD_REQUEST, format!("{cause:#}"))
    }
}

impl Backend {
    pub(crate) fn new(controller: Handle, is_on_loopback: bool) -> Backend {
        Backend {
            controller,
            is_on_loopback,
            scans: Scans::default(),
            overview: Mutex::new(None),
        }
    }

    pub(crate) async fn ask(&self, caller: Caller, request: Kind) -> Result<Reply, Failure> {
        let attempts = async {
            loop {
                match self.controller.request(caller, request.clone()).await {
                    Err(status) if !ebbtide_protocol::is_refusal(&status) => {
                        tokio::time::sleep(PATIENCE / 50).await
                    }
                    outcome => return outcome,
                }
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, attempts)
            .await
            .map_err(|_| unavailable())?;
        outcome.map_err(|status| {
            let code = match status.code() {
                Code::Unauthenticated => StatusCode::UNAUTHORIZED,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                _ => StatusCode::UNPROCESSABLE_ENTITY,
            };
            Failure(code, status.message().into())
        })
    }

    pub(crate) async fn overview(&self) -> Result<Arc<Reply>, Failure> {
        let mut kept = self.overview.lock().await;
        match kept.as_ref().filter(|(taken, _)| taken.elapsed() < FRESH) {
            Some((_, overview)) => Ok(overview.clone()),
            None => {
                let overview = Arc::new(self.ask(NOBODY, Kind::Overview(Nothing {})).await?);
                Ok(kept.insert((Instant::now(), overview)).1.clone())
            }
        }
    }
}

pub(crate) fn unavailable() -> Failure {
    Failure(
        StatusCode::SERVICE_UNAVAILABLE,
        "no controller leads at present".into(),
    )
}
