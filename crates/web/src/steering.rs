//! The page, the metrics and the status of steering. No route changes anything.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Json, Router};
use ebbtide_protocol::authority::fingerprint;
use ebbtide_report::{Steered, SteeringStatus, money};
use maud::html;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::backend::Failure;
use crate::exposition::Metrics;
use crate::listener::Listener;
use crate::overview::draw_tiles;
use crate::words::{Clock, grouped};
use crate::{access, chart, frame};

/// Where steering's dashboard usually is.
pub const STEERING_PORT: u16 = 7819;

struct Steering {
    status: watch::Receiver<SteeringStatus>,
    is_on_loopback: bool,
    /// That of the token, so that comparing takes no telling time.
    digest: Option<Vec<u8>>,
}

/// For one who is on this machine, or has the token.
struct Seen(SteeringStatus);

/// Serves for ever. `directory` is where it may keep a certificate. `admit` answers
/// Kubernetes as an admission webhook.
pub async fn serve_steering(
    listener: Listener,
    status: watch::Receiver<SteeringStatus>,
    token: Option<&str>,
    directory: &Path,
    admit: Option<fn(&Value) -> Value>,
) -> Result<()> {
    let steering = Steering {
        status,
        is_on_loopback: listener.is_on_loopback(),
        digest: token.map(|own| fingerprint(own.as_bytes())),
    };
    // It needs no token, since its answer follows from the question alone.
    let webhook = admit.map_or_else(Router::new, |admit| {
        Router::new().route(
            "/admit",
            post(async move |Json(review): Json<Value>| Json(admit(&review))),
        )
    });
    let routes = webhook
        .route("/", get(frame::of_steering))
        .route("/parts/cluster", get(page))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/api/v1/steering", get(async |Seen(status)| Json(status)))
        .with_state(Arc::new(steering));
    listener.serve(frame::complete(routes), directory).await
}

impl FromRequestParts<Arc<Steering>> for Seen {
    type Rejection = Failure;

    async fn from_request_parts(
        parts: &mut Parts,
        steering: &Arc<Steering>,
    ) -> Result<Seen, Failure> {
        let given = access::token_of(parts).map(|own| fingerprint(own.as_bytes()));
        let is_local = steering.is_on_loopback && access::seems_local(parts);
        match is_local || given.is_some() && given == steering.digest {
            true => Ok(Seen(steering.status.borrow().clone())),
            false => Err(Failure(
                StatusCode::UNAUTHORIZED,
                "this needs the token in --token-file".into(),
            )),
        }
    }
}

fn now() -> i64 {
    ebbtide_host::now() / 1000
}

/// It needs no token, and so tells nothing of the cluster.
async fn health(steering: axum::extract::State<Arc<Steering>>) -> Result<Json<Value>, Failure> {
    match steering.status.borrow().trouble(now()) {
        None => Ok(Json(json!({"status": "ok"}))),
        Some(_) => Err(Failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "steering does not reach its cluster".into(),
        )),
    }
}

async fn metrics(Seen(status): Seen) -> Metrics {
    let mut metrics = Metrics::with_prefix("ebbtide_steering");
    let is_working = status.trouble(now()).is_none();
    metrics.gauge(
        "working",
        "Whether its last cycle is recent and went through",
        is_working.into(),
    );
    metrics.gauge(
        "applies",
        "Whether it changes anything",
        status.applies.into(),
    );
    metrics.counter("cycles", "Cycles that went through", status.cycles as f64);
    metrics.counter(
        "failed_cycles",
        "Cycles that did not",
        status.failed_cycles as f64,
    );
    metrics.gauge(
        "cycle_seconds",
        "How long the last one took",
        status.cycle_seconds,
    );
    metrics.counter(
        "refused_changes",
        "Changes that Slurm has refused",
        status.refused_changes as f64,
    );
    let jobs = [
        (["pending"], status.pending),
        (["held"], status.held),
        (["running"], status.running),
        (["paused"], status.paused),
        (["slowed"], status.slowed),
    ];
    let help = "The cluster's jobs. The paused and the slowed are among the running";
    metrics.gauges(
        "jobs",
        help,
        ["state"],
        jobs.map(|(state, count)| (state, count as f64)),
    );
    metrics.counter(
        "held_jobs",
        "Jobs that it has held",
        status.held_jobs as f64,
    );
    metrics.gauge(
        "expected_saving",
        "What it expected of their first holds",
        status.expected_saving,
    );
    if let Some(price) = status.price_at(now()) {
        metrics.gauge("price_per_mwh", "What the site pays now", price);
    }
    if let Some(end) = status.prices_until {
        metrics.gauge(
            "prices_end_timestamp_seconds",
            "The end of the known prices",
            end as f64,
        );
    }
    metrics
}

async fn page(Seen(status): Seen) -> Html<String> {
    let clock = Clock::new(ebbtide_host::now(), &status.timezone);
    let price = status
        .price_at(now())
        .map(|own| money(own, &status.currency));
    let tiles = [
        (
            "Price now",
            price.unwrap_or("none".into()),
            "for a MWh".into(),
        ),
        (
            "Jobs",
            format!("{} put off", grouped(status.held)),
            format!(
                "{} otherwise waiting, {} running, {} paused, {} slowed",
                grouped(status.pending),
                grouped(status.running),
                grouped(status.paused),
                grouped(status.slowed)
            ),
        ),
        (
            "Expected saving",
            money(status.expected_saving, &status.saving_unit),
            format!(
                "on {} jobs since {}",
                grouped(status.held_jobs),
                clock.moment(status.since * 1000)
            ),
        ),
    ];
    let prices = status
        .prices
        .iter()
        .map(|&(start, price)| (start * 1000, price));
    let part = html! {
        header {
            h1 { "Steering " (status.cluster) }
            p { (clock.format(clock.now, "%a %-d %b, %H:%M:%S")) " " (status.timezone) }
        }
        @if let Some(cause) = status.trouble(now()) { p.warning { "Steering is not working: " (cause) "." @if status.steered == Steered::Slurm { " Jobs that are put off start at their planned times." } } }
        @if status.stands_by { p.warning { "This replica stands by, and does not lead." } }
        @if !status.applies { p.warning { "It runs without --apply. This is what it would do, and nothing is changed." } }
        (draw_tiles(tiles))
        section { h2 { "Prices" } (chart::prices(prices, &status.currency, clock.now, &status.timezone)) }
        @if !status.holds.is_empty() { section {
            h2 { "Put off for cheaper power" }
            table {
                tr { th { "Job" } th { "User" } th { "Until" } }
                @for own in &status.holds { tr { td { (own.job) } td { (own.user) } td { (clock.moment(own.until * 1000)) } } }
            }
            p.note { "The first " (status.holds.len()) " of " (grouped(status.held)) " to start." }
        } }
    };
    Html(part.into_string())
}
