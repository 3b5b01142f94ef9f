//! A controller's dashboard, metrics and JSON API. `docs/reference/dashboard.md` describes each route.

#![cfg(target_os = "linux")]

mod access;
mod api;
mod chart;
mod metrics;
mod page;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use ebbtide_controller::Handle;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Caller, NodeView, Nothing, Reply, node_record};
use serde_json::json;
use tokio::sync::Mutex;
use tonic::Code;

const USUAL_PORT: u16 = 7818;
/// However many watch, the controller sums up its jobs no more often than this.
const FRESH: Duration = Duration::from_secs(1);
/// Long enough for a standby to take over.
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_BODY: usize = 8 << 20;
/// Who reads without a token. It owns no job.
const NOBODY: Caller = Caller {
    uid: u32::MAX,
    gid: u32::MAX,
};

/// Without an address it takes the usual port on loopback, or else any.
pub fn listen(address: Option<SocketAddr>) -> Result<TcpListener> {
    match address {
        Some(address) => {
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
        }
        None => TcpListener::bind(
            [USUAL_PORT, 0]
                .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
                .as_slice(),
        )
        .context("the dashboard cannot listen on loopback; give --http"),
    }
}

/// Serves for ever.
pub async fn serve(listener: TcpListener, controller: Handle) -> Result<()> {
    let is_on_loopback = listener.local_addr()?.ip().is_loopback();
    let site = Arc::new(Site {
        controller,
        is_on_loopback,
        overview: Mutex::new(None),
    });
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    let routes = Router::new()
        .route("/", get(page::frame))
        .route(
            "/dashboard.css",
            asset("text/css", include_str!("../assets/dashboard.css")),
        )
        .route(
            "/dashboard.js",
            asset("text/javascript", include_str!("../assets/dashboard.js")),
        )
        .route("/parts/cluster", get(page::cluster))
        .route("/parts/jobs", get(page::jobs))
        .route("/health", get(health))
        .route("/metrics", get(metrics::metrics))
        .route("/api/v1/cluster", get(api::cluster))
        .route("/api/v1/jobs", get(api::list).post(api::submit))
        .route("/api/v1/jobs/{id}", get(api::show).delete(api::cancel))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "there is no such route".into()))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(middleware::map_response(with_safeguards));
    listener.set_nonblocking(true)?;
    Ok(axum::serve(
        tokio::net::TcpListener::from_std(listener)?,
        routes.with_state(site),
    )
    .await?)
}

struct Site {
    controller: Handle,
    is_on_loopback: bool,
    overview: Mutex<Option<(Instant, Arc<Reply>)>>,
}

type Shared = State<Arc<Site>>;

struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": self.1}))).into_response()
    }
}

impl Failure {
    fn bad_request(cause: impl std::fmt::Display) -> Failure {
        Failure(StatusCode::BAD_REQUEST, format!("{cause:#}"))
    }
}

impl Site {
    async fn ask(&self, caller: Caller, request: Kind) -> Result<Reply, Failure> {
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

    async fn overview(&self) -> Result<Arc<Reply>, Failure> {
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

fn unavailable() -> Failure {
    Failure(
        StatusCode::SERVICE_UNAVAILABLE,
        "no controller leads at present".into(),
    )
}

/// It needs no token, and so tells nothing of the cluster.
async fn health(State(site): Shared) -> Result<Json<serde_json::Value>, Failure> {
    let overview = tokio::time::timeout(2 * FRESH, site.overview())
        .await
        .map_err(|_| unavailable())??;
    if overview.overview().is_stalled {
        return Err(Failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "the controller cannot write its state".into(),
        ));
    }
    Ok(Json(
        json!({"status": "ok", "role": if site.controller.leads() { "leader" } else { "standby" }}),
    ))
}

/// If users' text ever became markup, it could still run nothing.
async fn with_safeguards(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let safeguards = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(safeguards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// In the order in which they are shown.
const NODE_STATES: [&str; 7] = [
    "busy", "mixed", "idle", "booting", "off", "draining", "down",
];

fn state_of(node: &NodeView) -> &'static str {
    match (node.record().service(), node.allocated().cpus) {
        (node_record::Service::Drain, _) => "draining",
        (node_record::Service::Down | node_record::Service::Lost, _) => "down",
        _ if node.is_booting => "booting",
        _ if node.record().is_off => "off",
        _ if !node.is_reachable => "down",
        (_, 0) => "idle",
        (_, cpus) if cpus < node.hardware().cpus => "mixed",
        _ => "busy",
    }
}

/// Those that can run jobs.
fn compute_nodes(reply: &Reply) -> impl Iterator<Item = &NodeView> + Clone {
    reply
        .cluster()
        .nodes
        .iter()
        .filter(|node| node.hardware().cpus > 0)
}
