//! What is worth saying before steering begins.

use anyhow::{Result, bail, ensure};
use ebbtide_report::{Findings, Verdict};
use itertools::Itertools;

use crate::consent::Consent;
use crate::inventory::Inventory;
use crate::settings::Settings;
use crate::{Options, commands};

/// It fails on what cannot work, and warns of what will work less well than it could.
pub(crate) async fn check(
    options: &Options<'_>,
    settings: &Settings,
    inventory: &Inventory,
) -> Result<()> {
    ensure!(
        !options.power || settings.can_switch_nodes(),
        "--power needs Slurm's power saving: SuspendProgram, ResumeProgram and SuspendTime in slurm.conf"
    );
    if options.power && settings.idle_timeout().is_none() {
        tracing::warn!(
            "SuspendTime is not set for the cluster, so --power switches off only the nodes of partitions that set it"
        );
    }
    let mut all = Findings::default();
    check_names(&options.consent, settings, inventory, &mut all).await;
    if options.apply {
        check_settings(settings, &mut all);
    }
    for own in all.findings {
        match own.verdict {
            Verdict::Fault => bail!(own.text),
            _ => tracing::warn!("{}; {}", own.text, own.remedy.unwrap_or_default()),
        }
    }
    Ok(())
}

pub(crate) fn check_settings(settings: &Settings, all: &mut Findings) {
    if !settings.get("JobSubmitPlugins").contains("lua") {
        all.warning(
            "submission",
            "Slurm has no job_submit.lua, so a job may start before it can be held",
            "put what --print-job-submit prints beside slurm.conf, and set JobSubmitPlugins=lua",
        );
    }
    if !settings.get("AccountingStoreFlags").contains("job_comment") {
        all.warning(
            "report",
            "--report cannot tell which jobs were held",
            "set AccountingStoreFlags=job_comment in slurm.conf",
        );
    }
}

/// Those by which jobs opt in.
pub(crate) async fn check_names(
    consent: &Consent,
    settings: &Settings,
    inventory: &Inventory,
    all: &mut Findings,
) {
    const REMEDY: &str = "correct the name";
    for name in consent
        .partitions
        .iter()
        .filter(|name| inventory.partition(name).is_none())
    {
        let known = inventory
            .cluster
            .partitions
            .iter()
            .map(|own| &own.name)
            .join(", ");
        all.fault(
            "opt-in",
            format!("Slurm has no partition {name:?}, only {known}"),
            REMEDY,
        );
    }
    for (kind, format, names) in [
        ("qos", "format=name", &consent.qos),
        ("account", "format=account", &consent.accounts),
    ] {
        if names.is_empty() || !settings.has_accounting() {
            continue;
        }
        let words = ["--noheader", "--parsable2", "list", kind, format];
        let Ok(known) = commands::run("sacctmgr", &words).await else {
            continue;
        };
        let is_known = |name: &str| known.lines().any(|each| each.eq_ignore_ascii_case(name));
        for name in names.iter().filter(|name| !is_known(name)) {
            all.warning("opt-in", format!("Slurm lists no {kind} {name:?}"), REMEDY);
        }
    }
}
