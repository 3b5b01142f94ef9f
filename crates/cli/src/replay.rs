//! `ebbtide replay`

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use ebbtide_learn::trained_on;
use ebbtide_report::{Provenance, Report};
use ebbtide_sim::{Inputs, Scenario};

use crate::arguments::{self, Outputs, Scheduling};
use crate::output;
use crate::progress::Progress;

pub(crate) fn run(arguments: arguments::Replay) -> Result<()> {
    let arguments::Replay { log, prices, cluster, write_cluster, outputs, .. } = &arguments;
    output::check_paths(
        [log].into_iter().chain(prices).chain(cluster),
        write_cluster.iter().chain(&outputs.report).chain(&outputs.jobs_csv),
    )?;

    let Scheduling { policies, placements, .. } = &arguments.scheduling;
    let own = if cluster.is_none() { trained_on(policies, placements)? } else { None };
    own.iter()
        .for_each(|path| output::tell(format_args!("The cluster is the model's own, {}", path.display())));
    let Inputs { log, site, basis, prices, .. } = Inputs::read(
        log,
        prices.as_deref(),
        cluster.as_deref().or(own.as_deref()),
        arguments.reading.options(),
    )?;
    if let Some(path) = write_cluster {
        let text = site
            .transcript
            .as_ref()
            .context("--write-cluster has nothing to write: --cluster is a cluster file already")?;
        output::write_editable(path, text)?;
        let what = if basis.is_some() { "inferred cluster" } else { "nodes" };
        output::tell(format_args!("Wrote the {what} to {}", path.display()));
    }

    let (mut settings, is_inferred) = (arguments.scheduling.settings(&site.cluster)?, basis.is_some());
    settings.start = arguments.start;
    settings.repeat_prices = arguments.repeat_prices;
    settings.metered_kwh = arguments.metered_kwh;
    run_and_present(
        Scenario::new(log, site, prices, settings)?,
        Provenance::of(basis),
        &arguments.scheduling,
        outputs,
    )?;
    if is_inferred && write_cluster.is_none() {
        output::tell(
            "To correct the inferred cluster, save it with --write-cluster FILE and pass it to --cluster.",
        );
    }
    Ok(())
}

pub(crate) fn run_and_present(
    scenario: Scenario,
    provenance: Provenance,
    scheduling: &Scheduling,
    outputs: &Outputs,
) -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = scheduling.threads.map_or(cores, NonZeroUsize::get).min(scenario.run_count());
    rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global()?;
    let progress = Progress::new(scenario.run_count() * scenario.workload.jobs().len());
    let replay = scenario.replay(|step| progress.follow(step));
    drop(progress);

    let replay = replay?;
    let report = Report::new(&replay, provenance);
    output::print(&if outputs.json { report.json() } else { report.text() })?;
    output::warn(&report.warnings());
    if let Some(path) = &outputs.jobs_csv {
        output::write(path, |file| report.write_jobs_csv(file))?;
        output::tell(format_args!("Wrote the jobs to {}", path.display()));
    }
    if let Some(path) = &outputs.report {
        output::write(path, |file| file.write_all(report.html().as_bytes()))?;
        output::tell(format_args!("Wrote the report to {}", path.display()));
    }
    Ok(())
}
