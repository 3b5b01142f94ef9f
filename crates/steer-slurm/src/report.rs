//! Sets what really ran beside a replay of the same jobs unsteered.

use anyhow::{Context, Result, ensure};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceSource;
use ebbtide_formats::LoggedJob;
use ebbtide_replay::{Hindsight, Scenario};

use crate::history::History;
use crate::inventory::Inventory;
use crate::settings::Settings;

/// Of the jobs that were submitted `since`, with how many of them were held. `power` says that
/// steering has slept nodes.
pub async fn report(
    source: PriceSource<'_>,
    since: Time,
    power: bool,
    repeat_prices: bool,
) -> Result<(Hindsight, u64)> {
    ensure!(
        since <= crate::now(),
        "--since is {since}, which is yet to come"
    );
    let file = source.site;
    let slurm = Settings::ask().await?;
    ensure!(
        slurm.has_accounting(),
        "the report reads sacct, and this Slurm keeps no accounts"
    );
    let mut inventory = Inventory::ask(&slurm, &file.node_models()).await?;
    let history = History::ask(since, &inventory).await?;
    let History {
        mut log,
        nodes,
        held,
    } = history.with_context(|| format!("no job that was submitted since {since} has started"))?;
    if !slurm.get("AccountingStoreFlags").contains("job_comment") {
        log.assumptions.push(
            "Slurm stores no comments, so the replay cannot undo any hold. Set AccountingStoreFlags=job_comment.".into(),
        );
    }
    // What has run is not refused for a maximum that came later.
    inventory
        .cluster
        .partitions
        .iter_mut()
        .for_each(|partition| partition.max_time = None);
    let mut file = file.with_cluster(inventory.cluster);
    file.name = slurm.get("ClusterName").into();
    // Slurm keeps no cap, so the replay has none.
    file.power.cap_kw = vec![f64::INFINITY];
    let own_timeout = power.then(|| {
        file.power
            .idle_timeout
            .timeout()
            .unwrap_or(Duration::MINUTE * 10)
    });
    let timeouts = [
        own_timeout.into_iter().chain(slurm.idle_timeout()).min(),
        slurm.idle_timeout(),
    ];

    let settings = ebbtide_replay::Settings {
        backfill: file.operation.backfill,
        repeat_prices,
        ..ebbtide_replay::Settings::default()
    };
    let scenario = Scenario::new(log, file, source.read()?, settings)?;
    let nodes_of = |job: &LoggedJob| {
        nodes
            .get(&(job.id.to_string(), job.start))
            .cloned()
            .unwrap_or_default()
    };
    Ok((Hindsight::new(scenario, nodes_of, timeouts)?, held))
}
