//! What is worth saying before steering begins.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::inventory::Inventory;
use crate::settings::Settings;
use crate::{Options, commands};

/// It fails on what cannot work, and warns of what will work less well than it could.
pub(crate) async fn check(
    options: &Options<'_>,
    settings: &Settings,
    inventory: &Inventory,
) -> Result<()> {
    let Options {
        consent,
        apply,
        power,
        ..
    } = options;
    for name in &consent.partitions {
        let mut known = inventory
            .cluster
            .partitions
            .iter()
            .map(|partition| &partition.name);
        ensure!(
            inventory.partition(name).is_some(),
            "Slurm has no partition {name:?}, only {}",
            known.join(", ")
        );
    }
    ensure!(
        !power || settings.can_switch_nodes(),
        "--power needs Slurm's power saving: SuspendProgram, ResumeProgram and SuspendTime in slurm.conf"
    );
    let warnings = [
        (
            *power && settings.idle_timeout().is_none(),
            "SuspendTime is not set for the cluster, so --power switches off only the nodes of partitions that set it",
        ),
        (
            *apply && !settings.get("JobSubmitPlugins").contains("lua"),
            "Slurm has no job_submit.lua, so a job may start before it can be held; see --print-job-submit",
        ),
        (
            *apply && !settings.get("AccountingStoreFlags").contains("job_comment"),
            "--report will need AccountingStoreFlags=job_comment in slurm.conf to tell which jobs were held",
        ),
    ];
    warnings
        .iter()
        .filter(|(applies, _)| *applies)
        .for_each(|(_, warning)| tracing::warn!("{warning}"));
    for (kind, format, names) in [
        ("qos", "format=name", &consent.qos),
        ("account", "format=account", &consent.accounts),
    ] {
        if names.is_empty() || !settings.has_accounting() {
            continue;
        }
        let Ok(known) = commands::run(
            "sacctmgr",
            &["--noheader", "--parsable2", "list", kind, format],
        )
        .await
        else {
            continue;
        };
        for name in names
            .iter()
            .filter(|name| !known.lines().any(|each| each.eq_ignore_ascii_case(name)))
        {
            tracing::warn!("Slurm lists no {kind} {name:?}");
        }
    }
    Ok(())
}
