//! `ebbtide replay`

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use ebbtide_formats::{Source, read_cluster, read_log, read_prices};
use ebbtide_report::{Provenance, Report};
use ebbtide_sim::{Scenario, infer_cluster};

use crate::arguments::{self, Outputs, Scheduling};
use crate::output;
use crate::progress::Progress;

pub(crate) fn run(arguments: arguments::Replay) -> Result<()> {
    let arguments::Replay { log, prices, cluster, write_cluster, outputs, .. } = &arguments;
    output::check_paths(
        [log].into_iter().chain(prices).chain(cluster),
        write_cluster.iter().chain(&outputs.report).chain(&outputs.jobs_csv),
    )?;

    // Each file may name the zone that the next is read in.
    let mut options = arguments.reading.options();
    let described = cluster.as_deref().map(|path| read_cluster(Source::open(path)?)).transpose()?;
    options.zone = options.zone.or(described.as_ref().and_then(|site| site.zone.clone()));
    let log = read_log(Source::open(log)?, &options)?;
    let (mut site, provenance) = match described {
        Some(site) => {
            if let Some(path) = write_cluster {
                let text = site
                    .transcript
                    .as_ref()
                    .context("--write-cluster has nothing to write: --cluster is a cluster file already")?;
                output::write_editable(path, text)?;
                output::tell(format_args!("Wrote the nodes to {}", path.display()));
            }
            (site, Provenance::Described)
        }
        None => {
            options.zone = options.zone.or(log.zone.clone());
            let inferred = infer_cluster(&log, options.zone.as_ref())?;
            if let Some(path) = write_cluster {
                output::write_editable(path, &inferred.text)?;
                output::tell(format_args!("Wrote the inferred cluster to {}", path.display()));
            }
            (inferred.file, Provenance::Inferred(inferred.basis))
        }
    };
    site.zone.clone_from(&options.zone);
    let prices = prices.as_deref().map(|path| read_prices(Source::open(path)?, &options)).transpose()?;

    let mut settings = arguments.scheduling.settings();
    settings.start = arguments.start;
    settings.repeat_prices = arguments.repeat_prices;
    settings.metered_kwh = arguments.metered_kwh;
    run_and_present(Scenario::new(log, site, prices, settings)?, provenance, &arguments.scheduling, outputs)?;
    if cluster.is_none() && write_cluster.is_none() {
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
