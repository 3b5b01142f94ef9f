//! A scheduler for Kubernetes, or the planner alone. `docs/guides/steering-kubernetes.md` is the manual.
//!
//! The API server holds all state. Watches feed a driver that does no I/O, the driver keeps the
//! core in step with them, and the core's decisions become bindings and evictions. A leader that
//! loses its lease forgets everything, and the next one reads what it had learned from a ConfigMap.

#![cfg(feature = "scheduler")]

mod clock;
mod driver;
mod errand;
mod failure;
mod lead;
mod lease;
mod memory;
mod names;
mod objects;
mod planner;
mod status;
mod watch;
mod webhook;
mod workload;
mod writes;

use std::net::IpAddr;

use anyhow::{Context, Result};
use ebbtide_energy::Duration;
use ebbtide_feeds::{ClockReading, PriceSource, PriceWatch};
use ebbtide_formats::{ClusterFile, Placement};
use ebbtide_report::{Steered, SteeringStatus};
use kube::{Api, Client};

use clock::now;
use driver::{Driver, Reserving};
use lead::{Role, TICK};
use lease::Election;
use memory::MemoryStore;
use planner::Planner;
use status::Publisher;

pub use webhook::admit;

/// How long a replica that is told to stop tries to store it.
const LAST_SAVE: std::time::Duration = std::time::Duration::from_secs(3);

/// How to schedule.
pub struct Options<'a> {
    /// What its pods name, and the name of its Lease.
    pub scheduler_name: String,
    /// Where that is, if not in the client's own namespace.
    pub lease_namespace: Option<String>,
    /// How long after a leader's last sign of life another may take over.
    pub lease_duration: Duration,
    /// The cluster file, and the prices.
    pub source: PriceSource<'a>,
    /// Without any, no pod is held.
    pub has_prices: bool,
    /// Whether it binds no pod, and only lets go of what waits for the planner.
    pub planner_only: bool,
    /// That of the pods which reserve shared GPUs.
    pub reservation_image: String,
    /// Where it says how it stands.
    pub status: tokio::sync::watch::Sender<SteeringStatus>,
}

/// Schedules whenever this replica leads, until `stop` resolves.
pub async fn run(options: Options<'_>, stop: impl Future<Output = ()>) -> Result<()> {
    let site = options.source.site;
    let name = &match options.planner_only {
        true => format!("{}-planner", options.scheduler_name),
        false => options.scheduler_name,
    };
    let placement = site
        .operation
        .placement
        .parse()
        .ok()
        .filter(|&rule| rule != Placement::Learned);
    let placement = placement.context(
        "a learned placement does not work on Kubernetes; change it in the cluster file",
    )?;
    let mut prices = options
        .has_prices
        .then(|| PriceWatch::new(options.source, now()))
        .transpose()?;
    let client = connect().await?;
    let namespace = options
        .lease_namespace
        .unwrap_or(client.default_namespace().into());
    let reserving = Reserving {
        namespace: namespace.clone(),
        image: options.reservation_image,
    };
    let status = &options.status;
    status.send_replace(SteeringStatus {
        steered: Steered::Kubernetes,
        cluster: "Kubernetes".into(),
        applies: true,
        timezone: ebbtide_formats::zone_name(&site.zone_or_utc()).into(),
        since: now().seconds(),
        ..SteeringStatus::default()
    });
    let lease_duration =
        std::time::Duration::from_millis(options.lease_duration.milliseconds().unsigned_abs());
    let mut election = Election::new(
        Api::namespaced(client.clone(), &namespace),
        name,
        lease_duration,
    );
    let store = MemoryStore::new(Api::namespaced(client.clone(), &namespace), name);
    let mut stop = std::pin::pin!(stop);
    let outcome = loop {
        status.send_modify(|status| status.stands_by = true);
        tokio::select! {
            biased;
            () = &mut stop => break Ok(()),
            won = election.win() => if let Err(error) = won { break Err(error) },
        }
        status.send_modify(|status| status.stands_by = false);
        let mut role = if options.planner_only {
            tracing::info!("leading, for what waits for the planner");
            Role::Planner(Planner::new(site, prices.as_mut(), now()).into())
        } else {
            tracing::info!("leading, for the pods whose schedulerName is {name}");
            Role::Scheduler(
                Driver::new(site, placement, prices.as_mut(), reserving.clone(), now()).into(),
            )
        };
        // All of a term is in this one task, so nothing of it is sent once the lease has run out.
        tokio::select! {
            biased;
            () = &mut stop => {
                if let Some(memories) = role.memories() {
                    let _ = tokio::time::timeout(LAST_SAVE, store.save(memories)).await;
                }
                break Ok(());
            }
            () = election.keep() => {
                tracing::warn!("the lease could not be renewed, so this replica no longer leads");
            }
            step = until_the_clock_is_stepped() => {
                let seconds = step.as_seconds();
                tracing::warn!("the clock has been stepped by {seconds:+.0} s, so all is read afresh");
            }
            () = role.lead(&client, name, &store, Publisher::new(status, site)) => {}
        }
    };
    election.resign().await;
    outcome
}

/// Lets go of all that waits for the planner, and returns how many those were.
pub async fn release_all() -> Result<usize> {
    let file = ClusterFile::assumed();
    lead::release_all(&connect().await?, Planner::new(&file, None, now())).await
}

async fn connect() -> Result<Client> {
    let mut config = kube::Config::infer()
        .await
        .context("found no usable KUBECONFIG or service account")?;
    config.default_retry = false;
    config.proxy_url = config
        .proxy_url
        .take()
        .and_then(|proxy| as_kubectl_takes(proxy, &config.cluster_url));
    Ok(Client::try_from(config)?)
}

/// No proxy can reach this machine's loopback, and one without a scheme speaks HTTP.
fn as_kubectl_takes(proxy: http::Uri, server: &http::Uri) -> Option<http::Uri> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    match proxy.scheme() {
        _ if host == "localhost"
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback()) =>
        {
            None
        }
        Some(_) => Some(proxy),
        None => format!("http://{proxy}").parse().ok().or(Some(proxy)),
    }
}

/// Ends when the clock is stepped, since the driver's timers and the core's time are then wrong.
async fn until_the_clock_is_stepped() -> Duration {
    let mut clocks = ClockReading::take();
    loop {
        tokio::time::sleep(TICK).await;
        if let Some(step) = clocks.retake() {
            return step;
        }
    }
}
