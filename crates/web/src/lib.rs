//! The dashboards, metrics and JSON APIs of a controller and of steering.
//! `docs/reference/dashboard.md` describes each route.

#![cfg(target_os = "linux")]

mod access;
mod api;
mod backend;
mod chart;
mod events;
mod exposition;
mod frame;
mod job;
mod listener;
mod listing;
mod metrics;
mod nodes;
mod overview;
mod search;
mod steering;
mod words;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use ebbtide_controller::Handle;
use serde_json::json;

use backend::{Backend, FRESH, Failure, Shared, unavailable};

pub use listener::{Identity, Listener};
pub use steering::{STEERING_PORT, serve_steering};

/// Where a controller's dashboard usually is.
pub const CONTROLLER_PORT: u16 = 7818;
const OPENAPI: &str = include_str!("../assets/openapi.yaml");
const LARGEST_BODY: usize = 8 << 20;

/// Serves for ever. `state` is the controller's directory.
pub async fn serve(listener: Listener, controller: Handle, state: &Path) -> Result<()> {
    let backend = Arc::new(Backend::new(controller, listener.is_on_loopback()));
    let routes = Router::new()
        .route("/", get(frame::of_controller))
        .route("/parts/cluster", get(overview::cluster))
        .route("/parts/jobs", get(listing::jobs))
        .route("/parts/jobs/{id}", get(job::job))
        .route("/health", get(health))
        .route("/metrics", get(metrics::metrics))
        .route(
            "/api/v1/openapi.yaml",
            frame::asset("application/yaml", OPENAPI),
        )
        .route("/api/v1/cluster", get(api::cluster))
        .route("/api/v1/jobs", get(api::list).post(api::submit))
        .route("/api/v1/jobs/{id}", get(api::show).delete(api::cancel))
        .route("/api/v1/jobs/{id}/hold", post(api::hold))
        .route("/api/v1/jobs/{id}/release", post(api::release))
        .route("/api/v1/events", get(events::list).post(events::announce))
        .route(
            "/api/v1/events/{id}",
            get(events::show).delete(events::cancel),
        )
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(backend);
    listener.serve(frame::complete(routes), state).await
}

/// It needs no token, and so tells nothing of the cluster.
async fn health(State(backend): Shared) -> Result<Json<serde_json::Value>, Failure> {
    let overview = tokio::time::timeout(2 * FRESH, backend.overview())
        .await
        .map_err(|_| unavailable())??;
    if overview.overview().is_stalled {
        return Err(Failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "the controller cannot write its state".into(),
        ));
    }
    Ok(Json(
        json!({"status": "ok", "role": if backend.controller.leads() { "leader" } else { "standby" }}),
    ))
}
