//! A scheduler for Kubernetes. `docs/guides/steering-kubernetes.md` is the manual.
//!
//! The API server holds all state. Watches feed a driver that does no I/O, the driver keeps the
//! core in step with them, and the core's decisions become bindings and evictions. A leader that
//! loses its lease forgets everything, and the next one reads what it had learned from a ConfigMap.

#![cfg(feature = "scheduler")]

mod clock;
mod driver;
mod failure;
mod lease;
mod memory;
mod names;
mod objects;
mod watch;
mod workload;
mod writes;

use std::collections::VecDeque;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ebbtide_energy::Duration;
use ebbtide_feeds::{ClockReading, PriceSource, PriceWatch};
use ebbtide_formats::Placement;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kube::{Api, Client};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use clock::now;
use driver::Driver;
use lease::Election;
use memory::MemoryStore;
use objects::Change;
use workload::Workload;
use writes::{RemarkKind, Writer};

/// How often the driver looks at its clocks, and at the prices.
const TICK: std::time::Duration = std::time::Duration::from_millis(250);
/// Events and conditions cost the API server as much as bindings do, so they give way to those.
const REMARKS_AT_ONCE: usize = 4;
/// Past this many that wait, further events are dropped.
const MOST_REMARKS: usize = 20_000;

/// How often what has been learned is stored.
const SAVED_EVERY: std::time::Duration = std::time::Duration::from_secs(60);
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
}

/// Schedules whenever this replica leads, until `stop` resolves.
pub async fn run(options: Options<'_>, stop: impl Future<Output = ()>) -> Result<()> {
    let site = options.source.site;
    let name = options.scheduler_name.as_str();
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
    let mut config = kube::Config::infer()
        .await
        .context("found no usable KUBECONFIG or service account")?;
    config.default_retry = false;
    config.proxy_url = config
        .proxy_url
        .take()
        .and_then(|proxy| as_kubectl_takes(proxy, &config.cluster_url));
    let namespace = options
        .lease_namespace
        .unwrap_or(config.default_namespace.clone());
    let client = Client::try_from(config)?;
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
        tokio::select! {
            biased;
            () = &mut stop => break Ok(()),
            won = election.win() => if let Err(error) = won { break Err(error) },
        }
        tracing::info!("leading, for the pods whose schedulerName is {name}");
        let (changes, inbox) = mpsc::unbounded_channel();
        let mut driver = Driver::new(site, placement, prices.as_mut(), now());
        // All of a term is in this one task, so nothing of it is sent once the lease has run out.
        tokio::select! {
            biased;
            () = &mut stop => {
                if let Some(memories) = driver.memories() {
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
            () = watch::all(&client, name, changes) => {}
            () = lead(&client, name, &mut driver, &store, inbox) => {}
        }
    };
    election.resign().await;
    outcome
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

async fn lead(
    client: &Client,
    name: &str,
    driver: &mut Driver<'_>,
    store: &MemoryStore,
    mut inbox: UnboundedReceiver<Change>,
) {
    driver.recall(store.load().await);
    let mut saves = FuturesUnordered::new();
    let mut saved = tokio::time::Instant::now();
    let mut has_failed_to_save = false;
    let writer = Writer::new(client, name);
    let mut writes = FuturesUnordered::new();
    let mut lookups = FuturesUnordered::new();
    let mut telling = FuturesUnordered::new();
    let mut remarks = VecDeque::new();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let mut is_tick = false;
        tokio::select! {
            Some(change) = inbox.recv() => driver.take_in(now(), change),
            Some(outcomes) = writes.next() => driver.on_written(now(), outcomes),
            Some((owner, workload)) = lookups.next() => driver.on_workload(owner, workload),
            Some(untold) = telling.next() => driver.on_told(untold),
            Some(outcome) = saves.next() => {
                let outcome: Result<(), String> = outcome;
                if !std::mem::replace(&mut has_failed_to_save, outcome.is_err()) && let Err(cause) = outcome {
                    tracing::warn!("{cause}; the next leader will not know what this one has learned");
                }
            }
            _ = ticks.tick() => is_tick = true,
        }
        // One pass serves all that has come in.
        while let Ok(change) = inbox.try_recv() {
            driver.take_in(now(), change);
        }
        driver.schedule(now(), is_tick);
        if is_tick && remarks.len() < MOST_REMARKS / 10 {
            driver.explain(now());
        }
        if saves.is_empty() && saved.elapsed() >= SAVED_EVERY {
            saved = tokio::time::Instant::now();
            saves.extend(driver.memories().map(|memories| store.save(memories)));
        }
        let orders = driver.take_orders();
        writes.extend(
            orders
                .writes
                .into_iter()
                .map(|together| writer.all_or_none(together)),
        );
        lookups.extend(orders.lookups.into_iter().map(|(namespace, owner)| {
            writer.in_turn(async move {
                (
                    owner.uid.clone(),
                    Workload::ask(client, &namespace, owner).await,
                )
            })
        }));
        for remark in orders.remarks {
            if remarks.len() < MOST_REMARKS || matches!(remark.kind, RemarkKind::Waits { .. }) {
                remarks.push_back(remark);
            }
        }
        let room = if writes.is_empty() {
            REMARKS_AT_ONCE
        } else {
            usize::from(is_tick)
        };
        let count = room.saturating_sub(telling.len()).min(remarks.len());
        telling.extend(remarks.drain(..count).map(|remark| writer.remark(remark)));
    }
}
