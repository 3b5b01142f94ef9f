//! A leader's term of office: it hands what the watches report to the driver or to the planner, and
//! makes their writes.

use std::collections::VecDeque;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use kube::Client;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::clock::now;
use crate::driver::Driver;
use crate::memory::{Memories, MemoryStore};
use crate::planner::{self, Planner};
use crate::status::Publisher;
use crate::watch;
use crate::workload::Workload;
use crate::writes::{RemarkKind, Writer};

/// How often the driver looks at its clocks, and at the prices.
pub(crate) const TICK: std::time::Duration = std::time::Duration::from_millis(250);
/// Events and conditions cost the API server as much as bindings do, so they give way to those.
const REMARKS_AT_ONCE: usize = 4;
/// Past this many that wait, further events are dropped.
const MOST_REMARKS: usize = 20_000;

/// How often what has been learned is stored.
const SAVED_EVERY: std::time::Duration = std::time::Duration::from_secs(60);
/// How often the statuses of queues and groups are written, and that of the scheduler is published.
const REPORTED_EVERY: std::time::Duration = std::time::Duration::from_secs(2);
/// How long `release_all` waits for the API server.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

pub(crate) enum Role<'a> {
    Scheduler(Box<Driver<'a>>),
    Planner(Box<Planner<'a>>),
}

impl Role<'_> {
    pub(crate) fn memories(&self) -> Option<Memories> {
        match self {
            Role::Scheduler(driver) => driver.memories(),
            Role::Planner(planner) => planner.memories(),
        }
    }

    /// It never ends.
    pub(crate) async fn lead(
        &mut self,
        client: &Client,
        name: &str,
        store: &MemoryStore,
        publisher: Publisher<'_>,
    ) {
        match self {
            Role::Scheduler(driver) => {
                let (changes, inbox) = mpsc::unbounded_channel();
                tokio::join!(
                    watch::all(client, name, changes),
                    schedule(client, name, driver, store, publisher, inbox)
                );
            }
            Role::Planner(planner) => {
                let (changes, inbox) = mpsc::unbounded_channel();
                tokio::join!(
                    planner::watch(client, changes),
                    plan(client, name, planner, store, publisher, inbox)
                );
            }
        }
    }
}

fn every(period: std::time::Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

async fn schedule(
    client: &Client,
    name: &str,
    driver: &mut Driver<'_>,
    store: &MemoryStore,
    mut publisher: Publisher<'_>,
    mut inbox: mpsc::UnboundedReceiver<crate::objects::Change>,
) {
    driver.recall(store.load().await);
    let writer = Writer::new(client, name);
    let mut saves = FuturesUnordered::new();
    let mut writes = FuturesUnordered::new();
    let mut errands = FuturesUnordered::new();
    let mut lookups = FuturesUnordered::new();
    let mut telling = FuturesUnordered::new();
    let mut remarks = VecDeque::new();
    let [mut ticks, mut reports, mut saving] = [TICK, REPORTED_EVERY, SAVED_EVERY].map(every);
    loop {
        let mut is_tick = false;
        tokio::select! {
            Some(change) = inbox.recv() => driver.take_in(now(), change),
            Some(outcomes) = writes.next() => driver.on_written(now(), outcomes),
            Some((owner, workload)) = lookups.next() => driver.on_workload(owner, workload),
            Some(untold) = telling.next() => driver.on_told(untold),
            Some(()) = errands.next() => {}
            Some(()) = saves.next() => {}
            _ = ticks.tick() => is_tick = true,
            _ = reports.tick(), if errands.is_empty() => {
                driver.write_statuses();
                publisher.publish(now(), driver.standing());
            }
            _ = saving.tick(), if saves.is_empty() => saves.extend(driver.memories().map(|own| store.save(own))),
        }
        // One pass serves all that has come in.
        while let Ok(change) = inbox.try_recv() {
            driver.take_in(now(), change);
        }
        driver.schedule(now(), is_tick);
        if is_tick && remarks.len() < MOST_REMARKS / 10 {
            driver.explain(now());
        }
        let orders = driver.take_orders();
        errands.extend(
            orders
                .errands
                .into_iter()
                .map(|errand| writer.run_or_warn(errand)),
        );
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

async fn plan(
    client: &Client,
    name: &str,
    planner: &mut Planner<'_>,
    store: &MemoryStore,
    mut publisher: Publisher<'_>,
    mut inbox: mpsc::UnboundedReceiver<planner::Change>,
) {
    planner.recall(store.load().await);
    let writer = Writer::new(client, name);
    let mut saves = FuturesUnordered::new();
    let mut errands = FuturesUnordered::new();
    let [mut ticks, mut reports, mut saving] = [TICK, REPORTED_EVERY, SAVED_EVERY].map(every);
    loop {
        tokio::select! {
            Some(change) = inbox.recv() => planner.take_in(change),
            Some(()) = errands.next() => {}
            Some(()) = saves.next() => {}
            _ = ticks.tick() => errands.extend(planner.review(now()).into_iter().map(|own| writer.run_or_warn(own))),
            _ = reports.tick() => publisher.publish(now(), planner.standing()),
            _ = saving.tick(), if saves.is_empty() => saves.extend(planner.memories().map(|own| store.save(own))),
        }
    }
}

/// `planner` has no prices. Returns how many it has let go.
pub(crate) async fn release_all(client: &Client, mut planner: Planner<'_>) -> Result<usize> {
    let writer = Writer::new(client, "");
    let (changes, mut inbox) = mpsc::unbounded_channel();
    let releasing = async {
        let mut most = 0;
        loop {
            tokio::time::sleep(TICK).await;
            while let Ok(change) = inbox.try_recv() {
                planner.take_in(change);
            }
            let errands = planner.review(now());
            match planner.standing().map(|own| own.waiting) {
                Some(0) => break most,
                waiting => most = most.max(waiting.unwrap_or(0)),
            }
            join_all(errands.into_iter().map(|errand| writer.run_or_warn(errand))).await;
        }
    };
    tokio::select! {
        released = releasing => Ok(released),
        () = planner::watch(client, changes) => bail!("the watches have ended"),
        () = tokio::time::sleep(PATIENCE) => bail!("some are still held after a minute, for the causes above"),
    }
}
